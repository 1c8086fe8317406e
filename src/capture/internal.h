/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_CAPTURE_INTERNAL_H
#define GI_CAPTURE_INTERNAL_H

#include "capture/capture.h"

/* The fields that every query on a log returns, and those that a poll adds */
enum
{
	FIELD_KIND,
	FIELD_VERSION,
	FIELD_LAYOUT,
	FIELD_OLD_ROW,
	FIELD_NEW_ROW,

	FIELD_RUN,
	FIELD_XID,
	FIELD_MEMBERS,
	FIELD_THROUGH_FDW,
	FIELD_STANDING,
	FIELD_SIGNATURE,
	FIELD_AS_WANTED,
	FIELD_WRITERS,
	FIELD_BATCHES,
	FIELD_LAST_VERSION,
	FIELD_RECEIPT,
	FIELD_GRANTS,
	FIELD_DEFERS,
	FIELD_BOOKMARK,
	FIELD_FORMER_RUN
};

/* log.c */

/* The first key of the capture's advisory locks on the shard */
extern int32 gi_capture_lock_class(const char *id);
/* The numbers of the columns that the table's indexes need, as an array */
extern char *gi_wanted_numbers(const GiTable *table);

/* The same for the indexes that have direct_writes = refuse */
extern char *gi_guarded_numbers(const GiPartition *partition);

/* take.c */

/* A partition's label as the shard keeps it, and the digest of its secret */
extern char *gi_capture_label_text(const GiPartition *partition);
extern char *gi_capture_key(const GiPartition *partition);

/* grants.c */

/* The remote roles to ask a shard about, as a JSON object by their tags */
extern const char *gi_readers_of(Oid serverid);

/* install.c */

/* The template that moves a capture of format 1.0 */
extern const char *const gi_migration_template;
/* Milliseconds that DDL on a shard may wait for a lock */
extern int gi_shard_lock_timeout(void);

/* The partition that uses a capture which was installed for these, or NULL */
extern GiPartition *gi_capture_user(Oid relid, const char *source);

/* orphans.c */

/* The second key of the lock that a writer holds on a shard */
extern int32 gi_writer_key(TransactionId xid);
/* The query for the keys of all writers */
extern char *gi_writers_query(const GiPartition *partition);
/* A bound to take before running it: every older transaction has ended */
extern TransactionId gi_writers_xmin(void);
/* Those keys in its answer whose transaction has failed, an integer list */
extern List *gi_orphans_among(const char *writers, TransactionId xmin);

#endif /* GI_CAPTURE_INTERNAL_H */
