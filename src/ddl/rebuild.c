/*
 * rebuild.c
 *	  REINDEX, and building while writers carry on.
 *
 * A concurrent build needs no second copy of the index.  A member that is
 * being built is maintained but not trusted, so each is compared with its
 * partition and repaired in place, and uniqueness holds throughout.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "ddl/private.h"
#include "reconcile/reconcile.h"
#include "route/route.h"
#include "wake/wake.h"

/* Milliseconds to wait until what was built is trusted */
#define READY_TIMEOUT 5000
/* And between two looks at whether somebody else waits for us meanwhile */
#define READY_SLICE 50

typedef struct Reindex
{
	bool concurrently;
	bool verbose;
	char *tablespace; /* or NULL */
} Reindex;

/* Find the member of a partition; false if there is none to build */
static bool
mark_building(Oid indexoid, Oid leaf, int32 *id)
{
	GiIndex *index = gi_index_get(indexoid, false);
	GiPartition *partition = gi_partition_get(index->table, leaf);
	GiMember *member =
		partition != NULL ? &index->members[partition->position] : NULL;

	if (member == NULL || member->state == GI_MEMBER_PASSIVE)
		return false;
	if (member->state != GI_MEMBER_BUILDING)
		gi_member_update(member, GI_MEMBER_BUILDING, member->epoch,
						 member->signature);
	*id = member->id;
	return true;
}

static bool
any_is_building(Oid indexoid, List *ids)
{
	GiIndex *index = gi_index_get(indexoid, false);
	ListCell *cell;

	foreach (cell, ids)
	{
		const GiMember *member = gi_member_get(index, lfirst_int(cell));

		if (member != NULL && member->state == GI_MEMBER_BUILDING)
			return true;
	}
	return false;
}

/*
 * Wait a while until what was built is trusted, if it can be.  A command
 * that is queued behind us may shut it out, along with everybody else.
 */
static void
await_worker(Oid indexoid)
{
	const GiIndex *index = gi_index_get(indexoid, false);
	TimestampTz now = gi_clock();

	for (int i = 0; i < index->table->npartitions; i++)
	{
		if (index->members[i].state == GI_MEMBER_PASSIVE)
			return;
	}
	for (int waited = 0; waited < READY_TIMEOUT; waited += READY_SLICE)
	{
		if (gi_session_lock_is_awaited(index->table->relid) ||
			gi_route_await(indexoid, now, READY_SLICE))
			return;
	}
	gi_test_point("worker_awaited_in_vain");
}

/* Returns the members, in PortalContext */
static List *
rebuild_members(Oid indexoid, List *leaves)
{
	List *ids = NIL;
	ListCell *cell;

	foreach (cell, leaves)
	{
		MemoryContext caller;
		int32 id;

		if (!mark_building(indexoid, lfirst_oid(cell), &id))
			continue;
		caller = MemoryContextSwitchTo(PortalContext);
		ids = lappend_int(ids, id);
		MemoryContextSwitchTo(caller);
		gi_commit();
		gi_rebuild_member(indexoid, id);
		StartTransactionCommand();
	}
	return ids;
}

/*
 * Until an index is valid, a claim passes over the members that are not built.
 * So the search has to wait for all writers that may have done that, and for
 * their entries.  Returns false if a member has to be built again.
 */
static bool
refuse_duplicates(Oid indexoid, List *ids)
{
	const GiIndex *index = gi_index_get(indexoid, false);
	bool valid = index->valid;
	ListCell *cell;

	if (!index->unique)
		return true;

	/* The worker usually leaves nothing to settle. */
	if (!valid)
		await_worker(indexoid);
	gi_commit();
	foreach (cell, valid ? NIL : ids)
		gi_settle_member(indexoid, lfirst_int(cell));
	foreach (cell, ids)
		gi_check_member_unique(indexoid, lfirst_int(cell));
	StartTransactionCommand();
	return valid || !any_is_building(indexoid, ids);
}

/*
 * Build each member in turn, so that only one partition at a time is asked
 * directly.  Commits the caller's transaction, and returns in a new one.
 */
void
gi_build_concurrently(Oid indexoid, Oid relid)
{
	MemoryContext caller = MemoryContextSwitchTo(PortalContext);
	List *leaves = gi_leaves_of(relid);
	List *ids;

	MemoryContextSwitchTo(caller);
	gi_lock_for_session(relid, true);
	gi_announce_build(indexoid, true);
	gi_btrees_update_concurrently(indexoid, relid);
	do
		ids = rebuild_members(indexoid, leaves);
	while (!refuse_duplicates(indexoid, ids));

	PushActiveSnapshot(GetTransactionSnapshot());
	gi_mark_valid(indexoid);
	gi_worker_wake_at_end();
	gi_commit();

	/* The next statement should find the index of use */
	StartTransactionCommand();
	await_worker(indexoid);
	gi_announce_build(indexoid, false);
	gi_lock_for_session(relid, false);
}

static void
rebuild_index(Oid indexoid, const Reindex *reindex)
{
	Oid relid;

	gi_give_passage(IndexGetRelation(indexoid, true));
	relid = gi_lock_index(indexoid, reindex->concurrently ?
										ShareUpdateExclusiveLock :
										AccessExclusiveLock);

	if (!OidIsValid(relid))
		return;

	if (reindex->concurrently)
		gi_build_concurrently(indexoid, relid);
	else
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		if (reindex->tablespace != NULL)
			gi_move_to_tablespace(indexoid, reindex->tablespace);
		gi_replace_store(indexoid);
		PopActiveSnapshot();
	}
	if (reindex->verbose)
		ereport(INFO, (errmsg("index \"%s\" was reindexed",
							  get_rel_name(indexoid))));
}

static Reindex
parse_options(const ReindexStmt *stmt)
{
	Reindex reindex = {false, false, NULL};
	ListCell *cell;

	foreach (cell, stmt->params)
	{
		DefElem *option = lfirst(cell);

		if (strcmp(option->defname, "concurrently") == 0)
			reindex.concurrently = defGetBoolean(option);
		else if (strcmp(option->defname, "verbose") == 0)
			reindex.verbose = defGetBoolean(option);
		else if (strcmp(option->defname, "tablespace") == 0)
			reindex.tablespace = defGetString(option);
		else
			ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
							errmsg("unrecognized REINDEX option \"%s\"",
								   option->defname)));
	}
	if (reindex.concurrently && reindex.tablespace != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "cannot move a global index to another tablespace concurrently"),
			 errhint(
				 "Create a new index there with CREATE INDEX CONCURRENTLY, then drop this one.")));
	return reindex;
}

static void
reindex_one(GiCommand *command, const ReindexStmt *stmt, Oid indexoid)
{
	Reindex reindex = parse_options(stmt);

	gi_prevent_if_read_only("REINDEX");
	if (reindex.concurrently)
		PreventInTransactionBlock(command->call->context ==
									  PROCESS_UTILITY_TOPLEVEL,
								  "REINDEX CONCURRENTLY");
	if (!gi_may_reindex(IndexGetRelation(indexoid, false), GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_INDEX,
					   stmt->relation->relname);
	rebuild_index(indexoid, &reindex);
}

/* The global indexes that REINDEX TABLE, SCHEMA or DATABASE concerns */
static List *
indexes_in_scope(const ReindexStmt *stmt)
{
	List *indexes = NIL;
	ListCell *cell;

	if (stmt->kind == REINDEX_OBJECT_TABLE)
		return gi_global_indexes(
			RangeVarGetRelid(stmt->relation, NoLock, true));
	if (stmt->kind != REINDEX_OBJECT_SCHEMA &&
		stmt->kind != REINDEX_OBJECT_DATABASE)
		return NIL;

	foreach (cell, gi_index_rows(InvalidOid))
	{
		GiIndexRow *row = lfirst(cell);

		if (stmt->kind == REINDEX_OBJECT_DATABASE ||
			get_rel_namespace(row->relid) ==
				get_namespace_oid(stmt->name, true))
			indexes = lappend_oid(indexes, row->indexoid);
	}
	return indexes;
}

/*
 * Core goes first.  It checks that the role owns the table, schema or database
 * and that there is no transaction block, and passes over global indexes.
 */
static void
reindex_many(GiCommand *command, const ReindexStmt *stmt, List *indexes)
{
	Reindex reindex = parse_options(stmt);
	ListCell *cell;

	gi_run_in_core(command, NULL);
	foreach (cell, indexes)
	{
		gi_commit();
		StartTransactionCommand();
		rebuild_index(lfirst_oid(cell), &reindex);
	}
}

void
gi_reindex(GiCommand *command, ReindexStmt *stmt)
{
	Oid indexoid = InvalidOid;
	List *indexes = indexes_in_scope(stmt);

	if (stmt->kind == REINDEX_OBJECT_INDEX)
		indexoid = RangeVarGetRelid(stmt->relation, NoLock, true);

	if (gi_is_global_index(indexoid))
		reindex_one(command, stmt, indexoid);
	else if (indexes != NIL)
		reindex_many(command, stmt, indexes);
	else
		gi_run_in_core(command, NULL);
}
