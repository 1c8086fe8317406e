/*
 * watch.c
 *	  The janitor that watches index servers, for as long as there are any.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/memutils.h"

#include "store/store.h"
#include "worker/internal.h"

/* Milliseconds between rounds, and for which one waits for late answers */
#define INTERVAL 1000
#define GRACE 100

/* Milliseconds between rounds while shards may become ours at any moment */
#define SHORT_INTERVAL 50

typedef struct Watch
{
	Oid indexoid;
	Oid owner;
	bool is_disputed;
	List *servers;
	List *present; /* those that have answered in this round */
	const ErrorData *error;
} Watch;

/* The indexes that show an error of ours */
static List *failing;

static void
list_index(const GiIndex *index, void *arg)
{
	List **watches = arg;
	Watch *watch;

	if (!gi_store_commits_apart(index))
		return;
	watch = palloc0(sizeof(Watch));
	watch->indexoid = index->oid;
	watch->owner = index->table->owner;
	watch->is_disputed = gi_is_disputed(index) && !gi_leases_held(index);
	if (!gi_trust_is_passive(index) && !watch->is_disputed)
		watch->servers = gi_store_servers(index);
	*watches = lappend(*watches, watch);
}

/* Returns whether each server has answered, or has failed to */
static bool
call_servers(List *watches)
{
	bool complete = true;
	ListCell *cell;
	ListCell *server;

	foreach (cell, watches)
	{
		Watch *watch = lfirst(cell);

		watch->present = NIL;
		watch->error = NULL;
		foreach (server, watch->servers)
		{
			Oid serverid = lfirst_oid(server);
			GiPresence presence =
				gi_roll_call(list_make1_oid(serverid), watch->owner);

			if (presence.answers)
				watch->present = lappend_oid(watch->present, serverid);
			else if (presence.error == NULL)
				complete = false;
			else
			{
				watch->error = presence.error;
				gi_store_server_failed(serverid, presence.is_silent);
			}
		}
	}
	return complete;
}

static void
check_servers(void *arg)
{
	const Watch *watch = arg;
	GiIndex *index = gi_index_get(watch->indexoid, true);

	if (index == NULL ||
		!gi_store_recover(index, watch->present, gi_leases_held(index)))
		return;

	for (int i = 0; i < index->table->nkept; i++)
		if (index->members[i].state != GI_MEMBER_PASSIVE)
			gi_trust_withdraw(&index->members[i]);
	gi_worker_wake_at_end();
}

static void
show_outcome(void *arg)
{
	const Watch *watch = arg;
	GiIndex *index = gi_index_get(watch->indexoid, true);
	bool is_news = false;

	for (int i = 0; index != NULL && i < index->table->nkept; i++)
		is_news |= gi_show_error(&index->members[i], watch->error);
	if (is_news && watch->error != NULL)
		gi_log_error(
			watch->error,
			psprintf("check the servers of index \"%s\"", index->name));
}

/* Returns false if a server has failed since it answered */
static bool
check_index(Watch *watch)
{
	ErrorData *error =
		watch->present != NIL ? gi_transact(check_servers, watch) : NULL;
	MemoryContext caller;

	if (error != NULL && error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
		return true;
	if (watch->error == NULL)
		watch->error = error;

	/* An error stands until its server has answered. */
	if (watch->error == NULL && !(equal(watch->present, watch->servers) &&
								  list_member_oid(failing, watch->indexoid)))
		return true;
	(void) gi_transact(show_outcome, watch);

	caller = MemoryContextSwitchTo(TopMemoryContext);
	failing = watch->error != NULL ?
				  list_append_unique_oid(failing, watch->indexoid) :
				  list_delete_oid(failing, watch->indexoid);
	MemoryContextSwitchTo(caller);
	return error == NULL || ERRCODE_TO_CATEGORY(error->sqlerrcode) !=
								ERRCODE_CONNECTION_EXCEPTION;
}

static void
take_roll(List *watches)
{
	GiUptime until = gi_uptime() + GRACE;

	while (!call_servers(watches) && gi_uptime() < until)
		gi_roll_call_wait(until);
}

static void
watch_round(List *watches)
{
	ListCell *cell;
	ListCell *server;

	take_roll(watches);
	foreach (cell, watches)
	{
		if (check_index(lfirst(cell)))
			continue;
		gi_roll_call_again();
		take_roll(watches);
	}

	/* Only now, when the members show what a server may have lost */
	foreach (cell, watches)
		foreach (server, ((Watch *) lfirst(cell))->present)
			gi_store_server_answered(lfirst_oid(server));
	gi_roll_call_again();
}

static int
interval_after(List *watches)
{
	ListCell *cell;

	foreach (cell, watches)
		if (((Watch *) lfirst(cell))->is_disputed)
			return SHORT_INTERVAL;
	return INTERVAL;
}

void
gi_watch_servers(void)
{
	/* An index that is locked can wait for the next round; the others cannot. */
	gi_process_set_lock_timeout(GI_BRIEF_LOCK_TIMEOUT);
	for (;;)
	{
		List *watches = NIL;

		if (gi_visit_indexes(list_index, &watches) != NULL || watches == NIL)
			return;
		watch_round(watches);
		pgstat_report_stat(false);
		gi_roll_call_wait(gi_uptime() + interval_after(watches));
		MemoryContextReset(CurrentMemoryContext);
	}
}
