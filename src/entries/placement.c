/*
 * placement.c
 *	  Which index partition holds an entry, and which a read has to ask.
 *
 * The hashed columns choose a key's home.  A key that is split n ways is in
 * its home and the next n - 1 index partitions.
 *
 * A split moves entries and changes the definition in one transaction.  Two
 * locks make sure that nobody pairs one definition with the other's entries.
 * Writers share the first until they end, and a split takes it before it moves
 * anything.  Readers share the second while they open a cursor, and a split
 * takes it only to commit.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "entries/store.h"

#define WRITERS_LOCK 1
#define READERS_LOCK 2

/* Take one of the locks, and return the definition that it keeps current */
static GiIndex *
share(GiIndex *index, uint16 lock)
{
	GiIndex *latest;

	if (index->nindex_partitions == 1)
		return index;
	LockDatabaseObject(RelationRelationId, index->oid, lock, AccessShareLock);
	latest = gi_index_get(index->oid, true);
	return latest != NULL && latest->store == index->store ? latest : index;
}

GiIndex *
gi_placement_hold(GiIndex *index)
{
	return share(index, WRITERS_LOCK);
}

GiIndex *
gi_placement_begin_read(GiIndex *index)
{
	return share(index, READERS_LOCK);
}

void
gi_placement_end_read(const GiIndex *index)
{
	if (index->nindex_partitions > 1)
		UnlockDatabaseObject(RelationRelationId, index->oid, READERS_LOCK,
							 AccessShareLock);
}

/* Does a snapshot see entries where the latest definition has them? */
bool
gi_placement_visible(const GiIndex *index, Snapshot snapshot)
{
	HeapTuple tuple;
	TransactionId xmin;

	if (index->nindex_partitions == 1 || index->servers != NIL ||
		!IsMVCCSnapshot(snapshot))
		return true;

	/* Splits are among the options, in this row */
	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(index->oid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", index->oid);
	xmin = HeapTupleHeaderGetXmin(tuple->t_data);
	ReleaseSysCache(tuple);
	return !TransactionIdIsCurrentTransactionId(xmin) &&
		   !XidInMVCCSnapshot(xmin, snapshot);
}

Bitmapset *
gi_all_partitions(const GiIndex *index)
{
	return bms_add_range(NULL, 0, index->nindex_partitions - 1);
}

static uint32
hash_prefix(const GiIndex *index, int n, const Datum *values,
			const bool *isnull)
{
	uint32 hash;

	gi_hash_key(index, n, values, isnull, NULL, &hash);
	return hash;
}

/*
 * The number of ways for a hash of the hashed columns.  Keys that hash alike
 * share a split, so that a value of another type finds it without comparing.
 */
static int
ways_of_hash(const GiIndex *index, uint32 hash)
{
	int ways = 1;
	ListCell *cell;

	foreach (cell, index->splits)
	{
		GiSplit *split = lfirst(cell);

		if (hash_prefix(index, index->nhashed, split->values, split->isnull) ==
			hash)
			ways = Max(ways, split->ways);
	}
	return ways;
}

int
gi_split_ways(const GiIndex *index, const GiEntry *entry)
{
	return ways_of_hash(index, hash_prefix(index, index->nhashed,
										   entry->values, entry->isnull));
}

static int
nth_partition(const GiIndex *index, uint32 hash, uint32 n)
{
	return (int) ((hash % index->nindex_partitions + n) %
				  index->nindex_partitions);
}

/* Entries that can conflict must stay together; the others go by row key */
static uint32
spreading_hash(const GiIndex *index, const GiEntry *entry)
{
	uint32 hash = 0;

	if (gi_entry_claims_key(index, entry))
		return murmurhash32(
			hash_prefix(index, index->nkeys, entry->values, entry->isnull));

	for (int i = index->row_key; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];

		if (column->hash != NULL)
			hash = hash_combine(
				hash, DatumGetUInt32(FunctionCall1Coll(
						  column->hash, column->collation, entry->values[i])));
	}
	return murmurhash32(hash);
}

int
gi_entry_partition(const GiIndex *index, const GiEntry *entry)
{
	uint32 hash;
	int ways;

	if (index->nindex_partitions == 1)
		return 0;
	hash = hash_prefix(index, index->nhashed, entry->values, entry->isnull);
	ways = ways_of_hash(index, hash);
	if (ways == 1)
		return nth_partition(index, hash, 0);
	return nth_partition(index, hash,
						 spreading_hash(index, entry) %
							 Min(ways, index->nindex_partitions));
}

/* The index partitions that can hold entries in a range */
Bitmapset *
gi_range_partitions(const GiIndex *index, List *range)
{
	Datum values[INDEX_MAX_KEYS] = {0};
	bool isnull[INDEX_MAX_KEYS] = {0};
	Oid types[INDEX_MAX_KEYS] = {0};
	Bitmapset *fixed = NULL;
	Bitmapset *partitions = NULL;
	uint32 hash;
	ListCell *cell;

	if (index->nindex_partitions == 1)
		return bms_make_singleton(0);

	foreach (cell, range)
	{
		GiCondition *condition = lfirst(cell);

		if (condition->column >= index->nhashed ||
			(condition->strategy != BTEqualStrategyNumber &&
			 condition->strategy != GI_IS_NULL))
			continue;
		fixed = bms_add_member(fixed, condition->column);
		values[condition->column] = condition->value;
		isnull[condition->column] = condition->strategy == GI_IS_NULL;
		types[condition->column] = condition->type;
	}
	if (bms_num_members(fixed) < index->nhashed ||
		!gi_hash_key(index, index->nhashed, values, isnull, types, &hash))
		return gi_all_partitions(index);

	for (int i = ways_of_hash(index, hash) - 1; i >= 0; i--)
		partitions = bms_add_member(partitions, nth_partition(index, hash, i));
	return partitions;
}

bool
gi_store_well_placed(const GiIndex *index, const GiEntry *entry)
{
	return gi_entry_partition(index, entry) == entry->index_partition;
}
