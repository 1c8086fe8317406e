/*
 * wire.c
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

static List *wires;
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

GiWire *
gi_wire_acquire(Oid serverid, Oid roleid)
{
	static bool watching;
	MemoryContext caller;
	GiWire *wire;
	ListCell *cell;

	if (!watching)
	{
		CacheRegisterSyscacheCallback(FOREIGNSERVEROID, note_outdated, 0);
		CacheRegisterSyscacheCallback(USERMAPPINGOID, note_outdated, 0);
		watching = true;
	}

	foreach (cell, wires)
	{
		wire = lfirst(cell);
		if (wire->serverid == serverid && wire->roleid == roleid)
		{
			wire->nfeeds++;
			return wire;
		}
	}

	caller = MemoryContextSwitchTo(TopMemoryContext);
	wire = palloc(sizeof(GiWire));
	*wire = (GiWire){.serverid = serverid, .roleid = roleid, .nfeeds = 1};
	wire->conn.server_name = NameStr(wire->server_name);
	wire->conn.channel = GI_CHANNEL_POLL;
	wires = lappend(wires, wire);
	MemoryContextSwitchTo(caller);
	return wire;
}

void
gi_wire_release(GiWire *wire)
{
	if (--wire->nfeeds > 0)
		return;
	gi_wire_close(wire);
	wires = list_delete_ptr(wires, wire);
	pfree(wire);
}

void
gi_wire_close(GiWire *wire)
{
	if (wire->conn.pg != NULL)
		forget_wait_set();
	gi_disconnect(&wire->conn);
	PQclear(wire->result);
	wire->result = NULL;
	wire->feed = NULL;
	wire->state = GI_WIRE_DOWN;
}

void
gi_wires_close_outdated(void)
{
	ListCell *cell;

	foreach (cell, outdated ? wires : NIL)
		gi_wire_close(lfirst(cell));
	outdated = false;
}

static void
enter_state(GiWire *wire, GiWireState state, bool wants_write)
{
	if (wire->wants_write != wants_write)
		forget_wait_set();
	wire->state = state;
	wire->wants_write = wants_write;
	wire->timed_out = false;
	wire->deadline = state != GI_WIRE_IDLE && gi_remote_timeout > 0 ?
						 TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
													 gi_remote_timeout) :
						 DT_NOEND;
}

void
gi_wire_connect(GiWire *wire)
{
	namestrcpy(&wire->server_name,
			   GetForeignServer(wire->serverid)->servername);
	wire->conn.pg =
		gi_connect_start(wire->serverid, wire->roleid, &wire->needs_password);
	forget_wait_set();
	if (PQstatus(wire->conn.pg) == CONNECTION_BAD)
		gi_connect_check(wire->conn.pg, wire->conn.server_name,
						 wire->needs_password);
	enter_state(wire, GI_WIRE_CONNECTING, true);
}

void
gi_wire_expect(GiWire *wire, GiFeed *feed)
{
	wire->feed = feed;
	enter_state(wire, GI_WIRE_BUSY, false);
}

static void
make_wait_set(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	ListCell *cell;

	wait_set = CreateWaitEventSet(NULL, list_length(wires) + 2);
	MemoryContextSwitchTo(caller);
	AddWaitEventToSet(wait_set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(wait_set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL,
					  NULL);
	foreach (cell, wires)
	{
		GiWire *wire = lfirst(cell);

		if (wire->state != GI_WIRE_DOWN)
			AddWaitEventToSet(wait_set,
							  wire->wants_write ? WL_SOCKET_WRITEABLE :
												  WL_SOCKET_READABLE,
							  PQsocket(wire->conn.pg), NULL, wire);
	}
}

List *
gi_wires_wait(TimestampTz until)
{
	static uint32 wait_event;
	int capacity = list_length(wires) + 2;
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
	foreach (cell, wires)
		if (((GiWire *) lfirst(cell))->state != GI_WIRE_DOWN)
			until = Min(until, ((GiWire *) lfirst(cell))->deadline);

	nevents = WaitEventSetWait(
		wait_set,
		until > now ? TimestampDifferenceMilliseconds(now, until) : 0, events,
		capacity, wait_event);
	for (int i = 0; i < nevents; i++)
	{
		GiWire *wire = events[i].user_data;

		if (wire == NULL)
			latch_was_set = true;
		else
		{
			/* Whatever it has to say is in time. */
			enter_state(wire, wire->state, wire->wants_write);
			ready = lappend(ready, wire);
		}
	}

	/* A set latch can keep the sockets from being looked at. */
	if (latch_was_set)
		ResetLatch(MyLatch);
	foreach (cell, latch_was_set ? NIL : wires)
	{
		GiWire *wire = lfirst(cell);

		wire->timed_out = wire->state != GI_WIRE_DOWN && wire->deadline <= now;
		if (wire->timed_out)
			ready = lappend(ready, wire);
	}
	return ready;
}

static void
continue_connecting(GiWire *wire)
{
	PostgresPollingStatusType status = PQconnectPoll(wire->conn.pg);

	/* libpq may have moved on to another socket, even with the same number. */
	forget_wait_set();
	if (status == PGRES_POLLING_READING || status == PGRES_POLLING_WRITING)
	{
		enter_state(wire, GI_WIRE_CONNECTING, status == PGRES_POLLING_WRITING);
		return;
	}

	gi_connect_check(wire->conn.pg, wire->conn.server_name,
					 wire->needs_password);
	wire->conn.timeout = gi_remote_timeout;
	gi_send(&wire->conn, gi_greeting_sql, 0, NULL);
	enter_state(wire, GI_WIRE_CONFIGURING, false);
}

/* Returns true once the last result has come, which wire->result then has */
static bool
receive(GiWire *wire)
{
	bool alive = PQconsumeInput(wire->conn.pg);

	if (wire->state == GI_WIRE_IDLE && !alive)
		gi_remote_error(&wire->conn, NULL);
	if (wire->state == GI_WIRE_IDLE || !gi_collect(&wire->conn))
		return false;
	wire->result = gi_answer(&wire->conn);
	return true;
}

bool
gi_wire_proceed(GiWire *wire)
{
	bool configuring = wire->state == GI_WIRE_CONFIGURING;

	if (wire->state == GI_WIRE_DOWN)
		return false;
	if (wire->timed_out)
		ereport(ERROR, (errcode(ERRCODE_CONNECTION_FAILURE),
						errmsg("server \"%s\" did not answer within %d ms",
							   wire->conn.server_name, gi_remote_timeout)));

	if (wire->state == GI_WIRE_CONNECTING)
	{
		continue_connecting(wire);
		return false;
	}
	if (!receive(wire))
		return false;

	if (PQstatus(wire->conn.pg) != CONNECTION_OK || gi_is_busy(&wire->conn) ||
		(configuring && PQresultStatus(wire->result) != PGRES_TUPLES_OK))
		gi_remote_error(&wire->conn, wire->result);
	if (configuring)
	{
		gi_greeting_read(&wire->conn, wire->result);
		PQclear(wire->result);
		wire->result = NULL;
	}
	enter_state(wire, GI_WIRE_IDLE, false);
	return !configuring;
}
