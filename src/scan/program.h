/*
 * program.h
 *	  The form in which match.c hands conditions to ranges.c.
 *
 * A program is a list of three: a test, the part of the index's predicate that
 * is still to be proved, and the clauses that may prove it.  In those clauses
 * a Param stands for the value of that number.
 *
 * A test is NIL, which always holds, or an OID list with the fields below,
 * or a list of an Integer (AND_EXPR or OR_EXPR) followed by further tests.
 */
#ifndef GI_PROGRAM_H
#define GI_PROGRAM_H

#include "scan/match.h"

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

/* The integer under a cast that keeps its value, as in "n = 1.5"; or NULL */
extern Node *gi_widened_integer(Node *expr);

/* bounds.c: values that an index cannot compare as they are */
extern bool gi_integer_bound(Oid type, Datum value, StrategyNumber *strategy,
							 int64 *bound);
extern char *gi_text_prefix(Datum value, bool is_pattern, bool is_padded);
extern char *gi_text_successor(const char *prefix);

#endif /* GI_PROGRAM_H */
