/*
 * plan.h
 *	  What the planner's side of a scan shares, and what it hands the executor.
 */
#ifndef GI_PLAN_H
#define GI_PLAN_H

#include "nodes/extensible.h"
#include "nodes/pathnodes.h"

#include "scan/match.h"

#define GI_SCAN_NAME "Global Index Scan"

/* What a scan knows about the LIMIT above it */
typedef enum GiLimitKind
{
	GI_LIMIT_NONE,	  /* all rows are likely to be wanted */
	GI_LIMIT_LIKELY,  /* a few may be enough, but there is no telling */
	GI_LIMIT_DIRECTLY /* the Limit node reads this scan's rows as they are */
} GiLimitKind;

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

/* The contents of a CustomScan.  Its qual has all conditions of the scan. */
typedef struct GiScanPlan
{
	Oid index;	/* InvalidOid: ask every partition */
	Oid roleid; /* whose user mappings; InvalidOid for the current user's */
	List *program;
	List *values;
	List *attnums; /* the columns that the scan needs of a base row */

	/* These three hold positions in the qual */
	List *index_quals;	/* narrow the ranges */
	List *entry_quals;	/* are checked on an entry */
	List *pushed_quals; /* can go with a partition that is asked directly */
	bool decisive;		/* entry_quals tell whether a row qualifies */
	bool covering;		/* and entries have all that the scan returns */

	List *sort_exprs;
	List *sort_columns; /* which columns of the index they are */
	List *sort_options; /* INDOPTION_DESC and INDOPTION_NULLS_FIRST */
	bool backward;

	GiLimitKind limit;
	int likely_rows;   /* for GI_LIMIT_LIKELY */
	Node *limit_count; /* for GI_LIMIT_DIRECTLY; either may be NULL */
	Node *limit_offset;
	bool may_skip; /* the rows before the offset need not be real ones */

	int position_param; /* leads position.c's nodes to the scan; or -1 */
} GiScanPlan;

/* planner.c */
/* The index that gi_scan_force() named, if it is one of this table's */
extern GiIndex *gi_forced_index(const PlannerInfo *root, const GiTable *table);
/* Is the statement that of a named cursor? */
extern bool gi_planner_is_cursor(const PlannerInfo *root);
/* Could the transaction write between one of the statement's rows and the
 * next? */
extern bool gi_planner_may_write_between(const PlannerInfo *root);
/* The plan asks every partition of this table, which core does better */
extern void gi_planner_missed(const PlannerInfo *root, Oid relid);

/* paths.c.  Returns a list of GiAccess. */
extern List *gi_find_accesses(PlannerInfo *root, RelOptInfo *rel,
							  GiIndex *index);

/* cost.c */
extern double gi_table_rows(const GiTable *table);
extern void gi_cost_access(PlannerInfo *root, const GiAccess *access,
						   Path *path);
extern void gi_cost_fan_out(const GiTable *table, Path *path);
/* How many entries cost as much to follow as reading the whole table does */
extern int64 gi_pointer_budget(const GiTable *table);

/* plan.c */
extern void gi_plan_init(void);
/* Without an access, a path that asks every partition.  Not yet costed. */
extern Path *gi_make_path(RelOptInfo *rel, const GiAccess *access);
extern bool gi_plan_is_scan(const Plan *plan);
extern void gi_plan_decode(const CustomScan *scan, GiScanPlan *plan);
extern bool gi_access_covers(const PlannerInfo *root, const RelOptInfo *rel,
							 const GiAccess *access);
/* Rows after which a query probably stops reading, if it stops early */
extern int gi_likely_rows(const PlannerInfo *root);

/* position.c */
extern void gi_position_init(void);
/* Might WHERE CURRENT OF ask a scan of this table for its row's TID? */
extern bool gi_position_is_needed(const PlannerInfo *root,
								  const GiTable *table);
/* Complete the finished plan of a cursor; returns its new top */
extern Plan *gi_position_attach(Plan *plan, List *rtable);

/* exec.c */
extern Node *gi_scan_create_state(CustomScan *scan);

#endif /* GI_PLAN_H */
