/*
 * changes.c
 *	  Sparing a read the look at members to which nothing has happened.
 *
 * Shared memory has a ring of the slots that changed last.  For each index, a
 * backend remembers which members were calm when it last looked, and how
 * far it had read the ring.  So a read costs nothing for each calm partition.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "trust/slot.h"

#define RING_SIZE 1024

typedef struct Ring
{
	pg_atomic_uint64 count; /* may be read without gi_slots_lock */
	GiSlotKey keys[RING_SIZE];
} Ring;

/* In the memory of its index, whose members' definitions it so shares */
typedef struct GiCalm
{
	uint64 count;		 /* of the changes that are accounted for */
	Bitmapset *restless; /* positions */
	TimestampTz since;	 /* the others have been calm from this time on */
} GiCalm;

static Ring *ring;

Size
gi_changes_size(void)
{
	return MAXALIGN(sizeof(Ring));
}

void
gi_changes_attach(void)
{
	bool found;

	ring = ShmemInitStruct("global_index changes", sizeof(Ring), &found);
	if (!found)
		pg_atomic_init_u64(&ring->count, 0);
}

/* Whoever sees the new count has to see the new time */
void
gi_slot_set_quiet(GiSlot *slot, TimestampTz since)
{
	uint64 count = pg_atomic_read_u64(&ring->count);

	if (pg_atomic_read_u64(&slot->quiet_since) == (uint64) since)
		return;
	pg_atomic_write_u64(&slot->quiet_since, since);
	ring->keys[count % RING_SIZE] = slot->key;
	pg_write_barrier();
	pg_atomic_write_u64(&ring->count, count + 1);
}

/* Returns false if the ring has lost some of them */
static bool
read_changes(GiIndex *index, GiCalm *calm)
{
	uint64 count;
	bool complete;

	if (pg_atomic_read_u64(&ring->count) == calm->count)
		return true;

	LWLockAcquire(gi_slots_lock, LW_SHARED);
	count = pg_atomic_read_u64(&ring->count);
	complete = count - calm->count <= RING_SIZE;
	for (uint64 i = calm->count; complete && i < count; i++)
	{
		const GiSlotKey *key = &ring->keys[i % RING_SIZE];
		const GiMember *member =
			key->indexoid == index->oid && key->dbid == MyDatabaseId ?
				gi_member_get(index, key->member) :
				NULL;

		if (member != NULL && gi_is_attached(member->partition))
			calm->restless =
				bms_add_member(calm->restless, member->partition->position);
	}
	calm->count = count;
	LWLockRelease(gi_slots_lock);
	return complete;
}

static bool
is_calm(const GiMember *member, TimestampTz since)
{
	return member->state == GI_MEMBER_BUILT &&
		   TransactionIdPrecedes(member->xmin, TransactionXmin) &&
		   (!member->partition->is_foreign || gi_slot_is_quiet(member, since));
}

Bitmapset *
gi_trust_restless(GiIndex *index, TimestampTz since)
{
	int last = index->table->npartitions - 1;
	MemoryContext caller;
	GiCalm *calm;

	/* The snapshot may be of any age. */
	if (since == DT_NOBEGIN)
		return bms_add_range(NULL, 0, last);

	caller = MemoryContextSwitchTo(GetMemoryChunkContext(index));
	if (index->calm == NULL)
	{
		index->calm = palloc(sizeof(GiCalm));
		*index->calm = (GiCalm){.since = DT_NOEND};
	}
	calm = index->calm;

	/* The ring comes first, so that it has any change that the look misses. */
	pg_memory_barrier();
	if (!read_changes(index, calm) || since < calm->since)
		calm->restless = bms_add_range(calm->restless, 0, last);
	pg_read_barrier();
	calm->since = since;
	for (int i = -1; (i = bms_next_member(calm->restless, i)) >= 0;)
		if (is_calm(&index->members[i], since))
			calm->restless = bms_del_member(calm->restless, i);
	MemoryContextSwitchTo(caller);

	return bms_is_empty(calm->restless) ? NULL : bms_copy(calm->restless);
}
