/*
 * holder.c
 *	  Finding the rows that have some keys, and locking them for DO UPDATE.
 *
 * An entry only says where to look.  It is not locked, because UPDATE locks a
 * row before its entry, and the other order would deadlock with it.  If the
 * row has lost the key by the time it is locked, the search begins again.
 *
 * A shard's transaction has one snapshot, and fails to lock a row that has
 * been written since.  So all keys are waited for before any shard is asked,
 * and a shard that fails all the same is given a fresh start, unless this
 * transaction had written or locked there before.  Partitions and their rows
 * are locked in one order, since no server would see a deadlock that spans
 * two.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/owner.h"
#include "exec/conflict/internal.h"

/* A row that may have a key */
typedef struct Candidate
{
	GiKey *key;
	const GiConflict *conflict;
	const GiMember *member;
} Candidate;

/* One call of gi_find_holders() */
typedef struct Search
{
	GiUpsert *upsert;
	List *locked;	   /* the candidates on shards that proved to be holders */
	List *shards;	   /* the connections that have been used */
	List *restartable; /* those of them that held nothing before */
} Search;

static void
fail_to_serialize(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("could not serialize access due to concurrent update")));
}

void
gi_refuse_second_time(void)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_CARDINALITY_VIOLATION),
		 errmsg(
			 "ON CONFLICT DO UPDATE command cannot affect row a second time"),
		 errhint("Propose each key only once in a statement.")));
}

static void
refuse_outside(const GiUpsert *upsert, const GiIndex *index)
{
	Relation named = upsert->named->ri_RelationDesc;

	ereport(
		ERROR,
		(errcode(ERRCODE_UNIQUE_VIOLATION),
		 errmsg("duplicate key value violates unique constraint \"%s\"",
				index->name),
		 errdetail("The row that has the key is not in partition \"%s\".",
				   RelationGetRelationName(named)),
		 errhint("To update it, insert into the partitioned table itself."),
		 errtableconstraint(named, index->name)));
}

/* Queries no longer see its rows, but it keeps its keys to the end */
static void
refuse_detaching(const GiMember *member)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_UNIQUE_VIOLATION),
		 errmsg("duplicate key value violates unique constraint \"%s\"",
				member->index->name),
		 errdetail(
			 "The row that has the key is in partition \"%s\", which is being detached.",
			 member->partition->name),
		 errhint("Try again when that is complete.")));
}

void
gi_check_row_visible(const GiUpsert *upsert, Relation partition,
					 TupleTableSlot *row)
{
	bool isnull;

	if (IsolationUsesXactSnapshot() &&
		!table_tuple_satisfies_snapshot(partition, row,
										upsert->estate->es_snapshot) &&
		!TransactionIdIsCurrentTransactionId(DatumGetTransactionId(
			slot_getsysattr(row, MinTransactionIdAttributeNumber, &isnull))))
		fail_to_serialize();
}

static GiHolder *
hold(GiUpsert *upsert, GiKey *key, GiUpsertTarget *target, TupleTableSlot *row)
{
	gi_key_set_state(key, GI_KEY_HELD);
	if (!upsert->updates)
		return NULL;
	key->holder =
		MemoryContextAllocZero(upsert->rows_context, sizeof(GiHolder));
	key->holder->target = target;
	key->holder->tuple = gi_keep_row(upsert, target, row);
	return key->holder;
}

static void
note_tid(GiHeap *heap, int i, void *tid)
{
	*(ItemPointer) tid = heap->slot->tts_tid;
}

/* A row is not always found while it is updated, except with an MVCC snapshot */
static bool
find_latest(GiUpsert *upsert, GiUpsertTarget *target,
			const Candidate *candidate, ItemPointer tid)
{
	GiEntry *entry = candidate->conflict->theirs;
	MemoryContext caller = MemoryContextSwitchTo(upsert->estate->es_query_cxt);
	GiHeap *heap;

	if (target->heap != NULL &&
		target->heap->member->index->oid != candidate->member->index->oid)
	{
		gi_heap_close(target->heap);
		target->heap = NULL;
	}
	if (target->heap == NULL)
		target->heap = gi_heap_open(candidate->member, SnapshotSelf, NoLock);
	MemoryContextSwitchTo(caller);

	ItemPointerSetInvalid(tid);
	gi_heap_find(target->heap, &entry, 1, false, note_tid, tid);
	if (ItemPointerIsValid(tid))
		return true;

	PushCopiedSnapshot(GetLatestSnapshot());
	heap = gi_heap_open(candidate->member, GetActiveSnapshot(), NoLock);
	gi_heap_find(heap, &entry, 1, false, note_tid, tid);
	gi_heap_close(heap);
	PopActiveSnapshot();
	return ItemPointerIsValid(tid);
}

/* Returns false if another transaction has changed the row first */
static bool
lock_local(GiUpsert *upsert, const GiUpsertTarget *target, ItemPointer tid,
		   TupleTableSlot *row)
{
	TM_FailureData failure;
	TM_Result result =
		table_tuple_lock(target->relation, tid, upsert->estate->es_snapshot,
						 row, upsert->estate->es_output_cid, target->lockmode,
						 LockWaitBlock, 0, &failure);

	if (result == TM_Invisible)
		gi_refuse_second_time();
	else if (result != TM_Ok && result != TM_Updated && result != TM_Deleted)
		elog(ERROR, "unexpected table_tuple_lock status: %u", result);
	else if (result != TM_Ok && IsolationUsesXactSnapshot())
		fail_to_serialize();
	return result == TM_Ok;
}

static void
examine_local(GiUpsert *upsert, const Candidate *candidate)
{
	GiUpsertTarget *target = gi_target_of(upsert, candidate->member);
	GiKey *key = candidate->key;
	ItemPointerData tid;

	while (key->state == GI_KEY_UNKNOWN &&
		   find_latest(upsert, target, candidate, &tid))
	{
		TupleTableSlot *row = target->heap->slot;

		if (!table_tuple_fetch_row_version(target->relation, &tid, SnapshotAny,
										   row))
			elog(ERROR, "failed to fetch conflicting tuple for ON CONFLICT");
		if (gi_key_of(key->arbiter, gi_root_row(upsert, target, row)) != key)
			break;
		if (upsert->updates && !gi_target_is_named(upsert, candidate->member))
			refuse_outside(upsert, key->arbiter->index);
		if (upsert->updates && !lock_local(upsert, target, &tid, row))
			continue;
		gi_check_row_visible(upsert, target->relation, row);
		hold(upsert, key, target, row);
	}
	ExecClearTuple(target->heap->slot);
}

static int
compare_candidates(const ListCell *a, const ListCell *b)
{
	const GiMember *x = ((Candidate *) lfirst(a))->member;
	const GiMember *y = ((Candidate *) lfirst(b))->member;

	if (x->partition->relid != y->partition->relid)
		return x->partition->relid < y->partition->relid ? -1 : 1;
	return x->index->oid < y->index->oid ? -1 : x->index->oid > y->index->oid;
}

/* Lists of those that have one member, in order of partition */
static List *
group_candidates(List *candidates)
{
	List *groups = NIL;
	ListCell *cell;

	candidates = list_copy(candidates);
	list_sort(candidates, compare_candidates);
	foreach (cell, candidates)
	{
		if (groups == NIL ||
			compare_candidates(list_head(llast(groups)), cell) != 0)
			groups = lappend(groups, NIL);
		llast(groups) = lappend(llast(groups), lfirst(cell));
	}
	return groups;
}

static GiCall *
add_query(GiBatch *batch, GiConn *conn, List *group, const Bitmapset *attnums,
		  bool locks)
{
	const GiMember *member = ((Candidate *) linitial(group))->member;
	const GiIndex *index = member->index;
	GiEntry **entries = palloc(list_length(group) * sizeof(GiEntry *));
	const char **params;
	StringInfoData sql;
	GiSavedRole saved;
	ListCell *cell;

	foreach (cell, group)
		entries[foreach_current_index(cell)] =
			((Candidate *) lfirst(cell))->conflict->theirs;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT ");
	gi_append_columns(&sql, member->partition, attnums);
	appendStringInfo(&sql, "%s FROM %s WHERE ",
					 locks ? ", tableoid, ctid" : "",
					 member->partition->remote_table);
	gi_become_owner(index->table, &saved);
	params =
		gi_append_row_filter(&sql, conn, member, entries, list_length(group));
	gi_resign(&saved);
	for (int i = index->row_key; locks && i < index->ncolumns; i++)
		appendStringInfo(
			&sql, "%s%s", i == index->row_key ? " ORDER BY " : ", ",
			quote_identifier(
				member->partition
					->remote_columns[index->columns[i].attnum - 1]));
	if (locks)
		appendStringInfoString(&sql, " FOR NO KEY UPDATE");

	/* Were it prepared, it would fail once a column's type has changed. */
	return gi_batch_add(batch, conn, sql.data,
						index->ncolumns - index->row_key, params, false);
}

/*
 * Ask for the latest committed rows, as the table's owner, and return the keys
 * that those have and that are still sought
 */
static List *
ask_shards(GiUpsert *upsert, List *candidates)
{
	List *groups = group_candidates(candidates);
	GiBatch batch = {0};
	List *keys = NIL;
	GiSavedRole saved;
	ListCell *cell;
	ListCell *call;

	foreach (cell, groups)
	{
		const GiMember *member =
			((Candidate *) linitial(lfirst(cell)))->member;

		gi_test_point("claim_met_entry");
		add_query(&batch, gi_connect_owner(member->partition), lfirst(cell),
				  member->index->attnums, false);
	}
	gi_batch_run(&batch);

	gi_become_owner(upsert->table, &saved);
	forboth (cell, groups, call, batch.calls)
	{
		GiArbiter *arbiter =
			((Candidate *) linitial(lfirst(cell)))->key->arbiter;
		const PGresult *result = ((GiCall *) lfirst(call))->result;
		GiDecoder *decoder = gi_decoder_create(upsert->table->desc,
											   arbiter->index->attnums, false);

		for (int i = 0; i < PQntuples(result); i++)
		{
			GiKey *key;

			gi_decoder_store(decoder, result, i, upsert->root_row);
			key = gi_key_of(arbiter, upsert->root_row);
			if (key != NULL && key->state == GI_KEY_UNKNOWN &&
				key->conflicts != NIL)
				keys = lappend(keys, key);
		}
	}
	gi_resign(&saved);
	gi_batch_clear(&batch);
	return keys;
}

static void
hold_foreign(GiUpsert *upsert, const Candidate *first, const PGresult *result,
			 int i)
{
	GiUpsertTarget *target = gi_target_of(upsert, first->member);
	TupleTableSlot *row = upsert->root_row;
	GiKey *key = gi_key_of(first->key->arbiter, row);
	const GiIndex *index = first->member->index;
	MemoryContext caller;
	GiSavedRole saved;
	GiHolder *holder;

	if (key == NULL || key->state != GI_KEY_UNKNOWN || key->conflicts == NIL)
		return;
	if (target->from_root != NULL)
		row = execute_attr_map_slot(target->from_root, row, target->old_row);
	holder = hold(upsert, key, target, row);
	gi_shard_read_version(result, i, holder->tuple);

	caller = MemoryContextSwitchTo(upsert->rows_context);
	gi_become_owner(upsert->table, &saved);
	holder->member = first->member;
	holder->entry = gi_entry_copy(
		index, gi_derive_row_key(index, first->member->id, upsert->root_row));
	gi_resign(&saved);
	MemoryContextSwitchTo(caller);
}

/* Lock one partition's candidates; fails as gi_batch_try() */
static bool
lock_group(Search *search, List *group)
{
	GiUpsert *upsert = search->upsert;
	const Candidate *first = linitial(group);
	GiConn *conn =
		gi_shard_connection(upsert, first->member->partition->relid);
	TupleDesc desc = upsert->table->desc;
	GiBatch batch = {.use = GI_USE_WRITE};
	Bitmapset *attnums = NULL;
	GiDecoder *decoder;
	GiCall *call;

	if (!list_member_ptr(search->shards, conn))
	{
		search->shards = lappend(search->shards, conn);
		if (gi_may_restart(conn))
			search->restartable = lappend(search->restartable, conn);
	}

	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped)
			attnums = bms_add_member(attnums, i + 1);
	call = add_query(&batch, conn, group, attnums, true);
	if (!gi_batch_try(&batch, list_member_ptr(search->restartable, conn)))
		return false;

	decoder = gi_decoder_create(desc, attnums, true);
	for (int i = 0; i < PQntuples(call->result); i++)
	{
		gi_decoder_store(decoder, call->result, i, upsert->root_row);
		hold_foreign(upsert, first, call->result, i);
	}
	gi_batch_clear(&batch);
	return true;
}

static List *
with_state(List *candidates, GiKeyState state)
{
	List *result = NIL;
	ListCell *cell;

	foreach (cell, candidates)
		if (((Candidate *) lfirst(cell))->key->state == state)
			result = lappend(result, lfirst(cell));
	return result;
}

/* Returns false if it has to be done again, after a fresh start */
static bool
lock_all(Search *search, List *candidates, bool afresh)
{
	ListCell *cell;

	foreach (cell, afresh ? search->restartable : NIL)
		gi_restart(lfirst(cell));
	foreach (cell, candidates)
		((Candidate *) lfirst(cell))->key->state = GI_KEY_UNKNOWN;
	foreach (cell, group_candidates(candidates))
		if (!lock_group(search, lfirst(cell)))
			return false;
	return true;
}

/* After a commit in two phases, an entry is ahead of its row for a moment */
static void
await_commits(List *candidates)
{
	ListCell *cell;

	foreach (cell, group_candidates(candidates))
	{
		const GiPartition *partition =
			((Candidate *) linitial(lfirst(cell)))->member->partition;

		gi_log_await_orphans(gi_connect_owner(partition), partition);
	}
}

/* Returns the candidates whose keys are still without a holder */
static List *
lock_until_done(Search *search, List *candidates, bool afresh)
{
	for (; !lock_all(search, candidates, afresh); afresh = true)
		CHECK_FOR_INTERRUPTS();
	return with_state(candidates, GI_KEY_UNKNOWN);
}

static void
lock_foreign(Search *search, List *candidates)
{
	List *missed;
	ListCell *cell;

	/* A fresh start gives up the locks of an earlier round. */
	candidates = list_concat(candidates, search->locked);
	missed = lock_until_done(search, candidates, search->locked != NIL);

	/* A row that is missing may only be newer than its shard's snapshot. */
	await_commits(missed);
	if (missed != NIL && search->restartable != NIL)
		missed = lock_until_done(search, candidates, true);
	search->locked = with_state(candidates, GI_KEY_HELD);

	foreach (cell, missed)
	{
		const Candidate *candidate = lfirst(cell);
		const GiPartition *partition = candidate->member->partition;

		if (candidate->conflict->own || gi_has_truncated(partition) ||
			list_member_ptr(
				search->restartable,
				gi_shard_connection(search->upsert, partition->relid)))
			missed = foreach_delete_current(missed, cell);
	}
	if (ask_shards(search->upsert, missed) != NIL)
		fail_to_serialize();
}

/* For DO NOTHING, which leaves the user's transaction on a shard alone */
static void
confirm_foreign(GiUpsert *upsert, List *candidates)
{
	List *doubtful = NIL;
	ListCell *cell;

	foreach (cell, candidates)
	{
		Candidate *candidate = lfirst(cell);
		const GiConflict *conflict = candidate->conflict;

		/*
		 * Another connection would not see our own rows, nor get past
		 * TRUNCATE.
		 */
		if (conflict->own || !TransactionIdIsValid(conflict->theirs->xmin))
			gi_key_set_state(candidate->key, GI_KEY_HELD);
		else if (!gi_has_truncated(candidate->member->partition))
			doubtful = lappend(doubtful, candidate);
	}
	foreach (cell, ask_shards(upsert, doubtful))
		gi_key_set_state(lfirst(cell), GI_KEY_HELD);

	doubtful = with_state(doubtful, GI_KEY_UNKNOWN);
	await_commits(doubtful);
	foreach (cell, ask_shards(upsert, doubtful))
		gi_key_set_state(lfirst(cell), GI_KEY_HELD);
}

/*
 * The entry has to stand in for a shard's row, where it has our transaction
 * IDs
 */
static void
check_entry_visible(const Candidate *candidate)
{
	TransactionId xmin = candidate->conflict->theirs->xmin;

	if (IsolationUsesXactSnapshot() && !candidate->conflict->own &&
		TransactionIdIsValid(xmin) &&
		!gi_store_commits_apart(candidate->member->index) &&
		XidInMVCCSnapshot(xmin, GetTransactionSnapshot()))
		fail_to_serialize();
}

static void
examine_foreign(Search *search, List *candidates)
{
	GiUpsert *upsert = search->upsert;
	List *outside = NIL;
	ListCell *cell;

	foreach (cell, upsert->updates ? candidates : NIL)
		if (!gi_target_is_named(upsert, ((Candidate *) lfirst(cell))->member))
			outside = lappend(outside, lfirst(cell));
	if (outside != NIL)
		confirm_foreign(upsert, outside);
	foreach (cell, with_state(outside, GI_KEY_HELD))
		refuse_outside(upsert, ((Candidate *) lfirst(cell))->member->index);

	if (upsert->updates)
		lock_foreign(search, list_difference_ptr(candidates, outside));
	else
		confirm_foreign(upsert, candidates);
	foreach (cell, with_state(candidates, GI_KEY_HELD))
		check_entry_visible(lfirst(cell));
}

/* NULL if the member has been retired meanwhile */
static const GiMember *
member_of(GiIndex *index, int32 id)
{
	const GiMember *member = gi_member_get(index, id);

	if (member != NULL)
		return member;
	AcceptInvalidationMessages();
	return gi_member_get(gi_latest_definition(index), id);
}

/* Examine the local candidates for a key, and return the others */
static List *
examine_key(GiUpsert *upsert, GiKey *key)
{
	List *foreign = NIL;
	ListCell *cell;

	foreach (cell, key->conflicts)
	{
		Candidate *candidate = palloc(sizeof(Candidate));
		const GiConflict *conflict = lfirst(cell);

		*candidate = (Candidate){
			key, conflict,
			member_of(key->arbiter->index, conflict->theirs->member)};
		if (candidate->member == NULL ||
			gi_partition_has_left(key->arbiter->index,
								  candidate->member->partition))
			continue;
		if (upsert->updates && candidate->member->partition->detaching)
			refuse_detaching(candidate->member);
		if (candidate->member->partition->is_foreign)
			foreign = lappend(foreign, candidate);
		else
			examine_local(upsert, candidate);
		if (key->state == GI_KEY_HELD)
			return NIL;
	}
	return foreign;
}

void
gi_find_holders(GiUpsert *upsert, List *keys)
{
	MemoryContext caller = MemoryContextSwitchTo(upsert->scratch);
	Search search = {.upsert = upsert};
	List *sought = keys;
	ListCell *cell;

	while (sought != NIL)
	{
		List *foreign = NIL;

		CHECK_FOR_INTERRUPTS();
		gi_reserve(sought);
		foreach (cell, sought)
			foreign = list_concat(foreign, examine_key(upsert, lfirst(cell)));
		if (foreign != NIL)
			examine_foreign(&search, foreign);

		sought = NIL;
		foreach (cell, keys)
		{
			GiKey *key = lfirst(cell);

			if (key->state != GI_KEY_UNKNOWN)
				continue;
			key->disproved = list_concat(key->disproved, key->conflicts);
			sought = lappend(sought, key);
		}
	}

	foreach (cell, keys)
		((GiKey *) lfirst(cell))->conflicts =
			((GiKey *) lfirst(cell))->disproved = NIL;
	upsert->command = GetCurrentCommandId(false);
	ExecClearTuple(upsert->root_row);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(upsert->scratch);
}
