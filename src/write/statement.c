/*
 * statement.c
 *	  Following the statements that write, and flushing when they end.
 *
 * A statement is flushed when it has written its rows, before its AFTER
 * triggers fire.  That is when its keys are claimed, so that two rows can swap
 * them.
 *
 * A function or a BEFORE trigger can run one statement in the middle of
 * another.  The inner one has to meet the keys that the outer has written so
 * far, which may be half way through a swap.  So those are stored when the
 * inner one starts, and claimed only when the outer one ends.
 *
 * Until the extension is updated to 1.1, local rows are captured among the
 * AFTER triggers.  Statements then "flush last": a table is flushed only once
 * none is writing it, and their triggers have fired.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "executor/executor.h"
#include "foreign/fdwapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "tricks/tricks.h"
#include "unique/key_share.h"
#include "write/internal.h"

/* How the name of the trigger that calls gi_guard() begins */
#define GUARD_NAME "GlobalIndex_guard"

/*
 * One that flushes last, and has no executor or target, is over, but left its
 * triggers to the statement around it.  Foreign key actions do that.
 */
typedef struct Statement
{
	int level;		 /* of transaction nesting */
	List *roots;	 /* of the indexed tables that it writes */
	List *ending;	 /* the same, while it is flushed for the last time */
	EState *estate;	 /* while the executor runs it */
	Oid copy_target; /* while COPY runs it */
	bool flushes_last;
	bool awaits_event; /* see gi_copy_wants_event() */
	bool flushed;	   /* by that event */

	/* For the statements inside it */
	List *postponed;	   /* its keys that are stored, but not claimed */
	PlanState *source;	   /* of its rows, or NULL */
	ExecProcNodeMtd fetch; /* the source's own function, while it has ours */
} Statement;

static Statement *
innermost(void)
{
	return gi_xact.statements != NIL ? llast(gi_xact.statements) : NULL;
}

bool
gi_statement_flushes_last(void)
{
	return innermost() != NULL ? innermost()->flushes_last :
								 !gi_catalog_has(GI_VERSION_1_1);
}

static Statement *
push_statement(void)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Statement *statement = palloc0(sizeof(Statement));

	statement->level = GetCurrentTransactionNestLevel();
	statement->flushes_last = gi_statement_flushes_last();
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
	gi_postponed_end(statement->postponed, false);
	list_free(statement->roots);
	pfree(statement);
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

		if (info->ri_FdwRoutine == NULL || gi_result_is_idle(info) ||
			gi_pushdown_is_pruned(info))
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

/* The innermost statement that writes the table, or NULL */
static Statement *
writer_of(Oid root)
{
	for (int i = list_length(gi_xact.statements) - 1; i >= 0; i--)
	{
		Statement *statement = list_nth(gi_xact.statements, i);

		if (list_member_oid(statement->roots, root))
			return statement;
	}
	return NULL;
}

bool
gi_statement_writes_table(Oid root)
{
	return writer_of(root) != NULL;
}

int
gi_statement_depth(Oid root)
{
	int depth = 0;
	ListCell *cell;

	foreach (cell, gi_xact.statements)
		depth += list_member_oid(((Statement *) lfirst(cell))->roots, root) ||
				 list_member_oid(((Statement *) lfirst(cell))->ending, root);
	return depth;
}

bool
gi_statement_is_prompt(Oid root)
{
	return writer_of(root) != NULL && !writer_of(root)->flushes_last;
}

/* Note what all running statements have written to a table */
static void
note_writes_to(Oid root)
{
	ListCell *cell;

	foreach (cell, gi_xact.statements)
		if (list_member_oid(((Statement *) lfirst(cell))->roots, root))
			note_writes(lfirst(cell));
}

static void
store_so_far(Statement *statement, Oid root)
{
	note_writes_to(root);
	gi_flush_unclaimed(root, &statement->postponed);
}

static TupleTableSlot *
store_then_fetch(PlanState *source)
{
	Statement *statement = innermost();
	ExecProcNodeMtd fetch = statement->fetch;

	Assert(statement->source == source && fetch != NULL);
	ExecSetExecProcNode(source, fetch);
	statement->fetch = NULL;
	for (int i = 0; i < list_length(statement->roots); i++)
		store_so_far(statement, list_nth_oid(statement->roots, i));
	return fetch(source);
}

static void
add_target(Statement *statement, Oid relid)
{
	GiTable *table = gi_table_of(relid);
	MemoryContext caller;
	Statement *outer;

	if (table == NULL || list_member_oid(statement->roots, table->relid))
		return;

	if (!statement->flushes_last && (outer = writer_of(table->relid)) != NULL)
	{
		store_so_far(outer, table->relid);

		/*
		 * A rollback of this level undoes that.  Lest ever more be done over
		 * for each row, the outer statement does it too, before its next one.
		 */
		if (outer->level < statement->level && outer->source != NULL &&
			outer->fetch == NULL)
		{
			outer->fetch = outer->source->ExecProcNodeReal;
			ExecSetExecProcNode(outer->source, store_then_fetch);
		}
	}

	caller = MemoryContextSwitchTo(TopTransactionContext);
	statement->roots = lappend_oid(statement->roots, table->relid);
	MemoryContextSwitchTo(caller);
	gi_foreign_ensure_logs(table);
}

void
gi_write_flush_cascades(void)
{
	Oid root;

	while (OidIsValid(root = gi_cascade_next_root()))
		if (!gi_statement_writes_table(root))
			gi_flush(root);
}

/* Flush a statement, which from now on counts as writing no table */
static void
flush_statement(Statement *statement)
{
	List *roots = statement->roots;
	ListCell *cell;

	note_writes(statement);
	statement->roots = NIL;
	statement->ending = roots;
	statement->flushed = true;
	foreach (cell, roots)
		if (!statement->flushes_last ||
			!gi_statement_writes_table(lfirst_oid(cell)))
			gi_flush(lfirst_oid(cell));
	statement->ending = NIL;
	list_free(roots);
	gi_postponed_end(statement->postponed, true);
	statement->postponed = NIL;
	gi_write_flush_cascades();
}

/* The innermost statement leaves its tables to another, and goes */
static void
pop_into(Statement *heir)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	heir->roots = list_concat_unique_oid(heir->roots, innermost()->roots);
	MemoryContextSwitchTo(caller);
	pop_statement();
}

/* End a statement, and those inside it that left their triggers to it */
static void
end_statement(Statement *statement)
{
	while (innermost() != statement)
		pop_into(statement);
	if (!statement->flushed)
		flush_statement(statement);
	pop_statement();
}

/*
 * The guard only has to fail where these hooks are missing.  For any BEFORE
 * STATEMENT trigger, core keeps a block of memory for each subtransaction until
 * the whole transaction ends.  The description is the executor's own copy.
 */
static void
skip_guard(TriggerDesc *desc)
{
	for (int i = 0; i < desc->numtriggers; i++)
	{
		const Trigger *trigger = &desc->triggers[i];

		if (TRIGGER_FOR_BEFORE(trigger->tgtype) &&
			!TRIGGER_FOR_ROW(trigger->tgtype) &&
			!(trigger->tgisinternal &&
			  strncmp(trigger->tgname, GUARD_NAME, strlen(GUARD_NAME)) == 0))
			return;
	}
	desc->trig_insert_before_statement = false;
	desc->trig_update_before_statement = false;
	desc->trig_delete_before_statement = false;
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
	if (IsA(query->planstate, ModifyTableState))
		statement->source = outerPlanState(query->planstate);
	foreach (cell, query->estate->es_opened_result_relations)
	{
		ResultRelInfo *info = lfirst(cell);

		add_target(statement, RelationGetRelid(info->ri_RelationDesc));
		if (info->ri_TrigDesc != NULL)
			skip_guard(info->ri_TrigDesc);
		if (statement->roots != NIL &&
			!bms_is_empty(ExecGetUpdatedCols(info, query->estate)))
			gi_declare_key_columns(info->ri_RelationDesc);
	}
}

void
gi_write_executor_finishing(QueryDesc *query)
{
	Statement *statement = innermost();
	EState *estate = query->estate;
	MemoryContext caller;
	ListCell *cell;

	if (statement == NULL || statement->estate != estate ||
		statement->flushes_last)
		return;

	/* Core is about to do this: WITH queries write all, even if none is read. */
	caller = MemoryContextSwitchTo(estate->es_query_cxt);
	estate->es_direction = ForwardScanDirection;
	foreach (cell, estate->es_auxmodifytables)
	{
		TupleTableSlot *row;

		do
		{
			ResetPerTupleExprContext(estate);
			row = ExecProcNode(lfirst(cell));
		} while (!TupIsNull(row));
	}
	end_statement(statement);
	MemoryContextSwitchTo(caller);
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
		if (!(estate->es_top_eflags & EXEC_FLAG_SKIP_TRIGGERS) || i == 0 ||
			!statement->flushes_last)
			end_statement(statement);
		else
		{
			/* Rather than pile up, it leaves its tables to a single stand-in. */
			Statement *below = list_nth(gi_xact.statements, i - 1);

			note_writes(statement);
			statement->estate = NULL;
			if (i == list_length(gi_xact.statements) - 1 &&
				below->estate == NULL && !OidIsValid(below->copy_target) &&
				below->level == statement->level)
				pop_into(below);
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
	end_statement(list_nth(gi_xact.statements, position));
}

bool
gi_copy_wants_event(void)
{
	Statement *statement = innermost();

	if (statement == NULL || !OidIsValid(statement->copy_target) ||
		statement->flushes_last || statement->awaits_event ||
		statement->flushed)
		return false;
	return statement->awaits_event = true;
}

bool
gi_copy_event_fired(void)
{
	Statement *statement = innermost();

	if (statement == NULL || !statement->awaits_event || statement->flushed)
		return false;
	flush_statement(statement);
	return true;
}

void
gi_write_flush(GiTable *table)
{
	note_writes_to(table->relid);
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

		if (gi_result_is_idle(info))
			continue;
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

		if (statement->flushed)
			continue;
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
