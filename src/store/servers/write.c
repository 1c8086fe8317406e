/*
 * write.c
 *	  Changing entries on index servers.
 *
 * The work is done there, by the function in apply.sql.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "store/servers/servers.h"

/* The rows of apply.sql that are not conflicts */
#define ITEM_MISSED (-1)
#define ITEM_WRITER 0

/* What one index partition is to do */
typedef struct Parcel
{
	List *removals;
	List *additions;
	GiCall *call;
} Parcel;

static void
run(GiStore *store, GiExchange *exchange)
{
	exchange->batch.may_wait = true;
	if (exchange->batch.calls != NIL)
		store->index = gi_exchange_insist(exchange, store->index);
}

/*
 * Rows are passed as text, because a prepared statement would not survive
 * their type's being dropped and made again.
 */
static GiCall *
add_call(GiExchange *exchange, const GiIndex *index, int partition,
		 const char *sql, List *params)
{
	GiCall *call;

	exchange->index = index;
	call = gi_exchange_add(
		exchange, gi_server_of(index, partition),
		gi_expand(
			sql, "table", gi_servers_table_name(index, partition), "function",
			gi_object_name(index, "apply", partition), "same_row",
			strstr(sql, "{same_row}") != NULL ? gi_same_row_sql(index) : "",
			"same_key",
			strstr(sql, "{same_key}") != NULL ? gi_same_key_sql(index) : "",
			NULL),
		params);
	call->recurs = true;
	return call;
}

static char *
rows_literal(const GiIndex *index, List *entries, bool whole)
{
	int level = gi_formats_pin();
	char *literal = gi_rows_literal(index, entries, whole);

	gi_formats_unpin(level);
	return literal;
}

static GiEntry *
read_entry(const GiIndex *index, GiRowReader *reader, const PGresult *result,
		   int row, int partition)
{
	GiEntry *entry = gi_entry_create(index, 0, 0);

	gi_row_read(reader, result, row, entry);
	entry->index_partition = partition;
	return entry;
}

static Parcel *
make_parcels(const GiIndex *index, List *removals, List *additions, bool exact)
{
	Parcel *parcels = palloc0(index->nindex_partitions * sizeof(Parcel));
	List *everywhere = exact ? NIL : list_concat_copy(removals, additions);
	ListCell *cell;

	foreach (cell, additions)
	{
		Parcel *parcel = &parcels[gi_entry_partition(index, lfirst(cell))];

		parcel->additions = lappend(parcel->additions, lfirst(cell));
	}
	foreach (cell, exact ? removals : NIL)
	{
		Parcel *parcel = &parcels[gi_entry_partition(index, lfirst(cell))];

		parcel->removals = lappend(parcel->removals, lfirst(cell));
	}
	for (int i = 0; !exact && i < index->nindex_partitions; i++)
		parcels[i].removals = everywhere;
	return parcels;
}

/* Add a parcel's conflicts to a list; returns whether a removal found nothing */
static bool
unpack(GiStore *store, const Parcel *parcel, int partition, List **conflicts)
{
	GiIndex *index = store->index;
	const PGresult *result = parcel->call->result;
	GiConn *conn = parcel->call->conn;
	GiRowReader *reader = NULL;
	bool missed = false;

	for (int row = 0; row < PQntuples(result); row++)
	{
		int item = gi_row_number(result, row);
		GiConflict *conflict;

		if (item == ITEM_MISSED)
			missed = true;
		else if (item == ITEM_WRITER)
			gi_remote_note_xid(conn, gi_row_xmin(result, row));
		else
		{
			Assert(parcel->additions != NIL);
			if (reader == NULL)
				reader = gi_row_reader_create(index);
			conflict = palloc(sizeof(GiConflict));
			conflict->ours = list_nth(parcel->additions, item - 1);
			conflict->theirs =
				read_entry(index, reader, result, row, partition);
			conflict->own =
				list_member_oid(conn->xact.xids, conflict->theirs->xmin);
			if (gi_is_conflict(store, conflict->ours, conflict->theirs))
				*conflicts = lappend(*conflicts, conflict);
		}
	}
	return missed;
}

/* Returns false if "exact" was too hopeful, and all has to be done again */
static bool
apply_parcels(GiStore *store, List *removals, List *additions, bool claim,
			  bool exact, List **conflicts)
{
	GiIndex *index = store->index;
	Parcel *parcels = make_parcels(index, removals, additions, exact);
	GiExchange exchange = {.batch.use = GI_USE_WRITE};
	bool final = !exact || index->nindex_partitions == 1;
	bool missed = false;
	int level = gi_formats_pin();

	/* The only writer of an async index has nobody to wait for */
	bool probe = final && !index->async;

	for (int i = 0; i < index->nindex_partitions; i++)
	{
		Parcel *parcel = &parcels[i];

		if (parcel->removals == NIL && parcel->additions == NIL)
			continue;
		parcel->call = add_call(
			&exchange, index, i,
			"SELECT item, place, writer, (entry).* FROM {function}($1::text::{table}[], $2::text::{table}[], $3::bool, $4::bool)",
			list_make4(gi_rows_literal(index, parcel->removals, false),
					   gi_rows_literal(index, parcel->additions, true),
					   probe ? "t" : "f", claim && index->unique ? "t" : "f"));
	}
	gi_formats_unpin(level);
	run(store, &exchange);

	*conflicts = NIL;
	for (int i = 0; i < index->nindex_partitions; i++)
	{
		if (parcels[i].call != NULL)
			missed |= unpack(store, &parcels[i], i, conflicts);
	}
	gi_batch_clear(&exchange.batch);
	return final || !missed;
}

/*
 * Claim one key without the function, whose call costs as much as the work.
 * Returns false if the row or the key has another entry; the function can then
 * start from what was done.  The second statement's snapshot is taken after
 * any wait of the first, which returns what gi_row_xmin() expects.
 */
static bool
claim_if_free(GiStore *store, List *additions)
{
	GiIndex *index = store->index;
	int partition = gi_entry_partition(index, linitial(additions));
	List *params = list_make1(rows_literal(index, additions, true));
	GiExchange exchange = {.batch.use = GI_USE_WRITE};
	GiCall *insertion = add_call(
		&exchange, index, partition,
		"INSERT INTO {table} SELECT * FROM unnest($1::text::{table}[]) ON CONFLICT DO NOTHING RETURNING 0, ctid, xmin",
		params);
	GiCall *duplicates = add_call(
		&exchange, index, partition,
		"SELECT FROM unnest($1::text::{table}[]) e, {table} t WHERE {same_key} AND t.rival > 0",
		params);
	bool was_free;

	run(store, &exchange);
	was_free = PQntuples(insertion->result) == 1 &&
			   PQntuples(duplicates->result) == 0;
	if (was_free)
		gi_remote_note_xid(insertion->conn, gi_row_xmin(insertion->result, 0));
	gi_batch_clear(&exchange.batch);
	return was_free;
}

static List *
servers_apply(GiStore *store, List *removals, List *additions, bool claim)
{
	bool exact = store->exact || (store->index->nindex_partitions == 1 &&
								  !store->index->async);
	List *conflicts;

	if (claim && store->exact && removals == NIL &&
		list_length(additions) == 1 && claim_if_free(store, additions))
		return NIL;
	if (!apply_parcels(store, removals, additions, claim, exact, &conflicts))
	{
		store->index = gi_placement_hold(store->index);
		apply_parcels(store, removals, additions, claim, false, &conflicts);
	}
	return conflicts;
}

/*
 * Reserve the keys of one index partition.  One that is neither inserted nor
 * in conflict met an entry that has gone since, or whose member is retired.
 */
static List *
reserve_parcel(GiStore *store, Parcel *parcel, int partition)
{
	GiIndex *index = store->index;
	List *params = list_make1(rows_literal(index, parcel->additions, true));
	GiExchange exchange = {.batch.use = GI_USE_WRITE};
	Bitmapset *inserted = NULL;
	GiCall *deletion;
	List *conflicts = NIL;
	List *rest = NIL;
	int next = 0;
	ListCell *cell;

	add_call(
		&exchange, index, partition,
		"INSERT INTO {table} SELECT * FROM unnest($1::text::{table}[]) ON CONFLICT DO NOTHING",
		params);
	deletion = add_call(
		&exchange, index, partition,
		"DELETE FROM {table} t USING unnest($1::text::{table}[]) WITH ORDINALITY e WHERE {same_row} RETURNING e.ordinality",
		params);
	parcel->call = add_call(
		&exchange, index, partition,
		"SELECT e.ordinality, t.ctid, t.xmin, t.* FROM unnest($1::text::{table}[]) WITH ORDINALITY e, {table} t WHERE {same_key} ORDER BY 1",
		params);
	run(store, &exchange);
	unpack(store, parcel, partition, &conflicts);
	for (int row = 0; row < PQntuples(deletion->result); row++)
		inserted =
			bms_add_member(inserted, gi_row_number(deletion->result, row) - 1);
	gi_batch_clear(&exchange.batch);

	foreach (cell, parcel->additions)
	{
		int first = next;

		while (next < list_length(conflicts) &&
			   ((GiConflict *) list_nth(conflicts, next))->ours ==
				   lfirst(cell))
			next++;
		if (next == first &&
			!bms_is_member(foreach_current_index(cell), inserted))
			rest = lappend(rest, lfirst(cell));
	}
	if (rest != NIL)
	{
		conflicts =
			list_concat(conflicts, servers_apply(store, NIL, rest, true));
		servers_apply(store, rest, NIL, false);
	}
	return conflicts;
}

/* One index partition after the other: no server would see a deadlock */
static List *
servers_reserve(GiStore *store, List *entries)
{
	int nparcels = store->index->nindex_partitions;
	Parcel *parcels = make_parcels(store->index, NIL, entries, true);
	List *conflicts = NIL;

	for (int i = 0; i < nparcels; i++)
		if (parcels[i].additions != NIL)
			conflicts =
				list_concat(conflicts, reserve_parcel(store, &parcels[i], i));
	return conflicts;
}

static void
servers_load(GiStore *store, List *entries)
{
	List *conflicts;

	apply_parcels(store, NIL, entries, false, true, &conflicts);
}

/*
 * Wait for the transactions on a server that are listed as committing, though
 * ours has ended.  Returns whether there were any.
 */
static bool
await_late_commits(GiStore *store, int server, const GiCall *listing)
{
	GiExchange exchange = {.batch.use = GI_USE_NONE};
	bool any;

	for (int i = 0; i < PQntuples(listing->result); i++)
	{
		char *xid = PQgetvalue(listing->result, i, 0);

		if (BackendXidGetPid((TransactionId) pg_strtoint32(xid)) == 0)
			add_call(
				&exchange, store->index, server,
				"SELECT pg_advisory_lock($1, $2), pg_advisory_unlock($1, $2)",
				list_make2(gi_commit_lock_class(), xid));
	}
	any = exchange.batch.calls != NIL;
	run(store, &exchange);
	gi_batch_clear(&exchange.batch);
	return any;
}

static List *
servers_find_rows(GiStore *store, List *rows)
{
	GiIndex *index = store->index;
	int nservers = Min(list_length(index->servers), index->nindex_partitions);
	GiRowReader *reader = gi_row_reader_create(index);
	GiExchange exchange = {.batch.use = GI_USE_NONE};
	List *params = list_make1(rows_literal(index, rows, false));
	List *entries = NIL;
	bool waited = false;

	for (int i = 0; i < nservers; i++)
		add_call(
			&exchange, index, i,
			"SELECT objid::int FROM pg_locks WHERE locktype = 'advisory' AND classid = $1 AND objsubid = 2 AND mode = 'ShareLock'",
			list_make1(gi_commit_lock_class()));
	for (int i = 0; i < index->nindex_partitions; i++)
		add_call(
			&exchange, index, i,
			"SELECT 0, ctid, xmin, * FROM {table} WHERE ctid = ANY (ARRAY(SELECT t.ctid FROM unnest($1::text::{table}[]) e, {table} t WHERE {same_row}))",
			params);
	run(store, &exchange);

	for (int i = 0; i < nservers; i++)
		waited |=
			await_late_commits(store, i, list_nth(exchange.batch.calls, i));
	if (waited)
		run(store, &exchange);

	for (int i = 0; i < index->nindex_partitions; i++)
	{
		const GiCall *call = list_nth(exchange.batch.calls, nservers + i);

		for (int row = 0; row < PQntuples(call->result); row++)
			entries = lappend(entries,
							  read_entry(index, reader, call->result, row, i));
	}
	gi_batch_clear(&exchange.batch);
	return entries;
}

/* Run one command on one index partition; returns how many rows it affected */
static int64
count_rows(GiStore *store, GiUse use, int partition, const char *sql,
		   List *params)
{
	GiExchange exchange = {.batch.use = use};
	GiCall *call = add_call(&exchange, store->index, partition, sql, params);
	int64 count;

	run(store, &exchange);
	count = pg_strtoint64(PQcmdTuples(call->result));
	gi_batch_clear(&exchange.batch);
	return count;
}

#define AS_READ                                                               \
	"t.ctid = $2 AND t.xmin = $3 AND EXISTS (SELECT FROM unnest($1::text::{table}[]) e WHERE {same_row})"

static bool
servers_check(GiStore *store, const GiEntry *entry, bool remove)
{
	List *params = list_make3(
		rows_literal(store->index, list_make1(unconstify(GiEntry *, entry)),
					 false),
		DatumGetCString(
			DirectFunctionCall1(tidout, PointerGetDatum(&entry->tid))),
		psprintf("%u", entry->xmin));

	if (remove)
		return count_rows(store, GI_USE_WRITE, entry->index_partition,
						  "DELETE FROM {table} t WHERE " AS_READ, params) > 0;
	return count_rows(store, GI_USE_NONE, entry->index_partition,
					  "SELECT FROM {table} t WHERE " AS_READ
					  " FOR KEY SHARE OF t",
					  params) > 0;
}

/* Entries that are being changed are left for another time */
static int64
servers_sweep(GiStore *store, int32 member, int64 limit)
{
	int64 count = 0;

	for (int i = 0; i < store->index->nindex_partitions && count < limit; i++)
	{
		int64 deleted = count_rows(
			store, GI_USE_WRITE, i,
			"DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {table} WHERE member = $1 LIMIT $2 FOR UPDATE SKIP LOCKED))",
			list_make2(psprintf("%d", member),
					   psprintf(INT64_FORMAT, limit - count)));

		/*
		 * The member is about to be forgotten, and then no repair would remove
		 * entries that a crash brought back.
		 */
		if (deleted > 0)
			count_rows(
				store, GI_USE_WRITE, i,
				"SELECT set_config('synchronous_commit', 'local', true)", NIL);
		count += deleted;
	}
	return count;
}

const GiStoreMethods gi_servers_methods = {
	.commits_apart = true,
	.create = gi_servers_create,
	.table_name = gi_servers_table_name,
	.size = gi_servers_size,
	.scan = gi_servers_scan,
	.begin_split = gi_tokens_renew,
	.apply = servers_apply,
	.reserve = servers_reserve,
	.find_rows = servers_find_rows,
	.check = servers_check,
	.load = servers_load,
	.sweep = servers_sweep,
	.await = gi_servers_await,
};
