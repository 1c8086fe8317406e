/*
 * remote.h
 *	  Talking to shards and index servers.
 *
 * A connection is either the extension's own, or borrowed from postgres_fdw so
 * that a command runs inside the user's transaction on the shard.  All waits
 * can be interrupted, and remote errors are raised with their own SQLSTATE.
 */
#ifndef GI_REMOTE_H
#define GI_REMOTE_H

#include "executor/tuptable.h"
#include "lib/stringinfo.h"
#include "libpq-fe.h"

#include "catalog/gi_catalog.h"

/* A backend keeps one connection for each user mapping and purpose */
typedef enum GiChannel
{
	GI_CHANNEL_SHARD, /* as the table's owner: READ COMMITTED, no row security */
	GI_CHANNEL_ENTRIES, /* the same, for an index server */
	GI_CHANNEL_POLL,	/* the same, for the worker: it waits for no disk */
	GI_CHANNEL_READ,	/* as a querying role, under the server's settings */
	GI_CHANNEL_BORROWED /* postgres_fdw's */
} GiChannel;

/* Milliseconds for which the worker waits for a lock on a shard */
#define GI_POLL_LOCK_TIMEOUT "200"

/* Does every transaction on a connection reach the same session? */
typedef enum GiPath
{
	GI_PATH_UNKNOWN,
	GI_PATH_DIRECT,
	GI_PATH_POOLED
} GiPath;

typedef struct GiConn
{
	PGconn *pg;		   /* NULL once closed */
	char *server_name; /* for messages */
	int timeout;	   /* milliseconds of silence that are an error, or 0 */
	uint64 generation; /* differs for each connection ever made */
	GiChannel channel;
	GiPath path;
	bool on_windows;
	char *settings;	  /* the statement that makes them, once it was needed */
	List *statements; /* those that are prepared there */
	List *steps;	  /* the commands that are under way */
	int nanswered;	  /* of those */

	/*
	 * An abort closes an own connection that is busy, or in a transaction
	 * that gi_begin() started within the aborted (sub)transaction.
	 */
	int nest_level;
	int busy_level; /* spares a command that an outer level sent and awaits */
} GiConn;

/* global_index.remote_timeout: what gi_connect() sets conn->timeout to */
extern int gi_remote_timeout;

extern void gi_remote_init(void);

/*
 * connection.c.  The GiConn lasts as long as the backend.  A connection that
 * is idle and found closed, or whose options changed, is made again.
 */
extern GiConn *gi_connect(Oid serverid, Oid roleid, GiChannel channel);
/* NULL where gi_connect() would have to connect */
extern GiConn *gi_connected(Oid serverid, Oid roleid, GiChannel channel);
extern GiConn *gi_connect_owner(const GiPartition *partition);
extern void gi_disconnect(GiConn *conn);
/* Ask the server to cancel the running command; raises no error */
extern bool gi_cancel(GiConn *conn);
extern void gi_begin(GiConn *conn, const char *command);

/*
 * options.c: the steps of connecting, for a caller that must not block.  The
 * first needs a transaction.  The check follows the last PQconnectPoll(), and
 * raises an error without closing the connection.  Then send the greeting,
 * and have its result read.
 */
extern PGconn *gi_connect_start(Oid serverid, Oid roleid,
								bool *needs_password);
extern void gi_connect_check(PGconn *pg, const char *server_name,
							 bool needs_password);
extern const char *const gi_greeting_sql;
extern void gi_greeting_read(GiConn *conn, const PGresult *result);

/*
 * borrow.c: postgres_fdw's connection for this role, idle, with its
 * transaction open at the present savepoint level.  Locks the partition.  Use
 * it at once: receive every result before anything else can run, and do not
 * use pipeline mode.  Partitions on one user mapping share the GiConn, which
 * has no timeout.
 */
extern GiConn *gi_borrow(Oid relid, Oid roleid);
/* Called after each borrow, so once postgres_fdw has registered its callbacks */
extern void (*gi_borrow_hook)(void);

/*
 * send.c and receive.c.  Parameters and results are text.  A result is freed
 * by gi_clear(), or at the end of the transaction, if it was received in one.
 * Without parameters the text may hold several commands, and the last result
 * is returned.  Each remote transaction gets the channel's settings, so a
 * command never runs outside a transaction block as VACUUM would have to.
 */
extern void gi_send(GiConn *conn, const char *sql, int nparams,
					const char *const *params);
/* The same for one statement that is worth preparing */
extern void gi_send_recurring(GiConn *conn, const char *sql, int nparams,
							  const char *const *params);
extern PGresult *gi_receive(GiConn *conn);
extern PGresult *gi_query(GiConn *conn, const char *sql, int nparams,
						  const char *const *params);
extern void gi_command(GiConn *conn, const char *sql);
extern void gi_clear(PGresult *result);
/* Wait until one of the connections has a result, and return it */
extern GiConn *gi_await_any(List *conns);
/* Take in what has arrived; returns whether gi_answer() would not wait */
extern bool gi_collect(GiConn *conn);
/* As gi_receive(), but a failure is returned */
extern PGresult *gi_answer(GiConn *conn);
extern bool gi_is_busy(const GiConn *conn);
/* Raise the error of a result, or of the connection if there is no result */
extern void gi_remote_error(GiConn *conn, const PGresult *result);

/*
 * Several statements in one round trip.  Finishing stores each result where it
 * was asked for and returns NULL, or else returns the first failure.
 */
extern void gi_pipeline_begin(GiConn *conn);
extern void gi_pipeline_add(GiConn *conn, const char *sql, int nparams,
							const char *const *params, bool recurs,
							PGresult **result);
extern void gi_pipeline_add_settings(GiConn *conn);
/* Have the server answer what was added so far, before it goes on */
extern void gi_pipeline_add_flush(GiConn *conn);
extern void gi_pipeline_send(GiConn *conn);
/* Wait until all has been sent */
extern void gi_flush_output(GiConn *conn);
extern void gi_pipeline_await_first(GiConn *conn);
extern PGresult *gi_pipeline_finish(GiConn *conn);

/* identity.c: how other servers know this coordinator */

typedef struct GiIdentity
{
	char *coordinator; /* shared with physical copies of this server */
	char *secret;	   /* this server's alone */
	char *owner;	   /* a digest of the secret, for shards to keep */
} GiIdentity;

extern const GiIdentity *gi_identity(void);

/* rows.c: base rows as text, and back */

/* Between these calls, output functions write what any server can read */
extern int gi_formats_pin(void);
extern void gi_formats_unpin(int level);

/*
 * An array literal of these values; call it with the formats pinned.  Values
 * that are arrays themselves give a literal of type text[].  "isnull" may be
 * NULL.
 */
extern char *gi_array_literal(Oid type, const Datum *values,
							  const bool *isnull, int n);

/* An operator, written so that it does not depend on search_path */
extern char *gi_operator_sql(Oid oid);

/* Append the quoted remote names of the columns, separated by commas */
extern void gi_append_columns(StringInfo sql, const GiPartition *partition,
							  const Bitmapset *attnums);

/*
 * Append a condition that holds for exactly the given rows, using parameters
 * $1 and up.  row_keys[i] points to the row key values of one row.  Returns
 * the parameters, one for each row key column.  There are two texts: one for a
 * single row, and one for any other number.
 */
extern const char **gi_append_row_filter(StringInfo sql,
										 const GiMember *member,
										 Datum *const *row_keys, int n);

/* Turns the fields of gi_append_columns() into a row of the root table */
typedef struct GiDecoder GiDecoder;

extern GiDecoder *gi_decoder_create(TupleDesc desc, const Bitmapset *attnums);
/*
 * The slot gets a virtual tuple in the current memory context; other columns
 * are null
 */
extern void gi_decoder_store(GiDecoder *decoder, const PGresult *result,
							 int row, TupleTableSlot *slot);

#endif /* GI_REMOTE_H */
