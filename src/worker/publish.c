/*
 * publish.c
 *	  When to tell the standbys about the watermarks.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/guc.h"

#include "trust/standby.h"
#include "worker/internal.h"

/* Milliseconds between looks at the watermarks */
#define PUBLISH_INTERVAL 100

/* A backup replays nothing, and a logical sender is connected to a database */
static bool
has_standby(void)
{
	for (int i = 0; i < max_wal_senders; i++)
	{
		WalSnd *sender = &WalSndCtl->walsnds[i];
		const PGPROC *process;
		pid_t pid;

		SpinLockAcquire(&sender->mutex);
		pid = sender->apply != InvalidXLogRecPtr ? sender->pid : 0;
		SpinLockRelease(&sender->mutex);
		process = BackendPidGetProc(pid);
		if (process != NULL && !OidIsValid(process->databaseId))
			return true;
	}
	return false;
}

static void
write_bulletin(const GiIndex *index, void *wrote)
{
	if (index->table->nforeign == 0 || !gi_catalog_has(GI_VERSION_1_1) ||
		!gi_standby_inform(index))
		return;

	/* A synchronous standby that is slow must not hold up the polls. */
	set_config_option("synchronous_commit", "off", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_LOCAL, true, 0, false);
	*(bool *) wrote = true;
}

GiUptime
gi_publish(void)
{
	static GiUptime due = GI_AT_ONCE;
	static int last_failure;
	bool wrote = false;
	ErrorData *error;

	if (gi_uptime() < due)
		return due;
	if (!has_standby())
		return GI_NEVER;

	due = gi_uptime() + PUBLISH_INTERVAL;
	error = gi_visit_indexes(write_bulletin, &wrote);
	gi_log_new_error(error, "publish watermarks for standbys", &last_failure);

	/* Only what is flushed is sent. */
	if (wrote)
		XLogFlush(XactLastCommitEnd);
	return due;
}
