/*
 * wait.c
 *	  Waiting for servers, and giving up on those that stay silent.
 *
 * Nothing here needs a transaction or the catalog.
 */
#include "postgres.h"

#include <poll.h>

#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "remote/internal.h"

/*
 * Milliseconds for which a wait may ignore the latch.  Most answers come by
 * then, and this takes one system call where a wait on the latch takes six.
 */
#define BRIEF_WAIT 2

/* Milliseconds that a command gets to end, before and after it is cancelled */
#define GRACE_TIMEOUT 20
#define CANCELLED_TIMEOUT 5000

static uint32
wait_event_of(const GiConn *conn)
{
	static uint32 connect_event;
	static uint32 result_event;

	if (connect_event == 0)
	{
		connect_event = WaitEventExtensionNew("GlobalIndexConnect");
		result_event = WaitEventExtensionNew("GlobalIndexResult");
	}
	return conn->dial != NULL ? connect_event : result_event;
}

static pgsocket
socket_of(const GiConn *conn)
{
	return conn->dial != NULL ? gi_dial_socket(conn) : PQsocket(conn->pg);
}

/* A connection that is being made must not be woken for the other direction */
static bool
wants_read(const GiConn *conn)
{
	return conn->dial == NULL || !conn->wants_write;
}

bool
gi_socket_is_ready(pgsocket socket, bool read, bool write, int timeout)
{
	struct pollfd item = {
		.fd = socket,
		.events = (short) ((read ? POLLIN : 0) | (write ? POLLOUT : 0))};

	return poll(&item, 1, timeout) > 0;
}

/*
 * A server that waits for a lock is as silent as one that is frozen.  Having
 * it answer before it starts tells them apart, but costs a further wake-up. So
 * that is done only if allowing for the wait would more than double the
 * timeout.
 */
bool
gi_wants_early_answer(const GiConn *conn)
{
	return conn->may_wait && conn->timeout > 0 &&
		   (LockTimeout == 0 || LockTimeout > conn->timeout);
}

/* How many milliseconds of silence to bear just now, or 0 for any */
static int64
patience(const GiConn *conn)
{
	if (conn->dial != NULL)
		return gi_dial_timeout(conn);

	/* A user's read waits for a lock as long as postgres_fdw would */
	if (conn->channel == GI_CHANNEL_READ)
		return 0;
	if (!conn->may_wait || conn->timeout == 0 ||
		(gi_wants_early_answer(conn) && conn->nanswered == 0))
		return conn->timeout;
	return LockTimeout > 0 ? (int64) conn->timeout + LockTimeout : 0;
}

static TimestampTz
deadline_of(const GiConn *conn)
{
	return patience(conn) > 0 ?
			   TimestampTzPlusMilliseconds(conn->heard_at, patience(conn)) :
			   DT_NOEND;
}

/* Write and read what the socket allows; returns whether it allowed anything */
static bool
transfer(GiConn *conn, int timeout)
{
	if (conn->dial == NULL)
		conn->wants_write = PQflush(conn->pg) > 0;
	if (!gi_socket_is_ready(socket_of(conn), wants_read(conn),
							conn->wants_write, timeout))
		return false;

	conn->heard_at = GetCurrentTimestamp();
	if (conn->dial == NULL)
		(void) PQconsumeInput(conn->pg);
	return true;
}

bool
gi_advance(GiConn *conn, int timeout)
{
	while (conn->dial != NULL || !gi_collect(conn))
	{
		bool ready;

		if (conn->has_overflowed)
			ereport(ERROR,
					(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), gi_errserver(),
					 errmsg("the answer of server \"%s\" is too large",
							conn->server_name)));
		CHECK_FOR_INTERRUPTS();
		pgstat_report_wait_start(wait_event_of(conn));
		ready = transfer(conn, timeout);
		pgstat_report_wait_end();

		if (!ready && GetCurrentTimestamp() < deadline_of(conn))
			return conn->dial == NULL && gi_collect(conn);
		if (conn->dial != NULL)
			gi_dial_continue(conn, ready);
		else if (!ready)
			ereport(
				ERROR,
				(errcode(ERRCODE_CONNECTION_FAILURE), gi_errserver(),
				 errmsg("server \"%s\" did not answer within %d ms",
						conn->server_name,
						(int) Min(patience(conn), PG_INT32_MAX)),
				 errhint(
					 "If the server is only slow, raise global_index.remote_timeout.")));
	}
	return true;
}

void
gi_wait(List *conns, TimestampTz until, uint32 wait_event)
{
	WaitEventSet *set =
		CreateWaitEventSet(CurrentResourceOwner, list_length(conns) + 2);

	PG_TRY();
	{
		TimestampTz deadline = until;
		WaitEvent event;
		ListCell *cell;

		AddWaitEventToSet(set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
		AddWaitEventToSet(set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL,
						  NULL);
		foreach (cell, conns)
		{
			GiConn *conn = lfirst(cell);

			AddWaitEventToSet(
				set,
				(wants_read(conn) ? WL_SOCKET_READABLE : 0) |
					(conn->wants_write ? WL_SOCKET_WRITEABLE : 0),
				socket_of(conn), NULL, NULL);
			deadline = Min(deadline, deadline_of(conn));
		}
		if (WaitEventSetWait(set,
							 deadline == DT_NOEND ?
								 -1 :
								 TimestampDifferenceMilliseconds(
									 GetCurrentTimestamp(), Max(deadline, 0)),
							 &event, 1, wait_event) > 0 &&
			event.events == WL_LATCH_SET)
			ResetLatch(MyLatch);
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
	for (int timeout = BRIEF_WAIT;; timeout = 0)
	{
		ListCell *cell;

		foreach (cell, conns)
			if (gi_advance(lfirst(cell),
						   cell == list_head(conns) ? timeout : 0))
				return lfirst(cell);
		gi_wait(conns, DT_NOEND, wait_event_of(linitial(conns)));
	}
}

bool
gi_drain(GiConn *conn, int timeout)
{
	TimestampTz deadline =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), timeout);

	while (!gi_collect(conn))
	{
		long left =
			TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);

		if (left == 0)
			return false;
		(void) transfer(conn, (int) left);
	}
	gi_steps_forget(conn);
	return PQstatus(conn->pg) == CONNECTION_OK;
}

bool
gi_interrupt(GiConn *conn)
{
	return gi_drain(conn, GRACE_TIMEOUT) ||
		   (gi_cancel(conn) && gi_drain(conn, CANCELLED_TIMEOUT));
}
