/*
 * internal.h
 *	  What the files behind the view "advice" share.
 */
#ifndef GI_API_ADVICE_H
#define GI_API_ADVICE_H

#include "advice/advice.h"
#include "api/api.h"
#include "tally/tally.h"

/* A row of the view.  A null pointer is a null, and so is a count of 0. */
typedef struct GiAdvice
{
	Oid relid;
	const GiIndex *index;
	const GiPartition *partition;
	const char *columns;
	int64 calls;
	int64 microseconds; /* null if it is 0 */
	const char *statement;
	const char *detail;
} GiAdvice;

/* view.c */
extern void gi_advise(ReturnSetInfo *result, const GiAdvice *advice);
/* The valid indexes of the tables that the current user may monitor */
extern List *gi_monitored_indexes(void);

/*
 * key_sql.c.  Columns are GiWishColumns of a locked table, and are written as
 * in CREATE INDEX: for the coordinator, or else for a partition's shard.
 */
extern char *gi_key_sql(Oid relid, const GiPartition *partition,
						List *columns);

/* Each of these adds the rows of one kind */
extern void gi_advise_missing_indexes(ReturnSetInfo *result);
extern void gi_advise_unused_indexes(ReturnSetInfo *result);
extern void gi_advise_missing_btrees(ReturnSetInfo *result);
extern void gi_advise_hot_keys(ReturnSetInfo *result);

#endif /* GI_API_ADVICE_H */
