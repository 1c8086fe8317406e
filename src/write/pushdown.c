/*
 * pushdown.c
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

typedef struct Pushdown
{
	GiSender sender;
	List *private;
	List *params; /* of ExprState */
	bool recurs; /* only a generic plan still has the statement's parameters */
	bool may_restart;
	int nrestarts;
	bool has_run;
	PGresult *result;
	int nrows;
	int next;
} Pushdown;

/* One of them can be a subquery, which can use the connection */
static const char **
evaluate_params(const Pushdown *pushdown, ExprContext *econtext)
{
	int n = list_length(pushdown->params);
	const char **texts = palloc(n * sizeof(char *));

	for (int i = 0; i < n; i++)
	{
		ExprState *param = list_nth(pushdown->params, i);
		bool isnull;
		Datum value = ExecEvalExpr(param, econtext, &isnull);

		texts[i] = isnull ?
					   NULL :
					   gi_value_text(exprType((Node *) param->expr), value);
	}
	return texts;
}

static void
run(Pushdown *pushdown, ExprContext *econtext)
{
	const char **params = evaluate_params(pushdown, econtext);
	GiBatch batch = {0};
	GiConn *conn = gi_sender_connect(&pushdown->sender);
	bool restartable = pushdown->may_restart && gi_may_restart_cheaply(conn);

	gi_sender_add(&pushdown->sender, &batch, conn,
				  strVal(list_nth(pushdown->private, PRIVATE_SQL)),
				  list_length(pushdown->params), params, pushdown->recurs);

	while (!gi_try_with_take(
		&batch, restartable && pushdown->nrestarts < MAX_RESTARTS,
		RelationGetRelid(pushdown->sender.relation), pushdown->sender.roleid))
	{
		gi_restart(conn);
		pushdown->nrestarts++;
	}
	pushdown->has_run = true;
	pushdown->result = ((GiCall *) linitial(batch.calls))->result;
	pushdown->nrows =
		pushdown->sender.decoder != NULL ?
			PQntuples(pushdown->result) :
			(int) strtol(PQcmdTuples(pushdown->result), NULL, 10);
}

/* Core calls this in the memory of one row */
static TupleTableSlot *
iterate(ForeignScanState *node)
{
	Pushdown *pushdown = (Pushdown *) node->fdwroutine;
	ProjectionInfo *returning = node->resultRelInfo->ri_projectReturning;
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;
	int ndone;

	if (!pushdown->has_run)
		run(pushdown, node->ss.ps.ps_ExprContext);
	if (pushdown->next == pushdown->nrows)
	{
		gi_clear(pushdown->result);
		pushdown->result = NULL;
		return ExecClearTuple(slot);
	}

	ndone = returning != NULL ? 1 : pushdown->nrows;
	pushdown->next += ndone;
	if (boolVal(list_nth(pushdown->private, PRIVATE_COUNTS)))
		node->ss.ps.state->es_processed += ndone;
	if (returning == NULL)
	{
		if (node->ss.ps.instrument != NULL)
			node->ss.ps.instrument->tuplecount += ndone;
		return iterate(node);
	}

	if (pushdown->sender.decoder != NULL)
		gi_sender_store(&pushdown->sender, pushdown->result,
						pushdown->next - 1, slot);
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

static Pushdown *
pushdown_of(const PlanState *node)
{
	FdwRoutine *routine = IsA(node, ForeignScanState) ?
							  ((ForeignScanState *) node)->fdwroutine :
							  NULL;

	return routine != NULL && routine->IterateDirectModify == iterate ?
			   (Pushdown *) routine :
			   NULL;
}

void
gi_pushdown_allow_restart(PlanState *node, bool allowed)
{
	if (pushdown_of(node) != NULL)
		pushdown_of(node)->may_restart = allowed;
}

bool
gi_pushdown_has_restarted(const PlanState *node)
{
	return pushdown_of(node) != NULL && pushdown_of(node)->nrestarts > 0;
}

bool
gi_pushdown_is_pruned(const ResultRelInfo *info)
{
	return info->ri_usesFdwDirectModify &&
		   info->ri_FdwRoutine->BeginDirectModify == gi_begin_direct_modify;
}

void
gi_begin_direct_modify(ForeignScanState *node, int eflags)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	Pushdown *pushdown;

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

	pushdown = palloc0(sizeof(Pushdown));
	gi_sender_init(&pushdown->sender, node->ss.ps.state, node->resultRelInfo);
	pushdown->private = plan->fdw_private;
	pushdown->recurs = gi_has_parameter((Node *) plan->fdw_exprs, NULL);
	pushdown->may_restart = has_one_target(node->ss.ps.state);
	pushdown->params = ExecInitExprList(plan->fdw_exprs, &node->ss.ps);
	gi_sender_expect(&pushdown->sender,
					 list_nth(plan->fdw_private, PRIVATE_RETURNED));

	pushdown->sender.routine = *node->fdwroutine;
	pushdown->sender.routine.IterateDirectModify = iterate;
	pushdown->sender.routine.ReScanForeignScan = rescan;
	node->fdwroutine = &pushdown->sender.routine;
}
