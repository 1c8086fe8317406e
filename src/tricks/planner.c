/*
 * planner.c
 *	  Tricks on the planner and its plans.  tricks.h says what each relies on.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "partitioning/partbounds.h"

#include "tricks/tricks.h"

struct GiDisguise
{
	RelOptInfo *rel;
	PartitionScheme scheme; /* the true ones */
	PartitionBoundInfo bounds;
};

/* Its address, in rel->fdw_private, marks a table with hidden partitions */
static char hidden_mark;

void
gi_rel_hide(RelOptInfo *rel)
{
	Assert(rel->part_rels == NULL && rel->fdw_private == NULL);
	rel->nparts = 0;
	rel->fdw_private = &hidden_mark;
}

bool
gi_rel_was_hidden(const RelOptInfo *rel)
{
	return rel->fdw_private == &hidden_mark;
}

bool
gi_rel_is_hidden(RelOptInfo *rel)
{
	if (!gi_rel_was_hidden(rel))
		return false;
	if (!bms_is_empty(rel->live_parts) || !IS_DUMMY_REL(rel))
		elog(ERROR, "planner has found partitions that were hidden");
	return true;
}

GiDisguise *
gi_rel_disguise(RelOptInfo *rel, const Bitmapset *wanted)
{
	PartitionBoundInfo bounds = palloc0(sizeof(PartitionBoundInfoData));
	GiDisguise *disguise = palloc(sizeof(GiDisguise));

	Assert(rel->part_rels == NULL && rel->part_scheme->partnatts > 0);
	*disguise = (GiDisguise){rel, rel->part_scheme, rel->boundinfo};

	bounds->strategy = PARTITION_STRATEGY_RANGE;
	bounds->null_index = bounds->default_index = -1;
	bounds->indexes = palloc((bms_num_members(wanted) + 1) * sizeof(int));
	for (int i = -1; (i = bms_next_member(wanted, i)) >= 0;)
		bounds->indexes[bounds->ndatums++] = i;
	bounds->indexes[bounds->ndatums] = -1;
	bounds->nindexes = bounds->ndatums + 1;

	rel->boundinfo = bounds;
	rel->part_scheme = palloc0(sizeof(PartitionSchemeData));
	rel->part_scheme->strategy = PARTITION_STRATEGY_RANGE;
	return disguise;
}

void
gi_rel_unmask(const GiDisguise *disguise)
{
	RelOptInfo *rel = disguise->rel;

	if (rel->part_scheme != disguise->scheme &&
		bms_num_members(rel->live_parts) < rel->boundinfo->ndatums)
		elog(ERROR, "planner has pruned partitions that were wanted");
	rel->part_scheme = disguise->scheme;
	rel->boundinfo = disguise->bounds;
}

static Node *
stand_in_create_state(CustomScan *plan)
{
	elog(ERROR, "a statement routed by a global index was not planned");
}

static const CustomScanMethods stand_in_methods = {
	.CustomName = "Global Index Stand-in",
	.CreateCustomScanState = stand_in_create_state,
};

Plan *
gi_stand_in(const Plan *plan, List *contents)
{
	CustomScan *stand_in = makeNode(CustomScan);

	stand_in->methods = &stand_in_methods;
	stand_in->custom_private = contents;
	stand_in->scan.plan.targetlist = plan->targetlist;
	return &stand_in->scan.plan;
}

List *
gi_stand_in_contents(const Plan *plan)
{
	const CustomScan *scan = (const CustomScan *) plan;

	if (IsA(plan, CustomScan) && scan->methods == &stand_in_methods)
		return scan->custom_private;
	return NIL;
}

Node *
gi_node_state(Size size, const CustomExecMethods *methods)
{
	CustomScanState *state =
		(CustomScanState *) newNode(size, T_CustomScanState);

	state->methods = methods;
	return (Node *) state;
}

void
gi_plan_pass_on(Plan *plan, const Plan *source)
{
	ListCell *cell;

	plan->startup_cost = source->startup_cost;
	plan->total_cost = source->total_cost;
	plan->plan_rows = source->plan_rows;
	plan->plan_width = source->plan_width;
	plan->extParam = source->extParam;
	plan->allParam = source->allParam;

	/* The executor insists on seeing the null constant of a dropped column */
	foreach (cell, source->targetlist)
	{
		TargetEntry *column = flatCopyTargetEntry(lfirst(cell));

		if (!IsA(column->expr, Const))
			column->expr = (Expr *) makeVarFromTargetEntry(OUTER_VAR, column);
		plan->targetlist = lappend(plan->targetlist, column);
	}
}
