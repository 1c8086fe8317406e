/*
 * entry.h
 *	  What an entry is, and how it is derived from a row.
 *
 * An entry is identified by its member and its row key.
 */
#ifndef GI_ENTRY_H
#define GI_ENTRY_H

#include "access/stratnum.h"
#include "executor/tuptable.h"

#include "catalog/gi_catalog.h"

typedef struct GiEntry
{
	int32 member;
	int64 version; /* of the base row */
	Datum *values; /* one for each of index->columns */
	bool *isnull;

	/* Which stored version this is; set only in entries that were read */
	int index_partition;
	ItemPointerData tid;
	TransactionId xmin;
} GiEntry;

/* An entry table has the index's columns, and then these two */
#define GI_MEMBER_COLUMN(index) ((index)->ncolumns)
#define GI_VERSION_COLUMN(index) ((index)->ncolumns + 1)

/* Entries are ordered by this many columns, and then by member */
#define GI_NORDERED(index)                                                    \
	((index)->nkeys + (index)->ncolumns - (index)->row_key)

/* The column that is i'th in that order */
static inline int
gi_ordered_column(const GiIndex *index, int i)
{
	return i < index->nkeys ? i : index->row_key + i - index->nkeys;
}

/* entry.c.  Results are allocated in the current memory context. */
extern GiEntry *gi_entry_copy(const GiIndex *index, const GiEntry *entry);
/* In index order, on the key alone; nulls are equal */
extern int gi_compare_keys(const GiIndex *index, const GiEntry *a,
						   const GiEntry *b);
/* By member, then by row key */
extern int gi_compare_rows(const GiIndex *index, const GiEntry *a,
						   const GiEntry *b);
/* The same for qsort_arg(), over the cells of a list of GiEntry */
extern int gi_compare_row_cells(const void *a, const void *b, void *index);
/* Are all columns the same, byte for byte? */
extern bool gi_entry_identical(const GiIndex *index, const GiEntry *a,
							   const GiEntry *b);
/* Is the index unique, and the key one that no other row may have? */
extern bool gi_entry_claims_key(const GiIndex *index, const GiEntry *entry);
/* "(a, b)=(1, 2)", or NULL if gi_calling_role() may not see the key */
extern char *gi_describe_key(const GiIndex *index, const GiEntry *entry);

/*
 * Hash the first n key columns, so that equal keys hash alike.  types may name
 * for each value another type of the column's operator family, or be NULL.
 * Returns false if such a value has no compatible hash.  Columns whose type
 * has no hash function contribute nothing.
 */
extern bool gi_hash_key(const GiIndex *index, int n, const Datum *values,
						const bool *isnull, const Oid *types, uint32 *hash);

extern GiEntry *gi_entry_create(const GiIndex *index, int32 member,
								int64 version);
extern void gi_entry_free(const GiIndex *index, GiEntry *copy);
extern int gi_compare_columns(const GiIndex *index, int from, int to,
							  const GiEntry *a, const GiEntry *b);
extern int gi_compare_entries(const GiIndex *index, const GiEntry *a,
							  const GiEntry *b);
extern Oid gi_column_operator(const GiColumn *column, Oid type,
							  StrategyNumber strategy);
extern void gi_entry_to_slot(const GiIndex *index, const GiEntry *entry,
							 TupleTableSlot *slot);
extern void gi_entry_from_slot(const GiIndex *index, TupleTableSlot *slot,
							   GiEntry *entry);

/* derive.c: from base rows to entries */
typedef struct GiDeriver GiDeriver;

extern GiDeriver *gi_deriver_create(GiIndex *index);
extern void gi_deriver_free(GiDeriver *deriver);

/*
 * The entry of a row of the root table, or NULL if the predicate excludes it.
 * Only index->attnums are read.  Values are detoasted and live in the current
 * memory context or in the slot.  Call it, and gi_deriver_create(), within
 * gi_become_owner().  A null in the row key is an error.
 */
extern GiEntry *gi_derive(GiDeriver *deriver, int32 member, int64 version,
						  TupleTableSlot *row);
/* An entry of just the member and the row key, whatever the predicate */
extern GiEntry *gi_derive_row_key(const GiIndex *index, int32 member,
								  TupleTableSlot *row);

/* spool.c: any number of entries in bounded memory, each with a tag */
typedef struct GiSpool GiSpool;

typedef enum GiSpoolOrder
{
	GI_SPOOL_AS_PUT,
	GI_SPOOL_BY_ROW, /* as gi_compare_rows() */
	GI_SPOOL_BY_KEY	 /* index order: key, row key, member */
} GiSpoolOrder;

extern GiSpool *gi_spool_begin(GiIndex *index, GiSpoolOrder order,
							   int memory_kb);
extern void gi_spool_put(GiSpool *spool, const GiEntry *entry, int32 tag);
/*
 * After the last put.  The entry, which has no tid or xmin, lasts until the
 * next call; NULL at the end.
 */
extern GiEntry *gi_spool_next(GiSpool *spool, int32 *tag);
extern void gi_spool_end(GiSpool *spool);

/* Have a function see each entry that is read, whoever reads it */
typedef void (*GiSpoolObserver)(const GiEntry *entry, void *arg);
extern void gi_spool_observe(GiSpool *spool, GiSpoolObserver observer,
							 void *arg);

/* The most entries in a batch */
#define GI_BATCH_SIZE 1000

extern List *gi_spool_batch(GiSpool *spool);

#endif /* GI_ENTRY_H */
