/*
 * ownership.c
 *	  take_over() and cleanup(): what this coordinator owns on other servers.
 *
 * Both change those servers at once, whatever becomes of the transaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_foreign_server.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "api/api.h"
#include "capture/capture.h"
#include "catalog/owner.h"
#include "reconcile/reconcile.h"
#include "wake/wake.h"

GI_FUNCTION_INFO(gi_sql_take_over);
GI_FUNCTION_INFO(gi_sql_cleanup);

static void
refuse_on_copy(const char *function)
{
	PreventCommandIfReadOnly(function);
	if (gi_always_passive)
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("cannot execute %s while global_index.passive is on",
						function),
				 errhint("Turn the setting off, and restart the server.")));
}

static void
connect_owner(void *partition)
{
	gi_connect_owner(partition);
}

/* The foreign partitions whose shards answer.  Raises an error if none does. */
static List *
reachable_partitions(const GiTable *table)
{
	List *reachable = NIL;
	List *silent = NIL; /* OIDs of servers */
	ErrorData *error = NULL;

	for (int i = 0; i < table->nkept; i++)
	{
		GiPartition *partition = &table->partitions[i];
		ErrorData *failure;

		if (!partition->is_foreign ||
			list_member_oid(silent, partition->serverid))
			continue;
		if ((failure = gi_attempt(connect_owner, partition)) == NULL)
		{
			reachable = lappend(reachable, partition);
			continue;
		}
		error = failure;
		if (ERRCODE_TO_CATEGORY(error->sqlerrcode) !=
			ERRCODE_CONNECTION_EXCEPTION)
			ReThrowError(error);
		silent = lappend_oid(silent, partition->serverid);
	}
	if (error != NULL && reachable == NIL)
		ReThrowError(error);
	return reachable;
}

static void
take_later(const GiPartition *partition)
{
	gi_lease_seize_later(partition);
	ereport(
		WARNING,
		(errcode(ERRCODE_CONNECTION_FAILURE),
		 errmsg("could not reach the shard of partition \"%s\"",
				partition->name),
		 errdetail(
			 "It will be taken over in the background once server \"%s\" answers.",
			 GetForeignServer(partition->serverid)->servername)));
}

static void
warn_of_duplicates(void *arg)
{
	GiIndex *index = arg;
	GiSavedRole saved;

	gi_become_owner(index->table, &saved);
	gi_warn_of_duplicates(index);
	gi_resign(&saved);
}

/*
 * Nothing has compared the keys of a passive partition with the others.  The
 * rebuild counts and logs duplicates, but the caller would not hear of them.
 * A search that fails is no reason to leave the table without an owner.
 */
static void
check_unique(GiIndex *index)
{
	bool passive = false;
	ErrorData *error;

	for (int i = 0; i < index->table->npartitions; i++)
		passive |= index->members[i].state == GI_MEMBER_PASSIVE;
	if (index->unique && passive &&
		(error = gi_attempt(warn_of_duplicates, index)) != NULL)
		ereport(
			WARNING,
			(errcode(error->sqlerrcode),
			 errmsg(
				 "could not search unique global index \"%s\" for duplicate keys: %s",
				 index->name, error->message),
			 errhint(
				 "Call global_index.verify() once all partitions are ready.")));
}

Datum
gi_sql_take_over(PG_FUNCTION_ARGS)
{
	Oid indexoid = PG_GETARG_OID(0);
	const GiTable *table;
	List *reachable;
	ListCell *cell;

	refuse_on_copy("take_over()");
	LockRelationOid(gi_api_open_owned(indexoid)->table->relid,
					ShareUpdateExclusiveLock);
	table = gi_index_get(indexoid, false)->table;

	reachable = reachable_partitions(table);

	/* First, so that the present owner's writers can go on meanwhile */
	foreach (cell, table->indexes)
		check_unique(lfirst(cell));

	gi_worker_wake_at_end();
	for (int i = 0; i < table->nkept; i++)
	{
		const GiPartition *partition = &table->partitions[i];

		if (list_member_ptr(reachable, partition))
			gi_lease_seize(gi_connect_partition(partition), partition);
		else if (partition->is_foreign)
			take_later(partition);
	}
	foreach (cell, table->indexes)
		gi_store_take_over(lfirst(cell));
	PG_RETURN_VOID();
}

Datum
gi_sql_cleanup(PG_FUNCTION_ARGS)
{
	ForeignServer *server =
		GetForeignServerByName(text_to_cstring(PG_GETARG_TEXT_PP(0)), false);
	AclResult permission =
		gi_server_aclcheck(server->serverid, GetUserId(), ACL_USAGE);

	refuse_on_copy("cleanup()");
	if (permission != ACLCHECK_OK)
		aclcheck_error(permission, OBJECT_FOREIGN_SERVER, server->servername);

	/* It could not put back what a DROP INDEX that is rolled back needs. */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		ereport(
			ERROR,
			(errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			 errmsg(
				 "cleanup() cannot run in a transaction that has changed anything"),
			 errhint("Commit first.")));

	PG_RETURN_INT32(gi_sweep_server(server->serverid, GetUserId()).nremoved);
}
