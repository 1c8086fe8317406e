/*
 * alter.c
 *	  ALTER INDEX and ALTER TABLE, and keeping an index's options up to date.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "commands/event_trigger.h"
#include "commands/tablecmds.h"
#include "commands/tablespace.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "capture/capture.h"
#include "ddl/private.h"
#include "entries/entries.h"
#include "trust/trust.h"
#include "wake/wake.h"

/* Set or reset options; core refuses to do that for a partitioned index */
static void
change_options(Oid indexoid, List *definitions, bool reset)
{
	Relation catalog;
	HeapTuple tuple;
	Datum options;
	bool isnull;
	int column = Anum_pg_class_reloptions;

	LockRelationOid(indexoid, ShareUpdateExclusiveLock);
	catalog = table_open(RelationRelationId, RowExclusiveLock);
	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(indexoid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", indexoid);

	options = heap_getattr(tuple, column, RelationGetDescr(catalog), &isnull);
	options = transformRelOptions(isnull ? (Datum) 0 : options, definitions,
								  NULL, NULL, false, reset);
	gi_amoptions(options, true);

	isnull = options == (Datum) 0;
	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), 1,
									  &column, &options, &isnull);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);

	CacheInvalidateRelcacheByRelid(IndexGetRelation(indexoid, false));
	CommandCounterIncrement();
}

void
gi_ddl_store_option(Oid indexoid, const char *name, const char *value)
{
	Node *argument =
		value != NULL ? (Node *) makeString(pstrdup(value)) : NULL;

	change_options(indexoid,
				   list_make1(makeDefElem(pstrdup(name), argument, -1)),
				   value == NULL);
}

static void
follow_rename(Oid indexoid, const char *option, List *names, const char *from,
			  char *to)
{
	ListCell *cell;

	foreach (cell, names)
	{
		if (strcmp(lfirst(cell), from) == 0)
		{
			lfirst(cell) = to;
			gi_ddl_store_option(indexoid, option, gi_names_format(names));
		}
	}
}

void
gi_follow_column_rename(Oid relid, const RenameStmt *stmt)
{
	ListCell *cell;

	foreach (cell, gi_global_indexes(relid))
	{
		Oid indexoid = lfirst_oid(cell);
		GiOptions *options = gi_options_of(indexoid);

		follow_rename(indexoid, "row_key", options->row_key, stmt->subname,
					  stmt->newname);
		follow_rename(indexoid, "hash_columns", options->hash_columns,
					  stmt->subname, stmt->newname);
	}
}

void
gi_follow_server_rename(const RenameStmt *stmt)
{
	ListCell *cell;

	if (!gi_catalog_exists())
		return;
	foreach (cell, gi_index_rows(InvalidOid))
	{
		Oid indexoid = ((GiIndexRow *) lfirst(cell))->indexoid;
		GiOptions *options = gi_options_of(indexoid);

		if (options != NULL)
			follow_rename(indexoid, "servers", options->servers,
						  strVal(stmt->object), stmt->newname);
	}
}

/* Split keys are stored as text, which may hold the label that is renamed */
void
gi_rename_enum_value(GiCommand *command)
{
	List *indexes = NIL;
	List *texts = NIL;
	ListCell *cell;
	ListCell *text;

	foreach (cell, gi_index_rows(InvalidOid))
	{
		Oid indexoid = ((GiIndexRow *) lfirst(cell))->indexoid;
		GiOptions *options = gi_options_of(indexoid);
		GiIndex *index = options != NULL && options->splits != NULL ?
							 gi_index_get(indexoid, true) :
							 NULL;

		if (index == NULL)
			continue;
		indexes = lappend(indexes, index);
		texts = lappend(texts, gi_splits_format(index, index->splits));
	}

	gi_run_in_core(command, NULL);
	CommandCounterIncrement();

	forboth (cell, indexes, text, texts)
	{
		GiIndex *index = lfirst(cell);
		char *renamed = gi_splits_format(index, index->splits);

		if (renamed != NULL && strcmp(renamed, lfirst(text)) != 0)
			gi_ddl_store_option(index->oid, "splits", renamed);
	}
}

/* Move one relation, unseen by event triggers */
void
gi_move_to_tablespace(Oid relid, char *tablespace)
{
	AlterTableCmd *move = makeNode(AlterTableCmd);

	move->subtype = AT_SetTableSpace;
	move->name = tablespace;
	EventTriggerInhibitCommandCollection();
	AlterTableInternal(relid, list_make1(move), false);
	EventTriggerUndoInhibitCommandCollection();
}

/* The entry tables are the index's storage, so they go where it goes */
void
gi_follow_tablespace(const GiIndex *index)
{
	Oid tablespace = get_rel_tablespace(index->oid);
	char *name = get_tablespace_name(
		OidIsValid(tablespace) ? tablespace : MyDatabaseTableSpace);
	GiSavedRole saved;
	ListCell *cell;

	gi_become(gi_catalog_owner(), &saved);
	for (int i = 0; i < index->nindex_partitions; i++)
	{
		Oid relid = gi_store_relid(index, i);
		Relation relation;
		List *btrees;

		if (!OidIsValid(relid) || get_rel_tablespace(relid) == tablespace)
			continue;
		relation = table_open(relid, AccessExclusiveLock);
		btrees = RelationGetIndexList(relation);
		table_close(relation, NoLock);

		gi_move_to_tablespace(relid, name);
		foreach (cell, btrees)
			gi_move_to_tablespace(lfirst_oid(cell), name);
	}
	gi_unbecome(&saved);
}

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

	gi_lock_without_queueing(list_make1_oid(table->relid),
							 AccessExclusiveLock);
	index = gi_index_get(index->oid, false);
	for (int i = 0; i < index->table->npartitions; i++)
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
			gi_capture_install(gi_capture_connection(partition), partition,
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
		change_options(indexoid, (List *) change->def,
					   change->subtype == AT_ResetRelOptions);
	}

	after = gi_index_get(indexoid, false);
	gi_follow_tablespace(after);
	if (before->refuse_direct_writes != after->refuse_direct_writes)
		reinstall_captures(after);
	if (before->async && !after->async)
		become_synchronous(after);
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

/* The name is looked up afterwards, when core's lock has pinned it down */
static void
alter_table(GiCommand *command, AlterTableStmt *stmt)
{
	bool recomputes = false;
	Oid relid;
	ListCell *cell;

	gi_run_in_core(command, NULL);
	relid = RangeVarGetRelid(stmt->relation, NoLock, true);
	if (!OidIsValid(relid) || gi_global_indexes(gi_root_of(relid)) == NIL)
		return;
	gi_note_altered(command, relid);

	foreach (cell, stmt->cmds)
	{
		AlterTableCmd *change = lfirst(cell);

		command->changed_owner |= change->subtype == AT_ChangeOwner;
		if (change->subtype == AT_DisableTrig ||
			change->subtype == AT_EnableTrig ||
			change->subtype == AT_EnableReplicaTrig)
			gi_triggers_protect(get_trigger_oid(relid, change->name, false));
		recomputes |= gi_recomputes_column(change);
	}

	/* Core recreates the indexes of the table that was named, not those above */
	if (recomputes && get_rel_relispartition(relid))
	{
		gi_converge(command);
		gi_fill_partitions(gi_root_of(relid), gi_leaves_of(relid));
	}
}

/* Nothing is locked here for a role that core is about to refuse */
void
gi_alter_table(GiCommand *command, AlterTableStmt *stmt)
{
	Oid relid = RangeVarGetRelid(stmt->relation, NoLock, true);
	bool allowed = OidIsValid(relid) && !XactReadOnly &&
				   gi_owns_relation(relid, GetUserId());

	if (allowed && gi_is_global_index(relid))
	{
		alter_index(command, stmt, relid);
		return;
	}
	if (allowed && stmt->cmds != NIL &&
		linitial_node(AlterTableCmd, stmt->cmds)->subtype ==
			AT_AttachPartition)
		lock_before_attach(relid);
	alter_table(command, stmt);
}
