/*
 * add_foreign_key.c
 *	  ALTER TABLE, where core would make a foreign key to a global key.
 *
 * It does so for ADD, which CREATE TABLE runs too, and anew when a column of
 * the key changes.  So the statement is taken apart.
 */
#include "postgres.h"

#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "commands/comment.h"
#include "commands/event_trigger.h"
#include "commands/tablecmds.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "ddl/foreign_keys.h"

typedef struct Addition
{
	Oid relid;
	Constraint *constraint;
	char *comment;
} Addition;

typedef struct Parts
{
	GiParts alter;
	LOCKMODE lockmode;
	bool row_by_row;
	List *additions; /* of Addition */
	List *renewed;	 /* of GiForeignKey: to be dropped, and added again */
} Parts;

bool
gi_may_see_old_shards(void)
{
	return gi_xact.had_reached;
}

static void
refuse_not_enforced(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("a foreign key to a global key cannot be NOT ENFORCED"),
			 errhint("Leave the constraint out, or add it as NOT VALID.")));
}

static bool
take(GiParts *alter, Constraint *constraint, List *attributes)
{
	Parts *parts = (Parts *) alter;
	Addition *addition;
	ListCell *cell;

	if (constraint->contype != CONSTR_FOREIGN || gi_has_period(constraint) ||
		!OidIsValid(gi_fk_target(constraint)))
		return false;
	foreach (cell, lcons(constraint, list_copy(attributes)))
		if (gi_is_not_enforced(lfirst_node(Constraint, cell)))
			refuse_not_enforced();

	addition = palloc(sizeof(Addition));
	*addition = (Addition){alter->relid, constraint, NULL};
	parts->additions = lappend(parts->additions, addition);
	return true;
}

static GiForeignKey *
find_by_name(Oid relid, const char *name)
{
	ListCell *cell;

	foreach (cell, name != NULL ? gi_fks_from(relid) : NIL)
		if (strcmp(((GiForeignKey *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return NULL;
}

static bool
has_column(Oid relid, const AttrNumber *attnums, int n, const char *name)
{
	while (--n >= 0)
		if (attnums[n] == get_attnum(relid, name))
			return true;
	return false;
}

/* Is a column of "tree", which is what is altered, at either end of the key? */
static bool
concerns(const GiForeignKey *fk, const Parts *parts, List *tree,
		 const char *name)
{
	return (list_member_oid(tree, fk->relid) &&
			has_column(fk->relid, fk->columns, fk->ncolumns, name)) ||
		   (fk->root == parts->alter.relid &&
			bms_is_member(Max(get_attnum(fk->root, name), 0),
						  gi_index_get(fk->indexoid, false)->attnums));
}

/* Would core drop the key and create it again? */
static bool
is_renewed(const GiForeignKey *fk, const Parts *parts, List *tree)
{
	bool renewed = false;
	ListCell *cell;

	foreach (cell, OidIsValid(fk->parent) ? NIL : parts->alter.before)
	{
		const AlterTableCmd *change = lfirst(cell);

		if (change->subtype == AT_DropColumn &&
			concerns(fk, parts, tree, change->name))
			return false;
		if (gi_changes_column(change))
			renewed |= concerns(fk, parts, tree, change->name);
	}
	return renewed;
}

static bool
changes_columns(const Parts *parts)
{
	ListCell *cell;

	foreach (cell, parts->alter.before)
		if (gi_changes_column(lfirst(cell)))
			return true;
	return false;
}

static void
find_renewed(Parts *parts)
{
	List *tree;
	List *fks;
	List *seen = NIL;
	ListCell *cell;

	LockRelationOid(parts->alter.relid, AccessExclusiveLock);
	if (get_rel_name(parts->alter.relid) == NULL)
		return;
	tree = find_all_inheritors(parts->alter.relid, AccessExclusiveLock, NULL);
	fks = gi_fks_to(parts->alter.relid);
	foreach (cell, tree)
		fks = list_concat(fks, gi_fks_from(lfirst_oid(cell)));

	foreach (cell, fks)
	{
		GiForeignKey *fk = lfirst(cell);

		if (!list_member_oid(seen, fk->oid) && is_renewed(fk, parts, tree))
			parts->renewed = lappend(parts->renewed, fk);
		seen = lappend_oid(seen, fk->oid);
	}
}

static Addition *
take_off(const GiForeignKey *fk)
{
	RawStmt *raw = linitial(
		raw_parser(pg_get_constraintdef_command(fk->oid), RAW_PARSE_DEFAULT));
	AlterTableCmd *change =
		linitial(castNode(AlterTableStmt, raw->stmt)->cmds);
	Addition *addition = palloc(sizeof(Addition));

	*addition = (Addition){fk->relid, castNode(Constraint, change->def),
						   GetComment(fk->oid, ConstraintRelationId, 0)};
	gi_fk_drop(fk);
	return addition;
}

static Oid
add(const Parts *parts, const Addition *addition)
{
	GiForeignKey *fk;
	GiIndex *index;

	gi_fk_check_local(addition->relid);
	fk = gi_fk_define(addition->relid, addition->constraint);
	gi_fk_create(fk);
	CreateComments(fk->oid, ConstraintRelationId, 0, addition->comment);
	if (IsBinaryUpgrade)
		return fk->oid;

	index = gi_index_get(fk->indexoid, false);
	gi_fk_check_options(index);
	for (int i = 0; i < index->table->npartitions; i++)
		gi_fk_check_shard(&index->members[i]);
	if (!addition->constraint->skip_validation)
		gi_fk_validate(fk, parts->row_by_row);
	return fk->oid;
}

static void
run_parts(GiCommand *command, void *arg)
{
	Parts *parts = arg;
	List *renewals = NIL;
	ListCell *cell;

	if (AlterTableLookupRelation(parts->alter.stmt, parts->lockmode) !=
		parts->alter.relid)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation \"%s\" was replaced concurrently",
							   parts->alter.stmt->relation->relname)));
	if (parts->additions != NIL && !parts->alter.stmt->relation->inh &&
		get_rel_relkind(parts->alter.relid) == RELKIND_PARTITIONED_TABLE)
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg(
				 "cannot use ONLY for foreign key on partitioned table \"%s\"",
				 get_rel_name(parts->alter.relid))));

	/* The statement may drop a key, by name or with the one it refers to. */
	if (parts->renewed != NIL)
		gi_separate_drops(&parts->alter);
	gi_run_part(command, &parts->alter, parts->alter.drops);
	foreach (cell, parts->renewed)
		if (get_constraint_name(((GiForeignKey *) lfirst(cell))->oid) != NULL)
			renewals = lappend(renewals, take_off(lfirst(cell)));
	gi_run_part(command, &parts->alter, parts->alter.before);
	foreach (cell, renewals)
		add(parts, lfirst(cell));

	foreach (cell, parts->additions)
	{
		ObjectAddress address = {ConstraintRelationId,
								 add(parts, lfirst(cell))};
		AlterTableCmd *change = makeNode(AlterTableCmd);

		change->subtype = AT_AddConstraint;
		change->def = (Node *) ((Addition *) lfirst(cell))->constraint;
		EventTriggerAlterTableStart((Node *) parts->alter.stmt);
		EventTriggerAlterTableRelid(parts->alter.relid);
		EventTriggerCollectAlterTableSubcmd((Node *) change, address);
		EventTriggerAlterTableEnd();
	}
	gi_run_part(command, &parts->alter, parts->alter.after);
}

/* Check the subcommands that core is going to run on keys of ours */
static void
check_for_core(const Parts *parts)
{
	ListCell *cell;

	if (parts->alter.after == NIL)
		return;
	LockRelationOid(parts->alter.relid, parts->lockmode);
	foreach (cell, get_rel_name(parts->alter.relid) != NULL ?
					   parts->alter.after :
					   NIL)
	{
		AlterTableCmd *change = lfirst(cell);
		GiForeignKey *fk = find_by_name(parts->alter.relid, change->name);

		if (change->subtype == AT_AlterConstraint &&
			find_by_name(parts->alter.relid, gi_constraint_to_relax(change)) !=
				NULL)
			refuse_not_enforced();

		/* Core's query might find a row that is long gone. */
		if (fk != NULL && !fk->validated && parts->row_by_row &&
			gi_index_get(fk->indexoid, false)->table->nforeign > 0)
			gi_fk_validate(fk, true);
	}
}

bool
gi_alter_foreign_keys(GiCommand *command, AlterTableStmt *stmt, Oid relid)
{
	char relkind = get_rel_relkind(relid);
	Parts parts = {{relid, take}, .row_by_row = gi_may_see_old_shards()};

	if (relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE &&
		relkind != RELKIND_FOREIGN_TABLE)
		return false;

	gi_take_apart(&parts.alter, stmt);
	parts.lockmode = AlterTableGetLockLevel(stmt->cmds);
	if (changes_columns(&parts))
		find_renewed(&parts);
	if (parts.additions == NIL && parts.renewed == NIL)
	{
		check_for_core(&parts);
		return false;
	}

	gi_prevent_if_read_only("ALTER TABLE");
	gi_run_as_one(command, run_parts, &parts);
	return true;
}
