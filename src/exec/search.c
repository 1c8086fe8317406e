/*
 * search.c
 *	  Reading the entries for any number of keys within work_mem.
 *
 * A range takes fifty times the memory of a value in an array.  So a key list
 * is only sorted, as a B-tree would do, and becomes ranges a slice at a time.
 * Trust is judged once, for all that lies between its first and last values.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "exec/ranges.h"

#define MIN_SLICE 100

/* Other arrays are worth some more memory, since their hull can be much wider */
#define OTHER_ARRAY_SLICES 8

struct GiWalk
{
	const GiSearch *search;
	bool backward;
	Snapshot snapshot;
	int64 expected;
	int nopened;		   /* slices */
	MemoryContext context; /* of the present slice; NULL if there are none */
	GiCursor *cursor;
};

static int
compare_keys(const void *a, const void *b, void *arg)
{
	GiKeyList *list = arg;

	return DatumGetInt32(FunctionCall2Coll(&list->compare, list->collation,
										   *(const Datum *) a,
										   *(const Datum *) b));
}

bool
gi_list_has(GiKeyList *list, Datum value, bool isnull)
{
	return !isnull && bsearch_arg(&value, list->values, list->n, sizeof(Datum),
								  compare_keys, list) != NULL;
}

/* Keep the values that an integer can be equal to, as int8 */
static void
keep_integers(GiKeyList *list)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index key list", ALLOCSET_SMALL_SIZES);
	int n = 0;

	for (int i = 0; i < list->n; i++)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		StrategyNumber strategy = BTEqualStrategyNumber;
		int64 integer;
		bool found =
			gi_integer_bound(list->type, list->values[i], &strategy, &integer);

		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		CHECK_FOR_INTERRUPTS();
		if (found)
			list->values[n++] = Int64GetDatum(integer);
	}
	MemoryContextDelete(scratch);
	list->n = n;
	list->type = INT8OID;
}

static void
read_array(GiKeyList *list, ArrayType *array)
{
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	Size length = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	Datum value;
	bool isnull;

	list->values = palloc_extended(length * sizeof(Datum), MCXT_ALLOC_HUGE);
	while (array_iterate(iterator, &value, &isnull))
	{
		CHECK_FOR_INTERRUPTS();
		if (!isnull)
			list->values[list->n++] = value;
	}
}

/* NULL if the operator family lacks a function */
static GiKeyList *
make_list(const GiIndex *index, List *test, const NullableDatum *values)
{
	const NullableDatum *array = &values[list_nth_oid(test, GI_TEST_VALUE)];
	GiKeyList *list = palloc0(sizeof(GiKeyList));
	const GiColumn *column;
	Oid among;
	Oid across;

	list->column = (int) list_nth_oid(test, GI_TEST_COLUMN);
	list->type = list_nth_oid(test, GI_TEST_TYPE);
	column = &index->columns[list->column];
	list->collation = column->collation;
	if (!array->isnull)
		read_array(list, DatumGetArrayTypeP(array->value));
	if (column->opfamily == INTEGER_BTREE_FAM_OID &&
		(list->type == NUMERICOID || list->type == FLOAT8OID))
		keep_integers(list);

	among = get_opfamily_proc(column->opfamily, list->type, list->type,
							  BTORDER_PROC);
	across = get_opfamily_proc(column->opfamily, column->opcintype, list->type,
							   BTORDER_PROC);
	if (!OidIsValid(among) || !OidIsValid(across))
		return NULL;

	fmgr_info(among, &list->compare);
	if (list->n > 1)
		qsort_interruptible(list->values, list->n, sizeof(Datum), compare_keys,
							list);
	list->n = (int) qunique_arg(list->values, list->n, sizeof(Datum),
								compare_keys, list);
	fmgr_info(across, &list->compare);
	return list;
}

static GiSearch *
create_search(GiIndex *index, List *program, List *values)
{
	GiSearch *search = palloc0(sizeof(GiSearch));
	int64 fitting = (int64) work_mem * 1024 / GI_RANGE_BYTES;

	search->index = index;
	search->program = program;
	search->values = values;
	search->slice_size =
		(int) Min(Max(fitting, MIN_SLICE), INT_MAX / OTHER_ARRAY_SLICES);
	return search;
}

static bool
compute_ranges(const GiSearch *search, const GiSlice *slice, List **ranges)
{
	return gi_ranges_for(search->index, search->program, search->values, slice,
						 search->slice_size * OTHER_ARRAY_SLICES, ranges);
}

GiSearch *
gi_search_batch(GiIndex *index, List *program, List *batch)
{
	GiSearch *search = create_search(index, program, batch);

	return compute_ranges(search, NULL, &search->ranges) ? search : NULL;
}

GiSearch *
gi_search(GiIndex *index, List *program, NullableDatum *values)
{
	GiSearch *search;
	GiKeyList *list;
	GiSlice all;

	if (lfourth(program) == NIL)
		return gi_search_batch(index, program, list_make1(values));

	search = create_search(index, program, list_make1(values));
	search->list = list = make_list(index, lfourth(program), values);
	if (list == NULL)
		return NULL;
	if (list->n == 0)
		return search;

	if (list->n > search->slice_size)
		search->nslices = (list->n - 1) / search->slice_size + 1;
	all = (GiSlice){list->type, list->values, list->n, search->nslices > 0};
	return compute_ranges(search, &all, &search->ranges) ? search : NULL;
}

static GiCursor *
open_cursor(const GiWalk *walk, List *ranges)
{
	List *reversed = NIL;

	for (int i = list_length(ranges) - 1; walk->backward && i >= 0; i--)
		reversed = lappend(reversed, list_nth(ranges, i));
	return gi_cursor_open(
		walk->search->index, walk->backward ? reversed : ranges,
		walk->backward ? BackwardScanDirection : ForwardScanDirection,
		walk->snapshot, walk->expected);
}

static void
open_next_slice(GiWalk *walk)
{
	const GiSearch *search = walk->search;
	const GiKeyList *list = search->list;
	bool descends =
		search->index->columns[list->column].descending != walk->backward;
	int first =
		search->slice_size *
		(descends ? search->nslices - 1 - walk->nopened : walk->nopened);
	GiSlice slice = {list->type, &list->values[first],
					 Min(search->slice_size, list->n - first), false};
	MemoryContext caller = MemoryContextSwitchTo(walk->context);
	List *ranges;

	MemoryContextReset(walk->context);
	if (!compute_ranges(search, &slice, &ranges))
		elog(ERROR,
			 "global index \"%s\" can serve a list, but not a part of it",
			 search->index->name);
	walk->cursor = open_cursor(walk, ranges);
	walk->nopened++;
	MemoryContextSwitchTo(caller);
}

GiWalk *
gi_walk_begin(const GiSearch *search, bool backward, Snapshot snapshot,
			  int64 expected)
{
	GiWalk *walk = palloc(sizeof(GiWalk));

	*walk = (GiWalk){search, backward, snapshot, expected};
	if (search->nslices == 0)
		walk->cursor = open_cursor(walk, search->ranges);
	else
	{
		walk->context =
			AllocSetContextCreate(CurrentMemoryContext, "global_index slice",
								  ALLOCSET_DEFAULT_SIZES);
		open_next_slice(walk);
	}
	if (walk->cursor != NULL)
		return walk;
	gi_walk_end(walk);
	return NULL;
}

GiEntry *
gi_walk_next(GiWalk *walk)
{
	GiEntry *entry;

	while ((entry = gi_cursor_next(walk->cursor)) == NULL &&
		   walk->nopened < walk->search->nslices)
	{
		gi_cursor_close(walk->cursor);
		open_next_slice(walk);
		if (walk->cursor == NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_CONNECTION_FAILURE),
				 errmsg("an index server of global index \"%s\" is unavailable",
						walk->search->index->name)));
	}
	return entry;
}

void
gi_walk_end(GiWalk *walk)
{
	if (walk->cursor != NULL)
		gi_cursor_close(walk->cursor);
	if (walk->context != NULL)
		MemoryContextDelete(walk->context);
	pfree(walk);
}
