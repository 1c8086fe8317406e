/*
 * capture.h
 *	  The change log that a shard keeps of its own table.
 *
 * A trigger on the shard records each change in the transaction that makes it.
 * A writer on the coordinator takes its own records before it commits, and the
 * worker polls for all of them and then deletes them.  The log, the trigger
 * and their functions are together called a capture.
 */
#ifndef GI_CAPTURE_H
#define GI_CAPTURE_H

#include "capture/lease.h"
#include "entry/entry.h"

/* Each capture has a schema on its shard, whose name is this and its id */
#define GI_CAPTURE_SCHEMA "global_index_shard_"

/* install.c */

typedef enum GiInstallMode
{
	GI_INSTALL_EXTEND,	  /* keep what is captured already, and add to it */
	GI_INSTALL_EXACT,	  /* capture just what the committed indexes need */
	GI_INSTALL_INHERIT,	  /* as EXTEND, even for a passive partition */
	GI_INSTALL_TAKE_OVER, /* as EXTEND, and fence any other coordinator */
	GI_INSTALL_MIGRATE	  /* only bring an older format up to date */
} GiInstallMode;

typedef enum GiInstallResult
{
	GI_INSTALLED,
	GI_INSTALL_NO_TABLE, /* the remote table does not exist */
	GI_INSTALL_NOT_OURS	 /* another coordinator owns it; nothing was changed */
} GiInstallResult;

/*
 * Make the shard log the columns of partition->table->attnums.  Over an idle
 * own connection this commits on the shard at once; over a borrowed one it is
 * part of the user's transaction.  When it returns, every change that a new
 * snapshot of the shard does not see will be in the log, and stay there until
 * this transaction ends.  *signature is for the member: it changes whenever
 * the log may have missed something.  It is NULL if the shard's table was
 * altered meanwhile, and the installation then has to be repeated.
 */
extern GiInstallResult gi_capture_install(GiConn *conn,
										  const GiPartition *partition,
										  GiInstallMode mode,
										  char **signature);

/* The shard's half of that, for a caller that builds nothing on the result */
extern GiInstallResult gi_capture_adjust(GiConn *conn,
										 const GiPartition *partition,
										 GiInstallMode mode);

/*
 * Bring a capture of an older format up to date, keeping its records and its
 * signature.  Returns false if there is none, or if *standing is not ours.
 */
extern bool gi_capture_migrate(GiConn *conn, const GiPartition *partition,
							   GiStanding *standing);

/* Is a member of the partition passive? */
extern bool gi_capture_is_passive(const GiPartition *partition);
/* Do the table's writers take their records, or leave them to the worker? */
extern bool gi_capture_is_taken(const GiTable *table);

/*
 * Keep builds of the partition out until this transaction ends.  Returns false
 * if one is under way.  Its member is not visible yet, but needs the log.
 */
extern bool gi_capture_try_lock(Oid relid);
/* The builder's side of that lock */
extern void gi_capture_pin(Oid relid);

/* grants.c */

/*
 * Is the remote role in this role's user mapping known to be allowed to read
 * these columns of the index?  True for a local partition.  Asks no server, but
 * may have to try the mapping once, and then raises the error of its login.
 */
extern bool gi_shard_grants(const GiMember *member, Oid roleid,
							const Bitmapset *attnums);
/* What it has allowed for a member stays allowed until this number changes */
extern uint64 gi_grants_era(void);

/* sweep.c */

typedef struct GiSweep
{
	int nremoved;
	bool has_skipped; /* a capture that somebody else is working on */
} GiSweep;

/*
 * Remove from a server the captures and entry tables of ours that no index
 * uses, and the schema if that empties it.
 */
extern GiSweep gi_sweep_server(Oid serverid, Oid roleid);

/* log.c */

/* An SQL expression for the shard that draws a new version number */
extern char *gi_capture_next_version(const GiPartition *partition);

typedef enum GiRecordKind
{
	GI_RECORD_ROW = 'r',	 /* a row was inserted, updated or deleted */
	GI_RECORD_TRUNCATE = 't' /* the table was emptied */
} GiRecordKind;

typedef struct GiRecord
{
	GiRecordKind kind;
	int64 version;
	const Bitmapset *attnums; /* the columns that the images have */
	TupleTableSlot *before;	  /* rows of the root table, or NULL */
	TupleTableSlot *after;
} GiRecord;

/* Every query on a log returns the same first fields, which this reads */
typedef struct GiLogReader GiLogReader;

/* It decodes only the given columns, and is freed with the memory context */
extern GiLogReader *gi_log_reader_create(const GiTable *table,
										 const Bitmapset *attnums);
/*
 * The record lasts until the next call, its values as the current memory
 * context
 */
extern GiRecord *gi_log_read(GiLogReader *reader, const PGresult *result,
							 int row, bool images);
/* The columns of an index's row key */
extern Bitmapset *gi_row_key_attnums(const GiIndex *index);

/* May the shard's table have row security?  False for a local partition. */
extern bool gi_capture_row_security(const GiMember *member);

/* Does a member say that the partition has a log? */
extern bool gi_log_is_known(const GiPartition *partition);
/* These ask the shard */
extern bool gi_remote_table_exists(GiConn *conn, const GiPartition *partition);
extern bool gi_log_exists(GiConn *conn, const GiPartition *partition);
/* The capture's signature as this connection sees it, or NULL */
extern char *gi_log_signature(GiConn *conn, const GiPartition *partition);
/* Are the triggers in order, by what is committed on the shard now? */
extern bool gi_log_is_intact(const GiPartition *partition);

/* take.c: a writer's exchange with a shard, over a borrowed connection */

/* How a take has ended */
typedef enum GiTakeStatus
{
	GI_TAKE_DONE = 'e',
	GI_TAKE_MORE = 'm',	  /* it has to be repeated */
	GI_TAKE_FENCED = 'f', /* there are records, but the shard is not ours */
	GI_TAKE_UNSURE = 'u'  /* the trigger may have missed changes */
} GiTakeStatus;

/* How a shard names a capture, and what it was installed for */
typedef struct GiCaptureLabel
{
	const char *id;
	Oid relid;
	Oid serverid;
} GiCaptureLabel;

extern GiCaptureLabel gi_capture_label(const GiPartition *partition);

/*
 * Ask for this transaction's new records, stamping them as applied to the sync
 * indexes.  They are all rows of the result but the last.
 */
extern GiCall *gi_take_add(GiBatch *batch, GiConn *conn,
						   const GiPartition *partition);
extern GiTakeStatus gi_take_status(const PGresult *result);
/* If there were records, a text that changes with the table's unique indexes */
extern const char *gi_take_btrees(const PGresult *result);

/* Take them only so that the shard does not refuse the commit */
extern GiTakeStatus gi_take_discard(GiConn *conn, const GiCaptureLabel *label);

/*
 * The labels of the captures in which the transaction has records that were
 * not taken, from the result of a take or of this query.  Any role on the
 * shard can make them up.
 */
extern const char *const gi_untaken_sql;
extern List *gi_untaken_labels(const PGresult *result);

/* A query for the users' deferrable triggers, as SET CONSTRAINTS takes them */
extern const char *const gi_deferred_sql;

/*
 * Some of the records above a version that this transaction has taken; none at
 * the end
 */
extern PGresult *gi_log_taken(GiConn *conn, const GiPartition *partition,
							  int64 after);

/*
 * The row keys of all committed records that wait in the log, as GiEntries.
 * Sets *everything instead if they may concern any row.
 */
extern List *gi_log_pending_rows(GiConn *conn, const GiMember *member,
								 bool *everything);

/* orphans.c */

/* Has the shard yet to end a transaction that has ended on the coordinator? */
extern bool gi_log_has_orphans(GiConn *conn, const GiPartition *partition);
/* Wait for those.  Raises an error if that takes longer than remote_timeout. */
extern void gi_log_await_orphans(GiConn *conn, const GiPartition *partition);

/* poll.c: the worker's exchange with a shard */

typedef struct GiPollRequest
{
	int64 after;		/* return records with a higher version */
	char *acknowledged; /* what to delete first, as poll.sql has it, or NULL */
	char *receipt;		/* of the poll that returned those */
	int64 batches;		/* the count of batches, once they are deleted */
	char *bookmark;		/* of any earlier poll, or NULL to look everywhere */
	bool find_orphans;
	bool rests;			/* give the lease up, and ask only for our standing */
	TransactionId xmin; /* set by sending: all before it had ended by then */
} GiPollRequest;

typedef struct GiPollReply
{
	GiStanding standing; /* the rest is set only if the shard is ours */
	char *signature; /* NULL if the capture is damaged, and then so is the rest
					  */
	char *
		receipt; /* holds for as long as the shard cannot have lost a change */
	char *bookmark;	 /* spares a later poll the records that it cannot see */
	char *grants;	 /* for gi_poll_publish() */
	bool defers;	 /* the database has triggers that can run at a commit */
	bool as_wanted;	 /* captures what the indexes need, and no more */
	bool no_orphans; /* they were looked for, and there were none */
	int64 batches;
	TimestampTz former_run; /* the start of the last other that polled, or 0 */
	int64 last_version;		/* the highest in the log, or 0 */
	int nrecords;			/* the result's first rows, in order of version */
} GiPollReply;

/* What became of the coordinator's transaction that took a record */
typedef enum GiStamp
{
	GI_STAMP_NONE, /* nobody took it */
	GI_STAMP_RUNNING,
	GI_STAMP_COMMITTED,
	GI_STAMP_FAILED /* or unknown */
} GiStamp;

extern void gi_poll_send(GiPollConn *poll, void *asker,
						 const GiPartition *partition, GiPollRequest *request);
extern void gi_poll_reply(const PGresult *result, const GiPollRequest *request,
						  GiPollReply *reply);
/* A hash of what a poll asks about the partition, apart from its log */
extern uint64 gi_poll_question(const GiPartition *partition);

/* What a glance says about one capture; glance.sql explains it */
typedef struct GiGlanceVerdict
{
	int64 digest;
	int64 moment;
	bool quiet;
} GiGlanceVerdict;

/* A capture whose log a poll has found empty */
typedef struct GiGlanceItem
{
	const GiPartition *partition;
	const char *bookmark; /* of that poll */
	const GiGlanceVerdict
		*known; /* if its answer holds under that digest, or NULL */
} GiGlanceItem;

/* Ask which of a list of them have news, and renew the leases of the others */
extern void gi_poll_glance(GiPollConn *poll, void *asker, List *items);
extern GiGlanceVerdict gi_glance_verdict(const PGresult *result, int item);

/* Let backends know what the reply says about the member's shard */
extern void gi_poll_publish(const GiPollReply *reply, const GiMember *member);

/* The stamps of all the reply's records */
extern GiStamp *gi_poll_stamps(const PGresult *result);
extern int64 gi_poll_version(const PGresult *result, int row);
extern bool gi_poll_applied_to(const PGresult *result, int row,
							   const GiMember *member);
/* Was the record made by a session that calls itself postgres_fdw? */
extern bool gi_poll_through_fdw(const PGresult *result, int row);

#endif /* GI_CAPTURE_H */
