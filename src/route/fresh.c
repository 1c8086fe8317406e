/*
 * fresh.c
 *	  Letting each statement in READ COMMITTED see a shard as it is now.
 *
 * postgres_fdw keeps its first snapshot of a shard to the end of the
 * transaction.  So a statement on an indexed table marks those snapshots as
 * outdated, unless another that is open depends on them.  Before it uses such
 * a shard, the transaction there is begun again, if that holds nothing.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "tcop/pquery.h"
#include "utils/snapmgr.h"

#include "remote/remote.h"
#include "route/fresh.h"
#include "tricks/foreign_scan.h"
#include "trust/trust.h"

/* An executor that has not been freed yet, in whose memory this is */
typedef struct Executor
{
	dlist_node node;
	MemoryContextCallback callback;
	const EState *estate;
	bool may_use_shards;
} Executor;

static dlist_head executors = DLIST_STATIC_INIT(executors);

static bool
may_be_remote(const RangeTblEntry *rte)
{
	return rte->rtekind == RTE_RELATION &&
		   (rte->relkind == RELKIND_FOREIGN_TABLE ||
			rte->relkind == RELKIND_PARTITIONED_TABLE);
}

static bool
may_use_shards(const PlannedStmt *plan)
{
	ListCell *cell;

	foreach (cell, plan->rtable)
		if (may_be_remote(lfirst(cell)))
			return true;
	return false;
}

/* A STABLE function's queries run under their caller's snapshot */
bool
gi_may_see_anew(const EState *estate, Snapshot snapshot)
{
	dlist_iter iter;

	if (IsolationUsesXactSnapshot() || IsInParallelMode())
		return false;
	dlist_foreach (iter, &executors)
	{
		const Executor *other = dlist_container(Executor, node, iter.cur);

		if (other->estate != estate &&
			(other->may_use_shards || other->estate->es_snapshot == snapshot))
			return false;
	}
	return true;
}

Snapshot
gi_fresh_snapshot(Snapshot old)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());

	snapshot->curcid = old->curcid;
	UnregisterSnapshot(old);
	gi_horizon_note(snapshot);
	return snapshot;
}

void
gi_fresh_end_run(QueryDesc *query)
{
	if (query->snapshot == query->estate->es_snapshot)
		return;
	UnregisterSnapshot(query->snapshot);
	query->snapshot = RegisterSnapshot(query->estate->es_snapshot);
}

static bool
is_portals(const EState *estate)
{
	return ActivePortal != NULL && ActivePortal->queryDesc != NULL &&
		   ActivePortal->queryDesc->estate == estate;
}

bool
gi_is_cursor(const EState *estate)
{
	return is_portals(estate) &&
		   (ActivePortal->cursorOptions & CURSOR_OPT_FAST_PLAN) != 0;
}

/* Only a SELECT that changes nothing is a portal's query */
int
gi_query_level(const EState *estate)
{
	return is_portals(estate) ? ActivePortal->createLevel :
								GetCurrentTransactionNestLevel();
}

static bool
has_indexed_table_on(const PlannedStmt *plan, Oid serverid)
{
	const GiTable *last = NULL;
	ListCell *cell;

	foreach (cell, plan->rtable)
	{
		const RangeTblEntry *rte = lfirst(cell);
		const GiTable *table =
			may_be_remote(rte) ? gi_table_of(rte->relid) : NULL;

		if (table == NULL || table == last)
			continue;
		for (int i = 0; i < table->npartitions; i++)
			if (table->partitions[i].serverid == serverid)
				return true;
		last = table;
	}
	return false;
}

void
gi_fresh_begin(const QueryDesc *query, int eflags)
{
	List *conns = gi_xact.reached != NIL ? gi_remote_readers() : NIL;
	ListCell *cell;

	gi_xact.nreaching += may_use_shards(query->plannedstmt);
	if (conns == NIL || (eflags & EXEC_FLAG_EXPLAIN_ONLY) != 0 ||
		!gi_may_see_anew(NULL, query->snapshot))
		return;
	foreach (cell, conns)
	{
		GiConn *conn = lfirst(cell);

		conn->xact.is_outdated |=
			has_indexed_table_on(query->plannedstmt, conn->serverid);
	}
}

/* Only a connection that has been borrowed is known.  This is open already. */
void
gi_fresh_note_scan(const ForeignScanState *node, Oid roleid)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;

	gi_restart_outdated(plan->fs_server);
	if (gi_shard_of(plan->fs_server) != NULL &&
		gi_connection(plan->fs_server, roleid, GI_CHANNEL_BORROWED)->xact.use ==
			GI_USE_NONE)
		(void) gi_borrow(gi_scanned_relation(node)->relid, roleid);
}

static bool
borrow_from_scans(PlanState *node, void *arg)
{
	const ForeignScanState *scan = (ForeignScanState *) node;

	if (IsA(node, ForeignScanState) && scan->fdw_state != NULL)
		gi_fresh_note_scan(scan, gi_scanning_role(scan));
	return planstate_tree_walker(node, borrow_from_scans, arg);
}

static void
forget_executor(void *arg)
{
	dlist_delete(&((Executor *) arg)->node);
}

void
gi_fresh_note(const QueryDesc *query, int eflags)
{
	const PlannedStmt *plan = query->plannedstmt;
	MemoryContext memory = query->estate->es_query_cxt;
	Executor *executor;
	ListCell *cell;

	if (IsolationUsesXactSnapshot() || (eflags & EXEC_FLAG_EXPLAIN_ONLY) != 0)
		return;
	executor = MemoryContextAlloc(memory, sizeof(Executor));
	*executor = (Executor){.callback = {forget_executor, executor},
						   .estate = query->estate,
						   .may_use_shards = may_use_shards(plan)};
	MemoryContextRegisterResetCallback(memory, &executor->callback);
	dlist_push_head(&executors, &executor->node);

	if (gi_xact.reached == NIL || !executor->may_use_shards)
		return;
	/* The scans of a write or a lock may be begun only later. */
	foreach (cell, plan->resultRelations != NIL || plan->rowMarks != NIL ?
					   plan->rtable :
					   NIL)
	{
		const RangeTblEntry *rte = lfirst(cell);

		if (may_be_remote(rte) && rte->relkind == RELKIND_FOREIGN_TABLE)
			gi_restart_outdated(GetForeignServerIdByRelId(rte->relid));
	}
	(void) borrow_from_scans(query->planstate, NULL);
}
