/*
 * exchange.c
 *	  Running commands on several index servers, in one round trip to each.
 *
 * Each server's commands go out as one pipeline, and all are sent before any
 * answer is awaited.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/proc.h"
#include "utils/timestamp.h"

#include "entries/servers.h"

/* One server's share of an exchange */
typedef struct Leg
{
	int server;
	GiLink *link;
	int timeout;	 /* while the calls run */
	List *calls;	 /* the check of the seal is the last, if there is one */
	PGresult *error; /* the first */
} Leg;

typedef struct Trip
{
	GiExchange *exchange;
	List *legs;
	bool sent;
	bool refused; /* the error being raised is a server's */
} Trip;

/* The text and the parameters must last until the exchange has run */
GiCall *
gi_exchange_add(GiExchange *exchange, int server, const char *sql,
				List *params)
{
	GiCall *call = palloc(sizeof(GiCall));

	*call = (GiCall){server, sql, params};
	exchange->calls = lappend(exchange->calls, call);
	return call;
}

void
gi_exchange_clear(GiExchange *exchange)
{
	ListCell *cell;

	foreach (cell, exchange->calls)
		gi_clear(((GiCall *) lfirst(cell))->result);
	exchange->calls = NIL;
}

static Bitmapset *
servers_called(const GiExchange *exchange)
{
	Bitmapset *servers = NULL;
	ListCell *cell;

	foreach (cell, exchange->calls)
		servers = bms_add_member(servers, ((GiCall *) lfirst(cell))->server);
	return servers;
}

static void
send_call(GiCall *call)
{
	int nparams = list_length(call->params);
	const char **params = palloc(nparams * sizeof(char *));

	for (int i = 0; i < nparams; i++)
		params[i] = list_nth(call->params, i);
	gi_pipeline_add(call->link->conn, call->sql, nparams, params, call->recurs,
					&call->result);
}

/*
 * Outside a transaction block, a write is most likely the last before the
 * commit.  So it takes the commit lock, unless a savepoint could release that.
 */
static bool
takes_commit_lock(const GiExchange *exchange)
{
	return exchange->sealed && exchange->use == GI_USE_WRITE &&
		   !IsTransactionBlock() && !IsSubTransaction();
}

static List *
calls_of(const GiExchange *exchange, int server)
{
	List *calls = NIL;
	ListCell *cell;

	foreach (cell, exchange->calls)
	{
		if (((GiCall *) lfirst(cell))->server == server)
			calls = lappend(calls, lfirst(cell));
	}

	/*
	 * A seal that holds after the calls also held when they took their
	 * snapshots
	 */
	if (exchange->sealed)
		calls = lappend(calls, gi_seal_check(exchange->index, server,
											 exchange->use == GI_USE_WRITE,
											 takes_commit_lock(exchange)));
	return calls;
}

/*
 * A server that waits for a lock is as silent as one that is frozen.  Having
 * it answer before it starts tells them apart, but costs a further wake-up. So
 * that is done only if allowing for the wait would more than double the
 * timeout.
 */
static bool
wants_early_answer(const GiExchange *exchange, int patience)
{
	return exchange->may_wait && patience > 0 &&
		   (LockTimeout == 0 || LockTimeout > patience);
}

/* How many milliseconds of silence to bear during the calls, or 0 for any */
static int
timeout_of_calls(const GiExchange *exchange, int patience)
{
	if (!exchange->may_wait || patience == 0)
		return patience;
	return LockTimeout > 0 ?
			   (int) Min((int64) patience + LockTimeout, PG_INT32_MAX) :
			   0;
}

static void
send_leg(const GiExchange *exchange, Leg *leg)
{
	GiConn *conn = leg->link->conn;
	List *prologue = gi_link_prologue(leg->link, exchange->use);
	int patience = gi_server_patience(
		list_nth_oid(exchange->index->servers, leg->server));
	bool early = wants_early_answer(exchange, patience);
	ListCell *cell;

	if (exchange->sealed)
		prologue =
			list_concat(prologue, gi_schema_guard(exchange->index, leg->server,
												  leg->link));
	leg->timeout = timeout_of_calls(exchange, patience);
	conn->timeout = early ? patience : leg->timeout;

	/* An early answer needs some command to answer */
	if ((early && prologue == NIL) ||
		(exchange->may_wait && leg->link->lock_timeout != LockTimeout))
	{
		prologue = lappend(
			prologue, psprintf("SELECT set_config('lock_timeout', '%d', true)",
							   LockTimeout));
		leg->link->lock_timeout = -1;
	}

	gi_pipeline_begin(conn);
	foreach (cell, prologue)
		gi_pipeline_add(conn, lfirst(cell), 0, NULL, false, NULL);
	if (early)
		gi_pipeline_add_flush(conn);

	foreach (cell, leg->calls)
	{
		GiCall *call = lfirst(cell);

		/* An exchange can be run more than once */
		gi_clear(call->result);
		call->result = NULL;
		call->link = leg->link;
		send_call(call);
	}
	gi_pipeline_send(conn);
}

/* Returns false if the seal is wrong */
static bool
receive_leg(const GiExchange *exchange, Leg *leg)
{
	GiConn *conn = leg->link->conn;
	bool sound = true;

	gi_pipeline_await_first(conn);
	conn->timeout = leg->timeout;
	leg->error = gi_pipeline_finish(conn);
	if (leg->error != NULL)
		return false;

	if (exchange->sealed)
	{
		PGresult *seal = ((GiCall *) llast(leg->calls))->result;

		sound = gi_seal_matches(exchange->index, leg->server, seal);
		gi_clear(seal);
	}

	if (exchange->may_wait)
		leg->link->lock_timeout = LockTimeout;
	if (sound && takes_commit_lock(exchange))
		leg->link->locked_at = GetCurrentTimestamp();
	return sound;
}

static int
travel(Trip *trip)
{
	GiExchange *exchange = trip->exchange;
	Bitmapset *servers = servers_called(exchange);
	int unsound = -1;
	ListCell *cell;

	for (int server = -1; (server = bms_next_member(servers, server)) >= 0;)
	{
		Leg *leg = palloc0(sizeof(Leg));

		leg->server = server;
		leg->calls = calls_of(exchange, server);
		leg->link = gi_link_get(exchange->index, server);
		trip->legs = lappend(trip->legs, leg);
	}

	trip->sent = true;
	foreach (cell, trip->legs)
		send_leg(exchange, lfirst(cell));

	/* What did not fit into a socket has to go before we wait for long */
	foreach (cell, trip->legs)
		gi_flush_output(((Leg *) lfirst(cell))->link->conn);

	foreach (cell, trip->legs)
	{
		Leg *leg = lfirst(cell);

		if (!receive_leg(exchange, leg))
			unsound = leg->server;
		trip->refused = leg->error != NULL;
		if (trip->refused)
			gi_remote_error(leg->link->conn, leg->error);
	}
	return unsound;
}

/* Returns a server whose seal is wrong, or -1 */
int
gi_exchange_run(GiExchange *exchange)
{
	Trip trip = {.exchange = exchange};

	return travel(&trip);
}

/* Give up the connections of a failed trip, unless that would lose changes */
static bool
abandon(const Trip *trip)
{
	ListCell *cell;

	if (!trip->sent)
		return true;
	foreach (cell, trip->legs)
	{
		if (((Leg *) lfirst(cell))->link->wrote)
			return false;
	}
	foreach (cell, trip->legs)
		gi_link_drop(((Leg *) lfirst(cell))->link);
	return true;
}

/*
 * Run an exchange that only reads.  Returns false if a server is unavailable.
 *
 * A subtransaction would be slow, and is impossible in a parallel query.  It
 * is not needed either: where a connection fails or a server reports an error,
 * we hold nothing but memory and the connections.
 */
bool
gi_exchange_try(GiExchange *exchange)
{
	MemoryContext context = CurrentMemoryContext;
	Bitmapset *servers = servers_called(exchange);
	Trip *trip = palloc0(sizeof(Trip));
	volatile bool answered = false;

	if (exchange->index->seals == NULL)
		return false;
	for (int server = -1; (server = bms_next_member(servers, server)) >= 0;)
	{
		if (gi_server_is_silent(
				list_nth_oid(exchange->index->servers, server)))
			return false;
	}

	trip->exchange = exchange;
	PG_TRY();
	{
		answered = travel(trip) < 0;
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		if ((!trip->refused && ERRCODE_TO_CATEGORY(geterrcode()) !=
								   ERRCODE_CONNECTION_EXCEPTION) ||
			!abandon(trip))
			PG_RE_THROW();
		error = CopyErrorData();
		FlushErrorState();
		elog(DEBUG1, "could not read global index \"%s\": %s",
			 exchange->index->name, error->message);
	}
	PG_END_TRY();
	return answered;
}

/* One command for one server, whatever its seal */
PGresult *
gi_server_query(const GiIndex *index, int server, GiUse use, const char *sql,
				List *params)
{
	GiExchange exchange = {.index = index, .use = use};
	GiCall *call = gi_exchange_add(&exchange, server, sql, params);

	gi_exchange_run(&exchange);
	return call->result;
}

/* Several commands that change something, which a pipeline would not take */
void
gi_server_script(const GiIndex *index, int server, const char *sql)
{
	GiLink *link = gi_link_get(index, server);
	ListCell *cell;

	foreach (cell, gi_link_prologue(link, GI_USE_WRITE))
		gi_command(link->conn, lfirst(cell));
	gi_command(link->conn, sql);
}
