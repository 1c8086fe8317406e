/*
 * api.h
 *	  What the SQL-callable functions share: privileges, and their arguments.
 */
#ifndef GI_API_H
#define GI_API_H

#include "utils/jsonb.h"

#include "catalog/gi_catalog.h"

/* access.c.  Privileges are checked before the table is locked. */

/* For a function that changes or dumps an index */
extern GiIndex *gi_api_open_owned(Oid indexoid);
/* For one that tells how the index is doing, and reveals no key */
extern GiIndex *gi_api_open_visible(Oid indexoid);
/* All indexes that gi_api_open_visible() would accept, for the views */
extern List *gi_api_visible_indexes(void);
/* Is the current user the table's owner, or a member of pg_monitor? */
extern bool gi_api_may_monitor(Oid relid);

/* columns.c */

/* Each view starts with these columns, which the function fills */
#define GI_VIEW_PREFIX 4
extern void gi_api_view_prefix(const GiIndex *index, Datum *values);

/* The name of a partition's foreign server, as text; null if it is local */
extern Datum gi_api_server_name(const GiPartition *partition, bool *isnull);

/* values.c */

/* A jsonb array of values, one for each of n columns */
extern Datum gi_values_to_jsonb(const GiColumn *columns, const Datum *values,
								const bool *isnull, int n);

/*
 * The reverse, for an array of 1 to n elements; returns how many it has.  The
 * name of the argument is for messages.
 */
extern int gi_values_from_jsonb(const char *argument, Jsonb *array,
								const GiColumn *columns, int n, Datum **values,
								bool **isnull);

/*
 * The leading key columns that a function was given from argument "first" on,
 * as VARIADIC "any" or VARIADIC text[], in the columns' types.  Returns how
 * many there are.
 */
extern int gi_api_key_arguments(FunctionCallInfo fcinfo, int first,
								const GiIndex *index, Datum **values,
								bool **isnull);

#endif /* GI_API_H */
