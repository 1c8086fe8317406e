/*
 * express.c
 *	  Reading from shards in one round trip.
 *
 * postgres_fdw takes five, because it keeps a transaction open on the shard. A
 * read that is all there is to its own transaction needs none.  It goes over a
 * connection of ours, as one pipeline that leaves no session state behind but
 * prepared statements.  These are named after their text, so that whatever a
 * pooler does with the connection, a name never means another statement.
 *
 * Nothing here reports an error of the shard: postgres_fdw gets to try next.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/hsearch.h"

#include "scan/exec.h"

/* A connection prepares no more statements than this */
#define MAX_PREPARED 64

typedef struct LineKey
{
	Oid serverid;
	Oid roleid;
} LineKey;

/* What is known about a role's connection to a server */
typedef struct Line
{
	LineKey key;
	GiConn *conn;
	uint64 generation; /* of the connection that the rest is about */
	bool pooled;	   /* statements do not stay prepared */
	int nprepared;
	uint64 prepared[MAX_PREPARED]; /* hashes of their texts */
} Line;

/* One pipeline */
typedef struct Trip
{
	Line *line;
	List *queries;
	List *awaited; /* for each result, its GiShardQuery or NULL */
} Trip;

static const char read_settings[] =
#include "scan/read_settings.sql.inc"
	;

static bool enabled = true;
static HTAB *lines;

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
connect_line(void *arg)
{
	Line *line = arg;

	line->conn =
		gi_connect(line->key.serverid, line->key.roleid, GI_CHANNEL_READ);
}

/* NULL if the shard refuses this further connection */
static Line *
get_line(Oid serverid, Oid roleid)
{
	LineKey key = {serverid, roleid};
	Line *line;
	bool found;

	if (lines == NULL)
	{
		HASHCTL control = {.keysize = sizeof(LineKey),
						   .entrysize = sizeof(Line)};

		lines = hash_create("global_index read connections", 16, &control,
							HASH_ELEM | HASH_BLOBS);
	}
	line = hash_search(lines, &key, HASH_ENTER, &found);
	if (!found)
		*line = (Line){.key = key};

	if (line->conn != NULL && line->conn->pg != NULL)
		connect_line(line);
	else if (gi_attempt(connect_line, line) != NULL)
		return NULL;

	if (line->generation != line->conn->generation)
	{
		line->generation = line->conn->generation;
		line->nprepared = 0;
		line->pooled = false;
	}
	return line;
}

/* Prepare the statement unless it is.  Returns false if it goes unnamed. */
static bool
prepare(Trip *trip, const char *sql, int nparams, char *name)
{
	Line *line = trip->line;
	uint64 hash =
		hash_bytes_extended((const unsigned char *) sql, (int) strlen(sql), 0);

	if (line->pooled)
		return false;
	snprintf(name, NAMEDATALEN, GI_EXTENSION "_%llx",
			 (unsigned long long) hash);
	for (int i = 0; i < line->nprepared; i++)
		if (line->prepared[i] == hash)
			return true;
	if (line->nprepared == MAX_PREPARED)
		return false;

	gi_check_sent(line->conn,
				  PQsendPrepare(line->conn->pg, name, sql, nparams, NULL));
	trip->awaited = lappend(trip->awaited, NULL);
	line->prepared[line->nprepared++] = hash;
	return true;
}

static void
queue(Trip *trip, const char *sql, GiShardQuery *query)
{
	GiConn *conn = trip->line->conn;
	int nparams = query ? query->nparams : 0;
	const char *const *params = query ? query->params : NULL;
	char name[NAMEDATALEN];

	if (prepare(trip, sql, nparams, name))
		gi_check_sent(conn, PQsendQueryPrepared(conn->pg, name, nparams,
												params, NULL, NULL, 0));
	else
		gi_send(conn, sql, nparams, params);
	trip->awaited = lappend(trip->awaited, query);
}

static void
depart(Trip *trip, bool needs_settings)
{
	PGconn *pg = trip->line->conn->pg;
	bool several = list_length(trip->queries) > 1;
	ListCell *cell;

	trip->awaited = NIL;
	gi_check_sent(trip->line->conn, PQenterPipelineMode(pg));
	if (several)
		queue(trip, "START TRANSACTION ISOLATION LEVEL REPEATABLE READ", NULL);
	if (needs_settings)
		queue(trip, read_settings, NULL);
	foreach (cell, trip->queries)
		queue(trip, ((GiShardQuery *) lfirst(cell))->sql, lfirst(cell));
	if (several)
		queue(trip, "COMMIT", NULL);
	gi_check_sent(trip->line->conn, PQpipelineSync(pg));
}

/* Does the error say that the statement is prepared on another connection? */
static bool
reveals_pooler(const PGresult *result)
{
	const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	return code != NULL &&
		   (strcmp(code, "26000") == 0 || strcmp(code, "42P05") == 0);
}

/* Receive the results.  Returns false after an error. */
static bool
arrive(Trip *trip)
{
	GiConn *conn = trip->line->conn;
	bool failed = false;
	ListCell *cell;

	foreach (cell, trip->awaited)
	{
		GiShardQuery *query = lfirst(cell);
		PGresult *result = gi_next_result(conn);

		if (PQresultStatus(result) == PGRES_FATAL_ERROR)
		{
			failed = true;
			if (!reveals_pooler(result))
			{
				/* Its statements may not suit the shard's table any more */
				gi_clear(result);
				gi_disconnect(conn);
				return false;
			}
			trip->line->pooled = true;
		}

		if (query != NULL)
			query->result = result;
		else
			gi_clear(result);
		gi_next_result(conn); /* each result is followed by NULL */
	}

	gi_clear(gi_next_result(conn)); /* the end of the pipeline */
	gi_check_sent(conn, PQexitPipelineMode(conn->pg));
	if (PQtransactionStatus(conn->pg) != PQTRANS_IDLE)
		gi_command(conn, "ROLLBACK");
	return !failed;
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
			if (((Trip *) lfirst(cell))->line->key.serverid == serverid)
				trip = lfirst(cell);
		if (trip == NULL)
		{
			trip = palloc0(sizeof(Trip));
			trip->line = get_line(serverid, roleid);
			if (trip->line == NULL)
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
