/*
 * verify.c
 *	  The second pass of a comparison, and verify() and reconcile() as a whole.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "capture/capture.h"
#include "reconcile/internal.h"
#include "trust/trust.h"
#include "wake/wake.h"

/* reconcile() comes back to locked rows this often */
#define REPAIR_ATTEMPTS 10

/* The most pauses for writes in flight: over one batch of rows, and in all */
#define BATCH_PATIENCE 30
#define TOTAL_PATIENCE 600

typedef struct Verification
{
	const GiVerifyRequest *request;
	GiSpool *unmatched; /* missing and orphaned entries */
	int npauses;
	int64 nundecided; /* rows */

	/*
	 * For a unique index, the keys to check for duplicates: those of the rows
	 * compared.  If that is all rows, it is enough to check the keys that
	 * several entries have, and those that the entries lack.
	 */
	GiSpool *keys;
	GiClashFinder *clashes; /* NULL unless it is all rows */
} Verification;

static bool
same_entries(List *a, List *b)
{
	ListCell *cell_a;
	ListCell *cell_b;

	forboth (cell_a, a, cell_b, b)
	{
		GiEntry *before = lfirst(cell_a);
		GiEntry *after = lfirst(cell_b);

		if (before->xmin != after->xmin ||
			!ItemPointerEquals(&before->tid, &after->tid))
			return false;
	}
	return list_length(a) == list_length(b);
}

/*
 * Mark the differing rows whose records wait in the log, or whose entries have
 * changed
 */
static void
excuse_writes(GiLook *look, GiStore *store)
{
	const GiMember *member = look->member;
	List *differing = NIL;
	bool everything = false;
	GiLook *again;
	ListCell *cell;

	for (int i = 0; i < look->nrows; i++)
		if (gi_row_problem(member->index, &look->rows[i], NULL) != GI_SOUND)
			differing = lappend(differing, &look->rows[i].row);
	if (differing == NIL)
		return;

	if (look->conn != NULL)
		foreach (cell, gi_log_pending_rows(look->conn, member, &everything))
		{
			GiRowState *state = gi_look_find(look, lfirst(cell));

			if (state != NULL &&
				gi_row_problem(member->index, state, NULL) != GI_SOUND)
				state->busy = true;
		}

	again = gi_look_begin(member, look->conn, differing);
	gi_look_at_entries(again, store);
	for (int i = 0; i < again->nrows; i++)
	{
		GiRowState *state = gi_look_find(look, &again->rows[i].row);

		if (everything ||
			!same_entries(state->entries, again->rows[i].entries))
			state->busy = true;
	}
}

/*
 * Every change that the shard has committed is either in the entries or still
 * in the log.  The lock keeps the worker from moving one from the log to the
 * entries between our reads, and the log is read last so that it has all that
 * the base rows showed.
 */
static GiLook *
second_look(const GiMember *member, List *suspects)
{
	GiLook *look = gi_look_begin(member, gi_member_connect(member), suspects);
	GiStore *store = gi_store_open(member->index, GI_BRIEF_WAIT);

	gi_member_lock(member, ShareLock);
	gi_look_at_entries(look, store);
	gi_test_point("verify_entries_read");
	gi_look_at_base(look, GI_LOOK_READ);
	excuse_writes(look, store);
	gi_member_unlock(member, ShareLock);
	gi_store_close(store);
	return look;
}

List *
gi_confirm_faults(const GiMember *member, List **suspects)
{
	GiLook *look = second_look(member, *suspects);
	const GiMember *latest = gi_member_open(member->index->oid, member->id);
	List *faults = NIL;

	/* The worker may have emptied the log in favour of a rebuild. */
	if (latest == NULL || latest->epoch != member->epoch ||
		latest->state != GI_MEMBER_BUILT)
		return NIL;

	*suspects = NIL;
	for (int i = 0; i < look->nrows; i++)
	{
		GiFault *fault = palloc0(sizeof(GiFault));

		fault->member = member;
		fault->expected = look->rows[i].expected;
		fault->problem =
			gi_row_problem(member->index, &look->rows[i], &fault->actual);
		if (look->rows[i].busy)
			*suspects = lappend(*suspects, &look->rows[i].row);
		else if (fault->problem != GI_SOUND)
			faults = lappend(faults, fault);
	}
	return faults;
}

static GiEntry *
row_of(const GiFault *fault)
{
	return fault->expected != NULL ? fault->expected : fault->actual;
}

List *
gi_faulty_rows(List *faults)
{
	List *rows = NIL;
	ListCell *cell;

	foreach (cell, faults)
		rows = lappend(rows, row_of(lfirst(cell)));
	return rows;
}

static void
repair_faults(const GiMember *member, List *faults)
{
	List *left = gi_repair_rows(member, NULL, gi_faulty_rows(faults));
	GiLook *unrepaired;
	ListCell *cell;

	for (int attempt = 1; attempt < REPAIR_ATTEMPTS && left != NIL; attempt++)
	{
		gi_test_point("repair_retry");
		gi_sleep(GI_RETRY_PAUSE);
		left = gi_repair_rows(member, NULL, left);
	}

	unrepaired = gi_look_begin(member, NULL, left);
	foreach (cell, faults)
	{
		GiFault *fault = lfirst(cell);

		fault->repaired = gi_look_find(unrepaired, row_of(fault)) == NULL;
	}
}

/* Why a member's entries cannot be expected to agree with its rows, or NULL */
static const char *
obstacle(const GiMember *member)
{
	GiStatus status;

	if (member->partition->is_foreign && RecoveryInProgress())
		return _("A standby's entries lag behind the shards.");
	gi_trust_status(member, NULL, &status);
	if (strcmp(status.state, "passive") == 0)
		return _("Another coordinator owns its shard.");
	if (member->state != GI_MEMBER_BUILT)
		return _("Its entries are being built.");
	return NULL;
}

bool
gi_member_comparable(const GiMember *member, int elevel)
{
	const char *reason = obstacle(member);

	if (reason != NULL)
		ereport(elevel,
				(errmsg("skipping partition \"%s\" of global index \"%s\"",
						member->partition->name, member->index->name),
				 errdetail_internal("%s", reason)));
	return reason == NULL;
}

static void
note_fault(Verification *verification, const GiFault *fault)
{
	const GiVerifyRequest *request = verification->request;

	if (fault->problem == GI_MISSING || fault->problem == GI_ORPHAN)
		gi_spool_put(verification->unmatched, row_of(fault),
					 (int32) fault->problem * 2 + fault->repaired);
	else
		request->report(fault, request->arg);

	if (verification->clashes != NULL && fault->expected != NULL)
		gi_spool_put(verification->keys, fault->expected, 0);
}

/* A record stays in the log for a moment after it has been applied. */
static List *
judge_suspects(Verification *verification, const GiMember *member, List *rows)
{
	List *faults = gi_confirm_faults(member, &rows);

	for (int i = 0; rows != NIL && i < BATCH_PATIENCE &&
					verification->npauses < TOTAL_PATIENCE;
		 i++)
	{
		gi_test_point("verify_retry");
		gi_worker_wake();
		gi_sleep(GI_RETRY_PAUSE);
		verification->npauses++;
		faults = list_concat(faults, gi_confirm_faults(member, &rows));
	}
	verification->nundecided += list_length(rows);
	return faults;
}

static void
check_suspects(const GiMember *member, List *rows, void *arg)
{
	Verification *verification = arg;
	List *faults = judge_suspects(verification, member, rows);
	ListCell *cell;

	if (verification->request->repair)
		repair_faults(member, faults);
	foreach (cell, faults)
		note_fault(verification, lfirst(cell));
}

static void
note_key(const GiEntry *entry, void *arg)
{
	gi_spool_put(((Verification *) arg)->keys, entry, 0);
}

static void
note_clash(List *entries, void *arg)
{
	note_key(linitial(entries), arg);
}

static void
note_entry(const GiEntry *entry, void *arg)
{
	gi_clashes_put(entry, ((Verification *) arg)->clashes);
}

/* The next fault that note_fault() put aside; false at the end */
static bool
next_unmatched(GiIndex *index, GiSpool *unmatched, GiFault *fault)
{
	int32 tag;
	GiEntry *entry = gi_spool_next(unmatched, &tag);

	if (entry == NULL)
		return false;
	*fault = (GiFault){.problem = (GiProblem) (tag / 2),
					   .member = gi_member_get(index, entry->member),
					   .repaired = tag % 2 != 0};
	if (fault->problem == GI_MISSING)
		fault->expected = entry;
	else
		fault->actual = entry;
	return true;
}

/*
 * An entry that one partition lacks and another has no row for is one fault:
 * it names the wrong partition.  In index order the two are neighbours.
 */
static void
report_unmatched(GiIndex *index, const Verification *verification)
{
	const GiVerifyRequest *request = verification->request;
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index fault", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	GiFault next;
	bool more = next_unmatched(index, verification->unmatched, &next);

	while (more)
	{
		GiFault fault = next;
		GiEntry *entry = gi_entry_copy(index, row_of(&fault));

		*(fault.problem == GI_MISSING ? &fault.expected : &fault.actual) =
			entry;
		more = next_unmatched(index, verification->unmatched, &next);
		if (more && next.problem != fault.problem &&
			gi_entry_identical(index, entry, row_of(&next)))
		{
			const GiFault *missing =
				fault.problem == GI_MISSING ? &fault : &next;
			const GiFault *orphan =
				fault.problem == GI_MISSING ? &next : &fault;
			GiFault both = {GI_MISROUTED, missing->member, missing->expected,
							orphan->actual, fault.repaired && next.repaired};

			request->report(&both, request->arg);
			more = next_unmatched(index, verification->unmatched, &next);
		}
		else
			request->report(&fault, request->arg);
		MemoryContextReset(scratch);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	gi_spool_end(verification->unmatched);
}

/* What a server that has just come back has lost is rebuilt, and passed over */
static void
await_store(GiIndex *index)
{
	if (!gi_trust_is_passive(index))
		gi_store_await(index);
}

/* The members to compare, as they are once their partitions are locked */
static List *
open_members(const GiVerifyRequest *request)
{
	const GiTable *table = request->index->table;
	List *members = NIL;
	GiIndex *index;

	for (int i = 0; i < table->npartitions; i++)
		if (request->only == NULL || request->only->position == i)
			LockRelationOid(table->partitions[i].relid, AccessShareLock);

	index = gi_index_get(request->index->oid, false);
	for (int i = 0; i < index->table->npartitions; i++)
	{
		GiMember *member = &index->members[i];

		if ((request->only == NULL ||
			 request->only->relid == member->partition->relid) &&
			gi_member_comparable(member, NOTICE))
			members = lappend(members, member);
	}
	return members;
}

static void
verify_members(const GiVerifyRequest *request, List *members)
{
	GiIndex *index = ((GiMember *) linitial(members))->index;
	int memory = Max(maintenance_work_mem / 8, 64);
	Verification verification = {.request = request};
	GiComparison comparison = {.index = index,
							   .range = request->range,
							   .suspect = check_suspects,
							   .arg = &verification};

	verification.unmatched = gi_spool_begin(index, GI_SPOOL_BY_KEY, memory);
	verification.keys = gi_spool_begin(index, GI_SPOOL_BY_KEY, memory);
	if (index->unique && request->only == NULL && request->range.nfrom == 0 &&
		request->range.nto == 0)
	{
		verification.clashes =
			gi_clashes_begin(index, false, note_clash, &verification);
		comparison.see_entry = note_entry;
	}
	else if (index->unique)
		comparison.see_row = note_key;

	gi_compare(&comparison, members);
	report_unmatched(index, &verification);
	if (verification.clashes != NULL)
		gi_clashes_end(verification.clashes);
	gi_find_duplicates(index, verification.keys, request->report,
					   request->arg);

	if (verification.nundecided > 0)
		ereport(
			NOTICE,
			(errmsg_plural(
				 "skipped %lld row whose change is still on its way to global index \"%s\"",
				 "skipped %lld rows whose changes are still on their way to global index \"%s\"",
				 verification.nundecided, (long long) verification.nundecided,
				 index->name),
			 errhint(
				 "If this persists, look at the view global_index.watermarks.")));
}

void
gi_verify(const GiVerifyRequest *request)
{
	bool reporting = gi_progress_begin(request->index, 0);
	List *members;

	CommandCounterIncrement();
	await_store(request->index);
	members = open_members(request);
	if (members != NIL)
		verify_members(request, members);
	if (reporting)
		pgstat_progress_end_command();
}
