/*
 * match.h
 *	  From a query's conditions to the ranges of an index.
 *
 * Matching happens when a statement is planned, and evaluation each time it
 * runs.  The ranges hold at least the entries of every row that satisfies the
 * conditions, so the caller must still check the conditions.
 */
#ifndef GI_MATCH_H
#define GI_MATCH_H

#include "nodes/execnodes.h"

#include "store/store.h"

typedef struct GiMatch
{
	/* These two are node trees, which a plan can hold */
	List *program; /* opaque, and needs no fixing up */
	List *values;  /* expressions that are stable and do not use the table */

	List *clauses; /* those that narrow the ranges */
	List *seeking; /* of those, the ones that spare entries from being read */
	List *exact;   /* the ones that hold for every entry in the ranges */
	bool bounded;  /* the first key column is narrowed */
	Bitmapset *pinned; /* index columns that have a single value */
	bool conditional;  /* the values decide if the predicate holds */
} GiMatch;

/*
 * Match clauses that must all hold.  They are bare, simplified expressions in
 * which the root table is "varno".  Under row security, pass only those that
 * may be evaluated first.  Returns NULL if the index is partial and the
 * clauses cannot imply its predicate.
 */
extern GiMatch *gi_match(const GiIndex *index, int varno, List *clauses);

/* An index column or predicate, for the table at this range table position */
extern Node *gi_index_expr(const void *expr, Index varno);

/* Is this expression the index's column, apart from relabelling? */
extern bool gi_match_column(const GiIndex *index, int column, int varno,
							Node *expr);

/*
 * Compute the ranges for gi_cursor_open(), given ExecInitExprList() of the
 * values.  They are in index order and do not overlap; NIL means that no row
 * can match.  They live in the current memory context and in the per-tuple
 * memory of econtext.  Returns false if the index cannot serve these values,
 * because they do not imply its predicate, or cannot be compared.
 */
extern bool gi_match_ranges(const GiIndex *index, List *program, List *values,
							ExprContext *econtext, List **ranges);

#endif /* GI_MATCH_H */
