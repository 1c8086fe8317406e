/*
 * doubt.c
 *	  Keys in doubt, from the writer's side.
 *
 * From just before the first shard commits until the coordinator has, a shard
 * may hold rows that the entries do not show.  So a writer publishes the keys
 * that it changed for that time.  If it fails, they stay until the worker has
 * repaired the rows.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "trust/slot.h"

/* A transaction that changes more keys of a member puts all of them in doubt */
#define MAX_KEYS (GI_NUM_DOUBTS / 4)

/* What this transaction did to one member */
typedef struct Changes
{
	GiSlotKey key;
	bool is_awaited; /* by gi_doubt_await_commits() */
	int ndoubts;
	GiDoubt doubts[MAX_KEYS];
	int64 ntaken;

	/* Once they are published */
	GiSlot *slot;
	bool listed;
	int16 places[MAX_KEYS];
} Changes;

/*
 * A writer that is committing still holds its entries, so a rival's claim waits
 * for it.  But an index server lets go as soon as it loses the connection.
 */
static bool
can_lose_claims(const GiIndex *index)
{
	return index->unique && index->servers != NIL;
}

static Changes *
changes_of(const GiMember *member)
{
	MemoryContext caller;
	Changes *changes;

	Assert(!gi_xact.doubt_published);
	for (int i = list_length(gi_xact.doubts) - 1; i >= 0; i--)
	{
		changes = list_nth(gi_xact.doubts, i);
		if (changes->key.member == member->id)
			return changes;
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	changes = palloc0(sizeof(Changes));
	changes->key = gi_slot_key(member);
	changes->is_awaited = can_lose_claims(member->index);
	gi_xact.doubts = lappend(gi_xact.doubts, changes);
	MemoryContextSwitchTo(caller);
	return changes;
}

void
gi_doubt_add(const GiMember *member, const GiEntry *entry)
{
	const GiIndex *index = member->index;
	GiDoubt doubt = {.state = GI_DOUBT_COMMITTING};
	Changes *changes;

	/* A local row commits together with its entry. */
	if (!member->partition->is_foreign || member->id == 0)
		return;

	changes = changes_of(member);
	if (changes->doubts[0].any_key)
		return;

	doubt.xid = GetTopTransactionId();
	if (entry == NULL || changes->ndoubts == MAX_KEYS)
	{
		doubt.any_key = true;
		changes->ndoubts = 0;
	}
	else
	{
		gi_hash_key(index, index->nkeys, entry->values, entry->isnull, NULL,
					&doubt.whole);
		gi_hash_key(index, 1, entry->values, entry->isnull, NULL,
					&doubt.leading);
		for (int i = 0; i < changes->ndoubts; i++)
			if (changes->doubts[i].whole == doubt.whole &&
				changes->doubts[i].leading == doubt.leading)
				return;
	}
	changes->doubts[changes->ndoubts++] = doubt;
}

void
gi_doubt_unapplied(const GiMember *member)
{
	gi_doubt_add(member, NULL);
	if (member->id != 0)
		changes_of(member)->doubts[0].failed = true;
}

void
gi_doubt_note_taken(const GiMember *member, int64 nrecords)
{
	if (member->id != 0 && nrecords > 0)
		changes_of(member)->ntaken += nrecords;
}

static void
forget(GiSlot *slot, TimestampTz resolved, bool failed)
{
	slot->forgotten = Max(slot->forgotten, resolved);
	if (failed)
		slot->forgotten_failure = Max(slot->forgotten_failure, resolved);
}

/* Take the place of the next doubt that is resolved; there must be one */
static int16
place_doubt(GiSlot *slot, const GiDoubt *doubt)
{
	int place;

	do
	{
		place = slot->next_doubt;
		slot->next_doubt = (place + 1) % GI_NUM_DOUBTS;
	} while (slot->doubts[place].state != GI_DOUBT_RESOLVED);

	forget(slot, slot->doubts[place].time, slot->doubts[place].failed);
	slot->doubts[place] = *doubt;
	slot->nunresolved++;
	return (int16) place;
}

static void
publish(Changes *changes)
{
	GiSlot *slot = changes->slot;

	if (slot == NULL)
	{
		++*gi_slotless_committers;
		return;
	}

	slot->ncommitters++;
	changes->listed = slot->nunresolved + changes->ndoubts <= GI_NUM_DOUBTS;
	for (int i = 0; changes->listed && i < changes->ndoubts; i++)
		changes->places[i] = place_doubt(slot, &changes->doubts[i]);
	if (!changes->listed)
		slot->nunlisted++;
	gi_slot_changed(slot);
}

/* Unlike the doubt itself, this needs no room in a slot */
static void
lock_for_commit(const Changes *changes)
{
	LOCKTAG tag;

	GI_SET_LOCKTAG(tag, GI_LOCK_COMMIT, changes->key.indexoid,
				   changes->key.member);
	if (changes->is_awaited)
		(void) LockAcquire(&tag, RowExclusiveLock, false, false);
}

static void
explain_wait(void *arg)
{
	const GiMember *member = arg;

	errcontext("while waiting for an entry of global index \"%s\"",
			   member->index->name);
	if (geterrcode() == ERRCODE_LOCK_NOT_AVAILABLE)
		errhint(
			"Another transaction is slow to commit on partition \"%s\". Retry, or raise global_index.claim_timeout.",
			member->partition->name);
}

void
gi_doubt_await_commits(const GiMember *member, int timeout)
{
	ErrorContextCallback callback = {error_context_stack, explain_wait,
									 unconstify(GiMember *, member)};
	LOCKTAG tag;
	int level;

	if (!can_lose_claims(member->index))
		return;

	GI_SET_LOCKTAG(tag, GI_LOCK_COMMIT, member->index->oid, member->id);
	level = gi_limit_waits(timeout);
	error_context_stack = &callback;
	WaitForLockers(tag, ShareLock, false);
	error_context_stack = callback.previous;
	AtEOXact_GUC(true, level);
}

void
gi_doubt_publish(void)
{
	ListCell *cell;

	if (gi_xact.doubts == NIL)
		return;

	gi_test_point("before_doubt");
	foreach (cell, gi_xact.doubts)
		lock_for_commit(lfirst(cell));

	LWLockAcquire(gi_slots_lock, LW_EXCLUSIVE);
	foreach (cell, gi_xact.doubts)
		((Changes *) lfirst(cell))->slot =
			gi_slot_enter(&((Changes *) lfirst(cell))->key);
	foreach (cell, gi_xact.doubts)
		publish(lfirst(cell));
	gi_xact.doubt_published = true;
	LWLockRelease(gi_slots_lock);
	gi_test_point("after_doubt");
}

static void
resolve(GiSlot *slot, GiDoubt *doubt, TimestampTz now)
{
	doubt->state = GI_DOUBT_RESOLVED;
	doubt->time = slot->last_resolved = now;
	slot->nunresolved--;
}

static void
conclude(const Changes *changes, bool committed, TimestampTz now)
{
	GiSlot *slot = changes->slot;
	bool failed = !committed || changes->doubts[0].failed;

	if (slot == NULL)
	{
		--*gi_slotless_committers;
		return;
	}

	for (int i = 0; changes->listed && i < changes->ndoubts; i++)
	{
		GiDoubt *doubt = &slot->doubts[changes->places[i]];

		if (!failed)
		{
			resolve(slot, doubt, now);
			continue;
		}
		doubt->state = GI_DOUBT_FAILED;
		doubt->failed = true;
		doubt->time = now;
		slot->nfailed++;
	}

	if (!changes->listed)
	{
		slot->nunlisted--;
		if (failed)
			slot->unlisted_failure = now;
		else
			slot->forgotten = slot->last_resolved = now;
	}

	if (committed)
		slot->outstanding += changes->ntaken;
	slot->ncommitters--;
	gi_slot_changed(slot);
}

void
gi_doubt_settle(GiSlot *slot, TimestampTz as_of)
{
	TimestampTz now = gi_clock();

	for (int i = 0; i < GI_NUM_DOUBTS && slot->nfailed > 0; i++)
	{
		GiDoubt *doubt = &slot->doubts[i];

		if (doubt->state == GI_DOUBT_FAILED && doubt->time < as_of)
		{
			resolve(slot, doubt, now);
			slot->nfailed--;
		}
	}

	if (slot->unlisted_failure != 0 && slot->unlisted_failure < as_of)
	{
		slot->unlisted_failure = 0;
		slot->last_resolved = now;
		forget(slot, now, true);
	}
}

void
gi_doubt_conclude(bool committed)
{
	TimestampTz now;
	ListCell *cell;

	if (!gi_xact.doubt_published)
		return;
	LWLockAcquire(gi_slots_lock, LW_EXCLUSIVE);
	now = gi_clock();
	foreach (cell, gi_xact.doubts)
		conclude(lfirst(cell), committed, now);
	LWLockRelease(gi_slots_lock);
}

/* Too much doubt is safe, but a count of records has to be a lower bound */
void
gi_doubt_abort_subtransaction(void)
{
	ListCell *cell;

	foreach (cell, gi_xact.doubts)
		((Changes *) lfirst(cell))->ntaken = 0;
}
