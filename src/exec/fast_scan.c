/*
 * fast_scan.c
 *	  Running a scan of postgres_fdw in one round trip.
 *
 * The plan and the query stay postgres_fdw's.  When the first row is wanted,
 * the query goes to the shard without a cursor, and its whole result is kept.
 * If that fails, or the result is too large, no row has been returned yet, and
 * postgres_fdw begins the scan as if nothing had happened.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/execAsync.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "exec/fast_read.h"
#include "remote/snapshots.h"
#include "route/fresh.h"
#include "rows/rows.h"
#include "tricks/foreign_scan.h"

/* How many rows will be wanted of a node, if no number is known */
#define ALL_ROWS (-1)
#define SOME_ROWS (-2)

/* What libpq keeps for each field, beside its text */
#define FIELD_OVERHEAD 20

struct GiFastScan
{
	FdwRoutine routine; /* the node points to this */
	FdwRoutine *original;
	ForeignScanState *node;
	int eflags;
	Oid serverid;
	Oid roleid;

	/* Once it is adopted */
	const QueryDesc *statement;
	List *peers; /* all of the statement's, this one too */
	const GiPartition *partition;
	int64 wanted;

	GiCall *call; /* once it is sent */
	GiDecoder *decoder;
	int next_row;
};

static GiForeignQuery
query_of(const GiFastScan *scan)
{
	return gi_foreign_query((ForeignScan *) scan->node->ss.ps.plan);
}

static bool
is_pending(const GiFastScan *scan)
{
	return scan->node->fdwroutine == &scan->routine && scan->call == NULL;
}

void
gi_fast_scan_release(GiFastScan *scan)
{
	scan->node->fdwroutine = scan->original;
	gi_foreign_scan_begin(scan->node, scan->eflags, scan->roleid);
}

static int64
rows_under_limit(const LimitState *limit)
{
	const Limit *plan = (Limit *) limit->ps.plan;

	/* A rescan could want more than the result has. */
	if (!bms_is_empty(plan->plan.extParam) ||
		contain_volatile_functions(
			(Node *) list_make2(plan->limitOffset, plan->limitCount)))
		return SOME_ROWS;
	if (limit->lstate == LIMIT_INITIAL || limit->noCount ||
		limit->limitOption == LIMIT_OPTION_WITH_TIES ||
		limit->count > PG_INT64_MAX - limit->offset)
		return SOME_ROWS;
	return limit->offset + limit->count;
}

/* Tell the scans below a node what is known of how many rows they must give */
static void
pass_demand(PlanState *node, int64 wanted)
{
	int64 unless_all = wanted == ALL_ROWS ? ALL_ROWS : SOME_ROWS;

	if (node == NULL)
		return;
	check_stack_depth();
	if (node->qual != NULL)
		wanted = unless_all;

	switch (nodeTag(node))
	{
		case T_ForeignScanState:
			if (gi_fast_scan_of(node) != NULL)
				gi_fast_scan_of(node)->wanted = wanted;
			break;
		case T_AppendState:
			for (int i = 0; i < ((AppendState *) node)->as_nplans; i++)
				pass_demand(((AppendState *) node)->appendplans[i], wanted);
			break;
		case T_MergeAppendState:
			for (int i = 0; i < ((MergeAppendState *) node)->ms_nplans; i++)
				pass_demand(((MergeAppendState *) node)->mergeplans[i],
							wanted);
			break;
		case T_SubqueryScanState:
			pass_demand(((SubqueryScanState *) node)->subplan, wanted);
			break;
		case T_ResultState:
			pass_demand(outerPlanState(node), wanted);
			break;
		case T_LimitState:
			pass_demand(outerPlanState(node),
						rows_under_limit((LimitState *) node));
			break;
		case T_AggState:
			pass_demand(outerPlanState(node),
						((Agg *) node->plan)->aggstrategy == AGG_SORTED ?
							unless_all :
							ALL_ROWS);
			break;
		case T_HashState:
		case T_SortState:
			pass_demand(outerPlanState(node), ALL_ROWS);
			break;
		default:
			pass_demand(outerPlanState(node),
						IsA(node, MergeJoinState) ? SOME_ROWS : unless_all);
			pass_demand(innerPlanState(node), SOME_ROWS);
	}
}

/* A function or a cursor often wants only the first rows, and does not say so */
static int64
demand_of(const QueryDesc *statement)
{
	CommandDest receiver = statement->dest->mydest;

	if (receiver == DestSPI || receiver == DestSQLFunction ||
		gi_is_cursor(statement->estate))
		return SOME_ROWS;
	return ALL_ROWS;
}

static const char **
evaluate(GiFastScan *scan, List *exprs)
{
	PlanState *state = &scan->node->ss.ps;
	const char **texts = palloc(list_length(exprs) * sizeof(char *));
	ListCell *cell;

	foreach (cell, exprs)
	{
		bool isnull;
		Datum value = ExecEvalExpr(ExecInitExpr(lfirst(cell), state),
								   state->ps_ExprContext, &isnull);

		texts[foreach_current_index(cell)] =
			isnull ? NULL : gi_value_text(exprType(lfirst(cell)), value);
	}
	return texts;
}

/*
 * Only a query for one row is prepared.  For any other the shard should see
 * the values before it chooses a plan, as it does with postgres_fdw.
 */
static void
add_call(GiFastScan *scan, GiBatch *batch)
{
	List *params;
	const char *sql = gi_point_query(scan->node, scan->partition, &params);
	bool is_point = sql != NULL;

	if (is_point)
		scan->wanted = ALL_ROWS;
	else
	{
		sql = query_of(scan).sql;
		params = ((ForeignScan *) scan->node->ss.ps.plan)->fdw_exprs;
	}

	/* One row more than postgres_fdw would fetch shows if those are all */
	if (scan->wanted != ALL_ROWS)
		sql = psprintf("SELECT * FROM (%s) q LIMIT " INT64_FORMAT, sql,
					   scan->wanted == SOME_ROWS ?
						   (int64) query_of(scan).fetch_size + 1 :
						   scan->wanted);

	scan->call = gi_batch_add(
		batch, gi_connection(scan->serverid, scan->roleid, GI_CHANNEL_READ),
		sql, list_length(params), evaluate(scan, params), is_point);
	scan->call->most_bytes = (Size) work_mem * 1024 /
							 (bms_is_empty(scan->node->ss.ps.plan->extParam) ?
								  Max(list_length(scan->peers), 1) :
								  1);
}

/* Does the scan's slot hold just values that a text describes? */
static bool
is_decodable(const GiFastScan *scan)
{
	const ForeignScan *plan = (ForeignScan *) scan->node->ss.ps.plan;
	ListCell *cell;

	foreach (cell, plan->fdw_scan_tlist)
		if (exprType((Node *) lfirst_node(TargetEntry, cell)->expr) ==
			RECORDOID)
			return false;
	return !plan->fsSystemCol;
}

static bool
is_worth_trying(const GiFastScan *scan)
{
	const Plan *plan = scan->node->ss.ps.plan;
	double rows = scan->wanted >= 0 ? Min(scan->wanted, plan->plan_rows) :
									  plan->plan_rows;

	if (scan->wanted == SOME_ROWS && rows > query_of(scan).fetch_size)
		return false;
	return rows * (plan->plan_width +
				   FIELD_OVERHEAD * list_length(query_of(scan).attnums)) <=
			   work_mem * 1024.0 &&
		   is_decodable(scan);
}

static bool
is_complete(const GiFastScan *scan)
{
	return scan->wanted != SOME_ROWS ||
		   PQntuples(scan->call->result) <= query_of(scan).fetch_size;
}

/*
 * The scans to send with this one: those of its server, which must share its
 * snapshot, and those that postgres_fdw would run at the same time.
 */
static List *
companions(const GiFastScan *scan)
{
	bool takes_all = scan->node->ss.ps.async_capable;
	List *scans = NIL;
	ListCell *cell;

	foreach (cell, scan->peers)
		takes_all &= bms_is_empty(
			((GiFastScan *) lfirst(cell))->node->ss.ps.plan->extParam);
	foreach (cell, scan->peers)
	{
		GiFastScan *peer = lfirst(cell);

		if (is_pending(peer) &&
			(takes_all || peer->serverid == scan->serverid))
			scans = lappend(scans, peer);
	}
	return scans;
}

static void
run_batch(void *batch)
{
	gi_batch_run(batch);
}

/* All of them get their results, or none does */
static bool
read_all(const QueryDesc *statement, List *scans)
{
	GiBatch batch = {0};
	bool succeeded;
	ListCell *cell;

	if (!gi_may_see_anew(statement->estate, statement->estate->es_snapshot))
		return false;
	pass_demand(statement->planstate, demand_of(statement));
	foreach (cell, scans)
	{
		GiFastScan *scan = lfirst(cell);

		if (!is_worth_trying(scan))
			return false;
		add_call(scan, &batch);
	}

	/* Only now, since an InitPlan can have run a function */
	foreach (cell, scans)
		if (!gi_fast_read_reaches(((GiFastScan *) lfirst(cell))->serverid,
								  ((GiFastScan *) lfirst(cell))->roleid))
			return false;

	succeeded = gi_remote_try(run_batch, &batch);
	foreach (cell, scans)
		succeeded = succeeded && is_complete(lfirst(cell));
	if (!succeeded)
		gi_batch_clear(&batch);
	return succeeded;
}

static GiDecoder *
make_decoder(const GiFastScan *scan)
{
	Bitmapset *attnums = NULL;
	ListCell *cell;

	foreach (cell, query_of(scan).attnums)
	{
		Assert(bms_next_member(attnums, lfirst_int(cell) - 1) < 0);
		attnums = bms_add_member(attnums, lfirst_int(cell));
	}
	return gi_decoder_create(
		scan->node->ss.ss_ScanTupleSlot->tts_tupleDescriptor, attnums, true);
}

/* Returns false if the scan has become postgres_fdw's */
static bool
ensure_result(GiFastScan *scan)
{
	MemoryContext caller;
	List *scans;
	bool succeeded;
	ListCell *cell;

	if (scan->decoder != NULL)
		return true;

	caller = MemoryContextSwitchTo(scan->node->ss.ps.state->es_query_cxt);
	scans = companions(scan);
	succeeded = scan->statement != NULL && read_all(scan->statement, scans);
	foreach (cell, scans)
	{
		GiFastScan *each = lfirst(cell);

		if (succeeded)
			each->decoder = make_decoder(each);
		else
		{
			gi_snapshots_note_server(each->serverid);
			gi_fast_scan_release(each);
			gi_fresh_note_scan(each->node, each->roleid);
		}
	}
	MemoryContextSwitchTo(caller);
	return succeeded;
}

static TupleTableSlot *
iterate(ForeignScanState *node)
{
	GiFastScan *scan = (GiFastScan *) node->fdwroutine;
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;

	if (!ensure_result(scan))
		return node->fdwroutine->IterateForeignScan(node);
	if (scan->next_row == PQntuples(scan->call->result))
		return ExecClearTuple(slot);
	gi_decoder_store(scan->decoder, scan->call->result, scan->next_row++,
					 slot);
	return slot;
}

static void
request(AsyncRequest *request)
{
	ForeignScanState *node = (ForeignScanState *) request->requestee;

	if (ensure_result((GiFastScan *) node->fdwroutine))
		ExecAsyncRequestDone(request,
							 node->ss.ps.ExecProcNodeReal(&node->ss.ps));
	else
		node->fdwroutine->ForeignAsyncRequest(request);
}

static void
rescan(ForeignScanState *node)
{
	((GiFastScan *) node->fdwroutine)->next_row = 0;
}

static void
end_scan(ForeignScanState *node)
{
	GiFastScan *scan = (GiFastScan *) node->fdwroutine;

	if (scan->call != NULL)
		gi_clear(scan->call->result);
}

/* Until it is adopted, its first row would go to postgres_fdw */
void
gi_fast_scan_hold(ForeignScanState *node, int eflags)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	GiFastScan *scan = palloc(sizeof(GiFastScan));

	*scan = (GiFastScan){.routine = *node->fdwroutine,
						 .original = node->fdwroutine,
						 .node = node,
						 .eflags = eflags,
						 .serverid = plan->fs_server,
						 .roleid = gi_scanning_role(node),
						 .peers = list_make1(scan),
						 .wanted = SOME_ROWS};
	scan->routine.IterateForeignScan = iterate;
	scan->routine.ForeignAsyncRequest = request;
	scan->routine.ReScanForeignScan = rescan;
	scan->routine.EndForeignScan = end_scan;
	node->fdwroutine = &scan->routine;
}

GiFastScan *
gi_fast_scan_of(const PlanState *node)
{
	FdwRoutine *routine = IsA(node, ForeignScanState) ?
							  ((const ForeignScanState *) node)->fdwroutine :
							  NULL;

	return routine != NULL && routine->IterateForeignScan == iterate ?
			   (GiFastScan *) routine :
			   NULL;
}

void
gi_fast_scans_adopt(const QueryDesc *query, List *scans, List *partitions)
{
	ListCell *cell;
	ListCell *partition;

	forboth (cell, scans, partition, partitions)
	{
		GiFastScan *scan = lfirst(cell);

		scan->statement = query;
		scan->peers = scans;
		scan->partition = lfirst(partition);
	}
}
