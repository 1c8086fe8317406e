/*
 * standby.c
 *	  Putting watermarks and grants into an index's bulletin, and taking them
 *	  out again on a standby.
 *
 * A bulletin is as small for a thousand partitions as for one.  It has:
 *
 *	watermark	The oldest of those members that keep up.
 *	stragglers	The position and the watermark of each that does not.
 *	members		A hash of the members and epochs that it is about.
 *	superseded	The last watermark that was published for other members.
 *	changed		When a transaction that changed entries last ended.  Each new
 *				value makes a new version of the row, so a snapshot that sees
 *				a watermark also sees all the entries that it stands for.
 *	grants		For each run of partitions that agree, its length and theirs.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "libpq/pqformat.h"
#include "utils/timestamp.h"

#include "catalog/bulletin.h"
#include "trust/slot.h"
#include "trust/standby.h"

/* Bounds, in milliseconds, on how far behind the newest a straggler begins */
#define MIN_SPREAD 100
#define MAX_SPREAD 1000

/* Microseconds for which a backend takes the grants to be as it found them */
#define GRANTS_INTERVAL 100000

static uint64
hash_members(const GiIndex *index)
{
	uint64 hash = 0;

	for (int i = 0; i < index->table->npartitions; i++)
	{
		const GiMember *member = &index->members[i];
		int64 identity[] = {member->id, member->epoch};

		hash = hash_bytes_extended((const unsigned char *) identity,
								   sizeof(identity), hash);
	}
	return hash;
}

/* The bulletin may be NULL */
static TimestampTz *
unpack_watermarks(const GiIndex *index, GiBulletin *bulletin)
{
	TimestampTz *marks =
		palloc(index->table->npartitions * sizeof(TimestampTz));
	bool applies =
		bulletin != NULL && bulletin->members == hash_members(index);

	for (int i = 0; i < index->table->npartitions; i++)
		marks[i] = applies ? bulletin->watermark : DT_NOBEGIN;
	while (applies && bulletin->stragglers.cursor < bulletin->stragglers.len)
	{
		int position = (int) pq_getmsgint(&bulletin->stragglers, 4);

		Assert(position < index->table->npartitions);
		marks[position] = pq_getmsgint64(&bulletin->stragglers);
	}
	return marks;
}

TimestampTz *
gi_standby_watermarks(const GiIndex *index, Snapshot snapshot)
{
	GiBulletin bulletin;

	return unpack_watermarks(
		index,
		gi_bulletin_read(index->oid, snapshot, &bulletin) ? &bulletin : NULL);
}

void
gi_standby_status(const GiMember *member, Snapshot snapshot, GiStatus *status)
{
	TimestampTz *marks = gi_standby_watermarks(member->index, snapshot);

	status->state = "standby";
	status->last_error = NULL;
	if (member->partition->is_foreign && member->state == GI_MEMBER_BUILT)
		status->watermark = marks[member->partition->position];
	pfree(marks);
}

/*
 * The worker passes over the records of a writer that is still committing, as
 * doubt covers those.  A standby has no doubt, so its watermark stops short of
 * such a commit, and of one that has failed and is not yet repaired.
 */
static TimestampTz
doubtless_watermark(const GiSlot *slot, TimestampTz watermark)
{
	dlist_iter iter;

	if (slot->nunlisted > 0 || slot->unlisted_failure != 0)
		return DT_NOBEGIN;
	dlist_foreach (iter, unconstify(dlist_head *, &slot->unresolved))
		watermark =
			Min(watermark, dlist_container(GiDoubt, node, iter.cur)->began);
	return watermark;
}

/* DT_NOBEGIN if there is nothing new to say.  Raises *changed. */
static TimestampTz
present_watermark(const GiMember *member, TimestampTz *changed)
{
	const GiSlot *slot = gi_slot_lock_to_read(member);
	TimestampTz watermark = DT_NOBEGIN;

	if (slot != NULL && slot->stage == gi_stage_of(member) &&
		slot->ready_since != DT_NOEND && slot->nwatermarks > 0 &&
		member->state == GI_MEMBER_BUILT)
	{
		const GiWatermark *newest = gi_newest_watermark(slot);

		watermark = doubtless_watermark(slot, newest->as_of);
		*changed = Max(*changed, Max(newest->recorded, slot->last_resolved));
	}
	LWLockRelease(gi_slots_lock);
	return watermark;
}

static void
pack_watermarks(const GiIndex *index, const TimestampTz *marks,
				GiBulletin *bulletin)
{
	const GiTable *table = index->table;
	int64 spread = index->async ? index->max_staleness / 2 : MAX_SPREAD;
	TimestampTz newest = DT_NOBEGIN;

	spread = Max(Min(spread, MAX_SPREAD), MIN_SPREAD) * 1000;
	for (int i = 0; i < table->npartitions; i++)
		if (table->partitions[i].is_foreign)
			newest = Max(newest, marks[i]);

	bulletin->watermark = newest;
	initStringInfo(&bulletin->stragglers);
	for (int i = 0; i < table->npartitions; i++)
	{
		if (!table->partitions[i].is_foreign)
			continue;
		if (marks[i] + spread >= newest)
			bulletin->watermark = Min(bulletin->watermark, marks[i]);
		else
		{
			pq_sendint32(&bulletin->stragglers, i);
			pq_sendint64(&bulletin->stragglers, marks[i]);
		}
	}
}

static bool
same_grants(const GiShardFacts *a, const GiShardFacts *b)
{
	for (int i = 0; a->ngrants == b->ngrants && i < a->ngrants; i++)
		if (a->grants[i].tag != b->grants[i].tag ||
			a->grants[i].columns != b->grants[i].columns)
			return false;
	return a->ngrants == b->ngrants;
}

static void
pack_run(StringInfo bytes, int length, const GiShardFacts *facts)
{
	pq_sendint32(bytes, length);
	pq_sendint32(bytes, facts->ngrants);
	for (int i = 0; i < facts->ngrants; i++)
	{
		pq_sendint64(bytes, facts->grants[i].tag);
		pq_sendint64(bytes, facts->grants[i].columns);
	}
}

static void
pack_grants(const GiIndex *index, StringInfo bytes)
{
	GiShardFacts run = {0};
	int length = 0;

	initStringInfo(bytes);
	for (int i = 0; i < index->table->npartitions; i++)
	{
		GiShardFacts facts;

		gi_trust_facts(index->oid, index->members[i].id, &facts);
		if (!same_grants(&facts, &run))
		{
			pack_run(bytes, length, &run);
			run = facts;
			length = 0;
		}
		length++;
	}
	pack_run(bytes, length, &run);
}

void
gi_standby_learn_grants(GiIndex *index)
{
	TimestampTz now = gi_clock();
	GiBulletin bulletin;
	StringInfo bytes = &bulletin.grants;

	if (now - index->grants_learned < GRANTS_INTERVAL)
		return;
	index->grants_learned = now;
	if (!gi_bulletin_read(index->oid, NULL, &bulletin) ||
		bulletin.members != hash_members(index))
		return;

	/* No worker frees the slots of members that are gone. */
	if (gi_slots_are_full())
		gi_trust_collect();

	for (int i = 0; i < index->table->npartitions;)
	{
		int end = i + (int) pq_getmsgint(bytes, 4);
		GiShardFacts facts = {.ngrants = (int) pq_getmsgint(bytes, 4)};

		Assert(end <= index->table->npartitions &&
			   facts.ngrants <= GI_MAX_GRANTS);
		for (int g = 0; g < facts.ngrants; g++)
		{
			facts.grants[g].tag = pq_getmsgint64(bytes);
			facts.grants[g].columns = pq_getmsgint64(bytes);
		}
		for (; i < end; i++)
			if (index->table->partitions[i].is_foreign)
				gi_trust_set_facts(&index->members[i], &facts);
	}
}

static TimestampTz
last_for_others(const GiBulletin *bulletin, uint64 members)
{
	return bulletin->members == members ?
			   bulletin->superseded :
			   Max(bulletin->superseded, bulletin->watermark);
}

bool
gi_standby_inform(const GiIndex *index)
{
	GiBulletin last;
	bool has_last = gi_bulletin_read(index->oid, NULL, &last);
	TimestampTz *marks = unpack_watermarks(index, has_last ? &last : NULL);
	TimestampTz now = gi_clock();
	GiBulletin next = {.members = hash_members(index), .changed = DT_NOBEGIN};

	/* What was published stays true, unless the clock has been set back. */
	for (int i = 0; i < index->table->npartitions; i++)
	{
		TimestampTz present =
			present_watermark(&index->members[i], &next.changed);

		if (present > marks[i] || marks[i] > now)
			marks[i] = present;
	}
	pack_watermarks(index, marks, &next);
	pack_grants(index, &next.grants);
	next.superseded =
		has_last ? last_for_others(&last, next.members) : DT_NOBEGIN;
	return gi_bulletin_write(index->oid, &next);
}

/* Twice the grace leaves as much again for the difference between two clocks */
bool
gi_standby_needs_retired(const GiIndex *index)
{
	GiBulletin bulletin;

	return gi_bulletin_read(index->oid, NULL, &bulletin) &&
		   last_for_others(&bulletin, hash_members(index)) >
			   gi_clock() - 2 * GI_STANDBY_GRACE;
}
