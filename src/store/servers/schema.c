/*
 * schema.c
 *	  The schema that holds one server's share of a store.
 *
 * It belongs to the remote role, and no other role has any right on it or on
 * what is in it.  Its name can be foreseen, though, and whoever made it first
 * could have code run as that role.  So nothing in it is used before its owner
 * has been checked.
 */
#include "postgres.h"

#include "store/servers/servers.h"

static const char *const guard_sql =
#include "store/servers/guard.sql.inc"
	;
static const char *const revoke_sql =
#include "store/servers/revoke.sql.inc"
	;

/* It needs no quotes.  sweep.sql knows its form. */
char *
gi_schema_name(const GiIndex *index, int server)
{
	return psprintf("global_index_shard_%s_%d_%d", gi_server_owner_tag(),
					index->store, server);
}

/* Raises an error if another role has it */
bool
gi_schema_exists(const GiIndex *index, int server)
{
	char *name = gi_schema_name(index, server);
	PGresult *result = gi_server_query(
		index, server, GI_USE_NONE,
		"SELECT pg_get_userbyid(owner), current_user, " GI_IS_OURS
		" FROM (SELECT nspowner FROM pg_namespace WHERE nspname = $1) AS schema(owner)",
		list_make1(name));
	bool exists = PQntuples(result) > 0;

	if (exists && !gi_is_true(result, 2))
	{
		char *owner = pstrdup(PQgetvalue(result, 0, 0));
		char *role = pstrdup(PQgetvalue(result, 0, 1));

		gi_clear(result);
		ereport(
			ERROR,
			(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			 errmsg("schema \"%s\" on server \"%s\" belongs to role \"%s\"",
					name, gi_server_name(index, server), owner),
			 errdetail(
				 "Global index \"%s\" keeps its entries there, as role \"%s\".",
				 index->name, role),
			 errhint("Drop the schema on that server, with CASCADE.")));
	}
	gi_clear(result);
	return exists;
}

void
gi_schema_ensure(const GiIndex *index, int server)
{
	if (!gi_schema_exists(index, server))
		gi_server_script(
			index, server,
			psprintf("CREATE SCHEMA %s", gi_schema_name(index, server)));
}

/* Call it before new objects are committed */
void
gi_schema_revoke(const GiIndex *index, int server)
{
	gi_server_script(
		index, server,
		gi_expand(revoke_sql, "schema", gi_schema_name(index, server), NULL));
}

/*
 * Add a call to go ahead of those that use the schema.  It fails unless that
 * is ours, which saves a round trip.  Once is enough for a session: no other
 * role can replace the schema, but a restore of the server can.
 */
void
gi_schema_add_guard(GiExchange *exchange, int server)
{
	char *sql =
		gi_expand(guard_sql, "schema", gi_schema_name(exchange->index, server),
				  "is_ours", GI_IS_OURS, NULL);

	gi_exchange_add(exchange, server, sql, NIL)->once = true;
}
