/*
 * arbiter.c
 *	  Choosing the global indexes that an ON CONFLICT clause is about.
 *
 * PostgreSQL does not know that a global index is unique, so it would find no
 * arbiter for "ON CONFLICT (key)".  The same rules of inference are applied
 * here first.  If only global indexes match, the planner gets a plain INSERT.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_index.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "exec/exec.h"
#include "plan/arbiter.h"

/* A conflict target, in the form that index definitions have */
typedef struct Target
{
	List *elements; /* of InferenceElem */
	List *where;	/* implicit AND */
} Target;

/* What is known about one data-modifying part of a query */
typedef struct Insert
{
	Oid table; /* the indexed table, or InvalidOid if it is of no concern */
	List *arbiters;
} Insert;

static Target
normalize_target(const Query *query, ParamListInfo params)
{
	PlannerInfo *root = makeNode(PlannerInfo);
	Node *elements = (Node *) copyObject(query->onConflict->arbiterElems);
	Node *where = copyObject(query->onConflict->arbiterWhere);
	Target target;

	root->glob = makeNode(PlannerGlobal);
	root->glob->boundParams = params;
	ChangeVarNodes(elements, query->resultRelation, 1, 0);
	ChangeVarNodes(where, query->resultRelation, 1, 0);

	target.elements = (List *) eval_const_expressions(root, elements);
	target.where = make_ands_implicit(canonicalize_qual(
		(Expr *) eval_const_expressions(root, where), false));
	return target;
}

static bool
element_names(const InferenceElem *element, const GiColumn *column)
{
	if (OidIsValid(element->infercollid) &&
		element->infercollid != column->collation)
		return false;
	if (OidIsValid(element->inferopclass) &&
		get_opclass_family(element->inferopclass) != column->opfamily)
		return false;
	if (IsA(element->expr, Var))
		return ((Var *) element->expr)->varattno == column->attnum;
	return column->attnum == 0 && equal(element->expr, column->expr);
}

/* Does the target name just these keys, and imply the predicate? */
static bool
target_matches(const Target *target, const GiColumn *keys, int nkeys,
			   List *predicate)
{
	Bitmapset *named = NULL;
	ListCell *cell;

	foreach (cell, target->elements)
	{
		bool found = false;

		for (int i = 0; i < nkeys; i++)
			if (element_names(lfirst(cell), &keys[i]))
			{
				named = bms_add_member(named, i);
				found = true;
			}
		if (!found)
			return false;
	}
	return bms_num_members(named) == nkeys &&
		   predicate_implied_by(predicate, target->where, false);
}

static bool
ordinary_index_matches(const Target *target, Relation index)
{
	int nkeys = IndexRelationGetNumberOfKeyAttributes(index);
	List *expressions = RelationGetIndexExpressions(index);
	GiColumn keys[INDEX_MAX_KEYS] = {0};
	int nexpressions = 0;

	if (!index->rd_index->indisunique || !index->rd_index->indisvalid ||
		gi_is_global_index(RelationGetRelid(index)))
		return false;

	for (int i = 0; i < nkeys; i++)
	{
		keys[i].attnum = index->rd_index->indkey.values[i];
		keys[i].collation = index->rd_indcollation[i];
		keys[i].opfamily = index->rd_opfamily[i];
		if (keys[i].attnum == 0)
			keys[i].expr = list_nth(expressions, nexpressions++);
	}
	return target_matches(target, keys, nkeys,
						  RelationGetIndexPredicate(index));
}

/* Will PostgreSQL find an arbiter of its own? */
static bool
has_ordinary_arbiter(const Target *target, Relation relation)
{
	bool found = false;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(relation))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		found = found || ordinary_index_matches(target, index);
		index_close(index, NoLock);
	}
	return found;
}

/* The unique global indexes that a target on this relation matches */
static List *
infer_arbiters(Target target, Relation relation, const GiTable *table)
{
	List *arbiters = NIL;
	ListCell *cell;

	if (RelationGetRelid(relation) != table->relid)
	{
		AttrMap *map = build_attrmap_by_name(
			table->desc, RelationGetDescr(relation), false);
		bool whole_row;

		target.elements = (List *) map_variable_attnos(
			(Node *) target.elements, 1, 0, map, InvalidOid, &whole_row);
		target.where = (List *) map_variable_attnos(
			(Node *) target.where, 1, 0, map, InvalidOid, &whole_row);
	}

	foreach (cell, table->indexes)
	{
		GiIndex *index = lfirst(cell);

		if (index->unique && index->valid &&
			target_matches(&target, index->columns, index->nkeys,
						   index->predicate))
			arbiters = lappend_oid(arbiters, index->oid);
	}
	return arbiters;
}

/* The arbiters of a clause that has a target, which may then be removed */
static List *
resolve_target(Query *query, Oid relid, const GiTable *table,
			   ParamListInfo params)
{
	Target target = normalize_target(query, params);
	Relation relation = table_open(relid, NoLock);
	List *arbiters = infer_arbiters(target, relation, table);
	bool ordinary = arbiters == NIL || has_ordinary_arbiter(&target, relation);

	table_close(relation, NoLock);

	if (query->onConflict->action == ONCONFLICT_NOTHING)
	{
		if (!ordinary)
			query->onConflict = NULL;
		return arbiters;
	}
	if (!ordinary)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "ON CONFLICT DO UPDATE is not supported with global index \"%s\"",
				 get_rel_name(linitial_oid(arbiters))),
			 errhint(
				 "Use ON CONFLICT DO NOTHING, and UPDATE the rows that it skips by their key.")));
	return NIL;
}

static Insert *
examine_insert(Query *query, ParamListInfo params)
{
	Insert *insert = palloc0(sizeof(Insert));
	GiTable *table;
	Oid relid;
	ListCell *cell;

	if (query->onConflict == NULL || OidIsValid(query->onConflict->constraint))
		return insert;
	relid = rt_fetch(query->resultRelation, query->rtable)->relid;
	table = gi_table_of(relid);
	if (table == NULL)
		return insert;

	insert->table = table->relid;
	if (query->onConflict->arbiterElems != NIL)
	{
		insert->arbiters = resolve_target(query, relid, table, params);
		return insert;
	}
	foreach (cell, table->indexes)
	{
		GiIndex *index = lfirst(cell);

		if (index->unique)
			insert->arbiters = lappend_oid(insert->arbiters, index->oid);
	}
	return insert;
}

/* Returns NIL if there is nothing to do */
static List *
extract_arbiters(Query *query, ParamListInfo params)
{
	List *inserts = NIL;
	ListCell *cell;

	if (query->onConflict == NULL && !query->hasModifyingCTE)
		return NIL;

	/* Only the top level can have data-modifying WITH queries */
	foreach (cell, query->cteList)
	{
		Query *part =
			castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery);

		if (part->commandType != CMD_SELECT)
			inserts = lappend(inserts, examine_insert(part, params));
	}
	if (query->commandType != CMD_SELECT)
		inserts = lappend(inserts, examine_insert(query, params));
	return inserts;
}

static void
attach_arbiters(PlannedStmt *stmt, List *inserts)
{
	int position = 0;
	ListCell *cell;

	/* WITH queries are planned in the order in which they are written */
	foreach (cell, lappend(list_copy(stmt->subplans), stmt->planTree))
	{
		Plan *plan = lfirst(cell);
		Insert *insert;
		ListCell *arbiter;

		if (plan == NULL || !IsA(plan, ModifyTable))
			continue;
		insert = list_nth(inserts, position++);

		/* Core infers them too, but has no use for them */
		foreach (arbiter, ((ModifyTable *) plan)->arbiterIndexes)
			if (insert->arbiters != NIL &&
				gi_is_global_index(lfirst_oid(arbiter)))
				((ModifyTable *) plan)->arbiterIndexes =
					foreach_delete_current(
						((ModifyTable *) plan)->arbiterIndexes, arbiter);

		/* An INSERT into a partition has to notice new indexes too */
		if (OidIsValid(insert->table))
			stmt->relationOids =
				lappend_oid(stmt->relationOids, insert->table);
		if (insert->arbiters != NIL)
			outerPlan(plan) =
				gi_conflict_plan(outerPlan(plan), insert->arbiters);
	}
}

PlannedStmt *
gi_plan_conflicts(Query *query, const char *text, int options,
				  ParamListInfo params, planner_hook_type next_planner)
{
	List *inserts = extract_arbiters(query, params);
	PlannedStmt *stmt = next_planner(query, text, options, params);

	if (inserts != NIL)
		attach_arbiters(stmt, inserts);
	return stmt;
}
