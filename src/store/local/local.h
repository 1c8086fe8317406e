/*
 * local.h
 *	  Entries in the coordinator's own tables.
 */
#ifndef GI_LOCAL_H
#define GI_LOCAL_H

#include "access/genam.h"
#include "catalog/index.h"
#include "utils/rel.h"

#include "store/placement/placement.h"

/* What is looked up once for a definition, rather than for each statement */
typedef struct GiLocalCache
{
	FmgrInfo (
		*operators)[BTMaxStrategyNumber]; /* by column, for its own type */
	struct GiEntryOids
	{
		Oid table;
		Oid btrees[2]; /* by key and by row */
	} partitions[FLEXIBLE_ARRAY_MEMBER];
} GiLocalCache;

/* tables.c */
extern GiLocalCache *gi_local_cache(const GiIndex *index);
extern void gi_local_create(GiIndex *index, bool passive);
extern char *gi_local_table_name(const GiIndex *index, int partition);
extern int64 gi_local_size(const GiIndex *index, int partition);
extern Relation gi_entry_table_open(const GiIndex *index, int partition,
									LOCKMODE mode);
extern Relation gi_entry_btree_open(Relation table, Oid *last, bool by_row,
									LOCKMODE mode);

/* relation.c: an open entry table */

typedef struct GiEntryRel
{
	int partition;
	struct GiEntryOids *oids;
	Relation table;
	Relation by_key; /* key, row key, member; NULL until opened */
	Relation by_row; /* member, row key; likewise */
	List *btrees;	 /* all that need new tuples; set only for a store */
	TupleTableSlot *slot;
} GiEntryRel;

extern GiEntryRel *gi_entry_rel_open(const GiIndex *index, int partition,
									 LOCKMODE mode);
extern Relation gi_entry_rel_btree(GiEntryRel *rel, bool by_row,
								   LOCKMODE mode);
extern GiEntryRel *gi_store_rel(GiStore *store, int partition);
extern void gi_entry_rel_index(GiEntryRel *rel, TupleTableSlot *slot);
extern void gi_entry_rel_close(GiEntryRel *rel);
extern void gi_entry_rel_read(const GiIndex *index, GiEntryRel *rel,
							  GiEntry *entry);
extern GiEntry *gi_entry_rel_copy(const GiIndex *index, GiEntryRel *rel);
extern void gi_local_close(GiStore *store);

/* scan.c */
extern void gi_scan_key_init(ScanKey key, const GiIndex *index,
							 const GiCondition *condition, bool by_row);
extern bool gi_local_scan(const GiRequest *request, List **streams);

/* bulk.c */
extern List *gi_local_add_many(GiStore *store, List *entries);

/* load.c */
extern void gi_local_insert(GiStore *store, GiEntryRel *rel, List *entries);
extern void gi_local_load(GiStore *store, List *entries);

#endif /* GI_LOCAL_H */
