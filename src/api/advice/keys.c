/*
 * keys.c
 *	  Advice on the keys that overload their index partition.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "api/advice/internal.h"
#include "catalog/owner.h"
#include "catalog/splits.h"
#include "store/store.h"

/* By how much of an even share a key may exceed its index partitions' */
#define TOLERANCE 0.2

/* A share of fewer entries, or of fewer reads and writes, means nothing */
#define MIN_LOAD 100

/* For each measure, fewer keys than there are index partitions can be hot */
#define MAX_HOT_KEYS(index) (2 * (index)->nindex_partitions)

typedef struct Search
{
	ReturnSetInfo *result;
	GiIndex *index;
} Search;

static int64
traffic_of(const GiIndex *index, int partition)
{
	GiTraffic traffic = gi_partition_traffic(index, partition);

	return traffic.reads + traffic.writes;
}

/* Finding the keys takes a pass over all entries, which this spares most */
static bool
is_uneven(const GiIndex *index, int64 (*load_of)(const GiIndex *, int))
{
	double sum = 0;
	double most = 0;

	for (int i = 0; i < index->nindex_partitions; i++)
	{
		double load = (double) load_of(index, i);

		sum += load;
		most = Max(most, load);
	}
	return most >= MIN_LOAD &&
		   most * index->nindex_partitions > sum * (1 + TOLERANCE / 2);
}

static double
share_of(const GiHotKey *key)
{
	return Max(key->nentries >= MIN_LOAD ? key->entry_share : 0,
			   key->traffic.reads + key->traffic.writes >= MIN_LOAD ?
				   key->traffic_share :
				   0);
}

/* An owner whom a policy binds may still call hot_keys(), but has to ask */
static bool
may_see_keys(const GiTable *table)
{
	return gi_owns_relation(table->relid, GetUserId()) &&
		   check_enable_rls(table->relid, InvalidOid, true) != RLS_ENABLED;
}

static char *
split_statement(const GiIndex *index, const GiEntry *entry, int ways)
{
	Jsonb *key = DatumGetJsonbP(gi_values_to_jsonb(
		index->columns, entry->values, entry->isnull, index->nhashed));

	return psprintf(
		"SELECT %s.split_key(%s, %s, %d)", GI_EXTENSION,
		quote_literal_cstr(gi_qualified_name(index->oid)),
		quote_literal_cstr(JsonbToCString(NULL, &key->root, VARSIZE(key))),
		ways);
}

static void
advise_index(void *arg)
{
	const Search *search = arg;
	GiIndex *index = search->index;
	int most = Min(index->nindex_partitions, GI_MAX_WAYS);
	bool show_keys = may_see_keys(index->table);
	GiSavedRole saved;
	ListCell *cell;

	if (!is_uneven(index, traffic_of) && !is_uneven(index, gi_store_size))
		return;

	gi_become_owner(index->table, &saved);
	foreach (cell,
			 gi_hot_keys(index, MAX_HOT_KEYS(index), GetActiveSnapshot()))
	{
		const GiHotKey *key = lfirst(cell);
		double needed =
			ceil(share_of(key) * index->nindex_partitions - TOLERANCE);
		int ways = (int) Min(needed, Min(most, key->nentries));
		GiAdvice advice = {.relid = index->table->relid,
						   .index = index,
						   .calls = key->traffic.reads + key->traffic.writes};

		if (ways <= key->ways)
			continue;
		advice.detail = psprintf(
			"A key has %.0f%% of the entries and %.0f%% of the traffic.%s",
			100 * key->entry_share, 100 * key->traffic_share,
			show_keys ? "" : " The table's owner finds it with hot_keys().");
		if (show_keys)
			advice.statement = split_statement(index, key->entry, ways);
		gi_advise(search->result, &advice);
	}
	gi_resign(&saved);
}

/* An index whose server is down gets no advice */
void
gi_advise_hot_keys(ReturnSetInfo *result)
{
	ListCell *cell;

	foreach (cell, gi_monitored_indexes())
	{
		Search search = {result, lfirst(cell)};
		const GiIndex *index = search.index;

		/* A unique index is spread by its whole key */
		if (index->nindex_partitions > 1 &&
			!(index->unique && index->nhashed == index->nkeys))
			(void) gi_attempt(advise_index, &search);
	}
}
