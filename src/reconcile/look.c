/*
 * look.c
 *	  Reading the latest state of some rows, by row key, and of their entries.
 *
 * After a commit in two phases, entries are ahead of their rows until the
 * shard has finished its part.  So before an entry is found to be wrong, the
 * shard is asked for transactions that have ended only here.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "lib/qunique.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "reconcile/internal.h"

/* One query for base rows */
typedef struct Fetch
{
	GiLook *look;
	GiLookMode mode;
	int nkeys;
	GiEntry **keys;
	GiDeriver *deriver; /* NULL if all that matters is whether a row exists */
	TupleTableSlot *row;
} Fetch;

static int
compare_states(const void *a, const void *b, void *index)
{
	return gi_compare_rows(index, &((const GiRowState *) a)->row,
						   &((const GiRowState *) b)->row);
}

GiLook *
gi_look_begin(const GiMember *member, GiConn *conn, List *rows)
{
	GiLook *look = palloc(sizeof(GiLook));
	ListCell *cell;

	look->member = member;
	look->conn = conn;
	look->rows = palloc0(list_length(rows) * sizeof(GiRowState));
	foreach (cell, rows)
	{
		GiEntry *row = &look->rows[foreach_current_index(cell)].row;

		*row = *(GiEntry *) lfirst(cell);
		row->member = member->id;
	}
	qsort_arg(look->rows, list_length(rows), sizeof(GiRowState),
			  compare_states, member->index);
	look->nrows =
		(int) qunique_arg(look->rows, list_length(rows), sizeof(GiRowState),
						  compare_states, member->index);
	return look;
}

GiRowState *
gi_look_find(const GiLook *look, const GiEntry *row)
{
	GiRowState wanted = {.row = *row};

	wanted.row.member = look->member->id;
	return bsearch_arg(&wanted, look->rows, look->nrows, sizeof(GiRowState),
					   compare_states, look->member->index);
}

void
gi_look_at_entries(GiLook *look, GiStore *store)
{
	List *rows = NIL;
	ListCell *cell;

	for (int i = 0; i < look->nrows; i++)
		rows = lappend(rows, &look->rows[i].row);
	foreach (cell, gi_store_find_rows(store, rows))
	{
		GiRowState *state = gi_look_find(look, lfirst(cell));

		state->entries = lappend(state->entries, lfirst(cell));
	}
}

/* Take note of the base row in fetch->row */
static void
note_row(const Fetch *fetch, int64 version)
{
	const GiMember *member = fetch->look->member;
	GiEntry *row = gi_derive_row_key(member->index, member->id, fetch->row);
	GiRowState *state = gi_look_find(fetch->look, row);
	GiEntry *entry;

	if (state == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_DATATYPE_MISMATCH),
			 errmsg(
				 "partition \"%s\" compares the row key of global index \"%s\" differently from its shard",
				 member->partition->name, member->index->name),
			 errhint(
				 "Give the row key columns the same types and collations on both servers.")));
	if (fetch->deriver == NULL)
	{
		state->busy = true;
		return;
	}

	state->present = true;
	entry = gi_derive(fetch->deriver, member->id, version, fetch->row);
	if (entry == NULL)
		return;
	if (state->expected != NULL)
		gi_row_key_repeated(member, row);
	state->expected = gi_entry_copy(member->index, entry);
}

static void
fetch_foreign(const Fetch *fetch)
{
	const GiMember *member = fetch->look->member;
	const GiIndex *index = member->index;
	GiDecoder *decoder =
		gi_decoder_create(index->table->desc, index->attnums, false);
	const char **params;
	StringInfoData sql;
	PGresult *result;

	/* The outer query draws a version only once the inner has the lock. */
	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT *, %s FROM (",
					 fetch->mode == GI_LOOK_READ ?
						 "0" :
						 gi_capture_next_version(member->partition));
	params = gi_append_row_query(
		&sql, fetch->look->conn, member, index->attnums, fetch->keys,
		fetch->nkeys, fetch->mode == GI_LOOK_LOCK ? LCS_FORSHARE : LCS_NONE,
		LockWaitSkip);
	appendStringInfoString(&sql, ") AS base");

	result = gi_query(fetch->look->conn, sql.data,
					  index->ncolumns - index->row_key, params);
	for (int i = 0; i < PQntuples(result); i++)
	{
		gi_decoder_store(decoder, result, i, fetch->row);
		note_row(fetch,
				 pg_strtoint64(PQgetvalue(result, i, PQnfields(result) - 1)));
	}
	gi_clear(result);
}

/* A row that has changed since the snapshot is passed over like a locked one */
static void
note_local_row(GiHeap *heap, int i, void *arg)
{
	const Fetch *fetch = arg;
	ItemPointerData tid = heap->slot->tts_tid;
	TM_FailureData failure;

	if (fetch->mode == GI_LOOK_LOCK &&
		table_tuple_lock(heap->table, &tid, heap->snapshot, heap->slot,
						 GetCurrentCommandId(true), LockTupleShare,
						 LockWaitSkip, TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS,
						 &failure) != TM_Ok)
		return;
	gi_heap_row(heap, heap->member->index->attnums, fetch->row);
	note_row(fetch, 0);
}

static void
fetch_local(Fetch *fetch)
{
	const GiMember *member = fetch->look->member;
	GiHeap *heap;

	/* The lock comes first; see rows/rewritten.c. */
	LockRelationOid(member->partition->relid, fetch->mode == GI_LOOK_LOCK ?
												  RowShareLock :
												  AccessShareLock);
	CommandCounterIncrement();
	heap = gi_heap_open(member, RegisterSnapshot(GetLatestSnapshot()), NoLock);
	gi_heap_find(heap, fetch->keys, fetch->nkeys, true, note_local_row, fetch);
	UnregisterSnapshot(heap->snapshot);
	gi_heap_close(heap);
}

/* Ask for the rows that have not been read yet */
static void
fetch_rest(Fetch *fetch)
{
	const GiLook *look = fetch->look;

	fetch->nkeys = 0;
	for (int i = 0; i < look->nrows; i++)
		if (!look->rows[i].present)
			fetch->keys[fetch->nkeys++] = &look->rows[i].row;
	if (fetch->nkeys == 0)
		return;
	if (look->conn != NULL)
		fetch_foreign(fetch);
	else
		fetch_local(fetch);
}

static bool
can_run_ahead(const GiLook *look)
{
	return look->conn != NULL && !look->member->index->async;
}

static bool
has_entries(const GiLook *look)
{
	for (int i = 0; i < look->nrows; i++)
		if (look->rows[i].entries != NIL)
			return true;
	return false;
}

void
gi_look_at_base(GiLook *look, GiLookMode mode)
{
	GiIndex *index = look->member->index;
	Fetch fetch = {.look = look, .mode = mode};
	bool may_be_ahead = can_run_ahead(look) && has_entries(look);

	if (may_be_ahead && mode == GI_LOOK_READ)
		gi_log_await_orphans(look->conn, look->member->partition);
	may_be_ahead = may_be_ahead && mode == GI_LOOK_LOCK &&
				   gi_log_has_orphans(look->conn, look->member->partition);

	fetch.keys = palloc(look->nrows * sizeof(GiEntry *));
	fetch.row = MakeSingleTupleTableSlot(index->table->desc, &TTSOpsVirtual);
	fetch.deriver = gi_deriver_create(index);
	fetch_rest(&fetch);
	gi_deriver_free(fetch.deriver);

	/* A row that was not returned is either gone or locked by a writer. */
	if (mode == GI_LOOK_LOCK)
	{
		fetch.mode = GI_LOOK_READ;
		fetch.deriver = NULL;
		fetch_rest(&fetch);
	}
	ExecDropSingleTupleTableSlot(fetch.row);

	/* Or its insertion is prepared. */
	for (int i = 0; may_be_ahead && i < look->nrows; i++)
		look->rows[i].busy |=
			!look->rows[i].present && look->rows[i].entries != NIL;
}

GiProblem
gi_row_problem(const GiIndex *index, const GiRowState *state, GiEntry **actual)
{
	GiProblem problem = GI_SOUND;
	GiEntry *culprit = NULL;
	ListCell *cell;

	if (state->entries == NIL && state->expected != NULL)
		problem = GI_MISSING;
	foreach (cell, state->entries)
	{
		culprit = lfirst(cell);
		if (state->expected != NULL &&
			!gi_entry_identical(index, culprit, state->expected))
			problem = GI_STALE;
		else if (state->expected != NULL &&
				 !gi_store_well_placed(index, culprit))
			problem = GI_MISROUTED;
		else if (state->expected == NULL || foreach_current_index(cell) > 0)
			problem = GI_ORPHAN;
		if (problem != GI_SOUND)
			break;
	}
	if (actual != NULL)
		*actual = culprit;
	return problem;
}

GiConn *
gi_member_connect(const GiMember *member)
{
	return member->partition->is_foreign ?
			   gi_connect_owner(member->partition) :
			   NULL;
}

static bool
shows_key(GiLook *look, const GiEntry *entry)
{
	gi_look_at_base(look, GI_LOOK_READ);
	return look->rows[0].expected != NULL &&
		   gi_compare_keys(look->member->index, look->rows[0].expected,
						   entry) == 0;
}

List *
gi_rows_without_key(const GiMember *member, GiConn *conn, List *entries)
{
	GiLook *look = gi_look_begin(member, conn, entries);
	List *without = NIL;
	ListCell *cell;

	gi_look_at_base(look, GI_LOOK_READ);
	foreach (cell, entries)
	{
		const GiEntry *seen = gi_look_find(look, lfirst(cell))->expected;

		if (seen == NULL ||
			gi_compare_keys(member->index, seen, lfirst(cell)) != 0)
			without = lappend(without, lfirst(cell));
	}
	return without;
}

/* Most entries are right, and one query proves that */
bool
gi_row_has_key(const GiMember *member, GiConn *conn, GiEntry *entry)
{
	GiLook *look = gi_look_begin(member, conn, list_make1(entry));

	if (shows_key(look, entry))
		return true;
	if (!can_run_ahead(look))
		return false;
	look->rows[0] =
		(GiRowState){.row = look->rows[0].row, .entries = list_make1(entry)};
	return shows_key(look, entry);
}
