/*
 * placement.h
 *	  Where entries belong, and how much each place is used.
 */
#ifndef GI_PLACEMENT_H
#define GI_PLACEMENT_H

#include "store/internal.h"

/* placement.c: which index partition holds what */
extern uint32 gi_entry_hash(const GiIndex *index, const GiEntry *entry);
extern bool gi_range_hash(const GiIndex *index, List *range, uint32 *hash);
extern Bitmapset *gi_hash_partitions(const GiIndex *index, uint32 hash);
extern bool gi_split_covers(const GiIndex *index, const GiSplit *split,
							const GiEntry *entry);
extern List **gi_group_by_partition(const GiIndex *index, List *entries);
extern int gi_split_ways(const GiIndex *index, const GiEntry *entry);

/* lock.c: keeping placement from changing under its users */
extern GiIndex *gi_placement_hold(GiIndex *index);
extern GiIndex *gi_placement_hold_keys(GiIndex *index, List *entries);
extern GiIndex *gi_placement_try_freeze(GiIndex *index);
extern GiIndex *gi_placement_change(GiIndex *index, uint32 hash);
extern GiIndex *gi_placement_begin_read(GiIndex *index);
extern void gi_placement_end_read(const GiIndex *index);
extern bool gi_placement_visible(const GiIndex *index, Snapshot snapshot);

/* traffic.c */
extern void gi_traffic_request(void);
extern void gi_traffic_attach(void);
extern void gi_count_key(const GiIndex *index, uint32 hash, bool write);
extern void gi_count_partition(const GiIndex *index, int partition,
							   bool write);
extern GiTraffic gi_key_traffic(const GiIndex *index, uint32 hash);

#endif /* GI_PLACEMENT_H */
