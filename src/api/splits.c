/*
 * splits.c
 *	  Splitting a key, and carrying split keys through a dump.
 *
 * The keys are values of the table, so they are dumped among the data, and not
 * with the index's definition, which every role can read.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/varlena.h"

#include "api/api.h"
#include "catalog/owner.h"
#include "catalog/splits.h"
#include "store/store.h"

GI_FUNCTION_INFO(gi_sql_split_key);
GI_FUNCTION_INFO(gi_sql_list_splits);
GI_FUNCTION_INFO(gi_restore_splits);

/* The columns of list_splits() and of dumped_splits */
enum
{
	DUMPED_TABLE,
	DUMPED_INDEX,
	DUMPED_KEYS,
	DUMPED_NCOLUMNS
};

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
	GiSavedRole saved;

	PreventCommandIfReadOnly("split_key()");
	gi_catalog_require(GI_VERSION_1_1, "split a key");
	if (PG_ARGISNULL(0) || PG_ARGISNULL(1) || PG_ARGISNULL(2))
		ereport(ERROR,
				(errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				 errmsg("the arguments of split_key() must not be null"),
				 errhint("A null key is written as '[null]'.")));

	index = gi_api_open_owned(PG_GETARG_OID(0));
	split.ways = PG_GETARG_INT32(2);
	check_ways(index, split.ways);
	gi_become_owner(index->table, &saved);
	if (gi_values_from_jsonb("key", PG_GETARG_JSONB_P(1), index->columns,
							 index->nhashed, &split.values,
							 &split.isnull) < index->nhashed)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg(
				 "key must have a value for each of the %d hashed columns of global index \"%s\"",
				 index->nhashed, index->name)));

	gi_splits_store(index, gi_store_split(index, &split));
	gi_resign(&saved);
	PG_RETURN_VOID();
}

Datum
gi_sql_list_splits(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	bool reads_all = has_bypassrls_privilege(GetUserId()) &&
					 has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_DATA);
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, gi_index_rows(InvalidOid))
	{
		const GiIndexRow *row = lfirst(cell);
		char *keys = gi_splits_text(row->indexoid);
		char *index = get_rel_name(row->indexoid);
		char *table = get_rel_name(row->relid);
		Datum values[DUMPED_NCOLUMNS];
		bool isnull[DUMPED_NCOLUMNS] = {0};

		if (keys == NULL || index == NULL || table == NULL ||
			!(reads_all || gi_owns_relation(row->relid, GetUserId())))
			continue;
		values[DUMPED_TABLE] = CStringGetTextDatum(quote_qualified_identifier(
			get_namespace_name(get_rel_namespace(row->relid)), table));
		values[DUMPED_INDEX] = CStringGetTextDatum(index);
		values[DUMPED_KEYS] = CStringGetTextDatum(keys);
		tuplestore_putvalues(result->setResult, result->setDesc, values,
							 isnull);
	}
	return (Datum) 0;
}

static char *
dumped_value(const TriggerData *data, int column)
{
	char *value = SPI_getvalue(
		data->tg_trigtuple, RelationGetDescr(data->tg_relation), column + 1);

	if (value == NULL)
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("a row of \"%s\" must not have nulls",
							   RelationGetRelationName(data->tg_relation))));
	return value;
}

static void
check_owner(const RangeVar *name, Oid relid, Oid old_relid, void *arg)
{
	if (OidIsValid(relid) && !gi_owns_relation(relid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, name->relname);
}

static void
split_keys(GiIndex *index, const char *keys)
{
	GiSavedRole saved;
	ListCell *cell;

	gi_become_owner(index->table, &saved);
	foreach (cell, gi_splits_parse(index, keys))
		gi_splits_store(index, gi_store_split(index, lfirst(cell)));
	gi_resign(&saved);
}

/*
 * Data is restored before indexes as a rule, but a parallel restore takes them
 * in any order.  The lock on the table keeps us apart from CREATE INDEX.
 */
Datum
gi_restore_splits(PG_FUNCTION_ARGS)
{
	const TriggerData *data = (TriggerData *) fcinfo->context;
	Oid relid;
	char *name;
	char *keys;
	GiIndex *index;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(data->tg_event))
		elog(ERROR, "restore_splits() must be called as a row trigger");
	name = dumped_value(data, DUMPED_INDEX);
	keys = dumped_value(data, DUMPED_KEYS);
	relid = RangeVarGetRelidExtended(
		makeRangeVarFromNameList(textToQualifiedNameList(
			cstring_to_text(dumped_value(data, DUMPED_TABLE)))),
		ShareUpdateExclusiveLock, RVR_MISSING_OK, check_owner, NULL);

	/* The table may have been left out of the dump */
	if (!OidIsValid(relid))
		return PointerGetDatum(NULL);

	index =
		gi_index_get(get_relname_relid(name, get_rel_namespace(relid)), true);
	if (index == NULL || index->table->relid != relid)
		gi_splits_keep_for(relid, name, keys);
	else
		split_keys(index, keys);
	return PointerGetDatum(NULL);
}
