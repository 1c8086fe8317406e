/*
 * overtaken.c
 *	  Starting a scan over when a partition has been rewritten under it.
 *
 * See rows/rewritten.c.  A new snapshot will do as well as the old one, if
 * nothing else in the statement has read with that.  Otherwise it has to fail.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "exec/scan.h"
#include "route/fresh.h"
#include "rows/rows.h"
#include "tricks/foreign_scan.h"

/* The child of a node that has only one */
static const Plan *
only_child(const Plan *plan)
{
	List *children = IsA(plan, CustomScan) ?
						 ((const CustomScan *) plan)->custom_plans :
						 NIL;

	if (list_length(children) == 1)
		return linitial(children);
	return plan->righttree == NULL ? plan->lefttree : NULL;
}

static bool
may_start_over(const GiScan *scan)
{
	const EState *estate = scan->base.ss.ps.state;
	const PlannedStmt *stmt = estate->es_plannedstmt;
	const Plan *plan = stmt->planTree;

	while (plan != NULL && plan != scan->base.ss.ps.plan)
		plan = only_child(plan);
	return plan != NULL && !scan->has_run && scan->history == NULL &&
		   stmt->commandType == CMD_SELECT && stmt->subplans == NIL &&
		   gi_plan_is_self_contained(stmt) &&
		   gi_may_see_anew(estate, estate->es_snapshot) &&
		   !gi_is_cursor(estate);
}

bool
gi_scan_lock_partition(GiScan *scan, const GiPartition *partition)
{
	Snapshot snapshot = scan->base.ss.ps.state->es_snapshot;

	LockRelationOid(partition->relid, AccessShareLock);
	if (!gi_is_rewritten(partition->relid, snapshot))
		return true;
	if (!may_start_over(scan))
		gi_refuse_if_rewritten(partition->relid, snapshot);
	scan->is_overtaken = true;
	return false;
}

void
gi_scan_start_over(GiScan *scan)
{
	EState *estate = scan->base.ss.ps.state;

	gi_scan_finish(scan);
	gi_stashes_drop(scan);
	scan->is_overtaken = false;
	estate->es_snapshot = gi_fresh_snapshot(estate->es_snapshot);
}
