/*
 * silence.c
 *	  Remembering which index servers do not answer.
 *
 * Without this, a frozen server would cost every statement a whole timeout.
 * One that refuses connections costs little, and is marked only for the views.
 * Only background work reports silence, so no session's settings can make a
 * server look dead to others.  A mark that is lost does no harm.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/shmem.h"

#include "store/servers/servers.h"

#define NMARKS 256

/*
 * To show that it is back, a silent server gets a tenth of remote_timeout, but
 * at least so many milliseconds
 */
#define SECOND_CHANCE 1000

typedef struct Marks
{
	pg_atomic_uint64 silent;
	pg_atomic_uint64 failed;
} Marks;

static Marks *marks;

void
gi_silence_request(void)
{
	RequestAddinShmemSpace(NMARKS * sizeof(Marks));
}

void
gi_silence_attach(void)
{
	bool found;

	marks = ShmemInitStruct("global_index silent servers",
							NMARKS * sizeof(Marks), &found);
	for (int i = 0; !found && i < NMARKS; i++)
	{
		pg_atomic_init_u64(&marks[i].silent, 0);
		pg_atomic_init_u64(&marks[i].failed, 0);
	}
}

static uint64
mark_of(Oid serverid)
{
	return (uint64) MyDatabaseId << 32 | serverid;
}

static Marks *
place_of(Oid serverid)
{
	return &marks[(murmurhash32(MyDatabaseId) + serverid) % NMARKS];
}

static bool
is_marked(pg_atomic_uint64 *place, Oid serverid)
{
	return pg_atomic_read_u64(place) == mark_of(serverid);
}

static void
set_mark(pg_atomic_uint64 *place, Oid serverid, bool set)
{
	if (set != is_marked(place, serverid))
		pg_atomic_write_u64(place, set ? mark_of(serverid) : 0);
}

bool
gi_server_is_silent(Oid serverid)
{
	return is_marked(&place_of(serverid)->silent, serverid);
}

void
gi_server_set_silent(Oid serverid, bool silent)
{
	set_mark(&place_of(serverid)->silent, serverid, silent);
}

void
gi_store_server_failed(Oid serverid, bool is_silent)
{
	set_mark(&place_of(serverid)->failed, serverid, true);
	gi_server_set_silent(serverid, is_silent);
}

/* It stays silent until it has also passed an inspection */
void
gi_store_server_answered(Oid serverid)
{
	set_mark(&place_of(serverid)->failed, serverid, false);
}

bool
gi_store_is_available(const GiIndex *index)
{
	ListCell *cell;

	foreach (cell, index->servers)
		if (is_marked(&place_of(lfirst_oid(cell))->failed, lfirst_oid(cell)) ||
			gi_server_is_silent(lfirst_oid(cell)))
			return false;
	return true;
}

/* How many milliseconds of silence to bear from a server, or 0 for any */
int
gi_server_patience(Oid serverid)
{
	if (!gi_server_is_silent(serverid))
		return gi_remote_timeout;
	return Min(gi_remote_timeout, Max(gi_remote_timeout / 10, SECOND_CHANCE));
}
