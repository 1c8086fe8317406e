/*
 * install.c
 *	  Putting a capture on a shard.  The work is done by install.sql.
 */
#include "postgres.h"

#include "access/transam.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "capture/internal.h"
#include "wake/wake.h"

/* The version of the objects on a shard */
#define FORMAT "1.1"

/* Milliseconds to wait for a lock on a shard, unless lock_timeout is set */
#define DEFAULT_LOCK_TIMEOUT 5000

/* Milliseconds between looks at another server's lease */
#define LEASE_RETRY 250

static const char install_sql[] =
#include "capture/install.sql.inc"
	;

static const char tables_template[] =
#include "capture/tables.sql.inc"
	;

static const char state_template[] =
#include "capture/state.sql.inc"
	;

static const char persistence_template[] =
#include "capture/persistence.sql.inc"
	;

static const char standing_sql[] =
#include "capture/standing.sql.inc"
	;

static const char tenure_sql[] =
#include "capture/tenure.sql.inc"
	;

static const char functions_template[] =
#include "capture/trigger.sql.inc"
#include "capture/take.sql.inc"
#include "capture/signature.sql.inc"
#include "capture/poll.sql.inc"
	;

static const char triggers_template[] =
#include "capture/triggers.sql.inc"
	;

static const char working_triggers_template[] =
#include "capture/working_triggers.sql.inc"
	;

static const char privileges_template[] =
#include "capture/privileges.sql.inc"
	;

const char *const gi_migration_template =
#include "capture/migrate.sql.inc"
	;

/* The fields of install.sql's result */
enum
{
	OUTCOME_WORD,
	OUTCOME_SIGNATURE,
	OUTCOME_BATCHES,
	OUTCOME_PARTITION,
	OUTCOME_SOURCE,
	OUTCOME_STANDING,
	OUTCOME_LEAP
};

int
gi_shard_lock_timeout(void)
{
	return LockTimeout > 0 ? LockTimeout : DEFAULT_LOCK_TIMEOUT;
}

bool
gi_capture_is_taken(const GiTable *table)
{
	ListCell *cell;

	foreach (cell, table->indexes)
	{
		const GiIndex *index = lfirst(cell);

		if (!index->async || index->refuse_direct_writes)
			return true;
	}
	return false;
}

bool
gi_capture_try_lock(Oid relid)
{
	LOCKTAG tag;

	GI_SET_LOCKTAG(tag, GI_LOCK_LOG, relid, 0);
	return LockAcquire(&tag, ExclusiveLock, false, true) !=
		   LOCKACQUIRE_NOT_AVAIL;
}

void
gi_capture_pin(Oid relid)
{
	LOCKTAG tag;

	GI_SET_LOCKTAG(tag, GI_LOCK_LOG, relid, 0);
	(void) LockAcquire(&tag, ShareLock, false, false);
}

bool
gi_capture_is_passive(const GiPartition *partition)
{
	ListCell *cell;

	foreach (cell, partition->table->indexes)
		if (((GiIndex *) lfirst(cell))->members[partition->position].state ==
			GI_MEMBER_PASSIVE)
			return true;
	return false;
}

GiPartition *
gi_capture_user(Oid relid, const char *source)
{
	GiTable *table = gi_table_keeping(relid);
	GiPartition *partition = table ? gi_partition_get(table, relid) : NULL;

	return partition != NULL && partition->is_foreign &&
				   strcmp(partition->source, source) == 0 ?
			   partition :
			   NULL;
}

static void
add_string(StringInfo json, const char *key, const char *value)
{
	appendStringInfo(json, "\"%s\": ", key);
	escape_json(json, value);
	appendStringInfoString(json, ", ");
}

static void
add_bool(StringInfo json, const char *key, bool value)
{
	appendStringInfo(json, "\"%s\": %s, ", key, value ? "true" : "false");
}

static void
add_number(StringInfo json, const char *key, int64 value)
{
	appendStringInfo(json, "\"%s\": " INT64_FORMAT ", ", key, value);
}

/* Do the entries of some member count on the log's having had this column? */
static bool
is_relied_on(const GiPartition *partition, int attnum)
{
	ListCell *cell;

	foreach (cell, partition->table->indexes)
	{
		const GiIndex *index = lfirst(cell);

		if (index->members[partition->position].state == GI_MEMBER_BUILT &&
			bms_is_member(attnum, index->attnums))
			return true;
	}
	return false;
}

/* "evict" is a partition that may lose the capture to this one */
static char *
make_request(const GiPartition *partition, GiInstallMode mode, Oid evict)
{
	const GiTable *table = partition->table;
	const char *separator = "";
	StringInfoData json;
	int attnum = -1;

	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	add_string(&json, "format", FORMAT);
	add_string(&json, "id", partition->capture_id);
	add_string(&json, "schema",
			   psprintf(GI_CAPTURE_SCHEMA "%s", partition->capture_id));
	add_string(&json, "table", partition->remote_table);
	appendStringInfo(&json, "\"claim\": %s, ",
					 gi_lease_claim(partition, false));
	add_number(&json, "leap",
			   (int64) pg_prng_uint64_range(&pg_global_prng_state,
											UINT64CONST(1) << 32,
											UINT64CONST(1) << 40));
	add_string(&json, "lease", CppAsString2(GI_LEASE) " ms");
	add_number(&json, "partition", partition->relid);
	add_string(&json, "source", partition->source);
	add_string(&json, "label", gi_capture_label_text(partition));
	add_string(&json, "key", gi_capture_key(partition));
	add_string(&json, "guarded", gi_guarded_numbers(partition));
	add_bool(&json, "only_migrate", mode == GI_INSTALL_MIGRATE);

	add_bool(&json, "exact", mode == GI_INSTALL_EXACT);
	add_bool(&json, "take_over", mode == GI_INSTALL_TAKE_OVER);
	add_bool(&json, "passive",
			 mode != GI_INSTALL_INHERIT && gi_capture_is_passive(partition));
	add_number(&json, "evict", evict);
	add_number(&json, "lock_class",
			   gi_capture_lock_class(partition->capture_id));
	add_number(&json, "lock_timeout", gi_shard_lock_timeout());

	add_string(&json, "migration", gi_migration_template);
	add_string(&json, "privileges", privileges_template);
	add_string(&json, "deferred", gi_deferred_sql);
	add_string(&json, "tables", tables_template);
	add_string(&json, "state", state_template);
	add_string(&json, "persistence", persistence_template);
	add_string(&json, "standing", standing_sql);
	add_string(&json, "tenure", tenure_sql);
	add_string(&json, "functions", functions_template);
	add_string(&json, "triggers", triggers_template);
	add_string(&json, "working_triggers", working_triggers_template);
	add_string(&json, "writers", gi_writers_query(partition));

	add_string(&json, "numbers", gi_wanted_numbers(table));
	appendStringInfoString(&json, "\"columns\": [");
	while ((attnum = bms_next_member(table->attnums, attnum)) >= 0)
	{
		Oid type = TupleDescAttr(table->desc, attnum - 1)->atttypid;

		appendStringInfo(&json, "%s{\"number\": %d, ", separator, attnum);
		add_bool(&json, "built_in", getBaseType(type) < FirstNormalObjectId);
		add_bool(&json, "relied_on", is_relied_on(partition, attnum));
		appendStringInfoString(&json, "\"name\": ");
		escape_json(&json, partition->remote_columns[attnum - 1]);
		appendStringInfoChar(&json, '}');
		separator = ", ";
	}
	appendStringInfoString(&json, "]}");
	return json.data;
}

static PGresult *
send_request(GiConn *conn, const char *request)
{
	int timeout = conn->timeout;
	PGresult *result;

	/* The shard is silent while it waits for its lock. */
	if (timeout > 0)
		conn->timeout =
			(int) Min((int64) timeout + gi_shard_lock_timeout(), PG_INT32_MAX);
	result = gi_query(
		conn,
		psprintf(
			"SELECT pg_catalog.set_config('global_index_shard.request', %s, true) IS NULL;\n%s",
			quote_literal_cstr(request), install_sql),
		0, NULL);
	conn->timeout = timeout;
	return result;
}

/*
 * A writer takes all of a table's records, so they can serve only one
 * partition
 */
static void
refuse_if_in_use(const GiPartition *partition, Oid relid, const char *source)
{
	const GiPartition *other = gi_capture_user(relid, source);

	if (other != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "partitions \"%s\" and \"%s\" cannot both have a global index",
				 other->name, partition->name),
			 errdetail("Both point to the same table %s of one shard.",
					   partition->remote_table),
			 errhint("Give each partition a table of its own on the shard.")));
}

static GiStanding
standing_in(const PGresult *result)
{
	return (GiStanding) PQgetvalue(result, 0, OUTCOME_STANDING)[0];
}

/* If our transaction fails, the counts disagree, which is safe. */
static void
follow_leap(const GiPartition *partition, const PGresult *result)
{
	int64 leap = pg_strtoint64(PQgetvalue(result, 0, OUTCOME_LEAP));
	int64 batches;

	if (leap != 0 && (batches = gi_batches_get(partition)) >= 0)
		gi_batches_set(partition, batches + leap);
}

static GiInstallResult
install(GiConn *conn, const GiPartition *partition, GiInstallMode mode,
		int lease_wait, PGresult **result)
{
	Oid evict = InvalidOid;

	for (;;)
	{
		const char *outcome;

		*result = send_request(conn, make_request(partition, mode, evict));
		outcome = PQgetvalue(*result, 0, OUTCOME_WORD);
		follow_leap(partition, *result);

		if (strcmp(outcome, "installed") == 0)
			return GI_INSTALLED;
		if (strcmp(outcome, "missing") == 0)
			return GI_INSTALL_NO_TABLE;
		if (strcmp(outcome, "migrated") == 0)
		{
			/* The janitor removes the schema that the capture was in. */
			gi_leftover_add(partition->serverid, partition->table->owner);
			gi_worker_wake_at_end();
			if (mode == GI_INSTALL_MIGRATE)
				return GI_INSTALLED;
		}
		else if (strcmp(outcome, "shared") == 0)
		{
			evict = atooid(PQgetvalue(*result, 0, OUTCOME_PARTITION));
			refuse_if_in_use(partition, evict,
							 PQgetvalue(*result, 0, OUTCOME_SOURCE));
		}
		else if (gi_twin_has_lease(standing_in(*result)) && lease_wait > 0 &&
				 !gi_capture_is_passive(partition))
		{
			/* This may be a standby that was promoted a moment ago. */
			gi_sleep(LEASE_RETRY);
			lease_wait -= LEASE_RETRY;
		}
		else
			return GI_INSTALL_NOT_OURS;
		gi_clear(*result);
	}
}

GiInstallResult
gi_capture_adjust(GiConn *conn, const GiPartition *partition,
				  GiInstallMode mode)
{
	PGresult *result;
	GiInstallResult outcome = install(conn, partition, mode, 0, &result);

	gi_clear(result);
	return outcome;
}

bool
gi_capture_migrate(GiConn *conn, const GiPartition *partition,
				   GiStanding *standing)
{
	PGresult *result;
	GiInstallResult outcome =
		install(conn, partition, GI_INSTALL_MIGRATE, 0, &result);

	*standing = outcome == GI_INSTALL_NOT_OURS ? standing_in(result) :
												 GI_STANDING_OURS;
	gi_clear(result);
	return outcome == GI_INSTALLED;
}

static bool
has_member_with(const GiPartition *partition, const char *signature)
{
	ListCell *cell;

	foreach (cell, partition->table->indexes)
	{
		const GiMember *member =
			&((GiIndex *) lfirst(cell))->members[partition->position];

		if (signature != NULL && member->signature != NULL && !member->moved &&
			strcmp(member->signature, signature) == 0)
			return true;
	}
	return false;
}

GiInstallResult
gi_capture_install(GiConn *conn, const GiPartition *partition,
				   GiInstallMode mode, char **signature)
{
	GiInstallResult outcome;
	PGresult *result;
	gi_capture_pin(partition->relid);

	/* If this transaction fails, the capture is there all the same. */
	gi_leftover_add(partition->serverid, partition->table->owner);

	*signature = NULL;
	outcome =
		install(conn, partition, mode, GI_LEASE + 2 * LEASE_RETRY, &result);
	if (outcome == GI_INSTALLED)
	{
		if (!PQgetisnull(result, 0, OUTCOME_SIGNATURE))
			*signature = pstrdup(PQgetvalue(result, 0, OUTCOME_SIGNATURE));

		/* A count that other members rely on must stay, even if it is wrong. */
		if (!has_member_with(partition, *signature))
			gi_batches_set(partition, pg_strtoint64(PQgetvalue(
										  result, 0, OUTCOME_BATCHES)));
		gi_log_await_orphans(conn, partition);
	}
	gi_clear(result);
	return outcome;
}
