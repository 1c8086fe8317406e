/*
 * preparation.c
 *	  The catalog's rows about the tables that are prepared for ATTACH.
 *
 * cache.c answers the questions about them.
 */
#include "postgres.h"

#include "utils/inval.h"

#include "catalog/preparation.h"
#include "catalog/private.h"

enum
{
	PREPARATION_PARTITION,
	PREPARATION_TABLE
};

List *
gi_preparation_rows(void)
{
	List *result = NIL;
	GiRows rows;

	if (!gi_catalog_has(GI_VERSION_1_1))
		return NIL;

	gi_rows_begin(&rows, GI_REL_PREPARATION, InvalidOid, AccessShareLock);
	while (gi_rows_next(&rows))
	{
		GiPreparationRow *row = palloc(sizeof(GiPreparationRow));

		row->relid = DatumGetObjectId(rows.values[PREPARATION_PARTITION]);
		row->root = DatumGetObjectId(rows.values[PREPARATION_TABLE]);
		result = lappend(result, row);
	}
	gi_rows_end(&rows);
	return result;
}

/* That has every backend forget all that it has cached */
static void
invalidate(void)
{
	CacheInvalidateRelcacheByRelid(gi_relation_oid(GI_REL_STORE));
}

void
gi_preparation_add(Oid relid, Oid root)
{
	GiRows rows;

	gi_rows_begin(&rows, GI_REL_PREPARATION, relid, RowExclusiveLock);
	rows.values[PREPARATION_PARTITION] = ObjectIdGetDatum(relid);
	rows.values[PREPARATION_TABLE] = ObjectIdGetDatum(root);
	memset(rows.isnull, false, sizeof(rows.isnull));
	gi_rows_insert(&rows);
	invalidate();
	gi_rows_end(&rows);
}

void
gi_preparation_remove(Oid relid)
{
	gi_rows_delete_all(GI_REL_COLLISION, relid);
	invalidate();
	gi_rows_delete_all(GI_REL_PREPARATION, relid);
}
