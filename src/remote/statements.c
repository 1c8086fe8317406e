/*
 * statements.c
 *	  Remembering which statements are prepared on a connection.
 *
 * Parsing and planning would be a third of a small command's work there.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "remote/remote.h"

/*
 * Those of dropped indexes pile up.  Beyond this many, an index server's are
 * all given up, and a shard gets further statements unprepared.
 */
#define MAX_STATEMENTS 200

typedef struct Statement
{
	NameData name;
	char sql[FLEXIBLE_ARRAY_MEMBER];
} Statement;

/* NULL if it is not prepared */
const char *
gi_statement_name(const GiConn *conn, const char *sql)
{
	ListCell *cell;

	foreach (cell, conn->statements)
	{
		const Statement *statement = lfirst(cell);

		if (strcmp(statement->sql, sql) == 0)
			return NameStr(statement->name);
	}
	return NULL;
}

/* After an interruption we cannot tell what is prepared, so no name is reused */
char *
gi_statement_new_name(void)
{
	static uint64 count;

	return psprintf(GI_EXTENSION UINT64_FORMAT, ++count);
}

void
gi_statement_remember(GiConn *conn, const char *sql, const char *name)
{
	Size size = strlen(sql) + 1;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Statement *statement = palloc(offsetof(Statement, sql) + size);

	namestrcpy(&statement->name, name);
	memcpy(statement->sql, sql, size);
	conn->statements = lappend(conn->statements, statement);
	MemoryContextSwitchTo(caller);
}

bool
gi_statements_overflow(const GiConn *conn)
{
	return list_length(conn->statements) > MAX_STATEMENTS;
}

void
gi_statements_forget(GiConn *conn)
{
	list_free_deep(conn->statements);
	conn->statements = NIL;
}

/* A pooler tells its clients a process ID of its own making */
static bool
keeps_statements(GiConn *conn)
{
	if (conn->path == GI_PATH_UNKNOWN)
	{
		PGresult *result =
			gi_query(conn, "SELECT pg_catalog.pg_backend_pid()", 0, NULL);

		conn->path =
			pg_strtoint32(PQgetvalue(result, 0, 0)) == PQbackendPID(conn->pg) ?
				GI_PATH_DIRECT :
				GI_PATH_POOLED;
		gi_clear(result);
	}
	return conn->path == GI_PATH_DIRECT;
}

void
gi_send_recurring(GiConn *conn, const char *sql, int nparams,
				  const char *const *params)
{
	const char *name = gi_statement_name(conn, sql);

	if (name == NULL && !gi_statements_overflow(conn) &&
		keeps_statements(conn))
	{
		name = gi_statement_new_name();
		gi_check_sent(conn, PQsendPrepare(conn->pg, name, sql, nparams, NULL));
		gi_clear(gi_receive(conn));
		gi_statement_remember(conn, sql, name);
	}

	if (name == NULL)
		gi_send(conn, sql, nparams, params);
	else
		gi_check_sent(conn, PQsendQueryPrepared(conn->pg, name, nparams,
												params, NULL, NULL, 0));
}
