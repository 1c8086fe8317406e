/*
 * read.h
 *	  What the files that plan a routed read share.
 */
#ifndef GI_PLAN_READ_H
#define GI_PLAN_READ_H

#include "nodes/pathnodes.h"

#include "plan/match.h"
#include "tricks/tricks.h"

/* One way to read a table through an index, before it becomes a path */
typedef struct GiAccess
{
	GiIndex *index;
	GiMatch *match;
	List *clauses; /* RestrictInfos: the table's own and those from a join */
	ParamPathInfo *parameters;
	List *pathkeys;
	List *order; /* for each path key, a column of the index */
	bool backward;
	bool covering;
	GiLimitKind limit;
} GiAccess;

/* read.c */
/* The index that gi_scan_force() named, if it is one of this table's */
extern GiIndex *gi_forced_index(const PlannerInfo *root, const GiTable *table);
/* Is the statement that of a named cursor? */
extern bool gi_planner_is_cursor(const PlannerInfo *root);
/* Could the transaction write between one of the statement's rows and the
 * next? */
extern bool gi_planner_may_write_between(const PlannerInfo *root);
/* The plan asks every partition of this table, which core does better */
extern void gi_planner_missed(const PlannerInfo *root, Oid relid);

/* read_paths.c.  Returns a list of GiAccess. */
extern List *gi_find_accesses(PlannerInfo *root, RelOptInfo *rel,
							  GiIndex *index);

/* read_cost.c */
extern void gi_cost_access(PlannerInfo *root, const GiAccess *access,
						   Path *path);
extern void gi_cost_fan_out(const GiTable *table, Path *path);

/* read_plan.c */
/* Without an access, a path that asks every partition.  Not yet costed. */
extern Path *gi_make_path(RelOptInfo *rel, const GiAccess *access);
extern bool gi_access_covers(const PlannerInfo *root, const RelOptInfo *rel,
							 const GiAccess *access);
/* Rows after which a query probably stops reading, if it stops early */
extern int gi_likely_rows(const PlannerInfo *root);

#endif /* GI_PLAN_READ_H */
