/*
 * retype.c
 *	  ALTER COLUMN TYPE and SET EXPRESSION on a column of global indexes.
 *
 * Core drops each index that depends on the column, and creates it again past
 * the utility hook.  An index whose entries stay as they are is spared, by
 * taking that dependency away for the time being.  Any other is masked and
 * loses its constraint, and gi_converge() gives the new one what it had.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_type.h"
#include "commands/comment.h"
#include "commands/tablecmds.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parse_type.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/label.h"
#include "catalog/mask.h"
#include "constraint/key.h"
#include "ddl/private.h"

/* An index that core is going to create again, and what core would lose */
typedef struct Recreation
{
	char *name;
	Oid relid;
	Oid old;
	char *row_key;
	IndexStmt *definition; /* NULL if it was not taken apart */
	char *comment;		   /* of its constraint */
	bool is_replica_identity;
} Recreation;

/* The columns that a statement changes */
typedef struct Changes
{
	Bitmapset *all;
	Bitmapset *in_value; /* in what is stored, or in how that is compared */
	Bitmapset *in_type;	 /* between text and varchar, and no more */
} Changes;

/* Does core create the indexes and keys on its column again? */
bool
gi_changes_column(const AlterTableCmd *change)
{
	return change->subtype == AT_AlterColumnType ||
		   gi_recomputes_column(change);
}

static bool
is_text(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

/* What computes a column's new value, simplified; NULL if nothing can */
static Node *
conversion(ParseState *pstate, Form_pg_attribute column, ColumnDef *def,
		   Oid type, int32 typmod)
{
	Node *expr =
		def->raw_default != NULL ?
			transformExpr(pstate, copyObject(def->raw_default),
						  EXPR_KIND_ALTER_COL_TRANSFORM) :
			(Node *) makeVar(1, column->attnum, column->atttypid,
							 column->atttypmod, column->attcollation, 0);

	expr =
		coerce_to_target_type(pstate, expr, exprType(expr), type, typmod,
							  COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
	if (expr == NULL)
		return NULL;
	assign_expr_collations(pstate, expr);
	expr = eval_const_expressions(NULL, expr);

	while (IsA(expr, RelabelType) || IsA(expr, CoerceToDomain))
		expr =
			(Node *) (IsA(expr, RelabelType) ? ((RelabelType *) expr)->arg :
											   ((CoerceToDomain *) expr)->arg);
	return expr;
}

static void
judge_change(Changes *changes, ParseState *pstate, Form_pg_attribute column,
			 const AlterTableCmd *change)
{
	Oid from = getBaseType(column->atttypid);
	bool same_value = false;

	changes->all = bms_add_member(changes->all, column->attnum);
	if (change->subtype == AT_AlterColumnType)
	{
		ColumnDef *def = castNode(ColumnDef, change->def);
		Oid type;
		int32 typmod;
		Node *expr;

		typenameTypeIdAndMod(pstate, def->typeName, &type, &typmod);
		expr = conversion(pstate, column, def, type, typmod);
		same_value =
			expr != NULL && IsA(expr, Var) &&
			((Var *) expr)->varattno == column->attnum &&
			GetColumnDefCollation(pstate, def, type) == column->attcollation &&
			(getBaseType(type) == from ||
			 (is_text(from) && is_text(getBaseType(type))));
		if (getBaseType(type) != from)
			changes->in_type =
				bms_add_member(changes->in_type, column->attnum);
	}
	if (!same_value)
		changes->in_value = bms_add_member(changes->in_value, column->attnum);
}

static Changes
judge_changes(const GiCommand *command, const AlterTableStmt *stmt, Oid relid)
{
	Relation table = table_open(relid, NoLock);
	ParseState *pstate = make_parsestate(NULL);
	Changes changes = {NULL, NULL, NULL};
	ListCell *cell;

	pstate->p_sourcetext = command->call->text;
	addNSItemToQuery(pstate,
					 addRangeTableEntryForRelation(
						 pstate, table, AccessShareLock, NULL, false, true),
					 false, true, true);
	foreach (cell, stmt->cmds)
	{
		AlterTableCmd *change = lfirst(cell);
		AttrNumber attnum =
			gi_changes_column(change) ? get_attnum(relid, change->name) : 0;

		if (attnum > 0)
			judge_change(&changes, pstate,
						 TupleDescAttr(RelationGetDescr(table), attnum - 1),
						 change);
	}
	free_parsestate(pstate);
	table_close(table, NoLock);
	return changes;
}

/* Expressions record their columns' types, and so do index servers' tables */
static bool
survives(const GiIndex *index, const Changes *changes)
{
	Relation relation = index_open(index->oid, AccessShareLock);
	bool is_plain =
		heap_attisnull(relation->rd_indextuple, Anum_pg_index_indexprs,
					   NULL) &&
		heap_attisnull(relation->rd_indextuple, Anum_pg_index_indpred, NULL);

	index_close(relation, NoLock);
	return is_plain && !bms_overlap(index->attnums, changes->in_value) &&
		   (index->servers == NIL ||
			!bms_overlap(index->attnums, changes->in_type));
}

/* Delete an object's dependencies on these columns, and return their rows */
static List *
suspend(Oid classid, Oid objectid, const Bitmapset *attnums)
{
	Relation catalog = table_open(DependRelationId, RowExclusiveLock);
	List *rows = NIL;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&keys[0], Anum_pg_depend_classid, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(classid));
	ScanKeyInit(&keys[1], Anum_pg_depend_objid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(objectid));
	scan = systable_beginscan(catalog, DependDependerIndexId, true, NULL, 2,
							  keys);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_depend row = (Form_pg_depend) GETSTRUCT(tuple);

		if (row->refclassid != RelationRelationId ||
			!bms_is_member(row->refobjsubid, attnums))
			continue;
		rows = lappend(rows, GETSTRUCT(heap_copytuple(tuple)));
		CatalogTupleDelete(catalog, &tuple->t_self);
	}
	systable_endscan(scan);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
	return rows;
}

/* Put them back, unless the statement has dropped the object */
static void
resume(List *rows)
{
	ListCell *cell;

	foreach (cell, rows)
	{
		Form_pg_depend row = lfirst(cell);
		ObjectAddress object = {row->classid, row->objid, 0};
		ObjectAddress column = {row->refclassid, row->refobjid,
								row->refobjsubid};

		if (SearchSysCacheExists1(
				row->classid == RelationRelationId ? RELOID : CONSTROID,
				ObjectIdGetDatum(row->objid)))
			recordDependencyOn(&object, &column, row->deptype);
	}
}

/* An index that was spared takes over the new types of its columns */
static void
follow_types(Oid indexoid)
{
	HeapTuple index = gi_index_tuple(indexoid);
	Form_pg_index form;
	Relation catalog;

	if (!HeapTupleIsValid(index))
		return;
	form = (Form_pg_index) GETSTRUCT(index);
	catalog = table_open(AttributeRelationId, RowExclusiveLock);
	for (int16 i = 0; i < form->indnatts; i++)
	{
		HeapTuple tuple = SearchSysCacheCopyAttNum(indexoid, (int16) (i + 1));
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);
		Oid collation;

		get_atttypetypmodcoll(form->indrelid, form->indkey.values[i],
							  &column->atttypid, &column->atttypmod,
							  &collation);
		CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	}
	table_close(catalog, RowExclusiveLock);
}

static Recreation *
find_recreation(const GiCommand *command, Oid indexoid)
{
	ListCell *cell;

	foreach (cell, command->recreations)
	{
		Recreation *recreation = lfirst(cell);

		if (recreation->relid == IndexGetRelation(indexoid, false) &&
			strcmp(recreation->name, get_rel_name(indexoid)) == 0)
			return recreation;
	}
	return NULL;
}

/* Core is about to drop a global index, and may then create it again */
void
gi_note_recreation(GiCommand *command, Oid indexoid)
{
	MemoryContext caller = MemoryContextSwitchTo(command->memory);

	if (find_recreation(command, indexoid) == NULL)
	{
		Recreation *recreation = palloc0(sizeof(Recreation));

		recreation->name = get_rel_name(indexoid);
		recreation->relid = IndexGetRelation(indexoid, false);
		recreation->old = indexoid;
		recreation->row_key = gi_label_row_key(indexoid);
		command->recreations = lappend(command->recreations, recreation);
	}
	MemoryContextSwitchTo(caller);
}

static void
take_apart(GiCommand *command, Oid indexoid)
{
	Oid constraint = get_index_constraint(indexoid);
	Recreation *recreation;

	gi_note_recreation(command, indexoid);
	recreation = find_recreation(command, indexoid);
	recreation->definition = gi_definition_of(indexoid);
	recreation->is_replica_identity = get_index_isreplident(indexoid);
	if (OidIsValid(constraint))
	{
		recreation->comment = GetComment(constraint, ConstraintRelationId, 0);
		gi_key_remove_constraint(indexoid);
	}
	gi_mask(indexoid);
}

/* Give an index that core has created again what the old one had */
void
gi_complete_recreation(const GiCommand *command, Oid indexoid)
{
	Recreation *recreation = find_recreation(command, indexoid);
	HeapTuple tuple;

	if (recreation != NULL && recreation->row_key != NULL)
		gi_label_index(indexoid, recreation->row_key);
	if (recreation == NULL || recreation->definition == NULL)
		return;

	gi_key_declare(indexoid, recreation->definition);
	if (recreation->comment != NULL)
		CreateComments(get_index_constraint(indexoid), ConstraintRelationId, 0,
					   recreation->comment);
	tuple = gi_index_tuple(indexoid);
	((Form_pg_index) GETSTRUCT(tuple))->indisreplident =
		recreation->is_replica_identity;
	gi_index_tuple_update(tuple);
}

static bool
drops_constraint(const AlterTableStmt *stmt, const GiIndex *index)
{
	ListCell *cell;

	foreach (cell,
			 OidIsValid(get_index_constraint(index->oid)) ? stmt->cmds : NIL)
	{
		AlterTableCmd *change = lfirst(cell);

		if (change->subtype == AT_DropConstraint &&
			strcmp(change->name, index->name) == 0)
			return true;
	}
	return false;
}

static void
retype(GiCommand *command, void *arg)
{
	AlterTableStmt *stmt = arg;
	Oid relid = AlterTableLookupRelation(stmt, AccessExclusiveLock);
	GiTable *table = gi_table_of(relid);
	Changes changes = {NULL, NULL, NULL};
	List *spared = NIL;
	List *suspended = NIL;
	ListCell *cell;

	if (table != NULL && table->relid == relid)
		changes = judge_changes(command, stmt, relid);
	foreach (cell, table != NULL ? table->indexes : NIL)
	{
		GiIndex *index = lfirst(cell);

		if (!bms_overlap(index->attnums, changes.all) ||
			drops_constraint(stmt, index))
			continue;
		if (!survives(index, &changes))
		{
			take_apart(command, index->oid);
			continue;
		}
		spared = lappend_oid(spared, index->oid);
		suspended = list_concat(
			suspended, suspend(RelationRelationId, index->oid, changes.all));
		suspended = list_concat(
			suspended, suspend(ConstraintRelationId,
							   get_index_constraint(index->oid), changes.all));
	}

	gi_alter_table_in_core(command, stmt);
	CommandCounterIncrement();

	resume(suspended);
	foreach (cell, spared)
		follow_types(lfirst_oid(cell));

	/* SET EXPRESSION can find that nothing has to be computed again */
	gi_unmask(command->first_mask);
	foreach (cell, command->recreations)
	{
		Oid old = ((Recreation *) lfirst(cell))->old;

		if (gi_is_global_index(old))
			gi_complete_recreation(command, old);
	}
	gi_converge(command);
}

/* Run the statement if it may concern global indexes, and say whether it did */
bool
gi_retype_columns(GiCommand *command, AlterTableStmt *stmt, Oid relid)
{
	ListCell *cell;

	foreach (cell, stmt->cmds)
	{
		if (gi_changes_column(lfirst(cell)) && gi_global_indexes(relid) != NIL)
		{
			gi_prevent_if_read_only("ALTER TABLE");
			gi_run_as_one(command, retype, stmt);
			return true;
		}
	}
	return false;
}
