/*
 * write_join.c
 *	  A join that gives the keys of the rows to be changed or locked.
 *
 * It is core's hash join.  The other side goes through exec/join_keys.c, and
 * the table is read as if it had the condition "key = ANY (those keys)".
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/appendinfo.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"
#include "utils/lsyscache.h"

#include "plan/above.h"
#include "plan/plan.h"
#include "plan/write.h"

/* Partitioned tables often lack statistics, so assume no more than this */
#define MAX_ROWS_PER_KEY 10

typedef struct KeysPath
{
	CustomPath base;
	const GiRouting *routing;
	List *keys;
} KeysPath;

/* What the conditions of a join say about the table */
typedef struct Joining
{
	const GiMarkedTable *use;
	GiRouting *routing;
	List *hash_clauses;
	List *keys;	   /* expressions on the other side */
	List *tests;   /* for each, the "= ANY" */
	List *guarded; /* the same, but true for a null array */
} Joining;

static Plan *
create_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *best, List *tlist,
			List *restrictions, List *children)
{
	const KeysPath *path = (KeysPath *) best;
	CustomScan *plan =
		gi_plan_above(linitial(children), tlist, &gi_join_keys_methods);
	ListCell *cell;

	plan->custom_exprs = path->keys;
	plan->custom_private = list_make1_int(path->routing->join_param);
	foreach (cell, path->routing->key_params)
		plan->custom_private = lappend_int(plan->custom_private,
										   lfirst_node(Param, cell)->paramid);
	return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {
	.CustomName = "Global Index Keys",
	.PlanCustomPath = create_plan,
};

/* Restate "column operator key", if the keys can be put in an array */
static void
add_key(Joining *join, const OpExpr *op, Oid opno, Node *column, Node *key)
{
	Oid array_type = get_array_type(getBaseType(exprType(key)));
	ScalarArrayOpExpr *test = makeNode(ScalarArrayOpExpr);
	NullTest *unknown = makeNode(NullTest);
	Param *array;

	if (!OidIsValid(array_type) || !OidIsValid(opno) || !op_strict(opno) ||
		array_type == RECORDARRAYOID || contain_subplans(key) ||
		contain_subplans(column))
		return;

	array = generate_new_exec_param(join->use->root, array_type, -1,
									get_typcollation(array_type));
	test->opno = opno;
	test->opfuncid = get_opcode(opno);
	test->useOr = true;
	test->inputcollid = op->inputcollid;
	test->args = list_make2(column, array);
	test->location = unknown->location = -1;
	unknown->arg = (Expr *) array;
	unknown->nulltesttype = IS_NULL;

	join->routing->key_params = lappend(join->routing->key_params, array);
	join->keys =
		lappend(join->keys, applyRelabelType(key, getBaseType(exprType(key)),
											 -1, exprCollation(key),
											 COERCE_IMPLICIT_CAST, -1, false));
	join->tests = lappend(join->tests, test);
	join->guarded =
		lappend(join->guarded, make_orclause(list_make2(unknown, test)));
}

static void
examine_clause(Joining *join, RestrictInfo *clause, const RelOptInfo *other)
{
	RelOptInfo *rel = join->use->rel;
	OpExpr *op = (OpExpr *) clause->clause;
	bool is_left = bms_equal(clause->left_relids, rel->relids);

	if (!clause->can_join || !OidIsValid(clause->hashjoinoperator) ||
		!OidIsValid(get_commutator(op->opno)) ||
		!bms_equal(is_left ? clause->left_relids : clause->right_relids,
				   rel->relids) ||
		!bms_is_subset(is_left ? clause->right_relids : clause->left_relids,
					   other->relids))
		return;

	join->hash_clauses = lappend(join->hash_clauses, clause);
	if (!restriction_is_securely_promotable(clause, rel))
		return;
	if (is_left)
		add_key(join, op, op->opno, linitial(op->args), lsecond(op->args));
	else
		add_key(join, op, get_commutator(op->opno), lsecond(op->args),
				linitial(op->args));
}

/* Add a path for each leaf at or below the relation */
static List *
add_leaves(const Joining *join, List *paths, RelOptInfo *rel, List *conditions,
		   double rows)
{
	PlannerInfo *root = join->use->root;
	Path *path;

	if (IS_DUMMY_REL(rel))
		return paths;
	if (rel->part_scheme == NULL)
	{
		path = gi_by_row_key_path(join->use, join->routing, rel, conditions,
								  rows * rel->rows / join->use->rel->rows);
		return lappend(paths, path != NULL ? path : rel->cheapest_total_path);
	}

	for (int i = -1; (i = bms_next_member(rel->live_parts, i)) >= 0;)
	{
		RelOptInfo *child = rel->part_rels[i];

		paths = add_leaves(join, paths, child,
						   (List *) adjust_appendrel_attrs(
							   root, (Node *) conditions, 1,
							   &root->append_rel_array[child->relid]),
						   rows);
	}
	return paths;
}

/* Replace a path for each side, or return false if no index helps */
static bool
make_sides(Joining *join, const RelOptInfo *joined, Path **table, Path **other)
{
	const GiMarkedTable *use = join->use;
	double rows = (*other)->rows;
	KeysPath *keys;
	int rank;

	if (join->tests == NIL)
		return false;
	join->routing->lookup = gi_make_lookup(
		use,
		list_concat(gi_steady_conditions(use->root, use->rel), join->tests),
		join->tests, &rank);
	if (join->routing->lookup == NIL)
		return false;
	join->routing->param = assign_special_exec_param(use->root);
	join->routing->join_param = assign_special_exec_param(use->root);

	keys = (KeysPath *) gi_path_above(*other, sizeof(KeysPath), &path_methods);
	keys->base.path.startup_cost = keys->base.path.total_cost;
	keys->routing = join->routing;
	keys->keys = join->keys;
	*other = &keys->base.path;

	rows = Min(Max(rows, joined->rows), rows * MAX_ROWS_PER_KEY);
	*table = (Path *) create_append_path(
		use->root, use->rel,
		add_leaves(join, NIL, use->rel, join->guarded, rows), NIL, NIL, NULL,
		0, false, -1);
	return true;
}

/* No scan can pass on what identifies the rows of a partitioned target */
static bool
has_row_identity(const RelOptInfo *rel)
{
	ListCell *cell;

	foreach (cell, rel->reltarget->exprs)
		if (IsA(lfirst(cell), Var) &&
			((Var *) lfirst(cell))->varno == ROWID_VAR)
			return true;
	return false;
}

static void
try_join(PlannerInfo *root, RelOptInfo *joined, RelOptInfo *outer,
		 RelOptInfo *inner, JoinType type, JoinPathExtraData *extra,
		 bool is_outer)
{
	Joining join = {gi_marked_table(root, is_outer ? outer : inner)};
	Path *outer_path = outer->cheapest_total_path;
	Path *inner_path = inner->cheapest_total_path;
	JoinCostWorkspace costs;
	ListCell *cell;

	if (join.use == NULL || IS_DUMMY_REL(join.use->rel) ||
		gi_is_correlated(root) || outer_path->param_info != NULL ||
		inner_path->param_info != NULL ||
		has_row_identity(is_outer ? inner : outer))
		return;

	join.routing = palloc0(sizeof(GiRouting));
	foreach (cell, extra->restrictlist)
		if (!IS_OUTER_JOIN(type) ||
			!RINFO_IS_PUSHED_DOWN(lfirst_node(RestrictInfo, cell),
								  joined->relids))
			examine_clause(&join, lfirst(cell), is_outer ? inner : outer);
	if (!make_sides(&join, joined, is_outer ? &outer_path : &inner_path,
					is_outer ? &inner_path : &outer_path))
		return;

	initial_cost_hashjoin(root, &costs, type, join.hash_clauses, outer_path,
						  inner_path, extra, false);
	add_path(joined,
			 (Path *) create_hashjoin_path(
				 root, joined, type, &costs, extra, outer_path, inner_path,
				 false, extra->restrictlist, NULL, join.hash_clauses));
}

/* The table must be on a side whose rows count only if they have a partner */
void
gi_add_write_joins(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
				   RelOptInfo *inner, JoinType type, JoinPathExtraData *extra)
{
	if (type == JOIN_INNER || type == JOIN_SEMI || type == JOIN_RIGHT)
		try_join(root, join, outer, inner, type, extra, true);
	if (type == JOIN_INNER || type == JOIN_SEMI || type == JOIN_LEFT ||
		type == JOIN_ANTI)
		try_join(root, join, outer, inner, type, extra, false);
}
