/*
 * join.c
 *	  A join that reads the indexed table for many outer rows at once.
 *
 * An inner, left, semi or anti join gives the same rows if its outer side is
 * joined piece by piece.  So the batch node takes as many outer rows as there
 * is memory for their keys, the scan fetches the rows for all of those keys,
 * and core's hash join does the joining.  The join node repeats that.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "exec/scan.h"

/* After a first batch that was kept small for a LIMIT */
#define GROWTH 4

typedef struct Batch
{
	CustomScanState base;
	PlanState *source;
	bool exhausted; /* the source has no more rows */
	List *values;	/* ExprStates */
	Tuplestorestate *rows;
	TupleTableSlot *stored;
	MemoryContext context; /* of the rows' values */
} Batch;

typedef struct BatchJoin
{
	CustomScanState base;
	PlanState *child;
	PlanState *hash;
	Batch *batch;
	GiScan *scan;
	bool joining;  /* the child has a batch that it is not done with */
	double wanted; /* rows for the next batch, or 0 */
	bool has_pinned;
	Tuplestorestate *ahead; /* all the child's rows, or NULL */
	TupleTableSlot *stored;
} BatchJoin;

static PlanState *
init_child(CustomScanState *node, EState *estate, int eflags)
{
	List *plans = castNode(CustomScan, node->ss.ps.plan)->custom_plans;

	Assert((eflags & (EXEC_FLAG_BACKWARD | EXEC_FLAG_MARK)) == 0);
	node->custom_ps =
		list_make1(ExecInitNode(linitial(plans), estate, eflags));
	return linitial(node->custom_ps);
}

static void
begin_batch(CustomScanState *node, EState *estate, int eflags)
{
	Batch *batch = (Batch *) node;

	batch->source = init_child(node, estate, eflags);
	batch->values = ExecInitExprList(
		castNode(CustomScan, node->ss.ps.plan)->custom_exprs, &node->ss.ps);
	batch->rows = tuplestore_begin_heap(false, false, work_mem);
	batch->stored = ExecInitExtraTupleSlot(
		estate, ExecGetResultType(batch->source), &TTSOpsMinimalTuple);
	batch->context =
		AllocSetContextCreate(CurrentMemoryContext, "global_index join keys",
							  ALLOCSET_DEFAULT_SIZES);
}

/* Append the scan's values for an outer row, as copies that outlast the row */
static List *
add_values(Batch *batch, List *all, TupleTableSlot *row)
{
	ExprContext *econtext = batch->base.ss.ps.ps_ExprContext;
	NullableDatum *values;
	NullableDatum *copies;
	MemoryContext caller;

	gi_node_take_row(&batch->base, row);
	caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	values = gi_match_values(batch->values, econtext);

	MemoryContextSwitchTo(batch->context);
	copies = palloc(list_length(batch->values) * sizeof(NullableDatum));
	for (int i = 0; i < list_length(batch->values); i++)
	{
		ExprState *state = list_nth(batch->values, i);
		int16 typlen;
		bool typbyval;

		copies[i] = values[i];
		if (values[i].isnull)
			continue;
		get_typlenbyval(exprType((Node *) state->expr), &typlen, &typbyval);
		copies[i].value = datumCopy(values[i].value, typbyval, typlen);
	}
	all = lappend(all, copies);
	MemoryContextSwitchTo(caller);
	return all;
}

/* Take the next outer rows, and return an array of values for each */
static List *
load_batch(Batch *batch, List *program, double wanted)
{
	List *values = NIL;
	double nranges = 0;

	ExecClearTuple(batch->stored);
	tuplestore_clear(batch->rows);
	MemoryContextReset(batch->context);

	while (!batch->exhausted)
	{
		TupleTableSlot *row = ExecProcNode(batch->source);

		if (TupIsNull(row))
		{
			batch->exhausted = true;
			break;
		}
		tuplestore_puttupleslot(batch->rows, row);
		values = add_values(batch, values, row);
		nranges += gi_count_ranges(program, llast(values));
		if (list_length(values) == wanted ||
			nranges * GI_RANGE_BYTES +
					(double) MemoryContextMemAllocated(batch->context, false) >
				work_mem * 1024.0)
			break;
	}
	return values;
}

static TupleTableSlot *
exec_batch(CustomScanState *node)
{
	Batch *batch = (Batch *) node;

	if (!tuplestore_gettupleslot(batch->rows, true, false, batch->stored))
		return NULL;
	return gi_node_project(node, batch->stored);
}

/* The source is the join node's to rescan */
static void
rescan_batch(CustomScanState *node)
{
	tuplestore_rescan(((Batch *) node)->rows);
}

static void
end_batch(CustomScanState *node)
{
	Batch *batch = (Batch *) node;

	ExecClearTuple(batch->stored);
	tuplestore_end(batch->rows);
	ExecEndNode(batch->source);
}

static const CustomExecMethods batch_exec_methods = {
	.CustomName = GI_BATCH_NAME,
	.BeginCustomScan = begin_batch,
	.ExecCustomScan = exec_batch,
	.ReScanCustomScan = rescan_batch,
	.EndCustomScan = end_batch,
};

static int
join_field(const BatchJoin *join, GiJoinField field)
{
	return list_nth_int(
		castNode(CustomScan, join->base.ss.ps.plan)->custom_private, field);
}

/* Conditions that are the same for all rows get a node of their own */
static PlanState *
below_gates(PlanState *state)
{
	while (IsA(state, ResultState))
		state = outerPlanState(state);
	return state;
}

static void
begin_join(CustomScanState *node, EState *estate, int eflags)
{
	BatchJoin *join = (BatchJoin *) node;
	HashJoinState *core;

	join->child = init_child(node, estate, eflags);
	core = castNode(HashJoinState, below_gates(join->child));
	join->hash = innerPlanState(core);
	join->batch = (Batch *) below_gates(outerPlanState(core));
	join->scan = (GiScan *) below_gates(outerPlanState(join->hash));
	join->wanted = join_field(join, GI_JOIN_FIRST_ROWS);
	join->stored = ExecInitExtraTupleSlot(
		estate, ExecGetResultType(join->child), &TTSOpsMinimalTuple);

	Assert(join->batch->base.methods == &batch_exec_methods);
	Assert(join->scan->plan.kind == GI_SCAN_BATCHED);
	if (!bms_is_empty(node->ss.ps.plan->allParam))
		join->scan->may_use_own_connection = false;
}

static bool
start_batch(BatchJoin *join)
{
	GiScan *scan = join->scan;

	gi_scan_finish(scan);
	scan->batch = load_batch(join->batch, scan->plan.program, join->wanted);
	if (scan->batch == NIL)
		return false;

	/*
	 * All batches have to see a shard at the same moment.  That goes for one
	 * that this batch skips too, as a row could get one of its keys in
	 * exchange for a later one's.  But a LIMIT is not worth asking them all.
	 */
	if (!join->batch->exhausted)
		scan->may_use_own_connection = false;
	scan->pins_shards = !join->has_pinned && !join->batch->exhausted &&
						list_length(scan->batch) != join->wanted;
	join->has_pinned |= scan->pins_shards;
	join->wanted *= GROWTH;

	/* The hash table is kept unless a parameter has changed */
	join->hash->chgParam =
		bms_add_member(join->hash->chgParam, join_field(join, GI_JOIN_PARAM));
	ExecReScan(join->child);
	return true;
}

static TupleTableSlot *
next_row(BatchJoin *join)
{
	while (join->joining || start_batch(join))
	{
		TupleTableSlot *row = ExecProcNode(join->child);

		join->joining = !TupIsNull(row);
		if (join->joining)
			return row;
	}
	return NULL;
}

/* A later batch would see on the shards what has been written since the first */
static TupleTableSlot *
exec_join(CustomScanState *node)
{
	BatchJoin *join = (BatchJoin *) node;
	TupleTableSlot *row = join->ahead == NULL ? next_row(join) : NULL;

	if (row != NULL && !join->batch->exhausted &&
		join_field(join, GI_JOIN_IS_EAGER))
	{
		join->ahead = tuplestore_begin_heap(false, false, work_mem);
		for (; row != NULL; row = next_row(join))
			tuplestore_puttupleslot(join->ahead, row);
	}
	if (join->ahead != NULL &&
		tuplestore_gettupleslot(join->ahead, true, false, join->stored))
		row = join->stored;
	return row != NULL ? gi_node_project(node, row) : NULL;
}

static void
forget_rows(BatchJoin *join)
{
	ExecClearTuple(join->stored);
	if (join->ahead != NULL)
		tuplestore_end(join->ahead);
	join->ahead = NULL;
}

static void
rescan_join(CustomScanState *node)
{
	BatchJoin *join = (BatchJoin *) node;
	PlanState *source = join->batch->source;

	UpdateChangedParamSet(join->child, node->ss.ps.chgParam);
	UpdateChangedParamSet(source, node->ss.ps.chgParam);
	if (source->chgParam == NULL)
		ExecReScan(source);
	forget_rows(join);
	join->batch->exhausted = false;
	join->joining = false;
	join->wanted = join_field(join, GI_JOIN_FIRST_ROWS);
}

static void
end_join(CustomScanState *node)
{
	forget_rows((BatchJoin *) node);
	ExecEndNode(((BatchJoin *) node)->child);
}

static const CustomExecMethods join_exec_methods = {
	.CustomName = GI_JOIN_NAME,
	.BeginCustomScan = begin_join,
	.ExecCustomScan = exec_join,
	.ReScanCustomScan = rescan_join,
	.EndCustomScan = end_join,
};

static Node *
create_batch_state(CustomScan *plan)
{
	return gi_node_state(sizeof(Batch), &batch_exec_methods);
}

static Node *
create_join_state(CustomScan *plan)
{
	return gi_node_state(sizeof(BatchJoin), &join_exec_methods);
}

const CustomScanMethods gi_batch_methods = {
	.CustomName = GI_BATCH_NAME,
	.CreateCustomScanState = create_batch_state,
};

const CustomScanMethods gi_join_methods = {
	.CustomName = GI_JOIN_NAME,
	.CreateCustomScanState = create_join_state,
};
