/*
 * load.c
 *	  Adding entries to the coordinator's tables in bulk.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"

#include "store/internal.h"

/* Insert entries into one table, with slots that the caller provides */
static void
load_batch(GiStore *store, GiShelf *shelf, List *entries,
		   TupleTableSlot **slots, bool indexed)
{
	int n = list_length(entries);

	for (int i = 0; i < n; i++)
	{
		gi_entry_to_slot(store->index, list_nth(entries, i), slots[i]);
		ExecStoreVirtualTuple(slots[i]);
	}
	table_multi_insert(shelf->table, slots, n, GetCurrentCommandId(true), 0,
					   NULL);
	for (int i = 0; i < n; i++)
	{
		if (indexed)
			gi_shelf_index(shelf, slots[i]);
		ExecClearTuple(slots[i]);
	}
}

/* Sorting builds a B-tree much faster than inserting does */
static void
rebuild_btrees(GiStore *store, int partition)
{
	Oid relid = RelationGetRelid(gi_store_shelf(store, partition)->table);
	ReindexParams params = {0};

	gi_shelf_close(store->shelves[partition]);
	store->shelves[partition] = NULL;
	gi_reindex_relation(relid, &params);
}

bool
gi_store_is_fresh(const GiIndex *index)
{
	bool fresh = index->servers == NIL;

	for (int i = 0; fresh && i < index->nindex_partitions; i++)
	{
		GiShelf *shelf = gi_shelf_open(index, i, RowExclusiveLock);

		fresh = shelf->table->rd_createSubid != InvalidSubTransactionId &&
				shelf->table->rd_refcnt == 1 &&
				RelationGetNumberOfBlocks(shelf->table) == 0;
		gi_shelf_close(shelf);
	}
	return fresh;
}

void
gi_local_load(GiStore *store, GiSpool *entries)
{
	GiIndex *index = store->index;

	/* Rebuilding locks out readers, so it is for tables that nobody else sees */
	bool rebuild = gi_store_is_fresh(index);
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index load", ALLOCSET_DEFAULT_SIZES);
	MemoryContext batch = AllocSetContextCreate(context, "global_index batch",
												ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TupleDesc desc =
		CreateTupleDescCopy(RelationGetDescr(gi_store_shelf(store, 0)->table));
	TupleTableSlot *slots[GI_BATCH_SIZE];
	List *copies;

	for (int i = 0; i < GI_BATCH_SIZE; i++)
		slots[i] = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple);

	MemoryContextSwitchTo(batch);
	while ((copies = gi_spool_batch(entries)) != NIL)
	{
		List **lists = palloc0(index->nindex_partitions * sizeof(List *));
		ListCell *cell;

		foreach (cell, copies)
		{
			int partition = gi_entry_partition(index, lfirst(cell));

			lists[partition] = lappend(lists[partition], lfirst(cell));
		}
		for (int i = 0; i < index->nindex_partitions; i++)
		{
			if (lists[i] != NIL)
				load_batch(store, gi_store_shelf(store, i), lists[i], slots,
						   !rebuild);
		}
		MemoryContextReset(batch);
	}

	CommandCounterIncrement();
	for (int i = 0; rebuild && i < index->nindex_partitions; i++)
		rebuild_btrees(store, i);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Every tuple is live, so the B-tree alone shows which keys there are */
static GiEntry *
find_duplicate_on(const GiIndex *index, GiShelf *shelf)
{
	Relation btree = gi_shelf_btree(shelf, false, RowExclusiveLock);
	IndexScanDesc scan =
		gi_index_beginscan(shelf->table, btree, SnapshotAny, 0);
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index keys", ALLOCSET_DEFAULT_SIZES);
	IndexTuple last = palloc(INDEX_SIZE_MASK);
	Datum values[2][INDEX_MAX_KEYS];
	bool isnull[2][INDEX_MAX_KEYS];
	GiEntry key = {.values = values[0], .isnull = isnull[0]};
	GiEntry last_key = {.values = values[1], .isnull = isnull[1]};
	GiEntry *duplicate = NULL;
	bool found = false;

	scan->xs_want_itup = true;
	index_rescan(scan, NULL, 0, NULL, 0);
	for (bool first = true;
		 !found && index_getnext_tid(scan, ForwardScanDirection) != NULL;
		 first = false)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		index_deform_tuple(scan->xs_itup, scan->xs_itupdesc, key.values,
						   key.isnull);
		found = !first && gi_entry_claims_key(index, &key) &&
				gi_compare_keys(index, &last_key, &key) == 0;
		memcpy(last, scan->xs_itup, IndexTupleSize(scan->xs_itup));
		index_deform_tuple(last, scan->xs_itupdesc, last_key.values,
						   last_key.isnull);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		CHECK_FOR_INTERRUPTS();
	}

	if (found)
	{
		if (!index_fetch_heap(scan, shelf->slot))
			elog(ERROR, "could not read an entry of global index \"%s\"",
				 index->name);
		duplicate = gi_shelf_copy(index, shelf);
		ExecClearTuple(shelf->slot);
	}
	index_endscan(scan);
	MemoryContextDelete(scratch);
	pfree(last);
	return duplicate;
}

/* Equal keys of a unique index are in one index partition, split or not */
GiEntry *
gi_store_find_duplicate(GiStore *store)
{
	GiEntry *duplicate = NULL;

	for (int i = 0; duplicate == NULL && i < store->index->nindex_partitions;
		 i++)
		duplicate = find_duplicate_on(store->index, gi_store_shelf(store, i));
	return duplicate;
}
