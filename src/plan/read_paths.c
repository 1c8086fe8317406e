/*
 * read_paths.c
 *	  The ways in which an index can serve a scan: by which conditions, with
 *	  values from which joins, and in which order.
 */
#include "postgres.h"

#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"

#include "plan/read.h"

/* Each further set of outer relations could double the number of paths */
#define MAX_PARAMETERIZATIONS 16

typedef struct KeyColumn
{
	const GiIndex *index;
	int column;
} KeyColumn;

/* Does reading the column in this direction give the path key's order? */
static bool
gives_order(const RelOptInfo *rel, const GiColumn *column,
			const PathKey *pathkey, bool backward)
{
	EquivalenceClass *class = pathkey->pk_eclass;

	/* Rows of partitions that are asked directly merge in their type's order */
	return !column->named_class && pathkey->pk_opfamily == column->opfamily &&
		   class->ec_collation == column->collation &&
		   !class->ec_has_volatile &&
		   gi_pathkey_descends(pathkey) == (column->descending != backward) &&
		   pathkey->pk_nulls_first == (column->nulls_first != backward) &&
		   find_ec_member_matching_expr(
			   class, (Expr *) gi_index_expr(column->expr, rel->relid),
			   rel->relids) != NULL;
}

/* The columns that give a prefix of the order that the query asks for */
static List *
ordering_columns(PlannerInfo *root, const RelOptInfo *rel,
				 const GiAccess *access, bool backward)
{
	const GiIndex *index = access->index;
	List *columns = NIL;

	for (int i = 0; i < index->ncolumns &&
					list_length(columns) < list_length(root->query_pathkeys);
		 i++)
	{
		PathKey *next = list_nth(root->query_pathkeys, list_length(columns));
		bool repeated = false;

		if (!gi_column_is_ordered(index, i))
			continue;
		if (gives_order(rel, &index->columns[i], next, backward))
		{
			columns = lappend_int(columns, i);
			continue;
		}

		/* The row key may have a column that the key has already */
		for (int j = 0; j < i && j < index->nkeys; j++)
			repeated |=
				equal(index->columns[j].expr, index->columns[i].expr) &&
				index->columns[j].collation == index->columns[i].collation;
		if (!repeated && !bms_is_member(i, access->match->pinned))
			break;
	}
	return columns;
}

static bool
is_plain_value(Node *expr)
{
	return !contain_subplans(expr) && !contain_volatile_functions(expr);
}

/*
 * Can rows from shards be returned in order before all have been fetched?  Not
 * if one may turn out to have another key than its entry, for its place could
 * have been passed by then.  That takes a change that is not applied yet, or
 * one that this transaction makes while the scan is open.
 */
static bool
may_return_early(const PlannerInfo *root, const GiAccess *access)
{
	const GiIndex *index = access->index;

	if (access->pathkeys == NIL || access->covering ||
		index->table->nforeign == 0)
		return true;
	return !index->async && index->refuse_direct_writes &&
		   !gi_planner_may_write_between(root);
}

static GiLimitKind
limit_kind(PlannerInfo *root, const RelOptInfo *rel, const GiAccess *access)
{
	Query *query = root->parse;

	if ((query->limitCount == NULL && query->limitOffset == NULL &&
		 root->tuple_fraction < 1) ||
		(query->hasAggs && query->groupClause == NIL) ||
		(root->query_pathkeys != NIL && access->pathkeys == NIL))
		return GI_LIMIT_NONE;

	if ((query->limitCount != NULL || query->limitOffset != NULL) &&
		query->limitOption != LIMIT_OPTION_WITH_TIES &&
		bms_equal(root->all_baserels, rel->relids) && !query->hasAggs &&
		query->groupClause == NIL && query->groupingSets == NIL &&
		query->distinctClause == NIL && !root->hasHavingQual &&
		!query->hasWindowFuncs && !query->hasTargetSRFs &&
		query->rowMarks == NIL &&
		pathkeys_contained_in(root->query_pathkeys, access->pathkeys) &&
		is_plain_value(query->limitCount) &&
		is_plain_value(query->limitOffset))
		return GI_LIMIT_DIRECTLY;

	return (query->limitCount != NULL || root->tuple_fraction >= 1) &&
				   may_return_early(root, access) ?
			   GI_LIMIT_LIKELY :
			   GI_LIMIT_NONE;
}

List *
gi_scan_clauses(const RelOptInfo *rel, const ParamPathInfo *parameters)
{
	return parameters == NULL ? rel->baserestrictinfo :
								list_concat_copy(rel->baserestrictinfo,
												 parameters->ppi_clauses);
}

GiAccess *
gi_make_access(PlannerInfo *root, RelOptInfo *rel, GiIndex *index,
			   ParamPathInfo *parameters, List *clauses, List *more)
{
	GiAccess *access = palloc0(sizeof(GiAccess));
	List *early = NIL;
	ListCell *cell;

	access->index = index;
	access->parameters = parameters;
	access->clauses = clauses;

	foreach (cell, list_concat_copy(clauses, more))
	{
		RestrictInfo *clause = lfirst(cell);

		if (!clause->pseudoconstant &&
			restriction_is_securely_promotable(clause, rel))
			early = lappend(early, clause->clause);
	}

	access->match = gi_match(index, (int) rel->relid, early);
	if (access->match == NULL)
		return NULL;
	access->covering = gi_access_covers(root, rel, access);
	return access;
}

static GiAccess *
make_access(PlannerInfo *root, RelOptInfo *rel, GiIndex *index, Relids outer)
{
	ParamPathInfo *parameters = get_baserel_parampathinfo(root, rel, outer);

	return gi_make_access(root, rel, index, parameters,
						  gi_scan_clauses(rel, parameters), NIL);
}

/* The same access in the query's order, or NULL */
static GiAccess *
make_ordered(PlannerInfo *root, const RelOptInfo *rel, const GiAccess *access)
{
	List *forward = ordering_columns(root, rel, access, false);
	List *backward = ordering_columns(root, rel, access, true);
	GiAccess *ordered;

	if (forward == NIL && backward == NIL)
		return NULL;

	ordered = palloc(sizeof(GiAccess));
	*ordered = *access;
	ordered->backward = list_length(backward) > list_length(forward);
	ordered->order = ordered->backward ? backward : forward;
	ordered->pathkeys = list_truncate(list_copy(root->query_pathkeys),
									  list_length(ordered->order));
	ordered->covering = gi_access_covers(root, rel, ordered);
	return ordered;
}

static bool
is_key_member(PlannerInfo *root, RelOptInfo *rel, EquivalenceClass *class,
			  EquivalenceMember *member, void *arg)
{
	const KeyColumn *key = arg;
	Node *integer = gi_widened_integer((Node *) member->em_expr);

	if (integer != NULL &&
		gi_match_column(key->index, key->column, (int) rel->relid, integer))
		return true;
	return list_member_oid(class->ec_opfamilies,
						   key->index->columns[key->column].opfamily) &&
		   gi_match_column(key->index, key->column, (int) rel->relid,
						   (Node *) member->em_expr);
}

static List *
join_clauses(PlannerInfo *root, RelOptInfo *rel, const GiIndex *index)
{
	List *clauses = NIL;
	ListCell *cell;

	for (int i = 0; i < index->nkeys && rel->has_eclass_joins; i++)
	{
		KeyColumn key = {index, i};

		clauses = list_concat(clauses, generate_implied_equalities_for_column(
										   root, rel, is_key_member, &key,
										   rel->lateral_referencers));
	}
	foreach (cell, rel->joininfo)
		if (join_clause_is_movable_to(lfirst(cell), rel))
			clauses = lappend(clauses, lfirst(cell));
	return clauses;
}

static List *
add_outer_set(List *sets, Relids relids)
{
	ListCell *cell;

	foreach (cell, sets)
		if (bms_equal(lfirst(cell), relids))
			return sets;
	return list_length(sets) < MAX_PARAMETERIZATIONS ? lappend(sets, relids) :
													   sets;
}

/* The sets of other relations whose values could narrow the index */
static List *
outer_sets(PlannerInfo *root, RelOptInfo *rel, const GiIndex *index)
{
	Bitmapset *key_columns = NULL;
	List *sets = NIL;
	ListCell *cell;

	if (rel->joininfo == NIL && !rel->has_eclass_joins)
		return NIL;
	for (int i = 0; i < index->nkeys; i++)
		pull_varattnos(index->columns[i].expr, 1, &key_columns);

	foreach (cell, join_clauses(root, rel, index))
	{
		RestrictInfo *clause = lfirst(cell);
		Bitmapset *columns = NULL;
		Relids outer = bms_union(clause->clause_relids, rel->lateral_relids);
		int nsets = list_length(sets);

		outer = bms_del_member(outer, (int) rel->relid);
		pull_varattnos((Node *) clause->clause, rel->relid, &columns);
		if (!bms_overlap(columns, key_columns) ||
			bms_equal(outer, rel->lateral_relids))
			continue;

		sets = add_outer_set(sets, outer);
		for (int i = 0; i < nsets; i++)
			sets = add_outer_set(sets, bms_union(list_nth(sets, i), outer));
	}
	return sets;
}

List *
gi_find_accesses(PlannerInfo *root, RelOptInfo *rel, GiIndex *index)
{
	GiAccess *plain = make_access(root, rel, index, rel->lateral_relids);
	List *accesses = NIL;
	ListCell *cell;

	if (plain != NULL)
	{
		GiAccess *ordered = root->query_pathkeys != NIL ?
								make_ordered(root, rel, plain) :
								NULL;

		if (plain->match->bounded || index->predicate != NIL)
			accesses = lappend(accesses, plain);
		if (ordered != NULL)
			accesses = lappend(accesses, ordered);
	}
	foreach (cell, accesses)
	{
		GiAccess *access = lfirst(cell);

		access->limit = limit_kind(root, rel, access);
	}

	foreach (cell, outer_sets(root, rel, index))
	{
		GiAccess *joined = make_access(root, rel, index, lfirst(cell));

		if (joined != NULL && joined->match->bounded &&
			(plain == NULL || list_length(joined->match->clauses) >
								  list_length(plain->match->clauses)))
			accesses = lappend(accesses, joined);
	}
	return accesses;
}
