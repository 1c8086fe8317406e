/*
 * fetch_local.c
 *	  Fetching rows by row key from a local partition.
 */
#include "postgres.h"

#include "exec/scan.h"
#include "rows/rows.h"

/* The partition stays open until the scan's execution ends.  Can be NULL. */
static GiHeap *
open_partition(GiScan *scan, const GiMember *member)
{
	MemoryContext caller;
	GiHeap *heap;
	ListCell *cell;

	foreach (cell, scan->local_readers)
		if (((GiHeap *) lfirst(cell))->member == member)
			return lfirst(cell);

	if (!gi_scan_lock_partition(scan, member->partition))
		return NULL;
	caller = MemoryContextSwitchTo(scan->context);
	heap = gi_heap_open(member, scan->route->snapshot, NoLock);
	scan->local_readers = lappend(scan->local_readers, heap);
	MemoryContextSwitchTo(caller);
	return heap;
}

static void
receive(GiHeap *heap, int i, void *arg)
{
	GiFetch *fetch = arg;

	gi_fetch_receive_for(
		fetch, fetch->pointers[i],
		gi_heap_row(heap, fetch->attnums, fetch->scan->fetched_slot));
}

void
gi_local_fetch(GiFetch *fetch)
{
	GiEntry **entries = palloc(fetch->npointers * sizeof(GiEntry *));
	GiHeap *heap = open_partition(fetch->scan, fetch->member);

	for (int i = 0; i < fetch->npointers; i++)
		entries[i] = fetch->pointers[i]->entry;
	if (heap != NULL)
		gi_heap_find(heap, entries, fetch->npointers, false, receive, fetch);
}

void
gi_local_end(GiScan *scan)
{
	ListCell *cell;

	foreach (cell, scan->local_readers)
		gi_heap_close(lfirst(cell));
	scan->local_readers = NIL;
}
