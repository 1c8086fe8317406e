/*
 * hot_keys.c
 *	  The SQL functions about index partitions, and the keys that load them.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "api/api.h"
#include "catalog/owner.h"
#include "store/store.h"

GI_FUNCTION_INFO(gi_sql_hot_keys);
GI_FUNCTION_INFO(gi_sql_list_index_partitions);
GI_FUNCTION_INFO(gi_sql_index_partition_size);

#define MAX_TOP 10000

enum
{
	PARTITION_NUMBER = GI_VIEW_PREFIX,
	PARTITION_SERVER,
	PARTITION_TABLE,
	PARTITION_READS,
	PARTITION_WRITES,
	PARTITION_NCOLUMNS
};

Datum
gi_sql_hot_keys(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	GiIndex *index = gi_api_open_owned(PG_GETARG_OID(0));
	int top = PG_GETARG_INT32(1);
	GiSavedRole saved;
	ListCell *cell;

	if (top < 0 || top > MAX_TOP)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("top must be between 0 and %d", MAX_TOP)));

	InitMaterializedSRF(fcinfo, 0);
	gi_become_owner(index->table, &saved);
	foreach (cell,
			 top > 0 ? gi_hot_keys(index, top, GetActiveSnapshot()) : NIL)
	{
		const GiHotKey *key = lfirst(cell);
		Datum values[] = {
			gi_values_to_jsonb(index->columns, key->entry->values,
							   key->entry->isnull, index->nhashed),
			Int64GetDatum(key->nentries), Int64GetDatum(key->traffic.reads),
			Int64GetDatum(key->traffic.writes), Int32GetDatum(key->ways)};
		bool isnull[lengthof(values)] = {0};

		tuplestore_putvalues(result->setResult, result->setDesc, values,
							 isnull);
	}
	gi_resign(&saved);
	return (Datum) 0;
}

static void
put_partition(ReturnSetInfo *result, const GiIndex *index, int partition)
{
	GiTraffic traffic = gi_partition_traffic(index, partition);
	Oid serverid = gi_store_server(index, partition);
	Datum values[PARTITION_NCOLUMNS] = {0};
	bool isnull[PARTITION_NCOLUMNS] = {0};

	gi_api_view_prefix(index, values);
	values[PARTITION_NUMBER] = Int32GetDatum(partition);
	isnull[PARTITION_SERVER] = !OidIsValid(serverid);
	if (OidIsValid(serverid))
		values[PARTITION_SERVER] =
			CStringGetTextDatum(GetForeignServer(serverid)->servername);
	values[PARTITION_TABLE] =
		CStringGetTextDatum(gi_store_table_name(index, partition));
	values[PARTITION_READS] = Int64GetDatum(traffic.reads);
	values[PARTITION_WRITES] = Int64GetDatum(traffic.writes);
	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

Datum
gi_sql_list_index_partitions(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, gi_api_visible_indexes())
	{
		const GiIndex *index = lfirst(cell);

		for (int i = 0; i < index->nindex_partitions; i++)
			put_partition((ReturnSetInfo *) fcinfo->resultinfo, index, i);
	}
	return (Datum) 0;
}

/* A function of its own, so that the view asks index servers only on demand */
Datum
gi_sql_index_partition_size(PG_FUNCTION_ARGS)
{
	const GiIndex *index = gi_api_open_visible(PG_GETARG_OID(0));
	int partition = PG_GETARG_INT32(1);
	int64 size = partition >= 0 && partition < index->nindex_partitions ?
					 gi_store_size(index, partition) :
					 -1;

	if (size < 0)
		PG_RETURN_NULL();
	PG_RETURN_INT64(size);
}
