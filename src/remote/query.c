/*
 * query.c
 *	  Sending commands, waiting for their results, and raising their errors.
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

void
gi_check_sent(GiConn *conn, int sent)
{
	note_busy(conn);
	if (!sent)
		gi_remote_error(conn, NULL);
	if (PQpipelineStatus(conn->pg) == PQ_PIPELINE_OFF)
		gi_flush_output(conn);
}

void
gi_send(GiConn *conn, const char *sql, int nparams, const char *const *params)
{
	if (nparams == 0 && PQpipelineStatus(conn->pg) == PQ_PIPELINE_OFF)
		gi_check_sent(conn, PQsendQuery(conn->pg, sql));
	else
		gi_check_sent(conn, PQsendQueryParams(conn->pg, sql, nparams, NULL,
											  params, NULL, NULL, 0));
}

static void
await_result(GiConn *conn)
{
	note_busy(conn);
	gi_flush_output(conn);
	while (PQisBusy(conn->pg))
	{
		CHECK_FOR_INTERRUPTS();
		if (!readable_soon(conn->pg) &&
			!await_socket(conn->pg, WL_SOCKET_READABLE,
						  deadline_after(conn->timeout), result_event()))
			report_silence(conn);
		if (!PQconsumeInput(conn->pg))
			gi_remote_error(conn, NULL);
	}
}

PGresult *
gi_next_result(GiConn *conn)
{
	MemoryContext caller;
	PGresult *result;

	if (conn->pg == NULL)
		gi_remote_error(conn, NULL);
	if (PQisBusy(conn->pg))
		await_result(conn);

	result = PQgetResult(conn->pg);
	if (result == NULL)
		conn->busy_level = 0;
	else if (IsTransactionOrTransactionBlock())
	{
		caller = MemoryContextSwitchTo(TopMemoryContext);
		results = lappend(results, result);
		MemoryContextSwitchTo(caller);
	}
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

static bool
is_copy(const PGresult *result)
{
	return PQresultStatus(result) == PGRES_COPY_IN ||
		   PQresultStatus(result) == PGRES_COPY_OUT;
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

/*
 * An error is raised only once the connection is ready for another command, so
 * that a remote transaction can still be rolled back to a savepoint.
 */
PGresult *
gi_receive(GiConn *conn)
{
	PGresult *volatile kept = NULL;

	PG_TRY();
	{
		PGresult *result;

		while ((result = gi_next_result(conn)) != NULL)
		{
			if (kept != NULL && is_failure(kept))
			{
				gi_clear(result);
				continue;
			}
			gi_clear(kept);
			kept = result;
			if (is_copy(kept) || (is_failure(kept) && is_fatal(conn, kept)))
				break;
		}
		if (is_failure(kept))
			gi_remote_error(conn, kept);
	}
	PG_CATCH();
	{
		gi_clear(kept);
		PG_RE_THROW();
	}
	PG_END_TRY();

	return kept;
}

PGresult *
gi_query(GiConn *conn, const char *sql, int nparams, const char *const *params)
{
	gi_send(conn, sql, nparams, params);
	return gi_receive(conn);
}

void
gi_command(GiConn *conn, const char *sql)
{
	gi_clear(gi_query(conn, sql, 0, NULL));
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
	if (list_length(conns) == 1)
		await_result(linitial(conns));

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
