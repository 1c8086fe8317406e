/*
 * write_narrow.c
 *	  Making the planner open only the partitions that a probe names.
 *
 * The planner locks and plans the partitions that survive pruning, and has no
 * hook for that.  A condition on the partition key cannot stand in for one: no
 * value is known for a hash partition, and a row whose shard key was updated
 * stays on its old shard.
 * So the table is disguised until its first partition has been opened.
 */
#include "postgres.h"

#include "access/table.h"
#include "optimizer/appendinfo.h"
#include "optimizer/cost.h"
#include "optimizer/prep.h"
#include "partitioning/partdesc.h"
#include "partitioning/partprune.h"
#include "utils/builtins.h"

#include "plan/write.h"

/* The indexed table, or a partitioned table below it */
typedef struct Level
{
	PlannerInfo *root;
	RelOptInfo *rel;
	List *conditions; /* in terms of this relation */
	const GiTableProbe *probe;
	GiDisguise *disguise;
} Level;

static PartitionDesc
partitions_of(PlannerInfo *root, const RelOptInfo *rel)
{
	Relation relation =
		table_open(root->simple_rte_array[rel->relid]->relid, NoLock);
	PartitionDesc desc =
		PartitionDirectoryLookup(root->glob->partition_directory, relation);

	table_close(relation, NoLock);
	return desc;
}

/* Prune by the partition key, before the planner has sorted out the quals */
static Bitmapset *
prune_early(RelOptInfo *rel, List *conditions)
{
	List *restrictions = rel->baserestrictinfo;
	Bitmapset *survivors;

	rel->baserestrictinfo = conditions;
	survivors = prune_append_rel_partitions(rel);
	rel->baserestrictinfo = restrictions;
	return survivors;
}

static bool
is_wanted(const GiTableProbe *probe, Oid relid)
{
	return probe->relids != NIL && bsearch(&relid, list_head(probe->relids),
										   list_length(probe->relids),
										   sizeof(ListCell), oid_cmp) != NULL;
}

static void
disguise(GiPlanning *planning, PlannerInfo *root, RelOptInfo *rel,
		 List *conditions, const GiTableProbe *probe,
		 const Bitmapset *survivors)
{
	PartitionDesc desc = partitions_of(root, rel);
	Level *level = palloc(sizeof(Level));
	Bitmapset *wanted = NULL;

	for (int i = -1; (i = bms_next_member(survivors, i)) >= 0;)
		if (is_wanted(probe, desc->oids[i]))
			wanted = bms_add_member(wanted, i);
	*level =
		(Level){root, rel, conditions, probe, gi_rel_disguise(rel, wanted)};
	planning->levels = lappend(planning->levels, level);
}

static void
narrow_table(GiPlanning *planning, PlannerInfo *root, RelOptInfo *rel)
{
	Oid relid = root->simple_rte_array[rel->relid]->relid;
	GiTable *table = gi_table_of(relid);
	List *conditions;
	Bitmapset *survivors;
	GiTableProbe *probe;
	int only;

	if (table == NULL || table->relid != relid)
		return;

	/* Where the shard key leaves one partition, no index can do better */
	conditions = gi_early_conditions(root, rel);
	survivors = prune_early(rel, conditions);
	if (bms_is_empty(survivors) ||
		(bms_get_singleton_member(survivors, &only) &&
		 partitions_of(root, rel)->is_leaf[only]))
		return;

	probe = gi_probe_table(planning, table, rel, conditions);
	if (probe == NULL)
		return;
	planning->probes = lappend(planning->probes, probe);
	if (!planning->generic && !probe->concealed)
		disguise(planning, root, rel, conditions, probe, survivors);
}

static void
narrow_partition(GiPlanning *planning, PlannerInfo *root, RelOptInfo *rel)
{
	AppendRelInfo *link = root->append_rel_array[rel->relid];
	Level *parent = NULL;
	List *conditions;
	ListCell *cell;

	foreach (cell, planning->levels)
	{
		Level *level = lfirst(cell);

		if (level->root == root && level->rel->relid == link->parent_relid)
			parent = level;
	}
	if (parent == NULL)
		return;

	/* The parent has been pruned, and all that follows needs the truth */
	gi_rel_unmask(parent->disguise);

	if (rel->part_scheme == NULL)
		return;
	conditions = (List *) adjust_appendrel_attrs(
		root, (Node *) parent->conditions, 1, &link);
	disguise(planning, root, rel, conditions, parent->probe,
			 prune_early(rel, conditions));
}

/* Will its rows be changed or locked?  Routed scans see to all other uses. */
static bool
is_marked(PlannerInfo *root, const RelOptInfo *rel)
{
	if ((int) rel->relid == root->parse->resultRelation)
		return root->parse->commandType != CMD_MERGE;
	return get_plan_rowmark(root->rowMarks, rel->relid) != NULL;
}

void
gi_narrow(GiPlanning *planning, PlannerInfo *root, RelOptInfo *rel)
{
	/* The planner hook of routed scans may start over */
	if (planning->glob != root->glob)
	{
		planning->glob = root->glob;
		planning->probes = planning->levels = NIL;
	}

	if (rel->reloptkind == RELOPT_OTHER_MEMBER_REL)
		narrow_partition(planning, root, rel);
	else if (rel->part_scheme != NULL && enable_partition_pruning &&
			 root->simple_rte_array[rel->relid]->inh && is_marked(root, rel))
		narrow_table(planning, root, rel);
}
