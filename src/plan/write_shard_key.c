/*
 * write_shard_key.c
 *	  Sparing a prepared UPDATE or DELETE by shard key its planning.
 *
 * Core's generic plan has every partition, so core plans each execution anew.
 * Such a statement gets a stand-in too, and then a plan for each partition.
 * That loses nothing where the shard runs the whole statement, since the shard
 * then chooses between custom and generic plans.
 */
#include "postgres.h"

#include "access/table.h"
#include "optimizer/optimizer.h"
#include "partitioning/partdesc.h"

#include "plan/read.h"
#include "plan/write.h"

enum
{
	SHARD_KEY_TABLE,
	SHARD_KEY_EXPRS,
	SHARD_KEY_CONDITIONS
};

List *
gi_shard_key_of(const GiMarkedTable *use, List *conditions)
{
	const Query *query = use->root->parse;
	List *exprs = NIL;
	List *pruning = NIL;
	ListCell *cell;

	if ((query->commandType != CMD_UPDATE &&
		 query->commandType != CMD_DELETE) ||
		use->root->parent_root != NULL || query->hasSubLinks ||
		query->cteList != NIL || list_length(query->jointree->fromlist) != 1 ||
		!IsA(linitial(query->jointree->fromlist), RangeTblRef) ||
		use->root->glob->boundParams->numParams > 0 || use->npartitions == 1 ||
		use->table->nforeign < use->table->npartitions ||
		list_length(use->table->parents) > 1 || use->table->detaching)
		return NIL;

	foreach (cell, conditions)
		if (gi_clause_prunes(use->rel, lfirst(cell)) &&
			gi_has_parameter(lfirst(cell), NULL))
			pruning = lappend(pruning, lfirst(cell));
	if (pruning == NIL)
		return NIL;
	for (int i = 0; i < use->rel->part_scheme->partnatts; i++)
		exprs = lappend(exprs, linitial(use->rel->partexprs[i]));
	return copyObject(
		list_make3(list_make1_oid(use->table->relid), exprs, pruning));
}

Oid
gi_shard_key_partition(List *shard_key, ParamListInfo params, int *npartitions)
{
	PlannerGlobal glob = {.type = T_PlannerGlobal, .boundParams = params};
	PlannerInfo root = {.type = T_PlannerInfo, .glob = &glob};
	Relation table =
		table_open(linitial_oid(list_nth(shard_key, SHARD_KEY_TABLE)), NoLock);
	PartitionDesc desc = RelationGetPartitionDesc(table, false);
	List *conditions = (List *) eval_const_expressions(
		&root, list_nth(shard_key, SHARD_KEY_CONDITIONS));
	Oid relid = InvalidOid;
	int position;

	if (bms_get_singleton_member(
			gi_surviving_children(
				table, desc, list_nth(shard_key, SHARD_KEY_EXPRS), conditions),
			&position))
		relid = desc->oids[position];
	*npartitions = desc->nparts;
	table_close(table, NoLock);
	return relid;
}

bool
gi_shard_runs_all(const PlannedStmt *stmt)
{
	const ModifyTable *plan = (ModifyTable *) stmt->planTree;

	return IsA(plan, ModifyTable) &&
		   bms_is_member(0, plan->fdwDirectModifyPlans) &&
		   linitial(plan->fdwPrivLists) == NIL;
}
