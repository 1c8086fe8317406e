/*
 * fk_action.c
 *	  Calling a referenced table's triggers for the changes in its partitions.
 *
 * Core's functions get the root table and rows in its format, so NO ACTION
 * finds a key that has gone to another partition.
 *
 * Core can defer a row's event only if the row is in the trigger's own heap.
 * So the rows are kept here, and an event without a row is queued in their
 * place, to which SET CONSTRAINTS and savepoints apply as usual.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "constraint/fk_handover.h"
#include "constraint/foreign_key.h"
#include "store/store.h"
#include "write/order.h"
#include "write/vacated.h"

GI_FUNCTION_INFO(gi_act_on_references);
GI_FUNCTION_INFO(gi_note_moved_row);

/* One foreign key's triggers on the referenced table */
typedef struct Actions
{
	GiIndex *index;
	Trigger on_delete;
	Trigger on_update;
	Trigger deferred;
} Actions;

/* What a function keeps for the length of a statement */
typedef struct Source
{
	const GiTable *table;
	Actions *actions; /* NULL if the key is gone */
	AttrMap *map;	  /* from the root's columns to the relation's */
	TupleTableSlot *before;
	TupleTableSlot *after;
} Source;

/* A row whose key has to be there, or unreferenced, when a check is due */
typedef struct Debt
{
	TransactionId xid; /* of the subtransaction, which may yet abort */
	HeapTuple row;
} Debt;

/* A subtransaction has checked this many of them */
typedef struct Mark
{
	TransactionId xid;
	int count;
} Mark;

typedef struct Debts
{
	Oid constraint;
	List *debts;
	List *marks;
} Debts;

static Actions *
find_actions(Relation root, Oid constraint)
{
	Actions *actions = palloc0(sizeof(Actions));

	for (int i = 0; root->trigdesc && i < root->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &root->trigdesc->triggers[i];
		Trigger *copy = &actions->deferred;

		if (trigger->tgconstraint != constraint ||
			RI_FKey_trigger_type(trigger->tgfoid) == RI_TRIGGER_FK)
			continue;
		if (TRIGGER_FOR_DELETE(trigger->tgtype))
			copy = &actions->on_delete;
		else if (TRIGGER_FOR_UPDATE(trigger->tgtype))
			copy = &actions->on_update;

		/* The relcache can free all that it points to. */
		*copy = *trigger;
		copy->tgname = pstrdup(trigger->tgname);
		copy->tgqual = NULL;
	}
	if (!OidIsValid(actions->deferred.tgoid))
		return NULL;
	actions->index = gi_index_get(actions->deferred.tgconstrindid, true);
	return actions->index != NULL ? actions : NULL;
}

static bool
is_enabled(const Trigger *trigger)
{
	return trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
		   trigger->tgenabled ==
			   (SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA ?
					TRIGGER_FIRES_ON_REPLICA :
					TRIGGER_FIRES_ON_ORIGIN);
}

static void
call_core(Oid function, Relation root, Trigger *trigger,
		  TupleTableSlot *before, TupleTableSlot *after)
{
	LOCAL_FCINFO(fcinfo, 0);
	TriggerData data = {.type = T_TriggerData,
						.tg_event =
							TRIGGER_EVENT_ROW | (after ? TRIGGER_EVENT_UPDATE :
														 TRIGGER_EVENT_DELETE),
						.tg_relation = root,
						.tg_trigger = trigger,
						.tg_trigslot = before,
						.tg_newslot = after};
	FmgrInfo info;

	fmgr_info(function, &info);
	InitFunctionCallInfoData(*fcinfo, &info, 0, InvalidOid, (Node *) &data,
							 NULL);
	FunctionCallInvoke(fcinfo);
}

static Debts *
debts_of(Oid constraint)
{
	Debts *debts;
	ListCell *cell;

	foreach (cell, gi_xact.deferred_keys)
		if (((Debts *) lfirst(cell))->constraint == constraint)
			return lfirst(cell);

	Assert(CurrentMemoryContext == TopTransactionContext);
	debts = palloc0(sizeof(Debts));
	debts->constraint = constraint;
	gi_xact.deferred_keys = lappend(gi_xact.deferred_keys, debts);
	return debts;
}

/* Its event joins the queue of the query whose triggers are being fired */
static void
defer(Relation root, const Actions *actions, const Trigger *like,
	  TupleTableSlot *row)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Debts *debts = debts_of(like->tgconstraint);
	Debt *debt = palloc(sizeof(Debt));
	Trigger trigger = actions->deferred;
	TriggerDesc desc = {.triggers = &trigger,
						.numtriggers = 1,
						.trig_truncate_after_statement = true};
	ResultRelInfo info = {.ri_RelationDesc = root, .ri_TrigDesc = &desc};

	debt->xid = GetCurrentTransactionId();
	debt->row = gi_copy_columns(row, actions->index->attnums);
	debts->debts = lappend(debts->debts, debt);
	MemoryContextSwitchTo(caller);

	/* Only an event for TRUNCATE is not cancelled by a later one. */
	trigger.tgtype = TRIGGER_TYPE_AFTER | TRIGGER_TYPE_TRUNCATE;
	trigger.tgenabled = TRIGGER_FIRES_ALWAYS;
	trigger.tginitdeferred = like->tginitdeferred;
	ExecASTruncateTriggers(NULL, &info);
}

/* How many need no check.  A rollback has core fire its events again. */
static int
count_settled(Debts *debts)
{
	while (debts->marks != NIL && !TransactionIdIsCurrentTransactionId(
									  ((Mark *) llast(debts->marks))->xid))
		debts->marks = list_delete_last(debts->marks);
	return debts->marks != NIL ? ((Mark *) llast(debts->marks))->count : 0;
}

static void
mark_settled(Debts *debts)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Mark *mark = debts->marks != NIL ? llast(debts->marks) : NULL;
	ListCell *cell;

	if (!IsSubTransaction())
	{
		foreach (cell, debts->debts)
			heap_freetuple(((Debt *) lfirst(cell))->row);
		list_free_deep(debts->debts);
		debts->debts = debts->marks = NIL;
	}
	else
	{
		if (mark == NULL || mark->xid != GetCurrentTransactionId())
		{
			mark = palloc(sizeof(Mark));
			mark->xid = GetCurrentTransactionId();
			debts->marks = lappend(debts->marks, mark);
		}
		mark->count = list_length(debts->debts);
	}
	MemoryContextSwitchTo(caller);
}

/* The first event that is due settles them all, for all have one setting */
static void
settle(Relation root, Trigger *trigger)
{
	Debts *debts = debts_of(trigger->tgconstraint);
	int first = count_settled(debts);
	TupleTableSlot *row;

	if (first == list_length(debts->debts))
		return;
	row = MakeSingleTupleTableSlot(RelationGetDescr(root), &TTSOpsHeapTuple);
	for (int i = first; i < list_length(debts->debts); i++)
	{
		const Debt *debt = list_nth(debts->debts, i);

		if (TransactionIdIsCurrentTransactionId(debt->xid))
			call_core(F_RI_FKEY_NOACTION_DEL, root, trigger,
					  ExecStoreHeapTuple(debt->row, row, false), NULL);
		CHECK_FOR_INTERRUPTS();
	}
	ExecDropSingleTupleTableSlot(row);
	mark_settled(debts);
}

/* Returns whether the row gave up a key.  "after" is NULL if it was deleted. */
static bool
act(Relation root, Actions *actions, Oid partition, TupleTableSlot *before,
	TupleTableSlot *after)
{
	Trigger *trigger = after ? &actions->on_update : &actions->on_delete;

	if (!is_enabled(trigger) ||
		!RI_FKey_pk_upd_check_required(trigger, root, before, after))
		return false;
	if (trigger->tgfoid != F_RI_FKEY_NOACTION_DEL)
		gi_handover_check(trigger->tgconstraint, partition, before);
	if (trigger->tgdeferrable)
		defer(root, actions, trigger, before);
	else
		call_core(trigger->tgfoid, root, trigger, before, after);
	if (trigger->tgfoid == F_RI_FKEY_CASCADE_UPD)
		gi_handover_note(actions->index, trigger->tgconstraint, partition,
						 after);
	return true;
}

/* NIL if the key has a null */
static List *
key_of(const GiIndex *index, TupleTableSlot *row)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];

	for (int i = 0; i < index->nkeys; i++)
	{
		values[i] = slot_getattr(row, index->columns[i].attnum, &isnull[i]);
		if (isnull[i])
			return NIL;
	}
	return gi_key_range(index, values, isnull, index->nkeys);
}

/*
 * A row that left for another partition has been acted on as updated by now.
 * But a BEFORE INSERT trigger there may have turned it away.
 */
static void
confirm_arrival(Relation root, Actions *actions, TupleTableSlot *before)
{
	Actions check = *actions;
	List *key = key_of(actions->index, before);

	check.on_delete = actions->on_update;
	check.on_delete.tgfoid = F_RI_FKEY_NOACTION_DEL;
	if (key != NIL && gi_fk_locate(actions->index, key) == NULL)
		act(root, &check, InvalidOid, before, NULL);
}

/* The slots pin nothing, for there is no telling when they are done with */
static Source *
source_of(FmgrInfo *function, Oid relid, Oid constraint)
{
	MemoryContext caller;
	Source *source = function->fn_extra;
	Relation relation;

	if (source != NULL)
		return source;

	caller = MemoryContextSwitchTo(function->fn_mcxt);
	source = palloc0(sizeof(Source));
	source->table = gi_table_of(relid);
	if (source->table != NULL)
	{
		TupleDesc desc = source->table->desc;

		relation = table_open(source->table->relid, AccessShareLock);
		source->actions = find_actions(relation, constraint);
		table_close(relation, NoLock);

		relation = table_open(relid, NoLock);
		source->map =
			build_attrmap_by_name(RelationGetDescr(relation), desc, false);
		table_close(relation, NoLock);
		source->before = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
		source->after = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	}
	MemoryContextSwitchTo(caller);
	return function->fn_extra = source;
}

/* The trigger of a local partition, and the one for deferred checks */
Datum
gi_act_on_references(PG_FUNCTION_ARGS)
{
	TriggerData *data = (TriggerData *) fcinfo->context;
	TupleTableSlot *before;
	Source *source;
	Relation root;
	Oid partition;

	if (!CALLED_AS_TRIGGER(fcinfo) || !data->tg_trigger->tgisinternal)
		ereport(ERROR,
				(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				 errmsg("global_index.%s() must be called by a foreign key",
						GI_FK_ACTION_FUNCTION)));
	if (TRIGGER_FIRED_FOR_STATEMENT(data->tg_event))
	{
		settle(data->tg_relation, data->tg_trigger);
		return PointerGetDatum(NULL);
	}

	partition = RelationGetRelid(data->tg_relation);
	source = source_of(fcinfo->flinfo, partition,
					   atooid(data->tg_trigger->tgargs[0]));
	if (source->actions == NULL)
		return PointerGetDatum(NULL);

	root = table_open(source->table->relid, NoLock);
	before =
		execute_attr_map_slot(source->map, data->tg_trigslot, source->before);
	if (TRIGGER_FIRED_BY_UPDATE(data->tg_event))
		act(root, source->actions, partition, before,
			execute_attr_map_slot(source->map, data->tg_newslot,
								  source->after));
	else if (HeapTupleHeaderIndicatesMovedPartitions(
				 data->tg_trigtuple->t_data))
		confirm_arrival(root, source->actions, before);
	else
		act(root, source->actions, partition, before, NULL);
	table_close(root, NoLock);
	return PointerGetDatum(NULL);
}

static HeapTupleData
tuple_of(HeapTupleHeader record)
{
	return (HeapTupleData){.t_len = HeapTupleHeaderGetDatumLength(record),
						   .t_data = record};
}

/* Only in a trigger's condition is an argument the whole of OLD or NEW */
static Oid
relation_of_argument(const FuncExpr *call, int i, int varno)
{
	const Var *var =
		call && IsA(call, FuncExpr) ? list_nth(call->args, i) : NULL;

	if (var == NULL || !IsA(var, Var) || var->varno != varno ||
		var->varattno != InvalidAttrNumber)
		ereport(ERROR,
				(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				 errmsg("global_index.%s() must be called by a foreign key",
						GI_FK_MOVE_FUNCTION)));
	return get_typ_typrelid(var->vartype);
}

/* The condition of a partitioned table's trigger, which is never true */
Datum
gi_note_moved_row(PG_FUNCTION_ARGS)
{
	const FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;
	Oid relid = relation_of_argument(call, 0, INNER_VAR);
	HeapTupleData before;
	HeapTupleData after;
	Relation table;

	relation_of_argument(call, 1, OUTER_VAR);
	before = tuple_of(PG_GETARG_HEAPTUPLEHEADER(0));
	after = tuple_of(PG_GETARG_HEAPTUPLEHEADER(1));
	table = table_open(relid, AccessShareLock);
	gi_note_move(table, &before, table, &after, false, PG_GETARG_OID(2));
	table_close(table, NoLock);
	PG_RETURN_BOOL(false);
}

/* The keys that the rows had; nulls are equal */
static int
compare_old_keys(const void *a, const void *b, void *arg)
{
	const GiIndex *index = arg;
	int order = 0;

	for (int i = 0; i < index->nkeys && order == 0; i++)
	{
		const GiColumn *column = &index->columns[i];
		bool a_null;
		bool b_null;
		Datum x = heap_getattr((*(GiVacated *const *) a)->before,
							   column->attnum, index->table->desc, &a_null);
		Datum y = heap_getattr((*(GiVacated *const *) b)->before,
							   column->attnum, index->table->desc, &b_null);

		order = a_null || b_null ?
					a_null - b_null :
					DatumGetInt32(FunctionCall2Coll(column->compare,
													column->collation, x, y));
	}
	return order;
}

/* A shard records a row that moves away as deleted, once for each move */
static bool
has_moved(const GiVacated *change, const GiIndex *index, GiVacated **moves,
		  bool *matched, int nmoves)
{
	void *arg = (void *) index;
	GiVacated **move;
	int i;

	if (change->after != NULL)
		return false;
	move = bsearch_arg(&change, moves, nmoves, sizeof(GiVacated *),
					   compare_old_keys, arg);
	if (move == NULL)
		return false;

	/* Take the first move of this key that has had no deletion yet. */
	i = (int) (move - moves);
	while (i > 0 && compare_old_keys(&change, &moves[i - 1], arg) == 0)
		i--;
	while (i < nmoves && matched[i])
		i++;
	if (i == nmoves || compare_old_keys(&change, &moves[i], arg) != 0)
		return false;
	matched[i] = true;
	return true;
}

static void
act_on_change(Relation root, Actions *actions, const GiVacated *change)
{
	const GiIndex *index = actions->index;
	TupleDesc desc = index->table->desc;
	TupleTableSlot *before = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple);
	TupleTableSlot *after = NULL;
	bool is_move = !OidIsValid(change->partition);

	ExecStoreHeapTuple(change->before, before, false);
	if (change->after != NULL)
		after = ExecStoreHeapTuple(
			change->after, MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple),
			false);

	/* A row that moves may become local, where the key's lock is not heeded. */
	if (index->table->nforeign > 0 &&
		RI_FKey_pk_upd_check_required(&actions->on_update, root, before,
									  is_move ? NULL : after))
		gi_fk_lock_out(index, key_of(index, before));
	if (act(root, actions, change->partition, before, after) && !is_move)
		gi_order_after_coordinator(
			gi_partition_get(index->table, change->partition));
}

static void
act_on_changes(Relation root, Actions *actions, List *changes)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index action", ALLOCSET_DEFAULT_SIZES);
	GiVacated **moves = palloc(list_length(changes) * sizeof(GiVacated *));
	bool *matched = palloc0(list_length(changes) * sizeof(bool));
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	int nmoves = 0;
	ListCell *cell;

	foreach (cell, changes)
		if (((GiVacated *) lfirst(cell))->has_left_shard)
			moves[nmoves++] = lfirst(cell);
	qsort_arg(moves, nmoves, sizeof(GiVacated *), compare_old_keys,
			  actions->index);

	foreach (cell, changes)
	{
		const GiVacated *change = lfirst(cell);

		if ((!OidIsValid(change->constraint) ||
			 change->constraint == actions->deferred.tgconstraint) &&
			!has_moved(change, actions->index, moves, matched, nmoves))
			act_on_change(root, actions, change);
		MemoryContextReset(scratch);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
}

/* Core's functions leave the triggers of what they change to such a query */
static void
act_as_query(List *changes)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Relation root =
		table_open(((GiVacated *) linitial(changes))->root, AccessShareLock);
	TriggerDesc *triggers = CopyTriggerDesc(root->trigdesc);

	PushActiveSnapshot(GetTransactionSnapshot());
	AfterTriggerBeginQuery();
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];
		Actions *actions =
			RI_FKey_trigger_type(trigger->tgfoid) == RI_TRIGGER_PK &&
					TRIGGER_FOR_DELETE(trigger->tgtype) ?
				find_actions(root, trigger->tgconstraint) :
				NULL;

		if (actions != NULL)
			act_on_changes(root, actions, changes);
	}
	AfterTriggerEndQuery(estate);
	PopActiveSnapshot();

	table_close(root, NoLock);
	ExecCloseResultRelations(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

bool
gi_fk_act_on_vacated(void)
{
	bool acted = false;
	List *changes;

	while ((changes = gi_take_vacated()) != NIL)
	{
		act_as_query(changes);
		gi_free_vacated(changes);
		acted = true;
	}
	return acted;
}
