/*
 * receive.c
 *	  Waiting for the results of commands, and raising their errors.
 *
 * Nothing here needs a transaction or the catalog.
 */
#include "postgres.h"

#include <poll.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "remote/internal.h"

/* Milliseconds for which a wait may ignore the latch */
#define BRIEF_WAIT 2

#define SOCKET_EVENTS (WL_SOCKET_READABLE | WL_SOCKET_WRITEABLE)

/* The results that were received in this transaction and not yet freed */
static List *results;

static uint32
connect_event(void)
{
	static uint32 event;

	if (event == 0)
		event = WaitEventExtensionNew("GlobalIndexConnect");
	return event;
}

static uint32
result_event(void)
{
	static uint32 event;

	if (event == 0)
		event = WaitEventExtensionNew("GlobalIndexResult");
	return event;
}

static TimestampTz
deadline_after(int timeout)
{
	return timeout > 0 ?
			   TimestampTzPlusMilliseconds(GetCurrentTimestamp(), timeout) :
			   DT_NOEND;
}

/* Milliseconds until a deadline, or -1 if there is none */
static long
time_left(TimestampTz deadline)
{
	return deadline == DT_NOEND ? -1 :
								  TimestampDifferenceMilliseconds(
									  GetCurrentTimestamp(), deadline);
}

/* Returns false if none of the socket events came before the deadline */
static bool
await_socket(PGconn *pg, int events, TimestampTz deadline, uint32 wait_event)
{
	for (;;)
	{
		long timeout = time_left(deadline);
		int happened;

		happened =
			WaitLatchOrSocket(MyLatch,
							  events | WL_LATCH_SET | WL_EXIT_ON_PM_DEATH |
								  (timeout >= 0 ? WL_TIMEOUT : 0),
							  PQsocket(pg), timeout, wait_event);
		if (happened & SOCKET_EVENTS)
			return true;
		if (happened & WL_TIMEOUT)
			return false;
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Drive a connection until it is made or has failed; false at the timeout */
bool
gi_await_connected(PGconn *pg, int timeout)
{
	TimestampTz deadline = deadline_after(timeout);
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;

	while (PQstatus(pg) != CONNECTION_BAD && status != PGRES_POLLING_OK)
	{
		if (!await_socket(pg,
						  status == PGRES_POLLING_READING ?
							  WL_SOCKET_READABLE :
							  WL_SOCKET_WRITEABLE,
						  deadline, connect_event()))
			return false;
		status = PQconnectPoll(pg);
	}
	return true;
}

static void
report_silence(const GiConn *conn)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_CONNECTION_FAILURE),
		 errmsg("server \"%s\" did not answer within %d ms", conn->server_name,
				conn->timeout),
		 errhint(
			 "If the server is only slow, raise global_index.remote_timeout.")));
}

/* From now on, an abort of the present subtransaction interrupts the command */
static void
note_busy(GiConn *conn)
{
	conn->busy_level = GetCurrentTransactionNestLevel();
}

/*
 * Most answers come at once.  This takes one system call to wait for those,
 * where setting up a wait on the latch takes six.
 */
static bool
readable_soon(PGconn *pg)
{
	struct pollfd socket = {.fd = PQsocket(pg), .events = POLLIN};
	int ready;

	pgstat_report_wait_start(result_event());
	ready = poll(&socket, 1, BRIEF_WAIT);
	pgstat_report_wait_end();
	return ready > 0;
}

/*
 * Send what libpq has buffered.  The server may have to be read from
 * meanwhile.
 */
void
gi_flush_output(GiConn *conn)
{
	while (PQflush(conn->pg) > 0)
	{
		CHECK_FOR_INTERRUPTS();
		if (!await_socket(conn->pg, SOCKET_EVENTS,
						  deadline_after(conn->timeout), result_event()))
			report_silence(conn);
		if (!PQconsumeInput(conn->pg))
			return;
	}
}

/* Wait until the server has said something more, or has gone */
static void
await_input(GiConn *conn)
{
	note_busy(conn);
	gi_flush_output(conn);
	CHECK_FOR_INTERRUPTS();
	if (!PQisBusy(conn->pg))
		return;
	if (!readable_soon(conn->pg) &&
		!await_socket(conn->pg, WL_SOCKET_READABLE,
					  deadline_after(conn->timeout), result_event()))
		report_silence(conn);
	(void) PQconsumeInput(conn->pg);
}

/* Take a result out of a step, and see that it is freed some day */
static PGresult *
hand_out(GiStep *step)
{
	PGresult *result = step->result;

	if (result != NULL && IsTransactionOrTransactionBlock())
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		results = lappend(results, result);
		MemoryContextSwitchTo(caller);
	}
	step->result = NULL;
	return result;
}

void
gi_clear(PGresult *result)
{
	if (result == NULL)
		return;

	for (int i = list_length(results) - 1; i >= 0; i--)
	{
		if (list_nth(results, i) == result)
		{
			results = list_delete_nth_cell(results, i);
			break;
		}
	}
	PQclear(result);
}

void
gi_clear_all(void)
{
	while (results != NIL)
		gi_clear(llast(results));
}

static bool
is_failure(const PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);

	return status == PGRES_FATAL_ERROR || status == PGRES_BAD_RESPONSE;
}

/* The server is about to close the connection, or has */
static bool
is_fatal(const GiConn *conn, const PGresult *result)
{
	const char *severity =
		PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);

	return severity ? strcmp(severity, "ERROR") != 0 :
					  PQstatus(conn->pg) != CONNECTION_OK;
}

bool
gi_is_busy(const GiConn *conn)
{
	return PQtransactionStatus(conn->pg) == PQTRANS_ACTIVE ||
		   PQpipelineStatus(conn->pg) != PQ_PIPELINE_OFF;
}

void
gi_steps_forget(GiConn *conn)
{
	ListCell *cell;

	foreach (cell, conn->steps)
	{
		GiStep *step = lfirst(cell);

		/* It was not prepared, or we do not know */
		if (step->prepares != NULL)
		{
			conn->statements =
				list_delete_ptr(conn->statements, step->prepares);
			pfree(step->prepares);
		}
		PQclear(step->result);
	}
	list_free_deep(conn->steps);
	conn->steps = NIL;
	conn->nanswered = 0;
}

/*
 * Take in the results that have arrived.  Returns true once no more will come.
 * It neither waits nor raises an error.  A step keeps its first failure, or
 * else its last result.
 */
bool
gi_collect(GiConn *conn)
{
	while (gi_is_busy(conn) && PQstatus(conn->pg) == CONNECTION_OK)
	{
		PGresult *result;
		GiStep *step;

		if (PQisBusy(conn->pg))
			return false;
		result = PQgetResult(conn->pg);
		if (conn->nanswered == list_length(conn->steps))
		{
			/* The end of a pipeline, where its commit can still fail */
			bool is_end = PQresultStatus(result) == PGRES_PIPELINE_SYNC;

			step = conn->steps != NIL ? llast(conn->steps) : NULL;
			if (is_end || step == NULL)
			{
				PQclear(result);
				(void) PQexitPipelineMode(conn->pg);
				return true;
			}
		}
		else
		{
			step = list_nth(conn->steps, conn->nanswered);
			conn->nanswered += result == NULL;
		}

		if (result == NULL || (step->result && is_failure(step->result)))
		{
			PQclear(result);
			continue;
		}
		PQclear(step->result);
		step->result = result;
		if (PQresultStatus(result) == PGRES_COMMAND_OK)
			step->prepares = NULL;
		if (is_failure(result) && is_fatal(conn, result))
			break;
	}
	return true;
}

void
gi_pipeline_await_first(GiConn *conn)
{
	while (!gi_collect(conn) && conn->nanswered == 0)
		await_input(conn);
}

/*
 * Wait for all results, and hand them out unless there is a failure, which is
 * then returned.  Waiting for the end leaves the connection ready for another
 * command, so that a remote transaction can be rolled back to a savepoint.
 */
static PGresult *
finish(GiConn *conn, PGresult **last)
{
	GiStep lost = {0};
	PGresult *failure = NULL;
	ListCell *cell;

	while (!gi_collect(conn))
		await_input(conn);
	conn->busy_level = 0;

	foreach (cell, conn->steps)
	{
		GiStep *step = lfirst(cell);

		if (failure == NULL && step->result && is_failure(step->result))
			failure = hand_out(step);
	}
	if (failure == NULL &&
		(conn->steps == NIL || PQstatus(conn->pg) != CONNECTION_OK))
	{
		lost.result = PQmakeEmptyPGresult(NULL, PGRES_FATAL_ERROR);
		if ((failure = hand_out(&lost)) == NULL)
			gi_remote_error(conn, NULL);
	}

	foreach (cell, failure == NULL ? conn->steps : NIL)
	{
		GiStep *step = lfirst(cell);

		if (step->destination != NULL)
			*step->destination = hand_out(step);
	}
	if (failure == NULL && last != NULL)
		*last = hand_out(llast(conn->steps));
	gi_steps_forget(conn);
	return failure;
}

PGresult *
gi_pipeline_finish(GiConn *conn)
{
	return finish(conn, NULL);
}

PGresult *
gi_answer(GiConn *conn)
{
	PGresult *result = NULL;
	PGresult *failure = finish(conn, &result);

	return failure != NULL ? failure : result;
}

PGresult *
gi_receive(GiConn *conn)
{
	PGresult *result = gi_answer(conn);

	if (is_failure(result))
	{
		PG_TRY();
		{
			gi_remote_error(conn, result);
		}
		PG_FINALLY();
		{
			gi_clear(result);
		}
		PG_END_TRY();
	}
	return result;
}

/* Read from the connections until one of them has a result */
static void
read_any(List *conns)
{
	WaitEventSet *set =
		CreateWaitEventSet(CurrentResourceOwner, list_length(conns) + 2);

	PG_TRY();
	{
		GiConn *strictest = linitial(conns);
		GiConn *ready = NULL;
		TimestampTz deadline;
		ListCell *cell;
		WaitEvent event;

		AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
		AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL,
						  NULL);
		foreach (cell, conns)
		{
			GiConn *conn = lfirst(cell);

			AddWaitEventToSet(set, WL_SOCKET_READABLE, PQsocket(conn->pg),
							  NULL, conn);
			if (conn->timeout > 0 && (strictest->timeout == 0 ||
									  conn->timeout < strictest->timeout))
				strictest = conn;
		}

		deadline = deadline_after(strictest->timeout);
		while (ready == NULL)
		{
			ResetLatch(MyLatch);
			CHECK_FOR_INTERRUPTS();
			if (WaitEventSetWait(set, time_left(deadline), &event, 1,
								 result_event()) == 0)
				report_silence(strictest);
			if (event.user_data == NULL)
				continue;

			ready = event.user_data;
			if (!PQconsumeInput(ready->pg))
				gi_remote_error(ready, NULL);
			if (PQisBusy(ready->pg))
				ready = NULL;
			deadline = deadline_after(strictest->timeout);
		}
	}
	PG_FINALLY();
	{
		FreeWaitEventSet(set);
	}
	PG_END_TRY();
}

GiConn *
gi_await_any(List *conns)
{
	for (;;)
	{
		ListCell *cell;

		foreach (cell, conns)
		{
			GiConn *conn = lfirst(cell);

			note_busy(conn);
			gi_flush_output(conn);
			if (!PQisBusy(conn->pg))
				return conn;
		}
		read_any(conns);
	}
}

void
gi_remote_error(GiConn *conn, const PGresult *result)
{
	const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	if (message == NULL)
		message = conn->pg ? pchomp(PQerrorMessage(conn->pg)) :
							 _("An earlier error closed the connection.");

	/*
	 * A remote shutdown's own code would tell the client that we are going
	 * away.
	 */
	if (is_fatal(conn, result))
		ereport(ERROR, (errcode(ERRCODE_CONNECTION_FAILURE),
						errmsg("lost the connection to server \"%s\"",
							   conn->server_name),
						errdetail_internal("%s", message)));

	if (code == NULL || strlen(code) != 5)
		ereport(ERROR,
				(errcode(ERRCODE_CONNECTION_EXCEPTION),
				 errmsg("could not run a command on server \"%s\"",
						conn->server_name),
				 errdetail_internal(
					 "%s", message[0] ? message :
										PQresStatus(PQresultStatus(result)))));

	ereport(ERROR, (errcode(MAKE_SQLSTATE(code[0], code[1], code[2], code[3],
										  code[4])),
					errmsg_internal("%s", message),
					detail ? errdetail_internal("%s", detail) : 0,
					hint ? errhint("%s", hint) : 0,
					errcontext("command of a global index on server \"%s\"",
							   conn->server_name)));
}
