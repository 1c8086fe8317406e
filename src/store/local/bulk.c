/*
 * bulk.c
 *	  Adding the entries of many new rows to the coordinator's tables.
 *
 * write.c looks for each key and inserts it under the key's lock.  Here that
 * is done for some dozens at a time.  They come in index order, so one look at
 * the B-tree clears all that fall into the same gap between its keys, as a
 * series of ascending keys does.  The same goes for the entries that the rows
 * may have already.  Whatever is not plainly free is left to write.c.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "store/local/local.h"

/* So many keys are locked at once, within max_locks_per_transaction's default */
#define CHUNK_LENGTH 48

/* A look at the B-tree passes over so many entries that do not count */
#define MAX_PASSED (2 * CHUNK_LENGTH)

/* The work of one call */
typedef struct Bulk
{
	GiStore *store;
	GiEntryRel *rel; /* of the present index partition */
	List *left;		 /* entries for write.c */
	List *retired;	 /* members, once that is known */
	bool knows_retired;
} Bulk;

/*
 * Is the scan's tuple dead, or a retired member's?  A table that is loaded
 * again after TRUNCATE has such a tuple for every key, until it is swept.
 */
static bool
is_remnant(Bulk *bulk, IndexScanDesc scan)
{
	const GiIndex *index = bulk->store->index;
	bool isnull;
	int32 member;

	if (!index_fetch_heap(scan, bulk->rel->slot))
		return true;
	member = DatumGetInt32(
		slot_getattr(bulk->rel->slot, GI_MEMBER_COLUMN(index) + 1, &isnull));
	ExecClearTuple(bulk->rel->slot);
	if (gi_member_get(bulk->store->index, member) != NULL)
		return false;

	if (!bulk->knows_retired)
		bulk->retired = gi_retired_members(index);
	bulk->knows_retired = true;
	return list_member_int(bulk->retired, member);
}

/*
 * Describe a range of a B-tree that has all from one entry to another, which
 * by row must be of one member.  Returns the number of scan keys.
 */
static int
init_range(ScanKey keys, const GiIndex *index, bool by_row,
		   const GiEntry *first, const GiEntry *last)
{
	int end = by_row ? index->ncolumns : index->nkeys;
	int n = 0;

	if (by_row)
		ScanKeyInit(&keys[n++], 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum(first->member));
	for (int i = by_row ? index->row_key : 0; i < end; i++)
	{
		const GiColumn *column = &index->columns[i];
		GiCondition low = {i, BTEqualStrategyNumber, column->type,
						   (column->descending ? last : first)->values[i]};
		GiCondition high = {i, BTLessEqualStrategyNumber, column->type,
							(column->descending ? first : last)->values[i]};

		if (first != last &&
			gi_compare_columns(index, i, i + 1, first, last) != 0)
		{
			low.strategy = BTGreaterEqualStrategyNumber;
			gi_scan_key_init(&keys[n++], index, &high, by_row);
			end = i;
		}
		gi_scan_key_init(&keys[n++], index, &low, by_row);
	}
	return n;
}

/* Is it certain that no entry, committed or not, lies between two, inclusive? */
static bool
is_gap(Bulk *bulk, bool by_row, const GiEntry *first, const GiEntry *last)
{
	GiEntryRel *rel = bulk->rel;
	ScanKeyData keys[INDEX_MAX_KEYS + 1];
	int n = init_range(keys, bulk->store->index, by_row, first, last);
	SnapshotData dirty;
	IndexScanDesc scan;
	bool found = false;

	InitDirtySnapshot(dirty);
	scan = gi_index_beginscan(
		rel->table, gi_entry_rel_btree(rel, by_row, RowExclusiveLock), &dirty,
		n);
	index_rescan(scan, keys, n, NULL, 0);
	for (int passed = 0;
		 !found && index_getnext_tid(scan, ForwardScanDirection) != NULL;
		 passed++)
	{
		found = passed == MAX_PASSED || !is_remnant(bulk, scan);

		/* The versions in a HOT chain have one member. */
		scan->xs_heap_continue = false;
	}
	index_endscan(scan);
	return !found;
}

/* Returns the entries whose rows have none yet, and leaves the others */
static List *
new_rows_among(Bulk *bulk, List *entries)
{
	List *rows = list_copy(entries);
	int nrows = list_length(rows);
	List *known = NIL;

	qsort_arg(rows->elements, nrows, sizeof(ListCell), gi_compare_row_cells,
			  bulk->store->index);
	for (int start = 0, end = 0; start < nrows; start = end)
	{
		const GiEntry *first = list_nth(rows, start);

		while (end < nrows &&
			   ((GiEntry *) list_nth(rows, end))->member == first->member)
			end++;
		if (end - start > 1 &&
			is_gap(bulk, true, first, list_nth(rows, end - 1)))
			continue;
		for (int i = start; i < end; i++)
			if (!is_gap(bulk, true, list_nth(rows, i), list_nth(rows, i)))
				known = lappend(known, list_nth(rows, i));
	}
	bulk->left = list_concat(bulk->left, known);
	return list_difference_ptr(entries, known);
}

static bool
try_lock(const GiIndex *index, const GiEntry *entry, LOCKTAG *tag)
{
	uint32 hash;

	gi_hash_key(index, index->nkeys, entry->values, entry->isnull, NULL,
				&hash);
	GI_SET_LOCKTAG(*tag, GI_LOCK_KEY, index->oid, hash);
	return LockAcquire(tag, ExclusiveLock, false, true) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

/* Store the entries whose keys are free, and leave the others */
static void
add_locked(Bulk *bulk, List *locked, LOCKTAG *tags)
{
	bool all = is_gap(bulk, false, linitial(locked), llast(locked));
	List *clear = NIL;
	ListCell *cell;

	foreach (cell, locked)
	{
		List **list = all || is_gap(bulk, false, lfirst(cell), lfirst(cell)) ?
						  &clear :
						  &bulk->left;

		*list = lappend(*list, lfirst(cell));
	}
	gi_local_insert(bulk->store, bulk->rel, clear);
	for (int i = 0; i < list_length(locked); i++)
		LockRelease(&tags[i], ExclusiveLock, false);
	CHECK_FOR_INTERRUPTS();
}

static void
add_unique(Bulk *bulk, List *entries)
{
	const GiIndex *index = bulk->store->index;
	LOCKTAG tags[CHUNK_LENGTH];
	List *locked = NIL; /* their keys ascend strictly */
	ListCell *cell;

	foreach (cell, entries)
	{
		GiEntry *entry = lfirst(cell);

		if (memchr(entry->isnull, true, index->nkeys) == NULL &&
			(locked == NIL ||
			 gi_compare_keys(index, llast(locked), entry) < 0) &&
			try_lock(index, entry, &tags[list_length(locked)]))
			locked = lappend(locked, entry);
		else
			bulk->left = lappend(bulk->left, entry);

		if (list_length(locked) == CHUNK_LENGTH ||
			(locked != NIL && lnext(entries, cell) == NULL))
		{
			add_locked(bulk, locked, tags);
			locked = NIL;
		}
	}
}

/* Returns the entries that it has not stored */
List *
gi_local_add_many(GiStore *store, List *entries)
{
	List **lists = gi_group_by_partition(store->index, entries);
	Bulk bulk = {store};

	Assert(store->mostly_new);
	for (int i = 0; i < store->index->nindex_partitions; i++)
	{
		if (lists[i] == NIL)
			continue;
		bulk.rel = gi_store_rel(store, i);
		if (!store->all_new)
			lists[i] = new_rows_among(&bulk, lists[i]);
		if (store->index->unique)
			add_unique(&bulk, lists[i]);
		else
			gi_local_insert(store, bulk.rel, lists[i]);
	}
	return bulk.left;
}
