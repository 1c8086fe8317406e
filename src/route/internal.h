/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_ROUTE_INTERNAL_H
#define GI_ROUTE_INTERNAL_H

#include "route/route.h"

/* route.c: the first reason against a partition is the one that is kept */
extern void gi_route_distrust(GiRoute *route, int position, GiDistrust reason);

/* await.c: wait until a condition holds; false after "timeout" milliseconds */
extern bool gi_await_worker(bool (*condition)(const void *, TimestampTz),
							const void *subject, TimestampTz time,
							int64 timeout);

/* staleness.c */
extern void gi_staleness_init(void);
/* May the read believe entries that are behind, within a bound? */
extern bool gi_tolerates_lag(const GiRoute *route);
/* Apply max_staleness and on_stale to the partitions that are still trusted */
extern void gi_judge_staleness(GiRoute *route);

#endif /* GI_ROUTE_INTERNAL_H */
