/*
 * locks.c
 *	  The locks that commands take on an indexed table.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/rel.h"

#include "catalog/preparation.h"
#include "ddl/private.h"

/* How long the first attempt at a lock may hold others up, in milliseconds */
#define FIRST_PATIENCE 20

typedef struct LockAttempt
{
	List *relids;
	LOCKMODE mode;
	int patience;
} LockAttempt;

/*
 * Until the transaction ends, let the writers that name a partition go on
 * while the table is locked; see GI_SET_PASSAGE_TAG().
 */
void
gi_give_passage(Oid root)
{
	LOCKTAG tag;

	GI_SET_PASSAGE_TAG(tag, root);
	(void) LockAcquire(&tag, ShareLock, false, false);
}

/*
 * Do that for a statement after which core, or an ATTACH, locks the partitions
 */
void
gi_announce_locks(Node *statement)
{
	List *names = NIL;
	bool detaches = false;
	ListCell *cell;

	if (IsA(statement, TruncateStmt))
		names = ((TruncateStmt *) statement)->relations;
	else if (IsA(statement, LockStmt) &&
			 ((LockStmt *) statement)->mode == AccessExclusiveLock)
		names = ((LockStmt *) statement)->relations;
	else if (IsA(statement, AlterTableStmt))
	{
		AlterTableStmt *stmt = (AlterTableStmt *) statement;

		detaches = stmt->cmds != NIL &&
				   linitial_node(AlterTableCmd, stmt->cmds)->subtype ==
					   AT_DetachPartition;
		names = detaches ? list_make1(stmt->relation) : NIL;
	}

	foreach (cell, RecoveryInProgress() ? NIL : names)
	{
		Oid relid = RangeVarGetRelid(lfirst(cell), NoLock, true);
		LOCKTAG tag;

		GI_SET_PREPARED_PASSAGE_TAG(tag, relid);
		if (gi_prepared_relations(relid) != NIL)
			(void) LockAcquire(&tag, ShareLock, false, false);
		if (detaches ? gi_prepared_relations(relid) != NIL :
					   lfirst_node(RangeVar, cell)->inh &&
						   gi_global_indexes(relid) != NIL)
			gi_give_passage(relid);
	}
}

/*
 * Keep all writers out of a tree, those of this backend too.  ShareLock would
 * do that, but creating a trigger needs this mode, and two commands that both
 * upgraded to it would deadlock.
 */
void
gi_lock_out_writers(Oid relid)
{
	ListCell *cell;

	foreach (cell, gi_tree_of(relid, ShareRowExclusiveLock))
	{
		Relation relation = relation_open(lfirst_oid(cell), NoLock);

		if (relation->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
			CheckTableNotInUse(relation, "build a global index on");
		relation_close(relation, NoLock);
	}
}

/* Wait, holding nobody up, for those whose locks now conflict with a mode */
void
gi_wait_for_lockers(List *relids, LOCKMODE mode)
{
	List *tags = NIL;
	ListCell *cell;

	foreach (cell, relids)
	{
		LOCKTAG *tag = palloc(sizeof(LOCKTAG));

		SET_LOCKTAG_RELATION(*tag, MyDatabaseId, lfirst_oid(cell));
		tags = lappend(tags, tag);
	}
	WaitForLockersMultiple(tags, mode, false);
	list_free_deep(tags);
}

static void
attempt_locks(void *arg)
{
	LockAttempt *attempt = arg;
	int level = NewGUCNestLevel();
	ListCell *cell;

	set_config_option("lock_timeout", psprintf("%d", attempt->patience),
					  PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
	foreach (cell, attempt->relids)
		LockRelationOid(lfirst_oid(cell), attempt->mode);
	AtEOXact_GUC(false, level);
}

/*
 * Lock relations without making others queue behind a long wait.  The long
 * transactions are waited out first, and a request that is not granted soon
 * is withdrawn.  It never stays long enough to make another the victim of a
 * deadlock check.
 */
void
gi_lock_without_queueing(List *relids, LOCKMODE mode)
{
	LockAttempt attempt = {relids, mode, FIRST_PATIENCE};

	for (;;)
	{
		ErrorData *error;

		gi_wait_for_lockers(relids, mode);
		error = gi_attempt(attempt_locks, &attempt);
		if (error == NULL)
			return;
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
			error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED)
			ReThrowError(error);
		FreeErrorData(error);
		attempt.patience = Max(Min(attempt.patience * 2, DeadlockTimeout / 2),
							   FIRST_PATIENCE);
	}
}

/*
 * Lock an index against other commands, and its table first, as core does.
 * Returns the table, or InvalidOid if the index was dropped meanwhile.
 */
Oid
gi_lock_index(Oid indexoid, LOCKMODE table_mode)
{
	Oid relid = IndexGetRelation(indexoid, true);

	if (!OidIsValid(relid))
		return InvalidOid;
	LockRelationOid(relid, table_mode);
	LockRelationOid(indexoid, ShareUpdateExclusiveLock);
	return IndexGetRelation(indexoid, true);
}

/*
 * Keep other commands off a table across transactions, or until an error.  The
 * caller is going to wait for writers, so these must not queue behind such a
 * command with a partition locked.
 */
void
gi_lock_for_session(Oid relid, bool lock)
{
	LockRelId id = {.relId = relid, .dbId = MyDatabaseId};
	LOCKTAG passage;

	GI_SET_PASSAGE_TAG(passage, relid);
	if (lock)
	{
		LockRelationIdForSession(&id, ShareUpdateExclusiveLock);
		(void) LockAcquire(&passage, ShareLock, true, false);
	}
	else
	{
		LockRelease(&passage, ShareLock, true);
		UnlockRelationIdForSession(&id, ShareUpdateExclusiveLock);
	}
}

/* Is a command waiting for that lock? */
bool
gi_session_lock_is_awaited(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	return LockHasWaiters(&tag, ShareUpdateExclusiveLock, true);
}
