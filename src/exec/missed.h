/*
 * missed.h
 *	  Refusing to write or lock as if a committed row did not exist.
 */
#ifndef GI_MISSED_H
#define GI_MISSED_H

#include "exec/ranges.h"
#include "route/route.h"

/* The rows that a statement is about to write or lock */
typedef struct GiWanted
{
	const GiRoute *route;
	const GiSearch *search;
	Oid roleid;

	/* Its conditions, which read these columns of a row of the root table */
	ExprState *qual;
	const Bitmapset *attnums;
	ExprContext *econtext;
} GiWanted;

/* Does the role keep a snapshot of a shard that may lack some of the keys? */
extern bool gi_may_miss_rows(const GiRoute *route, Oid roleid);
/* If so, raise 40001 if a wanted row has got its key since that snapshot */
extern void gi_refuse_missed_rows(const GiWanted *wanted);

#endif /* GI_MISSED_H */
