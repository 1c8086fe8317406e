/*
 * local_load.c
 *	  Adding entries to the coordinator's tables in bulk.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "utils/memutils.h"

#include "entries/store.h"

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

void
gi_local_load(GiStore *store, GiSpool *entries, bool empty)
{
	GiIndex *index = store->index;
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index load", ALLOCSET_DEFAULT_SIZES);
	MemoryContext batch = AllocSetContextCreate(context, "global_index batch",
												ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TupleDesc desc =
		CreateTupleDescCopy(RelationGetDescr(gi_store_shelf(store, 0)->table));
	TupleTableSlot *slots[GI_BATCH_SIZE];
	List *copies;

	/* Rebuilding locks out readers, so it is for tables that nobody else sees */
	bool rebuild = empty && gi_store_shelf(store, 0)->table->rd_createSubid !=
								InvalidSubTransactionId;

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
