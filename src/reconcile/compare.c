/*
 * compare.c
 *	  The first pass of a comparison: which rows' entries seem to be wrong?
 *
 * A member's entries and what its rows give are sorted together by row key.
 * For a local partition both come from one snapshot.  A shard shares no
 * snapshot with the entries, so every row that is being written is a suspect.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "reconcile/internal.h"

/* A throttled comparison rests this many milliseconds after each batch */
#define THROTTLE_PAUSE 5

typedef enum Source
{
	FROM_ROW,
	FROM_ENTRY,
	FROM_MISPLACED_ENTRY
} Source;

typedef struct Pass
{
	const GiMember *member;
	const GiComparison *comparison;
	GiSpool *spool;
	int64 nread;
} Pass;

void
gi_row_list_begin(GiRowList *list, bool lasting)
{
	list->store = tuplestore_begin_heap(false, lasting, work_mem);
	list->length = 0;
}

void
gi_row_list_add(GiRowList *list, const GiIndex *index, List *rows)
{
	int natts = index->entry_desc->natts;
	Datum *values = palloc0(natts * sizeof(Datum));
	bool *isnull = palloc(natts * sizeof(bool));
	ListCell *cell;

	for (int i = 0; i < natts; i++)
		isnull[i] = i < index->row_key || i >= index->ncolumns;
	foreach (cell, rows)
	{
		memcpy(values, ((GiEntry *) lfirst(cell))->values,
			   index->ncolumns * sizeof(Datum));
		tuplestore_putvalues(list->store, index->entry_desc, values, isnull);
		list->length++;
	}
}

void
gi_row_list_clear(GiRowList *list)
{
	tuplestore_clear(list->store);
	list->length = 0;
}

List *
gi_row_list_take(GiRowList *list, const GiMember *member)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(member->index->entry_desc,
													&TTSOpsMinimalTuple);
	List *rows = NIL;

	while (list->length > 0 && list_length(rows) < GI_BATCH_ROWS &&
		   tuplestore_gettupleslot(list->store, true, false, slot))
	{
		GiEntry row = {.member = member->id,
					   .values = slot->tts_values,
					   .isnull = slot->tts_isnull};

		slot_getallattrs(slot);
		rows = lappend(rows, gi_entry_copy(member->index, &row));
		list->length--;
	}
	ExecDropSingleTupleTableSlot(slot);
	return rows;
}

GiMember *
gi_member_open(Oid indexoid, int32 id)
{
	GiIndex *index = gi_index_get(indexoid, true);
	GiMember *member = index != NULL ? gi_member_get(index, id) : NULL;

	if (member == NULL)
		return NULL;

	/* A TRUNCATE that we wait for here replaces the member. */
	LockRelationOid(member->partition->relid, AccessShareLock);
	AcceptInvalidationMessages();
	index = gi_index_get(indexoid, true);
	return index != NULL ? gi_member_get(index, id) : NULL;
}

static int
compare_with_bound(const GiIndex *index, const GiEntry *entry,
				   const Datum *bound, int n)
{
	int order = 0;

	for (int i = 0; i < n && order == 0; i++)
	{
		const GiColumn *column = &index->columns[index->row_key + i];

		order = DatumGetInt32(
			FunctionCall2Coll(column->compare, column->collation,
							  entry->values[index->row_key + i], bound[i]));
	}
	return order;
}

static bool
in_range(const Pass *pass, const GiEntry *entry)
{
	const GiIndex *index = pass->member->index;
	const GiRowRange *range = &pass->comparison->range;

	return compare_with_bound(index, entry, range->from, range->nfrom) >= 0 &&
		   (range->nto == 0 ||
			compare_with_bound(index, entry, range->to, range->nto) < 0);
}

/* Like autovacuum, background work must not keep a command from its lock */
static void
yield_to_commands(const GiMember *member)
{
	const Oid relids[] = {member->index->table->relid,
						  member->partition->relid};

	for (int i = 0; i < lengthof(relids); i++)
	{
		LOCKTAG tag;

		SET_LOCKTAG_RELATION(tag, MyDatabaseId, relids[i]);
		if (LockHasWaiters(&tag, AccessShareLock, false))
			ereport(
				ERROR,
				(errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				 errmsg("canceling background work on global index \"%s\"",
						member->index->name),
				 errdetail(
					 "Another session is waiting for a lock on the table.")));
	}
}

static void
throttle(Pass *pass)
{
	CHECK_FOR_INTERRUPTS();
	if (++pass->nread % GI_BATCH_ROWS != 0)
		return;
	if (AmBackgroundWorkerProcess())
		yield_to_commands(pass->member);
	if (pass->comparison->throttled)
		gi_pause(THROTTLE_PAUSE);
}

static void
collect_entries(Pass *pass, Snapshot snapshot, MemoryContext scratch)
{
	const GiIndex *index = pass->member->index;
	GiCursor *cursor = gi_cursor_required(
		index, gi_cursor_open_member(pass->member, snapshot));
	GiEntry *entry;

	while ((entry = gi_cursor_next(cursor)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		if (in_range(pass, entry))
			gi_spool_put(pass->spool, entry,
						 gi_store_well_placed(index, entry) ?
							 FROM_ENTRY :
							 FROM_MISPLACED_ENTRY);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		throttle(pass);
	}
	gi_cursor_close(cursor);
}

static void
collect_row(const GiMember *member, GiEntry *entry, TupleTableSlot *row,
			void *arg)
{
	Pass *pass = arg;

	throttle(pass);
	if (entry == NULL || !in_range(pass, entry))
		return;
	gi_spool_put(pass->spool, entry, FROM_ROW);
	if (pass->comparison->keys != NULL)
		gi_spool_put(pass->comparison->keys, entry, 0);
}

/* A row is sound if it comes exactly twice: from each side, and alike. */
static void
find_suspects(const Pass *pass, MemoryContext scratch)
{
	const GiIndex *index = pass->member->index;
	int32 source;
	GiEntry *entry = gi_spool_next(pass->spool, &source);
	MemoryContext caller = CurrentMemoryContext;

	while (entry != NULL)
	{
		int count[FROM_MISPLACED_ENTRY + 1] = {0};
		bool alike = true;
		GiEntry *first;

		MemoryContextSwitchTo(scratch);
		first = gi_entry_copy(index, entry);
		for (;;)
		{
			count[source]++;
			MemoryContextSwitchTo(caller);
			entry = gi_spool_next(pass->spool, &source);
			MemoryContextSwitchTo(scratch);
			if (entry == NULL || gi_compare_rows(index, first, entry) != 0)
				break;
			alike &= gi_entry_identical(index, first, entry);
		}

		if (count[FROM_ROW] > 1)
			gi_row_key_repeated(pass->member, first);
		if (!alike || count[FROM_ROW] != 1 || count[FROM_ENTRY] != 1 ||
			count[FROM_MISPLACED_ENTRY] != 0)
			gi_row_list_add(pass->comparison->suspects, index,
							list_make1(first));
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		CHECK_FOR_INTERRUPTS();
	}
}

void
gi_compare_member(const GiMember *member, const GiComparison *comparison)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "global_index comparison",
							  ALLOCSET_DEFAULT_SIZES);
	MemoryContext scratch = AllocSetContextCreate(
		context, "global_index compared row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Pass pass = {.member = member, .comparison = comparison};
	GiBaseScan scan = {.index = member->index,
					   .range = comparison->range,
					   .visit = collect_row,
					   .arg = &pass};

	pass.spool = gi_spool_begin(member->index, GI_SPOOL_BY_ROW,
								Max(maintenance_work_mem / 4 * 3, 64));
	scan.snapshot = RegisterSnapshot(GetLatestSnapshot());
	gi_progress_phase(GI_PHASE_SCAN);
	collect_entries(&pass, scan.snapshot, scratch);
	gi_test_point("compare_entries_read");
	gi_scan_base(&scan, list_make1(unconstify(GiMember *, member)));
	UnregisterSnapshot(scan.snapshot);

	gi_progress_phase(GI_PHASE_COMPARE);
	find_suspects(&pass, scratch);
	gi_spool_end(pass.spool);
	gi_progress_phase(GI_PHASE_RECHECK);
	gi_test_point("compare_done");

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
