/*
 * overtaken.c
 *	  Commands that change the partitions of a table while it is being scanned.
 *
 * They need not wait, since the scan locks only the partitions that it reads.
 * If one of those is rewritten (see rows/rewritten.c), a new snapshot will do,
 * unless something else in the statement has read with the old one.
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

/*
 * A partition that is attached later may have copies of rows that the snapshot
 * still shows elsewhere.  And the rows of one that has gone would be missed.
 */
void
gi_scan_keep_partitions(GiScan *scan)
{
	GiTable *first = scan->first_table;
	GiTable *table = scan->table;

	for (int i = 0; i < table->npartitions; i++)
	{
		const GiPartition *known =
			gi_partition_get(first, table->partitions[i].relid);

		if (known == NULL || !gi_is_attached(known))
			scan->pruned = bms_add_member(scan->pruned, i);
	}
	for (int i = 0; i < first->npartitions; i++)
	{
		const GiPartition *partition = &first->partitions[i];

		if (!partition->detaching &&
			gi_partition_get(table, partition->relid) == NULL)
			ereport(
				ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg(
					 "could not serialize access due to a concurrent removal of partition \"%s\"",
					 partition->name),
				 errhint("Retry the transaction.")));
	}
}
