/*
 * util.c
 *	  The few services that all parts share.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "common/hashfn.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"
#include "utils/syscache.h"
#include "utils/varlena.h"
#include "utils/wait_event.h"

#include "util/util.h"

GiXact gi_xact;
bool gi_no_preload;

static char *test_points;

void
gi_xact_note_move(void)
{
	if (gi_xact.move_level == 0)
		gi_xact.move_level = GetCurrentTransactionNestLevel();
}

void
gi_refuse_no_preload(void)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg("global_index must be loaded when the server starts"),
		 errhint(
			 "Add global_index to shared_preload_libraries, and restart the server.")));
}

const Pg_finfo_record *
gi_function_info(const char *name)
{
	static const Pg_finfo_record version_1 = {1};

	/* Reads need the first, commands the second, and pg_dump the third. */
	if (gi_no_preload && strcmp(name, "gi_handler") != 0 &&
		strcmp(name, "gi_sql_load") != 0 &&
		strcmp(name, "gi_sql_list_splits") != 0)
		gi_refuse_no_preload();
	return &version_1;
}

void
gi_util_init(void)
{
	DefineCustomStringVariable(
		"global_index.test_points",
		"Places where tests make a process wait or fail.", NULL, &test_points,
		"", PGC_SUSET,
		GUC_NOT_IN_SAMPLE | GUC_NO_SHOW_ALL | GUC_SUPERUSER_ONLY, NULL, NULL,
		NULL);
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

HeapTuple
gi_system_tuple(Oid catalogid, Oid indexoid, AttrNumber attnum, Oid value,
				Snapshot snapshot)
{
	Relation catalog = table_open(catalogid, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, attnum, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(value));
	scan = systable_beginscan(catalog, indexoid, true, snapshot, 1, &key);
	tuple = heap_copytuple(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tuple;
}

bool
gi_is_c_function(Oid function, const char *name, int nargs)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool result;

	if (!HeapTupleIsValid(tuple))
		return false;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	result = form->prolang == ClanguageId && form->pronargs == nargs &&
			 strcmp(NameStr(form->proname), name) == 0;
	ReleaseSysCache(tuple);
	return result;
}

bool
gi_has_parameter(Node *node, void *context)
{
	if (node != NULL && IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_EXTERN;
	return expression_tree_walker(node, gi_has_parameter, context);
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
gi_qualified_name(Oid relid)
{
	return quote_qualified_identifier(
		get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid));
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
