/*
 * reserve.h
 *	  The keys of the rows that an INSERT ... ON CONFLICT proposes.
 */
#ifndef GI_RESERVE_H
#define GI_RESERVE_H

#include "lib/rbtree.h"

#include "unique/unique.h"

/* A unique index, and what one statement has learnt about its keys */
typedef struct GiArbiter
{
	GiIndex *index;
	GiUnflushedTest is_unflushed;
	GiDeriver *deriver;
	GiStore *store;
	MemoryContext context; /* of the keys */
	RBTree *keys;		   /* NULL while there are none */
	List *known;		   /* those that have been given a state */
	int32 member;		   /* that the last key was given */
} GiArbiter;

typedef enum GiKeyState
{
	GI_KEY_UNKNOWN,
	GI_KEY_FREE,	/* no row has it, and no other transaction can take it */
	GI_KEY_HELD,	/* a row has it */
	GI_KEY_OFFERED, /* to a partition that may yet skip the row */
	GI_KEY_WRITTEN	/* this statement wrote the row that has it */
} GiKeyState;

/* All rows that have equal keys share one of these */
typedef struct GiKey
{
	RBTNode node;
	GiEntry entry; /* of a member that does not exist */
	GiArbiter *arbiter;
	GiKeyState state;
	struct GiHolder *holder; /* the caller's */

	/* While its state is sought: of GiConflict */
	List *conflicts;
	List *disproved; /* those whose rows turned out not to have the key */
} GiKey;

/* Keys live in "context"; clear the arbiter when that is reset */
extern GiArbiter *gi_arbiter_open(GiIndex *index, GiUnflushedTest is_unflushed,
								  MemoryContext context);
extern void gi_arbiter_clear(GiArbiter *arbiter);
extern void gi_arbiter_close(GiArbiter *arbiter);
/* Make the state of its keys unknown, except perhaps of the written ones */
extern void gi_arbiter_forget(GiArbiter *arbiter, bool keep_written);

/* The key of a row of the root table, or NULL if it cannot conflict */
extern GiKey *gi_key_of(GiArbiter *arbiter, TupleTableSlot *row);
extern void gi_key_set_state(GiKey *key, GiKeyState state);
/* In the order in which they are reserved, and each once */
extern List *gi_keys_sort(List *keys);
/* Those of the sorted keys that seem to have an entry.  This never waits. */
extern List *gi_keys_listed(List *keys);

/*
 * Wait for all who are writing these sorted keys.  Then each is either free,
 * or has conflicts that name the rows which may have it, and are not among the
 * disproved.  The entry of such a row is not locked, and its xmin is invalid
 * if it was derived from the row itself.
 */
extern void gi_reserve(List *keys);

#endif /* GI_RESERVE_H */
