/*
 * check.c
 *	  Whether a read or a claim may rely on a member's entries.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"

#include "trust/slot.h"

TimestampTz
gi_trust_horizon(void)
{
	TimestampTz start = GetCurrentTransactionStartTimestamp();

	/* If the system's clock was set back, the start cannot be placed. */
	return gi_xact.snapshot_imported || GetCurrentTimestamp() < start ?
			   DT_NOBEGIN :
			   start;
}

static int
compare_hashes(const void *a, const void *b)
{
	uint32 x = *(const uint32 *) a;
	uint32 y = *(const uint32 *) b;

	return (x > y) - (x < y);
}

void
gi_key_set_sort(GiKeySet *keys)
{
	if (keys->nwhole > 1)
		qsort(keys->whole, keys->nwhole, sizeof(uint32), compare_hashes);
	if (keys->nleading > 1)
		qsort(keys->leading, keys->nleading, sizeof(uint32), compare_hashes);
}

static bool
contains(const uint32 *hashes, int n, uint32 hash)
{
	return n > 0 &&
		   bsearch(&hash, hashes, n, sizeof(uint32), compare_hashes) != NULL;
}

/* Was one of the keys in this doubt at some moment since then? */
static bool
concerns(const GiDoubt *doubt, const GiKeySet *keys, TimestampTz since)
{
	if (doubt->state == GI_DOUBT_RESOLVED && doubt->time < since)
		return false;
	return keys->everything || doubt->any_key ||
		   contains(keys->whole, keys->nwhole, doubt->whole) ||
		   contains(keys->leading, keys->nleading, doubt->leading);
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
	if (slot == NULL)
		return RecoveryInProgress() ? GI_DISTRUST_STANDBY :
									  GI_DISTRUST_CATCHING_UP;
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
	GiDistrust verdict;

	if (!needs_slot(member, since))
		return check_state(member);

	slot = gi_slot_lock_to_read(member);
	verdict = check_slot(slot, member, since);
	if (verdict == GI_TRUSTED && slot->forgotten >= since)
		verdict = GI_DISTRUST_DOUBT;
	for (int i = 0; i < GI_NUM_DOUBTS && verdict == GI_TRUSTED; i++)
		if (concerns(&slot->doubts[i], keys, since))
			verdict = GI_DISTRUST_DOUBT;
	LWLockRelease(gi_slots_lock);
	return verdict;
}

/* Also lists the writers that are committing one of the keys */
static GiDistrust
check_failures(const GiMember *member, const GiKeySet *keys, TimestampTz since,
			   TransactionId *committing, int *ncommitting)
{
	const GiSlot *slot;
	GiDistrust verdict;

	slot = gi_slot_lock_to_read(member);
	verdict = check_slot(slot, member, since);
	if (verdict == GI_TRUSTED && slot->forgotten_failure >= since)
		verdict = GI_DISTRUST_DOUBT;
	for (int i = 0; slot != NULL && i < GI_NUM_DOUBTS; i++)
	{
		const GiDoubt *doubt = &slot->doubts[i];

		if (!concerns(doubt, keys, since))
			continue;
		if (doubt->failed && verdict == GI_TRUSTED)
			verdict = GI_DISTRUST_DOUBT;
		if (doubt->state == GI_DOUBT_COMMITTING)
			committing[(*ncommitting)++] = doubt->xid;
	}
	LWLockRelease(gi_slots_lock);
	return verdict;
}

GiDistrust
gi_trust_check_claim(const GiMember *member, const GiKeySet *keys,
					 TimestampTz since, int timeout)
{
	TransactionId committing[GI_NUM_DOUBTS];
	int ncommitting = 0;
	GiDistrust verdict =
		needs_slot(member, since) ?
			check_failures(member, keys, since, committing, &ncommitting) :
			check_state(member);

	/* Where there is distrust, nothing tells which keys are being committed. */
	if (ncommitting > 0 || verdict != GI_TRUSTED)
		gi_doubt_await_commits(member, timeout);

	/* A transaction ends a moment before it gets to say that it failed. */
	for (int i = 0; i < ncommitting && verdict == GI_TRUSTED; i++)
		if (!TransactionIdIsInProgress(committing[i]) &&
			!TransactionIdDidCommit(committing[i]))
			verdict = GI_DISTRUST_DOUBT;
	return verdict;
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
