/*
 * sql.c
 *	  Names of objects on index servers, and pieces of the SQL about them.
 */
#include "postgres.h"

#include "catalog/objectaddress.h"
#include "catalog/pg_opclass.h"
#include "utils/builtins.h"

#include "store/servers/servers.h"

static const char *
find_value(const char *name, size_t length, va_list pairs)
{
	const char *candidate;

	while ((candidate = va_arg(pairs, const char *)) != NULL)
	{
		const char *value = va_arg(pairs, const char *);

		if (strlen(candidate) == length &&
			strncmp(candidate, name, length) == 0)
			return value;
	}
	elog(ERROR, "no value for \"%.*s\" in an SQL template", (int) length,
		 name);
}

/* Replace each {name}.  Names and values follow by turns, and then NULL. */
char *
gi_expand(const char *sql, ...)
{
	StringInfoData text;
	const char *brace;

	initStringInfo(&text);
	while ((brace = strchr(sql, '{')) != NULL)
	{
		size_t length = strcspn(brace + 1, "}");
		va_list pairs;

		appendBinaryStringInfo(&text, sql, (int) (brace - sql));
		va_start(pairs, sql);
		appendStringInfoString(&text, find_value(brace + 1, length, pairs));
		va_end(pairs);
		sql = brace + length + 2;
	}
	appendStringInfoString(&text, sql);
	return text.data;
}

/* What tells this coordinator's objects from those of others */
char *
gi_server_owner_tag(void)
{
	return pnstrdup(gi_identity()->coordinator, GI_OWNER_TAG_LENGTH);
}

/*
 * A qualified name, which needs no quotes.  The number is an index
 * partition's, or a server's.  sweep.sql knows its form.
 */
char *
gi_object_name(const GiIndex *index, const char *kind, int number)
{
	return psprintf("%s.%s_%s_%d_%d",
					gi_schema_name(index, gi_server_of(index, number)), kind,
					gi_server_owner_tag(), index->store, number);
}

char *
gi_servers_table_name(const GiIndex *index, int partition)
{
	return gi_object_name(index, "entries", partition);
}

/* Without the default length that "character" and "bit" would have */
char *
gi_type_sql(Oid type)
{
	return format_type_extended(
		type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
}

static void
append_order(StringInfo sql, const GiIndex *index, int i, bool backward,
			 bool in_index)
{
	const GiColumn *column = &index->columns[i];
	bool descending = column->descending != backward;

	appendStringInfo(sql, "%s%s", sql->len > 0 ? ", " : "",
					 gi_column_name(index, i));
	if (column->named_class && in_index)
	{
		ObjectAddress class = {OperatorClassRelationId, column->opclass, 0};
		List *names = NIL;
		List *arguments = NIL;

		/* The access method comes first */
		(void) getObjectIdentityParts(&class, &names, &arguments, false);
		appendStringInfo(
			sql, " %s",
			quote_qualified_identifier(lsecond(names), lthird(names)));
	}
	if (column->named_class && !in_index)
		appendStringInfo(
			sql, " USING %s",
			gi_operator_sql(gi_column_operator(
				column, column->type,
				descending ? BTGreaterStrategyNumber : BTLessStrategyNumber)));
	else
		appendStringInfoString(sql, descending ? " DESC" : " ASC");
	appendStringInfoString(
		sql, column->nulls_first != backward ? " NULLS FIRST" : " NULLS LAST");
}

/* Some consecutive columns, as for ORDER BY */
char *
gi_order_sql(const GiIndex *index, int from, int to, bool backward)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = from; i < to; i++)
		append_order(&sql, index, i, backward, false);
	return sql.data;
}

/* The key columns, as for CREATE INDEX */
char *
gi_key_index_sql(const GiIndex *index)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < index->nkeys; i++)
		append_order(&sql, index, i, false, true);
	return sql.data;
}

static char *
equality(const GiIndex *index, int i)
{
	const GiColumn *column = &index->columns[i];

	return gi_expand("t.{column} {equals} e.{column}", "column",
					 gi_column_name(index, i), "equals",
					 gi_operator_sql(gi_column_operator(
						 column, column->type, BTEqualStrategyNumber)),
					 NULL);
}

/* The condition that "t" and "e" are entries of one row */
char *
gi_same_row_sql(const GiIndex *index)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "t.member = e.member");
	for (int i = index->row_key; i < index->ncolumns; i++)
		appendStringInfo(&sql, " AND %s", equality(index, i));
	return sql.data;
}

/* The condition that "t" claims the key of "e" */
char *
gi_same_key_sql(const GiIndex *index)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "t.rival IS NOT NULL");
	for (int i = 0; i < index->nkeys; i++)
	{
		const char *name = gi_column_name(index, i);

		/* A B-tree can search for IS NOT DISTINCT FROM only a null */
		if (index->nulls_not_distinct)
			appendStringInfo(
				&sql,
				" AND (%s OR t.%s IS NOT DISTINCT FROM NULL AND e.%s IS NOT DISTINCT FROM NULL)",
				equality(index, i), name, name);
		else
			appendStringInfo(&sql, " AND %s", equality(index, i));
	}
	return sql.data;
}
