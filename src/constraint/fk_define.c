/*
 * fk_define.c
 *	  From the definition of a foreign key to its columns and operators.
 *
 * Core does this only for a B-tree that has a child in each partition.  The
 * rules and the errors here are the same as its own.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_index.h"
#include "catalog/pg_opclass.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/mask.h"
#include "constraint/foreign_key.h"

static int
position_of(AttrNumber attnum, const AttrNumber *attnums, int n)
{
	while (--n >= 0 && attnums[n] != attnum)
		;
	return n;
}

static bool
is_on_columns(HeapTuple tuple, List *names)
{
	Form_pg_index index = (Form_pg_index) GETSTRUCT(tuple);
	Bitmapset *positions = NULL;
	ListCell *cell;

	foreach (cell, names)
	{
		int position =
			position_of(get_attnum(index->indrelid, strVal(lfirst(cell))),
						index->indkey.values, index->indnkeyatts);

		if (position < 0)
			return false;
		positions = bms_add_member(positions, position);
	}
	return bms_num_members(positions) == index->indnkeyatts &&
		   list_length(names) == index->indnkeyatts &&
		   heap_attisnull(tuple, Anum_pg_index_indpred, NULL) &&
		   heap_attisnull(tuple, Anum_pg_index_indexprs, NULL);
}

Oid
gi_fk_target(const Constraint *constraint)
{
	Oid root = RangeVarGetRelid(constraint->pktable, NoLock, true);
	Relation table = get_rel_relkind(root) == RELKIND_PARTITIONED_TABLE ?
						 try_table_open(root, AccessShareLock) :
						 NULL;
	Oid indexoid = InvalidOid;
	ListCell *cell;

	if (table == NULL)
		return InvalidOid;
	foreach (cell, RelationGetIndexList(table))
	{
		HeapTuple tuple = gi_index_tuple(lfirst_oid(cell));
		Form_pg_index index = tuple ? (Form_pg_index) GETSTRUCT(tuple) : NULL;

		if (index != NULL && index->indisunique && index->indisvalid &&
			index->indimmediate &&
			(constraint->pk_attrs == NIL ?
				 index->indisprimary :
				 is_on_columns(tuple, constraint->pk_attrs)))
		{
			indexoid = lfirst_oid(cell);
			break;
		}
	}
	table_close(table, AccessShareLock);
	return gi_is_global_index(indexoid) ? indexoid : InvalidOid;
}

static int
find_columns(Oid relid, List *names, AttrNumber *attnums)
{
	ListCell *cell;

	if (list_length(names) > INDEX_MAX_KEYS)
		ereport(ERROR,
				(errcode(ERRCODE_TOO_MANY_COLUMNS),
				 errmsg("cannot have more than %d keys in a foreign key",
						INDEX_MAX_KEYS)));
	foreach (cell, names)
	{
		AttrNumber attnum = get_attnum(relid, strVal(lfirst(cell)));

		if (attnum == InvalidAttrNumber)
			ereport(
				ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg(
					 "column \"%s\" referenced in foreign key constraint does not exist",
					 strVal(lfirst(cell)))));
		if (attnum < 0)
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("system columns cannot be used in foreign keys")));
		attnums[foreach_current_index(cell)] = attnum;
	}
	return list_length(names);
}

static void
find_set_columns(GiForeignKey *fk, List *names)
{
	fk->nset = find_columns(fk->relid, list_union(NIL, names), fk->set);
	for (int i = 0; i < fk->nset; i++)
		if (position_of(fk->set[i], fk->columns, fk->ncolumns) < 0)
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
				 errmsg(
					 "column \"%s\" referenced in ON DELETE SET action must be part of foreign key",
					 get_attname(fk->relid, fk->set[i], false))));
}

static char *
choose_name(Oid relid, const Constraint *constraint)
{
	StringInfoData columns;
	ListCell *cell;

	initStringInfo(&columns);
	foreach (cell, constraint->fk_attrs)
		appendStringInfo(&columns, "%s%s", columns.len > 0 ? "_" : "",
						 strVal(lfirst(cell)));
	return ChooseConstraintName(get_rel_name(relid), columns.data, "fkey",
								get_rel_namespace(relid), NIL);
}

static void
check_table(const GiForeignKey *fk, const Constraint *constraint)
{
	if (constraint->conname != NULL &&
		ConstraintNameIsUsed(CONSTRAINT_RELATION, fk->relid, fk->name))
		ereport(ERROR,
				(errcode(ERRCODE_DUPLICATE_OBJECT),
				 errmsg("constraint \"%s\" for relation \"%s\" already exists",
						fk->name, get_rel_name(fk->relid))));
	if (get_rel_persistence(fk->relid) == RELPERSISTENCE_TEMP)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_TABLE_DEFINITION),
			 errmsg(
				 "constraints on temporary tables may reference only temporary tables")));
	if (!fk->validated && !GI_PARTITIONS_CAN_BE_VALIDATED &&
		get_rel_relkind(fk->relid) == RELKIND_PARTITIONED_TABLE)
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg(
				 "cannot add NOT VALID foreign key on partitioned table \"%s\"",
				 get_rel_name(fk->relid))));
}

static bool
sets_column(char action)
{
	return action == FKCONSTR_ACTION_SETNULL ||
		   action == FKCONSTR_ACTION_SETDEFAULT;
}

static void
check_column(const GiForeignKey *fk, int i)
{
	char generated = get_attgenerated(fk->relid, fk->columns[i]);

	if (pg_class_aclcheck(fk->root, GetUserId(), ACL_REFERENCES) !=
			ACLCHECK_OK &&
		pg_attribute_aclcheck(fk->root, fk->referenced[i], GetUserId(),
							  ACL_REFERENCES) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(fk->root));

	if (generated &&
		(fk->on_update == FKCONSTR_ACTION_CASCADE ||
		 sets_column(fk->on_update) || sets_column(fk->on_delete)))
		ereport(
			ERROR,
			(errcode(ERRCODE_SYNTAX_ERROR),
			 errmsg(
				 "invalid %s action for foreign key constraint containing generated column",
				 sets_column(fk->on_delete) ? "ON DELETE" : "ON UPDATE")));
	if (generated && generated != ATTRIBUTE_GENERATED_STORED)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "foreign key constraints on virtual generated columns are not supported")));
}

/* Not from the GiIndex, which pg_upgrade has yet to bring over */
static Oid
btree_class(Oid opclass, Oid type)
{
	HeapTuple tuple = SearchSysCache1(CLAOID, ObjectIdGetDatum(opclass));
	Oid method = ((Form_pg_opclass) GETSTRUCT(tuple))->opcmethod;

	ReleaseSysCache(tuple);
	return method == BTREE_AM_OID ? opclass :
									GetDefaultOpClass(type, BTREE_AM_OID);
}

static bool
collations_agree(Oid a, Oid b)
{
	return a == b || ((!OidIsValid(a) || get_collation_isdeterministic(a)) &&
					  (!OidIsValid(b) || get_collation_isdeterministic(b)));
}

static void
find_operators(GiForeignKey *fk, int i, HeapTuple index)
{
	Form_pg_index form = (Form_pg_index) GETSTRUCT(index);
	int position =
		position_of(fk->referenced[i], form->indkey.values, form->indnkeyatts);
	Oid types[2]; /* referenced, referencing */
	Oid collations[2];
	int32 typmod;
	Oid opclass;
	Oid family;
	Oid input;
	Oid base;

	get_atttypetypmodcoll(fk->root, fk->referenced[i], &types[0], &typmod,
						  &collations[0]);
	get_atttypetypmodcoll(fk->relid, fk->columns[i], &types[1], &typmod,
						  &collations[1]);
	opclass = btree_class(gi_index_tuple_classes(index)[position], types[0]);
	get_opclass_opfamily_and_input_type(opclass, &family, &input);
	base = getBaseType(types[1]);

	fk->pp_equals[i] =
		get_opfamily_member(family, input, input, BTEqualStrategyNumber);
	fk->pf_equals[i] =
		get_opfamily_member(family, input, base, BTEqualStrategyNumber);
	fk->ff_equals[i] =
		get_opfamily_member(family, base, base, BTEqualStrategyNumber);
	if (!OidIsValid(fk->pf_equals[i]) || !OidIsValid(fk->ff_equals[i]))
	{
		if (!can_coerce_type(2, types, (Oid[]){input, input},
							 COERCION_IMPLICIT))
			ereport(
				ERROR,
				(errcode(ERRCODE_DATATYPE_MISMATCH),
				 errmsg("foreign key constraint \"%s\" cannot be implemented",
						fk->name),
				 errdetail(
					 "Column \"%s\" of type %s cannot be compared with column \"%s\" of type %s.",
					 get_attname(fk->relid, fk->columns[i], false),
					 format_type_be(types[1]),
					 get_attname(fk->root, fk->referenced[i], false),
					 format_type_be(types[0]))));
		fk->pf_equals[i] = fk->ff_equals[i] = fk->pp_equals[i];
	}

	/* The index finds the parent, and core's queries find the children. */
	get_atttypetypmodcoll(form->indexrelid, (AttrNumber) (position + 1), &base,
						  &typmod, &input);
	if (!collations_agree(collations[0], collations[1]) ||
		!collations_agree(collations[0], input))
		ereport(
			ERROR,
			(errcode(ERRCODE_COLLATION_MISMATCH),
			 errmsg("foreign key constraint \"%s\" cannot be implemented",
					fk->name),
			 errdetail(
				 "A nondeterministic collation has to be the same for column \"%s\", for the column that it refers to, and in index \"%s\".",
				 get_attname(fk->relid, fk->columns[i], false),
				 get_rel_name(fk->indexoid))));
}

GiForeignKey *
gi_fk_define(Oid relid, const Constraint *constraint)
{
	GiForeignKey *fk = palloc0(sizeof(GiForeignKey));
	HeapTuple index;
	Form_pg_index form;

	fk->relid = relid;
	fk->root =
		RangeVarGetRelid(constraint->pktable, ShareRowExclusiveLock, false);
	fk->indexoid = gi_fk_target(constraint);
	if (!OidIsValid(fk->indexoid))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_FOREIGN_KEY),
			 errmsg(
				 "there is no unique constraint matching given keys for referenced table \"%s\"",
				 get_rel_name(fk->root))));
	fk->name = constraint->conname != NULL ? constraint->conname :
											 choose_name(relid, constraint);
	fk->deferrable = constraint->deferrable;
	fk->initdeferred = constraint->initdeferred;
	fk->validated = constraint->initially_valid;
	fk->on_update = constraint->fk_upd_action;
	fk->on_delete = constraint->fk_del_action;
	fk->match = constraint->fk_matchtype;
	check_table(fk, constraint);

	index = gi_index_tuple(fk->indexoid);
	form = (Form_pg_index) GETSTRUCT(index);
	fk->ncolumns = find_columns(relid, constraint->fk_attrs, fk->columns);
	find_set_columns(fk, constraint->fk_del_set_cols);
	if (fk->ncolumns != form->indnkeyatts)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_FOREIGN_KEY),
			 errmsg(
				 "number of referencing and referenced columns for foreign key disagree")));
	if (find_columns(fk->root, constraint->pk_attrs, fk->referenced) == 0)
		memcpy(fk->referenced, form->indkey.values,
			   fk->ncolumns * sizeof(AttrNumber));

	for (int i = 0; i < fk->ncolumns; i++)
	{
		check_column(fk, i);
		find_operators(fk, i, index);
	}
	return fk;
}
