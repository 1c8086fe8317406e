/*
 * schedule.c
 *	  When each member was last reconciled.
 *
 * Members are noted one by one.  So a restart or a failure in the middle of an
 * index repeats no partition that is done, and passes over none that is not.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "catalog/private.h"
#include "catalog/schedule.h"

enum
{
	SCHEDULE_INDEX,
	SCHEDULE_MEMBER,
	SCHEDULE_RECONCILED
};

/* A time that lies ahead was noted before the clock was set back */
bool
gi_schedule_is_due(const GiIndex *index, TimestampTz last)
{
	TimestampTz now = GetCurrentTimestamp();

	return last > now || (now - last) / 1000 >= index->reconcile_every;
}

/* The result is parallel to index->members */
static TimestampTz *
read_times(const GiIndex *index)
{
	TimestampTz *times =
		palloc0(index->table->npartitions * sizeof(TimestampTz));
	GiRows rows;

	if (!gi_catalog_has(GI_VERSION_1_1))
		return times;

	gi_rows_begin(&rows, GI_REL_SCHEDULE, index->oid, AccessShareLock);
	while (gi_rows_next(&rows))
	{
		const GiMember *member =
			gi_member_get(unconstify(GiIndex *, index),
						  DatumGetInt32(rows.values[SCHEDULE_MEMBER]));

		if (member != NULL && gi_is_attached(member->partition))
			times[member->partition->position] =
				DatumGetTimestampTz(rows.values[SCHEDULE_RECONCILED]);
	}
	gi_rows_end(&rows);
	return times;
}

List *
gi_schedule_due(const GiIndex *index)
{
	TimestampTz *times;
	List *result = NIL;

	if (index->reconcile_every == 0 || !index->valid)
		return NIL;

	times = read_times(index);
	for (int i = 0; i < index->table->npartitions; i++)
	{
		GiScheduled *due;

		if (index->members[i].state != GI_MEMBER_BUILT ||
			(times[i] != 0 && !gi_schedule_is_due(index, times[i])))
			continue;
		due = palloc(sizeof(GiScheduled));
		*due = (GiScheduled){&index->members[i], times[i]};
		result = lappend(result, due);
	}
	return result;
}

/* Also takes the chance to forget the index's former members */
void
gi_schedule_note(Oid indexoid, int32 member, TimestampTz time)
{
	GiIndex *index = gi_index_get(indexoid, true);
	GiRows rows;

	if (index == NULL || !gi_catalog_has(GI_VERSION_1_1))
		return;

	gi_rows_begin(&rows, GI_REL_SCHEDULE, indexoid, RowExclusiveLock);
	while (gi_rows_next(&rows))
	{
		int32 id = DatumGetInt32(rows.values[SCHEDULE_MEMBER]);

		if (id == member || gi_member_get(index, id) == NULL)
			gi_rows_delete(&rows);
	}
	memset(rows.isnull, false, sizeof(rows.isnull));
	rows.values[SCHEDULE_INDEX] = ObjectIdGetDatum(indexoid);
	rows.values[SCHEDULE_MEMBER] = Int32GetDatum(member);
	rows.values[SCHEDULE_RECONCILED] = TimestampTzGetDatum(time);
	gi_rows_insert(&rows);
	gi_rows_end(&rows);
}
