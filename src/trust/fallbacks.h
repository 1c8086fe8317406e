/*
 * fallbacks.h
 *	  How often reads have had to ask each partition directly, and why.
 */
#ifndef GI_FALLBACKS_H
#define GI_FALLBACKS_H

#include "trust/trust.h"

typedef struct GiFallbacks
{
	Oid indexoid;
	Oid partition;
	GiDistrust reason;
	int64 count;
} GiFallbacks;

/* Count one read, given its verdict for each partition */
extern void gi_count_fallbacks(const GiIndex *index,
							   const GiDistrust *distrust);
/* Those of this database, also of indexes and partitions that are gone */
extern List *gi_fallbacks(void);

#endif /* GI_FALLBACKS_H */
