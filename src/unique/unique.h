/*
 * unique.h
 *	  Keeping keys unique: claims, and what settles a conflict.
 */
#ifndef GI_UNIQUE_H
#define GI_UNIQUE_H

#include "capture/capture.h"
#include "rows/rows.h"
#include "store/store.h"

/* claim.c */

extern void gi_unique_init(void);
/* As gi_store_apply(), but raises an error if another row has one of the keys */
extern void gi_claim(GiStore *store, GiIndex *index, List *removals,
					 List *additions);
/* Call before looking at the row behind an entry.  Waits for DETACH or DROP. */
extern bool gi_partition_has_left(GiIndex *index,
								  const GiPartition *partition);
/* Raise the error for a write that needs a unique check on a passive index */
extern void gi_refuse_passive(const GiMember *member);

/* Has a running statement changed a local partition, but not its entries? */
typedef bool (*GiUnflushedTest)(Oid relid);

/*
 * GiConflicts for the rows that have one of the keys, but perhaps no entry.
 * This must come after the claims were stored, "since" being a time before: a
 * commit that fails before then has left doubt, and one that fails later has
 * had to wait for us.  "is_unflushed" may be NULL.
 */
extern List *gi_unlisted_conflicts(GiIndex *index, List *claims,
								   TimestampTz since,
								   GiUnflushedTest is_unflushed);

/* How long this transaction may wait for an entry, for gi_store_open() */
extern int gi_claim_timeout(const GiIndex *index);

/* recheck.c */

/* GiConflicts for the other rows of the partition that have one of the keys */
extern List *gi_recheck_keys(const GiMember *member, List *claims);

/* row_key.c: refusing a second row with one row key, where no B-tree does */

/* Give it the text of gi_take_btrees() */
extern void gi_note_shard_btrees(const GiPartition *partition,
								 const char *btrees);

/*
 * Does a B-tree keep the row key unique in a partition that this transaction
 * has written?  Asks a shard the first time, and when that text has changed.
 */
extern bool gi_row_key_is_backed(const GiMember *member);

/*
 * Raise an error if another row has the row key of one of these new entries,
 * which are not stored yet.  Until this transaction ends, it makes others who
 * claim those row keys wait.
 */
extern void gi_claim_row_keys(GiStore *store, GiIndex *index, List *rows);

#endif /* GI_UNIQUE_H */
