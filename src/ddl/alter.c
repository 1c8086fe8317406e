/*
 * alter.c
 *	  ALTER INDEX and ALTER TABLE.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "capture/capture.h"
#include "catalog/duplicate.h"
#include "catalog/preparation.h"
#include "ddl/foreign_keys.h"
#include "ddl/private.h"
#include "trust/trust.h"
#include "wake/wake.h"

/*
 * The entries of an async index lack what is still in the logs.  With the
 * table locked, every writer that left its changes to the worker has ended,
 * and the worker is between batches.  So the entries are complete as soon as
 * the worker has caught up once more, and not to be trusted before.
 */
static void
become_synchronous(const GiIndex *index)
{
	GiTable *table = index->table;

	for (int i = 0; i < table->npartitions; i++)
	{
		if (table->partitions[i].is_foreign &&
			CheckRelationOidLockedByMe(table->partitions[i].relid,
									   RowExclusiveLock, false))
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_IN_USE),
				 errmsg(
					 "cannot make index \"%s\" synchronous in a transaction that has written to its table",
					 index->name),
				 errhint("Commit first.")));
	}

	gi_give_passage(table->relid);
	gi_lock_without_queueing(list_make1_oid(table->relid),
							 AccessExclusiveLock);
	(void) gi_tree_of(table->relid, ShareRowExclusiveLock);
	index = gi_index_get(index->oid, false);
	for (int i = 0; i < index->table->nkept; i++)
	{
		if (index->table->partitions[i].is_foreign)
			gi_trust_withdraw(&index->members[i]);
	}
}

/* Should this transaction abort, the worker puts the shards back as they were */
static void
reinstall_captures(const GiIndex *index)
{
	for (int i = 0; i < index->table->npartitions; i++)
	{
		GiPartition *partition = &index->table->partitions[i];
		char *signature;

		if (partition->is_foreign &&
			index->members[i].state != GI_MEMBER_PASSIVE)
			gi_capture_install(gi_connect_partition(partition), partition,
							   GI_INSTALL_EXTEND, &signature);
	}
}

static void
refuse_fixed_options(List *definitions)
{
	ListCell *cell;

	foreach (cell, definitions)
	{
		const char *name = lfirst_node(DefElem, cell)->defname;

		if (!gi_option_is_alterable(name))
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("cannot change option \"%s\" of a global index", name),
				 errhint(
					 "Create a new index with CREATE INDEX CONCURRENTLY, then drop this one.")));
	}
}

/* Core gets the other subcommands, checks ownership and fires event triggers */
static void
alter_index(GiCommand *command, AlterTableStmt *stmt, Oid indexoid)
{
	List *changes = NIL;
	GiIndex *before;
	GiIndex *after;
	ListCell *cell;

	stmt = copyObject(stmt);
	foreach (cell, stmt->cmds)
	{
		AlterTableCmd *change = lfirst(cell);

		if (change->subtype == AT_SetRelOptions ||
			change->subtype == AT_ResetRelOptions)
		{
			changes = lappend(changes, change);
			stmt->cmds = foreach_delete_current(stmt->cmds, cell);
		}
	}

	gi_lock_index(indexoid, ShareUpdateExclusiveLock);
	before = gi_index_get(indexoid, false);
	gi_run_in_core(command, (Node *) stmt);
	CommandCounterIncrement();

	foreach (cell, changes)
	{
		AlterTableCmd *change = lfirst(cell);

		refuse_fixed_options((List *) change->def);
		gi_change_options(indexoid, (List *) change->def,
						  change->subtype == AT_ResetRelOptions);
	}

	after = gi_index_get(indexoid, false);
	gi_fk_check_options(after);
	gi_follow_tablespace(after);
	/* In this order, so that our own writers are waited for here, not there */
	if (before->async && !after->async)
		become_synchronous(after);
	if (before->refuse_direct_writes != after->refuse_direct_writes)
	{
		reinstall_captures(after);
		gi_announce_refusal(after);
		if (after->refuse_direct_writes && after->unique &&
			after->table->nforeign > 0)
			gi_duplicate_note(after, NULL, NULL);
	}
	gi_worker_wake_at_end();
}

/*
 * Checking a new partition for duplicates needs the writers locked out.  Core
 * locks the default partition first, which they might be waiting for by then.
 */
static void
lock_before_attach(Oid parent)
{
	GiTable *table = gi_table_of(parent);

	if (table != NULL && table->has_unique &&
		OidIsValid(get_default_partition_oid(parent)))
		gi_lock_out_writers(table->relid);
}

/* A constraint that the user builds on a B-tree of ours makes it theirs */
static void
hand_over_btree(Oid relid, const Constraint *constraint)
{
	if (constraint->indexname != NULL)
		gi_btree_unmark(get_relname_relid(constraint->conname != NULL ?
											  constraint->conname :
											  constraint->indexname,
										  get_rel_namespace(relid)));
}

/* Could a column of a prepared table have other values, under its old name? */
static bool
may_replace_values(Oid relid, const AlterTableCmd *change)
{
	Oid root = gi_prepared_for(relid);

	if (!OidIsValid(root))
		return false;
	if (change->subtype == AT_DropColumn)
		return get_attnum(root, change->name) != InvalidAttrNumber;
	return change->subtype == AT_AlterColumnType ||
		   gi_recomputes_column(change);
}

/* Its entries stay right, but see rows/rewritten.c */
static void
note_rewrite(Oid relid)
{
	ListCell *cell;

	foreach (cell, gi_partition_members(relid))
	{
		const GiMember *member = lfirst(cell);

		gi_member_update(member, member->state, member->epoch,
						 member->signature);
	}
}

/* The name is looked up afterwards, when core's lock has pinned it down */
void
gi_alter_table_in_core(GiCommand *command, AlterTableStmt *stmt)
{
	bool recomputes = false;
	bool replaces = false;
	Oid relid;
	ListCell *cell;

	gi_run_in_core(command, NULL);
	relid = RangeVarGetRelid(stmt->relation, NoLock, true);
	if (!OidIsValid(relid) || (gi_global_indexes(gi_root_of(relid)) == NIL &&
							   !OidIsValid(gi_prepared_for(relid))))
		return;
	gi_note_altered(command, relid);
	gi_note_reshaped(command, relid);

	foreach (cell, stmt->cmds)
	{
		AlterTableCmd *change = lfirst(cell);

		command->changed_owner |= change->subtype == AT_ChangeOwner;
		if (change->subtype == AT_DisableTrig ||
			change->subtype == AT_EnableTrig ||
			change->subtype == AT_EnableReplicaTrig)
			gi_triggers_protect(get_trigger_oid(relid, change->name, false));
		if (change->subtype == AT_AddConstraint)
			hand_over_btree(relid, castNode(Constraint, change->def));
		if (change->subtype == AT_SetAccessMethod)
			note_rewrite(relid);
		recomputes |= gi_recomputes_column(change);
		replaces |= may_replace_values(relid, change);
	}

	if (replaces)
	{
		gi_converge(command);
		gi_preparation_break(relid,
							 _("The values of a column may have changed."));
	}

	/* Core recreates the indexes of the table that was named, not those above */
	if (recomputes && get_rel_relispartition(relid))
	{
		gi_converge(command);
		gi_refill_partitions(gi_root_of(relid), gi_leaves_of(relid));
	}
}

/* Nothing is locked here for a role that core is about to refuse */
void
gi_alter_table(GiCommand *command, AlterTableStmt *stmt)
{
	Oid relid = RangeVarGetRelid(stmt->relation, NoLock, true);
	bool allowed = OidIsValid(relid) && !XactReadOnly &&
				   gi_owns_relation(relid, GetUserId());

	if (allowed && (gi_add_keys(command, stmt, relid) ||
					gi_alter_foreign_keys(command, stmt, relid)))
		return;
	if (IsBinaryUpgrade)
	{
		gi_run_in_core(command, NULL);
		return;
	}
	if (allowed && gi_is_global_index(relid))
	{
		alter_index(command, stmt, relid);
		return;
	}
	if (allowed && gi_retype_columns(command, stmt, relid))
		return;
	if (allowed && stmt->cmds != NIL &&
		linitial_node(AlterTableCmd, stmt->cmds)->subtype ==
			AT_AttachPartition)
		lock_before_attach(relid);
	gi_alter_table_in_core(command, stmt);
}
