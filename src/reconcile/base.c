/*
 * base.c
 *	  Reading every row of some partitions.
 *
 * Each connection streams its partitions one after the other through a cursor,
 * and all connections do so at once.  The next batch is asked for before the
 * last is decoded, so that the shards work while the coordinator does.
 *
 * A partition that this transaction has written to is read in two parts; see
 * own_writes.c.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "capture/capture.h"
#include "reconcile/internal.h"

/* A batch is sized by what the one before it weighed */
#define FIRST_FETCH_ROWS 64
#define FETCH_BYTES (512 * 1024)

typedef struct Reader
{
	const GiBaseScan *scan;
	GiDeriver *deriver;
	GiDecoder *decoder;
	TupleTableSlot *row;
	MemoryContext row_context;
	int64 nrows;
	int nfinished;
	int npartitions;
} Reader;

typedef enum Rows
{
	ALL_ROWS,
	SURVIVING_ROWS, /* committed, and not superseded by this transaction */
	OWN_ROWS
} Rows;

/* What one cursor reads */
typedef struct Part
{
	const GiMember *member;
	Rows rows;
} Part;

typedef struct Stream
{
	GiConn *conn;
	bool borrowed;
	List *parts; /* the first is being read */
	int asked;	 /* rows in the FETCH that is under way */
} Stream;

/*
 * Like a B-tree, we index a stored value whether or not it meets its domain's
 * constraints.  Only a domain inside another type cannot be kept from checking.
 */
GiDecoder *
gi_base_decoder(const GiIndex *index)
{
	TupleDesc desc = CreateTupleDescCopy(index->table->desc);

	Assert(gi_acts_as_owner(index->table));
	for (int a = -1; (a = bms_next_member(index->attnums, a)) >= 0;)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, a - 1);

		attribute->atttypid =
			getBaseTypeAndTypmod(attribute->atttypid, &attribute->atttypmod);
	}
	return gi_decoder_create(desc, index->attnums);
}

/* Call it in reader->row_context, which it resets */
static void
pass_on(Reader *reader, const GiMember *member)
{
	GiEntry *entry = gi_derive(reader->deriver, member->id, 0, reader->row);

	reader->scan->visit(member, entry, reader->row, reader->scan->arg);
	MemoryContextReset(reader->row_context);
	if (++reader->nrows % FIRST_FETCH_ROWS == 0)
		gi_progress_rows(reader->nrows);
	CHECK_FOR_INTERRUPTS();
}

static void
finish_partition(Reader *reader)
{
	gi_progress_rows(reader->nrows);
	gi_progress_partitions(++reader->nfinished, reader->npartitions);
}

static void
read_local(Reader *reader, const GiMember *member)
{
	const Bitmapset *attnums = member->index->attnums;
	TupleTableSlot *row = reader->row;
	Relation rel = table_open(member->partition->relid, AccessShareLock);
	AttrMap *map = build_attrmap_by_name(RelationGetDescr(rel),
										 row->tts_tupleDescriptor, false);
	TupleTableSlot *stored = table_slot_create(rel, NULL);
	TableScanDesc scan = table_beginscan(rel, reader->scan->snapshot, 0, NULL);

	memset(row->tts_isnull, true,
		   row->tts_tupleDescriptor->natts * sizeof(bool));
	while (table_scan_getnextslot(scan, ForwardScanDirection, stored))
	{
		MemoryContext caller = MemoryContextSwitchTo(reader->row_context);

		ExecClearTuple(row);
		for (int a = -1; (a = bms_next_member(attnums, a)) >= 0;)
			row->tts_values[a - 1] = slot_getattr(stored, map->attnums[a - 1],
												  &row->tts_isnull[a - 1]);
		ExecStoreVirtualTuple(row);
		pass_on(reader, member);
		MemoryContextSwitchTo(caller);
	}
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(stored);
	table_close(rel, NoLock);
	finish_partition(reader);
}

/*
 * Let the shard skip rows beyond one end of the range.  Only leading columns
 * that every server orders alike are used; the caller checks the rest.
 */
static void
append_bound(StringInfo sql, const GiMember *member, const char *comparison,
			 const Datum *bound, int n)
{
	const GiColumn *columns = member->index->columns + member->index->row_key;
	int formats = gi_formats_pin();
	StringInfoData names;
	StringInfoData values;

	initStringInfo(&names);
	initStringInfo(&values);
	for (int i = 0; i < n && !OidIsValid(columns[i].collation) &&
					columns[i].type < FirstGenbkiObjectId;
		 i++)
	{
		const char *comma = i > 0 ? ", " : "";
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(columns[i].type, &output, &is_varlena);
		appendStringInfo(
			&names, "%s%s", comma,
			quote_identifier(
				member->partition->remote_columns[columns[i].attnum - 1]));
		appendStringInfo(
			&values, "%s%s::%s", comma,
			quote_literal_cstr(OidOutputFunctionCall(output, bound[i])),
			format_type_with_typemod(columns[i].type, -1));
	}
	if (names.len > 0)
		appendStringInfo(sql, " AND (%s) %s (%s)", names.data, comparison,
						 values.data);
	gi_formats_unpin(formats);
}

/* Start on the stream's first part, after the commands in "prelude" */
static void
open_cursor(Stream *stream, const GiRowRange *range, const char *prelude)
{
	const Part *part = linitial(stream->parts);
	const GiMember *member = part->member;
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(
		&sql, "%s DECLARE global_index_rows NO SCROLL CURSOR FOR SELECT ",
		prelude);
	gi_append_columns(&sql, member->partition, member->index->attnums);
	appendStringInfo(&sql, "%s FROM %s WHERE %s",
					 part->rows == SURVIVING_ROWS ? gi_version_columns : "",
					 member->partition->remote_table,
					 part->rows == OWN_ROWS ? GI_OWN_ROWS : "true");
	append_bound(&sql, member, ">=", range->from, range->nfrom);
	append_bound(&sql, member, "<=", range->to, range->nto);
	stream->asked = FIRST_FETCH_ROWS;
	appendStringInfo(&sql, "; FETCH %d FROM global_index_rows", stream->asked);
	gi_send(stream->conn, sql.data);
}

static void
add_part(List **streams, GiConn *conn, bool borrowed, const GiMember *member,
		 Rows rows)
{
	Part *part = palloc(sizeof(Part));
	Stream *stream = NULL;
	ListCell *cell;

	foreach (cell, *streams)
		if (((Stream *) lfirst(cell))->conn == conn)
			stream = lfirst(cell);
	if (stream == NULL)
	{
		stream = palloc(sizeof(Stream));
		*stream = (Stream){.conn = conn, .borrowed = borrowed};
		*streams = lappend(*streams, stream);
	}
	*part = (Part){member, rows};
	stream->parts = lappend(stream->parts, part);
}

/* Add a foreign partition to the streams of our connections and postgres_fdw's
 */
static void
plan_parts(const GiMember *member, List **own, List **borrowed)
{
	const GiPartition *partition = member->partition;
	GiConn *exclusive = gi_exclusive_connection(partition);
	List *writers = gi_writing_connections(partition);
	ListCell *cell;

	if (exclusive != NULL)
	{
		add_part(borrowed, exclusive, true, member, ALL_ROWS);
		return;
	}
	add_part(own, gi_connect_owner(partition), false, member,
			 writers != NIL ? SURVIVING_ROWS : ALL_ROWS);
	foreach (cell, writers)
		add_part(borrowed, lfirst(cell), true, member, OWN_ROWS);
}

static void
start_stream(Stream *stream, const GiRowRange *range)
{
	if (stream->borrowed)
		open_cursor(stream, range, GI_BEGIN_UNFILTERED);
	else
	{
		gi_command(stream->conn, "BEGIN READ ONLY");
		open_cursor(stream, range, "");
	}
}

/* Deal with the batch that has arrived.  Returns false if it was the last. */
static bool
advance_stream(Reader *reader, Stream *stream)
{
	const Part *part = linitial(stream->parts);
	PGresult *result = gi_receive(stream->conn);
	bool *superseded =
		part->rows == SURVIVING_ROWS ?
			gi_superseded_rows(part->member->partition, result, true) :
			NULL;
	int nrows = PQntuples(result);
	bool exhausted = nrows < stream->asked;
	MemoryContext caller = MemoryContextSwitchTo(reader->row_context);

	if (!exhausted)
	{
		size_t row_bytes = PQresultMemorySize(result) / nrows;

		stream->asked =
			(int) Min(FETCH_BYTES / row_bytes + 1, (size_t) nrows * 8);
		gi_send(stream->conn,
				psprintf("FETCH %d FROM global_index_rows", stream->asked));
	}
	for (int i = 0; i < nrows; i++)
	{
		if (superseded != NULL && superseded[i])
			continue;
		gi_decoder_store(reader->decoder, result, i, reader->row);
		pass_on(reader, part->member);
	}
	MemoryContextSwitchTo(caller);
	if (superseded != NULL)
		pfree(superseded);
	gi_clear(result);
	if (!exhausted)
		return true;

	if (part->rows != OWN_ROWS)
		finish_partition(reader);
	stream->parts = list_delete_first(stream->parts);
	if (stream->parts != NIL)
		open_cursor(stream, &reader->scan->range, "CLOSE global_index_rows;");
	else
		gi_command(stream->conn,
				   stream->borrowed ? GI_END_UNFILTERED : "COMMIT");
	return stream->parts != NIL;
}

static void
read_streams(Reader *reader, List *streams)
{
	List *conns = NIL;
	ListCell *cell;

	foreach (cell, streams)
	{
		start_stream(lfirst(cell), &reader->scan->range);
		conns = lappend(conns, ((Stream *) lfirst(cell))->conn);
	}
	while (streams != NIL)
	{
		GiConn *ready = gi_await_any(conns);
		int i = 0;
		Stream *stream;

		while (list_nth(conns, i) != ready)
			i++;
		stream = list_nth(streams, i);

		/* To the back of the queue, so that a fast shard starves no other. */
		streams = list_delete_nth_cell(streams, i);
		conns = list_delete_nth_cell(conns, i);
		if (advance_stream(reader, stream))
		{
			streams = lappend(streams, stream);
			conns = lappend(conns, ready);
		}
	}
}

void
gi_scan_base(const GiBaseScan *scan, List *members)
{
	GiIndex *index = scan->index;
	Reader reader = {.scan = scan, .npartitions = list_length(members)};
	List *own = NIL;
	List *borrowed = NIL;
	ListCell *cell;

	reader.deriver = gi_deriver_create(index);
	reader.decoder = gi_base_decoder(index);
	reader.row = MakeSingleTupleTableSlot(index->table->desc, &TTSOpsVirtual);
	reader.row_context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index base row", ALLOCSET_DEFAULT_SIZES);

	gi_progress_phase(GI_PHASE_SCAN);
	gi_progress_partitions(0, reader.npartitions);
	foreach (cell, members)
		if (((GiMember *) lfirst(cell))->partition->is_foreign)
			plan_parts(lfirst(cell), &own, &borrowed);

	/* In turn, since the first have questions for postgres_fdw's connections */
	read_streams(&reader, own);
	read_streams(&reader, borrowed);
	foreach (cell, members)
	{
		const GiMember *member = lfirst(cell);

		if (!member->partition->is_foreign)
			read_local(&reader, member);
	}

	ExecDropSingleTupleTableSlot(reader.row);
	MemoryContextDelete(reader.row_context);
	gi_deriver_free(reader.deriver);
}

void
gi_remote_table_missing(const GiPartition *partition)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_UNDEFINED_TABLE),
		 errmsg("table %s of partition \"%s\" does not exist on server \"%s\"",
				partition->remote_table, partition->name,
				GetForeignServer(partition->serverid)->servername),
		 errhint(
			 "Create the table on the shard, or correct the foreign table's options.")));
}
