/*
 * project.c
 *	  For the nodes whose scan tuple is their child's row.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "exec/exec.h"

/* Expressions expect a virtual scan tuple, whatever the child returns */
void
gi_node_take_row(CustomScanState *node, TupleTableSlot *row)
{
	TupleTableSlot *slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);
	int natts = slot->tts_tupleDescriptor->natts;

	slot_getsomeattrs(row, natts);
	memcpy(slot->tts_values, row->tts_values, natts * sizeof(Datum));
	memcpy(slot->tts_isnull, row->tts_isnull, natts * sizeof(bool));
	ResetExprContext(node->ss.ps.ps_ExprContext);
	node->ss.ps.ps_ExprContext->ecxt_scantuple = ExecStoreVirtualTuple(slot);
}

TupleTableSlot *
gi_node_project(CustomScanState *node, TupleTableSlot *row)
{
	if (TupIsNull(row))
	{
		ExecClearTuple(node->ss.ss_ScanTupleSlot);
		return NULL;
	}

	gi_node_take_row(node, row);
	return node->ss.ps.ps_ProjInfo != NULL ?
			   ExecProject(node->ss.ps.ps_ProjInfo) :
			   node->ss.ss_ScanTupleSlot;
}
