/*
 * commit.c
 *	  The commit, and the other ends of transactions and subtransactions.
 *
 * No other file registers a transaction callback, so the order of all that
 * happens then can be read here.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "commands/trigger.h"
#include "storage/predicate.h"
#include "utils/guc.h"
#include "utils/resowner.h"

#include "constraint/foreign_key.h"
#include "remote/remote.h"
#include "store/store.h"
#include "trust/trust.h"
#include "wake/wake.h"
#include "write/order.h"
#include "write/write.h"
#include "xact/internal.h"

static bool
is_two_phase(void)
{
	return gi_xact.plan != NULL && gi_xact.plan->prepared != NIL;
}

/* Each gets a new, empty transaction, which is for postgres_fdw to commit */
static void
commit_in_order(List *participants)
{
	ListCell *cell;

	foreach (cell, participants)
	{
		gi_command(((GiParticipant *) lfirst(cell))->conn, "COMMIT; BEGIN");
		gi_test_point("after_ordered_commit");
	}
}

/*
 * Take the commit as far as the given phase.  An error in any phase aborts the
 * transaction here.  If a shard has committed by then, the keys stay in doubt
 * until the worker has repaired their entries.
 */
static void
commit_through(GiCommitPhase last)
{
	while (gi_xact.phase < last)
	{
		switch (++gi_xact.phase)
		{
			case GI_COMMIT_NOT_BEGUN:
				pg_unreachable();

			/* Do all that can fail for reasons of our own. */
			case GI_COMMIT_APPLY:
				gi_write_flush_all();
				while (gi_fk_act_on_vacated())
				{
					AfterTriggerFireDeferred();
					gi_write_flush_all();
				}
				gi_fk_check_exposed();
				gi_store_lock_splits();
				break;

			/* Several servers commit as one, in a safe order, or not at all. */
			case GI_COMMIT_PLAN:
				gi_check_shards_intact();
				gi_xact.plan = gi_commit_plan();
				gi_order_release();
				break;

			/*
			 * From here on, shards may have rows that the entries do not show.
			 * Core would look for a serialization failure only after they have
			 * committed.  Once that look has passed, a conflict fails the
			 * other side.
			 */
			case GI_COMMIT_DOUBT:
				PreCommit_CheckForSerializationFailure();
				gi_doubt_publish();
				break;

			/*
			 * An index server that has lost our connection has let go of our
			 * claims.  Whoever claims one of the keys later will see the doubt.
			 */
			case GI_COMMIT_CONFIRM:
				gi_remote_confirm();
				break;

			case GI_COMMIT_PREPARE:
				if (is_two_phase())
					gi_prepare_shards(gi_xact.plan);
				break;

			/* postgres_fdw's callback does the rest, one shard after another. */
			case GI_COMMIT_SHARDS:
				if (gi_xact.plan != NULL)
					commit_in_order(gi_xact.plan->in_order);
				break;

			/* Entries must not commit for rows that may yet be rolled back. */
			case GI_COMMIT_INDEX_SERVERS:
				if (gi_xact.written != NIL)
					gi_test_point("after_shard_commit");
				if (!is_two_phase())
					gi_remote_commit();
				break;

			/*
			 * Core does this when we return, and so decides for the prepared
			 * shards.  If there are none and our WAL holds only entries, the
			 * shards have made the rows durable, and keep the records until
			 * the worker has flushed it.  Should a crash lose this commit, the
			 * entries are repaired from those, so the client need not wait for
			 * the disk.
			 */
			case GI_COMMIT_COORDINATOR:
				if (is_two_phase())
					gi_prepare_decision(gi_xact.plan);
				else if (gi_xact.entries_end != InvalidXLogRecPtr &&
						 gi_xact.entries_end == XactLastRecEnd)
					set_config_option("synchronous_commit", "off", PGC_USERSET,
									  PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0,
									  false);
				break;
		}
	}
}

/*
 * postgres_fdw refuses to prepare, so no shard has changed.  A repair still
 * leaves doubt, for the readers that began before it.
 */
static void
prepare(void)
{
	gi_remote_refuse_prepare();
	commit_through(GI_COMMIT_DOUBT);
}

/* By now other backends see the transaction as ended.  This must not fail. */
static void
end_transaction(bool committed)
{
	bool finished =
		!is_two_phase() || gi_finish_prepared(gi_xact.plan, committed);

	if (!finished || (!committed && gi_xact.doubt_published))
		gi_worker_wake_at_end();
	if (committed && gi_xact.written != NIL && gi_server_note_write())
		gi_worker_wake_at_end();
	gi_write_end_transaction();
	gi_remote_end(1, committed);
	gi_doubt_conclude(committed && finished);
	gi_worker_end_eviction();
	gi_xact = (GiXact){.wakes_worker = gi_xact.wakes_worker};
}

static void
at_transaction_event(XactEvent event, void *arg)
{
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			commit_through(GI_COMMIT_COORDINATOR);
			break;
		case XACT_EVENT_PRE_PREPARE:
			prepare();
			break;
		case XACT_EVENT_PARALLEL_PRE_COMMIT:
			break;
		case XACT_EVENT_COMMIT:
		case XACT_EVENT_PARALLEL_COMMIT:
		case XACT_EVENT_PREPARE:
			end_transaction(true);
			break;
		case XACT_EVENT_ABORT:
		case XACT_EVENT_PARALLEL_ABORT:
			end_transaction(false);
			break;
	}
}

static void
before_postgres_fdw(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT)
		commit_through(GI_COMMIT_SHARDS);
}

/*
 * Callbacks run newest first, and postgres_fdw registers its own with its first
 * connection.  So ours from the start comes after it, and this one before.
 */
static void
get_ahead_of_postgres_fdw(void)
{
	RegisterXactCallback(before_postgres_fdw, NULL);
	gi_borrow_hook = NULL;
}

static void
at_subtransaction_event(SubXactEvent event, SubTransactionId subxact,
						SubTransactionId parent, void *arg)
{
	bool committed = event == SUBXACT_EVENT_COMMIT_SUB;
	int level = GetCurrentTransactionNestLevel();

	if (!committed && event != SUBXACT_EVENT_ABORT_SUB)
		return;
	if (gi_xact.move_level == level)
		gi_xact.move_level = committed ? level - 1 : 0;
	gi_write_end_subtransaction(level, committed);
	gi_remote_end(level, committed);
	if (!committed)
		gi_doubt_abort_subtransaction();
}

/* By now the transaction's invalidations are sent, and its locks released */
static void
after_release(ResourceReleasePhase phase, bool is_commit, bool is_top_level,
			  void *arg)
{
	if (gi_xact.wakes_worker && is_top_level &&
		phase == RESOURCE_RELEASE_AFTER_LOCKS &&
		CurrentResourceOwner == TopTransactionResourceOwner)
	{
		gi_xact.wakes_worker = false;
		gi_worker_wake();
	}
}

void
gi_xact_init(void)
{
	gi_commit_plan_init();
	gi_borrow_hook = get_ahead_of_postgres_fdw;
	RegisterXactCallback(at_transaction_event, NULL);
	RegisterSubXactCallback(at_subtransaction_event, NULL);
	RegisterResourceReleaseCallback(after_release, NULL);
}
