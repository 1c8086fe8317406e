/*
 * triggers.c
 *	  The internal triggers on the relations of an indexed table.
 *
 * All global indexes of a table share one set.  Internal triggers are not
 * dumped, so they always come from here.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "ddl/private.h"
#include "write/write.h"

#define CAPTURE_FUNCTION "capture_row"
#define GUARD_FUNCTION "guard"
#define TRUNCATE_FUNCTION "capture_truncate"
#define ROW_EVENTS                                                            \
	(TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE)

GI_FUNCTION_INFO(gi_capture_truncate);

/* Logical replication truncates without running a utility statement */
Datum
gi_capture_truncate(PG_FUNCTION_ARGS)
{
	TriggerData *data = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(
			ERROR,
			(errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
			 errmsg("function \"%s\" was not called by the trigger manager",
					TRUNCATE_FUNCTION)));

	if (gi_observed == NULL)
		gi_truncate_partitions(
			list_make1_oid(RelationGetRelid(data->tg_relation)));
	PG_RETURN_POINTER(NULL);
}

/* InvalidOid once the extension is gone */
static Oid
function_oid(const char *name)
{
	return GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
		PointerGetDatum(buildoidvector(NULL, 0)),
		ObjectIdGetDatum(get_namespace_oid(GI_EXTENSION, true)));
}

static bool
is_ours(HeapTuple tuple)
{
	Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);

	return trigger->tgisinternal &&
		   (trigger->tgfoid == function_oid(CAPTURE_FUNCTION) ||
			trigger->tgfoid == function_oid(TRUNCATE_FUNCTION) ||
			trigger->tgfoid == function_oid(GUARD_FUNCTION));
}

/* Copies of the pg_trigger rows of a relation's triggers that are ours */
static List *
our_triggers(Relation catalog, Oid relid)
{
	List *tuples = NIL;
	SysScanDesc scan;
	ScanKeyData key;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, TriggerRelidNameIndexId, true, NULL, 1,
							  &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		if (is_ours(tuple))
			tuples = lappend(tuples, heap_copytuple(tuple));
	}
	systable_endscan(scan);
	return tuples;
}

bool
gi_triggers_exist(Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	bool exist = our_triggers(catalog, relid) != NIL;

	table_close(catalog, AccessShareLock);
	return exist;
}

static void
create_trigger(Oid relid, const char *function, int16 timing, bool row,
			   int16 events)
{
	CreateTrigStmt *stmt = makeNode(CreateTrigStmt);

	/* Triggers fire in order of name, and capitals come before most users' */
	stmt->trigname = psprintf("GlobalIndex_%s", function);
	stmt->row = row;
	stmt->timing = timing;
	stmt->events = events;
	CreateTriggerFiringOn(stmt, NULL, relid, InvalidOid, InvalidOid,
						  InvalidOid, function_oid(function), InvalidOid, NULL,
						  true, false, TRIGGER_FIRES_ALWAYS);
	CommandCounterIncrement();
}

static void
create_triggers(Oid relid)
{
	switch (get_rel_relkind(relid))
	{
		case RELKIND_RELATION:
			create_trigger(relid, CAPTURE_FUNCTION, TRIGGER_TYPE_AFTER, true,
						   ROW_EVENTS);
			create_trigger(relid, TRUNCATE_FUNCTION, TRIGGER_TYPE_AFTER, false,
						   TRIGGER_TYPE_TRUNCATE);
			gi_add_trigger_conditions(relid);
			break;
		case RELKIND_FOREIGN_TABLE:
			/* The shard logs a TRUNCATE, so that needs no guard */
			create_trigger(relid, GUARD_FUNCTION, TRIGGER_TYPE_BEFORE, false,
						   ROW_EVENTS);
			break;
		default:
			create_trigger(relid, GUARD_FUNCTION, TRIGGER_TYPE_BEFORE, false,
						   ROW_EVENTS | TRIGGER_TYPE_TRUNCATE);
			break;
	}
}

/*
 * Give a relation its triggers.  If it has them, undo what DISABLE TRIGGER ALL
 * or ENABLE TRIGGER ALL did: like any index, this one cannot be turned off.
 */
void
gi_triggers_ensure(Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	List *tuples = our_triggers(catalog, relid);
	ListCell *cell;

	foreach (cell, tuples)
	{
		HeapTuple tuple = lfirst(cell);
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);

		if (trigger->tgenabled == TRIGGER_FIRES_ALWAYS)
			continue;
		trigger->tgenabled = TRIGGER_FIRES_ALWAYS;
		CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
		CacheInvalidateRelcacheByRelid(relid);
	}
	table_close(catalog, RowExclusiveLock);

	if (tuples == NIL)
		create_triggers(relid);
}

/*
 * Take the triggers off a tree that no index covers any more.  Core would lock
 * out readers and writers for that.  There is no need: these triggers are never
 * deferred, and a statement that is running fires its own copy, to no effect.
 */
void
gi_triggers_remove(Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	ListCell *member;
	ListCell *cell;

	foreach (member, gi_tree_of(relid, ShareUpdateExclusiveLock))
	{
		foreach (cell, our_triggers(catalog, lfirst_oid(member)))
		{
			HeapTuple tuple = lfirst(cell);

			deleteDependencyRecordsFor(
				TriggerRelationId, ((Form_pg_trigger) GETSTRUCT(tuple))->oid,
				false);
			CatalogTupleDelete(catalog, &tuple->t_self);
			CacheInvalidateRelcacheByRelid(lfirst_oid(member));
		}
	}
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/* Refuse a command that names a trigger of ours */
void
gi_triggers_protect(Oid triggeroid)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	HeapTuple tuple =
		get_catalog_object_by_oid(catalog, Anum_pg_trigger_oid, triggeroid);

	if (HeapTupleIsValid(tuple) && is_ours(tuple))
		ereport(
			ERROR,
			(errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			 errmsg(
				 "cannot drop or disable a trigger that maintains global indexes"),
			 errhint("Drop the indexes instead.")));
	table_close(catalog, AccessShareLock);
}
