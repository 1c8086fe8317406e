/*
 * late_start.c
 *	  Beginning postgres_fdw's transaction on a shard along with our commands.
 *
 * By itself it spends a round trip on START TRANSACTION, and one on each
 * savepoint, as soon as it is asked for a connection.  It goes by a count of
 * the levels that it has begun.  So we raise the count while it is asked, and
 * again for good when we send those commands ourselves.  In between, whoever
 * else wants the connection has them sent as usual.
 */
#include "postgres.h"

#include "access/xact.h"
#include "foreign/fdwapi.h"

#include "remote/internal.h"
#include "remote/snapshots.h"

#define START "START TRANSACTION ISOLATION LEVEL "

/* postgres_fdw's private ConnCacheEntry, which lasts as long as the backend */
typedef struct GiFdwEntry
{
	Oid mapping;
	PGconn *pg;
	int depth;
	bool have_prep_stmt;
	bool have_error;
	bool changing_xact_state;
	bool options_and_invalidated[4];
	Oid serverid;
	uint32 hash_values[2];
	void *pending_request; /* where its PgFdwConnState begins */
} GiFdwEntry;

/* With a layout that we do not know, nothing is put off */
void
gi_late_start_adopt(GiConn *conn, void *fdw_conn_state)
{
	GiFdwEntry *entry = (GiFdwEntry *) ((char *) fdw_conn_state -
										offsetof(GiFdwEntry, pending_request));

	if (entry->mapping == conn->mapping && entry->pg == conn->pg &&
		entry->depth == GetCurrentTransactionNestLevel() &&
		!entry->changing_xact_state && entry->serverid == conn->serverid &&
		entry->pending_request == NULL)
		conn->fdw_entry = entry;
}

/* Has postgres_fdw nothing to do for the connection, but to begin? */
static bool
may_begin_late(const GiConn *conn)
{
	const GiFdwEntry *entry = conn->fdw_entry;

	return entry != NULL && PQstatus(conn->pg) == CONNECTION_OK &&
		   !entry->changing_xact_state && entry->pending_request == NULL &&
		   !conn->xact.is_outdated;
}

void
gi_without_beginning(GiConn *conn, Oid relid, void (*function)(void *),
					 void *arg)
{
	GiFdwEntry *entry = conn->fdw_entry;
	int depth;

	if (!may_begin_late(conn))
	{
		function(arg);
		return;
	}

	depth = entry->depth;
	entry->depth = GetCurrentTransactionNestLevel();
	PG_TRY();
	{
		function(arg);
	}
	PG_FINALLY();
	{
		entry->depth = depth;
	}
	PG_END_TRY();
	conn->xact.via = relid;
}

int
gi_fdw_depth(const GiConn *conn)
{
	return conn->fdw_entry != NULL ? conn->fdw_entry->depth : -1;
}

void
gi_fdw_release(GiConn *conn, int level)
{
	if (gi_fdw_depth(conn) <= level || !may_begin_late(conn))
		return;
	gi_send_bare(conn, psprintf("RELEASE SAVEPOINT s%d", level + 1));
	gi_clear(gi_receive(conn));
	conn->fdw_entry->depth = level;
}

typedef struct Borrower
{
	Oid relid;
	Oid roleid;
} Borrower;

static void
borrow(void *arg)
{
	(void) gi_borrow(((Borrower *) arg)->relid, ((Borrower *) arg)->roleid);
}

GiConn *
gi_borrow_late(Oid relid, Oid roleid)
{
	GiConn *conn = gi_connection(GetForeignServerIdByRelId(relid), roleid,
								 GI_CHANNEL_BORROWED);

	if (!may_begin_late(conn))
		return gi_borrow(relid, roleid);

	/* It ends only the transactions in which it was asked for a connection. */
	if (!OidIsValid(conn->xact.via))
		gi_without_beginning(conn, relid, borrow, &(Borrower){relid, roleid});
	conn->xact.via = relid;
	conn->xact.begins_late = true;
	gi_xact_note(conn, GI_USE_READ);
	gi_snapshots_note_server(conn->serverid);
	return conn;
}

void
gi_late_start_settle(GiConn *conn, bool is_alone)
{
	if (conn->xact.begins_late &&
		conn->fdw_entry->depth < GetCurrentTransactionNestLevel() &&
		!(is_alone && may_begin_late(conn)))
		(void) gi_borrow(conn->xact.via, conn->roleid);
}

/*
 * Should one of these fail, so will postgres_fdw's rollback to its savepoint,
 * after which it refuses to commit.
 */
List *
gi_late_start_commands(GiConn *conn)
{
	GiFdwEntry *entry = conn->fdw_entry;
	List *commands = NIL;

	if (!conn->xact.begins_late)
		return NIL;
	conn->xact.begins_late = false;
	conn->xact.awaits_start = entry->depth == 0;
	if (entry->depth == 0)
	{
		commands =
			list_make1(IsolationIsSerializable() ? START "SERIALIZABLE" :
												   START "REPEATABLE READ");
		entry->depth = 1;
	}
	while (entry->depth < GetCurrentTransactionNestLevel())
		commands =
			lappend(commands, psprintf("SAVEPOINT s%d", ++entry->depth));
	return commands;
}

bool
gi_late_start_was_in_vain(const GiConn *conn)
{
	return conn->xact.met_altered_table ||
		   (conn->xact.awaits_start && PQstatus(conn->pg) == CONNECTION_BAD &&
			geterrcode() == ERRCODE_CONNECTION_FAILURE);
}

/* postgres_fdw connects again if it has to, as before a first attempt */
void
gi_late_start_retry(GiConn *conn)
{
	bool is_open = conn->xact.met_altered_table;

	conn->xact.awaits_start = conn->xact.met_altered_table = false;
	conn->xact.locked_table = NULL;
	gi_steps_forget(conn);
	if (is_open)
	{
		gi_send_bare(conn, "ROLLBACK; DEALLOCATE ALL");
		gi_clear(gi_receive(conn));
	}
	conn->fdw_entry->depth = 0;
	(void) gi_borrow(conn->xact.via, conn->roleid);
}
