/*
 * store.h
 *	  Where entries are kept.
 *
 * That is in ordinary tables with B-trees, on the coordinator or on index
 * servers, and callers cannot tell which.  An entry whose member is not one of
 * the index's counts for nothing.
 */
#ifndef GI_STORE_H
#define GI_STORE_H

#include "access/sdir.h"
#include "access/stratnum.h"
#include "executor/tuptable.h"
#include "utils/snapshot.h"

#include "entry/entry.h"

extern void gi_store_request_memory(void);
extern void gi_store_attach_memory(void);

/*
 * Do the entries have transactions of their own, on other servers?  Then a
 * cursor ignores its snapshot, an entry's xmin is not one of ours, a lost
 * connection lets go of claims, and gi_store_recover() has to be called.
 */
extern bool gi_store_commits_apart(const GiIndex *index);

/* Entry tables.  All of this is undone if the transaction aborts. */

/* For a store number that was just assigned; "passive" spares the servers */
extern void gi_store_create(GiIndex *index, bool passive);
/*
 * Drop the coordinator's tables of a store, if it has any.  Not while
 * PostgreSQL is deleting objects: parts of the tables may be on its list.
 */
extern void gi_store_drop(int32 store);
/*
 * Drop from a server the tables of ours that no index uses; returns how many.
 * Their schemas go with them.
 */
extern int gi_store_sweep_server(Oid serverid, Oid roleid);
/* The OIDs of the foreign servers that have the entries, as a new list */
extern List *gi_store_servers(const GiIndex *index);
/* The foreign server that has an index partition, or InvalidOid */
extern Oid gi_store_server(const GiIndex *index, int index_partition);
/* The qualified name of an index partition's table, and its size or -1 */
extern char *gi_store_table_name(const GiIndex *index, int index_partition);
extern int64 gi_store_size(const GiIndex *index, int index_partition);
/* The coordinator's table of an index partition, or InvalidOid */
extern Oid gi_store_relid(const GiIndex *index, int index_partition);

/*
 * Check these index servers; call it every second or so.  Returns true if one
 * may have lost data: its tables then exist again, and every member is left to
 * be rebuilt.  The caller has to withdraw trust before it commits.  Raises the
 * error of a server that does not answer.  Not for an index that is passive.
 * With "owns_shards" it takes the servers even from a twin that has a lease.
 */
extern bool gi_store_recover(GiIndex *index, List *serverids,
							 bool owns_shards);
/* For the same caller to tell all backends how an index server is */
extern void gi_store_server_failed(Oid serverid, bool is_silent);
extern void gi_store_server_answered(Oid serverid);
/* Has none of the index's servers failed, for all that is known here? */
extern bool gi_store_is_available(const GiIndex *index);
/*
 * If a server has just come back, wait a few seconds for gi_store_recover().
 * Returns the definition to go on with.
 */
extern GiIndex *gi_store_await(GiIndex *index);
/* Take the index servers from a copy of this coordinator that has them */
extern void gi_store_take_over(const GiIndex *index);

/*
 * Changing entries.  These work on the latest entries, whatever the isolation
 * level, and each call sees the effect of the calls before it.  Waiting for
 * another transaction longer than the timeout (in milliseconds, 0 for none)
 * raises ERRCODE_LOCK_NOT_AVAILABLE.
 */
typedef struct GiStore GiStore;

/* Another row's entry has a key that was just claimed */
typedef struct GiConflict
{
	GiEntry *ours;
	GiEntry *theirs; /* locked by this transaction; its member is not retired,
					  * but may be newer than the caller's definition */
	bool own;		 /* this transaction wrote it */
} GiConflict;

/* The index as the catalog has it now, unless its store has been replaced */
extern GiIndex *gi_latest_definition(GiIndex *index);

extern GiStore *gi_store_open(GiIndex *index, int timeout);
extern void gi_store_close(GiStore *store);

/*
 * Promise that each removal has the key of its row's entry, and that the row
 * of an addition has no entry under another key once the removals are done.
 * Then only the index partitions of those keys are touched, instead of all.
 */
extern void gi_store_expect_keys(GiStore *store);
/*
 * Promise that too, and say that the row of an addition seldom has an entry at
 * all, or never if "is_sure".  Many of them are added fastest in index order.
 */
extern void gi_store_expect_new_rows(GiStore *store, bool is_sure);
/* This changes whenever this backend may have written an entry */
extern uint64 gi_store_operations;

/*
 * Remove the entries of the removals' rows, waiting for uncommitted ones. Then
 * write the additions, each in place of any entry that its row has, even an
 * equal one.  With "claim", also wait for every uncommitted change to an entry
 * with a claimed key, and return a GiConflict for each entry that remains.  Of
 * two concurrent claims on one key, exactly one waits for the other.  The
 * entries of prepared tables are in conflict with none.
 */
extern List *gi_store_apply(GiStore *store, List *removals, List *additions,
							bool claim);

/*
 * Wait for every uncommitted change to an entry with one of these keys, and
 * return a GiConflict for each entry that remains, without locking it.  Claims
 * of a key that has none wait until this transaction ends: the given entry,
 * which needs a negative member of its own, is written and deleted again.
 */
extern List *gi_store_reserve(GiStore *store, List *entries);

/* The latest committed entries of these rows, in any index partition; no wait */
extern List *gi_store_find_rows(GiStore *store, List *rows);
/* Delete an entry that was read, unless it has changed since; waits */
extern bool gi_store_delete(GiStore *store, const GiEntry *entry);
/* Is an entry that was read still the latest version?  Waits. */
extern bool gi_store_unchanged(GiStore *store, const GiEntry *entry);
/* The index partition that an entry belongs in */
extern int gi_entry_partition(const GiIndex *index, const GiEntry *entry);
/* Is an entry that was read in the index partition where reads look for it? */
extern bool gi_store_well_placed(const GiIndex *index, const GiEntry *entry);
/* Add entries of new members, in bulk */
extern void gi_store_load(GiStore *store, GiSpool *entries);
/* That was done for this member, so prepared tables may share any of its keys */
extern void gi_store_note_load(const GiMember *loaded);
/* Is it on the coordinator, empty, and out of all others' sight? */
extern bool gi_store_is_fresh(const GiIndex *index);
/* After loading a fresh store: an entry that claims another's key, or NULL */
extern GiEntry *gi_store_find_duplicate(GiStore *store);
/* Delete up to "limit" entries of a retired member; returns how many */
extern int64 gi_store_sweep(GiStore *store, int32 member, int64 limit);

/* Keep readers away from the keys that this transaction has split */
extern void gi_store_lock_splits(void);

/* Reading entries */

#define GI_IS_NULL (BTMaxStrategyNumber + 1)
#define GI_IS_NOT_NULL (BTMaxStrategyNumber + 2)

/* "column operator value", whichever way the column is ordered */
typedef struct GiCondition
{
	int column; /* in index->columns: of the key or of the row key */
	StrategyNumber strategy; /* a B-tree's, GI_IS_NULL or GI_IS_NOT_NULL */
	Oid type;				 /* the operator's right input type */
	Datum value;			 /* not null */
} GiCondition;

typedef struct GiCursor GiCursor;

/*
 * Read the entries in some ranges, each a list of GiConditions that must all
 * hold, one range after the other and each in index order.  Entries of retired
 * members and of prepared tables are left out.  "expected" says how many the
 * caller is likely to want, or is 0.  Returns NULL if an index server is
 * unavailable; a later failure is an error.  Index servers ignore the snapshot
 * and show their latest entries as of this call.
 */
extern GiCursor *gi_cursor_open(GiIndex *index, List *ranges,
								ScanDirection direction, Snapshot snapshot,
								int64 expected);

/*
 * For maintenance: these do not count as traffic, and an unavailable index
 * server is an error.  The entries of one member come in any order.
 */
extern GiCursor *gi_cursor_open_quietly(GiIndex *index, List *ranges,
										Snapshot snapshot);
extern GiCursor *gi_cursor_open_member(const GiMember *member,
									   Snapshot snapshot);

/* The range, for gi_cursor_open(), of the entries with these n leading values */
extern List *gi_key_range(const GiIndex *index, const Datum *values,
						  const bool *isnull, int n);

/* The entry lasts until the next call; NULL at the end */
extern GiEntry *gi_cursor_next(GiCursor *cursor);
extern void gi_cursor_close(GiCursor *cursor);

/* Hot keys.  A key here is a value for each hashed column. */

/* Since the server started.  A write is one entry added or removed. */
typedef struct GiTraffic
{
	int64 reads;
	int64 writes;
} GiTraffic;

typedef struct GiHotKey
{
	GiEntry *entry; /* one that has the key */
	int64 nentries;
	GiTraffic traffic;
	double entry_share; /* of those of all keys, from 0 to 1 */
	double traffic_share;
	int ways;
} GiHotKey;

extern GiTraffic gi_partition_traffic(const GiIndex *index,
									  int index_partition);
/* At most "top" GiHotKeys, by their share of the entries or of the traffic */
extern List *gi_hot_keys(GiIndex *index, int top, Snapshot snapshot);

/*
 * Move a key's entries to where a split has them.  Returns the index's new
 * list of splits, which the caller has to store in this transaction.
 */
extern List *gi_store_split(GiIndex *index, GiSplit *split);

#endif /* GI_STORE_H */
