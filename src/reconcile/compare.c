/*
 * compare.c
 *	  The first pass of a comparison: which rows' entries seem to be wrong?
 *
 * The entries, and what the rows give, are spooled as they come.  Each is also
 * hashed to a bucket, which keeps the sum of the hashes from one side minus
 * that from the other.  Only the contents of buckets that do not come to zero
 * have to be sorted and matched by row key, and usually there are next to none.
 * The hash is seeded anew each time, so a collision does not repeat itself.
 *
 * For a local partition both sides come from one snapshot.  A shard shares no
 * snapshot with the entries, so every row that is being written is a suspect.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "reconcile/internal.h"

#define NUM_BUCKETS (256 * 1024)

/* A throttled comparison rests this many milliseconds after each batch */
#define THROTTLE_PAUSE 5

typedef enum Source
{
	FROM_ROW,
	FROM_ENTRY,
	FROM_MISPLACED_ENTRY,
	NUM_SOURCES
} Source;

typedef struct Pass
{
	const GiComparison *comparison;
	GiIndex *index;
	List *members;
	GiSpool *spool; /* the tag is bucket * NUM_SOURCES + source */
	uint64 seed;
	uint64 *balances; /* by bucket */
	int64 nread;
	MemoryContext scratch; /* for one row */

	List *suspects; /* of one member, and not yet passed on */
	MemoryContext batch;
} Pass;

GiMember *
gi_member_open(Oid indexoid, int32 id)
{
	GiIndex *index = gi_index_get(indexoid, true);
	GiMember *member = index != NULL ? gi_member_get(index, id) : NULL;

	if (member == NULL)
		return NULL;

	/* A TRUNCATE that we wait for here replaces the member. */
	LockRelationOid(member->partition->relid, AccessShareLock);
	AcceptInvalidationMessages();
	index = gi_index_get(indexoid, true);
	return index != NULL ? gi_member_get(index, id) : NULL;
}

static int
compare_with_bound(const GiIndex *index, const GiEntry *entry,
				   const Datum *bound, int n)
{
	int order = 0;

	for (int i = 0; i < n && order == 0; i++)
	{
		const GiColumn *column = &index->columns[index->row_key + i];

		order = DatumGetInt32(
			FunctionCall2Coll(column->compare, column->collation,
							  entry->values[index->row_key + i], bound[i]));
	}
	return order;
}

static bool
in_range(const Pass *pass, const GiEntry *entry)
{
	const GiIndex *index = pass->index;
	const GiRowRange *range = &pass->comparison->range;

	return compare_with_bound(index, entry, range->from, range->nfrom) >= 0 &&
		   (range->nto == 0 ||
			compare_with_bound(index, entry, range->to, range->nto) < 0);
}

/*
 * Does anybody wait for a lock that our AccessShareLock is in the way of?
 * LockHasWaiters() cannot be used on a lock that was taken by the fast path.
 */
static bool
is_wanted_exclusively(Oid relid)
{
	LockData *locks;
	bool wanted = false;
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	if (LockWaiterCount(&tag) == 0)
		return false;

	locks = GetLockStatusData();
	for (int i = 0; i < locks->nelements; i++)
		wanted |= locks->locks[i].waitLockMode == AccessExclusiveLock &&
				  memcmp(&locks->locks[i].locktag, &tag, sizeof(tag)) == 0;
	pfree(locks->locks);
	pfree(locks);
	return wanted;
}

/* Like autovacuum, background work must not keep a command from its lock */
static void
yield_to_commands(const GiMember *member)
{
	if (is_wanted_exclusively(member->index->table->relid) ||
		is_wanted_exclusively(member->partition->relid))
		ereport(ERROR,
				(errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				 errmsg("canceling background work on global index \"%s\"",
						member->index->name),
				 errdetail(
					 "Another session is waiting for a lock on the table.")));
}

static void
throttle(Pass *pass)
{
	CHECK_FOR_INTERRUPTS();
	if (++pass->nread % GI_BATCH_ROWS != 0)
		return;
	if (AmBackgroundWorkerProcess())
		yield_to_commands(linitial(pass->members));
	if (pass->comparison->throttled)
		gi_sleep(THROTTLE_PAUSE);
}

/* Of all that gi_entry_identical() compares, and of the member */
static uint64
hash_entry(const Pass *pass, const GiEntry *entry)
{
	uint64 hash = hash_bytes_uint32_extended(entry->member, pass->seed);

	for (int i = 0; i < pass->index->ncolumns; i++)
	{
		const GiColumn *column = &pass->index->columns[i];
		Datum value = entry->values[i];
		char *bytes = DatumGetPointer(value);
		Datum stored;
		Size length;

		if (entry->isnull[i])
		{
			hash = hash_bytes_uint32_extended(i, hash);
			continue;
		}
		if (column->typbyval)
		{
			bytes = (char *) &stored;
			length = column->typlen;
			store_att_byval(bytes, value, column->typlen);
		}
		else if (column->typlen == -1)
		{
			struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);

			bytes = VARDATA_ANY(plain);
			length = VARSIZE_ANY_EXHDR(plain);
		}
		else
			length = datumGetSize(value, false, column->typlen);
		hash =
			hash_bytes_extended((unsigned char *) bytes, (int) length, hash);
	}
	return hash;
}

static void
collect(Pass *pass, const GiEntry *entry, Source source)
{
	uint64 hash = hash_entry(pass, entry);
	int32 bucket = (int32) (hash % NUM_BUCKETS);

	/* A misplaced entry cancels nothing. */
	if (source == FROM_ROW)
		pass->balances[bucket] += hash;
	else if (source == FROM_ENTRY)
		pass->balances[bucket] -= hash;
	else
		pass->balances[bucket] += pass->seed | 1;
	gi_spool_put(pass->spool, entry, bucket * NUM_SOURCES + source);
}

/*
 * Reading the entries of one member visits every page, so all are read at
 * once.
 */
static GiCursor *
open_entries(const Pass *pass, Snapshot snapshot)
{
	if (list_length(pass->members) == 1 && pass->comparison->see_entry == NULL)
		return gi_cursor_open_member(linitial(pass->members), snapshot);
	return gi_cursor_open_quietly(pass->index, list_make1(NIL), snapshot);
}

static void
collect_entries(Pass *pass, Snapshot snapshot)
{
	const GiComparison *comparison = pass->comparison;
	GiCursor *cursor = open_entries(pass, snapshot);
	bool *wanted = palloc0(pass->index->table->nkept * sizeof(bool));
	ListCell *cell;
	GiEntry *entry;

	foreach (cell, pass->members)
		wanted[((GiMember *) lfirst(cell))->partition->position] = true;

	while ((entry = gi_cursor_next(cursor)) != NULL)
	{
		const GiMember *member = gi_member_get(pass->index, entry->member);
		MemoryContext caller = MemoryContextSwitchTo(pass->scratch);

		if (comparison->see_entry != NULL)
			comparison->see_entry(entry, comparison->arg);
		if (member != NULL && wanted[member->partition->position] &&
			in_range(pass, entry))
			collect(pass, entry,
					gi_store_well_placed(pass->index, entry) ?
						FROM_ENTRY :
						FROM_MISPLACED_ENTRY);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(pass->scratch);
		throttle(pass);
	}
	gi_cursor_close(cursor);
}

static void
collect_row(const GiMember *member, GiEntry *entry, TupleTableSlot *row,
			void *arg)
{
	Pass *pass = arg;

	throttle(pass);
	if (entry == NULL || !in_range(pass, entry))
		return;
	collect(pass, entry, FROM_ROW);
	if (pass->comparison->see_row != NULL)
		pass->comparison->see_row(entry, pass->comparison->arg);
}

/* The contents of the unbalanced buckets, by row and tagged with their source */
static GiSpool *
sort_unbalanced(const Pass *pass)
{
	GiSpool *sorted = gi_spool_begin(pass->index, GI_SPOOL_BY_ROW,
									 Max(maintenance_work_mem / 2, 64));
	uint64 imbalance = 0;
	GiEntry *entry;
	int32 tag;

	for (int i = 0; i < NUM_BUCKETS; i++)
		imbalance |= pass->balances[i];
	while (imbalance != 0 &&
		   (entry = gi_spool_next(pass->spool, &tag)) != NULL)
	{
		if (pass->balances[tag / NUM_SOURCES] != 0)
			gi_spool_put(sorted, entry, tag % NUM_SOURCES);
		CHECK_FOR_INTERRUPTS();
	}
	gi_spool_end(pass->spool);
	return sorted;
}

static void
flush_suspects(Pass *pass)
{
	MemoryContext caller = MemoryContextSwitchTo(pass->batch);

	if (pass->suspects != NIL)
	{
		const GiEntry *first = linitial(pass->suspects);

		gi_progress_phase(GI_PHASE_RECHECK);
		pass->comparison->suspect(gi_member_get(pass->index, first->member),
								  pass->suspects, pass->comparison->arg);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(pass->batch);
	pass->suspects = NIL;
}

static void
add_suspect(Pass *pass, const GiEntry *row)
{
	MemoryContext caller;

	if (pass->suspects != NIL &&
		(list_length(pass->suspects) == GI_BATCH_ROWS ||
		 ((GiEntry *) linitial(pass->suspects))->member != row->member))
		flush_suspects(pass);
	caller = MemoryContextSwitchTo(pass->batch);
	pass->suspects = lappend(pass->suspects, gi_entry_copy(pass->index, row));
	MemoryContextSwitchTo(caller);
}

/* A row is sound if it comes exactly twice: from each side, and alike. */
static void
find_suspects(Pass *pass, GiSpool *sorted)
{
	GiIndex *index = pass->index;
	MemoryContext caller = MemoryContextSwitchTo(pass->scratch);
	int32 source;
	GiEntry *entry = gi_spool_next(sorted, &source);

	while (entry != NULL)
	{
		GiEntry *first = gi_entry_copy(index, entry);
		int count[NUM_SOURCES] = {0};
		bool alike = true;

		do
		{
			count[source]++;
			alike &= gi_entry_identical(index, first, entry);
			entry = gi_spool_next(sorted, &source);
		} while (entry != NULL && gi_compare_rows(index, first, entry) == 0);

		if (!alike || count[FROM_ROW] != 1 || count[FROM_ENTRY] != 1 ||
			count[FROM_MISPLACED_ENTRY] != 0)
			add_suspect(pass, first);
		MemoryContextReset(pass->scratch);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	flush_suspects(pass);
	gi_spool_end(sorted);
}

void
gi_compare(const GiComparison *comparison, List *members)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "global_index comparison",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Pass pass = {.comparison = comparison,
				 .index = comparison->index,
				 .members = members};
	GiRowScan scan = {.index = pass.index,
					  .range = comparison->range,
					  .visit = collect_row,
					  .arg = &pass};

	pass.spool = gi_spool_begin(pass.index, GI_SPOOL_AS_PUT,
								Min(work_mem, maintenance_work_mem / 4));
	pass.seed = pg_prng_uint64(&pg_global_prng_state);
	pass.balances = palloc0(NUM_BUCKETS * sizeof(uint64));
	pass.scratch = AllocSetContextCreate(context, "global_index compared row",
										 ALLOCSET_DEFAULT_SIZES);
	pass.batch = AllocSetContextCreate(context, "global_index suspects",
									   ALLOCSET_DEFAULT_SIZES);

	scan.snapshot = RegisterSnapshot(GetLatestSnapshot());
	gi_progress_phase(GI_PHASE_ENTRIES);
	collect_entries(&pass, scan.snapshot);
	gi_test_point("compare_entries_read");
	gi_scan_base(&scan, members);
	UnregisterSnapshot(scan.snapshot);

	gi_progress_phase(GI_PHASE_COMPARE);
	find_suspects(&pass, sort_unbalanced(&pass));

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
