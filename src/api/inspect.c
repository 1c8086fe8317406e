/*
 * inspect.c
 *	  locate(), verify() and reconcile(): the functions that show entries.
 *
 * Converting values can run the functions of a type, so these act as the
 * table's owner, whoever calls them.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "api/api.h"
#include "catalog/owner.h"
#include "reconcile/reconcile.h"
#include "write/write.h"

GI_FUNCTION_INFO(gi_sql_locate);
GI_FUNCTION_INFO(gi_sql_verify);
GI_FUNCTION_INFO(gi_sql_reconcile);

enum
{
	ARG_INDEX,
	ARG_PARTITION,
	ARG_FROM,
	ARG_TO
};

enum
{
	FAULT_PROBLEM,
	FAULT_PARTITION,
	FAULT_ROW_KEY,
	FAULT_EXPECTED,
	FAULT_ACTUAL,
	FAULT_REPAIRED, /* verify() leaves it out */
	FAULT_COLUMNS
};

static const char *const problem_names[] = {
	[GI_MISSING] = "missing",	  [GI_ORPHAN] = "orphan",
	[GI_STALE] = "stale",		  [GI_MISROUTED] = "misrouted",
	[GI_DUPLICATE] = "duplicate",
};

/* These functions are not strict, so that a null never looks like "no rows". */
static GiIndex *
index_argument(FunctionCallInfo fcinfo)
{
	if (PG_ARGISNULL(ARG_INDEX))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("index must not be null")));
	return gi_api_open_owned(PG_GETARG_OID(ARG_INDEX));
}

static Datum
row_key_of(const GiIndex *index, const GiEntry *entry)
{
	int first = index->row_key;

	Assert(entry != NULL);
	return gi_values_to_jsonb(index->columns + first, entry->values + first,
							  entry->isnull + first, index->ncolumns - first);
}

static void
put_location(ReturnSetInfo *result, const GiMember *member,
			 const GiEntry *entry)
{
	bool isnull[6] = {false};
	Datum values[6] = {
		Int32GetDatum(entry->index_partition),
		CStringGetTextDatum(member->partition->name),
		gi_api_server_name(member->partition, &isnull[2]),
		row_key_of(member->index, entry),
		Int64GetDatum(entry->version),
		Int64GetDatum(member->epoch),
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

Datum
gi_sql_locate(PG_FUNCTION_ARGS)
{
	GiIndex *index = index_argument(fcinfo);
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index location", ALLOCSET_DEFAULT_SIZES);
	Datum *key;
	bool *isnull;
	int n;
	GiSavedRole saved;
	GiCursor *cursor;
	GiEntry *entry;

	InitMaterializedSRF(fcinfo, 0);
	gi_become_owner(index->table, &saved);
	n = gi_api_key_arguments(fcinfo, 1, index, &key, &isnull);
	cursor = gi_cursor_open_quietly(
		index, list_make1(gi_key_range(index, key, isnull, n)),
		GetActiveSnapshot());
	while ((entry = gi_cursor_next(cursor)) != NULL)
	{
		const GiMember *member = gi_member_get(index, entry->member);
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		if (member != NULL)
			put_location((ReturnSetInfo *) fcinfo->resultinfo, member, entry);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	gi_cursor_close(cursor);
	gi_resign(&saved);
	MemoryContextDelete(scratch);
	return (Datum) 0;
}

/* The entry of a misrouted row has the right values, so show where it is. */
static Datum
place_of(GiIndex *index, const GiEntry *entry, int index_partition)
{
	StringInfoData json;

	initStringInfo(&json);
	appendStringInfo(
		&json, "{\"index_partition\": %d, \"partition\": ", index_partition);
	escape_json(&json, gi_member_get(index, entry->member)->partition->name);
	appendStringInfoChar(&json, '}');
	return DirectFunctionCall1(jsonb_in, CStringGetDatum(json.data));
}

static void
put_fault(const GiFault *fault, void *arg)
{
	ReturnSetInfo *result = arg;
	GiIndex *index = fault->member->index;
	const GiEntry *expected = fault->expected;
	const GiEntry *actual = fault->actual;
	Datum values[FAULT_COLUMNS] = {0};
	bool isnull[FAULT_COLUMNS] = {
		[FAULT_EXPECTED] = expected == NULL, [FAULT_ACTUAL] = actual == NULL};

	values[FAULT_PROBLEM] = CStringGetTextDatum(problem_names[fault->problem]);
	values[FAULT_PARTITION] =
		CStringGetTextDatum(fault->member->partition->name);
	values[FAULT_ROW_KEY] =
		row_key_of(index, expected != NULL ? expected : actual);
	values[FAULT_REPAIRED] = BoolGetDatum(fault->repaired);
	if (expected != NULL)
		values[FAULT_EXPECTED] =
			fault->problem == GI_MISROUTED ?
				place_of(index, expected,
						 gi_entry_partition(index, expected)) :
				gi_values_to_jsonb(index->columns, expected->values,
								   expected->isnull, index->row_key);
	if (actual != NULL)
		values[FAULT_ACTUAL] =
			fault->problem == GI_MISROUTED ?
				place_of(index, actual, actual->index_partition) :
				gi_values_to_jsonb(index->columns, actual->values,
								   actual->isnull, index->row_key);
	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

static GiPartition *
partition_argument(FunctionCallInfo fcinfo, GiIndex *index)
{
	Oid relid = PG_GETARG_OID(ARG_PARTITION);
	GiPartition *partition;

	if (PG_ARGISNULL(ARG_PARTITION))
		return NULL;
	partition = gi_partition_get(index->table, relid);
	if (partition == NULL || !gi_is_attached(partition))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("\"%s\" is not a leaf partition of table \"%s\"",
						DatumGetCString(DirectFunctionCall1(
							regclassout, ObjectIdGetDatum(relid))),
						get_rel_name(index->table->relid))));
	return partition;
}

/* One end of a range of row keys; returns how many columns it has */
static int
bound_argument(FunctionCallInfo fcinfo, int number, const char *name,
			   const GiIndex *index, Datum **values)
{
	bool *isnull;
	int n;

	if (PG_ARGISNULL(number))
		return 0;
	n = gi_values_from_jsonb(
		name, PG_GETARG_JSONB_P(number), index->columns + index->row_key,
		index->ncolumns - index->row_key, values, &isnull);
	if (memchr(isnull, true, n) != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			 errmsg("%s must not contain nulls", name),
			 errhint(
				 "Leave out the trailing columns to give a prefix of the row key.")));
	return n;
}

static Datum
compare(FunctionCallInfo fcinfo, bool repair)
{
	GiIndex *index = index_argument(fcinfo);
	GiVerifyRequest request = {.index = index,
							   .repair = repair,
							   .report = put_fault,
							   .arg = fcinfo->resultinfo};
	GiSavedRole saved;

	InitMaterializedSRF(fcinfo, 0);
	request.only = partition_argument(fcinfo, index);
	gi_write_flush(index->table);
	gi_become_owner(index->table, &saved);
	request.range.nfrom = bound_argument(fcinfo, ARG_FROM, "from_row", index,
										 &request.range.from);
	request.range.nto =
		bound_argument(fcinfo, ARG_TO, "to_row", index, &request.range.to);
	gi_verify(&request);
	gi_resign(&saved);
	return (Datum) 0;
}

Datum
gi_sql_verify(PG_FUNCTION_ARGS)
{
	return compare(fcinfo, false);
}

Datum
gi_sql_reconcile(PG_FUNCTION_ARGS)
{
	PreventCommandIfReadOnly("reconcile()");
	return compare(fcinfo, true);
}
