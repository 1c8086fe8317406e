/*
 * foreign.c
 *	  Taking a statement's changes from the logs of the shards that it wrote to.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "rows/rows.h"
#include "trust/trust.h"
#include "write/internal.h"
#include "write/vacated.h"

/* Milliseconds that a writer waits for each max_backlog records, and at most */
#define THROTTLE_STEP 10
#define MAX_THROTTLE 1000

#define NOT_READY_HINT                                                        \
	"Retry once the partition is ready. The view global_index.watermarks shows what keeps it from that."

/* A partition that was written as some role, since the last flush */
typedef struct Pending
{
	Oid root;
	Oid relid;
	Oid via; /* the foreign table whose connection has the records */
	Oid roleid;
	int level; /* the outermost that wrote */
	bool inserts;
	Bitmapset *updated;
} Pending;

/* The taking of those records */
typedef struct Take
{
	const Pending *pending;
	const GiPartition *partition;
	bool unsure;			/* of having all the records */
	const PGresult *result; /* the latest */
} Take;

/* What the takes of one flush share */
typedef struct Taker
{
	const GiTable *table;
	List *deltas;
	GiLogReader *reader; /* made for the first record */
} Taker;

bool
gi_foreign_note(const GiTable *table, Oid relid, Oid via, Oid roleid,
				bool inserts, const Bitmapset *updated)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Pending *pending = NULL;
	bool is_new;
	ListCell *cell;

	foreach (cell, gi_xact.pending_takes)
	{
		Pending *other = lfirst(cell);

		if (other->relid == relid && other->via == via &&
			other->roleid == roleid)
			pending = other;
	}
	is_new = pending == NULL;
	if (is_new)
	{
		pending = palloc(sizeof(Pending));
		*pending = (Pending){table->relid, relid, via, roleid,
							 GetCurrentTransactionNestLevel()};
		gi_xact.pending_takes = lappend(gi_xact.pending_takes, pending);
	}
	pending->inserts |= inserts;
	pending->updated = bms_add_members(pending->updated, updated);
	MemoryContextSwitchTo(caller);
	return is_new;
}

bool
gi_foreign_is_pending(Oid relid)
{
	ListCell *cell;

	foreach (cell, gi_xact.pending_takes)
		if (((Pending *) lfirst(cell))->relid == relid)
			return true;
	return false;
}

Oid
gi_foreign_any(void)
{
	return gi_xact.pending_takes != NIL ?
			   ((Pending *) linitial(gi_xact.pending_takes))->root :
			   InvalidOid;
}

/* Forget the writes at this level and below, of one table or of all */
static void
forget(Oid root, int level)
{
	ListCell *cell;

	foreach (cell, gi_xact.pending_takes)
	{
		Pending *pending = lfirst(cell);

		if (pending->level >= level &&
			(!OidIsValid(root) || pending->root == root))
		{
			gi_xact.pending_takes =
				foreach_delete_current(gi_xact.pending_takes, cell);
			bms_free(pending->updated);
			pfree(pending);
		}
	}
}

void
gi_foreign_end_level(int level, bool committed)
{
	ListCell *cell;

	if (!committed)
		forget(InvalidOid, level);
	foreach (cell, gi_xact.pending_takes)
		((Pending *) lfirst(cell))->level =
			Min(((Pending *) lfirst(cell))->level, level - 1);
}

static bool
enforces_uniqueness(const GiIndex *index)
{
	return index->unique && index->valid;
}

static void
install_capture(void *partition)
{
	gi_capture_adjust(gi_connect_owner(partition), partition,
					  GI_INSTALL_EXTEND);
}

/*
 * The janitor would get to it, but a unique index cannot let a write pass
 * unrecorded meanwhile.  A failure matters only if the partition is written.
 */
void
gi_foreign_ensure_logs(const GiTable *table)
{
	const GiIndex *index = NULL;
	ListCell *cell;

	foreach (cell, table->nforeign > 0 ? table->indexes : NIL)
		if (enforces_uniqueness(lfirst(cell)))
			index = lfirst(cell);

	for (int i = 0; index != NULL && i < table->npartitions; i++)
	{
		const GiMember *member = &index->members[i];

		if (member->state == GI_MEMBER_BUILDING &&
			member->partition->is_foreign &&
			(member->signature == NULL || member->moved) &&
			gi_writers_of(member->partition) == NIL)
			(void) gi_attempt(install_capture, member->partition);
	}
}

/* Judging by the statements alone, could they have given a row a new key? */
static bool
may_claim_keys(const Pending *pending, const GiIndex *index)
{
	int attnum = -1;

	if (!enforces_uniqueness(index))
		return false;

	while (!pending->inserts &&
		   (attnum = bms_next_member(index->attnums, attnum)) >= 0)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(index->table->desc, attnum - 1);
		AttrNumber own_number =
			get_attnum(pending->relid, NameStr(attribute->attname));

		if (bms_is_member(own_number - FirstLowInvalidHeapAttributeNumber,
						  pending->updated) ||
			(!bms_is_empty(pending->updated) &&
			 get_attgenerated(pending->relid, own_number)))
			return true;
	}
	return pending->inserts;
}

static void
refuse_unrecorded(const GiMember *member)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg("cannot check unique global index \"%s\" for partition \"%s\"",
				member->index->name, member->partition->name),
		 errdetail("The shard did not record the indexed columns of table %s.",
				   member->partition->remote_table),
		 errhint(NOT_READY_HINT)));
}

/* The partition's rows have changed in ways that we cannot learn */
static void
go_without_records(const Take *take, void (*refuse)(const GiMember *))
{
	ListCell *cell;

	foreach (cell, take->partition->table->indexes)
	{
		const GiIndex *index = lfirst(cell);
		const GiMember *member = &index->members[take->partition->position];

		if (may_claim_keys(take->pending, index) || gi_is_referenced(index))
			refuse(member);
		if (!index->async && member->state == GI_MEMBER_BUILT)
			gi_note_unapplied(member);
	}
}

static void
add_record(const Take *take, const GiRecord *record, List *deltas)
{
	ListCell *cell;

	if (record->kind == GI_RECORD_TRUNCATE)
		gi_note_truncated(take->partition);
	if (record->kind == GI_RECORD_ROW && record->before != NULL)
		gi_note_shard_change(take->partition, record->before, record->after);

	foreach (cell, deltas)
	{
		const GiIndex *index = gi_delta_index(lfirst(cell));
		const GiMember *member = &index->members[take->partition->position];

		if (index->async)
			continue;
		gi_doubt_note_taken(member, 1);
		if (record->kind == GI_RECORD_ROW &&
			bms_is_subset(index->attnums, record->attnums))
			gi_delta_add(lfirst(cell), member, record->version, record->before,
						 record->after);
		else if (record->kind == GI_RECORD_TRUNCATE && gi_is_referenced(index))
			gi_refuse_shard_truncation(member);
		else if ((enforces_uniqueness(index) && record->after != NULL) ||
				 gi_is_referenced(index))
			refuse_unrecorded(member);
		else
			gi_note_unapplied(member);
	}
}

static void
add_records(Take *take, Taker *taker)
{
	MemoryContext scratch;
	MemoryContext caller;

	if (PQntuples(take->result) <= 1)
		return;
	if (taker->reader == NULL)
		taker->reader =
			gi_log_reader_create(taker->table, taker->table->attnums);
	scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index record", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);

	gi_note_shard_btrees(take->partition, gi_take_btrees(take->result));
	for (int i = 0; i < PQntuples(take->result) - 1; i++)
	{
		add_record(take, gi_log_read(taker->reader, take->result, i, true),
				   taker->deltas);
		MemoryContextReset(scratch);

		/* So the capture is at work, whatever the worker has found out since. */
		take->unsure = false;
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/*
 * Returns whether the shard has more.  Our lock on its table keeps the trigger
 * as it was, so a look over another connection can settle any doubt about it.
 */
static bool
conclude_take(const Take *take)
{
	GiTakeStatus status = gi_take_status(take->result);

	if (status == GI_TAKE_MORE)
		return true;
	if (status == GI_TAKE_FENCED)
		go_without_records(take, gi_refuse_passive);
	else if ((take->unsure || status == GI_TAKE_UNSURE) &&
			 !gi_log_is_intact(take->partition))
		go_without_records(take, refuse_unrecorded);
	gi_cascade_follow(take->pending->via, take->pending->roleid, take->result);
	return false;
}

/* The capture was dropped, or the worker has yet to migrate it */
static void
explain_missing_capture(void *arg)
{
	if (geterrcode() != ERRCODE_UNDEFINED_SCHEMA &&
		geterrcode() != ERRCODE_UNDEFINED_FUNCTION)
		return;
	errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE);
	errdetail("The shard lacks the change log that a global index needs.");
	errhint(NOT_READY_HINT);
}

GiCall *
gi_foreign_add_take(GiBatch *batch, GiConn *conn, const GiPartition *partition)
{
	GiCall *call = gi_take_add(batch, conn, partition);

	call->explain = explain_missing_capture;
	return call;
}

/* Leaves a result in the take only if the shard need not be asked again */
static void
add_early_records(Take *take, Taker *taker)
{
	const Pending *pending = take->pending;
	const PGresult *current = NULL;
	bool is_current;

	while ((take->result = gi_early_next(pending->relid, pending->roleid,
										 &is_current)) != NULL)
	{
		add_records(take, taker);
		current =
			is_current && pending->via == pending->relid ? take->result : NULL;
	}
	take->result = current;
}

static void
take_all(Taker *taker, List *takes)
{
	ListCell *cell;

	gi_test_point("before_take");
	foreach (cell, takes)
		if (((Take *) lfirst(cell))->result != NULL &&
			!conclude_take(lfirst(cell)))
			takes = foreach_delete_current(takes, cell);
	while (takes != NIL)
	{
		GiBatch batch = {0};
		int n = 0;

		foreach (cell, takes)
		{
			const Take *take = lfirst(cell);

			gi_foreign_add_take(
				&batch, gi_borrow(take->pending->via, take->pending->roleid),
				take->partition);
		}
		gi_batch_run(&batch);
		foreach (cell, takes)
		{
			Take *take = lfirst(cell);

			take->result = ((GiCall *) list_nth(batch.calls, n++))->result;
			add_records(take, taker);
			if (!conclude_take(take))
				takes = foreach_delete_current(takes, cell);
		}
		gi_batch_clear(&batch);
	}
	gi_test_point("after_take");
}

static bool
needs_taking(const Take *take)
{
	const GiPartition *partition = take->partition;

	if (gi_capture_is_passive(partition))
		go_without_records(take, gi_refuse_passive);
	else if (!gi_capture_is_taken(partition->table) &&
			 !gi_has_leftover(partition->serverid))
		return false;
	else if (!take->unsure || gi_log_exists(gi_borrow(take->pending->via,
													  take->pending->roleid),
											partition))
		return true;
	else
		go_without_records(take, refuse_unrecorded);
	return false;
}

/* How many milliseconds a writer should give the worker to catch up */
static long
throttle_of(const GiPartition *partition)
{
	int64 delay = 0;
	ListCell *cell;

	foreach (cell, partition->table->indexes)
	{
		const GiIndex *index = lfirst(cell);
		int64 backlog = gi_trust_backlog(&index->members[partition->position]);

		if (backlog > index->max_backlog)
			delay = Max(delay,
						THROTTLE_STEP * backlog / Max(index->max_backlog, 1));
	}
	return (long) Min(delay, MAX_THROTTLE);
}

/* The takes for the table's pending partitions, from a position in the list */
static List *
begin_takes(GiTable *table, Taker *taker, int position, long *delay)
{
	List *takes = NIL;
	ListCell *cell;

	for_each_from (cell, gi_xact.pending_takes, position)
	{
		Take *take = palloc0(sizeof(Take));

		take->pending = lfirst(cell);
		if (take->pending->root != table->relid ||
			(take->partition =
				 gi_partition_get(table, take->pending->relid)) == NULL)
			continue;
		take->unsure = !gi_log_is_known(take->partition);
		gi_note_partition(take->partition->relid);
		*delay = Max(*delay, throttle_of(take->partition));
		add_early_records(take, taker);
		if (needs_taking(take))
			takes = lappend(takes, take);
	}
	return takes;
}

void
gi_foreign_collect(Oid root, GiTable *table, List *deltas, bool final)
{
	Taker taker = {table, deltas};

	/* A take can show that the shard has changed further partitions. */
	for (int ndone = 0;
		 table != NULL && ndone < list_length(gi_xact.pending_takes);)
	{
		long delay = 0;
		List *takes = begin_takes(table, &taker, ndone, &delay);

		ndone = list_length(gi_xact.pending_takes);
		if (delay > 0 && final)
		{
			gi_test_point("throttle");
			gi_sleep(delay);
		}
		if (takes != NIL)
			take_all(&taker, takes);
	}

	/* A rollback to a savepoint would put an outer level's records back. */
	if (final)
		forget(root, GetCurrentTransactionNestLevel());
	gi_early_forget(root, final);
}
