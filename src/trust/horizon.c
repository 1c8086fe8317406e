/*
 * horizon.c
 *	  How far back a read has to look for doubt.
 *
 * A commit that ended before every snapshot of a read was taken is in all of
 * them.  Snapshots do not say when they were taken, but none is older than the
 * transaction.  In READ COMMITTED one is also no older than the client's
 * message in which it was taken, and it outlasts that message only in a
 * portal, whose executor has started by then.  So a snapshot that no executor
 * has started with is of the present message, and for the others we remember
 * the message's time.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/transam.h"
#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "remote/snapshots.h"
#include "trust/trust.h"

/* A snapshot that is older than so many counts as old as the transaction */
#define MAX_SIGHTINGS 32

/* The first time that an executor started with a snapshot as new as this */
typedef struct Sighting
{
	TransactionId xmax;
	uint32 xcnt;
	TimestampTz time;
} Sighting;

/* If the system's clock was set back, a time cannot be placed */
static TimestampTz
unless_ahead(TimestampTz time)
{
	return GetCurrentTimestamp() < time ? DT_NOBEGIN : time;
}

TimestampTz
gi_trust_horizon(void)
{
	return gi_xact.snapshot_imported ?
			   DT_NOBEGIN :
			   unless_ahead(GetCurrentTransactionStartTimestamp());
}

/* Positive if the snapshot sees more transactions as ended */
static int
compare_with(Snapshot snapshot, const Sighting *sighting)
{
	if (snapshot->xmax != sighting->xmax)
		return TransactionIdFollows(snapshot->xmax, sighting->xmax) ? 1 : -1;
	return (int) sighting->xcnt - (int) snapshot->xcnt;
}

static bool
is_unseen(Snapshot snapshot)
{
	return gi_xact.sightings == NIL ||
		   compare_with(snapshot, llast(gi_xact.sightings)) > 0;
}

void
gi_horizon_note(Snapshot snapshot)
{
	MemoryContext caller;
	Sighting *sighting;

	if (IsolationUsesXactSnapshot() || snapshot == InvalidSnapshot ||
		snapshot->snapshot_type != SNAPSHOT_MVCC || !is_unseen(snapshot))
		return;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	sighting = palloc(sizeof(Sighting));
	*sighting = (Sighting){snapshot->xmax, snapshot->xcnt,
						   GetCurrentStatementStartTimestamp()};
	gi_xact.sightings = lappend(gi_xact.sightings, sighting);
	MemoryContextSwitchTo(caller);

	if (list_length(gi_xact.sightings) > MAX_SIGHTINGS)
	{
		pfree(linitial(gi_xact.sightings));
		gi_xact.sightings = list_delete_first(gi_xact.sightings);
	}
}

/*
 * Sightings that were made after a snapshot's own are all of newer ones, so
 * the one that is found here is no later than the snapshot's message.
 */
static TimestampTz
taken_after(Snapshot snapshot)
{
	if (is_unseen(snapshot))
		return GetCurrentStatementStartTimestamp();
	for (int i = list_length(gi_xact.sightings) - 1; i >= 0; i--)
	{
		const Sighting *sighting = list_nth(gi_xact.sightings, i);

		if (compare_with(snapshot, sighting) >= 0)
			return sighting->time;
	}
	return DT_NOBEGIN;
}

GiHorizon
gi_horizon_of(Snapshot snapshot)
{
	GiHorizon horizon;

	/* A parallel worker has its leader's snapshot, but not its sightings. */
	horizon.transaction = horizon.snapshot = gi_trust_horizon();
	if (horizon.transaction != DT_NOBEGIN && !IsolationUsesXactSnapshot() &&
		!IsParallelWorker())
	{
		TimestampTz time = taken_after(snapshot);

		if (time > horizon.transaction)
			horizon.snapshot = unless_ahead(time);
	}
	return horizon;
}

TimestampTz
gi_horizon_for(const GiHorizon *horizon, const GiPartition *partition)
{
	TimestampTz held;

	if (horizon->snapshot <= horizon->transaction || !partition->is_foreign)
		return horizon->snapshot;
	held = gi_shard_snapshot_since(partition->serverid);
	return Min(horizon->snapshot, Max(held, horizon->transaction));
}
