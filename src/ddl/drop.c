/*
 * drop.c
 *	  DROP INDEX CONCURRENTLY and DROP EXTENSION.
 *
 * Every other way of dropping an index is core's, and gi_converge() tidies up.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "commands/tablecmds.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "ddl/private.h"
#include "trust/trust.h"

/* What has to be dropped for an index to go: its constraint, if it has one */
static ObjectAddress
droppable(Oid indexoid)
{
	Oid constraint = get_index_constraint(indexoid);

	return OidIsValid(constraint) ?
			   (ObjectAddress){ConstraintRelationId, constraint, 0} :
			   (ObjectAddress){RelationRelationId, indexoid, 0};
}

/* Drop an index of any kind */
void
gi_drop_index(Oid indexoid, int flags)
{
	ObjectAddresses *objects = new_object_addresses();
	ObjectAddress address = droppable(indexoid);

	/* performDeletion() would take the strongest lock whatever the flags */
	add_exact_object_address(&address, objects);
	performMultipleDeletions(objects, DROP_RESTRICT,
							 flags | PERFORM_DELETION_INTERNAL);
}

/* Commit a new state of the index, and wait out those who knew the old one */
static void
publish_state(Oid indexoid, Oid relid, IndexStateFlagsAction action)
{
	index_set_state_flags(indexoid, action);
	CacheInvalidateRelcacheByRelid(relid);
	gi_commit();
	StartTransactionCommand();
	gi_wait_for_lockers(gi_tree_of(relid, NoLock), AccessExclusiveLock);
	PushActiveSnapshot(GetTransactionSnapshot());
}

/*
 * Core's steps for an ordinary index: readers stop using it, then writers stop
 * maintaining it, then it goes.
 */
static void
drop_concurrently(GiCommand *command, void *arg)
{
	Oid indexoid = *(Oid *) arg;
	Oid relid = gi_lock_index(indexoid, ShareUpdateExclusiveLock);
	ObjectAddress address;

	/* Somebody else has dropped it, which is for core to report */
	if (!OidIsValid(relid))
	{
		RemoveRelations((DropStmt *) command->call->pstmt->utilityStmt);
		return;
	}

	/* Have core refuse now, while the index is still whole */
	ObjectAddressSet(address, RelationRelationId, indexoid);
	if (OidIsValid(get_index_constraint(indexoid)) ||
		get_index_ref_constraints(indexoid) != NIL)
		performDeletion(&address, DROP_RESTRICT, 0);

	gi_lock_for_session(relid, true);
	publish_state(indexoid, relid, INDEX_DROP_CLEAR_VALID);
	/* The shards go on guarding, so writers have to go on taking. */
	gi_note_leftovers(command, relid, relid);
	gi_add_leftovers(command->leftovers);
	publish_state(indexoid, relid, INDEX_DROP_SET_DEAD);
	gi_btrees_update_concurrently(indexoid, relid);

	gi_lock_index(indexoid, ShareUpdateExclusiveLock);
	performDeletion(&address, DROP_RESTRICT, PERFORM_DELETION_CONCURRENT_LOCK);
	PopActiveSnapshot();
	gi_lock_for_session(relid, false);
}

static void
drop_index_concurrently(GiCommand *command, Oid indexoid)
{
	gi_prevent_if_read_only("DROP INDEX");
	PreventInTransactionBlock(command->call->context ==
								  PROCESS_UTILITY_TOPLEVEL,
							  "DROP INDEX CONCURRENTLY");
	if (!gi_owns_relation(indexoid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_INDEX,
					   get_rel_name(indexoid));

	gi_run_as_one(command, drop_concurrently, &indexoid);
}

/* The shards lose their captures at once, even if this transaction aborts */
static void
drop_for_extension(Oid indexoid)
{
	ObjectAddress address;
	GiIndex *index;

	if (!OidIsValid(gi_lock_index(indexoid, AccessExclusiveLock)))
		return;
	index = gi_index_get(indexoid, true);
	for (int i = 0; index != NULL && i < index->table->nkept; i++)
	{
		if (index->table->partitions[i].is_foreign)
			gi_trust_withdraw(&index->members[i]);
	}

	address = droppable(indexoid);
	ereport(NOTICE, (errmsg("drop cascades to %s",
							getObjectDescription(&address, false))));
	performDeletion(&address, DROP_CASCADE, 0);
}

static void
sweep_server(void *arg)
{
	GiLeftover *leftover = arg;

	gi_sweep_server(leftover->serverid, leftover->roleid);
}

/*
 * No janitor comes after DROP EXTENSION, so clear the other servers now, while
 * the catalog still says which objects there are this coordinator's.
 */
static void
prepare_extension_drop(GiCommand *command, const DropStmt *stmt)
{
	List *rows = gi_index_rows(InvalidOid);
	List *leftovers = gi_leftovers();
	ListCell *cell;

	/* Core is about to refuse */
	if (!superuser() || XactReadOnly ||
		(rows != NIL && stmt->behavior != DROP_CASCADE))
		return;

	foreach (cell, rows)
		drop_for_extension(((GiIndexRow *) lfirst(cell))->indexoid);
	foreach (cell, leftovers)
	{
		GiLeftover *leftover = lfirst(cell);

		gi_note_leftover(command, leftover->serverid, leftover->roleid);
	}
	leftovers = command->leftovers;
	gi_converge(command);

	/* We would skip what a janitor is at, and it would not get to finish. */
	gi_leftovers_lock(ExclusiveLock);
	foreach (cell, leftovers)
	{
		GiLeftover *leftover = lfirst(cell);
		ErrorData *error = gi_attempt(sweep_server, leftover);

		if (error != NULL)
			ereport(
				WARNING,
				(errcode(error->sqlerrcode),
				 errmsg(
					 "could not remove the objects of global indexes from server \"%s\"",
					 GetForeignServer(leftover->serverid)->servername),
				 errdetail_internal("%s", error->message),
				 errhint(
					 "Once no coordinator uses them, drop the schemas there whose names begin with %s, with CASCADE.",
					 GI_CAPTURE_SCHEMA)));
	}
}

/* The global index of a DROP INDEX CONCURRENTLY whose form core allows */
static Oid
concurrent_target(const DropStmt *stmt)
{
	Oid indexoid;

	if (!stmt->concurrent || list_length(stmt->objects) != 1 ||
		stmt->behavior == DROP_CASCADE)
		return InvalidOid;
	indexoid = RangeVarGetRelid(
		makeRangeVarFromNameList(linitial(stmt->objects)), NoLock, true);
	return gi_is_global_index(indexoid) ? indexoid : InvalidOid;
}

void
gi_drop(GiCommand *command, DropStmt *stmt)
{
	Oid indexoid = concurrent_target(stmt);

	if (OidIsValid(indexoid))
	{
		drop_index_concurrently(command, indexoid);
		return;
	}
	if (stmt->removeType == OBJECT_EXTENSION &&
		list_member(stmt->objects, makeString(GI_EXTENSION)))
		prepare_extension_drop(command, stmt);
	gi_run_in_core(command, NULL);
}
