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

#include "catalog/decision.h"
#include "catalog/duplicate.h"
#include "catalog/schedule.h"
#include "store/store.h"
#include "worker/internal.h"

/* Bounds, in milliseconds, of the pause before a janitor tries the same again */
#define MIN_DELAY 100
#define MAX_DELAY 10000

/* The least milliseconds between two starts of the janitor that watches */
#define WATCH_DELAY 1000

/* The same between two of those that resolve prepared transactions */
#define RESOLVE_DELAY 200

typedef struct Janitor
{
	BackgroundWorkerHandle *handle; /* NULL if none is running */
	GiUptime not_before;
	long delay;
	bool lacks_slot;
} Janitor;

/* What the last look at the catalog found */
typedef struct Findings
{
	uint32 untidy; /* a hash of all that needs tidying; 0 for nothing */
	bool any_server;
	bool any_decision;
	bool any_passive;
	bool any_due; /* to be reconciled */
} Findings;

static Janitor janitors[GI_NUM_CHORES];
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
note_index(const GiIndex *index)
{
	ListCell *cell;

	for (int i = 0; i < index->table->nkept; i++)
	{
		const GiMember *member = &index->members[i];

		findings.any_passive |= member->state == GI_MEMBER_PASSIVE;
		if (!gi_awaits_rebuild(member))
			continue;
		note_untidy(member->id, (uint32) member->epoch);
		if (janitors[GI_CHORE_TIDY].lacks_slot)
			gi_trust_set_error(
				member,
				"no background worker is free to rebuild this partition's entries: raise max_worker_processes");
	}
	foreach (cell, gi_retired_members(index))
		note_untidy(lfirst_int(cell), 0);

	findings.any_server |= gi_store_commits_apart(index);
	findings.any_due |= gi_schedule_due(index) != NIL;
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
	GiUptime now = gi_uptime();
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
	janitor->not_before =
		now + (assignment->chore == GI_CHORE_WATCH ? WATCH_DELAY : MIN_DELAY);
	if (!assignment->is_retry)
		janitor->delay = 0;
	return started;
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
		janitor->not_before = gi_uptime() + RESOLVE_DELAY;
	else if (chore == GI_CHORE_TIDY)
	{
		janitor->delay = Min(Max(2 * janitor->delay, MIN_DELAY), MAX_DELAY);
		janitor->not_before = gi_uptime() + janitor->delay;
	}
	return true;
}

bool
gi_chores_run(void)
{
	GiAssignment tidy = {GI_CHORE_TIDY, findings.untidy == last_assigned};
	GiAssignment reconcile = {GI_CHORE_RECONCILE};
	GiAssignment watch = {GI_CHORE_WATCH, true};
	GiAssignment resolve = {GI_CHORE_RESOLVE, true};
	bool finished = false;

	for (GiChore chore = 0; chore < GI_NUM_CHORES; chore++)
		finished |= has_finished(chore);

	/*
	 * Prepared transactions block the lock that taking a shard over needs, so
	 * these cannot wait until we are sure.
	 */
	resolve.has_won = gi_leases_won();
	if (!finished && findings.any_decision &&
		(resolve.has_won || !(findings.any_passive || gi_leases_unsure())))
		assign(&resolve);

	/* The findings are then out of date, or we may turn out to be a copy. */
	if (finished || gi_followers_are_starting())
		return finished;

	if (findings.untidy != 0 && assign(&tidy))
		last_assigned = findings.untidy;
	if (findings.any_server)
		assign(&watch);
	if (findings.any_due &&
		gi_uptime() >= janitors[GI_CHORE_RECONCILE].not_before)
		assign(&reconcile);
	return false;
}
