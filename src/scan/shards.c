/*
 * shards.c
 *	  Fetching rows by row key from shards, all of them at once.
 *
 * The statements run over postgres_fdw's connections, and so within the user's
 * transaction on each shard, unless express.c can take them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"

#include "capture/capture.h"
#include "scan/exec.h"

/* Partitions on one server share a connection, and so have to take turns */
static void
run_borrowed(GiShardQuery *queries, int n, Oid roleid)
{
	int ndone = 0;

	/* Borrowing talks to the shard, so nothing may be under way yet */
	for (int i = 0; i < n; i++)
		queries[i].conn = gi_borrow(queries[i].partition->relid, roleid);

	while (ndone < n)
	{
		List *busy = NIL;
		List *sent = NIL;
		ListCell *cell;

		for (int i = 0; i < n; i++)
		{
			GiShardQuery *query = &queries[i];

			if (query->result != NULL || list_member_ptr(busy, query->conn))
				continue;
			gi_send(query->conn, query->sql, query->nparams, query->params);
			busy = lappend(busy, query->conn);
			sent = lappend(sent, query);
		}
		foreach (cell, sent)
		{
			GiShardQuery *query = lfirst(cell);

			query->result = gi_receive(query->conn);
			ndone++;
		}
	}
}

static void
build_query(const GiFetch *fetch, GiShardQuery *query)
{
	const GiIndex *index = fetch->member->index;
	Datum **row_keys = palloc(fetch->npointers * sizeof(Datum *));
	StringInfoData sql;

	for (int i = 0; i < fetch->npointers; i++)
		row_keys[i] = &fetch->pointers[i]->entry->values[index->row_key];

	query->partition = fetch->member->partition;
	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT ");
	gi_append_columns(&sql, query->partition, fetch->attnums);
	appendStringInfo(&sql, " FROM %s WHERE ", query->partition->remote_table);
	query->params =
		gi_append_row_filter(&sql, fetch->member, row_keys, fetch->npointers);
	query->nparams = index->ncolumns - index->row_key;
	query->sql = sql.data;
}

/* Is the type read and written the same way under any settings? */
static bool
is_plain_type(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case BPCHAROID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case JSONBOID:
		case JSONOID:
		case NUMERICOID:
		case TEXTOID:
		case UUIDOID:
		case VARCHAROID:
			return true;
		default:
			return false;
	}
}

/* Could the answer depend on the settings that postgres_fdw makes? */
static bool
depends_on_settings(const GiScan *scan, List *fetches)
{
	const GiIndex *index = scan->index;
	int attnum = -1;
	ListCell *cell;

	while ((attnum = bms_next_member(scan->attnums, attnum)) >= 0)
		if (!is_plain_type(
				TupleDescAttr(scan->table->desc, attnum - 1)->atttypid))
			return true;
	for (int i = index->row_key; i < index->ncolumns; i++)
		if (!is_plain_type(index->columns[i].type))
			return true;
	foreach (cell, fetches)
		if (gi_capture_row_security(((GiFetch *) lfirst(cell))->member))
			return true;
	return false;
}

void
gi_shards_fetch(GiScan *scan, List *fetches, bool *own_connection)
{
	int n = list_length(fetches);
	GiShardQuery *queries = palloc0(n * sizeof(GiShardQuery));
	GiDecoder *decoder = gi_decoder_create(
		scan->table->desc, ((GiFetch *) linitial(fetches))->attnums);

	for (int i = 0; i < n; i++)
	{
		build_query(list_nth(fetches, i), &queries[i]);
		LockRelationOid(queries[i].partition->relid, AccessShareLock);
	}

	*own_connection =
		*own_connection && gi_express_run(queries, n, scan->roleid,
										  depends_on_settings(scan, fetches));
	if (!*own_connection)
		run_borrowed(queries, n, scan->roleid);

	/* Conditions can run SQL, so they wait until the connections are idle */
	for (int i = 0; i < n; i++)
	{
		for (int row = 0; row < PQntuples(queries[i].result); row++)
		{
			CHECK_FOR_INTERRUPTS();
			gi_decoder_store(decoder, queries[i].result, row,
							 scan->fetched_slot);
			gi_fetch_receive(list_nth(fetches, i), scan->fetched_slot);
		}
		gi_clear(queries[i].result);
	}
}

void
gi_shards_pin(GiScan *scan, const Bitmapset *positions)
{
	GiShardQuery *queries =
		palloc0(bms_num_members(positions) * sizeof(GiShardQuery));
	int position = -1;
	int n = 0;

	while ((position = bms_next_member(positions, position)) >= 0)
	{
		const GiPartition *partition = &scan->table->partitions[position];

		if (!partition->is_foreign)
			continue;
		gi_scan_contacts(scan, partition);
		queries[n++] = (GiShardQuery){partition, "SELECT"};
	}

	run_borrowed(queries, n, scan->roleid);
	for (int i = 0; i < n; i++)
		gi_clear(queries[i].result);
}
