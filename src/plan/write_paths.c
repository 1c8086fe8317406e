/*
 * write_paths.c
 *	  Putting each partition's scan under a node that goes by row key.
 *
 * That node falls back on the scan where it has to, so it is never much worse,
 * and takes the scan's place without a contest.
 */
#include "postgres.h"

#include "foreign/fdwapi.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"
#include "optimizer/prep.h"

#include "plan/above.h"
#include "plan/plan.h"
#include "plan/write.h"

typedef struct RowsPath
{
	CustomPath base;
	const GiRouting *routing;
	Path *scan;		  /* as core made it */
	List *conditions; /* of a join, which only a shard gets */
	LockWaitPolicy wait;
} RowsPath;

/*
 * Core knows of no node that sets the join's parameters, and must not find
 * them in the plan.  So only the SQL keeps the conditions, and nulls hold the
 * places of their values.
 */
static List *
detach_keys(const RowsPath *path, ForeignScan *scan)
{
	List *params = NIL;
	ListCell *cell;

	scan->scan.plan.qual =
		list_difference(scan->scan.plan.qual, path->conditions);
	scan->fdw_recheck_quals =
		list_difference(scan->fdw_recheck_quals, path->conditions);
	foreach (cell, scan->fdw_exprs)
	{
		Param *param = lfirst(cell);
		bool is_key = list_member(path->routing->key_params, param);

		params = lappend_int(params, is_key ? param->paramid : -1);
		if (is_key)
			lfirst(cell) =
				makeNullConst(param->paramtype, -1, param->paramcollid);
	}
	return params;
}

static Plan *
create_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *best, List *tlist,
			List *restrictions, List *children)
{
	const RowsPath *path = (RowsPath *) best;
	const GiRouting *routing = path->routing;
	Plan *child = linitial(children);
	List *key_params = NIL;
	CustomScan *plan;

	/* Pseudoconstant conditions are checked above this node too */
	if (IsA(child, Result))
		child = outerPlan(child);
	if (IsA(child, ForeignScan) && routing->join_param >= 0)
		key_params = detach_keys(path, (ForeignScan *) child);

	plan = gi_plan_above(child, tlist, &gi_by_row_key_methods);
	plan->flags = best->flags;
	plan->scan.scanrelid = rel->relid;
	plan->custom_private =
		lappend(list_make5(routing->lookup, makeInteger(routing->param),
						   makeInteger(routing->join_param), key_params,
						   makeInteger(path->wait)),
				makeInteger(false));
	return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {
	.CustomName = "Global Index Rows",
	.PlanCustomPath = create_plan,
};

/* postgres_fdw looks for its scan in these places, so it is shown it there */
static bool
plan_direct_modify(PlannerInfo *root, ModifyTable *plan, Index rti, int n)
{
	FdwRoutine *real =
		GetFdwRoutineByServerId(root->simple_rel_array[rti]->serverid);
	ModifyTable shown = *plan;
	Plan *below = outerPlan(plan);

	if (IsA(below, Result) && outerPlan(below) != NULL &&
		IsA(outerPlan(below), Append))
		below = outerPlan(below);
	if (IsA(below, Append) && n < list_length(((Append *) below)->appendplans))
		below = list_nth(((Append *) below)->appendplans, n);

	if (IsA(below, CustomScan) &&
		((CustomScan *) below)->methods == &gi_by_row_key_methods)
	{
		CustomScan *rows = (CustomScan *) below;

		outerPlan(&shown) = linitial(rows->custom_plans);
		intVal(list_nth(rows->custom_private, GI_ROWS_COUNTED)) =
			plan->canSetTag;
	}
	return real->PlanDirectModify(root, &shown, rti, n);
}

/* The cheapest of core's that needs no other relation, if we can work with it */
static Path *
ordinary_scan(const RelOptInfo *leaf)
{
	ListCell *cell;

	foreach (cell, leaf->pathlist)
	{
		Path *path = lfirst(cell);

		if (path->param_info != NULL)
			continue;
		if (IsA(path, CustomPath) &&
			((CustomPath *) path)->methods == &path_methods)
			return ((RowsPath *) path)->scan;
		return path->pathtype == T_SeqScan || path->pathtype == T_IndexScan ||
					   path->pathtype == T_BitmapHeapScan ||
					   path->pathtype == T_ForeignScan ?
				   path :
				   NULL;
	}
	return NULL;
}

static LockWaitPolicy
wait_policy(const GiMarkedTable *use)
{
	const PlanRowMark *mark =
		get_plan_rowmark(use->root->rowMarks, use->rel->relid);

	return mark != NULL ? mark->waitPolicy : LockWaitBlock;
}

Path *
gi_by_row_key_path(const GiMarkedTable *use, const GiRouting *routing,
				   RelOptInfo *leaf, List *conditions, double rows)
{
	Path *scan = ordinary_scan(leaf);
	RowsPath *rows_path;
	Path *path;

	if (scan == NULL)
		return NULL;
	rows_path =
		(RowsPath *) gi_path_above(scan, sizeof(RowsPath), &path_methods);
	rows_path->base.flags = CUSTOMPATH_SUPPORT_PROJECTION;
	rows_path->routing = routing;
	rows_path->scan = scan;
	rows_path->conditions = conditions;
	rows_path->wait = wait_policy(use);

	if (IsA(scan, ForeignPath))
	{
		rows_path->base.custom_paths =
			list_make1(gi_foreign_path_extend(use->root, scan, conditions));
		leaf->fdwroutine->PlanDirectModify = plan_direct_modify;
	}

	path = &rows_path->base.path;
	path->pathkeys = NIL;
	path->rows = clamp_row_est(Min(rows, scan->rows));
	path->total_cost = Min(scan->total_cost / 2,
						   rows * GI_COST_FOLLOWED_POINTER * cpu_tuple_cost);
	path->startup_cost = Min(scan->startup_cost, path->total_cost);
	return path;
}

/* The better of the lookup that the statement starts with and a later one */
static GiRouting *
choose_routing(const GiMarkedTable *use)
{
	GiRouting *routing = palloc0(sizeof(GiRouting));
	int rank = -1;

	routing->join_param = -1;
	if (use->choice < 0 || use->rank < GI_RANK_UNIQUE)
		routing->lookup = gi_make_lookup(
			use, gi_steady_conditions(use->root, use->rel), NIL, &rank);

	/* Where no index helps, the node still tells the shards not to wait */
	if (routing->lookup == NIL && use->table->nforeign > 0 &&
		wait_policy(use) != LockWaitBlock)
		routing->lookup = list_make1(list_make3_oid(
			use->table->relid, use->rel->userid, use->npartitions));

	if (use->choice >= 0 && rank <= use->rank)
	{
		routing->lookup = NIL;
		routing->param = use->param;
	}
	else if (routing->lookup != NIL)
		routing->param = assign_special_exec_param(use->root);
	else
		return NULL;
	return routing;
}

void
gi_add_write_paths(PlannerInfo *root, RelOptInfo *rel)
{
	GiMarkedTable *use;
	Path *path;
	ListCell *cell;

	if (rel->reloptkind != RELOPT_OTHER_MEMBER_REL ||
		rel->part_scheme != NULL ||
		(use =
			 gi_marked_table(root, root->simple_rel_array[bms_singleton_member(
									   rel->top_parent_relids)])) == NULL)
		return;

	if (!use->is_settled)
		use->routing = choose_routing(use);
	use->is_settled = true;
	if (use->routing == NULL ||
		(path = gi_by_row_key_path(use, use->routing, rel, NIL, rel->rows)) ==
			NULL)
		return;

	/* Not by add_path(), which would free the scan */
	foreach (cell, rel->pathlist)
		if (lfirst(cell) == ((RowsPath *) path)->scan ||
			IsA(lfirst(cell), ForeignPath))
			rel->pathlist = foreach_delete_current(rel->pathlist, cell);
	rel->pathlist = lcons(path, rel->pathlist);
}
