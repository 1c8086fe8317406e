/*
 * modify.c
 *	  Planning a statement that writes or locks rows each time it runs.
 *
 * Only PostgreSQL's own plans push an UPDATE down to a shard and follow
 * concurrent updates, and they open every partition that they name.  Which
 * partitions are needed depends on the entries, and so on the snapshot.
 *
 * So a statement that an index can route is planned twice.  The first time it
 * gets no partition at all, and the result is a stand-in that can be cached
 * and described.  When the executor starts on the stand-in, the entries are
 * read, and the statement is planned for just the partitions that they name.
 * A prepared statement by shard key pays the same, as it gets custom plans.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/plancat.h"
#include "utils/memutils.h"

#include "modify/internal.h"
#include "modify/modify.h"

/* What a look at all levels of a query has found */
typedef struct Survey
{
	bool locks_rows;
	bool indexed;
} Survey;

bool gi_explaining;

/* The innermost one.  Runs of the planner that lack its mark are not its own. */
static GiPlanning *current_planning;

static Node *
stand_in_create_state(CustomScan *plan)
{
	elog(ERROR, "a statement routed by a global index was not planned");
}

static const CustomScanMethods stand_in_methods = {
	.CustomName = "Global Index Stand-in",
	.CreateCustomScanState = stand_in_create_state,
};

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
		query->rowMarks != NIL)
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

static PlannedStmt *
plan_with_arbiters(Query *query, const char *text, int options,
				   ParamListInfo params, planner_hook_type next_planner)
{
	List *inserts = gi_arbiters_extract(query, params);
	PlannedStmt *stmt = next_planner(query, text, options, params);

	if (inserts != NIL)
		gi_arbiters_attach(stmt, inserts);
	return stmt;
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
				   plan_with_arbiters(query, text, options, planning->mark,
									  next_planner) :
				   planner(query, text, options, planning->mark);
	}
	PG_FINALLY();
	{
		current_planning = outer;
	}
	PG_END_TRY();
	return stmt;
}

/* It costs nothing, so the plan cache soon settles on a generic one */
static Plan *
make_stand_in(const Plan *plan, Query *query, int options)
{
	CustomScan *stand_in = makeNode(CustomScan);

	stand_in->methods = &stand_in_methods;
	stand_in->custom_private = list_make2(query, makeInteger(options));
	stand_in->scan.plan.targetlist = plan->targetlist;
	return &stand_in->scan.plan;
}

PlannedStmt *
gi_plan_writes(Query *query, const char *text, int options,
			   ParamListInfo params, planner_hook_type next_planner)
{
	GiPlanning trial = {0};
	PlannedStmt *stmt;
	Query *original;

	if (is_current(params) || !may_be_routed(query))
		return plan_with_arbiters(query, text, options, params, next_planner);

	original = copyObject(query);
	trial.mark = gi_planning_mark(params);
	stmt = run_planner(&trial, query, text, options, next_planner);
	if (trial.probes != NIL)
		stmt->planTree = make_stand_in(stmt->planTree, original, options);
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

/* Replace the stand-in, and return the probes that the new plan rests on */
static List *
plan_for_execution(QueryDesc *query, int eflags)
{
	List *stored =
		((CustomScan *) query->plannedstmt->planTree)->custom_private;
	Query *original = copyObject(linitial_node(Query, stored));
	int options = intVal(lsecond(stored));
	GiPlanning planning = {
		.mark = gi_planning_mark(query->params),
		.execution = query,
		.generic = (eflags & EXEC_FLAG_EXPLAIN_GENERIC) != 0,
		.explained = is_instrumented(query, eflags) && gi_explaining,
		.cursor = (options & CURSOR_OPT_FAST_PLAN) != 0,
	};

	/* No entry is read for somebody who may not run the statement */
	gi_check_permissions(query->plannedstmt);

	query->plannedstmt =
		run_planner(&planning, original, query->sourceText, options, NULL);
	return planning.probes;
}

void
gi_start_writes(QueryDesc *query, int eflags,
				ExecutorStart_hook_type next_executor_start)
{
	Plan *top = query->plannedstmt->planTree;
	MemoryContext plan_context = NULL;
	List *probes = NIL;

	if (IsA(top, CustomScan) &&
		((CustomScan *) top)->methods == &stand_in_methods)
	{
		MemoryContext caller = CurrentMemoryContext;

		plan_context = AllocSetContextCreate(caller, "global_index plan",
											 ALLOCSET_DEFAULT_SIZES);
		MemoryContextSwitchTo(plan_context);
		probes = plan_for_execution(query, eflags);
		MemoryContextSwitchTo(caller);
	}

	next_executor_start(query, eflags);

	/* The caller's context may outlive any number of executions */
	if (plan_context != NULL)
		MemoryContextSetParent(plan_context, query->estate->es_query_cxt);
	if (query->operation == CMD_INSERT || query->plannedstmt->hasModifyingCTE)
		gi_conflict_start(query);
	if (probes != NIL && is_instrumented(query, eflags))
		gi_report_probes(query, probes);
}
