/*
 * schedule.h
 *	  When each member was last reconciled, for reconcile_every.
 */
#ifndef GI_SCHEDULE_H
#define GI_SCHEDULE_H

#include "catalog/gi_catalog.h"

typedef struct GiScheduled
{
	const GiMember *member;
	TimestampTz last; /* 0 if nothing is noted, as always in version 1.0 */
} GiScheduled;

/* A GiScheduled for each built member that is due, or has nothing noted */
extern List *gi_schedule_due(const GiIndex *index);
extern bool gi_schedule_is_due(const GiIndex *index, TimestampTz last);
extern void gi_schedule_note(Oid indexoid, int32 member, TimestampTz time);

#endif /* GI_SCHEDULE_H */
