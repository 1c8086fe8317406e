/*
 * progress.c
 *	  How far a member has got: its readiness, watermarks, backlog and error.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "mb/pg_wchar.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "trust/slot.h"
#include "trust/standby.h"

static bool
is_ready(const GiSlot *slot, const GiMember *member)
{
	return slot != NULL && slot->stage == gi_stage_of(member) &&
		   slot->ready_since != DT_NOEND;
}

/* Only a pass over the log that starts after this makes it ready again */
static void
withdraw(GiSlot *slot)
{
	slot->ready_since = DT_NOEND;
	slot->withdrawn_at = gi_clock();
	slot->suspended = slot->was_ready = false;
	gi_slot_changed(slot);
	pg_write_barrier();
}

static void
begin_stage(GiSlot *slot, const GiMember *member)
{
	withdraw(slot);
	if (slot->stage / 2 != member->epoch)
	{
		slot->nwatermarks = 0;
		slot->outstanding = Min(slot->outstanding, 0);
	}
	slot->stage = gi_stage_of(member);
}

static void
add_watermark(GiSlot *slot, TimestampTz as_of)
{
	GiWatermark *newest = gi_newest_watermark(slot);

	if (slot->nwatermarks > 0 && newest->xid == slot->applier)
		newest->as_of = Max(newest->as_of, as_of);
	else
		slot->watermarks[slot->nwatermarks++ % GI_NUM_WATERMARKS] =
			(GiWatermark){as_of, gi_clock(), slot->applier};
}

/* Readers check for themselves that their snapshot sees the build */
void
gi_trust_vouch(const GiMember *member, TimestampTz as_of)
{
	GiSlot *slot = gi_slot_lock_to_change(member);

	if (slot != NULL)
	{
		begin_stage(slot, member);
		add_watermark(slot, as_of);
		slot->ready_since = as_of;
		gi_slot_changed(slot);
	}
	LWLockRelease(gi_slots_lock);
}

void
gi_trust_restore(const GiMember *member)
{
	GiSlot *slot = gi_slot_lock_to_change(member);

	if (slot != NULL && slot->was_ready && slot->ready_since == DT_NOEND &&
		slot->stage == gi_stage_of(member))
	{
		slot->ready_since = gi_clock();
		gi_slot_changed(slot);
	}
	LWLockRelease(gi_slots_lock);
}

static void
withdraw_member(const GiMember *member, bool suspend)
{
	GiSlot *slot;

	if (!member->partition->is_foreign)
		return;

	slot = gi_slot_lock_to_change(member);
	if (slot != NULL)
	{
		withdraw(slot);
		slot->suspended = suspend;
		if (suspend)
			slot->last_owned = 0;
	}
	LWLockRelease(gi_slots_lock);
}

void
gi_trust_withdraw(const GiMember *member)
{
	withdraw_member(member, false);
}

void
gi_trust_suspend(const GiMember *member)
{
	withdraw_member(member, true);
}

bool
gi_trust_begin_pass(const GiMember *member)
{
	GiSlot *slot = gi_slot_lock_to_change(member);
	bool unsettled = false;

	if (slot != NULL)
	{
		if (slot->stage != gi_stage_of(member))
			begin_stage(slot, member);
		unsettled = slot->ready_since == DT_NOEND || slot->nfailed > 0 ||
					slot->unlisted_failure != 0;
	}
	LWLockRelease(gi_slots_lock);
	return unsettled;
}

void
gi_trust_note_apply(const GiMember *member)
{
	TransactionId xid = GetTopTransactionId();
	GiSlot *slot = gi_slot_lock_to_change(member);

	if (slot != NULL)
		slot->applier = xid;
	LWLockRelease(gi_slots_lock);
}

void
gi_trust_advance(const GiMember *member, TimestampTz as_of, bool settled)
{
	GiSlot *slot = gi_slot_lock_to_change(member);

	if (slot != NULL && slot->stage == gi_stage_of(member) &&
		as_of > slot->withdrawn_at)
	{
		slot->suspended = false;
		slot->last_owned = as_of;
		if (settled)
			gi_doubt_settle(slot, as_of);
		if (settled && slot->ready_since == DT_NOEND)
			slot->ready_since = gi_clock();
		if (slot->ready_since != DT_NOEND)
			add_watermark(slot, as_of);
		gi_slot_changed(slot);
	}
	LWLockRelease(gi_slots_lock);
}

static TimestampTz
visible_watermark(const GiSlot *slot, const GiMember *member,
				  Snapshot snapshot)
{
	if (slot == NULL || slot->stage / 2 != member->epoch)
		return DT_NOBEGIN;

	for (uint64 age = 1; age <= Min(slot->nwatermarks, GI_NUM_WATERMARKS);
		 age++)
	{
		const GiWatermark *mark =
			&slot->watermarks[(slot->nwatermarks - age) % GI_NUM_WATERMARKS];

		/*
		 * An ID that is old enough to have wrapped around passes the last
		 * test.
		 */
		if (snapshot == NULL || !XidInMVCCSnapshot(mark->xid, snapshot) ||
			mark->recorded < gi_trust_horizon())
			return mark->as_of;
	}
	return DT_NOBEGIN;
}

TimestampTz
gi_trust_watermark(const GiMember *member, Snapshot snapshot)
{
	TimestampTz watermark =
		visible_watermark(gi_slot_lock_to_read(member), member, snapshot);

	LWLockRelease(gi_slots_lock);
	return watermark;
}

static bool
is_passive(const GiSlot *slot, const GiMember *member)
{
	return member->state == GI_MEMBER_PASSIVE ||
		   (slot != NULL && slot->suspended);
}

static const char *
state_name(const GiSlot *slot, const GiMember *member)
{
	if (is_passive(slot, member))
		return "passive";
	if (member->state == GI_MEMBER_BUILDING)
		return "building";
	return !member->partition->is_foreign || is_ready(slot, member) ?
			   "ready" :
			   "catching_up";
}

void
gi_trust_status(const GiMember *member, Snapshot snapshot, GiStatus *status)
{
	const GiSlot *slot = gi_slot_lock_to_read(member);

	*status =
		(GiStatus){.state = state_name(slot, member), .watermark = DT_NOBEGIN};
	if (member->state == GI_MEMBER_BUILT && member->partition->is_foreign)
		status->watermark = visible_watermark(slot, member, snapshot);
	else if (member->state == GI_MEMBER_BUILT)
		status->watermark = snapshot != NULL && IsolationUsesXactSnapshot() ?
								gi_trust_horizon() :
								gi_clock();

	if (slot != NULL)
	{
		status->backlog = slot->backlog;
		if (slot->last_error[0] != '\0')
			status->last_error = pstrdup(slot->last_error);
	}
	else if (member->partition->is_foreign && gi_slots_are_full())
		status->last_error = pstrdup(
			"there is no room for this partition: raise global_index.max_members");
	LWLockRelease(gi_slots_lock);

	if (RecoveryInProgress())
		gi_standby_status(member, snapshot, status);
}

bool
gi_trust_is_passive(const GiIndex *index)
{
	bool passive = index->table->npartitions > 0;

	if (gi_always_passive)
		return true;
	for (int i = 0; passive && i < index->table->npartitions; i++)
	{
		const GiMember *member = &index->members[i];

		passive = is_passive(gi_slot_lock_to_read(member), member);
		LWLockRelease(gi_slots_lock);
	}
	return passive;
}

void
gi_trust_note_owned(const GiMember *member, TimestampTz as_of)
{
	GiSlot *slot = gi_slot_lock_to_change(member);

	if (slot != NULL)
		slot->last_owned = gi_clock();
	if (slot != NULL && slot->suspended && as_of > slot->withdrawn_at)
	{
		slot->suspended = false;
		gi_slot_changed(slot);
	}
	LWLockRelease(gi_slots_lock);
}

bool
gi_trust_owned_since(const GiIndex *index, TimestampTz since)
{
	bool owned = false;

	for (int i = 0; !owned && i < index->table->npartitions; i++)
	{
		const GiSlot *slot = gi_slot_lock_to_read(&index->members[i]);

		owned = slot != NULL && slot->last_owned >= since &&
				!is_passive(slot, &index->members[i]);
		LWLockRelease(gi_slots_lock);
	}
	return owned;
}

int64
gi_trust_outstanding(const GiMember *member)
{
	GiSlot *slot = gi_slot_lock_to_change(member);
	int64 outstanding = 0;

	/* Writers count too few if in doubt, and only after their commit. */
	if (slot != NULL && slot->outstanding < 0 && slot->ncommitters == 0)
		slot->outstanding = 0;
	if (slot != NULL)
		outstanding = slot->outstanding;
	LWLockRelease(gi_slots_lock);
	return outstanding;
}

void
gi_trust_acknowledge(const GiMember *member, int64 nrecords)
{
	GiSlot *slot = gi_slot_lock_to_change(member);

	if (slot != NULL)
		slot->outstanding -= nrecords;
	LWLockRelease(gi_slots_lock);
}

int64
gi_trust_backlog(const GiMember *member)
{
	const GiSlot *slot = gi_slot_lock_to_read(member);
	int64 backlog = slot != NULL ? slot->backlog : 0;

	LWLockRelease(gi_slots_lock);
	return backlog;
}

void
gi_trust_set_backlog(const GiMember *member, int64 backlog)
{
	GiSlot *slot = gi_slot_lock_to_change(member);

	if (slot != NULL)
		slot->backlog = backlog;
	LWLockRelease(gi_slots_lock);
}

bool
gi_trust_set_error(const GiMember *member, const char *message)
{
	GiSlotKey key = gi_slot_key(member);
	char clipped[GI_ERROR_LENGTH] = "";
	GiSlot *slot;
	bool differs;

	if (message != NULL)
		memcpy(
			clipped, message,
			pg_mbcliplen(message, (int) strlen(message), GI_ERROR_LENGTH - 1));

	LWLockAcquire(gi_slots_lock, LW_EXCLUSIVE);
	slot = message != NULL && member->id != 0 ? gi_slot_enter(&key) :
												gi_slot_find(&key);
	differs = slot != NULL && strcmp(slot->last_error, clipped) != 0;
	if (differs)
		strlcpy(slot->last_error, clipped, GI_ERROR_LENGTH);
	LWLockRelease(gi_slots_lock);
	return differs;
}
