/*
 * worker.c
 *	  The main loop of a database's worker.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

#include "worker/internal.h"

/* Milliseconds between looks at the catalog, when nobody asks for one */
#define REVIEW_INTERVAL 1000

typedef struct Review
{
	bool collect; /* free the shared memory of what has been dropped */
	bool any_table;
} Review;

static void
review_catalog(void *arg)
{
	Review *review = arg;
	List *roots = gi_catalog_exists() ? gi_indexed_tables() : NIL;
	ListCell *cell;

	gi_chores_begin();
	foreach (cell, roots)
	{
		Oid root = lfirst_oid(cell);
		const GiTable *table = NULL;

		/* Whoever has it locked will wake us. */
		if (ConditionalLockRelationOid(root, AccessShareLock) &&
			(table = gi_table_of(root)) == NULL)
			continue;
		gi_followers_list(root, table);
		if (table != NULL)
			gi_chores_note(table);
	}
	gi_chores_end();
	gi_followers_sweep();
	if (review->collect)
		gi_trust_collect();
	review->any_table = roots != NIL;
}

/* Returns whether there is still a reason to stay */
static bool
review(bool collect)
{
	static int last_failure;
	Review review = {.collect = collect};
	ErrorData *error = gi_transact(review_catalog, &review);

	gi_log_new_error(error, "read its catalog", &last_failure);
	return error != NULL || review.any_table || gi_chores_remain();
}

void
gi_worker_main(Datum arg)
{
	MemoryContext scratch = AllocSetContextCreate(
		TopMemoryContext, "global_index worker", ALLOCSET_DEFAULT_SIZES);
	GiUptime next_review = GI_AT_ONCE;
	GiUptime next_bulletin;

	if (!gi_seat_take(DatumGetObjectId(arg)))
		proc_exit(0);
	gi_process_begin(DatumGetObjectId(arg));
	gi_process_set_lock_timeout(GI_BRIEF_LOCK_TIMEOUT);

	before_shmem_exit(gi_leases_release, 0);

	MemoryContextSwitchTo(scratch);
	for (;;)
	{
		bool woken = gi_seat_was_woken();

		if (woken || gi_uptime() >= next_review)
		{
			if (!review(woken) && gi_seat_give_up())
				proc_exit(0);
			next_review = gi_uptime() + REVIEW_INTERVAL;

			/* Autovacuum has to hear of our changes. */
			pgstat_report_stat(false);
		}
		if (woken)
			gi_followers_hurry();

		if (gi_chores_run())
			next_review = GI_AT_ONCE;
		next_bulletin = gi_publish();
		gi_followers_run(Min(next_review, next_bulletin));
		gi_leases_confirm();
		gi_process_interrupts();
		MemoryContextReset(scratch);
	}
}
