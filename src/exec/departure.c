/*
 * departure.c
 *	  Making sure that a row can leave its shard without taking others along.
 *
 * To the shard a move is a DELETE, on which its own foreign keys would act.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "exec/departure.h"

static const char acting_key_sql[] =
	"SELECT conname, conrelid::pg_catalog.regclass FROM pg_catalog.pg_constraint "
	"WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd') AND (confrelid = $1::pg_catalog.regclass "
	"OR confrelid IN (SELECT relid FROM pg_catalog.pg_partition_tree($1))) LIMIT 1";

void
gi_check_departure(GiConn *conn, Oid relid)
{
	const char *table = gi_remote_table(relid);
	PGresult *result = gi_query(conn, acting_key_sql, 1, &table);

	if (PQntuples(result) > 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("cannot move a row out of foreign partition \"%s\"",
					get_rel_name(relid)),
			 errdetail(
				 "On its shard, foreign key \"%s\" of table %s would delete or change the rows that refer to it.",
				 PQgetvalue(result, 0, 0), PQgetvalue(result, 0, 1)),
			 errhint("Delete the row, and insert it again along with those.")));
	gi_clear(result);
}
