/*
 * statements.c
 *	  Remembering which statements are prepared on an index server.
 *
 * Parsing and planning would be a third of a small write's work there.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "entries/servers.h"

/* Those of dropped indexes pile up, so at this many all are given up */
#define MAX_STATEMENTS 200

typedef struct Statement
{
	NameData name;
	char sql[FLEXIBLE_ARRAY_MEMBER];
} Statement;

/* NULL if it is not prepared */
const char *
gi_statement_name(const GiLink *link, const char *sql)
{
	ListCell *cell;

	foreach (cell, link->statements)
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

	return psprintf("entries" UINT64_FORMAT, ++count);
}

void
gi_statement_remember(GiLink *link, const char *sql, const char *name)
{
	Size size = strlen(sql) + 1;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Statement *statement = palloc(offsetof(Statement, sql) + size);

	namestrcpy(&statement->name, name);
	memcpy(statement->sql, sql, size);
	link->statements = lappend(link->statements, statement);
	MemoryContextSwitchTo(caller);
}

bool
gi_statements_overflow(const GiLink *link)
{
	return list_length(link->statements) > MAX_STATEMENTS;
}

void
gi_statements_forget(GiLink *link)
{
	list_free_deep(link->statements);
	link->statements = NIL;
}
