/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_REMOTE_INTERNAL_H
#define GI_REMOTE_INTERNAL_H

#include "foreign/foreign.h"

#include "remote/remote.h"

/* connection.c */

/* All of this process, open or not */
extern List *gi_conns;

#define gi_works_for_owner(conn)                                              \
	((conn)->channel != GI_CHANNEL_READ &&                                    \
	 (conn)->channel != GI_CHANNEL_BORROWED)

extern GiConn *gi_conn_create(Size size, Oid serverid, Oid roleid,
							  GiChannel channel);
/* Returns true if it is open and fit for use, and else starts to connect */
extern bool gi_conn_open(GiConn *conn);
/* The same, for the channels that connect when a command needs it */
extern bool gi_conn_ensure(GiConn *conn);
extern void gi_notes_forget(GiConn *conn);
/* Forget all about a session that has ended */
extern void gi_conn_forget(GiConn *conn);

/* options.c */

/* How to log in to a server */
typedef struct GiLogin
{
	List *options;		 /* DefElems for libpq; the last of a name counts */
	bool needs_password; /* the server has to ask for it */
	bool passes_through; /* the options ask for SCRAM pass-through */
} GiLogin;

extern void gi_login_of(const UserMapping *mapping, GiLogin *login);
extern bool gi_keeps_connections(const ForeignServer *server);
extern List *gi_option_add(List *options, const char *name, const char *value);
extern const char *gi_option_get(List *options, const char *name);
extern List *gi_options_in_effect(PGconn *pg);
extern int gi_passthrough_hint(void);

/* dial.c: making a connection, without blocking */
extern void gi_dial_begin(GiConn *conn, const UserMapping *mapping);
/* Call when the socket is ready, or else when the timeout has passed */
extern void gi_dial_continue(GiConn *conn, bool ready);
extern pgsocket gi_dial_socket(const GiConn *conn);
extern int gi_dial_timeout(const GiConn *conn);
extern void gi_dial_end(GiConn *conn);
/* Ask the server to cancel the running command; raises no error */
extern bool gi_cancel(GiConn *conn);

/* lookup.c: the numeric addresses of a host name, between commas */

#define GI_ADDRESSES_SIZE 512

extern void gi_look_up_host(const char *host, char *addresses);
/* The same in the background: returns a pipe for the answer, or -1 */
extern int gi_look_up_host_later(const char *host);

/* late_start.c */

/* After a borrow; takes postgres_fdw's PgFdwConnState */
extern void gi_late_start_adopt(GiConn *conn, void *fdw_conn_state);
/* Up to which nesting level has postgres_fdw begun?  -1 if that is unknown. */
extern int gi_fdw_depth(const GiConn *conn);
/* Release its savepoints beyond a level, unless it is waiting for an answer */
extern void gi_fdw_release(GiConn *conn, int level);
/*
 * Call before sending.  If a start is owed, postgres_fdw makes it now, unless
 * a batch for this connection alone is about to.
 */
extern void gi_late_start_settle(GiConn *conn, bool is_alone);
/* The commands that are owed, which from now on count as sent */
extern List *gi_late_start_commands(GiConn *conn);
/*
 * After an error in the batch that began the transaction: has it met a closed
 * connection or an altered table?  The second function then makes another try
 * possible.
 */
extern bool gi_late_start_was_in_vain(const GiConn *conn);
extern void gi_late_start_retry(GiConn *conn);

/* settings.c: a query that makes them, and returns the session's process ID */
extern char *gi_settings_sql(const GiConn *conn);
/* One that makes postgres_fdw's for a whole session */
extern const char gi_session_settings_sql[];

/* send.c */

typedef struct GiStatement
{
	char name[NAMEDATALEN];
	char sql[FLEXIBLE_ARRAY_MEMBER];
} GiStatement;

/* A command that was sent */
typedef struct GiStep
{
	GiStatement *prepares; /* until that is known to have worked */
	bool makes_settings;
	bool checks_table;
	bool is_unnamed; /* it runs the unnamed statement */
	GiCall *call;	 /* that gets its result, if any does */
	Size most_bytes; /* the call's, which an abort may have freed */
	bool is_gathering;
	PGresult *result;
} GiStep;

/* Both need an open connection.  This one sends the batch's calls for it. */
extern void gi_send_pipeline(GiConn *conn, const GiBatch *batch);
extern void gi_send_script(GiConn *conn, GiUse use, const char *sql);
/* With no settings or other commands before it */
extern void gi_send_bare(GiConn *conn, const char *sql);
extern void gi_statements_forget(GiConn *conn);

/* gather.c */

/* Call before libpq looks at the next command's answer */
extern void gi_gather_begin(GiConn *conn);
/* Returns true if it has added a result to the step's, and freed it */
extern bool gi_gather(GiConn *conn, GiStep *step, PGresult *result);

/* results.c */

/* Take in what has arrived; returns true once no more will come */
extern bool gi_collect(GiConn *conn);
/*
 * Then give the calls their results, and return the last if it is no call's.
 * An error that leaves the connection idle can be returned instead of raised.
 */
extern PGresult *gi_deliver(GiConn *conn, bool returns_error);
extern void gi_steps_forget(GiConn *conn);
extern void gi_clear_all(void);
/*
 * For ereport(): the error is a server's doing, so gi_remote_try() survives it
 */
extern int gi_errserver(void);

/* wait.c */

/* Is it connecting, or are commands under way? */
#define gi_is_busy(conn) ((conn)->dial != NULL || (conn)->steps != NIL)

/* Returns whether the server will confirm that it got a batch that may wait */
extern bool gi_wants_early_answer(const GiConn *conn);
extern bool gi_socket_is_ready(pgsocket socket, bool read, bool write,
							   int timeout);
/* Do all that needs no waiting; returns true once it is connected or answered */
extern bool gi_advance(GiConn *conn, int timeout);
/* Sleep until one of them may advance, the latch is set, or the time has come */
extern void gi_wait(List *conns, TimestampTz until, uint32 wait_event);
/* Discard what is under way.  Both raise no error, and return their success. */
extern bool gi_drain(GiConn *conn, int timeout);
extern bool gi_interrupt(GiConn *conn);

/* transaction.c */

extern void gi_xact_note(GiConn *conn, GiUse use);
/* The commands that have to precede those of such a use */
extern List *gi_xact_prologue(GiConn *conn, GiUse use);
/* Take note of a BEGIN or COMMIT, or of the loss of the connection */
extern void gi_xact_observe(GiConn *conn);
extern void gi_xact_check_intact(const GiConn *conn);
/* Close a connection in whatever state, and have the server stop its work */
extern void gi_abandon(GiConn *conn);

/* written.c */
extern void gi_writes_end(int level, bool committed);

#endif /* GI_REMOTE_INTERNAL_H */
