/*
 * janitor.c
 *	  The slow chores.
 *
 * A janitor goes round its tasks, and reads them anew from the catalog for each
 * round.  A task that would have to wait, for a transaction or for a server,
 * leaves its turn to the others.  One that has failed is put off for a while.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/duplicate.h"
#include "catalog/schedule.h"
#include "reconcile/reconcile.h"
#include "route/route.h"
#include "trust/standby.h"
#include "worker/internal.h"

/* Milliseconds that a search for duplicates waits for the worker */
#define CATCH_UP_TIMEOUT 2000

/* Entries that one transaction sweeps */
#define SWEEP_BATCH 10000

/* The most milliseconds between two rounds */
#define ROUND_INTERVAL 200

/* Bounds, in milliseconds, of a task's delay while it waits, and if it fails */
#define MIN_WAIT 10
#define MAX_WAIT 1000
#define MIN_DELAY 100
#define MAX_DELAY 2000
#define MAX_RECONCILE_DELAY 30000

/* Milliseconds between two counts of an index's duplicates by one janitor */
#define RECOUNT_DELAY 5000

/* Milliseconds to wait for a lock, where giving up would lose much work */
#define LONG_LOCK_TIMEOUT "5000"

typedef enum TaskKind
{
	TASK_REBUILD,
	TASK_SWEEP_SERVER,
	TASK_SWEEP_ENTRIES,
	TASK_RECOUNT,
	TASK_RECONCILE
} TaskKind;

typedef struct TaskKey
{
	TaskKind kind;
	Oid object; /* an index, or the server to sweep */
	Oid roleid;
	int32 member;
	int64 epoch;
} TaskKey;

typedef struct Task
{
	TaskKey key;
	bool listed;   /* for this round */
	List *servers; /* that it needs; valid for this round */
	GiUptime not_before;
	int64 delay;
	int failure; /* the SQLSTATE of its last run, or 0 */
	GiRecovery recovery;
	TimestampTz reconciled; /* or 0 */
} Task;

typedef enum TaskResult
{
	FINISHED,
	UNFINISHED, /* it can go on at once */
	WAITING
} TaskResult;

typedef struct Run
{
	Task *task;
	TaskResult result;
	const ErrorData *error;
} Run;

typedef struct Agenda
{
	List *tasks;
	bool any_dispute;
} Agenda;

static GiAssignment assignment;
static HTAB *known_tasks;

/* Members that are reconciled in one round stay due together */
static TimestampTz round_start;

static bool
is_suspended(const GiMember *member)
{
	GiStatus status;

	if (member->state == GI_MEMBER_PASSIVE || member->moved)
		return false;
	gi_trust_status(member, NULL, &status);
	return strcmp(status.state, "passive") == 0;
}

bool
gi_is_disputed(const GiIndex *index)
{
	bool disputed = false;

	for (int i = 0; i < index->table->nkept; i++)
	{
		const GiMember *member = &index->members[i];
		GiStatus status;

		if (!member->partition->is_foreign)
			continue;
		gi_trust_status(member, NULL, &status);
		if (strcmp(status.state, "ready") == 0)
			return false;
		disputed |= is_suspended(member);
	}
	return disputed;
}

/* An index that is not valid is being built by a command, or has failed to */
bool
gi_awaits_rebuild(const GiMember *member)
{
	return member->index->valid && member->id != 0 &&
		   member->state == GI_MEMBER_BUILDING && !is_suspended(member);
}

static Task *
add_task(Agenda *agenda, TaskKey key, List *servers)
{
	bool found;
	Task *task = hash_search(known_tasks, &key, HASH_ENTER, &found);

	if (!found)
		*task = (Task){.key = key};
	task->listed = true;
	task->servers = servers;
	agenda->tasks = lappend(agenda->tasks, task);
	return task;
}

/* The epoch is the one that a rebuild is going to work under */
static Task *
add_member_task(Agenda *agenda, TaskKind kind, const GiMember *member)
{
	const GiIndex *index = member->index;
	List *servers = gi_store_servers(index);

	if (member->partition->is_foreign)
		servers = list_append_unique_oid(servers, member->partition->serverid);
	return add_task(agenda,
					(TaskKey){kind, index->oid, index->table->owner,
							  member->id, member->epoch + member->moved},
					servers);
}

static void
list_rebuilds(const GiIndex *index, void *arg)
{
	for (int i = 0; i < index->table->nkept; i++)
		if (gi_awaits_rebuild(&index->members[i]))
			add_member_task(arg, TASK_REBUILD, &index->members[i]);
}

static void
list_retired(const GiIndex *index, void *arg)
{
	Agenda *agenda = arg;
	ListCell *cell;

	/* We may turn out to be a copy, which must touch nothing. */
	if (gi_is_disputed(index))
	{
		agenda->any_dispute = true;
		return;
	}
	foreach (cell, gi_retired_members(index))
		add_task(agenda,
				 (TaskKey){TASK_SWEEP_ENTRIES, index->oid, index->table->owner,
						   lfirst_int(cell)},
				 gi_trust_is_passive(index) ? NIL : gi_store_servers(index));
}

static void
list_leftovers(void *arg)
{
	ListCell *cell;

	foreach (cell, gi_leftovers())
	{
		const GiLeftover *leftover = lfirst(cell);

		add_task(
			arg,
			(TaskKey){TASK_SWEEP_SERVER, leftover->serverid, leftover->roleid},
			list_make1_oid(leftover->serverid));
	}
}

static void
list_recounts(void *arg)
{
	ListCell *cell;

	foreach (cell, gi_duplicate_notes_sweep())
	{
		const GiIndex *index = gi_index_get(lfirst_oid(cell), true);
		List *servers;

		if (index == NULL)
			continue;
		servers = gi_store_servers(index);
		for (int i = 0; i < index->table->npartitions; i++)
			if (index->table->partitions[i].is_foreign)
				servers = list_append_unique_oid(
					servers, index->table->partitions[i].serverid);
		add_task(arg, (TaskKey){TASK_RECOUNT, index->oid, index->table->owner},
				 servers);
	}
}

static void
list_reconciliations(const GiIndex *index, void *arg)
{
	ListCell *cell;

	foreach (cell, gi_schedule_due(index))
	{
		const GiScheduled *due = lfirst(cell);
		Task *task = add_member_task(arg, TASK_RECONCILE, due->member);

		/* A catalog that keeps no schedule leaves that to us. */
		if (due->last != 0)
			task->reconciled = due->last;
		if (task->reconciled == 0)
			task->servers = NIL;
		else if (!gi_schedule_is_due(index, task->reconciled))
			task->not_before = gi_uptime() + ROUND_INTERVAL;
	}
}

static void
report(const ErrorData *error, const char *activity)
{
	if (error != NULL && !assignment.is_retry &&
		error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		gi_log_error(error, activity);
}

static List *
read_agenda(void)
{
	Agenda agenda = {0};
	const char *activity = "read its catalog";
	HASH_SEQ_STATUS scan;
	Task *task;

	if (assignment.chore == GI_CHORE_RECONCILE)
		report(gi_visit_indexes(list_reconciliations, &agenda), activity);
	else
	{
		report(gi_visit_indexes(list_rebuilds, &agenda), activity);
		report(gi_visit_indexes(list_retired, &agenda), activity);
		if (!agenda.any_dispute)
			report(gi_transact(list_leftovers, &agenda), activity);
		report(gi_transact(list_recounts, &agenda), activity);
	}

	hash_seq_init(&scan, known_tasks);
	while ((task = hash_seq_search(&scan)) != NULL)
	{
		if (!task->listed)
		{
			gi_recovery_forget(&task->recovery);
			hash_search(known_tasks, &task->key, HASH_REMOVE, NULL);
		}
		else
			task->listed = false;
	}
	return agenda.tasks;
}

static void
rebuild(void *arg)
{
	Run *run = arg;
	Task *task = run->task;

	if (!gi_recover_member(task->key.object, task->key.member,
						   &task->recovery))
		run->result = WAITING;
}

static void
sweep_server(void *arg)
{
	Run *run = arg;
	const TaskKey *key = &run->task->key;

	gi_leftovers_lock(RowExclusiveLock);
	if (gi_sweep_server(key->object, key->roleid).has_skipped)
		run->result = WAITING;
	else
		gi_leftover_forget(key->object, key->roleid);
}

static void
sweep_entries(void *arg)
{
	Run *run = arg;
	const TaskKey *key = &run->task->key;
	GiIndex *index = gi_index_get(key->object, true);

	if (index == NULL)
		return;
	if (gi_store_commits_apart(index) && gi_standby_needs_retired(index))
	{
		run->result = WAITING;
		return;
	}

	/* The coordinator that this is a copy of may still use the member. */
	if (!gi_store_commits_apart(index) || !gi_trust_is_passive(index))
	{
		GiStore *store = gi_store_open(index, 0);

		if (gi_store_sweep(store, key->member, SWEEP_BATCH) > 0)
			run->result = UNFINISHED;
		gi_store_close(store);
	}
	if (run->result == FINISHED)
		gi_retired_forget(index, key->member);
}

static bool
catch_up(const GiIndex *index)
{
	return gi_route_await(index->oid, gi_clock(), CATCH_UP_TIMEOUT);
}

static void
recount_duplicates(void *arg)
{
	GiIndex *index = gi_index_get(((Run *) arg)->task->key.object, true);

	if (index != NULL)
		gi_forget_ended_duplicates(index, catch_up);
}

static void
note_reconciled(void *arg)
{
	const Task *task = arg;

	gi_schedule_note(task->key.object, task->key.member, round_start);
}

/* A member that is new to the schedule only has its period begin */
static void
reconcile(void *arg)
{
	Run *run = arg;
	Task *task = run->task;
	ErrorData *error;

	if (task->reconciled != 0 &&
		!gi_reconcile_member(task->key.object, task->key.member))
		run->result = WAITING;
	else if ((error = gi_transact(note_reconciled, task)) != NULL)
		ReThrowError(error);
	else
		task->reconciled = round_start;
}

static const struct
{
	ErrorData *(*runner)(void (*function)(void *), void *arg);
	void (*function)(void *);
	const char *activity;
	const char *purpose;
	const char *lock_timeout; /* while we queue, users queue behind us */
} kinds[] = {
	[TASK_REBUILD] = {gi_survive, rebuild, "rebuilding entries", NULL,
					  LONG_LOCK_TIMEOUT},
	[TASK_SWEEP_SERVER] = {gi_transact, sweep_server, "sweeping",
						   "remove unused objects from a server",
						   GI_BRIEF_LOCK_TIMEOUT},
	[TASK_SWEEP_ENTRIES] = {gi_transact, sweep_entries, "sweeping",
							"remove unused entries", GI_BRIEF_LOCK_TIMEOUT},
	[TASK_RECOUNT] = {gi_transact, recount_duplicates, "sweeping",
					  "count duplicate keys", GI_BRIEF_LOCK_TIMEOUT},
	[TASK_RECONCILE] = {gi_survive, reconcile, "reconciling",
						"reconcile an index", LONG_LOCK_TIMEOUT},
};

/* Show a rebuild's error, or none */
static void
show_outcome(void *arg)
{
	const Run *run = arg;
	const TaskKey *key = &run->task->key;
	GiIndex *index;
	GiMember *member;

	index = gi_index_get(key->object, true);
	member = index != NULL ? gi_member_get(index, key->member) : NULL;
	if (member != NULL && gi_show_error(member, run->error) &&
		run->error != NULL)
		gi_log_error(run->error,
					 psprintf("rebuild part of index \"%s\"", index->name));
}

static void
postpone(Task *task, int64 least, int64 most)
{
	task->delay = Min(Max(2 * task->delay, least), most);
	task->not_before = gi_uptime() + task->delay;
}

static void
conclude(Run *run, GiUptime start)
{
	Task *task = run->task;
	TaskKind kind = task->key.kind;

	if (kind == TASK_REBUILD && run->result != WAITING)
		(void) gi_transact(show_outcome, run);
	else if (run->error != NULL && run->error->sqlerrcode != task->failure &&
			 !assignment.is_retry)
		gi_log_error(run->error, kinds[kind].purpose);
	task->failure = run->error != NULL ? run->error->sqlerrcode : 0;

	/* A task that keeps failing takes at most half our time. */
	if (run->error != NULL)
	{
		postpone(task, MIN_DELAY,
				 kind == TASK_RECONCILE ? MAX_RECONCILE_DELAY : MAX_DELAY);
		task->not_before = Max(task->not_before, 2 * gi_uptime() - start);
	}
	else if (run->result == WAITING)
		postpone(task, MIN_WAIT, MAX_WAIT);
	else if (kind == TASK_RECOUNT)
		postpone(task, RECOUNT_DELAY, RECOUNT_DELAY);
	else if (run->result == FINISHED)
		postpone(task, MIN_DELAY, MIN_DELAY);
}

/* Returns whether the task got anything done */
static bool
take_turn(Task *task)
{
	TaskKind kind = task->key.kind;
	GiUptime start = gi_uptime();
	Run run = {.task = task};
	GiPresence presence;

	if (start < task->not_before)
		return false;
	presence = gi_roll_call(task->servers, task->key.roleid);
	run.error = presence.error;
	if (presence.answers)
	{
		pgstat_report_activity(STATE_RUNNING, kinds[kind].activity);
		gi_process_set_lock_timeout(kinds[kind].lock_timeout);
		run.error = kinds[kind].runner(kinds[kind].function, &run);
		gi_process_set_lock_timeout(GI_BRIEF_LOCK_TIMEOUT);
	}
	else if (run.error == NULL)
		return false;
	conclude(&run, start);

	/* Its server may have frozen since it answered. */
	if (presence.answers && run.error != NULL)
		gi_roll_call_again();
	return run.error == NULL && run.result != WAITING;
}

/* A sweep may fail, and a duplicate remain, for months: that needs no process */
static bool
is_worth_staying(const Task *task)
{
	if (task->key.kind == TASK_RECOUNT)
		return task->delay == 0;
	return task->failure == 0 || task->key.kind == TASK_REBUILD ||
		   task->key.kind == TASK_RECONCILE;
}

/* Returns whether there should be another */
static bool
run_round(void)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index task", ALLOCSET_DEFAULT_SIZES);
	List *tasks = read_agenda();
	GiUptime next = GI_NEVER;
	bool progress = false;
	bool stays = false;
	ListCell *cell;

	round_start = GetCurrentTimestamp();
	foreach (cell, tasks)
	{
		Task *task = lfirst(cell);
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		progress |= take_turn(task);
		stays |= is_worth_staying(task);
		if (task->not_before > gi_uptime())
			next = Min(next, task->not_before);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		gi_process_interrupts();
	}
	if (stays && !progress)
	{
		pgstat_report_stat(false);
		gi_roll_call_again();
		gi_roll_call_wait(Min(next, gi_uptime() + ROUND_INTERVAL));
	}
	return stays;
}

static void
run_tasks(void)
{
	HASHCTL parameters = {.keysize = sizeof(TaskKey),
						  .entrysize = sizeof(Task)};

	known_tasks = hash_create("global_index tasks", 64, &parameters,
							  HASH_ELEM | HASH_BLOBS);
	gi_process_set_lock_timeout(GI_BRIEF_LOCK_TIMEOUT);
	while (run_round())
		MemoryContextReset(CurrentMemoryContext);
}

void
gi_janitor_main(Datum arg)
{
	MemoryContext context = AllocSetContextCreate(
		TopMemoryContext, "global_index janitor", ALLOCSET_DEFAULT_SIZES);

	memcpy(&assignment, MyBgworkerEntry->bgw_extra, sizeof(assignment));
	gi_process_begin(DatumGetObjectId(arg));
	MemoryContextSwitchTo(context);

	if (assignment.chore == GI_CHORE_RESOLVE)
		gi_resolve_prepared(assignment.has_won);
	else if (assignment.chore == GI_CHORE_WATCH)
		gi_watch_servers();
	else
		run_tasks();
	proc_exit(0);
}
