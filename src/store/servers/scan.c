/*
 * scan.c
 *	  Reading entries from index servers.
 *
 * Each index partition gets a cursor on its server.  All are declared and
 * first fetched from in one round trip, so their snapshots are taken before
 * the caller checks whether it may trust them.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "store/servers/servers.h"

/* Rows in the first fetch if the caller has no idea, and the most in any */
#define DEFAULT_FETCH 500
#define MAX_FETCH 4000

typedef struct ServerStream
{
	GiStream stream;
	const GiRequest *request;
	GiRowReader *reader;
	MemoryContext scratch; /* holds what lasts as long as the entry */

	char *cursor; /* its name; NULL if one query returned everything */
	GiConn *conn;
	uint64 era; /* of its transaction, when the cursor was declared */
	GiCall *first;
	PGresult *rows;
	int nasked;
	int position;
} ServerStream;

static void
fetch_more(ServerStream *remote)
{
	const GiIndex *index = remote->request->index;
	PGresult *rows;

	remote->nasked = Min(remote->nasked * 4, MAX_FETCH);
	rows = gi_server_query(
		index, gi_server_of(index, remote->stream.entry.index_partition),
		GI_USE_NONE,
		psprintf("FETCH %d FROM %s", remote->nasked, remote->cursor), NIL);
	gi_clear(remote->rows);
	remote->rows = rows;
	remote->position = 0;
}

static bool
meets_local_conditions(const GiRequest *request, const GiStream *stream)
{
	ListCell *cell;

	foreach (cell, (List *) list_nth(request->ranges, stream->range))
	{
		const GiCondition *condition = lfirst(cell);

		if (gi_condition_is_local(request->index, condition) &&
			!DatumGetBool(OidFunctionCall2(
				get_opcode(gi_column_operator(
					&request->index->columns[condition->column],
					condition->type, condition->strategy)),
				stream->entry.values[condition->column], condition->value)))
			return false;
	}
	return true;
}

static bool
read_row(ServerStream *remote)
{
	if (remote->cursor != NULL && remote->position == remote->nasked)
		fetch_more(remote);
	if (remote->position == PQntuples(remote->rows))
		return false;
	remote->stream.range = gi_row_number(remote->rows, remote->position);
	gi_row_read(remote->reader, remote->rows, remote->position++,
				&remote->stream.entry);
	return true;
}

static bool
servers_next(GiStream *stream)
{
	ServerStream *remote = (ServerStream *) stream;
	MemoryContext caller = MemoryContextSwitchTo(remote->scratch);
	bool found;

	do
	{
		MemoryContextReset(remote->scratch);
		found = read_row(remote);
	} while (found && !meets_local_conditions(remote->request, stream));
	MemoryContextSwitchTo(caller);
	return found;
}

static void
servers_close(GiStream *stream)
{
	ServerStream *remote = (ServerStream *) stream;

	gi_clear(remote->rows);
	if (remote->cursor != NULL && remote->conn->xact.era == remote->era)
		gi_remote_defer(remote->conn, psprintf("CLOSE %s", remote->cursor));
}

/*
 * Is it a few keys of a unique index?  They need no cursor and no transaction.
 */
static bool
is_small(const GiRequest *request)
{
	if (!request->index->unique || list_length(request->ranges) > MAX_FETCH)
		return false;

	for (int i = 0; i < list_length(request->ranges); i++)
	{
		Bitmapset *fixed = NULL;
		ListCell *cell;

		foreach (cell, (List *) list_nth(request->ranges, i))
		{
			const GiCondition *condition = lfirst(cell);

			if (condition->column < request->index->nkeys &&
				condition->strategy == BTEqualStrategyNumber &&
				!gi_condition_is_local(request->index, condition))
				fixed = bms_add_member(fixed, condition->column);
		}
		if (bms_num_members(fixed) < request->index->nkeys)
			return false;
	}
	return true;
}

/* Make a stream, and add the calls that start it */
static ServerStream *
prepare_stream(const GiRequest *request, int partition, GiExchange *exchange)
{
	static uint64 ncursors;
	ServerStream *remote = palloc0(sizeof(ServerStream));
	int server = gi_server_of(request->index, partition);
	List *params;
	char *query = gi_scan_query(request, partition, &params);

	remote->stream.next = servers_next;
	remote->stream.close = servers_close;
	remote->stream.entry = *gi_entry_create(request->index, 0, 0);
	remote->stream.entry.index_partition = partition;
	remote->request = request;
	remote->scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index entry", ALLOCSET_SMALL_SIZES);

	if (exchange->batch.use == GI_USE_NONE)
	{
		remote->first = gi_exchange_add(exchange, server, query, params);
		remote->first->recurs = true;
		return remote;
	}

	/* One more than expected shows whether that was all */
	remote->nasked = request->expected > 0 ?
						 (int) Min(request->expected, MAX_FETCH) + 1 :
						 DEFAULT_FETCH;
	remote->cursor = psprintf("entries" UINT64_FORMAT, ++ncursors);
	gi_exchange_add(
		exchange, server,
		psprintf("DECLARE %s NO SCROLL CURSOR FOR %s", remote->cursor, query),
		params);
	remote->first = gi_exchange_add(
		exchange, server,
		psprintf("FETCH %d FROM %s", remote->nasked, remote->cursor), NIL);
	return remote;
}

/* Has no member of the older definition been given a new epoch? */
static bool
same_epochs(GiIndex *newer, const GiIndex *older)
{
	for (int i = 0; i < older->table->npartitions; i++)
	{
		const GiMember *member = gi_member_get(newer, older->members[i].id);

		if (member != NULL && member->epoch != older->members[i].epoch)
			return false;
	}
	return true;
}

bool
gi_servers_scan(const GiRequest *request, List **streams)
{
	GiExchange exchange = {.index = request->index,
						   .batch.use =
							   is_small(request) ? GI_USE_NONE : GI_USE_READ,
						   .checked = true};
	GiRowReader *reader = gi_row_reader_create(request->index);
	int level;
	bool answered;
	ListCell *cell;

	if (request->ranges == NIL)
		return true;

	/* Newer tokens may be about a loss that the caller's members do not show */
	if (request->index != request->asked &&
		!same_epochs(request->index, request->asked))
		return false;

	level = gi_formats_pin();
	for (int i = -1; (i = bms_next_member(request->concerned, i)) >= 0;)
		*streams = lappend(*streams, prepare_stream(request, i, &exchange));
	gi_formats_unpin(level);

	answered =
		gi_server_without_token(&exchange) < 0 && gi_exchange_try(&exchange);
	foreach (cell, *streams)
	{
		ServerStream *remote = lfirst(cell);

		if (!answered)
			break;
		remote->reader = reader;
		remote->conn = remote->first->conn;
		remote->era = remote->conn->xact.era;
		remote->rows = remote->first->result;
		remote->first->result = NULL;
	}
	gi_batch_clear(&exchange.batch);
	return answered;
}
