/*
 * delta.c
 *	  The net effect of any number of row changes on one index.
 *
 * Each image that a row lost counts -1, and each that it got counts +1.  The
 * sums do not depend on the order of the changes, which triggers can upset,
 * and a key that a row held only in passing is never claimed.  All removals
 * are applied before any claim, so that rows can swap keys.
 *
 * While no row has lost an image there is nothing to sum.  The changes are
 * then sorted by key rather than by row, as the store adds them fastest so.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "catalog/owner.h"
#include "reconcile/row_key.h"
#include "trust/trust.h"
#include "write/internal.h"
#include "write/order.h"

/* Entries are held in lists up to these limits, and spooled beyond */
#define BATCH_LENGTH 1000
#define BATCH_MEMORY ((Size) 4 * 1024 * 1024)

typedef struct Change
{
	GiEntry *entry;
	int32 count;
} Change;

/* Entries of one index that were stored without a claim */
typedef struct Postponed
{
	GiIndex *index;
	GiSpool *entries;
} Postponed;

struct GiDelta
{
	GiIndex *index;
	MemoryContext context;
	GiDeriver *deriver;
	bool new_rows;		  /* see gi_delta_expect_new_rows() */
	bool by_row;		  /* the changes have to be summed */
	Bitmapset *positions; /* of the partitions that have changed */

	/* The changes are in one of these two */
	MemoryContext list_context;
	List *changes;
	GiSpool *spool;

	/* While they are applied */
	GiStore *store;
	MemoryContext batch_context;
	List *removals;
	List *rewrites; /* additions that claim no key that the row did not have */
	List *claims;
	GiSpool *later_claims;
	List **postponed;
	List *unbacked; /* additions whose row key is new, and has no B-tree */
	const GiMember *judged; /* the last member that was looked at for one */
	bool backed;
};

GiDelta *
gi_delta_begin(GiIndex *index)
{
	GiDelta *delta = palloc0(sizeof(GiDelta));

	delta->index = index;
	delta->context = CurrentMemoryContext;
	return delta;
}

GiIndex *
gi_delta_index(const GiDelta *delta)
{
	return delta->index;
}

void
gi_delta_expect_new_rows(GiDelta *delta)
{
	Assert(delta->deriver == NULL);
	delta->new_rows = true;
}

static bool
is_full(int length, MemoryContext context)
{
	return length >= BATCH_LENGTH ||
		   MemoryContextMemAllocated(context, false) > BATCH_MEMORY;
}

/* All of a table's indexes share work_mem, with two spools each */
static GiSpool *
begin_spool(const GiDelta *delta, GiSpoolOrder order)
{
	MemoryContext caller = MemoryContextSwitchTo(delta->context);
	int nindexes = list_length(delta->index->table->indexes);
	GiSpool *spool;

	Assert(nindexes > 0);
	spool = gi_spool_begin(delta->index, order,
						   Max(work_mem / (2 * nindexes), 1024));

	MemoryContextSwitchTo(caller);
	return spool;
}

static Change *
make_change(const GiIndex *index, const GiEntry *entry, int32 count)
{
	Change *change = palloc(sizeof(Change));

	*change = (Change){gi_entry_copy(index, entry), count};
	return change;
}

static void
sort_by_row(GiDelta *delta)
{
	GiSpool *by_key = delta->spool;
	const GiEntry *entry;
	int32 count;

	delta->by_row = true;
	if (by_key == NULL)
		return;
	delta->spool = begin_spool(delta, GI_SPOOL_BY_ROW);
	while ((entry = gi_spool_next(by_key, &count)) != NULL)
	{
		gi_spool_put(delta->spool, entry, count);
		CHECK_FOR_INTERRUPTS();
	}
	gi_spool_end(by_key);
}

static void
put_change(GiDelta *delta, const GiEntry *entry, int32 count)
{
	MemoryContext caller;
	ListCell *cell;

	if (delta->spool != NULL)
	{
		gi_spool_put(delta->spool, entry, count);
		return;
	}

	caller = MemoryContextSwitchTo(delta->list_context);
	delta->changes =
		lappend(delta->changes, make_change(delta->index, entry, count));
	MemoryContextSwitchTo(caller);
	if (!is_full(list_length(delta->changes), delta->list_context))
		return;

	delta->spool =
		begin_spool(delta, delta->by_row ? GI_SPOOL_BY_ROW : GI_SPOOL_BY_KEY);
	foreach (cell, delta->changes)
		gi_spool_put(delta->spool, ((Change *) lfirst(cell))->entry,
					 ((Change *) lfirst(cell))->count);
	delta->changes = NIL;
	MemoryContextReset(delta->list_context);
}

void
gi_delta_add(GiDelta *delta, const GiMember *member, int64 version,
			 TupleTableSlot *before, TupleTableSlot *after)
{
	GiEntry *removed;
	GiEntry *added;

	if (member->id == 0)
		return;

	if (delta->deriver == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(delta->context);

		delta->deriver = gi_deriver_create(delta->index);
		delta->list_context = AllocSetContextCreate(
			delta->context, "global_index changes", ALLOCSET_DEFAULT_SIZES);
		MemoryContextSwitchTo(caller);
	}

	removed =
		before ? gi_derive(delta->deriver, member->id, version, before) : NULL;
	added =
		after ? gi_derive(delta->deriver, member->id, version, after) : NULL;
	if (removed != NULL && added != NULL &&
		gi_entry_identical(delta->index, removed, added))
		return;
	if (removed != NULL && !delta->by_row)
		sort_by_row(delta);
	if (!delta->by_row &&
		!bms_is_member(member->partition->position, delta->positions))
	{
		MemoryContext caller = MemoryContextSwitchTo(delta->context);

		delta->positions =
			bms_add_member(delta->positions, member->partition->position);
		MemoryContextSwitchTo(caller);
	}
	if (removed != NULL)
		put_change(delta, removed, -1);
	if (added != NULL)
		put_change(delta, added, 1);
}

static void
apply_batch(GiDelta *delta)
{
	MemoryContext caller = MemoryContextSwitchTo(delta->batch_context);

	if (delta->unbacked != NIL)
		gi_claim_row_keys(delta->store, delta->index, delta->unbacked);
	if (delta->rewrites != NIL ||
		(delta->removals != NIL && delta->claims == NIL))
	{
		gi_store_apply(delta->store, delta->removals, delta->rewrites, false);
		delta->removals = NIL;
	}
	if (delta->claims != NIL)
		gi_claim(delta->store, delta->index, delta->removals, delta->claims);

	MemoryContextSwitchTo(caller);
	delta->removals = delta->rewrites = delta->claims = delta->unbacked = NIL;
	MemoryContextReset(delta->batch_context);
}

static void
add_to_batch(GiDelta *delta, List **list, const GiEntry *entry)
{
	MemoryContext caller = MemoryContextSwitchTo(delta->batch_context);

	*list = lappend(*list, gi_entry_copy(delta->index, entry));
	MemoryContextSwitchTo(caller);
}

static void
apply_if_full(GiDelta *delta)
{
	if (delta->spool != NULL &&
		is_full(list_length(delta->removals) + list_length(delta->rewrites) +
					list_length(delta->claims) + list_length(delta->unbacked),
				delta->batch_context))
		apply_batch(delta);
}

static bool
is_backed(GiDelta *delta, const GiMember *member)
{
	if (delta->judged != member)
		delta->backed = gi_row_key_is_backed(member);
	delta->judged = member;
	return delta->backed;
}

static void
postpone(GiDelta *delta, const GiEntry *entry)
{
	Postponed *postponed = NULL;
	ListCell *cell;

	foreach (cell, *delta->postponed)
		if (((Postponed *) lfirst(cell))->index == delta->index)
			postponed = lfirst(cell);
	if (postponed == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
		ResourceOwner owner = CurrentResourceOwner;

		postponed = palloc(sizeof(Postponed));
		postponed->index = delta->index;
		/* Its file has to outlive a subtransaction. */
		CurrentResourceOwner = TopTransactionResourceOwner;
		postponed->entries =
			gi_spool_begin(delta->index, GI_SPOOL_AS_PUT, work_mem);
		CurrentResourceOwner = owner;
		*delta->postponed = lappend(*delta->postponed, postponed);
		MemoryContextSwitchTo(caller);
	}
	gi_spool_put(postponed->entries, entry, 0);
	add_to_batch(delta, &delta->rewrites, entry);
}

/* The entry of a row that had none, or one with another key */
static void
add_new_key(GiDelta *delta, const GiEntry *entry)
{
	const GiMember *member = gi_member_get(delta->index, entry->member);

	gi_order_note_key(member, entry, 1);
	if (!gi_entry_claims_key(delta->index, entry) ||
		member->partition->prepared)
		add_to_batch(delta, &delta->rewrites, entry);
	else if (delta->postponed != NULL)
		postpone(delta, entry);
	else if (delta->later_claims != NULL)
		gi_spool_put(delta->later_claims, entry, 0);
	else
		add_to_batch(delta, &delta->claims, entry);
}

/* Act on the sums of one row's images */
static void
conclude_row(GiDelta *delta, List *sums)
{
	GiIndex *index = delta->index;
	const GiMember *member = NULL;
	const GiEntry *removed = NULL;
	const GiEntry *added = NULL;
	bool keeps_key;
	ListCell *cell;

	foreach (cell, sums)
	{
		const Change *sum = lfirst(cell);

		member = gi_member_get(index, sum->entry->member);
		if (sum->count > 0 && (sum->count > 1 || added != NULL))
			gi_row_key_repeated(member, sum->entry);
		*(sum->count > 0 ? &added : &removed) = sum->entry;
		gi_doubt_add(member, sum->entry);
	}

	if (removed == NULL && added != NULL && !is_backed(delta, member))
		add_to_batch(delta, &delta->unbacked, added);

	keeps_key = removed != NULL && added != NULL &&
				gi_compare_keys(index, removed, added) == 0;
	if (removed != NULL && !keeps_key)
	{
		gi_order_note_key(member, removed, -1);
		add_to_batch(delta, &delta->removals, removed);
	}
	if (keeps_key)
		add_to_batch(delta, &delta->rewrites, added);
	else if (added != NULL)
		add_new_key(delta, added);
	apply_if_full(delta);
}

/* Returns the sums, without any that has come to zero */
static List *
add_to_sums(const GiIndex *index, List *sums, const GiEntry *entry,
			int32 count)
{
	ListCell *cell;

	foreach (cell, sums)
	{
		Change *sum = lfirst(cell);

		if (!gi_entry_identical(index, sum->entry, entry))
			continue;
		sum->count += count;
		sum->entry->version = Max(sum->entry->version, entry->version);
		return sum->count == 0 ? list_delete_cell(sums, cell) : sums;
	}
	return lappend(sums, make_change(index, entry, count));
}

/* qsort_arg() comparator for the cells of a list of Change */
static int
compare_changes(const void *a, const void *b, void *arg)
{
	const GiDelta *delta = arg;

	return (delta->by_row ? gi_compare_rows : gi_compare_keys)(
		delta->index, ((Change *) lfirst((const ListCell *) a))->entry,
		((Change *) lfirst((const ListCell *) b))->entry);
}

/* In their order; "position" counts from 0 */
static const GiEntry *
next_change(GiDelta *delta, int position, int32 *count)
{
	const Change *change;

	if (delta->spool != NULL)
		return gi_spool_next(delta->spool, count);
	if (position == list_length(delta->changes))
		return NULL;
	change = list_nth(delta->changes, position);
	*count = change->count;
	return change->entry;
}

static void
conclude_rows(GiDelta *delta)
{
	MemoryContext row_context = AllocSetContextCreate(
		delta->context, "global_index row", ALLOCSET_SMALL_SIZES);
	List *sums = NIL;
	const GiEntry *entry;
	int32 count;

	for (int i = 0; (entry = next_change(delta, i, &count)) != NULL;
		 i += delta->spool == NULL)
	{
		MemoryContext caller;

		if (sums == NIL ||
			gi_compare_rows(delta->index, ((Change *) linitial(sums))->entry,
							entry) != 0)
		{
			conclude_row(delta, sums);
			sums = NIL;
			MemoryContextReset(row_context);
		}
		caller = MemoryContextSwitchTo(row_context);
		sums = add_to_sums(delta->index, sums, entry, count);
		MemoryContextSwitchTo(caller);
		CHECK_FOR_INTERRUPTS();
	}
	conclude_row(delta, sums);
	apply_batch(delta);
}

/* Could two of the rows have one row key?  Only the sums would show that. */
static bool
any_unbacked(GiDelta *delta)
{
	int position = -1;

	while ((position = bms_next_member(delta->positions, position)) >= 0)
		if (!is_backed(delta, &delta->index->members[position]))
			return true;
	return false;
}

static void
add_rows(GiDelta *delta)
{
	const GiEntry *entry;
	int32 count;

	gi_store_expect_new_rows(delta->store, delta->new_rows);
	for (int i = 0; (entry = next_change(delta, i, &count)) != NULL;
		 i += delta->spool == NULL)
	{
		Assert(count == 1);
		gi_doubt_add(gi_member_get(delta->index, entry->member), entry);
		add_new_key(delta, entry);
		apply_if_full(delta);
	}
	apply_batch(delta);
}

static void
claim_spooled(GiDelta *delta)
{
	const GiEntry *entry;
	int32 tag;

	while ((entry = gi_spool_next(delta->later_claims, &tag)) != NULL)
	{
		add_to_batch(delta, &delta->claims, entry);
		apply_if_full(delta);
	}
	apply_batch(delta);
	gi_spool_end(delta->later_claims);
}

void
gi_delta_apply(GiDelta *delta, List **postponed)
{
	delta->postponed = postponed;
	if (delta->deriver != NULL)
		gi_deriver_free(delta->deriver);
	if (delta->changes == NIL && delta->spool == NULL)
		return;

	delta->batch_context = AllocSetContextCreate(
		delta->context, "global_index batch", ALLOCSET_DEFAULT_SIZES);
	delta->store = gi_store_open(delta->index, gi_claim_timeout(delta->index));
	gi_store_expect_keys(delta->store);

	if (!delta->by_row && !delta->new_rows && any_unbacked(delta))
		sort_by_row(delta);
	if (delta->spool == NULL)
		qsort_arg(delta->changes->elements, list_length(delta->changes),
				  sizeof(ListCell), compare_changes, delta);
	else if (delta->index->unique && delta->by_row)
		delta->later_claims = begin_spool(delta, GI_SPOOL_AS_PUT);

	if (delta->by_row)
		conclude_rows(delta);
	else
		add_rows(delta);
	if (delta->later_claims != NULL)
		claim_spooled(delta);
	if (delta->spool != NULL)
		gi_spool_end(delta->spool);
	gi_store_close(delta->store);
}

/* The rows may have changed or gone since, so their entries are looked up */
static void
claim_postponed(const Postponed *postponed)
{
	GiIndex *index = gi_index_get(postponed->index->oid, true);
	MemoryContext context;
	MemoryContext caller;
	GiSavedRole saved;
	GiStore *store;
	List *rows;

	if (index == NULL || index->store != postponed->index->store)
		return;
	gi_become_owner(index->table, &saved);
	store = gi_store_open(index, gi_claim_timeout(index));
	gi_store_expect_keys(store);
	context = AllocSetContextCreate(CurrentMemoryContext, "global_index batch",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	while ((rows = gi_spool_batch(postponed->entries)) != NIL)
	{
		List *claims = NIL;
		ListCell *cell;

		foreach (cell, gi_store_find_rows(store, rows))
			if (gi_entry_claims_key(index, lfirst(cell)))
				claims = lappend(claims, lfirst(cell));
		if (claims != NIL)
			gi_claim(store, index, NIL, claims);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	gi_store_close(store);
	gi_resign(&saved);
}

void
gi_postponed_end(List *postponed, bool claim)
{
	ListCell *cell;

	foreach (cell, claim ? postponed : NIL)
		claim_postponed(lfirst(cell));
	foreach (cell, postponed)
		gi_spool_end(((Postponed *) lfirst(cell))->entries);
	list_free_deep(postponed);
}
