/*
 * found.c
 *	  A row that is found proves itself.
 *
 * If a row has a unique key, no other partition needs to be asked for it.  The
 * entry that led to the row is then a mere hint, and may be of any age.
 * Only a key that is not found depends on trust.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"

#include "exec/probe.h"

typedef struct GiKeyHunt
{
	GiEntry **keys; /* sorted */
	int nkeys;
	bool *is_found;
	int nfound;
	bool is_plain; /* telling a row's key runs no expression */
	ExprState *predicate;
} GiKeyHunt;

/* Where clocks go forward, a moment equals two local times, or two dates */
static bool
is_one_value(const GiCondition *equality, const GiColumn *column)
{
	return equality != NULL && (equality->type != TIMESTAMPTZOID ||
								column->opcintype == TIMESTAMPTZOID);
}

/* Does the scan want nothing but whole keys, which no two rows can have? */
static bool
wants_only_keys(const GiScan *scan)
{
	ListCell *cell;

	/* The arms of an OR share out the rows by verdicts that all can renew. */
	if (scan->route->is_abandoned || scan->search->nslices > 0 ||
		scan->plan.kind == GI_SCAN_ARM)
		return false;

	foreach (cell, scan->search->ranges)
		for (int i = 0; i < scan->index->nkeys; i++)
			if (!is_one_value(gi_range_equality(lfirst(cell), i),
							  &scan->index->columns[i]))
				return false;
	return gi_route_is_unique(scan->route);
}

static int
compare_keys(const void *a, const void *b, void *index)
{
	return gi_compare_keys(index, *(GiEntry *const *) a,
						   *(GiEntry *const *) b);
}

static GiEntry **
sorted_keys(GiIndex *index, const GiPointer *pointers, int n)
{
	GiEntry **keys = palloc(n * sizeof(GiEntry *));

	for (int i = 0; i < n; i++)
		keys[i] = pointers[i].entry;
	qsort_arg(keys, n, sizeof(GiEntry *), compare_keys, index);
	return keys;
}

/* Each range is one key, so as many different keys are all of them */
static bool
names_each_key(const GiScan *scan, const GiPointer *pointers, int n)
{
	GiEntry **keys;

	if (n != list_length(scan->search->ranges))
		return false;

	keys = sorted_keys(scan->index, pointers, n);
	for (int i = 1; i < n; i++)
		if (gi_compare_keys(scan->index, keys[i - 1], keys[i]) == 0)
			return false;
	return true;
}

/*
 * A row that fails the scan's other conditions still holds its key.  But it
 * may be one that row security hides, and no expression may be shown that.
 */
void
gi_found_row(GiScan *scan, TupleTableSlot *row, bool qualifies)
{
	GiKeyHunt *hunt = scan->hunt;
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];
	GiEntry *key = &(GiEntry){.values = values, .isnull = isnull};
	GiEntry **place;

	scan->rows_context->ecxt_scantuple = row;
	if (!(qualifies || hunt->is_plain) ||
		!ExecQualAndReset(hunt->predicate, scan->rows_context))
		return;

	for (int i = 0; i < scan->index->nkeys; i++)
		values[i] = gi_scan_key(scan, row, i, &isnull[i]);
	place = bsearch_arg(&key, hunt->keys, hunt->nkeys, sizeof(GiEntry *),
						compare_keys, scan->index);
	if (place != NULL && !hunt->is_found[place - hunt->keys])
	{
		hunt->is_found[place - hunt->keys] = true;
		hunt->nfound++;
	}
}

/* Fill in the pointers' rows, and return whether those have all the keys */
static bool
fetch_keys(GiScan *scan, GiPointer *pointers, int n)
{
	GiIndex *index = scan->index;
	GiKeyHunt hunt = {.keys = sorted_keys(index, pointers, n),
					  .nkeys = n,
					  .is_plain = index->predicate == NIL};
	bool own_connection;
	Bitmapset *outdated;

	hunt.is_found = palloc0(n * sizeof(bool));
	hunt.predicate = ExecInitQual(copyObject(index->predicate), NULL);
	for (int i = 0; i < index->nkeys; i++)
		hunt.is_plain &= index->columns[i].attnum != 0;

	own_connection = gi_fast_read_allowed(scan);
	scan->may_use_own_connection = false;
	scan->hunt = &hunt;
	outdated = gi_fetch_rows(scan, pointers, n, &own_connection);
	scan->hunt = NULL;
	return hunt.nfound == n && bms_is_empty(outdated);
}

/* Of a distrusted shard, the grants may merely be unknown */
static bool
is_denied(const GiProbe *probe)
{
	for (int i = -1; (i = bms_next_member(probe->denied, i)) >= 0;)
		if (probe->scan->route->distrust[i] == GI_TRUSTED)
			return true;
	return false;
}

/* May the batch's entries speak for their rows?  Call it after reading them. */
static bool
is_trusted(const GiProbe *probe, const Bitmapset *positions)
{
	GiRoute *route = probe->scan->route;

	gi_route_reach(route, NULL);
	gi_route_recheck(route);
	for (int i = -1; (i = bms_next_member(positions, i)) >= 0;)
		if (route->distrust[i] != GI_TRUSTED)
			return false;
	return true;
}

static void
filter_batch(GiProbe *probe)
{
	int n = 0;

	for (int i = 0; i < probe->npointers; i++)
		if (gi_cover_passes(probe->scan, probe->batch[i].entry))
			probe->batch[n++] = probe->batch[i];
	probe->npointers = n;
}

/* The batch has an entry for each key.  Is each one's row there? */
static bool
confirms_batch(GiProbe *probe)
{
	Bitmapset *positions = gi_probe_batch_partitions(probe);
	MemoryContext caller;
	bool found;

	if (probe->covering && is_trusted(probe, positions))
	{
		Assert(!bms_overlap(positions, probe->denied));
		filter_batch(probe);
		return true;
	}
	if (bms_overlap(positions, probe->keyless))
		return false;

	caller = MemoryContextSwitchTo(probe->batch_context);
	found = fetch_keys(probe->scan, probe->batch, probe->npointers);
	MemoryContextSwitchTo(caller);
	probe->covering &= !found;
	return found;
}

bool
gi_found_all(GiProbe *probe)
{
	GiScan *scan = probe->scan;

	if (!wants_only_keys(scan) || is_denied(probe))
		return false;

	probe->cursor = gi_walk_begin(scan->search, scan->plan.backward,
								  scan->route->snapshot, 0);
	if (probe->cursor == NULL)
	{
		gi_route_abandon(scan->route);
		return false;
	}
	probe->hinted = true;
	probe->batch_size = list_length(scan->search->ranges) + 1;
	gi_probe_read_batch(probe);
	probe->hinted = false;

	if (names_each_key(scan, probe->batch, probe->npointers) &&
		confirms_batch(probe))
		return true;
	gi_probe_reset(probe);
	return false;
}
