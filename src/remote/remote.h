/*
 * remote.h
 *	  Talking to shards and index servers.  Only this part drives libpq; others
 *	  may read the fields of a result.
 *
 * A connection is either the extension's own, or borrowed from postgres_fdw so
 * that a command runs inside the user's transaction on the shard.  All waits
 * can be interrupted, and remote errors are raised with their own SQLSTATE.
 */
#ifndef GI_REMOTE_H
#define GI_REMOTE_H

#include "executor/tuptable.h"
#include "foreign/foreign.h"
#include "lib/stringinfo.h"
#include "libpq-fe.h"

#include "catalog/gi_catalog.h"

/* A backend has one connection for each user mapping and purpose */
typedef enum GiChannel
{
	GI_CHANNEL_SHARD, /* as the table's owner: READ COMMITTED, no row security */
	GI_CHANNEL_ENTRIES, /* the same, for an index server */
	GI_CHANNEL_POLL,	/* the same, for the worker: it waits for no disk */
	GI_CHANNEL_READ,	/* as a querying role, with postgres_fdw's settings */
	GI_CHANNEL_BORROWED /* postgres_fdw's */
} GiChannel;

/* What a transaction has done on a server, or what a batch is about to do */
typedef enum GiUse
{
	GI_USE_NONE, /* it has not begun there, or need not */
	GI_USE_READ,
	GI_USE_WRITE /* or lock */
} GiUse;

/* This transaction's counterpart on one connection */
typedef struct GiRemoteXact
{
	GiUse use;
	int write_level; /* the outermost nesting level whose writes stand, or 0 */
	Oid via;		 /* the foreign table through which it was last borrowed */
	bool is_outdated; /* the next borrow is to restart it, if it may */
	bool is_lost; /* postgres_fdw has closed its session, with writes in it */

	bool begins_late;  /* the next batch sends what postgres_fdw has yet to */
	bool awaits_start; /* that was START TRANSACTION, which has had no answer */
	char *locked_table; /* is as its prepared statements have it; see send.c */
	bool met_altered_table; /* it was not, and so nothing has run */

	/* The rest is for own connections: postgres_fdw keeps its savepoints */
	List *levels;  /* our nesting level for its BEGIN and for each savepoint */
	int nreleases; /* savepoints that are still to be released */
	List *deferred;	  /* other commands to send ahead of the next ones */
	List *xids;		  /* OID list: its (sub)transactions that wrote entries */
	uint64 era;		  /* changes whenever cursors may have been closed */
	int lock_timeout; /* as set there, or -1 if that is unknown */
	bool confirmed;
} GiRemoteXact;

/* Does every transaction on a connection reach the same session? */
typedef enum GiPath
{
	GI_PATH_UNKNOWN,
	GI_PATH_DIRECT,
	GI_PATH_POOLED
} GiPath;

/* It lasts as long as the backend.  Other parts may change only "timeout". */
typedef struct GiConn
{
	GiChannel channel;
	Oid serverid;
	Oid roleid; /* the last that asked for it */
	char server_name[NAMEDATALEN];
	int timeout; /* milliseconds of silence that are an error, or 0 */
	GiRemoteXact xact;

	/* What it is found by, and when it is closed */
	Oid mapping;
	bool superuser; /* roles that share a mapping may not share its rights */
	uint32 server_hash; /* syscache hash values */
	uint32 mapping_hash;
	bool outdated; /* once it is idle */
	bool keep;	   /* or else when the transaction ends */

	/* The session */
	PGconn *pg;			 /* NULL while it is closed */
	struct GiDial *dial; /* while it is being made */
	bool is_unused; /* postgres_fdw has begun a transaction, and run nothing in
					   it */
	struct GiFdwEntry *fdw_entry; /* postgres_fdw's record of it, if known */
	uint64 nresults; /* that a borrowed one has received, for whomever */
	GiPath path;
	List *statements; /* those that are prepared there */
	List *notes; /* what is known of the server: keys and values by turns */

	/* What is under way */
	List *steps;	/* the commands */
	int nanswered;	/* of those */
	int busy_level; /* the nesting level whose abort interrupts them, or 0 */
	bool may_wait;	/* as in a batch */
	bool wants_write;
	bool has_overflowed; /* a result is larger than its call allows */
	TimestampTz heard_at;
} GiConn;

/* global_index.remote_timeout */
extern int gi_remote_timeout;

extern void gi_remote_init(void);

/*
 * connection.c.  Asking for a connection resets its timeout.  One that is idle
 * and found closed, or whose options have changed, is made again.
 */

/* For reads or entries; it is made when a command needs it */
extern GiConn *gi_connection(Oid serverid, Oid roleid, GiChannel channel);
/* It is made now; for GI_CHANNEL_SHARD, never again until it is asked for */
extern GiConn *gi_connect(Oid serverid, Oid roleid, GiChannel channel);
extern GiConn *gi_connect_owner(const GiPartition *partition);
extern void gi_disconnect(GiConn *conn);
/* Is it open, outside a transaction, and not busy? */
extern bool gi_is_idle(const GiConn *conn);
/* Notes on a server last as long as the session, or until it reports an error */
extern const char *gi_note_get(const GiConn *conn, const char *key);
extern void gi_note_set(GiConn *conn, const char *key, const char *value);

/* disconnect.c: for the function manager's hooks */

extern bool gi_is_disconnect(Oid function);
extern void gi_wrap_disconnect(FmgrInfo *info);

/* options.c */

/* As whom a user mapping that names nobody logs in */
extern const char *gi_default_remote_role(void);

/* Does this session forbid queries to use foreign tables? */
extern bool gi_foreign_tables_are_restricted(void);

/*
 * borrow.c: postgres_fdw's connection for this role, with its transaction open
 * at the present savepoint level.  Locks the table.  Use it at once, and
 * receive every result before anything else can run.
 */
extern GiConn *gi_borrow(Oid relid, Oid roleid);
extern bool gi_uses_postgres_fdw(const ForeignServer *server);
/* Called after each borrow, so once postgres_fdw has registered its callbacks */
extern void (*gi_borrow_hook)(void);

/* late_start.c */

/*
 * As gi_borrow(), but the transaction and savepoints are begun by the next
 * batch, which saves round trips if that is for no other connection.
 */
extern GiConn *gi_borrow_late(Oid relid, Oid roleid);
/*
 * Call a function in which postgres_fdw only asks for the connection, through
 * that table.  It may then have begun nothing, and must not use what it got.
 */
extern void gi_without_beginning(GiConn *conn, Oid relid,
								 void (*function)(void *), void *arg);

/* depths.c: around a run of a query that belongs to an outer nesting level */

typedef struct GiDepths GiDepths;

/* "is_alone": this is READ COMMITTED, and no other that is open uses a shard */
extern GiDepths *gi_depths_note(int level, bool is_alone);
extern void gi_depths_restore(GiDepths *noted);

/* restart.c: for a connection that has just been borrowed */

/* Is this READ COMMITTED, with no write, lock or cursor there?  It may ask. */
extern bool gi_may_restart(GiConn *conn);
/* The same, but where only the shard can tell, it asks just in a new session */
extern bool gi_may_restart_cheaply(GiConn *conn);
/*
 * The borrowed connections that need not be asked: they hold nothing now, or
 * the next borrow restarts them or else counts them as written.
 */
extern List *gi_remote_vetted(void);
/* Roll its transaction back, whatever it holds, and begin another */
extern void gi_restart(GiConn *conn);
/* For whoever is about to let postgres_fdw use a server without a borrow */
extern void gi_restart_outdated(Oid serverid);

/* Refuse to commit if a shard has rolled back what postgres_fdw wrote there */
extern void gi_check_shards_intact(void);

/* written.c */

/* A foreign table that this transaction has written as some role */
typedef struct GiWrite
{
	GiConn *conn;
	Oid relid;
	Oid roleid;
	int level; /* the outermost that wrote; 0 once all was rolled back */
	int heard; /* the level that has since asked what else changed, or 0 */
} GiWrite;

/* NULL for a table of another wrapper */
extern GiWrite *gi_note_write(Oid relid, Oid roleid);
/* The roles that wrote, even in vain: they have fixed their snapshots there */
extern List *gi_writers_of(const GiPartition *partition);
/*
 * The connection to install and build over: the owner's, unless this
 * transaction has written to the partition, and so holds locks and unseen rows
 * there.
 */
extern GiConn *gi_connect_partition(const GiPartition *partition);

/*
 * batch.c: running commands.
 *
 * Parameters and results are text.  A result is freed by gi_clear(), or at the
 * end of the transaction, if it was received in one.  Each remote transaction
 * gets its channel's settings first, so nothing can be run that has to be
 * alone in its transaction, as VACUUM does.
 */

/* One statement.  Its text and values must last until it has run. */
typedef struct GiCall
{
	GiConn *conn;
	const char *sql;
	int nparams;
	const char *const *params;
	bool recurs;	 /* it is worth preparing */
	bool once;		 /* a check, which a session need pass only once; it has no
						result */
	Size most_bytes; /* unless 0, a larger result is an error; for
						GI_CHANNEL_READ */
	PGresult *result;
	const char *table; /* whose columns give its parameters their types */
	bool is_users;	   /* its error is to read as postgres_fdw's would */
	void (*explain)(void *); /* an error context callback for its failure */
} GiCall;

/* Statements for any number of connections, which take one round trip */
typedef struct GiBatch
{
	GiUse use;
	bool may_wait; /* for locks, as long as our lock_timeout allows */
	List *calls;
} GiBatch;

extern GiCall *gi_batch_add(GiBatch *batch, GiConn *conn, const char *sql,
							int nparams, const char *const *params,
							bool recurs);
/*
 * Gives each call its result, in place of any that it has, or raises the first
 * error.  The calls of a read connection share a snapshot.
 */
extern void gi_batch_run(GiBatch *batch);
extern void gi_batch_clear(GiBatch *batch);
/*
 * restart.c: run a batch for one connection.  If that is "restartable", an old
 * snapshot is no error: this returns false, and the caller has to restart it.
 */
extern bool gi_batch_try(GiBatch *batch, bool restartable);

/*
 * Run a function that reads from other servers in batches, and holds nothing
 * but memory meanwhile.  Returns false if one of them fails, unless that has
 * cost this transaction a write.  This needs no subtransaction, which would be
 * slow, and is impossible in a parallel query.
 */
extern bool gi_remote_try(void (*function)(void *), void *arg);

/*
 * Without parameters the text may hold several commands, and the last result is
 * returned.  Only the last may be a COMMIT or ROLLBACK.  A transaction that is
 * left open follows ours into savepoints, and is rolled back when ours ends.
 */
extern PGresult *gi_query(GiConn *conn, const char *sql, int nparams,
						  const char *const *params);
extern void gi_command(GiConn *conn, const char *sql);
/* For one statement that is worth preparing */
extern PGresult *gi_query_often(GiConn *conn, const char *sql, int nparams,
								const char *const *params);
/* As gi_command(), in a remote transaction that commits with ours */
extern void gi_write_command(GiConn *conn, const char *sql);

/* The halves of gi_command(), for a caller that has other work meanwhile */
extern void gi_send(GiConn *conn, const char *sql);
extern PGresult *gi_receive(GiConn *conn);
/* Wait until gi_receive() would not for one of these, and return that one */
extern GiConn *gi_await_any(List *conns);

/* results.c */
extern void gi_clear(PGresult *result);
/* Raise the error of a result, or of the connection if there is no result */
extern void gi_remote_error(GiConn *conn, const PGresult *result);

/* transaction.c */

/* Have a command sent ahead of the next ones in this remote transaction */
extern void gi_remote_defer(GiConn *conn, const char *command);
extern void gi_remote_note_xid(GiConn *conn, TransactionId xid);
/* The first key of the advisory lock that gi_remote_confirm() takes */
extern char *gi_commit_lock_class(void);

/*
 * The phases of a commit on own connections, in their order.  Confirming,
 * after doubt is published, raises an error if a server has lost our writes.
 * They commit after the shards and before the coordinator.
 */
extern void gi_remote_confirm(void);
extern void gi_remote_commit(void);
extern void gi_remote_refuse_prepare(void);
/* The borrowed connections that have a snapshot, and no write that we know of */
extern List *gi_remote_readers(void);
/* The connections that gi_remote_commit() would commit */
extern List *gi_remote_writers(void);
/* At the end of a subtransaction, or with level 1 of the transaction */
extern void gi_remote_end(int level, bool committed);

/* finish.c */

/* A COMMIT or ROLLBACK of some kind, and whether it is known to have worked */
typedef struct GiFinishCall
{
	GiConn *conn;
	const char *sql;
	bool done;
} GiFinishCall;

/*
 * Run a list of them side by side, each on a connection of its own.  Raises no
 * error, waits for remote_timeout at most, and returns whether all are done.
 */
extern bool gi_remote_finish(List *calls);

/*
 * poll.c: the worker's connections.  Connecting and polling never block. While
 * it is idle, "conn" can be used like any other.
 */

typedef struct GiPollConn
{
	GiConn conn;
	int nusers;
	void *asker;
} GiPollConn;

extern GiPollConn *gi_pollconn_acquire(Oid serverid, Oid roleid);
extern void gi_pollconn_release(GiPollConn *poll);
/* Is it neither connecting nor polling? */
extern bool gi_pollconn_is_free(const GiPollConn *poll);
/* Whose poll is under way, if any is */
extern void *gi_pollconn_asker(const GiPollConn *poll);
/*
 * These two need a transaction, and a connection that is free.  The first
 * returns true if it is open, and otherwise starts to connect.  "setup" is a
 * statement to run first in the same remote transaction, or NULL.
 */
extern bool gi_pollconn_open(GiPollConn *poll);
extern void gi_pollconn_send(GiPollConn *poll, void *asker, const char *setup,
							 const char *sql, int nparams,
							 const char *const *params);
/* Wait until then at most, or for the latch; returns those that are not free */
extern List *gi_pollconns_wait(TimestampTz until);
/*
 * Go on, or raise the connection's error.  Returns the poll's answer once it
 * has come, which may be an error too.
 */
extern PGresult *gi_pollconn_proceed(GiPollConn *poll);

/* identity.c: how other servers know this coordinator */

typedef struct GiIdentity
{
	char *coordinator; /* shared with physical copies of this server */
	char *secret;	   /* this server's alone */
	char *owner;	   /* a digest of the secret, for shards to keep */
} GiIdentity;

extern const GiIdentity *gi_identity(void);

/* So many characters of "coordinator" go into the names of objects and locks */
#define GI_OWNER_TAG_LENGTH 12

/* text.c */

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

#endif /* GI_REMOTE_H */
