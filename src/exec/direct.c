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
#include "catalog/pg_opfamily.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/planner.h"
#include "parser/parse_relation.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "exec/scan.h"
#include "remote/remote.h"
#include "remote/snapshots.h"

struct GiDirect
{
	GiScan *scan;
	const GiPartition *partition;
	MemoryContext context;
	AttrMap *map; /* the partition's attribute numbers, by those of the root */
	QueryDesc *query; /* NULL if the partition can have no qualifying row */
	ParamListInfo params; /* the query's, or NULL */
	bool all;			  /* it is for all executions of the scan */
	bool filtered;		  /* the query has all conditions */
	bool has_tid;		  /* it returns the ctid after the columns */
};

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
		return gi_scan_evaluate(direct->scan, node);
	return expression_tree_mutator(node, translate, context);
}

/*
 * The planner would take memory for each value, so it does not get to see them
 */
static Node *
hide_list(GiDirect *direct, Node *qual)
{
	ScalarArrayOpExpr *op =
		castNode(ScalarArrayOpExpr, translate(qual, direct));
	Node *values = lsecond(castNode(ScalarArrayOpExpr, qual)->args);
	Const *array = (Const *) gi_scan_evaluate(direct->scan, values);
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = 1;
	param->paramtype = array->consttype;
	param->paramtypmod = param->location = -1;
	param->paramcollid = array->constcollid;
	direct->params = makeParamList(1);
	direct->params->params[0] = (ParamExternData){.value = array->constvalue,
												  .ptype = array->consttype};
	lsecond(op->args) = param;
	return (Node *) op;
}

/* An integer of any size as one of this type; false if it does not fit */
static bool
convert_integer(Oid from, Oid to, Datum *value)
{
	int64 n = from == INT2OID ? DatumGetInt16(*value) :
			  from == INT4OID ? DatumGetInt32(*value) :
								DatumGetInt64(*value);

	*value = to == INT8OID ? Int64GetDatum(n) : Int32GetDatum((int32) n);
	return to == INT8OID || (to == INT4OID ? n == (int32) n : n == (int16) n);
}

/*
 * The values that the ranges give a column, as an array of its own type, for
 * only that is searched by hashing.  NULL if there is no such array.
 */
static Const *
batch_keys(const GiSearch *search, int position)
{
	const GiColumn *column = &search->index->columns[position];
	Oid type = IsPolymorphicType(column->opcintype) ||
					   column->opcintype == RECORDOID ?
				   column->type :
				   column->opcintype;
	Datum *values = palloc(list_length(search->ranges) * sizeof(Datum));
	int n = 0;
	int16 typlen;
	bool typbyval;
	char typalign;
	ListCell *cell;

	if (!OidIsValid(get_array_type(type)))
		return NULL;
	foreach (cell, search->ranges)
	{
		const GiCondition *key = gi_range_equality(lfirst(cell), position);

		if (key == NULL)
			return NULL;
		values[n] = key->value;
		if (key->type == column->opcintype)
			n++;
		else if (column->opfamily == INTEGER_BTREE_FAM_OID)
			n += convert_integer(key->type, type, &values[n]);
		else
			return NULL;
	}

	get_typlenbyvalalign(type, &typlen, &typbyval, &typalign);
	return makeConst(get_array_type(type), -1, get_typcollation(type), -1,
					 PointerGetDatum(construct_array(values, n, type, typlen,
													 typbyval, typalign)),
					 false, false);
}

/* Add conditions that hold for every row that a join's batch can match */
static List *
add_batch_quals(GiDirect *direct, List *quals)
{
	const GiSearch *search = direct->scan->search;

	for (int i = 0; i < search->index->nkeys; i++)
	{
		const GiColumn *column = &search->index->columns[i];
		Const *keys = batch_keys(search, i);
		Node *key = translate(column->expr, direct);
		Oid collation = exprCollation(key);
		ScalarArrayOpExpr *op = makeNode(ScalarArrayOpExpr);

		if (keys == NULL)
			continue;

		/* postgres_fdw sends only a comparison in the column's own collation */
		if (OidIsValid(column->collation) &&
			!(OidIsValid(collation) &&
			  get_collation_isdeterministic(collation) &&
			  get_collation_isdeterministic(column->collation)))
			collation = column->collation;

		op->opno = gi_column_operator(column, column->opcintype,
									  BTEqualStrategyNumber);
		op->opfuncid = get_opcode(op->opno);
		op->useOr = true;
		op->inputcollid = collation;
		op->args =
			list_make2(applyRelabelType(key, get_element_type(keys->consttype),
										-1, exprCollation(key),
										COERCE_IMPLICIT_CAST, -1, false),
					   keys);
		op->location = -1;
		quals = lappend(quals, op);
	}
	return quals;
}

/* The conditions for the present execution */
static List *
present_quals(GiDirect *direct)
{
	GiScan *scan = direct->scan;
	const GiSearch *search = scan->search;
	List *all = scan->base.ss.ps.plan->qual;
	List *quals = NIL;
	ListCell *cell;

	/* A very long list is checked here, unless sending it saves sending rows */
	foreach (cell, scan->plan.pushed_quals)
	{
		Node *qual = list_nth(all, lfirst_int(cell));

		if (search == NULL || search->nslices == 0 ||
			lfirst_int(cell) != scan->plan.list_qual)
			quals = lappend(quals, translate(qual, direct));
		else if (direct->partition->is_foreign &&
				 search->list->n < gi_partition_rows(direct->partition))
			quals = lappend(quals, hide_list(direct, qual));
	}
	direct->filtered = list_length(quals) == list_length(all);

	if (search != NULL && scan->plan.kind == GI_SCAN_BATCHED)
		quals = add_batch_quals(direct, quals);
	return quals;
}

static bool
has_changing_param(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_EXEC;
	return expression_tree_walker(node, has_changing_param, context);
}

/*
 * The conditions for every execution that the index can serve.  One that can
 * fail is left out, since it may be guarded by one that changes.
 */
static List *
lasting_quals(GiDirect *direct)
{
	GiScan *scan = direct->scan;
	List *quals = list_copy(scan->index->predicate);
	ListCell *cell;

	foreach (cell, gi_scan_quals(scan, scan->plan.pushed_quals))
		if (!has_changing_param(lfirst(cell), NULL) &&
			!contain_leaked_vars(lfirst(cell)))
			quals = lappend(quals, lfirst(cell));
	return (List *) translate((Node *) quals, direct);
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
	direct->query = CreateQueryDesc(stmt, estate->es_sourceText,
									GetActiveSnapshot(), InvalidSnapshot,
									None_Receiver, direct->params, NULL, 0);
	standard_ExecutorStart(direct->query, EXEC_FLAG_SKIP_TRIGGERS);
	PopActiveSnapshot();
}

static GiDirect *
begin(GiScan *scan, const GiPartition *partition, bool all)
{
	MemoryContext context = AllocSetContextCreate(
		scan->context, "global_index direct scan", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	GiDirect *direct = palloc0(sizeof(GiDirect));
	Relation rel = table_open(partition->relid, AccessShareLock);
	List *quals;

	direct->scan = scan;
	direct->partition = partition;
	direct->context = context;
	direct->all = all;
	direct->has_tid =
		!partition->is_foreign &&
		(scan->positions.slots != NIL ||
		 scan->base.ss.ps.state->es_plannedstmt->rowMarks != NIL);
	direct->map =
		build_attrmap_by_name(RelationGetDescr(rel), scan->table->desc, false);
	quals = all ? lasting_quals(direct) : present_quals(direct);

	if (!predicate_refuted_by(RelationGetPartitionQual(rel), quals, false) &&
		(partition->is_foreign || gi_scan_lock_partition(scan, partition)))
	{
		gi_scan_contacts(scan, partition);

		/* It is read past the executor's hooks. */
		if (partition->is_foreign)
		{
			gi_restart_outdated(partition->serverid);
			gi_snapshots_note_server(partition->serverid);
		}
		start_query(direct, build_query(direct, rel, quals));
	}

	table_close(rel, NoLock);
	MemoryContextSwitchTo(caller);
	return direct;
}

GiDirect *
gi_direct_begin(GiScan *scan, const GiPartition *partition)
{
	return begin(scan, partition, false);
}

GiDirect *
gi_direct_begin_all(GiScan *scan, const GiPartition *partition)
{
	return begin(scan, partition, true);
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
		if (direct->all || direct->filtered ||
			gi_scan_accepts(direct->scan, slot))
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
