/*
 * foreign_scan.c
 *	  Tricks for running a scan of postgres_fdw late, or in its place.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/syscache.h"

#include "compat.h"
#include "tricks/foreign_scan.h"
#include "tricks/wrapper.h"

#define NO_CACHE (-1)

/* After an error, the abort restores the user */
void
gi_foreign_scan_begin(ForeignScanState *node, int eflags, Oid roleid)
{
	MemoryContext caller =
		MemoryContextSwitchTo(node->ss.ps.state->es_query_cxt);
	Oid user;
	int context;

	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(roleid, context | SECURITY_LOCAL_USERID_CHANGE);
	gi_postgres_fdw.BeginForeignScan(node, eflags);
	SetUserIdAndSecContext(user, context);
	MemoryContextSwitchTo(caller);
}

PlanState *
gi_node_init_as(Plan *plan, EState *estate, int eflags, Oid roleid)
{
	PlanState *node;
	Oid user;
	int context;

	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(roleid, context | SECURITY_LOCAL_USERID_CHANGE);
	node = ExecInitNode(plan, estate, eflags);
	SetUserIdAndSecContext(user, context);
	return node;
}

/* From PostgreSQL 16 on, the scan's relids include its outer joins */
const RangeTblEntry *
gi_scanned_relation(const ForeignScanState *node)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;

	for (int i = -1; (i = bms_next_member(plan->fs_relids, i)) >= 0;)
	{
		const RangeTblEntry *rte = exec_rt_fetch(i, node->ss.ps.state);

		if (rte->rtekind == RTE_RELATION)
			return rte;
	}
	elog(ERROR, "foreign scan reads no table");
}

Oid
gi_scanning_role(const ForeignScanState *node)
{
	return gi_foreign_scan_user((ForeignScan *) node->ss.ps.plan,
								gi_scanned_relation(node));
}

GiForeignQuery
gi_foreign_query(const ForeignScan *plan)
{
	return (GiForeignQuery){strVal(linitial(plan->fdw_private)),
							lsecond(plan->fdw_private),
							intVal(lthird(plan->fdw_private))};
}

void
gi_plan_set_self_contained(PlannedStmt *stmt)
{
	PlanInvalItem *mark = makeNode(PlanInvalItem);

	mark->cacheId = NO_CACHE;
	stmt->invalItems = lappend(stmt->invalItems, mark);
}

bool
gi_plan_is_self_contained(const PlannedStmt *stmt)
{
	bool calls_any = false;
	ListCell *cell;

	foreach (cell, stmt->invalItems)
	{
		const PlanInvalItem *item = lfirst(cell);

		if (item->cacheId == NO_CACHE)
			return true;
		calls_any |= item->cacheId == PROCOID;
	}
	return !calls_any;
}
