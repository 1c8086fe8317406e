/*
 * follower.c
 *	  When to poll each foreign partition's log, and what to do if that fails.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "worker/internal.h"

/* Milliseconds between passes: for sync indexes, and the bounds for async */
#define SYNC_INTERVAL 500
#define MIN_ASYNC_INTERVAL 20
#define MAX_ASYNC_INTERVAL 200

/* The bounds of the back-off, in milliseconds */
#define MIN_DELAY 10
#define MAX_DELAY 1000

#define MIN_PATIENCE 1000

/* Milliseconds for which other work waits for a shard's first answer */
#define STARTING_TIME 1000

typedef struct Failure
{
	GiFollower *follower;
	const ErrorData *error;
} Failure;

typedef struct Event
{
	GiPollConn *poll;
	GiFollower *follower;
	PGresult *answer;
	GiProgress progress;
} Event;

typedef struct Identity
{
	Oid root;
	Oid relid;
	Oid serverid;
	Oid roleid;
} Identity;

typedef struct Entry
{
	Identity identity;
	GiFollower follower;
} Entry;

static HTAB *entries;

/* Their followers, in the order in which they get a turn */
static List *followers;

static int
interval_for(const GiTable *table)
{
	int interval = SYNC_INTERVAL;
	ListCell *cell;

	foreach (cell, table->indexes)
	{
		const GiIndex *index = lfirst(cell);

		if (index->async)
			interval = Min(interval,
						   Min(index->max_staleness / 4, MAX_ASYNC_INTERVAL));
	}
	return Max(interval, MIN_ASYNC_INTERVAL);
}

static GiFollower *
follower_for(const GiPartition *partition)
{
	const GiTable *table = partition->table;
	Identity identity = {table->relid, partition->relid, partition->serverid,
						 table->owner};
	MemoryContext caller;
	GiFollower *follower;
	bool found;

	if (entries == NULL)
		entries = hash_create("global_index followers", 64,
							  &(HASHCTL){.keysize = sizeof(Identity),
										 .entrysize = sizeof(Entry)},
							  HASH_ELEM | HASH_BLOBS);
	follower = &((Entry *) hash_search(entries, &identity, HASH_ENTER, &found))
					->follower;
	if (found)
		return follower;

	caller = MemoryContextSwitchTo(TopMemoryContext);
	*follower = (GiFollower){.root = table->relid,
							 .relid = partition->relid,
							 .created = gi_uptime(),
							 .patience = MIN_PATIENCE,
							 .shows_error = true,
							 .confirmed_batches = -1};
	follower->poll = gi_pollconn_acquire(partition->serverid, table->owner);
	follower->context = AllocSetContextCreate(
		TopMemoryContext, "global_index follower", ALLOCSET_SMALL_SIZES);
	followers = lappend(followers, follower);
	MemoryContextSwitchTo(caller);
	return follower;
}

/* A table that is NULL is locked, and keeps the followers that it has */
void
gi_followers_list(Oid root, const GiTable *table)
{
	ListCell *cell;

	foreach (cell, table == NULL ? followers : NIL)
		((GiFollower *) lfirst(cell))->listed |=
			((GiFollower *) lfirst(cell))->root == root;

	for (int i = 0; table != NULL && i < table->nkept; i++)
	{
		GiFollower *follower;

		if (!gi_is_followed(&table->partitions[i]))
			continue;
		follower = follower_for(&table->partitions[i]);
		follower->interval = interval_for(table);
		follower->listed = true;
	}
}

void
gi_followers_sweep(void)
{
	ListCell *cell;

	foreach (cell, followers)
	{
		GiFollower *follower = lfirst(cell);
		Identity identity = {follower->root, follower->relid,
							 follower->poll->conn.serverid,
							 follower->poll->conn.roleid};

		if (follower->listed)
		{
			follower->listed = false;
			continue;
		}
		if (gi_pollconn_asker(follower->poll) == follower)
			gi_disconnect(&follower->poll->conn);
		gi_pollconn_release(follower->poll);
		MemoryContextDelete(follower->context);
		followers = foreach_delete_current(followers, cell);
		hash_search(entries, &identity, HASH_REMOVE, NULL);
	}
}

List *
gi_followers(void)
{
	return followers;
}

void
gi_followers_hurry(void)
{
	ListCell *cell;

	foreach (cell, followers)
		((GiFollower *) lfirst(cell))->due = GI_AT_ONCE;
}

bool
gi_followers_are_starting(void)
{
	GiUptime now = gi_uptime();
	ListCell *cell;

	foreach (cell, followers)
		if (!((GiFollower *) lfirst(cell))->heard &&
			now < ((GiFollower *) lfirst(cell))->created + STARTING_TIME)
			return true;
	return false;
}

static void
back_off(GiFollower *follower, int limit)
{
	follower->delay = Min(Max(2 * follower->delay, MIN_DELAY), limit);
	follower->due = gi_uptime() + follower->delay;
}

/*
 * Followers are due together, so that an idle worker wakes seldom.  A
 * watermark is as old as its pass, so one that ran past a turn does not wait
 * for the next.
 */
static GiUptime
next_turn(const GiFollower *follower)
{
	return follower->began - follower->began % follower->interval +
		   follower->interval;
}

static void
schedule(GiFollower *follower, GiProgress progress)
{
	if (progress == GI_CAUGHT_UP)
		follower->delay = 0;

	/* Somebody asked for a poll while this one was under way. */
	if (follower->due == GI_AT_ONCE || progress == GI_MORE_TO_DO)
		follower->due = GI_AT_ONCE;
	else if (progress == GI_HELD_UP)
		back_off(follower, follower->interval);
	else
		follower->due = next_turn(follower);
}

static void
show_failure(void *arg)
{
	const Failure *failure = arg;
	const GiPartition *partition = gi_follower_open(failure->follower);
	bool is_news = false;
	ListCell *cell;

	foreach (cell, partition != NULL ? gi_logged_members(partition) : NIL)
		is_news |= gi_show_error(lfirst(cell), failure->error);
	if (is_news)
		gi_log_error(failure->error,
					 psprintf("follow the changes of partition \"%s\"",
							  partition->name));
}

/* Trust stays as it is: no commit through this coordinator is missing. */
static void
fail(GiFollower *follower, const ErrorData *error)
{
	Failure failure = {follower, error};

	follower->heard = true;
	gi_lease_unreachable(follower);
	follower->rest = (GiRest){0};
	follower->request.after = 0;
	gi_follower_set_bookmark(follower, NULL);
	follower->delay = Max(follower->delay, 5 * MIN_DELAY);
	back_off(follower, MAX_DELAY);
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE &&
		follower->delay < MAX_DELAY)
		return;
	follower->shows_error = true;
	(void) gi_transact(show_failure, &failure);
}

/* An error is the follower's alone if it has left the connection fit for use */
static void
fail_connection(GiPollConn *poll, GiFollower *culprit, const ErrorData *error)
{
	ListCell *cell;

	if (culprit != NULL && gi_is_idle(&poll->conn))
	{
		fail(culprit, error);
		return;
	}

	gi_disconnect(&poll->conn);
	foreach (cell, followers)
		if (((GiFollower *) lfirst(cell))->poll == poll)
			fail(lfirst(cell), error);
}

static void
begin_pass(GiFollower *follower, const GiPartition *partition)
{
	GiPass *pass = &follower->pass;
	MemoryContext caller;
	ListCell *cell;

	list_free(pass->held_back);
	list_free(pass->outstanding);
	*pass = (GiPass){0};
	follower->request.find_orphans = false;

	foreach (cell, gi_logged_members(partition))
	{
		const GiMember *member = lfirst(cell);

		if (member->state == GI_MEMBER_BUILT)
			follower->request.find_orphans |= gi_trust_begin_pass(member);
		caller = MemoryContextSwitchTo(follower->context);
		pass->outstanding =
			lappend_int(pass->outstanding,
						(int) Min(gi_trust_outstanding(member), PG_INT32_MAX));
		MemoryContextSwitchTo(caller);
	}
	follower->began = gi_uptime();
	pass->start = gi_clock();
}

/*
 * Flush our commits, and so also those before them whose stamps we believed.
 * One flush serves all the followers that are due together.
 */
static void
make_durable(void)
{
	XLogFlush(XactLastCommitEnd);
	HOLD_INTERRUPTS();
	SyncRepWaitForLSN(XactLastCommitEnd, true);
	RESUME_INTERRUPTS();

	/* That wait also ends when the process is told to. */
	CHECK_FOR_INTERRUPTS();
}

static void
send_poll(void *arg)
{
	GiFollower *follower = arg;
	const GiPartition *partition = gi_follower_open(follower);
	char *fingerprint;

	if (partition == NULL)
	{
		if (gi_lease_keep(follower))
			follower->due = GI_NEVER;
		else
			back_off(follower, follower->interval);
		return;
	}
	if (!gi_pollconn_open(follower->poll))
		return;

	fingerprint = gi_fingerprint(partition);
	if (follower->fingerprint == NULL ||
		strcmp(follower->fingerprint, fingerprint) != 0)
	{
		if (follower->fingerprint != NULL)
			pfree(follower->fingerprint);
		follower->fingerprint =
			MemoryContextStrdup(follower->context, fingerprint);
		follower->request.after = 0;
	}
	if (follower->request.after == 0)
		begin_pass(follower, partition);
	else
		follower->request.find_orphans = false;

	/* A build may have started the count afresh. */
	if (follower->request.acknowledged != NULL &&
		gi_batches_get(partition) != follower->request.batches)
		gi_follower_forget_acknowledgement(follower);
	if (follower->request.acknowledged != NULL)
	{
		make_durable();
		gi_test_point("worker_before_ack");
	}

	follower->question = gi_poll_question(partition);
	follower->rest.position = 0;
	gi_poll_send(follower->poll, follower, partition, &follower->request);
	follower->due = GI_NEVER;
}

static void
send_glance(void *arg)
{
	if (gi_pollconn_open(arg))
		gi_glance_send(arg);
}

static bool
awaits_answer(const GiFollower *follower)
{
	const void *asker = gi_pollconn_asker(follower->poll);

	return asker == follower ||
		   (asker != NULL && gi_is_in_glance(follower, asker));
}

/* Returns when the next poll is due, of those that could be sent */
static GiUptime
send_polls(void)
{
	GiUptime now = gi_uptime();
	GiUptime next = GI_NEVER;
	List *sent = NIL;
	int nothers = 0;
	ListCell *cell;

	foreach (cell, followers)
	{
		GiFollower *follower = lfirst(cell);
		ErrorData *error;

		/* Its connection may have been closed under a poll. */
		if (follower->due == GI_NEVER && !awaits_answer(follower))
			follower->due = GI_AT_ONCE;
		if (follower->due > now || !gi_pollconn_is_free(follower->poll))
			continue;
		error = gi_rests(follower) ? gi_transact(send_glance, follower->poll) :
									 gi_transact(send_poll, follower);
		if (error != NULL)
			fail_connection(follower->poll, follower, error);
	}

	/* Followers that share a connection take turns. */
	foreach (cell, followers)
	{
		if (awaits_answer(lfirst(cell)))
			sent = lappend(sent, lfirst(cell));
		else
			lfirst(list_nth_cell(followers, nothers++)) = lfirst(cell);
	}
	foreach (cell, sent)
		lfirst(list_nth_cell(followers, nothers++)) = lfirst(cell);

	foreach (cell, followers)
		if (gi_pollconn_is_free(((GiFollower *) lfirst(cell))->poll))
			next = Min(next, ((GiFollower *) lfirst(cell))->due);
	return next;
}

static void
handle_event(void *arg)
{
	Event *event = arg;

	event->answer = gi_pollconn_proceed(event->poll);
	if (event->answer == NULL)
		return;
	if (event->follower == NULL)
	{
		gi_glance_reply(event->poll, event->answer);
		return;
	}
	event->poll->conn.timeout = event->follower->patience;
	event->progress = gi_follower_reply(event->follower, event->answer);
	gi_rest_note_poll(event->follower, event->answer, event->progress);
}

static void
serve_glance(GiPollConn *poll)
{
	Event event = {.poll = poll};
	ErrorData *error = gi_survive(handle_event, &event);
	ListCell *cell;

	gi_clear(event.answer);
	if (error != NULL)
		fail_connection(poll, NULL, error);
	foreach (cell, error == NULL && event.answer != NULL ? followers : NIL)
	{
		GiFollower *follower = lfirst(cell);

		if (gi_is_in_glance(follower, poll))
			schedule(follower,
					 gi_rests(follower) ? GI_CAUGHT_UP : GI_MORE_TO_DO);
	}
}

static void
serve(GiPollConn *poll)
{
	GiFollower *follower = gi_pollconn_asker(poll);
	Event event = {.poll = poll, .follower = follower};
	ErrorData *error = gi_survive(handle_event, &event);

	if (event.answer != NULL)
	{
		gi_clear(event.answer);
		follower->heard = true;

		/* The shard may be slow rather than frozen. */
		if (!gi_is_idle(&poll->conn))
			follower->patience =
				Min(2 * follower->patience, 60 * MIN_PATIENCE);
		else if (event.progress == GI_CAUGHT_UP)
			follower->patience =
				Max(follower->patience / 10 * 9, MIN_PATIENCE);
	}

	if (error != NULL)
		fail_connection(poll, follower, error);
	else if (event.answer != NULL)
		schedule(follower, event.progress);
}

void
gi_followers_run(GiUptime until)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index reply", ALLOCSET_DEFAULT_SIZES);
	GiUptime next = send_polls();
	ListCell *cell;

	foreach (cell, gi_pollconns_wait(gi_time_at(Min(next, until))))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		/* A glance is for many followers, so its asker is the connection. */
		if (gi_pollconn_asker(lfirst(cell)) == lfirst(cell))
			serve_glance(lfirst(cell));
		else
			serve(lfirst(cell));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
}
