/*
 * arbiter.h
 *	  Planning ON CONFLICT.
 */
#ifndef GI_ARBITER_H
#define GI_ARBITER_H

#include "optimizer/planner.h"

/* Plan a query, with global arbiters taken out of its ON CONFLICT clauses */
extern PlannedStmt *gi_plan_conflicts(Query *query, const char *text,
									  int options, ParamListInfo params,
									  planner_hook_type next_planner);

#endif /* GI_ARBITER_H */
