/*
 * row_key.c
 *	  Finding the row key of a table from its partitions' primary keys.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_index.h"
#include "foreign/foreign.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "ddl/private.h"
#include "remote/remote.h"

#define ROW_KEY_HINT                                                          \
	"Name the columns that identify a row within its partition, as in WITH (row_key = 'id')."

static const char primary_key_sql[] =
#include "ddl/primary_key.sql.inc"
	;

/* Like its twin for shards, this ignores a deferrable key */
static List *
local_primary_key(Relation relation)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(relation))
	{
		HeapTuple tuple =
			SearchSysCache1(INDEXRELID, ObjectIdGetDatum(lfirst_oid(cell)));
		Form_pg_index index;

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for index %u", lfirst_oid(cell));
		index = (Form_pg_index) GETSTRUCT(tuple);
		for (int i = 0; index->indisprimary && index->indimmediate &&
						i < index->indnkeyatts;
			 i++)
			names =
				lappend(names, get_attname(index->indrelid,
										   index->indkey.values[i], false));
		ReleaseSysCache(tuple);
	}
	return names;
}

static char *
local_name(Relation relation, const char *remote_name)
{
	TupleDesc desc = RelationGetDescr(relation);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (!column->attisdropped &&
			strcmp(
				gi_remote_column(RelationGetRelid(relation), column->attnum),
				remote_name) == 0)
			return pstrdup(NameStr(column->attname));
	}
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		 errmsg("could not find a row key for partition \"%s\"",
				RelationGetRelationName(relation)),
		 errdetail(
			 "The primary key on its shard has column \"%s\", which the foreign table lacks.",
			 remote_name),
		 errhint(ROW_KEY_HINT)));
}

static List *
remote_primary_key(Relation relation, Oid roleid)
{
	Oid relid = RelationGetRelid(relation);
	GiConn *conn =
		gi_connect(GetForeignTable(relid)->serverid, roleid, GI_CHANNEL_SHARD);
	const char *table = gi_remote_table(relid);
	PGresult *result = gi_query(conn, primary_key_sql, 1, &table);
	List *names = NIL;

	for (int row = 0; row < PQntuples(result); row++)
		names =
			lappend(names, local_name(relation, PQgetvalue(result, row, 0)));
	gi_clear(result);
	return names;
}

static List *
primary_key(Oid relid, Oid roleid)
{
	Relation relation = table_open(relid, AccessShareLock);
	List *names = relation->rd_rel->relkind == RELKIND_FOREIGN_TABLE ?
					  remote_primary_key(relation, roleid) :
					  local_primary_key(relation);

	if (names == NIL)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				 errmsg("could not find a row key for \"%s\"",
						RelationGetRelationName(relation)),
				 errdetail("It has no primary key, or only a deferrable one."),
				 errhint(ROW_KEY_HINT)));
	table_close(relation, NoLock);
	return names;
}

static Bitmapset *
attnums_of(Oid relid, List *names)
{
	Bitmapset *attnums = NULL;
	ListCell *cell;

	foreach (cell, names)
		attnums = bms_add_member(attnums, get_attnum(relid, lfirst(cell)));
	return attnums;
}

/* The names of the columns that all partitions have as their primary key */
List *
gi_find_row_key(Oid relid)
{
	Oid owner = gi_relation_owner(relid);
	List *leaves = gi_leaves_of(relid);
	Oid first = leaves != NIL ? linitial_oid(leaves) : relid;
	List *names = primary_key(first, owner);
	ListCell *cell;

	for_each_from (cell, leaves, 1)
	{
		List *others = primary_key(lfirst_oid(cell), owner);

		if (!bms_equal(attnums_of(relid, names), attnums_of(relid, others)))
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				 errmsg("could not find a row key for \"%s\"",
						get_rel_name(relid)),
				 errdetail(
					 "Partition \"%s\" has primary key (%s), but \"%s\" has (%s).",
					 get_rel_name(first), gi_names_format(names),
					 get_rel_name(lfirst_oid(cell)), gi_names_format(others)),
				 errhint(ROW_KEY_HINT)));
	}
	return names;
}
