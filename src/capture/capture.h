/*
 * capture.h
 *	  The change log that a shard keeps of its own table.
 *
 * A trigger on the shard records each change in the transaction that makes it.
 * A writer on the coordinator takes its own records before it commits, and the
 * worker polls for all of them and then deletes them.
 */
#ifndef GI_CAPTURE_H
#define GI_CAPTURE_H

#include "remote/remote.h"

/* install.c */

typedef enum GiInstallMode
{
	GI_INSTALL_EXTEND,	 /* keep what is captured already, and add to it */
	GI_INSTALL_EXACT,	 /* capture just what the committed indexes need */
	GI_INSTALL_TAKE_OVER /* as EXTEND, and fence any other coordinator */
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
 * snapshot of the shard does not see will be in the log.  *signature is for
 * the member: it changes whenever the log may have missed something.
 */
extern GiInstallResult gi_capture_install(GiConn *conn, const GiPartition *partition, GiInstallMode mode, char **signature);

/*
 * The connection to install and build over: an own one, unless this transaction
 * has written to the partition, and so holds locks and unseen rows there.
 */
extern GiConn *gi_capture_connection(const GiPartition *partition);
extern void	   gi_capture_note_write(Oid relid, Oid roleid);

/* Remove from a server the captures of ours that no index uses; returns how many */
extern int gi_capture_sweep(Oid serverid, Oid roleid);

/* An SQL expression for the shard that draws a new version number */
extern char *gi_capture_next_version(const GiPartition *partition);

/* log.c */

typedef enum GiRecordKind
{
	GI_RECORD_ROW = 'r',	  /* a row was inserted, updated or deleted */
	GI_RECORD_TRUNCATE = 't', /* the table was emptied */
	GI_RECORD_LOST = 'l'	  /* a change could not be recorded */
} GiRecordKind;

typedef struct GiRecord
{
	GiRecordKind	kind;
	int64			version;
	TupleTableSlot *before; /* rows of the root table, or NULL */
	TupleTableSlot *after;
	Bitmapset	   *attnums; /* the columns that the images have */
} GiRecord;

/* Every query on a log returns the same first fields, which this reads */
typedef struct GiLogReader GiLogReader;

extern GiLogReader *gi_log_reader_create(const GiPartition *partition);
/* The record lasts until the next call, its values as the current memory context */
extern GiRecord *gi_log_read(GiLogReader *reader, const PGresult *result, int row);

/* The most records that one take or poll returns */
#define GI_LOG_CHUNK 5000

/* Is there a log to take from? */
extern bool gi_log_exists(GiConn *conn, const GiPartition *partition);
/* Ask for this transaction's new records, stamping them as applied to the sync indexes */
extern void gi_log_send_take(GiConn *conn, const GiPartition *partition);
/* The records that this transaction has taken so far */
extern PGresult *gi_log_taken(GiConn *conn, const GiPartition *partition);

/* The row keys of all committed records that wait in the log, as GiEntries */
extern List *gi_log_pending_rows(GiConn *conn, const GiMember *member, bool *everything);

/*
 * Wait until no transaction whose commit failed on the coordinator is still
 * open on the shard.  Returns false if the shard is another coordinator's.
 */
extern bool gi_log_await_orphans(GiConn *conn, const GiPartition *partition);

/* poll.c: the worker's exchange with a shard */

typedef struct GiPollRequest
{
	int64		after;		  /* return records with a higher version */
	const char *acknowledged; /* array of versions to delete first, or NULL */
	int64		batches;	  /* the count of batches, once they are deleted */
	bool		find_orphans;
} GiPollRequest;

typedef enum GiOwnership
{
	GI_OWNER_US = 'u',
	GI_OWNER_TWIN = 't', /* a physical copy of this coordinator, with a lease */
	GI_OWNER_LAPSED = 'l', /* such a copy, whose lease has run out */
	GI_OWNER_OTHER = 'o'
} GiOwnership;

typedef struct GiPollReply
{
	GiOwnership ownership;
	char	   *lease;		/* changes whenever it is renewed */
	char	   *signature;	/* NULL if the capture is damaged */
	bool		as_wanted;	/* captures the columns that the indexes need, and no more */
	bool		no_orphans; /* they were looked for, and there were none */
	int64		batches;
	int64		last_version; /* the highest in the log, or 0 */
	int			nrecords;	  /* the result's first rows */
} GiPollReply;

/* What became of the coordinator's transaction that took a record */
typedef enum GiStamp
{
	GI_STAMP_NONE, /* nobody took it */
	GI_STAMP_RUNNING,
	GI_STAMP_COMMITTED,
	GI_STAMP_FAILED /* or unknown */
} GiStamp;

extern void	   gi_poll_send(GiConn *conn, const GiPartition *partition, const GiPollRequest *request);
extern void	   gi_poll_reply(const PGresult *result, const GiPartition *partition, GiPollReply *reply);
extern GiStamp gi_poll_stamp(const PGresult *result, int row);
extern bool	   gi_poll_applied_to(const PGresult *result, int row, const GiMember *member);

#endif /* GI_CAPTURE_H */
