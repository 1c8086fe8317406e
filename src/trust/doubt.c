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

#include "store/store.h"
#include "trust/slot.h"

/* What this transaction did to one member */
typedef struct Changes
{
	GiSlotKey key;
	bool is_awaited; /* by gi_doubt_await_commits() */
	GiDraft draft;
	bool unapplied;
	int64 ntaken;

	/* As they are published */
	GiDigest *digest; /* NULL if no key has changed */
	GiSlot *slot;
	GiDoubt *doubt; /* NULL if the digest found no room */
} Changes;

/*
 * A writer that is committing still holds its entries, so a rival's claim waits
 * for it.  But an index server lets go as soon as it loses the connection.
 */
static bool
can_lose_claims(const GiIndex *index)
{
	return index->unique && gi_store_commits_apart(index);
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
	MemoryContext caller;
	Changes *changes;

	/* A local row commits together with its entry. */
	if (!member->partition->is_foreign || member->id == 0)
		return;

	changes = changes_of(member);
	(void) GetTopTransactionId();
	changes->draft.any_key |= entry == NULL;
	if (changes->draft.any_key)
		return;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	gi_draft_add(&changes->draft, member->index, entry);
	MemoryContextSwitchTo(caller);
}

void
gi_doubt_unapplied(const GiMember *member)
{
	gi_doubt_add(member, NULL);
	if (member->id != 0)
		changes_of(member)->unapplied = true;
}

void
gi_doubt_note_taken(const GiMember *member, int64 nrecords)
{
	if (member->id != 0 && nrecords > 0)
		changes_of(member)->ntaken += nrecords;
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
	if (changes->digest == NULL)
		return;
	changes->doubt = gi_pool_add(slot, changes->digest);
	if (changes->doubt != NULL)
		changes->doubt->xid = GetTopTransactionIdIfAny();
	else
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
	{
		Changes *changes = lfirst(cell);

		changes->digest = gi_draft_finish(&changes->draft);
		lock_for_commit(changes);
	}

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
conclude(const Changes *changes, bool committed, TimestampTz now)
{
	GiSlot *slot = changes->slot;
	bool failed = !committed || changes->unapplied;
	GiDoubt *doubt = changes->doubt;

	if (slot == NULL)
	{
		--*gi_slotless_committers;
		return;
	}

	if (doubt != NULL && !failed)
		gi_pool_resolve(doubt, now);
	else if (doubt != NULL)
	{
		doubt->state = GI_DOUBT_FAILED;
		doubt->failed = true;
		doubt->time = now;
		slot->nfailed++;
	}
	else if (changes->digest != NULL)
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
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &slot->unresolved)
	{
		GiDoubt *doubt = dlist_container(GiDoubt, node, iter.cur);

		if (doubt->state == GI_DOUBT_FAILED && doubt->time < as_of)
		{
			gi_pool_resolve(doubt, now);
			slot->nfailed--;
		}
	}

	if (slot->unlisted_failure != 0 && slot->unlisted_failure < as_of)
	{
		slot->unlisted_failure = 0;
		slot->last_resolved = slot->forgotten = slot->forgotten_failure = now;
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
