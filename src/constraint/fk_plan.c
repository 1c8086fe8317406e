/*
 * fk_plan.c
 *	  The plan for the query by which core looks for a referenced row.
 *
 * That is "SELECT 1 FROM t x WHERE a = $1 AND b = $2 FOR KEY SHARE OF x".  An
 * ordinary plan would fail on a row that has just moved to another partition,
 * and would read a shard as of the start of the transaction.
 */
#include "postgres.h"

#include "common/string.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "constraint/foreign_key.h"
#include "exec/ranges.h"
#include "write/vacated.h"

#define NODE_NAME "Global Key Lookup"
#define QUERY_START "SELECT 1 FROM "
#define QUERY_END " FOR KEY SHARE OF x"

/*
 * The plan's custom_exprs are the values, in the order of the key columns. Its
 * custom_private has the OIDs of the index and of their operators.
 */
typedef struct Lookup
{
	CustomScanState base;
	List *values; /* of ExprState */
	bool done;
} Lookup;

static void
begin_lookup(CustomScanState *node, EState *estate, int eflags)
{
	((Lookup *) node)->values = ExecInitExprList(
		((CustomScan *) node->ss.ps.plan)->custom_exprs, &node->ss.ps);
}

static TupleTableSlot *
run_lookup(CustomScanState *node)
{
	Lookup *lookup = (Lookup *) node;
	List *oids = ((CustomScan *) node->ss.ps.plan)->custom_private;
	List *key = NIL;
	GiIndex *index;

	if (lookup->done)
		return NULL;
	lookup->done = true;

	index = gi_index_get(linitial_oid(oids), false);
	for (int i = 0; i < index->nkeys; i++)
	{
		bool isnull;
		Datum value = ExecEvalExpr(list_nth(lookup->values, i),
								   node->ss.ps.ps_ExprContext, &isnull);

		if (isnull)
			return NULL;
		key = gi_fk_add_condition(key, index, i, list_nth_oid(oids, i + 1),
								  value);
	}
	return gi_fk_hold(index, key) ? ExecProject(node->ss.ps.ps_ProjInfo) :
									NULL;
}

static void
end_lookup(CustomScanState *node)
{
}

static void
restart_lookup(CustomScanState *node)
{
	((Lookup *) node)->done = false;
}

static Node *
create_lookup(CustomScan *plan)
{
	static const CustomExecMethods methods = {.CustomName = NODE_NAME,
											  .BeginCustomScan = begin_lookup,
											  .ExecCustomScan = run_lookup,
											  .EndCustomScan = end_lookup,
											  .ReScanCustomScan =
												  restart_lookup};
	Lookup *lookup = (Lookup *) newNode(sizeof(Lookup), T_CustomScanState);

	lookup->base.methods = &methods;
	return (Node *) lookup;
}

static bool
is_cores_query(const Query *query, const char *text)
{
	return InNoForceRLSOperation() && text != NULL &&
		   strncmp(text, QUERY_START, strlen(QUERY_START)) == 0 &&
		   pg_str_endswith(text, QUERY_END) &&
		   query->commandType == CMD_SELECT &&
		   list_length(query->rtable) == 1 &&
		   list_length(query->rowMarks) == 1 &&
		   list_length(query->targetList) == 1 && !query->hasSubLinks &&
		   query->limitCount == NULL && query->limitOffset == NULL;
}

/* The clause "column = value", or NULL */
static OpExpr *
find_clause(List *clauses, const GiColumn *column)
{
	ListCell *cell;

	foreach (cell, clauses)
	{
		OpExpr *clause = lfirst(cell);
		Node *left;

		if (!IsA(clause, OpExpr) ||
			get_op_opfamily_strategy(clause->opno, column->opfamily) !=
				BTEqualStrategyNumber)
			continue;
		left = gi_strip_relabel(linitial(clause->args));
		if (IsA(left, Var) && ((Var *) left)->varattno == column->attnum &&
			!contain_var_clause(lsecond(clause->args)))
			return clause;
	}
	return NULL;
}

/* NULL unless the clauses give exactly the key of a referenced index */
static CustomScan *
make_lookup(const GiIndex *index, List *clauses)
{
	static const CustomScanMethods methods = {NODE_NAME, create_lookup};
	CustomScan *plan = makeNode(CustomScan);

	if (list_length(clauses) != index->nkeys || !gi_is_referenced(index))
		return NULL;
	plan->methods = &methods;
	plan->custom_private = list_make1_oid(index->oid);
	for (int i = 0; i < index->nkeys; i++)
	{
		OpExpr *clause = find_clause(clauses, &index->columns[i]);

		if (clause == NULL)
			return NULL;
		plan->custom_private = lappend_oid(plan->custom_private, clause->opno);
		plan->custom_exprs = lappend(
			plan->custom_exprs, expression_planner(lsecond(clause->args)));
	}
	return plan;
}

PlannedStmt *
gi_plan_fk_lookup(Query *query, const char *text, int options,
				  ParamListInfo params, planner_hook_type next_planner)
{
	const RangeTblEntry *rte;
	const GiTable *table;
	ListCell *cell;

	if (!is_cores_query(query, text))
		return NULL;
	rte = linitial(query->rtable);
	table =
		rte->inh && rte->securityQuals == NIL ? gi_table_of(rte->relid) : NULL;
	if (table == NULL || table->relid != rte->relid)
		return NULL;

	foreach (cell, table->indexes)
	{
		CustomScan *plan = make_lookup(
			lfirst(cell), make_ands_implicit((Expr *) query->jointree->quals));
		PlannedStmt *stmt;

		if (plan == NULL)
			continue;

		/* The table stays in the range table, for locks and privileges. */
		query->jointree = makeFromExpr(NIL, NULL);
		query->rowMarks = NIL;
		stmt = next_planner(query, text, options & ~CURSOR_OPT_PARALLEL_OK,
							params);
		plan->scan.plan = *stmt->planTree;
		NodeSetTag(plan, T_CustomScan);
		stmt->planTree = &plan->scan.plan;
		return stmt;
	}
	return NULL;
}
