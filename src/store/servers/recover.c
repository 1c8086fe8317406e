/*
 * recover.c
 *	  Setting up index servers, and starting the repair of one that lost data.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "store/servers/servers.h"

static const char *const storage_sql =
#include "store/servers/storage.sql.inc"
	;

/* What storage.sql says */
typedef struct Storage
{
	bool has_token;
	char *description; /* NULL if a table is missing */
	bool has_row_security;
} Storage;

typedef struct Inspection
{
	const GiIndex *index;
	int server;
	bool owns_shards;
	char *tokens; /* the new ones, of all servers */
	GiFinding finding;
} Inspection;

/*
 * An expression that tells the server from one that a dump of it was restored
 * to.  A managed service may keep the system identifier from an ordinary role.
 * The time when the statistics were reset does as well, except that a reset by
 * hand then counts as a loss.
 */
static const char *
cluster_sql(const GiIndex *index, int server)
{
	GiConn *conn = gi_server_connection(index, server);

	if (gi_note_get(conn, "cluster") == NULL)
	{
		PGresult *result = gi_server_query(
			index, server, GI_USE_NONE,
			"SELECT has_function_privilege(to_regprocedure('pg_control_system()'), 'EXECUTE')",
			NIL);

		gi_note_set(
			conn, "cluster",
			gi_is_true(result, 0) ?
				"SELECT system_identifier FROM pg_control_system()" :
				"extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())");
		gi_clear(result);
	}
	return gi_note_get(conn, "cluster");
}

static Storage
describe_storage(const GiIndex *index, int server)
{
	PGresult *result = gi_server_query(
		index, server, GI_USE_NONE,
		gi_expand(storage_sql, "cluster", cluster_sql(index, server), NULL),
		list_make2(gi_object_name(index, "seal", server),
				   gi_server_tables_literal(index, server)));
	Storage storage = {
		gi_is_true(result, 0),
		PQgetisnull(result, 0, 1) ? NULL : pstrdup(PQgetvalue(result, 0, 1)),
		gi_is_true(result, 2)};

	gi_clear(result);
	return storage;
}

/* The schema has to exist, and to have been found ours */
static GiFinding
examine(const GiIndex *index, int server, Storage *storage)
{
	*storage = describe_storage(index, server);
	if (storage->has_token)
		return gi_token_examine(index, server, storage->description);
	return storage->description != NULL ? GI_FOUND_LOSS : GI_FOUND_NO_TABLES;
}

/* A server without the schema may have the store where version 1.0 kept it */
static GiFinding
move_and_examine(const GiIndex *index, int server, Storage *storage)
{
	GiFinding finding = gi_old_schema_move(index, server);

	if (finding != GI_FOUND_SOUND)
		return finding;
	finding = examine(index, server, storage);
	if (storage->description != NULL)
		gi_server_functions_create(index, server);
	return finding == GI_FOUND_SOUND ? GI_FOUND_RESTARTED : finding;
}

/* Give the server its tables and a new token, if it needs them */
static void
inspect(void *arg)
{
	Inspection *inspection = arg;
	const GiIndex *index = inspection->index;
	int server = inspection->server;
	Storage storage = {0};

	inspection->finding = gi_schema_exists(index, server) ?
							  examine(index, server, &storage) :
							  move_and_examine(index, server, &storage);
	gi_server_set_silent(list_nth_oid(index->servers, server), false);
	if (inspection->finding == GI_FOUND_HELD && inspection->owns_shards &&
		storage.has_token)
	{
		gi_token_lease(index, server, true);
		inspection->finding = examine(index, server, &storage);
	}
	if (inspection->finding == GI_FOUND_HELD)
		return;
	if (inspection->finding == GI_FOUND_NO_TABLES)
	{
		gi_server_tables_create(index, server);
		storage = describe_storage(index, server);
	}

	/* This can fail for want of a lock, which must not hold up a new token */
	if ((inspection->finding == GI_FOUND_SOUND ||
		 inspection->finding == GI_FOUND_NO_TABLES) &&
		!storage.has_row_security && gi_row_security_needed(index, false))
		gi_row_security_enable(index, server);
	if (inspection->finding != GI_FOUND_SOUND)
		gi_token_install(index, server, storage.description,
						 inspection->tokens);
}

void
gi_servers_create(GiIndex *index, bool passive)
{
	Inspection inspection = {.index = index, .tokens = gi_tokens_copy(index)};
	bool hidden;

	if (passive)
		return;
	hidden = gi_row_security_needed(index, true);
	for (; inspection.server < list_length(index->servers);
		 inspection.server++)
	{
		int server = inspection.server;
		Storage storage;

		/*
		 * Tables of that name are left by a coordinator that went back in time
		 */
		if (gi_schema_exists(index, server) &&
			examine(index, server, &storage) == GI_FOUND_HELD)
			ereport(ERROR,
					(errcode(ERRCODE_OBJECT_IN_USE),
					 errmsg("a copy of this coordinator uses server \"%s\"",
							gi_server_name(index, server)),
					 errhint("Stop one of the two coordinators.")));
		gi_server_tables_create(index, server);
		if (hidden)
			gi_row_security_enable(index, server);
		inspect(&inspection);
	}
	gi_index_set_seals(index, inspection.tokens);
}

static void
raise_epochs(const GiIndex *index)
{
	for (int i = 0; i < index->table->nkept; i++)
	{
		const GiMember *member = &index->members[i];

		if (member->id == 0 || member->state == GI_MEMBER_PASSIVE)
			continue;
		if (!gi_member_update(member, GI_MEMBER_BUILDING, member->epoch + 1,
							  member->signature))
			ereport(
				ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg(
					 "global index \"%s\" changed while its servers were being checked",
					 index->name)));
	}
}

/* Returns the error, if there is one, and notes whether the server is silent */
static ErrorData *
try_inspection(Inspection *inspection)
{
	Oid serverid =
		list_nth_oid(inspection->index->servers, inspection->server);
	int patience = gi_server_patience(serverid);
	TimestampTz start = GetCurrentTimestamp();
	ErrorData *error = gi_attempt(inspect, inspection);

	if (error != NULL)
		gi_server_set_silent(serverid,
							 patience > 0 &&
								 TimestampDifferenceExceeds(
									 start, GetCurrentTimestamp(), patience));
	return error;
}

bool
gi_store_recover(GiIndex *index, List *serverids, bool owns_shards)
{
	Inspection inspection = {.owns_shards = owns_shards};
	ErrorData *first_error = NULL;
	bool replaced = false;
	bool lost = false;

	if (index->servers == NIL ||
		(index = gi_placement_try_freeze(index)) == NULL)
		return false;

	inspection.index = index;
	inspection.tokens = gi_tokens_copy(index);
	for (; inspection.server < list_length(index->servers);
		 inspection.server++)
	{
		ErrorData *error;

		if (!list_member_oid(serverids,
							 list_nth_oid(index->servers, inspection.server)))
			continue;
		error = try_inspection(&inspection);

		if (first_error == NULL)
			first_error = error;
		if (error != NULL || inspection.finding == GI_FOUND_SOUND ||
			inspection.finding == GI_FOUND_HELD)
			continue;
		replaced = true;
		lost |= inspection.finding != GI_FOUND_RESTARTED;
		if (inspection.finding != GI_FOUND_RESTARTED && index->seals != NULL)
			ereport(
				LOG,
				(errmsg(
					 "server \"%s\" may have lost entries of global index \"%s\"",
					 gi_server_name(index, inspection.server), index->name),
				 errdetail(
					 "The index will be compared with its table and repaired.")));
	}

	/* One server's trouble must not undo the recovery of another */
	if (!replaced && first_error != NULL)
		ReThrowError(first_error);
	if (lost)
		raise_epochs(index);
	if (replaced)
		gi_index_set_seals(index, inspection.tokens);
	return lost;
}

static void
seize_lease(void *arg)
{
	const Inspection *inspection = arg;

	if (gi_schema_exists(inspection->index, inspection->server))
		gi_token_lease(inspection->index, inspection->server, true);
}

/* A failure only means waiting until the lease runs out */
void
gi_store_take_over(const GiIndex *index)
{
	for (int i = 0; index->seals != NULL && i < list_length(index->servers);
		 i++)
		(void) gi_attempt(seize_lease, &(Inspection){index, i});
}
