/*
 * troubles.c
 *	  The views' figures on what is amiss: duplicates and fallbacks.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"

#include "api/api.h"
#include "reconcile/reconcile.h"
#include "trust/fallbacks.h"

GI_FUNCTION_INFO(gi_sql_count_duplicates);
GI_FUNCTION_INFO(gi_sql_list_fallbacks);

enum
{
	FALLBACK_PARTITION = GI_VIEW_PREFIX,
	FALLBACK_RELID,
	FALLBACK_SERVER,
	FALLBACK_REASON,
	FALLBACK_COUNT,
	FALLBACK_COLUMNS
};

typedef struct Count
{
	GiIndex *index;
	int64 nkeys;
} Count;

static void
count_duplicates(void *arg)
{
	Count *count = arg;

	count->nkeys = gi_count_duplicates(count->index);
}

/* An index server that is down must not hide the rest of the view */
Datum
gi_sql_count_duplicates(PG_FUNCTION_ARGS)
{
	Count count = {gi_api_open_visible(PG_GETARG_OID(0))};

	if (!gi_store_commits_apart(count.index))
		count_duplicates(&count);
	else if (gi_attempt(count_duplicates, &count) != NULL)
		PG_RETURN_NULL();
	PG_RETURN_INT64(count.nkeys);
}

static void
put_fallbacks(ReturnSetInfo *result, const GiIndex *index,
			  const GiFallbacks *fallbacks)
{
	const GiPartition *partition =
		gi_partition_get(index->table, fallbacks->partition);
	Datum values[FALLBACK_COLUMNS] = {0};
	bool isnull[FALLBACK_COLUMNS] = {false};

	if (partition == NULL)
		return;
	gi_api_view_prefix(index, values);
	values[FALLBACK_PARTITION] = CStringGetTextDatum(partition->name);
	values[FALLBACK_RELID] = ObjectIdGetDatum(partition->relid);
	values[FALLBACK_SERVER] =
		gi_api_server_name(partition, &isnull[FALLBACK_SERVER]);
	values[FALLBACK_REASON] =
		CStringGetTextDatum(gi_distrust_name(fallbacks->reason));
	values[FALLBACK_COUNT] = Int64GetDatum(fallbacks->count);
	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

Datum
gi_sql_list_fallbacks(PG_FUNCTION_ARGS)
{
	List *all = gi_fallbacks();
	ListCell *index;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (index, gi_api_visible_indexes())
		foreach (cell, all)
			if (((GiFallbacks *) lfirst(cell))->indexoid ==
				((GiIndex *) lfirst(index))->oid)
				put_fallbacks((ReturnSetInfo *) fcinfo->resultinfo,
							  lfirst(index), lfirst(cell));
	return (Datum) 0;
}
