/*
 * silence.c
 *	  Remembering which index servers do not answer.
 *
 * Without this, a frozen server would cost every statement a whole timeout.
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

static pg_atomic_uint64 *marks;

void
gi_silence_request(void)
{
	RequestAddinShmemSpace(NMARKS * sizeof(pg_atomic_uint64));
}

void
gi_silence_attach(void)
{
	bool found;

	marks = ShmemInitStruct("global_index silent servers",
							NMARKS * sizeof(pg_atomic_uint64), &found);
	for (int i = 0; !found && i < NMARKS; i++)
		pg_atomic_init_u64(&marks[i], 0);
}

static uint64
mark_of(Oid serverid)
{
	return (uint64) MyDatabaseId << 32 | serverid;
}

static pg_atomic_uint64 *
place_of(Oid serverid)
{
	return &marks[(murmurhash32(MyDatabaseId) + serverid) % NMARKS];
}

bool
gi_server_is_silent(Oid serverid)
{
	return pg_atomic_read_u64(place_of(serverid)) == mark_of(serverid);
}

void
gi_server_set_silent(Oid serverid, bool silent)
{
	if (silent != gi_server_is_silent(serverid))
		pg_atomic_write_u64(place_of(serverid),
							silent ? mark_of(serverid) : 0);
}

/* How many milliseconds of silence to bear from a server, or 0 for any */
int
gi_server_patience(Oid serverid)
{
	if (!gi_server_is_silent(serverid))
		return gi_remote_timeout;
	return Min(gi_remote_timeout, Max(gi_remote_timeout / 10, SECOND_CHANCE));
}
