/*
 * notice.c
 *	  Noting, while a statement is planned, which keys would route its scans.
 *
 * A key has the columns that are compared for equality, and then those that a
 * LIMIT sorts by, or else one that is compared with a range.  It uses only
 * conditions that plan/match.c recognises.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_index.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/pg_locale.h"
#include "utils/typcache.h"

#include "advice/advice.h"
#include "plan/read.h"
#include "route/route.h"

/* More would leave too few for the row key, and narrow little */
#define MAX_COLUMNS 8

/* What some conditions say about the columns of one table */
typedef struct Findings
{
	PlannerInfo *root;
	const RelOptInfo *rel;
	List *equated; /* of GiWishColumn */
	GiWishColumn *ranged;
	bool names_partition;
} Findings;

static Oid
default_family(Node *expr)
{
	return lookup_type_cache(exprType(expr), TYPECACHE_BTREE_OPFAMILY)
		->btree_opf;
}

static GiWishColumn *
make_column(Node *expr, Oid collation, int options)
{
	GiWishColumn *column = palloc(sizeof(GiWishColumn));

	*column = (GiWishColumn){
		expr, collation == exprCollation(expr) ? InvalidOid : collation,
		options};
	return column;
}

static bool
has_column(List *columns, Node *expr)
{
	ListCell *cell;

	foreach (cell, columns)
		if (equal(((GiWishColumn *) lfirst(cell))->expr, expr))
			return true;
	return false;
}

static bool
is_value(const Findings *findings, Node *expr)
{
	return IsA(expr, Const) || IsA(expr, Param) ||
		   (!bms_overlap(pull_varnos(findings->root, expr),
						 findings->rel->relids) &&
			!contain_subplans(expr) && !contain_volatile_functions(expr));
}

/* Is it the partition key, in a place where PostgreSQL can prune by it alone? */
static bool
leads_partition_key(const RelOptInfo *rel, Node *expr, bool by_order)
{
	return (rel->part_scheme->strategy != PARTITION_STRATEGY_HASH ||
			(!by_order && rel->part_scheme->partnatts == 1)) &&
		   list_member(rel->partexprs[0], expr);
}

/* For "operand operator value".  Returns whether an index could serve that. */
static bool
find_comparison(Findings *findings, Oid opno, Oid collation, Node *operand,
				Node *value)
{
	Node *integer = gi_widened_integer(operand);
	Node *expr = gi_strip_relabel(integer != NULL ? integer : operand);
	int strategy;

	if (!gi_can_be_key(expr, findings->rel->relid) ||
		!is_value(findings, value))
		return false;
	strategy = get_op_opfamily_strategy(
		opno, default_family(integer != NULL ? operand : expr));
	if (strategy == 0)
		return false;

	if (leads_partition_key(findings->rel, expr,
							strategy != BTEqualStrategyNumber))
		findings->names_partition |=
			strategy == BTEqualStrategyNumber &&
			findings->rel->part_scheme->partnatts == 1;
	else if (strategy != BTEqualStrategyNumber)
	{
		if (findings->ranged == NULL)
			findings->ranged = make_column(expr, collation, 0);
	}
	else if (!has_column(findings->equated, expr))
		findings->equated =
			lappend(findings->equated, make_column(expr, collation, 0));
	return true;
}

/* Whether a pattern has a prefix is known only if it is a constant */
static void
find_prefix(Findings *findings, Oid function, Oid collation, List *args)
{
	Node *expr;
	Const *pattern;

	if (function != F_TEXTLIKE && function != F_BPCHARLIKE &&
		function != F_STARTS_WITH)
		return;
	expr = gi_strip_relabel(linitial(args));
	pattern = lsecond(args);
	if (findings->ranged != NULL ||
		!gi_can_be_key(expr, findings->rel->relid) ||
		!is_value(findings, (Node *) pattern) || !OidIsValid(collation) ||
		!get_collation_isdeterministic(collation))
		return;
	if (function != F_STARTS_WITH &&
		(!IsA(pattern, Const) || pattern->constisnull ||
		 strcspn(TextDatumGetCString(pattern->constvalue), "%_") == 0))
		return;
	findings->ranged =
		make_column(expr, exprCollation(expr), GI_OPTION_PATTERN);
}

static void
find_in_clause(Findings *findings, Node *clause)
{
	if (is_opclause(clause) && get_rightop(clause) != NULL)
	{
		OpExpr *op = (OpExpr *) clause;

		/* An operator and its commutator are in the same families */
		if (!find_comparison(findings, op->opno, op->inputcollid,
							 get_leftop(op), get_rightop(op)) &&
			!find_comparison(findings, op->opno, op->inputcollid,
							 get_rightop(op), get_leftop(op)))
			find_prefix(findings, get_opcode(op->opno), op->inputcollid,
						op->args);
	}
	else if (IsA(clause, ScalarArrayOpExpr))
	{
		ScalarArrayOpExpr *op = (ScalarArrayOpExpr *) clause;

		if (op->useOr)
			find_comparison(findings, op->opno, op->inputcollid,
							linitial(op->args), lsecond(op->args));
	}
	else if (IsA(clause, RowCompareExpr))
	{
		RowCompareExpr *row = (RowCompareExpr *) clause;

		find_comparison(findings, linitial_oid(row->opnos),
						linitial_oid(row->inputcollids), linitial(row->largs),
						linitial(row->rargs));
	}
	else if (IsA(clause, FuncExpr))
		find_prefix(findings, ((FuncExpr *) clause)->funcid,
					((FuncExpr *) clause)->inputcollid,
					((FuncExpr *) clause)->args);
}

/* Under row security, an index may serve only those that leak nothing */
static bool
may_use(RelOptInfo *rel, RestrictInfo *clause)
{
	return !clause->pseudoconstant &&
		   restriction_is_securely_promotable(clause, rel);
}

static Findings
find_in_clauses(PlannerInfo *root, RelOptInfo *rel, List *clauses)
{
	Findings findings = {root, rel};
	ListCell *cell;

	foreach (cell, clauses)
		if (may_use(rel, lfirst(cell)))
			find_in_clause(&findings,
						   (Node *) lfirst_node(RestrictInfo, cell)->clause);
	return findings;
}

static Node *
sorted_expression(const RelOptInfo *rel, const PathKey *pathkey)
{
	ListCell *cell;

	foreach (cell, pathkey->pk_eclass->ec_members)
	{
		Node *expr = gi_strip_relabel(
			(Node *) ((EquivalenceMember *) lfirst(cell))->em_expr);

		if (gi_can_be_key(expr, rel->relid) &&
			default_family(expr) == pathkey->pk_opfamily)
			return expr;
	}
	return NULL;
}

/* The order of a query that wants only its first rows, or the reverse of it */
static List *
sorted_columns(PlannerInfo *root, const RelOptInfo *rel)
{
	List *columns = NIL;
	bool backward;
	ListCell *cell;

	if (root->parse->limitCount == NULL || root->sort_pathkeys == NIL ||
		root->query_pathkeys != root->sort_pathkeys || root->parse->hasAggs ||
		!bms_equal(root->all_baserels, rel->relids))
		return NIL;

	backward = gi_pathkey_descends((PathKey *) linitial(root->sort_pathkeys));
	foreach (cell, root->sort_pathkeys)
	{
		const PathKey *pathkey = lfirst(cell);
		Node *expr = sorted_expression(rel, pathkey);
		int options = 0;

		if (expr == NULL ||
			(columns == NIL && leads_partition_key(rel, expr, true)))
			break;
		if (gi_pathkey_descends(pathkey) != backward)
			options |= INDOPTION_DESC;
		if (pathkey->pk_nulls_first != backward)
			options |= INDOPTION_NULLS_FIRST;
		columns = lappend(
			columns,
			make_column(expr, pathkey->pk_eclass->ec_collation, options));
	}
	return columns;
}

/* Plain columns in the table's order, and then expressions */
static int
compare_columns(const ListCell *a, const ListCell *b)
{
	const Var *first = (Var *) ((GiWishColumn *) lfirst(a))->expr;
	const Var *second = (Var *) ((GiWishColumn *) lfirst(b))->expr;

	return (IsA(first, Var) ? first->varattno : PG_INT16_MAX) -
		   (IsA(second, Var) ? second->varattno : PG_INT16_MAX);
}

/* NULL if the findings and the order make no key */
static const char *
encode_key(Findings *findings, List *sorted)
{
	const GiTable *table;
	GiWish wish = {findings->equated, gi_writes_or_locks(findings->root)};
	ListCell *cell;

	list_sort(wish.columns, compare_columns);
	if (sorted == NIL && findings->ranged != NULL)
		sorted = list_make1(findings->ranged);
	foreach (cell, sorted)
		if (!has_column(wish.columns, ((GiWishColumn *) lfirst(cell))->expr))
			wish.columns = lappend(wish.columns, lfirst(cell));
	if (wish.columns == NIL)
		return NULL;
	wish.columns = list_truncate(wish.columns, MAX_COLUMNS);

	table = gi_table_of(
		findings->root->simple_rte_array[findings->rel->relid]->relid);
	foreach (cell, table != NULL ? table->indexes : NIL)
		if (((GiIndex *) lfirst(cell))->valid)
			wish.indexes =
				lappend_oid(wish.indexes, ((GiIndex *) lfirst(cell))->oid);
	return gi_wish_encode(&wish);
}

/* An OR needs an index for each arm: a line for each different one, or NULL */
static char *
encode_arms(PlannerInfo *root, const RelOptInfo *rel, const BoolExpr *clause)
{
	char *lines = NULL;
	ListCell *arm;
	ListCell *cell;

	foreach (arm, clause->args)
	{
		Findings findings = {root, rel};
		const char *line;

		foreach (cell, make_ands_implicit(lfirst(arm)))
			find_in_clause(&findings, lfirst(cell));
		if ((line = encode_key(&findings, NIL)) == NULL)
			return NULL;
		if (lines == NULL)
			lines = pstrdup(line);
		else if (strstr(lines, line) == NULL)
			lines = psprintf("%s\n%s", lines, line);
	}
	return lines;
}

/* The rows of all partitions together, or -1 if some have been pruned */
static double
rows_of_all(const RelOptInfo *rel)
{
	double sum = 0;

	if (rel->part_scheme == NULL)
		return Max(rel->tuples, 0);
	for (int i = 0; i < rel->nparts; i++)
	{
		double rows =
			rel->part_rels[i] != NULL ? rows_of_all(rel->part_rels[i]) : -1;

		if (rows < 0)
			return -1;
		sum += rows;
	}
	return sum;
}

/* A routed scan has none but tableoid, unless core itself wants them */
static bool
needs_system_column(const PlannerInfo *root, const RelOptInfo *rel)
{
	if ((int) rel->relid == root->parse->resultRelation ||
		get_plan_rowmark(root->rowMarks, rel->relid) != NULL)
		return false;
	for (int attnum = rel->min_attr; attnum < 0; attnum++)
		if (attnum != TableOidAttributeNumber &&
			!bms_is_empty(rel->attr_needed[attnum - rel->min_attr]))
			return true;
	return false;
}

/* Has the planner kept all partitions of a table that could be routed? */
static bool
is_candidate(PlannerInfo *root, const RelOptInfo *rel)
{
	return rel->part_scheme != NULL && IS_SIMPLE_REL(rel) &&
		   rel->partition_qual == NIL && rel->nparts > 0 &&
		   bms_num_members(rel->live_parts) == rel->nparts &&
		   gi_track_advice && gi_enable_routing &&
		   gi_catalog_has(GI_VERSION_1_1) &&
		   root->simple_rte_array[rel->relid]->tablesample == NULL &&
		   !needs_system_column(root, rel);
}

/* Does the statement return or change just the rows that the scan finds? */
static bool
shows_rows(const PlannerInfo *root, const RelOptInfo *rel)
{
	const Query *query = root->parse;

	return root->parent_root == NULL && !query->hasAggs &&
		   query->groupClause == NIL && query->distinctClause == NIL &&
		   bms_equal(root->all_baserels, rel->relids);
}

/* GEQO makes its joins in memory that is gone before the plan is */
static void
leave_note(RangeTblEntry *rte, const char *lines, double rows,
		   double most_rows)
{
	gi_rte_note(rte) =
		lines != NULL ?
			MemoryContextStrdup(GetMemoryChunkContext(rte), lines) :
			NULL;
	gi_rte_note_rows(rte) = rows;
	gi_rte_note_limit(rte) = (Index) Min(most_rows, PG_UINT32_MAX);
}

/*
 * No index routes a scan that finds much of the table.  The estimates for
 * shards are often mere defaults, so the executor judges that where it can.
 */
void
gi_notice_scan(PlannerInfo *root, RelOptInfo *rel)
{
	Findings findings;
	List *sorted;
	const char *lines = NULL;
	double table_rows;
	double budget;
	ListCell *cell;

	if (!is_candidate(root, rel))
		return;
	findings = find_in_clauses(root, rel, rel->baserestrictinfo);
	if (findings.names_partition || (table_rows = rows_of_all(rel)) < 0)
		return;

	sorted = sorted_columns(root, rel);
	budget = gi_budget_for_rows(table_rows);
	if (rel->rows > budget && sorted == NIL && !shows_rows(root, rel))
		return;

	foreach (cell, findings.equated == NIL ? rel->baserestrictinfo : NIL)
		if (lines == NULL && restriction_is_or_clause(lfirst(cell)) &&
			may_use(rel, lfirst(cell)))
			lines = encode_arms(
				root, rel,
				(BoolExpr *) lfirst_node(RestrictInfo, cell)->clause);
	if (lines == NULL)
		lines = encode_key(&findings, sorted);
	leave_note(root->simple_rte_array[rel->relid], lines,
			   sorted != NIL ? 0 : rel->rows,
			   shows_rows(root, rel) ? budget : PG_UINT32_MAX);
}

/*
 * A join's key is the better one if the other side has fewer rows than the
 * table's own conditions leave, and than any other join has had.
 */
void
gi_notice_join(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
			   RelOptInfo *inner, JoinType type, JoinPathExtraData *extra)
{
	RangeTblEntry *rte;
	Findings findings;
	double table_rows;
	double budget;
	const char *line;

	if (inner->part_scheme == NULL || outer->rows >= inner->rows ||
		!(type == JOIN_INNER || type == JOIN_LEFT || type == JOIN_SEMI ||
		  type == JOIN_ANTI || type == JOIN_UNIQUE_OUTER) ||
		!is_candidate(root, inner))
		return;
	rte = root->simple_rte_array[inner->relid];
	table_rows = rows_of_all(inner);
	budget = gi_budget_for_rows(table_rows);
	if (table_rows < 0 || outer->rows > budget ||
		(gi_rte_note(rte) != NULL && outer->rows >= gi_rte_note_rows(rte)))
		return;

	/* Unless the table has been analyzed, the join's estimate is a guess */
	if (join->rows > budget && gi_recorded_rows(rte->relid) > 0)
		return;

	findings = find_in_clauses(root, inner, extra->restrictlist);
	if (findings.equated != NIL && !findings.names_partition &&
		(line = encode_key(&findings, NIL)) != NULL)
		leave_note(rte, line, outer->rows, budget);
}
