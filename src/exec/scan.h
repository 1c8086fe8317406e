/*
 * scan.h
 *	  What the files of the scan node share.
 *
 * The node in scan.c merges the rows that entries lead to (probe.c) with those
 * of the partitions that are asked directly (direct.c).
 */
#ifndef GI_SCAN_H
#define GI_SCAN_H

#include "utils/tuplestore.h"

#include "exec/exec.h"
#include "remote/remote.h"
#include "route/route.h"
#include "tricks/tricks.h"

typedef struct GiProbe GiProbe;
typedef struct GiDirect GiDirect;
typedef struct GiMerge GiMerge;
typedef struct GiStash GiStash;

/* Rows of the root table that are kept for later */
typedef struct GiRowBuffer
{
	Tuplestorestate *store;
	TupleTableSlot *slot;
} GiRowBuffer;

/* What EXPLAIN ANALYZE shows, summed over all executions of a scan */
typedef struct GiScanReport
{
	int64 asked;
	int64 skipped;
	int64 fetched;
	int64 lag;	   /* the greatest, in microseconds, or -1 */
	List *reasons; /* why partitions were asked directly */
} GiScanReport;

typedef struct GiScan
{
	CustomScanState base;
	GiScanPlan plan;
	GiTable *table;
	GiTable *first_table; /* as it was when the executor started */
	GiIndex *index;		  /* NULL if it cannot be used after all */
	Oid roleid;
	Bitmapset *attnums; /* as in the plan */
	List *values;		/* ExprStates */
	List *sort_keys;	/* ExprStates */
	ExprState *limit_count;
	ExprState *limit_offset;
	ExprState *entry_qual; /* reads entry_slot; made when first needed */
	TupleTableSlot *entry_slot;
	List *key_exprs;		/* ExprStates for a row's key columns; likewise */
	ExprState *before_list; /* the qual, on either side of a long key list */
	ExprState *after_list;
	bool qual_is_split;
	TupleTableSlot *fetched_slot;
	ExprContext *values_context;
	ExprContext *rows_context; /* for rows that are not being returned yet */
	bool is_only_reader; /* of shards, in a statement that allows fast reads */
	bool may_use_own_connection;
	bool pins_shards;	  /* its next execution has all take their snapshots */
	bool has_run;		  /* it has returned a row, or come to its end */
	bool is_overtaken;	  /* see overtaken.c */
	GiScanReport *report; /* NULL unless instrumented, and the role may know */

	List *batch; /* arrays of values, which a join sets for each execution */
	int64 followed; /* entries, for the batches before this one */
	List *stashes;	/* one for each partition that has been asked directly */

	/* For a cursor */
	GiRowBuffer *history; /* the rows so far, if it can go back to them */
	bool exhausted;		  /* there are no more than those */
	GiPositions positions;

	/* One execution.  It lives in this context, and a rescan ends it. */
	MemoryContext context;
	bool started;
	bool may_miss_rows; /* see missed.c */
	int64 offset;		/* rows that the Limit above will throw away */
	int64 count;		/* rows that it wants after those, or -1 */
	GiSearch *search;
	GiRoute *route;
	GiProbe *probe;
	struct GiKeyHunt *hunt; /* while found.c fetches */
	Bitmapset *asked;  /* positions of the partitions that were contacted */
	Bitmapset *direct; /* of those whose entries are ignored */
	Bitmapset *vetted; /* of those that the role has a mapping for */
	Bitmapset *pruned; /* of those that the partition key rules out */
	int next_arm;
	GiMerge *merge;
	List *local_readers;
} GiScan;

/* An entry whose row is to be fetched */
typedef struct GiPointer
{
	GiEntry *entry;
	HeapTuple row; /* of the root table; NULL unless found and qualifying */
} GiPointer;

/* The rows that are wanted from one partition */
typedef struct GiFetch
{
	GiScan *scan;
	const GiMember *member;
	const Bitmapset *attnums;
	int npointers;
	GiPointer **pointers; /* in order of row key */
	int nreceived;
	bool confused; /* a row is not where its entry says */
} GiFetch;

/* scan.c */

extern Node *gi_scan_create_state(CustomScan *scan);
/* Begin an execution, which the first row does otherwise */
extern void gi_scan_start(GiScan *scan);
/* End the present execution, if there is one, and count it */
extern void gi_scan_finish(GiScan *scan);
/* Ask a partition directly from now on */
extern void gi_scan_ask(GiScan *scan, int position, const char *reason);
/* The same for those that the route distrusts */
extern void gi_scan_ask_distrusted(GiScan *scan);
/* Do a partition's entries count for nothing in this execution? */
static inline bool
gi_scan_ignores(const GiScan *scan, int position)
{
	return bms_is_member(position, scan->direct) ||
		   bms_is_member(position, scan->pruned);
}
/* Count a partition as contacted */
extern void gi_scan_contacts(GiScan *scan, const GiPartition *partition);
/* The conditions at these positions of the plan's qual */
extern List *gi_scan_quals(const GiScan *scan, List *positions);
/* Does the row in the slot satisfy all conditions? */
extern bool gi_scan_accepts(GiScan *scan, TupleTableSlot *row);

/* A key column of the row, in the per-tuple memory of rows_context */
extern Datum gi_scan_key(GiScan *scan, TupleTableSlot *row, int column,
						 bool *isnull);
/* An expression without Vars as a constant, for the present parameters */
extern Node *gi_scan_evaluate(GiScan *scan, Node *expr);

/* arms.c: a scan whose children each read one index for an OR */

extern void gi_arms_init(GiScan *scan, int eflags);
/* When this returns, scan->direct is final */
extern void gi_arms_start(GiScan *scan);
/* A virtual slot that lasts until the next call, or NULL at the end */
extern TupleTableSlot *gi_arms_next(GiScan *scan);
extern void gi_arms_finish(GiScan *scan);

/* prune.c: the partitions that the plan's pruning_quals rule out */
extern Bitmapset *gi_prune(GiScan *scan);

/* row_buffer.c.  A row is a virtual slot; it keeps its tableoid and its TID. */
extern GiRowBuffer *gi_buffer_begin(TupleDesc desc, bool random_access);
extern void gi_buffer_put(GiRowBuffer *buffer, TupleTableSlot *row);
extern bool gi_buffer_get(GiRowBuffer *buffer, bool forward,
						  TupleTableSlot *row);
extern void gi_buffer_end(GiRowBuffer *buffer);

/* scan_explain.c */
struct ExplainState;
extern void gi_scan_explain(CustomScanState *node, List *ancestors,
							struct ExplainState *es);

/* probe.c: the qualifying rows that the entries lead to, in index order */

/* When this returns, scan->direct is final */
extern GiProbe *gi_probe_begin(GiScan *scan);
/* Is the next row one of the offset?  If so it is gone, and was not fetched. */
extern bool gi_probe_skip(GiProbe *probe);
extern bool gi_probe_next(GiProbe *probe, TupleTableSlot *slot);
extern void gi_probe_end(GiProbe *probe);

/* cover.c: an entry in place of its row */

/* Raise an error unless the role could reach the partition */
extern void gi_cover_vet(GiScan *scan, const GiPartition *partition);
/* Does the entry satisfy the key list and the plan's entry_quals? */
extern bool gi_cover_passes(GiScan *scan, const GiEntry *entry);
/* Set the slot's values; the columns that the entry lacks are null */
extern void gi_cover_fill(const GiIndex *index, const GiEntry *entry,
						  TupleTableSlot *slot);

/* fetch.c: from pointers to rows */

/*
 * Fill in the rows of these pointers, in the current memory context.  Returns
 * the partitions whose entries proved to be out of date in a way that would
 * upset the order.  *own_connection says whether to try the one-round-trip
 * read, and then whether it was used.
 */
extern Bitmapset *gi_fetch_rows(GiScan *scan, GiPointer *pointers, int n,
								bool *own_connection);
/* Take a row of the root table that was found for one of the pointers */
extern void gi_fetch_receive(GiFetch *fetch, TupleTableSlot *row);
/* The same, if it is known for which */
extern void gi_fetch_receive_for(GiFetch *fetch, GiPointer *pointer,
								 TupleTableSlot *row);

/* overtaken.c */
/* For a local one.  If this returns false, the scan is going to start over. */
extern bool gi_scan_lock_partition(GiScan *scan, const GiPartition *partition);
extern void gi_scan_start_over(GiScan *scan);
/* Leave out the partitions that have come since; fail if any has gone */
extern void gi_scan_keep_partitions(GiScan *scan);

/* fetch_local.c */
extern void gi_local_fetch(GiFetch *fetch);
extern void gi_local_end(GiScan *scan);

/* fetch_shards.c */
extern void gi_shards_fetch(GiScan *scan, List *fetches, bool *own_connection);
/* Make postgres_fdw take its snapshots of these partitions now */
extern void gi_shards_pin(GiScan *scan, const Bitmapset *positions);

/* fast_read.c: is this scan the only open thing that could ask a shard? */
extern bool gi_fast_read_allowed(const GiScan *scan);

/* direct.c: the qualifying rows of one partition, in the scan's order */
extern GiDirect *gi_direct_begin(GiScan *scan, const GiPartition *partition);
/* All rows that could qualify for any parameters, unchecked and in any order */
extern GiDirect *gi_direct_begin_all(GiScan *scan,
									 const GiPartition *partition);
extern bool gi_direct_next(GiDirect *direct, TupleTableSlot *slot);
extern void gi_direct_end(GiDirect *direct);

/* stash.c: the same for a scan that is repeated */

/* NULL if this execution has an order to keep, or no keys to look for */
extern GiStash *gi_stash_open(GiScan *scan, const GiPartition *partition);
extern bool gi_stash_next(GiStash *stash, TupleTableSlot *slot);
extern void gi_stash_close(GiStash *stash);
/* When the scan ends */
extern void gi_stashes_drop(GiScan *scan);

/* merge.c: the probe's rows together with those of scan->direct */
extern GiMerge *gi_merge_begin(GiScan *scan);
/* A virtual slot that lasts until the next call, or NULL at the end */
extern TupleTableSlot *gi_merge_next(GiMerge *merge);
extern void gi_merge_end(GiMerge *merge);
/* The operator that sorts by the scan's nth sort key */
extern Oid gi_sort_operator(const GiScanPlan *plan, int n);

#endif /* GI_SCAN_H */
