/*
 * token.c
 *	  Noticing that an index server has lost data, and starting its repair.
 *
 * A seal is a random value that the index's definition and the server both
 * have.  Each read and write checks it, in the same round trip.  The server
 * keeps it in an unlogged table, so it is gone after a crash, a failover and
 * the restore of a base backup: whenever commits can have been lost.
 * remote/settings.c relies on that when it turns synchronous_commit off.
 *
 * A copy made of a stopped server does keep the seal.  So a seal is good for
 * only one run of the server, and is replaced after a clean restart.
 *
 * Since the seal changes in a transaction on each side, they disagree if only
 * one commits.  That too counts as a loss, which is what makes it safe to move
 * entries between servers.
 *
 * A clone of the coordinator has the same seals.  A lease keeps it from
 * replacing them, and from changing entries, while the original lives.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "store/servers/servers.h"

/* index->seals has so many characters for each server */
#define SEAL_LENGTH 16

/* A seal begins with this, unless it is blank or was made by version 1.0 */
#define SEAL_MARK 's'

/* Conditions on a seal's row; $1 is this coordinator */
#define IS_CURRENT "home = tableoid AND started = pg_postmaster_start_time()"
#define IS_FREE "(holder = $1 OR renewed < now() - interval '5s')"
#define IS_DUE "renewed < now() - interval '1s'"

static const char *const storage_sql =
#include "store/servers/storage.sql.inc"
	;
static const char *const seal_sql =
#include "store/servers/token.sql.inc"
	;

/* What a server shows */
typedef enum Finding
{
	FOUND_SOUND,
	FOUND_HELD, /* by another coordinator */
	FOUND_RESTARTED,
	FOUND_LOSS,
	FOUND_NO_TABLES
} Finding;

/* What storage.sql says */
typedef struct Storage
{
	bool has_seal;
	char *description; /* NULL if a table is missing */
	bool has_row_security;
} Storage;

typedef struct Inspection
{
	const GiIndex *index;
	int server;
	char *seals; /* the new ones, of all servers */
	Finding finding;
} Inspection;

static char *
holder(void)
{
	return pstrdup(gi_identity()->owner);
}

static char *
seal_table(const GiIndex *index, int server)
{
	return gi_remote_name(index, "seal", server);
}

static char *
seal_of(const char *seals, int server)
{
	return pnstrdup(seals + (Size) server * SEAL_LENGTH, SEAL_LENGTH);
}

/* The index's seals, to be changed; blank if it has none yet */
static char *
copy_seals(const GiIndex *index)
{
	return index->seals != NULL ?
			   pstrdup(index->seals) :
			   psprintf("%*s", list_length(index->servers) * SEAL_LENGTH, "");
}

static char *
draw_seal(void)
{
	char bytes[SEAL_LENGTH / 2];
	char *seal = palloc0(SEAL_LENGTH + 1);

	if (!pg_strong_random(bytes, sizeof(bytes)))
		elog(ERROR, "could not generate a random seal");
	hex_encode(bytes, sizeof(bytes), seal);
	seal[0] = SEAL_MARK;
	return seal;
}

static bool
has_seal(const GiIndex *index, int server)
{
	return index->seals != NULL &&
		   seal_of(index->seals, server)[0] == SEAL_MARK;
}

static bool
has_old_seal(const GiIndex *index, int server)
{
	return index->seals != NULL &&
		   isxdigit((unsigned char) seal_of(index->seals, server)[0]);
}

/* A server of the exchange that the janitor has yet to set up, or -1 */
int
gi_server_without_seal(const GiExchange *exchange)
{
	for (int i = -1; (i = bms_next_member(exchange->servers, i)) >= 0;)
		if (!has_seal(exchange->index, i))
			return i;
	return -1;
}

static void
put_seal(char *seals, int server, const char *seal)
{
	for (int i = 0; i < SEAL_LENGTH; i++)
		seals[server * SEAL_LENGTH + i] = seal[i];
}

/* Anybody may read entries, but only the holder of the lease may change them */
void
gi_seal_add_check(GiExchange *exchange, int server)
{
	bool writes = exchange->batch.use == GI_USE_WRITE;
	GiCall *call =
		gi_exchange_add(exchange, server,
						psprintf("SELECT seal FROM %s WHERE " IS_CURRENT "%s",
								 seal_table(exchange->index, server),
								 writes ? " AND " IS_FREE : ""),
						writes ? list_make1(holder()) : NIL);

	call->recurs = true;
}

bool
gi_seal_matches(const GiIndex *index, int server, const PGresult *result)
{
	return index->seals != NULL && PQntuples(result) == 1 &&
		   strcmp(PQgetvalue(result, 0, 0), seal_of(index->seals, server)) ==
			   0;
}

bool
gi_seal_is_free(GiConn *conn, const char *name)
{
	PGresult *result =
		gi_query(conn, psprintf("SELECT FROM %s WHERE NOT " IS_FREE, name), 1,
				 (const char *[]){holder()});
	bool held = PQntuples(result) > 0;

	gi_clear(result);
	return !held;
}

static bool
is_true(const PGresult *result, int field)
{
	return PQgetvalue(result, 0, field)[0] == 't';
}

static Storage
describe_storage(const GiIndex *index, int server)
{
	PGresult *result =
		gi_server_query(index, server, GI_USE_NONE, storage_sql,
						list_make2(seal_table(index, server),
								   gi_remote_tables_literal(index, server)));
	Storage storage = {
		is_true(result, 0),
		PQgetisnull(result, 0, 1) ? NULL : pstrdup(PQgetvalue(result, 0, 1)),
		is_true(result, 2)};

	gi_clear(result);
	return storage;
}

static void
renew_lease(const GiIndex *index, int server)
{
	gi_clear(gi_server_query(
		index, server, GI_USE_NONE,
		psprintf("UPDATE %s SET holder = $1, renewed = now() WHERE " IS_FREE,
				 seal_table(index, server)),
		list_make1(holder())));
}

/* The schema has to exist, and to have been found ours */
static Finding
examine(const GiIndex *index, int server, Storage *storage)
{
	Finding finding;
	PGresult *row;

	*storage = describe_storage(index, server);
	finding = storage->description != NULL ? FOUND_LOSS : FOUND_NO_TABLES;
	if (!storage->has_seal)
		return finding;
	row = gi_server_query(
		index, server, GI_USE_NONE,
		psprintf("SELECT seal, " IS_FREE
				 ", storage = $2 AND home = tableoid, " IS_CURRENT ", " IS_DUE
				 " FROM %s",
				 seal_table(index, server)),
		list_make2(holder(), storage->description));

	if (PQntuples(row) == 1 && !is_true(row, 1))
		finding = FOUND_HELD;
	else if (gi_seal_matches(index, server, row) && is_true(row, 2))
		finding = is_true(row, 3) && has_seal(index, server) ? FOUND_SOUND :
															   FOUND_RESTARTED;
	if (finding == FOUND_SOUND && is_true(row, 4))
		renew_lease(index, server);
	gi_clear(row);
	return finding;
}

/* A server without the schema may have the store where version 1.0 kept it */
static Finding
move_and_examine(const GiIndex *index, int server, Storage *storage)
{
	GiMove move =
		gi_old_schema_move(index, server, has_old_seal(index, server));
	Finding finding;

	if (move != GI_MOVE_DONE)
		return move == GI_MOVE_HELD ? FOUND_HELD : FOUND_NO_TABLES;
	finding = examine(index, server, storage);
	if (storage->description != NULL)
		gi_remote_functions_create(index, server);
	return finding == FOUND_SOUND ? FOUND_RESTARTED : finding;
}

/* Give the server its tables and a new seal, if it needs them */
static void
inspect(void *arg)
{
	Inspection *inspection = arg;
	const GiIndex *index = inspection->index;
	int server = inspection->server;
	char *seal = draw_seal();
	Storage storage = {0};

	inspection->finding = gi_schema_exists(index, server) ?
							  examine(index, server, &storage) :
							  move_and_examine(index, server, &storage);
	gi_server_set_silent(list_nth_oid(index->servers, server), false);
	if (inspection->finding == FOUND_HELD)
		return;
	if (inspection->finding == FOUND_NO_TABLES)
	{
		gi_remote_tables_create(index, server);
		storage = describe_storage(index, server);
	}

	/* This can fail for want of a lock, which must not hold up a new seal */
	if ((inspection->finding == FOUND_SOUND ||
		 inspection->finding == FOUND_NO_TABLES) &&
		!storage.has_row_security && gi_row_security_needed(index, false))
		gi_row_security_enable(index, server);
	if (inspection->finding == FOUND_SOUND)
		return;
	gi_server_script(index, server,
					 gi_expand(seal_sql, "seal", seal_table(index, server),
							   "value", quote_literal_cstr(seal), "storage",
							   quote_literal_cstr(storage.description),
							   "holder", quote_literal_cstr(holder()), NULL));
	gi_schema_revoke(index, server);
	put_seal(inspection->seals, server, seal);
}

static char *
server_name(const GiIndex *index, int server)
{
	return GetForeignServer(list_nth_oid(index->servers, server))->servername;
}

void
gi_remote_create(GiIndex *index)
{
	Inspection inspection = {.index = index, .seals = copy_seals(index)};
	bool hidden = gi_row_security_needed(index, true);

	for (; inspection.server < list_length(index->servers);
		 inspection.server++)
	{
		int server = inspection.server;
		Storage storage;

		/*
		 * Tables of that name are left by a coordinator that went back in time
		 */
		if (gi_schema_exists(index, server) &&
			examine(index, server, &storage) == FOUND_HELD)
			ereport(ERROR,
					(errcode(ERRCODE_OBJECT_IN_USE),
					 errmsg("a copy of this coordinator uses server \"%s\"",
							server_name(index, server)),
					 errhint("Stop one of the two coordinators.")));
		gi_remote_tables_create(index, server);
		if (hidden)
			gi_row_security_enable(index, server);
		inspect(&inspection);
	}
	gi_index_set_seals(index, inspection.seals);
}

/* Replace the seals of servers that are sound, as part of this transaction */
void
gi_seals_renew(const GiIndex *index)
{
	char *seals = copy_seals(index);

	for (int server = 0; server < list_length(index->servers); server++)
	{
		char *seal = draw_seal();
		PGresult *result =
			!gi_schema_exists(index, server) ?
				NULL :
				gi_server_query(
					index, server, GI_USE_WRITE,
					psprintf(
						"UPDATE %s SET seal = $3 WHERE seal = $2 AND " IS_FREE
						" AND " IS_CURRENT " RETURNING seal",
						seal_table(index, server)),
					list_make3(holder(), seal_of(seals, server), seal));

		if (PQntuples(result) != 1)
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("server \"%s\" is not ready for global index \"%s\"",
						server_name(index, server), index->name),
				 errdetail(
					 "It has just restarted, or another coordinator looks after it."),
				 errhint(
					 "Try again once the view global_index.watermarks shows the index as ready.")));
		gi_clear(result);
		put_seal(seals, server, seal);
	}
	gi_index_set_seals(index, seals);
}

static void
raise_epochs(const GiIndex *index)
{
	for (int i = 0; i < index->table->npartitions; i++)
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
gi_store_recover(GiIndex *index)
{
	Inspection inspection = {0};
	ErrorData *first_error = NULL;
	bool resealed = false;
	bool lost = false;

	if (index->servers == NIL ||
		(index = gi_placement_try_freeze(index)) == NULL)
		return false;

	inspection.index = index;
	inspection.seals = copy_seals(index);
	for (; inspection.server < list_length(index->servers);
		 inspection.server++)
	{
		ErrorData *error = try_inspection(&inspection);

		if (first_error == NULL)
			first_error = error;
		if (error != NULL || inspection.finding == FOUND_SOUND ||
			inspection.finding == FOUND_HELD)
			continue;
		resealed = true;
		lost |= inspection.finding != FOUND_RESTARTED;
		if (inspection.finding != FOUND_RESTARTED && index->seals != NULL)
			ereport(
				LOG,
				(errmsg(
					 "server \"%s\" may have lost entries of global index \"%s\"",
					 server_name(index, inspection.server), index->name),
				 errdetail(
					 "The index will be compared with its table and repaired.")));
	}

	/* One server's trouble must not undo the recovery of another */
	if (!resealed && first_error != NULL)
		ReThrowError(first_error);
	if (lost)
		raise_epochs(index);
	if (resealed)
		gi_index_set_seals(index, inspection.seals);
	return lost;
}

static void
seize_lease(void *arg)
{
	const Inspection *inspection = arg;

	if (!gi_schema_exists(inspection->index, inspection->server))
		return;

	gi_clear(gi_server_query(
		inspection->index, inspection->server, GI_USE_NONE,
		psprintf("UPDATE %s SET holder = $1, renewed = now()",
				 seal_table(inspection->index, inspection->server)),
		list_make1(holder())));
}

/* A failure only means waiting until the lease runs out */
void
gi_store_take_over(const GiIndex *index)
{
	Inspection inspection = {.index = index};

	for (; index->seals != NULL &&
		   inspection.server < list_length(index->servers);
		 inspection.server++)
		(void) gi_attempt(seize_lease, &inspection);
}
