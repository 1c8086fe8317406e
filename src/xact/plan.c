/*
 * plan.c
 *	  Choosing how a transaction that has changed several servers commits.
 *
 * If all of them allow prepared transactions, they commit as one.  Otherwise
 * they commit in an order that no failure can turn into a duplicate or an
 * orphan.  The coordinator always comes last, so a shard that has to follow it
 * is prepared, and so is one that has to follow a shard which has to follow it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "write/order.h"
#include "xact/internal.h"

typedef enum AtomicCommit
{
	ATOMIC_OFF,
	ATOMIC_AUTO,
	ATOMIC_REQUIRED
} AtomicCommit;

static const struct config_enum_entry atomic_commit_values[] = {
	{"off", ATOMIC_OFF},
	{"auto", ATOMIC_AUTO},
	{"required", ATOMIC_REQUIRED},
	{NULL}};

static int atomic_commit = ATOMIC_AUTO;

static const char participation_sql[] =
	"SELECT pg_catalog.xid(pg_catalog.pg_current_xact_id_if_assigned()), "
	"pg_catalog.current_setting('max_prepared_transactions')";

void
gi_commit_plan_init(void)
{
	DefineCustomEnumVariable(
		"global_index.atomic_commit",
		"Whether a transaction that writes an indexed table commits on all servers or none.",
		"With auto it does wherever they allow prepared transactions.",
		&atomic_commit, atomic_commit, atomic_commit_values, PGC_USERSET, 0,
		NULL, NULL, NULL);
}

/* One write for each connection that has any which stands */
static List *
standing_writes(void)
{
	List *conns = NIL;
	List *writes = NIL;
	ListCell *cell;

	foreach (cell, gi_xact.foreign_writes)
	{
		GiWrite *write = lfirst(cell);

		if (write->level == 0 || write->conn->pg == NULL ||
			list_member_ptr(conns, write->conn))
			continue;
		conns = lappend(conns, write->conn);
		writes = lappend(writes, write);
	}
	return writes;
}

/* One that is too old to be asked is no shard, but postgres_fdw can write it */
static bool
can_be_asked(const GiConn *conn)
{
	return PQserverVersion(conn->pg) >= 130000;
}

/* A statement may have asked every shard, and changed only one */
static List *
find_participants(List *writes)
{
	GiBatch batch = {0};
	List *participants = NIL;
	ListCell *write;
	ListCell *call;

	foreach (write, writes)
	{
		GiConn *conn = ((GiWrite *) lfirst(write))->conn;
		GiParticipant *participant;

		if (can_be_asked(conn))
		{
			gi_batch_add(&batch, conn, participation_sql, 0, NULL, true);
			continue;
		}
		participant = palloc(sizeof(GiParticipant));
		*participant = (GiParticipant){conn};
		participants = lappend(participants, participant);
		writes = foreach_delete_current(writes, write);
	}
	gi_batch_run(&batch);

	forboth (write, writes, call, batch.calls)
	{
		const PGresult *result = ((GiCall *) lfirst(call))->result;
		GiParticipant *participant;

		if (PQgetisnull(result, 0, 0))
			continue;
		participant = palloc(sizeof(GiParticipant));
		*participant = (GiParticipant){
			.conn = ((GiWrite *) lfirst(write))->conn,
			.roleid = ((GiWrite *) lfirst(write))->roleid,
			.remote_xid =
				(TransactionId) strtoul(PQgetvalue(result, 0, 0), NULL, 10),
			.can_prepare = strcmp(PQgetvalue(result, 0, 1), "0") != 0};
		participants = lappend(participants, participant);
	}
	gi_batch_clear(&batch);
	return participants;
}

/* Has this transaction dropped or altered it? */
static bool
is_changed(int cache, Oid oid)
{
	HeapTuple tuple = SearchSysCache1(cache, ObjectIdGetDatum(oid));
	bool changed;

	if (!HeapTupleIsValid(tuple))
		return true;
	changed = TransactionIdIsCurrentTransactionId(
				  HeapTupleHeaderGetXmin(tuple->t_data)) &&
			  (tuple->t_data->t_infomask & HEAP_UPDATED) != 0;
	ReleaseSysCache(tuple);
	return changed;
}

/* What to do so that these can be prepared, or NULL if they can */
static const char *
obstacle_to_preparing(List *participants)
{
	ListCell *cell;

	foreach (cell, participants)
	{
		const GiParticipant *participant = lfirst(cell);

		if (!can_be_asked(participant->conn))
			return psprintf(
				_("Upgrade server \"%s\" to PostgreSQL 13 or later."),
				participant->conn->server_name);
		if (!participant->can_prepare)
			return psprintf(
				_("Set max_prepared_transactions above zero on server \"%s\"."),
				participant->conn->server_name);

		/*
		 * postgres_fdw will close the connection, and the next may lead
		 * elsewhere.
		 */
		if (is_changed(USERMAPPINGOID, participant->conn->mapping) ||
			is_changed(FOREIGNSERVEROID, participant->conn->serverid))
			return psprintf(
				_("Alter or drop server \"%s\" or its user mapping in another transaction."),
				participant->conn->server_name);
	}
	if (atomic_commit == ATOMIC_OFF)
		return _("Set global_index.atomic_commit to auto.");
	if (!gi_catalog_has(GI_VERSION_1_1))
		return _("Run ALTER EXTENSION global_index UPDATE.");
	return NULL;
}

/* Does it have to wait for the coordinator, or for another of these? */
static bool
has_to_wait(const GiParticipant *participant, List *precedences,
			List *uncommitted)
{
	ListCell *cell;
	ListCell *other;

	foreach (cell, precedences)
	{
		const GiPrecedence *precedence = lfirst(cell);

		if (precedence->later != participant->conn->serverid)
			continue;
		if (!OidIsValid(precedence->earlier))
			return true;
		foreach (other, uncommitted)
			if (lfirst(other) != participant &&
				((GiParticipant *) lfirst(other))->conn->serverid ==
					precedence->earlier)
				return true;
	}
	return false;
}

/* Puts in order all that can be, and leaves the others to be prepared */
static void
plan_order(GiCommitPlan *plan, List *participants)
{
	List *precedences = gi_order_precedences();
	int nordered;
	ListCell *cell;

	if (precedences == NIL)
		return;
	plan->prepared = participants;
	do
	{
		nordered = list_length(plan->in_order);
		foreach (cell, plan->prepared)
		{
			GiParticipant *participant = lfirst(cell);

			if (has_to_wait(participant, precedences, plan->prepared))
				continue;
			plan->in_order = lappend(plan->in_order, participant);
			plan->prepared = foreach_delete_current(plan->prepared, cell);
		}
	} while (list_length(plan->in_order) > nordered);
}

static GiCommitPlan *
choose_plan(List *participants)
{
	GiCommitPlan *plan = palloc0(sizeof(GiCommitPlan));
	const char *obstacle = obstacle_to_preparing(participants);

	if (obstacle == NULL)
	{
		plan->prepared = participants;
		return plan;
	}
	if (atomic_commit == ATOMIC_REQUIRED || gi_xact.move_level > 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("cannot commit on several servers atomically"),
			 gi_xact.move_level > 0 ?
				 errdetail(
					 "The transaction has moved a row to another server.") :
				 errdetail("global_index.atomic_commit is set to required."),
			 errhint("%s", obstacle)));

	plan_order(plan, participants);
	if (plan->prepared != NIL &&
		(obstacle = obstacle_to_preparing(plan->prepared)) != NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("cannot commit on several servers in a safe order"),
			 errdetail(
				 "Should only some of them commit, a unique key would be on two rows, or a foreign key would be broken."),
			 errhint("%s Or free the keys in a transaction of their own.",
					 obstacle)));
	return plan;
}

GiCommitPlan *
gi_commit_plan(void)
{
	int nlocal = gi_changes_coordinator() ? 1 : 0;
	GiCommitPlan *plan = NULL;
	MemoryContext caller;
	List *servers;

	if (!gi_xact.has_indexed_target && gi_xact.written == NIL &&
		gi_xact.doubts == NIL)
		return NULL;
	if (nlocal + list_length(gi_xact.foreign_writes) < 2)
		return NULL;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	servers = standing_writes();
	if (nlocal + list_length(servers) > 1)
		servers = find_participants(servers);
	if (nlocal + list_length(servers) > 1)
		plan = choose_plan(servers);
	MemoryContextSwitchTo(caller);
	return plan;
}
