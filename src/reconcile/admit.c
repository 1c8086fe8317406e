/*
 * admit.c
 *	  Making the members of a prepared table fit to be attached.
 *
 * That takes what gi_build() would give: entries that lack nothing, a shard
 * that refuses direct writes, and no duplicate.  But here the work depends
 * only on the changes that the worker has yet to apply, and on the collisions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "catalog/packed_key.h"
#include "catalog/preparation.h"
#include "reconcile/internal.h"
#include "trust/trust.h"

/* Rows that are locked are tried this often, once no writer can commit */
#define MAX_ROUNDS 20

/*
 * Apply what waits in the shard's log, as the worker would.  It cannot while
 * this transaction has the table locked, as it does after DETACH.  The records
 * stay, and the worker applies them once more.  Returns whether all were
 * applied.
 */
static bool
catch_up(const GiMember *member, int nrounds)
{
	bool everything;
	List *rows =
		gi_log_pending_rows(gi_member_connect(member), member, &everything);

	for (int round = 0; rows != NIL && round < nrounds; round++)
	{
		List *locked = NIL;

		if (round > 0)
			gi_sleep(GI_RETRY_PAUSE);
		while (rows != NIL)
		{
			int nleft = Max(list_length(rows) - GI_BATCH_ROWS, 0);

			locked = list_concat(
				locked,
				gi_repair_rows(member, NULL, list_copy_tail(rows, nleft)));
			rows = list_truncate(rows, nleft);
		}
		rows = locked;
	}
	return rows == NIL && !everything;
}

/* Raise an error if a row of the member and another row have the key */
static void
refuse_if_duplicated(const GiMember *member, bytea *key)
{
	GiIndex *index = member->index;
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];
	GiCursor *cursor;
	List *entries = NIL;
	GiEntry *ours = NULL;
	GiEntry *entry;
	int nrows = 0;
	ListCell *cell;

	gi_unpack_key(index, key, values, isnull);
	cursor = gi_cursor_open_quietly(
		index, list_make1(gi_key_range(index, values, isnull, index->nkeys)),
		snapshot);
	while ((entry = gi_cursor_next(cursor)) != NULL)
		entries = lappend(entries, gi_entry_copy(index, entry));
	gi_cursor_close(cursor);
	UnregisterSnapshot(snapshot);

	foreach (cell, list_length(entries) > 1 ? entries : NIL)
	{
		entry = lfirst(cell);
		if (!gi_entry_has_row(gi_member_get(index, entry->member), entry))
			continue;
		if (entry->member == member->id)
			ours = entry;
		if (++nrows > 1 && ours != NULL)
			gi_refuse_duplicate(index, ours);
	}
}

/* Returns why that has not ruled them out, or NULL */
static const char *
refuse_duplicates(const GiMember *member)
{
	GiIndex *index = member->index;
	const char *obstacle = NULL;
	ListCell *cell;

	if (!index->unique)
		return NULL;

	foreach (cell, gi_collisions_of(member))
	{
		const GiCollision *collision = lfirst(cell);
		const GiMember *other = gi_member_get(index, collision->other);

		if (other == NULL || !gi_is_attached(other->partition))
			continue;
		if (collision->key != NULL)
			refuse_if_duplicated(member, collision->key);
		else
			obstacle = psprintf(
				_("Too many of its keys may also be in partition \"%s\"."),
				other->partition->name);
	}

	for (int i = 0; obstacle == NULL && i < index->table->npartitions; i++)
		if (!gi_trust_has_all_keys(&index->members[i]))
			obstacle = psprintf(_("Partition \"%s\" is not ready."),
								index->table->partitions[i].name);
	return obstacle;
}

/*
 * Have the shard refuse the direct writes that the indexes refuse, which waits
 * for those under way.  Returns the capture's signature, or NULL.
 */
static char *
close_shard(const GiPartition *partition)
{
	GiPartition attached = *partition;
	char *signature;

	attached.prepared = false;
	(void) gi_capture_install(gi_connect_owner(partition), &attached,
							  GI_INSTALL_EXTEND, &signature);
	return signature;
}

/* What can be told before the shard is closed; returns an obstacle, or NULL */
static const char *
examine(const GiMember *member)
{
	if (!gi_trust_has_all_keys(member))
		return _("The preparation is not ready.");
	if (member->partition->is_foreign)
	{
		if (gi_writers_of(member->partition) != NIL)
			return _("This transaction has written to the table.");
		(void) catch_up(member, 1);
	}
	return refuse_duplicates(member);
}

/* And afterwards */
static const char *
examine_again(const GiMember *member, const char *signature)
{
	if (signature == NULL || strcmp(signature, member->signature) != 0)
		return _("Its table on the shard has been truncated or altered.");
	if (!catch_up(member, MAX_ROUNDS))
		return _("Its latest changes are too many, or their rows are locked.");
	return refuse_duplicates(member);
}

static bool
passes(const GiMember *member, const char *obstacle)
{
	if (obstacle != NULL)
		ereport(
			NOTICE,
			(errmsg(
				 "global index \"%s\" has to read \"%s\", although that was prepared",
				 member->index->name, member->partition->name),
			 errdetail_internal("%s", obstacle)));
	return obstacle == NULL;
}

/*
 * Duplicates are looked for before the shard is closed too, so that an ATTACH
 * that is refused does not get in the way of those who write there.
 */
List *
gi_admit(const GiPartition *partition)
{
	List *members = NIL;
	List *admitted = NIL;
	GiSavedRole saved;
	char *signature = NULL;
	ListCell *cell;

	Assert(partition->prepared && gi_is_attached(partition));
	gi_become_owner(partition->table, &saved);
	foreach (cell, partition->table->indexes)
	{
		GiMember *member =
			&((GiIndex *) lfirst(cell))->members[partition->position];

		if (passes(member, examine(member)))
			members = lappend(members, member);
	}

	gi_test_point("admit_examined");
	if (members != NIL && partition->is_foreign)
		signature = close_shard(partition);
	foreach (cell, members)
	{
		const GiMember *member = lfirst(cell);

		if (partition->is_foreign &&
			!passes(member, examine_again(member, signature)))
			continue;

		/* To an older snapshot, the entries may not match the rows. */
		if (gi_member_update(member, GI_MEMBER_BUILT, member->epoch,
							 member->signature) ||
			passes(member, _("The preparation is not ready.")))
			admitted = lappend_oid(admitted, member->index->oid);
	}
	gi_resign(&saved);
	return admitted;
}
