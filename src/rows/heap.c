/*
 * heap.c
 *	  Reading a local partition: all of it, or rows by row key or by key.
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
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "port/pg_bitutils.h"
#include "rewrite/rewriteManip.h"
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

/* An expression of the global index, as the partition's own would have it */
static Node *
localize(const GiHeap *heap, Node *expr)
{
	bool whole_row;

	return (Node *) expression_planner((Expr *) map_variable_attnos(
		expr, 1, 0, heap->map, RelationGetForm(heap->table)->reltype,
		&whole_row));
}

/* Is the B-tree's nth column this one, with the same equality? */
static bool
is_same_column(const GiHeap *heap, Relation btree, int n,
			   const GiColumn *column)
{
	const int16 *attnums = btree->rd_index->indkey.values;
	Oid collation = btree->rd_indcollation[n];
	int nth_expression = 0;

	if (column->opfamily != btree->rd_opfamily[n] ||
		attnums[n] !=
			(column->attnum != 0 ? heap->map->attnums[column->attnum - 1] : 0))
		return false;
	if (collation != column->collation &&
		!(OidIsValid(collation) && OidIsValid(column->collation) &&
		  get_collation_isdeterministic(collation) &&
		  get_collation_isdeterministic(column->collation)))
		return false;
	if (column->attnum != 0)
		return true;

	for (int i = 0; i < n; i++)
		nth_expression += attnums[i] == 0;
	return equal(list_nth(RelationGetIndexExpressions(btree), nth_expression),
				 localize(heap, column->expr));
}

/* Is it a B-tree that has all visible rows that satisfy this predicate? */
static bool
is_complete(const GiHeap *heap, Relation btree, List *predicate)
{
	List *implied = NIL;
	ListCell *cell;

	if (btree->rd_rel->relam != BTREE_AM_OID || !btree->rd_index->indisvalid ||
		(btree->rd_index->indcheckxmin &&
		 !TransactionIdPrecedes(
			 HeapTupleHeaderGetXmin(btree->rd_indextuple->t_data),
			 TransactionXmin)))
		return false;
	foreach (cell, predicate)
		implied = lappend(implied, localize(heap, lfirst(cell)));
	return predicate_implied_by(RelationGetIndexPredicate(btree), implied,
								false);
}

/*
 * How many of a B-tree's leading columns are among the global index's from
 * "first" up to "end"?  Says which they are, and if none of those is left out.
 */
static int
match_columns(const GiHeap *heap, Relation btree, int first, int end,
			  int *columns, bool *exact)
{
	const GiIndex *index = heap->member->index;
	uint64 used = 0;
	int n = 0;

	for (; n < IndexRelationGetNumberOfKeyAttributes(btree); n++)
	{
		int i = first;

		while (i < end && !is_same_column(heap, btree, n, &index->columns[i]))
			i++;
		if (i == end)
			break;
		columns[n] = i;
		used |= UINT64CONST(1) << (i - first);
	}
	*exact = pg_popcount64(used) == end - first;
	return n;
}

static void
use_btree(GiHeap *heap, Relation btree, int nkeys)
{
	heap->btree = btree;
	heap->scan = gi_index_beginscan(heap->table, btree, heap->snapshot, nkeys);
	heap->keys = palloc(nkeys * sizeof(ScanKeyData));
	for (int i = 0; i < nkeys; i++)
	{
		Oid type = btree->rd_opcintype[i];
		Oid equals = get_opfamily_member(btree->rd_opfamily[i], type, type,
										 BTEqualStrategyNumber);

		ScanKeyEntryInitialize(&heap->keys[i], 0, (AttrNumber) (i + 1),
							   BTEqualStrategyNumber, InvalidOid,
							   btree->rd_indcollation[i], get_opcode(equals),
							   (Datum) 0);
	}
}

/* The first B-tree whose leading columns single out a row by its row key */
static bool
choose_row_key_btree(GiHeap *heap)
{
	const GiIndex *index = heap->member->index;
	MemoryContext caller = MemoryContextSwitchTo(heap->context);
	ListCell *cell;

	foreach (cell, RelationGetIndexList(heap->table))
	{
		Relation btree = index_open(lfirst_oid(cell), AccessShareLock);
		int n = is_complete(heap, btree, NIL) ?
					match_columns(heap, btree, index->row_key, index->ncolumns,
								  heap->key_columns, &heap->exact) :
					0;

		if (n > 0 &&
			(heap->exact ||
			 (n == IndexRelationGetNumberOfKeyAttributes(btree) &&
			  btree->rd_index->indisunique && btree->rd_index->indimmediate)))
		{
			use_btree(heap, btree, n);
			break;
		}
		index_close(btree, AccessShareLock);
	}
	MemoryContextSwitchTo(caller);
	return heap->btree != NULL;
}

/* The B-tree that starts with the most key columns */
static bool
choose_key_btree(GiHeap *heap)
{
	const GiIndex *index = heap->member->index;
	Relation best = NULL;
	int most = 0;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(heap->table))
	{
		Relation btree = index_open(lfirst_oid(cell), AccessShareLock);
		int columns[INDEX_MAX_KEYS];
		bool exact;
		int n =
			is_complete(heap, btree, index->predicate) ?
				match_columns(heap, btree, 0, index->nkeys, columns, &exact) :
				0;

		if (n <= most)
		{
			index_close(btree, AccessShareLock);
			continue;
		}
		if (best != NULL)
			index_close(best, AccessShareLock);
		best = btree;
		most = n;
		memcpy(heap->key_columns, columns, n * sizeof(int));
	}
	if (best != NULL)
		use_btree(heap, best, most);
	return best != NULL;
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
		{
			int i = heap->key_columns[k];

			heap->keys[k].sk_argument = start->values[i];
			heap->keys[k].sk_flags =
				start->isnull[i] ? SK_ISNULL | SK_SEARCHNULL : 0;
		}
		index_rescan(heap->scan, heap->keys, nkeys, NULL, 0);
	}
	found = index_getnext_slot(heap->scan, ForwardScanDirection, heap->slot);
	MemoryContextSwitchTo(caller);
	CHECK_FOR_INTERRUPTS();
	return found;
}

/* Would the B-tree find the same rows for both? */
static bool
leads_to_same_rows(const GiHeap *heap, const GiEntry *a, const GiEntry *b)
{
	for (int k = 0; k < heap->scan->numberOfKeys; k++)
	{
		int i = heap->key_columns[k];
		const GiColumn *column = &heap->member->index->columns[i];

		if (a->isnull[i] != b->isnull[i] ||
			(!a->isnull[i] && DatumGetInt32(FunctionCall2Coll(
								  column->compare, column->collation,
								  a->values[i], b->values[i])) != 0))
			return false;
	}
	return true;
}

void
gi_heap_scan_keys(GiHeap *heap, List *keys, GiHeapVisitor visit, void *arg)
{
	ListCell *cell;

	Assert(heap->btree == NULL);
	if (!choose_key_btree(heap))
	{
		gi_heap_scan(heap, visit, arg);
		return;
	}
	foreach (cell, keys)
	{
		const GiEntry *key = lfirst(cell);
		int first = 0;

		while (!leads_to_same_rows(heap, list_nth(keys, first), key))
			first++;
		if (first == foreach_current_index(cell))
			for (; next_in_btree(heap, key); key = NULL)
				visit(heap, -1, arg);
	}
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

	if (heap->btree != NULL || choose_row_key_btree(heap))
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
