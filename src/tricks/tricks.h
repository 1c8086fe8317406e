/*
 * tricks.h
 *	  Where PostgreSQL has no hook: what is done to its private structures.
 *
 * Each comment says what the trick relies on.  Check them all against a new
 * major version, exec/conflict/ and exec/move.c against its nodeModifyTable.c,
 * and remote/borrow.c, remote/late_start.c, write/insert.c and
 * write/pushdown.c against its postgres_fdw.
 */
#ifndef GI_TRICKS_H
#define GI_TRICKS_H

#include "commands/trigger.h"
#include "nodes/extensible.h"

#include "catalog/gi_catalog.h"

/*
 * The planner can be entered again while it runs, and not always through its
 * hook.  So whoever keeps state for one run passes it these parameters, which
 * are never NULL.  Relies on their reaching PlannerGlobal.boundParams uncopied.
 */
static inline ParamListInfo
gi_planner_mark(ParamListInfo params)
{
	return params != NULL ? params : makeParamList(0);
}

/*
 * Keep the planner from opening any partition.  Relies on its expanding a table
 * after get_relation_info_hook, and pruning all where nparts is 0.  The caller
 * must replace the empty path that results: gi_rel_is_hidden() checks for it.
 */
extern void gi_rel_hide(RelOptInfo *rel);
extern bool gi_rel_is_hidden(RelOptInfo *rel);
/* The same question at any later time */
extern bool gi_rel_was_hidden(const RelOptInfo *rel);

/*
 * Make the planner open only these partitions, by describing them as all there
 * are of a range key with no columns.  Relies on pruning then yielding just
 * those, and on nothing else looking before the first is opened, which is when
 * to unmask.  A planner that did not prune would be slower, but still right.
 */
typedef struct GiDisguise GiDisguise;
extern GiDisguise *gi_rel_disguise(RelOptInfo *rel, const Bitmapset *wanted);
extern void gi_rel_unmask(const GiDisguise *disguise);

/*
 * A plan to cache and describe, but to be replaced when the executor starts.
 * Relies on nobody keeping QueryDesc.plannedstmt from before.  Fails if run.
 */
extern Plan *gi_stand_in(const Plan *plan, List *contents);
/* Its contents, or NIL for any other plan */
extern List *gi_stand_in_contents(const Plan *plan);

/*
 * Make a new node of a finished plan pass on the rows of another.  Relies on
 * the form that set_plan_references() gives such a node.
 */
extern void gi_plan_pass_on(Plan *plan, const Plan *source);
/*
 * Room for a note on a table that lasts from the planner to the executor, also
 * in a cached plan: a string or NULL, a double and an unsigned number.  Relies
 * on these fields being copied with a table's entry, and being read only in
 * entries of other kinds.  A parallel worker gets no note.
 */
#define gi_rte_note(rte) ((rte)->enrname)
#define gi_rte_note_rows(rte) ((rte)->enrtuples)
#define gi_rte_note_limit(rte) ((rte)->ctelevelsup)

/* For CreateCustomScanState: a struct that begins with a CustomScanState */
extern Node *gi_node_state(Size size, const CustomExecMethods *methods);

/*
 * A copy of a path of postgres_fdw that has further conditions, and a blank
 * for one more.  Relies on ppi_clauses becoming the scan's conditions.
 */
extern Path *gi_foreign_path_extend(PlannerInfo *root, const Path *path,
									List *conditions);
/*
 * Fill in the blank, in a copy of that path's plan.  Relies on fdw_private
 * beginning with the SQL, and on fdw_exprs being sent as $1 and up, untyped.
 */
extern void gi_foreign_scan_fill(ForeignScan *scan, const char *condition,
								 LockWaitPolicy wait);

/*
 * A foreign result relation is idle until its shard is contacted.  To put off
 * BeginForeignModify(), the plan says that its nth relation is modified
 * directly, and gi_modify_start() takes that back once the executor has
 * started.  Relies on only the others having an entry in fdwPrivLists.
 */
extern void gi_modify_defer(ModifyTable *plan, int n);
extern void gi_modify_start(ModifyTableState *modify);
extern bool gi_result_is_idle(const ResultRelInfo *info);
/* For the scan that does modify it directly */
extern void gi_result_set_idle(ResultRelInfo *info);
extern void gi_result_wake(ResultRelInfo *info);

/*
 * Keep postgres_fdw from sending an UPDATE of this relation whole.  It then
 * goes by TID, so the statement is made to fail where a TID names several
 * rows. Relies on each RelOptInfo having its own copy of the routines.
 */
extern void gi_foreign_row_by_row(RelOptInfo *rel);
/*
 * A twin of an UPDATE's foreign result relation, for ExecForeignDelete() and
 * EndForeignModify().  Relies on the form of postgres_fdw's private list.
 */
extern ResultRelInfo *gi_result_begin_deleting(ModifyTableState *modify,
											   const ResultRelInfo *info);
/*
 * A twin of a foreign partition that an UPDATE routes rows to, whose
 * ExecForeignInsert() returns all columns.  Relies on postgres_fdw taking it
 * for the first result relation, and only collecting the Vars of its RETURNING
 * list.
 */
extern ResultRelInfo *gi_result_begin_inserting(ModifyTableState *modify,
												const ResultRelInfo *info);
/*
 * A stand-in for an UPDATE that has read all its rows, by which
 * ExecFindPartition() reaches also the foreign tables that it has updated.
 * Relies on a partition being opened anew if it is not among mt_nrels, and on
 * the true node closing it.
 */
extern ModifyTableState *gi_modify_router(ModifyTableState *modify);

/*
 * WHERE CURRENT OF over a scan of the root table; see position.c.  Relies on
 * which nodes search_plan_tree() goes through, and on its taking the TID from
 * a CustomScan's scan slot.  If it finds no scan, core raises an error.
 */
typedef struct GiPositions
{
	List *slots;			 /* one for each local partition */
	TupleTableSlot *current; /* the one that was last used */
} GiPositions;

extern void gi_position_init(void);
/* Returns the new top.  A scan has its GiPositions in param_of(), unless -1. */
extern Plan *gi_position_attach(Plan *plan, List *rtable,
								int (*param_of)(const Plan *));
/* The scan is now on this row, or on none */
extern void gi_position_set(GiPositions *positions, const TupleTableSlot *row);

#endif /* GI_TRICKS_H */
