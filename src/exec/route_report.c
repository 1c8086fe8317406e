/*
 * route_report.c
 *	  Showing in EXPLAIN which index chose a statement's partitions.
 *
 * The choice is over before the plan exists, so no node of the plan knows of
 * it.  A statement that is being explained gets one more node on top for each
 * lookup, which hands rows on untouched.
 */
#include "postgres.h"

#include "commands/explain.h"
#include "executor/executor.h"
#include "utils/lsyscache.h"

#include "exec/exec.h"
#include "tricks/tricks.h"

typedef struct ReportState
{
	CustomScanState base;
	const GiTargets *targets;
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

void
gi_explain_lookup(List *lookup, ExplainState *es)
{
	List *names = NIL;
	ListCell *cell;

	for_each_from (cell, lookup, 1)
	{
		char *name =
			get_rel_name(linitial_oid(list_nth(lfirst(cell), GI_ARM_INDEX)));

		if (name != NULL)
			names = lappend(names, name);
	}
	if (list_length(names) == 1)
		ExplainPropertyText("Index", linitial(names), es);
	else
		ExplainPropertyList("Indexes", names, es);
}

static void
report_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	const GiTargets *targets = ((ReportState *) node)->targets;
	const GiTable *table = targets->table;
	List *reasons = NIL;

	gi_explain_lookup(targets->lookup, es);
	if (targets->concealed)
		ExplainPropertyBool("Route Concealed", true, es);
	if (!es->analyze || targets->concealed || table == NULL)
		return;
	ExplainPropertyInteger("Partitions Asked", NULL, targets->nasked, es);
	ExplainPropertyInteger("Partitions Skipped", NULL,
						   table->npartitions - targets->nasked, es);

	for (int i = 0; i < table->npartitions; i++)
		if (targets->partitions[i].reason != NULL)
			reasons =
				lappend(reasons, psprintf("%s (%s)", table->partitions[i].name,
										  targets->partitions[i].reason));
	if (reasons != NIL)
		ExplainPropertyList("Asked Directly", reasons, es);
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
gi_report_targets(QueryDesc *query, List *targets)
{
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	ListCell *cell;

	foreach (cell, targets)
	{
		CustomScan *node = makeNode(CustomScan);
		PlanState *below = query->planstate;

		node->methods = &plan_methods;
		outerPlan(node) = below->plan;
		gi_plan_pass_on(&node->scan.plan, below->plan);
		node->scan.plan.targetlist = NIL;
		query->planstate = ExecInitNode(&node->scan.plan, below->state, 0);
		outerPlanState(query->planstate) = below;
		((ReportState *) query->planstate)->targets = lfirst(cell);
	}
	MemoryContextSwitchTo(caller);
}
