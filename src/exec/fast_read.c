/*
 * fast_read.c
 *	  Telling when shards may be read in one round trip.
 *
 * postgres_fdw takes five, because it keeps a transaction open on the shard.
 * In READ COMMITTED a statement that reads a shard once needs none, and can go
 * over a connection of ours, unless postgres_fdw has a snapshot there.
 *
 * That goes for a routed scan, and for the scans of postgres_fdw that the
 * partition key has chosen.  Which of those a plan has, and whether it has any
 * other, shows only when the executor has started, so they are held back until
 * then.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "utils/guc.h"

#include "exec/fast_read.h"
#include "exec/scan.h"
#include "remote/snapshots.h"
#include "route/fresh.h"
#include "tricks/foreign_scan.h"
#include "tricks/wrapper.h"

/* The nodes of a plan that can read a shard */
typedef struct Readers
{
	List *routed; /* GiScans */
	List *held;	  /* ForeignScanStates */
	bool has_others;
} Readers;

static bool enabled = true;

static bool
is_plain_read(const PlannedStmt *stmt, int eflags)
{
	return enabled && gi_enable_routing && !IsolationUsesXactSnapshot() &&
		   (eflags & EXEC_FLAG_EXPLAIN_ONLY) == 0 &&
		   stmt->commandType == CMD_SELECT && !stmt->hasModifyingCTE &&
		   stmt->rowMarks == NIL && gi_plan_is_self_contained(stmt);
}

/*
 * The next indexed table with shards that a statement names, from a position
 * in its range table on.  Asking about a partition would lock its root.
 */
static GiTable *
next_table(const PlannedStmt *stmt, int *position)
{
	while (*position < list_length(stmt->rtable))
	{
		const RangeTblEntry *rte = list_nth(stmt->rtable, (*position)++);
		GiTable *table = rte->rtekind == RTE_RELATION &&
								 rte->relkind == RELKIND_PARTITIONED_TABLE ?
							 gi_table_of(rte->relid) :
							 NULL;

		if (table != NULL && table->nforeign > 0)
			return table;
	}
	return NULL;
}

static bool
is_candidate(const PlannedStmt *stmt, int eflags)
{
	return is_plain_read(stmt, eflags) && next_table(stmt, &(int){0}) != NULL;
}

/* The scan that remote/borrow.c begins is part of no statement */
void
gi_begin_foreign_scan(ForeignScanState *node, int eflags)
{
	const PlannedStmt *stmt = node->ss.ps.state->es_plannedstmt;

	if (stmt != NULL && is_candidate(stmt, eflags))
		gi_fast_scan_hold(node, eflags);
	else
		gi_postgres_fdw.BeginForeignScan(node, eflags);
}

static bool
find_readers(PlanState *node, void *arg)
{
	Readers *readers = arg;

	if (gi_fast_scan_of(node) != NULL)
		readers->held = list_append_unique_ptr(readers->held, node);
	else if (IsA(node, ForeignScanState))
		readers->has_others = true;
	else if (IsA(node, CustomScanState) &&
			 ((CustomScan *) node->plan)->methods == &gi_scan_methods)
		readers->routed = list_append_unique_ptr(readers->routed, node);
	return planstate_tree_walker(node, find_readers, arg);
}

/*
 * The partition of an indexed table that a scan reads, or the first of those
 * that it joins.  NULL if it reads anything else, which could be a view whose
 * functions write.
 */
static GiPartition *
partition_of(const ForeignScanState *node)
{
	const PlannedStmt *stmt = node->ss.ps.state->es_plannedstmt;
	const Bitmapset *relids = ((ForeignScan *) node->ss.ps.plan)->fs_relids;
	GiPartition *partition = NULL;

	for (int i = -1; (i = bms_prev_member(relids, i)) >= 0;)
	{
		const RangeTblEntry *rte = list_nth(stmt->rtable, i - 1);
		int position = 0;
		GiTable *table;

		if (rte->rtekind != RTE_RELATION)
			continue;
		do
		{
			if ((table = next_table(stmt, &position)) == NULL)
				return NULL;
		} while ((partition = gi_partition_get(table, rte->relid)) == NULL);
	}
	return partition;
}

/* Are its parameters, if it has any, the results of the top plan's InitPlans? */
static bool
runs_once(const Plan *plan, const Plan *top)
{
	Bitmapset *changing = bms_copy(plan->extParam);
	ListCell *init;
	ListCell *param;

	foreach (init, top->initPlan)
		foreach (param, lfirst_node(SubPlan, init)->setParam)
			changing = bms_del_member(changing, lfirst_int(param));
	return bms_is_empty(changing);
}

/*
 * A server's scans are sent together, to share a snapshot.  One that depends
 * on an InitPlan cannot be sent early: it may be pruned, or wait for another.
 */
static bool
can_share_snapshot(const Plan *plan, List *nodes)
{
	ListCell *cell;

	foreach (cell, bms_is_empty(plan->extParam) ? NIL : nodes)
	{
		const Plan *other = ((PlanState *) lfirst(cell))->plan;

		if (other != plan && ((const ForeignScan *) other)->fs_server ==
								 ((const ForeignScan *) plan)->fs_server)
			return false;
	}
	return true;
}

/* A query that asks all shards is not worth a second connection to each */
static bool
fans_out(const GiTable *table, List *partitions)
{
	Bitmapset *positions = NULL;
	ListCell *cell;

	if (table->nforeign == 1 || list_length(partitions) < table->nforeign)
		return false;
	foreach (cell, partitions)
		if (((GiPartition *) lfirst(cell))->table == table)
			positions = bms_add_member(
				positions, ((GiPartition *) lfirst(cell))->position);
	return bms_num_members(positions) == table->nforeign;
}

/* The partition for each of these scans, or NIL if they need postgres_fdw */
static List *
partitions_to_read(const PlannedStmt *stmt, List *nodes)
{
	List *partitions = NIL;
	bool prunes_later = false;
	ListCell *cell;

	foreach (cell, nodes)
	{
		const ForeignScanState *node = lfirst(cell);
		const Plan *plan = node->ss.ps.plan;
		GiPartition *partition = partition_of(node);

		if (partition == NULL || !runs_once(plan, stmt->planTree) ||
			!can_share_snapshot(plan, nodes))
			return NIL;
		partitions = lappend(partitions, partition);
		prunes_later |= !bms_is_empty(plan->extParam);
	}
	foreach (cell, prunes_later ? NIL : partitions)
		if (fans_out(((GiPartition *) lfirst(cell))->table, partitions))
			return NIL;
	return partitions;
}

bool
gi_fast_read_start(const QueryDesc *query, int eflags)
{
	Readers readers = {0};
	List *partitions = NIL;
	List *scans = NIL;
	MemoryContext caller;
	ListCell *cell;

	if (!is_candidate(query->plannedstmt, eflags))
		return false;

	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	(void) find_readers(query->planstate, &readers);
	foreach (cell, readers.held)
		scans = lappend(scans, gi_fast_scan_of(lfirst(cell)));

	/* Two scans of one shard must see the same snapshot of it */
	if (!readers.has_others && readers.routed == NIL)
		partitions = partitions_to_read(query->plannedstmt, readers.held);
	else if (!readers.has_others && scans == NIL &&
			 list_length(readers.routed) == 1)
		((GiScan *) linitial(readers.routed))->is_only_reader = true;

	if (partitions != NIL)
		gi_fast_scans_adopt(query, scans, partitions);
	foreach (cell, partitions == NIL ? scans : NIL)
		gi_fast_scan_release(lfirst(cell));
	MemoryContextSwitchTo(caller);
	return !readers.has_others && (scans == NIL || partitions != NIL);
}

bool
gi_fast_read_allowed(const GiScan *scan)
{
	const EState *estate = scan->base.ss.ps.state;

	return scan->is_only_reader && scan->may_use_own_connection &&
		   gi_may_see_anew(estate, estate->es_snapshot);
}

/*
 * A transaction of postgres_fdw may have changed the rows, and if it has only
 * read them, it must not go on to show older ones than we do.  Neither is so
 * while it has run nothing since it was begun afresh.
 */
bool
gi_fast_read_reaches(Oid serverid, Oid roleid)
{
	const GiConn *conn;

	if (gi_shard_snapshot_since(serverid) == DT_NOEND)
		return true;
	gi_restart_outdated(serverid);
	conn = gi_connection(serverid, roleid, GI_CHANNEL_BORROWED);
	return conn->xact.use == GI_USE_READ && conn->is_unused;
}

void
gi_fast_read_init(void)
{
	DefineCustomBoolVariable(
		"global_index.fast_reads",
		"Lets a read in READ COMMITTED ask shards in one round trip.",
		"This takes a second connection to each shard that is read.", &enabled,
		enabled, PGC_USERSET, 0, NULL, NULL, NULL);
}
