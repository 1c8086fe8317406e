/*
 * conflict.c
 *	  Skipping the rows of an INSERT that conflict in a global index.
 *
 * A row's keys are final only after the partition's BEFORE ROW triggers, and
 * the executor has no hook there.  So a node below the ModifyTable looks up
 * each row's partition first, and adds one more such trigger to the executor's
 * private description of it.  That trigger reserves the keys, or drops the row.
 *
 * The partition may yet skip the row for a conflict of its own.  The node finds
 * that out when it is asked for the next row, and gives the keys up again.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "commands/explain.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "foreign/fdwapi.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "exec/conflict.h"
#include "tricks/tricks.h"
#include "unique/unique.h"
#include "write/write.h"

typedef struct Destination Destination;

typedef struct ConflictState
{
	CustomScanState base;
	ModifyTableState *modify;
	List *siblings; /* all such nodes of the statement, this one too */
	bool alone;		/* no other part of the statement writes */
	bool done;

	GiTable *table;
	GiReservations *reservations; /* NULL before the first row */
	CommandId flushed; /* any write with a later command ID may be unapplied */
	Destination *unsettled; /* where the row with the last reservation went */
	int64 nconflicts;
} ConflictState;

/* A partition that has been given our trigger */
struct Destination
{
	ConflictState *state;
	ResultRelInfo *info;
	AttrMap *to_root; /* NULL if the columns are in the same places */
	TupleTableSlot *root_row;
	TupleTableSlot *generated_row; /* NULL without stored generated columns */
	ExecForeignInsert_function foreign_insert;

	/* Of the last row */
	TupleTableSlot *offered;
	bool accepted; /* by the shard */
};

/* The row as it would be stored, without touching the executor's copy */
static TupleTableSlot *
complete_row(const Destination *destination, TupleTableSlot *row)
{
	if (destination->generated_row == NULL)
		return row;

	ExecCopySlot(destination->generated_row, row);
	destination->generated_row->tts_tableOid = row->tts_tableOid;
	ExecComputeStoredGenerated(destination->info,
							   destination->state->base.ss.ps.state,
							   destination->generated_row, CMD_INSERT);
	return destination->generated_row;
}

/* A row that could never be inserted is an error, conflict or not */
static void
check_skipped_row(ResultRelInfo *info, TupleTableSlot *row, EState *estate)
{
	if (info->ri_WithCheckOptions != NIL)
		ExecWithCheckOptions(WCO_RLS_INSERT_CHECK, info, row, estate);
	if (RelationGetDescr(info->ri_RelationDesc)->constr != NULL)
		ExecConstraints(info, row, estate);
	if (info->ri_FdwRoutine == NULL)
		ExecPartitionCheck(info, row, estate, true);
}

/* Triggers, functions and WITH queries may have taken or freed keys */
static void
catch_up(ConflictState *state)
{
	if (!state->alone || state->flushed != GetCurrentCommandId(false))
		gi_write_flush(state->table);
}

/* The trigger */
static Datum
screen_row(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	Destination *destination = fcinfo->flinfo->fn_extra;
	ConflictState *state = destination->state;
	TupleTableSlot *row = complete_row(destination, trigger->tg_trigslot);
	TupleTableSlot *root_row = row;
	bool reserved;

	if (destination->to_root != NULL)
		root_row = execute_attr_map_slot(destination->to_root, row,
										 destination->root_row);

	catch_up(state);
	reserved = gi_reserve(state->reservations, root_row);
	state->flushed = GetCurrentCommandId(false);

	if (!reserved)
	{
		check_skipped_row(destination->info, row, state->base.ss.ps.state);
		state->nconflicts++;
		return PointerGetDatum(NULL);
	}

	state->unsettled = destination;
	destination->offered = trigger->tg_trigslot;
	ItemPointerSetInvalid(&destination->offered->tts_tid);
	return PointerGetDatum(trigger->tg_trigtuple);
}

static TupleTableSlot *
watch_foreign_insert(EState *estate, ResultRelInfo *info, TupleTableSlot *slot,
					 TupleTableSlot *plan_slot)
{
	Destination *destination = gi_trigger_forged(info, screen_row);

	slot = destination->foreign_insert(estate, info, slot, plan_slot);
	destination->accepted = slot != NULL;
	return slot;
}

static bool
was_inserted(const Destination *destination)
{
	Relation relation = destination->info->ri_RelationDesc;
	ItemPointer tid = &destination->offered->tts_tid;

	if (destination->foreign_insert != NULL)
		return destination->accepted;

	/* A speculative insertion that lost its race leaves a dead tuple */
	return ItemPointerIsValid(tid) &&
		   table_index_fetch_tuple_check(relation, tid, SnapshotSelf, NULL);
}

static void
add_destination(ConflictState *state, ResultRelInfo *info)
{
	EState *estate = state->base.ss.ps.state;
	TupleDesc desc = RelationGetDescr(info->ri_RelationDesc);
	Destination *destination = palloc0(sizeof(Destination));

	destination->state = state;
	destination->info = info;
	destination->to_root = gi_attrmap_if_required(desc, state->table->desc);
	if (destination->to_root != NULL)
		destination->root_row =
			ExecInitExtraTupleSlot(estate, state->table->desc, &TTSOpsVirtual);
	if (desc->constr != NULL && desc->constr->has_generated_stored)
		destination->generated_row =
			ExecInitExtraTupleSlot(estate, desc, &TTSOpsVirtual);

	if (info->ri_FdwRoutine != NULL)
	{
		/* The answer to a batch does not say which of its rows went in */
		info->ri_BatchSize = 1;
		destination->foreign_insert = info->ri_FdwRoutine->ExecForeignInsert;
		info->ri_FdwRoutine->ExecForeignInsert = watch_foreign_insert;
	}
	gi_trigger_forge(info, screen_row, destination, estate->es_instrument);
}

static void
begin_reserving(ConflictState *state)
{
	List *indexes = NIL;
	ListCell *cell;

	foreach (cell,
			 castNode(CustomScan, state->base.ss.ps.plan)->custom_private)
	{
		GiIndex *index = gi_index_get(lfirst_oid(cell), false);

		state->table = index->table;
		indexes = lappend(indexes, index);
	}

	/* Before any partition is opened, so that no shard is asked in vain */
	gi_write_flush(state->table);
	state->flushed = GetCurrentCommandId(false);
	state->reservations =
		gi_reservations_begin(indexes, gi_local_changes_pending);
}

/* Keys stay reserved against the statement's other INSERTs until all are done */
static void
end_reserving(ConflictState *state)
{
	ListCell *cell;

	state->done = true;
	foreach (cell, state->siblings)
		if (!((ConflictState *) lfirst(cell))->done)
			return;

	foreach (cell, state->siblings)
	{
		ConflictState *sibling = lfirst(cell);

		if (sibling->reservations != NULL)
			gi_reservations_end(sibling->reservations);
		sibling->reservations = NULL;
	}
}

static TupleTableSlot *
conflict_exec(CustomScanState *node)
{
	ConflictState *state = (ConflictState *) node;
	ModifyTableState *modify = state->modify;
	ResultRelInfo *info = modify->rootResultRelInfo;
	TupleTableSlot *row;

	/* First of all, as the source may reuse the slot that was offered */
	if (state->unsettled != NULL)
		gi_reservations_settle(state->reservations,
							   was_inserted(state->unsettled));
	state->unsettled = NULL;

	row = ExecProcNode(outerPlanState(node));
	if (TupIsNull(row))
	{
		end_reserving(state);
		return NULL;
	}

	if (state->reservations == NULL)
		begin_reserving(state);
	if (modify->mt_partition_tuple_routing != NULL)
		info =
			ExecFindPartition(modify, info, modify->mt_partition_tuple_routing,
							  row, node->ss.ps.state);
	if (gi_trigger_forged(info, screen_row) == NULL)
		add_destination(state, info);
	return row;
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
	ExecEndNode(outerPlanState(node));
}

static void
conflict_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, castNode(CustomScan, node->ss.ps.plan)->custom_private)
		names = lappend(names, get_rel_name(lfirst_oid(cell)));
	ExplainPropertyList("Conflict Arbiter Indexes", names, es);
	if (es->analyze)
		ExplainPropertyInteger("Conflicting Tuples", NULL,
							   ((ConflictState *) node)->nconflicts, es);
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
gi_conflict_plan(Plan *source, List *index_oids)
{
	CustomScan *node = makeNode(CustomScan);
	Plan *plan = &node->scan.plan;

	node->methods = &plan_methods;
	node->custom_private = index_oids;
	outerPlan(plan) = source;
	gi_plan_pass_on(plan, source);
	return plan;
}

void
gi_conflict_start(QueryDesc *query)
{
	List *writers;
	List *states = NIL;
	MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	ListCell *cell;

	writers = list_copy(query->estate->es_auxmodifytables);
	if (IsA(query->planstate, ModifyTableState))
		writers = list_append_unique_ptr(writers, query->planstate);

	foreach (cell, writers)
	{
		ConflictState *state = (ConflictState *) outerPlanState(lfirst(cell));

		if (IsA(state, CustomScanState) &&
			state->base.methods == &exec_methods)
		{
			state->modify = lfirst(cell);
			state->alone = list_length(writers) == 1;
			states = lappend(states, state);
		}
	}
	foreach (cell, states)
		((ConflictState *) lfirst(cell))->siblings = states;
	MemoryContextSwitchTo(caller);
}
