/*
 * internal.h
 *	  What the files of this part share.
 *
 * Every comparison has two passes.  The first reads a whole partition and all
 * of its entries with no lock, and so can only name suspects.  The second
 * looks at those rows again, a batch at a time, and alone reports or repairs.
 */
#ifndef GI_RECONCILE_INTERNAL_H
#define GI_RECONCILE_INTERNAL_H

#include "commands/progress.h"
#include "storage/lock.h"

#include "catalog/owner.h"
#include "reconcile/reconcile.h"
#include "reconcile/row_key.h"

/* Rows that are looked at, or repaired, together */
#define GI_BATCH_ROWS 1000

/* How long to wait for an entry, in milliseconds, while holding row locks */
#define GI_BRIEF_WAIT 100

/* How long to rest, in milliseconds, before coming back to locked rows */
#define GI_RETRY_PAUSE 50

/* progress.c */

typedef enum GiPhase
{
	/* The lower numbers are reported while the entries' B-trees are built */
	GI_PHASE_INSTALL = 16,
	GI_PHASE_WRITERS,
	GI_PHASE_ENTRIES,
	GI_PHASE_SCAN,
	GI_PHASE_SORT,
	GI_PHASE_LOAD,
	GI_PHASE_COMPARE,
	GI_PHASE_RECHECK,
	GI_PHASE_DUPLICATES
} GiPhase;

/*
 * "command" is one of PROGRESS_CREATEIDX_COMMAND_*, or 0.  Returns false if a
 * command is reporting already, and so will end the report.
 */
extern bool gi_progress_begin(const GiIndex *index, int command);
extern void gi_progress_phase(GiPhase phase);
/* gi_scan_rows() as a phase, with the latest snapshot unless the scan has one */
extern void gi_scan_base(GiRowScan *scan, List *members);

/* build.c */

/* Does a stored entry stand for a row, which a direct write may have changed? */
extern bool gi_entry_has_row(const GiMember *member, GiEntry *entry);
/* Another coordinator owns the member's shard: record that, and say so */
extern void gi_member_passivate(const GiMember *member, int64 epoch);

/* look.c: the latest state of some rows and of their entries */

typedef struct GiRowState
{
	GiEntry row;	   /* only the member and the row key count */
	List *entries;	   /* read before the base row was */
	bool present;	   /* the base row was read */
	GiEntry *expected; /* what it gives, or NULL */
	bool busy;		   /* it is being changed, so nothing is known */
} GiRowState;

typedef struct GiLook
{
	const GiMember *member;
	GiConn *conn; /* NULL for a local partition */
	int nrows;
	GiRowState *rows; /* in order of row key, without repeats */
} GiLook;

typedef enum GiLookMode
{
	GI_LOOK_READ,	 /* change nothing on the shard */
	GI_LOOK_VERSION, /* draw a version for each row */
	GI_LOOK_LOCK	 /* lock each row, then draw its version */
} GiLookMode;

extern GiLook *gi_look_begin(const GiMember *member, GiConn *conn, List *rows);
extern GiRowState *gi_look_find(const GiLook *look, const GiEntry *row);
extern void gi_look_at_entries(GiLook *look, GiStore *store);
extern void gi_look_at_base(GiLook *look, GiLookMode mode);
/* What is wrong with a row's entries?  "actual" may be NULL. */
extern GiProblem gi_row_problem(const GiIndex *index, const GiRowState *state,
								GiEntry **actual);

/* compare.c: the first pass */

typedef struct GiComparison
{
	GiIndex *index;
	GiRowRange range;
	bool throttled;

	/* Gets the rows whose entries seem wrong, in batches, which do not last */
	void (*suspect)(const GiMember *member, List *rows, void *arg);
	void *arg;

	GiSpoolObserver see_row;   /* if set, gets what each row in range gives */
	GiSpoolObserver see_entry; /* if set, gets all entries, in index order */
} GiComparison;

extern void gi_compare(const GiComparison *comparison, List *members);
/* Lock a member's partition; returns the member as it is by then, or NULL */
extern GiMember *gi_member_open(Oid indexoid, int32 id);

/* repair.c */

/* Take GI_LOCK_REPAIR on a member, waiting for it */
extern void gi_member_lock(const GiMember *member, LOCKMODE mode);
extern void gi_member_unlock(const GiMember *member, LOCKMODE mode);

/* verify.c */

/*
 * The second pass: the GiFaults among the suspects.  The rows that differ, but
 * that a write in flight may explain, are left in the list.
 */
extern List *gi_confirm_faults(const GiMember *member, List **suspects);
/* The rows of a list of GiFaults */
extern List *gi_faulty_rows(List *faults);
/* Should the member's entries agree with its rows?  If not, reports why. */
extern bool gi_member_comparable(const GiMember *member, int elevel);

/* obstacle.c: each says in last_error what is in the way, if anything is */

/* Lock the partition as a reader does; returns false instead of waiting */
extern bool gi_recovery_lock(GiRecovery *recovery, const GiMember *member);
extern void gi_recovery_note_writers(GiRecovery *recovery,
									 const GiMember *member);
/* Is one of those still running? */
extern bool gi_recovery_awaits_writers(GiRecovery *recovery,
									   const GiMember *member);
/* Would a read of the shard's table wait, or else a lock against its writers? */
extern bool gi_recovery_awaits_shard(GiRecovery *recovery,
									 const GiMember *member, bool for_writers);

/* duplicates.c */

/* Gets the entries, of at least two different rows, that claim one key */
typedef void (*GiClashHandler)(List *entries, void *arg);
typedef struct GiClashFinder GiClashFinder;

/* With "probe", each key that is put is also looked up among the entries */
extern GiClashFinder *gi_clashes_begin(GiIndex *index, bool probe,
									   GiClashHandler handler, void *arg);
/* A GiSpoolObserver for a GiClashFinder; entries come in order of key */
extern void gi_clashes_put(const GiEntry *entry, void *arg);
extern void gi_clashes_end(GiClashFinder *finder);

/* Report the rows that share one of these keys; consumes the sorted spool */
extern void gi_find_duplicates(GiIndex *index, GiSpool *keys,
							   void (*report)(const GiFault *fault, void *arg),
							   void *arg);
/* Raise the error for a key that keeps a unique index from being built */
extern void gi_refuse_duplicate(const GiIndex *index, const GiEntry *entry);
/* Raise that error if another row has the key of one of the member's entries */
extern void gi_refuse_duplicates_of(const GiMember *member);

#endif /* GI_RECONCILE_INTERNAL_H */
