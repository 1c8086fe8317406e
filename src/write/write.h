/*
 * write.h
 *	  Synchronous maintenance: keeping entries in step with a statement's
 *	  writes.
 *
 * Executor hooks notice the statements that write an indexed table.  When the
 * outermost one ends, its changes are collected, from the shards' logs and
 * from the row trigger of local partitions, and applied in the user's
 * transaction.
 */
#ifndef GI_WRITE_H
#define GI_WRITE_H

#include "datatype/timestamp.h"

#include "entries/entries.h"

/*
 * Two trigger functions live here, which ddl/triggers.c puts in place.
 * gi_capture_row sees each changed row of a local partition.  gi_guard fires
 * before each write to any other relation of the tree, and makes it fail where
 * the library is not preloaded.
 */

extern void gi_write_init(void);

/* COPY FROM bypasses the executor's hooks, so it is bracketed with these */
extern void gi_write_begin_copy(Oid relid);
extern void gi_write_end_copy(Oid relid);

/* Apply what the running statements have written to the table so far */
extern void gi_write_flush(GiTable *table);

/*
 * A foreign table was written past the executor.  After the last, apply what
 * that has changed in the indexed tables of their shards.
 */
extern void gi_write_note_foreign(Oid relid, Oid roleid);
extern void gi_write_flush_cascades(void);

/*
 * A partition was truncated, on its shard too if it is foreign.  Gives it new,
 * empty members.
 */
extern void gi_write_truncated(GiPartition *partition, Oid roleid);

/*
 * Claim keys ahead of their rows, for ON CONFLICT.  Waits as a claim does, and
 * returns false if a row has the key.  Otherwise *entry, whose member and row
 * key the caller made up, is in the store until the caller removes it.
 */
extern bool gi_write_try_claim(GiStore *store, GiIndex *index, GiEntry *entry);

/* How long this transaction may wait for an entry, for gi_store_open() */
extern int gi_write_timeout(const GiIndex *index);

/* If false, nothing is pending */
extern bool gi_write_has_begun(void);
/*
 * Has this transaction written to the partition in a way that a read of the
 * entries would miss?
 */
extern bool gi_write_is_pending(const GiMember *member, Snapshot snapshot);
/* When this session last committed a write to the partition, or DT_NOBEGIN */
extern TimestampTz gi_write_last_commit(const GiPartition *partition);

#endif /* GI_WRITE_H */
