/*
 * create.c
 *	  CREATE INDEX ... USING global.
 *
 * Core is handed a statement that it accepts: ON ONLY, not concurrent, and
 * with UNIQUE and the row key among the options.  That is also the form that
 * pg_dump writes.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_foreign_server.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "ddl/private.h"

static void
add_option(IndexStmt *stmt, char *name, char *value)
{
	stmt->options = lappend(stmt->options,
							makeDefElem(name, (Node *) makeString(value), -1));
}

/* Turn a clause that core would refuse into the option of the same meaning */
static void
clause_to_option(IndexStmt *stmt, bool *clause, char *name)
{
	DefElem *given = gi_find_option(stmt->options, name);

	if (*clause && given == NULL)
		add_option(stmt, name, "true");
	else if (*clause && !defGetBoolean(given))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("option \"%s\" contradicts the index's definition",
						name)));
	*clause = false;
}

static void
refuse_operator_classes(const IndexStmt *stmt)
{
	ListCell *cell;

	foreach (cell, stmt->indexParams)
	{
		List *opclass = lfirst_node(IndexElem, cell)->opclass;

		if (opclass != NIL)
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("a global index cannot use operator class \"%s\"",
						NameListToString(opclass)),
				 errdetail(
					 "Keys are ordered by their type's default B-tree operator class."),
				 errhint("To match prefixes with LIKE, use COLLATE \"C\".")));
	}
}

/*
 * LIKE ... INCLUDING INDEXES copies a global index to a table that may have no
 * partitions.  There a B-tree means the same.
 */
static void
copy_as_btree(GiCommand *command, IndexStmt *stmt, Oid relid)
{
	GiOptions *options = gi_options_parse(stmt->options);

	ereport(
		NOTICE,
		(errmsg(
			"copying a global index as a B-tree, because \"%s\" is not partitioned",
			get_rel_name(relid))));
	stmt->accessMethod = "btree";
	stmt->options = NIL;
	stmt->unique = options->unique;
	stmt->nulls_not_distinct = options->nulls_not_distinct;
	gi_run_in_core(command, (Node *) stmt);
}

/* Returns the new index, or InvalidOid if IF NOT EXISTS applied */
static Oid
define_index(GiCommand *command, IndexStmt *stmt, Oid relid)
{
	Oid indexoid;

	stmt->relation = makeRangeVar(get_namespace_name(get_rel_namespace(relid)),
								  get_rel_name(relid), -1);
	stmt->relation->inh = false;
	stmt->concurrent = false;
	gi_run_in_core(command, (Node *) stmt);
	CommandCounterIncrement();

	/* The caller takes the index from here, in place of gi_converge() */
	indexoid =
		command->created != NIL ? linitial_oid(command->created) : InvalidOid;
	command->created = NIL;
	return gi_is_global_index(indexoid) ? indexoid : InvalidOid;
}

/* Make the columns and servers that options name undroppable, and retypable */
void
gi_record_dependencies(Oid indexoid)
{
	GiOptions *options = gi_options_of(indexoid);
	Oid relid = IndexGetRelation(indexoid, false);
	ObjectAddress index;
	ObjectAddress used;
	ListCell *cell;

	ObjectAddressSet(index, RelationRelationId, indexoid);
	foreach (cell, options->row_key)
	{
		ObjectAddressSubSet(used, RelationRelationId, relid,
							get_attnum(relid, lfirst(cell)));
		recordDependencyOn(&index, &used, DEPENDENCY_NORMAL);
	}
	foreach (cell, options->servers)
	{
		ObjectAddressSet(used, ForeignServerRelationId,
						 get_foreign_server_oid(lfirst(cell), false));
		LockDatabaseObject(used.classId, used.objectId, 0, AccessShareLock);
		recordDependencyOn(&index, &used, DEPENDENCY_NORMAL);
	}
}

/*
 * pg_upgrade carries over the extension's tables and the OIDs that they hold.
 * Only what lives in the system catalogs is missing.
 */
static void
upgrade_index(GiCommand *command, IndexStmt *stmt, Oid relid)
{
	Oid indexoid = define_index(command, stmt, relid);
	ListCell *cell;

	gi_record_dependencies(indexoid);
	foreach (cell, gi_tree_of(relid, ShareRowExclusiveLock))
		gi_triggers_ensure(lfirst_oid(cell));
	gi_mark_valid(indexoid);
}

/* Nobody asked for it, and programs that write to the shards will notice */
void
gi_announce_refusal(const GiIndex *index)
{
	if (index->table->nforeign > 0 && index->refuse_direct_writes &&
		!gi_options_of(index->oid)->direct_writes_given)
		ereport(
			NOTICE,
			(errmsg(
				 "global index \"%s\" makes shards refuse direct writes to its columns",
				 index->name),
			 errhint(
				 "To allow writes that bypass the coordinator, set direct_writes = accept.")));
}

static void
create_index(GiCommand *command, IndexStmt *stmt, Oid relid)
{
	GiOrigin origin =
		gi_origin_on(relid, stmt->concurrent	? GI_ORIGIN_CONCURRENT :
							stmt->relation->inh ? GI_ORIGIN_BUILD :
												  GI_ORIGIN_PASSIVE);
	bool name_taken =
		stmt->idxname != NULL &&
		OidIsValid(get_relname_relid(stmt->idxname, get_rel_namespace(relid)));
	List *tree =
		gi_tree_of(relid, stmt->concurrent ? ShareUpdateExclusiveLock :
											 ShareRowExclusiveLock);
	Oid indexoid;
	ListCell *cell;

	gi_check_table(relid);
	refuse_operator_classes(stmt);
	clause_to_option(stmt, &stmt->unique, "unique");
	clause_to_option(stmt, &stmt->nulls_not_distinct, "nulls_not_distinct");

	/* IF NOT EXISTS must not need the shards when there is nothing to do */
	if (gi_options_parse(stmt->options)->row_key == NIL && !name_taken)
	{
		foreach (cell, gi_leaves_of(relid))
			gi_check_partition(lfirst_oid(cell));
		add_option(stmt, "row_key",
				   gi_names_format(gi_find_row_key(relid, stmt)));
	}

	/* Even a concurrent build needs a moment without writers, for triggers */
	if (stmt->concurrent)
		gi_lock_without_queueing(tree, ShareRowExclusiveLock);

	indexoid = define_index(command, stmt, relid);
	if (!OidIsValid(indexoid))
		return;
	gi_adopt_index(indexoid, origin, true);
	gi_announce_refusal(gi_index_get(indexoid, false));
	if (origin == GI_ORIGIN_CONCURRENT)
		gi_build_concurrently(indexoid, relid);
}

void
gi_create_index(GiCommand *command, IndexStmt *stmt)
{
	Oid relid;

	gi_prevent_if_read_only("CREATE INDEX");
	if (stmt->concurrent)
		PreventInTransactionBlock(command->call->context ==
									  PROCESS_UTILITY_TOPLEVEL,
								  "CREATE INDEX CONCURRENTLY");

	stmt = copyObject(stmt);
	relid = RangeVarGetRelidExtended(
		stmt->relation,
		stmt->concurrent ? ShareUpdateExclusiveLock : ShareRowExclusiveLock, 0,
		RangeVarCallbackOwnsRelation, NULL);

	if (IsBinaryUpgrade)
		upgrade_index(command, stmt, relid);
	else if (stmt->transformed && get_rel_relkind(relid) == RELKIND_RELATION)
		copy_as_btree(command, stmt, relid);
	else
		create_index(command, stmt, relid);
}
