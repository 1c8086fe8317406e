/*
 * vacated.c
 *	  Changes of referenced rows that no row trigger reports.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "write/internal.h"
#include "write/vacated.h"

bool
gi_is_referenced(const GiIndex *index)
{
	Relation root = gi_root_open(index->table);
	const TriggerDesc *desc = root->trigdesc;
	bool referenced = false;

	for (int i = 0; desc != NULL && i < desc->numtriggers; i++)
		referenced |=
			desc->triggers[i].tgconstrindid == index->oid &&
			RI_FKey_trigger_type(desc->triggers[i].tgfoid) == RI_TRIGGER_PK;
	RelationClose(root);
	return referenced;
}

bool
gi_has_referenced_index(const GiTable *table)
{
	ListCell *cell;

	foreach (cell, table->has_unique ? table->indexes : NIL)
		if (gi_is_referenced(lfirst(cell)))
			return true;
	return false;
}

void
gi_refuse_shard_truncation(const GiMember *member)
{
	ereport(ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("cannot truncate partition \"%s\" by way of its shard",
					member->partition->name),
			 errdetail("A foreign key refers to index \"%s\".",
					   member->index->name),
			 errhint("Truncate the partition itself first.")));
}

HeapTuple
gi_copy_columns(TupleTableSlot *row, const Bitmapset *attnums)
{
	TupleDesc desc = row->tts_tupleDescriptor;
	Datum *values = palloc0(desc->natts * sizeof(Datum));
	bool *isnull = palloc(desc->natts * sizeof(bool));
	HeapTuple tuple;

	slot_getallattrs(row);
	for (int i = 0; i < desc->natts; i++)
	{
		values[i] = row->tts_values[i];
		isnull[i] = row->tts_isnull[i] || !bms_is_member(i + 1, attnums);
		if (!isnull[i] && TupleDescAttr(desc, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			values[i] = PointerGetDatum(detoast_external_attr(
				(struct varlena *) DatumGetPointer(values[i])));
	}
	tuple = heap_form_tuple(desc, values, isnull);
	pfree(values);
	pfree(isnull);
	return tuple;
}

static GiVacated *
note(const GiTable *table, Oid partition, Oid constraint,
	 TupleTableSlot *before, TupleTableSlot *after)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	GiVacated *change = palloc0(sizeof(GiVacated));

	change->root = table->relid;
	change->partition = partition;
	change->constraint = constraint;
	change->xid = GetCurrentTransactionId();
	change->depth = Max(gi_statement_depth(table->relid), 1);
	change->before = gi_copy_columns(before, table->attnums);
	change->after = after ? gi_copy_columns(after, table->attnums) : NULL;
	gi_xact.vacated = lappend(gi_xact.vacated, change);
	MemoryContextSwitchTo(caller);
	return change;
}

void
gi_note_shard_change(const GiPartition *partition, TupleTableSlot *before,
					 TupleTableSlot *after)
{
	if (gi_has_referenced_index(partition->table))
		note(partition->table, partition->relid, InvalidOid, before, after);
}

static TupleTableSlot *
as_root_row(const GiTable *table, Relation relation, HeapTuple tuple)
{
	TupleTableSlot *row =
		MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	TupleDesc desc = RelationGetDescr(relation);
	AttrMap *map = build_attrmap_by_name(desc, table->desc, false);

	for (int i = 0; i < map->maplen; i++)
	{
		row->tts_isnull[i] = true;
		if (bms_is_member(i + 1, table->attnums))
			row->tts_values[i] = heap_getattr(tuple, map->attnums[i], desc,
											  &row->tts_isnull[i]);
	}
	free_attrmap(map);
	return ExecStoreVirtualTuple(row);
}

void
gi_note_move(Relation from, HeapTuple before, Relation to, HeapTuple after,
			 bool from_shard, Oid constraint)
{
	const GiTable *table = gi_table_of(RelationGetRelid(from));
	TupleTableSlot *old_row;
	TupleTableSlot *new_row;

	if (table == NULL || !gi_has_referenced_index(table))
		return;
	old_row = as_root_row(table, from, before);
	new_row = as_root_row(table, to, after);
	note(table, InvalidOid, constraint, old_row, new_row)->has_left_shard =
		from_shard;
	ExecDropSingleTupleTableSlot(old_row);
	ExecDropSingleTupleTableSlot(new_row);
}

/* An outer level's changes must not depend on this one committing */
static bool
is_due(const GiVacated *change)
{
	TransactionId xid = GetCurrentTransactionIdIfAny();

	return TransactionIdIsValid(xid) &&
		   TransactionIdFollowsOrEquals(change->xid, xid) &&
		   gi_statement_depth(change->root) < change->depth;
}

List *
gi_take_vacated(void)
{
	Oid root = InvalidOid;
	List *taken = NIL;
	int nleft = 0;
	ListCell *cell;

	foreach (cell, gi_xact.vacated)
	{
		GiVacated *change = lfirst(cell);

		if (!TransactionIdIsCurrentTransactionId(change->xid))
			continue;
		if ((!OidIsValid(root) || change->root == root) && is_due(change))
		{
			root = change->root;
			taken = lappend(taken, change);
		}
		else
			lfirst(list_nth_cell(gi_xact.vacated, nleft++)) = change;
	}
	gi_xact.vacated = list_truncate(gi_xact.vacated, nleft);
	return taken;
}

void
gi_free_vacated(List *changes)
{
	ListCell *cell;

	foreach (cell, changes)
	{
		GiVacated *change = lfirst(cell);

		heap_freetuple(change->before);
		if (change->after != NULL)
			heap_freetuple(change->after);
	}
	list_free_deep(changes);
}
