/*
 * internal.h
 *	  What the files of this part share with each other.
 */
#ifndef GI_STORE_INTERNAL_H
#define GI_STORE_INTERNAL_H

#include "access/genam.h"
#include "catalog/index.h"
#include "utils/rel.h"

#include "store/store.h"

/* What gi_store_*() do differently on the coordinator and on index servers */
typedef struct GiStoreMethods
{
	List *(*apply)(GiStore *store, List *removals, List *additions,
				   bool claim);
	List *(*find_rows)(GiStore *store, List *rows);
	/* Is an entry that was read still there?  If so, it can be removed too. */
	bool (*check)(GiStore *store, const GiEntry *entry, bool remove);
	void (*load)(GiStore *store, GiSpool *entries);
	int64 (*sweep)(GiStore *store, int32 member, int64 limit);
} GiStoreMethods;

struct GiStore
{
	GiIndex *index; /* as of the last lock on its placement */
	const GiStoreMethods *methods;
	int timeout;
	bool exact; /* see gi_store_expect_keys() */
	MemoryContext context;
	struct GiShelf **shelves; /* by index partition; NULL until opened */
};

/* A source of entries for a cursor, in order of range and then of the index */
typedef struct GiStream
{
	bool (*next)(struct GiStream *stream);
	void (*close)(struct GiStream *stream);
	int range; /* that the entry is in */
	GiEntry entry;
} GiStream;

/* What a cursor reads */
typedef struct GiRequest
{
	GiIndex *index;
	List *ranges;
	Bitmapset **partitions; /* for each range, where its entries can be */
	Bitmapset *concerned;	/* the union of those */
	int32 member;			/* if not 0, the one range is this member */
	ScanDirection direction;
	Snapshot snapshot;
	int64 expected;
} GiRequest;

/* placement.c: which index partition holds what */
extern uint32 gi_entry_hash(const GiIndex *index, const GiEntry *entry);
extern bool gi_range_hash(const GiIndex *index, List *range, uint32 *hash);
extern Bitmapset *gi_all_partitions(const GiIndex *index);
extern Bitmapset *gi_hash_partitions(const GiIndex *index, uint32 hash);
extern bool gi_split_covers(const GiIndex *index, const GiSplit *split,
							const GiEntry *entry);
extern int gi_split_ways(const GiIndex *index, const GiEntry *entry);

/* placement_lock.c: keeping placement from changing under its users */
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

/* tables.c: the tables on the coordinator */
extern char *gi_column_name(const GiIndex *index, int column);
extern Relation gi_entry_table_open(const GiIndex *index, int partition,
									LOCKMODE mode);
extern Relation gi_entry_btree_open(Relation table, bool by_row,
									LOCKMODE mode);

/* shelf.c: an open entry table */

typedef struct GiShelf
{
	int partition;
	Relation table;
	Relation by_key; /* key, row key, member; NULL until opened */
	Relation by_row; /* member, row key; likewise */
	List *btrees;	 /* all that need new tuples; set only for a store */
	TupleTableSlot *slot;
} GiShelf;

extern GiShelf *gi_shelf_open(const GiIndex *index, int partition,
							  LOCKMODE mode);
extern Relation gi_shelf_btree(GiShelf *shelf, bool by_row, LOCKMODE mode);
extern GiShelf *gi_store_shelf(GiStore *store, int partition);
extern void gi_shelf_index(GiShelf *shelf, TupleTableSlot *slot);
extern void gi_shelf_close(GiShelf *shelf);
extern void gi_shelf_read(const GiIndex *index, GiShelf *shelf,
						  GiEntry *entry);
extern GiEntry *gi_shelf_copy(const GiIndex *index, GiShelf *shelf);

/* local_scan.c */
extern List *gi_local_streams(const GiRequest *request);

/* local_load.c */
extern void gi_local_load(GiStore *store, GiSpool *entries);

/* local_write.c */
extern const GiStoreMethods gi_local_methods;

/* store.c */
extern bool gi_member_counts(GiIndex *index, int32 member);

#endif /* GI_STORE_INTERNAL_H */
