/*
 * create.c
 *	  CREATE INDEX ... USING global, and the unique indexes that become global.
 *
 * Core is handed a statement that it accepts: ON ONLY, not concurrent, not
 * unique, and without operator classes.  The rest is declared afterwards.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "catalog/label.h"
#include "constraint/key.h"
#include "ddl/private.h"

/* An index to be created */
typedef struct Request
{
	IndexStmt *stmt; /* a copy, to be changed at will */
	Oid original;	 /* that LIKE copies, or InvalidOid */
	bool implied;	 /* it did not say USING global */
	const char *row_key;
} Request;

/* Version 1.0 stored clauses as options, and its dumps have them so */
static void
option_to_clause(IndexStmt *stmt, const char *name, bool *clause)
{
	DefElem *given = gi_find_option(stmt->options, name);

	if (given == NULL)
		return;
	if (*clause && !defGetBoolean(given))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("option \"%s\" contradicts the index's definition",
						name)));
	*clause = defGetBoolean(given);
	stmt->options = list_delete_ptr(stmt->options, given);
}

static void
take_clauses(IndexStmt *stmt)
{
	(void) gi_options_parse(stmt->options);
	option_to_clause(stmt, "unique", &stmt->unique);
	option_to_clause(stmt, "nulls_not_distinct", &stmt->nulls_not_distinct);
}

static void
add_option(IndexStmt *stmt, char *name, const char *value)
{
	if (gi_find_option(stmt->options, name) == NULL)
		stmt->options = lappend(
			stmt->options,
			makeDefElem(name, (Node *) makeString(pstrdup(value)), -1));
}

/* Until the extension is updated, an index is stored as version 1.0 did it */
static void
use_options_only(Request *request)
{
	IndexStmt *stmt = request->stmt;
	ListCell *cell;

	foreach (cell, stmt->indexParams)
		if (lfirst_node(IndexElem, cell)->opclass != NIL)
			gi_catalog_require(GI_VERSION_1_1, "name an operator class");

	if (stmt->unique)
		add_option(stmt, "unique", "true");
	if (stmt->nulls_not_distinct)
		add_option(stmt, "nulls_not_distinct", "true");
	if (request->row_key != NULL)
		add_option(stmt, "row_key", request->row_key);
	stmt->unique = stmt->nulls_not_distinct = false;
	request->row_key = NULL;
}

/* What core made of the statement, or InvalidOid if IF NOT EXISTS applied */
static Oid
run_in_core(GiCommand *command, const Request *request, IndexStmt *stmt)
{
	Oid indexoid;

	gi_run_in_core(command, (Node *) stmt);
	CommandCounterIncrement();

	/* The caller takes the index from here, in place of gi_converge() */
	indexoid =
		command->created != NIL ? linitial_oid(command->created) : InvalidOid;
	command->created = NIL;
	if (OidIsValid(indexoid) && OidIsValid(request->original))
		gi_label_copy(indexoid, request->original);
	return indexoid;
}

/* So that a schema also loads where its tables are not partitioned */
static void
create_btree(GiCommand *command, const Request *request, Oid relid)
{
	IndexStmt *stmt = request->stmt;

	take_clauses(stmt);
	ereport(
		NOTICE,
		(errmsg(
			 "creating a B-tree in place of a global index, because \"%s\" is not partitioned",
			 get_rel_name(relid)),
		 stmt->options != NIL ?
			 errdetail("The options of a global index do not apply to it.") :
			 0));
	stmt->accessMethod = DEFAULT_INDEX_TYPE;
	stmt->options = NIL;
	run_in_core(command, request, stmt);
}

/* Returns the new index, or InvalidOid if IF NOT EXISTS applied */
static Oid
define_index(GiCommand *command, Request *request, Oid relid)
{
	IndexStmt *plain;
	Oid indexoid;
	ListCell *cell;

	if (!gi_catalog_has(GI_VERSION_1_1))
		use_options_only(request);

	plain = copyObject(request->stmt);
	plain->relation = makeRangeVar(
		get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid), -1);
	plain->relation->inh = false;
	plain->accessMethod = GI_ACCESS_METHOD;
	plain->concurrent = plain->unique = false;
	plain->isconstraint = plain->primary = false;
	if (request->stmt->isconstraint && plain->idxname == NULL)
		plain->idxname = gi_key_choose_name(relid, request->stmt);
	foreach (cell, plain->indexParams)
		lfirst_node(IndexElem, cell)->opclass = NIL;

	indexoid = run_in_core(command, request, plain);
	if (!OidIsValid(indexoid))
		return InvalidOid;
	if (request->row_key != NULL)
		gi_label_index(indexoid, request->row_key);
	gi_key_declare(indexoid, request->stmt);
	return indexoid;
}

/* The row key that is given, or that the index had before; else NULL */
static const char *
known_row_key(const Request *request, Oid relid)
{
	IndexStmt *stmt = request->stmt;
	DefElem *given = gi_find_option(stmt->options, "row_key");
	char *dumped =
		stmt->idxname != NULL ? gi_label_lookup(relid, stmt->idxname) : NULL;
	List *columns = gi_options_parse(stmt->options)->row_key;

	/* In a dump of version 1.0 the option does not mean that it was given */
	if (given != NULL && dumped == NULL && gi_is_restoring() &&
		!IsBinaryUpgrade)
		stmt->options = list_delete_ptr(stmt->options, given);

	if (columns == NIL && OidIsValid(request->original))
		columns = gi_options_of(request->original)->row_key;
	return columns != NIL ? gi_names_format(columns) : dumped;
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
upgrade_index(GiCommand *command, Request *request, Oid relid)
{
	Oid indexoid = define_index(command, request, relid);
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
			 index->primary ?
				 0 :
				 errhint(
					 "To allow writes that bypass the coordinator, set direct_writes = accept.")));
}

static void
build_index(GiCommand *command, Request *request, Oid relid)
{
	IndexStmt *stmt = request->stmt;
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

	/* IF NOT EXISTS must not need the shards when there is nothing to do */
	if (request->row_key == NULL && !name_taken)
	{
		foreach (cell, gi_leaves_of(relid))
			gi_check_partition(lfirst_oid(cell));
		request->row_key = gi_names_format(gi_find_row_key(relid, stmt));
	}

	/* Even a concurrent build needs a moment without writers, for triggers */
	if (stmt->concurrent)
		gi_lock_without_queueing(tree, ShareRowExclusiveLock);

	indexoid = define_index(command, request, relid);
	if (!OidIsValid(indexoid))
		return;
	if (request->implied)
		ereport(
			NOTICE,
			(errmsg("%s \"%s\" is kept by a global index",
					stmt->primary ? "primary key" : "unique key",
					get_rel_name(indexoid)),
			 errdetail(
				 "It lacks the partition key, or the table has foreign partitions.")));
	gi_adopt_index(indexoid, origin, true);
	gi_announce_refusal(gi_index_get(indexoid, false));
	if (origin == GI_ORIGIN_CONCURRENT)
		gi_build_concurrently(indexoid, relid);
}

static void
create_global(GiCommand *command, void *arg)
{
	Request *request = arg;
	IndexStmt *stmt = request->stmt;
	Oid relid = RangeVarGetRelidExtended(
		stmt->relation,
		stmt->concurrent ? ShareUpdateExclusiveLock : ShareRowExclusiveLock, 0,
		RangeVarCallbackOwnsRelation, NULL);

	gi_check_table(relid);
	if (request->implied)
		gi_check_constraint(stmt);
	take_clauses(stmt);
	request->row_key = known_row_key(request, relid);

	if (IsBinaryUpgrade)
		upgrade_index(command, request, relid);
	else
		build_index(command, request, relid);
}

/* A B-tree would not reach a table's heirs, or a partition's siblings */
static bool
stands_alone(Oid relid)
{
	char relkind = get_rel_relkind(relid);

	return (relkind == RELKIND_RELATION || relkind == RELKIND_MATVIEW) &&
		   !get_rel_relispartition(relid) &&
		   find_inheritance_children(relid, NoLock) == NIL;
}

/* Any CREATE INDEX, also one that stands for a constraint */
void
gi_create_index(GiCommand *command, IndexStmt *stmt)
{
	Oid relid = RangeVarGetRelid(stmt->relation, NoLock, true);
	Request request = {copyObject(stmt)};

	request.implied = strcmp(stmt->accessMethod, GI_ACCESS_METHOD) != 0;
	if (request.implied &&
		(!OidIsValid(relid) || !gi_owns_relation(relid, GetUserId()) ||
		 !gi_key_must_be_global(relid, stmt, command->call->text)))
	{
		gi_run_in_core(command, NULL);
		return;
	}

	gi_prevent_if_read_only("CREATE INDEX");
	if (!request.implied)
		request.original = gi_next_original(command, stmt);
	for (int i = 0;
		 OidIsValid(request.original) && i < list_length(stmt->indexParams);
		 i++)
		list_nth_node(IndexElem, request.stmt->indexParams, i)->opclass =
			gi_named_class(request.original, i);
	if (stands_alone(relid))
	{
		create_btree(command, &request, relid);
		return;
	}
	if (stmt->concurrent)
		PreventInTransactionBlock(command->call->context ==
									  PROCESS_UTILITY_TOPLEVEL,
								  "CREATE INDEX CONCURRENTLY");
	gi_run_as_one(command, create_global, &request);
}

/* SECURITY LABEL FOR global_index, which dumps have; see catalog/label.c */
void
gi_restore_label(const SecLabelStmt *stmt)
{
	Oid relid = InvalidOid;

	gi_prevent_if_read_only("SECURITY LABEL");
	if (!IsBinaryUpgrade)
		gi_catalog_require(GI_VERSION_1_1, "restore global indexes");
	if (stmt->objtype == OBJECT_TABLE)
		relid = RangeVarGetRelidExtended(
			makeRangeVarFromNameList((List *) stmt->object),
			ShareUpdateExclusiveLock, 0, RangeVarCallbackOwnsRelation, NULL);

	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE ||
		gi_global_indexes(relid) != NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("cannot set a label of provider \"%s\" on this object",
					GI_EXTENSION),
			 errdetail(
				 "A dump sets it on a partitioned table, before the table's global indexes are created.")));
	gi_label_restore(relid, stmt->label);
}
