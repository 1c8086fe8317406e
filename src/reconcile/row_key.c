/*
 * row_key.c
 *	  Does the row key really identify a row?
 *
 * An entry stands for one row key.  If two rows shared one, the index would
 * lose one of them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_index.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "catalog/owner.h"
#include "reconcile/row_key.h"

static const char unique_keys_sql[] =
#include "reconcile/unique_keys.sql.inc"
	;

enum
{
	FIELD_POSITION,
	FIELD_NAME,
	FIELD_NOT_NULL,
	FIELD_PRIMARY
};

static Oid
vector_item(HeapTuple index, AttrNumber vector, int position)
{
	bool isnull;
	Datum value = SysCacheGetAttr(INDEXRELID, index, vector, &isnull);

	Assert(!isnull);
	return ((oidvector *) DatumGetPointer(value))->values[position];
}

/* Are values that are equal in a column also equal to the index? */
static bool
shares_equality(HeapTuple index, int position, Form_pg_attribute column)
{
	Oid opclass = vector_item(index, Anum_pg_index_indclass, position);
	Oid collation = vector_item(index, Anum_pg_index_indcollation, position);
	Oid equality =
		lookup_type_cache(getBaseType(column->atttypid), TYPECACHE_EQ_OPR)
			->eq_opr;

	return op_in_opfamily(equality, get_opclass_family(opclass)) &&
		   (collation == column->attcollation ||
			!OidIsValid(column->attcollation) ||
			get_collation_isdeterministic(column->attcollation));
}

GiUniqueKey *
gi_unique_key(Oid indexoid)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(indexoid));
	GiUniqueKey *key = palloc(sizeof(GiUniqueKey));
	Form_pg_index index;
	bool serves;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	index = (Form_pg_index) GETSTRUCT(tuple);
	*key = (GiUniqueKey){indexoid, NIL, index->indisprimary, true};
	serves = index->indisunique && index->indimmediate && index->indisvalid &&
			 heap_attisnull(tuple, Anum_pg_index_indpred, NULL);

	for (int i = 0; serves && i < index->indnkeyatts; i++)
	{
		HeapTuple attribute =
			SearchSysCacheCopyAttNum(index->indrelid, index->indkey.values[i]);
		Form_pg_attribute column =
			attribute ? (Form_pg_attribute) GETSTRUCT(attribute) : NULL;

		serves = column != NULL && shares_equality(tuple, i, column);
		if (serves)
		{
			key->columns = lappend(key->columns, NameStr(column->attname));
			key->not_null &= column->attnotnull;
		}
	}
	ReleaseSysCache(tuple);
	return serves ? key : NULL;
}

static List *
local_keys(Relation relation)
{
	List *keys = NIL;
	ListCell *cell;

	foreach (cell, RelationGetIndexList(relation))
	{
		GiUniqueKey *key = gi_unique_key(lfirst_oid(cell));

		if (key != NULL)
			keys = lappend(keys, key);
	}
	return keys;
}

/* NULL if the foreign table lacks that column of its shard's table */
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
	return NULL;
}

static List *
shard_keys(Relation relation, GiConn *conn)
{
	const char *table = gi_remote_table(RelationGetRelid(relation));
	PGresult *result = gi_query(conn, unique_keys_sql, 1, &table);
	List *keys = NIL;
	GiUniqueKey *key = NULL;

	for (int row = 0; row < PQntuples(result); row++)
	{
		char *name = local_name(relation, PQgetvalue(result, row, FIELD_NAME));

		if (PQgetvalue(result, row, FIELD_POSITION)[0] == '0')
		{
			key = palloc0(sizeof(GiUniqueKey));
			key->primary = PQgetvalue(result, row, FIELD_PRIMARY)[0] == 't';
			key->not_null = true;
			keys = lappend(keys, key);
		}
		Assert(key != NULL);
		key->columns = lappend(key->columns, name);
		key->not_null &= PQgetvalue(result, row, FIELD_NOT_NULL)[0] == 't';
		if (name == NULL)
			keys = list_delete_ptr(keys, key);
	}
	gi_clear(result);
	return keys;
}

List *
gi_unique_keys(Oid relid, GiConn *conn)
{
	Relation relation = table_open(relid, AccessShareLock);
	List *keys =
		conn != NULL ? shard_keys(relation, conn) : local_keys(relation);

	table_close(relation, NoLock);
	return keys;
}

bool
gi_columns_within(List *columns, List *others)
{
	ListCell *column;
	ListCell *other;

	foreach (column, columns)
	{
		foreach (other, others)
			if (strcmp(lfirst(column), lfirst(other)) == 0)
				break;
		if (other == NULL)
			return false;
	}
	return true;
}

bool
gi_columns_match(List *columns, List *others)
{
	return gi_columns_within(columns, others) &&
		   gi_columns_within(others, columns);
}

bool
gi_keys_prove(List *keys, List *columns)
{
	ListCell *cell;

	foreach (cell, keys)
		if (gi_columns_within(((GiUniqueKey *) lfirst(cell))->columns,
							  columns))
			return true;
	return false;
}

static char *
column_name(const GiIndex *index, int column)
{
	return NameStr(
		TupleDescAttr(index->table->desc, index->columns[column].attnum - 1)
			->attname);
}

bool
gi_row_key_is_proven(const GiMember *member, GiConn *conn)
{
	const GiIndex *index = member->index;
	List *row_key = NIL;

	for (int i = index->row_key; i < index->ncolumns; i++)
		row_key = lappend(row_key, column_name(index, i));
	return gi_keys_prove(gi_unique_keys(member->partition->relid, conn),
						 row_key);
}

/* "(a, b)=(1, 2)", or NULL if it is not for the current user, or for the log */
static char *
describe_row_key(const GiIndex *index, const GiEntry *row)
{
	Oid roleid = gi_calling_role();
	StringInfoData names;
	StringInfoData values;

	if (!OidIsValid(roleid) ||
		check_enable_rls(index->table->relid, roleid, true) == RLS_ENABLED ||
		pg_class_aclcheck(index->table->relid, roleid, ACL_SELECT) !=
			ACLCHECK_OK)
		return NULL;

	initStringInfo(&names);
	initStringInfo(&values);
	for (int i = index->row_key; i < index->ncolumns; i++)
	{
		const char *comma = i > index->row_key ? ", " : "";
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(index->columns[i].type, &output, &is_varlena);
		appendStringInfo(&names, "%s%s", comma,
						 quote_identifier(column_name(index, i)));
		appendStringInfo(&values, "%s%s", comma,
						 OidOutputFunctionCall(output, row->values[i]));
	}
	return psprintf("(%s)=(%s)", names.data, values.data);
}

void
gi_row_key_repeated(const GiMember *member, const GiEntry *row)
{
	char *description = describe_row_key(member->index, row);

	ereport(
		ERROR,
		(errcode(ERRCODE_UNIQUE_VIOLATION),
		 errmsg(
			 "row key of global index \"%s\" is not unique in partition \"%s\"",
			 member->index->name, member->partition->name),
		 description != NULL ?
			 errdetail("Row key %s is duplicated.", description) :
			 0,
		 errhint(
			 "The row key must identify a row within its partition. Give each partition a unique index on it.")));
}
