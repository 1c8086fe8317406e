/*
 * options.c
 *	  Declaring, checking, parsing and storing the options of a global index.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/pg_class.h"
#include "lib/stringinfo.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "catalog/label.h"
#include "catalog/mask.h"
#include "catalog/options.h"
#include "catalog/private.h"

/* What build_reloptions() fills in; a string is an offset into the structure */
typedef struct RawOptions
{
	int32 vl_len_;
	int mode;
	int max_staleness;
	int on_stale;
	int max_backlog;
	int row_key;
	int index_partitions;
	int hash_columns;
	int servers;
	int direct_writes;
	int reconcile_every;
	bool unique;
	bool nulls_not_distinct;
	bool has_splits;
	int splits;
} RawOptions;

#define OPTION(field, kind)                                                   \
	{                                                                         \
		.optname = #field, .opttype = RELOPT_TYPE_##kind,                     \
		.offset = offsetof(RawOptions, field)                                 \
	}

/* Those that ALTER INDEX may change come first */
#define NUM_ALTERABLE 6

static const relopt_parse_elt layout[] = {
	OPTION(mode, ENUM),			  OPTION(max_staleness, STRING),
	OPTION(on_stale, ENUM),		  OPTION(max_backlog, INT),
	OPTION(direct_writes, ENUM),  OPTION(reconcile_every, STRING),
	OPTION(row_key, STRING),	  OPTION(index_partitions, INT),
	OPTION(hash_columns, STRING), OPTION(servers, STRING),
	OPTION(unique, BOOL),		  OPTION(nulls_not_distinct, BOOL),
	OPTION(has_splits, BOOL),	  OPTION(splits, STRING),
};

static relopt_enum_elt_def modes[] = {
	{"sync", false}, {"async", true}, {NULL}};
static relopt_enum_elt_def direct_writes[] = {
	{"accept", false}, {"refuse", true}, {NULL}};
static relopt_enum_elt_def stale_actions[] = {
	{"fallback", GI_ON_STALE_FALLBACK},
	{"wait", GI_ON_STALE_WAIT},
	{"stale", GI_ON_STALE_STALE},
	{"error", GI_ON_STALE_ERROR},
	{NULL},
};

/* The value of direct_writes if it is absent */
#define NOT_GIVEN (-1)

#define MAX_INDEX_PARTITIONS 1024

/* The longest reconcile_every, in milliseconds; a timestamp can take it */
#define MAX_PERIOD (INT64CONST(36500) * SECS_PER_DAY * 1000)

static relopt_kind kind;

void
gi_options_init(void)
{
	const LOCKMODE lock = ShareUpdateExclusiveLock;

	kind = add_reloption_kind();
	add_enum_reloption(kind, "mode", "When the index is maintained", modes,
					   false, "Valid values are \"sync\" and \"async\".",
					   lock);
	add_string_reloption(kind, "max_staleness", "How old an answer may be",
						 "5s", NULL, lock);
	add_enum_reloption(
		kind, "on_stale",
		"What to do about a partition that is further behind", stale_actions,
		GI_ON_STALE_FALLBACK,
		"Valid values are \"fallback\", \"wait\", \"stale\" and \"error\".",
		lock);
	add_int_reloption(kind, "max_backlog",
					  "Unapplied changes beyond which writers are slowed",
					  1000000, 1, INT_MAX, lock);
	add_enum_reloption(
		kind, "direct_writes",
		"Whether shards take writes that bypass the coordinator",
		direct_writes, NOT_GIVEN,
		"Valid values are \"accept\" and \"refuse\".", lock);
	add_string_reloption(kind, "reconcile_every",
						 "How often to reconcile in the background", "off",
						 NULL, lock);
	add_string_reloption(kind, "row_key",
						 "Columns that identify a row within its partition",
						 NULL, NULL, lock);
	add_int_reloption(kind, "index_partitions", "Number of index partitions",
					  0, 1, MAX_INDEX_PARTITIONS, lock);
	add_string_reloption(kind, "hash_columns",
						 "Key columns that choose the index partition", NULL,
						 NULL, lock);
	add_string_reloption(kind, "servers",
						 "Foreign servers that hold the index partitions",
						 NULL, NULL, lock);
	add_bool_reloption(kind, "unique", "Whether two rows may not share a key",
					   false, lock);
	add_bool_reloption(kind, "nulls_not_distinct",
					   "Whether nulls count as equal in a unique key", false,
					   lock);
	add_bool_reloption(kind, "has_splits", "Whether any key is split", false,
					   lock);
	add_string_reloption(kind, "splits",
						 "Keys that are spread over several index partitions",
						 NULL, NULL, lock);
}

bool
gi_option_is_alterable(const char *name)
{
	for (size_t i = 0; i < lengthof(layout); i++)
		if (strcmp(name, layout[i].optname) == 0)
			return i < NUM_ALTERABLE;

	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("unrecognized parameter \"%s\"", name)));
}

static void
report_invalid(const char *option, const char *value, const char *detail,
			   const char *example)
{
	ereport(ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid value for option \"%s\": \"%s\"", option, value),
			 errdetail_internal("%s", detail),
			 example ? errhint("Write it as in %s.", example) : 0));
}

static List *
parse_names(const char *option, const char *value)
{
	List *names;
	ListCell *cell;

	if (value == NULL)
		return NIL;
	if (!SplitIdentifierString(pstrdup(value), ',', &names) || names == NIL)
		report_invalid(
			option, value,
			"The value must be a list of names, separated by commas.",
			"'name, \"Other Name\"'");

	foreach (cell, names)
		for (int i = 0; i < foreach_current_index(cell); i++)
			if (strcmp(list_nth(names, i), lfirst(cell)) == 0)
				report_invalid(option, value,
							   psprintf("The name \"%s\" appears twice.",
										(char *) lfirst(cell)),
							   NULL);
	return names;
}

char *
gi_names_format(List *names)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach (cell, names)
		appendStringInfo(&text, "%s%s", text.len > 0 ? ", " : "",
						 quote_identifier(lfirst(cell)));
	return text.data;
}

/* Reads '5s' or '5 seconds' as the type interval does, but raises no error */
static bool
decode_microseconds(const char *value, double *microseconds)
{
	char buffer[MAXDATELEN + MAXDATEFIELDS];
	char *fields[MAXDATEFIELDS];
	int types[MAXDATEFIELDS];
	int nfields;
	int type;
	struct pg_itm_in time = {0};
	double days;

	if (ParseDateTime(value, buffer, sizeof(buffer), fields, types,
					  MAXDATEFIELDS, &nfields) != 0 ||
		DecodeInterval(fields, types, nfields, INTERVAL_FULL_RANGE, &type,
					   &time) != 0 ||
		type != DTK_DELTA)
		return false;

	days = time.tm_year * DAYS_PER_YEAR +
		   (double) time.tm_mon * DAYS_PER_MONTH + time.tm_mday;
	*microseconds = days * USECS_PER_DAY + (double) time.tm_usec;
	return true;
}

static int64
parse_milliseconds(const char *option, const char *value, int64 maximum)
{
	const char *example = "'500ms', '5s' or '1h'";
	double number;

	if (parse_real(value, &number, 0, NULL) && isnormal(number))
		report_invalid(option, value, "A time needs a unit.", example);
	if (!decode_microseconds(value, &number))
		report_invalid(option, value, "The value must be a length of time.",
					   example);

	number /= 1000;
	if (number != 0 && (number < 1 || number > (double) maximum))
		report_invalid(
			option, value,
			psprintf(
				"The time must be zero, or from 1 millisecond to %d days.",
				(int) (maximum / 1000 / SECS_PER_DAY)),
			NULL);
	return (int64) number;
}

static void
check_combination(const GiOptions *options)
{
	if (options->unique && options->async)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("a unique global index cannot be asynchronous"),
			 errdetail(
				 "A duplicate key can be refused only in the transaction that writes it."),
			 errhint("Use mode = 'sync'.")));

	if (options->primary && !options->refuse_direct_writes)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("a global primary key cannot accept direct writes"),
			 errdetail(
				 "They are not checked for duplicates, and PostgreSQL plans queries as if a primary key had none."),
			 errhint(
				 "Reset option \"direct_writes\", or use a UNIQUE constraint.")));

	if (options->index_partitions < list_length(options->servers))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg(
				 "option \"servers\" names more servers than there are index partitions"),
			 errhint(
				 "Raise index_partitions, or leave it out to get one for each server.")));
}

static RawOptions *
build_raw(Datum reloptions, bool validate)
{
	return build_reloptions(reloptions, validate, kind, sizeof(RawOptions),
							layout, lengthof(layout));
}

/*
 * The default of direct_writes.  In 1.0 it was to accept them, and the update
 * to 1.1 writes that into the options of each index that there is by then.
 */
static bool
refuses_by_default(bool async)
{
	return !async && gi_catalog_has(GI_VERSION_1_1);
}

/* Raises an error for anything that build_reloptions() cannot check */
static GiOptions *
convert(RawOptions *raw)
{
	GiOptions *options = palloc0(sizeof(GiOptions));
	const char *period = GET_STRING_RELOPTION(raw, reconcile_every);

	options->async = raw->mode;
	options->max_staleness = (int) parse_milliseconds(
		"max_staleness", GET_STRING_RELOPTION(raw, max_staleness), INT_MAX);
	options->on_stale = raw->on_stale;
	options->max_backlog = raw->max_backlog;
	options->direct_writes_given = raw->direct_writes != NOT_GIVEN;
	options->refuse_direct_writes = options->direct_writes_given ?
										raw->direct_writes :
										refuses_by_default(options->async);
	if (pg_strcasecmp(period, "off") != 0)
		options->reconcile_every =
			parse_milliseconds("reconcile_every", period, MAX_PERIOD);

	options->row_key =
		parse_names("row_key", GET_STRING_RELOPTION(raw, row_key));
	options->row_key_given = options->row_key != NIL;
	options->hash_columns =
		parse_names("hash_columns", GET_STRING_RELOPTION(raw, hash_columns));
	options->servers =
		parse_names("servers", GET_STRING_RELOPTION(raw, servers));
	options->index_partitions = raw->index_partitions > 0 ?
									raw->index_partitions :
									Max(list_length(options->servers), 1);
	options->unique = raw->unique;
	options->nulls_not_distinct = raw->nulls_not_distinct;
	options->has_splits = raw->has_splits;
	options->splits = GET_STRING_RELOPTION(raw, splits);

	check_combination(options);
	return options;
}

bytea *
gi_amoptions(Datum reloptions, bool validate)
{
	RawOptions *raw = build_raw(reloptions, validate);

	if (validate)
		convert(raw);
	return (bytea *) raw;
}

GiOptions *
gi_options_parse(List *definitions)
{
	return convert(build_raw(
		transformRelOptions((Datum) 0, definitions, NULL, NULL, false, false),
		true));
}

GiOptions *
gi_options_of(Oid indexoid)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(indexoid));
	HeapTuple index = gi_index_tuple(indexoid);
	Form_pg_index form;
	GiOptions *options;
	Datum reloptions;
	bool isnull;

	if (!HeapTupleIsValid(tuple) || !HeapTupleIsValid(index))
		return NULL;
	reloptions =
		SysCacheGetAttr(RELOID, tuple, Anum_pg_class_reloptions, &isnull);
	options = convert(build_raw(isnull ? (Datum) 0 : reloptions, false));

	form = (Form_pg_index) GETSTRUCT(index);
	options->unique |= form->indisunique;
	options->primary = form->indisprimary;
	options->nulls_not_distinct |= form->indnullsnotdistinct;
	if (!options->row_key_given)
		options->row_key = parse_names("row_key", gi_label_row_key(indexoid));
	return options;
}

void
gi_options_check(Oid indexoid)
{
	check_combination(gi_options_of(indexoid));
}

/* Core refuses to change the options of a partitioned index */
void
gi_change_options(Oid indexoid, List *definitions, bool reset)
{
	Relation catalog;
	HeapTuple tuple;
	Datum options;
	bool isnull;
	int column = Anum_pg_class_reloptions;

	LockRelationOid(indexoid, ShareUpdateExclusiveLock);
	catalog = table_open(RelationRelationId, RowExclusiveLock);
	tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(indexoid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", indexoid);

	options = heap_getattr(tuple, column, RelationGetDescr(catalog), &isnull);
	options = transformRelOptions(isnull ? (Datum) 0 : options, definitions,
								  NULL, NULL, false, reset);
	gi_amoptions(options, true);

	isnull = options == (Datum) 0;
	tuple = heap_modify_tuple_by_cols(tuple, RelationGetDescr(catalog), 1,
									  &column, &options, &isnull);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);

	CacheInvalidateRelcacheByRelid(IndexGetRelation(indexoid, false));
	CommandCounterIncrement();
	gi_options_check(indexoid);
}

void
gi_store_option(Oid indexoid, const char *name, const char *value)
{
	Node *argument =
		value != NULL ? (Node *) makeString(pstrdup(value)) : NULL;

	gi_change_options(indexoid,
					  list_make1(makeDefElem(pstrdup(name), argument, -1)),
					  value == NULL);
}
