/*
 * batch.c
 *	  Running commands: one, or many on several servers in one round trip.
 *
 * Each connection gets its share as one pipeline, and all are sent before any
 * answer is awaited.
 */
#include "postgres.h"

#include "remote/internal.h"

/* Is gi_remote_try() running, and could it survive the error being raised? */
static bool trying;
static bool survivable;

GiCall *
gi_batch_add(GiBatch *batch, GiConn *conn, const char *sql, int nparams,
			 const char *const *params, bool recurs)
{
	GiCall *call = palloc(sizeof(GiCall));
	const char **copy = palloc(nparams * sizeof(char *));

	for (int i = 0; i < nparams; i++)
		copy[i] = params[i];
	*call = (GiCall){conn, sql, nparams, copy, recurs};
	batch->calls = lappend(batch->calls, call);
	return call;
}

void
gi_batch_clear(GiBatch *batch)
{
	ListCell *cell;

	foreach (cell, batch->calls)
		gi_clear(((GiCall *) lfirst(cell))->result);
	batch->calls = NIL;
}

/* Wait for each of the connections, and give its calls their results */
static void
await_all(List *conns)
{
	for (conns = list_copy(conns); conns != NIL;)
	{
		GiConn *conn = gi_await_any(conns);

		if (conn->steps != NIL)
			(void) gi_deliver(conn, false);
		conns = list_delete_ptr(conns, conn);
	}
}

static void
run(const GiBatch *batch, List *conns)
{
	List *dialing = NIL;
	ListCell *cell;

	foreach (cell, conns)
	{
		gi_late_start_settle(lfirst(cell), list_length(conns) == 1);
		if (!gi_conn_ensure(lfirst(cell)))
			dialing = lappend(dialing, lfirst(cell));
	}
	await_all(dialing);
	foreach (cell, conns)
		gi_send_pipeline(lfirst(cell), batch);
	await_all(conns);
}

/*
 * Own connections are left to the abort, if there will be one.  postgres_fdw's
 * abort comes before ours, and would not know what to do with a pipeline.
 */
static void
clean_up(List *conns)
{
	ListCell *cell;

	foreach (cell, conns)
		survivable &=
			((GiConn *) lfirst(cell))->xact.use != GI_USE_WRITE &&
			((GiConn *) lfirst(cell))->channel != GI_CHANNEL_BORROWED;
	foreach (cell, conns)
	{
		GiConn *conn = lfirst(cell);

		if (trying && survivable)
			gi_abandon(conn);
		else if (conn->channel == GI_CHANNEL_BORROWED &&
				 PQpipelineStatus(conn->pg) != PQ_PIPELINE_OFF)
			(void) gi_interrupt(conn);
	}
}

void
gi_batch_run(GiBatch *batch)
{
	MemoryContext context = CurrentMemoryContext;
	List *volatile conns = NIL;
	volatile bool in_vain = false;
	ListCell *cell;

	foreach (cell, batch->calls)
	{
		GiCall *call = lfirst(cell);

		gi_clear(call->result);
		call->result = NULL;
		conns = list_append_unique_ptr(conns, call->conn);
	}
	if (conns == NIL)
		return;

	survivable = false;
	PG_TRY();
	{
		run(batch, conns);
	}
	PG_CATCH();
	{
		in_vain = gi_late_start_was_in_vain(linitial(conns));
		if (!in_vain)
		{
			clean_up(conns);
			PG_RE_THROW();
		}
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();

	if (in_vain)
	{
		gi_late_start_retry(linitial(conns));
		gi_batch_run(batch);
	}
}

int
gi_errserver(void)
{
	survivable = true;
	return 0;
}

bool
gi_remote_try(void (*function)(void *), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool succeeded = true;

	trying = true;
	survivable = false;
	PG_TRY();
	{
		function(arg);
	}
	PG_CATCH();
	{
		ErrorData *error;

		trying = succeeded = false;
		if (!survivable)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		elog(DEBUG1, "could not read from another server: %s", error->message);
	}
	PG_END_TRY();
	trying = false;
	return succeeded;
}

static void
send_script(GiConn *conn, GiUse use, const char *sql)
{
	gi_late_start_settle(conn, false);
	if (!gi_conn_ensure(conn))
		(void) gi_await_any(list_make1(conn));
	gi_send_script(conn, use, sql);
}

void
gi_send(GiConn *conn, const char *sql)
{
	send_script(conn, GI_USE_NONE, sql);
}

PGresult *
gi_receive(GiConn *conn)
{
	return gi_deliver(gi_await_any(list_make1(conn)), false);
}

PGresult *
gi_query(GiConn *conn, const char *sql, int nparams, const char *const *params)
{
	GiCall call = {conn, sql, nparams, params};

	if (nparams == 0)
	{
		gi_send(conn, sql);
		return gi_receive(conn);
	}
	gi_batch_run(&(GiBatch){.calls = list_make1(&call)});
	return call.result;
}

PGresult *
gi_query_often(GiConn *conn, const char *sql, int nparams,
			   const char *const *params)
{
	GiCall call = {conn, sql, nparams, params, true};

	gi_batch_run(&(GiBatch){.calls = list_make1(&call)});
	return call.result;
}

void
gi_command(GiConn *conn, const char *sql)
{
	gi_clear(gi_query(conn, sql, 0, NULL));
}

void
gi_write_command(GiConn *conn, const char *sql)
{
	send_script(conn, GI_USE_WRITE, sql);
	gi_clear(gi_receive(conn));
}
