/*
 * restart.c
 *	  Giving postgres_fdw's transaction on a shard a new snapshot.
 *
 * It is REPEATABLE READ whatever ours is, so that the scans of one statement
 * agree.  While it holds no write, lock or cursor, nothing is lost by ending
 * it and beginning another, with the savepoints that postgres_fdw expects.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "utils/lsyscache.h"

#include "remote/internal.h"

/*
 * Only the shard knows what its views and functions have done.  Every write or
 * row lock comes with a lock on its table, and both follow savepoints.  That
 * on a sequence does not, and guards nothing that a rollback would undo.
 */
static const char holds_anything_sql[] =
	"SELECT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE name <> '') OR EXISTS ("
	"SELECT FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid() "
	"AND mode <> 'AccessShareLock' AND locktype NOT IN ('virtualxid', 'transactionid') "
	"AND NOT EXISTS (SELECT FROM pg_catalog.pg_sequence WHERE seqrelid = relation))";

bool
gi_may_restart(GiConn *conn)
{
	PGresult *result;
	bool holds_anything;

	Assert(conn->channel == GI_CHANNEL_BORROWED);
	if (IsolationUsesXactSnapshot() || conn->xact.use == GI_USE_WRITE)
		return false;
	if (conn->is_unused)
		return true;

	result = gi_query(conn, holds_anything_sql, 0, NULL);
	holds_anything = PQgetvalue(result, 0, 0)[0] == 't';
	gi_clear(result);
	return !holds_anything;
}

/* We are not told what postgres_fdw ran before the first borrow */
bool
gi_may_restart_cheaply(GiConn *conn)
{
	if (gi_is_idle(conn))
		return !IsolationUsesXactSnapshot();
	return (conn->is_unused || conn->path == GI_PATH_UNKNOWN) &&
		   gi_may_restart(conn);
}

List *
gi_remote_vetted(void)
{
	List *conns = NIL;
	ListCell *cell;

	foreach (cell, gi_conns)
	{
		GiConn *conn = lfirst(cell);

		if (conn->channel == GI_CHANNEL_BORROWED && conn->pg != NULL &&
			(gi_is_idle(conn) || conn->is_unused || conn->xact.is_outdated))
			conns = lappend(conns, conn);
	}
	return conns;
}

void
gi_restart(GiConn *conn)
{
	StringInfoData sql;

	Assert(conn->channel == GI_CHANNEL_BORROWED &&
		   !IsolationUsesXactSnapshot());
	if (conn->is_unused)
		return;

	initStringInfo(&sql);
	appendStringInfoString(
		&sql, "ROLLBACK; START TRANSACTION ISOLATION LEVEL REPEATABLE READ");
	for (int level = 2; level <= GetCurrentTransactionNestLevel(); level++)
		appendStringInfo(&sql, "; SAVEPOINT s%d", level);

	/* Nothing may precede it, since the transaction there can have failed. */
	gi_send_bare(conn, sql.data);
	gi_clear(gi_receive(conn));
	conn->xact.use = GI_USE_READ;
	conn->xact.write_level = conn->xact.lock_timeout = 0;
	conn->xact.locked_table = NULL;
}

bool
gi_batch_try(GiBatch *batch, bool restartable)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool succeeded = true;

	PG_TRY();
	{
		gi_batch_run(batch);
	}
	PG_CATCH();
	{
		if (!restartable || geterrcode() != ERRCODE_T_R_SERIALIZATION_FAILURE)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
		succeeded = false;
	}
	PG_END_TRY();
	return succeeded;
}

void
gi_restart_outdated(Oid serverid)
{
	ListCell *cell;

	foreach (cell, gi_remote_readers())
	{
		const GiConn *conn = lfirst(cell);

		if (conn->serverid == serverid && conn->xact.is_outdated &&
			get_rel_relkind(conn->xact.via) == RELKIND_FOREIGN_TABLE)
			(void) gi_borrow(conn->xact.via, conn->roleid);
	}
}
