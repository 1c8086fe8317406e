/*
 * observe.c
 *	  The object access hook, which notes what a statement does to indexed
 *	  tables, however indirectly.
 *
 * The catalogs are half changed when the hook runs, so acting on what it sees
 * is left to gi_converge().
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_trigger.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "capture/capture.h"
#include "catalog/label.h"
#include "catalog/mask.h"
#include "catalog/preparation.h"
#include "ddl/private.h"

GiCommand *gi_observed;

static void
note_oid(GiCommand *command, List **list, Oid oid)
{
	MemoryContext caller = MemoryContextSwitchTo(command->memory);

	*list = lappend_oid(*list, oid);
	MemoryContextSwitchTo(caller);
}

void
gi_note_altered(GiCommand *command, Oid relid)
{
	note_oid(command, &command->altered, relid);
}

/* It may no longer fit the table that it is prepared for, or the reverse */
void
gi_note_reshaped(GiCommand *command, Oid relid)
{
	if (OidIsValid(gi_prepared_for(relid)) ||
		gi_prepared_relations(relid) != NIL)
		note_oid(command, &command->reshaped, relid);
}

void
gi_note_leftover(GiCommand *command, Oid serverid, Oid roleid)
{
	MemoryContext caller;
	GiLeftover *leftover;
	ListCell *cell;

	foreach (cell, command->leftovers)
	{
		leftover = lfirst(cell);
		if (leftover->serverid == serverid && leftover->roleid == roleid)
			return;
	}

	caller = MemoryContextSwitchTo(command->memory);
	leftover = palloc(sizeof(GiLeftover));
	leftover->serverid = serverid;
	leftover->roleid = roleid;
	command->leftovers = lappend(command->leftovers, leftover);
	MemoryContextSwitchTo(caller);
}

/* The shards at or below a relation may now hold something that is not used */
void
gi_note_leftovers(GiCommand *command, Oid relid, Oid root)
{
	ListCell *cell;

	foreach (cell, gi_leaves_of(relid))
	{
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			gi_note_leftover(command,
							 GetForeignTable(lfirst_oid(cell))->serverid,
							 gi_relation_owner(root));
	}
}

/* A relation joins or leaves the tree that "relative" is part of */
static void
note_placement(GiCommand *command, Oid relid, Oid relative)
{
	Oid root = gi_root_of(relative);
	MemoryContext caller;
	GiPlacement *placement;

	if (gi_global_indexes(root) == NIL)
		return;

	caller = MemoryContextSwitchTo(command->memory);
	placement = palloc(sizeof(GiPlacement));
	placement->relid = relid;
	placement->root = root;
	command->placements = lappend(command->placements, placement);
	MemoryContextSwitchTo(caller);
}

/*
 * ALTER COLUMN TYPE recreates a partition's own indexes after it has cloned the
 * parent's, so a clone must not keep a name that one of those may want back.
 */
static void
observe_creation(GiCommand *command, Oid relid)
{
	Relation relation;
	bool is_clone;

	note_oid(command, &command->created, relid);
	if (!IsA(command->call->pstmt->utilityStmt, AlterTableStmt))
		return;

	/* So far only the relcache knows the relation */
	relation = RelationIdGetRelation(relid);
	is_clone = relation->rd_rel->relispartition &&
			   OidIsValid(relation->rd_rel->relam) &&
			   relation->rd_rel->relam == get_am_oid(GI_ACCESS_METHOD, true);
	RelationClose(relation);
	if (is_clone)
	{
		CommandCounterIncrement();
		RenameRelationInternal(relid, psprintf("global_index_clone_%u", relid),
							   true, true);
	}
}

static void
observe_truncation(GiCommand *command, Oid relid)
{
	note_oid(command, &command->truncated, relid);

	/* Indexed or not, it may be built before this transaction ends */
	if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
		gi_note_write(relid, GetUserId());
}

static void
observe_index_drop(GiCommand *command, Oid indexoid)
{
	Oid root = IndexGetRelation(indexoid, false);
	ListCell *cell;

	command->dropped_index = true;
	gi_note_recreation(command, indexoid);
	gi_label_list(root, get_rel_name(indexoid), NULL);
	gi_note_leftovers(command, root, root);
	gi_note_reshaped(command, root);
	foreach (cell, gi_prepared_relations(root))
		gi_note_leftovers(command, lfirst_oid(cell), root);
	foreach (cell, gi_options_of(indexoid)->servers)
	{
		Oid serverid = get_foreign_server_oid(lfirst(cell), true);

		if (OidIsValid(serverid))
			gi_note_leftover(command, serverid, gi_relation_owner(root));
	}
}

/*
 * When a whole table is dropped, its index and its partitions go in any order.
 * Whichever goes first still sees the other, and notes the shard.
 */
static void
observe_drop(GiCommand *command, Oid relid)
{
	char relkind = get_rel_relkind(relid);

	if (relkind == RELKIND_INDEX)
		gi_btree_note_drop(command, relid);
	else if (OidIsValid(gi_prepared_for(relid)))
	{
		gi_note_reshaped(command, relid);
		if (get_rel_name(gi_prepared_for(relid)) != NULL)
			gi_note_leftovers(command, relid, gi_prepared_for(relid));
	}
	else if (!get_rel_relispartition(relid))
	{
		if (relkind == RELKIND_PARTITIONED_INDEX && gi_is_global_index(relid))
			observe_index_drop(command, relid);
	}
	else if (relkind == RELKIND_RELATION || relkind == RELKIND_FOREIGN_TABLE)
	{
		Oid root = gi_root_of(relid);

		note_placement(command, relid, root);
		if (gi_global_indexes(root) != NIL)
			gi_note_leftovers(command, relid, root);
	}
}

/* What to do about a key of core's that is going to refuse a foreign table */
static char *
hint_for_foreign(Oid child, Oid parent)
{
	Relation table;
	Oid blocker = InvalidOid;
	ListCell *cell;

	foreach (cell, gi_leaves_of(child))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			break;
	if (cell == NULL)
		return NULL;

	table = table_open(parent, NoLock);
	foreach (cell, RelationGetIndexList(table))
		if (!OidIsValid(blocker) &&
			((Form_pg_index) GETSTRUCT(gi_index_tuple(lfirst_oid(cell))))
				->indisunique &&
			!gi_is_global_index(lfirst_oid(cell)))
			blocker = gi_root_of(lfirst_oid(cell));
	table_close(table, NoLock);
	if (!OidIsValid(blocker))
		return NULL;

	return psprintf(
		"In one transaction, drop %s \"%s\", add the partition, and declare the same key on \"%s\". It then becomes global.",
		OidIsValid(get_index_constraint(blocker)) ? "constraint" : "index",
		get_rel_name(blocker), get_rel_name(gi_root_of(parent)));
}

/* Core is about to give a new partition the indexes of its parent */
static void
prepare_for_partition(GiCommand *command, Oid child, Oid parent)
{
	MemoryContext caller = MemoryContextSwitchTo(command->memory);
	ListCell *cell;

	command->hint = hint_for_foreign(child, parent);
	command->masks_parent = true;
	foreach (cell, gi_global_indexes(parent))
		gi_mask(lfirst_oid(cell));
	MemoryContextSwitchTo(caller);
}

static bool
detaches(Node *statement)
{
	return IsA(statement, AlterTableStmt) &&
		   linitial_node(AlterTableCmd, ((AlterTableStmt *) statement)->cmds)
				   ->subtype != AT_AttachPartition;
}

/* Runs for a new partition before core clones any index, and for DETACH */
static void
observe_inheritance(GiCommand *command, Oid child, Oid parent)
{
	List *indexes;

	gi_note_reshaped(command, child);
	if (get_rel_relkind(parent) != RELKIND_PARTITIONED_TABLE ||
		!gi_catalog_exists())
		return;

	indexes = gi_drop_global_copies(child, gi_root_of(parent));

	if (indexes != NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("cannot attach table \"%s\", which has a global index",
					get_rel_name(child)),
			 errhint(
				 "Drop index \"%s\" first, and create it on the top of the partition tree.",
				 get_rel_name(linitial_oid(indexes)))));
	note_placement(command, child, parent);
	if (!detaches(command->call->pstmt->utilityStmt))
		prepare_for_partition(command, child, parent);
}

/*
 * Options follow a rename at once, since an event trigger may look the index
 * up before the statement ends.  Names also say where a foreign table points.
 */
static void
observe_rename(GiCommand *command, Oid classid, Oid objectid, int subid,
			   const RenameStmt *stmt)
{
	if (classid == ForeignServerRelationId)
		gi_follow_server_rename(stmt);
	else if (classid == NamespaceRelationId)
		command->changed_address = true;
	else if (classid == RelationRelationId)
	{
		if (subid > 0)
			gi_follow_column_rename(objectid, stmt);
		else if (gi_is_global_index(objectid))
			gi_follow_index_rename(objectid, get_rel_name(objectid),
								   stmt->newname);
		gi_note_altered(command, objectid);
	}
}

static void
observe_alter(GiCommand *command, Oid classid, Oid objectid, int subid,
			  const ObjectAccessPostAlter *alter)
{
	Node *statement = command->call->pstmt->utilityStmt;

	if (classid == InheritsRelationId)
		observe_inheritance(command, objectid, alter->auxiliary_id);
	else if (IsA(statement, RenameStmt))
		observe_rename(command, classid, objectid, subid,
					   (RenameStmt *) statement);
	else if (IsA(statement, AlterForeignServerStmt))
		command->changed_address = true;
	else if (classid == RelationRelationId &&
			 IsA(statement, AlterObjectSchemaStmt))
		gi_note_altered(command, objectid);
	else if (classid == RelationRelationId &&
			 IsA(statement, ReassignOwnedStmt))
	{
		gi_note_altered(command, objectid);
		command->changed_owner = true;
	}
	else if (IsA(statement, AlterTableMoveAllStmt) &&
			 gi_is_global_index(objectid))
		note_oid(command, &command->relocated, objectid);
}

static void
observe(GiCommand *command, ObjectAccessType access, Oid classid, Oid objectid,
		int subid, void *arg)
{
	Node *statement = command->call->pstmt->utilityStmt;
	bool is_relation = classid == RelationRelationId && subid == 0;

	if (classid == RelationRelationId && subid > 0)
		gi_note_reshaped(command, objectid);

	if (access == OAT_POST_ALTER)
		observe_alter(command, classid, objectid, subid, arg);
	else if (access == OAT_POST_CREATE && is_relation)
		observe_creation(command, objectid);
	else if (access == OAT_DROP && is_relation)
		observe_drop(command, objectid);
	else if (access == OAT_TRUNCATE)
		observe_truncation(command, objectid);
	else if (access == OAT_DROP && classid == TriggerRelationId &&
			 IsA(statement, DropStmt) &&
			 ((DropStmt *) statement)->removeType == OBJECT_TRIGGER)
		gi_triggers_protect(objectid);
}

void
gi_ddl_observe(ObjectAccessType access, Oid classid, Oid objectid, int subid,
			   void *arg)
{
	if (gi_observed == NULL)
		return;
	if (!gi_observed->makes_btree)
		observe(gi_observed, access, classid, objectid, subid, arg);
	else if (access == OAT_POST_CREATE && classid == RelationRelationId)
		gi_btree_mark(objectid);
}
