/*
 * tables.c
 *	  Making, measuring and dropping a store's tables on index servers.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/builtins.h"

#include "store/servers/servers.h"

static const char *const table_sql =
#include "store/servers/table.sql.inc"
	;
static const char *const function_sql =
#include "store/servers/function.sql.inc"
	;
static const char *const apply_sql =
#include "store/servers/apply.sql.inc"
	;
static const char *const sweep_sql =
#include "store/servers/sweep.sql.inc"
	;

/* Milliseconds for which a sweep waits for a table */
#define SWEEP_LOCK_TIMEOUT 2000

static char *
column_list(const GiIndex *index, int from, char **types)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = from; i < index->ncolumns; i++)
		appendStringInfo(&sql, "%s%s %s", i > from ? ", " : "",
						 gi_column_name(index, i),
						 types != NULL ? types[i] : "");
	return sql.data;
}

static char *
assignments(const GiIndex *index)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < index->ncolumns; i++)
		appendStringInfoString(&sql,
							   gi_expand("{name} = e.{name}, ", "name",
										 gi_column_name(index, i), NULL));
	appendStringInfoString(&sql, "version = e.version");
	return sql.data;
}

static char *
creation_sql(const GiIndex *index, int partition, char **types)
{
	char *table = gi_servers_table_name(index, partition);
	char *keys = gi_key_index_sql(index);
	char *sql = gi_expand(
		table_sql, "table", table, "columns", column_list(index, 0, types),
		"row_key", column_list(index, index->row_key, NULL), "always",
		GI_IN_ORDER, "key_order", keys, "row_order",
		gi_order_sql(index, index->row_key, index->ncolumns, false), NULL);

	if (!index->unique)
		return sql;
	return psprintf(
		"%s CREATE UNIQUE INDEX ON %s (%s, rival) NULLS NOT DISTINCT WHERE rival IS NOT NULL;",
		sql, table, keys);
}

void
gi_server_functions_create(const GiIndex *index, int server)
{
	for (int i = server; i < index->nindex_partitions;
		 i += list_length(index->servers))
	{
		char *table = gi_servers_table_name(index, i);
		char *body = gi_expand(apply_sql, "table", table, "same_row",
							   gi_same_row_sql(index), "assignments",
							   assignments(index), "same_key",
							   gi_same_key_sql(index), NULL);

		gi_server_script(index, server,
						 gi_expand(function_sql, "function",
								   gi_object_name(index, "apply", i), "table",
								   table, "body", quote_literal_cstr(body),
								   NULL));
	}
}

/* Held until the transaction ends, by whoever makes or drops a store's tables */
static bool
lock_store(int32 store, bool wait)
{
	LOCKTAG tag;

	GI_SET_LOCKTAG(tag, GI_LOCK_SERVER, InvalidOid, store);
	return LockAcquire(&tag, ExclusiveLock, false, !wait) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

/* Make one server's tables, empty, in place of any that it has */
void
gi_server_tables_create(const GiIndex *index, int server)
{
	char **types;

	lock_store(index->store, true);
	gi_leftover_add(list_nth_oid(index->servers, server), index->table->owner);

	gi_schema_ensure(index, server);
	types = gi_server_column_types(index, server);
	for (int i = server; i < index->nindex_partitions;
		 i += list_length(index->servers))
		gi_server_script(index, server, creation_sql(index, i, types));
	gi_server_functions_create(index, server);

	/* After a crash, writers can wait for a token, but not for a table */
	gi_server_script(index, server, "SET LOCAL synchronous_commit = local");
}

/* The names of one server's tables, as an array */
char *
gi_server_tables_literal(const GiIndex *index, int server)
{
	Datum *names = palloc(index->nindex_partitions * sizeof(Datum));
	int n = 0;

	for (int i = server; i < index->nindex_partitions;
		 i += list_length(index->servers))
		names[n++] = CStringGetTextDatum(gi_servers_table_name(index, i));
	return gi_array_literal(TEXTOID, names, NULL, n);
}

int64
gi_servers_size(const GiIndex *index, int partition)
{
	char *table = gi_servers_table_name(index, partition);
	GiExchange exchange = {.index = index, .batch.use = GI_USE_NONE};
	GiCall *call = gi_exchange_add(
		&exchange, gi_server_of(index, partition),
		"SELECT coalesce(pg_total_relation_size(to_regclass($1)), -1)",
		list_make1(table));
	int64 size = -1;

	if (gi_exchange_try(&exchange))
		size = pg_strtoint64(PQgetvalue(call->result, 0, 0));
	gi_batch_clear(&exchange.batch);
	return size;
}

static bool
is_in_use(int32 store)
{
	ListCell *cell;

	foreach (cell, gi_index_rows(InvalidOid))
	{
		if (((GiIndexRow *) lfirst(cell))->store == store)
			return true;
	}
	return false;
}

/* The transaction that made a store may commit just before we get the lock */
static bool
is_abandoned(int32 store)
{
	return !is_in_use(store) && lock_store(store, false) && !is_in_use(store);
}

/* Of a kind that sweep.sql returns */
static const char *
object_type(const char *kind)
{
	if (strcmp(kind, "global_index_shard") == 0)
		return "SCHEMA";
	return strcmp(kind, "order") == 0 ? "COLLATION" : "TABLE";
}

int
gi_store_sweep_server(Oid serverid, Oid roleid)
{
	GiConn *conn = gi_connect(serverid, roleid, GI_CHANNEL_SHARD);
	PGresult *objects =
		gi_query(conn, gi_expand(sweep_sql, "is_ours", GI_IS_OURS, NULL), 1,
				 (const char *[]){gi_server_owner_tag()});
	List *kept = NIL;
	StringInfoData sql;
	int ntables = 0;

	initStringInfo(&sql);
	for (int i = 0; i < PQntuples(objects); i++)
	{
		int32 store = pg_strtoint32(PQgetvalue(objects, i, 0));
		const char *kind = PQgetvalue(objects, i, 1);
		const char *name = PQgetvalue(objects, i, 2);

		/* A clone has our name, and must leave its original's tables alone */
		if (list_member_int(kept, store) || !is_abandoned(store) ||
			(strcmp(kind, "seal") == 0 && !gi_token_is_free(conn, name)))
		{
			kept = list_append_unique_int(kept, store);
			continue;
		}
		appendStringInfo(&sql, "DROP %s IF EXISTS %s CASCADE;",
						 object_type(kind), name);
		ntables += strcmp(kind, "entries") == 0;
	}
	gi_clear(objects);

	if (sql.len > 0)
		gi_command(
			conn,
			psprintf(
				"SET LOCAL client_min_messages = error; SET LOCAL lock_timeout = %d; %s",
				SWEEP_LOCK_TIMEOUT, sql.data));
	return ntables;
}
