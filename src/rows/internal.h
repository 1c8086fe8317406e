/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_ROWS_INTERNAL_H
#define GI_ROWS_INTERNAL_H

#include "rows/rows.h"

/* heap.c: visit every row, as that of entry number -1 */
extern void gi_heap_scan(GiHeap *heap, GiHeapVisitor visit, void *arg);

/*
 * Likewise at least those that have the key of one of these entries, once each
 */
extern void gi_heap_scan_keys(GiHeap *heap, List *keys, GiHeapVisitor visit,
							  void *arg);

/*
 * filter.c: append " AND ..." to let a shard skip rows that are not wanted.
 * This may run queries over "conn".
 */
extern void gi_append_scan_filter(StringInfo sql, GiConn *conn,
								  const GiRowScan *scan,
								  const GiMember *member);

/* ship.c.  Use it as the table's owner, with the formats pinned. */
typedef struct GiShipper GiShipper;

/* "value equals 'x'::type" holds wherever a key column equals x here */
typedef struct GiShippedColumn
{
	const char *value;
	const char *equals;
	const char *type;
} GiShippedColumn;

extern GiShipper *gi_shipper_begin(GiConn *conn, const GiMember *member);
extern void gi_shipper_end(GiShipper *shipper);
/* Is the shard's encoding sure to have all of its characters? */
extern bool gi_can_ship_text(const GiShipper *shipper, const char *text);
/* These return NULL, or false, unless the shard is sure to agree with us */
extern char *gi_ship_expression(GiShipper *shipper, Node *expr);
extern bool gi_ship_key_column(GiShipper *shipper, const GiColumn *column,
							   GiShippedColumn *shipped);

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
