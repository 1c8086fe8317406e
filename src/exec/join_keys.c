/*
 * join_keys.c
 *	  Learning the keys that a join will look for, before the table is read.
 *
 * The node keeps the rows of the join's other side, so they are computed once,
 * whatever they lock or draw at random.  The table's side is then read once
 * too, for all keys together, and never sees what the statement has changed.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/tuplestore.h"

#include "exec/exec.h"
#include "tricks/tricks.h"

typedef struct KeysState
{
	CustomScanState base;
	Tuplestorestate *rows; /* NULL until they have been read */
	TupleTableSlot *slot;
	bool complete; /* the arrays have all keys */
} KeysState;

/* Returns false once there are too many */
static bool
add_keys(KeysState *state, List *keys, ArrayBuildState **arrays,
		 TupleTableSlot *row)
{
	ExprContext *econtext = state->base.ss.ps.ps_ExprContext;
	Datum *values;
	int64 size = 0;

	gi_node_take_row(&state->base, row);
	values = MemoryContextAlloc(econtext->ecxt_per_tuple_memory,
								list_length(keys) * sizeof(Datum));
	for (int i = 0; i < list_length(keys); i++)
	{
		bool isnull;

		/* The operators are strict, so such a row has no partner */
		values[i] =
			ExecEvalExprSwitchContext(list_nth(keys, i), econtext, &isnull);
		if (isnull)
			return true;
	}
	for (int i = 0; i < list_length(keys); i++)
	{
		accumArrayResult(arrays[i], values[i], false, arrays[i]->element_type,
						 NULL);
		size += (int64) MemoryContextMemAllocated(arrays[i]->mcontext, false);
	}
	return size <= work_mem * INT64CONST(1024);
}

static void
collect(KeysState *state)
{
	PlanState *self = &state->base.ss.ps;
	CustomScan *plan = castNode(CustomScan, self->plan);
	MemoryContext caller = MemoryContextSwitchTo(self->state->es_query_cxt);
	List *keys = ExecInitExprList(plan->custom_exprs, self);
	ArrayBuildState **arrays = palloc(list_length(keys) * sizeof(void *));
	TupleTableSlot *row;

	for (int i = 0; i < list_length(keys); i++)
		arrays[i] = initArrayResult(exprType(list_nth(plan->custom_exprs, i)),
									CurrentMemoryContext, true);

	state->rows = tuplestore_begin_heap(false, false, work_mem);
	state->complete = true;
	while (row = ExecProcNode(linitial(state->base.custom_ps)),
		   !TupIsNull(row))
	{
		tuplestore_puttupleslot(state->rows, row);
		state->complete =
			state->complete && add_keys(state, keys, arrays, row);
	}

	for (int i = 0; i < list_length(keys); i++)
	{
		ParamExecData *param = &self->state->es_param_exec_vals[list_nth_int(
			plan->custom_private, i + 1)];

		param->value = makeArrayResult(arrays[i], CurrentMemoryContext);
		param->isnull = !state->complete;
	}
	MemoryContextSwitchTo(caller);
}

List *
gi_join_keys_collect(EState *estate, int param)
{
	KeysState *state =
		(KeysState *) DatumGetPointer(estate->es_param_exec_vals[param].value);

	Assert(estate->es_epq_active == NULL && state != NULL);
	if (state->rows == NULL)
		collect(state);
	if (!state->complete)
		return NIL;
	return list_copy_tail(
		((CustomScan *) state->base.ss.ps.plan)->custom_private, 1);
}

static void
keys_begin(CustomScanState *node, EState *estate, int eflags)
{
	CustomScan *plan = castNode(CustomScan, node->ss.ps.plan);

	node->custom_ps = list_make1(ExecInitNode(
		linitial(plan->custom_plans), estate, eflags & ~EXEC_FLAG_REWIND));
	((KeysState *) node)->slot = ExecInitExtraTupleSlot(
		estate, node->ss.ss_ScanTupleSlot->tts_tupleDescriptor,
		&TTSOpsMinimalTuple);
	estate->es_param_exec_vals[linitial_int(plan->custom_private)].value =
		PointerGetDatum(node);
}

/* The recheck after a concurrent update has one row, and needs no keys */
static TupleTableSlot *
keys_exec(CustomScanState *node)
{
	KeysState *state = (KeysState *) node;

	if (node->ss.ps.state->es_epq_active != NULL)
		return gi_node_project(node, ExecProcNode(linitial(node->custom_ps)));
	if (state->rows == NULL)
		collect(state);
	tuplestore_gettupleslot(state->rows, true, false, state->slot);
	return gi_node_project(node, state->slot);
}

/* Outside such a recheck, the rows depend on no parameter that can change */
static void
keys_rescan(CustomScanState *node)
{
	KeysState *state = (KeysState *) node;

	if (state->rows != NULL)
	{
		tuplestore_rescan(state->rows);
		return;
	}
	UpdateChangedParamSet(linitial(node->custom_ps), node->ss.ps.chgParam);
	ExecReScan(linitial(node->custom_ps));
}

static void
keys_end(CustomScanState *node)
{
	if (((KeysState *) node)->rows != NULL)
		tuplestore_end(((KeysState *) node)->rows);
	ExecEndNode(linitial(node->custom_ps));
}

static const CustomExecMethods exec_methods = {
	.CustomName = "Global Index Keys",
	.BeginCustomScan = keys_begin,
	.ExecCustomScan = keys_exec,
	.ReScanCustomScan = keys_rescan,
	.EndCustomScan = keys_end,
};

static Node *
keys_create_state(CustomScan *plan)
{
	return gi_node_state(sizeof(KeysState), &exec_methods);
}

const CustomScanMethods gi_join_keys_methods = {
	.CustomName = "Global Index Keys",
	.CreateCustomScanState = keys_create_state,
};
