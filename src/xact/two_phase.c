/*
 * two_phase.c
 *	  Preparing the shards' transactions, and finishing them once the
 *	  coordinator has committed or aborted.
 *
 * worker/resolve.c finishes what a failure leaves.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "capture/outcome.h"
#include "wake/wake.h"
#include "xact/internal.h"

static bool
commit_awaits_standby(void)
{
	return SyncRepRequested() && SyncRepStandbyNames != NULL &&
		   SyncRepStandbyNames[0] != '\0';
}

static void
record_decisions(const GiCommitPlan *plan)
{
	FullTransactionId xid = GetTopFullTransactionId();
	ListCell *cell;

	foreach (cell, plan->prepared)
	{
		GiParticipant *participant = lfirst(cell);

		participant->gid = gi_gid_make(foreach_current_index(cell) + 1,
									   list_length(plan->prepared));
		gi_decision_add(&(GiDecision){
			.gid = participant->gid,
			.serverid = participant->conn->serverid,
			.roleid = participant->roleid,
			.xid = xid,
			.remote_xid = participant->remote_xid,
			.owner = gi_identity()->owner,
			.sync_timeline =
				commit_awaits_standby() ? GetWALInsertionTimeLine() : 0,
			.has_remote_entries = gi_remote_writers() != NIL});
	}

	/* Whoever may have to resolve them must know of them. */
	XLogFlush(XactLastRecEnd);
	HOLD_INTERRUPTS();
	SyncRepWaitForLSN(XactLastRecEnd, false);
	RESUME_INTERRUPTS();

	/* That wait also ends when the process is cancelled or terminated. */
	CHECK_FOR_INTERRUPTS();
	if (commit_awaits_standby() && !gi_standby_has(XactLastRecEnd))
		ereport(
			ERROR,
			(errcode(ERRCODE_QUERY_CANCELED),
			 errmsg(
				 "canceling commit because no synchronous standby has confirmed its start"),
			 errdetail(
				 "The transaction has been rolled back on all servers.")));
}

static List *
add_call(List *calls, GiConn *conn, const char *command, const char *gid)
{
	GiFinishCall *call = palloc0(sizeof(GiFinishCall));

	call->conn = conn;
	call->sql =
		gid ? psprintf("%s %s", command, quote_literal_cstr(gid)) : command;
	return lappend(calls, call);
}

static void
explain_refusal(void *arg)
{
	if (geterrcode() == ERRCODE_FEATURE_NOT_SUPPORTED)
		errhint(
			"To commit without preparing, set global_index.atomic_commit to off.");
}

/* Each gets a new, empty transaction, which is for postgres_fdw to commit */
void
gi_prepare_shards(GiCommitPlan *plan)
{
	ErrorContextCallback callback = {error_context_stack, explain_refusal};
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	GiBatch batch = {0};
	ListCell *cell;

	gi_worker_ensure();
	record_decisions(plan);
	gi_test_point("before_prepare");
	foreach (cell, plan->prepared)
	{
		const GiParticipant *participant = lfirst(cell);

		plan->rollbacks = add_call(plan->rollbacks, participant->conn,
								   "ROLLBACK PREPARED", participant->gid);
		gi_batch_add(&batch, participant->conn,
					 psprintf("PREPARE TRANSACTION %s",
							  quote_literal_cstr(participant->gid)),
					 0, NULL, false);
		gi_batch_add(&batch, participant->conn, "BEGIN", 0, NULL, false);
	}
	error_context_stack = &callback;
	gi_batch_run(&batch);
	error_context_stack = callback.previous;
	gi_batch_clear(&batch);
	MemoryContextSwitchTo(caller);
	gi_test_point("after_prepare");
}

void
gi_prepare_decision(GiCommitPlan *plan)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	ListCell *cell;

	foreach (cell, gi_remote_writers())
		plan->index_commits =
			add_call(plan->index_commits, lfirst(cell), "COMMIT", NULL);

	/* postgres_fdw has closed the connections that it is not to keep. */
	foreach (cell, plan->prepared)
	{
		const GiParticipant *participant = lfirst(cell);
		GiConn *conn = participant->conn;

		if (conn->pg == NULL)
			conn = gi_connect(conn->serverid, participant->roleid,
							  GI_CHANNEL_SHARD);
		plan->commits =
			add_call(plan->commits, conn, "COMMIT PREPARED", participant->gid);
	}
	MemoryContextSwitchTo(caller);
	ForceSyncCommit();
}

/*
 * Index servers go first.  Once a shard has committed, the worker takes the
 * stamps of its records to mean that their entries are in place.
 *
 * A cancel or a shutdown ends the wait for the standby.  If that is promoted
 * without the commit, it will roll back, so no server may commit yet.
 */
bool
gi_finish_prepared(const GiCommitPlan *plan, bool committed)
{
	if (!committed)
		return gi_remote_finish(plan->rollbacks);
	if ((!commit_awaits_standby() || gi_standby_has(XactLastCommitEnd)) &&
		gi_remote_finish(plan->index_commits) &&
		gi_remote_finish(plan->commits))
		return true;

	ereport(
		WARNING,
		(errcode(ERRCODE_CONNECTION_FAILURE),
		 errmsg(
			 "the transaction is committed, but not yet visible on all servers"),
		 errdetail(
			 "It is prepared there, and will be finished in the background."),
		 errhint(
			 "The view global_index.prepared_transactions lists what is waiting.")));
	return false;
}
