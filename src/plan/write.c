/*
 * write.c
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
#include "utils/memutils.h"

#include "plan/arbiter.h"
#include "plan/plan.h"
#include "plan/write.h"

/* What a look at all levels of a query has found */
typedef struct Survey
{
	bool locks_rows;
	bool indexed;
} Survey;

bool gi_explaining;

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
	return stmt;
}

PlannedStmt *
gi_plan_writes(Query *query, const char *text, int options,
			   ParamListInfo params, planner_hook_type next_planner)
{
	GiPlanning trial = {0};
	PlannedStmt *stmt;
	Query *original;

	if (is_current(params) || !may_be_routed(query))
		return gi_plan_conflicts(query, text, options, params, next_planner);

	original = copyObject(query);
	trial.mark = gi_planner_mark(params);
	stmt = run_planner(&trial, query, text, options, next_planner);

	/* It costs nothing, so the plan cache soon settles on a generic one */
	if (trial.probes != NIL)
		stmt->planTree = gi_stand_in(
			stmt->planTree, list_make2(original, makeInteger(options)));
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
plan_for_execution(QueryDesc *query, int eflags, List *stored)
{
	Query *original = copyObject(linitial_node(Query, stored));
	int options = intVal(lsecond(stored));
	GiPlanning planning = {
		.mark = gi_planner_mark(query->params),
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
	List *stored = gi_stand_in_contents(query->plannedstmt->planTree);
	MemoryContext plan_context = NULL;
	List *probes = NIL;

	if (stored != NIL)
	{
		MemoryContext caller = CurrentMemoryContext;

		plan_context = AllocSetContextCreate(caller, "global_index plan",
											 ALLOCSET_DEFAULT_SIZES);
		MemoryContextSwitchTo(plan_context);
		probes = plan_for_execution(query, eflags, stored);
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
