/*
 * match.c
 *	  Recognising the conditions that narrow the search of an index.
 *
 * Whatever is not recognised counts as true, which only widens the ranges.
 */
#include "postgres.h"

#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/typcache.h"

#include "plan/match.h"

typedef struct Matcher
{
	const GiIndex *index;
	int varno;
	List *values;
} Matcher;

/* "operand operator value", with the operand on the left */
typedef struct Comparison
{
	int column;
	StrategyNumber strategy;
	Oid type;
	Node *value;
} Comparison;

static List *match_clause(Matcher *matcher, Node *clause);

/* The first ordered column after "previous" that is this expression, or -1 */
static int
next_column(const Matcher *matcher, Node *expr, int previous)
{
	for (int i = previous + 1; i < matcher->index->ncolumns; i++)
	{
		if (gi_column_is_ordered(matcher->index, i) &&
			gi_match_column(matcher->index, i, matcher->varno, expr))
			return i;
	}
	return -1;
}

static bool
uses_table(Node *node, void *varno)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return ((Var *) node)->varno == *(int *) varno &&
			   ((Var *) node)->varlevelsup == 0;
	if (IsA(node, PlaceHolderVar) &&
		bms_is_member(*(int *) varno, ((PlaceHolderVar *) node)->phrels))
		return true;
	return expression_tree_walker(node, uses_table, varno);
}

/* Can the expression be evaluated once, before the scan? */
static bool
is_value(Matcher *matcher, Node *expr)
{
	return IsA(expr, Const) || IsA(expr, Param) ||
		   (!contain_subplans(expr) && !uses_table(expr, &matcher->varno) &&
			!contain_volatile_functions(expr));
}

static int
add_value(Matcher *matcher, Node *value)
{
	matcher->values = lappend(matcher->values, value);
	return list_length(matcher->values) - 1;
}

static List *
make_test(Matcher *matcher, GiTestKind kind, const Comparison *comparison)
{
	int value = comparison->value ? add_value(matcher, comparison->value) : 0;

	return list_make5_oid(kind, comparison->column, comparison->strategy,
						  comparison->type, value);
}

Node *
gi_widened_integer(Node *expr)
{
	if (!IsA(expr, FuncExpr))
		return NULL;

	switch (((FuncExpr *) expr)->funcid)
	{
		case F_NUMERIC_INT2:
		case F_NUMERIC_INT4:
		case F_NUMERIC_INT8:
		case F_FLOAT8_INT2:
		case F_FLOAT8_INT4:
			return linitial(((FuncExpr *) expr)->args);
		default:
			return NULL;
	}
}

/* Deterministic collations differ in order, but agree on what is equal */
static bool
collation_serves(const GiColumn *column, Oid collation, int strategy)
{
	return !OidIsValid(column->collation) || column->collation == collation ||
		   (strategy == BTEqualStrategyNumber && OidIsValid(collation) &&
			get_collation_isdeterministic(collation) &&
			get_collation_isdeterministic(column->collation));
}

static bool
find_operator(Oid opno, Oid opfamily, Oid lefttype, Comparison *comparison)
{
	int strategy;
	Oid actual;

	if (!op_in_opfamily(opno, opfamily))
		return false;
	get_op_opfamily_properties(opno, opfamily, false, &strategy, &actual,
							   &comparison->type);
	comparison->strategy = strategy;
	return actual == lefttype;
}

static bool
match_operands(Matcher *matcher, Oid opno, Oid collation, Node *operand,
			   Node *value, Comparison *comparison)
{
	Node *integer = gi_widened_integer(operand);
	int i = -1;

	comparison->value = value;
	while ((i = next_column(matcher, operand, i)) >= 0)
	{
		const GiColumn *column = &matcher->index->columns[i];

		comparison->column = i;
		if (find_operator(opno, column->opfamily, column->opcintype,
						  comparison) &&
			collation_serves(column, collation, comparison->strategy))
			return is_value(matcher, value);
	}

	if (integer != NULL && (i = next_column(matcher, integer, -1)) >= 0 &&
		!matcher->index->columns[i].named_class)
	{
		Oid type = exprType(operand);
		Oid family =
			lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

		comparison->column = i;
		return find_operator(opno, family, type, comparison) &&
			   comparison->type == type && is_value(matcher, value);
	}
	return false;
}

static bool
match_comparison(Matcher *matcher, Oid opno, Oid collation, Node *left,
				 Node *right, Comparison *comparison)
{
	return match_operands(matcher, opno, collation, left, right, comparison) ||
		   match_operands(matcher, get_commutator(opno), collation, right,
						  left, comparison);
}

/* Only that order keeps the strings with one prefix together */
static bool
orders_bytes(const GiColumn *column)
{
	if (!column->named_class)
		return gi_collation_is_c(column->collation);
	return column->opfamily == TEXT_PATTERN_BTREE_FAM_OID ||
		   column->opfamily == BPCHAR_PATTERN_BTREE_FAM_OID;
}

static List *
match_prefix(Matcher *matcher, Oid function, Oid collation, List *args)
{
	Comparison comparison = {.column = -1, .type = TEXTOID};

	if (function == F_BPCHARLIKE)
		comparison.type = BPCHAROID;
	else if (function != F_TEXTLIKE && function != F_STARTS_WITH)
		return NIL;

	comparison.value = lsecond(args);
	if (!OidIsValid(collation) || !get_collation_isdeterministic(collation) ||
		!is_value(matcher, comparison.value))
		return NIL;

	while ((comparison.column =
				next_column(matcher, linitial(args), comparison.column)) >= 0)
	{
		const GiColumn *column = &matcher->index->columns[comparison.column];

		if (column->opcintype == comparison.type && orders_bytes(column))
			return make_test(matcher,
							 function == F_STARTS_WITH ? GI_TEST_STARTS_WITH :
														 GI_TEST_LIKE,
							 &comparison);
	}
	return NIL;
}

static List *
match_operator(Matcher *matcher, OpExpr *op)
{
	Comparison comparison;

	if (list_length(op->args) != 2)
		return NIL;
	if (match_comparison(matcher, op->opno, op->inputcollid,
						 linitial(op->args), lsecond(op->args), &comparison))
		return make_test(matcher, GI_TEST_COMPARE, &comparison);
	return match_prefix(matcher, get_opcode(op->opno), op->inputcollid,
						op->args);
}

static List *
match_any(Matcher *matcher, ScalarArrayOpExpr *op)
{
	Comparison comparison;

	if (op->useOr &&
		match_operands(matcher, op->opno, op->inputcollid, linitial(op->args),
					   lsecond(op->args), &comparison))
		return make_test(matcher, GI_TEST_ANY, &comparison);
	return NIL;
}

/* (a, b) > (x, y) becomes a > x OR (a = x AND b > y), from position n on */
static List *
match_row(Matcher *matcher, RowCompareExpr *row, int n)
{
	Comparison comparison;
	List *rest;
	List *beyond;
	bool less;

	if (!match_comparison(matcher, list_nth_oid(row->opnos, n),
						  list_nth_oid(row->inputcollids, n),
						  list_nth(row->largs, n), list_nth(row->rargs, n),
						  &comparison))
		return NIL;
	if (n == list_length(row->opnos) - 1)
		return make_test(matcher, GI_TEST_COMPARE, &comparison);

	less = comparison.strategy < BTEqualStrategyNumber;
	rest = match_row(matcher, row, n + 1);
	if (rest == NIL)
	{
		comparison.strategy =
			less ? BTLessEqualStrategyNumber : BTGreaterEqualStrategyNumber;
		return make_test(matcher, GI_TEST_COMPARE, &comparison);
	}

	comparison.strategy =
		less ? BTLessStrategyNumber : BTGreaterStrategyNumber;
	beyond = make_test(matcher, GI_TEST_COMPARE, &comparison);
	comparison.strategy = BTEqualStrategyNumber;
	rest = list_make3(makeInteger(AND_EXPR),
					  make_test(matcher, GI_TEST_COMPARE, &comparison), rest);
	return list_make3(makeInteger(OR_EXPR), beyond, rest);
}

static List *
match_null_test(Matcher *matcher, NullTest *test)
{
	Comparison comparison = {
		.column = next_column(matcher, (Node *) test->arg, -1),
		.strategy =
			test->nulltesttype == IS_NULL ? GI_IS_NULL : GI_IS_NOT_NULL};

	if (test->argisrow || comparison.column < 0)
		return NIL;
	return make_test(matcher, GI_TEST_NULLNESS, &comparison);
}

/* The planner has reduced "flag = true" to "flag" */
static List *
match_boolean(Matcher *matcher, Node *clause)
{
	Comparison comparison = {.strategy = BTEqualStrategyNumber,
							 .type = BOOLOID};
	bool truth = true;

	if (is_notclause(clause))
	{
		truth = false;
		clause = (Node *) get_notclausearg(clause);
	}
	else if (IsA(clause, BooleanTest))
	{
		BooleanTest *test = (BooleanTest *) clause;

		if (test->booltesttype != IS_TRUE && test->booltesttype != IS_FALSE)
			return NIL;
		truth = test->booltesttype == IS_TRUE;
		clause = (Node *) test->arg;
	}

	comparison.column = next_column(matcher, clause, -1);
	if (comparison.column < 0)
		return NIL;
	comparison.value = makeBoolConst(truth, false);
	return make_test(matcher, GI_TEST_COMPARE, &comparison);
}

/* Every row that passes the test is narrowed at this column, or an earlier */
static int
leading_column(List *test)
{
	bool any;
	int result;
	ListCell *cell;

	if (test == NIL)
		return INT_MAX;
	if (IsA(test, OidList))
		return (int) list_nth_oid(test, GI_TEST_COLUMN);

	any = intVal(linitial(test)) == OR_EXPR;
	result = any ? 0 : INT_MAX;
	for_each_from (cell, test, 1)
	{
		int column = leading_column(lfirst(cell));

		result = any ? Max(result, column) : Min(result, column);
	}
	return result;
}

static int
compare_tests(const ListCell *a, const ListCell *b)
{
	return leading_column(lfirst(a)) - leading_column(lfirst(b));
}

/* Leading columns go first, since evaluation may give up on the later tests */
static List *
conjunction(List *tests)
{
	if (list_length(tests) <= 1)
		return tests == NIL ? NIL : linitial(tests);
	list_sort(tests, compare_tests);
	return lcons(makeInteger(AND_EXPR), tests);
}

static List *
match_junction(Matcher *matcher, BoolExpr *junction)
{
	int nvalues = list_length(matcher->values);
	List *tests = NIL;
	ListCell *cell;

	check_stack_depth();
	foreach (cell, junction->args)
	{
		List *test = match_clause(matcher, lfirst(cell));

		if (test != NIL)
			tests = lappend(tests, test);
		else if (junction->boolop == OR_EXPR)
		{
			matcher->values = list_truncate(matcher->values, nvalues);
			return NIL;
		}
	}
	return junction->boolop == OR_EXPR ? lcons(makeInteger(OR_EXPR), tests) :
										 conjunction(tests);
}

static List *
match_clause(Matcher *matcher, Node *clause)
{
	List *test = match_boolean(matcher, clause);

	if (test != NIL || is_notclause(clause))
		return test;

	switch (nodeTag(clause))
	{
		case T_BoolExpr:
			return match_junction(matcher, (BoolExpr *) clause);
		case T_OpExpr:
			return match_operator(matcher, (OpExpr *) clause);
		case T_FuncExpr:
			return match_prefix(matcher, ((FuncExpr *) clause)->funcid,
								((FuncExpr *) clause)->inputcollid,
								((FuncExpr *) clause)->args);
		case T_ScalarArrayOpExpr:
			return match_any(matcher, (ScalarArrayOpExpr *) clause);
		case T_RowCompareExpr:
			return match_row(matcher, (RowCompareExpr *) clause, 0);
		case T_NullTest:
			return match_null_test(matcher, (NullTest *) clause);
		default:
			return NIL;
	}
}

static bool
is_equality(List *test)
{
	return IsA(test, OidList) &&
		   (list_nth_oid(test, GI_TEST_STRATEGY) == BTEqualStrategyNumber ||
			list_nth_oid(test, GI_TEST_STRATEGY) == GI_IS_NULL);
}

/* Replace the operands that are known only at run time by numbered Params */
static Node *
extract_values(Node *node, void *matcher)
{
	Param *param;

	if (node == NULL || IsA(node, Const))
		return node;
	if (IsA(node, List) || !is_value(matcher, node))
		return expression_tree_mutator(node, extract_values, matcher);

	param = makeNode(Param);
	param->paramkind = PARAM_EXTERN;
	param->paramid = add_value(matcher, node);
	param->paramtype = exprType(node);
	param->paramtypmod = exprTypmod(node);
	param->paramcollid = exprCollation(node);
	param->location = -1;
	return (Node *) param;
}

/* Is it made of nodes whose operands can be evaluated on their own? */
static bool
is_opaque(Node *node, void *matcher)
{
	if (node == NULL || (!IsA(node, List) && is_value(matcher, node)))
		return false;

	switch (nodeTag(node))
	{
		case T_Var:
		case T_List:
		case T_BoolExpr:
		case T_OpExpr:
		case T_FuncExpr:
		case T_ScalarArrayOpExpr:
		case T_RelabelType:
		case T_NullTest:
			return expression_tree_walker(node, is_opaque, matcher);
		default:
			return true;
	}
}

/*
 * Collect the clauses that may prove a part of the predicate once their values
 * are known.  Returns false if there is no hope of that.
 */
static bool
collect_evidence(Matcher *matcher, Node *part, List *clauses, List **evidence)
{
	int nvalues = list_length(matcher->values);
	Bitmapset *wanted = NULL;
	ListCell *cell;

	pull_varattnos(part, matcher->varno, &wanted);
	foreach (cell, clauses)
	{
		Node *clause = lfirst(cell);
		Bitmapset *used = NULL;

		if (is_opaque(clause, matcher))
			continue;
		pull_varattnos(clause, matcher->varno, &used);
		if (bms_overlap(used, wanted))
			*evidence = lappend(*evidence, extract_values(clause, matcher));
	}
	return list_length(matcher->values) > nvalues;
}

/*
 * A B-tree can seek on the leading columns that are compared for equality, and
 * on one more.  The tests are parallel to the clauses.
 */
static List *
seeking_clauses(const GiIndex *index, List *clauses, List *tests)
{
	Bitmapset *equated = NULL;
	List *seeking = NIL;
	int last = 0;
	ListCell *clause;
	ListCell *test;

	foreach (test, tests)
		if (is_equality(lfirst(test)))
			equated = bms_add_member(equated, leading_column(lfirst(test)));
	while (bms_is_member(last, equated) || !gi_column_is_ordered(index, last))
		last++;

	forboth (clause, clauses, test, tests)
		if (leading_column(lfirst(test)) <= last)
			seeking = lappend(seeking, lfirst(clause));
	return seeking;
}

/* The test of the key list (see exec/ranges.h), or NIL.  Sets match->list. */
static List *
find_key_list(const GiIndex *index, GiMatch *match, List *tests)
{
	ListCell *clause;
	ListCell *test;

	forboth (clause, match->clauses, test, tests)
	{
		int column = leading_column(lfirst(test));

		if (IsA(lfirst(clause), ScalarArrayOpExpr) &&
			is_equality(lfirst(test)) && column <= match->npinned &&
			column < index->nkeys)
		{
			match->list = lfirst(clause);
			return lfirst(test);
		}
	}
	return NIL;
}

GiMatch *
gi_match(const GiIndex *index, int varno, List *clauses)
{
	Matcher matcher = {index, varno, NIL};
	GiMatch *match = palloc0(sizeof(GiMatch));
	List *predicate = (List *) gi_index_expr(index->predicate, (Index) varno);
	List *unproved = NIL;
	List *evidence = NIL;
	List *tests = NIL;
	List *list;
	ListCell *cell;

	foreach (cell, predicate)
	{
		if (predicate_implied_by(list_make1(lfirst(cell)), clauses, false))
			continue;
		if (!collect_evidence(&matcher, lfirst(cell), clauses, &evidence))
			return NULL;
		unproved = lappend(unproved, lfirst(cell));
	}

	foreach (cell, clauses)
	{
		List *test = match_clause(&matcher, lfirst(cell));

		if (test == NIL)
			continue;
		tests = lappend(tests, test);
		match->clauses = lappend(match->clauses, lfirst(cell));
		if (is_opclause(lfirst(cell)) &&
			list_nth_oid(test, GI_TEST_KIND) == GI_TEST_COMPARE)
			match->exact = lappend(match->exact, lfirst(cell));
		if (is_equality(test) &&
			list_nth_oid(test, GI_TEST_KIND) != GI_TEST_ANY)
			match->pinned =
				bms_add_member(match->pinned, leading_column(test));
	}

	while (bms_is_member(match->npinned, match->pinned))
		match->npinned++;
	match->seeking = seeking_clauses(index, match->clauses, tests);
	list = find_key_list(index, match, tests);
	tests = conjunction(tests);
	match->program = list_make4(tests, unproved, evidence, list);
	match->values = matcher.values;
	match->bounded = leading_column(tests) == 0;
	match->conditional = unproved != NIL;
	return match;
}
