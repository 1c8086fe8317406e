/*
 * move.c
 *	  Moving the rows that an UPDATE takes out of a foreign partition.
 *
 * Core leaves a foreign row to the wrapper, and postgres_fdw updates it where
 * it is.  So each new row is looked at on its way there.  One that no longer
 * belongs in its partition is deleted instead, and core is told that nothing
 * was updated.
 *
 * Those rows are inserted only when the statement has read all that it will.
 * A shard shows a scan what the same statement has written before, so a row
 * that arrived earlier could be updated again.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/tupconvert.h"
#include "commands/trigger.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "foreign/fdwapi.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

#include "exec/departure.h"
#include "exec/move.h"
#include "tricks/tricks.h"
#include "util/xact_state.h"
#include "write/vacated.h"

typedef struct Mover
{
	dlist_node link;
	MemoryContextCallback on_end;
	ModifyTableState *modify;

	/* The functions that ours stand in for */
	ExecForeignUpdate_function update;
	ExecProcNodeMtd fetch;
	ExecProcNodeMtd run;

	/* The rest is set up when the first row leaves */
	ResultRelInfo **deleters; /* by result relation */
	List *inserters;
	Tuplestorestate *rows; /* three for each move, as in these slots */
	TupleTableSlot *plan_row;
	TupleTableSlot *old_row; /* both in the format of the named table */
	TupleTableSlot *new_row;
	Tuplestorestate *results; /* of RETURNING */
	TupleTableSlot *result;
} Mover;

/* Those of all statements that are running */
static dlist_head movers = DLIST_STATIC_INIT(movers);

/* By its node, that node's source of rows, or one of its result relations */
static Mover *
find_mover(const PlanState *node, const ResultRelInfo *info)
{
	dlist_iter iter;

	dlist_foreach (iter, &movers)
	{
		Mover *mover = dlist_container(Mover, link, iter.cur);
		const ModifyTableState *modify = mover->modify;

		if (node != NULL ?
				node == &modify->ps || node == outerPlanState(modify) :
				info >= modify->resultRelInfo &&
					info < modify->resultRelInfo + modify->mt_nrels)
			return mover;
	}
	elog(ERROR, "UPDATE of a table with shards was not started");
}

static void
forget_mover(void *mover)
{
	dlist_delete(&((Mover *) mover)->link);
}

/* A row that was in the wrong partition before is not this statement's doing */
static bool
may_change_key(EState *estate, ResultRelInfo *info)
{
	MemoryContext caller =
		MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	Bitmapset *key = NULL;

	pull_varattnos((Node *) RelationGetPartitionQual(info->ri_RelationDesc), 1,
				   &key);
	MemoryContextSwitchTo(caller);
	return bms_overlap(key, ExecGetUpdatedCols(info, estate)) ||
		   (info->ri_TrigDesc != NULL &&
			info->ri_TrigDesc->trig_update_before_row);
}

static void
begin_moving(Mover *mover, const TupleTableSlot *plan_row)
{
	ModifyTableState *modify = mover->modify;
	EState *estate = modify->ps.state;
	TupleDesc desc =
		RelationGetDescr(modify->rootResultRelInfo->ri_RelationDesc);

	mover->deleters = palloc0(modify->mt_nrels * sizeof(ResultRelInfo *));
	mover->rows = tuplestore_begin_heap(false, false, work_mem);
	mover->plan_row = ExecInitExtraTupleSlot(
		estate, plan_row->tts_tupleDescriptor, plan_row->tts_ops);
	mover->old_row = ExecInitExtraTupleSlot(estate, desc, &TTSOpsVirtual);
	mover->new_row = ExecInitExtraTupleSlot(estate, desc, &TTSOpsVirtual);
	if (modify->resultRelInfo->ri_projectReturning == NULL)
		return;
	mover->results = tuplestore_begin_heap(false, false, work_mem);
	mover->result = ExecInitExtraTupleSlot(
		estate, modify->ps.ps_ResultTupleDesc, &TTSOpsMinimalTuple);
}

static TupleTableSlot *
convert(const TupleConversionMap *map, TupleTableSlot *row,
		TupleTableSlot *spare)
{
	return map != NULL ? execute_attr_map_slot(map->attrMap, row, spare) : row;
}

/* The shard's own message does not say why; see gi_foreign_row_by_row() */
static void
explain_ambiguity(void *arg)
{
	if (geterrcode() == ERRCODE_CARDINALITY_VIOLATION)
		errhint(
			"If the shard's table is partitioned itself, delete the row and insert it again to change its partition key.");
}

/* With a deleter for "info", this deletes the row */
static TupleTableSlot *
send_row(ExecForeignUpdate_function send, EState *estate, ResultRelInfo *info,
		 TupleTableSlot *row, TupleTableSlot *plan_row)
{
	ErrorContextCallback callback = {error_context_stack, explain_ambiguity};

	error_context_stack = &callback;
	row = send(estate, info, row, plan_row);
	error_context_stack = callback.previous;
	return row;
}

/* False if a trigger has kept the row, or a join has met it before */
static bool
delete_row(Mover *mover, ResultRelInfo *info, TupleTableSlot *plan_row)
{
	ModifyTableState *modify = mover->modify;
	ResultRelInfo **deleter = &mover->deleters[info - modify->resultRelInfo];
	HeapTuple old = ExecFetchSlotHeapTuple(info->ri_oldTupleSlot, true, NULL);
	EState *estate = modify->ps.state;

	if (info->ri_TrigDesc != NULL &&
		info->ri_TrigDesc->trig_delete_before_row &&
		!gi_before_delete_triggers(estate, &modify->mt_epqstate, info, NULL,
								   old))
		return false;

	if (*deleter == NULL)
	{
		Oid relid = RelationGetRelid(info->ri_RelationDesc);

		gi_check_departure(gi_borrow(relid, gi_result_rel_user(info, estate)),
						   relid);

		/* Being in this list tells maintenance that whole rows have changed */
		*deleter = gi_result_begin_deleting(modify, info);
		estate->es_tuple_routing_result_relations =
			lappend(estate->es_tuple_routing_result_relations, *deleter);
	}
	if (send_row(info->ri_FdwRoutine->ExecForeignDelete, estate, *deleter,
				 info->ri_oldTupleSlot, plan_row) == NULL)
		return false;
	ExecARDeleteTriggers(estate, info, NULL, old, NULL, true);
	return true;
}

static TupleTableSlot *
update_or_delete(EState *estate, ResultRelInfo *info, TupleTableSlot *row,
				 TupleTableSlot *plan_row)
{
	Mover *mover = find_mover(NULL, info);
	Relation relation = info->ri_RelationDesc;
	TupleConversionMap *map;

	if (ExecPartitionCheck(info, row, estate, false) ||
		!may_change_key(estate, info))
		return send_row(mover->update, estate, info, row, plan_row);

	if (info == mover->modify->rootResultRelInfo)
		ExecPartitionCheckEmitError(info, row, estate);
	if (mover->modify->mt_transition_capture != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot move a row out of foreign partition \"%s\"",
						RelationGetRelationName(relation)),
				 errdetail("A trigger of the table has a transition table."),
				 errhint("Delete the row, and insert it again.")));

	Assert(CurrentMemoryContext == estate->es_query_cxt);
	if (mover->rows == NULL)
		begin_moving(mover, plan_row);
	if (!delete_row(mover, info, plan_row))
		return NULL;

	map = ExecGetChildToRootMap(info);
	tuplestore_puttupleslot(mover->rows, plan_row);
	tuplestore_puttupleslot(
		mover->rows, convert(map, info->ri_oldTupleSlot, mover->old_row));
	tuplestore_puttupleslot(mover->rows, convert(map, row, mover->new_row));
	return NULL;
}

/* Foreign keys need the whole row back, not just what RETURNING names */
static ResultRelInfo *
inserter_for(Mover *mover, const ResultRelInfo *info)
{
	ListCell *cell;

	foreach (cell, mover->inserters)
		if (((ResultRelInfo *) lfirst(cell))->ri_RelationDesc ==
			info->ri_RelationDesc)
			return lfirst(cell);
	mover->inserters = lappend(mover->inserters,
							   gi_result_begin_inserting(mover->modify, info));
	return llast(mover->inserters);
}

/* Returns the row as it was written, or NULL if a trigger has dropped it */
static TupleTableSlot *
insert_row(Mover *mover, ResultRelInfo *info, TupleTableSlot *row)
{
	EState *estate = mover->modify->ps.state;
	Relation relation = info->ri_RelationDesc;
	const TupleConstr *constraints = RelationGetDescr(relation)->constr;
	List *rechecks = NIL;

	ExecMaterializeSlot(row);
	row->tts_tableOid = RelationGetRelid(relation);
	if (info->ri_TrigDesc != NULL && info->ri_TrigDesc->trig_insert_before_row)
	{
		if (!ExecBRInsertTriggers(estate, info, row))
			return NULL;
		ExecPartitionCheck(info, row, estate, true);
	}
	if (constraints != NULL && constraints->has_generated_stored)
		ExecComputeStoredGenerated(info, estate, row, CMD_INSERT);
	ExecWithCheckOptions(WCO_RLS_UPDATE_CHECK, info, row, estate);

	if (info->ri_FdwRoutine != NULL)
	{
		row = info->ri_FdwRoutine->ExecForeignInsert(
			estate, inserter_for(mover, info), row, NULL);
		if (row == NULL)
			return NULL;
	}
	else
	{
		if (constraints != NULL)
			ExecConstraints(info, row, estate);
		table_tuple_insert(relation, row, estate->es_output_cid, 0, NULL);
		if (info->ri_NumIndices > 0)
			rechecks = gi_insert_index_tuples(info, row, estate, false, false,
											  NULL, NIL, false);
	}
	row->tts_tableOid = RelationGetRelid(relation);
	ExecARInsertTriggers(estate, info, row, rechecks, NULL);
	list_free(rechecks);
	ExecWithCheckOptions(WCO_VIEW_CHECK, info, row, estate);
	return row;
}

/* The partition that the present row comes from */
static Oid
source_of(const Mover *mover)
{
	const ModifyTableState *modify = mover->modify;
	bool isnull;

	if (!AttributeNumberIsValid(modify->mt_resultOidAttno))
		return RelationGetRelid(modify->resultRelInfo->ri_RelationDesc);
	return DatumGetObjectId(
		slot_getattr(mover->plan_row, modify->mt_resultOidAttno, &isnull));
}

static void
keep_result(Mover *mover, ResultRelInfo *target, TupleTableSlot *row)
{
	EState *estate = mover->modify->ps.state;
	ExprContext *econtext = target->ri_projectReturning->pi_exprContext;
	TupleTableSlot *old_row =
		convert(gi_root_to_child_map(target, estate), mover->old_row,
				ExecGetReturningSlot(estate, target));

	old_row->tts_tableOid = source_of(mover);
	ResetExprContext(econtext);
	econtext->ecxt_scantuple = row;
	econtext->ecxt_outertuple = mover->plan_row;
	gi_set_returning_rows(estate, target, old_row, row);
	tuplestore_puttupleslot(mover->results,
							ExecProject(target->ri_projectReturning));
}

static void
finish_move(Mover *mover, ModifyTableState *router)
{
	EState *estate = router->ps.state;
	ResultRelInfo *named = router->rootResultRelInfo;
	ResultRelInfo *target =
		ExecFindPartition(router, named, router->mt_partition_tuple_routing,
						  mover->new_row, estate);
	TupleTableSlot *row =
		insert_row(mover, target,
				   convert(gi_root_to_child_map(target, estate),
						   mover->new_row, target->ri_PartitionTupleSlot));
	MemoryContext caller;

	if (row == NULL)
		return;
	if (target->ri_FdwRoutine == NULL ||
		GetForeignServerIdByRelId(row->tts_tableOid) !=
			GetForeignServerIdByRelId(source_of(mover)))
		gi_xact_note_move();

	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));
	gi_note_move(named->ri_RelationDesc, ExecCopySlotHeapTuple(mover->old_row),
				 target->ri_RelationDesc, ExecCopySlotHeapTuple(row), true,
				 InvalidOid);
	MemoryContextSwitchTo(caller);

	if (router->canSetTag)
		estate->es_processed++;
	if (mover->results != NULL)
		keep_result(mover, target, row);
}

static bool
read_row(Mover *mover, TupleTableSlot *stored, TupleTableSlot *row)
{
	if (!tuplestore_gettupleslot(mover->rows, true, false, stored))
		return false;
	ExecCopySlot(row, stored);
	ExecClearTuple(stored);
	return true;
}

static void
finish_moves(Mover *mover)
{
	ModifyTableState *modify = mover->modify;
	ModifyTableState *router = gi_modify_router(modify);
	EState *estate = modify->ps.state;
	TupleTableSlot *plan_row = ExecInitExtraTupleSlot(
		estate, mover->plan_row->tts_tupleDescriptor, &TTSOpsMinimalTuple);
	TupleTableSlot *row = ExecInitExtraTupleSlot(
		estate, mover->new_row->tts_tupleDescriptor, &TTSOpsMinimalTuple);
	ListCell *cell;

	for (int i = 0; i < modify->mt_nrels; i++)
		if (mover->deleters[i] != NULL)
			mover->deleters[i]->ri_FdwRoutine->EndForeignModify(
				estate, mover->deleters[i]);

	while (read_row(mover, plan_row, mover->plan_row) &&
		   read_row(mover, row, mover->old_row) &&
		   read_row(mover, row, mover->new_row))
	{
		CHECK_FOR_INTERRUPTS();
		finish_move(mover, router);
		ResetPerTupleExprContext(estate);
	}
	foreach (cell, mover->inserters)
		((ResultRelInfo *) lfirst(cell))
			->ri_FdwRoutine->EndForeignInsert(estate, lfirst(cell));
	tuplestore_end(mover->rows);
	mover->rows = NULL;
}

/*
 * Core moves the rows of local partitions itself; has one gone to a shard?  Of
 * a MERGE that changes keys and also inserts, that has to be assumed.
 */
static bool
has_routed_to_shard(const ModifyTableState *modify)
{
	EState *estate = modify->ps.state;
	bool may_move = modify->operation == CMD_UPDATE;
	ListCell *cell;

	for (int i = 0; modify->mt_merge_updated > 0 && i < modify->mt_nrels; i++)
		may_move |= may_change_key(estate, &modify->resultRelInfo[i]);

	foreach (cell, may_move ? estate->es_tuple_routing_result_relations : NIL)
	{
		const ResultRelInfo *info = lfirst(cell);

		if (info->ri_FdwRoutine != NULL && info->ri_RangeTableIndex == 0 &&
			info->ri_RootResultRelInfo == modify->rootResultRelInfo)
			return true;
	}
	return false;
}

/* The insertions come before the AFTER STATEMENT triggers are queued */
static TupleTableSlot *
fetch_then_insert(PlanState *source)
{
	Mover *mover = find_mover(source, NULL);
	TupleTableSlot *row = mover->fetch(source);

	if (!TupIsNull(row))
		return row;
	if (has_routed_to_shard(mover->modify))
		gi_xact_note_move();
	if (mover->rows != NULL)
		finish_moves(mover);
	return NULL;
}

/* RETURNING gives the rows that have moved after all others */
static TupleTableSlot *
run_then_return(PlanState *node)
{
	Mover *mover = find_mover(node, NULL);
	TupleTableSlot *row = mover->run(node);

	if (!TupIsNull(row) || mover->results == NULL)
		return row;
	if (tuplestore_gettupleslot(mover->results, true, false, mover->result))
		return ExecCopySlot(node->ps_ResultTupleSlot, mover->result);
	tuplestore_end(mover->results);
	mover->results = NULL;
	return NULL;
}

void
gi_move_start(ModifyTableState *modify)
{
	PlanState *source = outerPlanState(modify);
	const GiTable *table;
	Mover *mover;

	if (modify->operation != CMD_UPDATE && modify->operation != CMD_MERGE)
		return;
	table = gi_table_of(
		RelationGetRelid(modify->rootResultRelInfo->ri_RelationDesc));
	if (table == NULL || table->nforeign == 0)
		return;

	mover = palloc0(sizeof(Mover));
	mover->modify = modify;
	mover->on_end = (MemoryContextCallback){forget_mover, mover};
	dlist_push_head(&movers, &mover->link);
	MemoryContextRegisterResetCallback(modify->ps.state->es_query_cxt,
									   &mover->on_end);

	/*
	 * Each has its own copy of the routines.  An idle one is updated directly.
	 */
	for (int i = 0; i < modify->mt_nrels; i++)
	{
		ResultRelInfo *info = &modify->resultRelInfo[i];

		if (info->ri_FdwRoutine == NULL || gi_result_is_idle(info))
			continue;
		mover->update = info->ri_FdwRoutine->ExecForeignUpdate;
		info->ri_FdwRoutine->ExecForeignUpdate = update_or_delete;
	}
	mover->fetch = source->ExecProcNodeReal;
	ExecSetExecProcNode(source, fetch_then_insert);
	mover->run = modify->ps.ExecProcNodeReal;
	ExecSetExecProcNode(&modify->ps, run_then_return);
}
