/*
 * write_narrow.c
 *	  Making the planner open only the partitions that a lookup names.
 *
 * The planner locks and plans the partitions that survive pruning, and has no
 * hook for that.  A condition on the partition key cannot stand in for one: no
 * value is known for a hash partition, and a shard can hold rows that are
 * outside its bounds.  So the table is disguised until its first partition has
 * been opened.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partition.h"
#include "optimizer/appendinfo.h"
#include "optimizer/cost.h"
#include "optimizer/paramassign.h"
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
	List *relids;	  /* the wanted partitions and their ancestors, sorted */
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
is_wanted(List *relids, Oid relid)
{
	return relids != NIL &&
		   bsearch(&relid, list_head(relids), list_length(relids),
				   sizeof(ListCell), oid_cmp) != NULL;
}

static void
disguise(GiPlanning *planning, PlannerInfo *root, RelOptInfo *rel,
		 List *conditions, List *relids, const Bitmapset *survivors)
{
	PartitionDesc desc = partitions_of(root, rel);
	Level *level = palloc(sizeof(Level));
	Bitmapset *wanted = NULL;

	for (int i = -1; (i = bms_next_member(survivors, i)) >= 0;)
		if (is_wanted(relids, desc->oids[i]))
			wanted = bms_add_member(wanted, i);
	*level =
		(Level){root, rel, conditions, relids, gi_rel_disguise(rel, wanted)};
	planning->levels = lappend(planning->levels, level);
}

static List *
relations_to_open(const GiPlanning *planning, const GiTable *table,
				  const GiChoice *choice)
{
	List *relids = list_copy(choice->relids);

	/* WHERE CURRENT OF looks for each local partition in the cursor */
	for (int i = 0; planning->cursor && i < table->npartitions; i++)
		if (!table->partitions[i].is_foreign)
			relids = lappend_oid(relids, table->partitions[i].relid);

	for (int i = list_length(relids) - 1;
		 list_length(table->parents) > 1 && i >= 0; i--)
		relids = list_concat(relids,
							 get_partition_ancestors(list_nth_oid(relids, i)));
	list_sort(relids, list_oid_cmp);
	return relids;
}

static int
count_leaves(const GiMarkedTable *use, const Bitmapset *survivors)
{
	PartitionDesc desc = partitions_of(use->root, use->rel);

	for (int i = -1; (i = bms_next_member(survivors, i)) >= 0;)
		if (!desc->is_leaf[i])
			return use->table->npartitions;
	return bms_num_members(survivors);
}

static void
narrow_table(GiPlanning *planning, PlannerInfo *root, RelOptInfo *rel)
{
	Oid relid = root->simple_rte_array[rel->relid]->relid;
	GiTable *table = gi_table_of(relid);
	GiMarkedTable *use;
	List *conditions;
	Bitmapset *survivors;
	ListCell *cell;

	if (table == NULL || table->relid != relid)
		return;
	conditions = gi_early_conditions(root, rel);
	survivors = prune_early(rel, conditions);
	if (bms_is_empty(survivors))
		return;

	use = palloc(sizeof(GiMarkedTable));
	*use = (GiMarkedTable){
		.root = root, .rel = rel, .table = table, .rank = -1, .choice = -1};
	use->npartitions = count_leaves(use, survivors);
	use->param = assign_special_exec_param(root);
	planning->tables = lappend(planning->tables, use);

	/* MERGE wants its partitions also for the rows that it does not find */
	if (!enable_partition_pruning ||
		(root->parse->commandType == CMD_MERGE &&
		 (int) rel->relid == root->parse->resultRelation))
		return;

	use->lookup = gi_make_lookup(use, conditions, NIL, &use->rank);
	if (gi_may_be_guarded(root, use->lookup))
	{
		use->lookup = NIL;
		use->rank = -1;
	}
	if (use->lookup == NIL && planning->is_trial)
		planning->shard_key = gi_shard_key_of(use, conditions);
	if ((use->lookup != NIL || planning->shard_key != NIL) &&
		planning->is_trial)
		disguise(planning, root, rel, conditions, NIL, survivors);
	else if (OidIsValid(planning->partition))
		disguise(planning, root, rel, conditions,
				 list_make1_oid(planning->partition), survivors);

	/* A choice holds for whichever use has the lookup that it was made by */
	foreach (cell, planning->choices)
	{
		const GiChoice *choice = lfirst(cell);

		if (!equal(choice->lookup, use->lookup))
			continue;
		use->choice = foreach_current_index(cell);
		if (!choice->all)
			disguise(planning, root, rel, conditions,
					 relations_to_open(planning, table, choice), survivors);
		break;
	}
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
	disguise(planning, root, rel, conditions, parent->relids,
			 prune_early(rel, conditions));
}

/* Will its rows be changed or locked?  Routed scans see to all other uses. */
static bool
is_marked(PlannerInfo *root, const RelOptInfo *rel)
{
	return (int) rel->relid == root->parse->resultRelation ||
		   get_plan_rowmark(root->rowMarks, rel->relid) != NULL;
}

void
gi_narrow(GiPlanning *planning, PlannerInfo *root, RelOptInfo *rel)
{
	/* The planner hook of routed scans may start over */
	if (planning->glob != root->glob)
	{
		planning->glob = root->glob;
		planning->tables = planning->levels = NIL;
	}

	if (rel->reloptkind == RELOPT_OTHER_MEMBER_REL)
		narrow_partition(planning, root, rel);
	else if (rel->part_scheme != NULL && rel->nparts > 0 &&
			 root->simple_rte_array[rel->relid]->inh && is_marked(root, rel))
		narrow_table(planning, root, rel);
}
