/*
 * members.c
 *	  Giving indexes and partitions their entry tables, members and entries.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/index.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "catalog/preparation.h"
#include "ddl/private.h"
#include "reconcile/reconcile.h"
#include "trust/trust.h"
#include "wake/wake.h"
#include "write/write.h"

static void
create_store(Oid indexoid)
{
	GiIndex *index = gi_index_get(indexoid, false);

	gi_store_create(index, gi_trust_is_passive(index));
}

/* The members of an index for some of its partitions */
static List *
members_of(GiIndex *index, List *leaves)
{
	List *members = NIL;
	ListCell *cell;

	foreach (cell, leaves)
	{
		GiPartition *partition =
			gi_partition_get(index->table, lfirst_oid(cell));

		if (partition != NULL)
			members = lappend(members, &index->members[partition->position]);
	}
	return members;
}

/*
 * See that the shards among these partitions keep the row key unique.  What
 * "is_new" has to comply.  An index that has done without is only warned
 * about, so that it can still be rebuilt and restored.
 */
static void
check_shard_keys(Oid indexoid, List *leaves, bool is_new)
{
	ListCell *cell;

	foreach (cell, members_of(gi_index_get(indexoid, false), leaves))
	{
		GiMember *member = lfirst(cell);

		if (member->partition->is_foreign &&
			member->state != GI_MEMBER_PASSIVE)
			gi_check_shard_key(member,
							   is_new && !gi_is_restoring() ? ERROR : WARNING);
	}
}

/* Build those members of these partitions that were just made to be built */
static void
build_members(Oid indexoid, List *leaves, bool joining)
{
	GiIndex *index = gi_index_get(indexoid, false);
	List *members = members_of(index, leaves);
	int nshards = 0;
	ListCell *cell;

	foreach (cell, members)
	{
		const GiMember *member = lfirst(cell);

		if (member->state != GI_MEMBER_BUILDING || member->partition->prepared)
			members = foreach_delete_current(members, cell);
	}
	if (members == NIL)
		return;

	/* The check for duplicates concerns every partition */
	if (index->unique)
		gi_lock_out_writers(index->table->relid);
	gi_build(index, members, joining);

	foreach (cell, members)
		nshards += ((GiMember *) lfirst(cell))->partition->is_foreign;
	if (joining && nshards == index->table->nforeign)
		gi_announce_refusal(index);
}

/* Give a tree its triggers, if these indexes can cover it at all */
static void
equip_tree(Oid relid, List *indexes)
{
	ListCell *leaf;
	ListCell *cell;

	foreach (leaf, gi_leaves_of(relid))
	{
		gi_check_partition(lfirst_oid(leaf));
		foreach (cell, indexes)
			gi_check_placement(lfirst_oid(leaf), lfirst_oid(cell));
	}
	foreach (cell, gi_tree_of(relid, ShareRowExclusiveLock))
		gi_triggers_ensure(lfirst_oid(cell));
}

/* Make a global index of one that core has just created, or recreated */
void
gi_adopt_index(Oid indexoid, GiOrigin origin, bool is_new)
{
	Oid relid = IndexGetRelation(indexoid, false);
	GiIndex *index;

	gi_check_index(indexoid);
	gi_lock_out_writers(relid);
	gi_record_dependencies(indexoid);
	equip_tree(relid, list_make1_oid(indexoid));
	gi_preparations_review(relid);

	/* The members of prepared tables are left to the janitor. */
	gi_index_register(indexoid, relid);
	index = gi_index_get(indexoid, false);
	for (int i = 0; i < index->table->nkept; i++)
	{
		GiMember *member = &index->members[i];
		bool passive =
			origin == GI_ORIGIN_PASSIVE && member->partition->is_foreign;

		gi_member_replace(
			member, passive ? GI_MEMBER_PASSIVE : GI_MEMBER_BUILDING, 1, NULL);
	}
	if (is_new && origin != GI_ORIGIN_PASSIVE && index->table->nforeign > 0)
		gi_check_room();
	check_shard_keys(indexoid, gi_leaves_of(relid), is_new);
	create_store(indexoid);
	gi_worker_wake_at_end();

	if (origin == GI_ORIGIN_PASSIVE && index->table->nforeign > 0)
		ereport(
			NOTICE,
			(errmsg("global index \"%s\" is passive on foreign partitions",
					index->name),
			 errhint(
				 "To make this coordinator the owner of their shards, call global_index.take_over().")));
	if (origin != GI_ORIGIN_CONCURRENT)
	{
		gi_btrees_make(indexoid, relid);
		build_members(indexoid, gi_leaves_of(relid), false);
		gi_mark_valid(indexoid);
	}
}

/*
 * Build an index again, into new entry tables, so that nothing depends on the
 * state of the old ones.  The caller keeps readers out.
 */
void
gi_replace_store(Oid indexoid)
{
	GiIndex *old = gi_index_get(indexoid, false);
	GiTable *table = old->table;
	GiIndex *index;
	ListCell *cell;

	gi_lock_out_writers(table->relid);
	gi_store_drop(gi_index_unregister(indexoid));
	foreach (cell, old->servers)
		gi_leftover_add(lfirst_oid(cell), table->owner);

	gi_index_register(indexoid, table->relid);
	index = gi_index_get(indexoid, false);
	for (int i = 0; i < table->nkept; i++)
	{
		GiMember *member = &old->members[i];

		gi_member_replace(&index->members[i],
						  member->state == GI_MEMBER_PASSIVE ?
							  GI_MEMBER_PASSIVE :
							  GI_MEMBER_BUILDING,
						  Max(member->epoch, 1), NULL);
	}
	check_shard_keys(indexoid, gi_leaves_of(table->relid), false);
	create_store(indexoid);
	gi_btrees_tidy(table->relid);
	gi_btrees_make(indexoid, table->relid);
	build_members(indexoid, gi_leaves_of(table->relid), false);
	gi_mark_valid(indexoid);
	gi_worker_wake_at_end();
}

/* Is this a local partition without a single page? */
static bool
is_empty(const GiPartition *partition)
{
	Relation relation;
	bool empty;

	if (partition->is_foreign)
		return false;
	relation = table_open(partition->relid, AccessShareLock);
	empty = RelationGetNumberOfBlocks(relation) == 0;
	table_close(relation, NoLock);
	return empty;
}

/*
 * What is added to a table follows the indexes that it has so far: it is
 * passive on a copy, and not passive where this coordinator owns a shard.
 */
GiOrigin
gi_origin_on(Oid root, GiOrigin wanted)
{
	GiOrigin origin = wanted;
	GiOrigin active = wanted == GI_ORIGIN_PASSIVE ? GI_ORIGIN_BUILD : wanted;
	bool is_fenced = false;
	bool has_prepared = false;
	ListCell *index;
	ListCell *cell;

	foreach (index, gi_index_rows(root))
	{
		foreach (cell,
				 gi_member_rows(((GiIndexRow *) lfirst(index))->indexoid))
		{
			GiMemberRow *member = lfirst(cell);
			bool is_attached;

			if (get_rel_relkind(member->partition) != RELKIND_FOREIGN_TABLE)
				continue;
			is_attached = !OidIsValid(gi_prepared_for(member->partition));
			if (member->state == GI_MEMBER_PASSIVE)
			{
				is_fenced |= is_attached;
				origin = GI_ORIGIN_PASSIVE;
			}
			else if (is_attached)
				return active;
			else
				has_prepared = true;
		}
	}

	/* A dump has no preparations, so its take_over() does not fence those. */
	return has_prepared && !is_fenced ? active : origin;
}

/*
 * Give leaves new members in each of the table's indexes but the "admitted",
 * and build them.  The caller has locked the leaves.  An empty one needs no
 * build, and so no lock on the others.
 */
static void
fill_partitions(Oid root, List *leaves, bool are_new, List *admitted)
{
	GiTable *table = gi_table_of(root);
	bool passive = gi_origin_on(root, GI_ORIGIN_BUILD) == GI_ORIGIN_PASSIVE;
	ListCell *each;
	ListCell *cell;

	if (table == NULL)
		return;

	foreach (each, table->indexes)
	{
		GiIndex *index = lfirst(each);

		/* The new partition may hold the rows of one that was detached */
		int64 first_epoch = gi_retired_epoch(index->oid) + 1;

		bool needs_room = false;

		foreach (cell, list_member_oid(admitted, index->oid) ?
						   NIL :
						   members_of(index, leaves))
		{
			GiMember *member = lfirst(cell);
			GiMemberState state = GI_MEMBER_BUILDING;

			if (is_empty(member->partition))
				state = GI_MEMBER_BUILT;
			else if (passive && member->partition->is_foreign)
				state = GI_MEMBER_PASSIVE;
			gi_member_replace(member, state,
							  member->id != 0 ? member->epoch : first_epoch,
							  NULL);
			needs_room |= member->id == 0 && member->partition->is_foreign;
		}
		if (needs_room && !passive)
			gi_check_room();
		if (are_new)
			check_shard_keys(index->oid, leaves, true);
		build_members(index->oid, leaves, true);
	}
	gi_worker_wake_at_end();
}

/* The rows of these leaves have been replaced behind the triggers' backs */
void
gi_refill_partitions(Oid root, List *leaves)
{
	fill_partitions(root, leaves, false, NIL);
}

/* A table has been created as a partition, or attached */
void
gi_add_partitions(Oid root, Oid relid)
{
	List *indexes = gi_global_indexes(root);
	List *admitted = gi_preparation_conclude(relid, root);
	ListCell *cell;

	equip_tree(relid, indexes);
	gi_absorb_copies(relid, root);
	foreach (cell, indexes)
		gi_btrees_make(lfirst_oid(cell), relid);
	fill_partitions(root, gi_leaves_of(relid), true, admitted);
}

/* A partition has been detached or dropped.  Nothing is asked of its shard. */
void
gi_remove_partitions(Oid root, Oid relid)
{
	List *leaves = gi_leaves_of(relid);
	ListCell *index;
	ListCell *leaf;

	foreach (index, gi_global_indexes(root))
	{
		foreach (leaf, leaves)
			gi_member_retire(lfirst_oid(index), lfirst_oid(leaf));
	}
	gi_worker_wake_at_end();
}

/* Has an AFTER TRUNCATE trigger put rows in again? */
static bool
was_refilled(const GiPartition *partition)
{
	PGresult *result;
	bool has_rows;

	if (!partition->is_foreign)
		return !is_empty(partition);
	if (!CheckRelationOidLockedByMe(partition->relid, RowExclusiveLock, false))
		return false;

	result = gi_query(
		gi_borrow(partition->relid, GetUserId()),
		psprintf("SELECT FROM %s LIMIT 1", partition->remote_table), 0, NULL);
	has_rows = PQntuples(result) > 0;
	gi_clear(result);
	return has_rows;
}

/* These tables, which may have no global index, have been truncated */
void
gi_truncate_partitions(List *relids)
{
	GiTable *table = NULL;
	List *refilled = NIL;
	ListCell *cell;

	list_sort(relids, list_oid_cmp);
	list_deduplicate_oid(relids);
	foreach (cell, relids)
	{
		Oid relid = lfirst_oid(cell);
		GiPartition *partition;

		/* Core announces it before it has the lock, and may think again */
		if (!CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false))
			continue;

		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			gi_note_write(relid, GetUserId());

		/* Looking the table up for each partition would load it each time */
		if (table == NULL || gi_partition_get(table, relid) == NULL)
			table = gi_table_keeping(relid);
		partition = table != NULL ? gi_partition_get(table, relid) : NULL;

		/* As with a direct write, the worker learns of it from the shard. */
		if (partition == NULL ||
			(partition->prepared && partition->is_foreign))
			continue;

		gi_write_truncated(partition, GetUserId());
		gi_worker_wake_at_end();
		if (was_refilled(partition))
			refilled = lappend_oid(refilled, relid);
	}

	gi_write_flush_cascades();

	/* Only now, when no old entry can be taken for a duplicate */
	foreach (cell, refilled)
		gi_refill_partitions(gi_table_keeping(lfirst_oid(cell))->relid,
							 list_make1_oid(lfirst_oid(cell)));
}

/*
 * Have the partitions that now point somewhere else reconciled.  The worker
 * would notice by itself, but not a move that is undone before it looks.
 */
void
gi_note_moves(const GiTable *table)
{
	ListCell *cell;

	foreach (cell, table->indexes)
	{
		GiIndex *index = lfirst(cell);

		for (int i = 0; i < table->nkept; i++)
		{
			GiMember *member = &index->members[i];

			if (!member->moved || member->state == GI_MEMBER_PASSIVE)
				continue;
			gi_member_update(member, GI_MEMBER_BUILDING, member->epoch + 1,
							 NULL);
			gi_leftover_add(member->partition->serverid, table->owner);
		}
	}
	gi_worker_wake_at_end();
}
