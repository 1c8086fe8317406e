/*
 * local.c
 *	  The triggers, and the changes of local partitions that wait for a flush.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/tuplestore.h"

#include "write/internal.h"

PG_FUNCTION_INFO_V1(gi_capture_row);
PG_FUNCTION_INFO_V1(gi_guard);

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
	List *partitions;
	TupleTableSlot *image;
	Tuplestorestate *images;
} Changes;

/* What the trigger keeps for the length of a statement */
typedef struct Source
{
	const GiTable *table; /* NULL if the partition has no index */
	AttrMap *map;		  /* from the root's columns to the partition's */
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
		if (((Changes *) lfirst(cell))->table == table)
			return lfirst(cell);

	context = AllocSetContextCreate(TopTransactionContext,
									"global_index local changes",
									ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(context);
	changes = palloc0(sizeof(Changes));
	changes->context = context;
	changes->table = table;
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

static const Source *
source_of(FmgrInfo *function, Relation partition)
{
	if (function->fn_extra == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(function->fn_mcxt);
		Source *source = palloc0(sizeof(Source));

		source->table = gi_table_of(RelationGetRelid(partition));
		if (source->table != NULL)
			source->map = build_attrmap_by_name(RelationGetDescr(partition),
												source->table->desc, false);
		function->fn_extra = source;
		MemoryContextSwitchTo(caller);
	}
	return function->fn_extra;
}

Datum
gi_capture_row(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	const Source *source;
	Oid relid;

	if (!CALLED_AS_TRIGGER(fcinfo) ||
		!TRIGGER_FIRED_AFTER(trigger->tg_event) ||
		!TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
		ereport(
			ERROR,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 errmsg(
				 "global_index.capture_row() must be called as an AFTER ROW trigger")));

	source = source_of(fcinfo->flinfo, trigger->tg_relation);
	relid = RelationGetRelid(trigger->tg_relation);
	if (source->table == NULL)
		return PointerGetDatum(NULL);

	if (!TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		put_image(source, relid, trigger->tg_trigslot,
				  TRIGGER_FIRED_BY_INSERT(trigger->tg_event));
	else if (differs(source, trigger->tg_trigslot, trigger->tg_newslot))
	{
		put_image(source, relid, trigger->tg_trigslot, false);
		put_image(source, relid, trigger->tg_newslot, true);
	}
	return PointerGetDatum(NULL);
}

/* Its job is done by the time it is called: the library has been loaded. */
Datum
gi_guard(PG_FUNCTION_ARGS)
{
	return PointerGetDatum(NULL);
}

bool
gi_local_changes_pending(Oid relid)
{
	ListCell *cell;

	foreach (cell, gi_xact.local_changes)
		if (list_member_oid(((Changes *) lfirst(cell))->partitions, relid))
			return true;
	return false;
}

Oid
gi_local_changes_any(void)
{
	return gi_xact.local_changes != NIL ?
			   ((Changes *) linitial(gi_xact.local_changes))->table->relid :
			   InvalidOid;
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

void
gi_local_changes_collect(Oid root, GiTable *table, List *deltas)
{
	ListCell *cell;

	/* An outer level's changes must not depend on this one committing. */
	foreach (cell, gi_xact.local_changes)
		if (((Changes *) lfirst(cell))->table->relid == root &&
			((Changes *) lfirst(cell))->level <
				GetCurrentTransactionNestLevel())
			return;

	foreach (cell, gi_xact.local_changes)
	{
		Changes *changes = lfirst(cell);
		MemoryContext scratch;
		MemoryContext caller;

		if (changes->table->relid != root)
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
		gi_xact.local_changes =
			foreach_delete_current(gi_xact.local_changes, cell);
		discard(changes);
	}
}

void
gi_local_changes_end_level(int level, bool committed)
{
	ListCell *cell;

	foreach (cell, gi_xact.local_changes)
	{
		Changes *changes = lfirst(cell);

		if (committed)
			changes->level = Min(changes->level, level - 1);
		else if (changes->level >= level)
		{
			gi_xact.local_changes =
				foreach_delete_current(gi_xact.local_changes, cell);
			discard(changes);
		}
	}
}
