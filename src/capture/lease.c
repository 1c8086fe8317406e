/*
 * lease.c
 *	  Claiming, taking and losing one partition's shard.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "capture/internal.h"
#include "trust/trust.h"
#include "wake/wake.h"

/* In the place of a count of batches, which a passive partition does not need */
#define NEVER_HELD (-1)
#define TO_BE_SEIZED (-2)

static GiMember *
member_of(const ListCell *index, const GiPartition *partition)
{
	return &((GiIndex *) lfirst(index))->members[partition->position];
}

static const char *
json_bool(bool value)
{
	return value ? "true" : "false";
}

char *
gi_lease_claim(const GiPartition *partition, bool rests)
{
	bool waits = gi_capture_is_passive(partition);

	return psprintf(
		"{\"coordinator\": \"%s\", \"owner\": \"%s\", \"system\": \"" UINT64_FORMAT
		"\", \"timeline\": %u, \"started\": " INT64_FORMAT
		", \"has_written\": %s, \"waits\": %s, \"rests\": %s, \"gave_way\": %s}",
		gi_identity()->coordinator, gi_identity()->owner,
		GetSystemIdentifier(),
		RecoveryInProgress() ? 0 : GetWALInsertionTimeLine(), PgStartTime,
		json_bool(gi_server_has_written()), json_bool(waits),
		json_bool(rests || waits), json_bool(rests));
}

void
gi_lease_send_renewal(GiPollConn *poll, void *asker, const char *capture_id)
{
	gi_pollconn_send(
		poll, asker, NULL,
		psprintf("SELECT " GI_CAPTURE_SCHEMA "%s.renew($1::text)", capture_id),
		1, (const char *[]){gi_identity()->owner});
}

char *
gi_lease_release_sql(const char *capture_id)
{
	return psprintf("DO $$BEGIN PERFORM " GI_CAPTURE_SCHEMA
					"%s.release('%s'); END$$;",
					capture_id, gi_identity()->owner);
}

bool
gi_lease_was_held(const GiPartition *partition)
{
	return gi_batches_get(partition) != NEVER_HELD;
}

/* The entries have missed what the shard's other owner did. */
static void
reconcile_later(const GiMember *member, const char *signature)
{
	gi_trust_withdraw(member);
	gi_member_update(member, GI_MEMBER_BUILDING, member->epoch + 1, signature);
	gi_worker_wake_at_end();
}

void
gi_lease_seize(GiConn *conn, const GiPartition *partition)
{
	char *signature = NULL;
	ListCell *cell;

	gi_capture_install(conn, partition, GI_INSTALL_TAKE_OVER, &signature);
	foreach (cell, partition->table->indexes)
	{
		const GiMember *member = member_of(cell, partition);
		GiStatus status;

		gi_trust_status(member, NULL, &status);
		if (strcmp(status.state, "passive") == 0 || member->moved ||
			signature == NULL || member->signature == NULL ||
			strcmp(signature, member->signature) != 0)
			reconcile_later(member, signature);
	}
}

/* One that is not passive is ours, or will be when its lease lapses. */
void
gi_lease_seize_later(const GiPartition *partition)
{
	if (!gi_capture_is_passive(partition))
		return;
	gi_capture_pin(partition->relid);
	gi_batches_set(partition, TO_BE_SEIZED);
}

bool
gi_lease_is_to_be_seized(const GiPartition *partition)
{
	return gi_capture_is_passive(partition) &&
		   gi_batches_get(partition) == TO_BE_SEIZED;
}

/*
 * For the other members, the next poll shows whether they have missed
 * anything.
 */
bool
gi_lease_inherit(GiConn *conn, const GiPartition *partition)
{
	char *signature = NULL;
	ListCell *cell;

	if ((gi_capture_is_passive(partition) ?
			 gi_capture_install(conn, partition, GI_INSTALL_INHERIT,
								&signature) :
			 gi_capture_adjust(conn, partition, GI_INSTALL_INHERIT)) !=
		GI_INSTALLED)
		return false;

	foreach (cell, partition->table->indexes)
	{
		const GiMember *member = member_of(cell, partition);

		gi_trust_note_owned(member, gi_clock());
		if (member->state == GI_MEMBER_PASSIVE)
			reconcile_later(member, signature);
		else
			gi_trust_withdraw(member);
	}
	return true;
}

void
gi_lease_lose(const GiPartition *partition)
{
	ListCell *cell;

	foreach (cell, partition->table->indexes)
	{
		const GiMember *member = member_of(cell, partition);

		if (member->id != 0)
			gi_member_update(member, GI_MEMBER_PASSIVE, member->epoch, NULL);
	}

	/* A take_over() that was left unfinished has been overtaken. */
	if (gi_batches_get(partition) == TO_BE_SEIZED)
		gi_batches_set(partition, 0);
	gi_worker_wake_at_end();
}
