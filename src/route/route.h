/*
 * route.h
 *	  The one decision behind every routed statement: for which partitions may
 *	  the entries be believed?
 */
#ifndef GI_ROUTE_H
#define GI_ROUTE_H

#include "access/xlogdefs.h"

#include "store/store.h"
#include "trust/trust.h"

typedef struct GiRoute
{
	GiIndex *index;
	GiKeySet keys;	/* those that the verdicts are about */
	bool has_begun; /* false while a bounded read depends on no key */
	GiHorizon horizon;
	TimestampTz since;	  /* unless 0, it takes the horizon's place */
	Snapshot snapshot;	  /* read the entries with this one */
	GiDistrust *distrust; /* by partition position; unless GI_TRUSTED, ask the
						   * partition directly and ignore its entries */
	int ndistrusted;
	bool is_moot;	   /* the read has found its rows without the verdicts */
	bool is_abandoned; /* the entries cannot be read at all */
	int64 lag; /* in microseconds, if the entries may be behind; else -1 */
	bool on_standby; /* as it was at the start; only watermarks count there */
	TimestampTz expires; /* no verdict holds after this */
	bool own_snapshot;
} GiRoute;

/* global_index.enable_routing */
extern bool gi_enable_routing;

extern void gi_route_init(void);

/*
 * May a statement rely on this index at all?  One that writes or locks rows
 * never relies on an async index.  Nor does a SERIALIZABLE transaction, which
 * also skips no shard.  Ask again when a cached plan runs, since the answer
 * may have changed.
 */
extern bool gi_route_usable(const GiIndex *index, bool writes);

/*
 * Judge each partition for a read of these ranges (see gi_cursor_open()) under
 * the statement's snapshot.  Applies on_stale, so it may wait, warn or fail.
 * The index has to be usable, and the ranges must last as long as the route.
 */
extern GiRoute *gi_route_begin(GiIndex *index, List *ranges,
							   Snapshot snapshot);

/*
 * The same for a caller that does not go through postgres_fdw, and has taken
 * its snapshot after a reading of gi_clock().  No older doubt concerns it.
 */
extern GiRoute *gi_route_begin_since(GiIndex *index, List *ranges,
									 Snapshot snapshot, TimestampTz since);

/*
 * The same for a read that is likely to end early, and can start over until it
 * has.  Its answer depends only on the keys that it comes to, so no verdict
 * holds for an entry until gi_route_reach() has covered it.
 */
extern GiRoute *gi_route_begin_bounded(GiIndex *index, List *ranges,
									   Snapshot snapshot, bool backward);

/*
 * The read has come as far as this entry, or with NULL may go to the end of
 * its ranges.  Returns true if a partition is no longer trusted.
 */
extern bool gi_route_reach(GiRoute *route, const GiEntry *entry);

/*
 * Judge the trusted partitions again, and return true if one is no longer so.
 * A verdict covers only the snapshots taken before it, so call this after
 * reading from an index server, and after first reading from a shard, before
 * any row is returned.
 */
extern bool gi_route_recheck(GiRoute *route);

/* Would that leave this partition trusted?  It changes no verdict. */
extern bool gi_route_holds(const GiRoute *route, int position);

/* Is the first row with a key the only one that this read could find? */
extern bool gi_route_is_unique(const GiRoute *route);

/* Believe no entry, because an index server is unavailable */
extern void gi_route_abandon(GiRoute *route);

/* Count the read, which contacted this many partitions */
extern void gi_route_end(GiRoute *route, int nasked);

/* access.c */

/*
 * The positions of the partitions whose shard may not let the role read these
 * columns of the index.  Even the lack of an entry says something about them,
 * so a statement that uses them leaves it to those shards to answer or refuse.
 */
extern Bitmapset *gi_route_denied(const GiIndex *index, Oid roleid,
								  const Bitmapset *attnums);

/* The reason that EXPLAIN gives for those */
#define GI_DENIED "privileges"

/* Would a shard hide some of the rows that the entries stand for? */
extern bool gi_route_is_secured(const GiIndex *index);

/*
 * May the current user be told which partitions have entries for a key, and
 * how many?  That goes for rows and columns that are hidden from it, too.
 */
extern bool gi_route_may_be_shown(const GiTable *table);

/* await.c */

/* Wait until the watermarks reach a time; false after "timeout" milliseconds */
extern bool gi_route_await(Oid indexoid, TimestampTz time, int64 timeout);
/*
 * The same, and on a standby also until it has replayed the WAL so far.  If no
 * snapshot that exists will be used again, replay is not held up for them.
 */
extern bool gi_route_await_replay(Oid indexoid, TimestampTz time,
								  XLogRecPtr position,
								  bool snapshots_are_spent, int64 timeout);

#endif /* GI_ROUTE_H */
