/*
 * mask.c
 *	  Hiding from core what it would not accept of a global index.
 *
 * pg_index says that a global index is unique, or has a B-tree's operator
 * class.  Core acts on that when it copies the index to a new partition or
 * creates it anew: it demands the partition key, refuses foreign partitions,
 * and finds no such class.  So for that part of a statement, pg_index
 * describes a plain index.  No other transaction ever sees that, and in this
 * one the extension goes by the true row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "utils/inval.h"
#include "utils/syscache.h"

#include "catalog/gi_catalog.h"
#include "catalog/mask.h"

#define FORM(tuple) ((Form_pg_index) GETSTRUCT(tuple))

List *gi_masked;

/* An oidvector is never toasted, so this points into the tuple */
Oid *
gi_index_tuple_classes(HeapTuple tuple)
{
	bool isnull;
	Datum classes =
		SysCacheGetAttr(INDEXRELID, tuple, Anum_pg_index_indclass, &isnull);

	Assert(!isnull);
	return ((oidvector *) DatumGetPointer(classes))->values;
}

void
gi_index_tuple_update(HeapTuple tuple)
{
	Relation catalog = table_open(IndexRelationId, RowExclusiveLock);

	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CacheInvalidateRelcacheByRelid(FORM(tuple)->indrelid);
	CommandCounterIncrement();
}

/*
 * Not from the system cache.  The update to 1.1 moves uniqueness here from
 * pg_class without a lock, so this must be no older than what was read there.
 */
static HeapTuple
read_tuple(Oid indexoid)
{
	return gi_system_tuple(IndexRelationId, IndexRelidIndexId,
						   Anum_pg_index_indexrelid, indexoid, NULL);
}

HeapTuple
gi_index_tuple(Oid indexoid)
{
	HeapTuple tuple = read_tuple(indexoid);
	ListCell *cell;

	foreach (cell, HeapTupleIsValid(tuple) ? gi_masked : NIL)
	{
		HeapTuple truth = lfirst(cell);

		if (FORM(truth)->indexrelid != indexoid)
			continue;
		FORM(tuple)->indisunique = FORM(truth)->indisunique;
		FORM(tuple)->indisprimary = FORM(truth)->indisprimary;
		FORM(tuple)->indisreplident = FORM(truth)->indisreplident;
		memcpy(gi_index_tuple_classes(tuple), gi_index_tuple_classes(truth),
			   FORM(tuple)->indnkeyatts * sizeof(Oid));
	}
	return tuple;
}

void
gi_mask(Oid indexoid)
{
	HeapTuple truth = gi_index_tuple(indexoid);
	HeapTuple tuple = heap_copytuple(truth);
	Oid any_class =
		GetDefaultOpClass(ANYELEMENTOID, get_am_oid(GI_ACCESS_METHOD, false));

	FORM(tuple)->indisunique = false;
	FORM(tuple)->indisprimary = false;
	FORM(tuple)->indisreplident = false;
	for (int i = 0; i < FORM(tuple)->indnkeyatts; i++)
		gi_index_tuple_classes(tuple)[i] = any_class;

	if (memcmp(tuple->t_data, truth->t_data, tuple->t_len) == 0)
		return;
	gi_masked = lappend(gi_masked, truth);
	gi_index_tuple_update(tuple);
}

void
gi_unmask(int first)
{
	ListCell *cell;

	if (list_length(gi_masked) > first)
		CommandCounterIncrement();
	for_each_from (cell, gi_masked, first)
	{
		HeapTuple tuple =
			gi_index_tuple(FORM((HeapTuple) lfirst(cell))->indexrelid);

		if (HeapTupleIsValid(tuple))
			gi_index_tuple_update(tuple);
	}
}
