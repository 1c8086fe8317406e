/*
 * relation.c
 *	  An entry table on the coordinator, while it is open.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_am.h"

#include "store/internal.h"

GiShelf *
gi_shelf_open(const GiIndex *index, int partition, LOCKMODE mode)
{
	GiShelf *shelf = palloc0(sizeof(GiShelf));

	shelf->partition = partition;
	shelf->table = gi_entry_table_open(index, partition, mode);
	shelf->slot = table_slot_create(shelf->table, NULL);
	return shelf;
}

Relation
gi_shelf_btree(GiShelf *shelf, bool by_row, LOCKMODE mode)
{
	Relation *btree = by_row ? &shelf->by_row : &shelf->by_key;

	if (*btree == NULL)
		*btree = gi_entry_btree_open(shelf->table, by_row, mode);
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

/* The shelf on which a store changes an index partition */
GiShelf *
gi_store_shelf(GiStore *store, int partition)
{
	if (store->shelves[partition] == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(store->context);
		GiShelf *shelf =
			gi_shelf_open(store->index, partition, RowExclusiveLock);

		shelf->btrees = open_ready_btrees(shelf->table);
		store->shelves[partition] = shelf;
		MemoryContextSwitchTo(caller);
	}
	return store->shelves[partition];
}

static void
index_tuple(GiShelf *shelf, Relation btree, TupleTableSlot *slot)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];

	for (int i = 0; i < btree->rd_index->indnatts; i++)
		values[i] =
			slot_getattr(slot, btree->rd_index->indkey.values[i], &isnull[i]);
	index_insert(btree, values, isnull, &slot->tts_tid, shelf->table,
				 UNIQUE_CHECK_NO, false, NULL);
}

/* Put a tuple that was just stored into the B-trees */
void
gi_shelf_index(GiShelf *shelf, TupleTableSlot *slot)
{
	ListCell *cell;

	foreach (cell, shelf->btrees)
		index_tuple(shelf, lfirst(cell), slot);
}

void
gi_shelf_close(GiShelf *shelf)
{
	ListCell *cell;

	ExecDropSingleTupleTableSlot(shelf->slot);
	foreach (cell, shelf->btrees)
		index_close(lfirst(cell), NoLock);
	if (shelf->by_key != NULL)
		index_close(shelf->by_key, NoLock);
	if (shelf->by_row != NULL)
		index_close(shelf->by_row, NoLock);
	table_close(shelf->table, NoLock);
}

/*
 * The entry in the shelf's slot, pointing into it.  Values that are stored out
 * of line are fetched into the current memory context, since a copy of the
 * entry may outlive them.
 */
void
gi_shelf_read(const GiIndex *index, GiShelf *shelf, GiEntry *entry)
{
	HeapTuple tuple = ExecFetchSlotHeapTuple(shelf->slot, false, NULL);

	gi_entry_from_slot(index, shelf->slot, entry);
	entry->index_partition = shelf->partition;
	entry->tid = shelf->slot->tts_tid;
	entry->xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);

	for (int i = 0; HeapTupleHasExternal(tuple) && i < index->ncolumns; i++)
	{
		if (index->columns[i].typlen == -1 && !entry->isnull[i])
			entry->values[i] =
				PointerGetDatum(PG_DETOAST_DATUM_PACKED(entry->values[i]));
	}
}

GiEntry *
gi_shelf_copy(const GiIndex *index, GiShelf *shelf)
{
	GiEntry entry;

	gi_shelf_read(index, shelf, &entry);
	return gi_entry_copy(index, &entry);
}
