/*
 * probe.c
 *	  From the entries in some ranges to the rows that they stand for.
 *
 * The entries and a shard are read under different snapshots.  They agree only
 * if no commit touched these keys between the two, which is known only after
 * both were taken.  So rows from shards are held back until every shard that
 * the scan will need has its snapshot and the route has been judged again.  If
 * a partition has lost its trust by then, the probe starts over without it.
 *
 * A scan that needs all its rows, or a known number, simply collects them
 * first.  One that may be cut short collects a few, and then has the snapshots
 * of the other shards taken, so that it can fetch the rest as it goes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "exec/probe.h"

/* How a try at collecting the rows has ended */
typedef enum Outcome
{
	COLLECTED,
	START_OVER,
	TOO_MANY
} Outcome;

/* Returns the partitions whose entries are out of date */
static Bitmapset *
fetch_batch(GiProbe *probe, bool *own_connection)
{
	MemoryContext caller = MemoryContextSwitchTo(probe->batch_context);
	Bitmapset *outdated = gi_fetch_rows(probe->scan, probe->batch,
										probe->npointers, own_connection);

	MemoryContextSwitchTo(caller);
	if (probe->cursor != NULL &&
		MemoryContextMemAllocated(probe->batch_context, true) / 1024 <
			(Size) work_mem / 2)
		probe->batch_size *= probe->batch_size < GI_SHARD_BATCH ? 4 : 2;
	return outdated;
}

static TupleTableSlot *
store_row(HeapTuple row, TupleTableSlot *slot)
{
	ExecClearTuple(slot);
	heap_deform_tuple(row, slot->tts_tupleDescriptor, slot->tts_values,
					  slot->tts_isnull);
	slot->tts_tableOid = row->t_tableOid;
	slot->tts_tid = row->t_self;
	return ExecStoreVirtualTuple(slot);
}

/* Move the batch's rows out of the way of the next */
static void
hold_batch(GiProbe *probe)
{
	TupleTableSlot *slot = probe->scan->fetched_slot;

	if (probe->held == NULL)
		probe->held = gi_buffer_begin(slot->tts_tupleDescriptor, false);
	for (int i = 0; i < probe->npointers; i++)
		if (probe->batch[i].row != NULL)
			gi_buffer_put(probe->held, store_row(probe->batch[i].row, slot));
}

static Bitmapset *
all_partitions(const GiTable *table)
{
	return bms_add_range(NULL, 0, table->npartitions - 1);
}

/*
 * Find the partitions that have entries in the ranges, and return whether
 * those number more than "many".  If they do, and the caller is "hurried", the
 * answer may be all partitions.
 */
static bool
survey(GiProbe *probe, int64 many, bool hurried, Bitmapset **positions)
{
	GiScan *scan = probe->scan;
	GiWalk *cursor = gi_walk_begin(scan->search, scan->plan.backward,
								   scan->route->snapshot, 0);
	int unseen = scan->table->npartitions - bms_num_members(scan->pruned);
	int64 count = 0;
	GiEntry *entry = NULL;

	*positions = NULL;
	while (cursor != NULL && (entry = gi_walk_next(cursor)) != NULL)
	{
		int position =
			gi_member_get(scan->index, entry->member)->partition->position;

		if (bms_is_member(position, scan->pruned))
			continue;
		if (!bms_is_member(position, *positions))
		{
			*positions = bms_add_member(*positions, position);
			unseen--;
		}
		count++;
		if (hurried ? unseen == 0 || count > many :
					  unseen == 0 && count > many)
			break;
	}

	if (cursor == NULL || entry != NULL)
		*positions =
			bms_del_members(all_partitions(scan->table), scan->pruned);
	if (cursor != NULL)
		gi_walk_end(cursor);
	return count > many;
}

static void
ask_each(GiScan *scan, const Bitmapset *positions, const char *reason)
{
	int position = -1;

	while ((position = bms_next_member(positions, position)) >= 0)
		gi_scan_ask(scan, position, reason);
}

/*
 * Have those of these partitions asked directly where the role could not fetch
 * by row key, and return whether there is one.
 */
static bool
ask_keyless(GiProbe *probe, const Bitmapset *positions)
{
	Bitmapset *keyless = bms_intersect(positions, probe->keyless);

	ask_each(probe->scan, keyless, GI_DENIED);
	return !bms_is_empty(keyless);
}

/*
 * Following a large share of the entries takes longer than reading the
 * partitions that they name.  If so, leave it to those.  The batches of a join
 * count together.
 */
static bool
gives_way(GiProbe *probe, bool first_batch)
{
	int64 followed = probe->scan->followed;
	Bitmapset *positions;
	int64 budget;

	if ((probe->cursor == NULL && followed == 0) ||
		probe->nread + followed < GI_SHARD_BATCH ||
		(probe->wanted == 0 && !first_batch))
		return false;

	budget = gi_pointer_budget(probe->scan->table) - followed;
	if ((probe->wanted > 0 || probe->cursor == NULL) &&
		Max(probe->nread, probe->wanted) <= budget)
		return false;
	if (!survey(probe, budget, probe->wanted > 0, &positions) &&
		probe->wanted == 0)
		return false;
	ask_each(probe->scan, positions, "too many entries");
	return true;
}

static int
count_rows(const GiProbe *probe)
{
	int nrows = 0;

	for (int i = 0; i < probe->npointers; i++)
		nrows += probe->batch[i].row != NULL;
	return nrows;
}

/*
 * Has a shard that was read lost its trust meanwhile?  If none has, their rows
 * are as of the entries, for which the verdicts on all others still hold.
 */
static bool
has_lost_trust(const GiScan *scan)
{
	int position = -1;

	while ((position = bms_next_member(scan->asked, position)) >= 0)
		if (!bms_is_member(position, scan->direct) &&
			!gi_route_holds(scan->route, position))
			return gi_route_recheck(scan->route);
	return false;
}

/*
 * An index server shows each slice of a long key list at another moment.  Then
 * only a verdict after the last of them counts, and no row goes out before it.
 */
static bool
has_several_moments(const GiScan *scan)
{
	return scan->search->nslices > 0 && gi_store_commits_apart(scan->index);
}

/*
 * A bounded scan depends on no key after the last that it reads.  Has a
 * partition lost its trust over those of this batch?
 */
static bool
reaches_doubt(GiProbe *probe, bool may_be_last)
{
	return gi_route_reach(probe->scan->route,
						  may_be_last && probe->cursor != NULL ?
							  probe->batch[probe->npointers - 1].entry :
							  NULL);
}

/* Fetch rows, and hold them back, until they are known to be right */
static Outcome
collect(GiProbe *probe)
{
	GiScan *scan = probe->scan;
	int64 nrows = probe->nskipped;
	Bitmapset *positions;

	for (bool first = true;; first = false)
	{
		bool own_connection;

		gi_probe_read_batch(probe);
		if (gives_way(probe, first))
			return TOO_MANY;
		if (reaches_doubt(probe, true))
			return START_OVER;
		if (probe->keyless != NULL &&
			ask_keyless(probe, gi_probe_batch_partitions(probe)))
			return START_OVER;

		/*
		 * Only a batch that is likely to be the last can do without a snapshot
		 */
		own_connection = first && bms_is_empty(scan->direct) &&
						 (probe->cursor == NULL ||
						  (probe->bounded && scan->plan.decisive &&
						   nrows + probe->npointers >= probe->wanted)) &&
						 gi_fast_read_allowed(scan);
		scan->may_use_own_connection = false;

		positions = fetch_batch(probe, &own_connection);
		if (!bms_is_empty(positions))
		{
			ask_each(scan, positions, "entry out of date");
			return START_OVER;
		}

		nrows += count_rows(probe);
		if (probe->cursor == NULL ||
			(probe->wanted > 0 && nrows >= probe->wanted))
			break;
		if (own_connection)
			return START_OVER;
		hold_batch(probe);
	}

	if (probe->cursor != NULL && !probe->bounded)
	{
		survey(probe, gi_pointer_budget(scan->table), true, &positions);
		positions = bms_del_members(positions, scan->direct);
		if (ask_keyless(probe, positions))
			return START_OVER;
		gi_shards_pin(scan, positions);
	}
	if (has_several_moments(scan) ? gi_route_recheck(scan->route) :
									has_lost_trust(scan))
		return START_OVER;
	return COLLECTED;
}

/* Pass over the entries of the offset, unless other rows may come between */
static void
skip_offset(GiProbe *probe)
{
	GiScan *scan = probe->scan;

	if (!scan->plan.may_skip || probe->secured || !bms_is_empty(scan->direct))
		return;
	while (probe->nskipped < scan->offset &&
		   gi_probe_next_entry(probe) != NULL)
	{
		gi_cover_vet(scan, probe->member->partition);
		probe->nskipped++;
	}
}

static Outcome
attempt(GiProbe *probe)
{
	GiScan *scan = probe->scan;
	bool has_shards = scan->table->nforeign > 0;

	probe->cursor = gi_walk_begin(scan->search, scan->plan.backward,
								  scan->route->snapshot, probe->wanted);
	if (probe->cursor == NULL)
	{
		gi_route_abandon(scan->route);
		return START_OVER;
	}
	if (gi_store_commits_apart(scan->index) && gi_route_recheck(scan->route))
		return START_OVER;

	skip_offset(probe);
	if (probe->wanted > 0)
		probe->batch_size =
			(int) Max(Min(probe->wanted - probe->nskipped, GI_SHARD_BATCH), 1);
	else
		probe->batch_size = has_shards ? GI_SHARD_BATCH : GI_LOCAL_BATCH;
	if (has_shards && !probe->covering)
		return collect(probe);
	if (!has_shards || !probe->bounded)
		return COLLECTED;

	gi_probe_read_batch(probe);
	return reaches_doubt(probe,
						 probe->nskipped + probe->npointers >= probe->wanted) ?
			   START_OVER :
			   COLLECTED;
}

/*
 * In REPEATABLE READ, a row is kept as it was read only by its shard's
 * snapshot.  Without one, an update of it could overwrite another's.
 */
static bool
needs_snapshots(const GiScan *scan)
{
	return IsolationUsesXactSnapshot() && scan->table->nforeign > 0 &&
		   scan->route->lag < 0;
}

static GiProbe *
create_probe(GiScan *scan)
{
	const GiScanPlan *plan = &scan->plan;
	GiProbe *probe = palloc0(sizeof(GiProbe));

	probe->scan = scan;
	probe->secured =
		(plan->covering || plan->entry_quals != NIL || scan->offset > 0) &&
		gi_route_is_secured(scan->index);
	probe->covering = plan->covering && !probe->secured &&
					  !has_several_moments(scan) && !needs_snapshots(scan);

	/*
	 * A plan that was to fetch no rows has not asked if it may return early,
	 * and none has reckoned with a standby's entries, which are behind.
	 */
	probe->bounded = scan->count >= 0;
	if (probe->bounded)
		probe->wanted = Max(scan->offset + scan->count, 1);
	else if (plan->limit == GI_LIMIT_LIKELY && !has_several_moments(scan) &&
			 (plan->sort_exprs == NIL || probe->covering ||
			  (!plan->covering && !scan->route->on_standby)))
		probe->wanted = plan->likely_rows;
	return probe;
}

static void
check_privileges(GiProbe *probe)
{
	GiScan *scan = probe->scan;
	const GiIndex *index = scan->index;
	Bitmapset *attnums = bms_copy(scan->attnums);

	for (int i = index->row_key; i < index->ncolumns; i++)
		attnums = bms_add_member(attnums, index->columns[i].attnum);
	probe->keyless = gi_route_denied(index, scan->roleid, attnums);
	if (probe->keyless != NULL)
		probe->denied = gi_route_denied(index, scan->roleid, scan->attnums);
}

GiProbe *
gi_probe_begin(GiScan *scan)
{
	GiProbe *probe = create_probe(scan);

	check_privileges(probe);

	for (;;)
	{
		Outcome outcome;

		if (scan->route->ndistrusted > 0 && bms_is_empty(scan->direct) &&
			gi_found_all(probe))
		{
			scan->route->is_moot = true;
			return probe;
		}

		ask_each(scan, probe->denied, GI_DENIED);
		gi_scan_ask_distrusted(scan);
		if (bms_num_members(scan->direct) + bms_num_members(scan->pruned) ==
			scan->table->npartitions)
			return probe;

		outcome = attempt(probe);
		if (outcome == COLLECTED)
			return probe;
		gi_probe_reset(probe);

		if (outcome == TOO_MANY)
		{
			/* An index server may have shown the survey newer entries */
			gi_route_reach(scan->route, NULL);
			gi_route_recheck(scan->route);
			gi_scan_ask_distrusted(scan);
			return probe;
		}
	}
}

bool
gi_probe_skip(GiProbe *probe)
{
	if (probe->nskipped == 0)
		return false;
	probe->nskipped--;
	return true;
}

static bool
next_covered(GiProbe *probe, TupleTableSlot *slot)
{
	GiIndex *index = probe->scan->index;
	GiEntry *entry = probe->next < probe->npointers ?
						 probe->batch[probe->next++].entry :
						 gi_probe_next_entry(probe);
	const GiPartition *partition;

	if (entry == NULL)
		return false;
	partition = gi_member_get(index, entry->member)->partition;
	gi_cover_vet(probe->scan, partition);
	gi_cover_fill(index, entry, slot);
	slot->tts_tableOid = partition->relid;
	ExecStoreVirtualTuple(slot);
	return true;
}

static bool
next_fetched(GiProbe *probe, TupleTableSlot *slot)
{
	for (;;)
	{
		bool own_connection = false;

		while (probe->next < probe->npointers)
		{
			HeapTuple row = probe->batch[probe->next++].row;

			if (row == NULL)
				continue;
			store_row(row, slot);
			return true;
		}
		if (probe->cursor == NULL)
			return false;

		Assert(probe->scan->route->keys.last == NULL);

		/*
		 * It is too late to start over; see may_return_early() in
		 * plan/read_paths.c
		 */
		gi_probe_read_batch(probe);
		if (!bms_is_empty(fetch_batch(probe, &own_connection)))
			ereport(
				ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg(
					 "could not serialize access due to a changed key in global index \"%s\"",
					 probe->scan->index->name),
				 errdetail(
					 "A row no longer agrees with its entry, and the scan has returned rows already."),
				 errhint(
					 "Retry the transaction. If it fails again, check the index with global_index.verify().")));
	}
}

bool
gi_probe_next(GiProbe *probe, TupleTableSlot *slot)
{
	ExecClearTuple(slot);
	if (probe->covering)
		return next_covered(probe, slot);
	if (probe->held != NULL && gi_buffer_get(probe->held, true, slot))
		return true;
	gi_probe_drop_held(probe);
	return next_fetched(probe, slot);
}

void
gi_probe_end(GiProbe *probe)
{
	if (probe->scan->plan.kind == GI_SCAN_BATCHED)
		probe->scan->followed += probe->nread;
	gi_probe_reset(probe);
}
