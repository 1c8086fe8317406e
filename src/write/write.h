/*
 * write.h
 *	  Synchronous maintenance: keeping entries in step with a statement's
 *	  writes.
 *
 * Executor hooks notice the statements that write an indexed table.  When one
 * has written its rows, its changes are collected, from the shards' logs and
 * from the row triggers of local partitions, and applied in the user's
 * transaction.
 */
#ifndef GI_WRITE_H
#define GI_WRITE_H

#include "datatype/timestamp.h"

#include "executor/execdesc.h"

#include "store/store.h"

/*
 * The functions of the triggers that ddl/triggers.c puts in place live here.
 * gi_capture_change sees each changed row of a local partition.  gi_guard
 * fires before each write to any other relation of the tree, and makes it fail
 * where the library is not preloaded.
 */

/*
 * Complete the new row trigger of a partition, or with InvalidOid those of all
 */
extern void gi_add_trigger_conditions(Oid relid);

/* For the executor's hooks; only "finishing" comes before core's turn */
extern void gi_write_executor_started(QueryDesc *query, int eflags);
extern void gi_write_executor_finishing(QueryDesc *query);
extern void gi_write_executor_finished(QueryDesc *query);

/* Put our callbacks into a new routine of postgres_fdw */
struct FdwRoutine;
extern void gi_write_amend_wrapper(struct FdwRoutine *routine);

/*
 * For a scan that sends a whole UPDATE or DELETE to a shard; others are
 * ignored. After a concurrent update it starts over with a new snapshot, by
 * default if its plan writes no other table.
 */
extern void gi_pushdown_allow_restart(PlanState *node, bool allowed);
extern bool gi_pushdown_has_restarted(const PlanState *node);

/* COPY FROM bypasses the executor's hooks, so it is bracketed with these */
extern void gi_write_begin_copy(Oid relid);
extern void gi_write_end_copy(Oid relid);

/* Apply what the running statements have written to the table so far */
extern void gi_write_flush(GiTable *table);

/*
 * Apply what shards have changed by themselves in indexed tables, since the
 * writes of gi_note_write()
 */
extern void gi_write_flush_cascades(void);

/*
 * A partition was truncated, on its shard too if it is foreign.  Gives it new,
 * empty members.
 */
extern void gi_write_truncated(GiPartition *partition, Oid roleid);

/*
 * Apply all that is left, just before the commit.  Logical replication, for
 * one, writes rows without running a statement.
 */
extern void gi_write_flush_all(void);
extern void gi_write_end_subtransaction(int level, bool committed);
extern void gi_write_end_transaction(void);
/*
 * Has this transaction written to the partition in a way that a read of the
 * entries would miss?
 */
extern bool gi_write_is_pending(const GiMember *member, Snapshot snapshot);
/* The positions of the only partitions for which that can be so */
extern Bitmapset *gi_write_may_be_pending(GiTable *table);
/* Has a local partition changes that gi_write_flush() may have left? */
extern bool gi_local_changes_pending(Oid relid);

/*
 * When this session last committed a write to the partition, or with NULL to
 * any; or DT_NOBEGIN
 */
extern TimestampTz gi_write_last_commit(const GiPartition *partition);

#endif /* GI_WRITE_H */
