/*
 * log.c
 *	  Asking a shard for records, and decoding them.
 *
 * An image is the text of a ROW() of the captured columns.  Each record lists
 * which those were, because indexes come and go while records wait.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "capture/internal.h"
#include "rows/rows.h"

/* With more records than this waiting, any row counts as pending */
#define MAX_PENDING 50000

struct GiLogReader
{
	MemoryContext context;
	const Bitmapset *wanted;
	GiDecoder *decoder;
	TupleTableSlot *before;
	TupleTableSlot *after;
	GiRecord record;

	/* The layout of the last record */
	char *layout;
	TupleDesc fields; /* an image, with every field as text */
	FmgrInfo record_in;
	Datum *texts;
	bool *isnull;
};

int32
gi_capture_lock_class(const char *id)
{
	return (int32) (strtou64(id, NULL, 16) & PG_INT32_MAX);
}

char *
gi_capture_next_version(const GiPartition *partition)
{
	return psprintf("pg_catalog.nextval('" GI_CAPTURE_SCHEMA
					"%s.log_version_seq')",
					partition->capture_id);
}

static char *
format_numbers(const Bitmapset *attnums)
{
	StringInfoData array;
	int attnum = -1;

	initStringInfo(&array);
	appendStringInfoChar(&array, '{');
	while ((attnum = bms_next_member(attnums, attnum)) >= 0)
		appendStringInfo(&array, "%s%d", array.len > 1 ? "," : "", attnum);
	appendStringInfoChar(&array, '}');
	return array.data;
}

char *
gi_wanted_numbers(const GiTable *table)
{
	return format_numbers(table->attnums);
}

char *
gi_guarded_numbers(const GiPartition *partition)
{
	Bitmapset *attnums = NULL;
	ListCell *cell;

	foreach (cell, partition->prepared ? NIL : partition->table->indexes)
	{
		const GiIndex *index = lfirst(cell);

		if (index->refuse_direct_writes)
			attnums = bms_add_members(attnums, index->attnums);
	}
	return format_numbers(attnums);
}

Bitmapset *
gi_row_key_attnums(const GiIndex *index)
{
	Bitmapset *attnums = NULL;

	for (int i = index->row_key; i < index->ncolumns; i++)
		attnums = bms_add_member(attnums, index->columns[i].attnum);
	return attnums;
}

GiLogReader *
gi_log_reader_create(const GiTable *table, const Bitmapset *attnums)
{
	GiLogReader *reader = palloc0(sizeof(GiLogReader));

	reader->context = CurrentMemoryContext;
	reader->wanted = attnums;
	reader->decoder = gi_decoder_create(table->desc, attnums, false);
	reader->before = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	reader->after = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	return reader;
}

/* The members of an array of positive integers, as the shard writes it */
static Bitmapset *
parse_layout(const char *layout)
{
	Bitmapset *attnums = NULL;

	while (*layout != '\0')
	{
		char *end;
		long attnum = strtol(layout + 1, &end, 10);

		if (attnum > 0 && attnum <= MaxHeapAttributeNumber)
			attnums = bms_add_member(attnums, (int) attnum);
		layout = end;
	}
	return attnums;
}

static void
use_layout(GiLogReader *reader, const char *layout)
{
	MemoryContext caller;
	int nfields;

	if (reader->layout != NULL && strcmp(reader->layout, layout) == 0)
		return;

	caller = MemoryContextSwitchTo(reader->context);
	reader->layout = pstrdup(layout);
	reader->record.attnums = parse_layout(layout);
	nfields = bms_num_members(reader->record.attnums);
	reader->fields = CreateTemplateTupleDesc(nfields);
	for (int i = 1; i <= nfields; i++)
		TupleDescInitBuiltinEntry(reader->fields, (AttrNumber) i, "field",
								  TEXTOID, -1, 0);
	BlessTupleDesc(reader->fields);
	fmgr_info(F_RECORD_IN, &reader->record_in);
	reader->texts = palloc(nfields * sizeof(Datum));
	reader->isnull = palloc(nfields * sizeof(bool));
	MemoryContextSwitchTo(caller);
}

static TupleTableSlot *
decode_image(GiLogReader *reader, const PGresult *result, int row, int field,
			 TupleTableSlot *slot)
{
	HeapTupleData image = {0};
	int attnum = -1;

	if (PQgetisnull(result, row, field))
		return NULL;

	image.t_data = DatumGetHeapTupleHeader(
		InputFunctionCall(&reader->record_in, PQgetvalue(result, row, field),
						  RECORDOID, reader->fields->tdtypmod));
	image.t_len = HeapTupleHeaderGetDatumLength(image.t_data);
	heap_deform_tuple(&image, reader->fields, reader->texts, reader->isnull);

	ExecStoreAllNullTuple(slot);
	for (int i = 0;
		 (attnum = bms_next_member(reader->record.attnums, attnum)) >= 0; i++)
	{
		if (reader->isnull[i] || !bms_is_member(attnum, reader->wanted))
			continue;
		slot->tts_values[attnum - 1] = gi_decode(
			reader->decoder, attnum, TextDatumGetCString(reader->texts[i]));
		slot->tts_isnull[attnum - 1] = false;
	}
	return slot;
}

GiRecord *
gi_log_read(GiLogReader *reader, const PGresult *result, int row, bool images)
{
	GiRecord *record = &reader->record;

	record->kind = (GiRecordKind) PQgetvalue(result, row, FIELD_KIND)[0];
	record->version =
		strtoi64(PQgetvalue(result, row, FIELD_VERSION), NULL, 10);
	record->before = record->after = NULL;
	if (record->kind != GI_RECORD_ROW)
		return record;

	use_layout(reader, PQgetvalue(result, row, FIELD_LAYOUT));
	if (images)
	{
		record->before =
			decode_image(reader, result, row, FIELD_OLD_ROW, reader->before);
		record->after =
			decode_image(reader, result, row, FIELD_NEW_ROW, reader->after);
	}
	return record;
}

/* The one value that a query with one parameter returns, or NULL */
static char *
query_value(GiConn *conn, const char *sql, const char *param)
{
	PGresult *result = gi_query(conn, sql, 1, &param);
	char *value =
		PQgetisnull(result, 0, 0) ? NULL : pstrdup(PQgetvalue(result, 0, 0));

	gi_clear(result);
	return value;
}

bool
gi_capture_row_security(const GiMember *member)
{
	return member->partition->is_foreign &&
		   (member->signature == NULL || member->row_security);
}

bool
gi_log_is_known(const GiPartition *partition)
{
	ListCell *cell;

	foreach (cell, partition->table->indexes)
	{
		const GiMember *member =
			&((GiIndex *) lfirst(cell))->members[partition->position];

		if (member->signature != NULL && !member->moved)
			return true;
	}
	return false;
}

bool
gi_remote_table_exists(GiConn *conn, const GiPartition *partition)
{
	return query_value(conn, "SELECT pg_catalog.to_regclass($1)",
					   partition->remote_table) != NULL;
}

bool
gi_log_exists(GiConn *conn, const GiPartition *partition)
{
	return query_value(conn, "SELECT pg_catalog.to_regproc($1)",
					   psprintf(GI_CAPTURE_SCHEMA "%s.take",
								partition->capture_id)) != NULL;
}

char *
gi_log_signature(GiConn *conn, const GiPartition *partition)
{
	return query_value(conn,
					   psprintf("SELECT " GI_CAPTURE_SCHEMA
								"%s.signature($1::pg_catalog.int4[])",
								partition->capture_id),
					   gi_wanted_numbers(partition->table));
}

bool
gi_log_is_intact(const GiPartition *partition)
{
	GiConn *conn = gi_connect_owner(partition);

	return gi_log_exists(conn, partition) &&
		   gi_log_signature(conn, partition) != NULL;
}

static List *
add_row_key(List *rows, const GiMember *member, TupleTableSlot *image)
{
	if (image == NULL)
		return rows;
	return lappend(rows, gi_entry_copy(member->index,
									   gi_derive_row_key(member->index,
														 member->id, image)));
}

List *
gi_log_pending_rows(GiConn *conn, const GiMember *member, bool *everything)
{
	const Bitmapset *row_key = gi_row_key_attnums(member->index);
	GiLogReader *reader = gi_log_reader_create(member->index->table, row_key);
	PGresult *result = gi_query(
		conn,
		psprintf(
			"SELECT kind, version, layout, old_row, pg_catalog.unnest(coalesce(new_rows, ARRAY[new_row])) FROM " GI_CAPTURE_SCHEMA
			"%s.log LIMIT %d",
			member->partition->capture_id, MAX_PENDING),
		0, NULL);
	List *rows = NIL;

	*everything = PQntuples(result) == MAX_PENDING;
	for (int i = 0; i < PQntuples(result) && !*everything; i++)
	{
		GiRecord *record = gi_log_read(reader, result, i, true);

		if (record->kind != GI_RECORD_ROW ||
			!bms_is_subset(row_key, record->attnums))
			*everything = true;
		else
			rows = add_row_key(add_row_key(rows, member, record->before),
							   member, record->after);
	}
	gi_clear(result);
	return *everything ? NIL : rows;
}
