/*
 * slot.h
 *	  A member's state in shared memory.  Private to this part.
 *
 * Times are readings of gi_clock().  One lock guards all slots.
 */
#ifndef GI_SLOT_H
#define GI_SLOT_H

#include "lib/ilist.h"
#include "port/atomics.h"
#include "storage/lwlock.h"
#include "utils/hsearch.h"

#include "trust/digest.h"

#define GI_NUM_WATERMARKS 64
#define GI_ERROR_LENGTH 400

typedef struct GiSlotKey
{
	Oid dbid;
	Oid indexoid;
	int32 member;
} GiSlotKey;

typedef enum GiDoubtState
{
	GI_DOUBT_RESOLVED,	 /* the entries are right, since "time" */
	GI_DOUBT_COMMITTING, /* since "time", and may have on some servers */
	GI_DOUBT_FAILED		 /* it failed here at "time", and awaits repair */
} GiDoubtState;

/* The keys that one transaction added or removed, whose digest follows this */
typedef struct GiDoubt
{
	struct GiSlot *slot; /* NULL if this is free space in the pool */
	dlist_node node;	 /* in one of the slot's lists */
	TimestampTz time;
	TimestampTz began; /* no server had committed the transaction by then */
	uint32 size;	   /* up to the next in the pool */
	TransactionId xid;
	uint8 state;
	bool failed; /* stays set once resolved */
} GiDoubt;

#define gi_doubt_keys(doubt) ((GiDigest *) ((doubt) + 1))

/* A watermark that holds for the snapshots that see a transaction */
typedef struct GiWatermark
{
	TimestampTz as_of;
	TimestampTz recorded; /* the transaction had ended by then */
	TransactionId xid;
} GiWatermark;

typedef struct GiSlot
{
	GiSlotKey key;
	TransactionId creator; /* the member may be visible to it alone */

	/*
	 * Since when the member has been ready with nothing in doubt, or DT_NOEND.
	 * This, the key and the stage may be read without the lock.
	 */
	pg_atomic_uint64 quiet_since;

	/* Readiness was earned under one epoch and mode, and holds for no other */
	int64 stage;
	TimestampTz ready_since; /* DT_NOEND if it is not ready */
	TimestampTz withdrawn_at;
	bool suspended;
	bool was_ready; /* at the last shutdown, and nothing has changed that yet */

	dlist_head unresolved;
	dlist_head resolved; /* the latest first */
	int nunresolved;
	int nresolved;
	Size unresolved_bytes;
	int nfailed;
	TimestampTz last_resolved;

	/* Doubt that has no place in the pool, and so concerns every key */
	int nunlisted;				  /* writers that are committing */
	TimestampTz unlisted_failure; /* the latest that awaits repair, or 0 */
	TimestampTz forgotten;		  /* the latest resolution */
	TimestampTz forgotten_failure;

	int ncommitters;
	int64 outstanding;

	GiWatermark watermarks[GI_NUM_WATERMARKS];
	uint64 nwatermarks;
	TransactionId applier; /* the last transaction to apply records */

	TimestampTz last_owned; /* the shard was ours then, and has been since */
	GiShardFacts facts;
	int64 backlog;
	char last_error[GI_ERROR_LENGTH];
} GiSlot;

/* It means nothing while nwatermarks is 0 */
#define gi_newest_watermark(slot)                                             \
	(&(slot)->watermarks[((slot)->nwatermarks - 1) % GI_NUM_WATERMARKS])

/* shared.c */

extern LWLock *gi_slots_lock;

/* Writers that are committing for a member which could not be given a slot */
extern int *gi_slotless_committers;

/* Counts the changes of any slot's grants */
extern pg_atomic_uint64 *gi_grant_changes;

extern GiSlotKey gi_slot_key(const GiMember *member);
extern int64 gi_stage_of(const GiMember *member);

/*
 * With the lock held; exclusively to enter.  NULL if there is none, or no
 * room.
 */
extern GiSlot *gi_slot_find(const GiSlotKey *key);
extern GiSlot *gi_slot_enter(const GiSlotKey *key);
/* Both return with the lock held, even if there is no slot */
extern const GiSlot *gi_slot_lock_to_read(const GiMember *member);
extern GiSlot *gi_slot_lock_to_change(const GiMember *member);
extern bool gi_slots_are_full(void);
/* Begin a scan of all slots, which needs the lock or no other process */
extern void gi_slots_scan(HASH_SEQ_STATUS *scan);

/* Call after any change to a slot's readiness or doubts */
extern void gi_slot_changed(GiSlot *slot);

/* Without the lock: has the member been quiet since then?  False if unsure. */
extern bool gi_slot_is_quiet(const GiMember *member, TimestampTz since);

/* changes.c */

extern Size gi_changes_size(void);
extern void gi_changes_attach(void);
/* The only way to change quiet_since; with the lock held exclusively */
extern void gi_slot_set_quiet(GiSlot *slot, TimestampTz since);

/* pool.c: with the lock held exclusively */

extern Size gi_pool_size(int max_members);
extern void gi_pool_attach(int max_members);
/* A new doubt of a writer that is committing, or NULL if there is no room */
extern GiDoubt *gi_pool_add(GiSlot *slot, const GiDigest *digest);
/* From now on its room may be taken, and the pointer is no longer good */
extern void gi_pool_resolve(GiDoubt *doubt, TimestampTz now);
/* The slot is about to be freed */
extern void gi_pool_release(GiSlot *slot);

/* saved.c */

/* When shared memory has been made.  Returns when trust was saved, or 0. */
extern TimestampTz gi_saved_trust_load(void);

/* doubt.c */

/* Wait for the writers that are committing, if they can have lost a claim */
extern void gi_doubt_await_commits(const GiMember *member, int timeout);
/* Resolve the failures from before a time */
extern void gi_doubt_settle(GiSlot *slot, TimestampTz as_of);

#endif /* GI_SLOT_H */
