/*
 * exchange.c
 *	  Running a batch on an index's servers, and checking their tokens.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/inval.h"

#include "store/servers/servers.h"

/* A session waits so often, for so many milliseconds, for a new token */
#define TOKEN_TRIES 100
#define TOKEN_PAUSE 50

List *
gi_store_servers(const GiIndex *index)
{
	return list_copy(index->servers);
}

Oid
gi_store_server(const GiIndex *index, int partition)
{
	return index->servers == NIL ?
			   InvalidOid :
			   list_nth_oid(index->servers, gi_server_of(index, partition));
}

char *
gi_server_name(const GiIndex *index, int server)
{
	return GetForeignServer(list_nth_oid(index->servers, server))->servername;
}

GiConn *
gi_server_connection(const GiIndex *index, int server)
{
	Oid serverid = list_nth_oid(index->servers, server);
	GiConn *conn =
		gi_connection(serverid, index->table->owner, GI_CHANNEL_ENTRIES);

	conn->timeout = gi_server_patience(serverid);
	return conn;
}

/* The text and the parameters must last until the exchange has run */
GiCall *
gi_exchange_add(GiExchange *exchange, int server, const char *sql,
				List *params)
{
	const char **values = palloc(list_length(params) * sizeof(char *));

	for (int i = 0; i < list_length(params); i++)
		values[i] = list_nth(params, i);
	exchange->servers = bms_add_member(exchange->servers, server);
	return gi_batch_add(&exchange->batch,
						gi_server_connection(exchange->index, server), sql,
						list_length(params), values, false);
}

/* Returns a server whose token is wrong, or -1.  It can be run again. */
static int
run_exchange(GiExchange *exchange)
{
	const Bitmapset *servers = exchange->checked ? exchange->servers : NULL;
	GiExchange whole = *exchange;
	int unsound = -1;

	whole.batch.calls = NIL;
	for (int server = -1; (server = bms_next_member(servers, server)) >= 0;)
		gi_schema_add_guard(&whole, server);
	whole.batch.calls = list_concat(whole.batch.calls, exchange->batch.calls);

	/* A token that holds after the calls also held when they took snapshots */
	for (int server = -1; (server = bms_next_member(servers, server)) >= 0;)
		gi_token_add_check(&whole, server);
	gi_batch_run(&whole.batch);

	for (int server = -1; (server = bms_prev_member(servers, server)) >= 0;)
	{
		const GiCall *check = llast(whole.batch.calls);

		if (!gi_token_matches(exchange->index, server, check->result))
			unsound = server;
		gi_clear(check->result);
		whole.batch.calls = list_delete_last(whole.batch.calls);
	}
	return unsound;
}

static void
try_exchange(void *arg)
{
	GiExchange *exchange = arg;

	exchange->sound = run_exchange(exchange) < 0;
}

/* Run an exchange that only reads.  Returns false if a server is unavailable. */
bool
gi_exchange_try(GiExchange *exchange)
{
	const GiIndex *index = exchange->index;

	for (int i = -1; (i = bms_next_member(exchange->servers, i)) >= 0;)
		if (gi_server_is_silent(list_nth_oid(index->servers, i)))
			return false;
	return index->seals != NULL && gi_remote_try(try_exchange, exchange) &&
		   exchange->sound;
}

/*
 * Run an exchange, again and again until the tokens hold.  They are wrong for
 * a moment while a split commits, and until a janitor has seen a restart.
 * What was done meanwhile is either repeated, or rolled back by our error.
 * Returns the definition whose tokens held.
 */
GiIndex *
gi_exchange_insist(GiExchange *exchange, GiIndex *index)
{
	exchange->checked = true;
	for (int tries = 1;; tries++)
	{
		int unsound;

		exchange->index = index;
		if ((unsound = gi_server_without_token(exchange)) < 0 &&
			(unsound = run_exchange(exchange)) < 0)
			return index;
		if (tries == (AmBackgroundWorkerProcess() ? 2 : TOKEN_TRIES))
			ereport(
				ERROR,
				(errcode(ERRCODE_CONNECTION_EXCEPTION),
				 errmsg("server \"%s\" is not ready for global index \"%s\"",
						gi_server_name(index, unsound), index->name),
				 errdetail(
					 "It has not been checked for lost entries since it restarted or the extension's library was upgraded, or a copy of this coordinator uses it."),
				 errhint(
					 "The view global_index.watermarks shows the index's state and last error.")));

		gi_sleep(TOKEN_PAUSE);
		AcceptInvalidationMessages();
		index = gi_latest_definition(index);
	}
}

/* A server that was silent is not read until a janitor has heard from it */
GiIndex *
gi_servers_await(GiIndex *index)
{
	GiExchange exchange = {.batch.use = GI_USE_NONE};

	if (index->seals == NULL)
		return index;
	exchange.servers = bms_add_range(NULL, 0, list_length(index->servers) - 1);
	index = gi_exchange_insist(&exchange, index);
	for (int tries = 1; tries < TOKEN_TRIES && !AmBackgroundWorkerProcess() &&
						!gi_store_is_available(index);
		 tries++)
		gi_sleep(TOKEN_PAUSE);
	return index;
}

/* One command for one server, whatever its token */
PGresult *
gi_server_query(const GiIndex *index, int server, GiUse use, const char *sql,
				List *params)
{
	GiExchange exchange = {.index = index, .batch.use = use};
	GiCall *call = gi_exchange_add(&exchange, server, sql, params);

	run_exchange(&exchange);
	return call->result;
}

/* Several commands that change something, which a pipeline would not take */
void
gi_server_script(const GiIndex *index, int server, const char *sql)
{
	gi_write_command(gi_server_connection(index, server), sql);
}
