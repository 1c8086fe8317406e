/*
 * rest.c
 *	  Letting idle followers rest, while one glance watches over all of them.
 *
 * A poll costs each partition its share of a processor even if nothing
 * happens.  So the followers of one connection whose logs were empty are
 * looked at together, by a statement that only says which have news.  Those
 * are polled.
 *
 * News is a new record, or a change of the glance's digest.  A digest stands
 * for a poll's answer once the two have come in turn, and the same, twice.
 * Once is not enough: a role that is granted just after the glance, and
 * revoked before the next, is seen by the poll alone.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "worker/internal.h"

/* With fewer followers on a connection, a glance costs more than their polls */
#define MIN_FOLLOWERS 4

/* A glance locks three sequences for each capture, so it has a limit */
#define MAX_CAPTURES 128

#define CONFIRMATIONS 2

/* A follower that rests is still polled after one to two times so many ms */
#define MAX_REST 60000

typedef struct Glance
{
	GiPollConn *poll;
	const PGresult *result;
} Glance;

void
gi_rest_note_poll(GiFollower *follower, const PGresult *result,
				  GiProgress progress)
{
	GiRest *rest = &follower->rest;
	GiPollReply reply;
	uint64 facts;

	if (progress != GI_CAUGHT_UP)
	{
		*rest = (GiRest){0};
		return;
	}

	gi_poll_reply(result, &(GiPollRequest){0}, &reply);
	facts = hash_bytes_extended((const unsigned char *) reply.grants,
								(int) strlen(reply.grants), reply.defers);
	if (facts != rest->facts)
		rest->confirmations = 0;
	if (rest->follows_glance)
		rest->confirmations = Min(rest->confirmations + 1, CONFIRMATIONS);
	rest->follows_glance = rest->seen.quiet = false;
	rest->facts = facts;
	rest->until = reply.last_version == 0 && reply.as_wanted ?
					  follower->began + MAX_REST +
						  murmurhash32(follower->relid) % MAX_REST :
					  0;
}

bool
gi_rests(const GiFollower *follower)
{
	return follower->poll->nusers >= MIN_FOLLOWERS &&
		   follower->rest.until > gi_uptime() &&
		   follower->request.bookmark != NULL &&
		   follower->request.acknowledged == NULL &&
		   gi_lease_is_quiet(follower);
}

/* The follower's partition, unless there is news on the coordinator's side */
static const GiPartition *
open_if_quiet(const GiFollower *follower)
{
	const GiPartition *partition = gi_follower_open(follower);
	ListCell *cell;

	if (partition == NULL ||
		strcmp(gi_fingerprint(partition), follower->fingerprint) != 0 ||
		gi_poll_question(partition) != follower->question)
		return NULL;

	foreach (cell, gi_logged_members(partition))
	{
		const GiMember *member = lfirst(cell);

		if (member->state == GI_MEMBER_BUILT &&
			(gi_trust_begin_pass(member) || gi_trust_outstanding(member) > 0))
			return NULL;
	}
	return partition;
}

void
gi_glance_send(GiPollConn *poll)
{
	GiUptime now = gi_uptime();
	TimestampTz start = gi_clock();
	List *captures = NIL;
	ListCell *cell;

	foreach (cell, gi_followers())
	{
		GiFollower *follower = lfirst(cell);
		GiRest *rest = &follower->rest;
		GiGlanceItem *item;

		if (follower->poll != poll)
			continue;
		rest->position = 0;
		if (follower->due > now || !gi_rests(follower) ||
			list_length(captures) == MAX_CAPTURES)
			continue;

		item = palloc(sizeof(GiGlanceItem));
		*item = (GiGlanceItem){
			open_if_quiet(follower), follower->request.bookmark,
			rest->confirmations == CONFIRMATIONS ? &rest->seen : NULL};
		if (item->partition == NULL)
		{
			rest->until = 0;
			continue;
		}
		captures = lappend(captures, item);
		rest->position = list_length(captures);
		follower->began = now;
		follower->pass.start = start;
		follower->due = GI_NEVER;
	}
	if (captures != NIL)
		gi_poll_glance(poll, poll, captures);
}

/* Returns whether the follower goes on resting */
static bool
apply_glance(GiFollower *follower, const PGresult *result)
{
	GiRest *rest = &follower->rest;
	GiGlanceVerdict seen = gi_glance_verdict(result, rest->position - 1);
	const GiPartition *partition = seen.quiet ? open_if_quiet(follower) : NULL;
	ListCell *cell;

	if (seen.digest != rest->seen.digest)
		rest->confirmations = 0;
	rest->seen = seen;
	rest->follows_glance = true;
	if (partition == NULL)
		return false;

	foreach (cell, gi_logged_members(partition))
		if (((GiMember *) lfirst(cell))->state == GI_MEMBER_BUILT)
			gi_trust_advance(lfirst(cell), follower->pass.start, false);
	return true;
}

static void
read_glance(void *arg)
{
	const Glance *glance = arg;
	ListCell *cell;

	if (PQresultStatus(glance->result) != PGRES_TUPLES_OK)
		gi_remote_error(&glance->poll->conn, glance->result);

	foreach (cell, gi_followers())
	{
		GiFollower *follower = lfirst(cell);

		if (gi_is_in_glance(follower, glance->poll) &&
			!apply_glance(follower, glance->result))
			follower->rest.until = 0;
	}
}

void
gi_glance_reply(GiPollConn *poll, const PGresult *result)
{
	static int last_failure;
	ErrorData *error = gi_transact(read_glance, &(Glance){poll, result});
	ListCell *cell;

	if (error == NULL)
		return;

	/* Their polls will show whose trouble that was. */
	foreach (cell, gi_followers())
		if (gi_is_in_glance(lfirst(cell), poll))
			((GiFollower *) lfirst(cell))->rest.until = 0;
	gi_log_new_error(error, "look at the idle partitions of a server together",
					 &last_failure);
}
