/*
 * trust.h
 *	  What the index can vouch for, kept in shared memory.
 *
 * Each member on a foreign partition has a slot with its readiness, its
 * watermarks and the keys in doubt.  A member without a slot is not trusted,
 * so losing this state is always safe.  Only a clean shutdown saves it.
 */
#ifndef GI_TRUST_H
#define GI_TRUST_H

#include "datatype/timestamp.h"
#include "utils/snapshot.h"

#include "entry/entry.h"

/* Why a partition cannot be skipped */
typedef enum GiDistrust
{
	GI_TRUSTED,
	GI_DISTRUST_BUILDING,
	GI_DISTRUST_CATCHING_UP,
	GI_DISTRUST_PASSIVE,
	GI_DISTRUST_STANDBY,
	GI_DISTRUST_SNAPSHOT, /* the snapshot is older than the entries */
	GI_DISTRUST_DOUBT,
	GI_DISTRUST_OWN_WRITE,
	GI_DISTRUST_STALE,
	GI_DISTRUST_INDEX_SERVER
} GiDistrust;

/*
 * The keys that a read or a claim depends on, as hashes by gi_hash_key(): of
 * all key columns where those are known, else of the first.  A read
 * narrows them further by its ranges.
 */
typedef struct GiKeySet
{
	bool everything; /* some keys have no hash */
	int nwhole;
	uint32 *whole; /* sorted */
	int nleading;
	uint32 *leading; /* sorted */

	List *ranges;  /* as for gi_cursor_open(); if NIL, the hashes decide */
	GiEntry *last; /* the read goes no further than this key; or NULL */
	bool backward;
} GiKeySet;

/* Times that no snapshot of a read is older than */
typedef struct GiHorizon
{
	TimestampTz transaction; /* here or on a shard */
	TimestampTz snapshot;	 /* its own, on the coordinator */
} GiHorizon;

/* A member's state as the views show it */
typedef struct GiStatus
{
	const char *state; /* building, catching_up, ready, passive or standby */
	TimestampTz watermark; /* as the snapshot sees it; DT_NOBEGIN if unknown */
	int64 backlog;
	char *last_error; /* or NULL */
} GiStatus;

typedef enum GiCounter
{
	GI_COUNT_ROUTED_READS,
	GI_COUNT_PARTITIONS_SKIPPED,
	GI_COUNT_FALLBACKS,
	GI_COUNT_DIRECT_WRITES,
	GI_COUNT_DUPLICATES,
	GI_COUNT_REPAIRS,
	GI_NUM_COUNTERS
} GiCounter;

/* A remote role, and the columns of an index that it may read on a shard */
typedef struct GiGrant
{
	uint64 tag;		/* a hash of its name */
	uint64 columns; /* a bit for each of index->attnums, in order */
	uint64 login; /* a hash of a user mapping that has logged in as it, or 0 */
} GiGrant;

#define GI_MAX_GRANTS 32

/* What the last poll told about a member's shard, beside its records */
typedef struct GiShardFacts
{
	bool commits_quietly; /* no trigger in its database can run at a commit */
	int ngrants;
	GiGrant grants[GI_MAX_GRANTS];
} GiShardFacts;

extern void gi_trust_init(void);
extern void gi_trust_request_memory(void);
extern void gi_trust_attach_memory(void);

/*
 * The coordinator's clock, made never to repeat or go back.  A token is one
 * reading.
 */
extern TimestampTz gi_clock(void);
/* Random, and new whenever shared memory is: transaction IDs may then repeat */
extern int64 gi_boot_id(void);

/*
 * Has a write to an indexed table, in any database, committed since the start?
 */
extern bool gi_server_has_written(void);
/* One has; returns whether it is the first */
extern bool gi_server_note_write(void);

/* For readers and claims */

/* No snapshot of this transaction, here or on a shard, is older than this */
extern TimestampTz gi_trust_horizon(void);
/* Call it with the snapshot of each executor that starts */
extern void gi_horizon_note(Snapshot snapshot);
extern GiHorizon gi_horizon_of(Snapshot snapshot);
/* Counting the snapshot that postgres_fdw may hold of the partition's shard */
extern TimestampTz gi_horizon_for(const GiHorizon *horizon,
								  const GiPartition *partition);

/*
 * The positions of the members that are worth a check.  The others were built
 * before any snapshot of this transaction, and have been ready with nothing in
 * doubt since that time, which is gi_trust_horizon().
 */
extern Bitmapset *gi_trust_restless(GiIndex *index, TimestampTz since);

/*
 * Has the member been ready, and these keys out of doubt, ever since then? May
 * call the comparison functions of the key's types, as the current user.
 */
extern GiDistrust gi_trust_check(const GiMember *member, const GiKeySet *keys,
								 TimestampTz since);
/*
 * The same for a claim, which only failed commits concern.  On index servers it
 * waits for the outcome of those under way, for "timeout" ms at most unless 0.
 */
extern GiDistrust gi_trust_check_claim(const GiMember *member,
									   const GiKeySet *keys, TimestampTz since,
									   int timeout);

/* Would a claim of any key, made now, trust the member?  It waits likewise. */
extern bool gi_trust_has_all_keys(const GiMember *member);
/*
 * The newest watermark that holds for a snapshot, or for the latest if it is
 * NULL
 */
extern TimestampTz gi_trust_watermark(const GiMember *member,
									  Snapshot snapshot);
extern void gi_trust_status(const GiMember *member, Snapshot snapshot,
							GiStatus *status);
/* Is this coordinator a copy, which must leave the index's servers alone? */
extern bool gi_trust_is_passive(const GiIndex *index);
/* Has a poll since then found one of the index's shards ours? */
extern bool gi_trust_owned_since(const GiIndex *index, TimestampTz since);
extern const char *gi_distrust_name(GiDistrust reason);

/* Sort the hashes of a set that was filled */
extern void gi_key_set_sort(GiKeySet *keys);

/* For whoever changes the entries of a sync index */

/*
 * This transaction changed an entry, or any if it is NULL.  With an entry,
 * call it within gi_become_owner().
 */
extern void gi_doubt_add(const GiMember *member, const GiEntry *entry);
/* It changed rows without their entries, which is as bad as failing */
extern void gi_doubt_unapplied(const GiMember *member);
/* It took this many records from the shard's log */
extern void gi_doubt_note_taken(const GiMember *member, int64 nrecords);
/* Before any other server commits */
extern void gi_doubt_publish(void);
/* Once others see the transaction as ended: resolve it, or mark it as failed */
extern void gi_doubt_conclude(bool committed);
extern void gi_doubt_abort_subtransaction(void);

/* For builds and the worker */

/* A new member was built from a snapshot taken after "as_of", with no writers */
extern void gi_trust_vouch(const GiMember *member, TimestampTz as_of);
/* Stop trusting the member until the worker has caught up with it again */
extern void gi_trust_withdraw(const GiMember *member);
/* The same, because another coordinator holds the shard's lease */
extern void gi_trust_suspend(const GiMember *member);
/*
 * The lease was ours at this time, which ends an earlier suspension.
 * gi_trust_advance() implies that, but is only for members that are built.
 */
extern void gi_trust_note_owned(const GiMember *member, TimestampTz as_of);
/* When the trust that this server started with was saved, or 0 if it had none */
extern TimestampTz gi_trust_saved_at(void);
/* Trust the member again, if it was then and nothing has withdrawn that */
extern void gi_trust_restore(const GiMember *member);
/* Let no further member of this database be restored */
extern void gi_trust_discard_saved(void);
/*
 * Call before each pass over a built member's log.  Returns whether the member
 * is not ready, or a failed commit keeps a key in doubt.
 */
extern bool gi_trust_begin_pass(const GiMember *member);
/* This transaction applies records of the member's log */
extern void gi_trust_note_apply(const GiMember *member);

/*
 * Every change committed on the shard before "as_of" is in the entries.  With
 * "settled", no transaction that failed here before then was still open on the
 * shard.
 */
extern void gi_trust_advance(const GiMember *member, TimestampTz as_of,
							 bool settled);

/*
 * How many records of committed writers the log must hold, at least.  The
 * worker reports how many it is about to delete.
 */
extern int64 gi_trust_outstanding(const GiMember *member);
extern void gi_trust_acknowledge(const GiMember *member, int64 nrecords);

extern int64 gi_trust_backlog(const GiMember *member);
extern void gi_trust_set_backlog(const GiMember *member, int64 backlog);
/* Until a poll has told, the facts are all zero */
extern void gi_trust_facts(Oid indexoid, int32 member, GiShardFacts *facts);
/* This keeps the logins of the roles that were known before */
extern void gi_trust_set_facts(const GiMember *member, GiShardFacts *facts);
/* How often that has changed any member's grants; read it before the facts */
extern uint64 gi_trust_grant_changes(void);
extern void gi_trust_note_login(const GiMember *member, uint64 tag,
								uint64 login);
/* NULL if the facts have no such role */
extern GiGrant *gi_grant_of(GiShardFacts *facts, uint64 tag);

/* NULL clears the error.  Returns whether it differs from the one before. */
extern bool gi_trust_set_error(const GiMember *member, const char *message);
/* Free the slots of this database's members and indexes that no longer exist */
extern void gi_trust_collect(void);
extern void gi_trust_forget_database(Oid dbid);
/* How many slots other databases have; *limit is set to max_members */
extern int gi_trust_slots_elsewhere(int *limit);

/* Counters of an index, since the server started */
extern void gi_count(const GiIndex *index, GiCounter counter, int64 n);
extern int64 gi_counter_value(const GiIndex *index, GiCounter counter);

#endif /* GI_TRUST_H */
