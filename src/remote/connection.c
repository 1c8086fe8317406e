/*
 * connection.c
 *	  The backend's own connections, and what becomes of them at an abort.
 *
 * An abort never sends a command and waits for the answer, because the server
 * may be frozen.  It closes the connection, and the server rolls back.
 */
#include "postgres.h"

#include <limits.h>
#include <poll.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "remote/internal.h"

/* Milliseconds that a server gets to show that it can take a cancel request */
#define CANCEL_TIMEOUT 250

typedef struct ConnKey
{
	Oid mapping;
	GiChannel channel;
	bool superuser; /* roles that share a mapping may not share its rights */
} ConnKey;

typedef struct CachedConn
{
	ConnKey key;
	GiConn conn;
	NameData server_name;
	uint32 server_hash; /* syscache hash values */
	uint32 mapping_hash;
	bool outdated; /* make it again once it is idle */
} CachedConn;

int gi_remote_timeout = 10000;

static HTAB *cache;

uint64
gi_next_generation(void)
{
	static uint64 generation;

	return ++generation;
}

/* Forget all about a session that has ended */
void
gi_conn_forget(GiConn *conn)
{
	gi_steps_forget(conn);
	gi_statements_forget(conn);
	if (conn->settings != NULL)
		pfree(conn->settings);
	conn->settings = NULL;
	conn->pg = NULL;
	conn->path = GI_PATH_UNKNOWN;
	conn->nest_level = 0;
	conn->busy_level = 0;
}

void
gi_disconnect(GiConn *conn)
{
	PQfinish(conn->pg);
	gi_conn_forget(conn);
}

static bool
is_idle(const GiConn *conn)
{
	return PQtransactionStatus(conn->pg) == PQTRANS_IDLE && !gi_is_busy(conn);
}

/* All that a server sends to an idle connection is its farewell */
static bool
has_input(const GiConn *conn)
{
	struct pollfd socket = {.fd = PQsocket(conn->pg), .events = POLLIN};

	return poll(&socket, 1, 0) > 0;
}

static void
mark_outdated(Datum arg, int cacheid, uint32 hash)
{
	HASH_SEQ_STATUS scan;
	CachedConn *cached;

	hash_seq_init(&scan, cache);
	while ((cached = hash_seq_search(&scan)) != NULL)
		if (hash == 0 ||
			hash == (cacheid == FOREIGNSERVEROID ? cached->server_hash :
												   cached->mapping_hash))
			cached->outdated = true;
}

static CachedConn *
cache_enter(const UserMapping *mapping, GiChannel channel)
{
	ConnKey key;
	CachedConn *cached;
	bool found;

	if (cache == NULL)
	{
		HASHCTL control = {.keysize = sizeof(ConnKey),
						   .entrysize = sizeof(CachedConn)};

		cache = hash_create("global_index connections", 16, &control,
							HASH_ELEM | HASH_BLOBS);
		CacheRegisterSyscacheCallback(FOREIGNSERVEROID, mark_outdated, 0);
		CacheRegisterSyscacheCallback(USERMAPPINGOID, mark_outdated, 0);
	}

	memset(&key, 0, sizeof(key));
	key.mapping = mapping->umid;
	key.channel = channel;
	key.superuser = superuser_arg(mapping->userid);
	cached = hash_search(cache, &key, HASH_ENTER, &found);
	if (!found)
	{
		*cached = (CachedConn){.key = key, .conn.channel = channel};
		cached->server_hash = GetSysCacheHashValue1(
			FOREIGNSERVEROID, ObjectIdGetDatum(mapping->serverid));
		cached->mapping_hash = GetSysCacheHashValue1(
			USERMAPPINGOID, ObjectIdGetDatum(mapping->umid));
	}
	return cached;
}

static void
establish(CachedConn *cached, const UserMapping *mapping)
{
	GiConn *conn = &cached->conn;
	bool needs_password;

	cached->outdated = false;
	namestrcpy(&cached->server_name,
			   GetForeignServer(mapping->serverid)->servername);
	conn->server_name = NameStr(cached->server_name);
	conn->generation = gi_next_generation();
	conn->pg = gi_connect_mapping(mapping, &needs_password);

	PG_TRY();
	{
		gi_await_connected(conn->pg, conn->timeout);
		gi_connect_check(conn->pg, conn->server_name, needs_password);
		gi_greet(conn);
	}
	PG_CATCH();
	{
		gi_disconnect(conn);
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* The connection, closed if it is no longer fit for use */
static CachedConn *
look_up(const UserMapping *mapping, GiChannel channel)
{
	CachedConn *cached = cache_enter(mapping, channel);
	GiConn *conn = &cached->conn;

	if (PQstatus(conn->pg) != CONNECTION_OK ||
		(is_idle(conn) && (cached->outdated || has_input(conn))))
		gi_disconnect(conn);
	conn->timeout = gi_remote_timeout;
	return cached;
}

GiConn *
gi_connected(Oid serverid, Oid roleid, GiChannel channel)
{
	GiConn *conn = &look_up(GetUserMapping(roleid, serverid), channel)->conn;

	return conn->pg != NULL ? conn : NULL;
}

GiConn *
gi_connect(Oid serverid, Oid roleid, GiChannel channel)
{
	UserMapping *mapping = GetUserMapping(roleid, serverid);
	CachedConn *cached = look_up(mapping, channel);

	if (cached->conn.pg == NULL)
		establish(cached, mapping);
	return &cached->conn;
}

GiConn *
gi_connect_owner(const GiPartition *partition)
{
	return gi_connect(partition->serverid, partition->table->owner,
					  GI_CHANNEL_SHARD);
}

void
gi_begin(GiConn *conn, const char *command)
{
	conn->nest_level = GetCurrentTransactionNestLevel();
	gi_command(conn, command);
}

/*
 * PQcancel() waits for the server with no deadline, so first see that the
 * server answers at all.
 */
bool
gi_cancel(GiConn *conn)
{
	PGconn *probe = gi_connect_again(conn->pg);
	bool sent = probe != NULL && gi_await_connected(probe, CANCEL_TIMEOUT);
	PGcancel *cancel;
	char message[256];

	PQfinish(probe);
	if (!sent || (cancel = PQgetCancel(conn->pg)) == NULL)
		return false;
	sent = PQcancel(cancel, message, sizeof(message));
	if (!sent)
		elog(DEBUG1, "could not cancel a remote command: %s", message);
	PQfreeCancel(cancel);
	return sent;
}

/*
 * Give up a connection in whatever state.  With our settings a server
 * notices that by itself, even in the middle of a command.
 */
static void
abandon(CachedConn *cached)
{
	if (cached->key.channel == GI_CHANNEL_READ &&
		PQtransactionStatus(cached->conn.pg) == PQTRANS_ACTIVE)
		gi_cancel(&cached->conn);
	gi_disconnect(&cached->conn);
}

/* The (sub)transaction at this nesting level has ended */
static void
end_level(int level, bool aborted)
{
	HASH_SEQ_STATUS scan;
	CachedConn *cached;

	if (cache == NULL)
		return;

	hash_seq_init(&scan, cache);
	while ((cached = hash_seq_search(&scan)) != NULL)
	{
		GiConn *conn = &cached->conn;

		/* Most were not used, and looking into each would slow every commit. */
		if (conn->pg == NULL ||
			(!aborted && !cached->outdated && conn->nest_level == 0 &&
			 conn->busy_level == 0))
			continue;

		if (is_idle(conn))
		{
			conn->nest_level = conn->busy_level = 0;
			if (level == 1 && cached->outdated)
				gi_disconnect(conn);
		}
		else if (!aborted)
		{
			conn->nest_level = Min(conn->nest_level, level - 1);
			conn->busy_level = Min(conn->busy_level, level - 1);
		}
		else if (level == 1 || conn->nest_level >= level ||
				 (gi_is_busy(conn) &&
				  (conn->busy_level == 0 || conn->busy_level >= level)))
			abandon(cached);
	}
}

static void
at_transaction_end(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT ||
		event == XACT_EVENT_PARALLEL_PRE_COMMIT ||
		event == XACT_EVENT_PRE_PREPARE)
		return;

	end_level(1,
			  event == XACT_EVENT_ABORT || event == XACT_EVENT_PARALLEL_ABORT);
	gi_clear_all();
}

static void
at_subtransaction_end(SubXactEvent event, SubTransactionId subxact,
					  SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_COMMIT_SUB || event == SUBXACT_EVENT_ABORT_SUB)
		end_level(GetCurrentTransactionNestLevel(),
				  event == SUBXACT_EVENT_ABORT_SUB);
}

void
gi_remote_init(void)
{
	DefineCustomIntVariable(
		"global_index.remote_timeout",
		"How long a shard or index server may stay silent on one of the extension's own connections.",
		"0 waits for ever.", &gi_remote_timeout, gi_remote_timeout, 0, INT_MAX,
		PGC_USERSET, GUC_UNIT_MS, NULL, NULL, NULL);
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
}
