/*
 * internal.h
 *	  What the files of this folder offer each other.
 */
#ifndef GI_MODIFY_INTERNAL_H
#define GI_MODIFY_INTERNAL_H

#include "executor/execdesc.h"
#include "nodes/extensible.h"
#include "nodes/pathnodes.h"
#include "optimizer/planner.h"

#include "modify/modify.h"
#include "route/route.h"

/* What an index said about one use of its table in a statement */
typedef struct GiTableProbe
{
	const GiIndex *index;
	List *relids;	/* the partitions to ask and their ancestors, sorted */
	int nasked;		/* the partitions among those */
	bool concealed; /* they are all, as the role may not know which have
					   entries */
	List *distrust; /* why some are asked whatever the entries say */
} GiTableProbe;

/* One run of the planner over a statement that writes or locks rows */
typedef struct GiPlanning
{
	ParamListInfo mark;	  /* see gi_planning_mark() */
	QueryDesc *execution; /* NULL unless the statement is about to run */
	bool generic;		  /* the parameters have no values */
	bool explained;		  /* the user is about to see the plan */
	bool cursor;		  /* the statement is that of a cursor */
	PlannerGlobal *glob;  /* the attempt that the rest belongs to */
	List *probes;
	List *levels; /* private to narrow.c */
} GiPlanning;

/* narrow.c: call it for each relation that the planner looks up */
extern void gi_narrow(GiPlanning *planning, PlannerInfo *root,
					  RelOptInfo *rel);

/* probe.c */

/* The conditions on a base relation that can be evaluated ahead of the plan */
extern List *gi_early_conditions(PlannerInfo *root, const RelOptInfo *rel);
/* NULL if no index helps.  Names no partition unless the statement runs. */
extern GiTableProbe *gi_probe_table(const GiPlanning *planning, GiTable *table,
									const RelOptInfo *rel, List *conditions);

/* report.c */
/* Put a node on top of a started statement, for EXPLAIN to show */
extern void gi_report_probes(QueryDesc *query, List *probes);

/* arbiter.c: planning ON CONFLICT */

/*
 * Find the global arbiters of each data-modifying part of a query, and take
 * them out of its ON CONFLICT clause.  Returns NIL if there is nothing to do,
 * else what gi_arbiters_attach() needs to complete the plan.
 */
extern List *gi_arbiters_extract(Query *query, ParamListInfo params);
extern void gi_arbiters_attach(PlannedStmt *stmt, List *inserts);

/* conflict.c: executing it */

/* A node to put between a ModifyTable and its source of rows */
extern Plan *gi_conflict_plan(Plan *source, List *index_oids);
/* Tell those nodes of a started statement which ModifyTable each belongs to */
extern void gi_conflict_start(QueryDesc *query);

#endif /* GI_MODIFY_INTERNAL_H */
