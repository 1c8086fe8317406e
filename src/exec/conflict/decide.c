/*
 * decide.c
 *	  Turning proposed rows into changes.
 *
 * A row's triggers, policies and constraints come in the order that they have
 * in core.  What a BEFORE trigger sees, and what the keys' states say, is
 * always as if the rows before it had been written one by one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "exec/conflict/internal.h"
#include "write/write.h"

/* The most changes that go to the shards at once */
#define MAX_CHANGES 1000

static void
check_options(GiUpsert *upsert, WCOKind kind, const GiUpsertTarget *target,
			  TupleTableSlot *row)
{
	if (upsert->named->ri_WithCheckOptions != NIL)
		ExecWithCheckOptions(kind, upsert->named,
							 gi_named_row(target, row, upsert->new_row),
							 upsert->estate);
}

static void
check_constraints(GiUpsert *upsert, ResultRelInfo *info, TupleTableSlot *row)
{
	if (RelationGetDescr(info->ri_RelationDesc)->constr != NULL)
		ExecConstraints(info, row, upsert->estate);
}

static void
generate_columns(GiUpsert *upsert, ResultRelInfo *info, TupleTableSlot *row,
				 CmdType command)
{
	const TupleConstr *constr =
		RelationGetDescr(info->ri_RelationDesc)->constr;

	row->tts_tableOid = RelationGetRelid(info->ri_RelationDesc);
	if (constr != NULL && constr->has_generated_stored)
		ExecComputeStoredGenerated(info, upsert->estate, row, command);
}

/* The row as its partition would store it, or NULL if a trigger drops it */
static TupleTableSlot *
complete_row(GiUpsert *upsert, GiUpsertTarget *target,
			 TupleTableSlot *named_row, WCOKind policy)
{
	ResultRelInfo *info = target->inserting;
	TupleTableSlot *row = gi_target_row(target, named_row);
	bool has_triggers = gi_has_triggers(info, trig_insert_before_row);

	if (has_triggers && !ExecBRInsertTriggers(upsert->estate, info, row))
		return NULL;
	generate_columns(upsert, info, row, CMD_INSERT);
	check_options(upsert, policy, target, row);

	/* A shard checks for itself, after its own triggers. */
	if (target->is_foreign)
		return row;
	check_constraints(upsert, info, row);
	if (has_triggers || info == upsert->named)
		ExecPartitionCheck(info, row, upsert->estate, true);
	return row;
}

static List *
keys_of(GiUpsert *upsert, const GiUpsertTarget *target, TupleTableSlot *row)
{
	List *keys = NIL;
	ListCell *cell;

	row = gi_root_row(upsert, target, row);
	foreach (cell, upsert->arbiters)
	{
		MemoryContext caller =
			MemoryContextSwitchTo(GetPerTupleMemoryContext(upsert->estate));
		GiKey *key = gi_key_of(lfirst(cell), row);

		MemoryContextSwitchTo(upsert->rows_context);
		if (key != NULL)
			keys = lappend(keys, key);
		MemoryContextSwitchTo(caller);
	}
	return keys;
}

void
gi_propose(GiUpsert *upsert, TupleTableSlot *named_row)
{
	GiUpsertTarget *target = gi_target_route(upsert, named_row);
	TupleTableSlot *row;
	MemoryContext caller;
	GiProposal *proposal;

	if (gi_has_triggers(target->inserting, trig_insert_before_row))
		gi_decide(upsert);
	row = complete_row(upsert, target, named_row, WCO_RLS_INSERT_CHECK);
	if (row == NULL)
		return;

	caller = MemoryContextSwitchTo(upsert->rows_context);
	proposal = palloc(sizeof(GiProposal));
	proposal->target = target;
	proposal->tuple = gi_keep_row(upsert, target, row);
	proposal->keys = keys_of(upsert, target, row);
	upsert->proposals = lappend(upsert->proposals, proposal);
	MemoryContextSwitchTo(caller);
}

static void
add_change(GiUpsert *upsert, const GiChange *change)
{
	MemoryContext caller = MemoryContextSwitchTo(upsert->rows_context);
	GiChange *copy = palloc(sizeof(GiChange));

	*copy = *change;
	upsert->changes = lappend(upsert->changes, copy);
	MemoryContextSwitchTo(caller);
}

static bool
fire_before_update(GiUpsert *upsert, const GiHolder *holder,
				   TupleTableSlot *row)
{
	const GiUpsertTarget *target = holder->target;

	return !gi_has_triggers(target->updating, trig_update_before_row) ||
		   gi_before_update_triggers(
			   upsert->estate, &upsert->modify->mt_epqstate, target->updating,
			   gi_holder_tid(holder), gi_holder_image(holder), row);
}

static bool
fire_before_delete(GiUpsert *upsert, const GiHolder *holder)
{
	const GiUpsertTarget *target = holder->target;

	return !gi_has_triggers(target->updating, trig_delete_before_row) ||
		   gi_before_delete_triggers(
			   upsert->estate, &upsert->modify->mt_epqstate, target->updating,
			   gi_holder_tid(holder), gi_holder_image(holder));
}

/* An update of the holder is about to give it this row, or none */
static void
pass_keys(GiUpsert *upsert, const GiHolder *holder,
		  const GiUpsertTarget *target, TupleTableSlot *row)
{
	TupleTableSlot *old_row =
		ExecStoreHeapTuple(holder->tuple, holder->target->old_row, false);
	ListCell *cell;

	foreach (cell, keys_of(upsert, holder->target, old_row))
		gi_key_set_state(lfirst(cell), GI_KEY_FREE);

	/* A key that another row holds will be refused when it is claimed. */
	foreach (cell, row != NULL ? keys_of(upsert, target, row) : NIL)
		if (((GiKey *) lfirst(cell))->state != GI_KEY_HELD)
			gi_key_set_state(lfirst(cell), GI_KEY_WRITTEN);
}

static void
add_update(GiUpsert *upsert, const GiHolder *holder, GiUpsertTarget *target,
		   TupleTableSlot *row)
{
	GiChange change = {.holder = holder};

	if (row != NULL)
	{
		change.target = target;
		change.tuple = gi_keep_row(upsert, target, row);
	}
	if (holder->target->is_foreign)
		gi_shard_note_version(upsert, holder->target, holder->tuple);
	pass_keys(upsert, holder, target, row);
	add_change(upsert, &change);
}

/* As an UPDATE does it: a deletion and an insertion, each with its triggers */
static void
move(GiUpsert *upsert, const GiHolder *holder, TupleTableSlot *row)
{
	GiUpsertTarget *target;

	if (upsert->router->mt_partition_tuple_routing == NULL)
		ExecPartitionCheckEmitError(holder->target->updating, row,
									upsert->estate);
	ExecCopySlot(upsert->moving_row,
				 gi_named_row(holder->target, row, upsert->new_row));
	if (!fire_before_delete(upsert, holder))
		return;

	target = gi_target_route(upsert, upsert->moving_row);
	if (gi_has_triggers(target->inserting, trig_insert_before_row))
		gi_write_changes(upsert);
	add_update(upsert, holder, target,
			   complete_row(upsert, target, upsert->moving_row,
							WCO_RLS_UPDATE_CHECK));
}

/* What the SET list makes of the holder, or NULL if WHERE leaves it alone */
static TupleTableSlot *
apply_clause(GiUpsert *upsert, const GiProposal *proposal,
			 const GiHolder *holder)
{
	OnConflictSetState *clause = upsert->named->ri_onConflict;
	ExprContext *econtext = upsert->modify->ps.ps_ExprContext;
	GiUpsertTarget *target = holder->target;
	TupleTableSlot *existing = gi_named_version(
		target, ExecStoreHeapTuple(holder->tuple, target->old_row, false),
		upsert->old_row);

	/* Nothing of the user's sees a row that a policy or a view hides. */
	if (upsert->named->ri_WithCheckOptions != NIL)
	{
		ExecWithCheckOptions(WCO_RLS_CONFLICT_CHECK, upsert->named, existing,
							 upsert->estate);
		ExecWithCheckOptions(GI_WCO_VIEW_CONFLICT_CHECK, upsert->named,
							 existing, upsert->estate);
	}

	ResetExprContext(econtext);
	econtext->ecxt_scantuple = existing;
	econtext->ecxt_innertuple =
		gi_named_row(proposal->target,
					 ExecStoreHeapTuple(proposal->tuple,
										proposal->target->proposed_row, false),
					 upsert->new_row);
	econtext->ecxt_outertuple = NULL;
	if (ExecQual(clause->oc_WhereClause, econtext))
		return gi_target_row(target, ExecProject(clause->oc_ProjInfo));
	InstrCountFiltered1(&upsert->modify->ps, 1);
	return NULL;
}

static void
update(GiUpsert *upsert, const GiProposal *proposal, const GiKey *key)
{
	const GiHolder *holder = key->holder;
	ResultRelInfo *info;
	TupleTableSlot *row;

	if (key->state == GI_KEY_WRITTEN ||
		(holder->target->is_foreign &&
		 gi_shard_has_version(upsert, holder->target, holder->tuple)))
		gi_refuse_second_time();

	info = holder->target->updating;
	if (gi_has_triggers(info, trig_update_before_row) ||
		gi_has_triggers(info, trig_delete_before_row))
		gi_write_changes(upsert);
	row = apply_clause(upsert, proposal, holder);
	if (row == NULL || !fire_before_update(upsert, holder, row))
		return;

	generate_columns(upsert, info, row, CMD_UPDATE);
	if (!ExecPartitionCheck(info, row, upsert->estate, false))
	{
		move(upsert, holder, row);
		return;
	}
	check_options(upsert, WCO_RLS_UPDATE_CHECK, holder->target, row);
	if (!holder->target->is_foreign)
		check_constraints(upsert, info, row);
	add_update(upsert, holder, holder->target, row);
}

/*
 * Bring the entries up to date, and go by them from now on.  Before 1.1, local
 * rows get their entries only when the statement ends.
 */
static void
flush(GiUpsert *upsert)
{
	ListCell *cell;

	gi_write_changes(upsert);
	gi_write_flush(upsert->table);
	foreach (cell, upsert->arbiters)
		gi_arbiter_forget(lfirst(cell), !gi_catalog_has(GI_VERSION_1_1));
	upsert->command = GetCurrentCommandId(false);
}

/* Triggers and functions may have taken or freed keys */
static void
catch_up(GiUpsert *upsert)
{
	if (upsert->command != GetCurrentCommandId(false))
		flush(upsert);
}

static GiKey *
first_with_state(const GiProposal *proposal, GiKeyState state)
{
	ListCell *cell;

	foreach (cell, proposal->keys)
		if (((GiKey *) lfirst(cell))->state == state)
			return lfirst(cell);
	return NULL;
}

static GiKey *
taken_key(const GiProposal *proposal)
{
	GiKey *key = first_with_state(proposal, GI_KEY_WRITTEN);

	return key != NULL ? key : first_with_state(proposal, GI_KEY_HELD);
}

/* The keys that these proposals need a state for, in order */
static List *
unknown_keys(List *proposals)
{
	List *keys = NIL;
	ListCell *cell;
	ListCell *key;

	foreach (cell, proposals)
	{
		const GiProposal *proposal = lfirst(cell);

		foreach (key, taken_key(proposal) == NULL ? proposal->keys : NIL)
			if (((GiKey *) lfirst(key))->state == GI_KEY_UNKNOWN)
				keys = lappend(keys, lfirst(key));
	}
	return gi_keys_sort(keys);
}

/* A row that is skipped for one key should make nobody wait for its others */
static void
find_holders(GiUpsert *upsert, List *proposals)
{
	MemoryContext caller =
		MemoryContextSwitchTo(GetPerTupleMemoryContext(upsert->estate));

	if (!upsert->updates && list_length(upsert->arbiters) > 1)
		gi_find_holders(upsert, gi_keys_listed(unknown_keys(proposals)));
	gi_find_holders(upsert, unknown_keys(proposals));
	MemoryContextSwitchTo(caller);
}

static void
decide(GiUpsert *upsert, GiProposal *proposal)
{
	GiUpsertTarget *target = proposal->target;
	GiKey *key;
	ListCell *cell;

	if (taken_key(proposal) == NULL &&
		first_with_state(proposal, GI_KEY_OFFERED) != NULL)
		gi_write_changes(upsert);
	catch_up(upsert);
	if (taken_key(proposal) == NULL &&
		first_with_state(proposal, GI_KEY_UNKNOWN) != NULL)
		find_holders(upsert, list_make1(proposal));

	if ((key = taken_key(proposal)) == NULL)
	{
		foreach (cell, proposal->keys)
			gi_key_set_state(lfirst(cell), upsert->speculative ?
											   GI_KEY_OFFERED :
											   GI_KEY_WRITTEN);
		add_change(upsert,
				   &(GiChange){NULL, target, proposal->tuple, proposal->keys});
		return;
	}

	/* A row that could never be inserted is an error, conflict or not. */
	if (target->is_foreign)
		check_constraints(
			upsert, target->inserting,
			ExecStoreHeapTuple(proposal->tuple, target->proposed_row, false));
	gi_count_conflict(upsert);
	if (upsert->updates)
		update(upsert, proposal, key);
}

void
gi_decide(GiUpsert *upsert)
{
	ListCell *cell;

	if (upsert->proposals == NIL)
		return;

	/* A WITH query writes without a command of its own. */
	if (!upsert->alone)
		flush(upsert);
	catch_up(upsert);
	find_holders(upsert, upsert->proposals);

	foreach (cell, upsert->proposals)
	{
		decide(upsert, lfirst(cell));
		if (list_length(upsert->changes) >= MAX_CHANGES)
			gi_write_changes(upsert);
		ResetPerTupleExprContext(upsert->estate);
		CHECK_FOR_INTERRUPTS();
	}
	gi_write_changes(upsert);
	list_free(upsert->proposals);
	upsert->proposals = NIL;

	if (MemoryContextMemAllocated(upsert->rows_context, false) >
			work_mem * 1024L &&
		gi_catalog_has(GI_VERSION_1_1))
	{
		flush(upsert);
		foreach (cell, upsert->arbiters)
			gi_arbiter_clear(lfirst(cell));
		MemoryContextReset(upsert->rows_context);
	}
}
