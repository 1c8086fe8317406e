/*
 * read_cost.c
 *	  How many entries a scan will read, and what that costs.
 *
 * Autovacuum never analyzes a partitioned table, but it does analyze the entry
 * tables, and their statistics cover expressions and predicates as well.  So
 * conditions are restated on an entry table and estimated there.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_class.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "utils/array.h"
#include "utils/syscache.h"

#include "plan/read.h"

/*
 * Asking a shard costs what postgres_fdw charges by default.  A routed scan
 * needs fewer round trips, and fewer still when it is repeated in a join.  A
 * batch has to win even for one outer row, as there may turn out to be more.
 */
#define SHARD_COST 100.0
#define ROUTED_SHARD_COST 40.0
#define REPEATED_SHARD_COST 20.0
#define BATCHED_SHARD_COST 18.0
#define LOCAL_PARTITION_COST 10.0

/* In units of cpu_tuple_cost: beginning to read, and finding a key's entries */
#define EXECUTION_COST 50
#define DESCENT_COST 50

/* Without statistics, assume few entries: the executor notices if it is not */
#define DEFAULT_ENTRIES 10

/*
 * Core estimates a constant list value by value, and keeps a hundred bytes or
 * more for each, every time.  It takes an unknown one for ten values.
 */
#define LONG_LIST 10000
#define UNKNOWN_LIST 10

/* Estimates look at this many of the index partitions */
#define MAX_SAMPLED 16

typedef struct Restating
{
	PlannerInfo *root;
	const GiIndex *index;
	Index varno;
	bool on_entries; /* or on the table itself */
	Node *long_list; /* a condition to restate without its values, or NULL */
} Restating;

static bool
has_statistics(Oid relid, AttrNumber attnum, bool inherited)
{
	return SearchSysCacheExists3(STATRELATTINH, ObjectIdGetDatum(relid),
								 Int16GetDatum(attnum),
								 BoolGetDatum(inherited));
}

static Node *
unknown_value(Node *expr)
{
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXEC;
	param->paramtype = exprType(expr);
	param->paramtypmod = -1;
	param->paramcollid = exprCollation(expr);
	return (Node *) param;
}

int
gi_long_list(const Node *clause)
{
	const Const *values;
	ArrayType *array;
	int length;

	if (clause == NULL || !IsA(clause, ScalarArrayOpExpr))
		return 0;
	values = lsecond(((const ScalarArrayOpExpr *) clause)->args);
	if (!IsA(values, Const) || values->constisnull)
		return 0;
	array = DatumGetArrayTypeP(values->constvalue);
	length = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	return length >= LONG_LIST ? length : 0;
}

/* Rewrite a condition for a query whose only relation has the statistics */
static Node *
restate(Node *node, void *context)
{
	const Restating *restating = context;
	const GiIndex *index = restating->index;

	if (node == NULL)
		return NULL;

	for (int i = 0; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];

		if (!gi_match_column(index, i, (int) restating->varno, node))
			continue;
		if (!restating->on_entries)
			return copyObject(column->expr);
		return (Node *) makeVar(1, (AttrNumber) (i + 1), column->type, -1,
								column->collation, 0);
	}

	if (IsA(node, Var) || IsA(node, PlaceHolderVar) || IsA(node, SubPlan) ||
		IsA(node, AlternativeSubPlan))
		return unknown_value(node);
	if (node == restating->long_list)
	{
		ScalarArrayOpExpr *op = (ScalarArrayOpExpr *) expression_tree_mutator(
			node, restate, context);

		lsecond(op->args) = unknown_value(lsecond(op->args));
		return (Node *) op;
	}
	return expression_tree_mutator(node, restate, context);
}

/* The number of rows of a relation that satisfy the matched conditions */
static double
estimate_on(Oid relid, double rows, Restating *restating, List *clauses)
{
	RangeTblEntry rte = {.type = T_RangeTblEntry,
						 .rtekind = RTE_RELATION,
						 .relid = relid,
						 .inh = !restating->on_entries};
	RelOptInfo rel = {.type = T_RelOptInfo,
					  .reloptkind = RELOPT_BASEREL,
					  .rtekind = RTE_RELATION,
					  .relid = 1,
					  .relids = bms_make_singleton(1),
					  .tuples = rows,
					  .rows = rows};
	RangeTblEntry *rtes[2] = {NULL, &rte};
	RelOptInfo *rels[2] = {NULL, &rel};
	Query query = {.type = T_Query, .rtable = list_make1(&rte)};
	PlannerInfo root = {.type = T_PlannerInfo,
						.parse = &query,
						.glob = restating->root->glob,
						.planner_cxt = CurrentMemoryContext,
						.simple_rel_array = rels,
						.simple_rte_array = rtes,
						.simple_rel_array_size = 2,
						.all_baserels = rel.relids};
	Selectivity selectivity;

	rte.relkind =
		restating->on_entries ? RELKIND_RELATION : RELKIND_PARTITIONED_TABLE;

	/* Statistics go only to the operators that the role could use on them */
	gi_scan_as(&query, &rte, InvalidOid);
	selectivity = clauselist_selectivity(&root, clauses, 1, JOIN_INNER, NULL);
	if (restating->long_list != NULL)
		selectivity *=
			(double) gi_long_list(restating->long_list) / UNKNOWN_LIST;
	return rows * Min(selectivity, 1);
}

/* From the entry tables' statistics; negative if they have none */
static double
estimate_on_entries(Restating *restating, const GiMatch *match)
{
	const GiIndex *index = restating->index;
	List *clauses = (List *) restate((Node *) match->clauses, restating);
	double sum = 0;
	double most = 0;
	int nsampled = 0;

	for (int i = 0; i < Min(index->nindex_partitions, MAX_SAMPLED); i++)
	{
		Oid relid = gi_store_relid(index, i);
		double entries;

		if (!OidIsValid(relid) || !has_statistics(relid, 1, false))
			continue;
		entries =
			estimate_on(relid, gi_entry_table_rows(relid), restating, clauses);
		sum += entries;
		most = Max(most, entries);
		nsampled++;
	}
	if (nsampled == 0)
		return -1;

	/* A key is in one index partition, and if it is common, that one knows */
	if (match->npinned >= Max(index->nhashed, 1))
		return most;
	return sum * index->nindex_partitions / nsampled;
}

static double
estimate_entries(PlannerInfo *root, const RelOptInfo *rel,
				 const GiIndex *index, const GiMatch *match, double table_rows,
				 bool *informed)
{
	Oid relid = index->table->relid;
	Restating restating = {root, index, rel->relid, true,
						   gi_long_list(match->list) > 0 ? match->list : NULL};
	double entries;
	List *clauses;

	/* Each key column has a value, so none is merely null */
	if (index->unique && match->npinned >= index->nkeys &&
		list_length(match->values) >= index->nkeys)
		return 1;

	entries = estimate_on_entries(&restating, match);
	if (entries >= 0)
		return entries;

	restating.on_entries = false;
	clauses = (List *) restate((Node *) match->clauses, &restating);
	entries = estimate_on(relid, table_rows, &restating,
						  list_concat(clauses, index->predicate));
	if (index->columns[0].attnum != 0 &&
		has_statistics(relid, index->columns[0].attnum, true))
		return entries;
	*informed = false;
	return match->bounded || index->predicate != NIL ?
			   Min(entries, DEFAULT_ENTRIES) :
			   entries;
}

/* The share of the entries in the ranges whose rows pass the other conditions */
static double
filter_selectivity(PlannerInfo *root, const RelOptInfo *rel,
				   const GiAccess *access)
{
	List *predicate =
		(List *) gi_index_expr(access->index->predicate, rel->relid);
	List *filters = NIL;
	ListCell *cell;

	foreach (cell, access->clauses)
	{
		Expr *clause = lfirst_node(RestrictInfo, cell)->clause;

		if (!list_member_ptr(access->match->clauses, clause) &&
			(predicate == NIL ||
			 !predicate_implied_by(list_make1(clause), predicate, false)))
			filters = lappend(filters, lfirst(cell));
	}
	return clauselist_selectivity(root, filters, (int) rel->relid, JOIN_INNER,
								  NULL);
}

/* Of contacting the partitions that so many entries are likely to name */
static Cost
contact_cost(const RelOptInfo *rel, const GiAccess *access, double entries)
{
	const GiTable *table = access->index->table;
	double share;

	if (access->covering || table->npartitions == 0)
		return 0;
	share = 1 - pow(1 - 1.0 / table->npartitions, entries);
	if (gi_names_partition(rel, table))
		share /= table->npartitions;
	if (access->kind == GI_SCAN_BATCHED)
		return share * table->nforeign * BATCHED_SHARD_COST;
	return share * table->nforeign *
		   (access->parameters ? REPEATED_SHARD_COST : ROUTED_SHARD_COST);
}

bool
gi_cost_access(PlannerInfo *root, const GiAccess *access, Path *path)
{
	const RelOptInfo *rel = path->parent;
	const GiTable *table = access->index->table;
	double table_rows = rel->nparts == 0 ? rel->tuples : gi_table_rows(table);
	double nkeys = Max(access->nkeys, 1);
	bool informed = true;
	double entries =
		nkeys *
		clamp_row_est(estimate_entries(root, rel, access->index, access->match,
									   table_rows, &informed));
	double followed =
		gi_names_partition(rel, table) ? 1.0 / table->npartitions : 1;
	Cost run = 0;
	Cost per_entry =
		GI_COST_ENTRY * cpu_tuple_cost + rel->baserestrictcost.per_tuple;
	Cost startup = rel->baserestrictcost.startup +
				   (EXECUTION_COST + nkeys * DESCENT_COST) * cpu_tuple_cost;

	path->rows =
		clamp_row_est(entries * filter_selectivity(root, rel, access));

	if (!access->covering)
		per_entry += followed * cpu_tuple_cost *
					 (GI_COST_FOLLOWED_POINTER +
					  GI_COST_TRANSFERRED_ROW * (double) table->nforeign /
						  Max(table->npartitions, 1));
	if (access->pathkeys != NIL)
		per_entry += cpu_operator_cost;
	if (gi_store_commits_apart(access->index))
		startup += access->kind == GI_SCAN_BATCHED ? BATCHED_SHARD_COST :
													 REPEATED_SHARD_COST;

	/* Of two indexes that do as well, prefer the one that is sure to be fresh */
	if (access->index->async || access->match->conditional)
		startup *= 1.1;

	/* Entries that fail a condition on a later column are read as well */
	if (list_length(access->match->seeking) <
		list_length(access->match->clauses))
	{
		GiMatch wider = *access->match;

		wider.clauses = wider.seeking;
		run = nkeys * GI_COST_ENTRY * cpu_tuple_cost *
			  estimate_entries(root, rel, access->index, &wider, table_rows,
							   &informed);
	}

	path->total_cost = startup + run + contact_cost(rel, access, entries) +
					   entries * per_entry +
					   path->rows * path->pathtarget->cost.per_tuple;

	/* Rows from shards are held back until there are enough of them */
	if (access->covering || table->nforeign == 0)
		path->startup_cost = startup;
	else if (access->limit == GI_LIMIT_NONE)
		path->startup_cost = path->total_cost;
	else
		path->startup_cost =
			startup +
			contact_cost(rel, access, Min(entries, gi_likely_rows(root)));
	return informed;
}

void
gi_cost_fan_out(const GiTable *table, Path *path)
{
	const RelOptInfo *rel = path->parent;
	int nlocal = table->npartitions - table->nforeign;
	double foreign_share =
		(double) table->nforeign / Max(table->npartitions, 1);

	path->rows = rel->rows;
	path->startup_cost = rel->baserestrictcost.startup +
						 table->nforeign * SHARD_COST +
						 nlocal * LOCAL_PARTITION_COST;
	path->total_cost =
		path->startup_cost +
		rel->tuples * (GI_COST_SCANNED_ROW * cpu_tuple_cost +
					   rel->baserestrictcost.per_tuple) +
		rel->rows * (foreign_share * GI_COST_TRANSFERRED_ROW * cpu_tuple_cost +
					 path->pathtarget->cost.per_tuple);
}
