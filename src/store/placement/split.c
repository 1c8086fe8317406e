/*
 * split.c
 *	  Moving a key's entries, when the number of its ways changes.
 *
 * Readers carry on, and so do the writers of most other keys: see lock.c.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "store/placement/placement.h"

/* The splits of an index, with this key's in place of any that it had */
static List *
revise_splits(const GiIndex *index, GiSplit *split)
{
	GiEntry key = {.values = split->values, .isnull = split->isnull};
	List *splits = NIL;
	ListCell *cell;

	foreach (cell, index->splits)
	{
		if (!gi_split_covers(index, lfirst(cell), &key))
			splits = lappend(splits, lfirst(cell));
	}
	return split->ways > 1 ? lappend(splits, split) : splits;
}

/* The key's entries that the new definition has somewhere else */
static GiSpool *
find_movers(GiIndex *before, const GiIndex *after, const GiSplit *split,
			MemoryContext scratch)
{
	GiSpool *movers =
		gi_spool_begin(before, GI_SPOOL_AS_PUT, maintenance_work_mem);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	List *range =
		gi_key_range(before, split->values, split->isnull, before->nhashed);
	GiCursor *cursor =
		gi_cursor_open_quietly(before, list_make1(range), snapshot);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	GiEntry *entry;

	gi_cursor_show_prepared(cursor);
	while ((entry = gi_cursor_next(cursor)) != NULL)
	{
		if (gi_entry_partition(after, entry) != entry->index_partition)
			gi_spool_put(movers, entry, 0);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	gi_cursor_close(cursor);
	UnregisterSnapshot(snapshot);
	return movers;
}

static void
move_entries(GiIndex *before, GiIndex *after, const GiSplit *split)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index split", ALLOCSET_DEFAULT_SIZES);
	GiSpool *movers = find_movers(before, after, split, scratch);
	GiStore *store = gi_store_open(before, 0);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	List *entries;

	gi_store_expect_keys(store);
	while ((entries = gi_spool_batch(movers)) != NIL)
	{
		store->index = before;
		store->methods->apply(store, entries, NIL, false);
		store->index = after;
		store->methods->apply(store, NIL, entries, false);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	gi_store_close(store);
	gi_spool_end(movers);
	MemoryContextDelete(scratch);
}

List *
gi_store_split(GiIndex *index, GiSplit *split)
{
	GiEntry key = {.values = split->values, .isnull = split->isnull};
	GiIndex *before = gi_placement_change(index, gi_entry_hash(index, &key));
	GiIndex after = *before;
	const GiStoreMethods *methods = gi_methods_of(index);

	after.splits = revise_splits(before, split);
	if (gi_split_ways(before, &key) == split->ways ||
		(methods->begin_split != NULL && !methods->begin_split(before)))
		return after.splits;

	/* That may have replaced the storage tokens */
	before = gi_latest_definition(before);
	after.seals = before->seals;
	move_entries(before, &after, split);
	return after.splits;
}
