/*
 * scan.c
 *	  The executor node.
 *
 * It scans the root table, so permissions and row security are core's. Nothing
 * is opened, locked or contacted before the first row is asked for.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "exec/fast_read.h"
#include "exec/missed.h"
#include "exec/scan.h"

/* The executor goes through an array value by value, unless it is a constant */
#define LONG_LIST 32

List *
gi_scan_quals(const GiScan *scan, List *positions)
{
	List *quals = NIL;
	ListCell *cell;

	foreach (cell, positions)
		quals = lappend(
			quals, list_nth(scan->base.ss.ps.plan->qual, lfirst_int(cell)));
	return quals;
}

Node *
gi_scan_evaluate(GiScan *scan, Node *expr)
{
	ExprContext *econtext = scan->values_context;
	bool isnull;
	Datum value = ExecEvalExpr(
		ExecInitExprWithParams((Expr *) expr, econtext->ecxt_param_list_info),
		econtext, &isnull);
	int16 typlen;
	bool typbyval;

	get_typlenbyval(exprType(expr), &typlen, &typbyval);
	return (Node *) makeConst(exprType(expr), exprTypmod(expr),
							  exprCollation(expr), typlen, value, isnull,
							  typbyval);
}

Datum
gi_scan_key(GiScan *scan, TupleTableSlot *row, int column, bool *isnull)
{
	while (list_length(scan->key_exprs) <= column)
	{
		PlanState *state = &scan->base.ss.ps;
		MemoryContext caller =
			MemoryContextSwitchTo(state->state->es_query_cxt);
		Expr *expr = (Expr *) copyObject(
			scan->index->columns[list_length(scan->key_exprs)].expr);

		scan->key_exprs = lappend(scan->key_exprs, ExecInitExpr(expr, state));
		MemoryContextSwitchTo(caller);
	}
	scan->rows_context->ecxt_scantuple = row;
	return ExecEvalExprSwitchContext(list_nth(scan->key_exprs, column),
									 scan->rows_context, isnull);
}

/* The conditions keep their order, since one may guard the next */
static void
split_qual(GiScan *scan)
{
	PlanState *state = &scan->base.ss.ps;
	MemoryContext caller = MemoryContextSwitchTo(state->state->es_query_cxt);
	List *quals = state->plan->qual;

	scan->before_list = ExecInitQual(
		list_truncate(list_copy(quals), scan->plan.list_qual), state);
	scan->after_list =
		ExecInitQual(list_copy_tail(quals, scan->plan.list_qual + 1), state);
	scan->qual_is_split = true;
	MemoryContextSwitchTo(caller);
}

static bool
qualifies(GiScan *scan, TupleTableSlot *row)
{
	GiKeyList *list = scan->search != NULL ? scan->search->list : NULL;
	ExprContext *econtext = scan->rows_context;
	Datum key;
	bool isnull;

	econtext->ecxt_scantuple = row;
	if (list == NULL || list->n < LONG_LIST)
		return ExecQualAndReset(scan->base.ss.ps.qual, econtext);

	if (!scan->qual_is_split)
		split_qual(scan);
	if (!ExecQualAndReset(scan->before_list, econtext))
		return false;
	key = gi_scan_key(scan, row, list->column, &isnull);
	return gi_list_has(list, key, isnull) &&
		   ExecQualAndReset(scan->after_list, econtext);
}

bool
gi_scan_accepts(GiScan *scan, TupleTableSlot *row)
{
	if (qualifies(scan, row))
		return true;
	if (scan->report != NULL)
		InstrCountFiltered1(scan, 1);
	return false;
}

static void
report_reason(GiScan *scan, int position, const char *reason)
{
	MemoryContext caller =
		MemoryContextSwitchTo(scan->base.ss.ps.state->es_query_cxt);
	String *item = makeString(
		psprintf("%s (%s)", scan->table->partitions[position].name, reason));

	if (list_member(scan->report->reasons, item))
	{
		pfree(strVal(item));
		pfree(item);
	}
	else
		scan->report->reasons = lappend(scan->report->reasons, item);
	MemoryContextSwitchTo(caller);
}

void
gi_scan_ask(GiScan *scan, int position, const char *reason)
{
	MemoryContext caller;

	if (gi_scan_ignores(scan, position))
		return;
	caller = MemoryContextSwitchTo(scan->context);
	scan->direct = bms_add_member(scan->direct, position);
	MemoryContextSwitchTo(caller);
	if (scan->report != NULL)
		report_reason(scan, position, reason);
}

void
gi_scan_ask_distrusted(GiScan *scan)
{
	const GiRoute *route = scan->route;

	for (int i = 0; route->ndistrusted > 0 && i < scan->table->npartitions;
		 i++)
		if (route->distrust[i] != GI_TRUSTED)
			gi_scan_ask(scan, i, gi_distrust_name(route->distrust[i]));
}

void
gi_scan_contacts(GiScan *scan, const GiPartition *partition)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);

	scan->asked = bms_add_member(scan->asked, partition->position);
	MemoryContextSwitchTo(caller);
}

static void
ask_all(GiScan *scan, const char *reason)
{
	for (int i = 0; i < scan->table->npartitions; i++)
		gi_scan_ask(scan, i, reason);
}

/* The plan's index, unless something has changed since the plan was made */
static GiIndex *
find_index(GiScan *scan)
{
	GiTable *table = gi_table_of(scan->table->relid);
	const PlannedStmt *stmt = scan->base.ss.ps.state->es_plannedstmt;
	bool writes = stmt->commandType != CMD_SELECT || stmt->hasModifyingCTE ||
				  stmt->rowMarks != NIL;
	ListCell *cell;

	/* The transaction may have dropped the last index under an open cursor */
	if (table == NULL)
		return NULL;
	scan->table = table;

	foreach (cell, table->indexes)
	{
		GiIndex *index = lfirst(cell);

		if (index->oid == scan->plan.index)
			return gi_route_usable(index, writes) ? index : NULL;
	}
	return NULL;
}

static void
begin_scan(CustomScanState *node, EState *estate, int eflags)
{
	GiScan *scan = (GiScan *) node;
	PlanState *state = &node->ss.ps;
	ListCell *cell;

	gi_plan_decode((CustomScan *) state->plan, &scan->plan);
	scan->table = gi_table_of(RelationGetRelid(node->ss.ss_currentRelation));
	if (scan->table == NULL)
		elog(ERROR, "plan has outlived the global indexes of table \"%s\"",
			 RelationGetRelationName(node->ss.ss_currentRelation));
	scan->first_table = scan->table;
	scan->roleid = gi_user_or_current(scan->plan.roleid);
	foreach (cell, scan->plan.attnums)
		scan->attnums = bms_add_member(scan->attnums, lfirst_int(cell));
	scan->values = ExecInitExprList(scan->plan.values, state);
	scan->sort_keys = ExecInitExprList(scan->plan.sort_exprs, state);
	scan->limit_count = ExecInitExpr((Expr *) scan->plan.limit_count, state);
	scan->limit_offset = ExecInitExpr((Expr *) scan->plan.limit_offset, state);
	scan->fetched_slot = ExecInitExtraTupleSlot(
		estate, node->ss.ss_ScanTupleSlot->tts_tupleDescriptor,
		&TTSOpsVirtual);
	scan->values_context = CreateExprContext(estate);
	scan->rows_context = CreateExprContext(estate);
	scan->context = scan->values_context->ecxt_per_tuple_memory;

	/* Each read over an own connection sees the shard at another moment */
	scan->may_use_own_connection = (eflags & EXEC_FLAG_REWIND) == 0 &&
								   bms_is_empty(state->plan->allParam);

	if ((eflags & EXEC_FLAG_BACKWARD) != 0)
		scan->history =
			gi_buffer_begin(scan->fetched_slot->tts_tupleDescriptor, true);
	if (scan->plan.position_param >= 0)
		estate->es_param_exec_vals[scan->plan.position_param].value =
			PointerGetDatum(&scan->positions);

	if (estate->es_instrument != 0 && gi_route_may_be_shown(scan->table))
	{
		scan->report = palloc0(sizeof(GiScanReport));
		scan->report->lag = -1;
	}
	gi_arms_init(scan, eflags);
}

/* The value of a LIMIT or OFFSET, or -1; the Limit node rejects bad ones */
static int64
evaluate_limit(GiScan *scan, ExprState *expr)
{
	Datum value;
	bool isnull;

	if (expr == NULL)
		return -1;
	value = ExecEvalExpr(expr, scan->values_context, &isnull);
	return isnull ? -1 : Min(DatumGetInt64(value), PG_INT64_MAX / 4);
}

/* SKIP LOCKED may pass over any row that another transaction has touched */
static bool
has_to_lock_all(const GiScan *scan)
{
	ListCell *cell;

	foreach (cell, scan->base.ss.ps.state->es_plannedstmt->rowMarks)
	{
		const PlanRowMark *mark = lfirst(cell);

		if (mark->rti == ((Scan *) scan->base.ss.ps.plan)->scanrelid)
			return mark->strength != LCS_NONE &&
				   mark->waitPolicy != LockWaitSkip;
	}
	return false;
}

static void
start_probe(GiScan *scan)
{
	if (scan->plan.kind == GI_SCAN_BATCHED)
		scan->search =
			gi_search_batch(scan->index, scan->plan.program, scan->batch);
	else
		scan->search =
			gi_search(scan->index, scan->plan.program,
					  gi_match_values(scan->values, scan->values_context));

	if (scan->search == NULL)
		ask_all(scan, "values outside the index");
	else if (scan->search->ranges != NIL)
	{
		List *ranges = scan->search->ranges;
		Snapshot snapshot = scan->base.ss.ps.state->es_snapshot;

		scan->route = scan->count >= 0 ?
						  gi_route_begin_bounded(scan->index, ranges, snapshot,
												 scan->plan.backward) :
						  gi_route_begin(scan->index, ranges, snapshot);
		scan->probe = gi_probe_begin(scan);
		scan->may_miss_rows = has_to_lock_all(scan) &&
							  gi_may_miss_rows(scan->route, scan->roleid);
	}
}

void
gi_scan_start(GiScan *scan)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->context);

	scan->started = true;
	scan->index = find_index(scan);
	scan->count = evaluate_limit(scan, scan->limit_count);
	scan->offset = evaluate_limit(scan, scan->limit_offset);
	scan->offset = Max(scan->offset, 0);

	if (scan->plan.pruning_quals != NIL)
		scan->pruned = gi_prune(scan);
	if (scan->table != scan->first_table)
		gi_scan_keep_partitions(scan);
	if (scan->pins_shards && scan->index != NULL && !scan->index->async &&
		!RecoveryInProgress())
		gi_shards_pin(scan,
					  bms_del_members(
						  bms_add_range(NULL, 0, scan->table->npartitions - 1),
						  scan->pruned));

	if (scan->base.custom_ps != NIL)
		gi_arms_start(scan);
	else if (scan->index == NULL)
		ask_all(scan, OidIsValid(scan->plan.index) ? "index not usable" :
													 "no index helps");
	else
		start_probe(scan);

	if (!bms_is_empty(scan->direct) && scan->plan.kind != GI_SCAN_ARM)
		scan->merge = gi_merge_begin(scan);
	MemoryContextSwitchTo(caller);
}

void
gi_scan_finish(GiScan *scan)
{
	int nasked;

	if (!scan->started)
		return;
	gi_arms_finish(scan);
	nasked = bms_num_members(scan->asked);

	if (scan->report != NULL)
	{
		scan->report->asked += nasked;
		scan->report->skipped += scan->table->npartitions - nasked;
		if (scan->route != NULL)
			scan->report->lag = Max(scan->report->lag, scan->route->lag);
	}

	ExecClearTuple(scan->base.ss.ss_ScanTupleSlot);
	if (scan->merge != NULL)
		gi_merge_end(scan->merge);
	if (scan->probe != NULL)
		gi_probe_end(scan->probe);
	gi_local_end(scan);
	if (scan->route != NULL)
		gi_route_end(scan->route, nasked);

	scan->started = scan->may_miss_rows = false;
	scan->may_use_own_connection = false;
	scan->merge = NULL;
	scan->probe = NULL;
	scan->route = NULL;
	scan->search = NULL;
	scan->asked = scan->direct = scan->vetted = scan->pruned = NULL;
	ReScanExprContext(scan->values_context);
}

/* A row of no partition stands in for one that the Limit node only counts */
static TupleTableSlot *
next_row(GiScan *scan)
{
	TupleTableSlot *row = scan->base.ss.ss_ScanTupleSlot;
	TupleTableSlot *of_arm;
	MemoryContext caller;

	if (!scan->started)
		gi_scan_start(scan);
	if ((of_arm = gi_arms_next(scan)) != NULL)
		return of_arm;
	if (scan->probe != NULL && gi_probe_skip(scan->probe))
	{
		row->tts_tableOid = InvalidOid;
		return ExecStoreAllNullTuple(row);
	}

	caller = MemoryContextSwitchTo(scan->context);
	if (scan->merge != NULL)
		row = gi_merge_next(scan->merge);
	else if (scan->probe == NULL || !gi_probe_next(scan->probe, row))
		row = NULL;

	/* A scan that a LIMIT stops has found all that was wanted. */
	if (row == NULL && scan->may_miss_rows)
		gi_refuse_missed_rows(&(GiWanted){scan->route, scan->search,
										  scan->roleid, scan->base.ss.ps.qual,
										  scan->attnums, scan->rows_context});
	MemoryContextSwitchTo(caller);
	return row;
}

/* Reading again might give another order, so rows come back from the history */
static TupleTableSlot *
scroll(GiScan *scan, bool forward)
{
	Tuplestorestate *store = scan->history->store;
	TupleTableSlot *row = scan->base.ss.ss_ScanTupleSlot;

	/*
	 * At its end the store is past its last row, while the scan is still on it
	 */
	if (!forward && tuplestore_ateof(store) && !scan->exhausted)
		tuplestore_advance(store, false);
	if (gi_buffer_get(scan->history, forward, row))
		return row;
	if (!forward || scan->exhausted)
		return NULL;

	row = next_row(scan);
	if (row == NULL)
		scan->exhausted = true;
	else
		gi_buffer_put(scan->history, row);
	return row;
}

static bool
always(ScanState *node, TupleTableSlot *row)
{
	return true;
}

/* Is lock_rows.c having a newer version of a row checked and projected? */
static bool
is_rechecking(const CustomScanState *node)
{
	const EPQState *recheck = node->ss.ps.state->es_epq_active;

	return recheck != NULL &&
		   recheck->relsubs_slot[((Scan *) node->ss.ps.plan)->scanrelid - 1] !=
			   NULL;
}

static TupleTableSlot *
exec_scan(CustomScanState *node)
{
	GiScan *scan = (GiScan *) node;
	ProjectionInfo *projection = node->ss.ps.ps_ProjInfo;
	bool forward = ScanDirectionIsForward(node->ss.ps.state->es_direction);
	TupleTableSlot *row;

	if (is_rechecking(node))
		return ExecScan(&node->ss, NULL, always);
	row = scan->history != NULL ? scroll(scan, forward) : next_row(scan);
	for (; scan->is_overtaken; row = next_row(scan))
		gi_scan_start_over(scan);
	scan->has_run = true;

	if (scan->positions.slots != NIL)
		gi_position_set(&scan->positions, row);
	if (row == NULL || projection == NULL)
		return row;
	if (!OidIsValid(row->tts_tableOid))
		return ExecStoreAllNullTuple(node->ss.ps.ps_ResultTupleSlot);

	ResetExprContext(projection->pi_exprContext);
	projection->pi_exprContext->ecxt_scantuple = row;
	return ExecProject(projection);
}

static void
rescan(CustomScanState *node)
{
	GiScan *scan = (GiScan *) node;
	ListCell *cell;

	if (scan->history != NULL && node->ss.ps.chgParam == NULL)
	{
		tuplestore_rescan(scan->history->store);
		return;
	}
	if (scan->history != NULL)
		tuplestore_clear(scan->history->store);
	scan->exhausted = false;
	gi_scan_finish(scan);
	foreach (cell, node->custom_ps)
	{
		UpdateChangedParamSet(lfirst(cell), node->ss.ps.chgParam);
		ExecReScan(lfirst(cell));
	}
}

static void
end_scan(CustomScanState *node)
{
	GiScan *scan = (GiScan *) node;
	ListCell *cell;

	gi_scan_finish(scan);
	gi_stashes_drop(scan);
	foreach (cell, node->custom_ps)
		ExecEndNode(lfirst(cell));
	if (scan->history != NULL)
		gi_buffer_end(scan->history);
}

static const CustomExecMethods exec_methods = {
	.CustomName = GI_SCAN_NAME,
	.BeginCustomScan = begin_scan,
	.ExecCustomScan = exec_scan,
	.ReScanCustomScan = rescan,
	.EndCustomScan = end_scan,
	.ExplainCustomScan = gi_scan_explain,
};

Node *
gi_scan_create_state(CustomScan *scan)
{
	return gi_node_state(sizeof(GiScan), &exec_methods);
}

void
gi_exec_init(void)
{
	RegisterCustomScanMethods(&gi_scan_methods);
	RegisterCustomScanMethods(&gi_join_methods);
	RegisterCustomScanMethods(&gi_batch_methods);
	gi_position_init();
	gi_fast_read_init();
}
