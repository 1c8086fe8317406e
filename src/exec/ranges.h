/*
 * ranges.h
 *	  The form in which plan/match.c hands conditions to ranges.c.
 *
 * A program is a list of three: a test, the part of the index's predicate that
 * is still to be proved, and the clauses that may prove it.  In those clauses
 * a Param stands for the value of that number.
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

/*
 * Compute the ranges for gi_cursor_open(), given ExecInitExprList() of the
 * values.  They are in index order and do not overlap; NIL means that no row
 * can match.  They live in the current memory context and in the per-tuple
 * memory of econtext.  Returns false if the index cannot serve these values,
 * because they do not imply its predicate, or cannot be compared.
 */
extern bool gi_match_ranges(const GiIndex *index, List *program, List *values,
							ExprContext *econtext, List **ranges);

/* cover.c */

/* An index column or predicate, for the table at this range table position */
extern Node *gi_index_expr(const void *expr, Index varno);

/* Is this expression the index's column, apart from relabelling? */
extern bool gi_match_column(const GiIndex *index, int column, int varno,
							Node *expr);

/* bounds.c: values that an index cannot compare as they are */
extern bool gi_integer_bound(Oid type, Datum value, StrategyNumber *strategy,
							 int64 *bound);
extern char *gi_text_prefix(Datum value, bool is_pattern, bool is_padded);
extern char *gi_text_successor(const char *prefix);

#endif /* GI_RANGES_H */
