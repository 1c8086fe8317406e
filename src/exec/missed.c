/*
 * missed.c
 *	  Refusing to write or lock as if a committed row did not exist.
 *
 * Once a transaction has written on a shard, its snapshot there stays, even in
 * READ COMMITTED.  "Insert, or else update" would then meet a duplicate,
 * update no row, and commit.  A key that is newer than that snapshot is in
 * doubt, so only then is there anything to look for.
 *
 * The entries that the old snapshot has no row for are followed over a second
 * connection.  That is the role's own, and the statement's conditions include
 * its policies, so the error tells of a row that it may not see at most that
 * its unique key is taken.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "capture/capture.h"
#include "catalog/owner.h"
#include "exec/missed.h"
#include "reconcile/reconcile.h"
#include "rows/rows.h"
#include "write/write.h"

/* Entries that are looked up at a time */
#define BATCH_SIZE 1000

/* A row that the role may not read, or that we have changed, is not missed */
static bool
may_be_missed(const GiRoute *route, int position, Oid roleid)
{
	const GiIndex *index = route->index;
	const GiMember *member = &index->members[position];

	return route->distrust[position] == GI_DISTRUST_DOUBT &&
		   member->partition->is_foreign &&
		   gi_connection(member->partition->serverid, roleid,
						 GI_CHANNEL_BORROWED)
				   ->xact.use == GI_USE_WRITE &&
		   !gi_write_is_pending(member, route->snapshot) &&
		   !gi_has_truncated(member->partition) &&
		   gi_shard_grants(member, roleid, index->attnums);
}

bool
gi_may_miss_rows(const GiRoute *route, Oid roleid)
{
	if (route->ndistrusted == 0 || IsolationUsesXactSnapshot())
		return false;
	for (int i = 0; i < route->index->table->npartitions; i++)
		if (may_be_missed(route, i, roleid))
			return true;
	return false;
}

/* The rows of these entries as they are now */
static PGresult *
read_afresh(const GiWanted *wanted, const GiMember *member, List *entries,
			const Bitmapset *attnums)
{
	const GiIndex *index = member->index;
	GiConn *conn = gi_connection(member->partition->serverid, wanted->roleid,
								 GI_CHANNEL_READ);
	GiEntry **array = palloc(list_length(entries) * sizeof(GiEntry *));
	GiBatch batch = {0};
	const GiCall *call;
	const char **params;
	StringInfoData sql;

	/* A row whose entry has committed may still be prepared. */
	gi_log_await_orphans(gi_connect_owner(member->partition),
						 member->partition);

	for (int i = 0; i < list_length(entries); i++)
		array[i] = list_nth(entries, i);
	initStringInfo(&sql);
	params =
		gi_append_row_query(&sql, conn, member, attnums, array,
							list_length(entries), LCS_NONE, LockWaitBlock);
	call = gi_batch_add(&batch, conn, sql.data,
						index->ncolumns - index->row_key, params, false);
	gi_batch_run(&batch);
	return call->result;
}

static void
check_entries(const GiWanted *wanted, const GiMember *member, List *entries)
{
	const GiPartition *partition = member->partition;
	TupleDesc desc = partition->table->desc;
	Bitmapset *attnums =
		bms_union(wanted->attnums, gi_row_key_attnums(member->index));
	GiDecoder *decoder = gi_decoder_create(desc, attnums, true);
	GiConn *conn = gi_borrow(partition->relid, wanted->roleid);
	TupleTableSlot *row;
	PGresult *result;
	GiSavedRole saved;

	gi_become_owner(partition->table, &saved);
	entries = gi_rows_without_key(member, conn, entries);
	gi_resign(&saved);
	if (entries == NIL)
		return;

	result = read_afresh(wanted, member, entries, attnums);
	row = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	wanted->econtext->ecxt_scantuple = row;
	for (int i = 0; i < PQntuples(result); i++)
	{
		gi_decoder_store(decoder, result, i, row);
		if (ExecQual(wanted->qual, wanted->econtext))
			ereport(
				ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg("could not serialize access due to concurrent update"),
				 errdetail(
					 "A row of partition \"%s\" got its key after this transaction had written on that shard.",
					 partition->name),
				 errhint("Retry the transaction.")));
	}
	wanted->econtext->ecxt_scantuple = NULL;
	ExecDropSingleTupleTableSlot(row);
	gi_clear(result);
}

static void
check_member(const GiWanted *wanted, const GiMember *member)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index missed", ALLOCSET_DEFAULT_SIZES);
	GiWalk *walk =
		gi_walk_begin(wanted->search, false, wanted->route->snapshot, 0);
	List *entries = NIL;
	bool more = walk != NULL;

	while (more)
	{
		GiEntry *entry = gi_walk_next(walk);
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		CHECK_FOR_INTERRUPTS();
		more = entry != NULL;
		if (more && entry->member == member->id)
			entries = lappend(entries, gi_entry_copy(member->index, entry));
		if (entries != NIL && (!more || list_length(entries) == BATCH_SIZE))
		{
			check_entries(wanted, member, entries);
			entries = NIL;
			MemoryContextReset(scratch);
		}
		MemoryContextSwitchTo(caller);
	}
	if (walk != NULL)
		gi_walk_end(walk);
	MemoryContextDelete(scratch);
}

void
gi_refuse_missed_rows(const GiWanted *wanted)
{
	const GiIndex *index = wanted->route->index;

	for (int i = 0; i < index->table->npartitions; i++)
		if (may_be_missed(wanted->route, i, wanted->roleid))
			check_member(wanted, &index->members[i]);
}
