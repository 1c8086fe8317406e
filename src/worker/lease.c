/*
 * lease.c
 *	  Whether this coordinator or one of its twins is to have a table's shards.
 *
 * A table whose shards have two owners is of no use to either.  So we take a
 * free shard only if no twin is known to have one of the others, and if it
 * comes to that all the same, one of the two gives way.  To give way is to stop
 * trusting all of the table's shards, and only then to give up their leases.
 *
 * None of this is needed for right answers.  A shard has one owner, refuses the
 * takes of any other, and shows by its count of batches what an owner missed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/pidfile.h"
#include "utils/timestamp.h"

#include "worker/internal.h"

/* A lease that has not lapsed after this many milliseconds is being renewed */
#define TWIN_PATIENCE (GI_LEASE + 1500)

/* Milliseconds between renewals that do not come with a poll */
#define RENEWAL_INTERVAL 1000

/* Milliseconds for which a free shard waits for the first word of the others */
#define SURVEY_PATIENCE 500

/* Milliseconds for which a silent shard may hold up a shutdown */
#define RELEASE_PATIENCE 1000

/* What the shards of one table say, as far as they can be reached */
typedef struct Survey
{
	bool any_unheard;
	bool any_ours;
	bool any_rival;
	bool must_give_way;
} Survey;

/* OIDs of partitions whose shards will never be ours by a lease */
static List *given_up;

static void
give_up(const GiPartition *partition)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	given_up = list_append_unique_oid(given_up, partition->relid);
	MemoryContextSwitchTo(caller);
}

static bool
has_moved(const GiPartition *partition)
{
	ListCell *cell;

	foreach (cell, partition->table->indexes)
		if (((GiIndex *) lfirst(cell))->members[partition->position].moved)
			return true;
	return false;
}

/* One that waits for a janitor keeps its lease, too. */
bool
gi_is_followed(const GiPartition *partition)
{
	if (!partition->is_foreign || gi_always_passive)
		return false;
	if (gi_logged_members(partition) != NIL ||
		gi_lease_is_to_be_seized(partition))
	{
		given_up = list_delete_oid(given_up, partition->relid);
		return true;
	}
	return !list_member_oid(given_up, partition->relid) &&
		   (gi_capture_is_passive(partition) || !has_moved(partition)) &&
		   gi_lease_was_held(partition);
}

/* The last answer, unless that may be long out of date */
static GiStanding
standing_of(const GiFollower *follower)
{
	return follower->lease.unreachable ? GI_STANDING_UNKNOWN :
										 follower->lease.standing;
}

static bool
is_unheard(const GiFollower *follower)
{
	return follower->lease.standing == GI_STANDING_UNKNOWN &&
		   !follower->lease.unreachable;
}

/*
 * Two twins that share a table have to agree on which gives way.  The one on
 * the later timeline stays, or else the one that has the first partition.
 */
static Survey
survey(Oid root)
{
	Survey result = {0};
	const GiFollower *first = NULL;
	ListCell *cell;

	foreach (cell, gi_followers())
	{
		const GiFollower *follower = lfirst(cell);
		GiStanding standing = standing_of(follower);
		bool forces =
			standing == GI_STANDING_RECALLED || standing == GI_STANDING_FENCED;

		if (follower->root != root)
			continue;
		result.any_unheard |= is_unheard(follower);
		result.any_ours |= standing == GI_STANDING_OURS;
		result.any_rival |= forces || gi_twin_has_lease(standing);
		result.must_give_way |= forces || standing == GI_STANDING_NEWER_TWIN;
		if ((standing == GI_STANDING_OURS || standing == GI_STANDING_TWIN ||
			 is_unheard(follower)) &&
			(first == NULL || follower->relid < first->relid))
			first = follower;
	}
	result.must_give_way |=
		first != NULL && standing_of(first) == GI_STANDING_TWIN;
	return result;
}

static void
suspend(const GiPartition *partition)
{
	ListCell *cell;

	foreach (cell, partition->is_foreign ? gi_logged_members(partition) : NIL)
		gi_trust_suspend(lfirst(cell));
}

static void
give_way(const GiTable *table)
{
	bool is_news = false;
	ListCell *cell;

	foreach (cell, gi_followers())
	{
		GiFollower *follower = lfirst(cell);
		const GiPartition *partition;

		if (follower->root != table->relid || follower->request.rests ||
			(partition = gi_follower_open(follower)) == NULL)
			continue;
		suspend(partition);
		if (follower->lease.standing == GI_STANDING_OURS ||
			follower->lease.standing == GI_STANDING_RECALLED)
			is_news = follower->request.rests = true;
	}
	if (!is_news)
		return;
	ereport(LOG,
			(errmsg("this coordinator gives up the shards of table \"%s\"",
					get_rel_name(table->relid)),
			 errdetail("A copy of it has the better claim to them.")));
	gi_followers_hurry();
}

static void
become_passive(const GiPartition *partition, bool for_good)
{
	if (for_good)
		give_up(partition);
	if (gi_logged_members(partition) == NIL &&
		gi_capture_is_passive(partition) &&
		!gi_lease_is_to_be_seized(partition))
		return;

	ereport(
		LOG,
		(errmsg("global indexes are now passive for partition \"%s\"",
				partition->name),
		 for_good ?
			 errdetail("Another coordinator owns its shard.") :
			 errdetail(
				 "A copy of this coordinator owns its shard, for as long as it renews its lease."),
		 errhint(
			 "To make this coordinator the owner, call global_index.take_over().")));
	gi_lease_lose(partition);
}

/* Whoever has put us out needs the shards that it could not reach, too. */
static void
lose_table(const GiFollower *follower, const GiTable *table)
{
	for (int i = 0; i < table->nkept; i++)
		if (!gi_capture_try_lock(table->partitions[i].relid))
			return;
	if (!gi_follower_hold(follower))
		return;

	table = gi_follower_open(follower)->table;
	for (int i = 0; i < table->nkept; i++)
		if (table->partitions[i].is_foreign)
			become_passive(&table->partitions[i], true);
}

static GiVerdict
inherit(GiFollower *follower, const GiPartition *partition)
{
	if (!gi_follower_hold(follower) ||
		!gi_lease_inherit(&follower->poll->conn, partition))
		return GI_VERDICT_WAIT;

	ereport(
		LOG,
		(errmsg("this coordinator has taken over the shard of partition \"%s\"",
				partition->name),
		 errdetail("Its lease had lapsed, or had been given up.")));
	follower->request.rests = false;
	return GI_VERDICT_AGAIN;
}

/* What a take_over() could not reach waits until we know that it still holds. */
static GiVerdict
finish_take_over(GiFollower *follower, const GiPartition *partition)
{
	Survey others;

	follower->lease = (GiLease){.unreachable = true, .is_passive = true};
	others = survey(follower->root);
	if (!others.any_ours || others.must_give_way ||
		!gi_follower_hold(follower))
		return GI_VERDICT_WAIT;

	gi_lease_seize(&follower->poll->conn, partition);
	follower->request.rests = false;
	return GI_VERDICT_AGAIN;
}

/*
 * We count a batch before the shard does.  A later run than ours shows that
 * this server has been put back to an earlier state of its files.
 */
static bool
confirms_saved_trust(const GiPartition *partition, const GiPollReply *reply)
{
	int64 ahead = gi_batches_get(partition) - reply->batches;

	return reply->signature != NULL &&
		   reply->former_run <= gi_trust_saved_at() &&
		   (ahead == 0 || (ahead == 1 && reply->last_version > 0));
}

static void
note_answer(GiLease *lease, const GiPartition *partition,
			const GiPollReply *reply)
{
	/* What the other shards last said may be out of date, too. */
	if (lease->standing != GI_STANDING_UNKNOWN &&
		lease->standing != reply->standing)
		gi_followers_hurry();
	if (lease->standing == GI_STANDING_UNKNOWN && gi_trust_saved_at() != 0)
		lease->confirms = confirms_saved_trust(partition, reply);

	strlcpy(lease->capture_id, partition->capture_id,
			sizeof(lease->capture_id));
	lease->standing = reply->standing;
	lease->unreachable = false;
	lease->next_renewal = gi_uptime() + RENEWAL_INTERVAL;
	lease->is_passive = gi_capture_is_passive(partition);
	if (reply->standing == GI_STANDING_OURS)
		lease->not_since = 0;
	else if (lease->not_since == 0)
		lease->not_since = gi_uptime();

	lease->told_of_write = lease->knows_of_write && reply->as_wanted;
	lease->knows_of_write = gi_server_has_written();
}

GiVerdict
gi_lease_answer(GiFollower *follower, const GiPartition *partition,
				const GiPollReply *reply)
{
	GiLease *lease = &follower->lease;
	GiUptime now = gi_uptime();
	Survey table;

	if (gi_lease_is_to_be_seized(partition))
		return finish_take_over(follower, partition);

	/* Without a member that relies on it, the capture is a janitor's concern. */
	if (gi_logged_members(partition) == NIL &&
		(reply->standing == GI_STANDING_ALIEN ||
		 (reply->standing == GI_STANDING_OURS && reply->bookmark == NULL)))
	{
		gi_lease_unreachable(follower);
		give_up(partition);
		return GI_VERDICT_WAIT;
	}

	/* It is the answer of a rival's shard that makes us give way. */
	note_answer(lease, partition, reply);
	if (reply->standing == GI_STANDING_OURS)
		return follower->request.rests ? GI_VERDICT_AGAIN : GI_VERDICT_OURS;

	gi_test_point("before_suspension");
	suspend(partition);
	table = survey(follower->root);
	if (table.must_give_way)
		give_way(partition->table);

	if (reply->standing == GI_STANDING_FENCED)
		lose_table(follower, partition->table);
	else if (reply->standing == GI_STANDING_ALIEN ||
			 (table.any_rival && now - lease->not_since > TWIN_PATIENCE))
	{
		if (gi_follower_hold(follower))
			become_passive(partition, reply->standing == GI_STANDING_ALIEN);
	}
	else if (!table.any_rival &&
			 (!table.any_unheard || now - lease->not_since > SURVEY_PATIENCE))
		return inherit(follower, partition);
	return GI_VERDICT_WAIT;
}

void
gi_lease_unreachable(GiFollower *follower)
{
	follower->lease.unreachable = true;
}

/* Or a long DDL command would lose the shards to a copy that is waiting. */
bool
gi_lease_keep(GiFollower *follower)
{
	GiLease *lease = &follower->lease;

	if (lease->standing != GI_STANDING_OURS || follower->request.rests ||
		gi_uptime() < lease->next_renewal || !gi_pollconn_open(follower->poll))
		return false;
	lease->next_renewal = gi_uptime() + RENEWAL_INTERVAL;
	gi_lease_send_renewal(follower->poll, follower, lease->capture_id);
	return true;
}

bool
gi_lease_is_quiet(const GiFollower *follower)
{
	return standing_of(follower) == GI_STANDING_OURS &&
		   !follower->request.rests &&
		   (follower->lease.told_of_write || !gi_server_has_written());
}

bool
gi_leases_unsure(void)
{
	bool any_ours = false;
	bool any_open = false;
	ListCell *cell;

	foreach (cell, gi_followers())
	{
		const GiFollower *follower = lfirst(cell);
		GiStanding standing = standing_of(follower);

		if (follower->lease.is_passive)
			continue;
		if (gi_twin_has_lease(standing))
			return true;
		any_ours |= standing == GI_STANDING_OURS;
		any_open |= !follower->lease.unreachable;
	}
	return gi_always_passive || (any_open && !any_ours);
}

/*
 * A prepared transaction can be what keeps us from taking a free shard, so
 * that counts even if the attempt has failed.
 */
bool
gi_leases_won(void)
{
	bool any_ours = false;
	bool any_free = false;
	bool any_twin = false;
	ListCell *cell;

	foreach (cell, gi_followers())
	{
		const GiFollower *follower = lfirst(cell);
		GiStanding last = follower->lease.standing;

		if (last == GI_STANDING_OURS)
			any_ours = true;
		else if (last == GI_STANDING_FREE || last == GI_STANDING_RESTING)
			any_free = true;
		else if (follower->lease.unreachable)
			continue;
		else if (!follower->lease.is_passive)
			return false;
		else
			any_twin = true;
	}
	return any_ours || (any_free && !any_twin);
}

bool
gi_leases_held(const GiIndex *index)
{
	return gi_trust_owned_since(
		index, TimestampTzPlusMilliseconds(gi_clock(), -GI_LEASE));
}

/* The others have no need of it: their polls make them ready. */
static void
restore_unreachable(void *arg)
{
	ListCell *cell;

	foreach (cell, gi_followers())
	{
		const GiFollower *follower = lfirst(cell);
		const GiPartition *partition = gi_follower_open(follower);
		ListCell *member;

		if (partition == NULL)
			*(bool *) arg = false;
		else if (follower->lease.unreachable)
			foreach (member, gi_logged_members(partition))
				gi_trust_restore(lfirst(member));
	}
}

void
gi_leases_confirm(void)
{
	static bool settled;
	bool any_unheard = false;
	bool any_confirms = false;
	bool any_denies = false;
	ListCell *cell;

	if (settled || gi_trust_saved_at() == 0)
		return;

	foreach (cell, gi_followers())
	{
		const GiFollower *follower = lfirst(cell);

		any_unheard |= is_unheard(follower);
		if (follower->lease.standing == GI_STANDING_UNKNOWN ||
			follower->lease.is_passive)
			continue;
		any_confirms |= follower->lease.confirms;
		any_denies |= !follower->lease.confirms;
	}

	if (!any_denies && (any_unheard || !any_confirms))
		return;
	settled = true;
	if (!any_denies && gi_transact(restore_unreachable, &settled) != NULL)
		settled = false;
	if (settled)
		gi_trust_discard_saved();
}

/*
 * A worker gets the same signal whether it alone is to stop, or the server.
 * But the postmaster has put its status into its lock file by then.
 */
static bool
server_is_stopping(void)
{
	FILE *file = AllocateFile("postmaster.pid", "r");
	char line[MAXPGPATH];
	int nlines = 0;

	if (file == NULL)
		return false;
	while (nlines < LOCK_FILE_LINE_PM_STATUS &&
		   fgets(line, sizeof(line), file) != NULL)
		nlines++;
	FreeFile(file);
	return nlines == LOCK_FILE_LINE_PM_STATUS &&
		   strncmp(line, PM_STATUS_STOPPING, strlen(PM_STATUS_STOPPING)) == 0;
}

/* Adds to the connection's call, or makes one */
static List *
add_release(List *calls, GiConn *conn, const GiFollower *follower)
{
	char *sql = gi_lease_release_sql(follower->lease.capture_id);
	GiFinishCall *call;
	ListCell *cell;

	foreach (cell, calls)
	{
		call = lfirst(cell);
		if (call->conn != conn)
			continue;
		call->sql = psprintf("%s %s", call->sql, sql);
		return calls;
	}
	call = palloc(sizeof(GiFinishCall));
	*call = (GiFinishCall){conn, sql};
	return lappend(calls, call);
}

/* A poll that is under way cannot be waited for: its shard may be frozen. */
static void
release_over_new_connections(List *followers)
{
	List *calls = NIL;
	ListCell *cell;

	foreach (cell, followers)
	{
		GiFollower *follower = lfirst(cell);
		GiConn *busy = &follower->poll->conn;

		gi_disconnect(busy);
		calls = add_release(
			calls, gi_connect(busy->serverid, busy->roleid, GI_CHANNEL_SHARD),
			follower);
	}
	(void) gi_remote_finish(calls);
}

/* Any error now ends the process, so what cannot raise one comes first. */
static void
release_all(void *arg)
{
	List *calls = NIL;
	List *busy = NIL;
	ListCell *cell;

	foreach (cell, gi_followers())
	{
		GiFollower *follower = lfirst(cell);

		if (standing_of(follower) != GI_STANDING_OURS)
			continue;
		if (gi_is_idle(&follower->poll->conn))
			calls = add_release(calls, &follower->poll->conn, follower);
		else
			busy = lappend(busy, follower);
	}
	(void) gi_remote_finish(calls);
	release_over_new_connections(busy);
}

void
gi_leases_release(int code, Datum arg)
{
	if (!server_is_stopping())
		return;

	/* Even our own identity may have to be read from the catalog again. */
	AbortOutOfAnyTransaction();
	gi_remote_timeout = RELEASE_PATIENCE;
	(void) gi_transact(release_all, NULL);
}
