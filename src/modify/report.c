/*
 * report.c
 *	  Showing in EXPLAIN which index chose a statement's partitions.
 *
 * The choice is over before the plan exists, so no node of the plan knows of
 * it.  A statement that is being explained gets one more node on top for each
 * probe, which hands rows on untouched.
 */
#include "postgres.h"

#include "commands/explain.h"
#include "executor/executor.h"
#include "tcop/utility.h"

#include "modify/internal.h"

/* A copy, as a cursor's plan can outlast the catalog's structures */
typedef struct ReportState
{
	CustomScanState base;
	char *index_name;
	bool concealed;
	int nasked;
	int nskipped;
	List *distrust;
} ReportState;

static void
report_begin(CustomScanState *node, EState *estate, int eflags)
{
	/* The node below has been started already */
}

static TupleTableSlot *
report_exec(CustomScanState *node)
{
	return ExecProcNode(outerPlanState(node));
}

static void
report_rescan(CustomScanState *node)
{
	ExecReScan(outerPlanState(node));
}

static void
report_end(CustomScanState *node)
{
	ExecEndNode(outerPlanState(node));
}

static void
report_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	ReportState *state = (ReportState *) node;

	ExplainPropertyText("Index", state->index_name, es);
	if (state->concealed)
		ExplainPropertyBool("Route Concealed", true, es);
	if (!es->analyze || state->concealed)
		return;
	ExplainPropertyInteger("Partitions Asked", NULL, state->nasked, es);
	ExplainPropertyInteger("Partitions Skipped", NULL, state->nskipped, es);
	if (state->distrust != NIL)
		ExplainPropertyList("Asked Directly", state->distrust, es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = "Global Index Route",
	.BeginCustomScan = report_begin,
	.ExecCustomScan = report_exec,
	.ReScanCustomScan = report_rescan,
	.EndCustomScan = report_end,
	.ExplainCustomScan = report_explain,
};

static Node *
report_create_state(CustomScan *plan)
{
	ReportState *state = palloc0(sizeof(ReportState));

	NodeSetTag(state, T_CustomScanState);
	state->base.methods = &exec_methods;
	return (Node *) state;
}

static const CustomScanMethods plan_methods = {
	.CustomName = "Global Index Route",
	.CreateCustomScanState = report_create_state,
};

static PlanState *
start_report(PlanState *below, const GiTableProbe *probe)
{
	Plan *plan = (Plan *) makeNode(CustomScan);
	ReportState *state;

	((CustomScan *) plan)->methods = &plan_methods;
	outerPlan(plan) = below->plan;
	plan->startup_cost = below->plan->startup_cost;
	plan->total_cost = below->plan->total_cost;
	plan->plan_rows = below->plan->plan_rows;
	plan->plan_width = below->plan->plan_width;

	state = (ReportState *) ExecInitNode(plan, below->state, 0);
	outerPlanState(state) = below;
	state->index_name = pstrdup(probe->index->name);
	state->concealed = probe->concealed;
	state->nasked = probe->nasked;
	state->nskipped = probe->index->table->npartitions - probe->nasked;
	state->distrust = probe->distrust;
	return &state->base.ss.ps;
}

void
gi_report_probes(QueryDesc *query, List *probes)
{
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	ListCell *cell;

	foreach (cell, probes)
		query->planstate = start_report(query->planstate, lfirst(cell));
	MemoryContextSwitchTo(caller);
}
