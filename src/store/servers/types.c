/*
 * types.c
 *	  Choosing the column types on an index server.
 *
 * The server has to order keys exactly as the coordinator does, or a range
 * would miss entries.  Collations are copied to it, and whatever else could
 * make it differ is refused.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"

#include "store/servers/servers.h"

static const char *const collation_sql =
#include "store/servers/collation.sql.inc"
	;

static const char *const labels_sql =
	"SELECT array_agg(enumlabel ORDER BY enumsortorder), NULL FROM pg_enum WHERE enumtypid = $1::regtype";

/* The two fields that a query about a collation or a type returns */
typedef struct Answer
{
	char *definition;
	char *version;
} Answer;

static Answer
ask_here(const GiIndex *index, const char *sql, Oid object)
{
	MemoryContext caller = CurrentMemoryContext;
	Datum argument = ObjectIdGetDatum(object);
	Oid type = OIDOID;
	GiSavedRole saved;
	Answer answer;

	gi_become(index->table->owner, &saved);
	SPI_connect();
	if (SPI_execute_with_args(sql, 1, &type, &argument, NULL, false, 1) !=
			SPI_OK_SELECT ||
		SPI_processed != 1)
		elog(ERROR, "could not describe object %u", object);
	MemoryContextSwitchTo(caller);
	answer.definition =
		SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1);
	answer.version =
		SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 2);
	SPI_finish();
	gi_unbecome(&saved);
	return answer;
}

static Answer
ask_there(const GiIndex *index, int server, const char *sql,
		  const char *object)
{
	PGresult *result = gi_server_query(index, server, GI_USE_NONE, sql,
									   list_make1(pstrdup(object)));
	Answer answer = {"", ""};

	if (PQntuples(result) == 1)
		answer = (Answer){pstrdup(PQgetvalue(result, 0, 0)),
						  pstrdup(PQgetvalue(result, 0, 1))};
	gi_clear(result);
	return answer;
}

static char *
name_there(const GiIndex *index, int server, const char *sql, const char *name)
{
	return ask_there(index, server, psprintf("SELECT %s($1)::oid, NULL", sql),
					 name)
		.definition;
}

static void
refuse(const GiIndex *index, int server, const char *detail, const char *hint)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		 errmsg("server \"%s\" cannot hold the entries of global index \"%s\"",
				gi_server_name(index, server), index->name),
		 errdetail_internal("%s", detail), errhint("%s", hint)));
}

static void
check_server(const GiIndex *index, int server)
{
	Answer encoding = ask_there(
		index, server, "SELECT current_setting($1), NULL", "server_encoding");

	if (strcmp(encoding.definition, GetDatabaseEncodingName()) != 0)
		refuse(
			index, server,
			psprintf("Its database does not have encoding %s.",
					 GetDatabaseEncodingName()),
			"Give the index server a database with the coordinator's encoding.");
}

/* Might comparing values of the type use the database's default collation? */
static bool
hides_text(Oid type)
{
	return type == JSONBOID ||
		   (type >= FirstNormalObjectId && !type_is_enum(type));
}

static void
check_type(const GiIndex *index, int server, const GiColumn *column)
{
	Oid type = type_is_array(column->type) ?
				   getBaseType(get_element_type(column->type)) :
				   column->type;
	char *name = gi_type_sql(type);

	if (column->opcintype == OIDOID && type != OIDOID)
		refuse(index, server,
			   psprintf(
				   "Values of type %s are ordered differently on each server.",
				   name),
			   "Index the value cast to oid.");
	if (name_there(index, server, "to_regtype", name)[0] == '\0')
		refuse(index, server, psprintf("It has no type %s.", name),
			   "Create the type there as it is on the coordinator.");

	if (type_is_enum(type))
	{
		const char *labels = ask_here(index, labels_sql, type).definition;

		if (strcmp(labels != NULL ? labels : "",
				   ask_there(index, server, labels_sql, name).definition) != 0)
			refuse(index, server,
				   psprintf("Its type %s has other labels, or another order.",
							name),
				   "Create the type there as it is on the coordinator.");
	}
	if (hides_text(type))
	{
		Answer here = ask_here(index, collation_sql, DEFAULT_COLLATION_OID);
		Answer there = ask_there(index, server, collation_sql,
								 CppAsString2(DEFAULT_COLLATION_OID));

		if (strcmp(here.definition, there.definition) != 0 ||
			strcmp(here.version, there.version) != 0)
			refuse(
				index, server,
				psprintf(
					"The order of type %s can depend on the database's locale, which differs.",
					name),
				"Give the index server a database with the coordinator's locale.");
	}
}

/* Returns the name of a collation there that is like the column's */
static const char *
copy_collation(const GiIndex *index, int server, int column)
{
	char *name =
		psprintf("%s_%d", gi_object_name(index, "order", server), column);
	Answer here;
	Answer there;

	if (gi_collation_is_c(index->columns[column].collation))
		return "\"C\"";

	here = ask_here(index, collation_sql, index->columns[column].collation);
	gi_server_script(
		index, server,
		psprintf(
			"DROP COLLATION IF EXISTS %s CASCADE; CREATE COLLATION %s (%s)",
			name, name, here.definition));
	there = ask_there(index, server, collation_sql,
					  name_there(index, server, "to_regcollation", name));
	if (strcmp(here.version, there.version) != 0)
		refuse(
			index, server,
			psprintf("Collation \"%s\" has version %s here, and %s there.",
					 get_collation_name(index->columns[column].collation),
					 here.version, there.version),
			"Use the same locale library on both servers, or COLLATE \"C\".");
	return name;
}

/* An included column is only stored, and text can hold a value of any type */
static Oid
storage_type(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case UUIDOID:
		case BYTEAOID:
			return type;
		default:
			return TEXTOID;
	}
}

/* For each column, what follows its name in CREATE TABLE */
char **
gi_server_column_types(const GiIndex *index, int server)
{
	char **types = palloc(index->ncolumns * sizeof(char *));

	check_server(index, server);
	for (int i = 0; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];

		if (i >= index->nkeys && i < index->row_key)
		{
			types[i] = gi_type_sql(storage_type(column->type));
			continue;
		}
		check_type(index, server, column);
		types[i] = gi_type_sql(column->type);
		if (OidIsValid(column->collation))
			types[i] = psprintf("%s COLLATE %s", types[i],
								copy_collation(index, server, i));
	}
	return types;
}
