/*
 * found.h
 *	  Letting the rows of unique keys be the whole answer, once all are found.
 */
#ifndef GI_FOUND_H
#define GI_FOUND_H

#include "exec/scan.h"

/* Does the scan want nothing but whole keys, which no two rows can have? */
extern bool gi_found_would_do(const GiScan *scan);

/* Do the pointers, which are all that the ranges have, name each key once? */
extern bool gi_found_entries(const GiScan *scan, const GiPointer *pointers,
							 int n);

/* If so, fill in their rows, and return whether those have all the keys */
extern bool gi_found_rows(GiScan *scan, GiPointer *pointers, int n);

/* Meanwhile, for each row that is fetched, and whether it qualifies */
extern void gi_found_row(GiScan *scan, TupleTableSlot *row, bool qualifies);

#endif /* GI_FOUND_H */
