/*
 * connection.c
 *	  Finding a connection, and knowing when it has to be made again.
 */
#include "postgres.h"

#include <limits.h>

#include "access/xact.h"
#include "catalog/pg_user_mapping.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "remote/internal.h"

int gi_remote_timeout = 10000;

List *gi_conns;

static void
mark_outdated(Datum arg, int cacheid, uint32 hash)
{
	ListCell *cell;

	foreach (cell, gi_conns)
	{
		GiConn *conn = lfirst(cell);

		if (hash == 0 ||
			hash == (cacheid == FOREIGNSERVEROID ? conn->server_hash :
												   conn->mapping_hash))
			conn->outdated = true;
	}
}

GiConn *
gi_conn_create(Size size, Oid serverid, Oid roleid, GiChannel channel)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	GiConn *conn = palloc0(size);

	*conn =
		(GiConn){.channel = channel, .serverid = serverid, .roleid = roleid};
	gi_conns = lappend(gi_conns, conn);
	MemoryContextSwitchTo(caller);
	return conn;
}

/* Its absence is an error only for connecting: other wrappers need none */
static Oid
mapping_of(Oid serverid, Oid roleid)
{
	Oid mapping =
		GetSysCacheOid2(USERMAPPINGUSERSERVER, Anum_pg_user_mapping_oid,
						ObjectIdGetDatum(roleid), ObjectIdGetDatum(serverid));

	return OidIsValid(mapping) || !OidIsValid(roleid) ?
			   mapping :
			   mapping_of(serverid, InvalidOid);
}

GiConn *
gi_connection(Oid serverid, Oid roleid, GiChannel channel)
{
	Oid mapping = mapping_of(serverid, roleid);
	bool superuser = channel != GI_CHANNEL_BORROWED && superuser_arg(roleid);
	GiConn *conn = NULL;
	ListCell *cell;

	Assert(channel != GI_CHANNEL_POLL);
	foreach (cell, gi_conns)
	{
		GiConn *other = lfirst(cell);

		if (other->serverid == serverid && other->mapping == mapping &&
			other->channel == channel && other->superuser == superuser)
			conn = other;
	}
	if (conn == NULL)
	{
		conn = gi_conn_create(sizeof(GiConn), serverid, roleid, channel);
		conn->mapping = mapping;
		conn->superuser = superuser;
	}
	conn->roleid = roleid;
	conn->timeout = channel == GI_CHANNEL_BORROWED ? 0 : gi_remote_timeout;
	return conn;
}

bool
gi_is_idle(const GiConn *conn)
{
	return PQtransactionStatus(conn->pg) == PQTRANS_IDLE && !gi_is_busy(conn);
}

const char *
gi_note_get(const GiConn *conn, const char *key)
{
	for (int i = 0; i < list_length(conn->notes); i += 2)
		if (strcmp(list_nth(conn->notes, i), key) == 0)
			return list_nth(conn->notes, i + 1);
	return NULL;
}

void
gi_note_set(GiConn *conn, const char *key, const char *value)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	conn->notes = lappend(lappend(conn->notes, pstrdup(key)), pstrdup(value));
	MemoryContextSwitchTo(caller);
}

void
gi_notes_forget(GiConn *conn)
{
	list_free_deep(conn->notes);
	conn->notes = NIL;
}

void
gi_conn_forget(GiConn *conn)
{
	conn->pg = NULL;
	conn->path = GI_PATH_UNKNOWN;
	gi_dial_end(conn);
	gi_steps_forget(conn);
	gi_statements_forget(conn);
	gi_notes_forget(conn);
	gi_xact_observe(conn);
}

void
gi_disconnect(GiConn *conn)
{
	Assert(conn->channel != GI_CHANNEL_BORROWED);
	PQfinish(conn->pg);
	gi_conn_forget(conn);
}

bool
gi_conn_open(GiConn *conn)
{
	ForeignServer *server;
	UserMapping *mapping;

	/* All that a server sends to an idle connection is its farewell */
	if (gi_is_busy(conn) ||
		(PQstatus(conn->pg) == CONNECTION_OK &&
		 !(gi_is_idle(conn) &&
		   (conn->outdated ||
			gi_socket_is_ready(PQsocket(conn->pg), true, false, 0)))))
		return true;

	gi_disconnect(conn);
	gi_xact_check_intact(conn);

	conn->outdated = false;
	server = GetForeignServer(conn->serverid);
	mapping = GetUserMapping(conn->roleid, conn->serverid);
	strlcpy(conn->server_name, server->servername, NAMEDATALEN);
	conn->server_hash = GetSysCacheHashValue1(
		FOREIGNSERVEROID, ObjectIdGetDatum(conn->serverid));
	conn->mapping_hash =
		GetSysCacheHashValue1(USERMAPPINGOID, ObjectIdGetDatum(mapping->umid));

	/* Background work would only connect again a moment later */
	conn->keep = gi_keeps_connections(server) || AmBackgroundWorkerProcess();
	conn->busy_level = GetCurrentTransactionNestLevel();
	gi_dial_begin(conn, mapping);
	return false;
}

/*
 * Whoever holds one of the other connections may count on its transaction, or
 * on its being the same session, so that one is never made again on the quiet.
 */
bool
gi_conn_ensure(GiConn *conn)
{
	return (conn->channel != GI_CHANNEL_READ &&
			conn->channel != GI_CHANNEL_ENTRIES) ||
		   gi_conn_open(conn);
}

GiConn *
gi_connect(Oid serverid, Oid roleid, GiChannel channel)
{
	GiConn *conn = gi_connection(serverid, roleid, channel);

	if (!gi_conn_open(conn))
		(void) gi_await_any(list_make1(conn));
	return conn;
}

GiConn *
gi_connect_owner(const GiPartition *partition)
{
	return gi_connect(partition->serverid, partition->table->owner,
					  GI_CHANNEL_SHARD);
}

void
gi_remote_init(void)
{
	DefineCustomIntVariable(
		"global_index.remote_timeout",
		"How long a shard or index server may stay silent on one of the extension's own connections.",
		"0 waits for ever.", &gi_remote_timeout, gi_remote_timeout, 0, INT_MAX,
		PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
	CacheRegisterSyscacheCallback(FOREIGNSERVEROID, mark_outdated, 0);
	CacheRegisterSyscacheCallback(USERMAPPINGOID, mark_outdated, 0);
}
