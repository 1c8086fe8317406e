/*
 * recount.c
 *	  Which of the keys that were duplicates still are.
 *
 * Only a repair stores a second entry for a unique key, and it notes the key.
 * So the entries of the noted keys tell, and no shard need be asked.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/duplicate.h"
#include "catalog/owner.h"
#include "reconcile/reconcile.h"

typedef struct Recount
{
	GiIndex *index;
	bool renew; /* replace the notes by one for each duplicate */

	GiSpool *keys;
	int64 nnotes;
	int64 nopen; /* of those, the ones about every key */
	int64 nduplicates;
} Recount;

static void
collect_key(Datum *values, bool *isnull, void *arg)
{
	Recount *recount = arg;
	GiEntry *entry = gi_entry_create(recount->index, 0, 0);

	recount->nnotes++;
	recount->nopen += values == NULL;
	if (values == NULL)
		return;
	memcpy(entry->values, values, recount->index->nkeys * sizeof(Datum));
	memcpy(entry->isnull, isnull, recount->index->nkeys * sizeof(bool));
	gi_spool_put(recount->keys, entry, 0);
}

/* The snapshot is taken after the notes were read, and so shows their entries */
static void
count_in_ranges(Recount *recount, List *ranges)
{
	GiIndex *index = recount->index;
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	GiCursor *cursor = gi_cursor_open_quietly(index, ranges, snapshot);
	GiEntry *first = NULL; /* of those that have the present key */
	bool counted = false;
	GiEntry *entry;

	while ((entry = gi_cursor_next(cursor)) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (first == NULL || gi_compare_keys(index, first, entry) != 0)
		{
			if (first != NULL)
				gi_entry_free(index, first);
			first = gi_entry_copy(index, entry);
			counted = false;
		}
		else if (!counted && gi_entry_claims_key(index, entry) &&
				 gi_compare_rows(index, first, entry) != 0)
		{
			counted = true;
			recount->nduplicates++;
			if (recount->renew)
				gi_duplicate_note(index, entry->values, entry->isnull);
		}
	}
	gi_cursor_close(cursor);
	UnregisterSnapshot(snapshot);
}

static void
count_noted_keys(Recount *recount)
{
	GiIndex *index = recount->index;
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(
		caller, "global_index recount", ALLOCSET_DEFAULT_SIZES);
	GiEntry *last = NULL;
	List *ranges = NIL;
	GiEntry *key;

	do
	{
		key = gi_spool_next(recount->keys, NULL);
		if (key != NULL && last != NULL &&
			gi_compare_keys(index, last, key) == 0)
			continue;

		MemoryContextSwitchTo(scratch);
		if (list_length(ranges) >= (key == NULL ? 1 : GI_BATCH_SIZE))
		{
			count_in_ranges(recount, ranges);
			MemoryContextReset(scratch);
			ranges = NIL;
		}
		if (key != NULL)
		{
			last = gi_entry_copy(index, key);
			ranges = lappend(ranges, gi_key_range(index, last->values,
												  last->isnull, index->nkeys));
		}
		MemoryContextSwitchTo(caller);
	} while (key != NULL);
	MemoryContextDelete(scratch);
}

static Recount
count_duplicates(GiIndex *index, bool renew)
{
	Recount recount = {index, renew};
	GiSavedRole saved;

	gi_become_owner(index->table, &saved);
	recount.keys = gi_spool_begin(index, GI_SPOOL_BY_KEY, work_mem);
	gi_duplicate_notes(index, renew, collect_key, &recount);
	if (recount.nopen > 0)
		count_in_ranges(&recount, list_make1(NIL));
	else
		count_noted_keys(&recount);
	gi_spool_end(recount.keys);
	gi_resign(&saved);
	return recount;
}

int64
gi_count_duplicates(GiIndex *index)
{
	return index->unique ? count_duplicates(index, false).nduplicates : 0;
}

static void
count_open_note(Datum *values, bool *isnull, void *nopen)
{
	*(int64 *) nopen += values == NULL;
}

/* While nothing changes, this writes nothing */
void
gi_forget_ended_duplicates(GiIndex *index, bool (*catch_up)(const GiIndex *))
{
	int64 nopen = 0;

	gi_duplicate_notes(index, false, count_open_note, &nopen);
	if (nopen == 0)
	{
		Recount found = count_duplicates(index, false);

		if (found.nduplicates == found.nnotes)
			return;
	}
	else if (!catch_up(index))
		return;

	/* The wait was too early for a note that has come since */
	if (count_duplicates(index, true).nopen > nopen)
		gi_duplicate_note(index, NULL, NULL);
}
