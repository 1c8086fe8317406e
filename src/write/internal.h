/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_WRITE_INTERNAL_H
#define GI_WRITE_INTERNAL_H

#include "capture/capture.h"
#include "write/write.h"

/* statement.c: the statements that are writing */

extern void gi_statement_init(void);
/* Is one of them writing the table? */
extern bool gi_statement_writes_table(Oid root);
/*
 * Has one changed the partition, in a way that a read with this snapshot could
 * see?
 */
extern bool gi_statement_changed(const GiPartition *partition,
								 Snapshot snapshot);
/* The (sub)transaction at this nesting level has ended */
extern void gi_statement_end_level(int level, bool committed);

/* foreign.c: foreign partitions that may have records to take */

/* "updated" is as from ExecGetUpdatedCols(), so NULL unless for an UPDATE */
extern void gi_foreign_note(const GiTable *table, Oid relid, Oid roleid,
							bool inserts, const Bitmapset *updated);
extern bool gi_foreign_is_pending(Oid relid);
/* The root of some table that is pending, or InvalidOid */
extern Oid gi_foreign_any(void);
/* Add the records to the deltas; "final" unless a statement is still writing */
extern void gi_foreign_collect(Oid root, GiTable *table, List *deltas,
							   bool final);
extern void gi_foreign_end_level(int level, bool committed);
/* Before a write, try to give a log to the partitions that lack one */
extern void gi_foreign_prepare(const GiTable *table);

/* local.c: what the row trigger of local partitions has seen */

extern bool gi_local_changes_pending(Oid relid);
extern Oid gi_local_changes_any(void);
extern void gi_local_changes_collect(Oid root, GiTable *table, List *deltas);
extern void gi_local_changes_end_level(int level, bool committed);

/* delta.c: the net effect of any number of row changes on one index */

typedef struct GiDelta GiDelta;

/* It is freed with the memory context, once it has been applied */
extern GiDelta *gi_delta_begin(GiIndex *index);
extern GiIndex *gi_delta_index(const GiDelta *delta);
/* Either row may be NULL.  Uses the current memory context for scratch. */
extern void gi_delta_add(GiDelta *delta, const GiMember *member, int64 version,
						 TupleTableSlot *before, TupleTableSlot *after);
extern void gi_delta_apply(GiDelta *delta);

/* claim.c */

extern void gi_claim_init(void);
/* As gi_store_apply(), but raises an error if another row has one of the keys */
extern void gi_claim(GiStore *store, GiIndex *index, List *removals,
					 List *additions);
/* Raise the error for a write that needs a unique check on a passive index */
extern void gi_refuse_passive(const GiMember *member);

/* witness.c */

/*
 * Does this transaction hold the lock that TRUNCATE takes on a shard?  Then no
 * other connection can read the table, and all of its rows are ours.
 */
extern bool gi_has_truncated(const GiPartition *partition);

/* One of the claims whose key another row of the partition has, or NULL */
extern GiEntry *gi_ask_partition(const GiMember *member, List *claims);

/* transaction.c */

/* Collect and apply a table's changes */
extern void gi_flush(Oid root);
/* A statement of this transaction has written to an indexed partition */
extern void gi_note_partition(Oid relid);
extern void gi_note_begun(void);

#endif /* GI_WRITE_INTERNAL_H */
