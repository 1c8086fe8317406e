/*
 * fetch_shards.c
 *	  Fetching rows by row key from shards, all of them at once.
 *
 * The statements run over postgres_fdw's connections, and so within the user's
 * transaction on each shard, unless a fast read can take them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"

#include "exec/fast_read.h"
#include "exec/scan.h"
#include "rows/rows.h"

typedef struct Reading
{
	GiScan *scan;
	List *fetches;
	GiBatch batch; /* has a call for each */
} Reading;

static void
add_query(GiBatch *batch, GiConn *conn, const GiFetch *fetch)
{
	const GiIndex *index = fetch->member->index;
	GiEntry **entries = palloc(fetch->npointers * sizeof(GiEntry *));
	const char **params;
	StringInfoData sql;

	for (int i = 0; i < fetch->npointers; i++)
		entries[i] = fetch->pointers[i]->entry;

	initStringInfo(&sql);
	params =
		gi_append_row_query(&sql, conn, fetch->member, fetch->attnums, entries,
							fetch->npointers, LCS_NONE, LockWaitBlock);

	/*
	 * A prepared statement fails once a column's type has changed, which only
	 * a fast read can get over.
	 */
	gi_batch_add(batch, conn, sql.data, index->ncolumns - index->row_key,
				 params, conn->channel == GI_CHANNEL_READ);
}

static void
read_fast(void *arg)
{
	Reading *reading = arg;
	ListCell *cell;

	foreach (cell, reading->fetches)
	{
		const GiFetch *fetch = lfirst(cell);
		const GiPartition *partition = fetch->member->partition;

		LockRelationOid(partition->relid, AccessShareLock);
		add_query(&reading->batch,
				  gi_connection(partition->serverid, reading->scan->roleid,
								GI_CHANNEL_READ),
				  fetch);
	}
	gi_batch_run(&reading->batch);
}

static void
read_borrowed(Reading *reading)
{
	ListCell *cell;

	gi_batch_clear(&reading->batch);
	foreach (cell, reading->fetches)
	{
		const GiFetch *fetch = lfirst(cell);

		add_query(
			&reading->batch,
			gi_borrow(fetch->member->partition->relid, reading->scan->roleid),
			fetch);
	}
	gi_batch_run(&reading->batch);
}

void
gi_shards_fetch(GiScan *scan, List *fetches, bool *own_connection)
{
	Reading reading = {scan, fetches};
	GiDecoder *decoder = gi_decoder_create(
		scan->table->desc, ((GiFetch *) linitial(fetches))->attnums, true);
	ListCell *fetch;
	ListCell *call;

	foreach (fetch, fetches)
		*own_connection =
			*own_connection &&
			gi_fast_read_reaches(
				((GiFetch *) lfirst(fetch))->member->partition->serverid,
				scan->roleid);

	/* Whatever goes wrong with a fast read, postgres_fdw gets to try next */
	*own_connection = *own_connection && gi_remote_try(read_fast, &reading);
	if (!*own_connection)
		read_borrowed(&reading);

	/* Conditions can run SQL, so they wait until the connections are idle */
	forboth (fetch, fetches, call, reading.batch.calls)
	{
		const PGresult *result = ((GiCall *) lfirst(call))->result;

		for (int row = 0; row < PQntuples(result); row++)
		{
			CHECK_FOR_INTERRUPTS();
			gi_decoder_store(decoder, result, row, scan->fetched_slot);
			gi_fetch_receive(lfirst(fetch), scan->fetched_slot);
		}
	}
	gi_batch_clear(&reading.batch);
}

void
gi_shards_pin(GiScan *scan, const Bitmapset *positions)
{
	GiBatch batch = {0};

	for (int i = -1; (i = bms_next_member(positions, i)) >= 0;)
	{
		const GiPartition *partition = &scan->table->partitions[i];

		if (!partition->is_foreign)
			continue;
		gi_scan_contacts(scan, partition);
		gi_batch_add(&batch, gi_borrow(partition->relid, scan->roleid),
					 "SELECT", 0, NULL, false);
	}
	gi_batch_run(&batch);
	gi_batch_clear(&batch);
}
