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

#include "exec/exec.h"

typedef struct GiMatch
{
	/* These two are node trees, which a plan can hold */
	List *program; /* opaque, and needs no fixing up */
	List *values;  /* expressions that are stable and do not use the table */

	List *clauses; /* those that narrow the ranges */
	List *seeking; /* of those, the ones that spare entries from being read */
	List *exact;   /* the ones that hold for every entry in the ranges */
	Node *list;	   /* the one that is the program's key list, or NULL */
	bool bounded;  /* the first key column is narrowed */
	Bitmapset *pinned; /* index columns that have a single value */
	int npinned;	   /* how many leading ones do */
	bool conditional;  /* the values decide if the predicate holds */
} GiMatch;

/*
 * Match clauses that must all hold.  They are bare, simplified expressions in
 * which the root table is "varno".  Under row security, pass only those that
 * may be evaluated first.  Returns NULL if the index is partial and the
 * clauses cannot imply its predicate.
 */
extern GiMatch *gi_match(const GiIndex *index, int varno, List *clauses);

/* The integer under a cast that keeps its value, as in "n = 1.5"; or NULL */
extern Node *gi_widened_integer(Node *expr);

#endif /* GI_MATCH_H */
