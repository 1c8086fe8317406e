/*
 * internal.h
 *	  What both kinds of store have to offer.
 */
#ifndef GI_STORE_INTERNAL_H
#define GI_STORE_INTERNAL_H

#include "store/store.h"

struct GiStore
{
	GiIndex *index; /* as of the last lock on its placement */
	const struct GiStoreMethods *methods;
	int timeout;
	bool exact;		 /* see gi_store_expect_keys() */
	bool mostly_new; /* see gi_store_expect_new_rows() */
	bool all_new;
	MemoryContext context;
	bool fresh;		  /* was so when the load began */
	List *collisions; /* that the present operation has met */
	struct GiEntryRel *rels[FLEXIBLE_ARRAY_MEMBER]; /* by index partition */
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
	GiIndex *index; /* with the latest placement */
	GiIndex *asked; /* the caller's definition, whose members count */
	List *ranges;
	Bitmapset **partitions; /* for each range, where its entries can be */
	Bitmapset *concerned;	/* the union of those */
	int32 member;			/* if not 0, the one range is this member */
	ScanDirection direction;
	Snapshot snapshot;
	int64 expected;
	bool with_prepared; /* the entries of prepared tables count too */
} GiRequest;

/* What is done differently on the coordinator and on index servers */
typedef struct GiStoreMethods
{
	bool commits_apart;
	void (*create)(GiIndex *index, bool passive);
	char *(*table_name)(const GiIndex *index, int partition);
	int64 (*size)(const GiIndex *index, int partition);
	/* A stream for each index partition concerned; false if unavailable */
	bool (*scan)(const GiRequest *request, List **streams);
	List *(*apply)(GiStore *store, List *removals, List *additions,
				   bool claim);
	List *(*reserve)(GiStore *store, List *entries);
	List *(*find_rows)(GiStore *store, List *rows);
	/* Is an entry that was read still there?  If so, it can be removed too. */
	bool (*check)(GiStore *store, const GiEntry *entry, bool remove);
	void (*load)(GiStore *store, List *entries); /* NIL after the last */
	int64 (*sweep)(GiStore *store, int32 member, int64 limit);

	/*
	 * These may be NULL.  The first returns false if there is nothing to move.
	 */
	bool (*begin_split)(const GiIndex *index);
	void (*close)(GiStore *store);
	GiIndex *(*await)(GiIndex *index);
} GiStoreMethods;

extern const GiStoreMethods gi_local_methods;
extern const GiStoreMethods gi_servers_methods;

static inline const GiStoreMethods *
gi_methods_of(const GiIndex *index)
{
	return index->servers != NIL ? &gi_servers_methods : &gi_local_methods;
}

extern char *gi_column_name(const GiIndex *index, int column);
/* cursor.c: have it show the entries of prepared tables too */
extern void gi_cursor_show_prepared(GiCursor *cursor);

/* collision.c */

/* Does an entry that has the key of ours stand in its way? */
extern bool gi_is_conflict(GiStore *store, const GiEntry *ours,
						   const GiEntry *theirs);
/* Call it before the operation that asked that is over */
extern void gi_record_collisions(GiStore *store);

#endif /* GI_STORE_INTERNAL_H */
