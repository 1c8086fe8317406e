/*
 * rivals.c
 *	  Noticing that another transaction may have claimed one of our keys.
 *
 * An index server lets go of a claim when it loses the connection.  That does
 * no harm once the key is in doubt, since a rival then waits for our outcome.
 * Until then, only a round trip could show that the claim still holds; but it
 * does not matter whether it does, as long as there has been no rival.
 *
 * So claims are counted, by the hash of the key.  A rival counts its claim and
 * then looks for doubt, while we publish our doubt and then look at the count.
 * At least one of us sees the other.
 */
#include "postgres.h"

#include "port/atomics.h"
#include "storage/shmem.h"

#include "entries/servers.h"

#define NCOUNTERS 4096

/* A transaction with more claims than this can afford the round trip */
#define MAX_WATCHES 32

typedef struct Watch
{
	pg_atomic_uint32 *counter;
	uint32 before; /* its value before our claim */
} Watch;

static pg_atomic_uint32 *counters;

static Watch watches[MAX_WATCHES];
static int nwatches;
static bool has_unwatched;

void
gi_rivals_request(void)
{
	RequestAddinShmemSpace(NCOUNTERS * sizeof(pg_atomic_uint32));
}

void
gi_rivals_attach(void)
{
	bool found;

	counters = ShmemInitStruct("global_index claim counters",
							   NCOUNTERS * sizeof(pg_atomic_uint32), &found);
	for (int i = 0; !found && i < NCOUNTERS; i++)
		pg_atomic_init_u32(&counters[i], 0);
}

/* Call before claiming the keys; the result is for gi_rivals_announce() */
List *
gi_rivals_watch(const GiIndex *index, List *entries)
{
	List *claimed = NIL;
	ListCell *cell;

	foreach (cell, entries)
	{
		const GiEntry *entry = lfirst(cell);
		pg_atomic_uint32 *counter;
		uint32 hash;

		gi_hash_key(index, index->nkeys, entry->values, entry->isnull, NULL,
					&hash);
		counter = &counters[(hash + index->oid) % NCOUNTERS];
		claimed = lappend(claimed, counter);

		if (nwatches == MAX_WATCHES)
			has_unwatched = true;
		else
			watches[nwatches++] =
				(Watch){counter, pg_atomic_read_u32(counter)};
	}
	pg_memory_barrier();
	return claimed;
}

/* Call once the claims are stored, and before looking for doubt */
void
gi_rivals_announce(List *claimed)
{
	ListCell *cell;

	foreach (cell, claimed)
		pg_atomic_fetch_add_u32(lfirst(cell), 1);
}

/* Call after publishing this transaction's doubt */
bool
gi_rivals_possible(void)
{
	pg_memory_barrier();
	for (int i = 0; i < nwatches; i++)
	{
		if (pg_atomic_read_u32(watches[i].counter) != watches[i].before + 1)
			return true;
	}
	return has_unwatched;
}

void
gi_rivals_forget(void)
{
	nwatches = 0;
	has_unwatched = false;
}
