/*
 * express.c
 *	  Reading from shards in one round trip.
 *
 * postgres_fdw takes five, because it keeps a transaction open on the shard. A
 * read that is all there is to its own transaction needs none.  It goes over a
 * connection of ours, as one pipeline.
 *
 * Nothing here reports an error of the shard: postgres_fdw gets to try next.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "scan/exec.h"

/* One pipeline */
typedef struct Trip
{
	Oid serverid;
	Oid roleid;
	GiConn *conn;
	List *queries;
} Trip;

static bool enabled = true;

static ExecutorStart_hook_type next_executor_start;
static ProcessUtility_hook_type next_process_utility;

/* Statements started in this transaction at any depth, counted up to two */
static int nstatements;

static void
count_statement(void)
{
	nstatements = Min(nstatements + 1, 2);
}

static void
express_executor_start(QueryDesc *query, int eflags)
{
	count_statement();
	next_executor_start(query, eflags);
}

static void
express_process_utility(PlannedStmt *stmt, const char *text, bool read_only,
						ProcessUtilityContext context, ParamListInfo params,
						QueryEnvironment *environment, DestReceiver *dest,
						QueryCompletion *completion)
{
	/* These two only wrap the statement that counts */
	if (!IsA(stmt->utilityStmt, ExecuteStmt) &&
		!IsA(stmt->utilityStmt, ExplainStmt))
		count_statement();
	next_process_utility(stmt, text, read_only, context, params, environment,
						 dest, completion);
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT ||
		event == XACT_EVENT_PREPARE)
		nstatements = 0;
}

bool
gi_express_allowed(const GiScan *scan)
{
	const PlannedStmt *stmt = scan->base.ss.ps.state->es_plannedstmt;
	int nremote = 0;
	ListCell *cell;

	if (!enabled || !scan->may_use_own_connection || nstatements != 1 ||
		stmt->commandType != CMD_SELECT || stmt->hasModifyingCTE ||
		stmt->rowMarks != NIL || IsTransactionBlock() || IsSubTransaction() ||
		IsolationUsesXactSnapshot() || IsInParallelMode())
		return false;

	/* Two scans of one shard must see the same snapshot of it */
	foreach (cell, stmt->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		nremote += rte->rtekind == RTE_RELATION &&
				   (rte->relkind == RELKIND_FOREIGN_TABLE ||
					rte->relkind == RELKIND_PARTITIONED_TABLE);
	}
	return nremote == 1;
}

static void
connect_trip(void *arg)
{
	Trip *trip = arg;

	trip->conn = gi_connect(trip->serverid, trip->roleid, GI_CHANNEL_READ);
}

static void
depart(Trip *trip, bool needs_settings)
{
	GiConn *conn = trip->conn;
	bool several = list_length(trip->queries) > 1;
	ListCell *cell;

	gi_pipeline_begin(conn);
	if (several)
		gi_pipeline_add(conn, "BEGIN ISOLATION LEVEL REPEATABLE READ", 0, NULL,
						false, NULL);
	if (needs_settings)
		gi_pipeline_add_settings(conn);
	foreach (cell, trip->queries)
	{
		GiShardQuery *query = lfirst(cell);

		gi_pipeline_add(conn, query->sql, query->nparams, query->params, true,
						&query->result);
	}
	if (several)
		gi_pipeline_add(conn, "COMMIT", 0, NULL, false, NULL);
	gi_pipeline_send(conn);
}

/* Receive the results.  Returns false after an error. */
static bool
arrive(Trip *trip)
{
	PGresult *failure = gi_pipeline_finish(trip->conn);

	if (failure == NULL)
		return true;

	/* Its statements may not suit the shard's table any more */
	gi_clear(failure);
	gi_disconnect(trip->conn);
	return false;
}

/* One trip for each connection; NIL if one cannot be had */
static List *
plan_trips(GiShardQuery *queries, int n, Oid roleid)
{
	List *trips = NIL;

	for (int i = 0; i < n; i++)
	{
		Oid serverid = queries[i].partition->serverid;
		Trip *trip = NULL;
		ListCell *cell;

		foreach (cell, trips)
			if (((Trip *) lfirst(cell))->serverid == serverid)
				trip = lfirst(cell);
		if (trip == NULL)
		{
			trip = palloc(sizeof(Trip));
			*trip = (Trip){serverid, roleid,
						   gi_connected(serverid, roleid, GI_CHANNEL_READ)};

			/* The shard may refuse this further connection */
			if (trip->conn == NULL && gi_attempt(connect_trip, trip) != NULL)
				return NIL;
			trips = lappend(trips, trip);
		}
		trip->queries = lappend(trip->queries, &queries[i]);
	}
	return trips;
}

bool
gi_express_run(GiShardQuery *queries, int n, Oid roleid, bool needs_settings)
{
	List *trips = plan_trips(queries, n, roleid);
	bool succeeded = trips != NIL;
	ListCell *cell;

	foreach (cell, trips)
		depart(lfirst(cell), needs_settings);
	foreach (cell, trips)
		succeeded &= arrive(lfirst(cell));

	for (int i = 0; i < n && !succeeded; i++)
	{
		gi_clear(queries[i].result);
		queries[i].result = NULL;
	}
	return succeeded;
}

void
gi_express_init(void)
{
	DefineCustomBoolVariable(
		"global_index.fast_reads",
		"Lets a read that is its own transaction ask shards in one round trip.",
		"This takes a second connection to each shard that is read.", &enabled,
		enabled, PGC_USERSET, 0, NULL, NULL, NULL);

	next_executor_start =
		ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	ExecutorStart_hook = express_executor_start;
	next_process_utility =
		ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = express_process_utility;
	RegisterXactCallback(at_transaction_end, NULL);
}
