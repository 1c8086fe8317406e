/*
 * write_move.c
 *	  Planning an UPDATE that may take rows out of a foreign partition.
 *
 * A shard that is sent the whole UPDATE keeps its rows, whatever becomes of
 * their partition key.  So it is sent only one that is sure to leave them in
 * the partition.  Any other goes row by row, past exec/move.c.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/partcache.h"
#include "utils/rel.h"

#include "plan/plan.h"
#include "plan/write.h"
#include "tricks/tricks.h"

typedef struct Assignments
{
	const PlannerInfo *root;
	bool changed; /* some column has been replaced by a constant */
	bool unknown; /* some column gets a value that is not one */
} Assignments;

static bool
has_shards(Oid relid)
{
	const GiTable *table = gi_table_of(relid);

	return table != NULL && table->nforeign > 0;
}

/* What the statement assigns to a column; NULL if that keeps its value */
static Node *
new_value(const PlannerInfo *root, AttrNumber attnum)
{
	ListCell *column;
	ListCell *target;

	forboth (column, root->update_colnos, target, root->processed_tlist)
	{
		Var *value = (Var *) lfirst_node(TargetEntry, target)->expr;

		if (lfirst_int(column) == attnum &&
			!(IsA(value, Var) && value->varattno == attnum &&
			  value->varno == root->parse->resultRelation))
			return (Node *) value;
	}
	return NULL;
}

static Node *
assign_constants(Node *node, void *context)
{
	Assignments *assignments = context;
	Node *value;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, assign_constants, context);

	value = new_value(assignments->root, ((Var *) node)->varattno);
	if (value == NULL)
		return node;
	assignments->changed = true;
	assignments->unknown |= !IsA(value, Const);
	return value;
}

/* Is a condition that holds for the old row sure to hold for the new one? */
static bool
still_holds(const PlannerInfo *root, Node *condition)
{
	Assignments assignments = {root};

	condition = assign_constants(condition, &assignments);
	if (!assignments.changed || assignments.unknown)
		return !assignments.changed;
	condition = eval_const_expressions(NULL, condition);
	return IsA(condition, Const) && !((Const *) condition)->constisnull &&
		   DatumGetBool(((Const *) condition)->constvalue);
}

static bool
keeps_rows(const PlannerInfo *root, Relation named, Oid relid)
{
	Relation partition = table_open(relid, NoLock);
	bool keeps = true;
	ListCell *cell;

	foreach (cell, map_partition_varattnos(RelationGetPartitionQual(partition),
										   1, named, partition))
		keeps = keeps && still_holds(root, lfirst(cell));
	table_close(partition, NoLock);
	return keeps;
}

void
gi_plan_moves(PlannerInfo *root)
{
	Relation named;
	Oid relid;

	if (root->parse->commandType != CMD_UPDATE)
		return;
	relid = planner_rt_fetch(root->parse->resultRelation, root)->relid;
	if (!has_shards(relid))
		return;

	named = table_open(relid, NoLock);
	for (int i = -1; (i = bms_next_member(root->leaf_result_relids, i)) >= 0;)
	{
		RelOptInfo *leaf = root->simple_rel_array[i];

		if (leaf != NULL && leaf->fdwroutine != NULL &&
			!keeps_rows(root, named, planner_rt_fetch(i, root)->relid))
			gi_foreign_row_by_row(leaf);
	}
	table_close(named, NoLock);
}

bool
gi_moves_by_parameter(const Query *query)
{
	Bitmapset *columns = NULL;
	Relation named;
	bool is_key;
	Oid relid;
	ListCell *cell;

	if (query->commandType != CMD_UPDATE)
		return false;
	foreach (cell, query->targetList)
	{
		const TargetEntry *target = lfirst(cell);

		if (!target->resjunk &&
			gi_has_parameter((Node *) target->expr, NULL) &&
			!contain_var_clause((Node *) target->expr))
			columns = bms_add_member(
				columns, target->resno - FirstLowInvalidHeapAttributeNumber);
	}
	relid = rt_fetch(query->resultRelation, query->rtable)->relid;
	if (columns == NULL || !has_shards(relid))
		return false;

	named = table_open(relid, NoLock);
	is_key = has_partition_attrs(named, columns, NULL);
	table_close(named, NoLock);
	return is_key;
}
