/*
 * write.c
 *	  Choosing the plan of a statement that writes or locks rows as it starts.
 *
 * Only PostgreSQL's own plans push an UPDATE down to a shard and follow
 * concurrent updates, and they open every partition that they name.  Which
 * partitions are needed depends on the entries, and so on the snapshot.
 *
 * So where the keys are known beforehand, a statement is first planned with no
 * partition at all, and the result is a stand-in that can be cached and
 * described.  When the executor starts on it, the entries are read, and a plan
 * for just their partitions takes its place.  A prepared statement keeps those.
 *
 * Keys that only the running plan has are looked up then, in a plan that has
 * all partitions but leaves most of them idle.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "exec/move.h"
#include "plan/arbiter.h"
#include "plan/plan.h"
#include "plan/write.h"
#include "route/fresh.h"
#include "route/route.h"
#include "rows/rows.h"

/* What a look at all levels of a query has found */
typedef struct Survey
{
	bool locks_rows;
	bool indexed;
} Survey;

/* What a stand-in holds */
enum
{
	STORED_QUERY,
	STORED_OPTIONS,
	STORED_IS_BOUND, /* it was planned for the values of its parameters */
	STORED_LOOKUPS,
	STORED_SHARD_KEY /* if there are none */
};

/* Planning for one partition costs about as much as starting so many */
#define IDLE_PARTITIONS 16

/* The innermost one.  Runs of the planner that lack its mark are not its own. */
static GiPlanning *current_planning;

static bool
survey_query(Node *node, void *context)
{
	Survey *survey = context;
	Query *query = (Query *) node;
	bool nested;
	ListCell *cell;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, survey_query, context);

	if (query->commandType == CMD_UPDATE || query->commandType == CMD_DELETE ||
		query->commandType == CMD_MERGE || query->rowMarks != NIL)
		survey->locks_rows = true;

	nested = query->hasSubLinks || query->cteList != NIL;
	foreach (cell, query->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_SUBQUERY)
			nested = true;
		else if (rte->rtekind == RTE_RELATION && !survey->indexed &&
				 rte->relkind == RELKIND_PARTITIONED_TABLE)
			survey->indexed = gi_table_of(rte->relid) != NULL;
	}
	return (survey->locks_rows && survey->indexed) ||
		   (nested && query_tree_walker(query, survey_query, context, 0));
}

static bool
may_be_routed(Query *query)
{
	Survey survey = {0};

	return gi_enable_routing && survey_query((Node *) query, &survey);
}

static bool
is_current(ParamListInfo params)
{
	return current_planning != NULL && current_planning->mark == params;
}

GiMarkedTable *
gi_marked_table(const PlannerInfo *root, const RelOptInfo *rel)
{
	ListCell *cell;

	foreach (cell, is_current(root->glob->boundParams) ?
					   current_planning->tables :
					   NIL)
		if (((GiMarkedTable *) lfirst(cell))->rel == rel)
			return lfirst(cell);
	return NULL;
}

/* Contact a shard only once there is a row to change there */
static void
defer_shards(PlannedStmt *stmt)
{
	ListCell *cell;

	foreach (cell, lappend(list_copy(stmt->subplans), stmt->planTree))
	{
		ModifyTable *plan = lfirst(cell);

		if (plan == NULL || !IsA(plan, ModifyTable) ||
			(plan->operation != CMD_UPDATE && plan->operation != CMD_DELETE) ||
			plan->rootRelation == 0 ||
			gi_table_of(rt_fetch(plan->rootRelation, stmt->rtable)->relid) ==
				NULL)
			continue;
		for (int i = 0; i < list_length(plan->resultRelations); i++)
			gi_modify_defer(plan, i);
	}
}

/* With no next_planner, this goes through all the planner's hooks again */
static PlannedStmt *
run_planner(GiPlanning *planning, Query *query, const char *text, int options,
			planner_hook_type next_planner)
{
	GiPlanning *outer = current_planning;
	PlannedStmt *stmt;

	current_planning = planning;
	PG_TRY();
	{
		stmt = next_planner != NULL ?
				   gi_plan_conflicts(query, text, options, planning->mark,
									 next_planner) :
				   planner(query, text, options, planning->mark);
	}
	PG_FINALLY();
	{
		current_planning = outer;
	}
	PG_END_TRY();

	if (planning->tables != NIL)
		defer_shards(stmt);
	return stmt;
}

PlannedStmt *
gi_plan_writes(Query *query, const char *text, int options,
			   ParamListInfo params, planner_hook_type next_planner)
{
	GiPlanning trial = {.is_trial = true};
	List *lookups = NIL;
	PlannedStmt *stmt;
	Query *original;
	ListCell *cell;

	if (is_current(params) || !may_be_routed(query))
		return gi_plan_conflicts(query, text, options, params, next_planner);

	original = copyObject(query);
	trial.mark = gi_planner_mark(params);
	stmt = run_planner(&trial, query, text, options, next_planner);

	foreach (cell, trial.tables)
	{
		const GiMarkedTable *use = lfirst(cell);

		if (use->lookup != NIL)
			lookups = list_append_unique(lookups, use->lookup);
		else if (trial.shard_key == NIL)
			continue;

		/* The plans that it has kept are thrown away with it */
		for (int i = 0; i < use->table->npartitions; i++)
			stmt->relationOids = lappend_oid(stmt->relationOids,
											 use->table->partitions[i].relid);
	}

	/* It costs nothing, so the plan cache soon settles on a generic one */
	if (lookups != NIL || trial.shard_key != NIL)
		stmt->planTree = gi_stand_in(
			stmt->planTree, list_make5(original, makeInteger(options),
									   makeBoolean(trial.mark->numParams > 0),
									   lookups, trial.shard_key));
	return stmt;
}

void
gi_narrow_partitions(PlannerInfo *root, RelOptInfo *rel)
{
	if (is_current(root->glob->boundParams))
		gi_narrow(current_planning, root, rel);
}

static bool
is_instrumented(const QueryDesc *query, int eflags)
{
	return query->instrument_options != 0 ||
		   (eflags & EXEC_FLAG_EXPLAIN_ONLY) != 0;
}

static List *
find_targets(QueryDesc *query, int eflags, List *lookups)
{
	ExprContext *econtext = NULL;
	List *found = NIL;
	ListCell *cell;

	/* No entry is read for somebody who may not run the statement */
	gi_check_permissions(query->plannedstmt);

	if ((eflags & EXEC_FLAG_EXPLAIN_GENERIC) == 0)
	{
		econtext = CreateStandaloneExprContext();
		econtext->ecxt_param_list_info = query->params;
	}
	foreach (cell, lookups)
		found =
			lappend(found, gi_targets_find(lfirst(cell), GetUserId(), econtext,
										   NIL, query->snapshot,
										   is_instrumented(query, eflags) &&
											   gi_explaining));
	return found;
}

/*
 * A statement that recurs has a plan for each partition, and one for all. Only
 * that one can still prune by the parameters, which may spare it from a shard
 * that is down.
 */
static GiChoice *
choose_partitions(const GiTargets *targets, bool recurs, bool may_prune)
{
	const GiTable *table = targets->table;
	GiChoice *choice = palloc0(sizeof(GiChoice));

	choice->lookup = targets->lookup;
	choice->all = table == NULL || targets->nasked == table->npartitions ||
				  (may_prune && targets->nwhole > 0) ||
				  (recurs && targets->nasked > 1 &&
				   targets->nasked * IDLE_PARTITIONS >= table->npartitions);

	for (int i = 0; !choice->all && i < table->npartitions; i++)
		if (targets->partitions[i].whole ||
			targets->partitions[i].entries != NIL)
			choice->relids =
				lappend_oid(choice->relids, table->partitions[i].relid);
	return choice;
}

static PlannedStmt *
plan_again(const QueryDesc *query, List *stored, GiPlanning *planning,
		   ParamListInfo values)
{
	planning->mark = gi_planner_mark(values);
	return run_planner(
		planning, copyObject(list_nth_node(Query, stored, STORED_QUERY)),
		query->sourceText, intVal(list_nth(stored, STORED_OPTIONS)), NULL);
}

static PlannedStmt *
plan_for_shard_key(const QueryDesc *query, List *stored)
{
	GiPlanCache *cache = gi_cache_of(query->plannedstmt->planTree);
	int npartitions;
	Oid relid = gi_shard_key_partition(list_nth(stored, STORED_SHARD_KEY),
									   query->params, &npartitions);
	List *key = list_make1_oid(relid);
	PlannedStmt *stmt = NULL;
	List *params;

	if (cache != NULL && OidIsValid(relid) &&
		(stmt = gi_cache_find(cache, key, &params)) == NULL)
	{
		stmt =
			plan_again(query, stored, &(GiPlanning){.partition = relid}, NULL);
		gi_cache_add(cache, key, stmt, NIL, npartitions);
	}
	if (stmt != NULL && gi_shard_runs_all(stmt))
		return stmt;
	return plan_again(query, stored, &(GiPlanning){0}, query->params);
}

/* "params" gets pairs: a parameter, and the position of the targets for it */
static PlannedStmt *
plan_for_targets(const QueryDesc *query, List *stored, List *found,
				 List **params)
{
	int options = intVal(list_nth(stored, STORED_OPTIONS));
	bool is_bound = boolVal(list_nth(stored, STORED_IS_BOUND));
	GiPlanCache *cache =
		is_bound ? NULL : gi_cache_of(query->plannedstmt->planTree);
	GiPlanning planning = {.cursor = (options & CURSOR_OPT_FAST_PLAN) != 0};
	bool may_keep = cache != NULL;
	int most = 0;
	List *key;
	PlannedStmt *stmt;
	ListCell *cell;

	/* A plan that was made while no index could be used would never use one */
	key = list_make1_oid(gi_enable_routing && !IsolationIsSerializable());
	foreach (cell, found)
	{
		const GiTargets *targets = lfirst(cell);
		GiChoice *choice = choose_partitions(
			targets, cache != NULL, !is_bound && query->params != NULL);

		planning.choices = lappend(planning.choices, choice);
		may_keep &= list_length(choice->relids) <= 1;
		key = lappend_oid(
			lappend_oid(key, choice->all),
			choice->relids != NIL ? linitial_oid(choice->relids) : InvalidOid);
		most += targets->table != NULL ? targets->table->npartitions + 2 : 0;
	}
	if (may_keep && (stmt = gi_cache_find(cache, key, params)) != NULL)
		return stmt;

	stmt =
		plan_again(query, stored, &planning, is_bound ? query->params : NULL);
	foreach (cell, planning.tables)
	{
		const GiMarkedTable *use = lfirst(cell);

		if (use->choice >= 0)
			*params =
				lappend_int(lappend_int(*params, use->param), use->choice);
	}
	if (may_keep)
		gi_cache_add(cache, key, stmt, *params, most);
	return stmt;
}

static bool
has_rewritten_partition(const PlannedStmt *stmt, Snapshot snapshot)
{
	ListCell *cell;

	foreach (cell, stmt->rtable)
	{
		const RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION && rte->relkind == RELKIND_RELATION &&
			gi_is_rewritten(rte->relid, snapshot))
			return true;
	}
	return false;
}

/*
 * Read the entries, and make the plan, which locks their partitions.  If the
 * snapshot is of no use by then, the statement gets one from after the locks,
 * as any other has.  Its caller has pushed the old one for it alone.
 */
static List *
route(QueryDesc *query, int eflags, List *stored, List **params)
{
	for (;;)
	{
		List *found =
			find_targets(query, eflags, list_nth(stored, STORED_LOOKUPS));
		PlannedStmt *stmt = plan_for_targets(query, stored, found, params);

		if (!has_rewritten_partition(stmt, query->snapshot))
		{
			query->plannedstmt = stmt;
			return found;
		}
		*params = NIL;
		query->snapshot = gi_fresh_snapshot(query->snapshot);
		PopActiveSnapshot();
		PushActiveSnapshot(query->snapshot);
	}
}

static void
start_node(ModifyTableState *modify)
{
	gi_move_start(modify);
	gi_modify_start(modify);
}

static void
start_modifying(QueryDesc *query)
{
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	ListCell *cell;

	if (IsA(query->planstate, ModifyTableState) &&
		((ModifyTableState *) query->planstate)->canSetTag)
		start_node((ModifyTableState *) query->planstate);
	foreach (cell, query->estate->es_auxmodifytables)
		start_node(lfirst(cell));
	MemoryContextSwitchTo(caller);

	if (query->operation == CMD_INSERT || query->plannedstmt->hasModifyingCTE)
		gi_conflict_start(query);
}

void
gi_start_writes(QueryDesc *query, int eflags,
				ExecutorStart_hook_type next_executor_start)
{
	List *stored = gi_stand_in_contents(query->plannedstmt->planTree);
	MemoryContext context = NULL;
	List *found = NIL;
	List *params = NIL;

	if (stored != NIL)
	{
		MemoryContext caller = CurrentMemoryContext;

		context = AllocSetContextCreate(caller, "global_index targets",
										ALLOCSET_DEFAULT_SIZES);
		MemoryContextSwitchTo(context);
		if (list_nth(stored, STORED_SHARD_KEY) != NIL)
			query->plannedstmt = plan_for_shard_key(query, stored);
		else
			found = route(query, eflags, stored, &params);
		MemoryContextSwitchTo(caller);
	}

	next_executor_start(query, eflags);

	/* The caller's context may outlive any number of executions */
	if (context != NULL)
		MemoryContextSetParent(context, query->estate->es_query_cxt);
	for (int i = 0; i < list_length(params); i += 2)
		query->estate->es_param_exec_vals[list_nth_int(params, i)].value =
			PointerGetDatum(list_nth(found, list_nth_int(params, i + 1)));

	if (query->plannedstmt->resultRelations != NIL)
		start_modifying(query);
	if (found != NIL && is_instrumented(query, eflags))
		gi_report_targets(query, found);
}
