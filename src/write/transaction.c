/*
 * transaction.c
 *	  Flushing a table's changes, and the writer's part in a commit.
 *
 * The order at commit is: publish doubt; confirm the index servers; commit the
 * shards, the index servers and the coordinator; resolve doubt.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "storage/predicate.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/owner.h"
#include "trust/trust.h"
#include "wake/wake.h"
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
static List *written;  /* by this transaction, in TopTransactionContext */
static List *flushing; /* of those, the ones that the present flush concerns */

static bool has_begun;
static bool is_committing;

/* Where this transaction's WAL ended when it last held nothing but entries */
static XLogRecPtr entries_end;

void
gi_note_begun(void)
{
	has_begun = true;
}

bool
gi_write_has_begun(void)
{
	return has_begun;
}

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
		written = lappend(written, entry);
	entry->in_transaction = true;
	flushing = lappend(flushing, entry);
	has_begun = true;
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
	const Written *entry = find_written(partition->relid);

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

	if (flushing == NIL)
		return;
	foreach (cell, flushing)
		((Written *) lfirst(cell))->command = GetCurrentCommandId(true);
	list_free(flushing);
	flushing = NIL;
	CommandCounterIncrement();
}

void
gi_flush(Oid root)
{
	bool final = !gi_statement_writes_table(root);
	bool only_entries = XactLastRecEnd == entries_end;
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
	if (final)
		gi_local_changes_collect(root, table, deltas);
	only_entries &= flushing == NIL;
	gi_foreign_collect(root, table, deltas, final);
	foreach (cell, deltas)
		gi_delta_apply(lfirst(cell));
	if (table != NULL)
		gi_resign(&saved);
	end_flush();
	if (only_entries)
		entries_end = XactLastRecEnd;

	if (needs_snapshot)
		PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Logical replication, for one, writes rows without running a statement */
static void
flush_all(void)
{
	Oid root;

	gi_statement_end_level(1, true);
	while (OidIsValid(root = gi_local_changes_any()) ||
		   OidIsValid(root = gi_foreign_any()))
		gi_flush(root);
	gi_cascade_run_deferred();
	gi_write_flush_cascades();
}

static void
before_shards_commit(XactEvent event, void *arg)
{
	if (event != XACT_EVENT_PRE_COMMIT || is_committing)
		return;

	flush_all();

	/*
	 * Core looks for a serialization failure only after the shards have
	 * committed.  Once this has passed, a conflict fails the other side.
	 */
	PreCommit_CheckForSerializationFailure();

	is_committing = true;
	gi_doubt_publish();
	gi_remote_confirm();
}

/*
 * Callbacks run newest first, so this one has to be registered after
 * postgres_fdw's, which appears with its first connection.
 */
static void
get_ahead_of_postgres_fdw(void)
{
	RegisterXactCallback(before_shards_commit, NULL);
	gi_borrow_hook = NULL;
}

/*
 * The shards have made the rows durable, and keep the records until the worker
 * has flushed our WAL.  Should a crash lose this commit, the entries are
 * repaired from those, so the client need not wait for a second disk.
 */
static void
after_shards_commit(void)
{
	if (written != NIL)
		gi_test_point("after_shard_commit");
	if (entries_end != InvalidXLogRecPtr && entries_end == XactLastRecEnd)
		set_config_option("synchronous_commit", "off", PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

static void
end_level(int level, bool committed)
{
	gi_statement_end_level(level, committed);
	gi_foreign_end_level(level, committed);
	gi_local_changes_end_level(level, committed);
}

static void
end_transaction(bool committed)
{
	TimestampTz now = written != NIL ? gi_clock() : DT_NOBEGIN;
	ListCell *cell;

	/* Even a commit that failed may have happened on some shards. */
	foreach (cell, written)
	{
		Written *entry = lfirst(cell);

		entry->in_transaction = entry->unapplied = false;
		entry->last_commit = now;
	}
	if (written != NIL && is_committing && !committed)
		gi_worker_wake_at_end();

	end_level(1, committed);
	gi_cascade_forget();
	written = flushing = NIL;
	has_begun = is_committing = false;
	entries_end = InvalidXLogRecPtr;
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			before_shards_commit(event, arg);
			after_shards_commit();
			break;
		case XACT_EVENT_PRE_PREPARE:
			/* A repair leaves doubt for the readers that began before it. */
			flush_all();
			gi_doubt_publish();
			break;
		case XACT_EVENT_COMMIT:
		case XACT_EVENT_PREPARE:
			end_transaction(true);
			break;
		case XACT_EVENT_ABORT:
			end_transaction(false);
			break;
		default:
			break;
	}
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId subxact,
						SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_COMMIT_SUB || event == SUBXACT_EVENT_ABORT_SUB)
		end_level(GetCurrentTransactionNestLevel(),
				  event == SUBXACT_EVENT_COMMIT_SUB);
}

void
gi_write_init(void)
{
	gi_claim_init();
	gi_statement_init();
	gi_borrow_hook = get_ahead_of_postgres_fdw;
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
}
