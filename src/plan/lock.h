/*
 * lock.h
 *	  Reading a table with a routed scan although its rows are to be locked.
 */
#ifndef GI_PLAN_LOCK_H
#define GI_PLAN_LOCK_H

#include "plan/read.h"

/* Can exec/lock_rows.c take the locks, if the partitions are hidden? */
extern bool gi_can_lock_hidden(PlannerInfo *root, const RelOptInfo *rel);
/* Once they are hidden, ask the scan for what that node will need */
extern void gi_prepare_locking(PlannerInfo *root, const RelOptInfo *rel,
							   const GiTable *table);
/* Has the query a LIMIT, NOWAIT or SKIP LOCKED, which postgres_fdw ignores? */
extern bool gi_must_lock_late(const PlannerInfo *root, const GiTable *table);

/* Has it NOWAIT or SKIP LOCKED, which are worth a scan that no index helps? */
extern bool gi_must_not_wait(const PlannerInfo *root, const GiTable *table);

#endif /* GI_PLAN_LOCK_H */
