/*
 * janitor.c
 *	  The slow chores.  A janitor tries each once and leaves; the worker starts
 *	  another if any remains.  Only the one that watches index servers stays.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "catalog/duplicate.h"
#include "reconcile/reconcile.h"
#include "worker/internal.h"

/* Entries that one transaction sweeps */
#define SWEEP_BATCH 10000

/* Milliseconds between checks of the index servers */
#define WATCH_INTERVAL 1000

/* Milliseconds between looks at prepared transactions */
#define RESOLVE_INTERVAL 250

/* Something to do about an index, or about one of its members */
typedef struct Task
{
	Oid indexoid;
	int32 member;
	bool finished;
	const ErrorData *error;
} Task;

typedef struct Agenda
{
	List *rebuilds;
	List *sweeps;
	List *watches;
	List *leftovers;
	List *duplicated; /* OIDs of the indexes that have notes of duplicates */
} Agenda;

static GiAssignment assignment;

/* An index that is not valid is being built by a command, or has failed to */
bool
gi_awaits_rebuild(const GiMember *member)
{
	return member->index->valid && member->id != 0 &&
		   member->state == GI_MEMBER_BUILDING;
}

static List *
add_task(List *tasks, const GiIndex *index, int32 member)
{
	Task *task = palloc(sizeof(Task));

	*task = (Task){.indexoid = index->oid, .member = member};
	return lappend(tasks, task);
}

static void
add_index(Agenda *agenda, const GiIndex *index)
{
	ListCell *cell;

	for (int i = 0; i < index->table->npartitions; i++)
		if (gi_awaits_rebuild(&index->members[i]))
			agenda->rebuilds =
				add_task(agenda->rebuilds, index, index->members[i].id);
	foreach (cell, gi_retired_members(index))
		agenda->sweeps = add_task(agenda->sweeps, index, lfirst_int(cell));
	if (index->servers != NIL)
		agenda->watches = add_task(agenda->watches, index, 0);
}

static void
read_agenda(void *arg)
{
	Agenda *agenda = arg;
	ListCell *root;

	foreach (root, gi_catalog_exists() ? gi_indexed_tables() : NIL)
	{
		const GiTable *table =
			ConditionalLockRelationOid(lfirst_oid(root), AccessShareLock) ?
				gi_table_of(lfirst_oid(root)) :
				NULL;
		ListCell *cell;

		foreach (cell, table != NULL ? table->indexes : NIL)
			add_index(agenda, lfirst(cell));
	}
}

static void
report(const ErrorData *error, const char *activity)
{
	if (error != NULL && !assignment.is_retry)
		gi_log_error(error, activity);
}

/* Show the task's error, or none, on its member, or on all if it has none */
static void
show_outcome(void *arg)
{
	const Task *task = arg;
	GiIndex *index = gi_index_get(task->indexoid, true);
	bool is_news = false;

	for (int i = 0; index != NULL && i < index->table->npartitions; i++)
		if (task->member == 0 || task->member == index->members[i].id)
			is_news |= gi_show_error(&index->members[i], task->error);
	if (is_news && task->error != NULL)
		gi_log_error(task->error,
					 psprintf(task->member != 0 ?
								  "rebuild part of index \"%s\"" :
								  "check the servers of index \"%s\"",
							  index->name));
}

static void
rebuild(void *arg)
{
	const Task *task = arg;

	gi_rebuild_member(task->indexoid, task->member, false);
}

static void
sweep_entries(void *arg)
{
	Task *task = arg;
	GiIndex *index = gi_index_get(task->indexoid, true);

	task->finished = true;
	if (index == NULL)
		return;

	/* The coordinator that this is a copy of may still use the member. */
	if (index->servers == NIL || !gi_trust_is_passive(index))
	{
		GiStore *store = gi_store_open(index, 0);

		task->finished = gi_store_sweep(store, task->member, SWEEP_BATCH) == 0;
		gi_store_close(store);
	}
	if (task->finished)
		gi_retired_forget(index, task->member);
}

static void
read_leftovers(void *arg)
{
	((Agenda *) arg)->leftovers = gi_catalog_exists() ? gi_leftovers() : NIL;
}

static void
sweep_server(void *arg)
{
	const GiLeftover *leftover = arg;

	gi_leftovers_lock(RowExclusiveLock);
	gi_sweep_server(leftover->serverid, leftover->roleid);
	gi_leftover_forget(leftover->serverid, leftover->roleid);
}

static void
sweep_notes(void *arg)
{
	((Agenda *) arg)->duplicated = gi_duplicate_notes_sweep();
}

static void
recount_duplicates(void *arg)
{
	GiIndex *index = gi_index_get(*(Oid *) arg, true);

	if (index != NULL)
		gi_forget_ended_duplicates(index);
}

static void
tidy(Agenda *agenda)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index chore", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ListCell *cell;

	pgstat_report_activity(STATE_RUNNING, "rebuilding entries");
	foreach (cell, agenda->rebuilds)
	{
		Task *task = lfirst(cell);

		task->error = gi_survive(rebuild, task);
		(void) gi_transact(show_outcome, task);
		MemoryContextReset(scratch);
	}

	/* While we queue for a lock, users queue behind us. */
	pgstat_report_activity(STATE_RUNNING, "sweeping");
	SetConfigOption("lock_timeout", GI_BRIEF_LOCK_TIMEOUT, PGC_SUSET,
					PGC_S_SESSION);
	report(gi_transact(read_leftovers, agenda), "read its catalog");
	foreach (cell, agenda->leftovers)
		report(gi_transact(sweep_server, lfirst(cell)),
			   "remove unused objects from a server");
	report(gi_transact(sweep_notes, agenda), "read its catalog");
	foreach (cell, agenda->duplicated)
		report(gi_transact(recount_duplicates, &lfirst_oid(cell)),
			   "count duplicate keys");

	foreach (cell, agenda->sweeps)
	{
		Task *task = lfirst(cell);

		do
		{
			MemoryContextReset(scratch);
			task->error = gi_transact(sweep_entries, task);
		} while (task->error == NULL && !task->finished);
		report(task->error, "remove unused entries");
	}
	MemoryContextSwitchTo(caller);
}

static void
reconcile(void *arg)
{
	pgstat_report_activity(STATE_RUNNING, "reconciling");
	gi_reconcile_in_background(assignment.indexoid);
}

static void
check_servers(void *arg)
{
	GiIndex *index = gi_index_get(((Task *) arg)->indexoid, true);

	if (index == NULL || gi_trust_is_passive(index) ||
		!gi_store_recover(index))
		return;

	for (int i = 0; i < index->table->npartitions; i++)
		if (index->members[i].state != GI_MEMBER_PASSIVE)
			gi_trust_withdraw(&index->members[i]);
	gi_worker_wake_at_end();
}

/* Returns whether there is still something to watch */
static bool
watch(const Agenda *agenda)
{
	static List *failing;
	ListCell *cell;

	/* An index that is locked can wait for the next round; the others cannot. */
	SetConfigOption("lock_timeout", GI_BRIEF_LOCK_TIMEOUT, PGC_SUSET,
					PGC_S_SESSION);
	foreach (cell, agenda->watches)
	{
		Task *task = lfirst(cell);
		MemoryContext caller;

		task->error = gi_transact(check_servers, task);
		if (task->error != NULL &&
			task->error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
			continue;
		if (task->error != NULL || list_member_oid(failing, task->indexoid))
			(void) gi_transact(show_outcome, task);

		caller = MemoryContextSwitchTo(TopMemoryContext);
		failing = task->error != NULL ?
					  list_append_unique_oid(failing, task->indexoid) :
					  list_delete_oid(failing, task->indexoid);
		MemoryContextSwitchTo(caller);
	}
	return agenda->watches != NIL;
}

void
gi_janitor_main(Datum arg)
{
	MemoryContext context = AllocSetContextCreate(
		TopMemoryContext, "global_index janitor", ALLOCSET_DEFAULT_SIZES);

	memcpy(&assignment, MyBgworkerEntry->bgw_extra, sizeof(assignment));
	gi_process_begin(DatumGetObjectId(arg));
	MemoryContextSwitchTo(context);

	/* If the shards are not won yet, our successor may hear that they are. */
	while (assignment.chore == GI_CHORE_RESOLVE)
	{
		pgstat_report_activity(STATE_RUNNING,
							   "resolving prepared transactions");
		if (!gi_resolve_prepared(assignment.has_won) || !assignment.has_won)
			proc_exit(0);
		pgstat_report_stat(false);
		gi_process_idle(RESOLVE_INTERVAL);
		MemoryContextReset(context);
	}

	for (;;)
	{
		Agenda agenda = {0};

		report(gi_transact(read_agenda, &agenda), "read its catalog");
		if (assignment.chore == GI_CHORE_TIDY)
			tidy(&agenda);
		else if (assignment.chore == GI_CHORE_RECONCILE)
			report(gi_survive(reconcile, NULL), "reconcile an index");

		if (assignment.chore != GI_CHORE_WATCH || !watch(&agenda))
			proc_exit(0);
		pgstat_report_stat(false);
		gi_process_idle(WATCH_INTERVAL);
		MemoryContextReset(context);
	}
}
