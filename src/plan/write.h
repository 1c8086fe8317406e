/*
 * write.h
 *	  What the files that plan a routed write share.
 */
#ifndef GI_PLAN_WRITE_H
#define GI_PLAN_WRITE_H

#include "exec/exec.h"
#include "tricks/tricks.h"

/* The partitions to open for a lookup that is made as the statement starts */
typedef struct GiChoice
{
	List *lookup;
	List *relids; /* of leaves, sorted */
	bool all;
} GiChoice;

/* What the scans of one table's partitions have in common */
typedef struct GiRouting
{
	List *lookup;	  /* NIL if it is made as the statement starts */
	int param;		  /* leads to its outcome */
	int join_param;	  /* or -1 */
	List *key_params; /* the Params that the join sets */
} GiRouting;

/* One use of an indexed table, whose rows are changed, locked or rechecked */
typedef struct GiMarkedTable
{
	PlannerInfo *root;
	RelOptInfo *rel;
	GiTable *table;
	int npartitions; /* that the shard key leaves */

	/* The lookup that can be made as the statement starts */
	List *lookup; /* NIL if there is none */
	int rank;
	int choice; /* the position of the one that it led to, or -1 */
	int param;

	bool is_settled;
	GiRouting *routing; /* without a join; may be NULL */
} GiMarkedTable;

/* One run of the planner over a statement that writes or locks rows */
typedef struct GiPlanning
{
	ParamListInfo mark; /* see gi_planner_mark() */
	bool is_trial;		/* open no partition where a lookup can choose */
	bool cursor;		/* the statement is that of a cursor */
	List *choices;
	List *shard_key; /* what a trial has found, in place of a lookup */
	Oid partition;	 /* the only one to open for that */

	PlannerGlobal *glob; /* the attempt that the rest belongs to */
	List *tables;		 /* of GiMarkedTable */
	List *levels;		 /* private to write_narrow.c */
} GiPlanning;

/* write.c: NULL if the relation is no such table */
extern GiMarkedTable *gi_marked_table(const PlannerInfo *root,
									  const RelOptInfo *rel);

/* write_cache.c: the plans that a stand-in has been replaced with */
typedef struct GiPlanCache GiPlanCache;

/* It lasts as long as the stand-in.  NULL for the first execution. */
extern GiPlanCache *gi_cache_of(Plan *stand_in);
/* Returns the plan with its locks taken, or NULL */
extern PlannedStmt *gi_cache_find(GiPlanCache *cache, List *key,
								  List **params);
/* Keeps copies, if it has fewer than "most" and the plan will do again */
extern void gi_cache_add(GiPlanCache *cache, List *key, PlannedStmt *stmt,
						 List *params, int most);

/* write_shard_key.c */

/* If parameters choose a simple statement's shard, a node tree that says how */
extern List *gi_shard_key_of(const GiMarkedTable *use, List *conditions);
/* InvalidOid unless their values leave exactly one partition */
extern Oid gi_shard_key_partition(List *shard_key, ParamListInfo params,
								  int *npartitions);
/* Does a plan for one partition send the statement to its shard as a whole? */
extern bool gi_shard_runs_all(const PlannedStmt *stmt);

/* write_narrow.c: call it for each relation that the planner looks up */
extern void gi_narrow(GiPlanning *planning, PlannerInfo *root,
					  RelOptInfo *rel);

/* write_lookup.c */

/* The conditions on a base relation that can be evaluated ahead of the plan */
extern List *gi_early_conditions(PlannerInfo *root, const RelOptInfo *rel);
/* Could the lookup's keys fail, where the plan would not have evaluated them? */
extern bool gi_may_be_guarded(const PlannerInfo *root, List *lookup);
/* Later, those that stay the same while it runs */
extern List *gi_steady_conditions(PlannerInfo *root, RelOptInfo *rel);
/* Can a query above make this one run again with other values? */
extern bool gi_is_correlated(const PlannerInfo *root);
/*
 * NIL if no index helps, or with "needed" none that uses one of those.  The
 * rank is higher for a lookup that is likely to find fewer rows.
 */
extern List *gi_make_lookup(const GiMarkedTable *use, List *conditions,
							List *needed, int *rank);

#define GI_RANK_UNIQUE INT_MAX

/* write_paths.c */

/* NULL if the leaf's scan is best left alone.  A shard gets the conditions. */
extern Path *gi_by_row_key_path(const GiMarkedTable *use,
								const GiRouting *routing, RelOptInfo *leaf,
								List *conditions, double rows);

#endif /* GI_PLAN_WRITE_H */
