/*
 * ranges.h
 *	  The form in which plan/match.c hands conditions to ranges.c.
 *
 * A program is a list of four: a test, the part of the index's predicate that
 * is still to be proved, the clauses that may prove it, and the test of its
 * key list or NIL.  In those clauses a Param stands for the value of that
 * number.  A key list is an "= ANY" that every row has to satisfy, on a key
 * column that only columns with a single value come before.
 *
 * A test is NIL, which always holds, or an OID list with the fields below,
 * or a list of an Integer (AND_EXPR or OR_EXPR) followed by further tests.
 */
#ifndef GI_RANGES_H
#define GI_RANGES_H

#include "nodes/execnodes.h"

#include "store/store.h"

typedef enum GiTestField
{
	GI_TEST_KIND,
	GI_TEST_COLUMN,
	GI_TEST_STRATEGY,
	GI_TEST_TYPE, /* the operator's right input type */
	GI_TEST_VALUE /* position in the list of values */
} GiTestField;

typedef enum GiTestKind
{
	GI_TEST_NULLNESS,
	GI_TEST_COMPARE,
	GI_TEST_ANY,
	GI_TEST_LIKE,
	GI_TEST_STARTS_WITH
} GiTestKind;

/* The entries are ordered by the key columns, and then by the row key */
static inline bool
gi_column_is_ordered(const GiIndex *index, int column)
{
	return column < index->nkeys || column >= index->row_key;
}

/* columns.c */

extern Node *gi_strip_relabel(Node *expr);

/* An index column or predicate, for the table at this range table position */
extern Node *gi_index_expr(const void *expr, Index varno);

/* Is this expression the index's column, apart from relabelling? */
extern bool gi_match_column(const GiIndex *index, int column, int varno,
							Node *expr);

/* A program's values, detoasted, given ExecInitExprList() of them */
extern NullableDatum *gi_match_values(List *values, ExprContext *econtext);

/* Some consecutive values of a key list, to stand in for all of them */
typedef struct GiSlice
{
	Oid type;
	const Datum *values; /* ascending */
	int n;				 /* at least one */
	bool hull;			 /* take everything from the first to the last */
} GiSlice;

/*
 * The ranges of the rows that match for any of these arrays of values.  They
 * are in index order and do not overlap; NIL means that no row can match.  Two
 * slices have no entry in common.  Another array that is longer than "most"
 * counts as its hull.  Returns false if the index cannot serve these values,
 * because they do not imply its predicate, or cannot be compared.
 */
extern bool gi_ranges_for(const GiIndex *index, List *program, List *values,
						  const GiSlice *slice, int most, List **ranges);
/* How many ranges these values give at most */
extern double gi_count_ranges(List *program, const NullableDatum *values);
/* The condition that gives the column a single value, not null; or NULL */
extern const GiCondition *gi_range_equality(List *range, int column);

/* search.c: ranges and their entries, within work_mem */

/* About what a range takes until its entries have been read */
#define GI_RANGE_BYTES 400

typedef struct GiKeyList
{
	int column;
	Oid type;
	int n;
	Datum *values;	  /* ascending and distinct */
	FmgrInfo compare; /* a value of the column with one of these */
	Oid collation;
} GiKeyList;

typedef struct GiSearch
{
	GiIndex *index;
	List *ranges; /* NIL if no row can match; too wide if there are slices */
	GiKeyList *list; /* or NULL */
	int nslices; /* 0 unless the list is too long to be ranges all at once */

	/* The rest is private */
	List *program;
	List *values;
	int slice_size;
} GiSearch;

typedef struct GiWalk GiWalk;

/*
 * For one array of gi_match_values(), or for a batch of them, which has no key
 * list.  Returns NULL where gi_ranges_for() returns false.
 */
extern GiSearch *gi_search(GiIndex *index, List *program,
						   NullableDatum *values);
extern GiSearch *gi_search_batch(GiIndex *index, List *program, List *batch);
extern bool gi_list_has(GiKeyList *list, Datum value, bool isnull);

/*
 * Like a cursor for all the ranges.  An index server shows each slice as of
 * the moment when the walk reaches it.
 */
extern GiWalk *gi_walk_begin(const GiSearch *search, bool backward,
							 Snapshot snapshot, int64 expected);
extern GiEntry *gi_walk_next(GiWalk *walk);
extern void gi_walk_end(GiWalk *walk);

/* bounds.c: values that an index cannot compare as they are */
extern bool gi_integer_bound(Oid type, Datum value, StrategyNumber *strategy,
							 int64 *bound);
extern char *gi_text_prefix(Datum value, bool is_pattern, bool is_padded);
extern char *gi_text_successor(const char *prefix);

#endif /* GI_RANGES_H */
