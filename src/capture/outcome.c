/*
 * outcome.c
 *	  What this server's history says about a transaction prepared on a shard.
 *
 * That it has committed here is always proof.  That it has not is proof only
 * if our history is the whole one: a copy of the coordinator, or a standby
 * that lagged, can lack a commit on which some shards have already acted.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "replication/walsender_private.h"
#include "storage/lock.h"
#include "storage/lwlock.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/xid8.h"

#include "capture/internal.h"
#include "capture/outcome.h"
#include "trust/trust.h"

char *
gi_gid_prefix(void)
{
	return psprintf(GI_EXTENSION ":%.*s:", GI_OWNER_TAG_LENGTH,
					gi_identity()->coordinator);
}

static char *
boot_prefix(void)
{
	return psprintf("%s%016llx:", gi_gid_prefix(),
					(unsigned long long) gi_boot_id());
}

char *
gi_gid_make(int n, int total)
{
	return psprintf("%s" UINT64_FORMAT ":%d/%d", boot_prefix(),
					U64FromFullTransactionId(GetTopFullTransactionId()), n,
					total);
}

bool
gi_gid_is_of_this_boot(const char *gid)
{
	const char *prefix = boot_prefix();

	return strncmp(gid, prefix, strlen(prefix)) == 0;
}

/* pg_xact_status() copes with IDs that are too old to look up */
GiOutcome
gi_xid_outcome(FullTransactionId xid)
{
	LOCAL_FCINFO(call, 1);
	const char *status;
	Datum result;

	InitFunctionCallInfoData(*call, NULL, 1, InvalidOid, NULL, NULL);
	call->args[0] = (NullableDatum){.value = FullTransactionIdGetDatum(xid)};
	result = pg_xact_status(call);
	if (call->isnull)
		return GI_OUTCOME_UNKNOWN;

	status = TextDatumGetCString(result);
	if (strcmp(status, "committed") == 0)
		return GI_OUTCOME_COMMIT;
	return strcmp(status, "aborted") == 0 ? GI_OUTCOME_ROLLBACK :
											GI_OUTCOME_RUNNING;
}

/* A backend keeps the lock on its ID while it finishes on the shards */
static bool
is_being_finished(FullTransactionId xid)
{
	LOCKTAG tag;

	SET_LOCKTAG_TRANSACTION(tag, XidFromFullTransactionId(xid));
	if (LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, ShareLock, false);
	return false;
}

bool
gi_standby_has(XLogRecPtr lsn)
{
	bool confirmed;

	LWLockAcquire(SyncRepLock, LW_SHARED);
	confirmed = WalSndCtl->lsn[SYNC_REP_WAIT_WRITE] >= lsn;
	LWLockRelease(SyncRepLock);
	return confirmed;
}

/*
 * We are the server that began it, or have been promoted in its place and no
 * shard was told to commit before a standby had that commit.
 */
static bool
has_whole_history(const GiDecision *decision, bool has_won)
{
	if (RecoveryInProgress())
		return false;
	return strcmp(decision->owner, gi_identity()->owner) == 0 ||
		   (has_won && decision->sync_timeline != 0 &&
			GetWALInsertionTimeLine() > decision->sync_timeline);
}

GiOutcome
gi_outcome_of(const GiDecision *decision, bool has_won)
{
	GiOutcome outcome;

	if (is_being_finished(decision->xid))
		return GI_OUTCOME_RUNNING;
	outcome = gi_xid_outcome(decision->xid);
	if (outcome == GI_OUTCOME_ROLLBACK &&
		!has_whole_history(decision, has_won))
		return GI_OUTCOME_UNKNOWN;
	return outcome;
}
