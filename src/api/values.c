/*
 * values.c
 *	  Keys and row keys as SQL functions take and return them.
 *
 * JSON goes through PostgreSQL's own functions, so a row key is just what
 * jsonb_build_array() makes of the row's columns.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "api/api.h"

static Const *
constant(Oid type, Datum value, bool isnull)
{
	int16 typlen;
	bool typbyval;

	get_typlenbyval(type, &typlen, &typbyval);
	return makeConst(type, -1, InvalidOid, typlen, value, isnull, typbyval);
}

/* Call a function that needs to know the types of its arguments */
static Const *
call(Oid function, Oid type, List *arguments)
{
	FuncExpr *expr = makeFuncExpr(function, type, arguments, InvalidOid,
								  InvalidOid, COERCE_EXPLICIT_CALL);

	return castNode(Const, evaluate_expr((Expr *) expr, type, -1, InvalidOid));
}

Datum
gi_values_to_jsonb(const GiColumn *columns, const Datum *values,
				   const bool *isnull, int n)
{
	List *arguments = NIL;

	for (int i = 0; i < n; i++)
		arguments = lappend(arguments,
							constant(columns[i].type, values[i], isnull[i]));
	return call(F_JSONB_BUILD_ARRAY_ANY, JSONBOID, arguments)->constvalue;
}

/* Only the fields of a record can be read from JSON, so this makes up one. */
static Datum
from_json(Oid type, JsonbValue *json, bool *isnull)
{
	TupleDesc desc = CreateTemplateTupleDesc(1);
	Datum field = (Datum) 0;
	bool field_isnull = true;
	Const *blank;
	Const *object;
	Const *record;

	TupleDescInitEntry(desc, 1, "value", type, -1, 0);
	blank = constant(RECORDOID,
					 HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc),
													   &field, &field_isnull)),
					 false);
	object = call(
		F_JSONB_BUILD_OBJECT_ANY, JSONBOID,
		list_make2(constant(TEXTOID, CStringGetTextDatum("value"), false),
				   constant(JSONBOID, JsonbPGetDatum(JsonbValueToJsonb(json)),
							false)));
	record =
		call(F_JSONB_POPULATE_RECORD, RECORDOID, list_make2(blank, object));
	return GetAttributeByNum(DatumGetHeapTupleHeader(record->constvalue), 1,
							 isnull);
}

int
gi_values_from_jsonb(const char *argument, Jsonb *array,
					 const GiColumn *columns, int n, Datum **values,
					 bool **isnull)
{
	int count = (int) JB_ROOT_COUNT(array);

	if (!JB_ROOT_IS_ARRAY(array) || JB_ROOT_IS_SCALAR(array) || count < 1 ||
		count > n)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg_plural("%s must be a JSON array of %d value",
						   "%s must be a JSON array of 1 to %d values", n,
						   argument, n),
			 errhint(
				 "Give the values in column order, as in jsonb_build_array(1, 'a').")));

	*values = palloc(count * sizeof(Datum));
	*isnull = palloc(count * sizeof(bool));
	for (int i = 0; i < count; i++)
		(*values)[i] = from_json(
			columns[i].type, getIthJsonbValueFromContainer(&array->root, i),
			&(*isnull)[i]);
	return count;
}

/* A value of another type is read as a literal would be */
static Datum
convert(Datum value, Oid from, Oid to)
{
	Oid output;
	Oid input;
	Oid ioparam;
	bool is_varlena;

	if (getBaseType(from) == to)
		return value;
	getTypeOutputInfo(from, &output, &is_varlena);
	getTypeInputInfo(to, &input, &ioparam);
	return OidInputFunctionCall(input, OidOutputFunctionCall(output, value),
								ioparam, -1);
}

int
gi_api_key_arguments(FunctionCallInfo fcinfo, int first, const GiIndex *index,
					 Datum **values, bool **isnull)
{
	Oid *types;
	int n = extract_variadic_args(fcinfo, first, true, values, &types, isnull);

	if (n < 1 || n > index->nkeys)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("wrong number of key values for global index \"%s\"",
					index->name),
			 errdetail_plural(
				 "The index has %d key column.",
				 "The index has %d key columns, and the first must be given.",
				 index->nkeys, index->nkeys)));

	for (int i = 0; i < n; i++)
		if (!(*isnull)[i])
			(*values)[i] =
				convert((*values)[i], types[i], index->columns[i].type);
	return n;
}
