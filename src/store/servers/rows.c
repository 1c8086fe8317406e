/*
 * rows.c
 *	  Entries as the text of an index server's rows, and back.
 *
 * A row has the columns of the coordinator's entry tables, and then "rival".
 * That numbers the entries that claim one key, and is null in the others.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

#include "catalog/owner.h"
#include "rows/rows.h"
#include "store/servers/servers.h"

enum
{
	FIELD_NUMBER,
	FIELD_CTID,
	FIELD_XMIN,
	FIELD_COLUMNS
};

struct GiRowReader
{
	const GiIndex *index;
	GiDecoder *decoder;
};

GiRowReader *
gi_row_reader_create(const GiIndex *index)
{
	GiRowReader *reader = palloc(sizeof(GiRowReader));

	reader->index = index;
	reader->decoder = gi_decoder_create(
		index->entry_desc, bms_add_range(NULL, 1, index->ncolumns), false);
	return reader;
}

int
gi_row_number(const PGresult *result, int row)
{
	return pg_strtoint32(PQgetvalue(result, row, FIELD_NUMBER));
}

TransactionId
gi_row_xmin(const PGresult *result, int row)
{
	return DatumGetTransactionId(DirectFunctionCall1(
		xidin, CStringGetDatum(PQgetvalue(result, row, FIELD_XMIN))));
}

/* Fill an entry that has its arrays, with values in the current context */
void
gi_row_read(GiRowReader *reader, const PGresult *result, int row,
			GiEntry *entry)
{
	const GiIndex *index = reader->index;
	bool is_query = !gi_acts_as_owner(index->table);
	GiSavedRole saved;

	if (PQnfields(result) <= FIELD_COLUMNS + GI_VERSION_COLUMN(index))
		elog(ERROR,
			 "a table on an index server does not match global index \"%s\"",
			 index->name);

	/* A query runs as its own role, and entries hold more than it asked for. */
	if (is_query)
		gi_become_owner(index->table, &saved);
	for (int i = 0; i < index->ncolumns; i++)
	{
		entry->isnull[i] = PQgetisnull(result, row, FIELD_COLUMNS + i);
		if (!entry->isnull[i])
			entry->values[i] =
				gi_decode(reader->decoder, i + 1,
						  PQgetvalue(result, row, FIELD_COLUMNS + i));
	}
	if (is_query)
		gi_resign(&saved);

	entry->member = pg_strtoint32(
		PQgetvalue(result, row, FIELD_COLUMNS + GI_MEMBER_COLUMN(index)));
	entry->version = pg_strtoint64(
		PQgetvalue(result, row, FIELD_COLUMNS + GI_VERSION_COLUMN(index)));
	entry->xmin = gi_row_xmin(result, row);
	entry->tid = *(ItemPointer) DatumGetPointer(DirectFunctionCall1(
		tidin, CStringGetDatum(PQgetvalue(result, row, FIELD_CTID))));
}

static void
append_field(StringInfo text, FmgrInfo *output, Datum value)
{
	appendStringInfoChar(text, '"');
	for (const char *c = OutputFunctionCall(output, value); *c != '\0'; c++)
	{
		if (*c == '"' || *c == '\\')
			appendStringInfoCharMacro(text, *c);
		appendStringInfoCharMacro(text, *c);
	}
	appendStringInfoChar(text, '"');
}

/*
 * An array of rows; call it with the formats pinned.  Unless they are to be
 * "whole", they have only the member and the row key.
 */
char *
gi_rows_literal(const GiIndex *index, List *entries, bool whole)
{
	FmgrInfo *outputs = palloc(index->ncolumns * sizeof(FmgrInfo));
	Datum *rows = palloc(list_length(entries) * sizeof(Datum));
	int first = whole ? 0 : index->row_key;
	StringInfoData text;
	ListCell *cell;

	for (int i = first; entries != NIL && i < index->ncolumns; i++)
	{
		Oid function;
		bool is_varlena;

		getTypeOutputInfo(index->columns[i].type, &function, &is_varlena);
		fmgr_info(function, &outputs[i]);
	}

	initStringInfo(&text);
	foreach (cell, entries)
	{
		const GiEntry *entry = lfirst(cell);

		resetStringInfo(&text);
		appendStringInfoChar(&text, '(');
		for (int i = 0; i < index->ncolumns; i++)
		{
			if (i >= first && !entry->isnull[i])
				append_field(&text, &outputs[i], entry->values[i]);
			appendStringInfoChar(&text, ',');
		}
		if (whole)
			appendStringInfo(&text, "%d," INT64_FORMAT ",%s)", entry->member,
							 entry->version,
							 gi_entry_claims_key(index, entry) ? "0" : "");
		else
			appendStringInfo(&text, "%d,,)", entry->member);
		rows[foreach_current_index(cell)] = CStringGetTextDatum(text.data);
	}
	return gi_array_literal(TEXTOID, rows, NULL, list_length(entries));
}
