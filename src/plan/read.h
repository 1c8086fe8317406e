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
	GiScanKind kind;
	double nkeys; /* outer rows in a batch */

	/* An arm has other conditions in place of its OR */
	RestrictInfo *whole;
	List *parts;
} GiAccess;

/* read.c */
/* The index that gi_scan_force() named, if it is one of this table's */
extern GiIndex *gi_forced_index(const PlannerInfo *root, const GiTable *table);
/* Does this query, or one around it, write or lock rows? */
extern bool gi_writes_or_locks(const PlannerInfo *root);
/* Is the statement that of a named cursor? */
extern bool gi_planner_is_cursor(const PlannerInfo *root);
/*
 * Could the transaction write between one of the statement's rows and the
 * next?
 */
extern bool gi_planner_may_write_between(const PlannerInfo *root);
/* The plan asks every partition of this table, which core does better */
extern void gi_planner_missed(const PlannerInfo *root, Oid relid);

/* Does the condition compare the first partition key column with a value? */
extern bool gi_clause_prunes(const RelOptInfo *rel, Expr *clause);
/* Do the scan's conditions leave it just one partition? */
extern bool gi_names_partition(const RelOptInfo *rel, const GiTable *table);

/* read_paths.c */
/*
 * An access with these conditions, whose entries are chosen by "more" as well.
 * NULL if the index is partial, and they do not keep within it.
 */
extern GiAccess *gi_make_access(PlannerInfo *root, RelOptInfo *rel,
								GiIndex *index, ParamPathInfo *parameters,
								List *clauses, List *more);
/* The table's own conditions, and those that come with the parameters */
extern List *gi_scan_clauses(const RelOptInfo *rel,
							 const ParamPathInfo *parameters);
/* Returns a list of GiAccess */
extern List *gi_find_accesses(PlannerInfo *root, RelOptInfo *rel,
							  GiIndex *index);

/* read_arms.c: costed paths for the ORs that take several of these indexes */
extern List *gi_paths_with_arms(PlannerInfo *root, RelOptInfo *rel,
								List *indexes);

/* read_cost.c */
/* Returns false if the number of entries is a mere guess */
extern bool gi_cost_access(PlannerInfo *root, const GiAccess *access,
						   Path *path);
/* The length of a condition's constant list, if too long to estimate; else 0 */
extern int gi_long_list(const Node *clause);
extern void gi_cost_fan_out(const GiTable *table, Path *path);

/* read_plan.c */
/*
 * Without an access, a path that reads the arms in its custom_paths, or else
 * asks every partition.  Not yet costed.
 */
extern Path *gi_make_path(RelOptInfo *rel, const GiAccess *access);
/* NULL for any other path */
extern const GiAccess *gi_access_of(const Path *path);
extern bool gi_access_covers(const PlannerInfo *root, const RelOptInfo *rel,
							 const GiAccess *access);
/* Rows after which a query probably stops reading, if it stops early */
extern int gi_likely_rows(const PlannerInfo *root);

#endif /* GI_PLAN_READ_H */
