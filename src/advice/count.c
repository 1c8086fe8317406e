/*
 * count.c
 *	  Counting a statement's fan-outs, once it has run.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "executor/execPartition.h"
#include "executor/instrument.h"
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

/* Whoever else finds this timer in place expects all of its options */
void
gi_advice_start(QueryDesc *query)
{
	MemoryContext caller;

	if (query->totaltime != NULL || !is_tracked(query->plannedstmt))
		return;
	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	query->totaltime = InstrAlloc(1, INSTRUMENT_ALL, false);
	MemoryContextSwitchTo(caller);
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
				return mark_unpruned(node, append->appendplans,
									 bms_union(append->as_valid_subplans,
											   append->as_valid_asyncplans),
									 uses);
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

		/* SERIALIZABLE asks every shard, whatever indexes there are */
		table = &uses[child->table];
		table->nleaves++;
		table->is_exempt |= !child->scanned || (IsolationIsSerializable() &&
												relkind != RELKIND_RELATION);
	}
}

static void
count_wishes(const RangeTblEntry *rte, int64 microseconds)
{
	GiTally tally = {.relid = rte->relid,
					 .count = 1,
					 .microseconds = microseconds,
					 .text = gi_rte_note(rte)};

	for (;; tally.text += tally.length + 1)
	{
		tally.length = (int) strcspn(tally.text, "\n");
		tally.subject = hash_bytes_extended((const unsigned char *) tally.text,
											tally.length, 0);
		gi_tally_add(GI_TALLY_FAN_OUTS, &tally);
		if (tally.text[tally.length] == '\0')
			break;
	}
}

/* A statement that scans a table twice for the same key counts once */
static bool
is_repeated(List *counted, const RangeTblEntry *rte)
{
	ListCell *cell;

	foreach (cell, counted)
		if (lfirst_node(RangeTblEntry, cell)->relid == rte->relid &&
			strcmp(gi_rte_note(lfirst_node(RangeTblEntry, cell)),
				   gi_rte_note(rte)) == 0)
			return true;
	return false;
}

void
gi_advice_finish(QueryDesc *query)
{
	const PlannedStmt *stmt = query->plannedstmt;
	List *counted = NIL;
	MemoryContext caller;
	Use *uses;

	if (query->totaltime == NULL || !query->totaltime->running ||
		!is_tracked(stmt))
		return;

	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	uses = palloc0((list_length(stmt->rtable) + 1) * sizeof(Use));
	mark_scans(query->planstate, uses);
	count_leaves(stmt, uses);
	for (int i = 1; i <= list_length(stmt->rtable); i++)
	{
		RangeTblEntry *rte = rt_fetch(i, stmt->rtable);

		if (uses[i].nleaves < 2 || uses[i].is_exempt ||
			query->estate->es_processed > gi_rte_note_limit(rte) ||
			is_repeated(counted, rte))
			continue;
		count_wishes(
			rte, (int64) INSTR_TIME_GET_MICROSEC(query->totaltime->counter));
		counted = lappend(counted, rte);
	}
	MemoryContextSwitchTo(caller);
}
