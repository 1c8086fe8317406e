/*
 * relation.c
 *	  An entry table on the coordinator, while it is open.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"

#include "store/local/local.h"

GiEntryRel *
gi_entry_rel_open(const GiIndex *index, int partition, LOCKMODE mode)
{
	GiEntryRel *rel = palloc0(sizeof(GiEntryRel));

	rel->partition = partition;
	rel->oids = &gi_local_cache(index)->partitions[partition];
	rel->table = gi_entry_table_open(index, partition, mode);
	rel->slot = table_slot_create(rel->table, NULL);
	return rel;
}

Relation
gi_entry_rel_btree(GiEntryRel *rel, bool by_row, LOCKMODE mode)
{
	Relation *btree = by_row ? &rel->by_row : &rel->by_key;

	if (*btree == NULL)
		*btree = gi_entry_btree_open(rel->table, &rel->oids->btrees[by_row],
									 by_row, mode);
	return *btree;
}

/*
 * While REINDEX CONCURRENTLY replaces a B-tree there is a copy of it, under
 * another name, which relies on writers to fill it too.
 */
static List *
open_ready_btrees(Relation table)
{
	List *btrees = NIL;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(table))
	{
		Relation btree = index_open(lfirst_oid(cell), RowExclusiveLock);

		if (btree->rd_index->indisready &&
			btree->rd_rel->relam == BTREE_AM_OID &&
			RelationGetIndexExpressions(btree) == NIL)
			btrees = lappend(btrees, btree);
		else
			index_close(btree, NoLock);
	}
	return btrees;
}

/* The relation through which a store changes an index partition */
GiEntryRel *
gi_store_rel(GiStore *store, int partition)
{
	if (store->rels[partition] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(store->context);
		GiEntryRel *rel =
			gi_entry_rel_open(store->index, partition, RowExclusiveLock);

		rel->btrees = open_ready_btrees(rel->table);
		store->rels[partition] = rel;
		MemoryContextSwitchTo(caller);
	}
	return store->rels[partition];
}

/* Put a tuple that was just stored into the B-trees */
void
gi_entry_rel_index(GiEntryRel *rel, TupleTableSlot *slot)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];
	ListCell *cell;

	Assert(ItemPointerIsValid(&slot->tts_tid));
	foreach (cell, rel->btrees)
	{
		Relation btree = lfirst(cell);

		for (int i = 0; i < btree->rd_index->indnatts; i++)
			values[i] = slot_getattr(slot, btree->rd_index->indkey.values[i],
									 &isnull[i]);
		index_insert(btree, values, isnull, &slot->tts_tid, rel->table,
					 UNIQUE_CHECK_NO, false, NULL);
	}
}

void
gi_entry_rel_close(GiEntryRel *rel)
{
	ListCell *cell;

	ExecDropSingleTupleTableSlot(rel->slot);
	foreach (cell, rel->btrees)
		index_close(lfirst(cell), NoLock);
	if (rel->by_key != NULL)
		index_close(rel->by_key, NoLock);
	if (rel->by_row != NULL)
		index_close(rel->by_row, NoLock);
	table_close(rel->table, NoLock);
}

void
gi_local_close(GiStore *store)
{
	for (int i = 0; i < store->index->nindex_partitions; i++)
	{
		if (store->rels[i] != NULL)
			gi_entry_rel_close(store->rels[i]);
	}
}

/*
 * The entry in the relation's slot, pointing into it.  Values that are stored
 * out of line are fetched into the current memory context, since a copy of the
 * entry may outlive them.
 */
void
gi_entry_rel_read(const GiIndex *index, GiEntryRel *rel, GiEntry *entry)
{
	HeapTuple tuple = ExecFetchSlotHeapTuple(rel->slot, false, NULL);

	gi_entry_from_slot(index, rel->slot, entry);
	entry->index_partition = rel->partition;
	entry->tid = rel->slot->tts_tid;
	entry->xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);

	for (int i = 0; HeapTupleHasExternal(tuple) && i < index->ncolumns; i++)
	{
		if (index->columns[i].typlen == -1 && !entry->isnull[i])
			entry->values[i] =
				PointerGetDatum(PG_DETOAST_DATUM_PACKED(entry->values[i]));
	}
}

GiEntry *
gi_entry_rel_copy(const GiIndex *index, GiEntryRel *rel)
{
	GiEntry entry;

	gi_entry_rel_read(index, rel, &entry);
	return gi_entry_copy(index, &entry);
}
