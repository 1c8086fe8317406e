/*
 * foreign.c
 *	  Tricks on postgres_fdw's plans.  tricks.h says what each relies on.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "common/string.h"
#include "executor/execPartition.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"
#include "nodes/makefuncs.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/rel.h"

#include "tricks/tricks.h"

/* No statement has this text by accident */
#define BLANK "global_index blank 2718281828"
#define BLANK_SQL "'" BLANK "'::text IS NOT NULL"

/* How postgres_fdw names the row that it changes */
#define BY_TID " WHERE ctid = $1"

/* What a result relation has for its FdwRoutine while it is idle */
typedef struct Idle
{
	FdwRoutine routine;
	FdwRoutine *real;
	ModifyTableState *modify; /* NULL if a scan changes the rows by itself */
	List *private;
} Idle;

Path *
gi_foreign_path_extend(PlannerInfo *root, const Path *path, List *conditions)
{
	ForeignPath *copy = palloc(sizeof(ForeignPath));
	ParamPathInfo *more = makeNode(ParamPathInfo);
	NullTest *blank = makeNode(NullTest);
	ListCell *cell;

	blank->arg = (Expr *) makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
									CStringGetTextDatum(BLANK), false, false);
	blank->nulltesttype = IS_NOT_NULL;
	blank->location = -1;
	foreach (cell, lappend(list_copy(conditions), blank))
		more->ppi_clauses = lappend(
			more->ppi_clauses, make_simple_restrictinfo(root, lfirst(cell)));

	Assert(IsA(path, ForeignPath) && path->param_info == NULL);
	*copy = *(const ForeignPath *) path;
	copy->path.param_info = more;
	return &copy->path;
}

void
gi_foreign_scan_fill(ForeignScan *scan, const char *condition,
					 LockWaitPolicy wait)
{
	const char *sql = strVal(linitial(scan->fdw_private));
	const char *blank = strstr(sql, BLANK_SQL);
	const char *rest = blank != NULL ? blank + strlen(BLANK_SQL) : NULL;
	const char *policy = "";

	if (blank == NULL || strstr(rest, BLANK_SQL) != NULL)
		elog(ERROR, "cannot add a condition to the query of postgres_fdw");
	if (wait != LockWaitBlock && (pg_str_endswith(rest, " FOR UPDATE") ||
								  pg_str_endswith(rest, " FOR SHARE")))
		policy = wait == LockWaitSkip ? " SKIP LOCKED" : " NOWAIT";

	scan->fdw_private = list_copy(scan->fdw_private);
	linitial(scan->fdw_private) = makeString(psprintf(
		"%.*s%s%s%s", (int) (blank - sql), sql, condition, rest, policy));
}

void
gi_result_wake(ResultRelInfo *info)
{
	const Idle *idle = (Idle *) info->ri_FdwRoutine;
	MemoryContext caller;

	if (!gi_result_is_idle(info))
		return;
	info->ri_FdwRoutine = idle->real;
	if (idle->modify == NULL)
		return;

	caller = MemoryContextSwitchTo(idle->modify->ps.state->es_query_cxt);
	idle->real->BeginForeignModify(idle->modify, info, idle->private,
								   (int) (info - idle->modify->resultRelInfo),
								   0);
	MemoryContextSwitchTo(caller);
}

static TupleTableSlot *
wake_to_update(EState *estate, ResultRelInfo *info, TupleTableSlot *slot,
			   TupleTableSlot *plan_slot)
{
	gi_result_wake(info);
	return info->ri_FdwRoutine->ExecForeignUpdate(estate, info, slot,
												  plan_slot);
}

static TupleTableSlot *
wake_to_delete(EState *estate, ResultRelInfo *info, TupleTableSlot *slot,
			   TupleTableSlot *plan_slot)
{
	gi_result_wake(info);
	return info->ri_FdwRoutine->ExecForeignDelete(estate, info, slot,
												  plan_slot);
}

/* postgres_fdw refuses to move a row to a table that it knows to be a target */
static void
wake_to_insert(ModifyTableState *modify, ResultRelInfo *info)
{
	gi_result_wake(info);
	info->ri_FdwRoutine->BeginForeignInsert(modify, info);
}

bool
gi_result_is_idle(const ResultRelInfo *info)
{
	return info->ri_FdwRoutine != NULL &&
		   info->ri_FdwRoutine->BeginForeignInsert == wake_to_insert;
}

void
gi_result_set_idle(ResultRelInfo *info)
{
	Idle *idle = palloc0(sizeof(Idle));

	Assert(!gi_result_is_idle(info) && info->ri_FdwState == NULL);
	idle->real = info->ri_FdwRoutine;
	idle->routine = *idle->real;
	idle->routine.ExecForeignUpdate = wake_to_update;
	idle->routine.ExecForeignDelete = wake_to_delete;
	idle->routine.BeginForeignInsert = wake_to_insert;
	info->ri_FdwRoutine = &idle->routine;
}

void
gi_modify_defer(ModifyTable *plan, int n)
{
	Assert(plan->operation == CMD_UPDATE || plan->operation == CMD_DELETE);
	if (list_nth(plan->fdwPrivLists, n) != NIL)
		plan->fdwDirectModifyPlans =
			bms_add_member(plan->fdwDirectModifyPlans, n);
}

/* From 18 on, the executor may have pruned some of the plan's relations */
void
gi_modify_start(ModifyTableState *modify)
{
	const ModifyTable *plan = (ModifyTable *) modify->ps.plan;
	int n = 0;

	for (int i = 0; plan->fdwDirectModifyPlans && i < modify->mt_nrels; i++)
	{
		ResultRelInfo *info = &modify->resultRelInfo[i];
		bool is_marked;
		List *private;

		while (list_nth_int(plan->resultRelations, n) !=
			   (int) info->ri_RangeTableIndex)
			n++;
		is_marked = bms_is_member(n, plan->fdwDirectModifyPlans);
		private = list_nth(plan->fdwPrivLists, n);
		info->ri_usesFdwDirectModify = is_marked && private == NIL;
		if (!is_marked || private == NIL || info->ri_FdwState != NULL)
			continue;

		gi_result_set_idle(info);
		((Idle *) info->ri_FdwRoutine)->modify = modify;
		((Idle *) info->ri_FdwRoutine)->private = private;
	}
}

/* The subquery fails if several partitions of the shard's table have the TID */
static char *
where_only_row(Relation relation)
{
	return psprintf(" WHERE ctid = (SELECT ctid FROM %s" BY_TID ")",
					gi_remote_table(RelationGetRelid(relation)));
}

static List *
plan_row_by_row(PlannerInfo *root, ModifyTable *plan, Index rti, int n)
{
	Relation relation = table_open(planner_rt_fetch(rti, root)->relid, NoLock);
	List *private = GetFdwRoutineForRelation(relation, false)
						->PlanForeignModify(root, plan, rti, n);
	const char *sql = strVal(linitial(private));
	const char *where = strstr(sql, BY_TID);

	if (where == NULL)
		elog(ERROR, "cannot add a condition to the query of postgres_fdw");
	linitial(private) =
		makeString(psprintf("%.*s%s%s", (int) (where - sql), sql,
							where_only_row(relation), where + strlen(BY_TID)));
	table_close(relation, NoLock);
	return private;
}

void
gi_foreign_row_by_row(RelOptInfo *rel)
{
	rel->fdwroutine->PlanDirectModify = NULL;
	rel->fdwroutine->PlanForeignModify = plan_row_by_row;
}

ResultRelInfo *
gi_result_begin_deleting(ModifyTableState *modify, const ResultRelInfo *info)
{
	ResultRelInfo *deleter = palloc(sizeof(ResultRelInfo));
	ModifyTableState deletion = *modify;
	Relation relation = info->ri_RelationDesc;
	char *sql;

	Assert(!gi_result_is_idle(info));
	sql = psprintf("DELETE FROM %s%s",
				   gi_remote_table(RelationGetRelid(relation)),
				   where_only_row(relation));

	*deleter = *info;
	deleter->ri_FdwState = NULL;
	deleter->ri_TrigDesc = NULL;
	deletion.operation = CMD_DELETE;
	deleter->ri_FdwRoutine->BeginForeignModify(
		&deletion, deleter,
		list_make5(makeString(sql), NIL, makeInteger(-1), makeBoolean(false),
				   NIL),
		(int) (info - modify->resultRelInfo), 0);
	return deleter;
}

ResultRelInfo *
gi_result_begin_inserting(ModifyTableState *modify, const ResultRelInfo *info)
{
	ResultRelInfo *inserter = palloc(sizeof(ResultRelInfo));

	Assert(info->ri_RangeTableIndex == 0);
	*inserter = *info;
	inserter->ri_FdwState = NULL;
	inserter->ri_returningList =
		list_make1(makeVar(modify->resultRelInfo->ri_RangeTableIndex, 0,
						   RECORDOID, -1, InvalidOid, 0));
	inserter->ri_FdwRoutine->BeginForeignInsert(modify, inserter);
	return inserter;
}

ModifyTableState *
gi_modify_router(ModifyTableState *modify)
{
	ModifyTableState *router = palloc(sizeof(ModifyTableState));

	if (modify->mt_partition_tuple_routing == NULL)
		modify->mt_partition_tuple_routing = ExecSetupPartitionTupleRouting(
			modify->ps.state, modify->rootResultRelInfo->ri_RelationDesc);
	*router = *modify;
	router->mt_nrels = 0;
	router->mt_resultOidHash = NULL;
	return router;
}
