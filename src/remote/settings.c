/*
 * settings.c
 *	  The settings that our commands run under.
 *
 * Behind a pooler the session is not ours: another client gets it when the
 * transaction ends, and our next transaction gets another.  So every setting
 *is made anew in each transaction, and for that transaction only.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "remote/internal.h"

#define ENTRIES (1 << GI_CHANNEL_ENTRIES)
#define POLL (1 << GI_CHANNEL_POLL)
#define OWNER (1 << GI_CHANNEL_SHARD | ENTRIES | POLL)
#define ALL (~0)

typedef struct Setting
{
	int channels;
	const char *name;
	const char *value; /* valid both in quotes and without */
	int since;		   /* the first release that knows it */
	bool not_on_windows;
} Setting;

static const Setting settings[] = {
	/* What postgres_fdw sets, and so all that a user's query gets */
	{ALL, "search_path", "pg_catalog, pg_temp"},
	{ALL, "timezone", "UTC"},
	{ALL, "datestyle", "ISO"},
	{ALL, "intervalstyle", "postgres"},
	{ALL, "extra_float_digits", "3"},

	{OWNER, "standard_conforming_strings", "on"},
	{OWNER, "array_nulls", "on"},
	{OWNER, "xmloption", "content"},
	{OWNER, "row_security", "off"},
	{OWNER, "jit", "off"},
	{OWNER, "statement_timeout", "0"},
	{OWNER, "transaction_timeout", "0", .since = 170000},
	{OWNER, "idle_in_transaction_session_timeout", "0"},
	{OWNER & ~POLL, "lock_timeout", "0"},
	{POLL, "lock_timeout", GI_POLL_LOCK_TIMEOUT},

	/* Locks must not long outlive a coordinator that has gone away. */
	{OWNER, "tcp_keepalives_idle", "10"},
	{OWNER, "tcp_keepalives_interval", "5"},
	{OWNER, "tcp_keepalives_count", "3"},
	{OWNER, "client_connection_check_interval", "250", .since = 140000,
	 .not_on_windows = true},

	/*
	 * These transactions hold none of a user's rows.  A poll asks for a flush
	 * when it needs one, and an index server that crashes or fails over loses
	 * its seal, and with it all trust in its entries.
	 */
	{POLL | ENTRIES, "synchronous_commit", "off"},

	/*
	 * Every query for entries is meant to follow a B-tree, and a plan that was
	 * made while a table was small has to do so too.
	 */
	{ENTRIES, "enable_seqscan", "off"},
	{ENTRIES, "enable_sort", "off"},
	{ENTRIES, "enable_incremental_sort", "off"},
	{ENTRIES, "enable_hashjoin", "off"},
	{ENTRIES, "enable_mergejoin", "off"},
	{ENTRIES, "enable_material", "off"},
	{ENTRIES, "enable_memoize", "off", .since = 140000},
	{ENTRIES, "enable_indexscan", "on"},
	{ENTRIES, "enable_nestloop", "on"},
	{ENTRIES, "max_parallel_workers_per_gather", "0"},
	{ENTRIES, "plan_cache_mode", "force_generic_plan"},
	{ENTRIES, "client_min_messages", "error"},
};

const char *const gi_greeting_sql =
	"SELECT pg_catalog.pg_backend_pid(), pg_catalog.version() OPERATOR(pg_catalog.~) 'Visual C|msvc|mingw|windows'";

/* A pooler tells its clients a process ID of its own making */
void
gi_greeting_read(GiConn *conn, const PGresult *result)
{
	conn->path =
		pg_strtoint32(PQgetvalue(result, 0, 0)) == PQbackendPID(conn->pg) ?
			GI_PATH_DIRECT :
			GI_PATH_POOLED;
	conn->on_windows = PQgetvalue(result, 0, 1)[0] == 't';
}

void
gi_greet(GiConn *conn)
{
	PGresult *result = gi_query(conn, gi_greeting_sql, 0, NULL);

	gi_greeting_read(conn, result);
	gi_clear(result);
}

static bool
applies(const Setting *setting, const GiConn *conn)
{
	return (setting->channels & 1 << conn->channel) != 0 &&
		   PQserverVersion(conn->pg) >= setting->since &&
		   !(setting->not_on_windows && conn->on_windows);
}

/* As commands that take no snapshot, to go before others in one string */
void
gi_settings_append(StringInfo sql, const GiConn *conn)
{
	for (int i = 0; i < lengthof(settings); i++)
		if (applies(&settings[i], conn))
			appendStringInfo(sql, "SET LOCAL %s = %s; ", settings[i].name,
							 settings[i].value);
}

/* As one statement, which can be prepared */
const char *
gi_settings_query(GiConn *conn)
{
	StringInfoData sql;

	if (conn->settings != NULL)
		return conn->settings;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT WHERE true");
	for (int i = 0; i < lengthof(settings); i++)
		if (applies(&settings[i], conn))
			appendStringInfo(
				&sql,
				" AND pg_catalog.set_config('%s', '%s', true) IS NOT NULL",
				settings[i].name, settings[i].value);
	conn->settings = MemoryContextStrdup(TopMemoryContext, sql.data);
	return conn->settings;
}
