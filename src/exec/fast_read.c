/*
 * fast_read.c
 *	  Telling when shards may be read in one round trip.
 *
 * postgres_fdw takes five, because it keeps a transaction open on the shard.
 * In READ COMMITTED a statement that reads a shard once needs none, and can go
 * over a connection of ours, unless postgres_fdw has been there before.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "utils/guc.h"

#include "exec/scan.h"
#include "route/fresh.h"

static bool enabled = true;

bool
gi_fast_read_allowed(const GiScan *scan)
{
	const EState *estate = scan->base.ss.ps.state;
	const PlannedStmt *stmt = estate->es_plannedstmt;
	int nremote = 0;
	ListCell *cell;

	if (!enabled || !scan->may_use_own_connection ||
		stmt->commandType != CMD_SELECT || stmt->hasModifyingCTE ||
		stmt->rowMarks != NIL || !gi_may_see_anew(estate, estate->es_snapshot))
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
		"Lets a read in READ COMMITTED ask shards in one round trip.",
		"This takes a second connection to each shard that is read.", &enabled,
		enabled, PGC_USERSET, 0, NULL, NULL, NULL);
}
