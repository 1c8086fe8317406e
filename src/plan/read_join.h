/*
 * read_join.h
 *	  For the planner's hook on joins.
 */
#ifndef GI_READ_JOIN_H
#define GI_READ_JOIN_H

#include "nodes/pathnodes.h"

extern void gi_add_batched_joins(PlannerInfo *root, RelOptInfo *join,
								 RelOptInfo *outer, RelOptInfo *inner,
								 JoinType type, JoinPathExtraData *extra);

#endif /* GI_READ_JOIN_H */
