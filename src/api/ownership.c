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
#include "trust/trust.h"
#include "wake/wake.h"

PG_FUNCTION_INFO_V1(gi_sql_take_over);
PG_FUNCTION_INFO_V1(gi_sql_cleanup);

/* Unless the shard was ours all along, the entries have missed its changes. */
static void
adopt_member(const GiMember *member, const char *signature)
{
	GiStatus status;

	gi_trust_status(member, NULL, &status);
	if (strcmp(status.state, "passive") != 0 && !member->moved &&
		signature != NULL && member->signature != NULL &&
		strcmp(signature, member->signature) == 0)
		return;
	gi_trust_withdraw(member);
	gi_member_update(member, GI_MEMBER_BUILDING, member->epoch + 1, signature);
}

static void
take_partition(const GiPartition *partition)
{
	char *signature = NULL;
	ListCell *cell;

	gi_capture_install(gi_connect_partition(partition), partition,
					   GI_INSTALL_TAKE_OVER, &signature);
	foreach (cell, partition->table->indexes)
		adopt_member(&((GiIndex *) lfirst(cell))->members[partition->position],
					 signature);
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
	ListCell *cell;

	PreventCommandIfReadOnly("take_over()");
	LockRelationOid(gi_api_open_owned(indexoid)->table->relid,
					ShareUpdateExclusiveLock);
	table = gi_index_get(indexoid, false)->table;

	/* A shard that is down should not leave the table with two owners. */
	for (int i = 0; i < table->npartitions; i++)
		if (table->partitions[i].is_foreign)
			gi_connect_owner(&table->partitions[i]);

	/* First, so that the present owner's writers can go on meanwhile */
	foreach (cell, table->indexes)
		check_unique(lfirst(cell));

	gi_worker_wake_at_end();
	for (int i = 0; i < table->npartitions; i++)
		if (table->partitions[i].is_foreign)
			take_partition(&table->partitions[i]);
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

	PreventCommandIfReadOnly("cleanup()");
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

	PG_RETURN_INT32(gi_sweep_server(server->serverid, GetUserId()));
}
