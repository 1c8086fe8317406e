/*
 * recheck.c
 *	  Asking a partition whose entries cannot be trusted whether it has a key.
 *
 * Keys are derived and compared here, so a shard needs neither the index's
 * functions nor its collations.  It only gets a filter, as far as one is safe.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "unique/unique.h"

typedef struct Recheck
{
	const GiMember *member;
	GiIndex *index;
	List *claims;
	GiEntry **sorted; /* the same, in order of key */
	MemoryContext context;
	List *hits;
} Recheck;

/* Another row that has a claimed key */
typedef struct Hit
{
	GiEntry *row;
	GiEntry *claim;
	int count; /* falls to 0 if this transaction took the key from the row */
} Hit;

static int
compare_claims(const void *a, const void *b, void *index)
{
	return gi_compare_keys(index, *(GiEntry *const *) a,
						   *(GiEntry *const *) b);
}

static void
examine(const GiMember *member, GiEntry *entry, TupleTableSlot *row, void *arg)
{
	Recheck *recheck = arg;
	GiEntry **claim =
		entry ?
			bsearch_arg(&entry, recheck->sorted, list_length(recheck->claims),
						sizeof(GiEntry *), compare_claims, recheck->index) :
			NULL;

	if (claim != NULL && gi_compare_rows(recheck->index, *claim, entry) != 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(recheck->context);
		Hit *hit = palloc(sizeof(Hit));

		*hit = (Hit){gi_entry_copy(recheck->index, entry), *claim, 1};
		recheck->hits = lappend(recheck->hits, hit);
		MemoryContextSwitchTo(caller);
	}
}

static void
scan_partition(Recheck *recheck, bool committed_only)
{
	GiRowScan scan = {.index = recheck->index,
					  .keys = recheck->claims,
					  .committed_only = committed_only,
					  .visit = examine,
					  .arg = recheck};

	/*
	 * This shows what SnapshotSelf does, the running command's writes too, but
	 * cannot miss both versions of a row whose update commits meanwhile.  The
	 * lock comes first; see rows/rewritten.c.
	 */
	if (!recheck->member->partition->is_foreign)
		LockRelationOid(recheck->member->partition->relid, AccessShareLock);
	PushCopiedSnapshot(GetLatestSnapshot());
	scan.snapshot = GetActiveSnapshot();
	scan.snapshot->curcid = GetCurrentCommandId(false) + 1;
	gi_scan_rows(&scan, list_make1((GiMember *) recheck->member));
	PopActiveSnapshot();
}

static void
count_image(const Recheck *recheck, GiDeriver *deriver, TupleTableSlot *image,
			int count)
{
	GiEntry *entry =
		image ? gi_derive(deriver, recheck->member->id, 0, image) : NULL;
	ListCell *cell;

	foreach (cell, entry != NULL ? recheck->hits : NIL)
	{
		Hit *hit = lfirst(cell);

		if (gi_compare_rows(recheck->index, hit->row, entry) == 0 &&
			gi_compare_keys(recheck->index, hit->row, entry) == 0)
			hit->count += count;
	}
}

/* The shard showed committed rows.  For those we changed, our records decide. */
static void
count_own_records(const Recheck *recheck, GiConn *conn)
{
	const GiPartition *partition = recheck->member->partition;
	GiLogReader *reader =
		gi_log_reader_create(partition->table, recheck->index->attnums);
	MemoryContext scratch;
	GiDeriver *deriver;
	int64 version = 0;
	int nrecords;

	if (!gi_log_is_known(partition) && !gi_log_exists(conn, partition))
		return;
	deriver = gi_deriver_create(recheck->index);
	scratch = AllocSetContextCreate(
		recheck->context, "global_index own record", ALLOCSET_DEFAULT_SIZES);
	do
	{
		PGresult *result = gi_log_taken(conn, partition, version);

		nrecords = PQntuples(result);
		MemoryContextSwitchTo(scratch);
		for (int i = 0; i < nrecords; i++)
		{
			const GiRecord *record = gi_log_read(reader, result, i, true);

			version = record->version;
			if (record->kind == GI_RECORD_ROW &&
				bms_is_subset(recheck->index->attnums, record->attnums))
			{
				count_image(recheck, deriver, record->before, -1);
				count_image(recheck, deriver, record->after, 1);
			}
			MemoryContextReset(scratch);
			CHECK_FOR_INTERRUPTS();
		}
		MemoryContextSwitchTo(recheck->context);
		gi_clear(result);
	} while (nrecords > 0);
	gi_deriver_free(deriver);
}

/* Could this transaction have made changes before the shard recorded them? */
static bool
wrote_before_build(const GiMember *member)
{
	return member->state == GI_MEMBER_BUILDING &&
		   TransactionIdIsCurrentTransactionId(member->xmin) &&
		   gi_writers_of(member->partition) != NIL;
}

static void
ask_shard(Recheck *recheck)
{
	const GiPartition *partition = recheck->member->partition;
	GiConn *conn = gi_connect_owner(partition);
	bool unrecorded = wrote_before_build(recheck->member);
	bool exclusive = unrecorded ? gi_exclusive_connection(partition) != NULL :
								  gi_has_truncated(partition);
	ListCell *cell;

	if (!exclusive)
	{
		if (!gi_log_is_known(partition) &&
			!gi_remote_table_exists(conn, partition))
			return;
		gi_log_await_orphans(conn, partition);
	}

	scan_partition(recheck, !exclusive && !unrecorded);
	if (!exclusive && !unrecorded && recheck->hits != NIL)
		foreach (cell, gi_writing_connections(partition))
			count_own_records(recheck, lfirst(cell));
}

static void
explain_recheck(void *arg)
{
	const GiMember *member = arg;

	errcontext(
		"while asking partition \"%s\" for a key of unique global index \"%s\"",
		member->partition->name, member->index->name);
}

List *
gi_recheck_keys(const GiMember *member, List *claims)
{
	ErrorContextCallback callback = {error_context_stack, explain_recheck,
									 (void *) member};
	Recheck recheck = {member, member->index, claims};
	MemoryContext caller = CurrentMemoryContext;
	List *conflicts = NIL;
	ListCell *cell;

	Assert(member->index->unique && claims != NIL);
	recheck.context = AllocSetContextCreate(caller, "global_index recheck",
											ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(recheck.context);
	recheck.sorted = palloc(list_length(claims) * sizeof(GiEntry *));
	foreach (cell, claims)
		recheck.sorted[foreach_current_index(cell)] = lfirst(cell);
	qsort_arg(recheck.sorted, list_length(claims), sizeof(GiEntry *),
			  compare_claims, recheck.index);

	error_context_stack = &callback;
	if (member->partition->is_foreign)
		ask_shard(&recheck);
	else
		scan_partition(&recheck, false);
	error_context_stack = callback.previous;

	MemoryContextSwitchTo(caller);
	foreach (cell, recheck.hits)
	{
		const Hit *hit = lfirst(cell);

		if (hit->count > 0)
		{
			GiConflict *conflict = palloc(sizeof(GiConflict));

			*conflict =
				(GiConflict){.ours = hit->claim,
							 .theirs = gi_entry_copy(recheck.index, hit->row)};
			conflicts = lappend(conflicts, conflict);
		}
	}
	MemoryContextDelete(recheck.context);
	return conflicts;
}
