/*
 * lookup.c
 *	  global_index.lookup(): the rows of a key.
 *
 * It runs an ordinary query as the caller, so privileges and row security need
 * no thought here, and it keeps the planner from choosing any other way.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "executor/spi.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "api/api.h"
#include "plan/plan.h"

#define FIRST_KEY_ARGUMENT 2

GI_FUNCTION_INFO(gi_sql_lookup);

static void
append_key_condition(StringInfo sql, const GiColumn *column, List *context,
					 int number, bool isnull)
{
	char *key = psprintf(
		"(%s)", deparse_expression(column->expr, context, false, false));

	if (isnull)
	{
		/* IS NULL would also hold for a composite with only null fields */
		appendStringInfo(sql, "%s IS NOT DISTINCT FROM NULL", key);
		return;
	}

	generate_operator_clause(
		sql, key, column->opcintype,
		get_opfamily_member(column->opfamily, column->opcintype,
							column->opcintype, BTEqualStrategyNumber),
		psprintf("$%d", number), column->opcintype);
	if (OidIsValid(column->collation))
		appendStringInfo(sql, " COLLATE %s",
						 generate_collation_name(column->collation));
}

static char *
build_query(const GiIndex *index, const bool *isnull, int nkeys)
{
	Oid relid = index->table->relid;
	List *context = deparse_context_for(get_rel_name(relid), relid);
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT * FROM %s WHERE ",
					 gi_qualified_name(relid));
	for (int i = 0; i < nkeys; i++)
	{
		appendStringInfoString(&sql, i > 0 ? " AND " : "");
		append_key_condition(&sql, &index->columns[i], context, i + 1,
							 isnull[i]);
	}
	foreach (cell, index->predicate)
		appendStringInfo(
			&sql, " AND (%s)",
			deparse_expression(lfirst(cell), context, false, false));
	return sql.data;
}

static void
run_query(const GiIndex *index, Datum *keys, const bool *isnull, int nkeys)
{
	char *sql = build_query(index, isnull, nkeys);
	Oid *types = palloc(nkeys * sizeof(Oid));
	char *nulls = palloc(nkeys);
	Oid outer;

	for (int i = 0; i < nkeys; i++)
	{
		types[i] = index->columns[i].type;
		nulls[i] = isnull[i] ? 'n' : ' ';
	}

	outer = gi_scan_force(index->oid);
	PG_TRY();
	{
		if (SPI_execute_with_args(sql, nkeys, types, keys, nulls, true, 0) !=
			SPI_OK_SELECT)
			elog(ERROR, "could not run query: %s", sql);
	}
	PG_FINALLY();
	{
		gi_scan_force(outer);
	}
	PG_END_TRY();
}

/* The table's row type has places for dropped columns, and the result has not */
static void
return_rows(const ReturnSetInfo *result)
{
	TupleDesc desc = result->setDesc;
	Datum *values = palloc0(desc->natts * sizeof(Datum));
	bool *isnull = palloc(desc->natts * sizeof(bool));

	for (uint64 row = 0; row < SPI_processed; row++)
	{
		int field = 0;

		for (int i = 0; i < desc->natts; i++)
		{
			isnull[i] = true;
			if (!TupleDescAttr(desc, i)->attisdropped)
				values[i] =
					SPI_getbinval(SPI_tuptable->vals[row],
								  SPI_tuptable->tupdesc, ++field, &isnull[i]);
		}
		tuplestore_putvalues(result->setResult, desc, values, isnull);
	}
}

Datum
gi_sql_lookup(PG_FUNCTION_ARGS)
{
	GiIndex *index;
	Oid row_type;
	Datum *keys;
	bool *isnull;
	int nkeys;

	if (PG_ARGISNULL(1))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("index must not be null")));
	index = gi_index_get(PG_GETARG_OID(1), false);

	row_type = get_rel_type_id(index->table->relid);
	if (get_fn_expr_argtype(fcinfo->flinfo, 0) != row_type)
		ereport(
			ERROR,
			(errcode(ERRCODE_DATATYPE_MISMATCH),
			 errmsg(
				 "first argument is not a row of the table of global index \"%s\"",
				 index->name),
			 errhint("Pass NULL::%s.", format_type_be(row_type))));
	nkeys = gi_api_key_arguments(fcinfo, FIRST_KEY_ARGUMENT, index, &keys,
								 &isnull);

	InitMaterializedSRF(fcinfo, 0);
	SPI_connect();
	run_query(index, keys, isnull, nkeys);
	return_rows((ReturnSetInfo *) fcinfo->resultinfo);
	SPI_finish();
	return (Datum) 0;
}
