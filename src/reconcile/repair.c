/*
 * repair.c
 *	  Making the entries of some rows agree with them, under live writes.
 *
 * Writers change a base row first and its entry afterwards.  Three rules keep
 * a repair from undoing their work:
 *
 * An entry is written only under a share lock on its row, and also when it is
 * equal.  Whoever changed the row before has an entry to wait for, and whoever
 * changes it next finds ours.
 *
 * A row that does not exist cannot be locked, so an entry is removed only if
 * it has not changed since before the row was looked for.
 *
 * A writer that holds an entry may be waiting for one of our row locks, in a
 * cycle that no server can see.  So we never wait long.
 *
 * An async index has no writers but the holder of GI_LOCK_REPAIR, and every
 * later change of a row is in the log, so it needs no row locks.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "catalog/duplicate.h"
#include "reconcile/internal.h"
#include "trust/trust.h"

/* The longest wait, in milliseconds, for a shard's word on a duplicate */
#define DUPLICATE_CHECK_TIMEOUT 1000

/* Enough halvings of a batch to single out one locked entry */
#define MAX_SPLITS 20

typedef struct Repair
{
	const GiMember *member;
	GiConn *conn; /* NULL for a local partition */
	List *rows;

	List *deferred;
	int64 nrepaired;
} Repair;

typedef struct DuplicateCheck
{
	const GiMember *member;
	GiEntry *entry;
	GiConn *conn;
	bool real;
} DuplicateCheck;

void
gi_member_lock(const GiMember *member, LOCKMODE mode)
{
	LOCKTAG tag;

	GI_SET_LOCKTAG(tag, GI_LOCK_REPAIR, member->index->oid, member->id);
	(void) LockAcquire(&tag, mode, false, false);
}

bool
gi_member_try_lock(const GiMember *member)
{
	LOCKTAG tag;

	GI_SET_LOCKTAG(tag, GI_LOCK_REPAIR, member->index->oid, member->id);
	return LockAcquire(&tag, ExclusiveLock, false, true) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

void
gi_member_unlock(const GiMember *member, LOCKMODE mode)
{
	LOCKTAG tag;

	GI_SET_LOCKTAG(tag, GI_LOCK_REPAIR, member->index->oid, member->id);
	LockRelease(&tag, mode, false);
}

static void
check_duplicate(void *arg)
{
	DuplicateCheck *check = arg;

	check->conn = gi_member_connect(check->member);
	if (check->conn != NULL)
		check->conn->timeout = DUPLICATE_CHECK_TIMEOUT;
	check->real = gi_row_has_key(check->member, check->conn, check->entry);
}

/*
 * The other entry may be of a row that has given the key up, in a record that
 * is not applied yet.  If its shard cannot say, the duplicate is reported.
 */
static bool
is_real_duplicate(const Repair *repair, const GiMember *other, GiEntry *entry)
{
	DuplicateCheck check = {.member = other, .entry = entry, .real = true};
	GiStatus status;

	/* An error on this connection would cost the row locks. */
	if (repair->conn != NULL &&
		other->partition->serverid == repair->member->partition->serverid)
		return gi_row_has_key(other, repair->conn, entry);

	gi_trust_status(other, NULL, &status);
	if (status.last_error == NULL)
		(void) gi_attempt(check_duplicate, &check);
	if (check.conn != NULL)
		check.conn->timeout = gi_remote_timeout;
	return check.real;
}

/* The log is read by people who may not see the key, so it is not named. */
static void
report_duplicates(const Repair *repair, const GiLook *look, List *conflicts)
{
	GiIndex *index = repair->member->index;
	const GiMember *example = NULL;
	const GiRowState *counted = NULL;
	const GiRowState *noted = NULL;
	int count = 0;
	ListCell *cell;

	foreach (cell, conflicts)
	{
		GiConflict *conflict = lfirst(cell);
		const GiMember *other = gi_member_get(index, conflict->theirs->member);
		const GiRowState *state = gi_look_find(look, conflict->ours);
		bool known = state->entries != NIL &&
					 gi_compare_keys(index, linitial(state->entries),
									 conflict->ours) == 0;

		/* Also if it is known: index servers may have committed without us */
		if (state != noted)
			gi_duplicate_note(index, conflict->ours->values,
							  conflict->ours->isnull);
		noted = state;

		if (other == NULL || known || state == counted ||
			!is_real_duplicate(repair, other, conflict->theirs))
			continue;
		example = other;
		counted = state;
		count++;
	}
	if (example == NULL)
		return;

	gi_count(index, GI_COUNT_DUPLICATES, count);
	ereport(
		LOG,
		(errcode(ERRCODE_UNIQUE_VIOLATION),
		 errmsg("unique global index \"%s\" has a duplicate key", index->name),
		 errdetail(
			 "A row of partition \"%s\" has the same key as one of partition \"%s\".",
			 repair->member->partition->name, example->partition->name),
		 errhint("global_index.verify() lists the rows.")));
}

/*
 * Could this transaction have written the entry, for a row that conn cannot
 * see?
 */
static bool
may_be_own(const Repair *repair, const GiEntry *entry)
{
	return gi_writers_of(repair->member->partition) != NIL &&
		   (gi_store_commits_apart(repair->member->index) ||
			TransactionIdIsCurrentTransactionId(entry->xmin));
}

/*
 * Remove what an addition would not replace.  Returns false to try again
 * later.
 */
static bool
remove_strays(const Repair *repair, GiStore *store, const GiRowState *state)
{
	ListCell *cell;

	if (state->expected != NULL && list_length(state->entries) == 1 &&
		gi_store_well_placed(repair->member->index, linitial(state->entries)))
		return true;
	foreach (cell, state->entries)
		if (may_be_own(repair, lfirst(cell)) ||
			!gi_store_delete(store, lfirst(cell)))
			return false;
	return true;
}

/* A reader's snapshot of the shard may still have the row as it was */
static void
doubt_row(const GiMember *member, const GiRowState *state)
{
	ListCell *cell;

	foreach (cell, state->entries)
		gi_doubt_add(member, lfirst(cell));
	if (state->expected != NULL)
		gi_doubt_add(member, state->expected);
}

static void
write_entries(Repair *repair, GiStore *store, GiLook *look, bool locked)
{
	GiIndex *index = repair->member->index;
	List *removals = NIL;
	List *additions = NIL;

	for (int i = 0; i < look->nrows; i++)
	{
		GiRowState *state = &look->rows[i];
		bool wrong = gi_row_problem(index, state, NULL) != GI_SOUND;

		if (!locked && state->expected == NULL)
			removals = list_concat(removals, state->entries);
		else if (state->busy || !remove_strays(repair, store, state))
		{
			repair->deferred = lappend(repair->deferred, &state->row);
			continue;
		}
		if (state->expected != NULL && (locked || wrong))
			additions = lappend(additions, state->expected);
		if (wrong && !index->async)
			doubt_row(repair->member, state);
		repair->nrepaired += wrong;
	}
	if (removals != NIL || additions != NIL)
		report_duplicates(
			repair, look,
			gi_store_apply(store, removals, additions, index->unique));
}

static void
repair_rows(void *arg)
{
	Repair *repair = arg;
	const GiMember *member = repair->member;
	bool locked = !member->partition->is_foreign || !member->index->async;

	/* The worker's connection has a short lock timeout as it is. */
	bool begins =
		member->partition->is_foreign && (locked || repair->conn == NULL);
	GiStore *store;
	GiLook *look;

	gi_member_lock(member, ExclusiveLock);
	if (repair->conn == NULL)
		repair->conn = gi_member_connect(member);
	look = gi_look_begin(member, repair->conn, repair->rows);
	store = gi_store_open(member->index, GI_BRIEF_WAIT);

	/* The entries come first: see the rule for removing one. */
	gi_look_at_entries(look, store);
	if (begins)
		gi_command(
			repair->conn,
			"BEGIN; SET LOCAL lock_timeout = " CppAsString2(GI_BRIEF_WAIT));
	gi_look_at_base(look, locked ? GI_LOOK_LOCK : GI_LOOK_VERSION);
	gi_test_point("repair_read");

	write_entries(repair, store, look, locked);
	gi_store_close(store);

	/*
	 * Only the end of the shard's transaction releases a row lock, so if this
	 * succeeds, the locks lasted until the entries were written.  They need
	 * not last until our commit, which may be far off if a user called
	 * reconcile(): a later writer of these rows waits for the entries instead,
	 * and the worker for GI_LOCK_REPAIR.  A rollback does not wait for the
	 * disk.
	 */
	if (begins)
		gi_command(repair->conn, "ROLLBACK");
}

List *
gi_repair_rows(const GiMember *member, GiConn *conn, List *rows)
{
	List *batches = rows != NIL ? list_make1(rows) : NIL;
	List *deferred = NIL;

	for (int i = 0; i < list_length(batches); i++)
	{
		Repair repair = {
			.member = member, .conn = conn, .rows = list_nth(batches, i)};
		ErrorData *error = gi_attempt(repair_rows, &repair);
		int half = list_length(repair.rows) / 2;

		if (error != NULL && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
			ReThrowError(error);

		/* For an async index, the worker's repairs are ordinary maintenance. */
		if (error == NULL && member->state == GI_MEMBER_BUILT &&
			(conn == NULL || !member->index->async))
			gi_count(member->index, GI_COUNT_REPAIRS, repair.nrepaired);

		/* One locked entry should not hold up the rest of its batch. */
		if (error != NULL && half > 0 && i < MAX_SPLITS)
		{
			batches = lappend(batches, list_copy_tail(repair.rows, half));
			batches =
				lappend(batches, list_truncate(list_copy(repair.rows), half));
		}
		else
			deferred = list_concat(deferred, error != NULL ? repair.rows :
															 repair.deferred);
	}
	return deferred;
}
