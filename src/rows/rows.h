/*
 * rows.h
 *	  Reading base rows, from local partitions and from shards.
 *
 * Rows come as virtual tuples of the root table, in which the columns that were
 * not asked for are null.  Nothing here checks privileges or local policies.
 */
#ifndef GI_ROWS_H
#define GI_ROWS_H

#include "access/genam.h"
#include "nodes/lockoptions.h"

#include "entry/entry.h"
#include "remote/remote.h"

/* decode.c: values and rows from another server's text */
typedef struct GiDecoder GiDecoder;

/*
 * Like a B-tree, an index takes a stored value whether or not it meets its
 * domain's constraints, so only a query will "check_domains".  A domain inside
 * another type is always checked.  The arguments must last.
 */
extern GiDecoder *gi_decoder_create(TupleDesc desc, const Bitmapset *attnums,
									bool check_domains);
/* The value is in the current memory context.  NULL stands for a null. */
extern Datum gi_decode(GiDecoder *decoder, int attnum, char *text);
/* The same for a row whose first fields are those of gi_append_columns() */
extern void gi_decoder_store(GiDecoder *decoder, const PGresult *result,
							 int row, TupleTableSlot *slot);

/* rewritten.c: for a local partition that was locked after taking a snapshot */

extern bool gi_is_rewritten(Oid relid, Snapshot snapshot);
extern void gi_refuse_if_rewritten(Oid relid, Snapshot snapshot);

/* heap.c: a local partition */

typedef struct GiHeap
{
	const GiMember *member;
	Relation table;
	Snapshot snapshot;
	TupleTableSlot *slot; /* the present row, as the partition stores it */

	/* The rest is private */
	MemoryContext context;
	AttrMap *map; /* the partition's attribute numbers, by those of the root */
	Relation btree; /* NULL if the whole partition has to be read */
	IndexScanDesc scan;
	bool exact; /* it finds no rows but those that are wanted */
	ScanKey keys;
	int key_columns[INDEX_MAX_KEYS]; /* for each, a column of the global index */
} GiHeap;

/* Is told that the present row is that of entry number i */
typedef void (*GiHeapVisitor)(GiHeap *heap, int i, void *arg);

/* It lives in the current memory context.  The table's lock is kept. */
extern GiHeap *gi_heap_open(const GiMember *member, Snapshot snapshot,
							LOCKMODE lockmode);
extern void gi_heap_close(GiHeap *heap);
/* These columns of the present row, and its TID; they last as long as it does */
extern TupleTableSlot *gi_heap_row(GiHeap *heap, const Bitmapset *attnums,
								   TupleTableSlot *row);

/*
 * Visit the rows that have the row keys of these entries, which are in order
 * of row key: "all" of them, or for each entry the one that it was written
 * for. Under an MVCC snapshot, the visitor may lock the row into heap->slot.
 */
extern void gi_heap_find(GiHeap *heap, GiEntry *const *entries, int n,
						 bool all, GiHeapVisitor visit, void *arg);

/* query.c: the text of queries for a shard */

/* A value as a parameter, which any server reads alike */
extern char *gi_value_text(Oid type, Datum value);

/* Append the quoted remote names of the columns, separated by commas */
extern void gi_append_columns(StringInfo sql, const GiPartition *partition,
							  const Bitmapset *attnums);

/*
 * Append a condition that holds for exactly the rows that have the row keys of
 * these entries.  Returns its parameters, $1 and up: one for each row key
 * column.  There are two texts: one for a single row, and one for any other
 * number.  This may run a query over "conn".
 */
extern const char **gi_append_row_filter(StringInfo sql, GiConn *conn,
										 const GiMember *member,
										 GiEntry *const *entries, int n);

/* The same with parameters from another number on */
extern const char **gi_append_row_filter_at(StringInfo sql, GiConn *conn,
											const GiMember *member,
											GiEntry *const *entries, int n,
											int first);

/* Likewise a whole query for those rows.  With LCS_NONE it locks nothing. */
extern const char **gi_append_row_query(StringInfo sql, GiConn *conn,
										const GiMember *member,
										const Bitmapset *attnums,
										GiEntry *const *entries, int n,
										LockClauseStrength strength,
										LockWaitPolicy wait);

/* scan.c: the entries that some partitions' rows give, in bounded memory */

/* Row keys from "from" up to but not including "to"; each may be a prefix */
typedef struct GiRowRange
{
	int nfrom; /* 0 for no bound */
	Datum *from;
	int nto;
	Datum *to;
} GiRowRange;

typedef struct GiRowScan
{
	GiIndex *index;

	/* The rows that are wanted.  Others may be visited too. */
	GiRowRange range;
	List *
		keys; /* unless NIL, those that have the key of one of these entries */

	/* A shard shows its latest committed rows, to the table's owner */
	Snapshot snapshot;	 /* for local partitions */
	bool committed_only; /* for shards: ignore this transaction's writes */

	/* The entry is NULL if the predicate excludes the row.  Neither lasts. */
	void (*visit)(const GiMember *member, GiEntry *entry, TupleTableSlot *row,
				  void *arg);
	void *arg;
	void (*progress)(int64 nrows, int nfinished,
					 int npartitions); /* or NULL */
} GiRowScan;

/* Call it within gi_become_owner() */
extern void gi_scan_rows(const GiRowScan *scan, List *members);

/* own_writes.c: a shard's table that this transaction has written to */

/* postgres_fdw's, one for each user mapping that the partition was written by */
extern List *gi_writing_connections(const GiPartition *partition);
/* The one that has locked the table against all others, or NULL */
extern GiConn *gi_exclusive_connection(const GiPartition *partition);
/*
 * Does this transaction hold the lock that TRUNCATE takes on a shard?  Then no
 * other connection can read the table, and all of its rows are ours.
 */
extern bool gi_has_truncated(const GiPartition *partition);
/* A TRUNCATE that cascades there, or that a trigger runs, locks nothing here */
extern void gi_note_truncated(const GiPartition *partition);

#endif /* GI_ROWS_H */
