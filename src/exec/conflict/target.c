/*
 * target.c
 *	  Opening partitions, and converting their rows.
 *
 * A foreign partition is among the executor's routed result relations only
 * once a change is sent to it.  Maintenance takes that list for what has been
 * written, and a shard that counts as written cannot be given a fresh start.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/tupconvert.h"
#include "catalog/partition.h"
#include "executor/execPartition.h"
#include "foreign/fdwapi.h"

#include "exec/conflict/internal.h"
#include "unique/key_share.h"

/*
 * What core's routing is told about the statement.  All expressions are
 * evaluated for the named table, so no partition needs its own, and
 * postgres_fdw would refuse DO UPDATE.
 */
static ModifyTableState *
make_router(const GiUpsert *upsert)
{
	ModifyTableState *router = palloc(sizeof(ModifyTableState));
	ModifyTable *plan = palloc(sizeof(ModifyTable));

	*plan = *castNode(ModifyTable, upsert->modify->ps.plan);
	plan->returningLists = plan->withCheckOptionLists = NIL;
	if (!upsert->speculative)
		plan->onConflictAction = ONCONFLICT_NONE;
	*router = *upsert->modify;
	router->ps.plan = &plan->plan;
	return router;
}

static TupleTableSlot *
make_slot(const GiUpsert *upsert, Relation relation)
{
	return ExecInitExtraTupleSlot(upsert->estate, RelationGetDescr(relation),
								  &TTSOpsHeapTuple);
}

void
gi_upsert_open_targets(GiUpsert *upsert)
{
	Relation named = upsert->named->ri_RelationDesc;
	HASHCTL control = {.keysize = sizeof(Oid),
					   .entrysize = sizeof(GiUpsertTarget),
					   .hcxt = CurrentMemoryContext};

	upsert->router = make_router(upsert);
	upsert->targets = hash_create("global_index targets", 8, &control,
								  HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	upsert->root_row = ExecInitExtraTupleSlot(
		upsert->estate, upsert->table->desc, &TTSOpsVirtual);
	upsert->old_row = make_slot(upsert, named);
	upsert->new_row = make_slot(upsert, named);
	upsert->moving_row = make_slot(upsert, named);
}

void
gi_upsert_close_targets(GiUpsert *upsert)
{
	HASH_SEQ_STATUS status;
	GiUpsertTarget *target;

	hash_seq_init(&status, upsert->targets);
	while ((target = hash_seq_search(&status)) != NULL)
	{
		if (target->heap != NULL)
			gi_heap_close(target->heap);
		if (target->updating != NULL)
		{
			ExecCloseIndices(target->updating);
			target->updating->ri_NumIndices = 0;
		}
		table_close(target->relation, NoLock);
	}
}

static GiUpsertTarget *
open_target(GiUpsert *upsert, Oid relid, LOCKMODE lockmode)
{
	TupleDesc named = RelationGetDescr(upsert->named->ri_RelationDesc);
	bool found;
	GiUpsertTarget *target =
		hash_search(upsert->targets, &relid, HASH_ENTER, &found);
	Relation relation;
	TupleDesc desc;

	Assert(CurrentMemoryContext == upsert->estate->es_query_cxt);
	if (found)
		return target;

	relation = table_open(relid, lockmode);
	desc = RelationGetDescr(relation);
	*target = (GiUpsertTarget){
		.relid = relid,
		.relation = relation,
		.is_foreign = relation->rd_rel->relkind == RELKIND_FOREIGN_TABLE,
		.to_named = gi_attrmap_if_required(desc, named),
		.to_root = gi_attrmap_if_required(desc, upsert->table->desc),
		.old_row = make_slot(upsert, relation),
		.new_row = table_slot_create(relation, &upsert->estate->es_tupleTable),
		.proposed_row = make_slot(upsert, relation)};
	if (target->to_named != NULL)
		target->from_named = build_attrmap_by_name(named, desc, false);
	if (target->to_root != NULL)
		target->from_root =
			build_attrmap_by_name(upsert->table->desc, desc, false);
	return target;
}

/* A publication can forbid updates, and so can an option of a foreign table */
static void
check_updatable(const ResultRelInfo *info)
{
	const FdwRoutine *wrapper = info->ri_FdwRoutine;
	Relation relation = info->ri_RelationDesc;

	if (wrapper == NULL)
		CheckCmdReplicaIdentity(relation, CMD_UPDATE);
	else if (!(wrapper->IsForeignRelUpdatable(relation) & (1 << CMD_UPDATE)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("foreign table \"%s\" does not allow updates",
							   RelationGetRelationName(relation))));
}

GiUpsertTarget *
gi_target_route(GiUpsert *upsert, TupleTableSlot *row)
{
	PartitionTupleRouting *routing =
		upsert->router->mt_partition_tuple_routing;
	EState *estate = upsert->estate;
	ResultRelInfo *info = upsert->named;
	GiUpsertTarget *target;

	if (routing != NULL)
		info = ExecFindPartition(upsert->router, info, routing, row, estate);
	target =
		open_target(upsert, RelationGetRelid(info->ri_RelationDesc), NoLock);
	if (target->inserting != NULL)
		return target;

	target->inserting = info;
	if (target->is_foreign)
		estate->es_tuple_routing_result_relations =
			list_delete_ptr(estate->es_tuple_routing_result_relations, info);
	else if (info->ri_IndexRelationDescs == NULL)
		ExecOpenIndices(info, upsert->speculative);
	if (upsert->updates)
		check_updatable(info);
	return target;
}

/* Its AFTER triggers need it to the end, when the executor closes it */
static void
begin_updating(GiUpsert *upsert, GiUpsertTarget *target)
{
	EState *estate = upsert->estate;
	ResultRelInfo *info = makeNode(ResultRelInfo);

	InitResultRelInfo(info, table_open(target->relid, NoLock), 0,
					  upsert->named, estate->es_instrument);
	estate->es_trig_target_relations =
		lappend(estate->es_trig_target_relations, info);
	gi_map_from_root(info);
	check_updatable(info);

	target->updating = info;
	if (!target->is_foreign)
	{
		ExecOpenIndices(info, false);
		gi_declare_key_columns(target->relation);
		target->lockmode = ExecUpdateLockMode(estate, info);
	}
}

GiUpsertTarget *
gi_target_of(GiUpsert *upsert, const GiMember *member)
{
	MemoryContext caller = MemoryContextSwitchTo(upsert->estate->es_query_cxt);
	GiUpsertTarget *target =
		open_target(upsert, member->partition->relid,
					upsert->updates ? RowExclusiveLock : AccessShareLock);

	if (upsert->updates && target->updating == NULL)
		begin_updating(upsert, target);
	MemoryContextSwitchTo(caller);
	return target;
}

bool
gi_target_is_named(const GiUpsert *upsert, const GiMember *member)
{
	Oid named = RelationGetRelid(upsert->named->ri_RelationDesc);
	Oid relid = member->partition->relid;

	return named == upsert->table->relid || named == relid ||
		   list_member_oid(get_partition_ancestors(relid), named);
}

TupleTableSlot *
gi_named_row(const GiUpsertTarget *target, TupleTableSlot *row,
			 TupleTableSlot *spare)
{
	if (target->to_named != NULL)
		row = execute_attr_map_slot(target->to_named, row, spare);
	row->tts_tableOid = target->relid;
	return row;
}

static void
set_system_columns(HeapTuple tuple, TransactionId xmin, TransactionId xmax)
{
	HeapTupleHeaderSetXmin(tuple->t_data, xmin);
	HeapTupleHeaderSetXmax(tuple->t_data, xmax);
	HeapTupleHeaderSetCmin(tuple->t_data, FirstCommandId);
}

TupleTableSlot *
gi_named_version(const GiUpsertTarget *target, TupleTableSlot *row,
				 TupleTableSlot *spare)
{
	HeapTupleHeader stored;

	if (gi_named_row(target, row, spare) == row)
		return row;
	stored = ExecFetchSlotHeapTuple(row, false, NULL)->t_data;
	set_system_columns(ExecFetchSlotHeapTuple(spare, true, NULL),
					   HeapTupleHeaderGetRawXmin(stored),
					   HeapTupleHeaderGetRawXmax(stored));
	spare->tts_tid = row->tts_tid;
	return spare;
}

TupleTableSlot *
gi_root_row(const GiUpsert *upsert, const GiUpsertTarget *target,
			TupleTableSlot *row)
{
	return target->to_root != NULL ?
			   execute_attr_map_slot(target->to_root, row, upsert->root_row) :
			   row;
}

TupleTableSlot *
gi_target_row(const GiUpsertTarget *target, TupleTableSlot *row)
{
	if (target->from_named != NULL)
		execute_attr_map_slot(target->from_named, row, target->new_row);
	else
		ExecCopySlot(target->new_row, row);
	ExecMaterializeSlot(target->new_row);
	target->new_row->tts_tableOid = target->relid;
	return target->new_row;
}

HeapTuple
gi_keep_row(const GiUpsert *upsert, const GiUpsertTarget *target,
			TupleTableSlot *row)
{
	MemoryContext caller = MemoryContextSwitchTo(upsert->rows_context);
	HeapTuple tuple = ExecCopySlotHeapTuple(row);

	/* As in postgres_fdw, a shard's row shows no transaction's ID. */
	if (target->is_foreign)
		set_system_columns(tuple, InvalidTransactionId, InvalidTransactionId);
	tuple->t_self = row->tts_tid;
	tuple->t_tableOid = target->relid;
	MemoryContextSwitchTo(caller);
	return tuple;
}
