/*
 * await.c
 *	  Waiting until the entries have caught up with a moment.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "storage/proc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "route/internal.h"
#include "trust/standby.h"
#include "wake/wake.h"

/* The longest pause between looks at the watermarks, in milliseconds */
#define MAX_PAUSE 20

typedef struct Awaited
{
	Oid indexoid;
	XLogRecPtr position;
	bool snapshots_are_spent;
} Awaited;

bool
gi_await_worker(bool (*condition)(const void *, TimestampTz),
				const void *subject, TimestampTz time, int64 timeout)
{
	TimestampTz start = GetCurrentTimestamp();
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	bool holds;

	for (int round = 0; !(holds = condition(subject, time)); round++)
	{
		int64 left = timeout - (GetCurrentTimestamp() - start) / 1000;

		if (round == 0)
			gi_worker_wake();
		if (left <= 0)
			break;
		gi_sleep(Min(Min(round + 1, MAX_PAUSE), left));
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return holds;
}

static bool
bulletin_has_reached(const GiIndex *index, TimestampTz time)
{
	TimestampTz *marks = gi_standby_watermarks(index, NULL);

	for (int i = 0; i < index->table->npartitions; i++)
		if (index->members[i].state != GI_MEMBER_BUILT ||
			(index->table->partitions[i].is_foreign && marks[i] < time))
			return false;
	return true;
}

/*
 * Replay stops before it removes a row that our xmin protects, and would so
 * wait for us while we wait for it.  The next snapshot sets xmin again, so
 * none is taken while replay is catching up.
 */
static bool
standby_has_reached(const Awaited *awaited, TimestampTz time)
{
	bool reached =
		GetXLogReplayRecPtr(NULL) >= awaited->position &&
		bulletin_has_reached(gi_index_get(awaited->indexoid, false), time);

	if (awaited->snapshots_are_spent)
	{
		InvalidateCatalogSnapshot();
		MyProc->xmin = InvalidTransactionId;
	}
	return reached;
}

static bool
index_has_reached(const void *subject, TimestampTz time)
{
	const Awaited *awaited = subject;
	const GiIndex *index;

	AcceptInvalidationMessages();
	if (RecoveryInProgress())
		return standby_has_reached(awaited, time);

	index = gi_index_get(awaited->indexoid, false);
	for (int i = 0; i < index->table->npartitions; i++)
	{
		GiStatus status;

		gi_trust_status(&index->members[i], NULL, &status);
		if (strcmp(status.state, "ready") != 0 || status.watermark < time)
			return false;
	}
	return true;
}

bool
gi_route_await_replay(Oid indexoid, TimestampTz time, XLogRecPtr position,
					  bool snapshots_are_spent, int64 timeout)
{
	return gi_await_worker(index_has_reached,
						   &(Awaited){indexoid, position, snapshots_are_spent},
						   time, timeout);
}

bool
gi_route_await(Oid indexoid, TimestampTz time, int64 timeout)
{
	return gi_route_await_replay(indexoid, time, InvalidXLogRecPtr, false,
								 timeout);
}
