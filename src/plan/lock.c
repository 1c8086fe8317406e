/*
 * lock.c
 *	  Planning SELECT ... FOR UPDATE of one table as a read, with locks on top.
 *
 * That is how foreign keys are checked and job queues are polled.  It needs
 * only one plan, and gets rows in an index's order.  A join, a cursor and all
 * else that core has to see the partitions for is planned as a write.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"

#include "plan/above.h"
#include "plan/lock.h"
#include "plan/plan.h"
#include "remote/remote.h"

/* Core gives each other relation of a query a mark too */
static PlanRowMark *
only_mark(const PlannerInfo *root)
{
	if (root->parse->commandType != CMD_SELECT ||
		list_length(root->rowMarks) != 1)
		return NULL;
	return linitial(root->rowMarks);
}

static AttrNumber
junk_column(const PlannerInfo *root, const char *name)
{
	return ExecFindJunkAttributeInTlist(
		root->processed_tlist,
		psprintf("%s%u", name, only_mark(root)->rowmarkId));
}

bool
gi_can_lock_hidden(PlannerInfo *root, const RelOptInfo *rel)
{
	const PlanRowMark *mark = only_mark(root);
	Bitmapset *columns = NULL;
	AttrNumber ctid;
	ListCell *cell;

	if (mark == NULL || mark->rti != rel->relid ||
		mark->strength == LCS_NONE || rel->reloptkind != RELOPT_BASEREL ||
		gi_planner_is_cursor(root))
		return false;

	/* The scan has a ctid for the lock, but no system column for the query */
	ctid = junk_column(root, "ctid");
	foreach (cell, root->processed_tlist)
		if (lfirst_node(TargetEntry, cell)->resno != ctid)
			pull_varattnos(lfirst(cell), rel->relid, &columns);
	pull_varattnos((Node *) root->parse->jointree, rel->relid, &columns);
	pull_varattnos((Node *) root->simple_rte_array[rel->relid]->securityQuals,
				   rel->relid, &columns);
	columns = bms_del_member(columns, TableOidAttributeNumber -
										  FirstLowInvalidHeapAttributeNumber);
	return bms_is_empty(columns) ||
		   bms_next_member(columns, -1) >= -FirstLowInvalidHeapAttributeNumber;
}

bool
gi_must_lock_late(const PlannerInfo *root, const GiTable *table)
{
	return table->nforeign > 0 && only_mark(root) != NULL &&
		   (only_mark(root)->waitPolicy != LockWaitBlock ||
			root->parse->limitCount != NULL);
}

static const GiIndex *
locking_index(const GiTable *table)
{
	ListCell *cell;

	foreach (cell, table->indexes)
		if (((GiIndex *) lfirst(cell))->valid)
			return lfirst(cell);
	return linitial(table->indexes);
}

bool
gi_must_not_wait(const PlannerInfo *root, const GiTable *table)
{
	return gi_must_lock_late(root, table) &&
		   only_mark(root)->waitPolicy != LockWaitBlock &&
		   table->indexes != NIL && locking_index(table)->valid &&
		   !table->detaching && !gi_foreign_tables_are_restricted();
}

void
gi_prepare_locking(PlannerInfo *root, const RelOptInfo *rel,
				   const GiTable *table)
{
	const GiIndex *index;

	if (only_mark(root) == NULL || table->nforeign == 0)
		return;
	index = locking_index(table);
	for (int i = index->row_key; i < index->ncolumns; i++)
		root->processed_tlist = lappend(
			root->processed_tlist,
			makeTargetEntry(
				(Expr *) gi_index_expr(index->columns[i].expr, rel->relid),
				(AttrNumber) (list_length(root->processed_tlist) + 1),
				psprintf("row_key%u", only_mark(root)->rowmarkId), true));
}

static Plan *
create_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist,
			List *restrictions, List *children)
{
	CustomScan *plan =
		gi_plan_above(linitial(children), tlist, &gi_lock_rows_methods);

	plan->custom_private = path->custom_private;
	return &plan->scan.plan;
}

static const CustomPathMethods path_methods = {
	.CustomName = "Global Index Lock",
	.PlanCustomPath = create_plan,
};

/* Is the scan all that the statement does, and free of side effects? */
static bool
is_repeatable(const PlannerInfo *root)
{
	return root->parent_root == NULL && root->glob->subplans == NIL &&
		   !contain_volatile_functions((Node *) root->parse);
}

void
gi_add_lock_paths(PlannerInfo *root, RelOptInfo *rel)
{
	const PlanRowMark *mark = only_mark(root);
	const RelOptInfo *scanned;
	const GiTable *table;
	List *private;
	ListCell *cell;

	if (mark == NULL ||
		(scanned = root->simple_rel_array[mark->rti]) == NULL ||
		!gi_rel_was_hidden(scanned))
		return;

	table = gi_table_of(root->simple_rte_array[mark->rti]->relid);
	private =
		list_make5_oid(locking_index(table)->oid, scanned->userid,
					   root->parse->limitCount != NULL, is_repeatable(root),
					   junk_column(root, "tableoid"));
	private = lappend_oid(private, junk_column(root, "ctid"));
	private = lappend_oid(private, junk_column(root, "row_key"));

	foreach (cell, rel->pathlist)
	{
		Path **place = IsA(lfirst(cell), LimitPath) ?
						   &((LimitPath *) lfirst(cell))->subpath :
						   (Path **) &lfirst(cell);
		CustomPath *path;

		if (!IsA(*place, LockRowsPath))
			elog(ERROR, "cannot find where a query locks its rows");
		path = gi_path_above(*place, sizeof(CustomPath), &path_methods);
		path->custom_private = private;
		*place = &path->path;
	}
}
