/*
 * read_arms.c
 *	  Paths for an OR that no one index can serve; see exec/arms.c.
 *
 * Each arm goes to the index that serves it best, and each of those indexes
 * gets a scan for all of its arms.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"

#include "plan/read.h"

typedef struct Splitting
{
	PlannerInfo *root;
	RelOptInfo *rel;
	ParamPathInfo *parameters;
	RestrictInfo *whole;
	List *others; /* the scan's other conditions */
} Splitting;

/* A part of the OR may go ahead of a policy only if all of it may */
static List *
add_part(const Splitting *splitting, List *parts, Expr *expr)
{
	RestrictInfo *part = make_simple_restrictinfo(splitting->root, expr);

	part->security_level = splitting->whole->security_level;
	part->leakproof = splitting->whole->leakproof;
	return lappend(parts, part);
}

static Expr *
any_of(List *arms)
{
	return list_length(arms) == 1 ? linitial(arms) : make_orclause(arms);
}

/*
 * A path for the rows that satisfy one of the arms and none of the earlier
 * ones
 */
static Path *
make_arm_path(const Splitting *splitting, GiIndex *index, List *arms,
			  List *earlier)
{
	List *parts = NIL;
	GiAccess *access;
	GiMatch *alone;
	Path *path;
	ListCell *cell;

	foreach (cell, make_ands_implicit(any_of(arms)))
		parts = add_part(splitting, parts, lfirst(cell));
	if (earlier != NIL)
	{
		BooleanTest *test = makeNode(BooleanTest);

		test->arg = any_of(earlier);
		test->booltesttype = IS_NOT_TRUE;
		test->location = -1;
		parts = add_part(splitting, parts, (Expr *) test);
	}

	access = gi_make_access(splitting->root, splitting->rel, index,
							splitting->parameters,
							list_concat_copy(splitting->others, parts), NIL);
	if (access == NULL || (!access->match->bounded && index->predicate == NIL))
		return NULL;

	/* What the other conditions do alone takes no arms */
	alone = gi_match(index, (int) splitting->rel->relid,
					 extract_actual_clauses(splitting->others, false));
	if (alone != NULL &&
		list_length(alone->clauses) == list_length(access->match->clauses))
		return NULL;

	/* An entry may be of another moment than the row that another arm sees */
	access->covering = false;
	access->kind = GI_SCAN_ARM;
	access->whole = splitting->whole;
	access->parts = parts;

	path = gi_make_path(splitting->rel, access);
	path->pathtarget = create_empty_pathtarget();
	gi_cost_access(splitting->root, access, path);
	return path;
}

/* The position of the best index for an arm, or -1 if none will do */
static int
choose_index(const Splitting *splitting, List *indexes, Expr *arm)
{
	Path *best = NULL;
	int position = -1;
	ListCell *cell;

	foreach (cell, indexes)
	{
		Path *path =
			make_arm_path(splitting, lfirst(cell), list_make1(arm), NIL);

		if (path != NULL &&
			(best == NULL || path->total_cost < best->total_cost))
		{
			best = path;
			position = foreach_current_index(cell);
		}
	}
	return position;
}

static Path *
split(const Splitting *splitting, List *indexes)
{
	List **arms = palloc0(list_length(indexes) * sizeof(List *));
	Path *path = gi_make_path(splitting->rel, NULL);
	List *children = NIL;
	List *earlier = NIL;
	ListCell *cell;

	foreach (cell, castNode(BoolExpr, splitting->whole->clause)->args)
	{
		int position = choose_index(splitting, indexes, lfirst(cell));

		if (position < 0)
			return NULL;
		arms[position] = lappend(arms[position], lfirst(cell));
	}

	foreach (cell, indexes)
	{
		List *own = arms[foreach_current_index(cell)];
		Path *child;

		if (own == NIL)
			continue;
		child = make_arm_path(splitting, lfirst(cell), own, earlier);
		if (child == NULL)
			return NULL;
		children = lappend(children, child);
		earlier = list_concat_copy(earlier, own);
		path->rows += child->rows;
		path->startup_cost += child->startup_cost;
		path->total_cost += child->total_cost;
	}

	path->param_info = splitting->parameters;
	castNode(CustomPath, path)->custom_paths = children;
	return list_length(children) > 1 ? path : NULL;
}

/* Arms are evaluated more than once, and so must give the same each time */
static bool
needs_arms(RelOptInfo *rel, RestrictInfo *clause, List *indexes)
{
	ListCell *cell;

	if (!restriction_is_or_clause(clause) || clause->pseudoconstant ||
		!restriction_is_securely_promotable(clause, rel) ||
		contain_volatile_functions((Node *) clause) ||
		contain_subplans((Node *) clause->clause))
		return false;

	foreach (cell, indexes)
	{
		GiMatch *match = gi_match(lfirst(cell), (int) rel->relid,
								  list_make1(clause->clause));

		if (match != NULL && match->bounded)
			return false;
	}
	return true;
}

List *
gi_paths_with_arms(PlannerInfo *root, RelOptInfo *rel, List *indexes)
{
	List *current = NIL;
	List *paths = NIL;
	ListCell *cell;

	/* A row could be missed by a stale index, and left to it by the other */
	foreach (cell, indexes)
	{
		GiIndex *index = lfirst(cell);

		if (!index->async || index->table->nforeign == 0)
			current = lappend(current, index);
	}
	if (list_length(current) < 2)
		return NIL;

	foreach (cell, list_concat_copy(rel->baserestrictinfo, rel->joininfo))
	{
		Splitting splitting = {root, rel, NULL, lfirst(cell)};
		Relids outer = bms_copy(rel->lateral_relids);
		List *clauses;
		Path *path;

		if (!needs_arms(rel, splitting.whole, current))
			continue;
		if (foreach_current_index(cell) >= list_length(rel->baserestrictinfo))
		{
			if (!join_clause_is_movable_to(splitting.whole, rel))
				continue;
			outer = bms_del_member(
				bms_add_members(outer, splitting.whole->clause_relids),
				(int) rel->relid);
		}

		splitting.parameters = get_baserel_parampathinfo(root, rel, outer);
		clauses = gi_scan_clauses(rel, splitting.parameters);
		splitting.others =
			list_difference_ptr(clauses, list_make1(splitting.whole));
		if (list_member_ptr(clauses, splitting.whole) &&
			(path = split(&splitting, current)) != NULL)
			paths = lappend(paths, path);
	}
	return paths;
}
