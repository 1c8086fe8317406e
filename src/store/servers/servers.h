/*
 * servers.h
 *	  What the files that deal with index servers share with each other.
 *
 * "server" is always a position in index->servers.
 */
#ifndef GI_SERVERS_H
#define GI_SERVERS_H

#include "store/internal.h"
#include "remote/remote.h"

/* exchange.c: a batch for an index's servers */

typedef struct GiExchange
{
	const GiIndex *index;
	GiBatch batch;
	Bitmapset *servers; /* that it has calls for */
	bool sealed;		/* check the seal of each, after its calls */
	bool sound;			/* they held, when it was tried */
} GiExchange;

extern GiConn *gi_server_connection(const GiIndex *index, int server);
extern GiCall *gi_exchange_add(GiExchange *exchange, int server,
							   const char *sql, List *params);
extern int gi_exchange_run(GiExchange *exchange);
extern bool gi_exchange_try(GiExchange *exchange);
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

/* remote_rows.c: entries as text, and back */

/* Every query for entries returns a number, ctid, xmin, and the columns */
typedef struct GiRowReader GiRowReader;

extern GiRowReader *gi_row_reader_create(const GiIndex *index);
extern int gi_row_number(const PGresult *result, int row);
extern TransactionId gi_row_xmin(const PGresult *result, int row);
extern void gi_row_read(GiRowReader *reader, const PGresult *result, int row,
						GiEntry *entry);
extern char *gi_rows_literal(const GiIndex *index, List *entries, bool whole);

/* remote_sql.c: names, and pieces of SQL */
extern char *gi_expand(const char *sql, ...);
extern char *gi_remote_owner_tag(void);
extern char *gi_remote_name(const GiIndex *index, const char *kind,
							int number);
extern char *gi_type_sql(Oid type);
extern char *gi_order_sql(const GiIndex *index, int from, int to,
						  bool backward);
extern char *gi_same_row_sql(const GiIndex *index);
extern char *gi_same_key_sql(const GiIndex *index);

/* remote_types.c: making a server order values as the coordinator does */
extern char **gi_remote_column_types(const GiIndex *index, int server);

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

/* old_schema.c */

typedef enum GiMove
{
	GI_MOVE_NOTHING,
	GI_MOVE_HELD, /* by another coordinator, and so left alone */
	GI_MOVE_DONE
} GiMove;

extern GiMove gi_old_schema_move(const GiIndex *index, int server,
								 bool expected);

/* row_security.c */
extern bool gi_row_security_needed(const GiIndex *index, bool ask);
extern void gi_row_security_enable(const GiIndex *index, int server);

/* remote_tables.c */
extern void gi_remote_tables_create(const GiIndex *index, int server);
extern void gi_remote_functions_create(const GiIndex *index, int server);
extern char *gi_remote_tables_literal(const GiIndex *index, int server);
extern int64 gi_remote_size(const GiIndex *index, int partition);

/* seal.c: noticing that a server has lost data */
extern void gi_remote_create(GiIndex *index);
extern void gi_seal_add_check(GiExchange *exchange, int server);
extern bool gi_seal_matches(const GiIndex *index, int server,
							const PGresult *result);
extern int gi_server_without_seal(const GiExchange *exchange);
extern bool gi_seal_is_free(GiConn *conn, const char *name);
extern void gi_seals_renew(const GiIndex *index);

/* remote_query.c */

/* The predicate of the B-tree in index order: see table.sql */
#define GI_IN_ORDER "rival IS DISTINCT FROM -1"

extern bool gi_condition_is_local(const GiIndex *index,
								  const GiCondition *condition);
extern char *gi_remote_query(const GiRequest *request, int partition,
							 List **params);

/* remote_scan.c */
extern bool gi_remote_streams(const GiRequest *request, List **streams);

/* remote_write.c */
extern const GiStoreMethods gi_remote_methods;

#endif /* GI_SERVERS_H */
