/*
 * parts.c
 *	  Taking an ALTER TABLE apart, for the constraints that core cannot add.
 *
 * The caller then runs the other subcommands, adds those constraints, and runs
 * the subcommands that may refer to them.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "ddl/private.h"

/* In a column's definition, DEFERRABLE and its like are items of their own */
static List *
attributes_after(List *items, int position)
{
	List *attributes = NIL;
	ListCell *cell;

	for_each_from (cell, items, position + 1)
	{
		if (lfirst_node(Constraint, cell)->contype < CONSTR_ATTR_DEFERRABLE)
			break;
		attributes = lappend(attributes, lfirst(cell));
	}
	return attributes;
}

/* The same constraint, as it would be written apart from its column */
static Constraint *
table_constraint(const ColumnDef *column, Constraint *item, List *attributes)
{
	Constraint *constraint = copyObject(item);
	List *columns = list_make1(makeString(column->colname));
	ListCell *cell;

	if (constraint->contype == CONSTR_FOREIGN)
		constraint->fk_attrs = columns;
	else
		constraint->keys = columns;
	foreach (cell, attributes)
	{
		ConstrType type = lfirst_node(Constraint, cell)->contype;

		constraint->initdeferred |= type == CONSTR_ATTR_DEFERRED;
		constraint->deferrable |=
			type == CONSTR_ATTR_DEFERRABLE || type == CONSTR_ATTR_DEFERRED;
	}
	return constraint;
}

static void
take_from_column(GiParts *parts, ColumnDef *column)
{
	List *items = column->constraints;

	column->constraints = NIL;
	for (int i = 0; i < list_length(items); i++)
	{
		Constraint *item = list_nth(items, i);
		List *attributes = attributes_after(items, i);

		i += list_length(attributes);
		if (!parts->take(parts, table_constraint(column, item, attributes),
						 attributes))
			column->constraints =
				list_concat(lappend(column->constraints, item), attributes);
	}
}

/* Fill in the parts from a copy of the statement */
void
gi_take_apart(GiParts *parts, const AlterTableStmt *stmt)
{
	ListCell *cell;

	parts->stmt = copyObject(unconstify(AlterTableStmt *, stmt));
	foreach (cell, parts->stmt->cmds)
	{
		AlterTableCmd *change = lfirst(cell);

		if (change->subtype == AT_AddConstraint &&
			parts->take(parts, castNode(Constraint, change->def), NIL))
			continue;
		if (change->subtype == AT_AddColumn)
		{
			ColumnDef *column = castNode(ColumnDef, change->def);

			if (!change->missing_ok ||
				get_attnum(parts->relid, column->colname) == InvalidAttrNumber)
				take_from_column(parts, column);
		}

		if (change->subtype == AT_ValidateConstraint ||
			change->subtype == AT_AlterConstraint ||
			(parts->may_refer != NULL && parts->may_refer(change)))
			parts->after = lappend(parts->after, change);
		else
			parts->before = lappend(parts->before, change);
	}
}

void
gi_separate_drops(GiParts *parts)
{
	ListCell *cell;

	foreach (cell, parts->before)
		if (lfirst_node(AlterTableCmd, cell)->subtype == AT_DropConstraint)
			parts->drops = lappend(parts->drops, lfirst(cell));
	parts->before = list_difference_ptr(parts->before, parts->drops);
}

/* Within gi_run_as_one(), run the statement with these subcommands, if any */
void
gi_run_part(GiCommand *command, const GiParts *parts, List *changes)
{
	AlterTableStmt stmt = *parts->stmt;

	stmt.cmds = changes;
	if (changes != NIL)
		gi_run_subcommand(command, (Node *) &stmt);
}
