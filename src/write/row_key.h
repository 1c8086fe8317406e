/*
 * row_key.h
 *	  Refusing a second row with one row key, where no B-tree does.
 */
#ifndef GI_WRITE_ROW_KEY_H
#define GI_WRITE_ROW_KEY_H

#include "entries/entries.h"

/* A take has described its table's unique indexes, in a text that changes with
 * them */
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

#endif /* GI_WRITE_ROW_KEY_H */
