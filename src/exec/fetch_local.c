/*
 * fetch_local.c
 *	  Fetching rows by row key from a local partition.
 *
 * A transaction's snapshot can show two rows with one row key: one that another
 * transaction has deleted since, and one that this one has then written.  Each
 * has its entry, and what tells the pairs apart is who wrote them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "exec/scan.h"

/* A partition, open until the scan's execution ends */
typedef struct Reader
{
	const GiPartition *partition;
	Relation table;
	AttrMap *map; /* the partition's attribute numbers, by those of the root */
	TupleTableSlot *slot;

	Relation btree; /* NULL if none finds a row by its row key */
	IndexScanDesc scan;
	int nkeys;
	ScanKey keys;
	int *key_columns; /* for each key, a column of the global index */
} Reader;

/* The row key column that a column of the B-tree is, and sorts as; or -1 */
static int
row_key_column(const GiIndex *index, const Reader *reader, Relation btree,
			   int n)
{
	for (int i = index->row_key; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];

		if (reader->map->attnums[column->attnum - 1] ==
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
try_btree(const GiIndex *index, Reader *reader, Oid indexoid)
{
	Relation btree = index_open(indexoid, AccessShareLock);
	int ncolumns = IndexRelationGetNumberOfKeyAttributes(btree);
	uint64 used = 0;
	int n = 0;

	reader->key_columns = palloc(ncolumns * sizeof(int));
	for (; n < ncolumns && is_complete(btree); n++)
	{
		reader->key_columns[n] = row_key_column(index, reader, btree, n);
		if (reader->key_columns[n] < 0)
			break;
		used |= UINT64CONST(1) << (reader->key_columns[n] - index->row_key);
	}

	if (pg_popcount64(used) < index->ncolumns - index->row_key &&
		(n < ncolumns || !btree->rd_index->indisunique ||
		 !btree->rd_index->indimmediate))
	{
		index_close(btree, AccessShareLock);
		return false;
	}

	reader->btree = btree;
	reader->nkeys = n;
	reader->keys = palloc(n * sizeof(ScanKeyData));
	for (int i = 0; i < n; i++)
	{
		Oid type = btree->rd_opcintype[i];
		Oid equals = get_opfamily_member(btree->rd_opfamily[i], type, type,
										 BTEqualStrategyNumber);

		ScanKeyEntryInitialize(&reader->keys[i], 0, (AttrNumber) (i + 1),
							   BTEqualStrategyNumber, InvalidOid,
							   btree->rd_indcollation[i], get_opcode(equals),
							   (Datum) 0);
	}
	return true;
}

static Reader *
open_reader(GiScan *scan, const GiPartition *partition)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	Reader *reader = palloc0(sizeof(Reader));
	ListCell *cell;

	reader->partition = partition;
	reader->table = table_open(partition->relid, AccessShareLock);
	reader->map = build_attrmap_by_name(RelationGetDescr(reader->table),
										scan->table->desc, false);
	reader->slot = table_slot_create(reader->table, NULL);

	foreach (cell, RelationGetIndexList(reader->table))
		if (try_btree(scan->index, reader, lfirst_oid(cell)))
			break;
	if (reader->btree != NULL)
		reader->scan =
			gi_index_beginscan(reader->table, reader->btree,
							   scan->route->snapshot, reader->nkeys);

	scan->local_readers = lappend(scan->local_readers, reader);
	MemoryContextSwitchTo(caller);
	return reader;
}

static Reader *
find_reader(GiScan *scan, const GiPartition *partition)
{
	ListCell *cell;

	foreach (cell, scan->local_readers)
		if (((Reader *) lfirst(cell))->partition == partition)
			return lfirst(cell);
	return open_reader(scan, partition);
}

/* These columns of the reader's present row, as a row of the root table */
static TupleTableSlot *
convert(const Reader *reader, const Bitmapset *attnums, TupleTableSlot *row)
{
	int attnum = -1;

	ExecClearTuple(row);
	memset(row->tts_isnull, true,
		   row->tts_tupleDescriptor->natts * sizeof(bool));
	while ((attnum = bms_next_member(attnums, attnum)) >= 0)
		row->tts_values[attnum - 1] =
			slot_getattr(reader->slot, reader->map->attnums[attnum - 1],
						 &row->tts_isnull[attnum - 1]);
	row->tts_tid = reader->slot->tts_tid;
	return ExecStoreVirtualTuple(row);
}

/* Did this transaction write both the present row and the entry, or neither? */
static bool
has_same_author(const Reader *reader, const GiEntry *entry)
{
	bool isnull;
	Datum xmin = slot_getsysattr(reader->slot, MinTransactionIdAttributeNumber,
								 &isnull);

	return TransactionIdIsCurrentTransactionId(DatumGetTransactionId(xmin)) ==
		   TransactionIdIsCurrentTransactionId(entry->xmin);
}

/* Returns false if the TID, which a scan has found, is not valid */
static bool
return_to(Reader *reader, ItemPointer tid)
{
	return ItemPointerIsValid(tid) &&
		   table_tuple_fetch_row_version(reader->table, tid, SnapshotAny,
										 reader->slot);
}

/* Make the entry's row the present one */
static bool
look_up(Reader *reader, const GiEntry *entry)
{
	ItemPointerData other;

	for (int k = 0; k < reader->nkeys; k++)
		reader->keys[k].sk_argument = entry->values[reader->key_columns[k]];
	index_rescan(reader->scan, reader->keys, reader->nkeys, NULL, 0);

	ItemPointerSetInvalid(&other);
	while (
		index_getnext_slot(reader->scan, ForwardScanDirection, reader->slot))
	{
		if (has_same_author(reader, entry))
			return true;
		other = reader->slot->tts_tid;
	}
	return return_to(reader, &other);
}

static void
fetch_by_btree(GiFetch *fetch, Reader *reader, TupleTableSlot *row)
{
	for (int i = 0; i < fetch->npointers; i++)
	{
		/* The B-tree allocates when it first needs to, and keeps that */
		MemoryContext caller = MemoryContextSwitchTo(fetch->scan->context);
		bool found = look_up(reader, fetch->pointers[i]->entry);

		MemoryContextSwitchTo(caller);
		if (found)
			gi_fetch_receive_for(fetch, fetch->pointers[i],
								 convert(reader, fetch->attnums, row));
		CHECK_FOR_INTERRUPTS();
	}
}

static void
fetch_by_scanning(GiFetch *fetch, Reader *reader, TupleTableSlot *row)
{
	const GiIndex *index = fetch->member->index;
	ItemPointer tids = palloc0(fetch->npointers * sizeof(ItemPointerData));
	Bitmapset *row_key = NULL;
	TableScanDesc scan =
		table_beginscan(reader->table, fetch->scan->route->snapshot, 0, NULL);

	for (int i = index->row_key; i < index->ncolumns; i++)
		row_key = bms_add_member(row_key, index->columns[i].attnum);

	while (table_scan_getnextslot(scan, ForwardScanDirection, reader->slot))
	{
		int n;
		int first = gi_fetch_find(fetch, convert(reader, row_key, row), &n);

		CHECK_FOR_INTERRUPTS();
		for (int i = first; i < first + n; i++)
			if (!ItemPointerIsValid(&tids[i]) ||
				has_same_author(reader, fetch->pointers[i]->entry))
				tids[i] = reader->slot->tts_tid;
	}
	ExecClearTuple(reader->slot);
	table_endscan(scan);

	for (int i = 0; i < fetch->npointers; i++)
		if (return_to(reader, &tids[i]))
			gi_fetch_receive_for(fetch, fetch->pointers[i],
								 convert(reader, fetch->attnums, row));
}

void
gi_local_fetch(GiFetch *fetch)
{
	Reader *reader = find_reader(fetch->scan, fetch->member->partition);

	if (reader->btree != NULL)
		fetch_by_btree(fetch, reader, fetch->scan->fetched_slot);
	else
		fetch_by_scanning(fetch, reader, fetch->scan->fetched_slot);
}

void
gi_local_end(GiScan *scan)
{
	ListCell *cell;

	foreach (cell, scan->local_readers)
	{
		Reader *reader = lfirst(cell);

		ExecDropSingleTupleTableSlot(reader->slot);
		if (reader->btree != NULL)
		{
			index_endscan(reader->scan);
			index_close(reader->btree, NoLock);
		}
		table_close(reader->table, NoLock);
	}
	scan->local_readers = NIL;
}
