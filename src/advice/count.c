/*
 * count.c
 *	  Counting a statement's fan-outs, once it has run.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "executor/execPartition.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "utils/guc.h"

#include "advice/advice.h"
#include "exec/exec.h"
#include "tally/tally.h"
#include "tricks/tricks.h"

/* What is known of one entry of the range table */
typedef struct Use
{
	Index table; /* the entry with a note that this is, or is a partition of */
	bool scanned;

	/* For such an entry itself */
	int nleaves;
	bool is_exempt;
	bool is_counted;
} Use;

bool gi_track_advice = true;

void
gi_advice_init(void)
{
	DefineCustomBoolVariable(
		"global_index.track_advice",
		"Counts the statements that ask all partitions of a table.",
		"The view global_index.advice shows the indexes that would route them.",
		&gi_track_advice, true, PGC_SUSET, 0, NULL, NULL, NULL);
}

static bool
has_note(const RangeTblEntry *rte)
{
	return rte->relkind == RELKIND_PARTITIONED_TABLE &&
		   gi_rte_note(rte) != NULL;
}

static bool
is_tracked(const PlannedStmt *stmt)
{
	ListCell *cell;

	foreach (cell, stmt->appendRelations != NIL && gi_track_advice ?
					   stmt->rtable :
					   NIL)
		if (has_note(lfirst(cell)))
			return true;
	return false;
}

GiRun
gi_advice_begin_run(const QueryDesc *query)
{
	GiRun run = {is_tracked(query->plannedstmt), !query->already_executed};

	if (run.is_tracked)
		INSTR_TIME_SET_CURRENT(run.start);
	return run;
}

static bool mark_scans(PlanState *node, void *uses);

/* A node that prunes anew for each loop is judged by its last */
static bool
mark_unpruned(PlanState *node, PlanState **children, const Bitmapset *valid,
			  Use *uses)
{
	ListCell *cell;

	foreach (cell, node->initPlan)
		mark_scans(lfirst_node(SubPlanState, cell)->planstate, uses);
	for (int i = -1; (i = bms_next_member(valid, i)) >= 0;)
		mark_scans(children[i], uses);
	return false;
}

static bool
prunes_while_running(const PartitionPruneState *state)
{
	return state != NULL && state->do_exec_prune;
}

/* The partitions that were pruned as the executor started have no node */
static bool
mark_scans(PlanState *node, void *uses)
{
	const AppendState *append = (AppendState *) node;
	const MergeAppendState *merge = (MergeAppendState *) node;
	const ForeignScan *foreign = (ForeignScan *) node->plan;

	switch (nodeTag(node))
	{
		case T_AppendState:
			if (prunes_while_running(append->as_prune_state))
			{
				mark_unpruned(node, append->appendplans,
							  append->as_valid_asyncplans, uses);
				return mark_unpruned(node, append->appendplans,
									 append->as_valid_subplans, uses);
			}
			break;
		case T_MergeAppendState:
			if (prunes_while_running(merge->ms_prune_state))
				return mark_unpruned(node, merge->mergeplans,
									 merge->ms_valid_subplans, uses);
			break;
		case T_CustomScanState:
			if (((CustomScan *) node->plan)->methods == &gi_by_row_key_methods)
				return false;
			break;
		case T_ForeignScanState:
			for (int i = -1;
				 (i = bms_next_member(foreign->fs_relids, i)) >= 0;)
				((Use *) uses)[i].scanned = true;
			break;
		case T_SeqScanState:
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapHeapScanState:
			((Use *) uses)[((Scan *) node->plan)->scanrelid].scanned = true;

			/* Most nodes are these, so they are spared the walker */
			if (node->initPlan == NIL && node->subPlan == NIL)
				return false;
			break;
		default:
			break;
	}
	return planstate_tree_walker(node, mark_scans, uses);
}

/* A parent's item of the list comes before those of its children */
static void
count_leaves(const PlannedStmt *stmt, Use *uses)
{
	/* SERIALIZABLE asks every shard, whatever indexes there are */
	bool only_local = IsolationIsSerializable();
	ListCell *cell;

	foreach (cell, stmt->appendRelations)
	{
		const AppendRelInfo *info = lfirst(cell);
		char relkind = rt_fetch(info->child_relid, stmt->rtable)->relkind;
		Use *child = &uses[info->child_relid];
		Use *table;

		child->table = has_note(rt_fetch(info->parent_relid, stmt->rtable)) ?
						   info->parent_relid :
						   uses[info->parent_relid].table;
		if (child->table == 0 || relkind == RELKIND_PARTITIONED_TABLE)
			continue;

		table = &uses[child->table];
		table->nleaves++;
		if (!child->scanned || (only_local && relkind != RELKIND_RELATION))
			table->is_exempt = true;
	}
}

static void
count_wishes(const RangeTblEntry *rte, int64 count, int64 microseconds)
{
	GiTally tally = {.relid = rte->relid,
					 .count = count,
					 .microseconds = microseconds,
					 .text = gi_rte_note(rte)};

	for (;;)
	{
		const char *end = strchr(tally.text, '\n');

		tally.length =
			(int) (end != NULL ? end - tally.text : strlen(tally.text));
		memcpy(&tally.subject, tally.text, GI_WISH_HASH_LENGTH);
		gi_tally_add(GI_TALLY_FAN_OUTS, &tally);
		if (end == NULL)
			break;
		tally.text = end + 1;
	}
}

/* A statement that scans a table twice for the same key counts once */
static bool
is_repeated(const PlannedStmt *stmt, const Use *uses, int rti)
{
	const RangeTblEntry *rte = rt_fetch(rti, stmt->rtable);

	for (int i = 1; i < rti; i++)
		if (uses[i].is_counted &&
			rt_fetch(i, stmt->rtable)->relid == rte->relid &&
			strcmp(gi_rte_note(rt_fetch(i, stmt->rtable)), gi_rte_note(rte)) ==
				0)
			return true;
	return false;
}

/* Of rows that are fetched in pieces, only the planner's estimate is known */
static bool
finds_few(const RangeTblEntry *rte, const GiRun *run, uint64 processed,
		  uint64 wanted)
{
	bool is_whole = run->is_first && (wanted == 0 || processed < wanted);

	return (is_whole ? (double) processed : gi_rte_note_rows(rte)) <=
		   gi_rte_note_limit(rte);
}

void
gi_advice_end_run(QueryDesc *query, const GiRun *run, uint64 wanted)
{
	const PlannedStmt *stmt = query->plannedstmt;
	instr_time time;
	Use *uses;

	if (!run->is_tracked)
		return;
	INSTR_TIME_SET_CURRENT(time);
	INSTR_TIME_SUBTRACT(time, run->start);

	uses = palloc0((list_length(stmt->rtable) + 1) * sizeof(Use));
	mark_scans(query->planstate, uses);
	count_leaves(stmt, uses);
	for (int i = 1; i <= list_length(stmt->rtable); i++)
	{
		if (uses[i].nleaves < 2 || uses[i].is_exempt ||
			!finds_few(rt_fetch(i, stmt->rtable), run,
					   query->estate->es_processed, wanted) ||
			is_repeated(stmt, uses, i))
			continue;
		count_wishes(rt_fetch(i, stmt->rtable), run->is_first,
					 (int64) INSTR_TIME_GET_MICROSEC(time));
		uses[i].is_counted = true;
	}
	pfree(uses);
}
