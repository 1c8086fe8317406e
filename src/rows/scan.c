/*
 * scan.c
 *	  Reading some partitions: all rows, a range, or those that have some keys.
 *
 * Each connection streams its partitions one after the other through a cursor,
 * and all connections do so at once.  The next batch is asked for before the
 * last is decoded, so that the shards work while the coordinator does.
 *
 * A partition that this transaction has written to is read in two parts; see
 * own_writes.c.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "catalog/owner.h"
#include "rows/internal.h"

/* A batch is sized by what the one before it weighed */
#define FIRST_FETCH_ROWS 64
#define FETCH_BYTES (512 * 1024)

typedef struct Reader
{
	const GiRowScan *scan;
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

static void
report_progress(const Reader *reader)
{
	if (reader->scan->progress != NULL)
		reader->scan->progress(reader->nrows, reader->nfinished,
							   reader->npartitions);
}

/* Call it in reader->row_context, which it resets */
static void
pass_on(Reader *reader, const GiMember *member)
{
	GiEntry *entry = gi_derive(reader->deriver, member->id, 0, reader->row);

	reader->scan->visit(member, entry, reader->row, reader->scan->arg);
	MemoryContextReset(reader->row_context);
	if (++reader->nrows % FIRST_FETCH_ROWS == 0)
		report_progress(reader);
	CHECK_FOR_INTERRUPTS();
}

static void
finish_partition(Reader *reader)
{
	reader->nfinished++;
	report_progress(reader);
}

static void
pass_on_local(GiHeap *heap, int unused, void *arg)
{
	Reader *reader = arg;
	MemoryContext caller = MemoryContextSwitchTo(reader->row_context);

	gi_heap_row(heap, reader->scan->index->attnums, reader->row);
	pass_on(reader, heap->member);
	MemoryContextSwitchTo(caller);
}

static void
read_local(Reader *reader, const GiMember *member)
{
	GiHeap *heap =
		gi_heap_open(member, reader->scan->snapshot, AccessShareLock);

	gi_refuse_if_rewritten(member->partition->relid, heap->snapshot);
	if (reader->scan->keys != NIL)
		gi_heap_scan_keys(heap, reader->scan->keys, pass_on_local, reader);
	else
		gi_heap_scan(heap, pass_on_local, reader);
	gi_heap_close(heap);
	finish_partition(reader);
}

/* Start on the stream's first part, after the commands in "prelude" */
static void
open_cursor(Stream *stream, const GiRowScan *scan, const char *prelude)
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
	gi_append_scan_filter(&sql, stream->conn, scan, member);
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

/* Add a foreign partition to our connections' streams and postgres_fdw's */
static void
plan_parts(const GiRowScan *scan, const GiMember *member, List **own,
		   List **borrowed)
{
	const GiPartition *partition = member->partition;
	List *writers =
		scan->committed_only ? NIL : gi_writing_connections(partition);
	GiConn *exclusive =
		writers != NIL ? gi_exclusive_connection(partition) : NULL;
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
start_stream(Stream *stream, const GiRowScan *scan)
{
	if (stream->borrowed)
		open_cursor(stream, scan, GI_BEGIN_UNFILTERED);
	else
	{
		gi_command(stream->conn, "BEGIN READ ONLY");
		open_cursor(stream, scan, "");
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
			gi_superseded_rows(part->member->partition, result) :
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
		open_cursor(stream, reader->scan, "CLOSE global_index_rows;");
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
		start_stream(lfirst(cell), reader->scan);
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
gi_scan_rows(const GiRowScan *scan, List *members)
{
	GiIndex *index = scan->index;
	Reader reader = {.scan = scan, .npartitions = list_length(members)};
	List *own = NIL;
	List *borrowed = NIL;
	ListCell *cell;

	Assert(gi_acts_as_owner(index->table));
	reader.deriver = gi_deriver_create(index);
	reader.decoder =
		gi_decoder_create(index->table->desc, index->attnums, false);
	reader.row = MakeSingleTupleTableSlot(index->table->desc, &TTSOpsVirtual);
	reader.row_context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index base row", ALLOCSET_DEFAULT_SIZES);

	report_progress(&reader);
	foreach (cell, members)
		if (((GiMember *) lfirst(cell))->partition->is_foreign)
			plan_parts(scan, lfirst(cell), &own, &borrowed);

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
