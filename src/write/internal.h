/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_WRITE_INTERNAL_H
#define GI_WRITE_INTERNAL_H

#include "capture/capture.h"
#include "unique/unique.h"
#include "write/write.h"

/* statement.c: the statements that are writing */

/* Is one of them writing the table? */
extern bool gi_statement_writes_table(Oid root);
/* How many do, counting one whose last flush is under way */
extern int gi_statement_depth(Oid root);

/* And will that one flush before its AFTER triggers? */
extern bool gi_statement_is_prompt(Oid root);
/*
 * Has one changed the partition, in a way that a read with this snapshot could
 * see?
 */
extern bool gi_statement_changed(const GiPartition *partition,
								 Snapshot snapshot);
/* Is the flush left until the AFTER triggers have fired? */
extern bool gi_statement_flushes_last(void);
/*
 * COPY has no hook between its rows and its AFTER triggers.  So the first of
 * our triggers to get true here queues an event.  When one fires, the second
 * function tells whether it was that event, and if so flushes.
 */
extern bool gi_copy_wants_event(void);
extern bool gi_copy_event_fired(void);
/* The (sub)transaction at this nesting level has ended */
extern void gi_statement_end_level(int level, bool committed);

/* foreign.c: foreign partitions that may have records to take */

/*
 * The records are on the connection of the foreign table "via".  "updated" is
 * as from ExecGetUpdatedCols(), so NULL unless for an UPDATE.  Returns false
 * if they were pending already.
 */
extern bool gi_foreign_note(const GiTable *table, Oid relid, Oid via,
							Oid roleid, bool inserts,
							const Bitmapset *updated);
extern bool gi_foreign_is_pending(Oid relid);
/* The root of some table that is pending, or InvalidOid */
extern Oid gi_foreign_any(void);
/* Add the records to the deltas; "final" unless a statement is still writing */
extern void gi_foreign_collect(Oid root, GiTable *table, List *deltas,
							   bool final);
extern void gi_foreign_end_level(int level, bool committed);
/* Before a write, try to give a log to the partitions that lack one */
extern void gi_foreign_ensure_logs(const GiTable *table);

/* Add a take to a batch, with an error that explains a missing capture */
extern GiCall *gi_foreign_add_take(GiBatch *batch, GiConn *conn,
								   const GiPartition *partition);

/* early.c: takes that travel with a write */

/* gi_batch_try() for a write to a partition; if possible, takes its records */
extern bool gi_try_with_take(GiBatch *batch, bool restartable, Oid relid,
							 Oid roleid);
/*
 * The result of such a take, which the caller has to apply; NULL if none is
 * left.  *is_current tells whether another take as this role would add nothing.
 */
extern PGresult *gi_early_next(Oid relid, Oid roleid, bool *is_current);
/* After each flush of the table; a "final" one has to have used all results */
extern void gi_early_forget(Oid root, bool final);
extern void gi_early_end_level(int level, bool committed);

/* pushdown.c: has the executor pruned the scan that would write it directly? */
extern bool gi_pushdown_is_pruned(const ResultRelInfo *info);

/* cascade.c: indexed tables that a shard changes when another is written */

/*
 * Make the partitions pending that the result of a take lists.  Locks them, and
 * may use the connection of the foreign table "via", which the result is from.
 */
extern void gi_cascade_follow(Oid via, Oid roleid, const PGresult *result);
/* A table that is pending for that reason, or InvalidOid.  May ask shards. */
extern Oid gi_cascade_next_root(void);
/* Have the shards run now the triggers that would run at their commit */
extern void gi_cascade_run_deferred(void);

/* local.c: what the row trigger of local partitions has seen */

extern Oid gi_local_changes_any(void);
extern void gi_local_changes_collect(Oid root, GiTable *table, List *deltas);
extern void gi_local_changes_end_level(int level, bool committed);

/* delta.c: the net effect of any number of row changes on one index */

typedef struct GiDelta GiDelta;

/* It is freed with the memory context, once it has been applied */
extern GiDelta *gi_delta_begin(GiIndex *index);
extern GiIndex *gi_delta_index(const GiDelta *delta);
/* Promise, before any change, that all will be of rows that have no entries */
extern void gi_delta_expect_new_rows(GiDelta *delta);
/* Either row may be NULL.  Uses the current memory context for scratch. */
extern void gi_delta_add(GiDelta *delta, const GiMember *member, int64 version,
						 TupleTableSlot *before, TupleTableSlot *after);
/* Unless "postponed" is NULL, keys are stored, and listed there to be claimed */
extern void gi_delta_apply(GiDelta *delta, List **postponed);
/* Free such a list; with "claim", first claim the keys that its rows have now */
extern void gi_postponed_end(List *postponed, bool claim);

/* flush.c */

/* Collect and apply a table's changes */
extern void gi_flush(Oid root);
/* The same, but see gi_delta_apply() */
extern void gi_flush_unclaimed(Oid root, List **postponed);
/* A statement of this transaction has written to an indexed partition */
extern void gi_note_partition(Oid relid);
/* The entries will not show all that it has written there */
extern void gi_note_unapplied(const GiMember *member);

#endif /* GI_WRITE_INTERNAL_H */
