/*
 * staleness.c
 *	  What a read of an async index does about partitions that are behind.
 */
#include "postgres.h"

#include <limits.h>

#include "access/xact.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "remote/remote.h"
#include "route/internal.h"
#include "wake/wake.h"
#include "write/write.h"

/* The value of a setting that leaves the choice to the index */
#define INDEX_CHOOSES (-1)

/* The longest pause between looks at the watermarks, in milliseconds */
#define MAX_PAUSE 20

static int max_staleness = INDEX_CHOOSES;
static int on_stale = INDEX_CHOOSES;

static const struct config_enum_entry on_stale_names[] = {
	{"index", INDEX_CHOOSES, false},
	{"fallback", GI_ON_STALE_FALLBACK, false},
	{"wait", GI_ON_STALE_WAIT, false},
	{"stale", GI_ON_STALE_STALE, false},
	{"error", GI_ON_STALE_ERROR, false},
	{NULL, 0, false},
};

void
gi_staleness_init(void)
{
	DefineCustomIntVariable(
		"global_index.max_staleness",
		"How old an answer from an asynchronous global index may be.",
		"-1 uses the index's own option, and 0 asks for exact answers.",
		&max_staleness, INDEX_CHOOSES, INDEX_CHOOSES, INT_MAX, PGC_USERSET,
		GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomEnumVariable(
		"global_index.on_stale",
		"What a read does about a partition that an asynchronous global index is behind on.",
		"\"index\" uses the index's own option.", &on_stale, INDEX_CHOOSES,
		on_stale_names, PGC_USERSET, 0, NULL, NULL, NULL);
}

/* Wait until a condition holds; false after "timeout" milliseconds */
static bool
await(bool (*condition)(const void *, TimestampTz), const void *subject,
	  TimestampTz time, int64 timeout)
{
	TimestampTz start = GetCurrentTimestamp();

	for (int round = 0; !condition(subject, time); round++)
	{
		int64 left = timeout - (GetCurrentTimestamp() - start) / 1000;

		if (round == 0)
			gi_worker_wake();
		if (left <= 0)
			return false;
		gi_sleep(Min(Min(round + 1, MAX_PAUSE), left));
	}
	return true;
}

static bool
index_has_reached(const void *subject, TimestampTz time)
{
	const GiIndex *index;

	AcceptInvalidationMessages();
	index = gi_index_get(*(const Oid *) subject, false);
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
gi_route_await(Oid indexoid, TimestampTz time, int64 timeout)
{
	return await(index_has_reached, &indexoid, time, timeout);
}

static bool
relies_on_worker(const GiRoute *route, int position)
{
	return route->distrust[position] == GI_TRUSTED &&
		   route->index->table->partitions[position].is_foreign;
}

static bool
is_behind(const GiRoute *route, TimestampTz time, Snapshot snapshot)
{
	for (int i = 0; i < route->index->table->npartitions; i++)
		if (relies_on_worker(route, i) &&
			gi_trust_watermark(&route->index->members[i], snapshot) < time)
			return true;
	return false;
}

static bool
route_has_reached(const void *subject, TimestampTz time)
{
	return !is_behind(subject, time, NULL);
}

/*
 * Only a new snapshot shows what the worker did meanwhile.  The rows of local
 * partitions are still read with the old one, which their entries then would
 * not match.
 */
static void
wait_for_worker(GiRoute *route, TimestampTz time)
{
	const GiTable *table = route->index->table;

	if (IsolationUsesXactSnapshot() || IsInParallelMode() ||
		!is_behind(route, time, route->snapshot))
		return;

	(void) await(route_has_reached, route, time,
				 gi_remote_timeout > 0 ? gi_remote_timeout : PG_INT64_MAX);
	route->snapshot = RegisterSnapshot(GetLatestSnapshot());
	route->own_snapshot = true;
	for (int i = 0; i < table->npartitions; i++)
		if (!table->partitions[i].is_foreign)
			gi_route_distrust(route, i, GI_DISTRUST_SNAPSHOT);
}

static void
report_lag(int level, const GiRoute *route, const GiPartition *partition,
		   int allowed)
{
	ereport(
		level,
		(level == ERROR ? errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE) :
						  0,
		 errmsg("global index \"%s\" is stale, with a lag of %.3f s",
				route->index->name, (double) route->lag / USECS_PER_SEC),
		 errdetail(
			 "It is furthest behind on partition \"%s\", and max_staleness is %d ms.",
			 partition->name, allowed),
		 errhint(
			 "See the view global_index.watermarks, or set global_index.on_stale to \"fallback\".")));
}

void
gi_judge_staleness(GiRoute *route)
{
	const GiIndex *index = route->index;
	int allowed =
		max_staleness != INDEX_CHOOSES ? max_staleness : index->max_staleness;
	GiOnStale policy =
		on_stale != INDEX_CHOOSES ? (GiOnStale) on_stale : index->on_stale;
	TimestampTz now = gi_clock();
	TimestampTz needed = now - (int64) allowed * 1000;
	const GiPartition *furthest = NULL;

	/* Whoever asks for exact answers wants neither a warning nor an error. */
	if (max_staleness == 0 && policy != GI_ON_STALE_WAIT)
		policy = GI_ON_STALE_FALLBACK;
	if (policy == GI_ON_STALE_WAIT)
		wait_for_worker(route, needed);

	route->lag = 0;
	for (int i = 0; i < index->table->npartitions; i++)
	{
		const GiMember *member = &index->members[i];
		TimestampTz watermark;

		if (!relies_on_worker(route, i))
			continue;

		watermark = gi_trust_watermark(member, route->snapshot);
		if (watermark == DT_NOBEGIN)
			gi_route_distrust(route, i, GI_DISTRUST_SNAPSHOT);
		else if (watermark < gi_write_last_commit(member->partition))
			gi_route_distrust(route, i, GI_DISTRUST_OWN_WRITE);
		else if (watermark < needed && (policy == GI_ON_STALE_FALLBACK ||
										policy == GI_ON_STALE_WAIT))
			gi_route_distrust(route, i, GI_DISTRUST_STALE);
		else if (now - watermark > route->lag)
		{
			route->lag = now - watermark;
			furthest = member->partition;
		}
	}

	if (furthest != NULL && route->lag > now - needed)
		report_lag(policy == GI_ON_STALE_ERROR ? ERROR : WARNING, route,
				   furthest, allowed);
}
