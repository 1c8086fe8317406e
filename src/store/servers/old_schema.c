/*
 * old_schema.c
 *	  Moving a store out of the schema that all roles shared in version 1.0.
 *
 * The tables keep their files, so no entry is written again.
 */
#include "postgres.h"

#include "store/servers/servers.h"
#include "wake/wake.h"

static const char *const old_objects_sql =
#include "store/servers/old_objects.sql.inc"
	;

/* Milliseconds to wait for a table, which a dump may be reading */
#define LOCK_TIMEOUT 500

/*
 * Move what one server has there, as part of this transaction.  The functions
 * name their tables, so they are dropped, and the caller has to make new ones.
 *
 * Any role can make objects in that schema.  So another's are taken only if
 * the token is of that version: the user mapping may have changed since.
 */
GiFinding
gi_old_schema_move(const GiIndex *index, int server)
{
	PGresult *objects = gi_server_query(
		index, server, GI_USE_NONE,
		gi_expand(old_objects_sql, "is_ours", GI_IS_OURS, NULL),
		list_make4(psprintf("%s_%d", gi_server_owner_tag(), index->store),
				   psprintf("%d", server),
				   psprintf("%d", list_length(index->servers)),
				   gi_token_is_old(index, server) ? "t" : "f"));
	char *token = NULL;
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < PQntuples(objects); i++)
	{
		const char *kind = PQgetvalue(objects, i, 0);
		const char *type = PQgetvalue(objects, i, 1);
		const char *name = PQgetvalue(objects, i, 2);

		if (strcmp(kind, "seal") == 0)
			token = pstrdup(name);
		if (strcmp(type, "FUNCTION") == 0)
			appendStringInfo(&sql, "DROP FUNCTION %s;", name);
		else
			appendStringInfo(
				&sql,
				"ALTER %s %s OWNER TO CURRENT_USER; ALTER %s %s SET SCHEMA %s;",
				type, name, type, name, gi_schema_name(index, server));
	}
	gi_clear(objects);

	if (sql.len == 0)
		return GI_FOUND_NO_TABLES;
	if (token != NULL &&
		!gi_token_is_free(gi_server_connection(index, server), token))
		return GI_FOUND_HELD;

	gi_schema_ensure(index, server);
	gi_server_script(
		index, server,
		psprintf("SET LOCAL lock_timeout = %d; %s", LOCK_TIMEOUT, sql.data));

	/* A sweep removes the shared schema once it is empty */
	gi_leftover_add(list_nth_oid(index->servers, server), index->table->owner);
	gi_worker_wake_at_end();
	return GI_FOUND_SOUND;
}
