/*
 * pool.c
 *	  The shared memory that all members' doubts are kept in.
 *
 * Doubts lie end to end, and a hand goes round.  A new one replaces those
 * ahead of the hand, which are the oldest, but passes over any that is
 * unresolved.  So a busy member has the room that idle ones do not need.  The
 * slots' lock guards it all.
 */
#include "postgres.h"

#include "storage/shmem.h"

#include "trust/slot.h"

/* The size of the pool for each member that there is a slot for; its bounds */
#define BYTES_PER_MEMBER ((Size) 4096)
#define MIN_BYTES ((Size) 512 * 1024)
#define MAX_BYTES ((Size) 256 * 1024 * 1024)

/* A read looks at so many of a member's doubts at most, of either list */
#define MAX_DOUBTS 4096

typedef struct Pool
{
	Size size;
	Size hand;
} Pool;

static Pool *pool;

Size
gi_pool_size(int max_members)
{
	return MAXALIGN(sizeof(Pool)) +
		   Min(Max(max_members * BYTES_PER_MEMBER, MIN_BYTES), MAX_BYTES);
}

static GiDoubt *
doubt_at(Size offset)
{
	return (GiDoubt *) ((char *) pool + MAXALIGN(sizeof(Pool)) + offset);
}

void
gi_pool_attach(int max_members)
{
	Size size = gi_pool_size(max_members);
	bool found;

	pool = ShmemInitStruct("global_index doubts", size, &found);
	if (found)
		return;
	*pool = (Pool){.size = size - MAXALIGN(sizeof(Pool))};
	*doubt_at(0) = (GiDoubt){.size = pool->size};
}

/* Whoever looks back as far as this doubt will now doubt every key */
static void
forget(GiDoubt *doubt)
{
	GiSlot *slot = doubt->slot;

	Assert(doubt->state == GI_DOUBT_RESOLVED);
	slot->forgotten = Max(slot->forgotten, doubt->time);
	if (doubt->failed)
		slot->forgotten_failure = Max(slot->forgotten_failure, doubt->time);
	slot->nresolved--;
	dlist_delete(&doubt->node);
	doubt->slot = NULL;
}

/* Returns free space of at least this size, or NULL */
static GiDoubt *
allocate(Size size)
{
	Size start = pool->hand;
	Size end = start;
	int nlaps = 0;

	while (end - start < size)
	{
		const GiDoubt *doubt;

		if (end == pool->size)
		{
			if (++nlaps == 2)
				return NULL;
			start = end = 0;
		}
		doubt = doubt_at(end);
		end += doubt->size;
		if (doubt->slot != NULL && doubt->state != GI_DOUBT_RESOLVED)
			start = end;
	}

	for (Size offset = start; offset < end; offset += doubt_at(offset)->size)
		if (doubt_at(offset)->slot != NULL)
			forget(doubt_at(offset));

	if (end - start >= size + sizeof(GiDoubt))
	{
		*doubt_at(start + size) = (GiDoubt){.size = end - start - size};
		end = start + size;
	}
	*doubt_at(start) = (GiDoubt){.size = end - start};
	pool->hand = end;
	return doubt_at(start);
}

GiDoubt *
gi_pool_add(GiSlot *slot, const GiDigest *digest)
{
	Size size = MAXALIGN(sizeof(GiDoubt) + gi_digest_size(digest));
	GiDoubt *doubt;

	/* The failures of a dead shard must leave room for the others. */
	if (slot->nunresolved == MAX_DOUBTS ||
		slot->unresolved_bytes + size > pool->size / 4 ||
		(doubt = allocate(size)) == NULL)
		return NULL;

	doubt->slot = slot;
	doubt->state = GI_DOUBT_COMMITTING;
	doubt->time = doubt->began = gi_clock();
	memcpy(gi_doubt_keys(doubt), digest, gi_digest_size(digest));
	dlist_push_head(&slot->unresolved, &doubt->node);
	slot->nunresolved++;
	slot->unresolved_bytes += doubt->size;
	return doubt;
}

void
gi_pool_resolve(GiDoubt *doubt, TimestampTz now)
{
	GiSlot *slot = doubt->slot;

	Assert(doubt->state != GI_DOUBT_RESOLVED && now >= slot->last_resolved);
	doubt->state = GI_DOUBT_RESOLVED;
	doubt->time = slot->last_resolved = now;
	slot->nunresolved--;
	slot->unresolved_bytes -= doubt->size;

	dlist_delete(&doubt->node);
	dlist_push_head(&slot->resolved, &doubt->node);
	if (++slot->nresolved > MAX_DOUBTS)
		forget(dlist_tail_element(GiDoubt, node, &slot->resolved));
}

void
gi_pool_release(GiSlot *slot)
{
	dlist_iter iter;

	dlist_foreach (iter, &slot->unresolved)
		dlist_container(GiDoubt, node, iter.cur)->slot = NULL;
	dlist_foreach (iter, &slot->resolved)
		dlist_container(GiDoubt, node, iter.cur)->slot = NULL;
}
