/*
 * route.c
 *	  Judging, for one read, whose entries may be believed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "catalog/duplicate.h"
#include "remote/remote.h"
#include "route/internal.h"
#include "trust/fallbacks.h"
#include "trust/standby.h"
#include "wake/wake.h"
#include "write/write.h"

bool gi_enable_routing = true;

void
gi_route_init(void)
{
	gi_staleness_init();
	DefineCustomBoolVariable("global_index.enable_routing",
							 "Enables the planner's use of global indexes.",
							 "They are maintained either way.",
							 &gi_enable_routing, true, PGC_USERSET,
							 GUC_EXPLAIN, NULL, NULL, NULL);
}

bool
gi_route_usable(const GiIndex *index, bool writes)
{
	if (!gi_enable_routing || !index->valid || index->table->detaching)
		return false;

	/* An ordinary plan raises the error, if it needs a foreign partition */
	if (index->table->nforeign > 0 && gi_foreign_tables_are_restricted())
		return false;

	/*
	 * A shard finds conflicts only among the reads that it has seen, so it has
	 * to be asked also for a key that it lacks.  Predicate locks on entries
	 * are no substitute: they would split a cycle between two servers.
	 */
	if (IsolationIsSerializable())
		return !index->async && index->table->nforeign == 0;
	return !index->async || !writes;
}

/* Add to the set a hash that all keys in a range share */
static void
add_range(GiKeySet *keys, const GiIndex *index, List *range)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];
	Oid types[INDEX_MAX_KEYS] = {InvalidOid};
	int nfixed = 0;
	ListCell *cell;

	foreach (cell, range)
	{
		const GiCondition *condition = lfirst(cell);
		int column = condition->column;

		if (column >= index->nkeys ||
			(condition->strategy != BTEqualStrategyNumber &&
			 condition->strategy != GI_IS_NULL))
			continue;
		values[column] = condition->value;
		isnull[column] = condition->strategy == GI_IS_NULL;
		types[column] = isnull[column] || !OidIsValid(condition->type) ?
							index->columns[column].opcintype :
							condition->type;
	}
	while (nfixed < index->nkeys && OidIsValid(types[nfixed]))
		nfixed++;

	if (nfixed == index->nkeys &&
		gi_hash_key(index, nfixed, values, isnull, types,
					&keys->whole[keys->nwhole]))
		keys->nwhole++;
	else if (nfixed > 0 && gi_hash_key(index, 1, values, isnull, types,
									   &keys->leading[keys->nleading]))
		keys->nleading++;
	else
		keys->everything = true;
}

static void
collect_keys(GiKeySet *keys, const GiIndex *index, List *ranges)
{
	keys->whole = palloc(list_length(ranges) * sizeof(uint32));
	keys->leading = palloc(list_length(ranges) * sizeof(uint32));
	for (int i = 0; i < list_length(ranges) && !keys->everything; i++)
		add_range(keys, index, list_nth(ranges, i));
	gi_key_set_sort(keys);
	keys->ranges = ranges;
}

void
gi_route_distrust(GiRoute *route, int position, GiDistrust reason)
{
	if (reason != GI_TRUSTED && route->distrust[position] == GI_TRUSTED)
	{
		route->distrust[position] = reason;
		route->ndistrusted++;
	}
}

/* A build's entries show the rows as of its own time, not the snapshot's */
static bool
sees_build(const GiMember *member, Snapshot snapshot)
{
	if (TransactionIdPrecedes(member->xmin, snapshot->xmin))
		return true;
	if (TransactionIdIsCurrentTransactionId(member->xmin))
		return !IsolationUsesXactSnapshot();
	return !XidInMVCCSnapshot(member->xmin, snapshot);
}

static GiDistrust
check_trust(const GiRoute *route, const GiMember *member)
{
	static const GiKeySet no_keys;

	/* The watermarks are judged once, and a promotion leaves them true. */
	if (route->on_standby && member->partition->is_foreign &&
		member->state == GI_MEMBER_BUILT)
	{
		if (route->lag < 0)
			return GI_DISTRUST_STANDBY;
		return route->expires == DT_NOEND ||
					   GetCurrentTimestamp() < route->expires ?
				   GI_TRUSTED :
				   GI_DISTRUST_STALE;
	}

	return gi_trust_check(
		member, route->has_begun ? &route->keys : &no_keys,
		route->since != 0 ?
			route->since :
			gi_horizon_for(&route->horizon, member->partition));
}

static GiDistrust
judge(const GiRoute *route, const GiMember *member, bool has_written)
{
	GiDistrust verdict = GI_TRUSTED;

	if (member->partition->is_foreign || member->state != GI_MEMBER_BUILT)
		verdict = check_trust(route, member);
	if (verdict != GI_TRUSTED)
		return verdict;
	if (!sees_build(member, route->snapshot))
		return GI_DISTRUST_SNAPSHOT;
	if (has_written && gi_write_is_pending(member, route->snapshot))
		return GI_DISTRUST_OWN_WRITE;
	return GI_TRUSTED;
}

static void
judge_all(GiRoute *route)
{
	GiIndex *index = route->index;
	bool has_written = gi_xact.has_written;
	bool catching_up = false;
	Bitmapset *positions =
		gi_trust_restless(index, route->horizon.transaction);

	if (has_written)
		positions = bms_join(positions, gi_write_may_be_pending(index->table));

	for (int i = -1; (i = bms_next_member(positions, i)) >= 0;)
	{
		GiDistrust verdict = judge(route, &index->members[i], has_written);

		gi_route_distrust(route, i, verdict);
		catching_up |= verdict == GI_DISTRUST_CATCHING_UP;
	}
	if (catching_up)
		gi_worker_ensure();
}

static void
distrust_all(GiRoute *route, GiDistrust reason)
{
	for (int i = 0; i < route->index->table->npartitions; i++)
		gi_route_distrust(route, i, reason);
}

static GiRoute *
begin_route(GiIndex *index, List *ranges, Snapshot snapshot, bool bounded,
			TimestampTz since)
{
	GiRoute *route = palloc0(sizeof(GiRoute));

	route->index = index;
	route->snapshot = snapshot;
	route->distrust = palloc0(index->table->npartitions * sizeof(GiDistrust));
	route->on_standby = RecoveryInProgress();
	route->lag = gi_tolerates_lag(route) ? 0 : -1;
	route->expires = DT_NOEND;
	route->has_begun = !bounded;
	route->horizon = gi_horizon_of(snapshot);
	route->since = since;
	if (index->table->nforeign > 0)
		collect_keys(&route->keys, index, ranges);
	if (index->table->nforeign > 0 && route->on_standby)
		gi_standby_learn_grants(index);

	judge_all(route);
	if (route->lag >= 0)
		gi_judge_staleness(route);
	gi_test_point("route_after_judging");
	return route;
}

GiRoute *
gi_route_begin(GiIndex *index, List *ranges, Snapshot snapshot)
{
	return begin_route(index, ranges, snapshot, false, 0);
}

GiRoute *
gi_route_begin_since(GiIndex *index, List *ranges, Snapshot snapshot,
					 TimestampTz since)
{
	return begin_route(index, ranges, snapshot, false, since);
}

GiRoute *
gi_route_begin_bounded(GiIndex *index, List *ranges, Snapshot snapshot,
					   bool backward)
{
	GiRoute *route =
		begin_route(index, ranges, snapshot, index->table->nforeign > 0, 0);

	route->keys.backward = backward;
	return route;
}

bool
gi_route_reach(GiRoute *route, const GiEntry *entry)
{
	GiKeySet *keys = &route->keys;
	MemoryContext caller;
	bool lost;

	if (route->has_begun && keys->last == NULL)
		return false;

	route->has_begun = true;
	if (keys->last != NULL)
		gi_entry_free(route->index, keys->last);
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(route));
	keys->last = entry != NULL ? gi_entry_copy(route->index, entry) : NULL;
	MemoryContextSwitchTo(caller);

	lost = gi_route_recheck(route);
	gi_test_point("route_after_reaching");
	return lost;
}

bool
gi_route_recheck(GiRoute *route)
{
	GiIndex *index = route->index;
	int ndistrusted = route->ndistrusted;
	Bitmapset *positions;

	if (index->table->nforeign == 0)
		return false;

	positions = gi_trust_restless(index, route->horizon.transaction);
	for (int i = -1; (i = bms_next_member(positions, i)) >= 0;)
		if (route->distrust[i] == GI_TRUSTED)
			gi_route_distrust(route, i,
							  check_trust(route, &index->members[i]));
	bms_free(positions);
	return route->ndistrusted > ndistrusted;
}

bool
gi_route_holds(const GiRoute *route, int position)
{
	return check_trust(route, &route->index->members[position]) == GI_TRUSTED;
}

/*
 * While shards refuse direct writes, a duplicate comes only of an event that
 * has a member rebuilt, and the rebuild notes each one that it meets.  A
 * writer is left out, as its snapshot may show a key's old row beside its own
 * new one.
 */
bool
gi_route_is_unique(const GiRoute *route)
{
	const GiIndex *index = route->index;

	if (!index->unique || !index->refuse_direct_writes || gi_xact.has_written)
		return false;
	for (int i = 0; i < index->table->npartitions; i++)
		if (index->members[i].state != GI_MEMBER_BUILT ||
			!sees_build(&index->members[i], route->snapshot))
			return false;
	return !gi_has_duplicates(index);
}

void
gi_route_abandon(GiRoute *route)
{
	route->is_abandoned = true;
	distrust_all(route, GI_DISTRUST_INDEX_SERVER);
}

void
gi_route_end(GiRoute *route, int nasked)
{
	const GiIndex *index = route->index;

	gi_count(index, GI_COUNT_ROUTED_READS, 1);
	gi_count(index, GI_COUNT_PARTITIONS_SKIPPED,
			 index->table->npartitions - nasked);
	if (route->ndistrusted > 0 && !route->is_moot)
		gi_count_fallbacks(index, route->distrust);
	if (route->own_snapshot)
		UnregisterSnapshot(route->snapshot);
	route->own_snapshot = false;
}
