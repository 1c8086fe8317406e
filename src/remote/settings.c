/*
 * settings.c
 *	  The settings that our commands run under.
 *
 * Behind a pooler the session is not ours: another client gets it when the
 * transaction ends, and our next transaction gets another.  So every setting
 * is made anew in each transaction, and for that transaction only.
 */
#include "postgres.h"

#include "remote/internal.h"

/* What postgres_fdw sets, and so all that a user's query gets */
#define FORMATS                                                                     \
	"('search_path','pg_catalog, pg_temp'),('timezone','UTC'),('datestyle','ISO')," \
	"('intervalstyle','postgres'),('extra_float_digits','3')"

const char gi_session_settings_sql[] =
	"SELECT pg_catalog.set_config(n, v, false) FROM (VALUES " FORMATS
	") s(n, v)";

/* The last four keep locks from long outliving a coordinator that has gone */
static const char for_owner[] =
	",('standard_conforming_strings','on'),('array_nulls','on'),('xmloption','content'),"
	"('row_security','off'),('jit','off'),('statement_timeout','0'),"
	"('idle_in_transaction_session_timeout','0'),"
	"('tcp_keepalives_idle','10'),('tcp_keepalives_interval','5'),('tcp_keepalives_count','3'),"
	"('client_connection_check_interval',"
	"CASE WHEN pg_catalog.current_setting('dynamic_shared_memory_type')"
	" OPERATOR(pg_catalog.=) 'windows' THEN '0' ELSE '250' END)";

/*
 * These transactions hold none of a user's rows.  A poll asks for a flush when
 * it needs one, and an index server that crashes or fails over loses its
 * token, and with it all trust in its entries.
 */
static const char no_flush[] = ",('synchronous_commit','off')";

/*
 * Every query for entries is meant to follow a B-tree, and a plan that was
 * made while a table was small has to do so too.
 */
static const char for_entries[] =
	",('enable_seqscan','off'),('enable_sort','off'),('enable_incremental_sort','off'),"
	"('enable_hashjoin','off'),('enable_mergejoin','off'),('enable_material','off'),"
	"('enable_memoize','off'),('enable_indexscan','on'),('enable_nestloop','on'),"
	"('max_parallel_workers_per_gather','0'),('plan_cache_mode','force_generic_plan'),"
	"('client_min_messages','error')";

char *
gi_settings_sql(const GiConn *conn)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(
		&sql,
		"SELECT pg_catalog.pg_backend_pid(), pg_catalog.count(pg_catalog.set_config(n, v, true)) FROM (VALUES %s",
		FORMATS);
	if (gi_works_for_owner(conn))
		appendStringInfo(&sql, "%s%s,('lock_timeout','%d')", for_owner,
						 PQserverVersion(conn->pg) >= 170000 ?
							 ",('transaction_timeout','0')" :
							 "",
						 conn->xact.lock_timeout);
	if (conn->channel == GI_CHANNEL_ENTRIES ||
		conn->channel == GI_CHANNEL_POLL)
		appendStringInfoString(&sql, no_flush);
	if (conn->channel == GI_CHANNEL_ENTRIES)
		appendStringInfoString(&sql, for_entries);
	appendStringInfoString(&sql, ") s(n, v)");
	return sql.data;
}
