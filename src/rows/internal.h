/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_ROWS_INTERNAL_H
#define GI_ROWS_INTERNAL_H

#include "rows/rows.h"

/* heap.c: visit every row, as that of entry number -1 */
extern void gi_heap_scan(GiHeap *heap, GiHeapVisitor visit, void *arg);

/* filter.c: append " AND ..." to let a shard skip rows that are not wanted */
extern void gi_append_scan_filter(StringInfo sql, const GiRowScan *scan,
								  const GiMember *member);

/* own_writes.c */

/*
 * The rows that a writing connection has written.  Its snapshot is older than
 * its transaction ID, so it sees no other row that new, but for frozen ones.
 */
#define GI_OWN_ROWS "pg_catalog.age(xmin) <= 0"

/* Around a read there: a policy must fail it, not hide rows from it */
#define GI_BEGIN_UNFILTERED                                                   \
	"SAVEPOINT global_index_rows; SET LOCAL row_security = off;"
#define GI_END_UNFILTERED                                                     \
	"ROLLBACK TO global_index_rows; RELEASE global_index_rows"

/* To end the select list of a query that has a fresh snapshot */
extern const char gi_version_columns[];
/*
 * For each row of such a query: has this transaction deleted or replaced it,
 * or does GI_OWN_ROWS select it?  Uses postgres_fdw's connections.  Rarely
 * there is no telling, which raises a serialization failure.
 */
extern bool *gi_superseded_rows(const GiPartition *partition,
								const PGresult *rows);

#endif /* GI_ROWS_INTERNAL_H */
