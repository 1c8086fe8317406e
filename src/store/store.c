/*
 * store.c
 *	  Making a store and changing its entries, wherever they are kept.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/memutils.h"

#include "store/servers/servers.h"

uint64 gi_store_operations;

typedef struct Operation
{
	ErrorContextCallback callback;
	int guc_level;
} Operation;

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
				"Retry the transaction. The wait is limited by lock_timeout, and by global_index.claim_timeout, which breaks deadlocks that span servers.");
			break;
		case ERRCODE_T_R_DEADLOCK_DETECTED:
			errcontext("while waiting for an entry of global index \"%s\"",
					   store->index->name);
			break;
		default:
			break;
	}
}

/* Begin an operation on the keys of some entries, or on any if there are none */
static void
enter(Operation *operation, GiStore *store, List *entries)
{
	operation->callback =
		(ErrorContextCallback){error_context_stack, explain_error, store};
	error_context_stack = &operation->callback;
	gi_store_operations++;
	operation->guc_level = gi_limit_waits(store->timeout);
	store->index = entries != NIL ?
					   gi_placement_hold_keys(store->index, entries) :
					   gi_placement_hold(store->index);
}

static void
leave(const Operation *operation)
{
	AtEOXact_GUC(true, operation->guc_level);
	error_context_stack = operation->callback.previous;
}

char *
gi_column_name(const GiIndex *index, int column)
{
	if (column < index->nkeys)
		return psprintf("key%d", column + 1);
	if (column < index->row_key)
		return psprintf("include%d", column - index->nkeys + 1);
	if (column < index->ncolumns)
		return psprintf("row%d", column - index->row_key + 1);
	return column == GI_MEMBER_COLUMN(index) ? "member" : "version";
}

bool
gi_store_commits_apart(const GiIndex *index)
{
	return gi_methods_of(index)->commits_apart;
}

void
gi_store_create(GiIndex *index, bool passive)
{
	if (GI_NORDERED(index) >= INDEX_MAX_KEYS)
		ereport(
			ERROR,
			(errcode(ERRCODE_TOO_MANY_COLUMNS),
			 errmsg(
				 "the key and the row key of global index \"%s\" have more than %d columns together",
				 index->name, INDEX_MAX_KEYS - 1)));

	Assert(index->store != 0);
	gi_methods_of(index)->create(index, passive);
}

GiIndex *
gi_store_await(GiIndex *index)
{
	const GiStoreMethods *methods = gi_methods_of(index);

	return methods->await != NULL ? methods->await(index) : index;
}

char *
gi_store_table_name(const GiIndex *index, int partition)
{
	return gi_methods_of(index)->table_name(index, partition);
}

int64
gi_store_size(const GiIndex *index, int partition)
{
	return gi_methods_of(index)->size(index, partition);
}

GiStore *
gi_store_open(GiIndex *index, int timeout)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index store", ALLOCSET_DEFAULT_SIZES);
	GiStore *store = MemoryContextAllocZero(
		context,
		offsetof(GiStore, rels) + index->nindex_partitions * sizeof(void *));

	store->index = index;
	store->methods = gi_methods_of(index);
	store->timeout = timeout;
	store->context = context;
	return store;
}

void
gi_store_expect_keys(GiStore *store)
{
	store->exact = true;
}

void
gi_store_expect_new_rows(GiStore *store, bool is_sure)
{
	store->exact = store->mostly_new = true;
	store->all_new = is_sure;
}

void
gi_store_close(GiStore *store)
{
	if (store->methods->close != NULL)
		store->methods->close(store);
	MemoryContextDelete(store->context);
}

/* Placeholders do not count */
static void
count_writes(const GiIndex *index, List *entries)
{
	ListCell *cell;

	foreach (cell, entries)
	{
		const GiEntry *entry = lfirst(cell);

		if (entry->member < 0)
			continue;
		gi_count_key(index, gi_entry_hash(index, entry), true);
		gi_count_partition(index, gi_entry_partition(index, entry), true);
	}
}

List *
gi_store_apply(GiStore *store, List *removals, List *additions, bool claim)
{
	List *keyed =
		store->exact ? list_concat_copy(removals, additions) : additions;
	Operation operation;
	List *conflicts;

	if (removals == NIL && additions == NIL)
		return NIL;
	enter(&operation, store, store->exact ? keyed : NIL);
	conflicts = store->methods->apply(
		store, removals, additions,
		claim || (store->index->unique && store->index->table->has_prepared));
	gi_record_collisions(store);
	leave(&operation);
	count_writes(store->index, keyed);
	return claim ? conflicts : NIL;
}

List *
gi_store_reserve(GiStore *store, List *entries)
{
	Operation operation;
	List *conflicts;

	Assert(store->exact && entries != NIL);
	enter(&operation, store, entries);
	conflicts = store->methods->reserve(store, entries);
	leave(&operation);
	return conflicts;
}

List *
gi_store_find_rows(GiStore *store, List *rows)
{
	Operation operation;
	List *entries;

	enter(&operation, store, NIL);
	entries = store->methods->find_rows(store, rows);
	leave(&operation);
	return entries;
}

static bool
check(GiStore *store, const GiEntry *entry, bool remove)
{
	Operation operation;
	bool exists;

	Assert(ItemPointerIsValid(&entry->tid));
	enter(&operation, store, NIL);
	exists = store->methods->check(store, entry, remove);
	leave(&operation);
	return exists;
}

bool
gi_store_delete(GiStore *store, const GiEntry *entry)
{
	return check(store, entry, true);
}

bool
gi_store_unchanged(GiStore *store, const GiEntry *entry)
{
	return check(store, entry, false);
}

void
gi_store_load(GiStore *store, GiSpool *entries)
{
	MemoryContext context = AllocSetContextCreate(
		store->context, "global_index load", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Operation operation;
	List *batch;

	enter(&operation, store, NIL);
	store->fresh = gi_store_is_fresh(store->index);
	do
	{
		MemoryContextReset(context);
		batch = gi_spool_batch(entries);
		store->methods->load(store, batch);
	} while (batch != NIL);
	leave(&operation);
	MemoryContextSwitchTo(caller);
}

int64
gi_store_sweep(GiStore *store, int32 member, int64 limit)
{
	Operation operation;
	int64 count;

	enter(&operation, store, NIL);
	count = store->methods->sweep(store, member, limit);
	leave(&operation);
	return count;
}

void
gi_store_request_memory(void)
{
	gi_traffic_request();
	gi_silence_request();
}

void
gi_store_attach_memory(void)
{
	gi_traffic_attach();
	gi_silence_attach();
}
