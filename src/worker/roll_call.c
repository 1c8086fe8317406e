/*
 * roll_call.c
 *	  Finding out, without waiting, which servers answer.
 *
 * A janitor's work blocks, so one frozen server would hold up what is to be
 * done on all others.  So it first calls the servers that a task needs, and
 * turns to other tasks until they have answered.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "worker/internal.h"

/* With more servers than this, their sockets are better spent on the work */
#define MAX_OPEN 16

typedef struct Server
{
	GiPollConn *poll;
	MemoryContext context; /* holds the error */
	GiUptime called;
	GiPresence presence;
	bool is_settled; /* it has answered, or has failed to */
	bool was_told;	 /* and somebody has gone by that */
} Server;

static List *servers;

static Server *
server_for(Oid serverid, Oid roleid)
{
	MemoryContext caller;
	Server *server;
	ListCell *cell;

	foreach (cell, servers)
	{
		server = lfirst(cell);
		if (server->poll->conn.serverid == serverid &&
			server->poll->conn.roleid == roleid)
			return server;
	}

	caller = MemoryContextSwitchTo(TopMemoryContext);
	server = palloc0(sizeof(Server));
	server->poll = gi_pollconn_acquire(serverid, roleid);
	server->context = AllocSetContextCreate(
		TopMemoryContext, "global_index roll call", ALLOCSET_SMALL_SIZES);
	servers = lappend(servers, server);
	MemoryContextSwitchTo(caller);
	return server;
}

static void
call(void *arg)
{
	Server *server = arg;

	server->called = gi_uptime();
	if (gi_pollconn_open(server->poll))
		gi_pollconn_send(server->poll, server, NULL, "SELECT", 0, NULL);
}

/* An error is an answer too */
static void
listen_to(void *arg)
{
	Server *server = arg;
	PGresult *answer = gi_pollconn_proceed(server->poll);

	server->is_settled = answer != NULL;
	gi_clear(answer);
}

static void
advance(Server *server)
{
	GiConn *conn = &server->poll->conn;
	MemoryContext caller = MemoryContextSwitchTo(server->context);
	ErrorData *error = NULL;

	MemoryContextReset(server->context);
	if (!gi_pollconn_is_free(server->poll))
		error = gi_survive(listen_to, server);
	if (error == NULL && !server->is_settled &&
		gi_pollconn_is_free(server->poll))
		error = gi_transact(call, server);
	MemoryContextSwitchTo(caller);

	server->is_settled |= error != NULL;
	server->presence.error = error;
	server->presence.answers = server->is_settled && error == NULL;
	server->presence.is_silent = error != NULL && conn->timeout > 0 &&
								 gi_uptime() - server->called >= conn->timeout;
	if (error != NULL ||
		(server->is_settled && list_length(servers) > MAX_OPEN))
		gi_disconnect(conn);
}

GiPresence
gi_roll_call(List *serverids, Oid roleid)
{
	GiPresence all = {.answers = true};
	ListCell *cell;

	foreach (cell, serverids)
	{
		Server *server = server_for(lfirst_oid(cell), roleid);

		if (!server->is_settled)
			advance(server);
		if (server->presence.error != NULL)
		{
			server->was_told = true;
			return server->presence;
		}
		all.answers &= server->is_settled;
	}

	/* Until then an early answer has to keep, for the sake of a slow one. */
	foreach (cell, all.answers ? serverids : NIL)
		server_for(lfirst_oid(cell), roleid)->was_told = true;
	return all;
}

void
gi_roll_call_again(void)
{
	ListCell *cell;

	foreach (cell, servers)
	{
		Server *server = lfirst(cell);

		if (server->was_told)
			server->was_told = server->is_settled = false;
	}
}

void
gi_roll_call_wait(GiUptime until)
{
	bool news = false;

	do
	{
		List *busy = gi_pollconns_wait(gi_time_at(until));
		ListCell *cell;

		gi_process_interrupts();
		foreach (cell, servers)
		{
			Server *server = lfirst(cell);

			if (!list_member_ptr(busy, server->poll))
				continue;
			advance(server);
			news |= server->is_settled;
		}
		list_free(busy);
	} while (!news && gi_uptime() < until);
}
