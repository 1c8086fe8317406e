/*
 * reserve.c
 *	  Claiming unique keys before their rows are inserted.
 *
 * Maintenance claims keys at the end of a statement, which is too late to skip
 * a row.  So ON CONFLICT first claims each key with a placeholder: an entry of
 * a member that does not exist.  Readers ignore it, and other writers wait for
 * it as for any uncommitted entry.  The placeholders are removed before the
 * real entries are written, so none is ever committed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/owner.h"
#include "unique/unique.h"

/* How many placeholders are removed at a time */
#define RELEASE_CHUNK 1000

typedef struct Arbiter
{
	GiIndex *index;
	GiUnflushedTest is_unflushed;
	GiDeriver *deriver;
	GiStore *store;
	GiEntry *last; /* the placeholder of the row being inserted, if any */
	GiSpool *kept; /* those of the rows before it */
} Arbiter;

struct GiReservations
{
	const GiTable *table;
	List *arbiters;
	MemoryContext row_context;
	int32 member; /* of the last placeholders */
};

GiReservations *
gi_reservations_begin(List *indexes, GiUnflushedTest is_unflushed)
{
	GiReservations *reservations = palloc0(sizeof(GiReservations));
	GiSavedRole saved;
	ListCell *cell;

	reservations->table = ((GiIndex *) linitial(indexes))->table;
	reservations->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "global_index reservation",
							  ALLOCSET_DEFAULT_SIZES);
	reservations->member =
		pg_prng_int32p(&pg_global_prng_state) | PG_INT32_MIN;

	gi_become_owner(reservations->table, &saved);
	foreach (cell, indexes)
	{
		Arbiter *arbiter = palloc0(sizeof(Arbiter));

		arbiter->index = lfirst(cell);
		arbiter->is_unflushed = is_unflushed;
		arbiter->deriver = gi_deriver_create(arbiter->index);
		arbiter->store =
			gi_store_open(arbiter->index, gi_claim_timeout(arbiter->index));
		arbiter->kept =
			gi_spool_begin(arbiter->index, GI_SPOOL_AS_PUT, work_mem);
		reservations->arbiters = lappend(reservations->arbiters, arbiter);
	}
	gi_resign(&saved);
	return reservations;
}

static bool
has_row_key(const GiIndex *index, TupleTableSlot *row)
{
	for (int i = index->row_key; i < index->ncolumns; i++)
		if (slot_attisnull(row, index->columns[i].attnum))
			return false;
	return true;
}

/* The placeholder for a row, or NULL if the row needs none */
static GiEntry *
make_placeholder(const Arbiter *arbiter, int32 member, TupleTableSlot *row)
{
	GiEntry *entry;

	/* A constraint refuses such a row, unless a shard's trigger completes it */
	if (!has_row_key(arbiter->index, row))
		return NULL;

	entry = gi_derive(arbiter->deriver, member, 0, row);
	if (entry == NULL || !gi_entry_claims_key(arbiter->index, entry))
		return NULL;
	return gi_entry_copy(arbiter->index, entry);
}

/* Only a hint: it neither waits nor asks the row */
static bool
is_listed(GiIndex *index, const GiEntry *entry)
{
	List *range =
		gi_key_range(index, entry->values, entry->isnull, index->nkeys);
	GiCursor *cursor =
		gi_cursor_open_quietly(index, list_make1(range), SnapshotSelf);
	bool listed = gi_cursor_next(cursor) != NULL;

	gi_cursor_close(cursor);
	return listed;
}

/*
 * A claim that fails leaves the other row's entry locked.  Transactions that
 * merely skip the same keys would then queue, and deadlock.  So a claim that
 * is likely to fail is first tried in a subtransaction, which is rolled back.
 */
static bool
is_taken(const Arbiter *arbiter, GiEntry *entry)
{
	GiIndex *index = arbiter->index;
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;
	volatile bool taken = false;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		GiStore *store = gi_store_open(index, gi_claim_timeout(index));

		taken = !gi_try_claim(store, index, entry, arbiter->is_unflushed);
		gi_store_close(store);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error != NULL)
		ReThrowError(error);
	return taken;
}

static bool
reserve_keys(List *arbiters, int32 member, TupleTableSlot *row)
{
	List *placeholders = NIL;
	ListCell *cell;

	foreach (cell, arbiters)
	{
		Arbiter *arbiter = lfirst(cell);
		GiEntry *entry = make_placeholder(arbiter, member, row);

		if (entry != NULL && is_listed(arbiter->index, entry) &&
			is_taken(arbiter, entry))
			return false;
		placeholders = lappend(placeholders, entry);
	}

	foreach (cell, arbiters)
	{
		Arbiter *arbiter = lfirst(cell);
		GiEntry *entry = list_nth(placeholders, foreach_current_index(cell));

		if (entry != NULL && !gi_try_claim(arbiter->store, arbiter->index,
										   entry, arbiter->is_unflushed))
			return false;
		arbiter->last = entry;
	}
	return true;
}

bool
gi_reserve(GiReservations *reservations, TupleTableSlot *row)
{
	MemoryContext caller = MemoryContextSwitchTo(reservations->row_context);
	GiSavedRole saved;
	bool reserved;

	/*
	 * An entry replaces any other of the same member and row key, and two rows
	 * that are offered may well share a row key.  So each gets its own member.
	 */
	reservations->member = (reservations->member + 1) | PG_INT32_MIN;
	gi_become_owner(reservations->table, &saved);
	reserved = reserve_keys(reservations->arbiters, reservations->member, row);
	gi_resign(&saved);
	MemoryContextSwitchTo(caller);

	if (!reserved)
		gi_reservations_settle(reservations, false);
	return reserved;
}

void
gi_reservations_settle(GiReservations *reservations, bool keep)
{
	MemoryContext caller = MemoryContextSwitchTo(reservations->row_context);
	ListCell *cell;

	foreach (cell, reservations->arbiters)
	{
		Arbiter *arbiter = lfirst(cell);

		if (arbiter->last == NULL)
			continue;
		if (keep)
			gi_spool_put(arbiter->kept, arbiter->last, 0);
		else
			gi_store_apply(arbiter->store, list_make1(arbiter->last), NIL,
						   false);
		arbiter->last = NULL;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(reservations->row_context);
}

/* Remove some of the placeholders; returns whether there may be more */
static bool
release_chunk(Arbiter *arbiter, MemoryContext context)
{
	MemoryContext caller = CurrentMemoryContext;
	List *chunk = NIL;
	GiEntry *entry;
	int32 tag;
	bool full = false;

	while (!full && (entry = gi_spool_next(arbiter->kept, &tag)) != NULL)
	{
		MemoryContextSwitchTo(context);
		chunk = lappend(chunk, gi_entry_copy(arbiter->index, entry));
		full = list_length(chunk) == RELEASE_CHUNK;
		MemoryContextSwitchTo(caller);
	}

	MemoryContextSwitchTo(context);
	if (chunk != NIL)
		gi_store_apply(arbiter->store, chunk, NIL, false);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(context);
	return full;
}

void
gi_reservations_end(GiReservations *reservations)
{
	ListCell *cell;

	foreach (cell, reservations->arbiters)
	{
		Arbiter *arbiter = lfirst(cell);

		while (release_chunk(arbiter, reservations->row_context))
			CHECK_FOR_INTERRUPTS();
		gi_spool_end(arbiter->kept);
		gi_store_close(arbiter->store);
		gi_deriver_free(arbiter->deriver);
	}
	MemoryContextDelete(reservations->row_context);
}
