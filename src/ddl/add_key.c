/*
 * add_key.c
 *	  ALTER TABLE ... ADD PRIMARY KEY and ADD UNIQUE, for keys that are global.
 *
 * In CREATE TABLE, core hands each key to the utility hook as an index to be
 * created.  In ALTER TABLE it does not, so the statement is taken apart.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "commands/tablecmds.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "constraint/key.h"
#include "ddl/private.h"

/* A key to be added */
typedef struct Key
{
	IndexStmt *stmt;
	char *index_name; /* of USING INDEX, or NULL */
} Key;

typedef struct Parts
{
	GiParts alter;
	const GiCommand *command;
	List *keys; /* of Key; the primary one first, to be the others' row key */
} Parts;

static List *
elements_for(List *names)
{
	List *elements = NIL;
	ListCell *cell;

	foreach (cell, names)
	{
		IndexElem *element = makeNode(IndexElem);

		element->name = strVal(lfirst(cell));
		elements = lappend(elements, element);
	}
	return elements;
}

static IndexStmt *
describe_index(RangeVar *table, const Constraint *constraint)
{
	IndexStmt *stmt = makeNode(IndexStmt);

	stmt->idxname = constraint->conname;
	stmt->relation = table;
	stmt->accessMethod = DEFAULT_INDEX_TYPE;
	stmt->tableSpace = constraint->indexspace;
	stmt->indexParams = elements_for(constraint->keys);
	stmt->indexIncludingParams = elements_for(constraint->including);
	stmt->options = constraint->options;
	stmt->unique = stmt->isconstraint = true;
	stmt->primary = constraint->contype == CONSTR_PRIMARY;
	stmt->nulls_not_distinct = constraint->nulls_not_distinct;
	stmt->deferrable = constraint->deferrable;
	return stmt;
}

static Oid
index_named(Oid relid, const char *name)
{
	Oid indexoid = get_relname_relid(name, get_rel_namespace(relid));

	return IndexGetRelation(indexoid, true) == relid ? indexoid : InvalidOid;
}

/* It may refer to a key that the same statement adds */
static void
put_off(GiParts *alter, Constraint *constraint)
{
	AlterTableCmd *change = makeNode(AlterTableCmd);

	change->subtype = AT_AddConstraint;
	change->def = (Node *) constraint;
	alter->after = lappend(alter->after, change);
}

/* Take a key that must be global, or a foreign key, out of core's hands */
static bool
take_key(GiParts *alter, Constraint *constraint, List *attributes)
{
	Parts *parts = (Parts *) alter;
	Key *key;
	ListCell *cell;

	/* Core reports a misplaced ENFORCED, and a column that is named twice. */
	foreach (cell, attributes)
		if (lfirst_node(Constraint, cell)->contype > CONSTR_ATTR_IMMEDIATE)
			return false;
	if (constraint->contype == CONSTR_FOREIGN)
	{
		put_off(alter, constraint);
		return true;
	}
	if ((constraint->contype != CONSTR_PRIMARY &&
		 constraint->contype != CONSTR_UNIQUE) ||
		gi_without_overlaps(constraint) ||
		list_length(list_union(NIL, constraint->keys)) <
			list_length(constraint->keys))
		return false;

	key = palloc(sizeof(Key));
	key->stmt = describe_index(alter->stmt->relation, constraint);
	key->index_name = constraint->indexname;
	if (key->index_name != NULL ?
			!gi_is_global_index(index_named(alter->relid, key->index_name)) :
			!gi_key_must_be_global(alter->relid, key->stmt,
								   parts->command->call->text))
		return false;

	parts->keys = key->stmt->primary ? lcons(key, parts->keys) :
									   lappend(parts->keys, key);
	return true;
}

static bool
may_refer_to_key(const AlterTableCmd *change)
{
	return change->subtype == AT_ReplicaIdentity;
}

/*
 * The partitions keep the primary keys that a global one has given them until
 * its statement ends.  Those would be in the way of a new one that core makes.
 */
static bool
adds_ordinary_primary_key(const Parts *parts)
{
	ListCell *cell;

	foreach (cell, parts->alter.before)
	{
		AlterTableCmd *change = lfirst(cell);

		if (change->subtype == AT_AddConstraint &&
			castNode(Constraint, change->def)->contype == CONSTR_PRIMARY)
			return true;
	}
	return false;
}

/* With ONLY, as in a dump, a column that has it already needs no lock */
static void
forbid_nulls(GiCommand *command, const Parts *parts, List *elements)
{
	List *changes = NIL;
	ListCell *cell;

	foreach (cell, elements)
	{
		char *name = lfirst_node(IndexElem, cell)->name;
		HeapTuple column = SearchSysCacheCopyAttName(parts->alter.relid, name);
		AlterTableCmd *change = makeNode(AlterTableCmd);

		if (!parts->alter.stmt->relation->inh && HeapTupleIsValid(column) &&
			((Form_pg_attribute) GETSTRUCT(column))->attnotnull)
			continue;
		change->subtype = AT_SetNotNull;
		change->name = name;
		changes = lappend(changes, change);
	}
	gi_run_part(command, &parts->alter, changes);
}

/* A constraint is dumped as its columns, so the index may say no more */
static bool
is_plain(const IndexStmt *definition)
{
	ListCell *cell;

	foreach (cell, definition->indexParams)
	{
		IndexElem *element = lfirst(cell);

		if (element->name == NULL || element->collation != NIL ||
			element->opclass != NIL || element->ordering != SORTBY_DEFAULT ||
			element->nulls_ordering != SORTBY_NULLS_DEFAULT)
			return false;
	}
	return definition->whereClause == NULL;
}

static bool
has_columns_collations(const GiIndex *index)
{
	for (int i = 0; i < index->nkeys; i++)
		if (index->columns[i].collation !=
			exprCollation(index->columns[i].expr))
			return false;
	return true;
}

static void
check_usable(const GiIndex *index, const IndexStmt *definition, bool primary)
{
	int code = ERRCODE_WRONG_OBJECT_TYPE;
	const char *reason = NULL;

	if (definition->isconstraint || !index->valid)
	{
		code = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
		reason = index->valid ? "It belongs to a constraint already." :
								"It is not valid.";
	}
	else if (!index->unique)
		reason = "It is not unique.";
	else if (!is_plain(definition) || !has_columns_collations(index))
		reason =
			"It has an expression, a predicate, or an order other than the default.";
	else if (primary && index->nulls_not_distinct)
		reason = "A primary key cannot be NULLS NOT DISTINCT.";

	if (reason != NULL)
		ereport(ERROR, (errcode(code),
						errmsg("cannot make a constraint of index \"%s\"",
							   index->name),
						errdetail_internal("%s", reason)));
}

/* ADD CONSTRAINT ... USING INDEX, which reads no row unless for NOT NULL */
static void
use_index(GiCommand *command, const Parts *parts, const Key *key)
{
	Oid indexoid = index_named(parts->alter.relid, key->index_name);
	const char *name = key->stmt->idxname;
	IndexStmt *definition;

	gi_check_constraint(key->stmt);
	if (!OidIsValid(indexoid))
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT),
				 errmsg("index \"%s\" does not exist", key->index_name)));
	gi_lock_index(indexoid, ShareRowExclusiveLock);
	definition = gi_definition_of(indexoid);
	check_usable(gi_index_get(indexoid, false), definition,
				 key->stmt->primary);

	if (key->stmt->primary)
		forbid_nulls(command, parts, definition->indexParams);
	if (name != NULL && strcmp(name, key->index_name) != 0)
	{
		ereport(NOTICE,
				(errmsg("renaming index \"%s\" to \"%s\", like its constraint",
						key->index_name, name)));
		RenameRelationInternal(indexoid, name, false, true);
		gi_follow_index_rename(indexoid, key->index_name, name);
	}
	gi_key_add_constraint(indexoid, key->stmt->primary);
	gi_options_check(indexoid);
	if (key->stmt->primary)
	{
		gi_lock_out_writers(parts->alter.relid);
		gi_btrees_make(indexoid, parts->alter.relid);
	}
}

/*
 * pg_restore -j adds constraints to the partitions meanwhile, each of which
 * then reads the table's definition.  So it gets the lock of CREATE INDEX.
 */
static void
run_parts(GiCommand *command, void *arg)
{
	Parts *parts = arg;
	ListCell *cell;

	parts->alter.relid = AlterTableLookupRelation(
		parts->alter.stmt,
		gi_is_restoring() ? ShareRowExclusiveLock : AccessExclusiveLock);
	if (!OidIsValid(parts->alter.relid))
		return;

	gi_run_part(command, &parts->alter, parts->alter.drops);
	gi_run_part(command, &parts->alter, parts->alter.before);
	foreach (cell, parts->keys)
	{
		Key *key = lfirst(cell);

		if (key->index_name != NULL)
		{
			use_index(command, parts, key);
			continue;
		}
		if (key->stmt->primary)
			forbid_nulls(command, parts, key->stmt->indexParams);
		gi_run_subcommand(command, (Node *) key->stmt);
	}
	gi_run_part(command, &parts->alter, parts->alter.after);
}

/* Run the statement if it adds or replaces a global key, and say if it did */
bool
gi_add_keys(GiCommand *command, AlterTableStmt *stmt, Oid relid)
{
	Parts parts = {{relid, take_key, may_refer_to_key}, command};

	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE ||
		stmt->objtype != OBJECT_TABLE)
		return false;

	gi_take_apart(&parts.alter, stmt);
	if (adds_ordinary_primary_key(&parts) && gi_global_indexes(relid) != NIL)
		gi_separate_drops(&parts.alter);
	if (parts.keys == NIL && parts.alter.drops == NIL)
		return false;

	gi_prevent_if_read_only("ALTER TABLE");
	gi_run_as_one(command, run_parts, &parts);
	return true;
}
