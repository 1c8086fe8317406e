/*
 * reserve.c
 *	  Reserving unique keys before their rows are inserted.
 *
 * Maintenance claims keys at the end of a statement, which is too late to skip
 * a row or to update another.  So ON CONFLICT first writes an entry for each
 * key, and deletes it at once.  Nobody ever reads that entry, but other
 * writers of the key wait for it as for any that is uncommitted.
 *
 * The store thus knows nothing of the statement's own rows until they are
 * flushed.  Meanwhile their keys are kept here.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "executor/tuptable.h"
#include "utils/snapmgr.h"

#include "catalog/owner.h"
#include "trust/trust.h"
#include "unique/reserve.h"

#define key_of_entry(pointer)                                                 \
	((GiKey *) ((char *) (pointer) -offsetof(GiKey, entry)))

GiArbiter *
gi_arbiter_open(GiIndex *index, GiUnflushedTest is_unflushed,
				MemoryContext context)
{
	GiArbiter *arbiter = palloc0(sizeof(GiArbiter));
	GiSavedRole saved;

	arbiter->index = index;
	arbiter->is_unflushed = is_unflushed;
	arbiter->context = context;
	arbiter->member = pg_prng_int32p(&pg_global_prng_state) | PG_INT32_MIN;

	gi_become_owner(index->table, &saved);
	arbiter->deriver = gi_deriver_create(index);
	arbiter->store = gi_store_open(index, gi_claim_timeout(index));
	gi_store_expect_keys(arbiter->store);
	gi_resign(&saved);
	return arbiter;
}

void
gi_arbiter_clear(GiArbiter *arbiter)
{
	arbiter->keys = NULL;
	arbiter->known = NIL;
}

void
gi_arbiter_close(GiArbiter *arbiter)
{
	gi_store_close(arbiter->store);
	gi_deriver_free(arbiter->deriver);
}

void
gi_arbiter_forget(GiArbiter *arbiter, bool keep_written)
{
	ListCell *cell;

	foreach (cell, arbiter->known)
	{
		GiKey *key = lfirst(cell);

		if (key->state != GI_KEY_WRITTEN || !keep_written)
			key->state = GI_KEY_UNKNOWN;
	}
	list_free(arbiter->known);
	arbiter->known = NIL;
}

void
gi_key_set_state(GiKey *key, GiKeyState state)
{
	MemoryContext caller = MemoryContextSwitchTo(key->arbiter->context);

	if (key->state == GI_KEY_UNKNOWN)
		key->arbiter->known = lappend(key->arbiter->known, key);
	key->state = state;
	MemoryContextSwitchTo(caller);
}

static int
compare_keys(const GiKey *a, const GiKey *b)
{
	if (a->arbiter != b->arbiter)
		return a->arbiter->index->oid < b->arbiter->index->oid ? -1 : 1;
	return gi_compare_keys(a->arbiter->index, &a->entry, &b->entry);
}

static int
compare_nodes(const RBTNode *a, const RBTNode *b, void *arbiter)
{
	return compare_keys((const GiKey *) a, (const GiKey *) b);
}

static int
compare_cells(const ListCell *a, const ListCell *b)
{
	return compare_keys(lfirst(a), lfirst(b));
}

static void
keep_existing(RBTNode *existing, const RBTNode *other, void *arbiter)
{
}

static RBTNode *
allocate_key(void *arbiter)
{
	return palloc(sizeof(GiKey));
}

static bool
has_row_key(const GiIndex *index, TupleTableSlot *row)
{
	for (int i = index->row_key; i < index->ncolumns; i++)
		if (slot_attisnull(row, index->columns[i].attnum))
			return false;
	return true;
}

static GiKey *
enter_key(GiArbiter *arbiter, const GiEntry *entry)
{
	MemoryContext caller = MemoryContextSwitchTo(arbiter->context);
	GiKey wanted = {.entry = *entry, .arbiter = arbiter};
	GiKey *key;
	bool is_new;

	if (arbiter->keys == NULL)
		arbiter->keys = rbt_create(sizeof(GiKey), compare_nodes, keep_existing,
								   allocate_key, NULL, arbiter);
	key = (GiKey *) rbt_insert(arbiter->keys, &wanted.node, &is_new);
	if (is_new)
	{
		/* Rows that are proposed may well share a row key; entries may not. */
		arbiter->member = (arbiter->member + 1) | PG_INT32_MIN;
		key->entry = *gi_entry_copy(arbiter->index, entry);
		key->entry.member = arbiter->member;
	}
	MemoryContextSwitchTo(caller);
	return key;
}

GiKey *
gi_key_of(GiArbiter *arbiter, TupleTableSlot *row)
{
	GiKey *key = NULL;
	GiSavedRole saved;
	GiEntry *entry;

	/* A constraint refuses such a row, unless a shard's trigger completes it */
	if (!has_row_key(arbiter->index, row))
		return NULL;

	gi_become_owner(arbiter->index->table, &saved);
	entry = gi_derive(arbiter->deriver, 0, 0, row);
	if (entry != NULL && gi_entry_claims_key(arbiter->index, entry))
		key = enter_key(arbiter, entry);
	gi_resign(&saved);
	return key;
}

/* Statements that reserve their keys in one order cannot deadlock over them */
List *
gi_keys_sort(List *keys)
{
	List *sorted = NIL;
	GiSavedRole saved;
	ListCell *cell;

	if (list_length(keys) < 2)
		return keys;
	gi_become_owner(((GiKey *) linitial(keys))->arbiter->index->table, &saved);
	list_sort(keys, compare_cells);
	gi_resign(&saved);

	foreach (cell, keys)
		if (sorted == NIL || llast(sorted) != lfirst(cell))
			sorted = lappend(sorted, lfirst(cell));
	return sorted;
}

/* Call a function for each arbiter's entries, and join the lists it returns */
static List *
for_each_arbiter(List *keys, List *(*function)(GiArbiter *, List *) )
{
	List *result = NIL;
	List *entries = NIL;
	ListCell *cell;

	foreach (cell, keys)
	{
		GiKey *key = lfirst(cell);
		ListCell *next = lnext(keys, cell);
		GiSavedRole saved;

		entries = lappend(entries, &key->entry);
		if (next != NULL && ((GiKey *) lfirst(next))->arbiter == key->arbiter)
			continue;
		gi_become_owner(key->arbiter->index->table, &saved);
		result = list_concat(result, function(key->arbiter, entries));
		gi_resign(&saved);
		entries = NIL;
	}
	return result;
}

static List *
find_listed(GiArbiter *arbiter, List *entries)
{
	List *ranges = NIL;
	List *listed = NIL;
	GiCursor *cursor;
	GiEntry *entry;
	ListCell *cell;

	foreach (cell, entries)
	{
		entry = lfirst(cell);
		ranges = lappend(ranges,
						 gi_key_range(arbiter->index, entry->values,
									  entry->isnull, arbiter->index->nkeys));
	}
	/* If an index server is unavailable, reserving the keys waits for it. */
	cursor = gi_cursor_open(arbiter->index, ranges, ForwardScanDirection,
							SnapshotSelf, 0);
	if (cursor == NULL)
		return NIL;
	while ((entry = gi_cursor_next(cursor)) != NULL)
		listed = lappend(listed, enter_key(arbiter, entry));
	gi_cursor_close(cursor);
	return listed;
}

List *
gi_keys_listed(List *keys)
{
	return gi_keys_sort(for_each_arbiter(keys, find_listed));
}

/* An entry that has been written again may be right again */
static void
add_conflict(GiConflict *conflict)
{
	GiKey *key = key_of_entry(conflict->ours);
	ListCell *cell;

	foreach (cell, key->disproved)
	{
		const GiEntry *other = ((GiConflict *) lfirst(cell))->theirs;

		if (other->xmin == conflict->theirs->xmin &&
			gi_compare_rows(key->arbiter->index, other, conflict->theirs) == 0)
			return;
	}
	key->conflicts = lappend(key->conflicts, conflict);
}

static List *
without_conflicts(List *entries)
{
	List *result = NIL;
	ListCell *cell;

	foreach (cell, entries)
		if (key_of_entry(lfirst(cell))->conflicts == NIL)
			result = lappend(result, lfirst(cell));
	return result;
}

/* Returns the entries whose keys are free */
static List *
reserve(GiArbiter *arbiter, List *entries)
{
	TimestampTz since = gi_clock();
	List *obstructed = NIL;
	ListCell *cell;

	foreach (cell, gi_store_reserve(arbiter->store, entries))
	{
		add_conflict(lfirst(cell));
		obstructed = lappend(obstructed, ((GiConflict *) lfirst(cell))->ours);
	}

	/* Only a claim gets past the entry of a row that has given up its key. */
	foreach (cell, without_conflicts(obstructed))
	{
		List *claim = list_make1(lfirst(cell));
		ListCell *other;

		foreach (other, gi_store_apply(arbiter->store, NIL, claim, true))
			add_conflict(lfirst(other));
		gi_store_apply(arbiter->store, claim, NIL, false);
	}

	entries = without_conflicts(entries);
	if (entries == NIL)
		return NIL;
	foreach (cell, gi_unlisted_conflicts(arbiter->index, entries, since,
										 arbiter->is_unflushed))
	{
		((GiConflict *) lfirst(cell))->theirs->xmin = InvalidTransactionId;
		add_conflict(lfirst(cell));
	}
	return without_conflicts(entries);
}

void
gi_reserve(List *keys)
{
	ListCell *cell;

	foreach (cell, keys)
		((GiKey *) lfirst(cell))->conflicts = NIL;
	foreach (cell, for_each_arbiter(keys, reserve))
		gi_key_set_state(key_of_entry(lfirst(cell)), GI_KEY_FREE);
}
