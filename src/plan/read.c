/*
 * read.c
 *	  Getting routed scans into plans, without planning the partitions.
 *
 * Core locks and plans every partition that it cannot prune, before it lets an
 * extension add a path.  So where an index looks useful, the partitions are
 * hidden from core, and a path of ours stands in for asking all of them.  If
 * the stand-in ends up in the plan, the guess was wrong: the query is planned
 * again with the partitions in view, where routed paths compete with core's.
 */
#include "postgres.h"

#include <float.h>

#include "access/sysattr.h"
#include "catalog/pg_class.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "optimizer/prep.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "plan/lock.h"
#include "plan/plan.h"
#include "plan/read.h"
#include "route/route.h"
#include "tricks/foreign_scan.h"

/* A call of the planner that can be made again */
typedef struct Attempt
{
	ParamListInfo mark; /* see gi_planner_mark() */
	Query *query;		/* as it was given */
	int options;
	Oid forced_index;
	List *exposed; /* OIDs of the tables whose partitions are not hidden */
} Attempt;

/* How much the conditions of a scan say about the partition key */
typedef enum Pruning
{
	PRUNES_NOTHING,
	PRUNES_SOME,
	PRUNES_TO_ONE
} Pruning;

static Attempt *innermost_attempt;
static Oid index_to_force;

Oid
gi_scan_force(Oid indexoid)
{
	Oid previous = index_to_force;

	index_to_force = indexoid;
	return previous;
}

/* NULL if this run of the planner is not one of ours */
static Attempt *
attempt_of(const PlannerInfo *root)
{
	return innermost_attempt != NULL &&
				   innermost_attempt->mark == root->glob->boundParams ?
			   innermost_attempt :
			   NULL;
}

GiIndex *
gi_forced_index(const PlannerInfo *root, const GiTable *table)
{
	const Attempt *attempt = attempt_of(root);
	ListCell *cell;

	foreach (cell, attempt != NULL ? table->indexes : NIL)
		if (((GiIndex *) lfirst(cell))->oid == attempt->forced_index)
			return lfirst(cell);
	return NULL;
}

bool
gi_planner_is_cursor(const PlannerInfo *root)
{
	const Attempt *attempt = attempt_of(root);

	return attempt != NULL && (attempt->options & CURSOR_OPT_FAST_PLAN) != 0;
}

bool
gi_writes_or_locks(const PlannerInfo *root)
{
	for (; root != NULL; root = root->parent_root)
		if (root->parse->commandType != CMD_SELECT ||
			root->parse->hasModifyingCTE || root->parse->rowMarks != NIL)
			return true;
	return false;
}

/* A caller that fetches in pieces is known by not allowing a parallel plan */
bool
gi_planner_may_write_between(const PlannerInfo *root)
{
	const Attempt *attempt = attempt_of(root);

	/* A queue must not be read to its end; at worst, the scan will fail */
	if (root->rowMarks != NIL && root->parse->limitCount != NULL)
		return false;
	return attempt == NULL ||
		   (attempt->options & CURSOR_OPT_PARALLEL_OK) == 0 ||
		   gi_writes_or_locks(root) ||
		   contain_volatile_functions((Node *) attempt->query);
}

void
gi_planner_missed(const PlannerInfo *root, Oid relid)
{
	Attempt *attempt = attempt_of(root);

	/* Only a table that an attempt has hidden can be missed */
	Assert(attempt != NULL);
	if (!gi_must_lock_late(root, gi_table_of(relid)))
		attempt->exposed = list_append_unique_oid(attempt->exposed, relid);
}

/* The indexed table that the entry names with all its partitions, or NULL */
static GiTable *
indexed_root(const RangeTblEntry *rte)
{
	GiTable *table;

	if (rte->rtekind != RTE_RELATION || !rte->inh ||
		rte->relkind != RELKIND_PARTITIONED_TABLE || rte->tablesample != NULL)
		return NULL;
	table = gi_table_of(rte->relid);
	return table != NULL && table->relid == rte->relid ? table : NULL;
}

/* The same, unless its rows are to be changed, or locked by core */
static GiTable *
table_to_read(PlannerInfo *root, const RelOptInfo *rel, bool hidden)
{
	if (!gi_enable_routing ||
		(int) rel->relid == root->parse->resultRelation ||
		(get_plan_rowmark(root->rowMarks, rel->relid) != NULL &&
		 !(hidden && gi_can_lock_hidden(root, rel))))
		return NULL;
	return indexed_root(root->simple_rte_array[rel->relid]);
}

static List *
usable_indexes(PlannerInfo *root, const GiTable *table)
{
	GiIndex *forced = gi_forced_index(root, table);
	List *indexes = NIL;
	bool writes = gi_writes_or_locks(root);
	ListCell *cell;

	foreach (cell, table->indexes)
		if ((forced == NULL || forced == lfirst(cell)) &&
			gi_route_usable(lfirst(cell), writes))
			indexes = lappend(indexes, lfirst(cell));
	return indexes;
}

/* The strategy by which "key operator value" can prune, or 0 */
static int
pruning_strategy(const RelOptInfo *rel, Oid opno, Node *key, Node *value)
{
	PartitionScheme scheme = rel->part_scheme;
	int strategy;

	if (!list_member(rel->partexprs[0], gi_strip_relabel(key)) ||
		contain_var_clause(value))
		return 0;

	strategy = get_op_opfamily_strategy(opno, scheme->partopfamily[0]);
	return strategy != 0 && scheme->strategy == PARTITION_STRATEGY_HASH ?
			   BTEqualStrategyNumber :
			   strategy;
}

static Pruning
pruning_of(const RelOptInfo *rel, Node *clause)
{
	Pruning best = PRUNES_NOTHING;
	ListCell *cell;

	if (clause == NULL)
		return PRUNES_NOTHING;
	if (IsA(clause, RestrictInfo))
		return pruning_of(rel, (Node *) ((RestrictInfo *) clause)->clause);

	if (IsA(clause, List))
	{
		foreach (cell, (List *) clause)
		{
			Pruning pruning = pruning_of(rel, lfirst(cell));

			best = Max(best, pruning);
		}
	}
	else if (is_opclause(clause) && get_rightop(clause) != NULL)
	{
		Oid opno = ((OpExpr *) clause)->opno;
		Node *left = get_leftop(clause);
		Node *right = get_rightop(clause);
		int strategy = pruning_strategy(rel, opno, left, right) |
					   pruning_strategy(rel, opno, right, left);

		if (strategy != 0)
			best = strategy == BTEqualStrategyNumber ? PRUNES_TO_ONE :
													   PRUNES_SOME;
	}
	else if (IsA(clause, ScalarArrayOpExpr))
	{
		ScalarArrayOpExpr *op = (ScalarArrayOpExpr *) clause;

		if (pruning_strategy(rel, op->opno, linitial(op->args),
							 lsecond(op->args)) != 0)
			best = PRUNES_SOME;
	}
	return best;
}

bool
gi_clause_prunes(const RelOptInfo *rel, Expr *clause)
{
	return is_opclause(clause) &&
		   pruning_of(rel, (Node *) clause) != PRUNES_NOTHING;
}

bool
gi_names_partition(const RelOptInfo *rel, const GiTable *table)
{
	return rel->part_scheme->partnatts == 1 &&
		   list_length(table->parents) == 1 &&
		   pruning_of(rel, (Node *) rel->baserestrictinfo) == PRUNES_TO_ONE;
}

static bool
uses_only(Node *expr, const Bitmapset *columns)
{
	Bitmapset *used = NULL;

	pull_varattnos(expr, 1, &used);
	return expr != NULL && bms_is_subset(used, columns);
}

/*
 * Does the query filter, join or sort on what an index begins with?  Its
 * conditions have not been handed to the tables yet, so this is only a guess.
 */
static bool
looks_routable(PlannerInfo *root, const RelOptInfo *rel, const GiTable *table)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	if (gi_must_not_wait(root, table))
		return true;
	if (!gi_must_lock_late(root, table) &&
		pruning_of(rel, root->parse->jointree->quals) != PRUNES_NOTHING)
		return false;

	pull_varattnos((Node *) root->parse->jointree, rel->relid, &columns);
	foreach (cell, root->parse->targetList)
		if (lfirst_node(TargetEntry, cell)->ressortgroupref != 0)
			pull_varattnos(lfirst(cell), rel->relid, &columns);

	foreach (cell, usable_indexes(root, table))
	{
		GiIndex *index = lfirst(cell);

		if (uses_only(index->columns[0].expr, columns) ||
			uses_only((Node *) index->predicate, columns))
			return true;
	}
	return false;
}

void
gi_hide_partitions(PlannerInfo *root, Oid relid, RelOptInfo *rel)
{
	const Attempt *attempt = attempt_of(root);
	GiTable *table;

	/* Core will take it for empty, which a UNION ALL above would believe */
	if (attempt == NULL || rel->reloptkind != RELOPT_BASEREL ||
		list_member_oid(attempt->exposed, relid) ||
		(table = table_to_read(root, rel, true)) == NULL ||
		(gi_forced_index(root, table) == NULL &&
		 !looks_routable(root, rel, table)))
		return;

	gi_rel_hide(rel);
	gi_prepare_locking(root, rel, table);
}

/* A scan's rows have no identity but the partition that they came from */
static bool
needs_system_column(const PlannerInfo *root, const RelOptInfo *rel)
{
	Bitmapset *columns = NULL;
	ListCell *cell;
	int column = -1;

	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &columns);
	foreach (cell, rel->baserestrictinfo)
		pull_varattnos((Node *) lfirst_node(RestrictInfo, cell)->clause,
					   rel->relid, &columns);

	while ((column = bms_next_member(columns, column)) >= 0)
	{
		int attnum = column + FirstLowInvalidHeapAttributeNumber;

		if (attnum < 0 && attnum != TableOidAttributeNumber &&
			(attnum != SelfItemPointerAttributeNumber ||
			 get_plan_rowmark(root->rowMarks, rel->relid) == NULL))
			return true;
	}
	return false;
}

/* Is it as up to date as the partitions themselves? */
static bool
is_exact(const GiIndex *index)
{
	return index->table->nforeign == 0 ||
		   (!index->async && index->refuse_direct_writes);
}

/* Costed, but not yet added to the relation */
static List *
routed_paths(PlannerInfo *root, RelOptInfo *rel, const GiTable *table)
{
	bool named =
		gi_forced_index(root, table) == NULL && gi_names_partition(rel, table);
	List *indexes = NIL;
	List *paths = NIL;
	ListCell *index;
	ListCell *cell;

	if (needs_system_column(root, rel))
		return NIL;

	/* A query by shard key is good as it is, so it takes no chances */
	foreach (index, usable_indexes(root, table))
	{
		if (named && !is_exact(lfirst(index)))
			continue;
		indexes = lappend(indexes, lfirst(index));
		foreach (cell, gi_find_accesses(root, rel, lfirst(index)))
		{
			GiAccess *access = lfirst(cell);
			Path *path = gi_make_path(rel, access);
			bool informed = gi_cost_access(root, access, path);

			if (!named || (informed && access->match->bounded) ||
				gi_must_lock_late(root, table))
				paths = lappend(paths, path);
		}
	}
	return list_concat(paths, gi_paths_with_arms(root, rel, indexes));
}

/* Spare core its estimate of each value in a long list */
static void
guess_long_lists(RelOptInfo *rel)
{
	ListCell *cell;

	foreach (cell, rel->baserestrictinfo)
	{
		RestrictInfo *clause = lfirst(cell);
		int length = gi_long_list((Node *) clause->clause);

		if (length > 0 && ((ScalarArrayOpExpr *) clause->clause)->useOr)
			clause->norm_selec = length / Max(rel->tuples, length);
	}
}

/* Core found no partitions, and left the table with a path that has no rows */
static void
plan_hidden(PlannerInfo *root, RelOptInfo *rel, const GiTable *table)
{
	bool forced = gi_forced_index(root, table) != NULL;
	bool estimated = false;
	bool has_long_list = false;
	List *paths = NIL;
	ListCell *cell;

	rel->pathlist = NIL;
	rel->consider_parallel = false;
	rel->consider_partitionwise_join = false;
	rel->tuples = gi_table_rows(table);
	guess_long_lists(rel);
	set_baserel_size_estimates(root, rel);

	/* An equivalence can reveal a shard key that the query does not show */
	if (forced || gi_must_lock_late(root, table) ||
		pruning_of(rel, (Node *) rel->baserestrictinfo) == PRUNES_NOTHING)
		paths = routed_paths(root, rel, table);

	/* An index's statistics know more than the table's */
	foreach (cell, paths)
	{
		Path *path = lfirst(cell);
		const GiAccess *access = gi_access_of(path);

		if (!bms_equal(PATH_REQ_OUTER(path), rel->lateral_relids))
			continue;

		has_long_list |=
			access != NULL && gi_long_list(access->match->list) > 0;
		rel->rows = estimated ? Min(rel->rows, path->rows) : path->rows;
		estimated = true;
	}

	/* Core would estimate a long list again for each partition */
	if (!estimated || !(forced || has_long_list))
	{
		Path *path = gi_make_path(rel, NULL);

		path->param_info =
			get_baserel_parampathinfo(root, rel, rel->lateral_relids);
		gi_cost_fan_out(table, path);
		paths = lappend(paths, path);
	}

	foreach (cell, paths)
	{
		Path *path = lfirst(cell);

		if (bms_equal(PATH_REQ_OUTER(path), rel->lateral_relids))
			path->rows = rel->rows;
		add_path(rel, path);
	}
}

/* Is a routed path the cheapest, in any order or in that of the query? */
static bool
is_routed_best(PlannerInfo *root, RelOptInfo *rel)
{
	Path *sorted = get_cheapest_fractional_path_for_pathkeys(
		rel->pathlist, root->query_pathkeys, NULL,
		root->tuple_fraction >= 1 ? root->tuple_fraction / rel->rows :
									root->tuple_fraction);

	return IsA(linitial(rel->pathlist), CustomPath) ||
		   (sorted != NULL && IsA(sorted, CustomPath));
}

/*
 * What a routed path may cost to beat reading the one partition that the query
 * names.  The cost of a generic plan includes the partitions that it will
 * prune.  And core counts two random pages for each B-tree, which we do not.
 */
static Cost
cost_to_beat(const RelOptInfo *rel)
{
	const Path *cheapest = linitial(rel->pathlist);

	return cheapest->total_cost / Max(bms_num_members(rel->live_parts), 1) -
		   4 * random_page_cost;
}

static void
plan_exposed(PlannerInfo *root, RelOptInfo *rel, const GiTable *table)
{
	List *paths;
	ListCell *cell;
	Cost most;

	if (IS_DUMMY_REL(rel))
		return;
	most = gi_names_partition(rel, table) ? cost_to_beat(rel) : DBL_MAX;
	if (most <= 0)
		return;

	paths = routed_paths(root, rel, table);
	foreach (cell, paths)
		if (((Path *) lfirst(cell))->total_cost > most)
			paths = foreach_delete_current(paths, cell);
	foreach (cell, paths)
	{
		Path *path = lfirst(cell);

		path->rows = Min(path->rows, rel->rows);
		add_path(rel, path);
	}

	/*
	 * If a partitioned table is all that a query reads, core throws its paths
	 * away and makes new ones from those of the partitions.
	 */
	if (paths != NIL && bms_equal(root->all_baserels, rel->relids) &&
		is_routed_best(root, rel))
		rel->nparts = 0;
}

void
gi_add_routed_paths(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *rte)
{
	GiTable *table;

	if (gi_rel_is_hidden(rel))
	{
		table = gi_table_of(rte->relid);
		if (table == NULL)
			elog(ERROR, "table %u has lost its global indexes", rte->relid);
		if (!relation_excluded_by_constraints(root, rel, rte))
			plan_hidden(root, rel, table);
	}
	else if ((table = table_to_read(root, rel, false)) != NULL)
		plan_exposed(root, rel, table);
}

/* Does a query, or one within it, read an indexed table? */
static bool
reads_indexed_table(Node *node, void *context)
{
	Query *query = (Query *) node;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, reads_indexed_table, context);

	foreach (cell, query->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_SUBQUERY ?
				reads_indexed_table((Node *) rte->subquery, context) :
				foreach_current_index(cell) + 1 != query->resultRelation &&
					indexed_root(rte) != NULL)
			return true;
	}
	return (query->hasSubLinks || query->cteList != NIL) &&
		   query_tree_walker(query, reads_indexed_table, context,
							 QTW_IGNORE_RT_SUBQUERIES);
}

/* The queries of a STABLE function run under their caller's snapshot */
static bool
may_query_with_caller(Oid function, void *context)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool result;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	form = (Form_pg_proc) GETSTRUCT(tuple);
	result = function >= FirstNormalObjectId &&
			 form->provolatile == PROVOLATILE_STABLE &&
			 form->prolang != INTERNALlanguageId &&
			 form->prolang != ClanguageId;
	ReleaseSysCache(tuple);
	return result;
}

static bool
lends_snapshot(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, lends_snapshot, context, 0);
	return check_functions_in_node(node, may_query_with_caller, context) ||
		   expression_tree_walker(node, lends_snapshot, context);
}

PlannedStmt *
gi_plan_reads(Query *query, const char *text, int options,
			  ParamListInfo params, planner_hook_type next_planner)
{
	Attempt *outer = innermost_attempt;
	Attempt this = {
		.query = query, .options = options, .forced_index = index_to_force};
	PlannedStmt *volatile stmt = NULL;

	/* The functions that the statement calls plan their own as they like */
	index_to_force = InvalidOid;

	/* A cursor needs its positions also if inlining brings the table in. */
	if (!gi_enable_routing || !gi_catalog_exists() ||
		((options & CURSOR_OPT_FAST_PLAN) == 0 &&
		 !reads_indexed_table((Node *) query, NULL)))
		return next_planner(query, text, options, params);

	this.mark = gi_planner_mark(params);
	innermost_attempt = &this;

	PG_TRY();
	{
		int nexposed;

		/* The planner scribbles on its input */
		do
		{
			nexposed = list_length(this.exposed);
			stmt = next_planner(copyObject(query), text, options, this.mark);
		} while (list_length(this.exposed) > nexposed);
	}
	PG_FINALLY();
	{
		innermost_attempt = outer;
	}
	PG_END_TRY();

	if (!gi_plan_is_self_contained(stmt) &&
		!lends_snapshot((Node *) query, NULL))
		gi_plan_set_self_contained(stmt);
	if ((options & CURSOR_OPT_FAST_PLAN) != 0)
		stmt->planTree = gi_position_attach(stmt->planTree, stmt->rtable,
											gi_plan_position_param);

	return stmt;
}
