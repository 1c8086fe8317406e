/*
 * modify.h
 *	  Routed UPDATE, DELETE and row locks, and ON CONFLICT DO NOTHING.
 */
#ifndef GI_MODIFY_H
#define GI_MODIFY_H

#include "executor/executor.h"
#include "optimizer/planner.h"

/* Is an EXPLAIN command running?  One that auto_explain logs does not count. */
extern bool gi_explaining;

/* For the planner's hooks: the statement, and each relation */
extern PlannedStmt *gi_plan_writes(Query *query, const char *text, int options,
								   ParamListInfo params,
								   planner_hook_type next_planner);
extern void gi_narrow_partitions(PlannerInfo *root, RelOptInfo *rel);

/* Start the executor, on the true plan if the statement has only a stand-in */
extern void gi_start_writes(QueryDesc *query, int eflags,
							ExecutorStart_hook_type next_executor_start);

#endif /* GI_MODIFY_H */
