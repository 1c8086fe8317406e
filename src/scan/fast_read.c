/*
 * fast_read.c
 *	  Telling when shards may be read in one round trip.
 *
 * postgres_fdw takes five, because it keeps a transaction open on the shard. A
 * read that is all there is to its own transaction needs none, and can go over
 * a connection of ours.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "scan/exec.h"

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
fast_read_executor_start(QueryDesc *query, int eflags)
{
	count_statement();
	next_executor_start(query, eflags);
}

static void
fast_read_process_utility(PlannedStmt *stmt, const char *text, bool read_only,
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
gi_fast_read_allowed(const GiScan *scan)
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

void
gi_fast_read_init(void)
{
	DefineCustomBoolVariable(
		"global_index.fast_reads",
		"Lets a read that is its own transaction ask shards in one round trip.",
		"This takes a second connection to each shard that is read.", &enabled,
		enabled, PGC_USERSET, 0, NULL, NULL, NULL);

	next_executor_start =
		ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	ExecutorStart_hook = fast_read_executor_start;
	next_process_utility =
		ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = fast_read_process_utility;
	RegisterXactCallback(at_transaction_end, NULL);
}
