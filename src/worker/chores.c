/*
 * chores.c
 *	  The worker's decisions on when to start a janitor.
 *
 * There is at most one janitor for each kind of chore, so that a long
 * scheduled reconciliation does not hold up a recovery.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/decision.h"
#include "catalog/duplicate.h"
#include "worker/internal.h"

/* Bounds, in milliseconds, of the pause before a janitor tries the same again */
#define MIN_DELAY 100
#define MAX_REBUILD_DELAY 2000
#define MAX_SWEEP_DELAY 10000

/* The least milliseconds between two starts of the janitor that watches */
#define WATCH_DELAY 1000

/* The same between two of those that resolve prepared transactions */
#define RESOLVE_DELAY 200

typedef struct Janitor
{
	BackgroundWorkerHandle *handle; /* NULL if none is running */
	TimestampTz started;
	TimestampTz not_before;
	long delay;
	bool lacks_slot;
} Janitor;

typedef struct Schedule
{
	Oid indexoid;
	TimestampTz last; /* when it was last reconciled, or first seen */
} Schedule;

/* What the last look at the catalog found */
typedef struct Findings
{
	uint32 untidy; /* a hash of all that needs tidying; 0 for nothing */
	bool any_rebuild;
	bool any_server;
	bool any_decision;
	bool any_passive;
	Schedule *overdue;
} Findings;

static Janitor janitors[GI_NUM_CHORES];
static List *schedules;
static Findings findings;
static uint32 last_assigned;

void
gi_chores_begin(void)
{
	findings = (Findings){0};
}

static void
note_untidy(uint32 a, uint32 b)
{
	findings.untidy =
		hash_combine(findings.untidy, hash_combine(murmurhash32(a), b)) | 1;
}

static void
note_schedule(const GiIndex *index)
{
	TimestampTz now = GetCurrentTimestamp();
	Schedule *schedule = NULL;
	ListCell *cell;

	foreach (cell, schedules)
		if (((Schedule *) lfirst(cell))->indexoid == index->oid)
			schedule = lfirst(cell);

	if (schedule == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		schedule = palloc(sizeof(Schedule));
		*schedule = (Schedule){index->oid, now};
		schedules = lappend(schedules, schedule);
		MemoryContextSwitchTo(caller);
	}
	if ((now - schedule->last) / 1000 >= index->reconcile_every &&
		(findings.overdue == NULL || schedule->last < findings.overdue->last))
		findings.overdue = schedule;
}

static void
note_index(const GiIndex *index)
{
	ListCell *cell;

	for (int i = 0; i < index->table->npartitions; i++)
	{
		const GiMember *member = &index->members[i];

		findings.any_passive |= member->state == GI_MEMBER_PASSIVE;
		if (!gi_awaits_rebuild(member))
			continue;
		note_untidy(member->id, (uint32) member->epoch);
		findings.any_rebuild = true;
		if (janitors[GI_CHORE_TIDY].lacks_slot)
			gi_trust_set_error(
				member,
				"no background worker is free to rebuild this partition's entries: raise max_worker_processes");
	}
	foreach (cell, gi_retired_members(index))
		note_untidy(lfirst_int(cell), 0);

	findings.any_server |= index->servers != NIL;
	if (index->reconcile_every > 0 && index->valid)
		note_schedule(index);
}

void
gi_chores_note(const GiTable *table)
{
	ListCell *cell;

	foreach (cell, table->indexes)
		note_index(lfirst(cell));
}

void
gi_chores_end(void)
{
	ListCell *cell;

	foreach (cell, gi_catalog_exists() ? gi_leftovers() : NIL)
		note_untidy(((GiLeftover *) lfirst(cell))->serverid,
					((GiLeftover *) lfirst(cell))->roleid);
	if (gi_duplicate_notes_exist())
		note_untidy(0, 0);
	findings.any_decision = gi_decisions_exist();
	if (findings.untidy == 0)
		last_assigned = 0;
}

bool
gi_chores_remain(void)
{
	return findings.untidy != 0 || findings.any_decision ||
		   janitors[GI_CHORE_TIDY].handle != NULL;
}

static void
stop_janitors(int code, Datum arg)
{
	for (int i = 0; i < GI_NUM_CHORES; i++)
		if (janitors[i].handle != NULL)
			TerminateBackgroundWorker(janitors[i].handle);
}

/* Returns whether a janitor was started */
static bool
assign(const GiAssignment *assignment)
{
	static bool will_stop;
	Janitor *janitor = &janitors[assignment->chore];
	TimestampTz now = GetCurrentTimestamp();
	BackgroundWorker process;
	MemoryContext caller;
	bool started;

	if (janitor->handle != NULL ||
		(now < janitor->not_before &&
		 (assignment->is_retry || janitor->lacks_slot)))
		return false;

	if (!will_stop)
		before_shmem_exit(stop_janitors, 0);
	will_stop = true;

	gi_describe_process(&process, "janitor", "gi_janitor_main", MyDatabaseId);
	memcpy(process.bgw_extra, assignment, sizeof(GiAssignment));
	caller = MemoryContextSwitchTo(TopMemoryContext);
	started = RegisterDynamicBackgroundWorker(&process, &janitor->handle);
	MemoryContextSwitchTo(caller);

	if (!started && !janitor->lacks_slot)
		ereport(
			WARNING,
			(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			 errmsg(
				 "out of background worker slots for the upkeep of global indexes"),
			 errhint("Raise max_worker_processes.")));
	janitor->lacks_slot = !started;
	janitor->started = now;
	janitor->not_before = TimestampTzPlusMilliseconds(
		now, assignment->chore == GI_CHORE_WATCH ? WATCH_DELAY : MIN_DELAY);
	if (!assignment->is_retry)
		janitor->delay = 0;
	return started;
}

/* A janitor that keeps failing spends at most half its time on that */
static void
back_off(Janitor *janitor)
{
	TimestampTz now = GetCurrentTimestamp();

	janitor->delay =
		Min(Max(2 * janitor->delay, MIN_DELAY),
			findings.any_rebuild ? MAX_REBUILD_DELAY : MAX_SWEEP_DELAY);
	janitor->not_before = Max(TimestampTzPlusMilliseconds(now, janitor->delay),
							  now + (now - janitor->started));
}

static bool
has_finished(GiChore chore)
{
	Janitor *janitor = &janitors[chore];
	pid_t pid;

	if (janitor->handle == NULL ||
		GetBackgroundWorkerPid(janitor->handle, &pid) != BGWH_STOPPED)
		return false;

	pfree(janitor->handle);
	janitor->handle = NULL;

	/*
	 * The one that watches leaves whenever its tables are locked, perhaps
	 * after months.  That is no failure, and writers need its successor.
	 */
	if (chore == GI_CHORE_RESOLVE)
		janitor->not_before =
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), RESOLVE_DELAY);
	else if (chore != GI_CHORE_WATCH)
		back_off(janitor);
	return true;
}

bool
gi_chores_run(void)
{
	GiAssignment tidy = {GI_CHORE_TIDY, InvalidOid,
						 findings.untidy == last_assigned};
	GiAssignment watch = {GI_CHORE_WATCH, InvalidOid, true};
	GiAssignment resolve = {GI_CHORE_RESOLVE, InvalidOid, true};
	bool finished = false;

	for (GiChore chore = 0; chore < GI_NUM_CHORES; chore++)
		finished |= has_finished(chore);

	/*
	 * Prepared transactions block the lock that taking a shard over needs, so
	 * these cannot wait until we are sure.
	 */
	resolve.has_won = gi_followers_have_won();
	if (!finished && findings.any_decision &&
		(resolve.has_won || !(findings.any_passive || gi_followers_unsure())))
		assign(&resolve);

	/* The findings are then out of date; and a copy must touch nothing. */
	if (finished || gi_followers_unsure())
		return finished;

	if (findings.untidy != 0 && assign(&tidy))
		last_assigned = findings.untidy;
	if (findings.any_server)
		assign(&watch);
	if (findings.overdue != NULL &&
		assign(
			&(GiAssignment){GI_CHORE_RECONCILE, findings.overdue->indexoid}))
	{
		findings.overdue->last = GetCurrentTimestamp();
		findings.overdue = NULL;
	}
	return false;
}
