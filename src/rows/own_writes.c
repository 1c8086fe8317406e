/*
 * own_writes.c
 *	  Seeing a shard's table as it will be once this transaction commits.
 *
 * No one snapshot shows that.  postgres_fdw's has our writes, but not what
 * others have committed since it was taken, and a fresh one has only the
 * latter.  The log cannot make up the difference for writes that are older
 * than the index.  So the table is taken to be the committed row versions that
 * we have not superseded, and those that we wrote.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "rows/internal.h"

#define NUM_VERSION_COLUMNS 4

/* A frozen row keeps its xmin, which after wraparound can seem to lie ahead. */
const char gi_version_columns[] =
	", tableoid, ctid, CASE WHEN pg_catalog.age(xmin) > (SELECT pg_catalog.age("
	"pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())::pg_catalog.xid))"
	" THEN xmin ELSE '2' END, xmax";

static const char own_lock_sql[] =
#include "rows/own_lock.sql.inc"
	;

static const char superseded_sql[] =
#include "rows/superseded.sql.inc"
	;

List *
gi_writing_connections(const GiPartition *partition)
{
	List *conns = NIL;
	ListCell *cell;

	foreach (cell, gi_writers_of(partition))
		conns = list_append_unique_ptr(
			conns, gi_borrow(partition->relid, lfirst_oid(cell)));
	return conns;
}

GiConn *
gi_exclusive_connection(const GiPartition *partition)
{
	const char *name = partition->remote_table;
	ListCell *cell;

	foreach (cell, gi_writing_connections(partition))
	{
		PGresult *result = gi_query(lfirst(cell), own_lock_sql, 1, &name);
		bool locked = PQntuples(result) > 0;

		gi_clear(result);
		if (locked)
			return lfirst(cell);
	}
	return NULL;
}

void
gi_note_truncated(const GiPartition *partition)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	gi_xact.truncated =
		list_append_unique_oid(gi_xact.truncated, partition->relid);
	MemoryContextSwitchTo(caller);
}

/* The shard has the last word, as a rollback to a savepoint frees its lock */
bool
gi_has_truncated(const GiPartition *partition)
{
	return (list_member_oid(gi_xact.truncated, partition->relid) ||
			CheckRelationOidLockedByMe(partition->relid, AccessExclusiveLock,
									   false)) &&
		   gi_exclusive_connection(partition) != NULL;
}

/* One field of all rows, as an array */
static char *
field_literal(const PGresult *rows, int field)
{
	StringInfoData array;

	initStringInfo(&array);
	for (int i = 0; i < PQntuples(rows); i++)
		appendStringInfo(&array, "%c\"%s\"", i == 0 ? '{' : ',',
						 PQgetvalue(rows, i, field));
	appendStringInfoChar(&array, '}');
	return array.data;
}

static void
ask_writer(GiConn *conn, const GiPartition *partition, const char **params,
		   bool *superseded)
{
	PGresult *result;

	gi_command(conn, GI_BEGIN_UNFILTERED);
	result = gi_query(conn, psprintf(superseded_sql, partition->remote_table),
					  NUM_VERSION_COLUMNS, params);
	gi_command(conn, GI_END_UNFILTERED);

	for (int i = 0; i < PQntuples(result); i++)
	{
		if (PQgetvalue(result, i, 1)[0] != 't')
			ereport(
				ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg("could not serialize access due to concurrent update"),
				 errdetail(
					 "Both this transaction and others have changed partition \"%s\" before its entries were built.",
					 partition->name),
				 errhint(
					 "Retry the transaction, or commit its changes first.")));
		superseded[pg_strtoint32(PQgetvalue(result, i, 0))] = true;
	}
	gi_clear(result);
}

bool *
gi_superseded_rows(const GiPartition *partition, const PGresult *rows)
{
	bool *superseded = palloc0(PQntuples(rows) * sizeof(bool));
	const char *params[NUM_VERSION_COLUMNS];
	MemoryContext scratch;
	MemoryContext caller;
	ListCell *cell;

	if (PQntuples(rows) == 0)
		return superseded;

	scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index versions", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	for (int i = 0; i < NUM_VERSION_COLUMNS; i++)
		params[i] =
			field_literal(rows, PQnfields(rows) - NUM_VERSION_COLUMNS + i);
	foreach (cell, gi_writing_connections(partition))
		ask_writer(lfirst(cell), partition, params, superseded);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return superseded;
}
