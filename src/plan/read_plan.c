/*
 * read_plan.c
 *	  From an access to a path, and from the chosen path to a plan.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_index.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "plan/read.h"

#define DEFAULT_LIKELY_ROWS 100
#define MAX_LIKELY_ROWS 10000

typedef struct ScanPath
{
	CustomPath base;
	const GiAccess *access;
} ScanPath;

typedef struct Coverage
{
	const GiIndex *index;
	int varno;
	bool expressions; /* may the key's expressions stand for their columns? */
} Coverage;

/* Does the expression use a part of the row that an entry does not have? */
static bool
needs_base_row(Node *node, void *context)
{
	const Coverage *coverage = context;
	const GiIndex *index = coverage->index;

	if (node == NULL)
		return false;
	for (int i = 0; i < index->ncolumns; i++)
		if ((coverage->expressions || index->columns[i].attnum != 0) &&
			gi_match_column(index, i, coverage->varno, node))
			return false;
	if (IsA(node, Var))
		return ((Var *) node)->varno == coverage->varno;
	return expression_tree_walker(node, needs_base_row, context);
}

/* Could a partition evaluate it, ahead of the other conditions? */
static bool
can_push(const RelOptInfo *rel, RestrictInfo *clause)
{
	Bitmapset *columns = NULL;

	pull_varattnos((Node *) clause->clause, rel->relid, &columns);
	return (bms_is_empty(columns) ||
			bms_next_member(columns, -1) >
				-FirstLowInvalidHeapAttributeNumber) &&
		   restriction_is_securely_promotable(clause, (RelOptInfo *) rel) &&
		   !contain_subplans((Node *) clause->clause) &&
		   !contain_volatile_functions((Node *) clause);
}

/*
 * Find which of the conditions an entry has to pass for its row to qualify.
 * Returns false if there are others, which need the row.  Those may guard
 * later ones, as in "kind = 'number' AND k::int > 5", so only a condition that
 * cannot fail gets ahead of them.
 */
static bool
entries_decide(const RelOptInfo *rel, const GiIndex *index, List *clauses,
			   List **positions)
{
	Coverage coverage = {index, (int) rel->relid, true};
	List *predicate = (List *) gi_index_expr(index->predicate, rel->relid);
	bool decisive = true;
	ListCell *cell;

	*positions = NIL;
	foreach (cell, clauses)
	{
		RestrictInfo *clause = lfirst(cell);
		Node *expr = (Node *) clause->clause;

		if (predicate != NIL && !contain_mutable_functions(expr) &&
			predicate_implied_by(list_make1(expr), predicate, false))
			continue;
		if (needs_base_row(expr, &coverage) ||
			contain_volatile_functions((Node *) clause))
			decisive = false;
		else if (decisive || !contain_leaked_vars(expr))
			*positions = lappend_int(*positions, foreach_current_index(cell));
	}
	return decisive;
}

static List *
sort_expressions(const RelOptInfo *rel, const GiAccess *access)
{
	List *exprs = NIL;
	ListCell *cell;

	foreach (cell, access->order)
	{
		const GiColumn *column = &access->index->columns[lfirst_int(cell)];
		Node *expr = gi_index_expr(column->expr, rel->relid);

		exprs = lappend(exprs,
						applyRelabelType(expr, exprType(expr),
										 exprTypmod(expr), column->collation,
										 COERCE_IMPLICIT_CAST, -1, false));
	}
	return exprs;
}

/* Might WHERE CURRENT OF ask a scan of this table for its row's TID? */
static bool
needs_position(const PlannerInfo *root, const GiTable *table)
{
	const Query *query = root->parse;

	return gi_planner_is_cursor(root) &&
		   table->nforeign < table->npartitions &&
		   bms_membership(root->all_baserels) == BMS_SINGLETON &&
		   !query->hasAggs && !query->hasWindowFuncs &&
		   query->groupClause == NIL && query->distinctClause == NIL;
}

bool
gi_access_covers(const PlannerInfo *root, const RelOptInfo *rel,
				 const GiAccess *access)
{
	Coverage coverage = {access->index, (int) rel->relid, false};
	List *positions;

	return gi_forced_index(root, access->index->table) == NULL &&
		   !needs_position(root, access->index->table) &&
		   !needs_base_row((Node *) rel->reltarget->exprs, &coverage) &&
		   !needs_base_row((Node *) sort_expressions(rel, access),
						   &coverage) &&
		   entries_decide(rel, access->index, access->clauses, &positions);
}

int
gi_likely_rows(const PlannerInfo *root)
{
	return root->tuple_fraction >= 1 ?
			   (int) Min(root->tuple_fraction, MAX_LIKELY_ROWS) :
			   DEFAULT_LIKELY_ROWS;
}

static List *
needed_columns(const RelOptInfo *rel, Oid relid, List *exprs)
{
	Bitmapset *used = NULL;
	List *attnums = NIL;
	bool whole_row;

	pull_varattnos((Node *) exprs, rel->relid, &used);
	whole_row = bms_is_member(-FirstLowInvalidHeapAttributeNumber, used);
	for (int attnum = 1; attnum <= rel->max_attr; attnum++)
		if (whole_row ? OidIsValid(get_atttype(relid, (AttrNumber) attnum)) :
						bms_is_member(
							attnum - FirstLowInvalidHeapAttributeNumber, used))
			attnums = lappend_int(attnums, attnum);
	return attnums;
}

static void
plan_order(const RelOptInfo *rel, const GiAccess *access, GiScanPlan *plan)
{
	ListCell *cell;

	plan->backward = access->backward;
	plan->sort_columns = access->order;
	plan->sort_exprs = sort_expressions(rel, access);
	foreach (cell, access->pathkeys)
	{
		PathKey *pathkey = lfirst(cell);

		plan->sort_options = lappend_int(
			plan->sort_options,
			(gi_pathkey_descends(pathkey) ? INDOPTION_DESC : 0) |
				(pathkey->pk_nulls_first ? INDOPTION_NULLS_FIRST : 0));
	}
}

static void
plan_limit(PlannerInfo *root, const GiAccess *access, GiScanPlan *plan)
{
	Query *query = root->parse;

	plan->limit = access->limit;
	plan->likely_rows = gi_likely_rows(root);
	if (plan->limit != GI_LIMIT_DIRECTLY)
		return;
	plan->limit_count = query->limitCount;
	plan->limit_offset = query->limitOffset;

	/* Nothing may look at the rows that stand in for those skipped */
	plan->may_skip =
		plan->decisive && !root->hasPseudoConstantQuals &&
		!contain_volatile_functions((Node *) root->processed_tlist);
}

static void
plan_pruning(const RelOptInfo *rel, List *clauses, GiScanPlan *plan)
{
	ListCell *cell;

	foreach (cell, plan->pushed_quals)
		if (gi_clause_prunes(
				rel,
				list_nth_node(RestrictInfo, clauses, lfirst_int(cell))->clause))
			plan->pruning_quals =
				lappend_int(plan->pruning_quals, lfirst_int(cell));

	for (int i = 0;
		 plan->pruning_quals != NIL && i < rel->part_scheme->partnatts; i++)
		plan->partition_key =
			lappend(plan->partition_key, linitial(rel->partexprs[i]));
}

static void
plan_access(PlannerInfo *root, const RelOptInfo *rel, const GiAccess *access,
			List *clauses, GiScanPlan *plan)
{
	List *checkable;
	bool replaces_rows;
	ListCell *cell;

	plan->kind = access->kind;
	plan->index = access->index->oid;
	plan->program = access->match->program;
	plan->values =
		access->kind == GI_SCAN_BATCHED ? NIL : access->match->values;
	plan->covering = access->covering;
	plan->decisive = entries_decide(rel, access->index, clauses, &checkable);
	plan_order(rel, access, plan);
	plan_limit(root, access, plan);
	plan_pruning(rel, clauses, plan);

	foreach (cell, clauses)
	{
		Node *clause = (Node *) lfirst_node(RestrictInfo, cell)->clause;

		if (list_member_ptr(access->match->clauses, clause))
			plan->index_quals =
				lappend_int(plan->index_quals, foreach_current_index(cell));
		if (clause == access->match->list && access->kind != GI_SCAN_BATCHED)
			plan->list_qual = foreach_current_index(cell);
	}

	/*
	 * Where the row will be checked anyway, checking its entry only saves
	 * fetching it, and must not get ahead of a row security policy.
	 */
	replaces_rows =
		plan->covering || (plan->may_skip && plan->limit_offset != NULL);
	foreach (cell, checkable)
	{
		RestrictInfo *clause = list_nth(clauses, lfirst_int(cell));

		if (!list_member_ptr(access->match->exact, clause->clause) &&
			lfirst_int(cell) != plan->list_qual &&
			(replaces_rows || can_push(rel, clause)))
			plan->entry_quals =
				lappend_int(plan->entry_quals, lfirst_int(cell));
	}
}

/* The scan's conditions in their order, an arm's own in the place of its OR */
static List *
actual_restrictions(const GiAccess *access, List *restrictions)
{
	List *clauses = NIL;
	ListCell *cell;

	foreach (cell, restrictions)
	{
		RestrictInfo *clause = lfirst(cell);

		if (access != NULL && clause == access->whole)
			clauses = list_concat(clauses, access->parts);
		else if (!clause->pseudoconstant)
			clauses = lappend(clauses, clause);
	}
	return clauses;
}

static Plan *
create_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist,
			List *restrictions, List *children)
{
	const GiAccess *access = ((ScanPath *) path)->access;
	Oid relid = planner_rt_fetch(rel->relid, root)->relid;
	CustomScan *scan = makeNode(CustomScan);
	GiScanPlan plan = {
		.roleid = rel->userid, .list_qual = -1, .position_param = -1};
	List *clauses = actual_restrictions(access, restrictions);
	ListCell *cell;

	foreach (cell, clauses)
		if (can_push(rel, lfirst(cell)))
			plan.pushed_quals =
				lappend_int(plan.pushed_quals, foreach_current_index(cell));

	/* Pseudoconstant conditions are checked once, above the arms' parent */
	foreach (cell, children)
		scan->custom_plans =
			lappend(scan->custom_plans, IsA(lfirst(cell), Result) ?
											outerPlan(lfirst(cell)) :
											lfirst(cell));

	scan->methods = &gi_scan_methods;
	scan->flags = path->flags;
	scan->scan.scanrelid = rel->relid;
	scan->scan.plan.targetlist = tlist;
	scan->scan.plan.qual = extract_actual_clauses(clauses, false);

	if (access != NULL)
		plan_access(root, rel, access, clauses, &plan);
	else if (children == NIL)
	{
		plan_pruning(rel, clauses, &plan);
		gi_planner_missed(root, relid);
	}
	if (plan.kind == GI_SCAN_PLAIN && needs_position(root, gi_table_of(relid)))
		plan.position_param = assign_special_exec_param(root);

	/* The target list is not final yet, but it will use no other columns */
	plan.attnums =
		needed_columns(rel, relid,
					   list_make3(rel->reltarget->exprs, scan->scan.plan.qual,
								  plan.sort_exprs));
	gi_plan_encode(&plan, scan);
	return &scan->scan.plan;
}

static const CustomPathMethods path_methods = {
	.CustomName = GI_SCAN_NAME,
	.PlanCustomPath = create_plan,
};

Path *
gi_make_path(RelOptInfo *rel, const GiAccess *access)
{
	ScanPath *scan = palloc0(sizeof(ScanPath));
	Path *path = &scan->base.path;

	NodeSetTag(path, T_CustomPath);
	path->pathtype = T_CustomScan;
	path->parent = rel;
	path->pathtarget = rel->reltarget;
	scan->base.flags =
		CUSTOMPATH_SUPPORT_PROJECTION | CUSTOMPATH_SUPPORT_BACKWARD_SCAN;
	scan->base.methods = &path_methods;
	scan->access = access;
	if (access != NULL)
	{
		path->param_info = access->parameters;
		path->pathkeys = access->pathkeys;
	}
	return path;
}

const GiAccess *
gi_access_of(const Path *path)
{
	return IsA(path, CustomPath) &&
				   ((const CustomPath *) path)->methods == &path_methods ?
			   ((const ScanPath *) path)->access :
			   NULL;
}
