/*
 * statement.c
 *	  Following the statements that write, and flushing when they end.
 *
 * A table is flushed only once no statement is writing it.  The row triggers
 * of a statement fire when it ends, and so after those of the statements that
 * it calls; only all of them together make a consistent picture.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "write/internal.h"

/*
 * One that has neither an executor nor a target is over, but left its triggers
 * to the statement around it.  Foreign key actions do that.
 */
typedef struct Statement
{
	int level;		 /* of transaction nesting */
	List *roots;	 /* of the indexed tables that it writes */
	EState *estate;	 /* while the executor runs it */
	Oid copy_target; /* while COPY runs it */
} Statement;

static Statement *
push_statement(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Statement *statement = palloc0(sizeof(Statement));

	statement->level = GetCurrentTransactionNestLevel();
	gi_xact.statements = lappend(gi_xact.statements, statement);
	gi_xact.has_written = true;
	MemoryContextSwitchTo(caller);
	return statement;
}

static void
pop_statement(void)
{
	Statement *statement = llast(gi_xact.statements);

	gi_xact.statements = list_delete_last(gi_xact.statements);
	list_free(statement->roots);
	pfree(statement);
}

static void
add_target(Statement *statement, Oid relid)
{
	GiTable *table = gi_table_of(relid);
	MemoryContext caller;

	if (table == NULL || list_member_oid(statement->roots, table->relid))
		return;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	statement->roots = lappend_oid(statement->roots, table->relid);
	MemoryContextSwitchTo(caller);
	gi_foreign_prepare(table);
}

/* COPY locks just the partitions that it routes a row to */
static bool
is_locked_for_writing(Oid relid)
{
	return CheckRelationOidLockedByMe(relid, RowExclusiveLock, false);
}

static void
note_foreign_write(Oid relid, Oid roleid, bool inserts,
				   const Bitmapset *updated)
{
	GiTable *table = gi_table_of(relid);

	gi_note_write(relid, roleid);
	if (table != NULL)
		gi_foreign_note(table, relid, relid, roleid, inserts, updated);
}

/* A WITH clause can write in another way than its statement */
static CmdType
operation_on(const EState *estate, const ResultRelInfo *info)
{
	ListCell *cell;

	foreach (cell, estate->es_auxmodifytables)
	{
		const ModifyTableState *node = lfirst(cell);

		for (int i = 0; i < node->mt_nrels; i++)
			if (&node->resultRelInfo[i] == info)
				return node->operation;
	}
	return estate->es_plannedstmt->commandType;
}

static void
note_result_relations(EState *estate, List *infos, bool routed)
{
	ListCell *cell;

	foreach (cell, infos)
	{
		ResultRelInfo *info = lfirst(cell);
		Bitmapset *updated;

		if (info->ri_FdwRoutine == NULL)
			continue;
		updated = routed ? NULL : ExecGetUpdatedCols(info, estate);
		note_foreign_write(RelationGetRelid(info->ri_RelationDesc),
						   gi_result_rel_user(info, estate),
						   routed ||
							   (bms_is_empty(updated) &&
								operation_on(estate, info) != CMD_DELETE),
						   updated);
	}
}

/* Note the foreign tables that a statement has written so far */
static void
note_writes(const Statement *statement)
{
	ListCell *cell;

	if (statement->estate != NULL)
	{
		note_result_relations(statement->estate,
							  statement->estate->es_opened_result_relations,
							  false);
		note_result_relations(
			statement->estate,
			statement->estate->es_tuple_routing_result_relations, true);
	}
	else if (OidIsValid(statement->copy_target))
	{
		foreach (cell,
				 find_all_inheritors(statement->copy_target, NoLock, NULL))
			if (is_locked_for_writing(lfirst_oid(cell)) &&
				get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
				note_foreign_write(lfirst_oid(cell), GetUserId(), true, NULL);
	}
}

bool
gi_statement_writes_table(Oid root)
{
	ListCell *cell;

	foreach (cell, gi_xact.statements)
		if (list_member_oid(((Statement *) lfirst(cell))->roots, root))
			return true;
	return false;
}

void
gi_write_flush_cascades(void)
{
	Oid root;

	while (OidIsValid(root = gi_cascade_next_root()))
		if (!gi_statement_writes_table(root))
			gi_flush(root);
}

/* End a statement, and those inside it that left their triggers to it */
static void
end_statement(int position)
{
	List *roots = NIL;
	ListCell *cell;

	note_writes(list_nth(gi_xact.statements, position));
	while (list_length(gi_xact.statements) > position)
	{
		roots = list_concat_unique_oid(
			roots, ((Statement *) llast(gi_xact.statements))->roots);
		pop_statement();
	}

	foreach (cell, roots)
		if (!gi_statement_writes_table(lfirst_oid(cell)))
			gi_flush(lfirst_oid(cell));
	list_free(roots);
	gi_write_flush_cascades();
}

void
gi_write_executor_started(QueryDesc *query, int eflags)
{
	const PlannedStmt *plan = query->plannedstmt;
	Statement *statement;
	ListCell *cell;

	if (plan->resultRelations == NIL || (eflags & EXEC_FLAG_EXPLAIN_ONLY) ||
		IsParallelWorker())
		return;

	statement = push_statement();
	statement->estate = query->estate;
	foreach (cell, query->estate->es_opened_result_relations)
		add_target(statement,
				   RelationGetRelid(
					   ((ResultRelInfo *) lfirst(cell))->ri_RelationDesc));
}

void
gi_write_executor_finished(QueryDesc *query)
{
	EState *estate = query->estate;

	for (int i = list_length(gi_xact.statements) - 1; i >= 0; i--)
	{
		Statement *statement = list_nth(gi_xact.statements, i);
		MemoryContext caller;

		if (statement->estate != estate)
			continue;

		caller = MemoryContextSwitchTo(estate->es_query_cxt);
		if (!(estate->es_top_eflags & EXEC_FLAG_SKIP_TRIGGERS) || i == 0)
			end_statement(i);
		else
		{
			/* Rather than pile up, it leaves its tables to a single stand-in. */
			Statement *below = list_nth(gi_xact.statements, i - 1);

			note_writes(statement);
			statement->estate = NULL;
			if (i == list_length(gi_xact.statements) - 1 &&
				below->estate == NULL && !OidIsValid(below->copy_target) &&
				below->level == statement->level)
			{
				MemoryContextSwitchTo(TopTransactionContext);
				below->roots =
					list_concat_unique_oid(below->roots, statement->roots);
				pop_statement();
			}
		}
		MemoryContextSwitchTo(caller);
		break;
	}
}

void
gi_write_begin_copy(Oid relid)
{
	Statement *statement = push_statement();

	statement->copy_target = relid;
	add_target(statement, relid);
}

void
gi_write_end_copy(Oid relid)
{
	int position = list_length(gi_xact.statements) - 1;

	while (
		((Statement *) list_nth(gi_xact.statements, position))->copy_target !=
		relid)
		position--;
	end_statement(position);
}

void
gi_write_flush(GiTable *table)
{
	ListCell *cell;

	foreach (cell, gi_xact.statements)
		if (list_member_oid(((Statement *) lfirst(cell))->roots, table->relid))
			note_writes(lfirst(cell));
	gi_flush(table->relid);
}

/* A write to any table of a shard can change the others there */
static bool
can_change(List *infos, const GiPartition *partition)
{
	ListCell *cell;

	foreach (cell, infos)
	{
		const ResultRelInfo *info = lfirst(cell);
		Oid relid = RelationGetRelid(info->ri_RelationDesc);

		if (relid == partition->relid ||
			(info->ri_FdwRoutine != NULL &&
			 GetForeignServerIdByRelId(relid) == partition->serverid))
			return true;
	}
	return false;
}

bool
gi_statement_changed(const GiPartition *partition, Snapshot snapshot)
{
	ListCell *cell;

	foreach (cell, gi_xact.statements)
	{
		const Statement *statement = lfirst(cell);
		const EState *estate = statement->estate;

		if (estate == NULL &&
			list_member_oid(statement->roots, partition->table->relid) &&
			is_locked_for_writing(partition->relid))
			return true;
		if (OidIsValid(statement->copy_target) && partition->is_foreign &&
			get_rel_relkind(statement->copy_target) != RELKIND_RELATION)
			return true;

		/*
		 * A statement must not see its own rows.  The entries do not have them
		 * yet, while a shard that was asked directly would show them.
		 */
		if (estate != NULL && snapshot->curcid > estate->es_output_cid &&
			(can_change(estate->es_opened_result_relations, partition) ||
			 can_change(estate->es_tuple_routing_result_relations, partition)))
			return true;
	}
	return false;
}

void
gi_statement_end_level(int level, bool committed)
{
	ListCell *cell;

	while (gi_xact.statements != NIL &&
		   (level == 1 ||
			(!committed &&
			 ((Statement *) llast(gi_xact.statements))->level >= level)))
		pop_statement();
	foreach (cell, gi_xact.statements)
		((Statement *) lfirst(cell))->level =
			Min(((Statement *) lfirst(cell))->level, level - 1);
}
