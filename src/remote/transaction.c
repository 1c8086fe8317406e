/*
 * transaction.c
 *	  What this transaction has done on each server, and how that ends.
 *
 * Transactions on own connections follow ours.  Nothing is sent when a
 * subtransaction begins or commits: BEGIN, SAVEPOINT and RELEASE travel with
 * the next command that needs them.  Those that have written, which are on
 * index servers, commit after the shards and before the coordinator.  A
 * committed coordinator transaction therefore has its entries everywhere, and
 * any other outcome leaves its keys in doubt until they are repaired.
 *
 * An abort waits only briefly, because the server may be frozen.  Then it
 * closes the connection, and the server rolls back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/memutils.h"

#include "remote/internal.h"

/*
 * Milliseconds to wait for a rollback.  Closing the connection is as good as
 * one, but costs a savepoint's transaction all that came before.
 */
#define ROLLBACK_TIMEOUT 200
#define SAVEPOINT_TIMEOUT 5000

/* The lists were in our transaction's memory */
static void
reset(GiConn *conn)
{
	conn->xact = (GiRemoteXact){.era = conn->xact.era + 1};
}

static void
push_level(GiRemoteXact *xact)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	xact->levels = lappend_int(xact->levels, GetCurrentTransactionNestLevel());
	MemoryContextSwitchTo(caller);
}

void
gi_xact_note(GiConn *conn, GiUse use)
{
	GiRemoteXact *xact = &conn->xact;

	xact->use = Max(xact->use, use);
	if (use != GI_USE_WRITE)
		return;
	xact->confirmed = false;
	if (xact->write_level == 0)
		xact->write_level = GetCurrentTransactionNestLevel();
}

void
gi_xact_observe(GiConn *conn)
{
	if (conn->channel == GI_CHANNEL_BORROWED)
		return;

	/* A write that is lost is remembered, so that we cannot commit */
	if (PQstatus(conn->pg) == CONNECTION_OK ? gi_is_idle(conn) :
											  conn->xact.use != GI_USE_WRITE)
		reset(conn);
	else if (conn->xact.use == GI_USE_NONE)
	{
		push_level(&conn->xact);
		gi_xact_note(conn, GI_USE_READ);
	}
}

void
gi_xact_check_intact(const GiConn *conn)
{
	if (conn->xact.use == GI_USE_WRITE && PQstatus(conn->pg) != CONNECTION_OK)
		ereport(
			ERROR,
			(errcode(ERRCODE_CONNECTION_FAILURE),
			 errmsg("lost the connection to server \"%s\"", conn->server_name),
			 errdetail(
				 "The changes that this transaction made to global indexes there were rolled back."),
			 errhint("Retry the transaction.")));
}

/*
 * postgres_fdw would not notice.  A FETCH makes no savepoint, so its failure
 * aborts the whole transaction there, and COMMIT then rolls back with no
 * error. And some minor releases forget a transaction when they connect again.
 */
void
gi_check_shards_intact(void)
{
	ListCell *cell;

	foreach (cell, gi_conns)
	{
		const GiConn *conn = lfirst(cell);

		if (conn->channel == GI_CHANNEL_BORROWED &&
			conn->xact.use == GI_USE_WRITE &&
			(conn->xact.is_lost ||
			 PQtransactionStatus(conn->pg) == PQTRANS_INERROR))
			ereport(
				ERROR,
				(errcode(conn->xact.is_lost ?
							 ERRCODE_CONNECTION_FAILURE :
							 ERRCODE_IN_FAILED_SQL_TRANSACTION),
				 errmsg("transaction has been aborted on server \"%s\"",
						conn->server_name),
				 errdetail(
					 "An error that was caught here has undone all its changes there."),
				 errhint("Retry the transaction.")));
	}
}

void
gi_remote_defer(GiConn *conn, const char *command)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	conn->xact.deferred = lappend(conn->xact.deferred, pstrdup(command));
	MemoryContextSwitchTo(caller);
}

void
gi_remote_note_xid(GiConn *conn, TransactionId xid)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	GiRemoteXact *xact = &conn->xact;

	if (xact->xids == NIL || llast_oid(xact->xids) != xid)
		xact->xids = lappend_oid(xact->xids, xid);
	MemoryContextSwitchTo(caller);
}

List *
gi_xact_prologue(GiConn *conn, GiUse use)
{
	GiRemoteXact *xact = &conn->xact;
	List *commands = list_copy(xact->deferred);

	list_free(xact->deferred);
	xact->deferred = NIL;
	for (; xact->nreleases > 0; xact->nreleases--)
		commands = lappend(commands, "RELEASE s");

	/* Even a query needs a savepoint, since it may fail */
	if (conn->channel != GI_CHANNEL_BORROWED &&
		(xact->levels != NIL ?
			 llast_int(xact->levels) < GetCurrentTransactionNestLevel() :
			 use != GI_USE_NONE))
	{
		commands =
			lappend(commands, xact->levels == NIL ? "BEGIN" : "SAVEPOINT s");
		push_level(xact);
	}
	gi_xact_note(conn, use);
	return commands;
}

List *
gi_remote_readers(void)
{
	List *conns = NIL;
	ListCell *cell;

	foreach (cell, gi_conns)
	{
		GiConn *conn = lfirst(cell);

		if (conn->channel == GI_CHANNEL_BORROWED &&
			conn->xact.use == GI_USE_READ && !conn->is_unused &&
			PQtransactionStatus(conn->pg) == PQTRANS_INTRANS)
			conns = lappend(conns, conn);
	}
	return conns;
}

List *
gi_remote_writers(void)
{
	List *conns = NIL;
	ListCell *cell;

	foreach (cell, gi_conns)
	{
		GiConn *conn = lfirst(cell);

		if (conn->xact.use == GI_USE_WRITE &&
			conn->channel != GI_CHANNEL_BORROWED)
			conns = lappend(conns, conn);
	}
	return conns;
}

/*
 * A transaction that may be about to commit holds an advisory lock on the
 * server, named by this and by our transaction ID.  Its COMMIT may still arrive
 * after we have given up on it, and the lock lets a repair wait for that.  It
 * is shared, since several of our connections can lead to one database.
 */
char *
gi_commit_lock_class(void)
{
	return psprintf(
		"%u", hash_bytes((const unsigned char *) gi_identity()->coordinator,
						 GI_OWNER_TAG_LENGTH) >>
				  1);
}

void
gi_remote_confirm(void)
{
	GiBatch batch = {0};
	ListCell *cell;

	foreach (cell, gi_remote_writers())
	{
		GiConn *conn = lfirst(cell);

		if (conn->xact.confirmed)
			continue;
		conn->timeout = gi_remote_timeout;
		conn->xact.confirmed = true;
		gi_batch_add(
			&batch, conn, "SELECT pg_advisory_xact_lock_shared($1, $2)", 2,
			(const char *[]){gi_commit_lock_class(),
							 psprintf("%d", (int32) GetTopTransactionId())},
			true);
	}
	gi_batch_run(&batch);
	gi_batch_clear(&batch);
}

void
gi_remote_commit(void)
{
	GiBatch batch = {0};
	ListCell *cell;

	foreach (cell, gi_remote_writers())
		gi_batch_add(&batch, lfirst(cell), "COMMIT", 0, NULL, false);
	if (batch.calls == NIL)
		return;
	gi_remote_confirm();
	gi_test_point("before_index_commit");
	gi_batch_run(&batch);
	gi_batch_clear(&batch);
	gi_test_point("after_index_commit");
}

void
gi_remote_refuse_prepare(void)
{
	List *conns = gi_remote_writers();

	if (conns != NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "cannot PREPARE a transaction that has changed a global index on server \"%s\"",
				 ((GiConn *) linitial(conns))->server_name),
			 errhint("Commit the transaction without preparing it.")));
}

/* Under the owner's settings, a server notices by itself that we have gone */
void
gi_abandon(GiConn *conn)
{
	if (conn->channel == GI_CHANNEL_READ && conn->steps != NIL)
		(void) gi_cancel(conn);
	gi_disconnect(conn);
}

/* Undo the last of the levels; returns false if the server did not do that */
static bool
roll_back(GiConn *conn)
{
	GiRemoteXact *xact = &conn->xact;
	StringInfoData sql;

	xact->levels = list_delete_last(xact->levels);
	if (xact->levels == NIL)
	{
		reset(conn);
		return !gi_is_busy(conn) && PQsendQuery(conn->pg, "ROLLBACK") &&
			   gi_drain(conn, ROLLBACK_TIMEOUT);
	}

	/* Cursors can be left open, but savepoints have to be counted off */
	initStringInfo(&sql);
	for (; xact->nreleases > 0; xact->nreleases--)
		appendStringInfoString(&sql, "RELEASE s; ");
	appendStringInfoString(&sql, "ROLLBACK TO s; RELEASE s");
	xact->deferred = NIL;
	xact->lock_timeout = -1;
	xact->era++;
	return gi_interrupt(conn) && PQsendQuery(conn->pg, sql.data) &&
		   gi_drain(conn, SAVEPOINT_TIMEOUT) &&
		   PQtransactionStatus(conn->pg) == PQTRANS_INTRANS;
}

/* What the subtransaction has done passes to its parent */
static void
commit_level(GiConn *conn, int level)
{
	GiRemoteXact *xact = &conn->xact;
	int depth = list_length(xact->levels);

	conn->busy_level = Min(conn->busy_level, level - 1);
	xact->write_level = Min(xact->write_level, level - 1);
	if (depth == 0 || llast_int(xact->levels) < level)
		return;
	if (depth > 1 && list_nth_int(xact->levels, depth - 2) == level - 1)
	{
		xact->levels = list_delete_last(xact->levels);
		xact->nreleases++;
	}
	else
		llast_int(xact->levels) = level - 1;
}

static void
abort_level(GiConn *conn, int level)
{
	GiRemoteXact *xact = &conn->xact;
	bool interrupted = gi_is_busy(conn) && conn->busy_level >= level;

	if (xact->write_level >= level)
	{
		xact->write_level = 0;
		xact->use = GI_USE_READ;
		xact->is_lost = false;
	}

	if (conn->channel == GI_CHANNEL_BORROWED)
	{
		xact->begins_late = xact->awaits_start = false;
		xact->locked_table = NULL;
		if (xact->lock_timeout != 0)
			xact->lock_timeout = -1;
		if (interrupted)
			gi_steps_forget(conn);
	}
	else if (xact->levels != NIL && llast_int(xact->levels) >= level ?
				 !roll_back(conn) :
				 interrupted)
		gi_abandon(conn);
}

void
gi_remote_end(int level, bool committed)
{
	ListCell *cell;

	foreach (cell, gi_conns)
	{
		GiConn *conn = lfirst(cell);

		/* After our commit, a transaction that is left has only read */
		if (committed && (level > 1 || conn->xact.levels == NIL))
			commit_level(conn, level);
		else
			abort_level(conn, level);
		if (level > 1)
			continue;

		if (conn->channel == GI_CHANNEL_BORROWED)
			reset(conn);
		else if (conn->channel != GI_CHANNEL_POLL &&
				 (conn->outdated || !conn->keep) && gi_is_idle(conn))
			gi_disconnect(conn);
	}
	gi_writes_end(level, committed);
	if (level == 1)
		gi_clear_all();
}
