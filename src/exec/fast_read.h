/*
 * fast_read.h
 *	  Reading shards in one round trip, over connections of our own.
 */
#ifndef GI_FAST_READ_H
#define GI_FAST_READ_H

#include "executor/execdesc.h"

#include "catalog/gi_catalog.h"

/* fast_read.c: which statements may */

extern void gi_fast_read_init(void);
/* In place of postgres_fdw's BeginForeignScan() */
extern void gi_begin_foreign_scan(ForeignScanState *node, int eflags);
/*
 * Once the executor has started.  Returns true if postgres_fdw has begun
 * nothing for the statement, whose scans will note any shard that they give it.
 */
extern bool gi_fast_read_start(const QueryDesc *query, int eflags);
/* Would this role's read of a shard lose nothing by avoiding postgres_fdw? */
extern bool gi_fast_read_reaches(Oid serverid, Oid roleid);

/* fast_scan.c: running a scan of postgres_fdw in its place */

typedef struct GiFastScan GiFastScan;

extern void gi_fast_scan_hold(ForeignScanState *node, int eflags);
/* NULL unless the node is being held back */
extern GiFastScan *gi_fast_scan_of(const PlanState *node);
/* Leave it to postgres_fdw */
extern void gi_fast_scan_release(GiFastScan *scan);
/*
 * These are all of the statement's scans of shards, and each is given the
 * partition that it reads.  Their parameters will not change.
 */
extern void gi_fast_scans_adopt(const QueryDesc *query, List *scans,
								List *partitions);

/* point_query.c */

/*
 * If a scan asks for one row by its row key, a query for that which has no
 * constants, and the expressions for its parameters.  Otherwise NULL.
 */
extern char *gi_point_query(const ForeignScanState *node,
							const GiPartition *partition, List **params);

#endif /* GI_FAST_READ_H */
