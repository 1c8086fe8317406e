/*
 * bulk.c
 *	  Adding the entries of many new rows to the coordinator's tables.
 *
 * write.c looks for each key and inserts it under the key's lock.  Here that
 * is done for some dozens at a time.  They come in index order, so one look at
 * the B-tree clears all that fall into the same gap between its keys, as a
 * series of ascending keys does.  Whatever is not plainly free is left to
 * write.c.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/snapmgr.h"

#include "store/local/local.h"

/* So many keys are locked at once, within max_locks_per_transaction's default */
#define CHUNK_LENGTH 48

/*
 * Is it certain that no key lies between two, inclusive?  Any tuple counts, be
 * it dead or uncommitted, so the table is not read.
 */
static bool
is_gap(const GiIndex *index, GiEntryRel *rel, const GiEntry *first,
	   const GiEntry *last)
{
	ScanKeyData keys[INDEX_MAX_KEYS + 1];
	IndexScanDesc scan;
	bool found;
	int n = 0;

	for (int i = 0; i < index->nkeys && n == i; i++)
	{
		const GiColumn *column = &index->columns[i];
		GiCondition low = {i, BTEqualStrategyNumber, column->type,
						   (column->descending ? last : first)->values[i]};
		GiCondition high = {i, BTLessEqualStrategyNumber, column->type,
							(column->descending ? first : last)->values[i]};

		if (first != last && gi_compare_prefix(index, i + 1, first, last) != 0)
		{
			low.strategy = BTGreaterEqualStrategyNumber;
			gi_scan_key_init(&keys[n++], index, &high, false);
		}
		gi_scan_key_init(&keys[n++], index, &low, false);
	}
	scan = gi_index_beginscan(rel->table,
							  gi_entry_rel_btree(rel, false, RowExclusiveLock),
							  SnapshotAny, n);
	index_rescan(scan, keys, n, NULL, 0);
	found = index_getnext_tid(scan, ForwardScanDirection) != NULL;
	index_endscan(scan);
	return !found;
}

static bool
try_lock(const GiIndex *index, const GiEntry *entry, LOCKTAG *tag)
{
	uint32 hash;

	gi_hash_key(index, index->nkeys, entry->values, entry->isnull, NULL,
				&hash);
	GI_SET_LOCKTAG(*tag, GI_LOCK_KEY, index->oid, hash);
	return LockAcquire(tag, ExclusiveLock, false, true) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

/* Store the entries whose keys are free, and add the others to *left */
static void
add_locked(GiStore *store, GiEntryRel *rel, List *locked, LOCKTAG *tags,
		   List **left)
{
	bool all = is_gap(store->index, rel, linitial(locked), llast(locked));
	List *clear = NIL;
	ListCell *cell;

	foreach (cell, locked)
	{
		List **list =
			all || is_gap(store->index, rel, lfirst(cell), lfirst(cell)) ?
				&clear :
				left;

		*list = lappend(*list, lfirst(cell));
	}
	gi_local_insert(store, rel, clear);
	for (int i = 0; i < list_length(locked); i++)
		LockRelease(&tags[i], ExclusiveLock, false);
	CHECK_FOR_INTERRUPTS();
}

static void
add_unique(GiStore *store, GiEntryRel *rel, List *entries, List **left)
{
	const GiIndex *index = store->index;
	LOCKTAG tags[CHUNK_LENGTH];
	List *locked = NIL; /* their keys ascend strictly */
	ListCell *cell;

	foreach (cell, entries)
	{
		GiEntry *entry = lfirst(cell);

		if (memchr(entry->isnull, true, index->nkeys) == NULL &&
			(locked == NIL ||
			 gi_compare_keys(index, llast(locked), entry) < 0) &&
			try_lock(index, entry, &tags[list_length(locked)]))
			locked = lappend(locked, entry);
		else
			*left = lappend(*left, entry);

		if (list_length(locked) == CHUNK_LENGTH ||
			(locked != NIL && lnext(entries, cell) == NULL))
		{
			add_locked(store, rel, locked, tags, left);
			locked = NIL;
		}
	}
}

/* Returns the entries that it has not stored */
List *
gi_local_add_many(GiStore *store, List *entries)
{
	List **lists = gi_group_by_partition(store->index, entries);
	List *left = NIL;

	Assert(store->new_rows);
	for (int i = 0; i < store->index->nindex_partitions; i++)
	{
		if (lists[i] != NIL && store->index->unique)
			add_unique(store, gi_store_rel(store, i), lists[i], &left);
		else if (lists[i] != NIL)
			gi_local_insert(store, gi_store_rel(store, i), lists[i]);
	}
	return left;
}
