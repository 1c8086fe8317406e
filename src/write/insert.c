/*
 * insert.c
 *	  Sending the rows of an INSERT to a shard.
 *
 * postgres_fdw begins as usual, and so makes the SQL.  We send the rows of
 * short statements.  Long ones are left to it: their round trips to begin and
 * to prepare hardly count, and it has them prepared even behind a pooler.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "write/sender.h"
#include "write/vacated.h"

/* So many times we send rows to one partition in one statement */
#define MAX_SENDS 16

/* Rows that go out together, where postgres_fdw would send each by itself */
#define MAX_PIPELINED 100

/* The first fields of postgres_fdw's private PgFdwModifyState */
typedef struct ModifyStatePrefix
{
	Relation rel;
	AttInMetadata *attinmeta;
	PGconn *conn;
	void *conn_state;
	char *prepared_name;
	char *sql;
	char *sql_for_one_row;
	List *attnums;
	int values_end; /* in that */
	int batch_size;
	bool has_returning;
	List *returned;
} ModifyStatePrefix;

typedef struct Insert
{
	GiSender sender;
	ModifyStatePrefix *state;
	const ModifyTableState *modify;
	PlanState *source;
	bool pipelines; /* each row of a batch has a statement of its own */
	int nsends;
} Insert;

/* The arguments of either callback that begins; "private" is NIL for routing */
typedef struct Beginning
{
	ModifyTableState *modify;
	ResultRelInfo *info;
	List *private;
	int position;
	int eflags;
} Beginning;

static bool
is_sent(TupleDesc desc, int attnum)
{
	return TupleDescAttr(desc, attnum - 1)->attgenerated == '\0';
}

/* Returns how many there are for each row */
static int
make_params(const Insert *insert, TupleTableSlot **rows, int nrows,
			const char **params)
{
	TupleDesc desc = RelationGetDescr(insert->sender.relation);
	int level = gi_formats_pin();
	int width = 0;
	int n = 0;
	ListCell *cell;

	foreach (cell, insert->state->attnums)
		width += is_sent(desc, lfirst_int(cell));
	foreach (cell, insert->state->attnums)
	{
		FmgrInfo output;
		Oid function;
		bool is_varlena;

		if (!is_sent(desc, lfirst_int(cell)))
			continue;
		getTypeOutputInfo(TupleDescAttr(desc, lfirst_int(cell) - 1)->atttypid,
						  &function, &is_varlena);
		fmgr_info(function, &output);
		for (int i = 0; i < nrows; i++)
		{
			bool isnull;
			Datum value = slot_getattr(rows[i], lfirst_int(cell), &isnull);

			params[i * width + n] =
				isnull ? NULL : OutputFunctionCall(&output, value);
		}
		n++;
	}
	gi_formats_unpin(level);
	return width;
}

static char *
sql_for(const Insert *insert, int nrows, int width)
{
	const ModifyStatePrefix *state = insert->state;
	TupleDesc desc = RelationGetDescr(insert->sender.relation);
	int nparams = width;
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendBinaryStringInfo(&sql, state->sql_for_one_row, state->values_end);
	for (int i = 1; i < nrows; i++)
	{
		foreach (cell, state->attnums)
		{
			appendStringInfoString(
				&sql, cell == list_head(state->attnums) ? ", (" : ", ");
			if (is_sent(desc, lfirst_int(cell)))
				appendStringInfo(&sql, "$%d", ++nparams);
			else
				appendStringInfoString(&sql, "DEFAULT");
		}
		appendStringInfoChar(&sql, ')');
	}
	appendStringInfoString(&sql, state->sql_for_one_row + state->values_end);
	return sql.data;
}

/* Are these its last rows in the statement?  A wrong guess costs only time. */
static bool
are_last(const Insert *insert, const ResultRelInfo *info, int nrows)
{
	const ValuesScanState *values = (ValuesScanState *) insert->source;

	if (nrows < info->ri_BatchSize)
		return true;
	if (IsA(values, ValuesScanState))
		return values->curr_idx >= values->array_len - 1;
	return insert->source->plan->plan_rows == insert->nsends + 1;
}

/* Returns how many rows the shard has inserted */
static int
send_rows(Insert *insert, const ResultRelInfo *info, TupleTableSlot **rows,
		  int nrows)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index insert", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	const char **params =
		palloc(sizeof(char *) * nrows * list_length(insert->state->attnums));
	int width = make_params(insert, rows, nrows, params);
	int step = insert->pipelines ? 1 : nrows;
	const char *sql = sql_for(insert, step, width);
	GiConn *conn = gi_sender_connect(&insert->sender);
	GiBatch batch = {0};
	int ninserted = 0;
	ListCell *cell;

	for (int i = 0; i < nrows; i += step, params += width)
		gi_sender_add(&insert->sender, &batch, conn, sql, step * width, params,
					  step == 1);
	if (are_last(insert, info, nrows))
		(void) gi_try_with_take(&batch, false,
								RelationGetRelid(info->ri_RelationDesc),
								insert->sender.roleid);
	else
		gi_batch_run(&batch);
	insert->nsends++;

	foreach (cell, batch.calls)
	{
		PGresult *result = ((GiCall *) lfirst(cell))->result;

		ninserted += (int) strtol(PQcmdTuples(result), NULL, 10);
		if (insert->sender.decoder != NULL && PQntuples(result) > 0)
			gi_sender_store(&insert->sender, result, 0, rows[0]);
	}
	gi_batch_clear(&batch);

	/* The connection may be a new one.  From here on it stays. */
	insert->state->conn = conn->pg;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return ninserted;
}

static TupleTableSlot *
insert_row(EState *estate, ResultRelInfo *info, TupleTableSlot *row,
		   TupleTableSlot *plan_row)
{
	Insert *insert = (Insert *) info->ri_FdwRoutine;

	if (insert->nsends >= MAX_SENDS)
		return gi_postgres_fdw.ExecForeignInsert(estate, info, row, plan_row);
	return send_rows(insert, info, &row, 1) > 0 ? row : NULL;
}

static TupleTableSlot **
insert_batch(EState *estate, ResultRelInfo *info, TupleTableSlot **rows,
			 TupleTableSlot **plan_rows, int *nrows)
{
	Insert *insert = (Insert *) info->ri_FdwRoutine;

	/* send_waiting() may have been here first. */
	if (*nrows == 0)
		return NULL;
	if (insert->pipelines ||
		(insert->nsends == 0 && are_last(insert, info, *nrows)))
	{
		*nrows = send_rows(insert, info, rows, *nrows);
		return *nrows > 0 ? rows : NULL;
	}

	/* postgres_fdw has yet to begin its transaction. */
	if (insert->nsends++ == 0)
		insert->state->conn =
			gi_borrow(RelationGetRelid(info->ri_RelationDesc),
					  insert->sender.roleid)
				->pg;
	return gi_postgres_fdw.ExecForeignBatchInsert(estate, info, rows,
												  plan_rows, nrows);
}

/*
 * The rows of a VALUES list can wait for each other, unless something could
 * miss them meanwhile.  Core sends them before any BEFORE trigger fires.
 */
static bool
may_pipeline(const Insert *insert, const ResultRelInfo *info)
{
	const ValuesScan *values = (ValuesScan *) insert->source->plan;
	const EState *estate = insert->source->state;
	const TriggerDesc *triggers = info->ri_TrigDesc;

	return info->ri_projectReturning == NULL &&
		   info->ri_WithCheckOptions == NIL &&
		   insert->modify->mt_transition_capture == NULL &&
		   (triggers == NULL || !(triggers->trig_insert_before_row ||
								  triggers->trig_insert_after_row)) &&
		   estate->es_plannedstmt->subplans == NIL &&
		   !contain_volatile_functions_not_nextval(
			   (Node *) values->values_lists) &&
		   !contain_volatile_functions_not_nextval(
			   (Node *) values->scan.plan.targetlist);
}

/* Send the rows that core has kept for a pipeline, and have it keep no more */
static void
send_waiting(ResultRelInfo *info)
{
	Insert *insert = (Insert *) info->ri_FdwRoutine;
	int nrows = info->ri_NumSlots;

	info->ri_BatchSize = 1;
	info->ri_NumSlots = 0;
	(void) insert_batch(insert->source->state, info, info->ri_Slots,
						info->ri_PlanSlots, &nrows);
	if (insert->modify->canSetTag)
		insert->source->state->es_processed += nrows;
}

/*
 * Core keeps each partition's rows apart, but a shard's foreign keys and
 * triggers can depend on their order.  So pipelines end with the first row for
 * a second partition on one server.  Returns whether this is such a partition.
 */
static bool
end_pipelines_beside(const Insert *insert)
{
	Oid serverid =
		GetForeignServerIdByRelId(RelationGetRelid(insert->sender.relation));
	ListCell *cell;

	foreach (cell, insert->source->state->es_tuple_routing_result_relations)
	{
		ResultRelInfo *info = lfirst(cell);
		const Insert *other = (Insert *) info->ri_FdwRoutine;

		if (other == NULL || other == insert ||
			info->ri_FdwRoutine->ExecForeignBatchInsert != insert_batch ||
			GetForeignServerIdByRelId(
				RelationGetRelid(info->ri_RelationDesc)) != serverid)
			continue;

		/* Only the server's first can have one. */
		if (other->pipelines)
			send_waiting(info);
		return true;
	}
	return false;
}

static int
batch_size(ResultRelInfo *info)
{
	Insert *insert = (Insert *) info->ri_FdwRoutine;
	int size = gi_postgres_fdw.GetForeignModifyBatchSize(info);

	insert->pipelines = IsA(insert->source, ValuesScanState) &&
						!end_pipelines_beside(insert) && size == 1 &&
						may_pipeline(insert, info);
	if (insert->pipelines)
		return MAX_PIPELINED;

	/* Core would make room for a whole batch. */
	if (IsA(insert->source, ResultState) &&
		outerPlanState(insert->source) == NULL)
		return 1;
	return size;
}

static void
begin_as_usual(void *arg)
{
	const Beginning *b = arg;

	if (b->private == NIL)
		gi_postgres_fdw.BeginForeignInsert(b->modify, b->info);
	else
		gi_postgres_fdw.BeginForeignModify(b->modify, b->info, b->private,
										   b->position, b->eflags);
}

/* COPY has no plan, and an UPDATE that moves rows has needs of its own */
static void
begin(Beginning *beginning)
{
	ModifyTableState *modify = beginning->modify;
	ResultRelInfo *info = beginning->info;
	Oid relid = RelationGetRelid(info->ri_RelationDesc);
	Insert *insert;

	if (modify->operation != CMD_INSERT || modify->ps.plan == NULL ||
		(beginning->eflags & EXEC_FLAG_EXPLAIN_ONLY) != 0 ||
		gi_table_of(relid) == NULL)
	{
		begin_as_usual(beginning);
		return;
	}

	insert = palloc0(sizeof(Insert));
	gi_sender_init(&insert->sender, modify->ps.state, info);
	gi_without_beginning(gi_connection(GetForeignServerIdByRelId(relid),
									   insert->sender.roleid,
									   GI_CHANNEL_BORROWED),
						 relid, begin_as_usual, beginning);
	insert->state = info->ri_FdwState;
	if (insert->state->rel != info->ri_RelationDesc ||
		insert->state->prepared_name != NULL ||
		insert->state->has_returning != (insert->state->returned != NIL) ||
		strcmp(insert->state->sql, insert->state->sql_for_one_row) != 0)
		elog(ERROR, "unexpected state of an INSERT of postgres_fdw");
	insert->modify = modify;
	insert->source = outerPlanState(modify);
	gi_sender_expect(&insert->sender, insert->state->returned);

	insert->sender.routine = *info->ri_FdwRoutine;
	insert->sender.routine.ExecForeignInsert = insert_row;
	insert->sender.routine.ExecForeignBatchInsert = insert_batch;
	insert->sender.routine.GetForeignModifyBatchSize = batch_size;
	info->ri_FdwRoutine = &insert->sender.routine;
}

static Var *
whole_row(const ResultRelInfo *info)
{
	return makeVar((int) info->ri_RangeTableIndex, 0, RECORDOID, -1,
				   InvalidOid, 0);
}

/*
 * Foreign keys get a row that has moved as postgres_fdw returns it, which is
 * with only the columns that RETURNING names.  So it is told of the whole row,
 * under each number that it may have for the table.  And core would not report
 * the move of a row that it keeps for a batch.
 */
void
gi_begin_routed_insert(ModifyTableState *modify, ResultRelInfo *info)
{
	List *returning = info->ri_returningList;
	const GiTable *table =
		modify->operation != CMD_INSERT ?
			gi_table_of(RelationGetRelid(info->ri_RelationDesc)) :
			NULL;

	if (table != NULL && gi_has_referenced_index(table))
	{
		FdwRoutine *routine = palloc(sizeof(FdwRoutine));

		*routine = *info->ri_FdwRoutine;
		routine->GetForeignModifyBatchSize = NULL;
		info->ri_FdwRoutine = routine;
		info->ri_returningList =
			list_make3(whole_row(info), whole_row(modify->resultRelInfo),
					   whole_row(modify->rootResultRelInfo));
	}
	begin(&(Beginning){modify, info});
	info->ri_returningList = returning;
}

void
gi_begin_modify(ModifyTableState *modify, ResultRelInfo *info, List *private,
				int position, int eflags)
{
	Assert(private != NIL);
	begin(&(Beginning){modify, info, private, position, eflags});
}
