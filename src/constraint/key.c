/*
 * key.c
 *	  Making a global index a key, in pg_index and pg_constraint.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_opclass.h"
#include "catalog/pg_opfamily.h"
#include "commands/defrem.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/gi_catalog.h"
#include "catalog/mask.h"
#include "constraint/key.h"

/* The name that core would choose, which ORMs count on */
char *
gi_key_choose_name(Oid relid, const IndexStmt *stmt)
{
	StringInfoData columns;
	ListCell *cell;

	initStringInfo(&columns);
	foreach (cell,
			 list_concat_copy(stmt->indexParams, stmt->indexIncludingParams))
	{
		IndexElem *element = lfirst(cell);

		appendStringInfo(&columns, "%s%s", columns.len > 0 ? "_" : "",
						 element->indexcolname != NULL ?
							 element->indexcolname :
							 element->name);
	}
	return ChooseRelationName(
		get_rel_name(relid), stmt->primary ? NULL : columns.data,
		stmt->primary ? "pkey" : "key", get_rel_namespace(relid), true);
}

/* pg_index holds the B-tree's class itself, so pg_get_indexdef() names it */
static void
name_class(Oid indexoid, int position, const IndexElem *element, Oid *class)
{
	ObjectAddress index;
	ObjectAddress used;
	Oid type;
	int32 typmod;
	Oid collation;
	Oid named;

	get_atttypetypmodcoll(indexoid, (AttrNumber) (position + 1), &type,
						  &typmod, &collation);
	named = ResolveOpClass(element->opclass, type, DEFAULT_INDEX_TYPE,
						   BTREE_AM_OID);
	if (named == GetDefaultOpClass(type, BTREE_AM_OID))
		return;
	/* These order bytes, but have the equality of the collation */
	if ((get_opclass_family(named) == TEXT_PATTERN_BTREE_FAM_OID ||
		 get_opclass_family(named) == BPCHAR_PATTERN_BTREE_FAM_OID) &&
		OidIsValid(collation) && !get_collation_isdeterministic(collation))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("operator class \"%s\" needs a deterministic collation",
					NameListToString(element->opclass))));

	*class = named;
	ObjectAddressSet(index, RelationRelationId, indexoid);
	ObjectAddressSet(used, OperatorClassRelationId, named);
	recordDependencyOn(&index, &used, DEPENDENCY_NORMAL);
}

void
gi_key_declare(Oid indexoid, const IndexStmt *stmt)
{
	HeapTuple tuple = gi_index_tuple(indexoid);
	ListCell *cell;

	((Form_pg_index) GETSTRUCT(tuple))->indisunique = stmt->unique;
	foreach (cell, stmt->indexParams)
	{
		int i = foreach_current_index(cell);

		if (lfirst_node(IndexElem, cell)->opclass != NIL)
			name_class(indexoid, i, lfirst(cell),
					   &gi_index_tuple_classes(tuple)[i]);
	}
	gi_index_tuple_update(tuple);

	if (stmt->isconstraint)
		gi_key_add_constraint(indexoid, stmt->primary);
}

void
gi_key_add_constraint(Oid indexoid, bool primary)
{
	Relation index = index_open(indexoid, ShareUpdateExclusiveLock);
	Relation table = table_open(index->rd_index->indrelid, NoLock);
	IndexInfo *info = BuildIndexInfo(index);
	char *name = pstrdup(RelationGetRelationName(index));

	if (ConstraintNameIsUsed(CONSTRAINT_RELATION, RelationGetRelid(table),
							 name))
		ereport(ERROR,
				(errcode(ERRCODE_DUPLICATE_OBJECT),
				 errmsg("constraint \"%s\" for relation \"%s\" already exists",
						name, RelationGetRelationName(table))));
	if (primary)
		index_check_primary_key(table, info, true, NULL);

	index_constraint_create(
		table, indexoid, InvalidOid, info, name,
		primary ? CONSTRAINT_PRIMARY : CONSTRAINT_UNIQUE,
		INDEX_CONSTR_CREATE_UPDATE_INDEX |
			INDEX_CONSTR_CREATE_REMOVE_OLD_DEPS |
			(primary ? INDEX_CONSTR_CREATE_MARK_AS_PRIMARY : 0),
		false, false);
	table_close(table, NoLock);
	index_close(index, NoLock);
	CommandCounterIncrement();
}

void
gi_key_remove_constraint(Oid indexoid)
{
	HeapTuple tuple = gi_index_tuple(indexoid);
	Form_pg_index form = (Form_pg_index) GETSTRUCT(tuple);
	ObjectAddress constraint;
	ObjectAddress index;
	ObjectAddress column;

	ObjectAddressSet(constraint, ConstraintRelationId,
					 get_index_constraint(indexoid));
	deleteDependencyRecordsForClass(RelationRelationId, indexoid,
									ConstraintRelationId, DEPENDENCY_INTERNAL);
	CommandCounterIncrement();
	performDeletion(&constraint, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);

	/* The index depended on its columns through the constraint */
	ObjectAddressSet(index, RelationRelationId, indexoid);
	for (int i = 0; i < form->indnatts; i++)
	{
		ObjectAddressSubSet(column, RelationRelationId, form->indrelid,
							form->indkey.values[i]);
		recordDependencyOn(&index, &column, DEPENDENCY_AUTO);
	}
	form->indisprimary = false;
	gi_index_tuple_update(tuple);
}

/*
 * From 16 on the planner proves rows unique by the indexes of a partitioned
 * table, and so drops joins and columns of GROUP BY.  A shard can come to hold
 * a duplicate at any time, so only a table without shards offers that proof.
 */
void
gi_key_offer_proofs(RelOptInfo *rel)
{
	ListCell *cell;

	foreach (cell, rel->indexlist)
	{
		IndexOptInfo *info = lfirst(cell);
		GiIndex *index;

		if (info->relam == BTREE_AM_OID || !gi_is_global_index(info->indexoid))
			continue;
		index = gi_index_get(info->indexoid, true);
		if (index == NULL || index->table->nforeign > 0)
		{
			info->unique = false;
			continue;
		}
		for (int i = 0; i < index->nkeys; i++)
		{
			info->opfamily[i] = index->columns[i].opfamily;
			info->opcintype[i] = index->columns[i].opcintype;
		}
	}
}
