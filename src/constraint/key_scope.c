/*
 * key_scope.c
 *	  Telling the keys that core can keep from those that must be global.
 *
 * Core keeps a key with a B-tree in each partition.  That is enough if every
 * partition is local, and if equal keys always belong in the same one.
 */
#include "postgres.h"

#include "access/hash.h"
#include "access/relation.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_utilcmd.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"

#include "catalog/gi_catalog.h"
#include "catalog/label.h"
#include "constraint/key.h"

/* The column that an element is, however it is written, or NULL */
static const char *
column_name(Oid root, const IndexElem *element)
{
	Node *expr = element->expr;

	if (expr == NULL)
		return element->name;
	while (IsA(expr, CollateExpr))
		expr = (Node *) ((CollateExpr *) expr)->arg;
	return IsA(expr, Var) ? get_attname(root, ((Var *) expr)->varattno, true) :
							NULL;
}

static Oid
equality_of(Oid opfamily, Oid type, bool hash)
{
	return get_opfamily_member(opfamily, type, type,
							   hash ? HTEqualStrategyNumber :
									  BTEqualStrategyNumber);
}

/* Is the element column i of the partition key, compared in the same way? */
static bool
stands_for(Oid root, const IndexElem *element, Relation parent, int i)
{
	PartitionKey key = RelationGetPartitionKey(parent);
	const char *name = column_name(root, element);
	Form_pg_attribute column;
	Oid collation;
	Oid class;

	if (name == NULL || key->partattrs[i] == InvalidAttrNumber)
		return false;
	column = TupleDescAttr(RelationGetDescr(parent), key->partattrs[i] - 1);
	if (strcmp(name, NameStr(column->attname)) != 0)
		return false;

	if (element->collation != NIL)
		collation = get_collation_oid(element->collation, false);
	else if (element->expr != NULL)
		collation = exprCollation(element->expr);
	else
		collation = column->attcollation;
	class = ResolveOpClass(element->opclass, column->atttypid,
						   DEFAULT_INDEX_TYPE, BTREE_AM_OID);

	return collation == key->partcollation[i] &&
		   equality_of(get_opclass_family(class),
					   get_opclass_input_type(class), false) ==
			   equality_of(key->partopfamily[i], key->partopcintype[i],
						   key->strategy == PARTITION_STRATEGY_HASH);
}

static bool
has_partition_key(Oid root, List *elements, Relation parent)
{
	for (int i = 0; i < RelationGetPartitionKey(parent)->partnatts; i++)
	{
		ListCell *cell;

		foreach (cell, elements)
			if (stands_for(root, lfirst(cell), parent, i))
				break;
		if (cell == NULL)
			return false;
	}
	return true;
}

/* Would B-trees do for all that is below the root? */
static bool
suits_partitions(Oid root, List *elements)
{
	bool suits = true;
	ListCell *cell;

	for_each_from (cell, find_all_inheritors(root, NoLock, NULL), 1)
	{
		char relkind = get_rel_relkind(lfirst_oid(cell));
		Relation parent = NULL;

		if (relkind == RELKIND_PARTITIONED_TABLE)
			parent = try_relation_open(lfirst_oid(cell), AccessShareLock);
		suits &= relkind != RELKIND_FOREIGN_TABLE;
		if (parent != NULL)
		{
			suits &= has_partition_key(root, elements, parent);
			relation_close(parent, AccessShareLock);
		}
	}
	return suits;
}

static bool
is_beyond_core(Relation table, IndexStmt *stmt, const char *text)
{
	Oid relid = RelationGetRelid(table);
	IndexStmt *parsed = transformIndexStmt(relid, copyObject(stmt), text);

	if (!has_partition_key(relid, parsed->indexParams, table))
		return true;
	if (IsBinaryUpgrade || suits_partitions(relid, parsed->indexParams))
		return false;

	/* Core accepts it, and waits for the partitions' indexes for ever */
	if (!stmt->relation->inh)
		ereport(
			WARNING,
			(errmsg(
				 "the unique index on only \"%s\" cannot become valid with the present partitions",
				 RelationGetRelationName(table)),
			 errhint("Without ONLY, it is created as a global index.")));
	return stmt->relation->inh;
}

/*
 * The command takes a stronger lock next, and would deadlock with its like if
 * both kept this one.  Should partitions come or go in between, a key becomes
 * global needlessly, or core refuses it.
 */
bool
gi_key_must_be_global(Oid relid, IndexStmt *stmt, const char *text)
{
	Relation table;
	bool global;

	if (!stmt->unique || strcmp(stmt->accessMethod, DEFAULT_INDEX_TYPE) != 0 ||
		get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		return false;
	table = try_relation_open(relid, AccessShareLock);
	if (table == NULL)
		return false;

	if (table->rd_rel->relispartition ||
		table->rd_rel->relpersistence == RELPERSISTENCE_TEMP)
		global = false;
	else if (!stmt->relation->inh && stmt->isconstraint &&
			 stmt->idxname != NULL &&
			 gi_label_lookup(relid, stmt->idxname) != NULL)
		global = true; /* it was, when it was dumped */
	else
		global = is_beyond_core(table, stmt, text);

	relation_close(table, AccessShareLock);
	return global;
}
