/*
 * cache.c
 *	  Each backend's cache of indexed tables, and its invalidation.
 *
 * Every statement in the server asks whether its relations are indexed, so the
 * answer, yes or no, is kept for each relation that was asked about.
 *
 * A table is loaded with a lock on its root alone, so what it is made of may
 * change meanwhile.  The loader declares each relation before it reads about
 * it; if one is invalidated before the load is over, the load starts again.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/index.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "catalog/preparation.h"
#include "catalog/private.h"
#include "wake/wake.h"

/* What is known about one relation; an invalidation removes it */
typedef struct RelationEntry
{
	Oid relid;
	bool resolved;
	Oid root;	   /* if resolved: its indexed table, or InvalidOid */
	Oid needed_by; /* a table that was loaded from it, or InvalidOid */
} RelationEntry;

typedef struct TableEntry
{
	Oid relid;
	uint64 invalidations;
	GiTable *table; /* NULL until loaded; has a memory context to itself */
} TableEntry;

static HTAB *relations;
static HTAB *tables;
static uint64 invalidations;

/* The OIDs of the indexed tables, in CacheMemoryContext */
static List *roots;
/* Those of the prepared tables, and of what each is prepared for */
static List *prepared;
static List *prepared_for;
static bool roots_valid;

static void
invalidate_table(TableEntry *entry)
{
	MemoryContext context;

	entry->invalidations++;
	if (entry->table == NULL)
		return;

	/* Callers may use the old structures until their transaction ends */
	context = GetMemoryChunkContext(entry->table);
	entry->table = NULL;
	if (TopTransactionContext != NULL)
		MemoryContextSetParent(context, TopTransactionContext);
	else
		MemoryContextDelete(context);
}

static void
invalidate_tables(void)
{
	HASH_SEQ_STATUS scan;
	TableEntry *entry;

	hash_seq_init(&scan, tables);
	while ((entry = hash_seq_search(&scan)) != NULL)
		invalidate_table(entry);
}

static void
invalidate_everything(void)
{
	HASH_SEQ_STATUS scan;
	RelationEntry *entry;

	roots_valid = false;
	invalidate_tables();
	hash_seq_init(&scan, relations);
	while ((entry = hash_seq_search(&scan)) != NULL)
		hash_search(relations, &entry->relid, HASH_REMOVE, NULL);
}

/*
 * Attaching or detaching a table invalidates it and all relations below it, so
 * a relation's own invalidation is enough to keep its root right.
 */
static void
relation_changed(Datum arg, Oid relid)
{
	RelationEntry *relation;
	TableEntry *table;

	invalidations++;
	gi_shards_invalidate();
	if (gi_relations_invalidate(relid))
	{
		invalidate_everything();
		return;
	}

	relation = hash_search(relations, &relid, HASH_FIND, NULL);
	if (relation == NULL)
		return;
	table = hash_search(tables, &relation->needed_by, HASH_FIND, NULL);
	if (table != NULL)
		invalidate_table(table);
	hash_search(relations, &relid, HASH_REMOVE, NULL);
}

static void
address_changed(Datum arg, int cacheid, uint32 hash)
{
	gi_shards_invalidate();
	invalidate_tables();
}

static HTAB *
create_hash(const char *name, Size entry_size)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = entry_size};

	return hash_create(name, 64, &control, HASH_ELEM | HASH_BLOBS);
}

void
gi_catalog_init(void)
{
	relations = create_hash("global_index relations", sizeof(RelationEntry));
	tables = create_hash("global_index tables", sizeof(TableEntry));

	CacheRegisterRelcacheCallback(relation_changed, (Datum) 0);
	CacheRegisterSyscacheCallback(FOREIGNSERVEROID, address_changed,
								  (Datum) 0);
	CacheRegisterSyscacheCallback(FOREIGNTABLEREL, address_changed, (Datum) 0);
	/* A foreign table's schema is the default for the remote one */
	CacheRegisterSyscacheCallback(NAMESPACEOID, address_changed, (Datum) 0);

	gi_options_init();
}

static RelationEntry *
enter_relation(Oid relid)
{
	bool found;
	RelationEntry *entry = hash_search(relations, &relid, HASH_ENTER, &found);

	if (!found)
		*entry = (RelationEntry){.relid = relid};
	return entry;
}

void
gi_table_depends_on(const GiTable *table, Oid relid)
{
	enter_relation(relid)->needed_by = table->relid;
}

static List *
get_roots(void)
{
	while (!roots_valid)
	{
		uint64 before = invalidations;
		List *rows = gi_index_rows(InvalidOid);
		List *preparations = gi_preparation_rows();
		MemoryContext caller = MemoryContextSwitchTo(CacheMemoryContext);
		ListCell *cell;

		list_free(roots);
		list_free(prepared);
		list_free(prepared_for);
		roots = prepared = prepared_for = NIL;
		foreach (cell, rows)
			roots = list_append_unique_oid(
				roots, ((GiIndexRow *) lfirst(cell))->relid);
		foreach (cell, preparations)
		{
			const GiPreparationRow *row = lfirst(cell);

			prepared = lappend_oid(prepared, row->relid);
			prepared_for = lappend_oid(prepared_for, row->root);
		}
		MemoryContextSwitchTo(caller);
		list_free_deep(rows);
		list_free_deep(preparations);
		roots_valid = invalidations == before;
	}
	return roots;
}

List *
gi_indexed_tables(void)
{
	AcceptInvalidationMessages();
	return gi_catalog_exists() ? list_copy(get_roots()) : NIL;
}

Oid
gi_prepared_for(Oid relid)
{
	if (!gi_catalog_exists())
		return InvalidOid;
	(void) get_roots();
	for (int i = 0; i < list_length(prepared); i++)
		if (list_nth_oid(prepared, i) == relid)
			return list_nth_oid(prepared_for, i);
	return InvalidOid;
}

List *
gi_prepared_relations(Oid root)
{
	List *relids = NIL;

	if (!gi_catalog_exists())
		return NIL;
	(void) get_roots();
	for (int i = 0; i < list_length(prepared); i++)
		if (list_nth_oid(prepared_for, i) == root)
			relids = lappend_oid(relids, list_nth_oid(prepared, i));
	return relids;
}

static Oid
root_of(Oid relid)
{
	RelationEntry *entry = hash_search(relations, &relid, HASH_FIND, NULL);
	uint64 before;
	Oid root;

	if (likely(entry != NULL && entry->resolved))
		return entry->root;

	do
	{
		before = invalidations;
		root = get_roots() != NIL ? relid : InvalidOid;
		while (OidIsValid(root) && !list_member_oid(get_roots(), root))
			root = gi_parent_of(root);
	} while (invalidations != before);

	entry = enter_relation(relid);
	entry->resolved = true;
	entry->root = root;
	return root;
}

/* An error leaves nothing behind: the context is still the transaction's */
static GiTable *
load_table(TableEntry *entry)
{
	for (;;)
	{
		uint64 before = entry->invalidations;
		MemoryContext context =
			AllocSetContextCreate(CurTransactionContext, "global_index table",
								  ALLOCSET_START_SMALL_SIZES);
		MemoryContext scratch = AllocSetContextCreate(
			context, "global_index loader", ALLOCSET_DEFAULT_SIZES);
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		GiTable *table = gi_table_load(entry->relid, context);
		bool current = entry->invalidations == before;

		MemoryContextSwitchTo(caller);
		MemoryContextDelete(scratch);
		if (current && table != NULL && entry->table == NULL)
		{
			MemoryContextSetParent(context, CacheMemoryContext);
			entry->table = table;

			/* A database that is new, or was closed, has no worker yet */
			gi_worker_ensure();
		}
		else
			MemoryContextDelete(context);
		if (current)
			return entry->table;
		CHECK_FOR_INTERRUPTS();
	}
}

/* This mode conflicts with the commands', and not with itself */
static bool
is_announced(const LOCKTAG *tag)
{
	if (LockAcquire(tag, RowExclusiveLock, false, true) ==
		LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(tag, RowExclusiveLock, false);
	return false;
}

static bool
writes_any(List *relids)
{
	ListCell *cell;

	foreach (cell, relids)
		if (CheckRelationOidLockedByMe(lfirst_oid(cell), RowExclusiveLock,
									   true) &&
			get_rel_relkind(lfirst_oid(cell)) != RELKIND_PARTITIONED_TABLE)
			return true;
	return false;
}

/* See GI_SET_PASSAGE_TAG() */
static bool
may_pass(Oid root)
{
	LOCKTAG tag;

	GI_SET_PASSAGE_TAG(tag, root);
	if (is_announced(&tag) &&
		writes_any(find_all_inheritors(root, NoLock, NULL)))
		return true;
	GI_SET_PREPARED_PASSAGE_TAG(tag, root);
	return is_announced(&tag) && writes_any(gi_prepared_relations(root));
}

GiTable *
gi_table_of(Oid relid)
{
	TableEntry *entry;
	bool found;
	Oid root;

	if (relid < FirstNormalObjectId || !gi_catalog_exists())
		return NULL;

	/* Taking the lock may reveal that the relation has left the table */
	do
	{
		root = root_of(relid);
		if (!OidIsValid(root))
			return NULL;
		if (!ConditionalLockRelationOid(root, AccessShareLock) &&
			!may_pass(root))
			LockRelationOid(root, AccessShareLock);
		/* Members change under a lock that is held already, too */
		AcceptInvalidationMessages();
	} while (root_of(relid) != root);

	entry = hash_search(tables, &root, HASH_ENTER, &found);
	if (!found)
		*entry = (TableEntry){.relid = root};
	return entry->table != NULL ? entry->table : load_table(entry);
}

GiTable *
gi_table_keeping(Oid relid)
{
	GiTable *table = gi_table_of(relid);

	if (table != NULL)
		return table;

	/* Taking the lock may reveal that the preparation is over */
	table = gi_table_of(gi_prepared_for(relid));
	return table != NULL && gi_partition_get(table, relid) ? table : NULL;
}

List *
gi_partition_members(Oid relid)
{
	GiTable *table = gi_table_keeping(relid);
	const GiPartition *partition =
		table != NULL ? gi_partition_get(table, relid) : NULL;
	List *members = NIL;
	ListCell *cell;

	foreach (cell, partition != NULL ? table->indexes : NIL)
		members =
			lappend(members,
					&((GiIndex *) lfirst(cell))->members[partition->position]);
	return members;
}

GiIndex *
gi_index_get(Oid indexoid, bool missing_ok)
{
	GiTable *table = gi_table_of(IndexGetRelation(indexoid, true));
	ListCell *cell;

	foreach (cell, table ? table->indexes : NIL)
		if (((GiIndex *) lfirst(cell))->oid == indexoid)
			return lfirst(cell);
	if (!missing_ok)
		gi_refuse_not_global(indexoid);
	return NULL;
}

void
gi_refuse_not_global(Oid indexoid)
{
	char *name = get_rel_name(indexoid);

	if (name == NULL)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("index with OID %u does not exist", indexoid)));
	ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
					errmsg("\"%s\" is not a global index", name)));
}
