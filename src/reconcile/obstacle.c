/*
 * obstacle.c
 *	  The transactions that keep a janitor from rebuilding a member.
 *
 * A command waits for them.  A janitor has other members to see to, so it
 * notes who they are, and comes back until they have ended.  Only those count
 * that were there at first: on a busy table there is always some writer.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/sinvaladt.h"
#include "utils/memutils.h"

#include "reconcile/internal.h"
#include "trust/trust.h"

/* A wait shows in last_error once it has been met so often */
#define SHOWN_AFTER 5

static const char lockers_sql[] =
#include "reconcile/lockers.sql.inc"
	;

static void
replace_text(char **text, const char *value)
{
	if (*text != NULL)
		pfree(*text);
	*text =
		value != NULL ? MemoryContextStrdup(TopMemoryContext, value) : NULL;
}

void
gi_recovery_forget(GiRecovery *recovery)
{
	if (recovery->writers != NULL)
		pfree(recovery->writers);
	replace_text(&recovery->signature, NULL);
	replace_text(&recovery->lockers, NULL);
	*recovery = (GiRecovery){0};
}

static void
show_wait(GiRecovery *recovery, const GiMember *member, const char *what)
{
	if (++recovery->nwaits >= SHOWN_AFTER)
		gi_trust_set_error(member, psprintf("the rebuild waits for %s", what));
}

static VirtualTransactionId *
holders_of(Oid relid, LOCKMODE mode, int *count)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	return GetLockConflicts(&tag, mode, count);
}

static const char *
describe_transaction(int pid)
{
	return pid != 0 ? psprintf("the transaction of process %d", pid) :
					  "a prepared transaction";
}

static const char *
describe_holder(VirtualTransactionId holder)
{
	const PGPROC *process = gi_process_of(holder);

	return describe_transaction(process != NULL ? process->pid : 0);
}

bool
gi_recovery_lock(GiRecovery *recovery, const GiMember *member)
{
	VirtualTransactionId *holders;
	int count;

	if (ConditionalLockRelationOid(member->partition->relid, AccessShareLock))
		return true;
	holders = holders_of(member->partition->relid, AccessShareLock, &count);
	show_wait(recovery, member,
			  count > 0 ? psprintf("%s, which has locked the partition",
								   describe_holder(holders[0])) :
						  "a command that is about to lock the partition");
	return false;
}

void
gi_recovery_note_writers(GiRecovery *recovery, const GiMember *member)
{
	VirtualTransactionId *writers =
		holders_of(member->partition->relid, ShareLock, &recovery->nwriters);
	Size size = recovery->nwriters * sizeof(VirtualTransactionId);

	Assert(recovery->writers == NULL);
	recovery->writers =
		memcpy(MemoryContextAlloc(TopMemoryContext, size), writers, size);
	recovery->epoch = member->epoch;
	replace_text(&recovery->signature, member->signature);
}

bool
gi_recovery_awaits_writers(GiRecovery *recovery, const GiMember *member)
{
	for (; recovery->nwriters > 0; recovery->nwriters--)
	{
		VirtualTransactionId writer =
			recovery->writers[recovery->nwriters - 1];

		if (VirtualXactLock(writer, false))
			continue;
		show_wait(recovery, member,
				  psprintf("%s, which has written to the partition",
						   describe_holder(writer)));
		return true;
	}
	return false;
}

bool
gi_recovery_awaits_shard(GiRecovery *recovery, const GiMember *member,
						 bool for_writers)
{
	const GiPartition *partition = member->partition;
	GiConn *conn = gi_connect_owner(partition);
	const char *params[] = {
		partition->remote_table,
		for_writers ?
			"{RowExclusiveLock,ShareLock,ShareRowExclusiveLock,ExclusiveLock,AccessExclusiveLock}" :
			"{AccessExclusiveLock}",
		recovery->lockers};
	PGresult *result = gi_query(conn, lockers_sql, lengthof(params), params);
	bool any = !PQgetisnull(result, 0, 0);

	replace_text(&recovery->lockers,
				 any && for_writers ? PQgetvalue(result, 0, 0) : NULL);
	if (any)
		show_wait(recovery, member,
				  psprintf("%s on server \"%s\", which has a lock on table %s",
						   describe_transaction((int) strtol(
							   PQgetvalue(result, 0, 1), NULL, 10)),
						   conn->server_name, partition->remote_table));
	gi_clear(result);
	return any;
}
