/*
 * scan.h
 *	  Routed SELECT: a CustomScan that probes the entries when it runs.
 *
 * Planning goes from planner.c through paths.c and cost.c to plan.c.  The node
 * in exec.c merges the rows that entries lead to (probe.c) with those of the
 * partitions that are asked directly (direct.c).
 */
#ifndef GI_SCAN_H
#define GI_SCAN_H

#include "optimizer/planner.h"

extern void gi_scan_init(void);

/* For the planner's hooks: the statement, each relation, and each one's paths */
extern PlannedStmt *gi_plan_reads(Query *query, const char *text, int options,
								  ParamListInfo params,
								  planner_hook_type next_planner);
extern void gi_hide_partitions(PlannerInfo *root, Oid relid, RelOptInfo *rel);
extern void gi_add_routed_paths(PlannerInfo *root, RelOptInfo *rel,
								RangeTblEntry *rte);

/*
 * Make the next statement that is planned read this index's table through this
 * index whatever the cost, and never from the entries alone.  Returns the
 * previous choice, which the caller must restore, also after an error.
 */
extern Oid gi_scan_force(Oid indexoid);

#endif /* GI_SCAN_H */
