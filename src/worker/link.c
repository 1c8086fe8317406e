/*
 * link.c
 *	  The worker's connections, one for each server and table owner.
 *
 * Connecting and polling never block, so a shard that is dead or frozen costs
 * the others nothing.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "worker/internal.h"

static List *links;
static bool outdated;

/* NULL whenever a socket has changed */
static WaitEventSet *wait_set;

static void
forget_wait_set(void)
{
	if (wait_set != NULL)
		FreeWaitEventSet(wait_set);
	wait_set = NULL;
}

static void
note_outdated(Datum arg, int cacheid, uint32 hash)
{
	outdated = true;
}

GiLink *
gi_link_acquire(Oid serverid, Oid roleid)
{
	static bool watching;
	MemoryContext caller;
	GiLink *link;
	ListCell *cell;

	if (!watching)
	{
		CacheRegisterSyscacheCallback(FOREIGNSERVEROID, note_outdated, 0);
		CacheRegisterSyscacheCallback(USERMAPPINGOID, note_outdated, 0);
		watching = true;
	}

	foreach (cell, links)
	{
		link = lfirst(cell);
		if (link->serverid == serverid && link->roleid == roleid)
		{
			link->nfeeds++;
			return link;
		}
	}

	caller = MemoryContextSwitchTo(TopMemoryContext);
	link = palloc(sizeof(GiLink));
	*link = (GiLink){.serverid = serverid, .roleid = roleid, .nfeeds = 1};
	link->conn.server_name = NameStr(link->server_name);
	links = lappend(links, link);
	MemoryContextSwitchTo(caller);
	return link;
}

void
gi_link_release(GiLink *link)
{
	if (--link->nfeeds > 0)
		return;
	gi_link_close(link);
	links = list_delete_ptr(links, link);
	pfree(link);
}

void
gi_link_close(GiLink *link)
{
	if (link->conn.pg != NULL)
		forget_wait_set();
	gi_disconnect(&link->conn);
	PQclear(link->result);
	link->result = NULL;
	link->feed = NULL;
	link->state = GI_LINK_DOWN;
}

void
gi_links_close_outdated(void)
{
	ListCell *cell;

	foreach (cell, outdated ? links : NIL)
		gi_link_close(lfirst(cell));
	outdated = false;
}

static void
enter_state(GiLink *link, GiLinkState state, bool wants_write)
{
	if (link->wants_write != wants_write)
		forget_wait_set();
	link->state = state;
	link->wants_write = wants_write;
	link->timed_out = false;
	link->deadline = state != GI_LINK_IDLE && gi_remote_timeout > 0 ?
						 TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
													 gi_remote_timeout) :
						 DT_NOEND;
}

void
gi_link_connect(GiLink *link)
{
	namestrcpy(&link->server_name,
			   GetForeignServer(link->serverid)->servername);
	link->conn.pg =
		gi_connect_start(link->serverid, link->roleid, &link->needs_password);
	forget_wait_set();
	if (PQstatus(link->conn.pg) == CONNECTION_BAD)
		gi_connect_check(link->conn.pg, link->conn.server_name,
						 link->needs_password);
	enter_state(link, GI_LINK_CONNECTING, true);
}

void
gi_link_expect(GiLink *link, GiFeed *feed)
{
	link->feed = feed;
	enter_state(link, GI_LINK_BUSY, false);
}

static void
make_wait_set(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	ListCell *cell;

	wait_set = CreateWaitEventSet(NULL, list_length(links) + 2);
	MemoryContextSwitchTo(caller);
	AddWaitEventToSet(wait_set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(wait_set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL,
					  NULL);
	foreach (cell, links)
	{
		GiLink *link = lfirst(cell);

		if (link->state != GI_LINK_DOWN)
			AddWaitEventToSet(wait_set,
							  link->wants_write ? WL_SOCKET_WRITEABLE :
												  WL_SOCKET_READABLE,
							  PQsocket(link->conn.pg), NULL, link);
	}
}

List *
gi_links_wait(TimestampTz until)
{
	static uint32 wait_event;
	int capacity = list_length(links) + 2;
	WaitEvent *events = palloc(capacity * sizeof(WaitEvent));
	List *ready = NIL;
	bool latch_was_set = false;
	TimestampTz now = GetCurrentTimestamp();
	int nevents;
	ListCell *cell;

	if (wait_event == 0)
		wait_event = WaitEventExtensionNew("GlobalIndexWorkerMain");
	if (wait_set == NULL)
		make_wait_set();
	foreach (cell, links)
		if (((GiLink *) lfirst(cell))->state != GI_LINK_DOWN)
			until = Min(until, ((GiLink *) lfirst(cell))->deadline);

	nevents = WaitEventSetWait(
		wait_set,
		until > now ? TimestampDifferenceMilliseconds(now, until) : 0, events,
		capacity, wait_event);
	for (int i = 0; i < nevents; i++)
	{
		GiLink *link = events[i].user_data;

		if (link == NULL)
			latch_was_set = true;
		else
		{
			/* Whatever it has to say is in time. */
			enter_state(link, link->state, link->wants_write);
			ready = lappend(ready, link);
		}
	}

	/* A set latch can keep the sockets from being looked at. */
	if (latch_was_set)
		ResetLatch(MyLatch);
	foreach (cell, latch_was_set ? NIL : links)
	{
		GiLink *link = lfirst(cell);

		link->timed_out = link->state != GI_LINK_DOWN && link->deadline <= now;
		if (link->timed_out)
			ready = lappend(ready, link);
	}
	return ready;
}

static void
continue_connecting(GiLink *link)
{
	PostgresPollingStatusType status = PQconnectPoll(link->conn.pg);

	/* libpq may have moved on to another socket, even with the same number. */
	forget_wait_set();
	if (status == PGRES_POLLING_READING || status == PGRES_POLLING_WRITING)
	{
		enter_state(link, GI_LINK_CONNECTING, status == PGRES_POLLING_WRITING);
		return;
	}

	gi_connect_check(link->conn.pg, link->conn.server_name,
					 link->needs_password);
	link->conn.timeout = gi_remote_timeout;

	/* A poll asks for a flush when it needs one. */
	gi_send(&link->conn,
			psprintf("%s; SET lock_timeout = " GI_BRIEF_LOCK_TIMEOUT
					 "; SET synchronous_commit = off",
					 gi_session_settings),
			0, NULL);
	enter_state(link, GI_LINK_CONFIGURING, false);
}

/* Returns true once the last result has come; link->result has the first */
static bool
receive(GiLink *link)
{
	bool alive = PQconsumeInput(link->conn.pg);

	while (link->state != GI_LINK_IDLE && !PQisBusy(link->conn.pg))
	{
		PGresult *result = PQgetResult(link->conn.pg);

		if (result == NULL)
			return true;
		if (link->result == NULL)
			link->result = result;
		else
			PQclear(result);
	}
	if (!alive)
		gi_remote_error(&link->conn, link->result);
	return false;
}

bool
gi_link_proceed(GiLink *link)
{
	bool configuring = link->state == GI_LINK_CONFIGURING;

	if (link->state == GI_LINK_DOWN)
		return false;
	if (link->timed_out)
		ereport(ERROR, (errcode(ERRCODE_CONNECTION_FAILURE),
						errmsg("server \"%s\" did not answer within %d ms",
							   link->conn.server_name, gi_remote_timeout)));

	if (link->state == GI_LINK_CONNECTING)
	{
		continue_connecting(link);
		return false;
	}
	if (!receive(link))
		return false;

	if (PQstatus(link->conn.pg) != CONNECTION_OK ||
		(configuring && PQresultStatus(link->result) != PGRES_TUPLES_OK))
		gi_remote_error(&link->conn, link->result);
	if (configuring)
	{
		PQclear(link->result);
		link->result = NULL;
	}
	enter_state(link, GI_LINK_IDLE, false);
	return !configuring;
}
