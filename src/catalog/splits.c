/*
 * splits.c
 *	  Storing the keys that are spread over several index partitions.
 *
 * They are in the table "split", and the option "has_splits" says that there
 * are some.  Version 1.0 kept them in the option "splits", so that is where
 * they are in its dumps, and until the extension is updated.
 *
 * Their text is a two-dimensional array of text with a row for each key: the
 * number of ways, then the values of the hashed columns, as in
 * '{{4,Ford,Focus}}'.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "catalog/options.h"
#include "catalog/private.h"
#include "catalog/splits.h"

enum
{
	SPLIT_RELATION,
	SPLIT_NAME,
	SPLIT_KEYS
};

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

/* Move to the row of a relation and a name */
static bool
find_row(GiRows *rows, Oid relid, const char *name, LOCKMODE lockmode)
{
	gi_rows_begin(rows, GI_REL_SPLIT, relid, lockmode);
	while (gi_rows_next(rows))
	{
		if (strcmp(TextDatumGetCString(rows->values[SPLIT_NAME]), name) == 0)
			return true;
	}
	return false;
}

static char *
get_keys(Oid relid, const char *name)
{
	GiRows rows;
	char *keys = find_row(&rows, relid, name, AccessShareLock) ?
					 TextDatumGetCString(rows.values[SPLIT_KEYS]) :
					 NULL;

	gi_rows_end(&rows);
	return keys;
}

/* NULL removes them.  The caller's lock on the relation keeps others out. */
static void
set_keys(Oid relid, const char *name, const char *keys)
{
	GiRows rows;

	if (find_row(&rows, relid, name, RowExclusiveLock))
		gi_rows_delete(&rows);
	if (keys != NULL)
	{
		rows.values[SPLIT_RELATION] = ObjectIdGetDatum(relid);
		rows.values[SPLIT_NAME] = CStringGetTextDatum(name);
		rows.values[SPLIT_KEYS] = CStringGetTextDatum(keys);
		memset(rows.isnull, false, sizeof(rows.isnull));
		gi_rows_insert(&rows);
	}
	gi_rows_end(&rows);
}

char *
gi_splits_text(Oid indexoid)
{
	GiOptions *options = gi_options_of(indexoid);

	if (options == NULL)
		return NULL;
	if (!options->has_splits)
		return options->splits;

	/* An update is visible a moment before we are told of it */
	if (!gi_catalog_has(GI_VERSION_1_1))
		(void) gi_relations_invalidate(InvalidOid);
	return get_keys(indexoid, "");
}

/* gi_placement_visible() relies on this writing the index's row of pg_class */
static void
store_text(Oid indexoid, const char *keys)
{
	if (!gi_catalog_has(GI_VERSION_1_1))
	{
		gi_store_option(indexoid, "splits", keys);
		return;
	}
	gi_store_option(indexoid, "has_splits", keys != NULL ? "true" : NULL);
	set_keys(indexoid, "", keys);
}

void
gi_splits_store(const GiIndex *index, List *splits)
{
	store_text(index->oid, gi_splits_format(index, splits));
}

void
gi_splits_keep_for(Oid relid, const char *name, const char *keys)
{
	set_keys(relid, name, keys);
}

/*
 * Give an index that is about to be built the splits that its options speak of
 */
void
gi_splits_adopt(Oid indexoid, Oid relid)
{
	GiOptions *options = gi_options_of(indexoid);
	char *name = get_rel_name(indexoid);
	char *keys = options->splits;

	if (!gi_catalog_has(GI_VERSION_1_1))
	{
		if (options->has_splits)
			gi_catalog_require(GI_VERSION_1_1, "use option \"has_splits\"");
		return;
	}

	if (keys != NULL)
		gi_store_option(indexoid, "splits", NULL);
	else if (!options->has_splits || get_keys(indexoid, "") != NULL)
		return;
	else if ((keys = get_keys(relid, name)) != NULL)
		set_keys(relid, name, NULL);
	else
		ereport(
			WARNING,
			(errmsg("global index \"%s\" is created without its split keys",
					name),
			 errdetail(
				 "They are not part of its definition. A dump that its table's owner made has them among the data."),
			 errhint(
				 "Unless that data is still to be restored, split the keys again with global_index.split_key().")));
	store_text(indexoid, keys);
}

/* The system caches may be older than the row that names the relation */
static bool
is_dropped(Oid relid, Snapshot snapshot)
{
	return gi_system_tuple(RelationRelationId, ClassOidIndexId,
						   Anum_pg_class_oid, relid, snapshot) == NULL;
}

/* Forget the splits of indexes and tables that have been dropped */
void
gi_splits_forget(void)
{
	GiRows rows;

	if (!gi_catalog_has(GI_VERSION_1_1))
		return;

	gi_rows_begin(&rows, GI_REL_SPLIT, InvalidOid, RowExclusiveLock);
	while (gi_rows_next(&rows))
	{
		if (is_dropped(DatumGetObjectId(rows.values[SPLIT_RELATION]),
					   rows.scan->snapshot))
			gi_rows_delete(&rows);
	}
	gi_rows_end(&rows);
}
