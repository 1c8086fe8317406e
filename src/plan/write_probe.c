/*
 * write_probe.c
 *	  From a statement's conditions to the partitions that may hold its rows.
 *
 * The entries only choose partitions.  Each of those then runs the whole
 * statement, so it does not matter what its entries say beyond that.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/partition.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

#include "plan/write.h"
#include "plan/match.h"

/* Reading this many entries takes about as long as asking a shard in vain */
#define ENTRIES_PER_PARTITION 1000

/* Where a relation is, seen from a node of the join tree */
typedef enum Placement
{
	ELSEWHERE,
	FILTERED, /* conditions from here upwards remove its rows */
	NULLABLE  /* they do not, as it is inside an outer join */
} Placement;

typedef struct Candidate
{
	GiIndex *index;
	GiMatch *match;
	int rank; /* higher if it is likely to name fewer partitions */
} Candidate;

static Placement collect_quals(Node *node, int varno, List **quals);

static Placement
collect_join_quals(JoinExpr *join, int varno, List **quals)
{
	Placement left = collect_quals(join->larg, varno, quals);
	Placement right = collect_quals(join->rarg, varno, quals);
	Placement either = left != ELSEWHERE ? left : right;

	switch (join->jointype)
	{
		case JOIN_INNER:
		case JOIN_SEMI:
			if (either == FILTERED)
				*quals = list_concat(*quals, (List *) join->quals);
			return either;
		case JOIN_LEFT:
		case JOIN_ANTI:
			if (right == FILTERED)
				*quals = list_concat(*quals, (List *) join->quals);
			return right == ELSEWHERE ? left : NULLABLE;
		default:
			return either == ELSEWHERE ? ELSEWHERE : NULLABLE;
	}
}

/* The planner has already simplified the quals, and made lists of them */
static Placement
collect_quals(Node *node, int varno, List **quals)
{
	ListCell *cell;

	check_stack_depth();
	if (IsA(node, RangeTblRef))
		return ((RangeTblRef *) node)->rtindex == varno ? FILTERED : ELSEWHERE;
	if (IsA(node, JoinExpr))
		return collect_join_quals((JoinExpr *) node, varno, quals);

	foreach (cell, castNode(FromExpr, node)->fromlist)
	{
		Placement placement = collect_quals(lfirst(cell), varno, quals);

		if (placement == FILTERED)
			*quals = list_concat(*quals, (List *) ((FromExpr *) node)->quals);
		if (placement != ELSEWHERE)
			return placement;
	}
	return ELSEWHERE;
}

/* Does it use anything that only a running plan can supply? */
static bool
needs_plan(Node *node, void *varno)
{
	if (node == NULL)
		return false;

	switch (nodeTag(node))
	{
		case T_Var:
			return ((Var *) node)->varno != *(int *) varno;
		case T_Param:
			return ((Param *) node)->paramkind != PARAM_EXTERN;
		case T_PlaceHolderVar:
		case T_SubPlan:
		case T_AlternativeSubPlan:
			return true;
		default:
			return expression_tree_walker(node, needs_plan, varno);
	}
}

List *
gi_early_conditions(PlannerInfo *root, const RelOptInfo *rel)
{
	List *barriers = root->simple_rte_array[rel->relid]->securityQuals;
	int varno = (int) rel->relid;
	List *quals = NIL;
	List *conditions = NIL;
	ListCell *cell;

	collect_quals((Node *) root->parse->jointree, varno, &quals);
	foreach (cell, barriers)
		quals = list_concat(quals, lfirst(cell));

	/* Conditions get to see the entries of rows that a policy hides */
	foreach (cell, quals)
		if (!needs_plan(lfirst(cell), &varno) &&
			(barriers == NIL || !contain_leaked_vars(lfirst(cell))))
			conditions = lappend(conditions, lfirst(cell));
	return conditions;
}

static int
rank_match(const GiIndex *index, const GiMatch *match)
{
	if (index->unique && match->npinned >= index->nkeys)
		return INT_MAX;
	return 2 * Min(match->npinned, index->nkeys) + (index->unique ? 1 : 0);
}

static int
compare_candidates(const ListCell *a, const ListCell *b)
{
	const Candidate *first = lfirst(a);
	const Candidate *second = lfirst(b);

	if (first->rank != second->rank)
		return first->rank > second->rank ? -1 : 1;
	return first->index->oid < second->index->oid ? -1 : 1;
}

/* The indexes whose first column the conditions narrow, best first */
static List *
find_candidates(const GiTable *table, int varno, List *conditions)
{
	List *candidates = NIL;
	ListCell *cell;

	foreach (cell, table->indexes)
	{
		GiIndex *index = lfirst(cell);
		GiMatch *match;
		Candidate *candidate;

		if (!gi_route_usable(index, true))
			continue;
		match = gi_match(index, varno, conditions);
		if (match == NULL || !match->bounded)
			continue;

		candidate = palloc(sizeof(Candidate));
		*candidate = (Candidate){index, match, rank_match(index, match)};
		candidates = lappend(candidates, candidate);
	}
	list_sort(candidates, compare_candidates);
	return candidates;
}

/* Returns false if the values are outside a partial index */
static bool
evaluate_ranges(const Candidate *candidate, ParamListInfo params,
				List **ranges)
{
	ExprContext *econtext = CreateStandaloneExprContext();
	List *values = copyObject(candidate->match->values);
	ListCell *cell;

	econtext->ecxt_param_list_info = params;
	fix_opfuncids((Node *) values);
	foreach (cell, values)
		lfirst(cell) = ExecInitExprWithParams(lfirst(cell), params);
	return gi_match_ranges(candidate->index, candidate->match->program, values,
						   econtext, ranges);
}

/* Set asked[] for the trusted partitions that have entries in the ranges */
static void
read_entries(GiRoute *route, List *ranges, bool *asked)
{
	GiIndex *index = route->index;
	int undecided = index->table->npartitions - route->ndistrusted;
	int64 budget = (int64) undecided * ENTRIES_PER_PARTITION;
	GiCursor *cursor;
	GiEntry *entry;

	if (undecided == 0)
		return;
	cursor = gi_cursor_open(index, ranges, ForwardScanDirection,
							route->snapshot, 0);
	if (cursor == NULL)
	{
		gi_route_abandon(route);
		return;
	}

	while (undecided > 0 && (entry = gi_cursor_next(cursor)) != NULL)
	{
		const GiMember *member = gi_member_get(index, entry->member);
		int position;

		CHECK_FOR_INTERRUPTS();
		if (--budget < 0)
		{
			memset(asked, true, index->table->npartitions * sizeof(bool));
			break;
		}
		if (member == NULL)
			continue;
		position = member->partition->position;
		if (!asked[position] && route->distrust[position] == GI_TRUSTED)
		{
			asked[position] = true;
			undecided--;
		}
	}
	gi_cursor_close(cursor);

	/* An index server shows entries that are newer than the verdict */
	if (gi_store_commits_apart(index))
		gi_route_recheck(route);
}

/* The partitions that may not let the role test what the index would */
static Bitmapset *
find_denied(const GiIndex *index, const RelOptInfo *rel, List *conditions)
{
	Bitmapset *used = NULL;
	Bitmapset *attnums = NULL;
	int attnum = -1;

	pull_varattnos((Node *) conditions, rel->relid, &used);
	while ((attnum = bms_next_member(index->attnums, attnum)) >= 0)
		if (bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, used))
			attnums = bms_add_member(attnums, attnum);
	return gi_route_denied(
		index, OidIsValid(rel->userid) ? rel->userid : GetUserId(), attnums);
}

static void
choose_partitions(const GiPlanning *planning, GiTableProbe *probe,
				  GiIndex *index, List *ranges, const Bitmapset *denied)
{
	const GiTable *table = index->table;
	bool *asked = palloc0(table->npartitions * sizeof(bool));
	GiRoute *route =
		gi_route_begin(index, ranges, planning->execution->snapshot);

	read_entries(route, ranges, asked);

	for (int i = 0; i < table->npartitions; i++)
	{
		const GiPartition *partition = &table->partitions[i];

		/* WHERE CURRENT OF looks for each local partition in the cursor */
		if (planning->cursor && !partition->is_foreign)
			asked[i] = true;

		if (route->distrust[i] != GI_TRUSTED || bms_is_member(i, denied))
			probe->distrust =
				lappend(probe->distrust,
						psprintf("%s (%s)", partition->name,
								 bms_is_member(i, denied) ?
									 GI_DENIED :
									 gi_distrust_name(route->distrust[i])));
		else if (!asked[i])
			continue;

		probe->nasked++;
		probe->relids = lappend_oid(probe->relids, partition->relid);
		if (list_length(table->parents) > 1)
			probe->relids = list_concat(
				probe->relids, get_partition_ancestors(partition->relid));
	}
	list_sort(probe->relids, list_oid_cmp);
	gi_route_end(route, probe->nasked);
}

GiTableProbe *
gi_probe_table(const GiPlanning *planning, GiTable *table,
			   const RelOptInfo *rel, List *conditions)
{
	const QueryDesc *execution =
		planning->generic ? NULL : planning->execution;
	ListCell *cell;

	foreach (cell, find_candidates(table, (int) rel->relid, conditions))
	{
		Candidate *candidate = lfirst(cell);
		List *ranges = NIL;
		GiTableProbe *probe;

		if (execution != NULL &&
			!evaluate_ranges(candidate, execution->params, &ranges))
			continue;

		probe = palloc0(sizeof(GiTableProbe));
		probe->index_name = pstrdup(candidate->index->name);
		probe->npartitions = table->npartitions;
		probe->concealed =
			planning->explained && !gi_route_may_be_shown(table);
		if (ranges != NIL && !probe->concealed)
			choose_partitions(planning, probe, candidate->index, ranges,
							  find_denied(candidate->index, rel, conditions));
		return probe;
	}
	return NULL;
}
