/*
 * direct.c
 *	  Sending an UPDATE or a DELETE that a shard can run by itself.
 *
 * postgres_fdw's plan has all that is needed.  One that joins tables on the
 * shard is left to it.
 *
 * The shard's transaction is REPEATABLE READ, so the statement fails on a row
 * that another has changed meanwhile.  If ours is READ COMMITTED and that one
 * holds nothing yet, it starts over.  But the row may have been moved, so this
 * is done only where the statement would not want it in another partition.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/rel.h"

#include "tricks/tricks.h"
#include "write/sender.h"

/* A trigger on the shard may raise that error every time */
#define MAX_RESTARTS 1000

/* postgres_fdw's private list */
enum
{
	PRIVATE_SQL,
	PRIVATE_HAS_RETURNING,
	PRIVATE_RETURNED,
	PRIVATE_COUNTS
};

typedef struct Direct
{
	GiSender sender;
	List *private;
	List *params; /* of ExprState */
	bool may_restart;
	int nrestarts;
	bool has_run;
	PGresult *result;
	int nrows;
	int next;
} Direct;

/* One of them can be a subquery, which can use the connection */
static const char **
evaluate_params(const Direct *direct, ExprContext *econtext)
{
	int n = list_length(direct->params);
	const char **texts = palloc(n * sizeof(char *));

	for (int i = 0; i < n; i++)
	{
		ExprState *param = list_nth(direct->params, i);
		bool isnull;
		Datum value = ExecEvalExpr(param, econtext, &isnull);

		texts[i] = isnull ?
					   NULL :
					   gi_value_text(exprType((Node *) param->expr), value);
	}
	return texts;
}

static void
run(Direct *direct, ExprContext *econtext)
{
	const char **params = evaluate_params(direct, econtext);
	GiBatch batch = {0};
	GiConn *conn = gi_sender_connect(&direct->sender);
	bool restartable = direct->may_restart && gi_may_restart_cheaply(conn);
	const GiCall *call = gi_sender_add(
		&batch, conn, strVal(list_nth(direct->private, PRIVATE_SQL)),
		list_length(direct->params), params);

	while (!gi_try_with_take(
		&batch, restartable && direct->nrestarts < MAX_RESTARTS,
		RelationGetRelid(direct->sender.relation), direct->sender.roleid))
	{
		gi_restart(conn);
		direct->nrestarts++;
	}
	direct->has_run = true;
	direct->result = call->result;
	direct->nrows = direct->sender.decoder != NULL ?
						PQntuples(call->result) :
						(int) strtol(PQcmdTuples(call->result), NULL, 10);
}

/* Core calls this in the memory of one row */
static TupleTableSlot *
iterate(ForeignScanState *node)
{
	Direct *direct = (Direct *) node->fdwroutine;
	ProjectionInfo *returning = node->resultRelInfo->ri_projectReturning;
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;
	int ndone;

	if (!direct->has_run)
		run(direct, node->ss.ps.ps_ExprContext);
	if (direct->next == direct->nrows)
	{
		gi_clear(direct->result);
		direct->result = NULL;
		return ExecClearTuple(slot);
	}

	ndone = returning != NULL ? 1 : direct->nrows;
	direct->next += ndone;
	if (boolVal(list_nth(direct->private, PRIVATE_COUNTS)))
		node->ss.ps.state->es_processed += ndone;
	if (returning == NULL)
	{
		if (node->ss.ps.instrument != NULL)
			node->ss.ps.instrument->tuplecount += ndone;
		return iterate(node);
	}

	if (direct->sender.decoder != NULL)
		gi_sender_store(&direct->sender, direct->result, direct->next - 1,
						slot);
	else
		ExecStoreAllNullTuple(slot);
	return returning->pi_exprContext->ecxt_scantuple = slot;
}

/* A write is never repeated */
static void
rescan(ForeignScanState *node)
{
}

static bool
has_one_target(const EState *estate)
{
	int n = 0;
	ListCell *cell;

	foreach (cell, estate->es_plannedstmt->resultRelations)
		n += rt_fetch(lfirst_int(cell), estate->es_range_table)->relkind !=
			 RELKIND_PARTITIONED_TABLE;
	return n == 1;
}

static Direct *
direct_of(const PlanState *node)
{
	FdwRoutine *routine = IsA(node, ForeignScanState) ?
							  ((ForeignScanState *) node)->fdwroutine :
							  NULL;

	return routine != NULL && routine->IterateDirectModify == iterate ?
			   (Direct *) routine :
			   NULL;
}

void
gi_direct_allow_restart(PlanState *node, bool allowed)
{
	if (direct_of(node) != NULL)
		direct_of(node)->may_restart = allowed;
}

bool
gi_direct_has_restarted(const PlanState *node)
{
	return direct_of(node) != NULL && direct_of(node)->nrestarts > 0;
}

bool
gi_direct_is_pruned(const ResultRelInfo *info)
{
	return info->ri_usesFdwDirectModify &&
		   info->ri_FdwRoutine->BeginDirectModify == gi_begin_direct_modify;
}

void
gi_begin_direct_modify(ForeignScanState *node, int eflags)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	Direct *direct;

	/* The result relation's own copy of the routine is to show that we came. */
	Assert(!gi_result_is_idle(node->resultRelInfo) ||
		   (eflags & EXEC_FLAG_EXPLAIN_ONLY) != 0);
	node->resultRelInfo->ri_FdwRoutine->BeginDirectModify =
		gi_postgres_fdw.BeginDirectModify;

	if ((eflags & EXEC_FLAG_EXPLAIN_ONLY) != 0 || plan->scan.scanrelid == 0 ||
		gi_table_of(RelationGetRelid(node->ss.ss_currentRelation)) == NULL)
	{
		gi_postgres_fdw.BeginDirectModify(node, eflags);
		return;
	}

	direct = palloc0(sizeof(Direct));
	gi_sender_init(&direct->sender, node->ss.ps.state, node->resultRelInfo);
	direct->private = plan->fdw_private;
	direct->may_restart = has_one_target(node->ss.ps.state);
	direct->params = ExecInitExprList(plan->fdw_exprs, &node->ss.ps);
	gi_sender_expect(&direct->sender,
					 list_nth(plan->fdw_private, PRIVATE_RETURNED));

	direct->sender.routine = *node->fdwroutine;
	direct->sender.routine.IterateDirectModify = iterate;
	direct->sender.routine.ReScanForeignScan = rescan;
	node->fdwroutine = &direct->sender.routine;
}
