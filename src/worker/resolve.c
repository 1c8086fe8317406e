/*
 * resolve.c
 *	  Finishing the prepared transactions that a failure has left on shards.
 *
 * Only those that have a decision's row here are touched.  The row is removed
 * once its server has ended the transaction in whatever way, and no sooner: a
 * PREPARE can still be on its way when the coordinator has given up.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "replication/syncrep.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "capture/outcome.h"
#include "store/store.h"
#include "trust/trust.h"
#include "wake/wake.h"
#include "worker/internal.h"

/* Milliseconds for which a server that falls silent may hold up the others */
#define PATIENCE 2000

/* The most milliseconds between two rounds */
#define ROUND_INTERVAL 200

/*
 * For each transaction that is open there: its ID, and its name if it is
 * prepared.  It holds the lock on its ID before and after it prepares.  A
 * standby shows none until it is promoted, so the first query fails there.
 */
static const char open_transactions_sql[] =
	"SELECT pg_current_wal_lsn(); "
	"SELECT transactionid, gid FROM pg_locks LEFT JOIN pg_prepared_xacts ON transaction = transactionid "
	"WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted";

/* The decisions for one server and role */
typedef struct Caseload
{
	List *decisions;
	bool has_won;	   /* no other coordinator has a lease on the shards */
	bool is_reachable; /* the server and the role exist */
	bool awaits_standby;
	List *to_commit;
	List *to_roll_back;
} Caseload;

static const GiDecision *
first_of(const Caseload *caseload)
{
	return linitial(caseload->decisions);
}

static GiConn *
connect_for(const Caseload *caseload)
{
	GiConn *conn = gi_connect(first_of(caseload)->serverid,
							  first_of(caseload)->roleid, GI_CHANNEL_SHARD);

	conn->timeout = PATIENCE;
	return conn;
}

/*
 * The committer may have left because an index server failed.  The stamps on
 * the shard then claim entries that were never made.  After a restart no stamp
 * is believed in any case.
 */
static void
rebuild_remote_entries(Oid serverid)
{
	ListCell *cell;

	foreach (cell, gi_index_rows(InvalidOid))
	{
		GiIndex *index =
			gi_index_get(((GiIndexRow *) lfirst(cell))->indexoid, true);

		for (int i = 0; index != NULL && gi_store_commits_apart(index) &&
						i < index->table->npartitions;
			 i++)
		{
			const GiMember *member = &index->members[i];

			if (member->state == GI_MEMBER_PASSIVE ||
				!gi_same_database(member->partition->serverid, serverid))
				continue;
			gi_trust_withdraw(member);
			gi_member_update(member, GI_MEMBER_BUILDING, member->epoch + 1,
							 member->signature);
		}
	}
	gi_worker_wake_at_end();
}

/* Returns false if the server has ended the transaction */
static bool
find_open(const PGresult *open, const GiDecision *decision, bool *prepared)
{
	for (int row = 0; row < PQntuples(open); row++)
	{
		if (strtoul(PQgetvalue(open, row, 0), NULL, 10) !=
			decision->remote_xid)
			continue;
		*prepared = strcmp(PQgetvalue(open, row, 1), decision->gid) == 0;
		return true;
	}
	return false;
}

static void
examine(void *arg)
{
	Caseload *caseload = arg;
	List *ended = NIL;
	bool entries_in_doubt = false;
	PGresult *open;
	ListCell *cell;

	/* Nobody can finish them any more. */
	if (!caseload->is_reachable)
	{
		gi_decisions_forget(caseload->decisions);
		return;
	}

	open = gi_query(connect_for(caseload), open_transactions_sql, 0, NULL);
	foreach (cell, caseload->decisions)
	{
		GiDecision *decision = lfirst(cell);
		GiOutcome outcome = gi_outcome_of(decision, caseload->has_won);
		bool prepared;

		if (!find_open(open, decision, &prepared))
			ended = lappend(ended, decision);
		else if (prepared && outcome == GI_OUTCOME_ROLLBACK)
			caseload->to_roll_back =
				lappend(caseload->to_roll_back, decision->gid);
		else if (prepared && outcome == GI_OUTCOME_COMMIT)
		{
			caseload->to_commit = lappend(caseload->to_commit, decision->gid);
			caseload->awaits_standby |= decision->sync_timeline != 0;
			entries_in_doubt |= decision->has_remote_entries &&
								gi_gid_is_of_this_boot(decision->gid);
		}
	}
	gi_clear(open);
	gi_decisions_forget(ended);
	if (entries_in_doubt)
		rebuild_remote_entries(first_of(caseload)->serverid);
}

static void
finish_all(const Caseload *caseload, List *gids, const char *command)
{
	ListCell *cell;

	foreach (cell, gids)
	{
		GiFinishCall call = {
			connect_for(caseload),
			psprintf("%s %s", command, quote_literal_cstr(lfirst(cell)))};

		ereport(LOG,
				gi_remote_finish(list_make1(&call)) ?
					errmsg("global_index ran %s on server \"%s\"", call.sql,
						   call.conn->server_name) :
					errmsg("global_index could not run %s on server \"%s\"",
						   call.sql, call.conn->server_name));
	}
}

/* A standby that is promoted without one of these commits would roll it back */
static void
await_standby(void)
{
	int level = NewGUCNestLevel();

	set_config_option("synchronous_commit", "remote_write", PGC_USERSET,
					  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	HOLD_INTERRUPTS();
	SyncRepWaitForLSN(GetFlushRecPtr(NULL), false);
	RESUME_INTERRUPTS();
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(true, level);
}

static void
finish(void *arg)
{
	const Caseload *caseload = arg;

	gi_test_point("before_resolution");
	if (caseload->awaits_standby)
		await_standby();
	finish_all(caseload, caseload->to_commit, "COMMIT PREPARED");
	finish_all(caseload, caseload->to_roll_back, "ROLLBACK PREPARED");
	gi_worker_wake_at_end();
}

static Caseload *
caseload_for(List **caseloads, const GiDecision *decision)
{
	ListCell *cell;

	foreach (cell, *caseloads)
		if (first_of(lfirst(cell))->serverid == decision->serverid &&
			first_of(lfirst(cell))->roleid == decision->roleid)
			return lfirst(cell);
	*caseloads = lappend(*caseloads, palloc0(sizeof(Caseload)));
	return llast(*caseloads);
}

/* What was running when we looked may be finished, but not what we see there */
static void
read_caseloads(void *arg)
{
	ListCell *cell;

	foreach (cell, gi_decisions())
	{
		Caseload *caseload;

		if (gi_outcome_of(lfirst(cell), false) == GI_OUTCOME_RUNNING)
			continue;
		caseload = caseload_for(arg, lfirst(cell));
		caseload->decisions = lappend(caseload->decisions, lfirst(cell));
		caseload->is_reachable =
			SearchSysCacheExists1(
				FOREIGNSERVEROID,
				ObjectIdGetDatum(first_of(caseload)->serverid)) &&
			SearchSysCacheExists1(
				AUTHOID, ObjectIdGetDatum(first_of(caseload)->roleid));
	}
}

/* Returns whether it found anything to look at */
static bool
resolve_round(bool has_won, bool *awaits_answer)
{
	static int last_failure;
	List *caseloads = NIL;
	const ErrorData *failure = gi_transact(read_caseloads, &caseloads);
	ListCell *cell;

	foreach (cell, caseloads)
	{
		Caseload *caseload = lfirst(cell);
		GiPresence presence =
			gi_roll_call(caseload->is_reachable ?
							 list_make1_oid(first_of(caseload)->serverid) :
							 NIL,
						 first_of(caseload)->roleid);
		ErrorData *error;

		if (presence.error != NULL)
			failure = presence.error;
		else
			*awaits_answer |= !presence.answers;
		if (!presence.answers)
			continue;

		caseload->has_won = has_won;
		error = gi_transact(examine, caseload);
		if (error == NULL &&
			(caseload->to_commit != NIL || caseload->to_roll_back != NIL))
			error = gi_transact(finish, caseload);
		if (error != NULL)
			failure = error;
	}
	if (failure != NULL && failure->sqlerrcode != last_failure)
		gi_log_error(failure, "resolve prepared transactions");
	last_failure = failure != NULL ? failure->sqlerrcode : 0;
	return caseloads != NIL;
}

/* If the shards are not won yet, our successor may hear that they are */
void
gi_resolve_prepared(bool has_won)
{
	pgstat_report_activity(STATE_RUNNING, "resolving prepared transactions");
	for (;;)
	{
		bool awaits_answer = false;

		if (!resolve_round(has_won, &awaits_answer) ||
			!(has_won || awaits_answer))
			return;
		pgstat_report_stat(false);
		gi_roll_call_again();
		gi_roll_call_wait(gi_uptime() + ROUND_INTERVAL);
		MemoryContextReset(CurrentMemoryContext);
	}
}
