/*
 * position.c
 *	  Letting WHERE CURRENT OF find the row that a routed cursor is on.
 *
 * For each partition, core searches the cursor's plan for a scan of it, and
 * takes the TID from that scan's slot.  A routed scan is one of the root
 * table. So in a cursor it is put under an Append, beside a node for each local
 * partition.  Those return no rows; the routed scan keeps their slots current.
 */
#include "postgres.h"

#include "access/table.h"
#include "commands/explain.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "utils/rel.h"

#include "tricks/tricks.h"

#define POSITION_NAME "Global Index Position"

/* custom_private */
enum
{
	PRIVATE_PARTITION,
	PRIVATE_PARAM /* is set by the routed scan, which is begun first */
};

static void
position_begin(CustomScanState *node, EState *estate, int eflags)
{
	List *private = castNode(CustomScan, node->ss.ps.plan)->custom_private;
	Oid param = list_nth_oid(private, PRIVATE_PARAM);
	GiPositions *positions = (GiPositions *) DatumGetPointer(
		estate->es_param_exec_vals[param].value);

	Assert(positions != NULL);
	node->ss.ss_currentRelation =
		table_open(list_nth_oid(private, PRIVATE_PARTITION), AccessShareLock);
	node->ss.ss_ScanTupleSlot->tts_tableOid =
		RelationGetRelid(node->ss.ss_currentRelation);
	positions->slots = lappend(positions->slots, node->ss.ss_ScanTupleSlot);
}

static TupleTableSlot *
position_exec(CustomScanState *node)
{
	return NULL;
}

static void
position_rescan(CustomScanState *node)
{
	ExecClearTuple(node->ss.ss_ScanTupleSlot);
}

static void
position_end(CustomScanState *node)
{
	table_close(node->ss.ss_currentRelation, NoLock);
}

static void
position_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	ExplainPropertyText(
		"Partition", RelationGetRelationName(node->ss.ss_currentRelation), es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = POSITION_NAME,
	.BeginCustomScan = position_begin,
	.ExecCustomScan = position_exec,
	.ReScanCustomScan = position_rescan,
	.EndCustomScan = position_end,
	.ExplainCustomScan = position_explain,
};

static Node *
position_create_state(CustomScan *plan)
{
	return gi_node_state(sizeof(CustomScanState), &exec_methods);
}

static const CustomScanMethods plan_methods = {
	.CustomName = POSITION_NAME,
	.CreateCustomScanState = position_create_state,
};

void
gi_position_set(GiPositions *positions, const TupleTableSlot *row)
{
	ListCell *cell;

	if (positions->current != NULL)
		ExecClearTuple(positions->current);
	if (row == NULL)
		return;

	if (positions->current == NULL ||
		positions->current->tts_tableOid != row->tts_tableOid)
	{
		positions->current = NULL;
		foreach (cell, positions->slots)
			if (((TupleTableSlot *) lfirst(cell))->tts_tableOid ==
				row->tts_tableOid)
				positions->current = lfirst(cell);
	}
	if (positions->current != NULL)
	{
		Assert(ItemPointerIsValid(&row->tts_tid));
		ExecStoreVirtualTuple(positions->current)->tts_tid = row->tts_tid;
	}
}

static Plan *
append_positions(Plan *scan, const GiTable *table, int param)
{
	Append *append = makeNode(Append);

	append->appendplans = list_make1(scan);
	for (int i = 0; i < table->npartitions; i++)
	{
		CustomScan *position;

		if (table->partitions[i].is_foreign)
			continue;
		position = makeNode(CustomScan);
		position->methods = &plan_methods;
		position->flags = CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
		position->custom_private =
			list_make2_oid(table->partitions[i].relid, param);
		append->appendplans = lappend(append->appendplans, position);
	}
	append->first_partial_plan = list_length(append->appendplans);
	gi_append_prunes_nothing(append);
	gi_plan_pass_on(&append->plan, scan);
	return &append->plan;
}

/* This goes through the same nodes as core's search_plan_tree() */
Plan *
gi_position_attach(Plan *plan, List *rtable, int (*param_of)(const Plan *))
{
	ListCell *cell;

	check_stack_depth();
	if (plan == NULL)
		return NULL;

	if (IsA(plan, Limit) || IsA(plan, Result))
		outerPlan(plan) =
			gi_position_attach(outerPlan(plan), rtable, param_of);
	else if (IsA(plan, SubqueryScan))
		((SubqueryScan *) plan)->subplan = gi_position_attach(
			((SubqueryScan *) plan)->subplan, rtable, param_of);
	else if (IsA(plan, Append))
	{
		foreach (cell, ((Append *) plan)->appendplans)
			lfirst(cell) = gi_position_attach(lfirst(cell), rtable, param_of);
	}
	else if (param_of(plan) >= 0)
	{
		GiTable *table =
			gi_table_of(rt_fetch(((Scan *) plan)->scanrelid, rtable)->relid);

		if (table != NULL)
			return append_positions(plan, table, param_of(plan));
	}
	return plan;
}

void
gi_position_init(void)
{
	RegisterCustomScanMethods(&plan_methods);
}
