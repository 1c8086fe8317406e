/*
 * reconcile.h
 *	  Making entries agree with base rows: building, comparing and repairing.
 *
 * Nothing here changes a base row.
 */
#ifndef GI_RECONCILE_H
#define GI_RECONCILE_H

#include "storage/lmgr.h"

#include "rows/rows.h"
#include "store/store.h"

/*
 * Fill new members (a list of GiMember, in state BUILDING, with no entries),
 * in this transaction.  The caller's locks keep out the coordinator's writers
 * of those partitions, and for a unique index of all partitions.  Installs the
 * captures, refuses duplicates, and marks the members built and trusted.  A
 * member becomes passive if another coordinator owns its shard.  If the
 * members are "joining" an index that exists, one whose remote table does not
 * exist stays as it is.
 */
extern void gi_build(GiIndex *index, List *members, bool joining);

/*
 * In the place of gi_build(), and under the same locks, for a prepared table
 * that has just been attached.  Returns the OIDs of the indexes whose members
 * are now complete; a notice tells why any other has to be built after all.
 */
extern List *gi_admit(const GiPartition *partition);

/* Raise the error for a shard that lacks the table */
extern void gi_remote_table_missing(const GiPartition *partition);

/*
 * Bring a committed member in state BUILDING to BUILT, while writers carry on.
 * Installs the capture, records its signature, compares and repairs the whole
 * partition, and marks the member built unless its epoch went up meanwhile.
 * Call it outside any transaction: it runs several.
 */
extern void gi_rebuild_member(Oid indexoid, int32 id);

/* What a rebuild that does not wait keeps between its calls; zero at first */
typedef struct GiRecovery
{
	int nwaits;
	int lock_timeout; /* for installing the capture */
	char *lockers; /* the shard's transactions that were in the way of that */

	/* Once it is installed: for what, and who was writing then */
	int64 epoch;
	char *signature;
	VirtualTransactionId *writers;
	int nwriters;
} GiRecovery;

/*
 * The same for a janitor.  Instead of waiting for a transaction, it names that
 * in last_error and returns false.  It gives up on rows that stay locked.
 */
extern bool gi_recover_member(Oid indexoid, int32 id, GiRecovery *recovery);
extern void gi_recovery_forget(GiRecovery *recovery);

/*
 * Also outside any transaction: wait for a built member's present writers, and
 * make sure that their rows have entries even where a commit failed half way.
 */
extern void gi_settle_member(Oid indexoid, int32 id);
/* Likewise: raise an error if two rows have one of the member's keys */
extern void gi_check_member_unique(Oid indexoid, int32 id);

/*
 * Likewise: compare and repair a member, throttled.  Returns false if it is in
 * no state for that, or is locked.
 */
extern bool gi_reconcile_member(Oid indexoid, int32 id);

/*
 * Make the entries of some rows (GiEntries, of which only the row key is read;
 * repeats are allowed) agree with the shard, in this transaction, and return
 * those that could not be dealt with now because they or their entries are
 * locked.  Takes GI_LOCK_REPAIR on the member, and leaves no lock on the
 * shard. conn is the worker's connection, or NULL.
 */
extern List *gi_repair_rows(const GiMember *member, GiConn *conn, List *rows);

/* Take GI_LOCK_REPAIR, unless that would mean waiting */
extern bool gi_member_try_lock(const GiMember *member);

/* The owner's connection to a member's shard, or NULL if it is local */
extern GiConn *gi_member_connect(const GiMember *member);

/*
 * Does an entry's base row, as last committed, have the entry's key?  conn is
 * NULL for a local partition.
 */
extern bool gi_row_has_key(const GiMember *member, GiConn *conn,
						   GiEntry *entry);
/* Those of the entries whose rows, as conn sees them, do not have their keys */
extern List *gi_rows_without_key(const GiMember *member, GiConn *conn,
								 List *entries);

/*
 * Read all partitions, whatever the state of their members, and warn of the
 * keys of a unique index that several rows have.  Changes nothing anywhere.
 */
extern void gi_warn_of_duplicates(GiIndex *index);

/* How many keys of a unique index have several entries now */
extern int64 gi_count_duplicates(GiIndex *index);
/*
 * Leave one note for each of those, and none for any other key.  A note about
 * every key stays unless "catch_up" has waited for the entries to hold all
 * that was committed on the shards when it was called.
 */
extern void gi_forget_ended_duplicates(GiIndex *index,
									   bool (*catch_up)(const GiIndex *));

/* Show that this session builds an index concurrently, until it fails or ends */
extern void gi_announce_build(Oid indexoid, bool running);

/* Is the index not valid, with nobody at work on it?  A standby cannot tell. */
extern bool gi_build_was_interrupted(const GiIndex *index);

/* The access method's ambuildphasename */
extern char *gi_phase_name(int64 phase);

typedef enum GiProblem
{
	GI_SOUND,
	GI_MISSING,	  /* the row has no entry */
	GI_ORPHAN,	  /* no row gives the entry */
	GI_STALE,	  /* the row gives another entry */
	GI_MISROUTED, /* the entry names another partition, or is in the wrong
					 index partition */
	GI_DUPLICATE  /* another row has the same unique key */
} GiProblem;

typedef struct GiFault
{
	GiProblem problem;
	const GiMember *member;
	GiEntry *expected; /* derived from the base row, or NULL */
	GiEntry *actual;   /* the stored entry, or NULL; never both */
	bool repaired;
} GiFault;

typedef struct GiVerifyRequest
{
	GiIndex *index;
	GiPartition *only; /* NULL for all partitions */
	GiRowRange range;
	bool repair;
	void (*report)(const GiFault *fault, void *arg);
	void *arg;
} GiVerifyRequest;

/* Compare entries with base rows in this transaction, while writers carry on */
extern void gi_verify(const GiVerifyRequest *request);

#endif /* GI_RECONCILE_H */
