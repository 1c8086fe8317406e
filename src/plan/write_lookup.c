/*
 * write_lookup.c
 *	  From a statement's conditions to the indexes that can find its rows.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"

#include "plan/match.h"
#include "plan/write.h"
#include "route/route.h"

/* Where a relation is, seen from a node of the join tree */
typedef enum Placement
{
	ELSEWHERE,
	FILTERED, /* conditions from here upwards remove its rows */
	NULLABLE  /* they do not, as it is inside an outer join */
} Placement;

typedef struct Candidate
{
	GiIndex *index;
	GiMatch *match;
	int rank; /* -1 if there is no index */
} Candidate;

static Placement collect_quals(Node *node, int varno, List **quals);

static Placement
collect_join_quals(JoinExpr *join, int varno, List **quals)
{
	Placement left = collect_quals(join->larg, varno, quals);
	Placement right = collect_quals(join->rarg, varno, quals);
	Placement either = left != ELSEWHERE ? left : right;

	switch (join->jointype)
	{
		case JOIN_INNER:
		case JOIN_SEMI:
			if (either == FILTERED)
				*quals = list_concat(*quals, (List *) join->quals);
			return either;
		case JOIN_LEFT:
		case JOIN_ANTI:
			if (right == FILTERED)
				*quals = list_concat(*quals, (List *) join->quals);
			return right == ELSEWHERE ? left : NULLABLE;
		default:
			return either == ELSEWHERE ? ELSEWHERE : NULLABLE;
	}
}

/* The planner has already simplified the quals, and made lists of them */
static Placement
collect_quals(Node *node, int varno, List **quals)
{
	ListCell *cell;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return ((RangeTblRef *) node)->rtindex == varno ? FILTERED : ELSEWHERE;
	if (IsA(node, JoinExpr))
		return collect_join_quals((JoinExpr *) node, varno, quals);

	foreach (cell, castNode(FromExpr, node)->fromlist)
	{
		Placement placement = collect_quals(lfirst(cell), varno, quals);

		if (placement == FILTERED)
			*quals = list_concat(*quals, (List *) ((FromExpr *) node)->quals);
		if (placement != ELSEWHERE)
			return placement;
	}
	return ELSEWHERE;
}

/* Does it use anything that only a running plan can supply? */
static bool
needs_plan(Node *node, void *varno)
{
	if (node == NULL)
		return false;

	switch (nodeTag(node))
	{
		case T_Var:
			return ((Var *) node)->varno != *(int *) varno;
		case T_Param:
			return ((Param *) node)->paramkind != PARAM_EXTERN;
		case T_PlaceHolderVar:
		case T_SubPlan:
		case T_AlternativeSubPlan:
			return true;
		default:
			return expression_tree_walker(node, needs_plan, varno);
	}
}

List *
gi_early_conditions(PlannerInfo *root, const RelOptInfo *rel)
{
	List *barriers = root->simple_rte_array[rel->relid]->securityQuals;
	int varno = (int) rel->relid;
	List *quals = NIL;
	List *conditions = NIL;
	ListCell *cell;

	collect_quals((Node *) root->parse->jointree, varno, &quals);
	foreach (cell, barriers)
		quals = list_concat(quals, lfirst(cell));

	/* Conditions get to see the entries of rows that a policy hides */
	foreach (cell, quals)
		if (!needs_plan(lfirst(cell), &varno) &&
			(barriers == NIL || !contain_leaked_vars(lfirst(cell))))
			conditions = lappend(conditions, lfirst(cell));
	return conditions;
}

/* Has the join tree a condition that is tested once, ahead of the scans? */
static bool
has_gate(Node *node, void *context)
{
	ListCell *cell;

	if (node == NULL ||
		!(IsA(node, List) || IsA(node, FromExpr) || IsA(node, JoinExpr)))
		return false;
	if (!IsA(node, List))
		foreach (cell,
				 (List *) (IsA(node, FromExpr) ? ((FromExpr *) node)->quals :
												 ((JoinExpr *) node)->quals))
			if (!contain_var_clause(lfirst(cell)))
				return true;
	return expression_tree_walker(node, has_gate, context);
}

static bool
can_fail(Node *node, void *context)
{
	if (node == NULL || IsA(node, Const) || IsA(node, Param))
		return false;
	return !(IsA(node, List) || IsA(node, RelabelType) ||
			 IsA(node, ArrayExpr)) ||
		   expression_tree_walker(node, can_fail, context);
}

bool
gi_may_be_guarded(const PlannerInfo *root, List *lookup)
{
	ListCell *cell;

	if (root->parent_root != NULL ||
		has_gate((Node *) root->parse->jointree, NULL))
		for_each_from (cell, lookup, 1)
			if (can_fail(list_nth(lfirst(cell), GI_ARM_VALUES), NULL))
				return true;
	return false;
}

bool
gi_is_correlated(const PlannerInfo *root)
{
	while ((root = root->parent_root) != NULL)
		if (root->plan_params != NIL || root->hasRecursion)
			return true;
	return false;
}

List *
gi_steady_conditions(PlannerInfo *root, RelOptInfo *rel)
{
	int varno = (int) rel->relid;
	List *conditions = NIL;
	ListCell *cell;

	foreach (cell, rel->baserestrictinfo)
	{
		RestrictInfo *clause = lfirst(cell);

		if (!clause->pseudoconstant &&
			restriction_is_securely_promotable(clause, rel) &&
			!(gi_is_correlated(root) &&
			  needs_plan((Node *) clause->clause, &varno)))
			conditions = lappend(conditions, clause->clause);
	}
	return conditions;
}

static int
rank_match(const GiIndex *index, const GiMatch *match)
{
	if (match->conditional)
		return 0;
	if (index->unique && match->npinned >= index->nkeys)
		return GI_RANK_UNIQUE;
	return 2 * Min(match->npinned, index->nkeys) + (index->unique ? 2 : 1);
}

static bool
pins_row_key(const GiIndex *index, const GiMatch *match)
{
	Bitmapset *attnums = NULL;

	for (int i = -1; (i = bms_next_member(match->pinned, i)) >= 0;)
		attnums = bms_add_member(attnums, index->columns[i].attnum);
	for (int i = index->row_key; i < index->ncolumns; i++)
		if (!bms_is_member(index->columns[i].attnum, attnums))
			return false;
	return true;
}

/*
 * A statement by shard key gains nothing if it has the row key too, and must
 * not lose sight of direct writes.
 */
static bool
helps(const GiMarkedTable *use, const GiIndex *index, const GiMatch *match,
	  List *needed)
{
	if (match == NULL || !match->bounded ||
		(needed != NIL && list_length(list_difference_ptr(
							  needed, match->seeking)) == list_length(needed)))
		return false;
	return use->npartitions > 1 ||
		   (!pins_row_key(index, match) &&
			(index->refuse_direct_writes || use->table->nforeign == 0));
}

static Candidate
best_index(const GiMarkedTable *use, List *conditions, List *needed)
{
	Candidate best = {.rank = -1};
	ListCell *cell;

	foreach (cell, use->table->indexes)
	{
		GiIndex *index = lfirst(cell);
		GiMatch *match = NULL;

		if (gi_route_usable(index, true))
			match = gi_match(index, (int) use->rel->relid, conditions);
		if (helps(use, index, match, needed) &&
			rank_match(index, match) > best.rank)
			best = (Candidate){index, match, rank_match(index, match)};
	}
	return best;
}

static bool
reads_only_columns(Node *condition, int varno)
{
	Bitmapset *used = NULL;

	if (needs_plan(condition, &varno) || contain_volatile_functions(condition))
		return false;
	pull_varattnos(condition, varno, &used);
	return used == NULL ||
		   bms_next_member(used, -1) > -FirstLowInvalidHeapAttributeNumber;
}

/* May the query lock just some of the rows that meet its conditions? */
static bool
takes_any_rows(const GiMarkedTable *use, const GiIndex *index,
			   const GiMatch *match)
{
	const PlanRowMark *mark =
		get_plan_rowmark(use->root->rowMarks, use->rel->relid);

	return (mark != NULL && mark->waitPolicy == LockWaitSkip) ||
		   (use->root->parse->limitCount != NULL &&
			rank_match(index, match) != GI_RANK_UNIQUE);
}

/*
 * What makes a row wanted, for exec/missed.c.  NULL if no row is sure to be:
 * any would do, or a policy cannot be tested.
 */
static Expr *
make_filter(const GiMarkedTable *use, const GiIndex *index,
			const GiMatch *match, List *conditions)
{
	int varno = (int) use->rel->relid;
	List *tests = NIL;
	ListCell *cell;

	if (use->table->nforeign == 0 || takes_any_rows(use, index, match))
		return NULL;
	foreach (cell, use->root->simple_rte_array[varno]->securityQuals)
		tests = list_concat(tests, lfirst(cell));
	/*
	 * Any writer can find out that a unique key is taken, but a test of other
	 * columns would tell of a row that the policy may hide.
	 */
	if (!reads_only_columns((Node *) tests, varno))
		return rank_match(index, match) == GI_RANK_UNIQUE ?
				   (Expr *) makeBoolConst(true, false) :
				   NULL;

	foreach (cell, conditions)
		if (reads_only_columns(lfirst(cell), varno))
			tests = lappend(tests, lfirst(cell));
	tests = copyObject(tests);
	fix_opfuncids((Node *) tests);
	return make_ands_explicit(tests);
}

static List *
make_arm(const GiMarkedTable *use, const GiIndex *index, const GiMatch *match,
		 List *conditions)
{
	List *values = copyObject(match->values);
	Bitmapset *used = NULL;
	List *attnums = NIL;

	fix_opfuncids((Node *) values);
	pull_varattnos((Node *) conditions, use->rel->relid, &used);
	for (int i = -1; (i = bms_next_member(index->attnums, i)) >= 0;)
		if (bms_is_member(i - FirstLowInvalidHeapAttributeNumber, used))
			attnums = lappend_int(attnums, i);
	return list_make5(list_make1_oid(index->oid), copyObject(match->program),
					  values, attnums,
					  make_filter(use, index, match, conditions));
}

static bool
have_one_row_key(const GiIndex *a, const GiIndex *b)
{
	bool same = a->ncolumns - a->row_key == b->ncolumns - b->row_key;

	for (int i = 0; same && i < a->ncolumns - a->row_key; i++)
		same = a->columns[a->row_key + i].attnum ==
			   b->columns[b->row_key + i].attnum;
	return same;
}

/* Give each part of an OR to its best index.  The rank is that of the worst. */
static List *
split_or(const GiMarkedTable *use, List *parts, List *others, int *rank)
{
	List *indexes = NIL;
	List *arms = NIL;
	ListCell *cell;

	*rank = GI_RANK_UNIQUE;
	foreach (cell, parts)
	{
		Candidate best = best_index(
			use, list_concat_copy(others, make_ands_implicit(lfirst(cell))),
			NIL);

		if (best.index == NULL ||
			(indexes != NIL &&
			 !have_one_row_key(linitial(indexes), best.index)))
			return NIL;
		*rank = Min(*rank, best.rank);
		indexes = lappend(indexes, best.index);
	}

	foreach (cell, use->table->indexes)
	{
		List *own = NIL;
		GiMatch *match;

		for (int i = 0; i < list_length(parts); i++)
			if (list_nth(indexes, i) == lfirst(cell))
				own = lappend(own, list_nth(parts, i));
		if (own == NIL)
			continue;
		own = list_concat_copy(others, list_length(own) > 1 ?
										   list_make1(make_orclause(own)) :
										   make_ands_implicit(linitial(own)));
		match = gi_match(lfirst(cell), (int) use->rel->relid, own);
		if (match == NULL || !match->bounded)
			return NIL;
		arms = lappend(arms, make_arm(use, lfirst(cell), match, own));
	}
	return arms;
}

List *
gi_make_lookup(const GiMarkedTable *use, List *conditions, List *needed,
			   int *rank)
{
	Candidate best = best_index(use, conditions, needed);
	List *arms = NIL;
	ListCell *cell;

	*rank = best.rank;
	if (best.index != NULL)
		arms = list_make1(make_arm(use, best.index, best.match, conditions));

	foreach (cell, needed == NIL ? conditions : NIL)
	{
		List *split;
		int split_rank;

		if (!is_orclause(lfirst(cell)) || *rank == GI_RANK_UNIQUE)
			continue;
		split = split_or(use, lfirst_node(BoolExpr, cell)->args,
						 list_delete_ptr(list_copy(conditions), lfirst(cell)),
						 &split_rank);
		if (split != NIL && split_rank > *rank)
		{
			arms = split;
			*rank = split_rank;
		}
	}

	if (arms == NIL)
		return NIL;
	return lcons(
		list_make3_oid(use->table->relid, use->rel->userid, use->npartitions),
		arms);
}
