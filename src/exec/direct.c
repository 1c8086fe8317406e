/*
 * direct.c
 *	  Asking a partition without the index.
 *
 * Which partitions those are shows only when the scan runs.  So each gets a
 * query of its own then, with the scan's conditions, order and limit, for core
 * and postgres_fdw to plan and run as they see fit.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/planner.h"
#include "parser/parse_relation.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "exec/scan.h"

struct GiDirect
{
	GiScan *scan;
	const GiPartition *partition;
	MemoryContext context;
	AttrMap *map; /* the partition's attribute numbers, by those of the root */
	QueryDesc *query; /* NULL if the partition can have no qualifying row */
	bool filtered;	  /* the query has all conditions */
	bool has_tid;	  /* it returns the ctid after the columns */
};

static Node *
make_constant(Node *expr, Datum value, bool isnull)
{
	int16 typlen;
	bool typbyval;

	get_typlenbyval(exprType(expr), &typlen, &typbyval);
	return (Node *) makeConst(exprType(expr), exprTypmod(expr),
							  exprCollation(expr), typlen, value, isnull,
							  typbyval);
}

/* An expression of the scan, for the partition and the present parameters */
static Node *
translate(Node *node, void *context)
{
	GiDirect *direct = context;

	if (node == NULL)
		return NULL;

	if (IsA(node, Var))
	{
		Var *var = (Var *) node;

		return (Node *) makeVar(1, direct->map->attnums[var->varattno - 1],
								var->vartype, var->vartypmod, var->varcollid,
								0);
	}
	if (IsA(node, Param))
	{
		ExprContext *econtext = direct->scan->values_context;
		bool isnull;
		Datum value =
			ExecEvalExpr(ExecInitExprWithParams(
							 (Expr *) node, econtext->ecxt_param_list_info),
						 econtext, &isnull);

		return make_constant(node, value, isnull);
	}
	return expression_tree_mutator(node, translate, context);
}

static TargetEntry *
add_target(Query *query, Node *expr, bool junk)
{
	TargetEntry *target = makeTargetEntry(
		(Expr *) expr, (AttrNumber) (list_length(query->targetList) + 1), NULL,
		junk);

	query->targetList = lappend(query->targetList, target);
	return target;
}

static void
add_order(GiDirect *direct, Query *query)
{
	const GiScanPlan *plan = &direct->scan->plan;

	for (int i = 0; i < list_length(plan->sort_exprs); i++)
	{
		TargetEntry *target = add_target(
			query, translate(list_nth(plan->sort_exprs, i), direct), true);
		SortGroupClause *clause = makeNode(SortGroupClause);
		bool descending;

		clause->tleSortGroupRef = target->ressortgroupref = i + 1;
		clause->sortop = gi_sort_operator(plan, i);
		clause->eqop =
			get_equality_op_for_ordering_op(clause->sortop, &descending);
		clause->nulls_first =
			(list_nth_int(plan->sort_options, i) & INDOPTION_NULLS_FIRST) != 0;
		gi_set_sort_direction(clause, descending);
		query->sortClause = lappend(query->sortClause, clause);
	}
}

static Query *
build_query(GiDirect *direct, Relation rel, List *quals)
{
	GiScan *scan = direct->scan;
	Query *query = makeNode(Query);
	RangeTblEntry *rte =
		addRangeTableEntryForRelation(make_parsestate(NULL), rel,
									  AccessShareLock, NULL, false, true)
			->p_rte;
	RangeTblRef *reference = makeNode(RangeTblRef);
	ListCell *cell;

	reference->rtindex = 1;
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = list_make1(rte);
	query->jointree = makeFromExpr(list_make1(reference),
								   (Node *) make_ands_explicit(quals));
	gi_scan_as(query, rte, scan->roleid);

	foreach (cell, scan->plan.attnums)
	{
		AttrNumber attnum = direct->map->attnums[lfirst_int(cell) - 1];
		Form_pg_attribute column =
			TupleDescAttr(RelationGetDescr(rel), attnum - 1);

		add_target(query,
				   (Node *) makeVar(1, attnum, column->atttypid,
									column->atttypmod, column->attcollation,
									0),
				   false);
	}
	if (direct->has_tid)
		add_target(query,
				   (Node *) makeVar(1, SelfItemPointerAttributeNumber, TIDOID,
									-1, InvalidOid, 0),
				   false);
	add_order(direct, query);

	if (scan->count >= 0 && direct->filtered)
	{
		query->limitOption = LIMIT_OPTION_COUNT;
		query->limitCount = (Node *) makeConst(
			INT8OID, -1, InvalidOid, sizeof(int64),
			Int64GetDatum(scan->offset + scan->count), false, FLOAT8PASSBYVAL);
	}
	return query;
}

/* Hooks are bypassed: to them this is a part of the statement, not another */
static void
start_query(GiDirect *direct, Query *query)
{
	const EState *estate = direct->scan->base.ss.ps.state;
	PlannedStmt *stmt =
		standard_planner(query, estate->es_sourceText, 0, NULL);

	/* As under an Append, the privileges on the root table are what counts */
	gi_forget_permissions(stmt);

	PushActiveSnapshot(estate->es_snapshot);
	direct->query =
		CreateQueryDesc(stmt, estate->es_sourceText, GetActiveSnapshot(),
						InvalidSnapshot, None_Receiver, NULL, NULL, 0);
	standard_ExecutorStart(direct->query, EXEC_FLAG_SKIP_TRIGGERS);
	PopActiveSnapshot();
}

GiDirect *
gi_direct_begin(GiScan *scan, const GiPartition *partition)
{
	MemoryContext context = AllocSetContextCreate(
		scan->context, "global_index direct scan", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	GiDirect *direct = palloc0(sizeof(GiDirect));
	Relation rel = table_open(partition->relid, AccessShareLock);
	List *quals = gi_scan_quals(scan, scan->plan.pushed_quals);

	direct->scan = scan;
	direct->partition = partition;
	direct->context = context;
	direct->has_tid = scan->positions.slots != NIL && !partition->is_foreign;
	direct->map =
		build_attrmap_by_name(RelationGetDescr(rel), scan->table->desc, false);
	direct->filtered =
		list_length(quals) == list_length(scan->base.ss.ps.plan->qual);
	quals = (List *) translate((Node *) quals, direct);

	if (!predicate_refuted_by(RelationGetPartitionQual(rel), quals, false))
	{
		gi_scan_contacts(scan, partition);
		start_query(direct, build_query(direct, rel, quals));
	}

	table_close(rel, NoLock);
	MemoryContextSwitchTo(caller);
	return direct;
}

static bool
next_row(GiDirect *direct, TupleTableSlot *slot)
{
	MemoryContext caller =
		MemoryContextSwitchTo(direct->query->estate->es_query_cxt);
	TupleTableSlot *row = ExecProcNode(direct->query->planstate);
	List *attnums = direct->scan->plan.attnums;

	MemoryContextSwitchTo(caller);
	ExecClearTuple(slot);
	if (TupIsNull(row))
		return false;

	slot_getsomeattrs(row, list_length(attnums) + (direct->has_tid ? 1 : 0));
	memset(slot->tts_isnull, true,
		   slot->tts_tupleDescriptor->natts * sizeof(bool));
	for (int i = 0; i < list_length(attnums); i++)
	{
		slot->tts_values[list_nth_int(attnums, i) - 1] = row->tts_values[i];
		slot->tts_isnull[list_nth_int(attnums, i) - 1] = row->tts_isnull[i];
	}
	slot->tts_tableOid = direct->partition->relid;
	if (direct->has_tid)
		slot->tts_tid = *(ItemPointer) DatumGetPointer(
			row->tts_values[list_length(attnums)]);
	ExecStoreVirtualTuple(slot);
	return true;
}

bool
gi_direct_next(GiDirect *direct, TupleTableSlot *slot)
{
	while (direct->query != NULL && next_row(direct, slot))
		if (direct->filtered || gi_scan_accepts(direct->scan, slot))
			return true;
	return false;
}

void
gi_direct_end(GiDirect *direct)
{
	if (direct->query != NULL)
	{
		standard_ExecutorFinish(direct->query);
		standard_ExecutorEnd(direct->query);
		FreeQueryDesc(direct->query);
	}
	MemoryContextDelete(direct->context);
}
