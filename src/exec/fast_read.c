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

#include "exec/scan.h"

static bool enabled = true;

bool
gi_fast_read_allowed(const GiScan *scan)
{
	const PlannedStmt *stmt = scan->base.ss.ps.state->es_plannedstmt;
	int nremote = 0;
	ListCell *cell;

	if (!enabled || !scan->may_use_own_connection ||
		gi_xact.nstatements != 1 || stmt->commandType != CMD_SELECT ||
		stmt->hasModifyingCTE || stmt->rowMarks != NIL ||
		IsTransactionBlock() || IsSubTransaction() ||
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
}
