/*
 * sweep.c
 *	  Clearing a server of what no index uses any more.
 *
 * Until a server is swept, a capture there may guard against direct writes
 * although no index says so.  Writers know that from the server's leftover,
 * and take their records all the same.
 */
#include "postgres.h"

#include "storage/lock.h"
#include "utils/inval.h"

#include "capture/internal.h"
#include "store/store.h"

/* The fields of captures.sql's result */
enum
{
	CAPTURE_ID,
	CAPTURE_PARTITION,
	CAPTURE_SOURCE,
	CAPTURE_GUARDS,
	CAPTURE_IS_OLD
};

static const char captures_sql[] =
#include "capture/captures.sql.inc"
	;

static const char retire_template[] =
#include "capture/retire.sql.inc"
	;

static const char remove_template[] =
#include "capture/remove.sql.inc"
	;

static const char remove_schema_sql[] =
#include "capture/remove_schema.sql.inc"
	;

/* Run a step in a transaction of its own, under install.sql's lock */
static void
run_step(GiConn *conn, const char *id, const char *sql)
{
	gi_command(
		conn,
		psprintf(
			"BEGIN; SET LOCAL lock_timeout = %d; SELECT pg_advisory_xact_lock(%d);\n%s; COMMIT",
			gi_shard_lock_timeout(), gi_capture_lock_class(id), sql));
}

static void
remove_capture(GiConn *conn, const char *id, Oid relid, const char *source,
			   bool is_old)
{
	const char *own_schema = psprintf(GI_CAPTURE_SCHEMA "%s", id);
	const char *schema = is_old ? "global_index_shard" : own_schema;
	const char *suffix = is_old ? psprintf("_%s", id) : "";

	gi_test_point("before_capture_removal");
	run_step(
		conn, id,
		psprintf(retire_template, schema, suffix, relid, gi_digest(source)));
	run_step(
		conn, id,
		psprintf(remove_template, schema, suffix,
				 is_old ? psprintf(gi_migration_template, own_schema, id) : "",
				 own_schema));
}

static void
sweep_capture(GiSweep *sweep, GiConn *conn, const PGresult *captures, int row)
{
	Oid relid = atooid(PQgetvalue(captures, row, CAPTURE_PARTITION));
	const char *source = PQgetvalue(captures, row, CAPTURE_SOURCE);
	bool guards = PQgetvalue(captures, row, CAPTURE_GUARDS)[0] == 't';
	const GiPartition *partition = gi_capture_user(relid, source);

	if (partition != NULL &&
		(!guards || gi_capture_is_taken(partition->table)))
		return;

	/* A build, a TRUNCATE or the worker is at it. */
	if (!gi_capture_try_lock(relid))
	{
		sweep->has_skipped = true;
		return;
	}

	/* One may have committed just before we got the lock. */
	AcceptInvalidationMessages();
	partition = gi_capture_user(relid, source);
	if (partition != NULL)
		gi_capture_adjust(conn, partition, GI_INSTALL_EXTEND);
	else
		remove_capture(conn, PQgetvalue(captures, row, CAPTURE_ID), relid,
					   source,
					   PQgetvalue(captures, row, CAPTURE_IS_OLD)[0] == 't');
	sweep->nremoved += partition == NULL;
}

GiSweep
gi_sweep_server(Oid serverid, Oid roleid)
{
	GiSweep sweep = {0};
	GiConn *conn;
	const char *owner = gi_identity()->owner;
	PGresult *captures;

	if (gi_always_passive)
		return sweep;

	sweep.nremoved = gi_store_sweep_server(serverid, roleid);
	conn = gi_connect(serverid, roleid, GI_CHANNEL_SHARD);
	captures = gi_query(conn, captures_sql, 1, &owner);
	for (int i = 0; i < PQntuples(captures); i++)
		sweep_capture(&sweep, conn, captures, i);
	gi_clear(captures);
	gi_command(conn, remove_schema_sql);
	return sweep;
}
