/*
 * key_share.c
 *	  Making FOR KEY SHARE hold a global key still, in local partitions.
 *
 * An update conflicts with that lock if it changes a key column.  The heap
 * asks the relcache which those are, and the relcache goes by the partition's
 * own unique indexes.  So the columns of global keys are added to its answer.
 *
 * That misses a partition which a row is routed to, and an invalidation can
 * undo it at any time.  Such an update is made up for by locking the new
 * version, to which the locks of the old one have been carried over.  This
 * waits for all that hold the key, and makes later ones wait.  But those then
 * find the old version unharmed, so a foreign key's check looks once more.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "unique/key_share.h"

/* As with a B-tree, only an index that a foreign key could refer to counts */
static bool
is_key(const GiIndex *index)
{
	for (int i = 0; i < index->nkeys; i++)
		if (index->columns[i].attnum == InvalidAttrNumber)
			return false;
	return index->unique && index->predicate == NIL;
}

/* The partition's numbers for the columns of keys, offset as in the relcache */
static Bitmapset *
key_columns(const GiTable *table, Relation partition)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach (cell, table->indexes)
	{
		const GiIndex *index = lfirst(cell);

		for (int i = is_key(index) ? index->nkeys - 1 : -1; i >= 0; i--)
		{
			Form_pg_attribute column =
				TupleDescAttr(table->desc, index->columns[i].attnum - 1);

			columns = bms_add_member(columns,
									 get_attnum(RelationGetRelid(partition),
												NameStr(column->attname)) -
										 FirstLowInvalidHeapAttributeNumber);
		}
	}
	return columns;
}

void
gi_declare_key_columns(Relation relation)
{
	const GiTable *table = gi_table_of(RelationGetRelid(relation));
	Bitmapset *columns;
	MemoryContext caller;

	if (table == NULL || !table->has_unique ||
		relation->rd_rel->relkind != RELKIND_RELATION)
		return;

	columns = key_columns(table, relation);
	if (bms_is_subset(columns, RelationGetIndexAttrBitmap(
								   relation, INDEX_ATTR_BITMAP_KEY)))
		return;
	caller = MemoryContextSwitchTo(CacheMemoryContext);
	relation->rd_keyattr = bms_add_members(relation->rd_keyattr, columns);
	MemoryContextSwitchTo(caller);
}

static bool
changes_key(const GiTable *table, Relation partition, TupleTableSlot *before,
			TupleTableSlot *after)
{
	Bitmapset *columns = key_columns(table, partition);

	for (int bit = -1; (bit = bms_next_member(columns, bit)) >= 0;)
	{
		int attnum = bit + FirstLowInvalidHeapAttributeNumber;
		Form_pg_attribute column =
			TupleDescAttr(RelationGetDescr(partition), attnum - 1);
		bool was_null;
		bool is_null;
		Datum old_value = slot_getattr(before, attnum, &was_null);
		Datum new_value = slot_getattr(after, attnum, &is_null);

		if (was_null != is_null ||
			(!is_null && !datum_image_eq(old_value, new_value,
										 column->attbyval, column->attlen)))
			return true;
	}
	return false;
}

void
gi_hold_changed_key(const GiTable *table, Relation partition,
					TupleTableSlot *before, TupleTableSlot *after)
{
	HeapTuple old = ExecFetchSlotHeapTuple(before, false, NULL);
	TupleTableSlot *slot;
	TM_FailureData failure;

	if (!table->has_unique ||
		(old->t_data->t_infomask2 & HEAP_KEYS_UPDATED) != 0 ||
		!changes_key(table, partition, before, after))
		return;

	/* The version is of this very command, so only a later one can see it. */
	slot = table_slot_create(partition, NULL);
	(void) table_tuple_lock(partition, &after->tts_tid, GetActiveSnapshot(),
							slot, GetCurrentCommandId(false) + 1,
							LockTupleExclusive, LockWaitBlock, 0, &failure);
	ExecDropSingleTupleTableSlot(slot);
	gi_declare_key_columns(partition);
}
