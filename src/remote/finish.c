/*
 * finish.c
 *	  Commands that are sent when the coordinator's transaction has ended.
 *
 * By then no error may be raised, and no interrupt is served.  COMMIT PREPARED
 * must also be alone in its transaction, so it gets no settings.
 */
#include "postgres.h"

#include <sys/socket.h>

#include "utils/timestamp.h"

#include "remote/internal.h"

/* Milliseconds to wait if global_index.remote_timeout is 0 */
#define LONGEST_WAIT 60000

/* postgres_fdw makes a connection again only if libpq knows that it is broken */
static void
give_up(GiConn *conn)
{
	if (conn->channel != GI_CHANNEL_BORROWED)
	{
		gi_disconnect(conn);
		return;
	}
	(void) shutdown(PQsocket(conn->pg), SHUT_RDWR);
	while (PQconsumeInput(conn->pg))
		continue;
}

/* A COMMIT that comes too late for its transaction is answered as a ROLLBACK */
static bool
has_succeeded(GiConn *conn, const char *sql, TimestampTz deadline)
{
	bool succeeded = true;

	for (;;)
	{
		bool wants_write = PQflush(conn->pg) > 0;
		long left;

		while (!PQisBusy(conn->pg))
		{
			PGresult *result = PQgetResult(conn->pg);

			if (result == NULL)
				return succeeded;
			succeeded &= PQresultStatus(result) == PGRES_COMMAND_OK &&
						 PQcmdStatus(result)[0] == sql[0];
			PQclear(result);
		}

		left =
			TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
		if (!gi_socket_is_ready(PQsocket(conn->pg), true, wants_write,
								(int) left) &&
			left == 0)
			break;
		if (!PQconsumeInput(conn->pg))
			break;
	}
	give_up(conn);
	return false;
}

bool
gi_remote_finish(List *calls)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(),
		gi_remote_timeout > 0 ? gi_remote_timeout : LONGEST_WAIT);
	bool succeeded = true;
	ListCell *cell;

	foreach (cell, calls)
	{
		GiFinishCall *call = lfirst(cell);

		call->done = PQstatus(call->conn->pg) == CONNECTION_OK &&
					 !gi_is_busy(call->conn) &&
					 PQsendQuery(call->conn->pg, call->sql);
	}
	foreach (cell, calls)
	{
		GiFinishCall *call = lfirst(cell);

		call->done =
			call->done && has_succeeded(call->conn, call->sql, deadline);
		gi_xact_observe(call->conn);
		succeeded &= call->done;
	}
	return succeeded;
}
