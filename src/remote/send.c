/*
 * send.c
 *	  Sending commands: alone, or as a pipeline that takes one round trip.
 *
 * This is where each transaction gets its settings, and where statements are
 * prepared.  Parsing and planning would be a third of a small command's work.
 * Nothing is prepared behind a pooler.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "nodes/parsenodes.h"
#include "parser/parser.h"
#include "utils/memutils.h"

#include "remote/internal.h"

/*
 * Those of dropped indexes pile up.  Beyond this many, an own connection gives
 * them all up, and postgres_fdw's gets further statements unprepared.
 */
#define MAX_STATEMENTS 200

/* Unlike SET TRANSACTION, this is at home outside a transaction block too */
#define READ_COMMITTED "SET transaction_isolation = 'read committed'"

void
gi_statements_forget(GiConn *conn)
{
	ListCell *cell;

	foreach (cell, conn->steps)
		((GiStep *) lfirst(cell))->prepares = NULL;
	list_free_deep(conn->statements);
	conn->statements = NIL;
}

/* Note the command that libpq was just given, or raise its refusal */
static GiStep *
expect(GiConn *conn, int sent, PGresult **destination)
{
	MemoryContext caller;
	GiStep *step;

	conn->busy_level = GetCurrentTransactionNestLevel();
	if (!sent)
		gi_remote_error(conn, NULL);

	caller = MemoryContextSwitchTo(TopMemoryContext);
	step = palloc0(sizeof(GiStep));
	step->destination = destination;
	conn->steps = lappend(conn->steps, step);
	MemoryContextSwitchTo(caller);
	return step;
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
	ListCell *cell;

	foreach (cell, conn->statements)
	{
		statement = lfirst(cell);
		if (strcmp(statement->sql, sql) == 0)
			return statement->name;
	}
	if (conn->path != GI_PATH_DIRECT ||
		list_length(conn->statements) >= MAX_STATEMENTS)
		return NULL;

	snprintf(name, sizeof(name), GI_EXTENSION "_%08x_" UINT64_FORMAT,
			 hash_bytes((const unsigned char *) sql, length), ++count);
	step =
		expect(conn, PQsendPrepare(conn->pg, name, sql, nparams, NULL), NULL);

	caller = MemoryContextSwitchTo(TopMemoryContext);
	statement = palloc(offsetof(GiStatement, sql) + length + 1);
	strlcpy(statement->name, name, sizeof(statement->name));
	memcpy(statement->sql, sql, length + 1);
	conn->statements = lappend(conn->statements, statement);
	step->prepares = statement;
	MemoryContextSwitchTo(caller);

	if (PQpipelineStatus(conn->pg) == PQ_PIPELINE_OFF)
		gi_clear(gi_receive(conn));
	return statement->name;
}

static void
send_statement(GiConn *conn, const char *sql, int nparams,
			   const char *const *params, bool recurs, PGresult **destination)
{
	const char *name = recurs ? prepare(conn, sql, nparams) : NULL;

	expect(conn,
		   name != NULL ? PQsendQueryPrepared(conn->pg, name, nparams, params,
											  NULL, NULL, 0) :
						  PQsendQueryParams(conn->pg, sql, nparams, NULL,
											params, NULL, NULL, 0),
		   destination);
}

/* Results that were sent for and then given up are of no use to anybody */
static void
begin_sending(GiConn *conn)
{
	if (gi_is_busy(conn))
		elog(ERROR, "the connection to server \"%s\" is in use",
			 conn->server_name);
	gi_steps_forget(conn);
}

/* Does the connection work for the table's owner, under all of our settings? */
static bool
is_pinned(const GiConn *conn)
{
	return conn->channel != GI_CHANNEL_READ &&
		   conn->channel != GI_CHANNEL_BORROWED &&
		   conn->path != GI_PATH_UNKNOWN;
}

static bool
needs_settings(const GiConn *conn)
{
	return is_pinned(conn) && PQtransactionStatus(conn->pg) == PQTRANS_IDLE;
}

void
gi_pipeline_begin(GiConn *conn)
{
	bool pins = needs_settings(conn);

	begin_sending(conn);
	if (!PQenterPipelineMode(conn->pg))
		gi_remote_error(conn, NULL);
	if (list_length(conn->statements) >= MAX_STATEMENTS &&
		conn->channel != GI_CHANNEL_BORROWED)
	{
		gi_statements_forget(conn);
		gi_pipeline_add(conn, "DEALLOCATE ALL", 0, NULL, false, NULL);
	}
	if (pins)
	{
		gi_pipeline_add(conn, READ_COMMITTED, 0, NULL, false, NULL);
		gi_pipeline_add_settings(conn);
	}
}

void
gi_pipeline_add(GiConn *conn, const char *sql, int nparams,
				const char *const *params, bool recurs, PGresult **result)
{
	Assert(PQpipelineStatus(conn->pg) != PQ_PIPELINE_OFF);
	send_statement(conn, sql, nparams, params, recurs, result);
}

void
gi_pipeline_add_settings(GiConn *conn)
{
	gi_pipeline_add(conn, gi_settings_query(conn), 0, NULL, true, NULL);
}

void
gi_pipeline_add_flush(GiConn *conn)
{
	if (!PQsendFlushRequest(conn->pg))
		gi_remote_error(conn, NULL);
}

void
gi_pipeline_send(GiConn *conn)
{
	if (!PQpipelineSync(conn->pg))
		gi_remote_error(conn, NULL);
}

static void
append_beginning(StringInfo script, const GiConn *conn)
{
	appendStringInfoString(script, READ_COMMITTED "; ");
	gi_settings_append(script, conn);
}

static bool
ends_transaction(const RawStmt *raw)
{
	const TransactionStmt *stmt = (TransactionStmt *) raw->stmt;

	return IsA(stmt, TransactionStmt) && (stmt->kind == TRANS_STMT_COMMIT ||
										  stmt->kind == TRANS_STMT_ROLLBACK);
}

/* Several commands in one string, with the settings before each transaction */
static void
send_script(GiConn *conn, const char *sql)
{
	List *statements = is_pinned(conn) && (strstr(sql, "COMMIT;") != NULL ||
										   strstr(sql, "ROLLBACK;") != NULL) ?
						   raw_parser(sql, RAW_PARSE_DEFAULT) :
						   NIL;
	StringInfoData script;
	int done = 0;

	initStringInfo(&script);
	if (needs_settings(conn))
		append_beginning(&script, conn);
	else if (conn->channel == GI_CHANNEL_BORROWED &&
			 conn->path != GI_PATH_DIRECT &&
			 PQtransactionStatus(conn->pg) == PQTRANS_INTRANS)
		gi_settings_append(&script, conn);

	for (int i = 0; i < list_length(statements) - 1; i++)
	{
		const RawStmt *raw = list_nth(statements, i);
		int end = raw->stmt_location + raw->stmt_len + 1;

		if (!ends_transaction(raw))
			continue;
		appendBinaryStringInfo(&script, sql + done, end - done);
		append_beginning(&script, conn);
		done = end;
	}
	appendStringInfoString(&script, sql + done);

	begin_sending(conn);
	expect(conn, PQsendQuery(conn->pg, script.data), NULL);
	pfree(script.data);
}

static void
send_one(GiConn *conn, const char *sql, int nparams, const char *const *params,
		 bool recurs)
{
	if (needs_settings(conn))
	{
		gi_pipeline_begin(conn);
		gi_pipeline_add(conn, sql, nparams, params, recurs, NULL);
		gi_pipeline_send(conn);
	}
	else
	{
		begin_sending(conn);
		send_statement(conn, sql, nparams, params, recurs, NULL);
	}
}

void
gi_send(GiConn *conn, const char *sql, int nparams, const char *const *params)
{
	if (nparams == 0)
		send_script(conn, sql);
	else
		send_one(conn, sql, nparams, params, false);
	gi_flush_output(conn);
}

void
gi_send_recurring(GiConn *conn, const char *sql, int nparams,
				  const char *const *params)
{
	if (conn->path == GI_PATH_UNKNOWN)
		gi_greet(conn);
	send_one(conn, sql, nparams, params, true);
	gi_flush_output(conn);
}

PGresult *
gi_query(GiConn *conn, const char *sql, int nparams, const char *const *params)
{
	gi_send(conn, sql, nparams, params);
	return gi_receive(conn);
}

void
gi_command(GiConn *conn, const char *sql)
{
	gi_clear(gi_query(conn, sql, 0, NULL));
}
