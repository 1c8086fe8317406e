/*
 * check.c
 *	  Whether a read or a claim may rely on a member's entries.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xlog.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"

#include "trust/slot.h"

void
gi_key_set_sort(GiKeySet *keys)
{
	if (keys->nwhole > 1)
		qsort(keys->whole, keys->nwhole, sizeof(uint32), gi_compare_hashes);
	if (keys->nleading > 1)
		qsort(keys->leading, keys->nleading, sizeof(uint32),
			  gi_compare_hashes);
}

/*
 * The slot's next doubt that has lasted until then or later; NULL at both ends
 */
static const GiDoubt *
next_doubt(const GiSlot *slot, const GiDoubt *doubt, TimestampTz since)
{
	dlist_node *node = doubt ? doubt->node.next : slot->unresolved.head.next;

	if (node == &slot->unresolved.head)
		node = slot->resolved.head.next;
	if (node == &slot->resolved.head)
		return NULL;
	doubt = dlist_container(GiDoubt, node, node);
	return doubt->state == GI_DOUBT_RESOLVED && doubt->time < since ? NULL :
																	  doubt;
}

/* What the catalog alone has against a member */
static GiDistrust
check_state(const GiMember *member)
{
	if (member->state == GI_MEMBER_BUILT)
		return GI_TRUSTED;
	return member->state == GI_MEMBER_PASSIVE ? GI_DISTRUST_PASSIVE :
												GI_DISTRUST_BUILDING;
}

/* What holds for all keys alike */
static GiDistrust
check_slot(const GiSlot *slot, const GiMember *member, TimestampTz since)
{
	if (RecoveryInProgress())
		return GI_DISTRUST_STANDBY;
	if (slot == NULL)
		return GI_DISTRUST_CATCHING_UP;
	if (slot->suspended)
		return GI_DISTRUST_PASSIVE;
	if (slot->stage != gi_stage_of(member) || slot->ready_since == DT_NOEND)
		return GI_DISTRUST_CATCHING_UP;
	if (slot->ready_since >= since)
		return GI_DISTRUST_SNAPSHOT;
	if (slot->nunlisted > 0 || slot->unlisted_failure != 0)
		return GI_DISTRUST_DOUBT;
	return GI_TRUSTED;
}

static bool
needs_slot(const GiMember *member, TimestampTz since)
{
	return member->state == GI_MEMBER_BUILT && member->partition->is_foreign &&
		   !gi_slot_is_quiet(member, since);
}

GiDistrust
gi_trust_check(const GiMember *member, const GiKeySet *keys, TimestampTz since)
{
	const GiSlot *slot;
	const GiDoubt *doubt = NULL;
	GiBoxes boxes = {0};
	GiDistrust verdict;

	if (!needs_slot(member, since))
		return check_state(member);

	slot = gi_slot_lock_to_read(member);
	verdict = check_slot(slot, member, since);
	if (verdict == GI_TRUSTED && slot->forgotten >= since)
		verdict = GI_DISTRUST_DOUBT;
	while (verdict == GI_TRUSTED &&
		   (doubt = next_doubt(slot, doubt, since)) != NULL)
		if (gi_digest_may_have(gi_doubt_keys(doubt), keys) &&
			!gi_boxes_copy(&boxes, gi_doubt_keys(doubt), keys))
			verdict = GI_DISTRUST_DOUBT;
	LWLockRelease(gi_slots_lock);

	if (boxes.count == 0)
		return verdict;
	if (verdict == GI_TRUSTED && gi_boxes_meet(&boxes, member->index, keys))
		verdict = GI_DISTRUST_DOUBT;
	pfree(boxes.bytes.data);
	return verdict;
}

/* Also lists the writers that are committing one of the keys */
static GiDistrust
check_failures(const GiMember *member, const GiKeySet *keys, TimestampTz since,
			   List **committing)
{
	const GiSlot *slot;
	const GiDoubt *doubt = NULL;
	GiDistrust verdict;

	slot = gi_slot_lock_to_read(member);
	verdict = check_slot(slot, member, since);
	if (verdict == GI_TRUSTED && slot->forgotten_failure >= since)
		verdict = GI_DISTRUST_DOUBT;
	while (slot != NULL && (doubt = next_doubt(slot, doubt, since)) != NULL)
	{
		if (!gi_digest_may_have(gi_doubt_keys(doubt), keys))
			continue;
		if (doubt->failed && verdict == GI_TRUSTED)
			verdict = GI_DISTRUST_DOUBT;
		if (doubt->state == GI_DOUBT_COMMITTING)
			*committing = lappend_oid(*committing, doubt->xid);
	}
	LWLockRelease(gi_slots_lock);
	return verdict;
}

GiDistrust
gi_trust_check_claim(const GiMember *member, const GiKeySet *keys,
					 TimestampTz since, int timeout)
{
	List *committing = NIL; /* transaction IDs, as OIDs */
	GiDistrust verdict = needs_slot(member, since) ?
							 check_failures(member, keys, since, &committing) :
							 check_state(member);
	ListCell *cell;

	/* Where there is distrust, nothing tells which keys are being committed. */
	if (committing != NIL || verdict != GI_TRUSTED)
		gi_doubt_await_commits(member, timeout);

	/* A transaction ends here before it can say whether all servers agree. */
	foreach (cell, committing)
		if (verdict == GI_TRUSTED &&
			!TransactionIdIsInProgress(lfirst_oid(cell)))
			verdict = GI_DISTRUST_DOUBT;
	list_free(committing);
	return verdict;
}

bool
gi_trust_has_all_keys(const GiMember *member)
{
	const GiKeySet all_keys = {.everything = true};

	return gi_trust_check_claim(member, &all_keys, gi_clock(), 0) ==
		   GI_TRUSTED;
}

const char *
gi_distrust_name(GiDistrust reason)
{
	static const char *const names[] = {
		[GI_TRUSTED] = "trusted",
		[GI_DISTRUST_BUILDING] = "building",
		[GI_DISTRUST_CATCHING_UP] = "catching up",
		[GI_DISTRUST_PASSIVE] = "passive",
		[GI_DISTRUST_STANDBY] = "standby",
		[GI_DISTRUST_SNAPSHOT] = "old snapshot",
		[GI_DISTRUST_DOUBT] = "key in doubt",
		[GI_DISTRUST_OWN_WRITE] = "own write",
		[GI_DISTRUST_STALE] = "stale",
		[GI_DISTRUST_INDEX_SERVER] = "index server unavailable",
	};

	return names[reason];
}
