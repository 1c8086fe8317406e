/*
 * route_report.c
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

#include "exec/exec.h"
#include "tricks/tricks.h"

typedef struct ReportState
{
	CustomScanState base;
	const GiTableProbe *probe;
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
	const GiTableProbe *probe = ((ReportState *) node)->probe;

	ExplainPropertyText("Index", probe->index_name, es);
	if (probe->concealed)
		ExplainPropertyBool("Route Concealed", true, es);
	if (!es->analyze || probe->concealed)
		return;
	ExplainPropertyInteger("Partitions Asked", NULL, probe->nasked, es);
	ExplainPropertyInteger("Partitions Skipped", NULL,
						   probe->npartitions - probe->nasked, es);
	if (probe->distrust != NIL)
		ExplainPropertyList("Asked Directly", probe->distrust, es);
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
	return gi_node_state(sizeof(ReportState), &exec_methods);
}

static const CustomScanMethods plan_methods = {
	.CustomName = "Global Index Route",
	.CreateCustomScanState = report_create_state,
};

void
gi_report_probes(QueryDesc *query, List *probes)
{
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	ListCell *cell;

	foreach (cell, probes)
	{
		CustomScan *node = makeNode(CustomScan);
		PlanState *below = query->planstate;

		node->methods = &plan_methods;
		outerPlan(node) = below->plan;
		gi_plan_pass_on(&node->scan.plan, below->plan);
		node->scan.plan.targetlist = NIL;
		query->planstate = ExecInitNode(&node->scan.plan, below->state, 0);
		outerPlanState(query->planstate) = below;
		((ReportState *) query->planstate)->probe = lfirst(cell);
	}
	MemoryContextSwitchTo(caller);
}
