/*
 * fresh.h
 *	  Letting each statement in READ COMMITTED see a shard as it is now.
 */
#ifndef GI_FRESH_H
#define GI_FRESH_H

#include "executor/execdesc.h"

/* Before an executor starts */
extern void gi_fresh_begin(const QueryDesc *query, int eflags);
/* After that, and before its writes are noted */
extern void gi_fresh_note(const QueryDesc *query, int eflags);
/* For a scan that postgres_fdw begins only later, with this role's mapping */
extern void gi_fresh_note_scan(const ForeignScanState *node, Oid roleid);

/*
 * May a statement see the shards later than the others that are open do?
 * "estate" is NULL if it has not started yet.
 */
extern bool gi_may_see_anew(const EState *estate, Snapshot snapshot);

/* Exchange a registered snapshot for a new one, of the same command */
extern Snapshot gi_fresh_snapshot(Snapshot old);
/* If the executor has done that with its own, the next run must get it too */
extern void gi_fresh_end_run(QueryDesc *query);

/* Is this running statement that of DECLARE, or of a function's OPEN? */
extern bool gi_is_cursor(const EState *estate);
/*
 * The nesting level to which it belongs.  A query that is fetched from within
 * a later savepoint has to outlive that.
 */
extern int gi_query_level(const EState *estate);

#endif /* GI_FRESH_H */
