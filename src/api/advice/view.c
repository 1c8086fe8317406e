/*
 * view.c
 *	  The SQL functions of the view "advice".
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "api/advice/internal.h"
#include "remote/remote.h"
#include "trust/trust.h"

GI_FUNCTION_INFO(gi_sql_list_advice);
GI_FUNCTION_INFO(gi_sql_reset_advice);

enum
{
	ADVICE_SCHEMA,
	ADVICE_TABLE,
	ADVICE_INDEX,
	ADVICE_PARTITION,
	ADVICE_SERVER,
	ADVICE_COLUMNS,
	ADVICE_CALLS,
	ADVICE_TIME,
	ADVICE_STATEMENT,
	ADVICE_DETAIL,
	ADVICE_NCOLUMNS
};

static const struct
{
	const char *name;
	void (*advise)(ReturnSetInfo *result);
} kinds[] = {
	{"missing_index", gi_advise_missing_indexes},
	{"unused_index", gi_advise_unused_indexes},
	{"missing_btree", gi_advise_missing_btrees},
	{"hot_key", gi_advise_hot_keys},
};

void
gi_advise(ReturnSetInfo *result, const GiAdvice *advice)
{
	const GiPartition *partition = advice->partition;
	const char *texts[ADVICE_NCOLUMNS] = {
		[ADVICE_SCHEMA] = get_namespace_name(get_rel_namespace(advice->relid)),
		[ADVICE_TABLE] = get_rel_name(advice->relid),
		[ADVICE_INDEX] = advice->index ? advice->index->name : NULL,
		[ADVICE_PARTITION] = partition ? partition->name : NULL,
		[ADVICE_COLUMNS] = advice->columns,
		[ADVICE_STATEMENT] = advice->statement,
		[ADVICE_DETAIL] = advice->detail};
	Interval time = {.time = advice->microseconds};
	Datum values[ADVICE_NCOLUMNS];
	bool isnull[ADVICE_NCOLUMNS];

	for (int i = 0; i < ADVICE_NCOLUMNS; i++)
	{
		isnull[i] = texts[i] == NULL;
		values[i] = isnull[i] ? (Datum) 0 : CStringGetTextDatum(texts[i]);
	}
	if (partition != NULL)
		values[ADVICE_SERVER] =
			gi_api_server_name(partition, &isnull[ADVICE_SERVER]);
	values[ADVICE_CALLS] = Int64GetDatum(advice->calls);
	isnull[ADVICE_CALLS] = advice->calls == 0;
	values[ADVICE_TIME] = IntervalPGetDatum(&time);
	isnull[ADVICE_TIME] = advice->microseconds == 0;
	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

List *
gi_monitored_indexes(void)
{
	List *indexes = gi_api_visible_indexes();
	ListCell *cell;

	foreach (cell, indexes)
	{
		const GiIndex *index = lfirst(cell);

		if (!index->valid || !gi_api_may_monitor(index->table->relid))
			indexes = foreach_delete_current(indexes, cell);
	}
	return indexes;
}

/* The statements have to mean the same in any session */
Datum
gi_sql_list_advice(PG_FUNCTION_ARGS)
{
	const char *kind = text_to_cstring(PG_GETARG_TEXT_PP(0));
	GiSavedRole saved;
	int level;

	InitMaterializedSRF(fcinfo, 0);
	gi_become(GetUserId(), &saved);
	level = gi_formats_pin();
	for (int i = 0; i < lengthof(kinds); i++)
		if (strcmp(kinds[i].name, kind) == 0)
			kinds[i].advise((ReturnSetInfo *) fcinfo->resultinfo);
	gi_formats_unpin(level);
	gi_unbecome(&saved);
	return (Datum) 0;
}

/* A table that has been dropped is anybody's to forget */
static bool
is_to_reset(Oid relid, Oid only)
{
	if (OidIsValid(only))
		return relid == only;
	return get_rel_relkind(relid) == '\0' ||
		   gi_owns_relation(relid, GetUserId());
}

static void
forget(GiTallyKind kind, Oid only)
{
	List *relids = NIL;
	ListCell *cell;

	foreach (cell, gi_tallies(kind))
		relids =
			list_append_unique_oid(relids, ((GiTally *) lfirst(cell))->relid);
	foreach (cell, relids)
		if (is_to_reset(lfirst_oid(cell), only))
			gi_tallies_forget(kind, lfirst_oid(cell));
}

Datum
gi_sql_reset_advice(PG_FUNCTION_ARGS)
{
	Oid only = PG_ARGISNULL(0) ? InvalidOid : PG_GETARG_OID(0);
	ListCell *cell;

	if (!PG_ARGISNULL(0) &&
		(get_rel_relkind(only) != RELKIND_PARTITIONED_TABLE ||
		 get_rel_relispartition(only)))
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("%s is not the top of a partition tree",
							   DatumGetCString(DirectFunctionCall1(
								   regclassout, ObjectIdGetDatum(only))))));
	if (OidIsValid(only) && !gi_owns_relation(only, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(only));

	forget(GI_TALLY_FAN_OUTS, only);
	forget(GI_TALLY_OLD_READS, only);
	foreach (cell, gi_monitored_indexes())
	{
		const GiIndex *index = lfirst(cell);
		GiTally reads = {index->table->relid, index->oid,
						 gi_counter_value(index, GI_COUNT_ROUTED_READS)};

		if (is_to_reset(reads.relid, only))
			gi_tally_add(GI_TALLY_OLD_READS, &reads);
	}
	PG_RETURN_VOID();
}
