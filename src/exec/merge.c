/*
 * merge.c
 *	  Putting together the rows that entries lead to and those of the partitions
 *	  that are asked directly: in order, or else one source after the other.
 */
#include "postgres.h"

#include "catalog/pg_index.h"
#include "executor/executor.h"
#include "lib/binaryheap.h"
#include "nodes/nodeFuncs.h"
#include "utils/sortsupport.h"
#include "utils/typcache.h"

#include "exec/scan.h"

typedef struct Source
{
	const GiPartition *partition; /* NULL for the probe */
	GiDirect *direct;			  /* from its first row to its last */
	GiStash *stash;				  /* or this */
	TupleTableSlot *row;
	NullableDatum *keys; /* the row's sort keys, if there is an order */
	MemoryContext keys_context;
} Source;

struct GiMerge
{
	GiScan *scan;
	int nsources;
	Source *sources;
	int current; /* without an order */
	SortSupport order;
	binaryheap *heap; /* of the sources that have a row; NULL at first */
};

Oid
gi_sort_operator(const GiScanPlan *plan, int n)
{
	TypeCacheEntry *type =
		lookup_type_cache(exprType(list_nth(plan->sort_exprs, n)),
						  TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);

	return (list_nth_int(plan->sort_options, n) & INDOPTION_DESC) != 0 ?
			   type->gt_opr :
			   type->lt_opr;
}

GiMerge *
gi_merge_begin(GiScan *scan)
{
	GiMerge *merge = palloc0(sizeof(GiMerge));
	int position = -1;

	merge->scan = scan;
	merge->sources =
		palloc0((bms_num_members(scan->direct) + 1) * sizeof(Source));
	merge->nsources = scan->probe != NULL ? 1 : 0;
	while ((position = bms_next_member(scan->direct, position)) >= 0)
		merge->sources[merge->nsources++].partition =
			&scan->table->partitions[position];

	for (int i = 0; i < merge->nsources; i++)
		merge->sources[i].row =
			scan->sort_keys == NIL ?
				scan->base.ss.ss_ScanTupleSlot :
				MakeSingleTupleTableSlot(scan->table->desc, &TTSOpsVirtual);
	return merge;
}

static void
close_source(Source *source)
{
	if (source->direct != NULL)
		gi_direct_end(source->direct);
	if (source->stash != NULL)
		gi_stash_close(source->stash);
	source->direct = NULL;
	source->stash = NULL;
}

static bool
advance(GiScan *scan, Source *source)
{
	if (source->partition == NULL)
		return gi_probe_next(scan->probe, source->row);

	if (source->direct == NULL && source->stash == NULL &&
		(source->stash = gi_stash_open(scan, source->partition)) == NULL)
		source->direct = gi_direct_begin(scan, source->partition);
	if (source->stash != NULL ? gi_stash_next(source->stash, source->row) :
								gi_direct_next(source->direct, source->row))
		return true;
	close_source(source);
	return false;
}

static bool
advance_in_order(GiScan *scan, Source *source)
{
	MemoryContext caller;

	if (!advance(scan, source))
		return false;

	MemoryContextReset(source->keys_context);
	caller = MemoryContextSwitchTo(source->keys_context);
	scan->rows_context->ecxt_scantuple = source->row;
	for (int i = 0; i < list_length(scan->sort_keys); i++)
		source->keys[i].value =
			ExecEvalExpr(list_nth(scan->sort_keys, i), scan->rows_context,
						 &source->keys[i].isnull);
	MemoryContextSwitchTo(caller);
	return true;
}

/* The heap keeps the greatest on top, so this is the reverse of the order */
static int
compare_sources(Datum a, Datum b, void *arg)
{
	const GiMerge *merge = arg;
	const NullableDatum *first = ((Source *) DatumGetPointer(a))->keys;
	const NullableDatum *second = ((Source *) DatumGetPointer(b))->keys;

	for (int i = 0; i < list_length(merge->scan->sort_keys); i++)
	{
		int result = ApplySortComparator(second[i].value, second[i].isnull,
										 first[i].value, first[i].isnull,
										 &merge->order[i]);

		if (result != 0)
			return result;
	}
	return 0;
}

static void
start_in_order(GiMerge *merge)
{
	const GiScanPlan *plan = &merge->scan->plan;
	int nkeys = list_length(plan->sort_exprs);

	merge->order = palloc0(nkeys * sizeof(SortSupportData));
	for (int i = 0; i < nkeys; i++)
	{
		SortSupport key = &merge->order[i];

		key->ssup_cxt = CurrentMemoryContext;
		key->ssup_collation = exprCollation(list_nth(plan->sort_exprs, i));
		key->ssup_nulls_first =
			(list_nth_int(plan->sort_options, i) & INDOPTION_NULLS_FIRST) != 0;
		PrepareSortSupportFromOrderingOp(gi_sort_operator(plan, i), key);
	}

	merge->heap = binaryheap_allocate(merge->nsources, compare_sources, merge);
	for (int i = 0; i < merge->nsources; i++)
	{
		Source *source = &merge->sources[i];

		source->keys = palloc(nkeys * sizeof(NullableDatum));
		source->keys_context = AllocSetContextCreate(CurrentMemoryContext,
													 "global_index sort keys",
													 ALLOCSET_SMALL_SIZES);
		if (advance_in_order(merge->scan, source))
			binaryheap_add_unordered(merge->heap, PointerGetDatum(source));
	}
	binaryheap_build(merge->heap);
}

static Source *
first_source(GiMerge *merge)
{
	return binaryheap_empty(merge->heap) ?
			   NULL :
			   (Source *) DatumGetPointer(binaryheap_first(merge->heap));
}

static Source *
next_in_order(GiMerge *merge)
{
	Source *source;

	if (merge->heap == NULL)
		start_in_order(merge);
	else if ((source = first_source(merge)) == NULL)
		return NULL;
	else if (advance_in_order(merge->scan, source))
		binaryheap_replace_first(merge->heap, PointerGetDatum(source));
	else
		binaryheap_remove_first(merge->heap);
	return first_source(merge);
}

TupleTableSlot *
gi_merge_next(GiMerge *merge)
{
	if (merge->scan->sort_keys != NIL)
	{
		Source *source = next_in_order(merge);

		return source != NULL ? source->row : NULL;
	}

	for (; merge->current < merge->nsources; merge->current++)
		if (advance(merge->scan, &merge->sources[merge->current]))
			return merge->sources[merge->current].row;
	return NULL;
}

void
gi_merge_end(GiMerge *merge)
{
	for (int i = 0; i < merge->nsources; i++)
	{
		close_source(&merge->sources[i]);
		if (merge->scan->sort_keys != NIL)
			ExecDropSingleTupleTableSlot(merge->sources[i].row);
	}
}
