/*
 * local.c
 *	  The triggers, and the changes of local partitions that wait for a flush.
 *
 * Core fires AFTER triggers row by row when a statement ends, so ours could
 * not get ahead of the user's.  But it evaluates a trigger's WHEN clause as
 * soon as the row has changed.  That is where a change is captured, and the
 * clause is false, so that nothing is queued.
 *
 * Until the extension is updated to 1.1, the triggers have no such clause, and
 * capture when they fire.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "unique/key_share.h"
#include "write/internal.h"

GI_FUNCTION_INFO(gi_capture_change);
GI_FUNCTION_INFO(gi_capture_row);
GI_FUNCTION_INFO(gi_guard);

/* An image is a row of the root table, followed by these columns */
enum
{
	EXTRA_PARTITION,
	EXTRA_XID, /* of the subtransaction, which may yet abort */
	EXTRA_IS_NEW,
	NUM_EXTRAS
};

/* The changes of one table */
typedef struct Changes
{
	MemoryContext context;
	const GiTable *table; /* says which columns the images have */
	int level;			  /* the outermost that has a change here */
	int applied;  /* the level whose rollback would undo their entries, or 0 */
	bool unowned; /* the running statements do not account for all of them */
	bool only_inserts;
	uint64 operations; /* gi_store_operations before the first */
	List *partitions;
	TupleTableSlot *image;
	Tuplestorestate *images;
} Changes;

/* What the trigger keeps for the length of a statement */
typedef struct Source
{
	const GiTable *table;	 /* NULL if the partition has no index */
	AttrMap *map;			 /* from the root's columns to the partition's */
	TupleTableSlot *rows[2]; /* for gi_capture_change(), old and new */
} Source;

static TupleDesc
image_desc(TupleDesc root)
{
	TupleDesc desc = CreateTemplateTupleDesc(root->natts + NUM_EXTRAS);

	for (int i = 1; i <= root->natts; i++)
		TupleDescCopyEntry(desc, (AttrNumber) i, root, (AttrNumber) i);
	for (int i = 1; i <= NUM_EXTRAS; i++)
		TupleDescInitBuiltinEntry(desc, (AttrNumber) (root->natts + i),
								  "extra", INT4OID, -1, 0);
	return desc;
}

static Changes *
changes_of(const GiTable *table)
{
	ResourceOwner owner = CurrentResourceOwner;
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context;
	Changes *changes;
	ListCell *cell;

	foreach (cell, gi_xact.local_changes)
		if (((Changes *) lfirst(cell))->table == table &&
			((Changes *) lfirst(cell))->applied == 0)
			return lfirst(cell);

	context = AllocSetContextCreate(TopTransactionContext,
									"global_index local changes",
									ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(context);
	changes = palloc0(sizeof(Changes));
	changes->context = context;
	changes->table = table;
	changes->only_inserts = true;
	changes->operations = gi_store_operations;
	changes->level = GetCurrentTransactionNestLevel();
	changes->image =
		MakeSingleTupleTableSlot(image_desc(table->desc), &TTSOpsMinimalTuple);

	/* Its file has to outlive a subtransaction. */
	CurrentResourceOwner = TopTransactionResourceOwner;
	changes->images = tuplestore_begin_heap(false, false, work_mem);
	CurrentResourceOwner = owner;

	MemoryContextSwitchTo(TopTransactionContext);
	gi_xact.local_changes = lappend(gi_xact.local_changes, changes);
	MemoryContextSwitchTo(caller);
	gi_xact.has_written = true;
	return changes;
}

static void
put_image(const Source *source, Oid relid, TupleTableSlot *row, bool is_new)
{
	Changes *changes = changes_of(source->table);
	TupleDesc desc = changes->image->tts_tupleDescriptor;
	Datum *values = palloc0(desc->natts * sizeof(Datum));
	bool *isnull = palloc0(desc->natts * sizeof(bool));
	Datum *extras = values + source->table->desc->natts;
	MemoryContext caller;
	int attnum = -1;

	memset(isnull, true, source->table->desc->natts * sizeof(bool));
	while ((attnum = bms_next_member(source->table->attnums, attnum)) >= 0)
	{
		int i = attnum - 1;

		values[i] = slot_getattr(row, source->map->attnums[i], &isnull[i]);
		if (!isnull[i] && TupleDescAttr(desc, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			values[i] = PointerGetDatum(detoast_external_attr(
				(struct varlena *) DatumGetPointer(values[i])));
	}
	extras[EXTRA_PARTITION] = ObjectIdGetDatum(relid);
	extras[EXTRA_XID] = TransactionIdGetDatum(GetCurrentTransactionId());
	extras[EXTRA_IS_NEW] = Int32GetDatum(is_new);
	tuplestore_putvalues(changes->images, desc, values, isnull);

	changes->only_inserts &= is_new;
	changes->unowned |= !gi_statement_is_prompt(source->table->relid);
	caller = MemoryContextSwitchTo(changes->context);
	changes->partitions = list_append_unique_oid(changes->partitions, relid);
	MemoryContextSwitchTo(caller);
}

static bool
differs(const Source *source, TupleTableSlot *before, TupleTableSlot *after)
{
	int attnum = -1;

	while ((attnum = bms_next_member(source->table->attnums, attnum)) >= 0)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(source->table->desc, attnum - 1);
		bool was_null;
		bool is_null;
		Datum old_value =
			slot_getattr(before, source->map->attnums[attnum - 1], &was_null);
		Datum new_value =
			slot_getattr(after, source->map->attnums[attnum - 1], &is_null);

		if (was_null != is_null ||
			(!is_null &&
			 !datum_image_eq(old_value, new_value, attribute->attbyval,
							 attribute->attlen)))
			return true;
	}
	return false;
}

/* Either row may be NULL */
static void
capture(const Source *source, Oid relid, TupleTableSlot *before,
		TupleTableSlot *after)
{
	if (before != NULL && after != NULL && !differs(source, before, after))
		return;
	if (before != NULL)
		put_image(source, relid, before, false);
	if (after != NULL)
		put_image(source, relid, after, true);
}

static Source *
source_of(FmgrInfo *function, Relation partition)
{
	if (function->fn_extra == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(function->fn_mcxt);
		Source *source = palloc0(sizeof(Source));

		source->table = gi_table_keeping(RelationGetRelid(partition));
		if (source->table != NULL)
			source->map = build_attrmap_by_name(RelationGetDescr(partition),
												source->table->desc, false);
		function->fn_extra = source;
		MemoryContextSwitchTo(caller);
	}
	return function->fn_extra;
}

/* Only in a WHEN clause is an argument a system column of OLD or NEW */
static bool
is_called_by_trigger(const FuncExpr *call)
{
	if (call == NULL || !IsA(call, FuncExpr) || list_length(call->args) < 2)
		return false;
	for (int i = 0; i < list_length(call->args); i++)
	{
		const Var *var = list_nth(call->args, i);

		if (!IsA(var, Var) ||
			(var->varno != INNER_VAR && var->varno != OUTER_VAR) ||
			var->varattno != (i == 0 ? TableOidAttributeNumber :
									   SelfItemPointerAttributeNumber))
			return false;
	}
	return true;
}

static TupleTableSlot *
fetch_row(Source *source, Relation partition, ItemPointer tid, bool is_new)
{
	/* There is no telling when the slot is done with, so it pins nothing. */
	if (source->rows[is_new] == NULL)
	{
		MemoryContext caller =
			MemoryContextSwitchTo(GetMemoryChunkContext(source));

		source->rows[is_new] = MakeSingleTupleTableSlot(
			CreateTupleDescCopyConstr(RelationGetDescr(partition)),
			table_slot_callbacks(partition));
		MemoryContextSwitchTo(caller);
	}

	/* Changes have to reach us in their order. */
	if (!table_tuple_fetch_row_version(partition, tid,
									   is_new ? SnapshotSelf : SnapshotAny,
									   source->rows[is_new]))
		ereport(
			ERROR,
			(errcode(ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION),
			 errmsg(
				 "row of \"%s\" was modified again before its global indexes had seen it",
				 RelationGetRelationName(partition)),
			 errhint(
				 "Do not modify the table from a trigger's WHEN condition.")));
	return source->rows[is_new];
}

/* The WHEN clause.  It is given tableoid, and the ctid of OLD, NEW or both. */
Datum
gi_capture_change(PG_FUNCTION_ARGS)
{
	const FuncExpr *call = (FuncExpr *) fcinfo->flinfo->fn_expr;
	TupleTableSlot *rows[2] = {NULL, NULL};
	Relation partition;
	Source *source;

	if (!is_called_by_trigger(call))
		ereport(
			ERROR,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 errmsg(
				 "global_index.capture_change() must be called by a trigger's WHEN condition")));

	partition = table_open(PG_GETARG_OID(0), NoLock);
	source = source_of(fcinfo->flinfo, partition);
	for (int i = 1; source->table != NULL && i < PG_NARGS(); i++)
	{
		bool is_new = list_nth_node(Var, call->args, i)->varno == OUTER_VAR;

		rows[is_new] = fetch_row(source, partition,
								 (ItemPointer) PG_GETARG_POINTER(i), is_new);
	}
	if (rows[false] != NULL && rows[true] != NULL &&
		differs(source, rows[false], rows[true]))
		gi_hold_changed_key(source->table, partition, rows[false], rows[true]);
	capture(source, RelationGetRelid(partition), rows[false], rows[true]);
	for (int i = 0; i < 2; i++)
		if (rows[i] != NULL)
			ExecClearTuple(rows[i]);
	table_close(partition, NoLock);
	PG_RETURN_BOOL(gi_copy_wants_event());
}

Datum
gi_capture_row(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	const Source *source;
	bool inserts;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!TRIGGER_FIRED_AFTER(trigger->tg_event) ||
		!TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		ereport(
			ERROR,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 errmsg(
				 "global_index.capture_row() must be called as an AFTER ROW trigger")));

	if (gi_copy_event_fired())
		return PointerGetDatum(NULL);

	source = source_of(fcinfo->flinfo, trigger->tg_relation);
	if (source->table == NULL)
		return PointerGetDatum(NULL);

	/* The statement has been flushed as if this trigger had its WHEN clause. */
	if (!gi_statement_flushes_last())
		ereport(
			ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg(
				 "could not serialize access due to a concurrent update of extension \"%s\"",
				 GI_EXTENSION)));

	inserts = TRIGGER_FIRED_BY_INSERT(trigger->tg_event);
	capture(source, RelationGetRelid(trigger->tg_relation),
			inserts ? NULL : trigger->tg_trigslot,
			inserts									   ? trigger->tg_trigslot :
			TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) ? trigger->tg_newslot :
														 NULL);
	return PointerGetDatum(NULL);
}

/*
 * Have a BEFORE STATEMENT trigger fire once more, ahead of the statement's
 * AFTER triggers.  Only an event for TRUNCATE is not cancelled by a later one.
 */
static void
queue_again(const TriggerData *data)
{
	Trigger trigger = *data->tg_trigger;
	TriggerDesc desc = {.triggers = &trigger,
						.numtriggers = 1,
						.trig_truncate_after_statement = true};
	ResultRelInfo info = {.ri_RelationDesc = data->tg_relation,
						  .ri_TrigDesc = &desc};

	Assert(trigger.tgqual == NULL && !trigger.tgdeferrable);
	trigger.tgtype = TRIGGER_TYPE_AFTER | TRIGGER_TYPE_TRUNCATE;
	ExecASTruncateTriggers(NULL, &info);
}

/* Its main job is done by the time it is called: the library has been loaded. */
Datum
gi_guard(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;

	if (CALLED_AS_TRIGGER(fcinfo) && TRIGGER_FIRED_AFTER(trigger->tg_event))
		(void) gi_copy_event_fired();
	else if (CALLED_AS_TRIGGER(fcinfo) && gi_copy_wants_event())
		queue_again(trigger);
	return PointerGetDatum(NULL);
}

bool
gi_local_changes_pending(Oid relid)
{
	ListCell *cell;

	foreach (cell, gi_xact.local_changes)
	{
		const Changes *changes = lfirst(cell);

		if (changes->unowned && changes->applied == 0 &&
			list_member_oid(changes->partitions, relid))
			return true;
	}
	return false;
}

Oid
gi_local_changes_any(void)
{
	ListCell *cell;

	foreach (cell, gi_xact.local_changes)
		if (((Changes *) lfirst(cell))->applied == 0)
			return ((Changes *) lfirst(cell))->table->relid;
	return InvalidOid;
}

static void
add_image(const Changes *changes, GiTable *table, List *deltas)
{
	TupleTableSlot *image = changes->image;
	const Datum *extras = image->tts_values + changes->table->desc->natts;
	const GiPartition *partition;
	bool is_new;
	ListCell *cell;

	slot_getallattrs(image);
	partition =
		gi_partition_get(table, DatumGetObjectId(extras[EXTRA_PARTITION]));
	is_new = DatumGetInt32(extras[EXTRA_IS_NEW]);
	if (partition == NULL || !TransactionIdIsCurrentTransactionId(
								 DatumGetTransactionId(extras[EXTRA_XID])))
		return;

	/* The build of an index that is newer than the image waits for us. */
	foreach (cell, deltas)
	{
		const GiIndex *index = gi_delta_index(lfirst(cell));

		if (bms_is_subset(index->attnums, changes->table->attnums))
			gi_delta_add(lfirst(cell), &index->members[partition->position], 0,
						 is_new ? NULL : image, is_new ? image : NULL);
	}
}

static void
discard(Changes *changes)
{
	tuplestore_end(changes->images);
	MemoryContextDelete(changes->context);
}

/*
 * Is all that a flush will apply new rows, sure to have no entries?  A repair
 * in the middle of the statement would have given them some.
 */
static bool
are_new_rows(GiIndex *index)
{
	const Changes *changes;
	ListCell *cell;

	if (list_length(gi_xact.local_changes) != 1 ||
		OidIsValid(gi_foreign_any()))
		return false;
	changes = linitial(gi_xact.local_changes);
	if (changes->table != index->table || !changes->only_inserts ||
		changes->operations != gi_store_operations)
		return false;

	foreach (cell, changes->partitions)
	{
		const GiPartition *partition =
			gi_partition_get(index->table, lfirst_oid(cell));

		if (partition == NULL ||
			index->members[partition->position].state != GI_MEMBER_BUILT ||
			!gi_row_key_is_backed(&index->members[partition->position]))
			return false;
	}
	return true;
}

void
gi_local_changes_collect(Oid root, GiTable *table, List *deltas)
{
	ListCell *cell;

	foreach (cell, deltas)
		if (are_new_rows(gi_delta_index(lfirst(cell))))
			gi_delta_expect_new_rows(lfirst(cell));

	foreach (cell, gi_xact.local_changes)
	{
		Changes *changes = lfirst(cell);
		MemoryContext scratch;
		MemoryContext caller;

		if (changes->table->relid != root || changes->applied != 0)
			continue;

		for (int i = 0; i < list_length(changes->partitions); i++)
			gi_note_partition(list_nth_oid(changes->partitions, i));

		scratch = AllocSetContextCreate(changes->context, "global_index image",
										ALLOCSET_DEFAULT_SIZES);
		caller = CurrentMemoryContext;
		while (table != NULL && tuplestore_gettupleslot(changes->images, true,
														false, changes->image))
		{
			MemoryContextSwitchTo(scratch);
			add_image(changes, table, deltas);
			MemoryContextSwitchTo(caller);
			MemoryContextReset(scratch);
			CHECK_FOR_INTERRUPTS();
		}
		ExecClearTuple(changes->image);
		MemoryContextDelete(scratch);

		/* Those of an outer level are needed again if this one rolls back. */
		changes->applied = GetCurrentTransactionNestLevel();
		if (changes->applied > changes->level)
			tuplestore_rescan(changes->images);
		else
		{
			gi_xact.local_changes =
				foreach_delete_current(gi_xact.local_changes, cell);
			discard(changes);
		}
	}
}

void
gi_local_changes_end_level(int level, bool committed)
{
	ListCell *cell;

	foreach (cell, gi_xact.local_changes)
	{
		Changes *changes = lfirst(cell);

		if (changes->applied >= level)
			changes->applied = committed ? level - 1 : 0;
		if (committed)
			changes->level = Min(changes->level, level - 1);
		if (changes->level >= level || changes->applied == changes->level)
		{
			gi_xact.local_changes =
				foreach_delete_current(gi_xact.local_changes, cell);
			discard(changes);
		}
	}
}
