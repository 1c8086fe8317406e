/*
 * size.c
 *	  How big a table is, for the planner and for a scan that may give way.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "optimizer/plancat.h"
#include "utils/syscache.h"

#include "exec/exec.h"

#define DEFAULT_TABLE_ROWS 100000
#define MIN_POINTER_BUDGET 2000

double
gi_recorded_rows(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	double rows;

	if (!HeapTupleIsValid(tuple))
		return -1;
	rows = ((Form_pg_class) GETSTRUCT(tuple))->reltuples;
	ReleaseSysCache(tuple);
	return rows;
}

double
gi_entry_table_rows(Oid relid)
{
	double rows = gi_recorded_rows(relid);
	Relation rel;
	BlockNumber pages;
	double all_visible;

	if (rows > 0 || (rel = try_table_open(relid, AccessShareLock)) == NULL)
		return rows;
	estimate_rel_size(rel, NULL, &pages, &rows, &all_visible);
	table_close(rel, AccessShareLock);
	return rows;
}

double
gi_table_rows(const GiTable *table)
{
	double rows = gi_recorded_rows(table->relid);
	ListCell *cell;

	foreach (cell, table->indexes)
	{
		GiIndex *index = lfirst(cell);
		Oid relid = gi_store_relid(index, 0);
		double entries;

		if (!OidIsValid(relid))
			continue;
		entries = gi_entry_table_rows(relid) * index->nindex_partitions;
		rows = Max(rows, entries);
		if (index->predicate == NIL)
			break;
	}
	return rows >= 0 ? rows : DEFAULT_TABLE_ROWS;
}

double
gi_partition_rows(const GiPartition *partition)
{
	double recorded = gi_recorded_rows(partition->relid);
	double average =
		gi_table_rows(partition->table) / partition->table->npartitions;

	/* Nothing analyzes a foreign table by itself, so the record can be old */
	return Max(recorded, average);
}

double
gi_budget_for_rows(double rows)
{
	return Max(rows * GI_COST_SCANNED_ROW / GI_COST_FOLLOWED_POINTER,
			   MIN_POINTER_BUDGET);
}

int64
gi_pointer_budget(const GiTable *table)
{
	return (int64) gi_budget_for_rows(gi_table_rows(table));
}
