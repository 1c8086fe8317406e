/*
 * prepare.c
 *	  Indexing a table ahead of ATTACH PARTITION, and the end of that.
 *
 * A prepared table is built like a member of a concurrent build, and then kept
 * current: a local one by its triggers, a foreign one by the worker, for which
 * all its writes are direct writes.  reconcile/admit.c does ATTACH's part.
 *
 * A preparation never stands in a command's way.  One that could not go on
 * after the command is abandoned.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "capture/capture.h"
#include "catalog/preparation.h"
#include "ddl/private.h"
#include "reconcile/reconcile.h"
#include "trust/trust.h"
#include "wake/wake.h"
#include "write/write.h"

/* Milliseconds between two looks at whether the worker has caught up */
#define READY_PAUSE 10

static bool
is_foreign(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE;
}

/* The first column of a table that another lacks, or has in another type */
static char *
unmatched_column(Oid relid, Oid other)
{
	HeapTuple tuple;
	char *name = NULL;

	/* Neither table need be locked. */
	for (AttrNumber attnum = 1;
		 name == NULL && HeapTupleIsValid(tuple = SearchSysCacheCopy2(
											  ATTNUM, ObjectIdGetDatum(relid),
											  Int16GetDatum(attnum)));
		 attnum++)
	{
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);
		Form_pg_attribute twin;

		if (column->attisdropped)
			continue;
		tuple = SearchSysCacheCopyAttName(other, NameStr(column->attname));
		twin = tuple != NULL ? (Form_pg_attribute) GETSTRUCT(tuple) : NULL;
		if (twin == NULL || twin->atttypid != column->atttypid ||
			twin->atttypmod != column->atttypmod ||
			twin->attcollation != column->attcollation)
			name = NameStr(column->attname);
	}
	return name;
}

/* Why the table's indexes cannot keep entries for a relation, or NULL */
static const char *
find_obstacle(Oid relid, Oid root)
{
	List *indexes = gi_global_indexes(root);
	const char *column;
	ListCell *cell;

	if (indexes == NIL)
		return _("The partitioned table has no global index.");
	if (has_superclass(relid))
		return _("It is a partition, or inherits from a table.");
	if (get_rel_persistence(relid) != RELPERSISTENCE_PERMANENT)
		return _("It is temporary or unlogged.");
	if ((column = unmatched_column(root, relid)) != NULL)
		return psprintf(
			_("It lacks column \"%s\", or has it with another type or collation."),
			column);
	foreach (cell, is_foreign(relid) ? NIL : indexes)
		if (gi_options_of(lfirst_oid(cell))->servers != NIL)
			return psprintf(
				_("It is local, and global index \"%s\" is on index servers."),
				get_rel_name(lfirst_oid(cell)));
	return NULL;
}

static void
retire_members(Oid relid, Oid root)
{
	ListCell *cell;

	foreach (cell, gi_index_rows(root))
		gi_member_retire(((GiIndexRow *) lfirst(cell))->indexoid, relid);
	gi_preparation_remove(relid);
	gi_worker_wake_at_end();
}

/* Either relation may be gone, and then observe.c has noted the shard */
static void
abandon(Oid relid, Oid root)
{
	retire_members(relid, root);
	if (is_foreign(relid) && get_rel_name(root) != NULL)
		gi_leftover_add(GetForeignTable(relid)->serverid,
						gi_relation_owner(root));
	else if (get_rel_relkind(relid) == RELKIND_RELATION)
	{
		gi_triggers_remove(relid);
		gi_btrees_tidy(relid);
	}
}

/* Abandon a relation's preparation, if it has one, and tell the user why */
void
gi_preparation_break(Oid relid, const char *reason)
{
	Oid root = gi_prepared_for(relid);

	if (!OidIsValid(root))
		return;
	if (get_rel_name(relid) != NULL && get_rel_name(root) != NULL)
		ereport(WARNING,
				(errmsg("\"%s\" is no longer prepared for table \"%s\"",
						get_rel_name(relid), get_rel_name(root)),
				 errdetail_internal("%s", reason)));
	abandon(relid, root);
}

/*
 * A relation has been changed or dropped.  Look at its preparation, or at
 * those for it, unless the relation has just been attached there.
 */
void
gi_preparations_review(Oid changed)
{
	ListCell *cell;

	foreach (cell, OidIsValid(gi_prepared_for(changed)) ?
					   list_make1_oid(changed) :
					   gi_prepared_relations(changed))
	{
		Oid relid = lfirst_oid(cell);
		Oid root = gi_prepared_for(relid);
		const char *obstacle;

		if (get_rel_name(relid) == NULL)
			abandon(relid, root);
		else if (gi_root_of(relid) != root &&
				 (obstacle = find_obstacle(relid, root)) != NULL)
			gi_preparation_break(relid, obstacle);
	}
}

bool
gi_preparation_is_lost(const GiPartition *partition)
{
	return !partition->is_foreign && !gi_triggers_exist(partition->relid);
}

/*
 * A relation has been attached, but not been given its triggers yet.  Ends its
 * preparation, and returns the OIDs of the indexes that need not build it.
 */
List *
gi_preparation_conclude(Oid relid, Oid root)
{
	List *admitted = NIL;
	GiTable *table;

	if (gi_prepared_for(relid) != root)
		return NIL;

	if (is_foreign(relid) &&
		gi_origin_on(root, GI_ORIGIN_BUILD) == GI_ORIGIN_PASSIVE)
	{
		abandon(relid, root);
		return NIL;
	}

	/* Only then are the collisions complete. */
	if (gi_table_of(root)->has_unique)
		gi_lock_out_writers(root);
	gi_write_flush(gi_table_of(root));

	table = gi_table_of(root);
	if (!gi_preparation_is_lost(gi_partition_get(table, relid)))
		admitted = gi_admit(gi_partition_get(table, relid));
	gi_preparation_remove(relid);
	return admitted;
}

static void
check_owner(Oid relid)
{
	if (get_rel_name(relid) == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation with OID %u does not exist", relid)));
	if (!gi_owns_relation(relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER,
					   get_relkind_objtype(get_rel_relkind(relid)),
					   get_rel_name(relid));
}

/* Only its owner may lock it, and it may have another once it is locked */
static void
lock_owned(Oid relid)
{
	check_owner(relid);
	LockRelationOid(relid, ShareUpdateExclusiveLock);
	check_owner(relid);
}

static void
check_request(Oid relid, Oid root)
{
	Oid present = gi_prepared_for(relid);
	const char *obstacle;

	if (get_rel_relkind(relid) != RELKIND_RELATION && !is_foreign(relid))
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg("\"%s\" is neither a plain nor a foreign table",
					get_rel_name(relid)),
			 get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE ?
				 errhint(
					 "Attach it while it has no partitions, and then prepare and attach those.") :
				 0));
	if (OidIsValid(present) && present != root)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("\"%s\" is prepared for another table",
						get_rel_name(relid)),
				 errhint("Call global_index.abandon_preparation() first.")));
	if ((obstacle = find_obstacle(relid, root)) != NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("cannot prepare \"%s\" for table \"%s\"",
							   get_rel_name(relid), get_rel_name(root)),
						errdetail_internal("%s", obstacle)));
	gi_check_partition(relid);
	if (is_foreign(relid) &&
		gi_origin_on(root, GI_ORIGIN_BUILD) == GI_ORIGIN_PASSIVE)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "cannot prepare \"%s\" while the global indexes of table \"%s\" are passive",
				 get_rel_name(relid), get_rel_name(root)),
			 errhint(
				 "To make this coordinator the owner of the shards, call global_index.take_over().")));
}

/* The prepared table may hold the rows of any partition, present or past */
static int64
first_epoch(const GiIndex *index)
{
	int64 epoch = gi_retired_epoch(index->oid);

	for (int i = 0; i < index->table->npartitions; i++)
		epoch = Max(epoch, index->members[i].epoch);
	return epoch + 1;
}

/* What would keep the build from ever ending is refused before the commit */
static void
check_shard(const GiPartition *partition)
{
	ListCell *cell;
	char *signature;

	gi_check_room();
	foreach (cell, partition->table->indexes)
		gi_check_shard_key(
			&((GiIndex *) lfirst(cell))->members[partition->position], ERROR);

	switch (gi_capture_install(gi_connect_owner(partition), partition,
							   GI_INSTALL_EXTEND, &signature))
	{
		case GI_INSTALLED:
			break;
		case GI_INSTALL_NO_TABLE:
			gi_remote_table_missing(partition);
			break;
		case GI_INSTALL_NOT_OURS:
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg("cannot prepare \"%s\"", partition->name),
				 errdetail(
					 "Another coordinator owns table %s on server \"%s\".",
					 partition->remote_table,
					 GetForeignServer(partition->serverid)->servername),
				 errhint(
					 "If that coordinator is gone for good, run DROP SCHEMA %s%s CASCADE on the shard.",
					 GI_CAPTURE_SCHEMA, partition->capture_id)));
	}
}

static void
begin_preparation(Oid relid, Oid root)
{
	const GiPartition *partition;
	ListCell *cell;

	if (!is_foreign(relid))
	{
		gi_lock_without_queueing(list_make1_oid(relid), ShareRowExclusiveLock);
		gi_triggers_ensure(relid);
	}

	retire_members(relid, root);
	gi_preparation_add(relid, root);
	partition = gi_partition_get(gi_table_of(root), relid);
	foreach (cell, partition->table->indexes)
	{
		const GiIndex *index = lfirst(cell);

		gi_member_replace(&index->members[partition->position],
						  GI_MEMBER_BUILDING, first_epoch(index), NULL);
	}
	if (partition->is_foreign)
		check_shard(gi_partition_get(gi_table_of(root), relid));
}

/* The first of a prepared table's members that is not ready, or NULL */
static const GiMember *
find_unready(Oid relid, GiStatus *status)
{
	List *members = gi_partition_members(relid);
	ListCell *cell;

	if (members == NIL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the preparation was abandoned concurrently")));
	foreach (cell, members)
	{
		const GiMember *member = lfirst(cell);

		gi_trust_status(member, NULL, status);
		if (strcmp(status->state, "ready") != 0)
			return member;
	}
	return NULL;
}

/*
 * Build the members, and wait for the worker.  No lock is kept from step to
 * step, so that other commands can go on.  Begins and ends in a transaction.
 */
static void
complete_preparation(Oid relid)
{
	const GiMember *member;
	GiStatus status;

	/* A janitor may have left nothing to do, but the last snapshot has to go. */
	gi_commit();
	StartTransactionCommand();

	while ((member = find_unready(relid, &status)) != NULL)
	{
		Oid indexoid = member->index->oid;
		int32 id = member->id;
		bool is_built = member->state != GI_MEMBER_BUILDING;
		const char *problem = status.last_error != NULL ? status.last_error :
														  gi_worker_problem();

		if (is_built &&
			(problem != NULL || strcmp(status.state, "catching_up") != 0))
		{
			ereport(
				WARNING,
				(errmsg("\"%s\" is not ready yet in global index \"%s\"",
						member->partition->name, member->index->name),
				 problem != NULL ? errdetail_internal("%s", problem) : 0,
				 errhint(
					 "The view global_index.preparations shows when it is.")));
			return;
		}

		gi_commit();
		if (is_built)
			gi_sleep(READY_PAUSE);
		else
			gi_rebuild_member(indexoid, id);
		StartTransactionCommand();
	}
}

void
gi_prepare_partition(Oid parent, Oid relid)
{
	Oid root;

	gi_prevent_if_read_only("prepare_partition()");
	PreventInTransactionBlock(
		gi_observed != NULL &&
			gi_observed->call->context == PROCESS_UTILITY_TOPLEVEL &&
			IsA(gi_observed->call->pstmt->utilityStmt, CallStmt),
		"prepare_partition()");

	check_owner(parent);
	root = gi_root_of(parent);
	lock_owned(root);
	lock_owned(relid);
	check_request(relid, root);
	begin_preparation(relid, root);

	if (!is_foreign(relid))
	{
		gi_lock_for_session(relid, true);
		gi_btrees_prepare(relid);
		gi_lock_for_session(relid, false);
		gi_test_point("prepare_after_btrees");
	}
	complete_preparation(relid);
}

void
gi_abandon_preparation(Oid relid)
{
	Oid root = gi_prepared_for(relid);

	gi_prevent_if_read_only("abandon_preparation()");
	if (!OidIsValid(root) || !gi_owns_relation(root, GetUserId()))
		check_owner(relid);

	/* A writer that still knew the members would leave entries behind. */
	if (OidIsValid(root))
	{
		LockRelationOid(root, ShareUpdateExclusiveLock);
		LockRelationOid(relid, ShareRowExclusiveLock);
	}
	if (!OidIsValid(root) || gi_prepared_for(relid) != root)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("\"%s\" is not prepared", get_rel_name(relid))));
	abandon(relid, root);
}
