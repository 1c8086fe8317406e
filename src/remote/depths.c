/*
 * depths.c
 *	  Keeping a query's cursors on shards out of the savepoint of a FETCH.
 *
 * postgres_fdw asks for its connection when the executor starts, and a FETCH
 * makes no savepoint.  Our scans ask only when they run, which opens the
 * present savepoints on the shard.  A cursor that is declared there would go
 * if one is rolled back.  So they are released when the FETCH has succeeded,
 * unless it has called another statement, whose changes they have to cover.
 */
#include "postgres.h"

#include "remote/internal.h"
#include "remote/snapshots.h"

struct GiDepths
{
	int level;
	uint64 nreaching;
	int unseen;	  /* the depth of a connection that was never borrowed */
	List *depths; /* by position in gi_conns; -1 if it is unknown */
};

GiDepths *
gi_depths_note(int level, bool is_alone)
{
	GiDepths *noted = palloc(sizeof(GiDepths));
	ListCell *cell;

	/* In READ COMMITTED, a query has borrowed its shards by the time it ends. */
	bool knows_all = gi_shard_snapshot_since(InvalidOid) == DT_NOEND &&
					 (is_alone || gi_xact.reached == NIL);

	*noted = (GiDepths){level, gi_xact.nreaching, knows_all ? 0 : -1};
	foreach (cell, gi_conns)
	{
		const GiConn *conn = lfirst(cell);
		int depth = gi_fdw_depth(conn);

		if (depth < 0 && conn->xact.use == GI_USE_NONE)
			depth = noted->unseen;
		noted->depths = lappend_int(noted->depths, depth);
	}
	return noted;
}

void
gi_depths_restore(GiDepths *noted)
{
	ListCell *cell;

	foreach (cell, noted->nreaching == gi_xact.nreaching ? gi_conns : NIL)
	{
		GiConn *conn = lfirst(cell);
		int i = foreach_current_index(cell);
		int depth = i < list_length(noted->depths) ?
						list_nth_int(noted->depths, i) :
						noted->unseen;

		if (depth >= 0 && !conn->is_unused)
			gi_fdw_release(conn, Max(depth, noted->level));
	}
	list_free(noted->depths);
	pfree(noted);
}
