/*
 * feed.c
 *	  When to poll each foreign partition's log, and what to do if that fails.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "worker/internal.h"

/* Milliseconds between passes: for sync indexes, and the bounds for async */
#define SYNC_INTERVAL 500
#define MIN_ASYNC_INTERVAL 20
#define MAX_ASYNC_INTERVAL 200

/* The bounds of the back-off, in milliseconds */
#define MIN_DELAY 10
#define MAX_DELAY 1000

#define MIN_PATIENCE 1000

/* Unless an async index needs them, a log's passes take a fifth of the time */
#define IDLE_FACTOR 5

typedef struct Failure
{
	GiFeed *feed;
	const ErrorData *error;
} Failure;

typedef struct Event
{
	GiPollConn *poll;
	GiFeed *feed;
	PGresult *answer;
	GiProgress progress;
} Event;

static List *feeds;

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

static GiFeed *
feed_for(const GiPartition *partition)
{
	const GiTable *table = partition->table;
	MemoryContext caller;
	GiFeed *feed;
	ListCell *cell;

	foreach (cell, feeds)
	{
		feed = lfirst(cell);
		if (feed->relid == partition->relid && feed->root == table->relid &&
			feed->poll->conn.serverid == partition->serverid &&
			feed->poll->conn.roleid == table->owner)
			return feed;
	}

	caller = MemoryContextSwitchTo(TopMemoryContext);
	feed = palloc(sizeof(GiFeed));
	*feed = (GiFeed){.root = table->relid,
					 .relid = partition->relid,
					 .patience = MIN_PATIENCE,
					 .shows_error = true,
					 .confirmed_batches = -1};
	feed->poll = gi_pollconn_acquire(partition->serverid, table->owner);
	feed->context = AllocSetContextCreate(
		TopMemoryContext, "global_index feed", ALLOCSET_SMALL_SIZES);
	feeds = lappend(feeds, feed);
	MemoryContextSwitchTo(caller);
	return feed;
}

/* A table that is NULL is locked, and keeps the feeds that it has */
void
gi_feeds_list(Oid root, const GiTable *table)
{
	ListCell *cell;

	foreach (cell, table == NULL ? feeds : NIL)
		((GiFeed *) lfirst(cell))->listed |=
			((GiFeed *) lfirst(cell))->root == root;

	for (int i = 0; table != NULL && i < table->npartitions; i++)
	{
		GiFeed *feed;

		if (!table->partitions[i].is_foreign ||
			gi_followers(&table->partitions[i]) == NIL)
			continue;
		feed = feed_for(&table->partitions[i]);
		feed->interval = interval_for(table);
		feed->listed = true;
	}
}

void
gi_feeds_sweep(void)
{
	ListCell *cell;

	foreach (cell, feeds)
	{
		GiFeed *feed = lfirst(cell);

		if (feed->listed)
		{
			feed->listed = false;
			continue;
		}
		if (gi_pollconn_asker(feed->poll) == feed)
			gi_disconnect(&feed->poll->conn);
		gi_pollconn_release(feed->poll);
		MemoryContextDelete(feed->context);
		feeds = foreach_delete_current(feeds, cell);
		pfree(feed);
	}
}

void
gi_feeds_hurry(void)
{
	ListCell *cell;

	foreach (cell, feeds)
		((GiFeed *) lfirst(cell))->due = DT_NOBEGIN;
}

bool
gi_feeds_unsure(void)
{
	ListCell *cell;

	foreach (cell, feeds)
		if (!((GiFeed *) lfirst(cell))->heard ||
			((GiFeed *) lfirst(cell))->twin_since != 0)
			return true;
	return false;
}

static void
back_off(GiFeed *feed, int limit)
{
	feed->delay = Min(Max(2 * feed->delay, MIN_DELAY), limit);
	feed->due =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), feed->delay);
}

/*
 * Feeds are due together, so that an idle worker wakes seldom.  A watermark is
 * as old as its pass, so one that ran past a turn does not wait for the next.
 * But a pass steps over all uncommitted records, and would keep a shard busy
 * for as long as a large transaction is open.
 */
static TimestampTz
next_turn(const GiFeed *feed)
{
	int64 interval = (int64) feed->interval * 1000;
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz start = Min(feed->pass.start, now);
	int64 rest = Min(IDLE_FACTOR * (now - start), (int64) GI_LEASE * 1000 / 3);

	if (feed->interval == SYNC_INTERVAL && rest > interval)
		start += rest;
	return start - start % interval + interval;
}

static void
schedule(GiFeed *feed, GiProgress progress)
{
	if (progress == GI_CAUGHT_UP)
		feed->delay = 0;

	/* Somebody asked for a poll while this one was under way. */
	if (feed->due == DT_NOBEGIN || progress == GI_MORE_TO_DO)
		feed->due = DT_NOBEGIN;
	else if (progress == GI_HELD_UP)
		back_off(feed, feed->interval);
	else
		feed->due = next_turn(feed);
}

static void
show_failure(void *arg)
{
	const Failure *failure = arg;
	const GiPartition *partition = gi_feed_open(failure->feed);
	bool is_news = false;
	ListCell *cell;

	foreach (cell, partition != NULL ? gi_followers(partition) : NIL)
		is_news |= gi_show_error(lfirst(cell), failure->error);
	if (is_news)
		gi_log_error(failure->error,
					 psprintf("follow the changes of partition \"%s\"",
							  partition->name));
}

/* Trust stays as it is: no commit through this coordinator is missing. */
static void
fail(GiFeed *feed, const ErrorData *error)
{
	Failure failure = {feed, error};

	feed->heard = true;
	feed->request.after = 0;
	feed->delay = Max(feed->delay, 5 * MIN_DELAY);
	back_off(feed, MAX_DELAY);
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE &&
		feed->delay < MAX_DELAY)
		return;
	feed->shows_error = true;
	(void) gi_transact(show_failure, &failure);
}

/* An error is the feed's alone if it has left the connection fit for use */
static void
fail_connection(GiPollConn *poll, GiFeed *culprit, const ErrorData *error)
{
	ListCell *cell;

	if (culprit != NULL && gi_is_idle(&poll->conn))
	{
		fail(culprit, error);
		return;
	}

	gi_disconnect(&poll->conn);
	foreach (cell, feeds)
		if (((GiFeed *) lfirst(cell))->poll == poll)
			fail(lfirst(cell), error);
}

static void
begin_pass(GiFeed *feed, const GiPartition *partition)
{
	GiPass *pass = &feed->pass;
	MemoryContext caller;
	ListCell *cell;

	list_free(pass->held_back);
	list_free(pass->outstanding);
	*pass = (GiPass){0};
	feed->request.find_orphans = false;

	foreach (cell, gi_followers(partition))
	{
		const GiMember *member = lfirst(cell);

		if (member->state == GI_MEMBER_BUILT)
			feed->request.find_orphans |= gi_trust_prepare(member);
		caller = MemoryContextSwitchTo(feed->context);
		pass->outstanding =
			lappend_int(pass->outstanding,
						(int) Min(gi_trust_outstanding(member), PG_INT32_MAX));
		MemoryContextSwitchTo(caller);
	}
	pass->start = gi_clock();
}

/*
 * Flush our commits, and so also those before them whose stamps we believed.
 * One flush serves all the feeds that are due together.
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
	GiFeed *feed = arg;
	const GiPartition *partition = gi_feed_open(feed);
	char *fingerprint;

	if (partition == NULL)
	{
		back_off(feed, feed->interval);
		return;
	}
	if (!gi_pollconn_open(feed->poll))
		return;

	fingerprint = gi_fingerprint(partition);
	if (feed->fingerprint == NULL ||
		strcmp(feed->fingerprint, fingerprint) != 0)
	{
		if (feed->fingerprint != NULL)
			pfree(feed->fingerprint);
		feed->fingerprint = MemoryContextStrdup(feed->context, fingerprint);
		feed->request.after = 0;
	}
	if (feed->request.after == 0)
		begin_pass(feed, partition);
	else
		feed->request.find_orphans = false;

	/* A build may have started the count afresh. */
	if (feed->request.acknowledged != NULL &&
		gi_batches_get(partition) != feed->request.batches)
		gi_feed_forget_acknowledgement(feed);
	if (feed->request.acknowledged != NULL)
	{
		make_durable();
		gi_test_point("worker_before_ack");
	}

	gi_poll_send(feed->poll, feed, partition, &feed->request);
	feed->due = DT_NOEND;
}

/* Returns when the next poll is due, of those that could be sent */
static TimestampTz
send_polls(void)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz next = DT_NOEND;
	List *sent = NIL;
	ListCell *cell;

	foreach (cell, feeds)
	{
		GiFeed *feed = lfirst(cell);
		ErrorData *error;

		/* Its connection may have been closed under a poll. */
		if (feed->due == DT_NOEND && gi_pollconn_asker(feed->poll) != feed)
			feed->due = DT_NOBEGIN;
		if (feed->due > now || !gi_pollconn_is_free(feed->poll))
			continue;
		if ((error = gi_transact(send_poll, feed)) != NULL)
			fail_connection(feed->poll, feed, error);
		if (gi_pollconn_asker(feed->poll) == feed && feed->poll->nusers > 1)
			sent = lappend(sent, feed);
	}

	/* Feeds that share a connection take turns. */
	foreach (cell, sent)
		feeds = lappend(list_delete_ptr(feeds, lfirst(cell)), lfirst(cell));

	foreach (cell, feeds)
		if (gi_pollconn_is_free(((GiFeed *) lfirst(cell))->poll))
			next = Min(next, ((GiFeed *) lfirst(cell))->due);
	return next;
}

static void
handle_event(void *arg)
{
	Event *event = arg;

	event->answer = gi_pollconn_proceed(event->poll);
	if (event->answer == NULL)
		return;
	event->poll->conn.timeout = event->feed->patience;
	event->progress = gi_feed_reply(event->feed, event->answer);
}

static void
serve(GiPollConn *poll)
{
	GiFeed *feed = gi_pollconn_asker(poll);
	Event event = {.poll = poll, .feed = feed};
	ErrorData *error = gi_survive(handle_event, &event);

	if (event.answer != NULL)
	{
		gi_clear(event.answer);
		feed->heard = true;

		/* The shard may be slow rather than frozen. */
		if (!gi_is_idle(&poll->conn))
			feed->patience = Min(2 * feed->patience, 60 * MIN_PATIENCE);
		else if (event.progress == GI_CAUGHT_UP)
			feed->patience = Max(feed->patience / 10 * 9, MIN_PATIENCE);
	}

	if (error != NULL)
		fail_connection(poll, feed, error);
	else if (event.answer != NULL)
		schedule(feed, event.progress);
}

void
gi_feeds_run(TimestampTz until)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index reply", ALLOCSET_DEFAULT_SIZES);
	TimestampTz next = send_polls();
	ListCell *cell;

	foreach (cell, gi_pollconns_wait(Min(next, until)))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		serve(lfirst(cell));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
}
