/*
 * btree.c
 *	  The unique B-trees that back the row key in local partitions.
 *
 * Any of the user's will do.  A partition that has none is given one of ours,
 * which all global indexes with that row key share, and which goes when the
 * last of them goes.  Ours are ordinary indexes, so pg_dump writes them.  They
 * are known by DEPENDS ON EXTENSION, the one mark that it writes along.
 *
 * Under a global primary key, a partition that has no primary key is given one
 * on the same columns, in the same way.  That is its replica identity.
 *
 * No dependency says which B-tree a global index needs, since any may take the
 * place of another.  Instead a statement fails if it has dropped the last.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_extension.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "commands/tablecmds.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "catalog/preparation.h"
#include "constraint/key.h"
#include "ddl/private.h"
#include "reconcile/row_key.h"

/* A B-tree that the statement has dropped */
typedef struct Loss
{
	Oid leaf;
	char *name;
	GiUniqueKey *key; /* or NULL */
	bool ours;
} Loss;

/*
 * Is a dump being restored?  It creates and drops each B-tree by name, before
 * or after the global index, so none may be made, dropped or defended here.
 */
bool
gi_is_restoring(void)
{
	return !check_function_bodies && namespace_search_path[0] == '\0';
}

static bool
is_marked(Oid btree)
{
	return list_member_oid(
		getAutoExtensionsOfObject(RelationRelationId, btree),
		get_extension_oid(GI_EXTENSION, true));
}

/* The user makes one of ours their own by building anything on it */
static bool
is_ours(Oid btree)
{
	return is_marked(btree) && !get_rel_relispartition(btree) &&
		   !get_index_isreplident(btree) &&
		   get_index_ref_constraints(btree) == NIL;
}

void
gi_btree_mark(Oid btree)
{
	ObjectAddress index;
	ObjectAddress extension;

	ObjectAddressSet(index, RelationRelationId, btree);
	ObjectAddressSet(extension, ExtensionRelationId,
					 get_extension_oid(GI_EXTENSION, false));
	recordDependencyOn(&index, &extension, DEPENDENCY_AUTO_EXTENSION);
}

void
gi_btree_unmark(Oid btree)
{
	deleteDependencyRecordsForSpecific(
		RelationRelationId, btree, DEPENDENCY_AUTO_EXTENSION,
		ExtensionRelationId, get_extension_oid(GI_EXTENSION, false));
}

/*
 * The B-tree that a global index relies on in a leaf, or InvalidOid.  One of
 * ours on fewer columns is another index's, and must be free to go with that.
 */
static Oid
find_backing(Oid indexoid, Oid leaf, Oid except)
{
	List *row_key = gi_options_of(indexoid)->row_key;
	Oid ours = InvalidOid;
	ListCell *cell;

	foreach (cell, gi_unique_keys(leaf, NULL))
	{
		GiUniqueKey *key = lfirst(cell);

		if (key->btree == except || !gi_columns_within(key->columns, row_key))
			continue;
		if (!is_ours(key->btree))
			return key->btree;
		if (gi_columns_match(key->columns, row_key) &&
			(key->primary || !OidIsValid(ours)))
			ours = key->btree;
	}
	return ours;
}

/* The table that a leaf is in, or is prepared for */
static Oid
table_over(Oid leaf)
{
	Oid root = gi_prepared_for(leaf);

	return OidIsValid(root) ? root : gi_root_of(leaf);
}

/* The global indexes over a table, apart from any that is being dropped */
static List *
live_indexes(Oid leaf)
{
	List *indexes = gi_global_indexes(table_over(leaf));
	ListCell *cell;

	foreach (cell, indexes)
		if (!gi_index_is_live(lfirst_oid(cell)))
			indexes = foreach_delete_current(indexes, cell);
	return indexes;
}

static bool
lacks_backing(Oid indexoid, Oid leaf)
{
	return get_rel_relkind(leaf) == RELKIND_RELATION &&
		   !OidIsValid(find_backing(indexoid, leaf, InvalidOid));
}

static char *
name_btree(Oid indexoid, Oid leaf)
{
	return ChooseRelationName(get_rel_name(leaf), get_rel_name(indexoid),
							  "row_key", get_rel_namespace(leaf), false);
}

static IndexStmt *
describe_btree(Oid indexoid, Oid leaf, List *columns)
{
	IndexStmt *stmt = makeNode(IndexStmt);
	Oid tablespace = get_rel_tablespace(indexoid);
	ListCell *cell;

	/* Not default_tablespace, where the user may have no right to create */
	if (!OidIsValid(tablespace))
		tablespace = get_rel_tablespace(leaf);
	stmt->tableSpace = get_tablespace_name(
		OidIsValid(tablespace) ? tablespace : MyDatabaseTableSpace);

	/* It is the first to see a duplicate, and its name is in the error */
	stmt->idxname = name_btree(indexoid, leaf);
	stmt->accessMethod = DEFAULT_INDEX_TYPE;
	stmt->unique = true;
	foreach (cell, columns)
	{
		IndexElem *element = makeNode(IndexElem);

		element->name = lfirst(cell);
		stmt->indexParams = lappend(stmt->indexParams, element);
	}
	return stmt;
}

static void
name_purpose(void *index_name)
{
	errcontext("while making the row key of global index \"%s\" unique",
			   (char *) index_name);
}

/*
 * The object access hook marks the B-tree, because a concurrent build commits
 * it first and may then fail.  After an error, the utility hook resets that.
 */
static Oid
make_btree(Oid indexoid, Oid leaf, IndexStmt *stmt)
{
	ErrorContextCallback callback = {error_context_stack, name_purpose,
									 get_rel_name(indexoid)};
	GiCommand command = {.makes_btree = true};
	GiCommand *outer = gi_observed;
	Oid btree;

	error_context_stack = &callback;
	gi_observed = &command;
	btree = gi_define_index(leaf, stmt).objectId;
	gi_observed = outer;
	error_context_stack = callback.previous;
	CommandCounterIncrement();
	return btree;
}

static void
back_row_key(Oid indexoid, Oid leaf, bool concurrently)
{
	IndexStmt *stmt;

	if (!lacks_backing(indexoid, leaf))
		return;
	stmt = describe_btree(indexoid, leaf, gi_options_of(indexoid)->row_key);
	stmt->concurrent = concurrently;
	make_btree(indexoid, leaf, stmt);
}

/* The columns of a table's primary key, which may be global; NIL if none */
static List *
primary_key_of(Oid relid, Oid *btree)
{
	Oid constraint;
	Bitmapset *attnums = get_primary_key_attnos(relid, true, &constraint);
	List *columns = NIL;
	ListCell *cell;

	*btree = attnums != NULL ? get_constraint_index(constraint) : InvalidOid;
	foreach (cell,
			 attnums != NULL ? gi_definition_of(*btree)->indexParams : NIL)
		columns = lappend(columns, lfirst_node(IndexElem, cell)->name);
	return columns;
}

/* A primary key of ours that is not the table's any more is only a B-tree */
static void
retire_primary_key(Oid leaf)
{
	Oid btree;
	Oid above;
	List *columns = primary_key_of(leaf, &btree);
	List *indexes = live_indexes(leaf);

	if (columns == NIL || !is_ours(btree) ||
		(indexes != NIL &&
		 gi_columns_match(columns, primary_key_of(table_over(leaf), &above))))
		return;
	LockRelationOid(leaf, AccessExclusiveLock);
	gi_key_remove_constraint(btree);
	if (indexes != NIL)
		RenameRelationInternal(btree, name_btree(linitial_oid(indexes), leaf),
							   true, true);
	CommandCounterIncrement();
}

/* A B-tree of ours, from a concurrent build, that can become the primary key */
static Oid
find_future_key(Oid leaf, List *columns)
{
	ListCell *cell;

	foreach (cell, gi_unique_keys(leaf, NULL))
	{
		GiUniqueKey *key = lfirst(cell);

		if (is_ours(key->btree) &&
			!OidIsValid(get_index_constraint(key->btree)) &&
			gi_columns_match(key->columns, columns))
			return key->btree;
	}
	return InvalidOid;
}

static void
give_primary_key(Oid indexoid, Oid leaf)
{
	Oid btree;
	List *columns = primary_key_of(IndexGetRelation(indexoid, false), &btree);
	IndexStmt *stmt;

	if (get_rel_relkind(leaf) != RELKIND_RELATION ||
		primary_key_of(leaf, &btree) != NIL)
		return;

	btree = find_future_key(leaf, columns);
	stmt = describe_btree(indexoid, leaf, columns);
	stmt->idxname = ChooseRelationName(get_rel_name(leaf), NULL, "pkey",
									   get_rel_namespace(leaf), true);
	if (OidIsValid(btree))
		RenameRelationInternal(btree, stmt->idxname, true, true);
	else
		btree = make_btree(indexoid, leaf, stmt);
	CommandCounterIncrement();
	gi_key_add_constraint(btree, true);
}

/* Back an index at and below a relation, whose writers are locked out */
void
gi_btrees_make(Oid indexoid, Oid relid)
{
	bool primary = gi_options_of(indexoid)->primary;
	ListCell *cell;

	foreach (cell, gi_is_restoring() ? NIL : gi_leaves_of(relid))
	{
		if (primary)
			give_primary_key(indexoid, lfirst_oid(cell));
		back_row_key(indexoid, lfirst_oid(cell), false);
	}
}

/* Those of ours that a leaf can do without.  Unmarks what the user has taken. */
static List *
find_spares(Oid leaf)
{
	Relation relation;
	List *btrees;
	List *spares = NIL;
	Oid primary;
	ListCell *cell;

	if (get_rel_relkind(leaf) != RELKIND_RELATION)
		return NIL;
	relation = table_open(leaf, AccessShareLock);
	btrees = RelationGetIndexList(relation);
	table_close(relation, NoLock);

	foreach (cell, btrees)
	{
		if (is_ours(lfirst_oid(cell)))
			spares = lappend_oid(spares, lfirst_oid(cell));
		else if (is_marked(lfirst_oid(cell)))
			gi_btree_unmark(lfirst_oid(cell));
	}
	CommandCounterIncrement();

	if (spares != NIL && primary_key_of(leaf, &primary) != NIL)
		spares = list_delete_oid(spares, primary);

	foreach (cell, spares != NIL ? live_indexes(leaf) : NIL)
		spares = list_delete_oid(
			spares, find_backing(lfirst_oid(cell), leaf, InvalidOid));
	return spares;
}

/* Drop those of ours, at and below a relation, that no index needs any more */
void
gi_btrees_tidy(Oid relid)
{
	ListCell *leaf;
	ListCell *cell;

	foreach (leaf, gi_is_restoring() ? NIL : gi_leaves_of(relid))
	{
		retire_primary_key(lfirst_oid(leaf));
		foreach (cell, find_spares(lfirst_oid(leaf)))
		{
			LockRelationOid(lfirst_oid(leaf), AccessExclusiveLock);
			gi_drop_index(lfirst_oid(cell), 0);
		}
	}
}

/* What has been detached keeps its primary keys, as it would keep core's */
void
gi_btrees_release(Oid relid)
{
	Oid btree;
	ListCell *cell;

	foreach (cell, gi_leaves_of(relid))
		if (primary_key_of(lfirst_oid(cell), &btree) != NIL)
			gi_btree_unmark(btree);
	CommandCounterIncrement();
	gi_btrees_tidy(relid);
}

/* Begin a transaction, in which what is allocated outlasts further commits */
static void
begin_step(Oid leaf)
{
	gi_commit();
	StartTransactionCommand();
	MemoryContextSwitchTo(PortalContext);
	LockRelationOid(leaf, ShareUpdateExclusiveLock);
	PushActiveSnapshot(GetTransactionSnapshot());
}

/*
 * Do the work of both gi_btrees_tidy() and gi_btrees_make() for one index,
 * while writers carry on.  Commits the caller's transaction, and returns in a
 * new one that has a snapshot.  The caller has locked the table for the
 * session.
 */
void
gi_btrees_update_concurrently(Oid indexoid, Oid root)
{
	ListCell *each;
	ListCell *cell;

	MemoryContextSwitchTo(PortalContext);
	foreach (each, gi_leaves_of(root))
	{
		Oid leaf = lfirst_oid(each);

		if (get_rel_relkind(leaf) != RELKIND_RELATION)
			continue;
		begin_step(leaf);
		foreach (cell, find_spares(leaf))
		{
			begin_step(leaf);
			gi_drop_index(lfirst_oid(cell), PERFORM_DELETION_CONCURRENTLY);
		}
		begin_step(leaf);
		if (list_member_oid(live_indexes(leaf), indexoid))
			back_row_key(indexoid, leaf, true);
	}
	begin_step(root);
}

/*
 * In the same way, make all the B-trees that a prepared table is going to need
 */
void
gi_btrees_prepare(Oid leaf)
{
	IndexStmt *stmt;
	List *columns;
	Oid indexoid;
	Oid btree;
	ListCell *cell;

	MemoryContextSwitchTo(PortalContext);
	foreach (cell, live_indexes(leaf))
		gi_btrees_update_concurrently(lfirst_oid(cell), leaf);

	columns = primary_key_of(table_over(leaf), &indexoid);
	if (!gi_is_global_index(indexoid) || primary_key_of(leaf, &btree) != NIL ||
		OidIsValid(find_future_key(leaf, columns)))
		return;
	stmt = describe_btree(indexoid, leaf, columns);
	stmt->concurrent = true;
	make_btree(indexoid, leaf, stmt);
	begin_step(leaf);
}

static void
refuse_loss(const Loss *loss)
{
	ListCell *cell;

	foreach (cell, loss->key != NULL ? live_indexes(loss->leaf) : NIL)
	{
		Oid indexoid = lfirst_oid(cell);
		List *row_key = gi_options_of(indexoid)->row_key;

		if (gi_columns_within(loss->key->columns, row_key) &&
			!OidIsValid(find_backing(indexoid, loss->leaf, loss->key->btree)))
			ereport(
				ERROR,
				(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
				 errmsg(
					 "cannot drop index \"%s\" because global index \"%s\" requires it",
					 loss->name, get_rel_name(indexoid)),
				 errdetail(
					 "It keeps the row key (%s) unique in partition \"%s\".",
					 gi_names_format(row_key), get_rel_name(loss->leaf)),
				 errhint(
					 "First create another unique index on those columns, or drop the global index.")));
	}
}

/* Core is about to drop an ordinary index, perhaps along with its table */
void
gi_btree_note_drop(GiCommand *command, Oid btree)
{
	Node *statement = command->call->pstmt->utilityStmt;
	Oid leaf = IndexGetRelation(btree, false);
	MemoryContext caller;
	Loss *loss;

	/* The global indexes may be gone for now, to be recreated */
	if (!get_rel_relispartition(leaf) || !gi_catalog_exists() ||
		gi_is_restoring())
		return;

	caller = MemoryContextSwitchTo(command->memory);
	loss = palloc(sizeof(Loss));
	*loss = (Loss){leaf, get_rel_name(btree), gi_unique_key(btree),
				   is_ours(btree)};
	command->lost_btrees = lappend(command->lost_btrees, loss);
	MemoryContextSwitchTo(caller);

	/* That statement commits long before it ends */
	if (IsA(statement, DropStmt) && ((DropStmt *) statement)->concurrent)
		refuse_loss(loss);
}

/* ALTER COLUMN TYPE recreates an index under its name, but without its mark */
void
gi_btrees_mark_recreated(const GiCommand *command)
{
	ListCell *cell;

	foreach (cell, command->lost_btrees)
	{
		Loss *loss = lfirst(cell);
		Oid btree =
			get_relname_relid(loss->name, get_rel_namespace(loss->leaf));

		if (loss->ours && list_member_oid(command->created, btree))
			gi_btree_mark(btree);
	}
	CommandCounterIncrement();
}

/* Refuse a statement that has left a row key without backing */
void
gi_btrees_check_losses(const GiCommand *command)
{
	ListCell *cell;

	foreach (cell, command->lost_btrees)
		refuse_loss(lfirst(cell));
}

/* Let a new B-tree of the user's replace ours, if that needs no stronger lock */
void
gi_btrees_give_way(const GiCommand *command)
{
	ListCell *cell;

	foreach (cell, command->created)
	{
		Oid leaf = IndexGetRelation(lfirst_oid(cell), true);

		if (OidIsValid(leaf) && get_rel_relkind(leaf) == RELKIND_RELATION &&
			CheckRelationOidLockedByMe(leaf, AccessExclusiveLock, false) &&
			live_indexes(leaf) != NIL)
			gi_btrees_tidy(leaf);
	}
}
