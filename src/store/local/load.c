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

#include "store/local/local.h"

/* Store entries as they are, without a look at those that are there */
void
gi_local_insert(GiStore *store, GiEntryRel *rel, List *entries)
{
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(rel->table));
	int n = list_length(entries);
	TupleTableSlot **slots = palloc(n * sizeof(TupleTableSlot *));

	for (int i = 0; i < n; i++)
	{
		slots[i] = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple);
		gi_entry_to_slot(store->index, list_nth(entries, i), slots[i]);
		ExecStoreVirtualTuple(slots[i]);
	}
	if (n > 0)
		table_multi_insert(rel->table, slots, n, GetCurrentCommandId(true), 0,
						   NULL);
	for (int i = 0; !store->fresh && i < n; i++)
		gi_entry_rel_index(rel, slots[i]);
}

/* Sorting builds a B-tree much faster than inserting does */
static void
rebuild_btrees(GiStore *store, int partition)
{
	Oid relid = RelationGetRelid(gi_store_rel(store, partition)->table);
	ReindexParams params = {0};

	gi_entry_rel_close(store->rels[partition]);
	store->rels[partition] = NULL;
	gi_reindex_relation(relid, &params);
}

bool
gi_store_is_fresh(const GiIndex *index)
{
	bool fresh = gi_methods_of(index) == &gi_local_methods;

	for (int i = 0; fresh && i < index->nindex_partitions; i++)
	{
		GiEntryRel *rel = gi_entry_rel_open(index, i, RowExclusiveLock);

		fresh = rel->table->rd_createSubid != InvalidSubTransactionId &&
				rel->table->rd_refcnt == 1 &&
				RelationGetNumberOfBlocks(rel->table) == 0;
		gi_entry_rel_close(rel);
	}
	return fresh;
}

void
gi_local_load(GiStore *store, List *entries)
{
	int npartitions = store->index->nindex_partitions;
	List **lists = gi_group_by_partition(store->index, entries);

	for (int i = 0; i < npartitions; i++)
		if (lists[i] != NIL)
			gi_local_insert(store, gi_store_rel(store, i), lists[i]);
	if (entries != NIL)
		return;

	/* Rebuilding locks out readers, so it is for tables that nobody else sees */
	CommandCounterIncrement();
	for (int i = 0; store->fresh && i < npartitions; i++)
		rebuild_btrees(store, i);
}

/* Every tuple is live, so the B-tree alone shows which keys there are */
static GiEntry *
find_duplicate_on(const GiIndex *index, GiEntryRel *rel)
{
	Relation btree = gi_entry_rel_btree(rel, false, RowExclusiveLock);
	IndexScanDesc scan = gi_index_beginscan(rel->table, btree, SnapshotAny, 0);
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
		if (!index_fetch_heap(scan, rel->slot))
			elog(ERROR, "could not read an entry of global index \"%s\"",
				 index->name);
		duplicate = gi_entry_rel_copy(index, rel);
		ExecClearTuple(rel->slot);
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

	Assert(store->methods == &gi_local_methods && store->index->unique);
	for (int i = 0; duplicate == NULL && i < store->index->nindex_partitions;
		 i++)
		duplicate = find_duplicate_on(store->index, gi_store_rel(store, i));
	return duplicate;
}
