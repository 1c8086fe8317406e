/*
 * placement.c
 *	  Which index partition holds an entry, and which a read has to ask.
 *
 * The hashed columns choose a key's home.  A key that is split n ways is in
 * its home and the next n - 1 index partitions.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "store/placement/placement.h"

static uint32
hash_prefix(const GiIndex *index, int n, const Datum *values,
			const bool *isnull)
{
	uint32 hash;

	gi_hash_key(index, n, values, isnull, NULL, &hash);
	return hash;
}

/* The hash of the hashed columns */
uint32
gi_entry_hash(const GiIndex *index, const GiEntry *entry)
{
	return hash_prefix(index, index->nhashed, entry->values, entry->isnull);
}

bool
gi_split_covers(const GiIndex *index, const GiSplit *split,
				const GiEntry *entry)
{
	GiEntry key = {.values = split->values, .isnull = split->isnull};

	return gi_compare_columns(index, 0, index->nhashed, &key, entry) == 0;
}

int
gi_split_ways(const GiIndex *index, const GiEntry *entry)
{
	ListCell *cell;

	foreach (cell, index->splits)
	{
		if (gi_split_covers(index, lfirst(cell), entry))
			return Min(((GiSplit *) lfirst(cell))->ways,
					   index->nindex_partitions);
	}
	return 1;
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
	int ways;

	if (index->nindex_partitions == 1)
		return 0;
	ways = gi_split_ways(index, entry);
	return nth_partition(index, gi_entry_hash(index, entry),
						 ways > 1 ? spreading_hash(index, entry) % ways : 0);
}

/* A list for each index partition, in which the entries keep their order */
List **
gi_group_by_partition(const GiIndex *index, List *entries)
{
	List **lists = palloc0(index->nindex_partitions * sizeof(List *));
	ListCell *cell;

	foreach (cell, entries)
	{
		int partition = gi_entry_partition(index, lfirst(cell));

		lists[partition] = lappend(lists[partition], lfirst(cell));
	}
	return lists;
}

/* The hash of a range's entries; false if they need not all have the same */
bool
gi_range_hash(const GiIndex *index, List *range, uint32 *hash)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];
	Oid types[INDEX_MAX_KEYS];

	for (int i = 0; i < index->nhashed; i++)
	{
		const GiCondition *fixing = NULL;
		ListCell *cell;

		foreach (cell, range)
		{
			const GiCondition *condition = lfirst(cell);

			if (condition->column == i &&
				(condition->strategy == BTEqualStrategyNumber ||
				 condition->strategy == GI_IS_NULL))
				fixing = condition;
		}
		if (fixing == NULL)
			return false;
		values[i] = fixing->value;
		isnull[i] = fixing->strategy == GI_IS_NULL;
		types[i] = fixing->type;
	}
	return gi_hash_key(index, index->nhashed, values, isnull, types, hash);
}

/*
 * The index partitions that can hold entries with this hash.  Going by the
 * hash lets a value of another type find its key's split.
 */
Bitmapset *
gi_hash_partitions(const GiIndex *index, uint32 hash)
{
	Bitmapset *partitions = bms_make_singleton(nth_partition(index, hash, 0));
	ListCell *cell;

	foreach (cell, index->splits)
	{
		const GiSplit *split = lfirst(cell);

		if (hash_prefix(index, index->nhashed, split->values, split->isnull) !=
			hash)
			continue;
		for (int i = 1; i < split->ways; i++)
			partitions =
				bms_add_member(partitions, nth_partition(index, hash, i));
	}
	return partitions;
}

/* The entry may have been read after a split that the caller does not know */
bool
gi_store_well_placed(const GiIndex *index, const GiEntry *entry)
{
	return gi_entry_partition(index, entry) == entry->index_partition ||
		   gi_entry_partition(
			   gi_latest_definition(unconstify(GiIndex *, index)), entry) ==
			   entry->index_partition;
}
