/*
 * converge.c
 *	  Bringing the extension's catalog in line with what a statement did.
 *
 * Only relations that the statement itself changed, and so has locked, are
 * touched.  Other commands may be at work on other branches of the same tree.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/mask.h"
#include "catalog/preparation.h"
#include "ddl/private.h"
#include "store/store.h"
#include "wake/wake.h"

static bool
relation_exists(Oid relid)
{
	return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid));
}

/* Core gives each new local partition a copy of each of its parent's indexes */
static void
drop_clones(List *created)
{
	ListCell *cell;

	foreach (cell, created)
	{
		Oid indexoid = lfirst_oid(cell);
		ObjectAddress address;
		Relation clone;

		if (!gi_is_global_index(indexoid) || !get_rel_relispartition(indexoid))
			continue;

		clone = index_open(indexoid, AccessExclusiveLock);
		IndexSetParentIndex(clone, InvalidOid);
		index_close(clone, NoLock);
		CommandCounterIncrement();

		ObjectAddressSet(address, RelationRelationId, indexoid);
		performDeletion(&address, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	}
}

/* Any index that is gone will do, also one that went outside any statement */
static void
forget_dropped_indexes(void)
{
	ListCell *cell;

	foreach (cell, gi_index_rows(InvalidOid))
	{
		GiIndexRow *row = lfirst(cell);
		int32 store;

		/* The list may be newer than this backend's caches */
		if (relation_exists(row->indexoid))
			continue;
		LockRelationOid(row->relid, ShareUpdateExclusiveLock);
		if (relation_exists(row->indexoid))
			continue;

		store = gi_index_unregister(row->indexoid);
		if (store != 0)
			gi_store_drop(store);
		if (!relation_exists(row->relid))
			continue;
		gi_btrees_tidy(row->relid);
		if (gi_global_indexes(gi_root_of(row->relid)) == NIL)
			gi_triggers_remove(row->relid);
	}
	gi_worker_wake_at_end();
}

/* ALTER COLUMN TYPE drops and recreates an index, past the utility hook */
static void
adopt_recreated_indexes(const GiCommand *command)
{
	ListCell *cell;

	foreach (cell, command->created)
		if (gi_is_global_index(lfirst_oid(cell)))
			gi_complete_recreation(command, lfirst_oid(cell));

	foreach (cell, command->created)
	{
		Oid indexoid = lfirst_oid(cell);

		if (!gi_is_global_index(indexoid))
			continue;

		/* The split keys were values of the old type */
		gi_store_option(indexoid, "splits", NULL);
		gi_adopt_index(
			indexoid,
			gi_origin_on(IndexGetRelation(indexoid, false), GI_ORIGIN_BUILD),
			false);
	}
}

static void
follow_placement(GiCommand *command, const GiPlacement *placement)
{
	Oid relid = placement->relid;
	Oid root = placement->root;

	if (!relation_exists(relid))
		gi_remove_partitions(root, relid);
	else if (gi_root_of(relid) == root)
		gi_add_partitions(root, relid);
	else
	{
		gi_remove_partitions(root, relid);
		gi_triggers_remove(relid);
		gi_btrees_release(relid);
		gi_note_leftovers(command, relid, root);
	}
}

static void
follow_alteration(Oid relid, bool changed_owner)
{
	GiTable *table = gi_table_keeping(relid);

	if (table == NULL)
		return;
	if (gi_partition_get(table, relid) != NULL)
		gi_check_partition(relid);
	if (changed_owner && relid == table->relid)
		gi_check_owner(table);
	if (gi_table_of(relid) != NULL || gi_triggers_exist(relid))
		gi_triggers_ensure(relid);
	gi_note_moves(table);
}

static void
follow_address_change(void)
{
	ListCell *cell;

	foreach (cell, gi_indexed_tables())
	{
		GiTable *table = gi_table_of(lfirst_oid(cell));

		if (table != NULL)
			gi_note_moves(table);
	}
}

void
gi_add_leftovers(List *leftovers)
{
	ListCell *cell;

	foreach (cell, leftovers)
	{
		GiLeftover *leftover = lfirst(cell);

		gi_leftover_add(leftover->serverid, leftover->roleid);
	}
}

/* A prepared table may have another column by the name that one has just got */
static void
follow_reshaping(const GiCommand *command, Oid relid)
{
	ListCell *cell;

	gi_preparations_review(relid);
	if (IsA(command->call->pstmt->utilityStmt, RenameStmt))
		foreach (cell, gi_prepared_relations(relid))
			gi_preparation_break(
				lfirst_oid(cell),
				_("A column of the partitioned table has been renamed."));
}

static void
converge(GiCommand *command)
{
	ListCell *cell;

	drop_clones(command->created);
	foreach (cell, command->reshaped)
		follow_reshaping(command, lfirst_oid(cell));
	gi_btrees_mark_recreated(command);
	/* In this order, so that the old index can still say if it was passive */
	adopt_recreated_indexes(command);
	if (command->dropped_index)
		forget_dropped_indexes();
	foreach (cell, command->placements)
		follow_placement(command, lfirst(cell));
	gi_btrees_check_losses(command);
	gi_btrees_give_way(command);
	gi_truncate_partitions(command->truncated);
	foreach (cell, command->altered)
		follow_alteration(lfirst_oid(cell), command->changed_owner);
	foreach (cell, command->relocated)
		gi_follow_tablespace(gi_index_get(lfirst_oid(cell), false));
	if (command->changed_address)
		follow_address_change();

	gi_add_leftovers(command->leftovers);
}

/* Act on what has been noted in the command so far, and forget it */
void
gi_converge(GiCommand *command)
{
	GiCommand noted = *command;

	gi_unmask(command->first_mask);
	gi_masked = list_truncate(gi_masked, command->first_mask);

	if (IsBinaryUpgrade ||
		(noted.created == NIL && noted.placements == NIL &&
		 noted.truncated == NIL && noted.altered == NIL &&
		 noted.relocated == NIL && noted.lost_btrees == NIL &&
		 noted.reshaped == NIL && !noted.changed_address &&
		 !noted.dropped_index))
		return;

	command->created = command->placements = command->truncated = NIL;
	command->altered = command->relocated = command->leftovers = NIL;
	command->lost_btrees = command->recreations = command->reshaped = NIL;
	command->changed_owner = command->changed_address = false;
	command->dropped_index = false;

	CommandCounterIncrement();
	if (!gi_catalog_exists())
		return;

	/* A statement that committed on its way has left no snapshot */
	gi_observed = NULL;
	PushActiveSnapshot(GetTransactionSnapshot());
	converge(&noted);
	PopActiveSnapshot();
	CommandCounterIncrement();
	gi_observed = command;
}
