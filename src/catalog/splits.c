/*
 * splits.c
 *	  The text of the option "splits", which lists the keys that are spread.
 *
 * It is a two-dimensional array of text with a row for each key: the number of
 * ways, then the values of the hashed columns, as in '{{4,Ford,Focus}}'.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "catalog/options.h"

/* What input and output functions depend on, apart from search_path */
static const char *const formats[][2] = {
	{"datestyle", "ISO, YMD"}, {"intervalstyle", "postgres"},
	{"timezone", "UTC"},	   {"extra_float_digits", "3"},
	{"bytea_output", "hex"},   {"lc_monetary", "C"},
	{"array_nulls", "on"},
};

/* Reading a value can run a domain's constraints, so it is done as the owner */
static void
pin_formats(const GiIndex *index, GiSavedRole *saved)
{
	gi_become(index->table->owner, saved);
	for (size_t i = 0; i < lengthof(formats); i++)
		set_config_option(formats[i][0], formats[i][1], PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

char *
gi_splits_format(const GiIndex *index, List *splits)
{
	int dimensions[] = {list_length(splits), index->nhashed + 1};
	int lower_bounds[] = {1, 1};
	Size size = (Size) dimensions[0] * dimensions[1];
	Datum *fields = palloc0(size * sizeof(Datum));
	bool *isnull = palloc0(size * sizeof(bool));
	int n = 0;
	GiSavedRole saved;
	ListCell *cell;
	ArrayType *array;

	if (splits == NIL)
		return NULL;

	pin_formats(index, &saved);
	foreach (cell, splits)
	{
		GiSplit *split = lfirst(cell);

		fields[n++] = CStringGetTextDatum(psprintf("%d", split->ways));
		for (int i = 0; i < index->nhashed; i++, n++)
		{
			Oid output;
			bool is_varlena;

			getTypeOutputInfo(index->columns[i].type, &output, &is_varlena);
			isnull[n] = split->isnull[i];
			if (!isnull[n])
				fields[n] = CStringGetTextDatum(
					OidOutputFunctionCall(output, split->values[i]));
		}
	}
	gi_unbecome(&saved);

	array = construct_md_array(fields, isnull, 2, dimensions, lower_bounds,
							   TEXTOID, -1, false, TYPALIGN_INT);
	return OidOutputFunctionCall(F_ARRAY_OUT, PointerGetDatum(array));
}

static void
report_malformed(const GiIndex *index)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		 errmsg("invalid value for option \"splits\" of index \"%s\"",
				index->name),
		 errdetail(
			 "Each row must have a number from 1 to %d, then a value for each hashed column.",
			 GI_MAX_WAYS),
		 errhint("Use global_index.split_key() to split a key.")));
}

static GiSplit *
parse_split(const GiIndex *index, const Datum *fields, const bool *isnull)
{
	GiSplit *split = palloc(sizeof(GiSplit));

	if (isnull[0] ||
		!parse_int(TextDatumGetCString(fields[0]), &split->ways, 0, NULL) ||
		split->ways < 1 || split->ways > GI_MAX_WAYS)
		report_malformed(index);

	split->values = palloc0(index->nhashed * sizeof(Datum));
	split->isnull = palloc(index->nhashed * sizeof(bool));
	for (int i = 0; i < index->nhashed; i++)
	{
		Oid input;
		Oid parameter;

		getTypeInputInfo(index->columns[i].type, &input, &parameter);
		split->isnull[i] = isnull[i + 1];
		if (!split->isnull[i])
			split->values[i] = OidInputFunctionCall(
				input, TextDatumGetCString(fields[i + 1]), parameter, -1);
	}
	return split;
}

List *
gi_splits_parse(const GiIndex *index, const char *value)
{
	int width = index->nhashed + 1;
	List *splits = NIL;
	GiSavedRole saved;
	ArrayType *array;
	Datum *fields;
	bool *isnull;
	int nfields;

	if (value == NULL)
		return NIL;

	pin_formats(index, &saved);
	array = DatumGetArrayTypeP(
		OidInputFunctionCall(F_ARRAY_IN, pstrdup(value), TEXTOID, -1));
	if (ARR_NDIM(array) != 2 || ARR_DIMS(array)[1] != width)
		report_malformed(index);

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &fields,
					  &isnull, &nfields);
	for (int n = 0; n < nfields; n += width)
		splits = lappend(splits, parse_split(index, &fields[n], &isnull[n]));
	gi_unbecome(&saved);
	return splits;
}
