/*
 * node.c
 *	  The plan node, which runs an INSERT in the place of its ModifyTable.
 *
 * Core looks for a conflicting row only in the partition of the proposed one,
 * updates none on a shard, and moves none.  It has no hook for any of that. So
 * it sets the ModifyTable up, with its routing, expressions and transition
 * tables, and explains it, but the function that would run it is replaced.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/explain.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "exec/conflict.h"
#include "exec/conflict/internal.h"
#include "tricks/tricks.h"
#include "write/write.h"

/* The items of custom_private */
enum
{
	PRIVATE_ARBITERS,
	PRIVATE_READS_AHEAD
};

typedef struct ConflictState
{
	CustomScanState base;
	GiUpsert upsert;
	TupleTableSlot *result;
} ConflictState;

static void *
private_item(const ConflictState *state, int item)
{
	return list_nth(
		castNode(CustomScan, state->base.ss.ps.plan)->custom_private, item);
}

/* Returns whether the rows are worth taking in batches */
static bool
open_upsert(GiUpsert *upsert, List *index_oids)
{
	bool uses_servers = false;
	ListCell *cell;

	upsert->rows_context =
		AllocSetContextCreate(CurrentMemoryContext, "global_index proposals",
							  ALLOCSET_DEFAULT_SIZES);
	upsert->scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index conflict", ALLOCSET_DEFAULT_SIZES);
	foreach (cell, index_oids)
	{
		GiIndex *index = gi_index_get(lfirst_oid(cell), false);

		upsert->table = index->table;
		upsert->arbiters = lappend(
			upsert->arbiters, gi_arbiter_open(index, gi_local_changes_pending,
											  upsert->rows_context));
		uses_servers |= gi_store_commits_apart(index);
	}
	gi_upsert_open_targets(upsert);

	/* From 1.1 on, outer statements are flushed when an inner one starts. */
	upsert->command = gi_catalog_has(GI_VERSION_1_1) ?
						  GetCurrentCommandId(false) :
						  InvalidCommandId;
	return uses_servers || upsert->table->nforeign > 0;
}

static void
close_upsert(GiUpsert *upsert)
{
	ListCell *cell;

	gi_upsert_close_targets(upsert);
	foreach (cell, upsert->arbiters)
		gi_arbiter_close(lfirst(cell));
	MemoryContextDelete(upsert->scratch);
	MemoryContextDelete(upsert->rows_context);
}

/* Any junk columns come last */
static TupleTableSlot *
without_junk(TupleTableSlot *source, TupleTableSlot *row)
{
	int natts = row->tts_tupleDescriptor->natts;

	slot_getsomeattrs(source, natts);
	ExecClearTuple(row);
	memcpy(row->tts_values, source->tts_values, natts * sizeof(Datum));
	memcpy(row->tts_isnull, source->tts_isnull, natts * sizeof(bool));
	return ExecStoreVirtualTuple(row);
}

static void
insert_all(ConflictState *state)
{
	GiUpsert *upsert = &state->upsert;
	TupleTableSlot *source = ExecProcNode(&state->base.ss.ps);
	TupleTableSlot *row;
	bool in_batches;

	if (TupIsNull(source))
		return;
	in_batches = open_upsert(upsert, private_item(state, PRIVATE_ARBITERS)) &&
				 boolVal(private_item(state, PRIVATE_READS_AHEAD));
	row = ExecInitExtraTupleSlot(
		upsert->estate, RelationGetDescr(upsert->named->ri_RelationDesc),
		&TTSOpsVirtual);

	for (; !TupIsNull(source); source = ExecProcNode(&state->base.ss.ps))
	{
		gi_propose(upsert, without_junk(source, row));
		if (!in_batches || MemoryContextMemAllocated(upsert->rows_context,
													 false) > work_mem * 1024L)
			gi_decide(upsert);
		ResetPerTupleExprContext(upsert->estate);
		CHECK_FOR_INTERRUPTS();
	}
	gi_decide(upsert);
	close_upsert(upsert);
}

static void
run_statement(ConflictState *state)
{
	GiUpsert *upsert = &state->upsert;
	ModifyTableState *modify = upsert->modify;
	ResultRelInfo *named = modify->rootResultRelInfo;

	if (upsert->named->ri_projectReturning != NULL)
	{
		upsert->results = tuplestore_begin_heap(false, false, work_mem);
		state->result = ExecInitExtraTupleSlot(upsert->estate,
											   ExecGetResultType(&modify->ps),
											   &TTSOpsMinimalTuple);
	}

	ExecBSInsertTriggers(upsert->estate, named);
	if (upsert->updates)
		ExecBSUpdateTriggers(upsert->estate, named);
	insert_all(state);
	if (upsert->updates)
		ExecASUpdateTriggers(upsert->estate, named,
							 modify->mt_oc_transition_capture);
	ExecASInsertTriggers(upsert->estate, named, modify->mt_transition_capture);
	modify->mt_done = true;
}

/* All is written before a row is returned, so no batch is ever left waiting */
static TupleTableSlot *
exec_modify_table(PlanState *node)
{
	ConflictState *state = (ConflictState *) outerPlanState(node);
	GiUpsert *upsert = &state->upsert;

	if (upsert->estate->es_epq_active != NULL)
		elog(ERROR, "ModifyTable should not be called during EvalPlanQual");
	if (!upsert->modify->mt_done)
		run_statement(state);
	if (upsert->results == NULL ||
		!tuplestore_gettupleslot(upsert->results, true, false, state->result))
		return NULL;
	return state->result;
}

static TupleTableSlot *
conflict_exec(CustomScanState *node)
{
	return ExecProcNode(outerPlanState(node));
}

static void
conflict_begin(CustomScanState *node, EState *estate, int eflags)
{
	PlanState *self = &node->ss.ps;

	outerPlanState(self) = ExecInitNode(outerPlan(self->plan), estate, eflags);

	/* The source's slots are passed on as they are */
	self->resultops =
		ExecGetResultSlotOps(outerPlanState(self), &self->resultopsfixed);
}

static void
conflict_end(CustomScanState *node)
{
	GiUpsert *upsert = &((ConflictState *) node)->upsert;

	if (upsert->results != NULL)
		tuplestore_end(upsert->results);
	ExecEndNode(outerPlanState(node));
}

static void
conflict_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	ConflictState *state = (ConflictState *) node;
	List *names = NIL;
	ListCell *cell;

	foreach (cell, private_item(state, PRIVATE_ARBITERS))
		names = lappend(names, get_rel_name(lfirst_oid(cell)));
	ExplainPropertyList("Conflict Arbiter Indexes", names, es);
	if (es->analyze)
		ExplainPropertyInteger("Conflicting Tuples", NULL,
							   state->upsert.nconflicts, es);
}

/* A ModifyTable is never rescanned */
static const CustomExecMethods exec_methods = {
	.CustomName = "Global Index Conflicts",
	.BeginCustomScan = conflict_begin,
	.ExecCustomScan = conflict_exec,
	.EndCustomScan = conflict_end,
	.ExplainCustomScan = conflict_explain,
};

static Node *
conflict_create_state(CustomScan *plan)
{
	return gi_node_state(sizeof(ConflictState), &exec_methods);
}

static const CustomScanMethods plan_methods = {
	.CustomName = "Global Index Conflicts",
	.CreateCustomScanState = conflict_create_state,
};

Plan *
gi_conflict_plan(Plan *source, List *index_oids, bool reads_ahead)
{
	CustomScan *node = makeNode(CustomScan);

	node->methods = &plan_methods;
	node->custom_private = list_make2(index_oids, makeBoolean(reads_ahead));
	outerPlan(node) = source;
	gi_plan_pass_on(&node->scan.plan, source);
	return &node->scan.plan;
}

static void
take_over(ModifyTableState *modify, bool alone, HTAB **versions)
{
	ConflictState *state = (ConflictState *) outerPlanState(modify);
	OnConflictAction action =
		castNode(ModifyTable, modify->ps.plan)->onConflictAction;

	if (!IsA(state, CustomScanState) || state->base.methods != &exec_methods)
		return;

	Assert(modify->operation == CMD_INSERT && modify->mt_nrels == 1);
	state->upsert = (GiUpsert){.modify = modify,
							   .estate = modify->ps.state,
							   .named = modify->resultRelInfo,
							   .updates = action == ONCONFLICT_UPDATE,
							   .speculative = action == ONCONFLICT_NOTHING,
							   .alone = alone,
							   .versions = versions};
	ExecSetExecProcNode(&modify->ps, exec_modify_table);
}

void
gi_conflict_start(QueryDesc *query)
{
	List *writers = list_copy(query->estate->es_auxmodifytables);
	HTAB **versions =
		MemoryContextAllocZero(query->estate->es_query_cxt, sizeof(HTAB *));
	ListCell *cell;

	if (IsA(query->planstate, ModifyTableState))
		writers = list_append_unique_ptr(writers, query->planstate);
	foreach (cell, writers)
		take_over(lfirst(cell), list_length(writers) == 1, versions);
	list_free(writers);
}
