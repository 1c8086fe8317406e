/*
 * plan.h
 *	  Planning routed reads (read*.c), routed writes (write*.c) and ON CONFLICT.
 */
#ifndef GI_PLAN_H
#define GI_PLAN_H

#include "executor/executor.h"
#include "optimizer/planner.h"

#include "exec/exec.h"

/* For the planner's hooks: the statement, each relation, its paths and joins */
extern PlannedStmt *gi_plan_reads(Query *query, const char *text, int options,
								  ParamListInfo params,
								  planner_hook_type next_planner);
extern void gi_hide_partitions(PlannerInfo *root, Oid relid, RelOptInfo *rel);
extern void gi_add_routed_paths(PlannerInfo *root, RelOptInfo *rel,
								RangeTblEntry *rte);
extern void gi_add_batched_joins(PlannerInfo *root, RelOptInfo *join,
								 RelOptInfo *outer, RelOptInfo *inner,
								 JoinType type, JoinPathExtraData *extra);

extern PlannedStmt *gi_plan_writes(Query *query, const char *text, int options,
								   ParamListInfo params,
								   planner_hook_type next_planner);
extern void gi_narrow_partitions(PlannerInfo *root, RelOptInfo *rel);
extern void gi_add_write_paths(PlannerInfo *root, RelOptInfo *rel);
extern void gi_add_write_joins(PlannerInfo *root, RelOptInfo *join,
							   RelOptInfo *outer, RelOptInfo *inner,
							   JoinType type, JoinPathExtraData *extra);
/* For the paths of a whole query */
extern void gi_add_lock_paths(PlannerInfo *root, RelOptInfo *rel);
extern void gi_plan_moves(PlannerInfo *root);

/* Do parameters decide whether an UPDATE can be left to the shards? */
extern bool gi_moves_by_parameter(const Query *query);

/* Start the executor, on the true plan if the statement has only a stand-in */
extern void gi_start_writes(QueryDesc *query, int eflags,
							ExecutorStart_hook_type next_executor_start);

/*
 * Make the next statement that is planned read this index's table through this
 * index whatever the cost, and never from the entries alone.  Returns the
 * previous choice, which the caller must restore, also after an error.
 */
extern Oid gi_scan_force(Oid indexoid);

#endif /* GI_PLAN_H */
