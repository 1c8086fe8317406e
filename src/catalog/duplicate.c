/*
 * duplicate.c
 *	  The rows about keys that have been seen on several rows.
 *
 * A key is kept in binary, and belongs to a store, whose types never change.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "catalog/duplicate.h"
#include "catalog/packed_key.h"
#include "catalog/private.h"

enum
{
	DUPLICATE_STORE,
	DUPLICATE_KEY
};

void
gi_duplicate_note(const GiIndex *index, const Datum *values,
				  const bool *isnull)
{
	GiRows rows;

	if (!gi_catalog_has(GI_VERSION_1_1))
		return;
	gi_rows_begin(&rows, GI_REL_DUPLICATE, InvalidOid, RowExclusiveLock);
	rows.values[DUPLICATE_STORE] = Int32GetDatum(index->store);
	rows.isnull[DUPLICATE_STORE] = false;
	rows.values[DUPLICATE_KEY] = PointerGetDatum(
		values != NULL ? gi_pack_key(index, values, isnull) : NULL);
	rows.isnull[DUPLICATE_KEY] = values == NULL;
	gi_rows_insert(&rows);
	gi_rows_end(&rows);
}

static void
visit_key(const GiIndex *index, Datum key, GiNoteVisitor visit, void *arg)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];

	gi_unpack_key(index, DatumGetByteaPP(key), values, isnull);
	visit(values, isnull, arg);
}

void
gi_duplicate_notes(const GiIndex *index, bool remove, GiNoteVisitor visit,
				   void *arg)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index note", ALLOCSET_DEFAULT_SIZES);
	GiRows rows;

	gi_rows_begin(&rows, GI_REL_DUPLICATE, (Oid) index->store,
				  remove ? RowExclusiveLock : AccessShareLock);
	while (gi_rows_next(&rows))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		if (rows.isnull[DUPLICATE_KEY])
			visit(NULL, NULL, arg);
		else
			visit_key(index, rows.values[DUPLICATE_KEY], visit, arg);
		if (remove)
			gi_rows_delete(&rows);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
	}
	gi_rows_end(&rows);
	MemoryContextDelete(scratch);
}

/* In this store, or with 0 in any */
static bool
has_note(int32 store)
{
	GiRows rows;
	bool found;

	gi_rows_begin(&rows, GI_REL_DUPLICATE, (Oid) store, AccessShareLock);
	found = gi_rows_next(&rows);
	gi_rows_end(&rows);
	return found;
}

bool
gi_has_duplicates(const GiIndex *index)
{
	return !gi_catalog_has(GI_VERSION_1_1) || has_note(index->store);
}

bool
gi_duplicate_notes_exist(void)
{
	return gi_catalog_has(GI_VERSION_1_1) && has_note(0);
}

List *
gi_duplicate_notes_sweep(void)
{
	List *noted = NIL;
	List *indexes;
	GiRows rows;
	ListCell *cell;

	if (!gi_catalog_has(GI_VERSION_1_1))
		return NIL;

	/* The notes' snapshot comes first, so that none is newer than the list */
	gi_rows_begin(&rows, GI_REL_DUPLICATE, InvalidOid, RowExclusiveLock);
	indexes = gi_index_rows(InvalidOid);
	while (gi_rows_next(&rows))
	{
		foreach (cell, indexes)
			if (((GiIndexRow *) lfirst(cell))->store ==
				DatumGetInt32(rows.values[DUPLICATE_STORE]))
				break;
		if (cell == NULL)
			gi_rows_delete(&rows);
		else
			noted = list_append_unique_oid(
				noted, ((GiIndexRow *) lfirst(cell))->indexoid);
	}
	gi_rows_end(&rows);
	return noted;
}
