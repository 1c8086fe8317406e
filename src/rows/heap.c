/*
 * heap.c
 *	  Reading a local partition: all of it, or rows by row key.
 *
 * A transaction's snapshot can show two rows with one row key: one that another
 * transaction has deleted since, and one that this one has then written.  Each
 * has its entry, and what tells the pairs apart is who wrote them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "rows/internal.h"

/* One call of gi_heap_find() */
typedef struct Search
{
	GiEntry *const *entries;
	int n;
	bool all;
	GiHeapVisitor visit;
	void *arg;
	ItemPointer tids; /* unless "all", each entry's best row so far */
} Search;

GiHeap *
gi_heap_open(const GiMember *member, Snapshot snapshot, LOCKMODE lockmode)
{
	GiHeap *heap = palloc0(sizeof(GiHeap));

	Assert(!member->partition->is_foreign);
	heap->member = member;
	heap->snapshot = snapshot;
	heap->context = CurrentMemoryContext;
	heap->table = table_open(member->partition->relid, lockmode);
	heap->map = build_attrmap_by_name(RelationGetDescr(heap->table),
									  member->index->table->desc, false);
	heap->slot = table_slot_create(heap->table, NULL);
	return heap;
}

void
gi_heap_close(GiHeap *heap)
{
	ExecDropSingleTupleTableSlot(heap->slot);
	if (heap->btree != NULL)
	{
		index_endscan(heap->scan);
		index_close(heap->btree, NoLock);
	}
	table_close(heap->table, NoLock);
}

TupleTableSlot *
gi_heap_row(GiHeap *heap, const Bitmapset *attnums, TupleTableSlot *row)
{
	ExecClearTuple(row);
	memset(row->tts_isnull, true,
		   row->tts_tupleDescriptor->natts * sizeof(bool));
	for (int a = -1; (a = bms_next_member(attnums, a)) >= 0;)
		row->tts_values[a - 1] = slot_getattr(
			heap->slot, heap->map->attnums[a - 1], &row->tts_isnull[a - 1]);
	row->tts_tid = heap->slot->tts_tid;
	return ExecStoreVirtualTuple(row);
}

void
gi_heap_scan(GiHeap *heap, GiHeapVisitor visit, void *arg)
{
	TableScanDesc scan = table_beginscan(heap->table, heap->snapshot, 0, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, heap->slot))
	{
		visit(heap, -1, arg);
		CHECK_FOR_INTERRUPTS();
	}
	ExecClearTuple(heap->slot);
	table_endscan(scan);
}

/* The row key column that a column of the B-tree is, and sorts as; or -1 */
static int
row_key_column(const GiHeap *heap, Relation btree, int n)
{
	const GiIndex *index = heap->member->index;

	for (int i = index->row_key; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];

		if (heap->map->attnums[column->attnum - 1] ==
				btree->rd_index->indkey.values[n] &&
			column->opfamily == btree->rd_opfamily[n] &&
			column->collation == btree->rd_indcollation[n])
			return i;
	}
	return -1;
}

/* Is it a B-tree that has all rows that our snapshot can see? */
static bool
is_complete(Relation btree)
{
	return btree->rd_rel->relam == BTREE_AM_OID &&
		   btree->rd_index->indisvalid &&
		   heap_attisnull(btree->rd_indextuple, Anum_pg_index_indpred, NULL) &&
		   (!btree->rd_index->indcheckxmin ||
			TransactionIdPrecedes(
				HeapTupleHeaderGetXmin(btree->rd_indextuple->t_data),
				TransactionXmin));
}

/* Use this index, if its leading columns single out a row by its row key */
static bool
try_btree(GiHeap *heap, Oid indexoid)
{
	const GiIndex *index = heap->member->index;
	Relation btree = index_open(indexoid, AccessShareLock);
	int ncolumns = IndexRelationGetNumberOfKeyAttributes(btree);
	uint64 used = 0;
	int n = 0;

	for (; n < ncolumns && is_complete(btree); n++)
	{
		heap->key_columns[n] = row_key_column(heap, btree, n);
		if (heap->key_columns[n] < 0)
			break;
		used |= UINT64CONST(1) << (heap->key_columns[n] - index->row_key);
	}

	heap->exact = pg_popcount64(used) == index->ncolumns - index->row_key;
	if (!heap->exact && (n < ncolumns || !btree->rd_index->indisunique ||
						 !btree->rd_index->indimmediate))
	{
		index_close(btree, AccessShareLock);
		return false;
	}

	heap->btree = btree;
	heap->scan = gi_index_beginscan(heap->table, btree, heap->snapshot, n);
	heap->keys = palloc(n * sizeof(ScanKeyData));
	for (int i = 0; i < n; i++)
	{
		Oid type = btree->rd_opcintype[i];
		Oid equals = get_opfamily_member(btree->rd_opfamily[i], type, type,
										 BTEqualStrategyNumber);

		ScanKeyEntryInitialize(&heap->keys[i], 0, (AttrNumber) (i + 1),
							   BTEqualStrategyNumber, InvalidOid,
							   btree->rd_indcollation[i], get_opcode(equals),
							   (Datum) 0);
	}
	return true;
}

static bool
choose_btree(GiHeap *heap)
{
	MemoryContext caller = MemoryContextSwitchTo(heap->context);
	ListCell *cell;

	foreach (cell, RelationGetIndexList(heap->table))
		if (try_btree(heap, lfirst_oid(cell)))
			break;
	MemoryContextSwitchTo(caller);
	return heap->btree != NULL;
}

/* The B-tree allocates when it first needs to, and keeps that */
static bool
next_in_btree(GiHeap *heap, const GiEntry *start)
{
	MemoryContext caller = MemoryContextSwitchTo(heap->context);
	int nkeys = heap->scan->numberOfKeys;
	bool found;

	if (start != NULL)
	{
		for (int k = 0; k < nkeys; k++)
			heap->keys[k].sk_argument = start->values[heap->key_columns[k]];
		index_rescan(heap->scan, heap->keys, nkeys, NULL, 0);
	}
	found = index_getnext_slot(heap->scan, ForwardScanDirection, heap->slot);
	MemoryContextSwitchTo(caller);
	CHECK_FOR_INTERRUPTS();
	return found;
}

/* The present row's row key, against an entry's */
static int
compare_row_key(GiHeap *heap, const GiEntry *entry)
{
	const GiIndex *index = heap->member->index;
	int order = 0;

	for (int i = index->row_key; i < index->ncolumns && order == 0; i++)
	{
		const GiColumn *column = &index->columns[i];
		bool isnull;
		Datum value = slot_getattr(
			heap->slot, heap->map->attnums[column->attnum - 1], &isnull);

		order = isnull ?
					1 :
					DatumGetInt32(FunctionCall2Coll(column->compare,
													column->collation, value,
													entry->values[i]));
	}
	return order;
}

/* Did this transaction write both the present row and the entry, or neither? */
static bool
has_same_author(GiHeap *heap, const GiEntry *entry)
{
	bool isnull;
	Datum xmin =
		slot_getsysattr(heap->slot, MinTransactionIdAttributeNumber, &isnull);

	return TransactionIdIsCurrentTransactionId(DatumGetTransactionId(xmin)) ==
		   TransactionIdIsCurrentTransactionId(entry->xmin);
}

/* Visit a row that was passed before, if the TID is valid */
static void
return_to(GiHeap *heap, const Search *search, int i, ItemPointer tid)
{
	if (ItemPointerIsValid(tid) &&
		table_tuple_fetch_row_version(heap->table, tid, SnapshotAny,
									  heap->slot))
		search->visit(heap, i, search->arg);
}

static void
look_up(GiHeap *heap, const Search *search, int i)
{
	const GiEntry *entry = search->entries[i];
	ItemPointerData other = {0};

	for (const GiEntry *start = entry; next_in_btree(heap, start);
		 start = NULL)
	{
		if (!heap->exact && compare_row_key(heap, entry) != 0)
			continue;
		if (!search->all && !has_same_author(heap, entry))
		{
			other = heap->slot->tts_tid;
			continue;
		}
		search->visit(heap, i, search->arg);
		if (!search->all)
			return;
	}
	return_to(heap, search, i, &other);
}

static void
match_scanned_row(GiHeap *heap, int unused, void *arg)
{
	const Search *search = arg;
	int i = 0;

	for (int high = search->n; i < high;)
	{
		int middle = i + (high - i) / 2;

		if (compare_row_key(heap, search->entries[middle]) <= 0)
			high = middle;
		else
			i = middle + 1;
	}
	for (; i < search->n && compare_row_key(heap, search->entries[i]) == 0;
		 i++)
	{
		if (search->all)
			search->visit(heap, i, search->arg);
		else if (!ItemPointerIsValid(&search->tids[i]) ||
				 has_same_author(heap, search->entries[i]))
			search->tids[i] = heap->slot->tts_tid;
	}
}

void
gi_heap_find(GiHeap *heap, GiEntry *const *entries, int n, bool all,
			 GiHeapVisitor visit, void *arg)
{
	Search search = {entries, n, all, visit, arg};

	/* With any other, a lock that a visitor takes could derail a HOT chain. */
	Assert(IsMVCCSnapshot(heap->snapshot));
	if (heap->btree != NULL || choose_btree(heap))
	{
		for (int i = 0; i < n; i++)
			look_up(heap, &search, i);
		return;
	}

	search.tids = palloc0(n * sizeof(ItemPointerData));
	gi_heap_scan(heap, match_scanned_row, &search);
	for (int i = 0; i < n; i++)
		return_to(heap, &search, i, &search.tids[i]);
	pfree(search.tids);
}
