/*
 * global_index.c
 *	  Loading the library, and the few services that all parts share.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/resowner.h"
#include "utils/varlena.h"
#include "utils/wait_event.h"

#include "catalog/gi_catalog.h"
#include "ddl/ddl.h"
#include "entries/entries.h"
#include "modify/modify.h"
#include "remote/remote.h"
#include "route/route.h"
#include "scan/scan.h"
#include "trust/trust.h"
#include "wake/wake.h"
#include "worker/worker.h"
#include "write/write.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static char *test_points;

void
_PG_init(void)
{
	/*
	 * pg_upgrade loads each library to see that it exists, and restores the
	 * schema, in servers that need not preload anything.  No row is written.
	 */
	if (!process_shared_preload_libraries_in_progress && !IsBinaryUpgrade)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("global_index must be loaded when the server starts"),
			 errhint(
				 "Add global_index to shared_preload_libraries, and restart the server.")));

	gi_catalog_init();
	gi_ddl_init();
	if (!process_shared_preload_libraries_in_progress)
		return;

	DefineCustomStringVariable(
		"global_index.test_points",
		"Places where tests make a process wait or fail.", NULL, &test_points,
		"", PGC_SUSET,
		GUC_NOT_IN_SAMPLE | GUC_NO_SHOW_ALL | GUC_SUPERUSER_ONLY, NULL, NULL,
		NULL);

	/*
	 * Transaction callbacks run newest first.  So doubt is published, and a
	 * split locks, before index servers commit; and doubt is resolved after
	 * that.
	 */
	gi_wake_init();
	gi_trust_init();
	gi_remote_init();
	gi_entries_init();
	gi_write_init();
	gi_route_init();
	gi_scan_init();
	gi_modify_init();
	gi_worker_init();

	MarkGUCPrefixReserved(GI_EXTENSION);
}

void
gi_become(Oid roleid, GiSavedRole *saved)
{
	GetUserIdAndSecContext(&saved->roleid, &saved->sec_context);
	SetUserIdAndSecContext(roleid,
						   saved->sec_context | SECURITY_RESTRICTED_OPERATION);
	saved->guc_level = NewGUCNestLevel();
	set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET,
					  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

void
gi_unbecome(const GiSavedRole *saved)
{
	AtEOXact_GUC(false, saved->guc_level);
	SetUserIdAndSecContext(saved->roleid, saved->sec_context);
}

ErrorData *
gi_attempt(void (*function)(void *), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		function(arg);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

void
gi_sleep(long milliseconds)
{
	static uint32 event;

	if (event == 0)
		event = WaitEventExtensionNew("GlobalIndexSleep");
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 milliseconds, event);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

void
gi_test_point(const char *name)
{
	List *items;
	ListCell *cell;

	if (likely(test_points == NULL || test_points[0] == '\0') ||
		!SplitGUCList(pstrdup(test_points), ',', &items))
		return;

	foreach (cell, items)
	{
		if (strcmp(lfirst(cell), psprintf("%s:error", name)) == 0)
			ereport(ERROR, (errcode(ERRCODE_RAISE_EXCEPTION),
							errmsg("error at test point \"%s\"", name)));

		if (strcmp(lfirst(cell), psprintf("%s:wait", name)) == 0)
		{
			int32 hash = (int32) hash_bytes((const unsigned char *) name,
											(int) strlen(name));
			int level = NewGUCNestLevel();

			set_config_option("lock_timeout", "0", PGC_USERSET, PGC_S_SESSION,
							  GUC_ACTION_SAVE, true, 0, false);
			DirectFunctionCall1(pg_advisory_lock_shared_int8,
								Int64GetDatum(hash));
			DirectFunctionCall1(pg_advisory_unlock_shared_int8,
								Int64GetDatum(hash));
			AtEOXact_GUC(true, level);
		}
	}
}

int
gi_limit_waits(int timeout)
{
	int level = NewGUCNestLevel();

	if (timeout > 0 && (LockTimeout == 0 || timeout < LockTimeout))
		set_config_option("lock_timeout", psprintf("%d", timeout), PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	return level;
}

DefElem *
gi_find_option(List *options, const char *name)
{
	ListCell *cell;

	foreach (cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return lfirst(cell);
	return NULL;
}

char *
gi_digest(const char *string)
{
	bytea *hash = DatumGetByteaPP(
		DirectFunctionCall1(sha256_bytea, CStringGetTextDatum(string)));
	char *hex = palloc0(2 * VARSIZE_ANY_EXHDR(hash) + 1);

	hex_encode(VARDATA_ANY(hash), VARSIZE_ANY_EXHDR(hash), hex);
	return hex;
}
