/*
 * cover.c
 *	  Letting an entry speak for its row: to conditions, and as the row itself.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "foreign/foreign.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"

#include "exec/scan.h"

/* Make a condition read its columns from an entry, as the inner tuple */
static Node *
refer_to_entry(Node *node, void *context)
{
	const GiScan *scan = context;
	const GiIndex *index = scan->index;
	int varno = (int) ((Scan *) scan->base.ss.ps.plan)->scanrelid;

	if (node == NULL)
		return NULL;
	for (int i = 0; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];

		if (gi_match_column(index, i, varno, node))
			return applyRelabelType(
				(Node *) makeVar(INNER_VAR, (AttrNumber) (i + 1), column->type,
								 column->typmod, column->collation, 0),
				exprType(node), exprTypmod(node), exprCollation(node),
				COERCE_IMPLICIT_CAST, -1, false);
	}
	return expression_tree_mutator(node, refer_to_entry, context);
}

/* For this and later executions, as a subplan must be set up only so often */
static void
prepare_entry_qual(GiScan *scan)
{
	EState *estate = scan->base.ss.ps.state;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Node *quals = (Node *) gi_scan_quals(scan, scan->plan.entry_quals);

	scan->entry_slot = ExecInitExtraTupleSlot(
		estate, CreateTupleDescCopy(scan->index->entry_desc), &TTSOpsVirtual);
	scan->entry_qual =
		ExecInitQual((List *) refer_to_entry(quals, scan), &scan->base.ss.ps);
	MemoryContextSwitchTo(caller);
}

bool
gi_cover_passes(GiScan *scan, const GiEntry *entry)
{
	GiKeyList *list = scan->search->list;
	TupleTableSlot *slot;

	if (list != NULL && !gi_list_has(list, entry->values[list->column],
									 entry->isnull[list->column]))
		return false;
	if (scan->plan.entry_quals == NIL)
		return true;
	if (scan->entry_qual == NULL)
		prepare_entry_qual(scan);

	slot = ExecClearTuple(scan->entry_slot);
	memcpy(slot->tts_values, entry->values,
		   scan->index->ncolumns * sizeof(Datum));
	memcpy(slot->tts_isnull, entry->isnull,
		   scan->index->ncolumns * sizeof(bool));
	scan->rows_context->ecxt_innertuple = ExecStoreVirtualTuple(slot);
	return ExecQualAndReset(scan->entry_qual, scan->rows_context);
}

void
gi_cover_vet(GiScan *scan, const GiPartition *partition)
{
	if (!partition->is_foreign ||
		bms_is_member(partition->position, scan->vetted))
		return;
	GetUserMapping(scan->roleid, partition->serverid);
	scan->vetted = bms_add_member(scan->vetted, partition->position);
}

void
gi_cover_fill(const GiIndex *index, const GiEntry *entry, TupleTableSlot *slot)
{
	memset(slot->tts_isnull, true,
		   slot->tts_tupleDescriptor->natts * sizeof(bool));
	for (int i = 0; i < index->ncolumns; i++)
	{
		AttrNumber attnum = index->columns[i].attnum;

		if (attnum == 0)
			continue;
		slot->tts_values[attnum - 1] = entry->values[i];
		slot->tts_isnull[attnum - 1] = entry->isnull[i];
	}
}
