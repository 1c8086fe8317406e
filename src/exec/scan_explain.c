/*
 * scan_explain.c
 *	  What EXPLAIN shows of a routed scan.
 */
#include "postgres.h"

#include "commands/explain.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "exec/scan.h"

static void
explain_conditions(GiScan *scan, List *ancestors, ExplainState *es)
{
	List *quals = gi_scan_quals(scan, scan->plan.index_quals);
	List *context = set_deparse_context_plan(es->deparse_cxt,
											 scan->base.ss.ps.plan, ancestors);

	if (quals != NIL)
		ExplainPropertyText(
			"Index Cond",
			deparse_expression((Node *) make_ands_explicit(quals), context,
							   es->verbose, false),
			es);
}

static void
explain_report(const GiScanReport *report, ExplainState *es)
{
	List *reasons = NIL;
	ListCell *cell;

	ExplainPropertyInteger("Partitions Asked", NULL, report->asked, es);
	ExplainPropertyInteger("Partitions Skipped", NULL, report->skipped, es);
	ExplainPropertyInteger("Rows Fetched", NULL, report->fetched, es);

	foreach (cell, report->reasons)
		reasons = lappend(reasons, strVal(lfirst(cell)));
	if (reasons != NIL)
		ExplainPropertyList("Asked Directly", reasons, es);
	if (report->lag >= 0)
		ExplainPropertyFloat("Lag", "ms", (double) report->lag / 1000, 1, es);
}

void
gi_scan_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	GiScan *scan = (GiScan *) node;
	char *name = get_rel_name(scan->plan.index);

	if (name != NULL)
		ExplainPropertyText("Index", name, es);
	explain_conditions(scan, ancestors, es);
	if (scan->plan.sort_exprs != NIL)
		ExplainPropertyText("Direction",
							scan->plan.backward ? "backward" : "forward", es);
	if (scan->plan.covering || es->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyBool("Covering", scan->plan.covering, es);

	if (es->analyze && scan->report != NULL)
	{
		gi_scan_finish(scan);
		explain_report(scan->report, es);
	}
}
