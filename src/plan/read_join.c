/*
 * read_join.c
 *	  Paths for a join that fetches rows in batches; see exec/join.c.
 *
 * Wherever a nested loop could ask another server for each outer row, this
 * offers a hash join of a batch of them with the rows that their keys lead to.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"
#include "optimizer/pathnode.h"
#include "utils/lsyscache.h"

#include "plan/above.h"
#include "plan/plan.h"
#include "plan/read.h"

typedef struct Joining
{
	PlannerInfo *root;
	RelOptInfo *join;
	Path *outer;
	RelOptInfo *inner;
	JoinType type;
	JoinPathExtraData *extra;
	List *clauses; /* those that decide which rows match */
	List *hashed;  /* of those */
} Joining;

/* A node that has the rows of its only child for scan tuples */
static CustomScan *
make_node(const CustomScanMethods *methods, List *tlist, List *children)
{
	CustomScan *scan = gi_plan_above(linitial(children), tlist, methods);

	scan->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	return scan;
}

static Plan *
create_batch_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path,
				  List *tlist, List *restrictions, List *children)
{
	CustomScan *scan = make_node(&gi_batch_methods, tlist, children);

	scan->custom_exprs = path->custom_private;
	return &scan->scan.plan;
}

static Plan *
create_join_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path,
				 List *tlist, List *restrictions, List *children)
{
	CustomScan *scan = make_node(&gi_join_methods, tlist, children);

	scan->custom_private = lcons_int(assign_special_exec_param(root),
									 list_copy(path->custom_private));
	return &scan->scan.plan;
}

static const CustomPathMethods batch_methods = {
	.CustomName = GI_BATCH_NAME,
	.PlanCustomPath = create_batch_plan,
};

static const CustomPathMethods join_methods = {
	.CustomName = GI_JOIN_NAME,
	.PlanCustomPath = create_join_plan,
};

/* A path with the rows and the costs of its only child */
static Path *
wrap(Path *child, const CustomPathMethods *methods, List *private)
{
	CustomPath *path = gi_path_above(child, sizeof(CustomPath), methods);

	path->path.pathkeys = NIL;
	path->path.parallel_workers = 0;
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_private = private;
	return &path->path;
}

/* What the scan costs for so many outer rows, in batches that fit in memory */
static Cost
cost_batches(const Joining *joining, GiAccess *access, Path *scan, double rows)
{
	double nbatches = ceil(rows * GI_RANGE_BYTES / (work_mem * 1024.0));

	access->nkeys = rows / nbatches;
	gi_cost_access(joining->root, access, scan);
	return nbatches *
		   (scan->total_cost + (access->nkeys + scan->rows) * cpu_tuple_cost);
}

static void
add_join(const Joining *joining, GiIndex *index)
{
	PlannerInfo *root = joining->root;
	const Path *outer = joining->outer;
	GiAccess *access =
		gi_make_access(root, joining->inner, index, NULL,
					   joining->inner->baserestrictinfo, joining->clauses);
	bool eager = gi_planner_may_write_between(root);
	int first = root->tuple_fraction > 0 && !eager ? gi_likely_rows(root) : 0;
	double share = first > 0 ? Min(first / outer->rows, 1) : 1;
	JoinCostWorkspace workspace;
	Cost startup;
	Cost total;
	Path *batch;
	Path *scan;
	Path *hash;

	if (access == NULL || !access->match->bounded)
		return;
	access->kind = GI_SCAN_BATCHED;
	scan = gi_make_path(joining->inner, access);
	startup = outer->startup_cost +
			  share * (outer->total_cost - outer->startup_cost) +
			  cost_batches(joining, access, scan, share * outer->rows);
	total = outer->total_cost +
			cost_batches(joining, access, scan, outer->rows) +
			joining->join->rows *
				(cpu_tuple_cost + joining->join->reltarget->cost.per_tuple);

	batch = wrap(joining->outer, &batch_methods, access->match->values);
	initial_cost_hashjoin(root, &workspace, joining->type, joining->hashed,
						  batch, scan, joining->extra, false);
	hash = (Path *) create_hashjoin_path(
		root, joining->join, joining->type, &workspace, joining->extra, batch,
		scan, false, joining->extra->restrictlist, NULL, joining->hashed);
	hash->startup_cost = startup;
	hash->total_cost = total;
	add_path(joining->join,
			 wrap(hash, &join_methods, list_make2_int(first, eager)));
}

/* As core does for its own hash joins, this notes which side is which */
static bool
can_hash(RestrictInfo *clause, Relids outer, Relids inner)
{
	if (!clause->can_join || !OidIsValid(clause->hashjoinoperator))
		return false;
	if (bms_is_subset(clause->left_relids, outer) &&
		bms_is_subset(clause->right_relids, inner))
		clause->outer_is_left = true;
	else if (bms_is_subset(clause->left_relids, inner) &&
			 bms_is_subset(clause->right_relids, outer) &&
			 OidIsValid(get_commutator(clause->hashjoinoperator)))
		clause->outer_is_left = false;
	else
		return false;
	return true;
}

/* The indexes through which a nested loop would ask a server for each row */
static List *
looping_indexes(const RelOptInfo *outer, const RelOptInfo *inner)
{
	List *indexes = NIL;
	ListCell *cell;

	foreach (cell, inner->pathlist)
	{
		const GiAccess *access = gi_access_of(lfirst(cell));

		if (access != NULL && access->parameters != NULL &&
			bms_is_subset(access->parameters->ppi_req_outer, outer->relids) &&
			access->index->table->nforeign > 0 &&
			(!access->covering || gi_store_commits_apart(access->index)))
			indexes = list_append_unique_ptr(indexes, access->index);
	}
	return indexes;
}

void
gi_add_batched_joins(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
					 RelOptInfo *inner, JoinType type,
					 JoinPathExtraData *extra)
{
	Joining joining = {root,  join, outer->cheapest_total_path,
					   inner, type, extra};
	List *indexes;
	ListCell *cell;

	/* EvalPlanQual, which row marks are for, could not run a batch again */
	if (!enable_hashjoin || root->rowMarks != NIL ||
		root->parse->commandType == CMD_MERGE ||
		join->reloptkind != RELOPT_JOINREL || inner->part_scheme == NULL ||
		!bms_is_empty(inner->lateral_relids) ||
		(indexes = looping_indexes(outer, inner)) == NIL ||
		joining.outer->param_info != NULL)
		return;

	if (type == JOIN_UNIQUE_OUTER)
	{
		joining.outer = (Path *) create_unique_path(root, outer, joining.outer,
													extra->sjinfo);
		joining.type = JOIN_INNER;
	}
	else if (type != JOIN_INNER && type != JOIN_LEFT && type != JOIN_SEMI &&
			 type != JOIN_ANTI)
		return;

	foreach (cell, extra->restrictlist)
	{
		RestrictInfo *clause = lfirst(cell);

		if (IS_OUTER_JOIN(type) && RINFO_IS_PUSHED_DOWN(clause, join->relids))
			continue;
		joining.clauses = lappend(joining.clauses, clause);
		if (can_hash(clause, outer->relids, inner->relids))
			joining.hashed = lappend(joining.hashed, clause);
	}

	foreach (cell, joining.hashed != NIL ? indexes : NIL)
		add_join(&joining, lfirst(cell));
}
