/*
 * lock.c
 *	  Keeping a split apart from those who depend on where entries are.
 *
 * A split moves entries and changes the definition in one transaction.  Nobody
 * must pair one definition with the other's entries, so they take a lock and
 * then look up the definition again.
 *
 * A writer that knows its keys shares the locks of their groups, and any other
 * shares the lock of all keys, until it ends.  A split takes its key's group
 * and the lock of all keys before it moves anything.  Readers share a lock
 * only while they open a cursor, and a split takes that one only to commit.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "store/placement/placement.h"

#define READERS 1
#define ALL_KEYS 2
#define FIRST_GROUP 3
#define GROUP_BITS 4

/* A split waits for so many milliseconds, and then lets others by for as long */
#define TURN 200

typedef struct Change
{
	Oid indexoid;
	int group;
} Change;

static void
lock(Oid indexoid, int which, LOCKMODE mode)
{
	LockDatabaseObject(RelationRelationId, indexoid, (uint16) which, mode);
}

/* The low bits choose the index partition */
static int
group_of(uint32 hash)
{
	return (int) (hash >> (32 - GROUP_BITS));
}

GiIndex *
gi_latest_definition(GiIndex *index)
{
	GiIndex *latest = gi_index_get(index->oid, true);

	return latest != NULL && latest->store == index->store ? latest : index;
}

/* For a writer that may touch any key; returns the definition to use */
GiIndex *
gi_placement_hold(GiIndex *index)
{
	if (index->nindex_partitions == 1)
		return index;
	lock(index->oid, ALL_KEYS, AccessShareLock);
	return gi_latest_definition(index);
}

/* The same, for one that touches just the keys of these entries */
GiIndex *
gi_placement_hold_keys(GiIndex *index, List *entries)
{
	uint32 groups = 0;
	ListCell *cell;

	if (index->nindex_partitions == 1)
		return index;
	foreach (cell, entries)
		groups |= 1U << group_of(gi_entry_hash(index, lfirst(cell)));
	for (int group = 0; groups >> group != 0; group++)
	{
		if ((groups >> group & 1) != 0)
			lock(index->oid, FIRST_GROUP + group, AccessShareLock);
	}
	return gi_latest_definition(index);
}

/* Keep out splits and other callers, but no writer; NULL if one is under way */
GiIndex *
gi_placement_try_freeze(GiIndex *index)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, index->oid,
					   ALL_KEYS);
	if (LockAcquire(&tag, ShareUpdateExclusiveLock, false, true) ==
		LOCKACQUIRE_NOT_AVAIL)
		return NULL;
	AcceptInvalidationMessages();
	return gi_latest_definition(index);
}

static void
take_turn(void *arg)
{
	const Change *change = arg;
	int level = gi_limit_waits(TURN);

	lock(change->indexoid, ALL_KEYS, AccessExclusiveLock);
	lock(change->indexoid, FIRST_GROUP + change->group, AccessExclusiveLock);
	AtEOXact_GUC(true, level);
}

/*
 * For a split.  Writers queue behind it while they hold row locks on shards,
 * which those ahead of it may need.  No server would see that deadlock, so the
 * split never waits long at a time.
 */
GiIndex *
gi_placement_change(GiIndex *index, uint32 hash)
{
	Change change = {index->oid, group_of(hash)};
	TimestampTz start = GetCurrentTimestamp();
	MemoryContext caller;
	ErrorData *error;

	while ((error = gi_attempt(take_turn, &change)) != NULL)
	{
		if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE ||
			(LockTimeout > 0 &&
			 TimestampDifferenceExceeds(start, GetCurrentTimestamp(),
										LockTimeout)))
			ReThrowError(error);
		gi_sleep(TURN);
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	gi_xact.split_indexes =
		list_append_unique_oid(gi_xact.split_indexes, index->oid);
	MemoryContextSwitchTo(caller);
	return gi_latest_definition(index);
}

GiIndex *
gi_placement_begin_read(GiIndex *index)
{
	if (index->nindex_partitions == 1)
		return index;
	lock(index->oid, READERS, AccessShareLock);
	return gi_latest_definition(index);
}

void
gi_placement_end_read(const GiIndex *index)
{
	if (index->nindex_partitions > 1)
		UnlockDatabaseObject(RelationRelationId, index->oid, READERS,
							 AccessShareLock);
}

/* Does a snapshot see entries where the latest definition has them? */
bool
gi_placement_visible(const GiIndex *index, Snapshot snapshot)
{
	HeapTuple tuple;
	TransactionId xmin;

	if (index->nindex_partitions == 1 || gi_store_commits_apart(index))
		return true;

	/* A standby does not replay our locks */
	if (RecoveryInProgress())
		return false;

	/* Each split writes this row; see catalog/splits.c */
	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(index->oid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", index->oid);
	xmin = HeapTupleHeaderGetXmin(tuple->t_data);
	ReleaseSysCache(tuple);
	return !IsMVCCSnapshot(snapshot) ||
		   (!TransactionIdIsCurrentTransactionId(xmin) &&
			!XidInMVCCSnapshot(xmin, snapshot));
}

void
gi_store_lock_splits(void)
{
	ListCell *cell;

	foreach (cell, gi_xact.split_indexes)
		lock(lfirst_oid(cell), READERS, AccessExclusiveLock);
}
