/*
 * poll.c
 *	  The worker's connections, one for each server and table owner.
 *
 * Connecting and polling never block, so a shard that is dead or frozen costs
 * the others nothing.  Both go on after the transaction that started them.
 */
#include "postgres.h"

#include "utils/wait_event.h"

#include "remote/internal.h"

GiPollConn *
gi_pollconn_acquire(Oid serverid, Oid roleid)
{
	GiPollConn *poll = NULL;
	ListCell *cell;

	foreach (cell, gi_conns)
	{
		GiConn *conn = lfirst(cell);

		if (conn->channel == GI_CHANNEL_POLL && conn->serverid == serverid &&
			conn->roleid == roleid)
			poll = (GiPollConn *) conn;
	}
	if (poll == NULL)
		poll = (GiPollConn *) gi_conn_create(sizeof(GiPollConn), serverid,
											 roleid, GI_CHANNEL_POLL);
	poll->nusers++;
	return poll;
}

void
gi_pollconn_release(GiPollConn *poll)
{
	if (--poll->nusers > 0)
		return;
	gi_disconnect(&poll->conn);
	gi_conns = list_delete_ptr(gi_conns, poll);
	pfree(poll);
}

bool
gi_pollconn_is_free(const GiPollConn *poll)
{
	return !gi_is_busy(&poll->conn);
}

void *
gi_pollconn_asker(const GiPollConn *poll)
{
	return poll->conn.steps != NIL ? poll->asker : NULL;
}

bool
gi_pollconn_open(GiPollConn *poll)
{
	poll->conn.timeout = gi_remote_timeout;
	return gi_conn_open(&poll->conn);
}

void
gi_pollconn_send(GiPollConn *poll, void *asker, const char *setup,
				 const char *sql, int nparams, const char *const *params)
{
	GiBatch batch = {0};
	ListCell *cell;

	if (setup != NULL)
		gi_batch_add(&batch, &poll->conn, setup, 0, NULL, true);
	gi_batch_add(&batch, &poll->conn, sql, nparams, params, true);
	gi_send_pipeline(&poll->conn, &batch);

	/* The answer will outlast the calls */
	foreach (cell, poll->conn.steps)
		((GiStep *) lfirst(cell))->call = NULL;
	poll->conn.wants_write = PQflush(poll->conn.pg) > 0;
	poll->asker = asker;
}

List *
gi_pollconns_wait(TimestampTz until)
{
	static uint32 wait_event;
	List *busy = NIL;
	bool must_wait = true;
	ListCell *cell;

	if (wait_event == 0)
		wait_event = WaitEventExtensionNew("GlobalIndexWorkerMain");
	foreach (cell, gi_conns)
	{
		GiConn *conn = lfirst(cell);

		if (conn->channel != GI_CHANNEL_POLL || !gi_is_busy(conn))
			continue;

		/* There is no point in waiting for a server that has moved */
		if (conn->outdated)
			gi_disconnect(conn);
		else
			busy = lappend(busy, conn);

		/* Sending may have read the answer, or found the connection lost */
		must_wait &= conn->dial != NULL || !gi_collect(conn);
	}
	if (must_wait)
		gi_wait(busy, until, wait_event);
	return busy;
}

PGresult *
gi_pollconn_proceed(GiPollConn *poll)
{
	bool polling = poll->conn.steps != NIL;

	return gi_advance(&poll->conn, 0) && polling ?
			   gi_deliver(&poll->conn, true) :
			   NULL;
}
