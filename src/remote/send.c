/*
 * send.c
 *	  Sending commands, with all that has to go before them.
 *
 * This is where a remote transaction gets its settings, and where statements
 * are prepared: parsing and planning would be a third of a small command's
 * work.  Nothing is prepared until the settings have shown that no pooler is
 * in between.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "remote/internal.h"

/*
 * A server needs a few for each of its partitions, and those of dropped
 * indexes pile up.  Beyond this many, an own connection gives them all up, and
 * postgres_fdw's gets further statements unprepared.
 */
#define MAX_STATEMENTS 2000

/* Milliseconds for which the worker waits for a lock on a shard */
#define POLL_LOCK_TIMEOUT 200

/* Unlike SET TRANSACTION, these are at home outside a transaction block too */
#define READ_COMMITTED "SET transaction_isolation = 'read committed'"
#define REPEATABLE_READ "SET transaction_isolation = 'repeatable read'"

/* A read connection that has a session to itself makes its settings once */
static GiCall session_settings = {.sql = gi_session_settings_sql,
								  .once = true};

void
gi_statements_forget(GiConn *conn)
{
	list_free_deep(conn->statements);
	conn->statements = NIL;
}

/* Note the command that libpq was just given, or raise its refusal */
static GiStep *
expect(GiConn *conn, int sent)
{
	MemoryContext caller;
	GiStep *step;

	if (!sent)
		gi_remote_error(conn, NULL);
	caller = MemoryContextSwitchTo(TopMemoryContext);
	step = palloc0(sizeof(GiStep));
	conn->steps = lappend(conn->steps, step);
	MemoryContextSwitchTo(caller);
	return step;
}

/*
 * Where a statement is, or belongs.  They are kept in the order of their
 * texts.
 */
static int
find_statement(const GiConn *conn, const char *sql, bool *found)
{
	int low = 0;
	int high = list_length(conn->statements);

	*found = false;
	while (low < high)
	{
		int middle = (low + high) / 2;
		int order = strcmp(
			((GiStatement *) list_nth(conn->statements, middle))->sql, sql);

		if ((*found = order == 0))
			return middle;
		if (order < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/*
 * The name of the statement, which is prepared first if need be; NULL if it
 * goes unprepared.  After an interruption we cannot tell what is prepared, so
 * no name is used twice.  The hash keeps a name from meaning something else in
 * another session, should a pooler have passed for a server.
 */
static const char *
prepare(GiConn *conn, const char *sql, int nparams)
{
	static uint64 count;
	int length = (int) strlen(sql);
	char name[NAMEDATALEN];
	GiStatement *statement;
	MemoryContext caller;
	GiStep *step;
	int position;
	bool found;

	if (conn->path != GI_PATH_DIRECT)
		return NULL;
	position = find_statement(conn, sql, &found);
	if (found)
		return ((GiStatement *) list_nth(conn->statements, position))->name;
	if (list_length(conn->statements) >= MAX_STATEMENTS)
		return NULL;

	snprintf(name, sizeof(name), GI_EXTENSION "_%08x_" UINT64_FORMAT,
			 hash_bytes((const unsigned char *) sql, length), ++count);
	step = expect(conn, PQsendPrepare(conn->pg, name, sql, nparams, NULL));

	caller = MemoryContextSwitchTo(TopMemoryContext);
	statement = palloc(offsetof(GiStatement, sql) + length + 1);
	strlcpy(statement->name, name, sizeof(statement->name));
	memcpy(statement->sql, sql, length + 1);
	conn->statements = list_insert_nth(conn->statements, position, statement);
	step->prepares = statement;
	MemoryContextSwitchTo(caller);
	return statement->name;
}

/*
 * A prepared statement keeps the types of its parameters when the table is
 * altered, and would round or refuse values.  So a query of all columns is
 * prepared before it.  To describe that locks the table, and fails if they have
 * changed.  Only a transaction that is just beginning can be begun again then.
 */
static bool
lock_as_prepared(GiConn *conn, const char *table)
{
	const char *name;

	if (conn->xact.locked_table != NULL)
		return strcmp(conn->xact.locked_table, table) == 0;
	if (!conn->xact.awaits_start ||
		(name = prepare(conn, psprintf("TABLE %s", table), 0)) == NULL)
		return false;
	expect(conn, PQsendDescribePrepared(conn->pg, name))->checks_table = true;
	conn->xact.locked_table =
		MemoryContextStrdup(TopTransactionContext, table);
	return true;
}

/* The unnamed statement lasts until the next, and its table stays locked */
static bool
repeats_unnamed(const GiConn *conn, const GiCall *call)
{
	const GiStep *last = conn->steps != NIL ? llast(conn->steps) : NULL;

	return call->table != NULL && last != NULL && last->is_unnamed &&
		   last->call != NULL && strcmp(last->call->sql, call->sql) == 0;
}

static GiStep *
queue(GiConn *conn, const GiCall *call)
{
	const char *name = call->recurs && (call->table == NULL ||
										lock_as_prepared(conn, call->table)) ?
						   prepare(conn, call->sql, call->nparams) :
						   NULL;
	bool is_unnamed = name == NULL;
	GiStep *step;

	if (is_unnamed && repeats_unnamed(conn, call))
		name = "";
	step =
		expect(conn, name != NULL ?
						 PQsendQueryPrepared(conn->pg, name, call->nparams,
											 call->params, NULL, NULL, 0) :
						 PQsendQueryParams(conn->pg, call->sql, call->nparams,
										   NULL, call->params, NULL, NULL, 0));
	step->is_unnamed = is_unnamed;
	step->most_bytes = call->most_bytes;
	return step;
}

static void
queue_text(GiConn *conn, const char *sql)
{
	queue(conn, &(GiCall){.sql = sql});
}

/*
 * Returns whether the commands begin a transaction for the table's owner.  An
 * abort of the present subtransaction interrupts them.
 */
static bool
begin_sending(GiConn *conn, bool may_wait)
{
	if (gi_is_busy(conn))
		elog(ERROR, "the connection to server \"%s\" is in use",
			 conn->server_name);
	conn->busy_level = GetCurrentTransactionNestLevel();
	conn->heard_at = GetCurrentTimestamp();
	conn->may_wait = may_wait;
	if (!gi_works_for_owner(conn) || !gi_is_idle(conn))
		return false;

	if (conn->channel == GI_CHANNEL_POLL)
		conn->xact.lock_timeout = POLL_LOCK_TIMEOUT;
	else
		conn->xact.lock_timeout = may_wait ? LockTimeout : 0;
	return true;
}

/* Behind a pooler, even postgres_fdw's own settings may be in another session */
static bool
may_lack_formats(const GiConn *conn)
{
	return !gi_works_for_owner(conn) && conn->path != GI_PATH_DIRECT;
}

void
gi_send_pipeline(GiConn *conn, const GiBatch *batch)
{
	bool begins = begin_sending(conn, batch->may_wait);
	List *owed = gi_late_start_commands(conn);
	List *calls = NIL;
	ListCell *cell;

	foreach (cell, batch->calls)
	{
		GiCall *call = lfirst(cell);

		if (call->conn == conn &&
			!(call->once && gi_note_get(conn, call->sql) != NULL))
			calls = lappend(calls, call);
	}

	/* A server that waits for a lock reads no further, and we must not block. */
	if (PQsetnonblocking(conn->pg, true) != 0 ||
		!PQenterPipelineMode(conn->pg))
		gi_remote_error(conn, NULL);
	foreach (cell, owed)
		queue_text(conn, lfirst(cell));
	if (list_length(conn->statements) >= MAX_STATEMENTS &&
		conn->channel != GI_CHANNEL_BORROWED)
	{
		gi_statements_forget(conn);
		queue_text(conn, "DEALLOCATE ALL");
	}

	if (begins)
		queue_text(conn, READ_COMMITTED);
	else if (conn->channel == GI_CHANNEL_READ && list_length(calls) > 1)
		queue_text(conn, REPEATABLE_READ);
	if (begins || may_lack_formats(conn))
		queue(conn, &(GiCall){.sql = gi_settings_sql(conn), .recurs = true})
			->makes_settings = true;
	else if (conn->channel == GI_CHANNEL_READ &&
			 gi_note_get(conn, session_settings.sql) == NULL)
		queue(conn, &session_settings)->call = &session_settings;
	foreach (cell, gi_xact_prologue(conn, batch->use))
		queue_text(conn, lfirst(cell));

	/* An early answer needs some command to answer */
	if ((batch->may_wait && conn->xact.lock_timeout != LockTimeout) ||
		(gi_wants_early_answer(conn) && conn->steps == NIL))
	{
		conn->xact.lock_timeout = LockTimeout;
		queue_text(conn, psprintf("SET LOCAL lock_timeout = %d", LockTimeout));
	}
	if (gi_wants_early_answer(conn) && !PQsendFlushRequest(conn->pg))
		gi_remote_error(conn, NULL);

	foreach (cell, calls)
		queue(conn, lfirst(cell))->call = lfirst(cell);
	if (!PQpipelineSync(conn->pg))
		gi_remote_error(conn, NULL);
}

void
gi_send_script(GiConn *conn, GiUse use, const char *sql)
{
	bool begins = begin_sending(conn, false);
	StringInfoData script;
	ListCell *cell;

	initStringInfo(&script);
	if (begins)
		appendStringInfoString(&script, READ_COMMITTED ";\n");
	if (begins || may_lack_formats(conn))
		appendStringInfo(&script, "%s;\n", gi_settings_sql(conn));
	foreach (cell, gi_xact_prologue(conn, use))
		appendStringInfo(&script, "%s;\n", (char *) lfirst(cell));
	appendStringInfoString(&script, sql);

	expect(conn, PQsendQuery(conn->pg, script.data));
	pfree(script.data);
}

void
gi_send_bare(GiConn *conn, const char *sql)
{
	(void) begin_sending(conn, false);
	expect(conn, PQsendQuery(conn->pg, sql));
}
