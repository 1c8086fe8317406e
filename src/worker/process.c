/*
 * process.c
 *	  What the background processes do alike: starting, idling, and outliving
 *	  errors.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "portability/instr_time.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "worker/internal.h"

typedef struct Call
{
	void (*function)(void *);
	void *arg;
} Call;

typedef struct Visit
{
	void (*function)(const GiIndex *, void *);
	void *arg;
} Visit;

void
gi_describe_process(BackgroundWorker *process, const char *type,
					const char *function, Oid dbid)
{
	memset(process, 0, sizeof(BackgroundWorker));
	snprintf(process->bgw_type, BGW_MAXLEN, GI_EXTENSION " %s", type);
	if (OidIsValid(dbid))
		snprintf(process->bgw_name, BGW_MAXLEN,
				 GI_EXTENSION " %s for database %u", type, dbid);
	else
		strlcpy(process->bgw_name, process->bgw_type, BGW_MAXLEN);
	strlcpy(process->bgw_library_name, GI_EXTENSION, BGW_MAXLEN);
	strlcpy(process->bgw_function_name, function, BGW_MAXLEN);
	process->bgw_flags =
		BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
	process->bgw_start_time = BgWorkerStart_RecoveryFinished;
	process->bgw_restart_time = BGW_NEVER_RESTART;
	process->bgw_main_arg = ObjectIdGetDatum(dbid);
	if (OidIsValid(dbid))
		process->bgw_notify_pid = MyProcPid;
}

void
gi_process_begin(Oid dbid)
{
	static const char *const settings[][2] = {
		{"search_path", "pg_catalog, pg_temp"},
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"lock_timeout", "0"},
		{"transaction_timeout", "0"},
	};

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(dbid, InvalidOid, 0);

	for (int i = 0; i < lengthof(settings); i++)
		if (GetConfigOption(settings[i][0], true, false) != NULL)
			SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET,
							PGC_S_SESSION);
}

void
gi_process_interrupts(void)
{
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

void
gi_process_set_lock_timeout(const char *timeout)
{
	SetConfigOption("lock_timeout", timeout, PGC_SUSET, PGC_S_SESSION);
}

GiUptime
gi_uptime(void)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	return (GiUptime) INSTR_TIME_GET_MICROSEC(now) / 1000;
}

TimestampTz
gi_time_at(GiUptime uptime)
{
	return TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
									   Max(uptime - gi_uptime(), 0));
}

void
gi_process_idle(long timeout)
{
	static uint32 event;

	if (event == 0)
		event = WaitEventExtensionNew("GlobalIndexIdle");
	(void) WaitLatch(MyLatch,
					 WL_LATCH_SET | WL_EXIT_ON_PM_DEATH |
						 (timeout >= 0 ? WL_TIMEOUT : 0),
					 timeout, event);
	ResetLatch(MyLatch);
	gi_process_interrupts();
}

ErrorData *
gi_survive(void (*function)(void *), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		function(arg);
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	return error;
}

static void
call_in_transaction(void *arg)
{
	const Call *call = arg;
	MemoryContext caller = CurrentMemoryContext;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(caller);
	call->function(call->arg);
	PopActiveSnapshot();
	CommitTransactionCommand();
}

ErrorData *
gi_transact(void (*function)(void *), void *arg)
{
	Call call = {function, arg};

	return gi_survive(call_in_transaction, &call);
}

static void
visit_indexes(void *arg)
{
	const Visit *visit = arg;
	ListCell *root;

	foreach (root, gi_catalog_exists() ? gi_indexed_tables() : NIL)
	{
		const GiTable *table =
			ConditionalLockRelationOid(lfirst_oid(root), AccessShareLock) ?
				gi_table_of(lfirst_oid(root)) :
				NULL;
		ListCell *cell;

		foreach (cell, table != NULL ? table->indexes : NIL)
			visit->function(lfirst(cell), visit->arg);
	}
}

ErrorData *
gi_visit_indexes(void (*function)(const GiIndex *, void *), void *arg)
{
	return gi_transact(visit_indexes, &(Visit){function, arg});
}

/* Those who may read last_error may not read the table */
static bool
may_quote_values(const ErrorData *error)
{
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	return category == ERRCODE_DATA_EXCEPTION ||
		   category == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
		   category == ERRCODE_PLPGSQL_ERROR;
}

bool
gi_show_error(const GiMember *member, const ErrorData *error)
{
	if (error == NULL)
		return gi_trust_set_error(member, NULL);
	if (may_quote_values(error))
		return gi_trust_set_error(
			member,
			psprintf(
				"a row cannot be indexed (SQLSTATE %s): see the server log",
				unpack_sql_state(error->sqlerrcode)));
	if (error->detail != NULL &&
		ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_CONNECTION_EXCEPTION)
		return gi_trust_set_error(
			member, psprintf("%s: %s", error->message, error->detail));
	return gi_trust_set_error(member, error->message);
}

void
gi_log_error(const ErrorData *error, const char *activity)
{
	ereport(LOG,
			(errcode(error->sqlerrcode),
			 errmsg("global_index could not %s: %s", activity, error->message),
			 error->detail ? errdetail_internal("%s", error->detail) : 0,
			 error->hint ? errhint("%s", error->hint) : 0));
}

void
gi_log_new_error(const ErrorData *error, const char *activity, int *last)
{
	if (error != NULL && error->sqlerrcode != *last &&
		error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		gi_log_error(error, activity);
	*last = error != NULL ? error->sqlerrcode : 0;
}
