/*
 * sweep.c
 *	  Clearing a server of what no index uses any more.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/inval.h"

#include "capture/internal.h"

static const char captures_sql[] =
#include "capture/captures.sql.inc"
	;

static const char remove_template[] =
#include "capture/remove.sql.inc"
	;

static const char remove_schema_sql[] =
#include "capture/remove_schema.sql.inc"
	;

static bool
is_in_use(Oid relid, const char *source)
{
	GiTable *table = gi_table_of(relid);
	GiPartition *partition = table ? gi_partition_get(table, relid) : NULL;

	return partition != NULL && partition->is_foreign &&
		   strcmp(partition->source, source) == 0;
}

/* A build that is under way has noted a leftover of its own, in case it fails */
static bool
may_remove(Oid relid, const char *source)
{
	if (is_in_use(relid, source) || !gi_capture_try_lock(relid))
		return false;

	/* One may have committed just before we got the lock. */
	AcceptInvalidationMessages();
	return !is_in_use(relid, source);
}

static int
sweep_captures(Oid serverid, Oid roleid)
{
	GiConn *conn = gi_connect(serverid, roleid, GI_CHANNEL_SHARD);
	const char *owner = gi_identity()->owner;
	PGresult *captures = gi_query(conn, captures_sql, 1, &owner);
	int nremoved = 0;
	LOCKTAG tag;

	for (int i = 0; i < PQntuples(captures); i++)
	{
		const char *id = PQgetvalue(captures, i, 0);
		Oid relid = atooid(PQgetvalue(captures, i, 1));
		const char *source = PQgetvalue(captures, i, 2);

		if (!may_remove(relid, source))
			continue;

		gi_test_point("before_capture_removal");

		/* An abort then closes the connection, whatever state it is in. */
		gi_begin(conn, psprintf(remove_template, id, gi_shard_lock_timeout(),
								gi_capture_lock_class(id), relid,
								gi_digest(source)));
		nremoved++;
	}

	GI_SET_LOCKTAG(tag, GI_LOCK_SERVER, serverid, 0);
	if (nremoved == PQntuples(captures) &&
		LockAcquire(&tag, ExclusiveLock, false, true) != LOCKACQUIRE_NOT_AVAIL)
		gi_command(conn, remove_schema_sql);
	gi_clear(captures);
	return nremoved;
}

int
gi_sweep_server(Oid serverid, Oid roleid)
{
	/* The tables go first, so that the schema can go with the last capture. */
	int ntables = gi_store_sweep_server(serverid, roleid);

	return ntables + sweep_captures(serverid, roleid);
}
