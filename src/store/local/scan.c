/*
 * scan.c
 *	  Reading entries from the coordinator's tables.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/relscan.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "store/local/local.h"

/* One index partition's entries, range after range */
typedef struct LocalStream
{
	GiStream stream;
	const GiRequest *request;
	GiEntryRel *rel;
	IndexScanDesc scan; /* NULL before the first range */
	MemoryContext context;
	MemoryContext scratch; /* holds what lasts as long as the entry */
} LocalStream;

static FmgrInfo *
own_operator(const GiIndex *index, int i, StrategyNumber strategy)
{
	const GiColumn *column = &index->columns[i];
	FmgrInfo *function = &gi_local_cache(index)->operators[i][strategy - 1];

	if (!OidIsValid(function->fn_oid))
		fmgr_info_cxt(
			get_opcode(gi_column_operator(column, column->type, strategy)),
			function, GetMemoryChunkContext(index->columns));
	return function;
}

void
gi_scan_key_init(ScanKey key, const GiIndex *index,
				 const GiCondition *condition, bool by_row)
{
	const GiColumn *column = &index->columns[condition->column];
	AttrNumber attno = (AttrNumber) (condition->column + 1);
	Oid type =
		condition->type == column->type ? column->opcintype : condition->type;

	/* The row key follows the member in one B-tree, and the key in the other */
	Assert(condition->column >= index->row_key ||
		   (!by_row && condition->column < index->nkeys));
	if (condition->column >= index->row_key)
		attno -= index->row_key - (by_row ? 1 : index->nkeys);

	if (condition->strategy == GI_IS_NULL ||
		condition->strategy == GI_IS_NOT_NULL)
		ScanKeyEntryInitialize(key,
							   SK_ISNULL | (condition->strategy == GI_IS_NULL ?
												SK_SEARCHNULL :
												SK_SEARCHNOTNULL),
							   attno, InvalidStrategy, InvalidOid, InvalidOid,
							   InvalidOid, (Datum) 0);
	else if (type == column->opcintype)
		ScanKeyEntryInitializeWithInfo(
			key, 0, attno, condition->strategy, type, column->collation,
			own_operator(index, condition->column, condition->strategy),
			condition->value);
	else
		ScanKeyEntryInitialize(
			key, 0, attno, condition->strategy, type, column->collation,
			get_opcode(gi_column_operator(column, type, condition->strategy)),
			condition->value);
}

/* A B-tree wants its keys in order of column */
static int
compare_scan_keys(const void *a, const void *b)
{
	return ((const ScanKeyData *) a)->sk_attno -
		   ((const ScanKeyData *) b)->sk_attno;
}

static void
start_range(LocalStream *local)
{
	const GiRequest *request = local->request;
	List *range = list_nth(request->ranges, local->stream.range);
	MemoryContext caller = MemoryContextSwitchTo(local->context);
	int nkeys = request->member != 0 ? 1 : list_length(range);
	ScanKey keys = palloc(nkeys * sizeof(ScanKeyData));

	if (request->member != 0)
		ScanKeyInit(keys, 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum(request->member));
	for (int i = 0; i < list_length(range); i++)
		gi_scan_key_init(&keys[i], request->index, list_nth(range, i), false);
	qsort(keys, nkeys, sizeof(ScanKeyData), compare_scan_keys);

	if (local->scan != NULL && local->scan->numberOfKeys != nkeys)
	{
		index_endscan(local->scan);
		local->scan = NULL;
	}
	if (local->scan == NULL)
		local->scan = gi_index_beginscan(
			local->rel->table,
			gi_entry_rel_btree(local->rel, request->member != 0,
							   AccessShareLock),
			request->snapshot, nkeys);
	index_rescan(local->scan, keys, nkeys, NULL, 0);
	pfree(keys);
	MemoryContextSwitchTo(caller);
}

/* Move on to the next range that has entries in this index partition */
static bool
next_range(LocalStream *local)
{
	while (++local->stream.range < list_length(local->request->ranges))
	{
		if (bms_is_member(local->rel->partition,
						  local->request->partitions[local->stream.range]))
		{
			start_range(local);
			return true;
		}
	}
	return false;
}

static bool
local_next(GiStream *stream)
{
	LocalStream *local = (LocalStream *) stream;
	MemoryContext caller;

	while (local->scan == NULL ||
		   !index_getnext_slot(local->scan, local->request->direction,
							   local->rel->slot))
	{
		if (!next_range(local))
			return false;
	}

	MemoryContextReset(local->scratch);
	caller = MemoryContextSwitchTo(local->scratch);
	gi_entry_rel_read(local->request->index, local->rel, &stream->entry);
	MemoryContextSwitchTo(caller);
	return true;
}

static void
local_close(GiStream *stream)
{
	LocalStream *local = (LocalStream *) stream;

	if (local->scan != NULL)
		index_endscan(local->scan);
	gi_entry_rel_close(local->rel);
}

bool
gi_local_scan(const GiRequest *request, List **streams)
{
	int partition = -1;

	while ((partition = bms_next_member(request->concerned, partition)) >= 0)
	{
		LocalStream *local = palloc0(sizeof(LocalStream));

		local->stream.next = local_next;
		local->stream.close = local_close;
		local->stream.range = -1;
		local->request = request;
		local->rel =
			gi_entry_rel_open(request->index, partition, AccessShareLock);
		local->context = CurrentMemoryContext;
		local->scratch = AllocSetContextCreate(
			CurrentMemoryContext, "global_index entry", ALLOCSET_SMALL_SIZES);
		*streams = lappend(*streams, local);
	}
	return true;
}
