/*
 * link.c
 *	  Keeping transactions on index servers in step with the coordinator's.
 *
 * They commit after the shards and before the coordinator.  A committed
 * coordinator transaction therefore has its entries everywhere, and any other
 * outcome leaves its keys in doubt until they are repaired.  postgres_fdw
 * registers its callback later than ours, so its commits come first.
 *
 * Nothing is sent when a subtransaction begins or commits.  BEGIN, SAVEPOINT
 * and RELEASE travel with the next command that needs them.
 */
#include "postgres.h"

#include <poll.h>

#include "access/xact.h"
#include "common/hashfn.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "entries/servers.h"

/*
 * Milliseconds to wait for a rollback.  Closing the connection is as good as
 * one, but costs a savepoint's transaction all that came before.
 */
#define ROLLBACK_TIMEOUT 200
#define SAVEPOINT_TIMEOUT 5000

/* For so many milliseconds, the answer to a write shows that a server is up */
#define ANSWER_LIFETIME 250

static List *links;

/* Forget the remote transaction; the lists were in ours */
static void
reset(GiLink *link)
{
	link->levels = link->chores = link->xids = NIL;
	link->wrote = link->confirmed = false;
	link->locked_at = 0;
	link->era++;
}

static void
report_lost(const GiLink *link)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_CONNECTION_FAILURE),
		 errmsg("lost the connection to server \"%s\"",
				link->conn->server_name),
		 errdetail(
			 "The changes that this transaction made to global indexes there were rolled back."),
		 errhint("Retry the transaction.")));
}

static bool
is_intact(const GiLink *link)
{
	return link->conn->pg != NULL &&
		   link->conn->generation == link->generation;
}

static GiLink *
link_of(GiConn *conn)
{
	MemoryContext caller;
	GiLink *link;
	ListCell *cell;

	foreach (cell, links)
	{
		if (((GiLink *) lfirst(cell))->conn == conn)
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(TopMemoryContext);
	link = palloc0(sizeof(GiLink));
	link->conn = conn;
	links = lappend(links, link);
	MemoryContextSwitchTo(caller);
	return link;
}

static GiConn *
connect_to(Oid serverid, Oid roleid)
{
	int usual = gi_remote_timeout;
	GiConn *volatile conn = NULL;

	gi_remote_timeout = gi_server_patience(serverid);
	PG_TRY();
	{
		conn = gi_connect(serverid, roleid, GI_CHANNEL_ENTRIES);
	}
	PG_FINALLY();
	{
		gi_remote_timeout = usual;
	}
	PG_END_TRY();
	return conn;
}

GiLink *
gi_link_get(const GiIndex *index, int server)
{
	GiLink *link = link_of(
		connect_to(list_nth_oid(index->servers, server), index->table->owner));

	if (is_intact(link))
		return link;
	if (link->wrote)
		report_lost(link);
	reset(link);
	link->generation = link->conn->generation;
	return link;
}

/* Close the connection.  If the transaction wrote there, it cannot commit. */
void
gi_link_drop(GiLink *link)
{
	gi_disconnect(link->conn);
	if (!link->wrote)
		reset(link);
}

void
gi_link_defer(GiLink *link, const char *command)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	link->chores = lappend(link->chores, pstrdup(command));
	MemoryContextSwitchTo(caller);
}

void
gi_link_note_xid(GiLink *link, TransactionId xid)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	if (link->xids == NIL || llast_oid(link->xids) != xid)
		link->xids = lappend_oid(link->xids, xid);
	MemoryContextSwitchTo(caller);
}

/* The commands that the caller has to send before its own */
List *
gi_link_prologue(GiLink *link, GiUse use)
{
	int level = GetCurrentTransactionNestLevel();
	List *commands = list_copy(link->chores);

	list_free(link->chores);
	link->chores = NIL;
	if (link->levels == NIL)
		link->lock_timeout = 0;

	/* Even a query needs a savepoint, since it may fail */
	if (link->levels != NIL ? llast_int(link->levels) < level :
							  use != GI_USE_QUERY)
	{
		MemoryContext caller;

		commands =
			lappend(commands, link->levels == NIL ? "BEGIN" : "SAVEPOINT s");
		caller = MemoryContextSwitchTo(TopTransactionContext);
		link->levels = lappend_int(link->levels, level);
		MemoryContextSwitchTo(caller);
	}
	if (use == GI_USE_WRITE)
	{
		link->wrote = true;
		link->locked_at = 0;
		link->confirmed = false;
	}
	return commands;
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
	const char *tag = gi_remote_owner_tag();

	return psprintf(
		"%u", hash_bytes((const unsigned char *) tag, (int) strlen(tag)) >> 1);
}

/* The two arguments that name this transaction's lock */
List *
gi_commit_lock_key(void)
{
	return list_make2(gi_commit_lock_class(),
					  psprintf("%d", (int32) GetTopTransactionId()));
}

/*
 * Does the last write make a confirmation needless?  A server that has closed
 * the connection since shows as something to read.
 */
static bool
has_just_answered(const GiLink *link)
{
	struct pollfd socket = {.fd = PQsocket(link->conn->pg), .events = POLLIN};

	return link->locked_at != 0 &&
		   !TimestampDifferenceExceeds(link->locked_at, GetCurrentTimestamp(),
									   ANSWER_LIFETIME) &&
		   poll(&socket, 1, 0) == 0;
}

void
gi_store_confirm(void)
{
	List *asked = NIL;
	ListCell *cell;

	foreach (cell, links)
	{
		GiLink *link = lfirst(cell);
		List *key;

		if (!link->wrote || link->confirmed)
			continue;
		if (!is_intact(link))
			report_lost(link);
		link->conn->timeout = gi_remote_timeout;
		link->confirmed = has_just_answered(link) && !gi_rivals_possible();
		if (link->confirmed)
			continue;

		key = gi_commit_lock_key();
		gi_send_recurring(link->conn,
						  "SELECT pg_advisory_xact_lock_shared($1, $2)", 2,
						  (const char *[]){linitial(key), lsecond(key)});
		asked = lappend(asked, link);
	}
	foreach (cell, asked)
	{
		GiLink *link = lfirst(cell);

		gi_clear(gi_receive(link->conn));
		link->confirmed = true;
	}
}

static void
commit(void)
{
	List *writers = NIL;
	ListCell *cell;

	foreach (cell, links)
	{
		if (((GiLink *) lfirst(cell))->wrote)
			writers = lappend(writers, lfirst(cell));
	}
	if (writers == NIL)
		return;

	gi_store_confirm();
	gi_test_point("before_index_commit");
	foreach (cell, writers)
		gi_send(((GiLink *) lfirst(cell))->conn, "COMMIT", 0, NULL);
	foreach (cell, writers)
	{
		GiLink *link = lfirst(cell);

		gi_clear(gi_receive(link->conn));
		reset(link);
	}
	gi_test_point("after_index_commit");
}

static void
refuse_prepare(void)
{
	ListCell *cell;

	foreach (cell, links)
	{
		const GiLink *link = lfirst(cell);

		if (link->wrote)
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg(
					 "cannot PREPARE a transaction that has changed a global index on server \"%s\"",
					 link->conn->server_name),
				 errhint("Commit the transaction without preparing it.")));
	}
}

/*
 * Discard the results of what has been sent.  This runs during an abort, so it
 * raises no error; it returns false if the server did not get to the end.
 */
static bool
drain(PGconn *pg, int timeout)
{
	TimestampTz deadline =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), timeout);

	while (PQstatus(pg) == CONNECTION_OK && GetCurrentTimestamp() < deadline)
	{
		struct pollfd socket = {.fd = PQsocket(pg), .events = POLLIN};
		PGresult *result;
		bool finished;

		if (PQisBusy(pg))
		{
			if (PQflush(pg) != 0)
				socket.events |= POLLOUT;
			(void) poll(&socket, 1,
						(int) TimestampDifferenceMilliseconds(
							GetCurrentTimestamp(), deadline));
			(void) PQconsumeInput(pg);
			continue;
		}
		result = PQgetResult(pg);
		finished = PQpipelineStatus(pg) == PQ_PIPELINE_OFF ?
					   result == NULL :
					   PQresultStatus(result) == PGRES_PIPELINE_SYNC;
		PQclear(result);
		if (finished)
			return PQexitPipelineMode(pg);
	}
	return false;
}

static void
roll_back(GiLink *link)
{
	PGconn *pg = link->conn->pg;

	if (is_intact(link) &&
		(gi_is_busy(link->conn) || !PQsendQuery(pg, "ROLLBACK") ||
		 !drain(pg, ROLLBACK_TIMEOUT)))
		gi_disconnect(link->conn);
	reset(link);
}

static bool
roll_back_to_savepoint(GiLink *link)
{
	PGconn *pg = link->conn->pg;
	StringInfoData sql;
	ListCell *cell;

	if (!is_intact(link) ||
		(gi_is_busy(link->conn) &&
		 !(gi_cancel(link->conn) && drain(pg, SAVEPOINT_TIMEOUT))))
		return false;

	/* Cursors can be left open, but savepoints have to be counted off */
	initStringInfo(&sql);
	foreach (cell, link->chores)
	{
		if (strcmp(lfirst(cell), "RELEASE s") == 0)
			appendStringInfoString(&sql, "RELEASE s; ");
	}
	appendStringInfoString(&sql, "ROLLBACK TO s; RELEASE s");
	link->chores = NIL;
	link->lock_timeout = -1;
	link->era++;
	return PQsendQuery(pg, sql.data) && drain(pg, SAVEPOINT_TIMEOUT) &&
		   PQtransactionStatus(pg) == PQTRANS_INTRANS;
}

static void
end_level(GiLink *link, int level, bool aborted)
{
	int depth = list_length(link->levels);

	if (depth == 1 && aborted)
		roll_back(link);
	else if (aborted)
	{
		link->levels = list_delete_last(link->levels);
		if (!roll_back_to_savepoint(link))
			gi_link_drop(link);
	}
	else if (depth > 1 && list_nth_int(link->levels, depth - 2) == level - 1)
	{
		link->levels = list_delete_last(link->levels);
		gi_link_defer(link, "RELEASE s");
	}
	else
		llast_int(link->levels) = level - 1;
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId subxact,
					  SubTransactionId parent, void *arg)
{
	int level = GetCurrentTransactionNestLevel();
	ListCell *cell;

	if (event != SUBXACT_EVENT_COMMIT_SUB && event != SUBXACT_EVENT_ABORT_SUB)
		return;
	foreach (cell, links)
	{
		GiLink *link = lfirst(cell);

		if (link->levels != NIL && llast_int(link->levels) == level)
			end_level(link, level, event == SUBXACT_EVENT_ABORT_SUB);
	}
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	ListCell *cell;

	if (event == XACT_EVENT_PRE_COMMIT)
		commit();
	else if (event == XACT_EVENT_PRE_PREPARE)
		refuse_prepare();
	else if (event != XACT_EVENT_PARALLEL_PRE_COMMIT)
	{
		gi_rivals_forget();

		/* After a commit, what is left has only read */
		foreach (cell, links)
		{
			if (((GiLink *) lfirst(cell))->levels != NIL)
				roll_back(lfirst(cell));
		}
	}
}

void
gi_links_init(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
