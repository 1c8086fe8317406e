/*
 * arms.c
 *	  An OR whose arms need different indexes.
 *
 * A child scan for each index returns the rows that satisfy its arms and no
 * earlier child's.  That is each row once only if all children see the same
 * rows.  A commit between two children could move a row from the arm of the
 * second to that of the first, and both would miss it.  So all are judged again
 * after the last has read, and a partition that any of them distrusts is left
 * out by all.  The parent asks it directly, once and with the whole condition.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "exec/scan.h"

void
gi_arms_init(GiScan *scan, int eflags)
{
	PlanState *state = &scan->base.ss.ps;
	ListCell *cell;

	/* As for a scan that is repeated, no own connection will do */
	eflags =
		(eflags & ~(EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK)) | EXEC_FLAG_REWIND;
	foreach (cell, castNode(CustomScan, state->plan)->custom_plans)
		scan->base.custom_ps =
			lappend(scan->base.custom_ps,
					ExecInitNode(lfirst(cell), state->state, eflags));
}

void
gi_arms_start(GiScan *scan)
{
	ListCell *cell;

	scan->next_arm = 0;
	foreach (cell, scan->base.custom_ps)
		gi_scan_start(lfirst(cell));

	foreach (cell, scan->base.custom_ps)
	{
		GiScan *arm = lfirst(cell);

		Assert(arm->plan.kind == GI_SCAN_ARM);
		Assert(arm->table->npartitions == scan->table->npartitions);
		if (arm->route != NULL && gi_route_recheck(arm->route))
			gi_scan_ask_distrusted(arm);
		scan->direct = bms_add_members(scan->direct, arm->direct);
	}
}

TupleTableSlot *
gi_arms_next(GiScan *scan)
{
	while (scan->next_arm < list_length(scan->base.custom_ps))
	{
		ScanState *arm = list_nth(scan->base.custom_ps, scan->next_arm);
		TupleTableSlot *result = ExecProcNode(&arm->ps);
		TupleTableSlot *row = arm->ss_ScanTupleSlot;

		if (TupIsNull(result))
			scan->next_arm++;
		else if (!bms_is_member(
					 gi_partition_get(scan->table, row->tts_tableOid)->position,
					 scan->direct))
			return row;
	}
	return NULL;
}

/* Each index is said to have skipped only what the whole scan has */
void
gi_arms_finish(GiScan *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);
	ListCell *cell;

	foreach (cell, scan->base.custom_ps)
		scan->asked =
			bms_add_members(scan->asked, ((GiScan *) lfirst(cell))->asked);
	MemoryContextSwitchTo(caller);

	foreach (cell, scan->base.custom_ps)
	{
		GiScan *arm = lfirst(cell);

		arm->asked = scan->asked;
		gi_scan_finish(arm);
	}
}
