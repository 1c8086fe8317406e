/*
 * staleness.c
 *	  What a read does about partitions on which the entries are behind.
 *
 * Those of an async index always are.  On a standby so are those of a sync one.
 */
#include "postgres.h"

#include <limits.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "remote/remote.h"
#include "route/internal.h"
#include "trust/standby.h"
#include "write/write.h"

/* The value of a setting that leaves the choice to the index */
#define INDEX_CHOOSES (-1)

/*
 * Milliseconds that a read waits on a standby, whose replay it may be blocking
 */
#define STANDBY_WAIT 1000

/* Microseconds for which the least watermark is not looked for again */
#define LEAST_WATERMARK_LIFE 100000

/* A watermark further ahead shows that the primary's clock is not like ours */
#define MAX_SKEW USECS_PER_SEC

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
		"How old an answer from an asynchronous global index may be, or from any on a standby.",
		"-1 uses the index's own option, and 0 asks for exact answers.",
		&max_staleness, INDEX_CHOOSES, INDEX_CHOOSES, INT_MAX, PGC_USERSET,
		GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomEnumVariable(
		"global_index.on_stale",
		"What a read does about a partition that an asynchronous global index is behind on.",
		"\"index\" uses the index's own option.", &on_stale, INDEX_CHOOSES,
		on_stale_names, PGC_USERSET, 0, NULL, NULL, NULL);
}

bool
gi_tolerates_lag(const GiRoute *route)
{
	return route->index->async ||
		   (route->on_standby && route->index->table->nforeign > 0 &&
			max_staleness > 0);
}

static bool
relies_on_worker(const GiRoute *route, int position)
{
	return route->distrust[position] == GI_TRUSTED &&
		   route->index->table->partitions[position].is_foreign;
}

/* By position; it is set for the partitions that rely on the worker */
static TimestampTz *
watermarks_for(const GiRoute *route, Snapshot snapshot)
{
	const GiIndex *index = route->index;
	TimestampTz *marks;

	if (route->on_standby)
		return gi_standby_watermarks(index, snapshot);

	marks = palloc0(index->table->npartitions * sizeof(TimestampTz));
	for (int i = 0; i < index->table->npartitions; i++)
		if (relies_on_worker(route, i))
			marks[i] = gi_trust_watermark(&index->members[i], snapshot);
	return marks;
}

static bool
is_behind(const GiRoute *route, TimestampTz time, Snapshot snapshot)
{
	const TimestampTz *marks = watermarks_for(route, snapshot);

	for (int i = 0; i < route->index->table->npartitions; i++)
		if (relies_on_worker(route, i) && marks[i] < time)
			return true;
	return false;
}

/* After a promotion, no further bulletin is coming */
static bool
route_has_reached(const void *subject, TimestampTz time)
{
	const GiRoute *route = subject;

	return (route->on_standby && !RecoveryInProgress()) ||
		   !is_behind(route, time, NULL);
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
	int64 timeout = gi_remote_timeout > 0 ? gi_remote_timeout : PG_INT64_MAX;

	if (IsolationUsesXactSnapshot() || IsInParallelMode() ||
		!is_behind(route, time, route->snapshot))
		return;

	(void) gi_await_worker(route_has_reached, route, time,
						   route->on_standby ? Min(timeout, STANDBY_WAIT) :
											   timeout);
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

/* Why a standby cannot go by a watermark, however much lag is allowed */
static bool
is_unfit_for_standby(const GiIndex *index, TimestampTz watermark,
					 TimestampTz now)
{
	return watermark == DT_NOBEGIN || watermark > now + MAX_SKEW ||
		   (gi_store_commits_apart(index) &&
			watermark < now - GI_STANDBY_GRACE);
}

/*
 * Sets the lag, and returns the partition that has it.  Those whose watermark
 * is before "needed" are distrusted.
 */
static const GiPartition *
judge_watermarks(GiRoute *route, TimestampTz now, TimestampTz needed)
{
	GiIndex *index = route->index;
	TimestampTz *marks = watermarks_for(route, route->snapshot);
	const GiPartition *furthest = NULL;

	for (int i = 0; i < index->table->npartitions; i++)
	{
		const GiPartition *partition = &index->table->partitions[i];

		if (!relies_on_worker(route, i))
			continue;

		if (route->on_standby && is_unfit_for_standby(index, marks[i], now))
			gi_route_distrust(route, i, GI_DISTRUST_STANDBY);
		else if (marks[i] == DT_NOBEGIN)
			gi_route_distrust(route, i, GI_DISTRUST_SNAPSHOT);
		else if (marks[i] < gi_write_last_commit(partition))
			gi_route_distrust(route, i, GI_DISTRUST_OWN_WRITE);
		else if (marks[i] < needed)
			gi_route_distrust(route, i, GI_DISTRUST_STALE);
		else if (now - marks[i] > route->lag)
		{
			route->lag = now - marks[i];
			furthest = partition;
		}
	}
	pfree(marks);

	if (route->ndistrusted == 0)
	{
		index->least_watermark = now - route->lag;
		index->least_watermark_seen = gi_clock();
	}
	return furthest;
}

/* What held for one snapshot holds for later ones, which saves a look at each */
static bool
was_current_lately(const GiRoute *route, TimestampTz now, TimestampTz needed)
{
	const GiIndex *index = route->index;

	return index->least_watermark_seen < route->horizon.snapshot &&
		   index->least_watermark_seen > now - LEAST_WATERMARK_LIFE &&
		   index->least_watermark >= Max(needed, gi_write_last_commit(NULL));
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
	if (was_current_lately(route, now, needed))
		route->lag = now - index->least_watermark;
	else
	{
		if (policy == GI_ON_STALE_WAIT)
			wait_for_worker(route, needed);
		furthest = judge_watermarks(route, now,
									policy == GI_ON_STALE_FALLBACK ||
											policy == GI_ON_STALE_WAIT ?
										needed :
										DT_NOBEGIN);
	}
	if (route->on_standby && gi_store_commits_apart(index))
		route->expires = now - route->lag + GI_STANDBY_GRACE;

	if (furthest != NULL && route->lag > now - needed)
		report_lag(policy == GI_ON_STALE_ERROR ? ERROR : WARNING, route,
				   furthest, allowed);
}
