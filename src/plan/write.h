/*
 * write.h
 *	  What the files that plan a routed write share.
 */
#ifndef GI_PLAN_WRITE_H
#define GI_PLAN_WRITE_H

#include "exec/exec.h"
#include "tricks/tricks.h"
#include "route/route.h"

/* One run of the planner over a statement that writes or locks rows */
typedef struct GiPlanning
{
	ParamListInfo mark;	  /* see gi_planner_mark() */
	QueryDesc *execution; /* NULL unless the statement is about to run */
	bool generic;		  /* the parameters have no values */
	bool explained;		  /* the user is about to see the plan */
	bool cursor;		  /* the statement is that of a cursor */
	PlannerGlobal *glob;  /* the attempt that the rest belongs to */
	List *probes;
	List *levels; /* private to write_narrow.c */
} GiPlanning;

/* write_narrow.c: call it for each relation that the planner looks up */
extern void gi_narrow(GiPlanning *planning, PlannerInfo *root,
					  RelOptInfo *rel);

/* write_probe.c */

/* The conditions on a base relation that can be evaluated ahead of the plan */
extern List *gi_early_conditions(PlannerInfo *root, const RelOptInfo *rel);
/* NULL if no index helps.  Names no partition unless the statement runs. */
extern GiTableProbe *gi_probe_table(const GiPlanning *planning, GiTable *table,
									const RelOptInfo *rel, List *conditions);

#endif /* GI_PLAN_WRITE_H */
