/*
 * ranges.c
 *	  Evaluating matched conditions into the ranges of an index.
 *
 * A test gives a union of boxes, each with an interval for every column.  In
 * the index, a box lies within one stretch: that of its leading single values
 * and the interval after them.  Two stretches that overlap are nested or differ
 * only in that interval, so the smallest box around both covers nothing else.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_opfamily.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "exec/ranges.h"

/* Lists are not multiplied out into more boxes than this */
#define MAX_PRODUCT 10000

/* The parts of a column's order */
typedef enum Zone
{
	LEADING_NULLS,
	BEFORE_VALUES,
	VALUES,
	AFTER_VALUES,
	TRAILING_NULLS
} Zone;

/* A place in a column's order: just before, at or just after a value */
typedef struct Cut
{
	Datum value;
	Oid type;
	int8 zone;
	int8 side;
} Cut;

/* A box is an array of these, one for each column of the index */
typedef struct Span
{
	Cut start;
	Cut end;
} Span;

typedef struct Evaluator
{
	const GiIndex *index;
	NullableDatum *values;
	List *list_test; /* the test that the slice is for, if there is one */
	const GiSlice *slice;
	int most;
	bool incomparable; /* the operator family lacks a function */
	FmgrInfo compare;  /* the last one across types */
} Evaluator;

static int
compare_values(Evaluator *evaluator, const GiColumn *column, const Cut *a,
			   const Cut *b)
{
	Oid function;

	if (a->type == b->type && a->value == b->value)
		return 0;
	if (a->type == column->opcintype && b->type == column->opcintype)
		return DatumGetInt32(FunctionCall2Coll(
			column->compare, column->collation, a->value, b->value));

	function =
		get_opfamily_proc(column->opfamily, a->type, b->type, BTORDER_PROC);
	if (!OidIsValid(function))
	{
		evaluator->incomparable = true;
		return 0;
	}
	if (function != evaluator->compare.fn_oid)
		fmgr_info(function, &evaluator->compare);
	return DatumGetInt32(FunctionCall2Coll(
		&evaluator->compare, column->collation, a->value, b->value));
}

static int
compare_cuts(Evaluator *evaluator, int column, const Cut *a, const Cut *b)
{
	const GiColumn *definition = &evaluator->index->columns[column];
	int result = a->zone - b->zone;

	if (result == 0 && a->zone == VALUES)
		result = definition->descending ?
					 compare_values(evaluator, definition, b, a) :
					 compare_values(evaluator, definition, a, b);
	return result != 0 ? result : a->side - b->side;
}

/* Does the span hold one value only, or only nulls? */
static bool
is_point(Evaluator *evaluator, int column, const Span *span)
{
	Cut end = span->end;

	end.side = span->start.side;
	return compare_cuts(evaluator, column, &span->start, &end) == 0;
}

static Span *
new_box(const GiIndex *index)
{
	Span *box = palloc0(index->ncolumns * sizeof(Span));

	for (int i = 0; i < index->ncolumns; i++)
	{
		bool nulls_first = index->columns[i].nulls_first;

		box[i].start.zone = nulls_first ? LEADING_NULLS : BEFORE_VALUES;
		box[i].start.side = -1;
		box[i].end.zone = nulls_first ? AFTER_VALUES : TRAILING_NULLS;
		box[i].end.side = 1;
	}
	return box;
}

static Span *
condition_box(const GiIndex *index, int column, StrategyNumber strategy,
			  Oid type, Datum value)
{
	Span *box = new_box(index);
	Span *span = &box[column];
	Cut before = {value, type, VALUES, -1};
	Cut after = {value, type, VALUES, 1};

	if (strategy == GI_IS_NULL)
	{
		span->start.zone = span->end.zone =
			index->columns[column].nulls_first ? LEADING_NULLS :
												 TRAILING_NULLS;
		return box;
	}

	span->start.zone = BEFORE_VALUES;
	span->end.zone = AFTER_VALUES;
	if (strategy == GI_IS_NOT_NULL)
		return box;

	if (index->columns[column].descending)
		strategy = BTCommuteStrategyNumber(strategy);
	if (strategy >= BTEqualStrategyNumber)
		span->start = strategy == BTGreaterStrategyNumber ? after : before;
	if (strategy <= BTEqualStrategyNumber)
		span->end = strategy == BTLessStrategyNumber ? before : after;
	return box;
}

/* The intersection of two boxes, or NULL if it is empty */
static Span *
intersect(Evaluator *evaluator, const Span *a, const Span *b)
{
	Span *box = palloc(evaluator->index->ncolumns * sizeof(Span));

	for (int i = 0; i < evaluator->index->ncolumns; i++)
	{
		box[i] = a[i];
		if (compare_cuts(evaluator, i, &b[i].start, &a[i].start) > 0)
			box[i].start = b[i].start;
		if (compare_cuts(evaluator, i, &b[i].end, &a[i].end) < 0)
			box[i].end = b[i].end;
		if (compare_cuts(evaluator, i, &box[i].start, &box[i].end) >= 0)
		{
			pfree(box);
			return NULL;
		}
	}
	return box;
}

static void
enlarge(Evaluator *evaluator, Span *box, const Span *other)
{
	for (int i = 0; i < evaluator->index->ncolumns; i++)
	{
		if (compare_cuts(evaluator, i, &other[i].start, &box[i].start) < 0)
			box[i].start = other[i].start;
		if (compare_cuts(evaluator, i, &other[i].end, &box[i].end) > 0)
			box[i].end = other[i].end;
	}
}

/* Intersect two unions of boxes, or keep the first if that is too much work */
static List *
multiply(Evaluator *evaluator, List *left, List *right)
{
	List *result = NIL;
	ListCell *a;
	ListCell *b;

	if (Min(list_length(left), list_length(right)) > 2 &&
		(int64) list_length(left) * list_length(right) > MAX_PRODUCT)
		return left;

	foreach (a, left)
	{
		CHECK_FOR_INTERRUPTS();
		foreach (b, right)
		{
			Span *box = intersect(evaluator, lfirst(a), lfirst(b));

			if (box != NULL)
				result = lappend(result, box);
		}
	}
	return result;
}

static List *
add_comparison(const GiIndex *index, List *boxes, List *test, Datum value)
{
	int column = (int) list_nth_oid(test, GI_TEST_COLUMN);
	StrategyNumber strategy = list_nth_oid(test, GI_TEST_STRATEGY);
	Oid type = list_nth_oid(test, GI_TEST_TYPE);

	if (index->columns[column].opfamily == INTEGER_BTREE_FAM_OID &&
		(type == NUMERICOID || type == FLOAT8OID))
	{
		int64 bound;

		if (!gi_integer_bound(type, value, &strategy, &bound))
			return boxes;
		type = INT8OID;
		value = Int64GetDatum(bound);
	}
	return lappend(boxes, condition_box(index, column, strategy, type, value));
}

static int
count_values(Datum value)
{
	ArrayType *array = DatumGetArrayTypeP(value);

	return ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
}

static List *
evaluate_any(Evaluator *evaluator, List *test, Datum array)
{
	ArrayIterator iterator =
		array_create_iterator(DatumGetArrayTypeP(array), 0, NULL);
	bool hull = count_values(array) > evaluator->most;
	List *boxes = NIL;
	Datum value;
	bool isnull;

	while (array_iterate(iterator, &value, &isnull))
	{
		CHECK_FOR_INTERRUPTS();
		if (!isnull)
			boxes = add_comparison(evaluator->index, boxes, test, value);
		if (hull && list_length(boxes) == 2)
		{
			enlarge(evaluator, linitial(boxes), lsecond(boxes));
			pfree(lsecond(boxes));
			boxes = list_delete_last(boxes);
		}
	}
	return boxes;
}

static List *
evaluate_slice(Evaluator *evaluator, bool hull)
{
	const GiSlice *slice = evaluator->slice;
	int column = (int) list_nth_oid(evaluator->list_test, GI_TEST_COLUMN);
	int step = hull ? Max(slice->n - 1, 1) : 1;
	List *boxes = NIL;

	for (int i = 0; i < slice->n; i += step)
		boxes = lappend(boxes, condition_box(evaluator->index, column,
											 BTEqualStrategyNumber,
											 slice->type, slice->values[i]));
	if (!hull)
		return boxes;
	enlarge(evaluator, linitial(boxes), llast(boxes));
	return list_truncate(boxes, 1);
}

static List *
evaluate_prefix(Evaluator *evaluator, List *test, Datum value)
{
	int column = (int) list_nth_oid(test, GI_TEST_COLUMN);
	Oid type = list_nth_oid(test, GI_TEST_TYPE);
	bool is_pattern = list_nth_oid(test, GI_TEST_KIND) == GI_TEST_LIKE;
	char *prefix = gi_text_prefix(value, is_pattern, type == BPCHAROID);
	char *successor = gi_text_successor(prefix);
	List *boxes = list_make1(condition_box(evaluator->index, column,
										   BTGreaterEqualStrategyNumber, type,
										   CStringGetTextDatum(prefix)));

	if (successor == NULL)
		return boxes;
	return multiply(evaluator, boxes,
					list_make1(condition_box(evaluator->index, column,
											 BTLessStrategyNumber, type,
											 CStringGetTextDatum(successor))));
}

static List *
evaluate_leaf(Evaluator *evaluator, List *test)
{
	GiTestKind kind = list_nth_oid(test, GI_TEST_KIND);
	NullableDatum *value;

	if (kind == GI_TEST_NULLNESS)
		return add_comparison(evaluator->index, NIL, test, (Datum) 0);

	value = &evaluator->values[list_nth_oid(test, GI_TEST_VALUE)];
	if (value->isnull)
		return NIL;
	if (kind == GI_TEST_COMPARE)
		return add_comparison(evaluator->index, NIL, test, value->value);
	if (kind == GI_TEST_ANY)
		return evaluator->slice != NULL && equal(test, evaluator->list_test) ?
				   evaluate_slice(evaluator, evaluator->slice->hull) :
				   evaluate_any(evaluator, test, value->value);
	return evaluate_prefix(evaluator, test, value->value);
}

static List *
evaluate(Evaluator *evaluator, List *test)
{
	List *boxes;
	ListCell *cell;

	if (test == NIL)
		return list_make1(new_box(evaluator->index));
	if (IsA(test, OidList))
		return evaluate_leaf(evaluator, test);

	check_stack_depth();
	boxes = evaluate(evaluator, lsecond(test));
	for_each_from (cell, test, 2)
	{
		List *more = evaluate(evaluator, lfirst(cell));

		boxes = intVal(linitial(test)) == OR_EXPR ?
					list_concat(boxes, more) :
					multiply(evaluator, boxes, more);
	}
	return boxes;
}

/* Compare the start of a's stretch with the start or the end of b's */
static int
compare_stretches(Evaluator *evaluator, const Span *a, const Span *b,
				  bool b_end)
{
	int last = evaluator->index->ncolumns - 1;

	for (int i = 0; i <= last; i++)
	{
		Cut x = a[i].start;
		Cut y = b_end ? b[i].end : b[i].start;
		int result;

		if (!gi_column_is_ordered(evaluator->index, i))
			continue;
		if (i < last && is_point(evaluator, i, &a[i]))
			x.side = 0;
		if (i < last && is_point(evaluator, i, &b[i]))
			y.side = 0;
		result = compare_cuts(evaluator, i, &x, &y);
		if (result != 0 || x.side != 0)
			return result;
	}
	return 0;
}

static int
compare_starts(const void *a, const void *b, void *evaluator)
{
	return compare_stretches(evaluator, lfirst((const ListCell *) a),
							 lfirst((const ListCell *) b), false);
}

static List *
sort_and_merge(Evaluator *evaluator, List *boxes)
{
	List *result = NIL;
	ListCell *cell;

	if (list_length(boxes) < 2)
		return boxes;

	qsort_interruptible(boxes->elements, list_length(boxes), sizeof(ListCell),
						compare_starts, evaluator);
	foreach (cell, boxes)
	{
		if (result != NIL && compare_stretches(evaluator, lfirst(cell),
											   llast(result), true) < 0)
			enlarge(evaluator, llast(result), lfirst(cell));
		else
			result = lappend(result, lfirst(cell));
	}
	return result;
}

static List *
add_condition(List *range, int column, StrategyNumber strategy, const Cut *cut)
{
	GiCondition *condition = palloc0(sizeof(GiCondition));

	condition->column = column;
	condition->strategy = strategy;
	condition->type = cut->type;
	condition->value = cut->value;
	return lappend(range, condition);
}

static List *
add_span(Evaluator *evaluator, List *range, int column, const Span *span)
{
	bool descending = evaluator->index->columns[column].descending;
	StrategyNumber lower = span->start.side < 0 ?
							   BTGreaterEqualStrategyNumber :
							   BTGreaterStrategyNumber;
	StrategyNumber upper =
		span->end.side > 0 ? BTLessEqualStrategyNumber : BTLessStrategyNumber;

	if (is_point(evaluator, column, span))
		return add_condition(
			range, column,
			span->start.zone == VALUES ? BTEqualStrategyNumber : GI_IS_NULL,
			&span->start);
	if (span->start.zone == LEADING_NULLS || span->end.zone == TRAILING_NULLS)
		return range;
	if (span->start.zone != VALUES && span->end.zone != VALUES)
		return add_condition(range, column, GI_IS_NOT_NULL, &span->start);

	if (span->start.zone == VALUES)
		range = add_condition(
			range, column, descending ? BTCommuteStrategyNumber(lower) : lower,
			&span->start);
	if (span->end.zone == VALUES)
		range = add_condition(
			range, column, descending ? BTCommuteStrategyNumber(upper) : upper,
			&span->end);
	return range;
}

static Node *
insert_values(Node *node, void *values)
{
	Param *param = (Param *) node;
	NullableDatum *value;
	int16 typlen;
	bool typbyval;

	if (node == NULL || !IsA(node, Param))
		return expression_tree_mutator(node, insert_values, values);

	value = (NullableDatum *) values + param->paramid;
	get_typlenbyval(param->paramtype, &typlen, &typbyval);
	return (Node *) makeConst(param->paramtype, param->paramtypmod,
							  param->paramcollid, typlen, value->value,
							  value->isnull, typbyval);
}

static bool
proves_predicate(List *program, NullableDatum *values)
{
	Node *evidence;

	if (lsecond(program) == NIL)
		return true;
	evidence =
		eval_const_expressions(NULL, insert_values(lthird(program), values));
	return predicate_implied_by(lsecond(program), (List *) evidence, false);
}

NullableDatum *
gi_match_values(List *values, ExprContext *econtext)
{
	NullableDatum *result =
		palloc(list_length(values) * sizeof(NullableDatum));
	ListCell *cell;

	foreach (cell, values)
	{
		ExprState *state = lfirst(cell);
		NullableDatum *value = &result[foreach_current_index(cell)];

		value->value =
			ExecEvalExprSwitchContext(state, econtext, &value->isnull);
		if (!value->isnull && get_typlen(exprType((Node *) state->expr)) == -1)
			value->value = PointerGetDatum(PG_DETOAST_DATUM(value->value));
	}
	return result;
}

bool
gi_ranges_for(const GiIndex *index, List *program, List *values,
			  const GiSlice *slice, int most, List **ranges)
{
	Evaluator evaluator = {.index = index,
						   .list_test = slice != NULL ? lfourth(program) : NIL,
						   .slice = slice,
						   .most = most};
	List *boxes = NIL;
	ListCell *cell;

	*ranges = NIL;
	foreach (cell, values)
	{
		List *more;

		CHECK_FOR_INTERRUPTS();
		evaluator.values = lfirst(cell);
		more = evaluate(&evaluator, linitial(program));
		if (more != NIL && !proves_predicate(program, evaluator.values))
			return false;
		boxes = list_concat(boxes, more);
		list_free(more);
	}

	/* multiply() may have left the slice out of account */
	if (slice != NULL && !equal(linitial(program), evaluator.list_test))
		boxes = multiply(&evaluator, boxes, evaluate_slice(&evaluator, true));

	boxes = sort_and_merge(&evaluator, boxes);
	foreach (cell, boxes)
	{
		Span *box = lfirst(cell);
		List *range = NIL;

		for (int i = 0; i < index->ncolumns; i++)
			range = add_span(&evaluator, range, i, &box[i]);
		*ranges = lappend(*ranges, range);
	}
	return !evaluator.incomparable;
}

static double
count_boxes(List *test, const NullableDatum *values)
{
	double count;
	ListCell *cell;

	if (test == NIL)
		return 1;
	if (IsA(test, OidList))
	{
		const NullableDatum *value =
			&values[list_nth_oid(test, GI_TEST_VALUE)];

		return list_nth_oid(test, GI_TEST_KIND) == GI_TEST_ANY &&
					   !value->isnull ?
				   Max(count_values(value->value), 1) :
				   1;
	}

	check_stack_depth();
	count = count_boxes(lsecond(test), values);
	for_each_from (cell, test, 2)
	{
		double more = count_boxes(lfirst(cell), values);

		count =
			intVal(linitial(test)) == OR_EXPR ? count + more : count * more;
	}
	return count;
}

double
gi_count_ranges(List *program, const NullableDatum *values)
{
	return count_boxes(linitial(program), values);
}

const GiCondition *
gi_range_equality(List *range, int column)
{
	ListCell *cell;

	foreach (cell, range)
	{
		const GiCondition *condition = lfirst(cell);

		if (condition->column == column &&
			condition->strategy == BTEqualStrategyNumber)
			return condition;
	}
	return NULL;
}
