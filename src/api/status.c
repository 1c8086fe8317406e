/*
 * status.c
 *	  How current an index is: the views and watermarks.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "api/api.h"
#include "reconcile/reconcile.h"
#include "route/route.h"
#include "wake/wake.h"

GI_FUNCTION_INFO(gi_sql_list_indexes);
GI_FUNCTION_INFO(gi_sql_index_size);
GI_FUNCTION_INFO(gi_sql_list_watermarks);
GI_FUNCTION_INFO(gi_sql_watermark);

enum
{
	INDEX_MODE = GI_VIEW_PREFIX,
	INDEX_UNIQUE,
	INDEX_STATE,
	INDEX_COUNTERS,
	INDEX_COLUMNS = INDEX_COUNTERS + GI_NUM_COUNTERS
};

enum
{
	MEMBER_NAME = GI_VIEW_PREFIX,
	MEMBER_RELID,
	MEMBER_SERVER,
	MEMBER_STATE,
	MEMBER_WATERMARK,
	MEMBER_LAG,
	MEMBER_BACKLOG,
	MEMBER_EPOCH,
	MEMBER_ERROR,
	MEMBER_COLUMNS
};

/* A member's own state, unless what keeps it there is the whole index's */
static const char *
shown_state(const GiIndex *index, const char *state)
{
	if (strcmp(state, "passive") != 0 && !gi_store_is_available(index))
		return "unavailable";
	if (strcmp(state, "building") == 0 && gi_build_was_interrupted(index))
		return "invalid";
	return state;
}

/* The state of the partition that is furthest from ready */
static const char *
state_of(const GiIndex *index)
{
	static const char *const states[] = {"standby", "passive", "building",
										 "catching_up", "ready"};
	int worst = index->valid ? lengthof(states) - 1 : 2;

	for (int i = 0; i < index->table->npartitions; i++)
	{
		GiStatus status;

		gi_trust_status(&index->members[i], GetActiveSnapshot(), &status);
		for (int s = 0; s < worst; s++)
			if (strcmp(status.state, states[s]) == 0)
				worst = s;
	}
	return shown_state(index, states[worst]);
}

Datum
gi_sql_list_indexes(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, gi_api_visible_indexes())
	{
		const GiIndex *index = lfirst(cell);
		Datum values[INDEX_COLUMNS];
		bool isnull[INDEX_COLUMNS] = {false};

		gi_api_view_prefix(index, values);
		values[INDEX_MODE] =
			CStringGetTextDatum(index->async ? "async" : "sync");
		values[INDEX_UNIQUE] = BoolGetDatum(index->unique);
		values[INDEX_STATE] = CStringGetTextDatum(state_of(index));
		for (int i = 0; i < GI_NUM_COUNTERS; i++)
			values[INDEX_COUNTERS + i] =
				Int64GetDatum(gi_counter_value(index, (GiCounter) i));

		/* It would tell whether a row that is hidden has some key. */
		isnull[INDEX_COUNTERS + GI_COUNT_PARTITIONS_SKIPPED] =
			!gi_api_may_monitor(index->table->relid) &&
			!gi_route_may_be_shown(index->table);
		tuplestore_putvalues(result->setResult, result->setDesc, values,
							 isnull);
	}
	return (Datum) 0;
}

/* A function of its own, so that the view asks index servers only on demand */
Datum
gi_sql_index_size(PG_FUNCTION_ARGS)
{
	const GiIndex *index = gi_api_open_visible(PG_GETARG_OID(0));
	int64 total = 0;

	for (int i = 0; i < index->nindex_partitions; i++)
	{
		int64 size = gi_store_size(index, i);

		if (size < 0)
			PG_RETURN_NULL();
		total += size;
	}
	PG_RETURN_INT64(total);
}

static Datum
time_since(TimestampTz time)
{
	return DirectFunctionCall2(
		timestamp_mi, TimestampTzGetDatum(Max(GetCurrentTimestamp(), time)),
		TimestampTzGetDatum(time));
}

static void
put_member(ReturnSetInfo *result, const GiMember *member, bool show_error)
{
	const GiPartition *partition = member->partition;
	Datum values[MEMBER_COLUMNS] = {0};
	bool isnull[MEMBER_COLUMNS] = {false};
	GiStatus status;
	const char *error;

	gi_trust_status(member, GetActiveSnapshot(), &status);
	error = status.last_error == NULL && partition->is_foreign ?
				gi_worker_problem() :
				status.last_error;

	gi_api_view_prefix(member->index, values);
	values[MEMBER_NAME] = CStringGetTextDatum(partition->name);
	values[MEMBER_RELID] = ObjectIdGetDatum(partition->relid);
	values[MEMBER_SERVER] =
		gi_api_server_name(partition, &isnull[MEMBER_SERVER]);
	values[MEMBER_STATE] =
		CStringGetTextDatum(shown_state(member->index, status.state));
	values[MEMBER_WATERMARK] = TimestampTzGetDatum(status.watermark);
	if (status.watermark == DT_NOBEGIN)
		isnull[MEMBER_WATERMARK] = isnull[MEMBER_LAG] = true;
	else
		values[MEMBER_LAG] = time_since(status.watermark);
	values[MEMBER_BACKLOG] = Int64GetDatum(status.backlog);
	values[MEMBER_EPOCH] = Int64GetDatum(member->epoch);
	if (error != NULL && show_error)
		values[MEMBER_ERROR] = CStringGetTextDatum(error);
	else
		isnull[MEMBER_ERROR] = true;
	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

Datum
gi_sql_list_watermarks(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, gi_api_visible_indexes())
	{
		const GiIndex *index = lfirst(cell);
		bool show_error = gi_api_may_monitor(index->table->relid);

		for (int i = 0; i < index->table->npartitions; i++)
			put_member((ReturnSetInfo *) fcinfo->resultinfo,
					   &index->members[i], show_error);
	}
	return (Datum) 0;
}

Datum
gi_sql_watermark(PG_FUNCTION_ARGS)
{
	const GiIndex *index = gi_api_open_visible(PG_GETARG_OID(0));
	TimestampTz oldest = gi_clock();

	for (int i = 0; i < index->table->npartitions; i++)
	{
		GiStatus status;

		gi_trust_status(&index->members[i], GetActiveSnapshot(), &status);
		oldest = Min(oldest, status.watermark);
	}
	if (oldest == DT_NOBEGIN)
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(oldest);
}
