/*
 * hot_keys.c
 *	  The SQL functions about index partitions, and the keys that load them.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "api/api.h"
#include "catalog/options.h"
#include "ddl/ddl.h"
#include "entries/entries.h"

PG_FUNCTION_INFO_V1(gi_sql_hot_keys);
PG_FUNCTION_INFO_V1(gi_sql_split_key);
PG_FUNCTION_INFO_V1(gi_sql_list_index_partitions);
PG_FUNCTION_INFO_V1(gi_sql_index_partition_size);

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
	ListCell *cell;

	if (top < 0 || top > MAX_TOP)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("top must be between 0 and %d", MAX_TOP)));

	InitMaterializedSRF(fcinfo, 0);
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
	return (Datum) 0;
}

static void
check_ways(const GiIndex *index, int ways)
{
	if (ways < 1 || ways > GI_MAX_WAYS)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("ways must be between 1 and %d", GI_MAX_WAYS)));
	if (ways > index->nindex_partitions)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("cannot split a key of global index \"%s\" %d ways",
					index->name, ways),
			 errdetail_plural("The index has only %d index partition.",
							  "The index has only %d index partitions.",
							  index->nindex_partitions,
							  index->nindex_partitions),
			 errhint(
				 "Create the index with a higher value of option \"index_partitions\".")));
}

Datum
gi_sql_split_key(PG_FUNCTION_ARGS)
{
	GiIndex *index;
	GiSplit split;

	PreventCommandIfReadOnly("split_key()");
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2))
		ereport(ERROR,
				(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				 errmsg("the arguments of split_key() must not be null"),
				 errhint("A null key is written as '[null]'.")));

	index = gi_api_open_owned(PG_GETARG_OID(0));
	split.ways = PG_GETARG_INT32(2);
	check_ways(index, split.ways);
	if (gi_values_from_jsonb("key", PG_GETARG_JSONB_P(1), index->columns,
							 index->nhashed, &split.values,
							 &split.isnull) < index->nhashed)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg(
				 "key must have a value for each of the %d hashed columns of global index \"%s\"",
				 index->nhashed, index->name)));

	gi_ddl_store_option(
		index->oid, "splits",
		gi_splits_format(index, gi_store_split(index, &split)));
	PG_RETURN_VOID();
}

static void
put_partition(ReturnSetInfo *result, const GiIndex *index, int partition)
{
	GiTraffic traffic = gi_partition_traffic(index, partition);
	Datum values[PARTITION_NCOLUMNS] = {0};
	bool isnull[PARTITION_NCOLUMNS] = {0};

	gi_api_view_prefix(index, values);
	values[PARTITION_NUMBER] = Int32GetDatum(partition);
	isnull[PARTITION_SERVER] = index->servers == NIL;
	if (index->servers != NIL)
		values[PARTITION_SERVER] = CStringGetTextDatum(
			GetForeignServer(
				list_nth_oid(index->servers, gi_server_of(index, partition)))
				->servername);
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
