/*
 * tree.c
 *	  Partition trees and their global indexes, from the system catalogs.
 *
 * In the middle of a statement the extension's own catalog lags behind, so
 * nothing here consults it.  Only gi_definition_of() opens a user's relation.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "catalog/pg_opclass.h"
#include "catalog/pg_inherits.h"
#include "parser/parse_utilcmd.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/mask.h"
#include "ddl/private.h"

/* False in the last stage of DROP INDEX CONCURRENTLY */
bool
gi_index_is_live(Oid indexoid)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(indexoid));
	bool live;

	if (!HeapTupleIsValid(tuple))
		return false;
	live = ((Form_pg_index) GETSTRUCT(tuple))->indislive;
	ReleaseSysCache(tuple);
	return live;
}

/* The OIDs of a table's global indexes, in order */
List *
gi_global_indexes(Oid relid)
{
	List *indexes = NIL;
	Relation catalog;
	SysScanDesc scan;
	ScanKeyData key;
	HeapTuple tuple;

	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		return NIL;

	ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	catalog = table_open(IndexRelationId, AccessShareLock);
	scan =
		systable_beginscan(catalog, IndexIndrelidIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Oid indexoid = ((Form_pg_index) GETSTRUCT(tuple))->indexrelid;

		if (gi_is_global_index(indexoid))
			indexes = lappend_oid(indexes, indexoid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);

	list_sort(indexes, list_oid_cmp);
	return indexes;
}

/*
 * The name of a key column's operator class, or NIL for the default.  In the
 * transaction that creates an index, the relcache keeps the class it began
 * with.
 */
List *
gi_named_class(Oid indexoid, int position)
{
	Oid class = gi_index_tuple_classes(gi_index_tuple(indexoid))[position];
	HeapTuple tuple = SearchSysCacheCopy1(CLAOID, ObjectIdGetDatum(class));
	Form_pg_opclass form = (Form_pg_opclass) GETSTRUCT(tuple);

	if (form->opcmethod != BTREE_AM_OID)
		return NIL;
	return list_make2(makeString(get_namespace_name(form->opcnamespace)),
					  makeString(NameStr(form->opcname)));
}

/* The statement that would create an index as it is, apart from its name */
IndexStmt *
gi_definition_of(Oid indexoid)
{
	Relation index = index_open(indexoid, AccessShareLock);
	Relation table = table_open(index->rd_index->indrelid, AccessShareLock);
	TupleDesc desc = RelationGetDescr(table);
	IndexStmt *stmt = generateClonedIndexStmt(
		NULL, index, build_attrmap_by_name(desc, desc, false), NULL);

	for (int i = 0;
		 gi_is_global_index(indexoid) && i < list_length(stmt->indexParams);
		 i++)
		list_nth_node(IndexElem, stmt->indexParams, i)->opclass =
			gi_named_class(indexoid, i);
	table_close(table, NoLock);
	index_close(index, NoLock);
	return stmt;
}

/* The top of a relation's tree, which may be the relation itself */
Oid
gi_root_of(Oid relid)
{
	while (get_rel_relispartition(relid))
		relid = get_partition_parent(relid, true);
	return relid;
}

/*
 * Like find_all_inheritors(), but with the partitions that are being detached,
 * which are maintained until they are gone.
 */
List *
gi_tree_of(Oid relid, LOCKMODE mode)
{
	List *tree = list_make1_oid(relid);
	ListCell *cell;

	if (mode != NoLock)
		LockRelationOid(relid, mode);
	foreach (cell, tree)
	{
		Oid parent = lfirst_oid(cell);

		if (get_rel_relkind(parent) == RELKIND_PARTITIONED_TABLE)
			tree = list_concat(tree, find_inheritance_children_extended(
										 parent, false, mode, NULL, NULL));
	}
	return tree;
}

/* The OIDs of the leaves at or below a relation */
List *
gi_leaves_of(Oid relid)
{
	List *tree = gi_tree_of(relid, NoLock);
	ListCell *cell;

	foreach (cell, tree)
	{
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_PARTITIONED_TABLE)
			tree = foreach_delete_current(tree, cell);
	}
	return tree;
}

/* Core would wait for an index on each partition, which never comes */
void
gi_mark_valid(Oid indexoid)
{
	if (get_index_isvalid(indexoid))
		return;
	index_set_state_flags(indexoid, INDEX_CREATE_SET_VALID);
	CacheInvalidateRelcacheByRelid(IndexGetRelation(indexoid, false));
	CommandCounterIncrement();
}
