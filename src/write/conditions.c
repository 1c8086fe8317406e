/*
 * conditions.c
 *	  Giving a partition's row trigger the WHEN clause that captures changes.
 *
 * A clause that reads OLD cannot serve INSERT, so the one trigger becomes
 * three.  The catalog is changed by hand: CREATE TRIGGER would have to wait
 * for the writers of every partition when the extension is updated.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "write/internal.h"

GI_FUNCTION_INFO(gi_sql_add_conditions);

static Oid
find_function(const char *name, int nargs)
{
	Oid type = ANYOID;

	return GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
		PointerGetDatum(buildoidvector(&type, nargs)),
		ObjectIdGetDatum(get_namespace_oid(GI_EXTENSION, false)));
}

static Var *
system_column(int varno, AttrNumber attnum, Oid type)
{
	return makeVar(varno, attnum, type, -1, InvalidOid, 0);
}

/* A whole-row argument would have all of its values fetched from TOAST */
static Datum
condition(Oid function, int event)
{
	List *args = list_make1(system_column(
		event == TRIGGER_TYPE_DELETE ? PRS2_OLD_VARNO : PRS2_NEW_VARNO,
		TableOidAttributeNumber, OIDOID));

	if (event != TRIGGER_TYPE_INSERT)
		args = lappend(args,
					   system_column(PRS2_OLD_VARNO,
									 SelfItemPointerAttributeNumber, TIDOID));
	if (event != TRIGGER_TYPE_DELETE)
		args = lappend(args,
					   system_column(PRS2_NEW_VARNO,
									 SelfItemPointerAttributeNumber, TIDOID));
	return CStringGetTextDatum(
		nodeToString(makeFuncExpr(function, BOOLOID, args, InvalidOid,
								  InvalidOid, COERCE_EXPLICIT_CALL)));
}

/* The trigger for INSERT takes the original's place */
static void
derive_trigger(Relation catalog, HeapTuple original, Oid function, int event,
			   const char *name)
{
	int column = Anum_pg_trigger_tgqual;
	Datum qual = condition(function, event);
	bool isnull = false;
	HeapTuple tuple = heap_modify_tuple_by_cols(
		original, RelationGetDescr(catalog), 1, &column, &qual, &isnull);
	Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);
	ObjectAddress self;
	ObjectAddress other;

	if (event != TRIGGER_TYPE_INSERT)
		trigger->oid = GetNewOidWithIndex(catalog, TriggerOidIndexId,
										  Anum_pg_trigger_oid);
	trigger->tgtype = (int16) (TRIGGER_TYPE_ROW | TRIGGER_TYPE_AFTER | event);

	/* Clauses are evaluated in order of name, and ours has to be the first. */
	namestrcpy(&trigger->tgname,
			   psprintf("!GlobalIndex_%s_%u", name, trigger->oid));
	if (event == TRIGGER_TYPE_INSERT)
	{
		CatalogTupleUpdate(catalog, &original->t_self, tuple);
		return;
	}
	CatalogTupleInsert(catalog, tuple);
	ObjectAddressSet(self, TriggerRelationId, trigger->oid);
	ObjectAddressSet(other, ProcedureRelationId, trigger->tgfoid);
	recordDependencyOn(&self, &other, DEPENDENCY_NORMAL);
	ObjectAddressSet(other, RelationRelationId, trigger->tgrelid);
	recordDependencyOn(&self, &other, DEPENDENCY_AUTO);
}

void
gi_add_trigger_conditions(Oid relid)
{
	Relation catalog;
	SysScanDesc scan;
	ScanKeyData key;
	HeapTuple tuple;
	Oid capture_row;
	Oid function;

	/* Either an update of the extension sees these triggers, or we see it. */
	LockRelationOid(
		get_relname_relid("store", get_namespace_oid(GI_EXTENSION, false)),
		RowExclusiveLock);
	function = find_function("capture_change", 1);
	if (!OidIsValid(function))
		return;

	capture_row = find_function("capture_row", 0);
	catalog = table_open(TriggerRelationId, RowExclusiveLock);
	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL,
							  OidIsValid(relid) ? 1 : 0, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);

		if (trigger->tgfoid != capture_row || !trigger->tgisinternal ||
			!heap_attisnull(tuple, Anum_pg_trigger_tgqual, NULL))
			continue;

		/* It may be being dropped. */
		LockRelationOid(trigger->tgrelid, AccessShareLock);
		if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(trigger->tgrelid)))
			continue;
		derive_trigger(catalog, tuple, function, TRIGGER_TYPE_INSERT,
					   "insert");
		derive_trigger(catalog, tuple, function, TRIGGER_TYPE_UPDATE,
					   "update");
		derive_trigger(catalog, tuple, function, TRIGGER_TYPE_DELETE,
					   "delete");
		CacheInvalidateRelcacheByRelid(trigger->tgrelid);
	}
	systable_endscan(scan);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/* For the script that updates the extension */
Datum
gi_sql_add_conditions(PG_FUNCTION_ARGS)
{
	gi_add_trigger_conditions(InvalidOid);
	PG_RETURN_VOID();
}
