/*
 * row_key.c
 *	  Does the row key really identify a row?
 *
 * An entry stands for one row key.  If two rows shared one, the index would
 * lose one of them.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"

#include "reconcile/internal.h"

static const char *const proof_sql =
#include "reconcile/row_key_proof.sql.inc"
	;

static const char *
column_name(const GiIndex *index, int column)
{
	return NameStr(
		TupleDescAttr(index->table->desc, index->columns[column].attnum - 1)
			->attname);
}

static bool
proven_on_shard(const GiMember *member, GiConn *conn)
{
	const GiIndex *index = member->index;
	int n = index->ncolumns - index->row_key;
	Datum *names = palloc(n * sizeof(Datum));
	const char *params[2];
	PGresult *result;
	bool proven;

	for (int i = 0; i < n; i++)
		names[i] = CStringGetTextDatum(
			member->partition
				->remote_columns[index->columns[index->row_key + i].attnum -
								 1]);
	params[0] = member->partition->remote_table;
	params[1] = gi_array_literal(TEXTOID, names, NULL, n);
	result = gi_query(conn, proof_sql, lengthof(params), params);
	proven = PQgetvalue(result, 0, 0)[0] == 't';
	gi_clear(result);
	return proven;
}

static bool
index_proves(Relation candidate, const Bitmapset *row_key)
{
	Form_pg_index form = candidate->rd_index;

	if (!form->indisunique || !form->indisvalid ||
		RelationGetIndexPredicate(candidate) != NIL)
		return false;
	for (int i = 0; i < form->indnkeyatts; i++)
		if (!bms_is_member(form->indkey.values[i], row_key))
			return false;
	return true;
}

static bool
proven_here(const GiMember *member)
{
	const GiIndex *index = member->index;
	Relation rel = table_open(member->partition->relid, AccessShareLock);
	Bitmapset *row_key = NULL;
	bool proven = false;
	ListCell *cell;

	for (int i = index->row_key; i < index->ncolumns; i++)
		row_key = bms_add_member(
			row_key, get_attnum(RelationGetRelid(rel), column_name(index, i)));
	foreach (cell, RelationGetIndexList(rel))
	{
		Relation candidate = index_open(lfirst_oid(cell), AccessShareLock);

		proven |= index_proves(candidate, row_key);
		index_close(candidate, AccessShareLock);
	}
	table_close(rel, NoLock);
	return proven;
}

bool
gi_row_key_is_proven(const GiMember *member, GiConn *conn)
{
	return conn != NULL ? proven_on_shard(member, conn) : proven_here(member);
}

/* "(a, b)=(1, 2)", or NULL if it is not for the current user, or for the log */
static char *
describe_row_key(const GiIndex *index, const GiEntry *row)
{
	StringInfoData names;
	StringInfoData values;

	if (AmBackgroundWorkerProcess() ||
		check_enable_rls(index->table->relid, InvalidOid, true) ==
			RLS_ENABLED ||
		pg_class_aclcheck(index->table->relid, GetUserId(), ACL_SELECT) !=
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
			 "The columns of option row_key must identify a row within its partition.")));
}
