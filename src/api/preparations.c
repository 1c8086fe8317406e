/*
 * preparations.c
 *	  prepare_partition(), abandon_preparation() and the view "preparations".
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "api/api.h"
#include "catalog/preparation.h"
#include "ddl/ddl.h"
#include "trust/trust.h"

GI_FUNCTION_INFO(gi_sql_prepare_partition);
GI_FUNCTION_INFO(gi_sql_abandon_preparation);
GI_FUNCTION_INFO(gi_sql_list_preparations);

enum
{
	PREPARED_NAME = GI_VIEW_PREFIX,
	PREPARED_RELID,
	PREPARED_SERVER,
	PREPARED_STATE,
	PREPARED_BACKLOG,
	PREPARED_OVERLAPS,
	PREPARED_ERROR,
	PREPARED_COLUMNS
};

/* A procedure cannot be STRICT */
static Oid
relation_argument(FunctionCallInfo fcinfo, int n)
{
	if (PG_ARGISNULL(n))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("a table must not be null")));
	return PG_GETARG_OID(n);
}

Datum
gi_sql_prepare_partition(PG_FUNCTION_ARGS)
{
	gi_prepare_partition(relation_argument(fcinfo, 0),
						 relation_argument(fcinfo, 1));
	PG_RETURN_VOID();
}

Datum
gi_sql_abandon_preparation(PG_FUNCTION_ARGS)
{
	gi_abandon_preparation(relation_argument(fcinfo, 0));
	PG_RETURN_VOID();
}

/* The names of the partitions whose shared keys are too many to be listed */
static Datum
overlaps(const GiMember *member)
{
	ArrayBuildState *names =
		initArrayResult(TEXTOID, CurrentMemoryContext, false);
	int32 last = 0;
	ListCell *cell;

	foreach (cell, gi_collisions_of(member))
	{
		const GiCollision *collision = lfirst(cell);
		const GiMember *other = gi_member_get(member->index, collision->other);

		if (collision->key != NULL || other == NULL || other->id == last)
			continue;
		accumArrayResult(names, CStringGetTextDatum(other->partition->name),
						 false, TEXTOID, CurrentMemoryContext);
		last = other->id;
	}
	return makeArrayResult(names, CurrentMemoryContext);
}

static void
put_member(ReturnSetInfo *result, const GiMember *member)
{
	const GiPartition *partition = member->partition;
	Datum values[PREPARED_COLUMNS] = {0};
	bool isnull[PREPARED_COLUMNS] = {false};
	GiStatus status;

	gi_trust_status(member, NULL, &status);
	gi_api_view_prefix(member->index, values);
	values[PREPARED_NAME] = CStringGetTextDatum(partition->name);
	values[PREPARED_RELID] = ObjectIdGetDatum(partition->relid);
	values[PREPARED_SERVER] =
		gi_api_server_name(partition, &isnull[PREPARED_SERVER]);
	values[PREPARED_STATE] = CStringGetTextDatum(
		gi_preparation_is_lost(partition) ? "lost" : status.state);
	values[PREPARED_BACKLOG] = Int64GetDatum(status.backlog);
	values[PREPARED_OVERLAPS] = overlaps(member);
	isnull[PREPARED_ERROR] = status.last_error == NULL;
	if (status.last_error != NULL)
		values[PREPARED_ERROR] = CStringGetTextDatum(status.last_error);
	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

/* Those who may read the table need not be able to read what is prepared */
Datum
gi_sql_list_preparations(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, gi_api_visible_indexes())
	{
		const GiIndex *index = lfirst(cell);

		if (!gi_api_may_monitor(index->table->relid))
			continue;
		for (int i = index->table->npartitions; i < index->table->nkept; i++)
			put_member((ReturnSetInfo *) fcinfo->resultinfo,
					   &index->members[i]);
	}
	return (Datum) 0;
}
