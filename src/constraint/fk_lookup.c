/*
 * fk_lookup.c
 *	  Finding the row that has a key, and keeping the key on it.
 *
 * A local row is locked FOR KEY SHARE.  A row on a shard is not: the shard
 * would have to commit with the coordinator, and does not know which columns
 * are keys.  Instead the key is locked here.  A check takes that lock, and
 * then looks for the row.  Whoever takes a key from a row takes the lock in
 * exclusive mode, and then looks for children.  So one of them sees what the
 * other has committed.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "storage/lock.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "catalog/owner.h"
#include "constraint/foreign_key.h"
#include "route/route.h"
#include "rows/rows.h"
#include "unique/unique.h"

/* One look for a key, under one snapshot */
typedef struct Search
{
	GiIndex *index;
	List *key;
	Snapshot snapshot;
	const GiMember *found; /* or NULL */
	ItemPointerData tid;   /* if that is local */
	bool is_overtaken; /* a partition has been rewritten since the snapshot */
} Search;

List *
gi_fk_add_condition(List *key, const GiIndex *index, int column, Oid equals,
					Datum value)
{
	GiCondition *condition = palloc0(sizeof(GiCondition));
	Oid left;

	Assert(column == list_length(key));
	op_input_types(equals, &left, &condition->type);
	if (get_typtype(condition->type) == TYPTYPE_PSEUDO)
		condition->type = index->columns[column].type;
	condition->column = column;
	condition->strategy = BTEqualStrategyNumber;
	condition->value = value;
	return lappend(key, condition);
}

static bool
is_equal(const Search *search, int i, Datum value, bool isnull)
{
	const GiColumn *column = &search->index->columns[i];
	const GiCondition *condition = list_nth(search->key, i);

	return !isnull && DatumGetBool(OidFunctionCall2Coll(
						  get_opcode(gi_column_operator(
							  column, condition->type, BTEqualStrategyNumber)),
						  column->collation, value, condition->value));
}

static void
examine_heap_row(GiHeap *heap, int unused, void *arg)
{
	Search *search = arg;

	for (int i = 0; i < search->index->nkeys; i++)
	{
		bool isnull;
		Datum value = slot_getattr(
			heap->slot,
			heap->map->attnums[search->index->columns[i].attnum - 1], &isnull);

		if (!is_equal(search, i, value, isnull))
			return;
	}
	search->found = heap->member;
	search->tid = heap->slot->tts_tid;
}

static void
examine_row(const GiMember *member, GiEntry *entry, TupleTableSlot *row,
			void *arg)
{
	Search *search = arg;

	for (int i = 0; i < search->index->nkeys; i++)
		if (!is_equal(search, i, entry->values[i], entry->isnull[i]))
			return;
	search->found = member;
	search->tid = row->tts_tid;
}

/*
 * Follow the key's entries to a local row, which proves itself.  Returns the
 * positions of the foreign partitions that they name.
 */
static Bitmapset *
follow_entries(Search *search, GiCursor *cursor)
{
	Bitmapset *positions = NULL;
	GiEntry *entry;

	while (search->found == NULL && (entry = gi_cursor_next(cursor)) != NULL)
	{
		const GiMember *member = gi_member_get(search->index, entry->member);
		GiHeap *heap;

		if (member->partition->is_foreign)
			positions = bms_add_member(positions, member->partition->position);
		else if (!member->partition->detaching)
		{
			heap = gi_heap_open(member, search->snapshot, RowShareLock);
			search->is_overtaken |=
				gi_is_rewritten(member->partition->relid, search->snapshot);
			gi_heap_find(heap, &entry, 1, true, examine_heap_row, search);
			gi_heap_close(heap);
		}
	}
	gi_cursor_close(cursor);
	return positions;
}

/* The key in the index's own types, as a list for a shard to filter by */
static List *
as_filter(const Search *search)
{
	GiEntry *entry = gi_entry_create(search->index, 0, 0);

	memset(entry->isnull, true, search->index->ncolumns * sizeof(bool));
	for (int i = 0; i < search->index->nkeys; i++)
	{
		const GiCondition *condition = list_nth(search->key, i);
		const GiColumn *column = &search->index->columns[i];
		Oid cast = InvalidOid;

		if (condition->type != column->type &&
			condition->type != column->opcintype &&
			(find_coercion_pathway(column->opcintype, condition->type,
								   COERCION_IMPLICIT,
								   &cast) != COERCION_PATH_FUNC ||
			 get_func_nargs(cast) != 1))
			return NIL;
		entry->values[i] = OidIsValid(cast) ?
							   OidFunctionCall1(cast, condition->value) :
							   condition->value;
		entry->isnull[i] = false;
	}
	return list_make1(entry);
}

static void
ask_partition(Search *search, const GiMember *member)
{
	const GiPartition *partition = member->partition;
	GiRowScan scan = {.index = search->index,
					  .keys = as_filter(search),
					  .snapshot = search->snapshot,
					  .visit = examine_row,
					  .arg = search};

	/* A deletion that is decided may not have been committed there yet. */
	if (partition->is_foreign && member->state != GI_MEMBER_PASSIVE)
		gi_log_await_orphans(gi_connect_owner(partition), partition);
	gi_scan_rows(&scan, list_make1((GiMember *) member));
}

/* Believe the entries of trusted partitions, and ask the others */
static void
judge(Search *search, GiRoute *route, const Bitmapset *named)
{
	const GiIndex *index = search->index;

	/* First the partitions that the entries name, which seldom disappoint */
	for (int pass = 0; pass < 2; pass++)
	{
		for (int i = 0; search->found == NULL && i < index->table->npartitions;
			 i++)
		{
			const GiMember *member = &index->members[i];

			if (member->partition->detaching ||
				bms_is_member(i, named) != (pass == 0))
				continue;
			if (route->distrust[i] != GI_TRUSTED)
				ask_partition(search, member);
			else if (pass == 0)
				search->found = member;
		}
	}
}

/* Without a snapshot, it takes the latest */
static Search
search_for(GiIndex *index, List *key, Snapshot snapshot)
{
	TimestampTz since = snapshot == NULL ? gi_clock() : 0;
	Search search = {
		index, key,
		RegisterSnapshot(snapshot != NULL ? snapshot : GetLatestSnapshot())};
	List *ranges = list_make1(key);
	Bitmapset *named = NULL;
	GiSavedRole saved;
	GiCursor *cursor;

	gi_become_owner(index->table, &saved);
	cursor = gi_cursor_open(index, ranges, ForwardScanDirection,
							search.snapshot, 1);
	if (cursor != NULL)
		named = follow_entries(&search, cursor);

	/* A verdict covers the entries that were read before it. */
	if (search.found == NULL && !search.is_overtaken)
	{
		GiRoute *route =
			gi_route_begin_since(index, ranges, search.snapshot, since);

		if (cursor == NULL)
			gi_route_abandon(route);
		judge(&search, route, named);
		gi_route_end(route, route->ndistrusted);
	}
	gi_resign(&saved);
	UnregisterSnapshot(search.snapshot);
	return search.is_overtaken ?
			   search_for(gi_latest_definition(index), key, NULL) :
			   search;
}

const GiPartition *
gi_fk_locate(GiIndex *index, List *key)
{
	Search search = search_for(index, key, NULL);

	return search.found != NULL ? search.found->partition : NULL;
}

static void
explain_wait(void *index_name)
{
	errcontext(
		"while waiting for a referenced key of global index \"%s\", for at most global_index.claim_timeout",
		(char *) index_name);
}

/*
 * The holder may be waiting for a row of ours on a shard, and no server sees
 * that cycle.  Returns whether the lock is new.
 */
static bool
acquire(const GiIndex *index, const LOCKTAG *tag, LOCKMODE mode)
{
	LockAcquireResult result = LockAcquire(tag, mode, false, true);

	if (result == LOCKACQUIRE_NOT_AVAIL)
	{
		ErrorContextCallback callback = {error_context_stack, explain_wait,
										 index->name};
		int level = gi_limit_waits(gi_claim_timeout(index));

		error_context_stack = &callback;
		result = LockAcquire(tag, mode, false, false);
		error_context_stack = callback.previous;
		AtEOXact_GUC(true, level);
	}
	return result == LOCKACQUIRE_OK;
}

/*
 * The lock table is small.  A transaction that has had its share of it locks
 * all keys of the index at once, which those who lock single keys respect.
 */
static void
lock_key(const GiIndex *index, List *key, bool exclusive)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS] = {false};
	Oid types[INDEX_MAX_KEYS];
	LOCKMODE mode = exclusive ? ExclusiveLock : ShareLock;
	LOCKTAG all;
	LOCKTAG one;
	uint32 hash;

	for (int i = 0; i < index->nkeys; i++)
	{
		values[i] = ((GiCondition *) list_nth(key, i))->value;
		types[i] = ((GiCondition *) list_nth(key, i))->type;
	}
	GI_SET_LOCKTAG(all, GI_LOCK_ALL_REFERENCES, index->oid, 0);
	if (gi_xact.nreference_locks >= max_locks_per_xact ||
		!gi_hash_key(index, index->nkeys, values, isnull, types, &hash))
	{
		acquire(index, &all, mode);
		return;
	}

	GI_SET_LOCKTAG(one, GI_LOCK_REFERENCE, index->oid, hash);
	acquire(index, &all, exclusive ? RowExclusiveLock : RowShareLock);
	if (acquire(index, &one, mode))
		gi_xact.nreference_locks++;
}

void
gi_fk_lock_out(const GiIndex *index, List *key)
{
	lock_key(index, key, true);
}

static void
refuse_concurrent_change(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg("could not serialize access due to concurrent update")));
}

/* Returns TM_Updated for a row that was locked, but has a newer version */
static TM_Result
lock_row(const Search *search)
{
	Relation table = table_open(search->found->partition->relid, RowShareLock);
	TupleTableSlot *slot = table_slot_create(table, NULL);
	ItemPointerData tid = search->tid;
	TM_FailureData failure;
	TM_Result result = table_tuple_lock(
		table, &tid, GetActiveSnapshot(), slot, GetCurrentCommandId(true),
		LockTupleKeyShare, LockWaitBlock,
		TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS, &failure);

	if (result == TM_Ok)
	{
		HeapTuple row = ExecFetchSlotHeapTuple(slot, false, NULL);

		if (!ItemPointerEquals(&row->t_data->t_ctid, &tid))
			result = TM_Updated;
	}
	else if (result != TM_Updated && result != TM_Deleted)
		elog(ERROR, "unexpected result %d of locking a referenced row",
			 result);
	else if (IsolationUsesXactSnapshot() &&
			 !ItemPointerIndicatesMovedPartitions(&failure.ctid))
		refuse_concurrent_change();
	else
		result = TM_Deleted;
	ExecDropSingleTupleTableSlot(slot);
	table_close(table, NoLock);
	return result;
}

bool
gi_fk_hold(GiIndex *index, List *key)
{
	/* Not yet if the row may be local: waiting for it could then deadlock. */
	bool key_is_locked = index->table->nforeign == index->table->npartitions;
	bool look_afresh = index->table->nforeign > 0;
	bool was_seen = false;
	Search locked = {0};

	if (key_is_locked)
		lock_key(index, key, false);
	for (;; look_afresh = true)
	{
		Search search;
		TM_Result result;

		if (look_afresh)
		{
			AcceptInvalidationMessages();
			index = gi_index_get(index->oid, false);
		}
		search =
			search_for(index, key,
					   look_afresh				   ? NULL :
					   IsolationUsesXactSnapshot() ? GetTransactionSnapshot() :
													 GetActiveSnapshot());
		if (search.found == NULL)
			break;
		was_seen = true;

		if (search.found->partition->is_foreign)
		{
			if (key_is_locked)
				return true;
			lock_key(index, key, false);
			key_is_locked = true;
			continue;
		}

		/* A snapshot from after the lock still shows the version. */
		if (search.found == locked.found &&
			ItemPointerEquals(&search.tid, &locked.tid))
			return true;
		result = lock_row(&search);
		if (result == TM_Ok)
			return true;
		if (result == TM_Updated)
			locked = search;
		CHECK_FOR_INTERRUPTS();
	}

	if (was_seen && IsolationUsesXactSnapshot())
		refuse_concurrent_change();
	return false;
}
