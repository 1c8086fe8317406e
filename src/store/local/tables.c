/*
 * tables.c
 *	  Making, finding and dropping a store's tables on the coordinator.
 *
 * They belong to the extension, so pg_dump leaves them out and pg_upgrade does
 * not.  They are found by name, which REINDEX and pg_upgrade preserve.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_opclass.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_type.h"
#include "catalog/toasting.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "store/local/local.h"

static char *
table_name(int32 store, int partition)
{
	return psprintf("entries_%d_%d", store, partition);
}

static char *
btree_name(const char *table, bool by_row)
{
	return psprintf("%s_%s", table, by_row ? "row" : "key");
}

static Oid
find_relation(const char *name)
{
	return get_relname_relid(name, get_namespace_oid(GI_EXTENSION, false));
}

static Oid
require_relation(const char *name)
{
	Oid relid = find_relation(name);

	if (!OidIsValid(relid))
		ereport(ERROR,
				(errcode(ERRCODE_INDEX_CORRUPTED),
				 errmsg("relation \"%s.%s\" of a global index does not exist",
						GI_EXTENSION, name),
				 errhint("Drop the index and create it again.")));
	return relid;
}

/*
 * Without a replica identity, a FOR ALL TABLES publication would forbid DELETE.
 * Row security without a policy keeps out pg_read_all_data, also in pg_stats.
 */
static void
set_properties(Oid relid)
{
	Relation pg_class = table_open(RelationRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	((Form_pg_class) GETSTRUCT(tuple))->relreplident = REPLICA_IDENTITY_FULL;
	((Form_pg_class) GETSTRUCT(tuple))->relrowsecurity = true;
	CatalogTupleUpdate(pg_class, &tuple->t_self, tuple);
	table_close(pg_class, RowExclusiveLock);
}

/*
 * It is for the indexed table to keep its types and collations from being
 * dropped.  The copies of its columns go quietly with them.
 */
static void
set_dependencies(Oid relid, TupleDesc desc)
{
	ObjectAddress table;
	ObjectAddress other;

	deleteDependencyRecordsForClass(RelationRelationId, relid,
									ExtensionRelationId, DEPENDENCY_EXTENSION);
	deleteDependencyRecordsForClass(RelationRelationId, relid, TypeRelationId,
									DEPENDENCY_NORMAL);
	deleteDependencyRecordsForClass(RelationRelationId, relid,
									CollationRelationId, DEPENDENCY_NORMAL);

	ObjectAddressSet(table, RelationRelationId, relid);
	ObjectAddressSet(other, ExtensionRelationId,
					 get_extension_oid(GI_EXTENSION, false));
	recordDependencyOn(&table, &other, DEPENDENCY_EXTENSION);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		table.objectSubId = i + 1;
		ObjectAddressSet(other, TypeRelationId, attribute->atttypid);
		recordDependencyOn(&table, &other, DEPENDENCY_AUTO);
		ObjectAddressSet(other, CollationRelationId, attribute->attcollation);
		if (OidIsValid(other.objectId))
			recordDependencyOn(&table, &other, DEPENDENCY_AUTO);
	}
}

/*
 * ANALYZE runs as the owner of the extension, and measures ranges with their
 * type's subtype_diff function, which any role can have written.
 */
static void
forgo_range_statistics(Oid relid, TupleDesc desc)
{
	Relation pg_attribute = table_open(AttributeRelationId, RowExclusiveLock);
	int column = Anum_pg_attribute_attstattarget;
	Datum target = Int16GetDatum(0);
	bool isnull = false;

	for (int i = 0; i < desc->natts; i++)
	{
		Oid type = TupleDescAttr(desc, i)->atttypid;
		HeapTuple tuple;

		if (type < FirstNormalObjectId ||
			!(type_is_range(type) || type_is_multirange(type)))
			continue;
		tuple = heap_modify_tuple_by_cols(
			SearchSysCacheCopyAttNum(relid, (int16) (i + 1)),
			RelationGetDescr(pg_attribute), 1, &column, &target, &isnull);
		CatalogTupleUpdate(pg_attribute, &tuple->t_self, tuple);
	}
	table_close(pg_attribute, RowExclusiveLock);
}

/* Returns the new table, open.  Default privileges do not apply to it. */
static Relation
create_table(const GiIndex *index, const char *name, TupleDesc desc)
{
	Oid relid = heap_create_with_catalog(
		name, get_namespace_oid(GI_EXTENSION, false),
		get_rel_tablespace(index->oid), InvalidOid, InvalidOid, InvalidOid,
		gi_catalog_owner(), HEAP_TABLE_AM_OID, desc, NIL, RELKIND_RELATION,
		RELPERSISTENCE_PERMANENT, false, false, ONCOMMIT_NOOP, (Datum) 0,
		false, false, true, InvalidOid, NULL);

	CommandCounterIncrement();
	set_properties(relid);
	set_dependencies(relid, desc);
	forgo_range_statistics(relid, desc);
	CommandCounterIncrement();
	NewRelationCreateToastTable(relid, (Datum) 0);
	return table_open(relid, NoLock);
}

/* "columns" lists positions in the table, and "options" has the order of each */
static void
create_btree(const GiIndex *index, Relation table, bool by_row, List *columns,
			 int16 *options)
{
	int n = list_length(columns);
	IndexInfo *info = gi_plain_index_info(n, BTREE_AM_OID);
	Oid collations[INDEX_MAX_KEYS];
	Oid classes[INDEX_MAX_KEYS];
	List *names = NIL;

	for (int i = 0; i < n; i++)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(RelationGetDescr(table), list_nth_int(columns, i));

		info->ii_IndexAttrNumbers[i] = attribute->attnum;
		collations[i] = attribute->attcollation;
		classes[i] = attribute->attnum <= index->ncolumns ?
						 index->columns[attribute->attnum - 1].opclass :
						 INT4_BTREE_OPS_OID;
		names = lappend(names, pstrdup(NameStr(attribute->attname)));
	}
	gi_index_create(table, btree_name(RelationGetRelationName(table), by_row),
					info, names, collations, classes, options);
	CommandCounterIncrement();
}

static void
create_entry_table(const GiIndex *index, int partition)
{
	TupleDesc desc = CreateTemplateTupleDesc(GI_VERSION_COLUMN(index) + 1);
	int16 ascending[INDEX_MAX_KEYS] = {0};
	int16 options[INDEX_MAX_KEYS] = {0};
	List *ordered = NIL;
	Relation table;

	for (int i = 0; i < desc->natts; i++)
	{
		AttrNumber attnum = (AttrNumber) (i + 1);

		TupleDescInitEntry(desc, attnum, gi_column_name(index, i),
						   TupleDescAttr(index->entry_desc, i)->atttypid, -1,
						   0);
		if (i < index->ncolumns && OidIsValid(index->columns[i].collation))
			TupleDescInitEntryCollation(desc, attnum,
										index->columns[i].collation);
	}
	for (int i = 0; i < GI_NORDERED(index); i++)
	{
		const GiColumn *column = &index->columns[gi_ordered_column(index, i)];

		ordered = lappend_int(ordered, gi_ordered_column(index, i));
		options[i] =
			(int16) ((column->descending ? INDOPTION_DESC : 0) |
					 (column->nulls_first ? INDOPTION_NULLS_FIRST : 0));
	}

	table = create_table(index, table_name(index->store, partition), desc);
	create_btree(index, table, true,
				 lcons_int(GI_MEMBER_COLUMN(index),
						   list_copy_tail(ordered, index->nkeys)),
				 ascending);
	create_btree(index, table, false,
				 lappend_int(ordered, GI_MEMBER_COLUMN(index)), options);
	table_close(table, NoLock);
}

void
gi_local_create(GiIndex *index, bool passive)
{
	for (int i = 0; i < index->nindex_partitions; i++)
		create_entry_table(index, i);
}

/*
 * Dropping a member of the extension would drop the extension.  From 17 on,
 * pg_upgrade makes a table's types members along with it.
 */
static void
leave_extension(Oid relid)
{
	Oid row_type = get_rel_type_id(relid);

	deleteDependencyRecordsForClass(RelationRelationId, relid,
									ExtensionRelationId, DEPENDENCY_EXTENSION);
	deleteDependencyRecordsForClass(TypeRelationId, row_type,
									ExtensionRelationId, DEPENDENCY_EXTENSION);
	deleteDependencyRecordsForClass(TypeRelationId, get_array_type(row_type),
									ExtensionRelationId, DEPENDENCY_EXTENSION);
}

/* Returns false if there is no such table */
static bool
drop_table(const char *name)
{
	ObjectAddress table;

	ObjectAddressSet(table, RelationRelationId, find_relation(name));
	if (!OidIsValid(table.objectId))
		return false;
	leave_extension(table.objectId);
	CommandCounterIncrement();
	performDeletion(&table, DROP_CASCADE,
					PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY);
	return true;
}

void
gi_store_drop(int32 store)
{
	int partition = 0;

	while (drop_table(table_name(store, partition)))
		partition++;
}

char *
gi_local_table_name(const GiIndex *index, int partition)
{
	return quote_qualified_identifier(GI_EXTENSION,
									  table_name(index->store, partition));
}

Oid
gi_store_relid(const GiIndex *index, int partition)
{
	return find_relation(table_name(index->store, partition));
}

int64
gi_local_size(const GiIndex *index, int partition)
{
	Relation table;
	Datum size;

	table =
		try_relation_open(gi_store_relid(index, partition), AccessShareLock);
	if (table == NULL)
		return -1;
	size = DirectFunctionCall1(pg_total_relation_size,
							   ObjectIdGetDatum(RelationGetRelid(table)));
	relation_close(table, AccessShareLock);
	return DatumGetInt64(size);
}

GiLocalCache *
gi_local_cache(const GiIndex *index)
{
	if (unlikely(index->local_cache == NULL))
	{
		MemoryContext context = GetMemoryChunkContext(index->columns);
		GiLocalCache *cache = MemoryContextAllocZero(
			context,
			offsetof(GiLocalCache, partitions) +
				index->nindex_partitions * sizeof(cache->partitions[0]));

		cache->operators = MemoryContextAllocZero(
			context, index->ncolumns * sizeof(cache->operators[0]));
		unconstify(GiIndex *, index)->local_cache = cache;
	}
	return index->local_cache;
}

Relation
gi_entry_table_open(const GiIndex *index, int partition, LOCKMODE mode)
{
	Oid *relid = &gi_local_cache(index)->partitions[partition].table;
	Relation table = OidIsValid(*relid) ? try_table_open(*relid, mode) : NULL;

	if (table == NULL)
	{
		*relid = require_relation(table_name(index->store, partition));
		table = table_open(*relid, mode);
	}
	if (RelationGetNumberOfAttributes(table) != GI_VERSION_COLUMN(index) + 1)
		elog(ERROR, "table \"%s\" does not match global index \"%s\"",
			 RelationGetRelationName(table), index->name);
	return table;
}

/* "last" is its OID the last time; REINDEX CONCURRENTLY may have replaced it */
Relation
gi_entry_btree_open(Relation table, Oid *last, bool by_row, LOCKMODE mode)
{
	Relation btree = OidIsValid(*last) ? try_relation_open(*last, mode) : NULL;

	if (btree != NULL && btree->rd_index != NULL &&
		btree->rd_index->indisvalid)
		return btree;
	if (btree != NULL)
		relation_close(btree, mode);
	*last =
		require_relation(btree_name(RelationGetRelationName(table), by_row));
	return index_open(*last, mode);
}
