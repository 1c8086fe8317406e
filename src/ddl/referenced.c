/*
 * referenced.c
 *	  Partitions that come and go, at either end of a foreign key.
 *
 * Core keeps the referencing side by itself, until a partition is detached. On
 * the referenced side it would look for each partition's share of the index,
 * so there it must not see the key, and the checks are made here.
 *
 * Nothing is locked or checked for a role that core is about to refuse.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "catalog/preparation.h"
#include "ddl/foreign_keys.h"

/* A statement that gives a table a partition */
typedef struct Arrival
{
	Node *statement;
	RangeVar *name; /* of the partition */
	Oid parent;
	bool row_by_row;
} Arrival;

/* The statement that run_arrival() is passing through the hook, if any */
static Node *passing;

static Oid
owned_relation(const RangeVar *name)
{
	Oid relid = RangeVarGetRelid(name, NoLock, true);

	return OidIsValid(relid) && gi_owns_relation(relid, GetUserId()) ?
			   relid :
			   InvalidOid;
}

/* Lock a relation as core is about to, unless it has gone meanwhile */
static bool
lock_if_exists(Oid relid, LOCKMODE mode)
{
	LockRelationOid(relid, mode);
	return get_rel_name(relid) != NULL;
}

/* The indexed table that a partition is in, or InvalidOid.  Keeps no lock. */
static Oid
indexed_root(Oid relid)
{
	Oid root = InvalidOid;

	if (!get_rel_relispartition(relid))
		return InvalidOid;
	if (lock_if_exists(relid, AccessShareLock))
		root = gi_root_of(relid);
	UnlockRelationOid(relid, AccessShareLock);
	return root != relid && gi_global_indexes(root) != NIL ? root : InvalidOid;
}

/* The keys that refer to the table which a locked relation is part of */
static List *
keys_to(Oid relid)
{
	Oid root = gi_root_of(relid);

	return gi_global_indexes(root) != NIL ? gi_fks_to(root) : NIL;
}

static void
check_new_shards(const GiForeignKey *fk, Oid partition)
{
	GiIndex *index = gi_index_get(fk->indexoid, false);
	ListCell *cell;

	gi_fk_check_options(index);
	foreach (cell, gi_leaves_of(partition))
		gi_fk_check_shard(
			&index->members[gi_partition_get(index->table, lfirst_oid(cell))
								->position]);
}

/*
 * The partition's copies of its parent's keys.  Core has made and checked them,
 * unless they were masked, and may have made them out of keys that it had.
 */
static void
follow_copies(const Arrival *arrival, Oid partition)
{
	ListCell *cell;

	foreach (cell, gi_fks_from(partition))
	{
		GiForeignKey *copy = lfirst(cell);

		if (!OidIsValid(copy->parent))
			continue;
		gi_fk_uncover(copy, copy->root);
		if (copy->validated && IsA(arrival->statement, AlterTableStmt) &&
			(copy->root == arrival->parent ||
			 (arrival->row_by_row &&
			  gi_index_get(copy->indexoid, false)->table->nforeign > 0)))
			gi_fk_validate(copy, arrival->row_by_row);
	}
}

static void
run_arrival(GiCommand *command, void *arg)
{
	const Arrival *arrival = arg;
	List *fks = keys_to(arrival->parent);
	List *masked = get_rel_relispartition(arrival->parent) ? NIL : fks;
	Oid partition;
	ListCell *cell;

	foreach (cell, masked)
		LockRelationOid(((GiForeignKey *) lfirst(cell))->relid,
						ShareUpdateExclusiveLock);
	foreach (cell, masked)
		gi_fk_mask(lfirst(cell), true);
	passing = copyObject(arrival->statement);
	gi_run_subcommand(command, passing);
	foreach (cell, masked)
		gi_fk_mask(lfirst(cell), false);

	partition = RangeVarGetRelid(arrival->name, NoLock, false);
	foreach (cell, keys_to(arrival->parent))
	{
		GiForeignKey *fk = lfirst(cell);

		if (OidIsValid(fk->parent))
			continue;
		gi_fk_uncover(fk, partition);
		gi_fk_cover(fk, partition);
		check_new_shards(fk, partition);
	}
	foreach (cell, masked)
		if (((GiForeignKey *) lfirst(cell))->relid == arrival->parent)
			gi_fk_inherit(lfirst(cell), partition);
	follow_copies(arrival, partition);
}

static bool
add_partition(GiCommand *command, Node *statement, const RangeVar *parent,
			  RangeVar *name)
{
	bool is_new = !IsA(statement, AlterTableStmt);
	Arrival arrival = {statement, name, owned_relation(parent),
					   gi_may_see_old_shards()};

	if (get_rel_relkind(arrival.parent) != RELKIND_PARTITIONED_TABLE ||
		!lock_if_exists(arrival.parent, is_new ? AccessExclusiveLock :
												 ShareUpdateExclusiveLock))
		return false;

	if (is_new)
	{
		Oid schema = RangeVarGetCreationNamespace(name);

		if (OidIsValid(get_relname_relid(name->relname, schema)))
			return false;
		arrival.name =
			makeRangeVar(get_namespace_name(schema), name->relname, -1);
	}

	if (gi_fks_from(arrival.parent) == NIL)
	{
		if (keys_to(arrival.parent) == NIL)
			return false;
	}
	else if (IsA(statement, CreateForeignTableStmt))
		gi_fk_refuse_foreign(name->relname);
	else if (!is_new && OidIsValid(owned_relation(name)))
		gi_fk_check_local(owned_relation(name));

	gi_run_as_one(command, run_arrival, &arrival);
	return true;
}

static void
refuse_removal(const char *action, Oid relid, const GiForeignKey *fk,
			   const char *key)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
		 errmsg("%s partition \"%s\" violates foreign key constraint \"%s\"",
				action, get_rel_name(relid), fk->name),
		 errdetail("Key %s is still referenced from table \"%s\".", key,
				   get_rel_name(fk->relid))));
}

/*
 * A parent may be on its way into a partition.  Writers come to parents and
 * children in either order, so neither is held while the other is waited for.
 */
static void
lock_both_ends(Oid partition, List *fks)
{
	List *relids = gi_tree_of(partition, ShareUpdateExclusiveLock);
	ListCell *cell;

	foreach (cell, fks)
		relids = list_concat_unique_oid(
			relids, gi_tree_of(((GiForeignKey *) lfirst(cell))->relid,
							   AccessShareLock));
	gi_lock_without_queueing(relids, ShareLock);
}

/*
 * With CONCURRENTLY, all this commits along with the mark that the partition
 * is being detached.  From then on no check finds its rows.  Otherwise a table
 * that is prepared may bring them back before the commit.
 */
static void
detach(const AlterTableStmt *stmt, const PartitionCmd *cmd)
{
	LOCKMODE mode =
		cmd->concurrent ? ShareUpdateExclusiveLock : AccessExclusiveLock;
	Oid parent = owned_relation(stmt->relation);
	Oid partition;
	ListCell *cell;

	if (get_rel_relkind(parent) != RELKIND_PARTITIONED_TABLE ||
		!lock_if_exists(parent, mode) ||
		(gi_fks_from(parent) == NIL && keys_to(parent) == NIL))
		return;
	partition = RangeVarGetRelid(cmd->name, NoLock, true);
	if (!list_member_oid(find_inheritance_children(parent, NoLock), partition))
		return;
	LockRelationOid(partition, mode);

	foreach (cell, gi_fks_from(partition))
		if (OidIsValid(((GiForeignKey *) lfirst(cell))->parent))
			gi_fk_disinherit(lfirst(cell));

	if (cmd->concurrent && keys_to(parent) != NIL)
		lock_both_ends(partition, keys_to(parent));

	foreach (cell, keys_to(parent))
	{
		GiForeignKey *fk = lfirst(cell);
		char *key =
			OidIsValid(fk->parent) ?
				NULL :
				gi_fk_find_reference(fk, gi_tree_of(partition, mode), NIL);

		if (key != NULL && !cmd->concurrent && fk->validated &&
			gi_prepared_relations(fk->root) != NIL)
			gi_fk_expose(fk);
		else if (key != NULL)
			refuse_removal("removing", partition, fk, key);
		gi_fk_uncover(fk, partition);
	}
}

/* A relation and its partitions; not the tables that merely inherit from it */
static List *
add_tree(List *relids, Oid relid)
{
	return list_concat_unique_oid(relids, gi_tree_of(relid, NoLock));
}

/* The keys that a partition's rows may be needed for, unless all of it goes */
static List *
keys_at_stake(Oid relid, List *going)
{
	Oid root = indexed_root(relid);
	List *fks;
	ListCell *cell;

	if (!OidIsValid(root) || list_member_oid(going, root) ||
		!lock_if_exists(root, AccessShareLock))
		return NIL;

	/* A check has its own table locked when it comes for the partition. */
	foreach (cell, gi_fks_to(root))
		gi_fk_lock_children(lfirst(cell));
	if (!lock_if_exists(relid, AccessExclusiveLock))
		return NIL;

	fks = keys_to(relid);
	foreach (cell, fks)
		if (OidIsValid(((GiForeignKey *) lfirst(cell))->parent))
			fks = foreach_delete_current(fks, cell);
	return fks;
}

/* A key that needs a partition goes on depending on it, for core to deal with */
static void
drop_tables(const DropStmt *stmt)
{
	List *named = NIL;
	List *going = NIL;
	ListCell *each;
	ListCell *cell;

	foreach (cell, stmt->objects)
	{
		Oid relid = owned_relation(makeRangeVarFromNameList(lfirst(cell)));

		if (OidIsValid(relid))
		{
			named = lappend_oid(named, relid);
			going = add_tree(going, relid);
		}
	}

	foreach (each, named)
	{
		Oid relid = lfirst_oid(each);

		/* Core locks the parent first, as queries do. */
		if (OidIsValid(indexed_root(relid)))
			LockRelationOid(get_partition_parent(relid, true),
							AccessExclusiveLock);
		foreach (cell, keys_at_stake(relid, going))
			if (gi_fk_find_reference(lfirst(cell),
									 gi_tree_of(relid, AccessExclusiveLock),
									 going) == NULL)
				gi_fk_uncover(lfirst(cell), relid);
	}
}

/* What a TRUNCATE names, with all below; NIL if core is going to refuse it */
static List *
named_tables(const TruncateStmt *stmt, LOCKMODE mode)
{
	List *relids = NIL;
	ListCell *cell;

	foreach (cell, stmt->relations)
	{
		Oid relid = RangeVarGetRelid(lfirst(cell), NoLock, true);

		if (!OidIsValid(relid) ||
			pg_class_aclcheck(relid, GetUserId(), ACL_TRUNCATE) !=
				ACLCHECK_OK ||
			(mode != NoLock && !lock_if_exists(relid, mode)))
			return NIL;
		relids = list_concat_unique_oid(
			relids, lfirst_node(RangeVar, cell)->inh ?
						find_all_inheritors(relid, mode, NULL) :
						list_make1_oid(relid));
	}
	return relids;
}

/* CASCADE reaches a referencing table only if it has rows that are concerned */
static bool
truncate_tables(GiCommand *command, TruncateStmt *original)
{
	TruncateStmt *stmt = copyObject(original);
	bool cascades = stmt->behavior == DROP_CASCADE;
	List *going = named_tables(stmt, NoLock);
	ListCell *cell;

	/*
	 * The first look only takes locks in a good order.  What is at stake can
	 * change until we have them all.
	 */
	foreach (cell, going)
		(void) keys_at_stake(lfirst_oid(cell), going);
	if (going != NIL)
		going = named_tables(stmt, AccessExclusiveLock);

	for (int i = 0, nfollowed = 0; i < list_length(going); i++)
	{
		Oid relid = list_nth_oid(going, i);

		while (cascades && nfollowed < list_length(going))
		{
			nfollowed = list_length(going);
			going = list_concat(going, heap_truncate_find_FKs(going));
		}
		foreach (cell, keys_at_stake(relid, going))
		{
			GiForeignKey *fk = lfirst(cell);
			char *key = gi_fk_find_reference(fk, list_make1_oid(relid), going);
			RangeVar *name;

			if (key == NULL)
				continue;
			if (!cascades)
				refuse_removal("truncating", relid, fk, key);
			name =
				makeRangeVar(get_namespace_name(get_rel_namespace(fk->relid)),
							 get_rel_name(fk->relid), -1);
			name->inh =
				get_rel_relkind(fk->relid) == RELKIND_PARTITIONED_TABLE;
			ereport(NOTICE, (errmsg("truncate cascades to table \"%s\"",
									name->relname)));
			stmt->relations = lappend(stmt->relations, name);
			going = add_tree(going, fk->relid);
		}
	}

	if (equal(stmt, original))
		return false;
	gi_run_in_core(command, (Node *) stmt);
	return true;
}

static bool
alter_table(GiCommand *command, AlterTableStmt *stmt)
{
	AlterTableCmd *change = stmt->cmds != NIL ? linitial(stmt->cmds) : NULL;

	if (change != NULL && change->subtype == AT_DetachPartition)
		detach(stmt, castNode(PartitionCmd, change->def));
	return change != NULL && change->subtype == AT_AttachPartition &&
		   add_partition(command, (Node *) stmt, stmt->relation,
						 castNode(PartitionCmd, change->def)->name);
}

bool
gi_guard_references(GiCommand *command, Node *statement)
{
	if (statement == passing)
	{
		passing = NULL;
		return false;
	}
	if (XactReadOnly || IsBinaryUpgrade)
		return false;

	switch (nodeTag(statement))
	{
		case T_CreateStmt:
		case T_CreateForeignTableStmt:
		{
			CreateStmt *stmt = (CreateStmt *) statement;

			return stmt->partbound != NULL && gi_catalog_exists() &&
				   add_partition(command, statement,
								 linitial(stmt->inhRelations), stmt->relation);
		}
		case T_AlterTableStmt:
			return gi_catalog_exists() &&
				   alter_table(command, (AlterTableStmt *) statement);
		case T_TruncateStmt:
			return gi_catalog_exists() &&
				   truncate_tables(command, (TruncateStmt *) statement);
		case T_DropStmt:
		{
			DropStmt *stmt = (DropStmt *) statement;

			if ((stmt->removeType == OBJECT_TABLE ||
				 stmt->removeType == OBJECT_FOREIGN_TABLE) &&
				gi_catalog_exists())
				drop_tables(stmt);
			return false;
		}
		default:
			return false;
	}
}
