/*
 * snapshots.c
 *	  Since when postgres_fdw may have held a snapshot of each server.
 *
 * It takes one with its first query there, through whichever foreign table,
 * and keeps it to the end of our transaction, even if a savepoint is rolled
 * back.  It does not tell, so we note each statement that can reach a server.
 * Noting too much or too early only makes reads doubt more keys.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "remote/remote.h"
#include "remote/snapshots.h"

/* The first statement of this transaction that could reach a server */
typedef struct Reach
{
	Oid serverid; /* InvalidOid for any */
	TimestampTz since;
} Reach;

static void
note(Oid serverid, TimestampTz since)
{
	MemoryContext caller;
	Reach *reach;
	ListCell *cell;

	foreach (cell, gi_xact.reached)
	{
		reach = lfirst(cell);
		if (reach->serverid == serverid)
		{
			reach->since = Min(reach->since, since);
			return;
		}
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	reach = palloc(sizeof(Reach));
	*reach = (Reach){serverid, since};
	gi_xact.reached = lappend(gi_xact.reached, reach);
	MemoryContextSwitchTo(caller);
}

TimestampTz
gi_shard_snapshot_since(Oid serverid)
{
	TimestampTz since =
		gi_xact.nspreading > 0 ? gi_xact.spreading_since : DT_NOEND;
	ListCell *cell;

	foreach (cell, gi_xact.reached)
	{
		const Reach *reach = lfirst(cell);

		if (reach->serverid == serverid || !OidIsValid(reach->serverid))
			since = Min(since, reach->since);
	}
	return since;
}

void
gi_snapshots_note_server(Oid serverid)
{
	note(serverid, GetCurrentStatementStartTimestamp());
}

/* With use_remote_estimate, the planner has the server explain a query */
void
gi_snapshots_note_planning(Oid relid)
{
	ForeignTable *table;
	ForeignServer *server;
	DefElem *option;

	if (get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE)
		return;
	table = GetForeignTable(relid);
	server = GetForeignServer(table->serverid);
	option = gi_find_option(list_concat(table->options, server->options),
							"use_remote_estimate");
	if (option != NULL && gi_uses_postgres_fdw(server) &&
		defGetBoolean(option))
		gi_snapshots_note_server(table->serverid);
}

/* May it send rows to partitions that its plan does not name? */
static bool
spreads_rows(const PlannedStmt *plan)
{
	ListCell *cell;

	if (plan->commandType == CMD_SELECT && !plan->hasModifyingCTE)
		return false;
	foreach (cell, plan->rtable)
		if (((RangeTblEntry *) lfirst(cell))->relkind ==
			RELKIND_PARTITIONED_TABLE)
			return true;
	return false;
}

/*
 * Until a statement that spreads rows has finished, it counts as reaching
 * every server.  One that fails never finishes.
 */
void
gi_snapshots_note_start(const QueryDesc *query, int eflags)
{
	ListCell *cell;

	if ((eflags & EXEC_FLAG_EXPLAIN_ONLY) != 0)
		return;
	foreach (cell, query->plannedstmt->rtable)
	{
		const RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION &&
			rte->relkind == RELKIND_FOREIGN_TABLE)
			gi_snapshots_note_server(GetForeignServerIdByRelId(rte->relid));
	}
	if (spreads_rows(query->plannedstmt) && gi_xact.nspreading++ == 0)
		gi_xact.spreading_since = GetCurrentStatementStartTimestamp();
}

void
gi_snapshots_note_finish(const QueryDesc *query)
{
	ListCell *cell;

	if (!spreads_rows(query->plannedstmt))
		return;
	foreach (cell, query->estate->es_tuple_routing_result_relations)
	{
		Relation rel = ((ResultRelInfo *) lfirst(cell))->ri_RelationDesc;

		if (rel->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
			note(GetForeignServerIdByRelId(RelationGetRelid(rel)),
				 gi_xact.spreading_since);
	}
	Assert(gi_xact.nspreading > 0);
	gi_xact.nspreading--;
}

void
gi_snapshots_note_utility(const Node *statement)
{
	switch (nodeTag(statement))
	{
		/* These reach a server only through the planner or an executor. */
		case T_CallStmt:
		case T_ClosePortalStmt:
		case T_ConstraintsSetStmt:
		case T_DeallocateStmt:
		case T_DeclareCursorStmt:
		case T_DoStmt:
		case T_ExecuteStmt:
		case T_ExplainStmt:
		case T_FetchStmt:
		case T_LockStmt:
		case T_NotifyStmt:
		case T_PrepareStmt:
		case T_TransactionStmt:
		case T_VariableSetStmt:
		case T_VariableShowStmt:
			break;
		default:
			gi_xact.nreaching++;
			gi_xact.had_reached =
				gi_xact.reached != NIL || gi_xact.nspreading > 0;
			gi_snapshots_note_server(InvalidOid);
	}
}
