/*
 * reply.c
 *	  Acting on the answer to a poll.
 *
 * In order: is the shard ours; can its log have missed anything; apply the
 * records; commit; and only then move the watermarks, and have the records
 * deleted with the next poll.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/timestamp.h"

#include "reconcile/reconcile.h"
#include "worker/internal.h"

/* Milliseconds between attempts to bring a capture in line with the indexes */
#define ADJUSTMENT_INTERVAL 1000

typedef struct Reply
{
	GiPollReply poll;
	GiPage page;
	GiProgress progress;
	bool pass_is_over;
	char *acknowledged;
} Reply;

GiPartition *
gi_follower_open(const GiFollower *follower)
{
	GiTable *table =
		ConditionalLockRelationOid(follower->root, AccessShareLock) ?
			gi_table_of(follower->root) :
			NULL;
	GiPartition *partition =
		table ? gi_partition_get(table, follower->relid) : NULL;

	return partition != NULL &&
				   partition->serverid == follower->poll->conn.serverid ?
			   partition :
			   NULL;
}

List *
gi_logged_members(const GiPartition *partition)
{
	List *members = NIL;
	ListCell *cell;

	foreach (cell, partition->table->indexes)
	{
		GiMember *member =
			&((GiIndex *) lfirst(cell))->members[partition->position];

		if (member->state != GI_MEMBER_PASSIVE && member->signature != NULL &&
			!member->moved)
			members = lappend(members, member);
	}
	return members;
}

/* An answer says nothing about members that have changed since it was asked */
char *
gi_fingerprint(const GiPartition *partition)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	appendStringInfoString(&text, partition->source);
	foreach (cell, gi_logged_members(partition))
	{
		const GiMember *member = lfirst(cell);
		bool guarded =
			member->index->refuse_direct_writes && !partition->prepared;

		appendStringInfo(&text, " %d %c %d %d " INT64_FORMAT " %s", member->id,
						 member->state, member->index->async, guarded,
						 member->epoch, member->signature);
	}
	return text.data;
}

/*
 * The follower's partition, if its members are still those that were polled
 * for
 */
static GiPartition *
reopen(const GiFollower *follower)
{
	GiPartition *partition;

	AcceptInvalidationMessages();
	partition = gi_follower_open(follower);
	return partition != NULL && strcmp(gi_fingerprint(partition),
									   follower->fingerprint) == 0 ?
			   partition :
			   NULL;
}

bool
gi_follower_hold(const GiFollower *follower)
{
	return gi_capture_try_lock(follower->relid) && reopen(follower) != NULL;
}

void
gi_follower_forget_acknowledgement(GiFollower *follower)
{
	if (follower->request.acknowledged == NULL)
		return;
	pfree(follower->request.acknowledged);
	pfree(follower->request.receipt);
	follower->request.acknowledged = follower->request.receipt = NULL;
}

void
gi_follower_set_bookmark(GiFollower *follower, const char *bookmark)
{
	if (follower->request.bookmark != NULL)
		pfree(follower->request.bookmark);
	follower->request.bookmark =
		bookmark ? MemoryContextStrdup(follower->context, bookmark) : NULL;
}

/*
 * Have members reconciled whole, under a new epoch.  Returns false if that has
 * to wait; they are distrusted either way.
 */
static bool
start_over(const GiFollower *follower, List *members, const char *signature,
		   const char *reason)
{
	bool locked = true;
	ListCell *cell;

	foreach (cell, members)
	{
		gi_trust_withdraw(lfirst(cell));
		locked &= gi_member_try_lock(lfirst(cell));
	}
	if (!locked || !gi_follower_hold(follower))
		return false;

	foreach (cell, members)
	{
		const GiMember *member = lfirst(cell);

		ereport(
			LOG,
			(errmsg(
				 "global index \"%s\" will be reconciled with partition \"%s\"",
				 member->index->name, member->partition->name),
			 errdetail_internal("%s", reason)));
		gi_member_update(member, GI_MEMBER_BUILDING, member->epoch + 1,
						 signature);
	}
	gi_worker_wake_at_end();
	return true;
}

static bool
signatures_agree(const GiPage *page)
{
	List *damaged = NIL;
	ListCell *cell;

	foreach (cell, page->members)
		if (page->reply->signature == NULL ||
			strcmp(((GiMember *) lfirst(cell))->signature,
				   page->reply->signature) != 0)
			damaged = lappend(damaged, lfirst(cell));

	if (damaged != NIL)
		start_over(
			page->follower, damaged, NULL,
			_("Its table was truncated, rewritten, altered or restored, or lost its trigger, or its shard was promoted, or crashed with wal_level = logical."));
	return damaged == NIL;
}

/* We count a batch before the shard does, which then still has its records */
static bool
counts_agree(const GiPage *page)
{
	GiFollower *follower = page->follower;
	int64 ours = gi_batches_get(page->partition);
	int64 theirs = page->reply->batches;

	if (theirs == ours ||
		(theirs == ours - 1 && page->reply->last_version > 0 &&
		 follower->confirmed_batches != ours))
	{
		follower->confirmed_batches = theirs;
		return true;
	}

	if (start_over(follower, page->members, page->reply->signature,
				   _("The coordinator or the shard has gone back in time.")))
		gi_batches_set(page->partition, theirs);
	return false;
}

/* If that shows the log to have lacked a column, the pass has proved nothing. */
static void
adjust_capture(void *arg)
{
	Reply *reply = arg;
	const GiPartition *partition = reply->page.partition;
	GiConn *conn = &reply->page.follower->poll->conn;
	const char *signature;

	if (gi_capture_adjust(conn, partition, GI_INSTALL_EXACT) != GI_INSTALLED)
		return;
	signature = gi_log_signature(conn, partition);
	reply->pass_is_over =
		signature != NULL && strcmp(signature, reply->poll.signature) == 0;
}

/* An index was dropped, a change of one rolled back, or a privilege granted */
static void
adjust_if_needed(Reply *reply)
{
	GiPage *page = &reply->page;
	GiFollower *follower = page->follower;
	TimestampTz now = GetCurrentTimestamp();
	ErrorData *error;

	if (page->reply->as_wanted || now < follower->next_adjustment ||
		list_length(page->members) <
			list_length(page->partition->table->indexes) ||
		!gi_follower_hold(follower))
		return;

	error = gi_attempt(adjust_capture, reply);
	if (error == NULL)
		return;
	follower->next_adjustment =
		TimestampTzPlusMilliseconds(now, ADJUSTMENT_INTERVAL);
	if (!gi_is_idle(&follower->poll->conn))
		ReThrowError(error);
	if (gi_show_error(linitial(page->members), error))
		gi_log_error(error,
					 psprintf("update the change log of partition \"%s\"",
							  page->partition->name));
	page->failed = true;
}

static void
handle_page(Reply *reply)
{
	GiPage *page = &reply->page;
	GiFollower *follower = page->follower;
	ListCell *cell;

	foreach (cell, page->members)
	{
		gi_poll_publish(&reply->poll, lfirst(cell));
		gi_trust_note_owned(lfirst(cell), follower->pass.start);
	}

	if (follower->request.after == 0)
	{
		follower->pass.last_version = reply->poll.last_version;
		follower->pass.no_orphans = reply->poll.no_orphans;
	}

	gi_page_apply(page);
	if (page->lost != NIL &&
		!start_over(follower, page->lost, reply->poll.signature,
					_("A change is missing from its log, or cannot be read.")))
		return;

	if (page->may_delete &&
		(page->lost != NIL || gi_follower_hold(follower)) &&
		(reply->acknowledged = gi_page_acknowledge(page)) != NULL)
	{
		gi_batches_set(page->partition, reply->poll.batches + 1);

		/* The commit is flushed before the records are deleted, with others. */
		set_config_option("synchronous_commit", "off", PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
		gi_test_point("worker_before_commit");
	}

	reply->pass_is_over = reply->poll.nrecords == 0 ||
						  page->last_version >= follower->pass.last_version;
	if (page->lost != NIL)
		reply->pass_is_over = false;
	else if (reply->pass_is_over)
		adjust_if_needed(reply);
	if (!reply->pass_is_over)
		reply->progress = GI_MORE_TO_DO;
}

static bool
capture_is_gone(const PGresult *result)
{
	const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	int sqlstate =
		code && strlen(code) == 5 ?
			MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]) :
			0;

	return sqlstate == ERRCODE_UNDEFINED_FUNCTION ||
		   sqlstate == ERRCODE_UNDEFINED_TABLE ||
		   sqlstate == ERRCODE_UNDEFINED_SCHEMA;
}

/* Decide, and change entries and the catalog */
static void
first_step(void *arg)
{
	Reply *reply = arg;
	GiPage *page = &reply->page;
	GiFollower *follower = page->follower;
	GiVerdict verdict;

	if (PQresultStatus(page->result) == PGRES_TUPLES_OK)
		gi_poll_reply(page->result, &follower->request, &reply->poll);
	else if (!capture_is_gone(page->result))
		gi_remote_error(&follower->poll->conn, page->result);
	gi_follower_forget_acknowledgement(follower);

	page->partition = reopen(follower);
	if (page->partition == NULL)
		return;
	page->members = gi_logged_members(page->partition);

	/* An earlier release kept the capture under other names. */
	if (PQresultStatus(page->result) != PGRES_TUPLES_OK &&
		gi_capture_migrate(&follower->poll->conn, page->partition,
						   &reply->poll.standing))
	{
		reply->progress = GI_MORE_TO_DO;
		return;
	}

	verdict = gi_lease_answer(follower, page->partition, &reply->poll);
	if (verdict == GI_VERDICT_AGAIN)
		reply->progress = GI_MORE_TO_DO;
	if (verdict == GI_VERDICT_OURS && page->members != NIL &&
		signatures_agree(page) && counts_agree(page))
		handle_page(reply);
}

/* Tell the readers, now that all of that is committed */
static void
second_step(void *arg)
{
	Reply *reply = arg;
	GiFollower *follower = reply->page.follower;
	const GiPartition *partition = reopen(follower);
	bool clear_errors = follower->shows_error && !reply->page.failed;
	ListCell *cell;

	if (partition == NULL)
		return;

	reply->progress = GI_CAUGHT_UP;
	foreach (cell, gi_logged_members(partition))
	{
		const GiMember *member = lfirst(cell);

		if (list_member_int(follower->pass.held_back, member->id))
		{
			reply->progress = GI_HELD_UP;
			continue;
		}
		if (clear_errors)
			gi_show_error(member, NULL);
		if (member->state != GI_MEMBER_BUILT)
			continue;
		gi_trust_advance(member, follower->pass.start,
						 follower->pass.no_orphans);
		if (gi_trust_begin_pass(member))
			reply->progress = GI_HELD_UP;
	}
	if (reply->progress == GI_CAUGHT_UP)
		follower->shows_error = false;
}

static void
run_step(void (*step)(void *), Reply *reply)
{
	ErrorData *error = gi_transact(step, reply);

	if (error != NULL)
		ReThrowError(error);
}

GiProgress
gi_follower_reply(GiFollower *follower, const PGresult *result)
{
	Reply reply = {.page = {.follower = follower, .result = result},
				   .progress = GI_HELD_UP};

	/* It answers gi_lease_keep(). */
	if (PQnfields(result) == 1)
		return GI_HELD_UP;

	reply.page.reply = &reply.poll;
	run_step(first_step, &reply);
	gi_follower_set_bookmark(follower, reply.poll.bookmark);
	if (reply.acknowledged != NULL)
	{
		follower->request.acknowledged =
			MemoryContextStrdup(follower->context, reply.acknowledged);
		follower->request.receipt =
			MemoryContextStrdup(follower->context, reply.poll.receipt);
		follower->request.batches = reply.poll.batches + 1;
	}

	/* Start from the front again, unless that would get the same page. */
	follower->request.after = reply.progress == GI_MORE_TO_DO &&
									  reply.acknowledged == NULL &&
									  reply.page.lost == NIL ?
								  reply.page.last_version :
								  0;

	if (reply.pass_is_over)
		run_step(second_step, &reply);
	follower->shows_error |= reply.page.failed;
	return reply.progress;
}
