/*
 * write.c
 *	  Writing changes, and all that follows from each.
 *
 * The shards get theirs first, in one round trip.  Then each change in turn is
 * made if it is local, and has its AFTER triggers queued and its row returned,
 * so that both come in the order in which the rows were proposed.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "commands/trigger.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "exec/conflict/internal.h"
#include "write/vacated.h"

void
gi_count_conflict(GiUpsert *upsert)
{
	upsert->nconflicts++;
	InstrCountTuples2(&upsert->modify->ps, 1);
}

/* The row is locked, so only this transaction can have got to it first */
static void
check_result(const GiUpsert *upsert, TM_Result result,
			 const TM_FailureData *failure)
{
	if (result == TM_Ok)
		return;
	if (result != TM_SelfModified)
		elog(ERROR, "unexpected status of a locked row: %u", result);
	if (failure->cmax == upsert->estate->es_output_cid)
		gi_refuse_second_time();
	ereport(
		ERROR,
		(errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
		 errmsg(
			 "tuple to be updated was already modified by an operation triggered by the current command"),
		 errhint("Change other rows of the table in an AFTER trigger.")));
}

/* Returns false if one of the partition's own arbiters has the row's key */
static bool
insert_speculatively(GiUpsert *upsert, const GiUpsertTarget *target,
					 List **rechecks)
{
	ResultRelInfo *info = target->inserting;
	List *arbiters = info->ri_onConflictArbiterIndexes;
	TupleTableSlot *row = target->new_row;
	EState *estate = upsert->estate;
	ItemPointerData other;

	while (gi_check_index_constraints(info, row, estate, &other, arbiters))
	{
		uint32 token =
			SpeculativeInsertionLockAcquire(GetCurrentTransactionId());
		bool overtaken = false;

		table_tuple_insert_speculative(target->relation, row,
									   estate->es_output_cid, 0, NULL, token);
		*rechecks = gi_insert_index_tuples(info, row, estate, false, true,
										   &overtaken, arbiters, false);
		table_tuple_complete_speculative(target->relation, row, token,
										 !overtaken);
		SpeculativeInsertionLockRelease(GetCurrentTransactionId());
		if (!overtaken)
			return true;
		CHECK_FOR_INTERRUPTS();
	}

	if (IsolationUsesXactSnapshot())
	{
		if (!table_tuple_fetch_row_version(target->relation, &other,
										   SnapshotAny, row))
			elog(ERROR, "failed to fetch conflicting tuple for ON CONFLICT");
		gi_check_row_visible(upsert, target->relation, row);
		ExecClearTuple(row);
	}
	return false;
}

/* These leave the row as it was written in the target's new_row */
static bool
insert_row(GiUpsert *upsert, const GiChange *change, List **rechecks)
{
	const GiUpsertTarget *target = change->target;
	ResultRelInfo *info = target->inserting;

	if (target->is_foreign)
		return gi_shard_outcome(upsert, change);

	ExecForceStoreHeapTuple(change->tuple, target->new_row, false);
	if (upsert->speculative && info->ri_NumIndices > 0)
		return insert_speculatively(upsert, target, rechecks);
	table_tuple_insert(target->relation, target->new_row,
					   upsert->estate->es_output_cid, 0, NULL);
	if (info->ri_NumIndices > 0)
		*rechecks =
			gi_insert_index_tuples(info, target->new_row, upsert->estate,
								   false, false, NULL, NIL, false);
	return true;
}

static bool
update_row(GiUpsert *upsert, const GiChange *change, List **rechecks)
{
	const GiUpsertTarget *target = change->target;
	EState *estate = upsert->estate;
	TU_UpdateIndexes indexes;
	TM_FailureData failure;
	LockTupleMode lockmode;

	if (target->is_foreign)
		return gi_shard_outcome(upsert, change);

	ExecForceStoreHeapTuple(change->tuple, target->new_row, false);
	check_result(
		upsert,
		table_tuple_update(target->relation, gi_holder_tid(change->holder),
						   target->new_row, estate->es_output_cid,
						   estate->es_snapshot, estate->es_crosscheck_snapshot,
						   true, &failure, &lockmode, &indexes),
		&failure);
	if (target->updating->ri_NumIndices > 0 && indexes != TU_None)
		*rechecks = gi_insert_index_tuples(target->updating, target->new_row,
										   estate, true, false, NULL, NIL,
										   indexes == TU_Summarizing);
	return true;
}

static void
delete_row(GiUpsert *upsert, const GiChange *change)
{
	const GiUpsertTarget *source = change->holder->target;
	EState *estate = upsert->estate;
	TM_FailureData failure;

	if (!source->is_foreign)
		check_result(upsert,
					 table_tuple_delete(
						 source->relation, gi_holder_tid(change->holder),
						 estate->es_output_cid, estate->es_snapshot,
						 estate->es_crosscheck_snapshot, true, &failure, true),
					 &failure);
	else if (strcmp(PQcmdTuples(change->deletion->result), "0") == 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
			 errmsg("could not move a row out of partition \"%s\"",
					RelationGetRelationName(source->relation)),
			 errdetail("Its shard did not delete the row."),
			 errhint("Check the triggers and policies of the shard's table.")));
}

/* A move is an update only to the foreign keys that reference the named table */
static void
check_ancestors(const GiUpsert *upsert, const GiUpsertTarget *source)
{
	ListCell *cell;

	foreach (cell, get_partition_ancestors(source->relid))
	{
		Relation ancestor;
		const TriggerDesc *desc;

		if (lfirst_oid(cell) ==
			RelationGetRelid(upsert->named->ri_RelationDesc))
			break;
		ancestor = table_open(lfirst_oid(cell), AccessShareLock);
		desc = ancestor->trigdesc;
		for (int i = 0; desc != NULL && i < desc->numtriggers; i++)
			if (!desc->triggers[i].tgisclone &&
				RI_FKey_trigger_type(desc->triggers[i].tgfoid) ==
					RI_TRIGGER_PK)
				ereport(
					ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg(
						 "cannot move a row of \"%s\" to another partition, because a foreign key references that table",
						 RelationGetRelationName(ancestor)),
					 errhint(
						 "Let the foreign key reference table \"%s\" instead.",
						 RelationGetRelationName(
							 upsert->named->ri_RelationDesc))));
		table_close(ancestor, NoLock);
	}
}

static Oid
server_of(const GiUpsertTarget *target)
{
	return target->is_foreign ?
			   GetForeignServerIdByRelId(RelationGetRelid(target->relation)) :
			   InvalidOid;
}

/* To transition tables it is an update too; row triggers see its two halves */
static bool
write_move(GiUpsert *upsert, const GiChange *change)
{
	TransitionCaptureState *capture = upsert->modify->mt_oc_transition_capture;
	const GiHolder *holder = change->holder;
	const GiUpsertTarget *source = holder->target;
	const GiUpsertTarget *target = change->target;
	EState *estate = upsert->estate;
	List *rechecks = NIL;

	if (target != NULL && server_of(source) != server_of(target))
		gi_xact_note_move();
	delete_row(upsert, change);
	if (capture != NULL && capture->tcs_update_old_table)
		ExecARUpdateTriggers(estate, source->updating, NULL, NULL,
							 gi_holder_tid(holder), gi_holder_image(holder),
							 NULL, NIL, capture, false);
	ExecARDeleteTriggers(estate, source->updating, gi_holder_tid(holder),
						 gi_holder_image(holder), NULL, true);

	if (target == NULL || !insert_row(upsert, change, &rechecks))
		return false;
	if (capture != NULL && capture->tcs_update_new_table)
		ExecARUpdateTriggers(estate, target->inserting, NULL, NULL, NULL, NULL,
							 target->new_row, NIL, capture, false);
	ExecARInsertTriggers(estate, target->inserting, target->new_row, rechecks,
						 NULL);

	if (source->is_foreign || target->is_foreign)
		gi_note_move(source->relation, holder->tuple, target->relation,
					 ExecFetchSlotHeapTuple(target->new_row, false, NULL),
					 source->is_foreign, InvalidOid);
	else
	{
		MemoryContext caller =
			MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));

		check_ancestors(upsert, source);
		MemoryContextSwitchTo(caller);
		ExecARUpdateTriggers(estate, upsert->named, source->updating,
							 target->inserting, gi_holder_tid(holder), NULL,
							 target->new_row, NIL, NULL, true);
	}
	return true;
}

static bool
write_update(GiUpsert *upsert, const GiChange *change)
{
	List *rechecks = NIL;

	if (!update_row(upsert, change, &rechecks))
		return false;
	ExecARUpdateTriggers(upsert->estate, change->target->updating, NULL, NULL,
						 gi_holder_tid(change->holder),
						 gi_holder_image(change->holder),
						 change->target->new_row, rechecks,
						 upsert->modify->mt_oc_transition_capture, false);
	return true;
}

static bool
write_insertion(GiUpsert *upsert, const GiChange *change)
{
	List *rechecks = NIL;
	bool inserted = insert_row(upsert, change, &rechecks);
	ListCell *cell;

	foreach (cell, change->keys)
		gi_key_set_state(lfirst(cell),
						 inserted ? GI_KEY_WRITTEN : GI_KEY_FREE);
	if (inserted)
		ExecARInsertTriggers(upsert->estate, change->target->inserting,
							 change->target->new_row, rechecks,
							 upsert->modify->mt_transition_capture);
	else
		InstrCountTuples2(&upsert->modify->ps, 1);
	return inserted;
}

/*
 * Programs tell an insertion by "RETURNING xmax = 0", since the new version of
 * a row inherits its lock.  One on a shard, or that has moved, does not.
 */
static void
show_lock(const GiChange *change, TupleTableSlot *row)
{
	if (change->holder != NULL &&
		(change->target->is_foreign || gi_change_is_move(change)))
		HeapTupleHeaderSetXmax(ExecFetchSlotHeapTuple(row, true, NULL)->t_data,
							   GetCurrentTransactionId());
}

static void
conclude(GiUpsert *upsert, const GiChange *change)
{
	ResultRelInfo *named = upsert->named;
	const GiHolder *holder = change->holder;
	TupleTableSlot *old_row = NULL;
	TupleTableSlot *row;

	if (upsert->modify->canSetTag)
		upsert->estate->es_processed++;
	if (named->ri_WithCheckOptions == NIL && upsert->results == NULL)
		return;

	row = gi_named_version(change->target, change->target->new_row,
						   upsert->new_row);
	if (named->ri_WithCheckOptions != NIL)
		ExecWithCheckOptions(WCO_VIEW_CHECK, named, row, upsert->estate);
	if (upsert->results == NULL)
		return;

	show_lock(change, row);
	if (holder != NULL)
		old_row = gi_named_version(
			holder->target,
			ExecStoreHeapTuple(holder->tuple, holder->target->old_row, false),
			upsert->old_row);
	ResetExprContext(named->ri_projectReturning->pi_exprContext);
	named->ri_projectReturning->pi_exprContext->ecxt_scantuple = row;
	gi_set_returning_rows(upsert->estate, named, old_row, row);
	tuplestore_puttupleslot(upsert->results,
							ExecProject(named->ri_projectReturning));
}

void
gi_write_changes(GiUpsert *upsert)
{
	GiBatch batch = {.use = GI_USE_WRITE};
	MemoryContext caller;
	ListCell *cell;

	if (upsert->changes == NIL)
		return;
	caller = MemoryContextSwitchTo(upsert->scratch);
	gi_shard_add_changes(upsert, &batch, upsert->changes);
	gi_batch_run(&batch);

	/* The executor keeps some of what it allocates. */
	MemoryContextSwitchTo(upsert->estate->es_query_cxt);
	foreach (cell, upsert->changes)
	{
		const GiChange *change = lfirst(cell);

		if (change->holder == NULL	  ? write_insertion(upsert, change) :
			gi_change_is_move(change) ? write_move(upsert, change) :
										write_update(upsert, change))
			conclude(upsert, change);
		ResetPerTupleExprContext(upsert->estate);
		CHECK_FOR_INTERRUPTS();
	}

	gi_batch_clear(&batch);
	list_free_deep(upsert->changes);
	upsert->changes = NIL;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(upsert->scratch);
}
