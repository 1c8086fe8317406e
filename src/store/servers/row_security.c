/*
 * row_security.c
 *	  Hiding entries on index servers from pg_read_all_data.
 *
 * Only row security does that.  It also makes pg_dump fail for such a role,
 * unless the role has BYPASSRLS.  So entry tables get it only once the indexed
 * table has it somewhere, and then keep it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "utils/syscache.h"

#include "store/servers/servers.h"

/* Milliseconds to wait for a table, while others queue behind us */
#define LOCK_TIMEOUT 100

static bool
has_it_here(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	bool enabled;

	if (!HeapTupleIsValid(tuple))
		return false;
	enabled = ((Form_pg_class) GETSTRUCT(tuple))->relrowsecurity;
	ReleaseSysCache(tuple);
	return enabled;
}

static bool
has_it_there(const GiPartition *partition)
{
	PGresult *result = gi_query(
		gi_connect_owner(partition),
		"SELECT FROM pg_class WHERE oid = to_regclass($1) AND relrowsecurity",
		1, (const char *[]){partition->remote_table});
	bool enabled = PQntuples(result) > 0;

	gi_clear(result);
	return enabled;
}

/* With "ask", shards of which nothing is known yet are asked */
bool
gi_row_security_needed(const GiIndex *index, bool ask)
{
	ListCell *cell;

	foreach (cell, index->table->parents)
	{
		if (has_it_here(lfirst_oid(cell)))
			return true;
	}
	for (int i = 0; i < index->table->nkept; i++)
	{
		const GiMember *member = &index->members[i];
		const GiPartition *partition = member->partition;

		if (!partition->is_foreign	  ? has_it_here(partition->relid) :
			member->signature != NULL ? member->row_security :
										ask && has_it_there(partition))
			return true;
	}
	return false;
}

/* This commits at once, unless the server has a transaction of ours open */
void
gi_row_security_enable(const GiIndex *index, int server)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(
		&sql,
		"DO $$ DECLARE usual text := current_setting('lock_timeout'); BEGIN SET LOCAL lock_timeout = %d; ",
		LOCK_TIMEOUT);
	for (int i = server; i < index->nindex_partitions;
		 i += list_length(index->servers))
		appendStringInfo(&sql, "ALTER TABLE %s ENABLE ROW LEVEL SECURITY; ",
						 gi_servers_table_name(index, i));
	appendStringInfoString(
		&sql, "PERFORM set_config('lock_timeout', usual, true); END $$");
	gi_clear(gi_server_query(index, server, GI_USE_NONE, sql.data, NIL));
}
