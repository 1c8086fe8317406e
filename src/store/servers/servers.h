/*
 * servers.h
 *	  Entries in tables on index servers.
 *
 * "server" is always a position in index->servers.
 */
#ifndef GI_SERVERS_H
#define GI_SERVERS_H

#include "remote/remote.h"
#include "store/placement/placement.h"

/* What a server shows */
typedef enum GiFinding
{
	GI_FOUND_SOUND,
	GI_FOUND_HELD, /* by another coordinator */
	GI_FOUND_RESTARTED,
	GI_FOUND_LOSS,
	GI_FOUND_NO_TABLES
} GiFinding;

static inline int
gi_server_of(const GiIndex *index, int partition)
{
	Assert(index->servers != NIL);
	return partition % list_length(index->servers);
}

static inline bool
gi_is_true(const PGresult *result, int field)
{
	return PQgetvalue(result, 0, field)[0] == 't';
}

/* exchange.c: a batch for an index's servers */

typedef struct GiExchange
{
	const GiIndex *index;
	GiBatch batch;
	Bitmapset *servers; /* that it has calls for */
	bool checked;		/* check the token of each, after its calls */
	bool sound;			/* they held, when it was tried */
} GiExchange;

extern char *gi_server_name(const GiIndex *index, int server);
extern GiConn *gi_server_connection(const GiIndex *index, int server);
extern GiCall *gi_exchange_add(GiExchange *exchange, int server,
							   const char *sql, List *params);
extern bool gi_exchange_try(GiExchange *exchange);
extern GiIndex *gi_exchange_insist(GiExchange *exchange, GiIndex *index);
extern GiIndex *gi_servers_await(GiIndex *index);
extern PGresult *gi_server_query(const GiIndex *index, int server, GiUse use,
								 const char *sql, List *params);
extern void gi_server_script(const GiIndex *index, int server,
							 const char *sql);

/* silence.c: servers that are known not to answer */
extern void gi_silence_request(void);
extern void gi_silence_attach(void);
extern bool gi_server_is_silent(Oid serverid);
extern void gi_server_set_silent(Oid serverid, bool silent);
extern int gi_server_patience(Oid serverid);

/* rows.c: entries as text, and back */

/* Every query for entries returns a number, ctid, xmin, and the columns */
typedef struct GiRowReader GiRowReader;

extern GiRowReader *gi_row_reader_create(const GiIndex *index);
extern int gi_row_number(const PGresult *result, int row);
extern TransactionId gi_row_xmin(const PGresult *result, int row);
extern void gi_row_read(GiRowReader *reader, const PGresult *result, int row,
						GiEntry *entry);
extern char *gi_rows_literal(const GiIndex *index, List *entries, bool whole);

/* sql.c: names, and pieces of SQL */
extern char *gi_expand(const char *sql, ...);
extern char *gi_server_owner_tag(void);
extern char *gi_servers_table_name(const GiIndex *index, int partition);
extern char *gi_object_name(const GiIndex *index, const char *kind,
							int number);
extern char *gi_type_sql(Oid type);
extern char *gi_key_index_sql(const GiIndex *index);
extern char *gi_order_sql(const GiIndex *index, int from, int to,
						  bool backward);
extern char *gi_same_row_sql(const GiIndex *index);
extern char *gi_same_key_sql(const GiIndex *index);

/* types.c: making a server order values as the coordinator does */
extern char **gi_server_column_types(const GiIndex *index, int server);

/* schema.c */

/*
 * A condition on a role, "owner".  It is not enough to have its privileges:
 * its code must gain none by running as the present role.
 */
#define GI_IS_OURS                                                            \
	"(pg_has_role(owner, 'USAGE') AND pg_has_role(owner, current_user, 'USAGE'))"

extern char *gi_schema_name(const GiIndex *index, int server);
extern bool gi_schema_exists(const GiIndex *index, int server);
extern void gi_schema_ensure(const GiIndex *index, int server);
extern void gi_schema_revoke(const GiIndex *index, int server);
extern void gi_schema_add_guard(GiExchange *exchange, int server);

/* old_schema.c: SOUND if it was moved, and else HELD or NO_TABLES */
extern GiFinding gi_old_schema_move(const GiIndex *index, int server);

/* row_security.c */
extern bool gi_row_security_needed(const GiIndex *index, bool ask);
extern void gi_row_security_enable(const GiIndex *index, int server);

/* tables.c */
extern void gi_server_tables_create(const GiIndex *index, int server);
extern void gi_server_functions_create(const GiIndex *index, int server);
extern char *gi_server_tables_literal(const GiIndex *index, int server);
extern int64 gi_servers_size(const GiIndex *index, int partition);

/* recover.c */
extern void gi_servers_create(GiIndex *index, bool passive);

/* token.c: noticing that a server has lost data */
extern char *gi_tokens_copy(const GiIndex *index);
extern bool gi_token_is_old(const GiIndex *index, int server);
extern GiFinding gi_token_examine(const GiIndex *index, int server,
								  const char *storage);
extern void gi_token_lease(const GiIndex *index, int server, bool seize);
extern void gi_token_install(const GiIndex *index, int server,
							 const char *storage, char *tokens);
extern void gi_token_add_check(GiExchange *exchange, int server);
extern bool gi_token_matches(const GiIndex *index, int server,
							 const PGresult *result);
extern int gi_server_without_token(const GiExchange *exchange);
extern bool gi_token_is_free(GiConn *conn, const char *name);
extern bool gi_tokens_renew(const GiIndex *index);

/* query.c */

/* The predicate of the B-tree in index order: see table.sql */
#define GI_IN_ORDER "rival IS DISTINCT FROM -1"

extern bool gi_condition_is_local(const GiIndex *index,
								  const GiCondition *condition);
extern char *gi_scan_query(const GiRequest *request, int partition,
						   List **params);

/* scan.c */
extern bool gi_servers_scan(const GiRequest *request, List **streams);

#endif /* GI_SERVERS_H */
