/*
 * lock_rows.c
 *	  Locking the rows that a routed scan has read.
 *
 * The partitions are hidden from PostgreSQL, so its LockRows only passes rows
 * on.  A local row is locked here as it would be there, and its newest version
 * goes through that node's recheck.  A shard's row is locked by its row key
 * in the snapshot that it was read in, so it is unchanged or gives an error.
 *
 * postgres_fdw locks rows as it reads them, and always waits.  Locking them as
 * they are returned is what lets LIMIT, NOWAIT and SKIP LOCKED work on shards.
 *
 * READ COMMITTED has no error for a row that has changed.  So a query whose few
 * rows are on one shard, where the transaction holds nothing yet, reads them
 * all before it locks any.  If that fails, it starts over with a new snapshot.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/rel.h"

#include "exec/exec.h"
#include "route/fresh.h"
#include "rows/rows.h"
#include "tricks/tricks.h"

/* Rows whose locks share a round trip, at most */
#define MAX_BATCH 128

typedef struct Partition
{
	Relation rel;
	TupleTableSlot *slot;	/* if it is local */
	const GiMember *member; /* if it is foreign */
} Partition;

typedef struct LockState
{
	CustomScanState base;
	List *private;
	LockRowsState *child;
	const PlanRowMark *mark;
	List *partitions;
	int eflags;

	int batch_size;
	int nrows;
	int nlocked; /* of those, the ones that shards have been asked to lock */
	int next;
	bool exhausted;
	bool may_start_over;
	List *vetted; /* if so, gi_remote_vetted() from before the rows were read */
	TupleTableSlot *rows[MAX_BATCH]; /* NULL if a shard has not locked it */
	TupleTableSlot *copies[MAX_BATCH];
} LockState;

static Datum
column(const LockState *state, TupleTableSlot *row, GiLockField field, int n)
{
	bool isnull;
	Datum value = slot_getattr(
		row, (int) list_nth_oid(state->private, field) + n, &isnull);

	if (isnull)
		elog(ERROR, "row to be locked has no identity");
	return value;
}

static const Partition *
partition_of(LockState *state, TupleTableSlot *row)
{
	EState *estate = state->base.ss.ps.state;
	Oid relid = DatumGetObjectId(column(state, row, GI_LOCKS_TABLEOID, 0));
	Partition *partition;
	MemoryContext caller;
	ListCell *cell;

	foreach (cell, state->partitions)
		if (RelationGetRelid(((Partition *) lfirst(cell))->rel) == relid)
			return lfirst(cell);

	caller = MemoryContextSwitchTo(estate->es_query_cxt);
	partition = palloc0(sizeof(Partition));
	partition->rel = table_open(relid, RowShareLock);
	if (partition->rel->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
	{
		GiIndex *index =
			gi_index_get(list_nth_oid(state->private, GI_LOCKS_INDEX), false);
		const GiPartition *known = gi_partition_get(index->table, relid);

		if (known == NULL)
			elog(ERROR, "partition %u has left its table", relid);
		partition->member = &index->members[known->position];
	}
	else
		partition->slot =
			table_slot_create(partition->rel, &estate->es_tupleTable);
	state->partitions = lappend(state->partitions, partition);
	MemoryContextSwitchTo(caller);
	return partition;
}

/* What the query gives for a newer version of a row, or NULL */
static TupleTableSlot *
recheck(LockState *state, const Partition *partition)
{
	EPQState *epq = &state->child->lr_epqstate;
	Relation root =
		state->base.ss.ps.state->es_relations[state->mark->rti - 1];
	TupleTableSlot *row = EvalPlanQualSlot(epq, root, state->mark->rti);
	AttrMap *map = build_attrmap_by_name(RelationGetDescr(partition->rel),
										 RelationGetDescr(root), false);

	EvalPlanQualBegin(epq);
	execute_attr_map_slot(map, partition->slot, row);
	free_attrmap(map);
	row->tts_tableOid = RelationGetRelid(partition->rel);
	row->tts_tid = partition->slot->tts_tid;
	return EvalPlanQualNext(epq);
}

/* Returns the row, a newer one, or NULL if it is to be left out */
static TupleTableSlot *
lock_local(LockState *state, const Partition *partition, TupleTableSlot *row)
{
	static const LockTupleMode modes[] = {
		[LCS_FORKEYSHARE] = LockTupleKeyShare,
		[LCS_FORSHARE] = LockTupleShare,
		[LCS_FORNOKEYUPDATE] = LockTupleNoKeyExclusive,
		[LCS_FORUPDATE] = LockTupleExclusive};
	const EState *estate = state->base.ss.ps.state;
	ItemPointerData tid =
		*(ItemPointer) DatumGetPointer(column(state, row, GI_LOCKS_CTID, 0));
	bool follows = !IsolationUsesXactSnapshot();
	TM_FailureData failure;
	TM_Result result =
		table_tuple_lock(partition->rel, &tid, estate->es_snapshot,
						 partition->slot, estate->es_output_cid,
						 modes[state->mark->strength], state->mark->waitPolicy,
						 TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS |
							 (follows ? TUPLE_LOCK_FLAG_FIND_LAST_VERSION : 0),
						 &failure);

	if (result == TM_Ok)
		return failure.traversed ? recheck(state, partition) : row;
	if (result == TM_WouldBlock || result == TM_SelfModified ||
		(result == TM_Deleted && follows))
		return NULL;
	if (!follows && (result == TM_Updated || result == TM_Deleted))
		ereport(
			ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("could not serialize access due to concurrent update")));
	elog(ERROR, "unexpected result %d of locking a row", result);
}

static GiCall *
add_lock(LockState *state, GiBatch *batch, const GiMember *member,
		 TupleTableSlot *row)
{
	const GiIndex *index = member->index;
	int ncolumns = index->ncolumns - index->row_key;
	Oid roleid = list_nth_oid(state->private, GI_LOCKS_ROLE);
	GiConn *conn =
		gi_borrow(member->partition->relid, gi_user_or_current(roleid));
	GiEntry *entry = gi_entry_create(index, member->id, 0);
	const char **params;
	StringInfoData sql;

	for (int i = 0; i < ncolumns; i++)
	{
		entry->values[index->row_key + i] =
			column(state, row, GI_LOCKS_ROW_KEY, i);
		entry->isnull[index->row_key + i] = false;
	}
	initStringInfo(&sql);
	params =
		gi_append_row_query(&sql, conn, member, NULL, &entry, 1,
							state->mark->strength, state->mark->waitPolicy);
	return gi_batch_add(batch, conn, sql.data, ncolumns, params, false);
}

/* postgres_fdw may have written unnoticed, for a COPY that is under way */
static bool
is_for_one_new_shard(const LockState *state, const GiBatch *batch)
{
	GiConn *conn = ((GiCall *) linitial(batch->calls))->conn;
	ListCell *cell;

	foreach (cell, batch->calls)
		if (((GiCall *) lfirst(cell))->conn != conn)
			return false;
	return list_member_ptr(state->vetted, conn) ?
			   conn->xact.use != GI_USE_WRITE :
			   gi_may_restart(conn);
}

static void
start_over(LockState *state, GiConn *conn)
{
	EState *estate = state->base.ss.ps.state;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Plan *plan = state->child->ps.plan;

	/* A scan that is merely repeated may keep rows of the old snapshot. */
	gi_restart(conn);
	ExecEndNode(&state->child->ps);
	state->child = (LockRowsState *) ExecInitNode(plan, estate, state->eflags);
	state->base.custom_ps = list_make1(state->child);
	state->nrows = state->nlocked = 0;
	state->exhausted = false;
	MemoryContextSwitchTo(caller);
}

/* A shard can also leave a row out by a policy for UPDATE */
static void
lock_foreign(void *arg)
{
	LockState *state = arg;
	GiBatch batch = {.use = GI_USE_WRITE, .may_wait = true};
	GiCall *calls[MAX_BATCH];

	for (int i = state->next; i < state->nlocked; i++)
	{
		const GiMember *member = partition_of(state, state->rows[i])->member;

		calls[i] = member != NULL ?
					   add_lock(state, &batch, member, state->rows[i]) :
					   NULL;
	}
	if (!gi_batch_try(&batch, state->may_start_over &&
								  is_for_one_new_shard(state, &batch)))
		start_over(state, ((GiCall *) linitial(batch.calls))->conn);
	for (int i = state->next; i < state->nlocked; i++)
		if (calls[i] != NULL && PQntuples(calls[i]->result) == 0)
			state->rows[i] = NULL;
	gi_batch_clear(&batch);
}

/*
 * A shard's transaction is never READ COMMITTED, so it fails on a row that
 * another worker has finished with since its snapshot.  That row was locked in
 * the meantime, and is skipped as it would have been a moment earlier.
 */
static void
lock_or_skip(LockState *state)
{
	ErrorData *error = gi_attempt(lock_foreign, state);

	Assert(state->nrows == 1);
	if (error == NULL)
		return;
	if (error->sqlerrcode != ERRCODE_T_R_SERIALIZATION_FAILURE)
		ReThrowError(error);
	state->rows[0] = NULL;
}

static bool
is_limited(const LockState *state)
{
	return list_nth_oid(state->private, GI_LOCKS_LIMITED);
}

/* Have the shards lock the next rows, but none beyond a LIMIT */
static void
lock_batch(LockState *state)
{
	ExprContext *econtext = state->base.ss.ps.ps_ExprContext;
	bool skips = state->mark->waitPolicy == LockWaitSkip;
	bool has_foreign = false;
	MemoryContext caller;

	state->nlocked = is_limited(state) ? state->next + 1 : state->nrows;
	for (int i = state->next; i < state->nlocked; i++)
		has_foreign |= partition_of(state, state->rows[i])->member != NULL;
	if (!has_foreign)
		return;

	ResetExprContext(econtext);
	caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	if (skips && !IsolationUsesXactSnapshot())
		lock_or_skip(state);
	else
		lock_foreign(state);
	MemoryContextSwitchTo(caller);

	if (!skips && !is_limited(state))
		state->batch_size = Min(2 * state->batch_size, MAX_BATCH);
}

static void
read_batch(LockState *state)
{
	EState *estate = state->base.ss.ps.state;
	int size = state->batch_size;

	if (state->may_start_over)
	{
		size = is_limited(state) ? 2 : MAX_BATCH;
		state->vetted = gi_remote_vetted();
	}
	for (state->nrows = state->nlocked = state->next = 0; state->nrows < size;)
	{
		TupleTableSlot *row = ExecProcNode(&state->child->ps);
		TupleTableSlot **copy = &state->copies[state->nrows];

		if ((state->exhausted = TupIsNull(row)))
			break;
		if (size > 1 && *copy == NULL)
			*copy = ExecInitExtraTupleSlot(estate, row->tts_tupleDescriptor,
										   &TTSOpsVirtual);
		state->rows[state->nrows++] =
			size > 1 ? ExecCopySlot(*copy, row) : row;
	}

	/* A shard's cursors would not survive a fresh start, so close them. */
	state->may_start_over &= state->exhausted;
	if (state->may_start_over)
		ExecReScan(&state->child->ps);
}

static TupleTableSlot *
lock_exec(CustomScanState *node)
{
	LockState *state = (LockState *) node;

	while (state->next < state->nrows || !state->exhausted)
	{
		TupleTableSlot *row;
		const Partition *partition;

		CHECK_FOR_INTERRUPTS();
		if (state->next == state->nrows)
			read_batch(state);
		else if (state->next == state->nlocked)
			lock_batch(state);
		else if ((row = state->rows[state->next++]) != NULL)
		{
			state->may_start_over = false;
			partition = partition_of(state, row);
			if (partition->member == NULL)
				row = lock_local(state, partition, row);
			if (!TupIsNull(row))
				return row;
		}
	}
	return NULL;
}

static void
lock_begin(CustomScanState *node, EState *estate, int eflags)
{
	LockState *state = (LockState *) node;
	CustomScan *plan = castNode(CustomScan, node->ss.ps.plan);
	LockRows *child = linitial_node(LockRows, plan->custom_plans);

	state->private = plan->custom_private;
	state->mark = linitial_node(PlanRowMark, child->rowMarks);
	state->child =
		(LockRowsState *) ExecInitNode(&child->plan, estate, eflags);
	state->eflags = eflags;
	state->batch_size = 1;
	state->may_start_over =
		list_nth_oid(state->private, GI_LOCKS_REPEATABLE) &&
		state->mark->waitPolicy != LockWaitSkip &&
		gi_may_see_anew(estate, estate->es_snapshot);
	node->custom_ps = list_make1(state->child);
	Assert(state->mark->isParent && state->child->lr_arowMarks == NIL);

	/* Rows are passed on in whatever slots they come */
	node->ss.ps.resultopsfixed = false;
}

static void
lock_rescan(CustomScanState *node)
{
	LockState *state = (LockState *) node;

	state->nrows = state->nlocked = state->next = 0;
	state->batch_size = 1;
	state->exhausted = false;
	UpdateChangedParamSet(&state->child->ps, node->ss.ps.chgParam);
	ExecReScan(&state->child->ps);
}

static void
lock_end(CustomScanState *node)
{
	LockState *state = (LockState *) node;
	ListCell *cell;

	ExecEndNode(&state->child->ps);
	foreach (cell, state->partitions)
		table_close(((Partition *) lfirst(cell))->rel, NoLock);
}

static const CustomExecMethods exec_methods = {
	.CustomName = "Global Index Lock",
	.BeginCustomScan = lock_begin,
	.ExecCustomScan = lock_exec,
	.ReScanCustomScan = lock_rescan,
	.EndCustomScan = lock_end,
};

static Node *
lock_create_state(CustomScan *plan)
{
	return gi_node_state(sizeof(LockState), &exec_methods);
}

const CustomScanMethods gi_lock_rows_methods = {
	.CustomName = "Global Index Lock",
	.CreateCustomScanState = lock_create_state,
};
