/*
 * write.c
 *	  Changing entries in the coordinator's tables.
 *
 * Writers look with a dirty snapshot, as a unique B-tree does.  It shows the
 * latest entries and who is changing them, and takes no predicate locks.
 *
 * The B-trees are not unique, since a direct write on a shard can leave a
 * duplicate that has to be stored.  Instead, a key is looked for and inserted
 * under a short lock on its hash.  Whoever comes second finds the uncommitted
 * entry of the first, and waits without that lock and before inserting.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "store/local/local.h"

static void
init_equality(ScanKey key, const GiIndex *index, const GiEntry *entry, int i)
{
	GiCondition condition = {
		i, entry->isnull[i] ? GI_IS_NULL : BTEqualStrategyNumber,
		index->columns[i].type, entry->values[i]};

	gi_scan_key_init(key, index, &condition, i >= index->row_key);
}

static IndexScanDesc
begin_scan(GiEntryRel *rel, bool by_row, Snapshot snapshot, ScanKey keys,
		   int nkeys)
{
	IndexScanDesc scan = gi_index_beginscan(
		rel->table, gi_entry_rel_btree(rel, by_row, RowExclusiveLock),
		snapshot, nkeys);

	index_rescan(scan, keys, nkeys, NULL, 0);
	return scan;
}

static IndexScanDesc
scan_row(const GiIndex *index, GiEntryRel *rel, const GiEntry *row,
		 Snapshot snapshot)
{
	ScanKeyData keys[INDEX_MAX_KEYS];
	int n = 1;

	ScanKeyInit(keys, 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(row->member));
	for (int i = index->row_key; i < index->ncolumns; i++, n++)
		init_equality(&keys[n], index, row, i);
	return begin_scan(rel, true, snapshot, keys, n);
}

static IndexScanDesc
scan_key(const GiIndex *index, GiEntryRel *rel, const GiEntry *entry,
		 Snapshot snapshot)
{
	ScanKeyData keys[INDEX_MAX_KEYS];

	for (int i = 0; i < index->nkeys; i++)
		init_equality(&keys[i], index, entry, i);
	return begin_scan(rel, false, snapshot, keys, index->nkeys);
}

static bool
scan_next(IndexScanDesc scan, GiEntryRel *rel)
{
	CHECK_FOR_INTERRUPTS();
	return index_getnext_slot(scan, ForwardScanDirection, rel->slot);
}

static void
end_scan(IndexScanDesc scan, GiEntryRel *rel)
{
	ExecClearTuple(rel->slot);
	index_endscan(scan);
}

/* Who is changing the tuple that a dirty snapshot has just seen, if anybody */
static TransactionId
changer(const SnapshotData *dirty)
{
	return TransactionIdIsValid(dirty->xmin) ? dirty->xmin : dirty->xmax;
}

static void
wait_for(TransactionId xid)
{
	if (TransactionIdIsValid(xid))
		XactLockTableWait(xid, NULL, NULL, XLTW_None);
	CHECK_FOR_INTERRUPTS();
}

/*
 * A command that may touch the tuple in the relation's slot: not the one that
 * wrote it
 */
static CommandId
next_command(GiEntryRel *rel)
{
	HeapTuple tuple = ExecFetchSlotHeapTuple(rel->slot, false, NULL);

	if (TransactionIdIsCurrentTransactionId(
			HeapTupleHeaderGetXmin(tuple->t_data)) &&
		HeapTupleHeaderGetCmin(tuple->t_data) >= GetCurrentCommandId(false))
		CommandCounterIncrement();
	return GetCurrentCommandId(true);
}

/*
 * Lock the tuple in the relation's slot without waiting, since the caller may
 * hold the lock of a key.  On failure *blocker says whom to wait
 * for, if anybody, before looking again.
 */
static bool
lock_current(GiEntryRel *rel, TransactionId *blocker)
{
	HeapTupleData tuple = {.t_self = rel->slot->tts_tid};
	TM_FailureData failure;
	Buffer buffer;
	TM_Result result;

	result = heap_lock_tuple(rel->table, &tuple, next_command(rel),
							 LockTupleExclusive, LockWaitSkip, false, &buffer,
							 &failure);
	ReleaseBuffer(buffer);
	*blocker = result == TM_WouldBlock ? failure.xmax : InvalidTransactionId;

	/* Of a multixact that only locks, the heap names nobody */
	if (result == TM_WouldBlock && !TransactionIdIsValid(*blocker))
		pg_usleep(1000);
	return result == TM_Ok;
}

/* Delete the tuple in the relation's slot; on failure as lock_current() */
static bool
delete_current(GiEntryRel *rel, TransactionId *blocker)
{
	TM_FailureData failure;

	/* Locking would write a record of its own, and is seldom needed */
	if (heap_delete(rel->table, &rel->slot->tts_tid, next_command(rel),
					InvalidSnapshot, false, &failure, false) == TM_Ok)
		return true;
	if (!lock_current(rel, blocker))
		return false;
	simple_heap_delete(rel->table, &rel->slot->tts_tid);
	return true;
}

/*
 * A transaction's snapshot that is older than a split shows a moved entry in
 * its old place, and would go on doing so after we changed it in the new one.
 */
static void
check_not_moved(const GiIndex *index, GiEntryRel *rel)
{
	TransactionId xmin = HeapTupleHeaderGetXmin(
		ExecFetchSlotHeapTuple(rel->slot, false, NULL)->t_data);

	if (IsolationUsesXactSnapshot() &&
		!gi_placement_visible(index, GetTransactionSnapshot()) &&
		!TransactionIdIsCurrentTransactionId(xmin) &&
		XidInMVCCSnapshot(xmin, GetTransactionSnapshot()))
		ereport(
			ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg(
				 "could not serialize access due to a concurrent split in global index \"%s\"",
				 index->name)));
}

/* Should the tuple in the relation's slot be kept, to be updated to an entry? */
static bool
is_reusable(const GiIndex *index, GiEntryRel *rel, const GiEntry *entry,
			ItemPointer kept)
{
	GiEntry stored;

	if (kept == NULL)
		return false;
	if (ItemPointerIsValid(kept))
		return ItemPointerEquals(kept, &rel->slot->tts_tid);
	gi_entry_from_slot(index, rel->slot, &stored);
	return gi_compare_keys(index, &stored, entry) == 0;
}

/*
 * Delete a row's entries from one index partition; returns whether it had any.
 * If "kept" is given, one that has the same key is only locked, and named
 * there.
 */
static bool
remove_from(GiStore *store, int partition, const GiEntry *row,
			ItemPointer kept)
{
	GiEntryRel *rel = gi_store_rel(store, partition);
	bool found = false;
	bool finished;

	do
	{
		SnapshotData dirty;
		IndexScanDesc scan;
		TransactionId blocker = InvalidTransactionId;

		InitDirtySnapshot(dirty);
		scan = scan_row(store->index, rel, row, &dirty);
		finished = true;
		while (finished && scan_next(scan, rel))
		{
			blocker = changer(&dirty);
			if (TransactionIdIsValid(blocker))
				finished = false;
			else if (!is_reusable(store->index, rel, row, kept))
				finished = delete_current(rel, &blocker);
			else if ((finished = lock_current(rel, &blocker)))
				*kept = rel->slot->tts_tid;
			if (finished)
				check_not_moved(store->index, rel);
			found |= finished;
		}
		end_scan(scan, rel);
		wait_for(blocker);
	} while (!finished);
	return found;
}

/* From all index partitions but "except", which can be -1 */
static void
remove_everywhere(GiStore *store, const GiEntry *row, int except)
{
	if (store->exact)
		store->index = gi_placement_hold(store->index);
	for (int i = 0; i < store->index->nindex_partitions; i++)
	{
		if (i != except)
			remove_from(store, i, row, NULL);
	}
}

/*
 * Store an entry, in place of the locked tuple "old" if that is valid.  When
 * only included columns change, that usually spares the B-trees.  Returns its
 * place.
 */
static ItemPointerData
write_entry(const GiIndex *index, GiEntryRel *rel, const GiEntry *entry,
			ItemPointer old)
{
	HeapTuple tuple;
	ItemPointerData tid;

	gi_entry_to_slot(index, entry, rel->slot);
	ExecStoreVirtualTuple(rel->slot);
	tuple = ExecCopySlotHeapTuple(rel->slot);
	if (ItemPointerIsValid(old))
		gi_simple_heap_update(rel->table, old, tuple);
	else
		simple_heap_insert(rel->table, tuple);

	rel->slot->tts_tid = tid = tuple->t_self;
	if (!HeapTupleIsHeapOnly(tuple))
		gi_entry_rel_index(rel, rel->slot);
	heap_freetuple(tuple);
	ExecClearTuple(rel->slot);
	return tid;
}

/*
 * Add the entries that have a key to *conflicts, and perhaps lock them.  If
 * one is being changed, adds nothing and fails as lock_current().
 */
static bool
find_conflicts(GiStore *store, GiEntryRel *rel, GiEntry *ours, bool lock,
			   List **conflicts, TransactionId *blocker)
{
	List *found = NIL;
	bool locked = true;
	SnapshotData dirty;
	IndexScanDesc scan;

	InitDirtySnapshot(dirty);
	scan = scan_key(store->index, rel, ours, &dirty);
	while (locked && scan_next(scan, rel))
	{
		GiConflict *conflict = palloc(sizeof(GiConflict));

		*blocker = changer(&dirty);
		conflict->ours = ours;
		conflict->theirs = gi_entry_rel_copy(store->index, rel);
		if (!gi_is_conflict(store, ours, conflict->theirs))
			continue;
		conflict->own =
			TransactionIdIsCurrentTransactionId(conflict->theirs->xmin);
		locked = !TransactionIdIsValid(*blocker) &&
				 (!lock || lock_current(rel, blocker));
		found = lappend(found, conflict);
	}
	end_scan(scan, rel);
	if (locked)
		*conflicts = list_concat(*conflicts, found);
	return locked;
}

/*
 * Take the lock of a key, at a time when none of its entries is being changed
 * unless conflicts is NULL
 */
static void
lock_key(GiStore *store, GiEntryRel *rel, GiEntry *entry, bool lock_entries,
		 List **conflicts, LOCKTAG *tag)
{
	TransactionId blocker = InvalidTransactionId;
	uint32 hash;

	gi_hash_key(store->index, store->index->nkeys, entry->values,
				entry->isnull, NULL, &hash);
	GI_SET_LOCKTAG(*tag, GI_LOCK_KEY, store->index->oid, hash);

	LockAcquire(tag, ExclusiveLock, false, false);
	while (
		conflicts != NULL &&
		!find_conflicts(store, rel, entry, lock_entries, conflicts, &blocker))
	{
		LockRelease(tag, ExclusiveLock, false);
		wait_for(blocker);
		LockAcquire(tag, ExclusiveLock, false, false);
	}
}

/*
 * Write an entry of a unique index; it is a claim unless conflicts is NULL.
 * The others take the lock too: a scan can miss an entry that is replaced
 * while it runs.
 */
static void
write_unique(GiStore *store, GiEntryRel *rel, GiEntry *entry, ItemPointer old,
			 List **conflicts)
{
	LOCKTAG tag;

	lock_key(store, rel, entry, true, conflicts, &tag);
	write_entry(store->index, rel, entry, old);
	LockRelease(&tag, ExclusiveLock, false);
}

static void
add_entry(GiStore *store, GiEntry *entry, List **conflicts)
{
	GiEntryRel *rel =
		gi_store_rel(store, gi_entry_partition(store->index, entry));
	bool unique = gi_entry_claims_key(store->index, entry);
	ItemPointerData old;

	/* A claim would take the row's old entry for another row's */
	ItemPointerSetInvalid(&old);
	if (!store->exact)
		remove_everywhere(store, entry, rel->partition);
	if (!store->all_new)
		remove_from(store, rel->partition, entry,
					unique && conflicts != NULL ? NULL : &old);

	if (unique)
		write_unique(store, rel, entry, &old, conflicts);
	else
		write_entry(store->index, rel, entry, &old);
}

static List *
local_apply(GiStore *store, List *removals, List *additions, bool claim)
{
	List *conflicts = NIL;
	ListCell *cell;

	foreach (cell, removals)
	{
		GiEntry *row = lfirst(cell);
		int home = store->exact ? gi_entry_partition(store->index, row) : -1;

		if (home < 0 || !remove_from(store, home, row, NULL))
			remove_everywhere(store, row, home);
	}
	if (store->mostly_new && list_length(additions) > 1)
		additions = gi_local_add_many(store, additions);
	foreach (cell, additions)
		add_entry(store, lfirst(cell), claim ? &conflicts : NULL);
	CommandCounterIncrement();
	return conflicts;
}

static List *
local_reserve(GiStore *store, List *entries)
{
	List *conflicts = NIL;
	ListCell *cell;

	foreach (cell, entries)
	{
		GiEntryRel *rel = gi_store_rel(
			store, gi_entry_partition(store->index, lfirst(cell)));
		int before = list_length(conflicts);
		ItemPointerData tid = {0};
		LOCKTAG tag;

		lock_key(store, rel, lfirst(cell), false, &conflicts, &tag);
		if (list_length(conflicts) == before)
			tid = write_entry(store->index, rel, lfirst(cell), &tid);
		LockRelease(&tag, ExclusiveLock, false);
		if (ItemPointerIsValid(&tid))
		{
			CommandCounterIncrement();
			simple_heap_delete(rel->table, &tid);
		}
	}
	CommandCounterIncrement();
	return conflicts;
}

static List *
local_find_rows(GiStore *store, List *rows)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	List *entries = NIL;
	ListCell *cell;

	foreach (cell, rows)
	{
		for (int i = 0; i < store->index->nindex_partitions; i++)
		{
			GiEntryRel *rel = gi_store_rel(store, i);
			IndexScanDesc scan =
				scan_row(store->index, rel, lfirst(cell), snapshot);

			while (scan_next(scan, rel))
				entries =
					lappend(entries, gi_entry_rel_copy(store->index, rel));
			end_scan(scan, rel);
		}
	}
	UnregisterSnapshot(snapshot);
	return entries;
}

/* Put an entry that was read into the relation's slot, if it still exists */
static bool
refetch(const GiIndex *index, GiEntryRel *rel, const GiEntry *entry,
		Snapshot dirty)
{
	ItemPointerData tid = entry->tid;
	GiEntry stored;

	/* Vacuum may have cut off the page, or given the place to another entry */
	if (ItemPointerGetBlockNumber(&tid) >=
			RelationGetNumberOfBlocks(rel->table) ||
		!table_tuple_fetch_row_version(rel->table, &tid, dirty, rel->slot))
		return false;
	gi_entry_rel_read(index, rel, &stored);
	return stored.xmin == entry->xmin &&
		   gi_compare_rows(index, &stored, entry) == 0;
}

static bool
local_check(GiStore *store, const GiEntry *entry, bool remove)
{
	GiEntryRel *rel = gi_store_rel(store, entry->index_partition);
	SnapshotData dirty;
	bool exists;

	InitDirtySnapshot(dirty);
	while ((exists = refetch(store->index, rel, entry, &dirty)))
	{
		TransactionId blocker = changer(&dirty);

		if (!TransactionIdIsValid(blocker) &&
			(!remove || delete_current(rel, &blocker)))
			break;
		ExecClearTuple(rel->slot);
		wait_for(blocker);
	}
	ExecClearTuple(rel->slot);
	if (remove)
		CommandCounterIncrement();
	return exists;
}

/* Entries that are being changed are left for another time */
static int64
local_sweep(GiStore *store, int32 member, int64 limit)
{
	int64 count = 0;
	SnapshotData dirty;
	ScanKeyData key;

	InitDirtySnapshot(dirty);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(member));
	for (int i = 0; i < store->index->nindex_partitions && count < limit; i++)
	{
		GiEntryRel *rel = gi_store_rel(store, i);
		IndexScanDesc scan = begin_scan(rel, true, &dirty, &key, 1);

		while (count < limit && scan_next(scan, rel))
		{
			TransactionId blocker = changer(&dirty);

			if (!TransactionIdIsValid(blocker) &&
				delete_current(rel, &blocker))
				count++;
		}
		end_scan(scan, rel);
	}
	CommandCounterIncrement();
	return count;
}

const GiStoreMethods gi_local_methods = {
	.create = gi_local_create,
	.table_name = gi_local_table_name,
	.size = gi_local_size,
	.scan = gi_local_scan,
	.close = gi_local_close,
	.apply = local_apply,
	.reserve = local_reserve,
	.find_rows = local_find_rows,
	.check = local_check,
	.load = gi_local_load,
	.sweep = local_sweep,
};
