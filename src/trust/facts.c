/*
 * facts.c
 *	  What the last poll has told about a member's shard, beside its records.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "trust/slot.h"

void
gi_trust_facts(Oid indexoid, int32 member, GiShardFacts *facts)
{
	GiSlotKey key = {MyDatabaseId, indexoid, member};
	const GiSlot *slot;

	LWLockAcquire(gi_slots_lock, LW_SHARED);
	slot = gi_slot_find(&key);
	*facts = slot != NULL ? slot->facts : (GiShardFacts){0};
	LWLockRelease(gi_slots_lock);
}

GiGrant *
gi_grant_of(GiShardFacts *facts, uint64 tag)
{
	for (int i = 0; i < facts->ngrants; i++)
		if (facts->grants[i].tag == tag)
			return &facts->grants[i];
	return NULL;
}

void
gi_trust_set_facts(const GiMember *member, GiShardFacts *facts)
{
	GiSlot *slot = gi_slot_lock_to_change(member);

	for (int i = 0; slot != NULL && i < facts->ngrants; i++)
	{
		const GiGrant *known = gi_grant_of(&slot->facts, facts->grants[i].tag);

		facts->grants[i].login = known != NULL ? known->login : 0;
	}
	if (slot != NULL && (slot->facts.ngrants != facts->ngrants ||
						 memcmp(slot->facts.grants, facts->grants,
								facts->ngrants * sizeof(GiGrant)) != 0))
		pg_atomic_fetch_add_u64(gi_grant_changes, 1);
	if (slot != NULL)
		slot->facts = *facts;
	LWLockRelease(gi_slots_lock);
}

uint64
gi_trust_grant_changes(void)
{
	return pg_atomic_read_u64(gi_grant_changes);
}

void
gi_trust_note_login(const GiMember *member, uint64 tag, uint64 login)
{
	GiSlot *slot = gi_slot_lock_to_change(member);
	GiGrant *grant = slot != NULL ? gi_grant_of(&slot->facts, tag) : NULL;

	if (grant != NULL)
		grant->login = login;
	LWLockRelease(gi_slots_lock);
}
