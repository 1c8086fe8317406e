/*
 * rows.c
 *	  Finding, reading and writing the extension's own tables.
 *
 * They are treated like system catalogs: no privilege is checked, and a scan
 * sees the latest rows through a catalog snapshot, which is also available on
 * a standby, in parallel mode, and before the transaction's first snapshot.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_extension.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/private.h"

static const struct
{
	const char *name;
	GiVersion since;
} relations[GI_NUM_RELATIONS] = {
	[GI_REL_ID_SEQ] = {"id_seq", GI_VERSION_1_0},
	[GI_REL_COORDINATOR] = {"coordinator", GI_VERSION_1_0},
	[GI_REL_STORE] = {"store", GI_VERSION_1_0},
	[GI_REL_MEMBER] = {"member", GI_VERSION_1_0},
	[GI_REL_PROGRESS] = {"progress", GI_VERSION_1_0},
	[GI_REL_LEFTOVER] = {"leftover", GI_VERSION_1_0},
	[GI_REL_SPLIT] = {"split", GI_VERSION_1_1},
	[GI_REL_DECISION] = {"decision", GI_VERSION_1_1},
	[GI_REL_BULLETIN] = {"bulletin", GI_VERSION_1_1},
	[GI_REL_DUPLICATE] = {"duplicate", GI_VERSION_1_1},
	[GI_REL_SCHEDULE] = {"schedule", GI_VERSION_1_1},
	[GI_REL_PREPARATION] = {"preparation", GI_VERSION_1_1},
	[GI_REL_COLLISION] = {"collision", GI_VERSION_1_1},
};

static const char *const version_names[] = {
	[GI_VERSION_1_0] = "1.0",
	[GI_VERSION_1_1] = "1.1",
};

static enum
{
	EXTENSION_UNKNOWN,
	EXTENSION_ABSENT,
	EXTENSION_PRESENT
} extension_state;

static GiVersion installed;
static Oid relation_oids[GI_NUM_RELATIONS];
static uint64 invalidations;
static char *identity;

/*
 * Returns false if the extension is absent.  A version that is not known was
 * installed with a library that the server has not loaded yet.  It counts as
 * the newest known, since an error here would fail every statement.
 */
static bool
find_version(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool found;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber,
				F_NAMEEQ, CStringGetDatum(GI_EXTENSION));
	scan =
		systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);
	found = HeapTupleIsValid(tuple);
	if (found)
	{
		bool isnull;
		char *name = TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_extension_extversion,
						 RelationGetDescr(catalog), &isnull));

		installed = GI_VERSION_1_0;
		while (installed < lengthof(version_names) - 1 &&
			   strcmp(name, version_names[installed]) != 0)
			installed++;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/*
 * Half way through CREATE or DROP EXTENSION, the extension counts as absent.
 * Half way through an update, it counts as not updated.
 */
static bool
find_relations(void)
{
	Oid schema = get_namespace_oid(GI_EXTENSION, true);

	if (!OidIsValid(schema) || !find_version())
		return false;

	for (int i = 0; i < GI_NUM_RELATIONS; i++)
	{
		GiVersion since = relations[i].since;

		relation_oids[i] = InvalidOid;
		if (since > installed)
			continue;
		relation_oids[i] = get_relname_relid(relations[i].name, schema);
		if (OidIsValid(relation_oids[i]))
			continue;
		if (since == GI_VERSION_1_0)
			return false;
		installed = since - 1;
	}
	return true;
}

bool
gi_catalog_exists(void)
{
	while (unlikely(extension_state == EXTENSION_UNKNOWN))
	{
		uint64 before = invalidations;
		bool found = find_relations();

		if (invalidations == before)
			extension_state = found ? EXTENSION_PRESENT : EXTENSION_ABSENT;
	}
	return extension_state == EXTENSION_PRESENT;
}

bool
gi_catalog_has(GiVersion version)
{
	return gi_catalog_exists() && installed >= version;
}

void
gi_catalog_require(GiVersion version, const char *action)
{
	if (!gi_catalog_exists())
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("cannot %s without extension \"%s\"", action,
							   GI_EXTENSION),
						errhint("Run CREATE EXTENSION %s.", GI_EXTENSION)));
	if (!gi_catalog_has(version))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "cannot %s before extension \"%s\" is updated to version %s",
				 action, GI_EXTENSION, version_names[version]),
			 errhint("Run ALTER EXTENSION %s UPDATE.", GI_EXTENSION)));
}

bool
gi_relations_invalidate(Oid relid)
{
	invalidations++;

	/* While the extension is absent, any new relation may be one of its own */
	if (!OidIsValid(relid) || extension_state != EXTENSION_PRESENT)
		extension_state = EXTENSION_UNKNOWN;
	for (int i = 0; i < GI_NUM_RELATIONS; i++)
		if (relid == relation_oids[i])
			extension_state = EXTENSION_UNKNOWN;

	if (!OidIsValid(relid) || relid == relation_oids[GI_REL_COORDINATOR])
		identity = NULL;

	/* Vacuuming the members counts, so that no cached xmin wraps around */
	return !OidIsValid(relid) || relid == relation_oids[GI_REL_STORE] ||
		   relid == relation_oids[GI_REL_MEMBER];
}

Oid
gi_relation_oid(GiRelation which)
{
	gi_catalog_require(relations[which].since, "use this feature");
	return relation_oids[which];
}

Oid
gi_relation_owner(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return owner;
}

Oid
gi_catalog_owner(void)
{
	return gi_relation_owner(gi_relation_oid(GI_REL_STORE));
}

const char *
gi_coordinator_identity(void)
{
	/* Never freed, because callers may keep the pointer */
	static char *last;
	GiRows rows;
	char *value;

	if (identity != NULL)
		return identity;

	gi_rows_begin(&rows, GI_REL_COORDINATOR, InvalidOid, AccessShareLock);
	if (!gi_rows_next(&rows))
		ereport(ERROR,
				(errcode(ERRCODE_DATA_CORRUPTED),
				 errmsg("table \"%s.coordinator\" is empty", GI_EXTENSION)));

	/* A database that is made from this one as a template has the same row */
	value =
		psprintf("%s %u", TextDatumGetCString(rows.values[0]), MyDatabaseId);
	gi_rows_end(&rows);

	if (last == NULL || strcmp(last, value) != 0)
		last = MemoryContextStrdup(TopMemoryContext, value);
	identity = last;
	return identity;
}

void
gi_rows_begin(GiRows *rows, GiRelation which, Oid key, LOCKMODE lockmode)
{
	gi_rows_begin_under(rows, which, key, lockmode, NULL);
}

void
gi_rows_begin_under(GiRows *rows, GiRelation which, Oid key, LOCKMODE lockmode,
					Snapshot snapshot)
{
	ScanKeyData scan_key;
	bool keyed = OidIsValid(key);

	/* Waiting for the lock may reveal that the extension was dropped */
	do
		rows->rel = try_table_open(gi_relation_oid(which), lockmode);
	while (rows->rel == NULL);

	if (RelationGetNumberOfAttributes(rows->rel) > GI_MAX_ROW_COLUMNS)
		elog(ERROR, "table \"%s\" has too many columns",
			 RelationGetRelationName(rows->rel));

	ScanKeyInit(&scan_key, 1, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(key));
	rows->lockmode = lockmode;
	rows->tuple = NULL;
	rows->scan = systable_beginscan(
		rows->rel, keyed ? RelationGetReplicaIndex(rows->rel) : InvalidOid,
		keyed && OidIsValid(RelationGetReplicaIndex(rows->rel)), snapshot,
		keyed ? 1 : 0, &scan_key);
}

static void
set_current_row(GiRows *rows, HeapTuple tuple)
{
	rows->tuple = tuple;
	heap_deform_tuple(tuple, RelationGetDescr(rows->rel), rows->values,
					  rows->isnull);
}

bool
gi_rows_next(GiRows *rows)
{
	HeapTuple tuple = systable_getnext(rows->scan);

	if (!HeapTupleIsValid(tuple))
		return false;
	set_current_row(rows, tuple);
	return true;
}

/*
 * The worker changes rows without a lock that keeps users' commands out, so
 * rows are locked first, as an UPDATE in READ COMMITTED would.
 */
bool
gi_rows_lock(GiRows *rows)
{
	TupleTableSlot *slot = table_slot_create(rows->rel, NULL);
	ItemPointerData tid = rows->tuple->t_self;
	TM_FailureData failure;
	TM_Result result;

	result = table_tuple_lock(rows->rel, &tid, rows->scan->snapshot, slot,
							  GetCurrentCommandId(true), LockTupleExclusive,
							  LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
							  &failure);
	if (result == TM_Ok)
		set_current_row(rows, ExecCopySlotHeapTuple(slot));
	else if (result != TM_Deleted)
		elog(ERROR, "unexpected result %d of locking a row of \"%s\"", result,
			 RelationGetRelationName(rows->rel));

	ExecDropSingleTupleTableSlot(slot);
	return result == TM_Ok;
}

void
gi_rows_update(GiRows *rows)
{
	CatalogTupleUpdate(rows->rel, &rows->tuple->t_self,
					   heap_form_tuple(RelationGetDescr(rows->rel),
									   rows->values, rows->isnull));
}

void
gi_rows_delete(GiRows *rows)
{
	if (gi_rows_lock(rows))
		CatalogTupleDelete(rows->rel, &rows->tuple->t_self);
}

void
gi_rows_insert(GiRows *rows)
{
	CatalogTupleInsert(rows->rel, heap_form_tuple(RelationGetDescr(rows->rel),
												  rows->values, rows->isnull));
}

void
gi_rows_end(GiRows *rows)
{
	bool writing = rows->lockmode != AccessShareLock;

	systable_endscan(rows->scan);
	table_close(rows->rel, writing ? NoLock : rows->lockmode);
	if (writing)
		CommandCounterIncrement();
}

void
gi_rows_delete_all(GiRelation which, Oid key)
{
	GiRows rows;

	Assert(OidIsValid(key));
	gi_rows_begin(&rows, which, key, RowExclusiveLock);
	while (gi_rows_next(&rows))
		gi_rows_delete(&rows);
	gi_rows_end(&rows);
}
