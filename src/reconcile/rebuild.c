/*
 * rebuild.c
 *	  Comparisons that run in transactions of their own: rebuilding a member,
 *	  the end of a concurrent build, and scheduled reconciliation.
 *
 * Each batch of repairs is committed at once, so that writers never wait long.
 * Nothing from the catalog is kept from one transaction to the next.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "capture/capture.h"
#include "reconcile/internal.h"
#include "trust/trust.h"
#include "wake/wake.h"

/* Background work comes back to locked rows this often before it gives up */
#define MAX_ROUNDS 20

/* Milliseconds for which a janitor at first queues for a lock on a shard */
#define FIRST_LOCK_TIMEOUT 200

typedef enum Purpose
{
	FOR_COMMAND,  /* a user waits for the job, however long it takes */
	FOR_RECOVERY, /* the janitor rebuilds, and can come back later */
	FOR_SCHEDULE  /* the member is built, and only drift is repaired */
} Purpose;

/* Row keys, in bounded memory and from one transaction to the next */
typedef struct RowList
{
	Tuplestorestate *store;
	int64 length; /* rows that have not been taken */
} RowList;

typedef struct Job
{
	Purpose purpose;
	Oid indexoid;
	int32 id;
	Oid partition;
	int64 epoch;	/* once set, the job is void if the member has another */
	RowList rows;	/* to deal with in this round */
	RowList locked; /* and in the next */
	int64 nrepaired;
	GiRecovery *recovery; /* for FOR_RECOVERY */
	bool postponed;		  /* background work has to be called again */
	bool reporting;		  /* the job began the progress report */
	LOCKTAG lock;
	bool holds_lock; /* for the session, so across its transactions */
} Job;

/* Each of these runs in a transaction, and returns whether the job goes on */
typedef bool (*Step)(Job *job, GiMember *member);

static void
row_list_add(RowList *list, const GiIndex *index, List *rows)
{
	int natts = index->entry_desc->natts;
	Datum *values = palloc0(natts * sizeof(Datum));
	bool *isnull = palloc(natts * sizeof(bool));
	ListCell *cell;

	for (int i = 0; i < natts; i++)
		isnull[i] = i < index->row_key || i >= index->ncolumns;
	foreach (cell, rows)
	{
		memcpy(values, ((GiEntry *) lfirst(cell))->values,
			   index->ncolumns * sizeof(Datum));
		tuplestore_putvalues(list->store, index->entry_desc, values, isnull);
		list->length++;
	}
}

static void
row_list_clear(RowList *list)
{
	tuplestore_clear(list->store);
	list->length = 0;
}

/* Remove a batch of rows from the front, and return them as GiEntries */
static List *
row_list_take(RowList *list, const GiMember *member)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(member->index->entry_desc,
													&TTSOpsMinimalTuple);
	List *rows = NIL;

	while (list->length > 0 && list_length(rows) < GI_BATCH_ROWS &&
		   tuplestore_gettupleslot(list->store, true, false, slot))
	{
		GiEntry row = {.member = member->id,
					   .values = slot->tts_values,
					   .isnull = slot->tts_isnull};

		slot_getallattrs(slot);
		rows = lappend(rows, gi_entry_copy(member->index, &row));
		list->length--;
	}
	ExecDropSingleTupleTableSlot(slot);
	return rows;
}

static void
begin_transaction(void)
{
	if (AmBackgroundWorkerProcess())
		SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	XactIsoLevel = XACT_READ_COMMITTED;
}

static void
begin_report(Job *job, const GiIndex *index)
{
	int command = index->valid ?
					  PROGRESS_CREATEIDX_COMMAND_REINDEX_CONCURRENTLY :
					  PROGRESS_CREATEIDX_COMMAND_CREATE_CONCURRENTLY;

	job->reporting |=
		gi_progress_begin(index, job->purpose == FOR_COMMAND ? command : 0);
}

/* Is there nothing left for the job to do, or would it do harm? */
static bool
is_void(const Job *job, const GiMember *member)
{
	return member == NULL || member->state == GI_MEMBER_PASSIVE ||
		   (job->epoch != 0 && (member->moved || member->epoch != job->epoch));
}

/* Background work does not begin by queueing behind a command */
static bool
may_begin(Job *job)
{
	GiRecovery unused = {0};
	GiIndex *index;
	GiMember *member;
	int level;

	begin_transaction();
	level = gi_limit_waits(FIRST_LOCK_TIMEOUT);
	index = gi_index_get(job->indexoid, true);
	member = index != NULL ? gi_member_get(index, job->id) : NULL;
	job->postponed =
		member != NULL &&
		!gi_recovery_lock(job->recovery ? job->recovery : &unused, member);
	AtEOXact_GUC(true, level);
	CommitTransactionCommand();
	return !job->postponed;
}

static bool
run_step(Job *job, Step step)
{
	GiMember *member;
	bool goes_on = false;

	begin_transaction();
	PushActiveSnapshot(GetTransactionSnapshot());
	member = gi_member_open(job->indexoid, job->id);
	if (!is_void(job, member))
	{
		GiSavedRole saved;

		gi_become_owner(member->index->table, &saved);
		goes_on = step(job, member);
		gi_resign(&saved);
	}
	PopActiveSnapshot();
	CommitTransactionCommand();
	return goes_on;
}

/* From this commit on, every change of the partition reaches the entries */
static bool
install_capture(Job *job, GiMember *member)
{
	const GiPartition *partition = member->partition;
	GiInstallResult result;
	char *signature = NULL;

	if (member->state != GI_MEMBER_BUILDING)
		return false;
	job->partition = partition->relid;
	job->epoch = member->epoch + (member->moved ? 1 : 0);
	begin_report(job, member->index);
	if (!partition->is_foreign)
		return true;

	gi_progress_phase(GI_PHASE_INSTALL);
	result = gi_capture_install(gi_connect_owner(partition), partition,
								GI_INSTALL_EXTEND, &signature);
	if (result == GI_INSTALL_NO_TABLE)
		gi_remote_table_missing(partition);
	gi_trust_withdraw(member);
	gi_worker_wake_at_end();
	if (result == GI_INSTALLED)
		return gi_member_update(member, GI_MEMBER_BUILDING, job->epoch,
								signature) &&
			   signature != NULL;
	gi_member_passivate(member, job->epoch);
	return false;
}

/*
 * Writers that did not know the member will not maintain it.  Others may hold
 * entries that we cannot see yet, for rows that the shard has lost since.  We
 * wait without a lock on the table, which such a writer may go on to alter.
 */
static void
await_writers(const Job *job)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, job->partition);
	begin_transaction();
	gi_progress_phase(GI_PHASE_WRITERS);
	WaitForLockers(tag, ShareLock, false);
	CommitTransactionCommand();
}

static void
queue_suspects(const GiMember *member, List *rows, void *arg)
{
	row_list_add(&((Job *) arg)->rows, member->index, rows);
}

static bool
compare(Job *job, GiMember *member)
{
	GiComparison comparison = {.throttled = job->purpose == FOR_SCHEDULE,
							   .index = member->index,
							   .suspect = queue_suspects,
							   .arg = job};

	if (job->purpose == FOR_SCHEDULE && !gi_member_comparable(member, DEBUG1))
		return false;
	job->epoch = member->epoch;
	begin_report(job, member->index);
	gi_compare(&comparison, list_make1(member));
	return true;
}

static bool
repair_batch(Job *job, GiMember *member)
{
	List *rows = row_list_take(&job->rows, member);
	List *locked;

	if (job->purpose == FOR_SCHEDULE)
		rows = gi_faulty_rows(gi_confirm_faults(member, &rows));
	locked = gi_repair_rows(member, NULL, rows);
	row_list_add(&job->locked, member->index, locked);
	job->nrepaired += list_length(rows) - list_length(locked);
	return true;
}

static bool
give_up(Job *job, GiMember *member)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_LOCK_NOT_AVAILABLE),
		 errmsg(
			 "could not repair all entries of global index \"%s\" for partition \"%s\"",
			 member->index->name, member->partition->name),
		 errdetail("Other transactions keep rows or entries locked."),
		 errhint("The repair will be tried again.")));
	return false;
}

/* Repair the suspects, coming back to those that were locked */
static bool
repair_all(Job *job)
{
	for (int round = 1;; round++)
	{
		RowList emptied;

		while (job->rows.length > 0)
		{
			if (!run_step(job, repair_batch))
				return false;
			if (job->purpose == FOR_SCHEDULE)
				gi_sleep(GI_RETRY_PAUSE);
		}
		if (job->locked.length == 0)
			return true;
		if (job->purpose != FOR_COMMAND && round == MAX_ROUNDS)
			return run_step(job, give_up);

		emptied = job->rows;
		row_list_clear(&emptied);
		job->rows = job->locked;
		job->locked = emptied;
		gi_sleep(GI_RETRY_PAUSE);
	}
}

static bool
mark_built(Job *job, GiMember *member)
{
	/* Another process may have failed at this job. */
	gi_trust_set_error(member, NULL);
	gi_worker_wake_at_end();
	return gi_member_update(member, GI_MEMBER_BUILT, job->epoch,
							member->signature);
}

static bool
is_building(Job *job, GiMember *member)
{
	return member->state == GI_MEMBER_BUILDING;
}

static void
rebuild(Job *job)
{
	GI_SET_LOCKTAG(job->lock, GI_LOCK_REBUILD, job->indexoid, job->id);
	begin_transaction();
	(void) LockAcquire(&job->lock, ExclusiveLock, true, false);
	job->holds_lock = true;
	CommitTransactionCommand();

	do
	{
		row_list_clear(&job->rows);
		row_list_clear(&job->locked);
		if (run_step(job, install_capture))
		{
			await_writers(job);
			if (run_step(job, compare) && repair_all(job))
				run_step(job, mark_built);
		}
		job->epoch = 0;
	} while (run_step(job, is_building));
}

static bool
postpone(Job *job)
{
	job->postponed = true;
	return false;
}

/* Take up the rebuild where it was left, if nothing has changed since */
static bool
resume(Job *job, GiMember *member)
{
	GiRecovery *recovery = job->recovery;

	if (member->state != GI_MEMBER_BUILDING)
		return false;
	GI_SET_LOCKTAG(job->lock, GI_LOCK_REBUILD, job->indexoid, job->id);
	job->holds_lock = LockAcquire(&job->lock, ExclusiveLock, true, true) !=
					  LOCKACQUIRE_NOT_AVAIL;
	if (!job->holds_lock)
		return postpone(job);

	if (recovery->epoch == member->epoch && !member->moved &&
		(!member->partition->is_foreign ||
		 (member->signature != NULL && recovery->signature != NULL &&
		  strcmp(member->signature, recovery->signature) == 0)))
		job->epoch = recovery->epoch;
	else if (recovery->epoch != 0)
		gi_recovery_forget(recovery);
	return true;
}

typedef struct Installation
{
	Job *job;
	GiMember *member;
	bool goes_on;
} Installation;

static void
attempt_installation(void *arg)
{
	Installation *installation = arg;
	int level = gi_limit_waits(installation->job->recovery->lock_timeout);

	installation->goes_on =
		install_capture(installation->job, installation->member);
	AtEOXact_GUC(true, level);
}

/*
 * The shard's writers queue behind our request for its lock.  So after a
 * failure we first see out those who were in the way, and only then try again,
 * with more patience.
 */
static bool
try_installation(Job *job, GiMember *member)
{
	GiRecovery *recovery = job->recovery;
	Installation installation = {job, member};
	ErrorData *error;

	if (recovery->lockers != NULL &&
		gi_recovery_awaits_shard(recovery, member, true))
		return postpone(job);

	gi_test_point("rebuild_before_install");
	recovery->lock_timeout = Max(recovery->lock_timeout, FIRST_LOCK_TIMEOUT);
	error = gi_attempt(attempt_installation, &installation);
	if (error == NULL)
		return installation.goes_on;
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE &&
		member->partition->is_foreign)
	{
		recovery->lock_timeout = Min(2 * recovery->lock_timeout, LockTimeout);
		if (gi_recovery_awaits_shard(recovery, member, true))
			return postpone(job);
	}
	ReThrowError(error);
}

/* As await_writers() does, and so after the installation has committed */
static bool
writers_have_ended(Job *job, GiMember *member)
{
	GiRecovery *recovery = job->recovery;

	if (recovery->epoch == 0)
		gi_recovery_note_writers(recovery, member);
	if (gi_recovery_awaits_writers(recovery, member) ||
		(member->partition->is_foreign &&
		 gi_recovery_awaits_shard(recovery, member, false)))
		return postpone(job);
	if (recovery->nwaits > 0)
		gi_trust_set_error(member, NULL);
	gi_recovery_forget(recovery);
	return true;
}

static void
recover(Job *job)
{
	if (may_begin(job) && run_step(job, resume) &&
		(job->epoch != 0 || run_step(job, try_installation)) &&
		run_step(job, writers_have_ended) && run_step(job, compare) &&
		repair_all(job))
		run_step(job, mark_built);
}

static bool
find_partition(Job *job, GiMember *member)
{
	job->partition = member->partition->relid;
	begin_report(job, member->index);
	return true;
}

/* Could a commit have failed half way, and not be repaired yet? */
static bool
may_lack_entries(Job *job, GiMember *member)
{
	const GiPartition *partition = member->partition;

	if (member->state != GI_MEMBER_BUILT || gi_trust_has_all_keys(member))
		return false;
	gi_log_await_orphans(gi_connect_owner(partition), partition);
	return true;
}

static void
settle(Job *job)
{
	if (!run_step(job, find_partition))
		return;
	await_writers(job);
	if (run_step(job, may_lack_entries) && run_step(job, compare))
		repair_all(job);
}

static bool
refuse_duplicates(Job *job, GiMember *member)
{
	begin_report(job, member->index);
	gi_refuse_duplicates_of(member);
	return true;
}

static void
check_unique(Job *job)
{
	run_step(job, refuse_duplicates);
}

static bool
log_repairs(Job *job, GiMember *member)
{
	ereport(
		LOG,
		(errmsg(
			"repaired the entries of %lld rows of partition \"%s\" in global index \"%s\"",
			(long long) job->nrepaired, member->partition->name,
			member->index->name)));
	return true;
}

static void
reconcile(Job *job)
{
	job->postponed =
		!may_begin(job) || !run_step(job, compare) || !repair_all(job);
	if (job->nrepaired > 0)
		run_step(job, log_repairs);
}

/*
 * Returns false if the job was postponed.  No abort frees the lock, the lists
 * or their files, so this has to.
 */
static bool
run_job(void (*work)(Job *), Job request)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context = AllocSetContextCreate(
		TopMemoryContext, "global_index job", ALLOCSET_DEFAULT_SIZES);
	Job *job = MemoryContextAlloc(context, sizeof(Job));
	volatile bool finished = false;

	*job = request;
	MemoryContextSwitchTo(context);
	job->rows.store = tuplestore_begin_heap(false, true, work_mem);
	job->locked.store = tuplestore_begin_heap(false, true, work_mem);
	MemoryContextSwitchTo(caller);

	PG_TRY();
	{
		work(job);
		finished = !job->postponed;
		if (job->reporting)
			pgstat_progress_end_command();
	}
	PG_FINALLY();
	{
		MemoryContextSwitchTo(caller);
		if (job->holds_lock)
			LockRelease(&job->lock, ExclusiveLock, true);
		tuplestore_end(job->rows.store);
		tuplestore_end(job->locked.store);
		MemoryContextDelete(context);
	}
	PG_END_TRY();
	return finished;
}

void
gi_rebuild_member(Oid indexoid, int32 id)
{
	run_job(rebuild, (Job){FOR_COMMAND, indexoid, id});
}

bool
gi_recover_member(Oid indexoid, int32 id, GiRecovery *recovery)
{
	return run_job(recover,
				   (Job){FOR_RECOVERY, indexoid, id, .recovery = recovery});
}

void
gi_settle_member(Oid indexoid, int32 id)
{
	run_job(settle, (Job){FOR_COMMAND, indexoid, id});
}

void
gi_check_member_unique(Oid indexoid, int32 id)
{
	run_job(check_unique, (Job){FOR_COMMAND, indexoid, id});
}

bool
gi_reconcile_member(Oid indexoid, int32 id)
{
	return run_job(reconcile, (Job){FOR_SCHEDULE, indexoid, id});
}
