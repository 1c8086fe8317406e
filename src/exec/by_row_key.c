/*
 * by_row_key.c
 *	  The scan of one partition, for just the rows that the entries name.
 *
 * Its child is the scan that PostgreSQL would have used, which is not even
 * begun unless the partition has something to give.  It runs as it is if the
 * partition is wanted whole, and to recheck a row after a concurrent update.
 * Otherwise a local child lends its conditions and target list to rows that
 * are found by row key, and a foreign one has the row keys added to its SQL.
 *
 * A shard takes its snapshot after the entries were read, and may by then have
 * a wanted row under another row key.  So its trust is judged again between
 * that snapshot and any write.  For a single row that can wait, and save a
 * round trip: if the row is there, none was missed, and if it is not, nothing
 * was written.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/explain.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "exec/exec.h"
#include "rows/rows.h"
#include "tricks/foreign_scan.h"
#include "tricks/tricks.h"
#include "write/write.h"

/* So few rows are fetched whatever the planner thought of the child */
#define FEW_ROWS 16

typedef enum Way
{
	UNDECIDED,
	NOTHING,
	WHOLE,
	BY_KEY,
	BY_KEY_ON_TRIAL /* until the shard has shown that it has the row */
} Way;

typedef struct RowsState
{
	CustomScanState base;
	List *private;
	Plan *scan;
	PlanState *child;
	int eflags;
	Oid user;	/* who started the statement; another may fetch from it */
	Oid roleid; /* whose user mapping a foreign child takes */

	Way way;
	const GiTargets *targets;
	const GiTarget *target;
	const GiMember *member; /* if there are entries */

	/* The rows of a local partition */
	ItemPointerData *tids;
	int ntids;
	int capacity;
	int next;
} RowsState;

#define PRIVATE_INT(state, field) intVal(list_nth((state)->private, field))

/* The relation that a foreign child changes by itself, or NULL */
static ResultRelInfo *
directly_modified(const RowsState *state)
{
	const EState *estate = state->base.ss.ps.state;
	const ForeignScan *scan = (ForeignScan *) state->scan;

	if (!IsA(scan, ForeignScan) || scan->resultRelation == 0 ||
		estate->es_epq_active != NULL)
		return NULL;
	return estate->es_result_relations[scan->resultRelation - 1];
}

static GiConn *
borrow(const RowsState *state)
{
	return gi_borrow_late(state->member->partition->relid, state->roleid);
}

static GiEntry **
entry_array(List *entries)
{
	GiEntry **array = palloc(list_length(entries) * sizeof(GiEntry *));

	for (int i = 0; i < list_length(entries); i++)
		array[i] = list_nth(entries, i);
	return array;
}

/* The condition for the wanted rows; its values are added to the scan's */
static char *
add_row_keys(const RowsState *state, ForeignScan *scan)
{
	const GiIndex *index = state->member->index;
	List *entries = state->target->entries;
	StringInfoData sql;
	const char **values;

	initStringInfo(&sql);
	values = gi_append_row_filter_at(
		&sql, borrow(state), state->member, entry_array(entries),
		list_length(entries), list_length(scan->fdw_exprs) + 1);

	for (int i = 0; i < index->ncolumns - index->row_key; i++)
		scan->fdw_exprs =
			lappend(scan->fdw_exprs,
					makeConst(CSTRINGOID, -1, InvalidOid, -2,
							  CStringGetDatum(values[i]), false, false));
	return sql.data;
}

/* The foreign child's plan, with what is known only now */
static Plan *
complete_scan(const RowsState *state)
{
	const EState *estate = state->base.ss.ps.state;
	List *key_params = list_nth(state->private, GI_ROWS_KEY_PARAMS);
	ForeignScan *scan = palloc(sizeof(ForeignScan));
	const char *filter = state->way == WHOLE ? "true" : "/* row keys */ true";

	*scan = *(ForeignScan *) state->scan;
	scan->fdw_exprs = list_copy(scan->fdw_exprs);
	for (int i = 0; i < list_length(key_params); i++)
	{
		int param = list_nth_int(key_params, i);
		Const *keys;

		/* For a recheck or for EXPLAIN, the keys may not have been collected */
		if (param < 0 || estate->es_epq_active != NULL ||
			state->way == UNDECIDED)
			continue;
		keys = copyObject(list_nth_node(Const, scan->fdw_exprs, i));
		keys->constvalue = estate->es_param_exec_vals[param].value;
		keys->constisnull = estate->es_param_exec_vals[param].isnull;
		lfirst(list_nth_cell(scan->fdw_exprs, i)) = keys;
	}

	if (state->way == BY_KEY || state->way == BY_KEY_ON_TRIAL)
		filter = add_row_keys(state, scan);
	gi_foreign_scan_fill(scan, filter, PRIVATE_INT(state, GI_ROWS_WAIT));
	return &scan->scan.plan;
}

/* Does the shard key rule out all others? */
static bool
is_only_partition(const RowsState *state)
{
	return state->targets != NULL &&
		   list_nth_oid(linitial(state->targets->lookup),
						GI_LOOKUP_NPARTITIONS) == 1;
}

/* In place of any earlier one */
static void
begin_child(RowsState *state, int eflags)
{
	EState *estate = state->base.ss.ps.state;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	bool is_foreign = IsA(state->scan, ForeignScan);
	Plan *plan;

	ExecEndNode(state->child);
	state->child = NULL;
	if (directly_modified(state) != NULL &&
		(eflags & EXEC_FLAG_EXPLAIN_ONLY) == 0)
		gi_result_wake(directly_modified(state));
	plan = is_foreign ? complete_scan(state) : state->scan;
	state->child = gi_node_init_as(plan, estate, eflags, state->user);
	gi_pushdown_allow_restart(state->child, state->way == BY_KEY_ON_TRIAL ||
												is_only_partition(state));
	if (is_foreign || state->way == WHOLE)
		state->base.custom_ps = list_make1(state->child);
	MemoryContextSwitchTo(caller);
}

/* The first of the table's scans to get here does the work for all */
static const GiTargets *
shared_targets(const RowsState *state)
{
	EState *estate = state->base.ss.ps.state;
	ParamExecData *shared =
		&estate->es_param_exec_vals[PRIVATE_INT(state, GI_ROWS_TARGETS)];
	List *lookup = list_nth(state->private, GI_ROWS_LOOKUP);
	int join = PRIVATE_INT(state, GI_ROWS_JOIN);

	if (DatumGetPointer(shared->value) == NULL)
	{
		List *key_params = join < 0 ? NIL : gi_join_keys_collect(estate, join);
		bool has_keys = join < 0 || key_params != NIL;

		if (lookup == NIL)
			elog(ERROR, "routed statement was started without its entries");
		shared->value = PointerGetDatum(gi_targets_find(
			lookup, state->user, has_keys ? CreateExprContext(estate) : NULL,
			key_params, estate->es_snapshot,
			estate->es_instrument != 0 && gi_explaining));
	}
	return (GiTargets *) DatumGetPointer(shared->value);
}

static void
note_row(GiHeap *heap, int i, void *arg)
{
	RowsState *state = arg;

	if (state->ntids == state->capacity)
	{
		state->capacity *= 2;
		state->tids =
			repalloc(state->tids, state->capacity * sizeof(ItemPointerData));
	}
	state->tids[state->ntids++] = heap->slot->tts_tid;
}

static int
compare_tids(const void *a, const void *b)
{
	return ItemPointerCompare((ItemPointer) a, (ItemPointer) b);
}

static Way
find_local_rows(RowsState *state)
{
	List *entries = state->target->entries;
	int n = list_length(entries);
	GiHeap *heap;

	if (n > FEW_ROWS && n * GI_COST_FOLLOWED_POINTER * cpu_tuple_cost >
							state->scan->total_cost)
		return WHOLE;

	heap = gi_heap_open(state->member, state->base.ss.ps.state->es_snapshot,
						NoLock);
	state->capacity = n;
	state->tids = palloc(n * sizeof(ItemPointerData));
	gi_heap_find(heap, entry_array(entries), n, true, note_row, state);
	gi_heap_close(heap);

	/* Rows are locked in the order of a sequential scan */
	qsort(state->tids, state->ntids, sizeof(ItemPointerData), compare_tids);
	return BY_KEY;
}

static Way
judge_shard(RowsState *state)
{
	const EState *estate = state->base.ss.ps.state;
	Snapshot snapshot = estate->es_snapshot;
	GiBatch batch = {0};

	/* A shard shows what this transaction has written since, unlike entries */
	if (GetCurrentCommandId(false) != snapshot->curcid &&
		gi_xact.has_written &&
		(estate->es_plannedstmt->commandType == CMD_SELECT ||
		 gi_write_is_pending(state->member, snapshot)))
		return WHOLE;

	if (list_length(state->target->entries) == 1 &&
		(directly_modified(state) == NULL ||
		 PRIVATE_INT(state, GI_ROWS_COUNTED)))
		return BY_KEY_ON_TRIAL;

	gi_batch_add(&batch, borrow(state), "SELECT", 0, NULL, false);
	gi_batch_run(&batch);
	gi_batch_clear(&batch);
	return gi_targets_hold(state->targets,
						   state->member->partition->position) ?
			   BY_KEY :
			   WHOLE;
}

static Way
choose_way(RowsState *state)
{
	const EPQState *recheck = state->base.ss.ps.state->es_epq_active;
	const GiPartition *partition = NULL;

	if (recheck != NULL)
		return WHOLE;

	state->targets = shared_targets(state);
	if (state->targets->table != NULL)
		partition = gi_partition_get(
			state->targets->table,
			RelationGetRelid(state->base.ss.ss_currentRelation));
	if (partition == NULL)
		return WHOLE;

	state->target = &state->targets->partitions[partition->position];
	if (state->target->entries == NIL)
		return state->target->whole ? WHOLE : NOTHING;
	state->member = &state->targets->index->members[partition->position];
	return partition->is_foreign ? judge_shard(state) : find_local_rows(state);
}

/* The conditions that a local child leaves to its index */
static ExprState *
index_conditions(PlanState *child)
{
	if (IsA(child, IndexScanState))
		return ((IndexScanState *) child)->indexqualorig;
	if (IsA(child, BitmapHeapScanState))
		return ((BitmapHeapScanState *) child)->bitmapqualorig;
	Assert(IsA(child, SeqScanState));
	return NULL;
}

static TupleTableSlot *
next_local_row(RowsState *state)
{
	PlanState *child = state->child;
	TupleTableSlot *slot = ((ScanState *) child)->ss_ScanTupleSlot;

	while (state->next < state->ntids)
	{
		CHECK_FOR_INTERRUPTS();
		ResetExprContext(child->ps_ExprContext);
		if (!table_tuple_fetch_row_version(state->base.ss.ss_currentRelation,
										   &state->tids[state->next++],
										   SnapshotAny, slot))
			elog(ERROR, "row that is visible has been removed");

		child->ps_ExprContext->ecxt_scantuple = slot;
		if (ExecQual(index_conditions(child), child->ps_ExprContext) &&
			ExecQual(child->qual, child->ps_ExprContext))
			return child->ps_ProjInfo ? ExecProject(child->ps_ProjInfo) : slot;
		InstrCountFiltered1(state, 1);
	}
	return NULL;
}

static TupleTableSlot *
try_row(RowsState *state)
{
	const EState *estate = state->base.ss.ps.state;
	uint64 nprocessed = estate->es_processed;
	TupleTableSlot *row = ExecProcNode(state->child);

	state->way = BY_KEY;
	if (!TupIsNull(row) || estate->es_processed != nprocessed ||
		gi_targets_hold(state->targets, state->member->partition->position))
		return row;

	/* The row was there, and may have been moved to a partition that we skip. */
	if (gi_pushdown_has_restarted(state->child) && !is_only_partition(state))
		ereport(
			ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("could not serialize access due to concurrent update")));

	state->way = WHOLE;
	begin_child(state, state->eflags);
	return ExecProcNode(state->child);
}

static TupleTableSlot *
rows_exec(CustomScanState *node)
{
	RowsState *state = (RowsState *) node;
	const EPQState *recheck = node->ss.ps.state->es_epq_active;

	if (state->way == UNDECIDED)
	{
		MemoryContext caller;

		/* The row that is being rechecked is in another partition */
		if (recheck != NULL &&
			recheck->relsubs_done[((Scan *) state->scan)->scanrelid - 1])
			return NULL;

		caller = MemoryContextSwitchTo(node->ss.ps.state->es_query_cxt);
		state->way = choose_way(state);
		MemoryContextSwitchTo(caller);
		if (state->way != NOTHING)
			begin_child(state, state->eflags);
	}

	if (state->way == NOTHING)
		return NULL;
	if (state->tids != NULL)
		return gi_node_project(node, next_local_row(state));
	if (state->way == BY_KEY_ON_TRIAL)
		return gi_node_project(node, try_row(state));
	return gi_node_project(node, ExecProcNode(state->child));
}

static void
rows_begin(CustomScanState *node, EState *estate, int eflags)
{
	RowsState *state = (RowsState *) node;
	CustomScan *plan = castNode(CustomScan, node->ss.ps.plan);

	state->private = plan->custom_private;
	state->scan = linitial(plan->custom_plans);
	state->eflags = eflags;
	state->user = GetUserId();
	if (IsA(state->scan, ForeignScan))
		state->roleid =
			gi_foreign_scan_user((ForeignScan *) state->scan,
								 exec_rt_fetch(plan->scan.scanrelid, estate));
	if (directly_modified(state) != NULL)
		gi_result_set_idle(directly_modified(state));
}

/* The targets depend on no parameter that can change */
static void
rows_rescan(CustomScanState *node)
{
	RowsState *state = (RowsState *) node;

	state->next = 0;
	if (state->child == NULL)
		return;
	UpdateChangedParamSet(state->child, node->ss.ps.chgParam);
	ExecReScan(state->child);
}

static void
rows_end(CustomScanState *node)
{
	ExecEndNode(((RowsState *) node)->child);
}

static void
explain_filter(const RowsState *state, List *ancestors, ExplainState *es)
{
	List *quals = state->scan->qual;

	if (IsA(state->scan, IndexScan))
		quals = list_concat_copy(((IndexScan *) state->scan)->indexqualorig,
								 quals);
	else if (IsA(state->scan, BitmapHeapScan))
		quals = list_concat_copy(
			((BitmapHeapScan *) state->scan)->bitmapqualorig, quals);
	if (quals != NIL)
		ExplainPropertyText(
			"Filter",
			deparse_expression((Node *) make_ands_explicit(quals),
							   set_deparse_context_plan(
								   es->deparse_cxt, state->scan, ancestors),
							   es->verbose, false),
			es);
}

/* A local child shows only if it has run */
static void
rows_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	RowsState *state = (RowsState *) node;
	List *lookup = list_nth(state->private, GI_ROWS_LOOKUP);

	if (list_length(lookup) > 1)
		gi_explain_lookup(lookup, es);
	if (lookup != NIL && state->target != NULL && state->target->reason)
		ExplainPropertyText("Asked Directly", state->target->reason, es);

	if (IsA(state->scan, ForeignScan) && state->child == NULL)
		begin_child(state, EXEC_FLAG_EXPLAIN_ONLY);
	else if (node->custom_ps == NIL)
		explain_filter(state, ancestors, es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = "Global Index Rows",
	.BeginCustomScan = rows_begin,
	.ExecCustomScan = rows_exec,
	.ReScanCustomScan = rows_rescan,
	.EndCustomScan = rows_end,
	.ExplainCustomScan = rows_explain,
};

static Node *
rows_create_state(CustomScan *plan)
{
	return gi_node_state(sizeof(RowsState), &exec_methods);
}

const CustomScanMethods gi_by_row_key_methods = {
	.CustomName = "Global Index Rows",
	.CreateCustomScanState = rows_create_state,
};
