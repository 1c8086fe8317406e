/*
 * subscription.c
 *	  The tables that a subscription must not write to.
 *
 * A FOR ALL TABLES publication on another coordinator includes its catalog and
 * its entries, under the same names as ours.  Its OIDs and members mean
 * nothing here.  A subscription ignores the changes to a table that it has no
 * state for, so that state is removed before any worker can see it.
 *
 * And core looks for the row of an update or a delete in the partition where
 * the replica identity's values belong.  If those lack the partition key, as a
 * global primary key invites, it fails, or skips the change without a word.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "executor/tuptable.h"
#include "replication/slot.h"
#include "replication/walreceiver.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "ddl/private.h"

static const char short_identity_sql[] =
#include "ddl/short_identity.sql.inc"
	;

static bool
has_global_primary_key(Oid relid)
{
	ListCell *cell;

	foreach (cell, gi_global_indexes(gi_root_of(relid)))
		if (gi_options_of(lfirst_oid(cell))->primary)
			return true;
	return false;
}

/* The columns that choose a row's leaf, as a list of String */
static List *
routing_columns(Oid relid)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, gi_tree_of(relid, AccessShareLock))
	{
		Relation table = table_open(lfirst_oid(cell), NoLock);

		for (int i = 1; i <= RelationGetNumberOfAttributes(table); i++)
			if (has_partition_attrs(
					table,
					bms_make_singleton(i - FirstLowInvalidHeapAttributeNumber),
					NULL))
				columns = list_append_unique(
					columns, makeString(get_attname(lfirst_oid(cell),
													(AttrNumber) i, false)));
		table_close(table, NoLock);
	}
	return columns;
}

static char *
literals(List *strings)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach (cell, strings)
		appendStringInfo(&sql, "%s%s", sql.len > 0 ? ", " : "",
						 quote_literal_cstr(strVal(lfirst(cell))));
	return sql.data;
}

/* The publisher's relation that would send too few columns, or NULL */
static char *
find_short_identity(WalReceiverConn *conn, const Subscription *subscription,
					Oid relid)
{
	Oid type = TEXTOID;
	WalRcvExecResult *result = walrcv_exec(
		conn,
		psprintf(
			short_identity_sql, literals(subscription->publications),
			quote_literal_cstr(get_namespace_name(get_rel_namespace(relid))),
			quote_literal_cstr(get_rel_name(relid)),
			literals(routing_columns(relid))),
		1, &type);
	TupleTableSlot *slot;
	char *name = NULL;
	bool isnull;

	if (result->status != WALRCV_OK_TUPLES)
		ereport(
			ERROR,
			(errcode(ERRCODE_CONNECTION_FAILURE),
			 errmsg("could not read replica identities on the publisher: %s",
					result->err)));
	slot = MakeSingleTupleTableSlot(result->tupledesc, &TTSOpsMinimalTuple);
	if (tuplestore_gettupleslot(result->tuplestore, true, false, slot))
		name = TextDatumGetCString(slot_getattr(slot, 1, &isnull));
	ExecDropSingleTupleTableSlot(slot);
	walrcv_clear_result(result);
	return name;
}

static bool
created_slot(Node *statement)
{
	DefElem *option;

	if (!IsA(statement, CreateSubscriptionStmt))
		return false;
	option = gi_find_option(((CreateSubscriptionStmt *) statement)->options,
							"create_slot");
	return option == NULL || defGetBoolean(option);
}

static void
check_identity(Node *statement, Oid subid, Oid relid)
{
	Subscription *subscription = GetSubscription(subid, false);
	char *error = NULL;
	char *source;
	WalReceiverConn *conn =
		gi_walrcv_connect(subscription->conninfo, subscription->name, &error);

	if (conn == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_CONNECTION_FAILURE),
			 errmsg("could not read replica identities on the publisher: %s",
					error)));
	PG_TRY();
	{
		source = find_short_identity(conn, subscription, relid);

		/* It would outlive the error, and keep the publisher's WAL */
		if (source != NULL && created_slot(statement))
			ReplicationSlotDropAtPubNode(conn, subscription->slotname, true);
	}
	PG_FINALLY();
	{
		walrcv_disconnect(conn);
	}
	PG_END_TRY();

	if (source != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "cannot replicate updates and deletes into partitioned table \"%s\"",
				 get_rel_name(relid)),
			 errdetail(
				 "The replica identity of %s on the publisher lacks the partition key, by which PostgreSQL looks for a row.",
				 source),
			 errhint(
				 "Give it REPLICA IDENTITY FULL there, or publish each partition under its own name.")));
}

/* Call after a command that may have added tables to a subscription */
void
gi_review_subscriptions(Node *statement)
{
	Oid schema = get_namespace_oid(GI_EXTENSION, true);
	Relation catalog;
	SysScanDesc scan;
	HeapTuple tuple;

	if (!gi_catalog_exists())
		return;

	CommandCounterIncrement();
	catalog = table_open(SubscriptionRelRelationId, RowExclusiveLock);
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_subscription_rel row =
			(Form_pg_subscription_rel) GETSTRUCT(tuple);
		Oid relid = row->srrelid;

		if (get_rel_namespace(relid) == schema)
			CatalogTupleDelete(catalog, &tuple->t_self);
		else if (TransactionIdIsCurrentTransactionId(
					 HeapTupleHeaderGetXmin(tuple->t_data)) &&
				 get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE &&
				 has_global_primary_key(relid))
			check_identity(statement, row->srsubid, relid);
	}
	systable_endscan(scan);
	table_close(catalog, RowExclusiveLock);
}
