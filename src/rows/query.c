/*
 * query.c
 *	  The text that asks a shard for rows by row key.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "rows/rows.h"

/* The length that the planner assumes for an array that it cannot see */
#define SHORT_ARRAY 10

/* How to compare a column of the shard with a value */
typedef struct Comparison
{
	char *left; /* the column and the operator */
	char *cast; /* for the value, or NULL if it needs none */
} Comparison;

static const char *const column_type_sql =
#include "rows/column_type.sql.inc"
	;

static const char *
remote_name(const GiPartition *partition, AttrNumber attnum)
{
	return quote_identifier(partition->remote_columns[attnum - 1]);
}

void
gi_append_columns(StringInfo sql, const GiPartition *partition,
				  const Bitmapset *attnums)
{
	const char *separator = "";
	int attnum = -1;

	if (bms_is_empty(attnums))
		appendStringInfoString(sql, "NULL");
	while ((attnum = bms_next_member(attnums, attnum)) >= 0)
	{
		appendStringInfo(sql, "%s%s", separator,
						 remote_name(partition, (AttrNumber) attnum));
		separator = ", ";
	}
}

/*
 * The shard infers the type of most parameters from the column, so its types
 * need not have our names.  That fails for arrays, of which there are no
 * arrays, and for composites.  Those travel as text, and are cast by name.
 */
static bool
travels_as_text(const GiColumn *column)
{
	return column->opcintype == ANYARRAYOID || column->opcintype == RECORDOID;
}

/* What the shard calls a column's equality, or its type: any schema will do */
static const char *
ask_name(GiConn *conn, const GiPartition *partition, const GiColumn *column,
		 bool of_type)
{
	const char *params[] = {partition->remote_table,
							partition->remote_columns[column->attnum - 1]};
	char *key =
		psprintf("%d %s.%s", of_type, params[0], quote_identifier(params[1]));

	if (gi_note_get(conn, key) == NULL)
	{
		PGresult *result = gi_query(conn, column_type_sql, 2, params);

		gi_note_set(conn, key, PQgetvalue(result, 0, of_type));
		gi_clear(result);
	}
	return gi_note_get(conn, key);
}

static Comparison
comparison_for(GiConn *conn, const GiPartition *partition,
			   const GiColumn *column)
{
	Comparison comparison = {
		psprintf("%s %s", remote_name(partition, column->attnum),
				 column->opfamily < FirstUnpinnedObjectId ?
					 "OPERATOR(pg_catalog.=)" :
					 ask_name(conn, partition, column, false))};

	if (travels_as_text(column))
		comparison.cast =
			psprintf("::%s", column->type < FirstUnpinnedObjectId ?
								 format_type_be_qualified(column->type) :
								 ask_name(conn, partition, column, true));
	return comparison;
}

/* Compare each column with a value, whose number goes between two texts */
static void
append_comparisons(StringInfo sql, const Comparison *columns, int ncolumns,
				   const char *before, int first, const char *after)
{
	for (int i = 0; i < ncolumns; i++)
		appendStringInfo(sql, "%s%s %s%d%s%s", i > 0 ? " AND " : "",
						 columns[i].left, before, first + i, after,
						 columns[i].cast ? columns[i].cast : "");
}

/*
 * A semi-join with the parameter arrays, side by side.  The condition before
 * it only gives the parameters their types; the shard's planner folds it away.
 *
 * Short arrays are hidden in subqueries.  If the shard saw their lengths, it
 * would never settle on a generic plan, and planning takes most of its time.
 */
static void
append_join(StringInfo sql, const Comparison *columns, int ncolumns, int first,
			int nrows)
{
	const char *hide = nrows <= SHORT_ARRAY ? "SELECT " : "";

	appendStringInfoString(sql, "(true");
	for (int i = 0; i < ncolumns; i++)
		if (columns[i].cast == NULL)
			appendStringInfo(sql, " OR %s ANY ($%d)", columns[i].left,
							 first + i);

	appendStringInfoString(sql, ") AND EXISTS (SELECT FROM ROWS FROM (");
	for (int i = 0; i < ncolumns; i++)
		appendStringInfo(sql, "%spg_catalog.unnest((%s$%d%s))",
						 i > 0 ? ", " : "", hide, first + i,
						 columns[i].cast ? "::pg_catalog.text[]" : "");

	appendStringInfoString(sql, ") AS \"?rows?\" (");
	for (int i = 0; i < ncolumns; i++)
		appendStringInfo(sql, "%s\"?%d?\"", i > 0 ? ", " : "", i + 1);

	appendStringInfoString(sql, ") WHERE ");
	append_comparisons(sql, columns, ncolumns, "\"?", 1, "?\"");
	appendStringInfoChar(sql, ')');
}

/* The usual row keys are written the same way under any settings */
static bool
has_one_format(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID ||
		   type == NUMERICOID || type == TEXTOID || type == VARCHAROID ||
		   type == UUIDOID;
}

char *
gi_value_text(Oid type, Datum value)
{
	int level = has_one_format(type) ? 0 : gi_formats_pin();
	Oid function;
	bool is_varlena;
	char *text;

	getTypeOutputInfo(type, &function, &is_varlena);
	text = OidOutputFunctionCall(function, value);
	if (level != 0)
		gi_formats_unpin(level);
	return text;
}

/* The parameter for one row key column: a value, or an array of them */
static const char *
column_parameter(const GiColumn *column, int position, GiEntry *const *entries,
				 int n)
{
	const char *parameter;
	Datum *values;
	int level;

	if (n == 1)
		return gi_value_text(column->type, entries[0]->values[position]);

	values = palloc(n * sizeof(Datum));
	for (int i = 0; i < n; i++)
		values[i] = entries[i]->values[position];
	level = has_one_format(column->type) ? 0 : gi_formats_pin();
	parameter = gi_array_literal(column->type, values, NULL, n);
	if (level != 0)
		gi_formats_unpin(level);
	pfree(values);
	return parameter;
}

const char **
gi_append_row_filter_at(StringInfo sql, GiConn *conn, const GiMember *member,
						GiEntry *const *entries, int n, int first)
{
	const GiColumn *columns = &member->index->columns[member->index->row_key];
	int ncolumns = member->index->ncolumns - member->index->row_key;
	const char **parameters = palloc(ncolumns * sizeof(char *));
	Comparison comparisons[INDEX_MAX_KEYS] = {0};

	Assert(ncolumns <= INDEX_MAX_KEYS && n > 0);
	for (int i = 0; i < ncolumns; i++)
		comparisons[i] = comparison_for(conn, member->partition, &columns[i]);

	if (n == 1)
		append_comparisons(sql, comparisons, ncolumns, "$", first, "");
	else if (ncolumns == 1 && !travels_as_text(columns))
		append_comparisons(sql, comparisons, 1, "ANY ($", first, ")");
	else
		append_join(sql, comparisons, ncolumns, first, n);

	for (int i = 0; i < ncolumns; i++)
		parameters[i] = column_parameter(
			&columns[i], member->index->row_key + i, entries, n);
	return parameters;
}

const char **
gi_append_row_filter(StringInfo sql, GiConn *conn, const GiMember *member,
					 GiEntry *const *entries, int n)
{
	return gi_append_row_filter_at(sql, conn, member, entries, n, 1);
}

const char **
gi_append_row_query(StringInfo sql, GiConn *conn, const GiMember *member,
					const Bitmapset *attnums, GiEntry *const *entries, int n,
					LockClauseStrength strength, LockWaitPolicy wait)
{
	/* A shard does not know that the columns of a global key are keys. */
	static const char *const locks[] = {[LCS_NONE] = "",
										[LCS_FORKEYSHARE] = " FOR SHARE",
										[LCS_FORSHARE] = " FOR SHARE",
										[LCS_FORNOKEYUPDATE] =
											" FOR NO KEY UPDATE",
										[LCS_FORUPDATE] = " FOR UPDATE"};
	const char **parameters;

	appendStringInfoString(sql, "SELECT ");
	gi_append_columns(sql, member->partition, attnums);
	appendStringInfo(sql, " FROM %s WHERE ", member->partition->remote_table);
	parameters = gi_append_row_filter(sql, conn, member, entries, n);
	appendStringInfoString(sql, locks[strength]);
	if (strength != LCS_NONE && wait != LockWaitBlock)
		appendStringInfoString(sql, wait == LockWaitSkip ? " SKIP LOCKED" :
														   " NOWAIT");
	return parameters;
}
