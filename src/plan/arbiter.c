/*
 * arbiter.c
 *	  Choosing the global indexes that an ON CONFLICT clause is about.
 *
 * PostgreSQL would look for such an arbiter in each partition, and does not
 * see it at all from an INSERT into one.  The same rules of inference are
 * applied here first, and what the planner gets of the clause concerns only
 * the partitions' own indexes.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_index.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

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
	bool updates; /* DO UPDATE, by those arbiters */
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

/* Will PostgreSQL find an arbiter of its own, and one that has every row? */
static bool
has_ordinary_arbiter(const Target *target, Relation relation, bool *complete)
{
	bool found = false;
	ListCell *cell;

	*complete = false;
	foreach (cell, RelationGetIndexList(relation))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (ordinary_index_matches(target, index))
		{
			found = true;
			*complete |= RelationGetIndexPredicate(index) == NIL;
		}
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

static bool
any_complete(List *arbiters)
{
	ListCell *cell;

	foreach (cell, arbiters)
		if (gi_index_get(lfirst_oid(cell), false)->predicate == NIL)
			return true;
	return false;
}

/*
 * The global arbiters of a clause that has a target, and whether PostgreSQL's
 * count too.  Both kinds can skip a row, but only one can update it: that
 * which finds all the rows that the other does, if there is such a kind.
 */
static List *
resolve_target(const Query *query, Oid relid, const GiTable *table,
			   ParamListInfo params, bool *ordinary)
{
	Target target = normalize_target(query, params);
	Relation relation = table_open(relid, NoLock);
	List *arbiters = infer_arbiters(target, relation, table);
	bool complete;

	*ordinary =
		arbiters != NIL && has_ordinary_arbiter(&target, relation, &complete);
	table_close(relation, NoLock);

	if (!*ordinary || query->onConflict->action == ONCONFLICT_NOTHING)
		return arbiters;
	*ordinary = complete || !any_complete(arbiters);
	return *ordinary ? NIL : arbiters;
}

static List *
resolve_constraint(Oid constraint)
{
	const GiIndex *index =
		gi_index_get(get_constraint_index(constraint), true);

	return index != NULL && index->valid ? list_make1_oid(index->oid) : NIL;
}

static List *
unique_indexes(const GiTable *table)
{
	List *indexes = NIL;
	ListCell *cell;

	foreach (cell, table->indexes)
		if (((GiIndex *) lfirst(cell))->unique)
			indexes = lappend_oid(indexes, ((GiIndex *) lfirst(cell))->oid);
	return indexes;
}

static Insert *
examine_insert(Query *query, ParamListInfo params)
{
	Insert *insert = palloc0(sizeof(Insert));
	OnConflictExpr *clause = query->onConflict;
	bool ordinary = false;
	GiTable *table;
	Oid relid;

	if (clause == NULL)
		return insert;
	relid = rt_fetch(query->resultRelation, query->rtable)->relid;
	table = gi_table_of(relid);
	if (table == NULL)
		return insert;

	insert->table = table->relid;
	if (OidIsValid(clause->constraint))
		insert->arbiters = resolve_constraint(clause->constraint);
	else if (clause->arbiterElems != NIL)
		insert->arbiters =
			resolve_target(query, relid, table, params, &ordinary);
	else
	{
		insert->arbiters = unique_indexes(table);
		ordinary = true;
	}
	if (insert->arbiters == NIL || ordinary)
		return insert;

	if (clause->action == ONCONFLICT_NOTHING)
	{
		query->onConflict = NULL;
		return insert;
	}

	/* postgres_fdw would refuse to plan DO UPDATE; the rest does not look. */
	gi_catalog_require(GI_VERSION_1_1,
					   "use a global index for ON CONFLICT DO UPDATE");
	insert->updates = true;
	clause->action = ONCONFLICT_NOTHING;
	clause->arbiterElems = NIL;
	clause->arbiterWhere = NULL;
	clause->constraint = InvalidOid;
	return insert;
}

/* Can it tell which of the statement's rows have been written so far? */
static bool
is_observant(Oid function, void *context)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool observant;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	form = (Form_pg_proc) GETSTRUCT(tuple);

	/* Defaults are often volatile, but only draw a number or read the clock. */
	if (form->provolatile != PROVOLATILE_VOLATILE)
		observant = false;
	else if (form->prolang == INTERNALlanguageId ||
			 form->prolang == ClanguageId)
		observant = form->proparallel != PROPARALLEL_SAFE &&
					function != F_NEXTVAL &&
					strcmp(NameStr(form->proname), "random") != 0;
	else
		observant = true;
	ReleaseSysCache(tuple);
	return observant;
}

static bool
calls_observant(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, calls_observant, context, 0);
	return check_functions_in_node(node, is_observant, context) ||
		   expression_tree_walker(node, calls_observant, context);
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

/* PostgreSQL infers global indexes too, and would take none left for all */
static void
keep_ordinary_arbiters(ModifyTable *plan)
{
	ListCell *cell;

	if (plan->arbiterIndexes == NIL)
		return;
	foreach (cell, plan->arbiterIndexes)
		if (gi_is_global_index(lfirst_oid(cell)))
			plan->arbiterIndexes =
				foreach_delete_current(plan->arbiterIndexes, cell);
	if (plan->arbiterIndexes == NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
			 errmsg(
				 "there is no unique or exclusion constraint matching the ON CONFLICT specification")));
}

static void
attach_arbiters(PlannedStmt *stmt, List *inserts, bool reads_ahead)
{
	int position = 0;
	ListCell *cell;

	/* WITH queries are planned in the order in which they are written */
	foreach (cell, lappend(list_copy(stmt->subplans), stmt->planTree))
	{
		ModifyTable *plan = lfirst(cell);
		Insert *insert;

		if (plan == NULL || !IsA(plan, ModifyTable))
			continue;
		insert = list_nth(inserts, position++);
		if (!OidIsValid(insert->table))
			continue;

		/* An INSERT into a partition has to notice new indexes too */
		stmt->relationOids = lappend_oid(stmt->relationOids, insert->table);
		keep_ordinary_arbiters(plan);
		if (insert->updates)
			plan->onConflictAction = ONCONFLICT_UPDATE;
		if (insert->arbiters != NIL)
			outerPlan(plan) = gi_conflict_plan(outerPlan(plan),
											   insert->arbiters, reads_ahead);
	}
}

PlannedStmt *
gi_plan_conflicts(Query *query, const char *text, int options,
				  ParamListInfo params, planner_hook_type next_planner)
{
	List *inserts = extract_arbiters(query, params);
	bool reads_ahead =
		inserts != NIL && !calls_observant((Node *) query, NULL);
	PlannedStmt *stmt = next_planner(query, text, options, params);

	if (inserts != NIL)
		attach_arbiters(stmt, inserts, reads_ahead);
	return stmt;
}
