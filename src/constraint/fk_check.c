/*
 * fk_check.c
 *	  What commands check: existing rows, and whether shards can take part.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "constraint/foreign_key.h"
#include "remote/remote.h"
#include "write/vacated.h"

static void
check_each_row(Relation table, Trigger *trigger)
{
	LOCAL_FCINFO(fcinfo, 0);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
	TriggerData data = {.type = T_TriggerData,
						.tg_event = TRIGGER_EVENT_INSERT | TRIGGER_EVENT_ROW,
						.tg_relation = table,
						.tg_trigger = trigger,
						.tg_trigslot = table_slot_create(table, NULL)};

	InitFunctionCallInfoData(*fcinfo, NULL, 0, InvalidOid, (Node *) &data,
							 NULL);
	while (
		table_scan_getnextslot(scan, ForwardScanDirection, data.tg_trigslot))
	{
		RI_FKey_check_ins(fcinfo);
		CHECK_FOR_INTERRUPTS();
	}
	ExecDropSingleTupleTableSlot(data.tg_trigslot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
}

/* Row by row, an index that is passive would ask every shard each time */
static bool
has_active_shard(const GiIndex *index)
{
	for (int i = 0; i < index->table->npartitions; i++)
		if (index->table->partitions[i].is_foreign &&
			index->members[i].state != GI_MEMBER_PASSIVE)
			return true;
	return false;
}

static void
validate_leaf(const GiForeignKey *fk, bool row_by_row)
{
	Relation table = table_open(fk->relid, NoLock);
	Relation root = table_open(fk->root, RowShareLock);
	Trigger trigger = {.tgname = fk->name,
					   .tgconstraint = fk->oid,
					   .tgconstrrelid = fk->root};

	/* The query declines if the role may not read all rows. */
	if ((row_by_row && has_active_shard(gi_index_get(fk->indexoid, false))) ||
		!RI_Initial_Check(&trigger, table, root))
		check_each_row(table, &trigger);
	table_close(root, NoLock);
	table_close(table, NoLock);
}

void
gi_fk_validate(const GiForeignKey *fk, bool row_by_row)
{
	ListCell *partition;
	ListCell *cell;

	if (get_rel_relkind(fk->relid) == RELKIND_RELATION)
	{
		validate_leaf(fk, row_by_row);
		return;
	}
	foreach (partition, find_inheritance_children(fk->relid, AccessShareLock))
		foreach (cell, gi_fks_from(lfirst_oid(partition)))
			if (((GiForeignKey *) lfirst(cell))->parent == fk->oid)
				gi_fk_validate(lfirst(cell), row_by_row);
}

void
gi_fk_expose(const GiForeignKey *fk)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	gi_xact.exposed_keys =
		list_append_unique_oid(gi_xact.exposed_keys, fk->oid);
	MemoryContextSwitchTo(caller);
}

static void
explain_exposure(void *name)
{
	errcontext(
		"while checking foreign key \"%s\" after a partition was detached",
		(char *) name);
}

static void
check_exposed(const GiForeignKey *fk)
{
	ErrorContextCallback callback = {error_context_stack, explain_exposure,
									 fk->name};

	/* A rollback to a savepoint may have let go of them. */
	gi_fk_lock_children(fk);
	error_context_stack = &callback;
	PushActiveSnapshot(GetTransactionSnapshot());
	gi_fk_validate(fk, true);
	PopActiveSnapshot();
	error_context_stack = callback.previous;
}

void
gi_fk_check_exposed(void)
{
	ListCell *each;
	ListCell *cell;

	foreach (each, gi_xact.exposed_keys)
	{
		HeapTuple tuple =
			SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(lfirst_oid(each)));

		/* It may have been dropped since. */
		if (!HeapTupleIsValid(tuple))
			continue;
		foreach (cell, gi_fks_from(
						   ((Form_pg_constraint) GETSTRUCT(tuple))->conrelid))
			if (((GiForeignKey *) lfirst(cell))->oid == lfirst_oid(each))
				check_exposed(lfirst(cell));
	}
}

void
gi_fk_lock_children(const GiForeignKey *fk)
{
	LockRelationOid(fk->relid, ShareLock);
	if (get_rel_relkind(fk->relid) == RELKIND_PARTITIONED_TABLE)
		(void) find_all_inheritors(fk->relid, ShareLock, NULL);
}

void
gi_fk_check_options(const GiIndex *index)
{
	if (index->table->nforeign > 0 && !index->refuse_direct_writes &&
		gi_is_referenced(index))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "a foreign key cannot refer to index \"%s\" if its shards accept direct writes",
				 index->name),
			 errdetail(
				 "A row that is deleted on a shard would leave its children behind."),
			 errhint(
				 "Set the index's option direct_writes to refuse, or do without the foreign key.")));
}

/* A copy of the coordinator leaves the shards alone */
void
gi_fk_check_shard(const GiMember *member)
{
	const GiPartition *partition = member->partition;
	PGresult *result;
	bool can_prepare;

	if (!partition->is_foreign || member->state == GI_MEMBER_PASSIVE)
		return;
	result = gi_query(
		gi_connect_owner(partition),
		"SELECT pg_catalog.current_setting('max_prepared_transactions')", 0,
		NULL);
	can_prepare = strcmp(PQgetvalue(result, 0, 0), "0") != 0;
	gi_clear(result);
	if (!can_prepare)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "a foreign key cannot refer to partition \"%s\", whose server allows no prepared transactions",
				 partition->name),
			 errdetail(
				 "A referenced row and its children have to commit together."),
			 errhint(
				 "Set max_prepared_transactions above 0 on server \"%s\", and restart it.",
				 GetForeignServer(partition->serverid)->servername)));
}

void
gi_fk_refuse_foreign(const char *name)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_WRONG_OBJECT_TYPE),
		 errmsg("foreign table \"%s\" cannot have a foreign key", name),
		 errhint(
			 "Keep a referencing table and all its partitions on this server, or define the foreign key on each local partition.")));
}

void
gi_fk_check_local(Oid relid)
{
	ListCell *cell;

	foreach (cell, get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE ?
					   find_all_inheritors(relid, AccessShareLock, NULL) :
					   list_make1_oid(relid))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			gi_fk_refuse_foreign(get_rel_name(lfirst_oid(cell)));
}
