/*
 * rows.c
 *	  Base rows as text, and back.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "remote/internal.h"

typedef struct DecodedField
{
	FormData_pg_attribute attribute;
	FmgrInfo input;
	Oid ioparam;
} DecodedField;

struct GiDecoder
{
	int nfields;
	int current; /* for the error context */
	DecodedField fields[FLEXIBLE_ARRAY_MEMBER];
};

/* How to compare a column of the shard with a value */
typedef struct Comparison
{
	char *left; /* the column and the operator */
	char *cast; /* for the value, or NULL if it needs none */
} Comparison;

static const char *const column_type_sql =
#include "remote/column_type.sql.inc"
	;

static void
pin(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
}

int
gi_formats_pin(void)
{
	int level = NewGUCNestLevel();

	if (DateStyle != USE_ISO_DATES)
		pin("datestyle", "ISO");
	if (IntervalStyle != INTSTYLE_POSTGRES)
		pin("intervalstyle", "postgres");
	if (extra_float_digits < 1)
		pin("extra_float_digits", "3");

	/* This makes regclass and its kin write qualified names. */
	pin("search_path", "pg_catalog");
	return level;
}

void
gi_formats_unpin(int level)
{
	AtEOXact_GUC(true, level);
}

char *
gi_array_literal(Oid type, const Datum *values, const bool *isnull, int n)
{
	StringInfoData literal;
	FmgrInfo output;
	int16 typlen;
	bool typbyval;
	char typalign;
	char delimiter;
	Oid ioparam;
	Oid function;

	get_type_io_data(type, IOFunc_output, &typlen, &typbyval, &typalign,
					 &delimiter, &ioparam, &function);
	fmgr_info(function, &output);
	if (type_is_array(type))
		delimiter = ',';

	initStringInfo(&literal);
	appendStringInfoChar(&literal, '{');
	for (int i = 0; i < n; i++)
	{
		char *text;

		if (i > 0)
			appendStringInfoChar(&literal, delimiter);
		if (isnull != NULL && isnull[i])
		{
			appendStringInfoString(&literal, "NULL");
			continue;
		}

		text = OutputFunctionCall(&output, values[i]);
		appendStringInfoChar(&literal, '"');
		for (const char *c = text; *c; c++)
		{
			if (*c == '"' || *c == '\\')
				appendStringInfoCharMacro(&literal, '\\');
			appendStringInfoCharMacro(&literal, *c);
		}
		appendStringInfoChar(&literal, '"');
		pfree(text);
	}
	appendStringInfoChar(&literal, '}');
	return literal.data;
}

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

char *
gi_operator_sql(Oid oid)
{
	HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(oid));
	Form_pg_operator form;
	char *sql;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for operator %u", oid);
	form = (Form_pg_operator) GETSTRUCT(tuple);
	sql = psprintf("OPERATOR(%s.%s)",
				   quote_identifier(get_namespace_name(form->oprnamespace)),
				   NameStr(form->oprname));
	ReleaseSysCache(tuple);
	return sql;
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
				   const char *before, const char *after)
{
	for (int i = 0; i < ncolumns; i++)
		appendStringInfo(sql, "%s%s %s%d%s%s", i > 0 ? " AND " : "",
						 columns[i].left, before, i + 1, after,
						 columns[i].cast ? columns[i].cast : "");
}

/*
 * A semi-join with the parameter arrays, side by side.  The condition before
 * it only gives the parameters their types; the shard's planner folds it away.
 */
static void
append_join(StringInfo sql, const Comparison *columns, int ncolumns)
{
	appendStringInfoString(sql, "(true");
	for (int i = 0; i < ncolumns; i++)
		if (columns[i].cast == NULL)
			appendStringInfo(sql, " OR %s ANY ($%d)", columns[i].left, i + 1);

	appendStringInfoString(sql, ") AND EXISTS (SELECT FROM ROWS FROM (");
	for (int i = 0; i < ncolumns; i++)
		appendStringInfo(sql, "%spg_catalog.unnest($%d%s)", i > 0 ? ", " : "",
						 i + 1, columns[i].cast ? "::pg_catalog.text[]" : "");

	appendStringInfoString(sql, ") AS \"?rows?\" (");
	for (int i = 0; i < ncolumns; i++)
		appendStringInfo(sql, "%s\"?%d?\"", i > 0 ? ", " : "", i + 1);

	appendStringInfoString(sql, ") WHERE ");
	append_comparisons(sql, columns, ncolumns, "\"?", "?\"");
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

/* The parameter for one row key column: a value, or an array of them */
static const char *
column_parameter(const GiColumn *column, int position, Datum *const *row_keys,
				 int n)
{
	int level = has_one_format(column->type) ? 0 : gi_formats_pin();
	const char *parameter;

	if (n == 1)
	{
		Oid function;
		bool is_varlena;

		getTypeOutputInfo(column->type, &function, &is_varlena);
		parameter = OidOutputFunctionCall(function, row_keys[0][position]);
	}
	else
	{
		Datum *values = palloc(n * sizeof(Datum));

		for (int i = 0; i < n; i++)
			values[i] = row_keys[i][position];
		parameter = gi_array_literal(column->type, values, NULL, n);
		pfree(values);
	}

	if (level != 0)
		gi_formats_unpin(level);
	return parameter;
}

const char **
gi_append_row_filter(StringInfo sql, GiConn *conn, const GiMember *member,
					 Datum *const *row_keys, int n)
{
	const GiColumn *columns = &member->index->columns[member->index->row_key];
	int ncolumns = member->index->ncolumns - member->index->row_key;
	const char **parameters = palloc(ncolumns * sizeof(char *));
	Comparison comparisons[INDEX_MAX_KEYS] = {0};

	Assert(ncolumns <= INDEX_MAX_KEYS);
	for (int i = 0; i < ncolumns; i++)
		comparisons[i] = comparison_for(conn, member->partition, &columns[i]);

	if (n == 1)
		append_comparisons(sql, comparisons, ncolumns, "$", "");
	else if (ncolumns == 1 && !travels_as_text(columns))
		append_comparisons(sql, comparisons, 1, "ANY ($", ")");
	else
		append_join(sql, comparisons, ncolumns);

	for (int i = 0; i < ncolumns; i++)
		parameters[i] = column_parameter(&columns[i], i, row_keys, n);
	return parameters;
}

GiDecoder *
gi_decoder_create(TupleDesc desc, const Bitmapset *attnums)
{
	GiDecoder *decoder =
		palloc0(offsetof(GiDecoder, fields) +
				bms_num_members(attnums) * sizeof(DecodedField));
	int attnum = -1;

	while ((attnum = bms_next_member(attnums, attnum)) >= 0)
	{
		DecodedField *field = &decoder->fields[decoder->nfields++];
		Oid function;

		field->attribute = *TupleDescAttr(desc, attnum - 1);
		getTypeInputInfo(field->attribute.atttypid, &function,
						 &field->ioparam);
		fmgr_info(function, &field->input);
	}
	return decoder;
}

static void
decoding_context(void *arg)
{
	GiDecoder *decoder = arg;

	errcontext("column \"%s\" of a row from a shard",
			   NameStr(decoder->fields[decoder->current].attribute.attname));
}

void
gi_decoder_store(GiDecoder *decoder, const PGresult *result, int row,
				 TupleTableSlot *slot)
{
	ErrorContextCallback context = {error_context_stack, decoding_context,
									decoder};

	if (PQnfields(result) < decoder->nfields)
		elog(ERROR, "remote result has %d fields, expected %d",
			 PQnfields(result), decoder->nfields);

	ExecClearTuple(slot);
	memset(slot->tts_isnull, true,
		   slot->tts_tupleDescriptor->natts * sizeof(bool));

	error_context_stack = &context;
	for (int i = 0; i < decoder->nfields; i++)
	{
		DecodedField *field = &decoder->fields[i];
		int position = field->attribute.attnum - 1;
		char *text =
			PQgetisnull(result, row, i) ? NULL : PQgetvalue(result, row, i);

		decoder->current = i;
		slot->tts_values[position] = InputFunctionCall(
			&field->input, text, field->ioparam, field->attribute.atttypmod);
		slot->tts_isnull[position] = text == NULL;
	}
	error_context_stack = context.previous;

	ExecStoreVirtualTuple(slot);
}
