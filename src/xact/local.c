/*
 * local.c
 *	  Telling whether a transaction has changed the coordinator's own tables.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "xact/internal.h"

static void
note_target(char relkind, char persistence)
{
	if (relkind != RELKIND_RELATION)
		return;
	gi_xact.has_local_target = true;
	gi_xact.has_unlogged_target |= persistence == RELPERSISTENCE_UNLOGGED;
}

void
gi_xact_note_target(Oid relid)
{
	note_target(get_rel_relkind(relid), get_rel_persistence(relid));
}

static void
note_targets(List *infos)
{
	ListCell *cell;

	foreach (cell, infos)
	{
		Relation rel = ((ResultRelInfo *) lfirst(cell))->ri_RelationDesc;

		note_target(rel->rd_rel->relkind, rel->rd_rel->relpersistence);
		if (!gi_xact.has_indexed_target)
			gi_xact.has_indexed_target =
				gi_table_of(RelationGetRelid(rel)) != NULL;
	}
}

/* The last list has the partitions in which an upsert has found its rows */
void
gi_xact_note_executor(const QueryDesc *query)
{
	note_targets(query->estate->es_opened_result_relations);
	note_targets(query->estate->es_tuple_routing_result_relations);
	note_targets(query->estate->es_trig_target_relations);
}

/* The executor sees to what these run, and each truncated table is noted */
void
gi_xact_note_utility(Node *statement)
{
	if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->is_from)
		gi_xact_note_target(RangeVarGetRelid(
			((CopyStmt *) statement)->relation, NoLock, true));
	if (!IsA(statement, ExecuteStmt) && !IsA(statement, PrepareStmt) &&
		!IsA(statement, TruncateStmt))
		gi_xact.has_local_target |=
			GetCommandLogLevel(statement) <= LOGSTMT_MOD;
}

/* A statement may have changed no row, and a sequence writes WAL too */
bool
gi_changes_coordinator(void)
{
	return gi_xact.has_unlogged_target ||
		   (gi_xact.has_local_target && XactLastRecEnd != gi_xact.entries_end);
}
