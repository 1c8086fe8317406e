/*
 * store.c
 *	  Changing entries, wherever they are kept.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "entries/store.h"

/* Errors from the entry tables are put in terms of the index that users know */
static void
explain_error(void *arg)
{
	const GiStore *store = arg;

	switch (geterrcode())
	{
		case ERRCODE_PROGRAM_LIMIT_EXCEEDED:
			errmsg("key is too large for global index \"%s\"",
				   store->index->name);
			errdetail(
				"After compression, the key and the row key together must fit in a third of a page.");
			errhint(
				"Index a hash or a prefix of the value, or move the column to INCLUDE.");
			break;
		case ERRCODE_LOCK_NOT_AVAILABLE:
			errcontext("while waiting for an entry of global index \"%s\"",
					   store->index->name);
			errhint(
				"Retry the transaction. The wait is limited by global_index.claim_timeout, which breaks deadlocks that span servers.");
			break;
		case ERRCODE_T_R_DEADLOCK_DETECTED:
			errcontext("while waiting for an entry of global index \"%s\"",
					   store->index->name);
			break;
		default:
			break;
	}
}

static void
push_error_context(ErrorContextCallback *callback, GiStore *store)
{
	callback->callback = explain_error;
	callback->arg = store;
	callback->previous = error_context_stack;
	error_context_stack = callback;
}

/*
 * Can an entry of this member conflict with a claim?  One that the definition
 * does not know may be newer than the definition, or made up for ON CONFLICT.
 */
bool
gi_member_counts(GiIndex *index, int32 member)
{
	ListCell *cell;

	if (member < 0 || gi_member_get(index, member) != NULL)
		return true;
	foreach (cell, gi_member_rows(index->oid))
	{
		if (((GiMemberRow *) lfirst(cell))->id == member)
			return true;
	}
	return false;
}

GiStore *
gi_store_open(GiIndex *index, int timeout)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index store", ALLOCSET_DEFAULT_SIZES);
	GiStore *store = MemoryContextAllocZero(context, sizeof(GiStore));

	store->index = gi_placement_hold(index);
	store->timeout = timeout;
	store->context = context;
	store->shelves = MemoryContextAllocZero(context, index->nindex_partitions *
														 sizeof(GiShelf *));
	return store;
}

void
gi_store_expect_keys(GiStore *store)
{
	store->exact = true;
}

void
gi_store_close(GiStore *store)
{
	for (int i = 0; i < store->index->nindex_partitions; i++)
	{
		if (store->shelves[i] != NULL)
			gi_shelf_close(store->shelves[i]);
	}
	MemoryContextDelete(store->context);
}

List *
gi_store_apply(GiStore *store, List *removals, List *additions, bool claim)
{
	ErrorContextCallback callback;
	List *conflicts;

	push_error_context(&callback, store);
	conflicts = gi_local_apply(store, removals, additions, claim);
	error_context_stack = callback.previous;
	return conflicts;
}

List *
gi_store_find_rows(GiStore *store, List *rows)
{
	return gi_local_find_rows(store, rows);
}

bool
gi_store_delete(GiStore *store, const GiEntry *entry)
{
	return gi_local_check(store, entry, true);
}

bool
gi_store_unchanged(GiStore *store, const GiEntry *entry)
{
	return gi_local_check(store, entry, false);
}

void
gi_store_load(GiStore *store, GiSpool *entries, bool empty)
{
	ErrorContextCallback callback;

	push_error_context(&callback, store);
	gi_local_load(store, entries, empty);
	error_context_stack = callback.previous;
}

int64
gi_store_sweep(GiStore *store, int32 member, int64 limit)
{
	return gi_local_sweep(store, member, limit);
}

void
gi_entries_init(void)
{
}

bool
gi_store_recover(GiIndex *index)
{
	return false;
}

int
gi_store_sweep_server(Oid serverid, Oid roleid)
{
	return 0;
}

void
gi_store_confirm(void)
{
}
