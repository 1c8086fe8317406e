/*
 * flush.c
 *	  Applying a table's changes, and remembering which partitions they were in.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/owner.h"
#include "trust/trust.h"
#include "write/internal.h"

/* A partition that this session has written to */
typedef struct Written
{
	Oid relid;
	bool in_transaction;
	bool unapplied; /* the entries lack some of this transaction's changes */
	CommandId command; /* the entries were brought up to date by this one */
	TimestampTz last_commit;
} Written;

static HTAB *all_written;
static TimestampTz last_commit = DT_NOBEGIN; /* of any of them */

void
gi_note_partition(Oid relid)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Written *entry;
	bool found;

	if (all_written == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Oid),
						   .entrysize = sizeof(Written)};

		all_written = hash_create("global_index written partitions", 64,
								  &control, HASH_ELEM | HASH_BLOBS);
	}

	entry = hash_search(all_written, &relid, HASH_ENTER, &found);
	if (!found)
		*entry = (Written){.relid = relid, .last_commit = DT_NOBEGIN};
	if (!entry->in_transaction)
		gi_xact.written = lappend(gi_xact.written, entry);
	entry->in_transaction = true;
	gi_xact.flushing = lappend(gi_xact.flushing, entry);
	gi_xact.has_written = true;
	MemoryContextSwitchTo(caller);
}

static Written *
find_written(Oid relid)
{
	return all_written ? hash_search(all_written, &relid, HASH_FIND, NULL) :
						 NULL;
}

void
gi_note_unapplied(const GiMember *member)
{
	Written *entry = find_written(member->partition->relid);

	Assert(entry != NULL && entry->in_transaction);
	entry->unapplied = true;
	gi_doubt_unapplied(member);
}

TimestampTz
gi_write_last_commit(const GiPartition *partition)
{
	const Written *entry;

	if (partition == NULL)
		return last_commit;
	entry = find_written(partition->relid);
	return entry ? entry->last_commit : DT_NOBEGIN;
}

bool
gi_write_is_pending(const GiMember *member, Snapshot snapshot)
{
	const GiPartition *partition = member->partition;
	const Written *entry = find_written(partition->relid);

	/* An older snapshot may see the rows, but does not see their entries. */
	if (entry != NULL && entry->in_transaction &&
		(snapshot->curcid <= entry->command || entry->unapplied ||
		 (member->index->async && partition->is_foreign)))
		return true;
	return gi_statement_changed(partition, snapshot) ||
		   gi_foreign_is_pending(partition->relid) ||
		   gi_local_changes_pending(partition->relid);
}

Bitmapset *
gi_write_may_be_pending(GiTable *table)
{
	Bitmapset *positions = NULL;
	ListCell *cell;

	if (gi_xact.statements != NIL || gi_xact.pending_takes != NIL ||
		gi_xact.local_changes != NIL)
		return bms_add_range(NULL, 0, table->npartitions - 1);
	foreach (cell, gi_xact.written)
	{
		const GiPartition *partition =
			gi_partition_get(table, ((Written *) lfirst(cell))->relid);

		if (partition != NULL && gi_is_attached(partition))
			positions = bms_add_member(positions, partition->position);
	}
	return positions;
}

/* Async indexes get one too, as the writer keeps the local entries */
static List *
begin_deltas(const GiTable *table)
{
	List *deltas = NIL;
	ListCell *cell;

	foreach (cell, table != NULL ? table->indexes : NIL)
		deltas = lappend(deltas, gi_delta_begin(lfirst(cell)));
	return deltas;
}

static void
end_flush(void)
{
	ListCell *cell;

	if (gi_xact.flushing == NIL)
		return;
	foreach (cell, gi_xact.flushing)
		((Written *) lfirst(cell))->command = GetCurrentCommandId(true);
	list_free(gi_xact.flushing);
	gi_xact.flushing = NIL;
	CommandCounterIncrement();
}

void
gi_flush(Oid root)
{
	gi_flush_unclaimed(root, NULL);
}

void
gi_flush_unclaimed(Oid root, List **postponed)
{
	bool final = !gi_statement_writes_table(root);
	bool only_entries = XactLastRecEnd == gi_xact.entries_end;
	bool needs_snapshot = !ActiveSnapshotSet();
	MemoryContext context;
	MemoryContext caller;
	GiTable *table;
	GiSavedRole saved;
	List *deltas;
	ListCell *cell;

	if (!OidIsValid(gi_foreign_any()) && !OidIsValid(gi_local_changes_any()))
		return;

	context = AllocSetContextCreate(CurrentMemoryContext, "global_index flush",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	if (needs_snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());

	table = gi_table_of(root);
	if (table != NULL)
		gi_become_owner(table, &saved);
	deltas = begin_deltas(table);
	if (final || gi_statement_is_prompt(root))
		gi_local_changes_collect(root, table, deltas);
	only_entries &= gi_xact.flushing == NIL;
	gi_foreign_collect(root, table, deltas, final);
	foreach (cell, deltas)
		gi_delta_apply(lfirst(cell), postponed);
	if (table != NULL)
		gi_resign(&saved);
	end_flush();
	if (only_entries)
		gi_xact.entries_end = XactLastRecEnd;

	if (needs_snapshot)
		PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

void
gi_write_flush_all(void)
{
	Oid root;

	gi_statement_end_level(1, true);
	while (OidIsValid(root = gi_local_changes_any()) ||
		   OidIsValid(root = gi_foreign_any()))
		gi_flush(root);
	gi_cascade_run_deferred();
	gi_write_flush_cascades();
}

void
gi_write_end_subtransaction(int level, bool committed)
{
	gi_statement_end_level(level, committed);
	gi_foreign_end_level(level, committed);
	gi_early_end_level(level, committed);
	gi_local_changes_end_level(level, committed);
}

/* Even a commit that failed may have happened on some shards */
void
gi_write_end_transaction(void)
{
	TimestampTz now = gi_xact.written != NIL ? gi_clock() : DT_NOBEGIN;
	ListCell *cell;

	foreach (cell, gi_xact.written)
	{
		Written *entry = lfirst(cell);

		entry->in_transaction = entry->unapplied = false;
		entry->last_commit = last_commit = now;
	}
}
