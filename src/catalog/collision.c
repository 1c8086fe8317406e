/*
 * collision.c
 *	  The catalog's rows about the keys that prepared members share with others.
 *
 * A table that is to replace a partition shares all its keys with that one.
 * So a pair of members has only a short list, and once that is full, a row
 * without a key.  That row sorts first, and saves later writers all work.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "catalog/preparation.h"
#include "catalog/private.h"

/* All but the last are the primary key */
enum
{
	COLLISION_PARTITION,
	COLLISION_MEMBER,
	COLLISION_OTHER,
	COLLISION_NUMBER, /* negative if there is no key */
	COLLISION_KEY
};

/* The rows of a member; only those of one pair, unless "other" is 0 */
static void
begin_scan(GiRows *rows, Oid relid, int32 member, int32 other,
		   LOCKMODE lockmode)
{
	ScanKeyData keys[3];

	ScanKeyInit(&keys[0], COLLISION_PARTITION + 1, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(relid));
	ScanKeyInit(&keys[1], COLLISION_MEMBER + 1, BTEqualStrategyNumber,
				F_INT4EQ, Int32GetDatum(member));
	ScanKeyInit(&keys[2], COLLISION_OTHER + 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(other));
	rows->rel = table_open(gi_relation_oid(GI_REL_COLLISION), lockmode);
	rows->lockmode = lockmode;
	rows->scan =
		systable_beginscan(rows->rel, RelationGetReplicaIndex(rows->rel), true,
						   NULL, other != 0 ? 3 : 2, keys);
}

static bytea *
key_of(const GiRows *rows)
{
	return rows->isnull[COLLISION_KEY] ?
			   NULL :
			   DatumGetByteaPCopy(rows->values[COLLISION_KEY]);
}

static bool
has_key(List *keys, const bytea *key)
{
	ListCell *cell;

	foreach (cell, keys)
		if (VARSIZE(lfirst(cell)) == VARSIZE(key) &&
			memcmp(lfirst(cell), key, VARSIZE(key)) == 0)
			return true;
	return false;
}

/* A row that is frozen is visible whatever becomes of its transaction */
static void
insert(GiRows *rows, const bytea *key, bool frozen)
{
	Relation index =
		index_open(RelationGetReplicaIndex(rows->rel), RowExclusiveLock);
	HeapTuple tuple;

	rows->values[COLLISION_NUMBER] =
		Int32GetDatum(key != NULL ? gi_next_id() : -gi_next_id());
	rows->values[COLLISION_KEY] = PointerGetDatum(key);
	rows->isnull[COLLISION_KEY] = key == NULL;
	tuple = heap_form_tuple(RelationGetDescr(rows->rel), rows->values,
							rows->isnull);
	heap_insert(rows->rel, tuple, GetCurrentCommandId(true),
				frozen ? HEAP_INSERT_FROZEN : 0, NULL);
	index_insert(index, rows->values, rows->isnull, &tuple->t_self, rows->rel,
				 UNIQUE_CHECK_NO, false, BuildIndexInfo(index));
	index_close(index, NoLock);
}

void
gi_collisions_add(Oid relid, int32 member, int32 other, List *keys,
				  bool durable)
{
	List *listed = NIL;
	bool covers_all = false;
	GiRows rows;
	ListCell *cell;

	begin_scan(&rows, relid, member, other, RowExclusiveLock);
	while (!covers_all && gi_rows_next(&rows))
	{
		listed = lappend(listed, key_of(&rows));
		covers_all = llast(listed) == NULL;
	}

	memset(rows.isnull, false, sizeof(rows.isnull));
	rows.values[COLLISION_PARTITION] = ObjectIdGetDatum(relid);
	rows.values[COLLISION_MEMBER] = Int32GetDatum(member);
	rows.values[COLLISION_OTHER] = Int32GetDatum(other);
	foreach (cell, keys)
	{
		bytea *key = lfirst(cell);

		if (covers_all || (key != NULL && has_key(listed, key)))
			continue;
		covers_all = key == NULL || list_length(listed) >= GI_MAX_COLLISIONS;
		insert(&rows, covers_all ? NULL : key, durable);
		listed = lappend(listed, key);
	}
	gi_rows_end(&rows);

	if (durable)
		XLogFlush(XactLastRecEnd);
}

List *
gi_collisions_of(const GiMember *member)
{
	List *collisions = NIL;
	GiRows rows;

	begin_scan(&rows, member->partition->relid, member->id, 0,
			   AccessShareLock);
	while (gi_rows_next(&rows))
	{
		GiCollision *collision = palloc(sizeof(GiCollision));

		collision->other = DatumGetInt32(rows.values[COLLISION_OTHER]);
		collision->key = key_of(&rows);
		collisions = lappend(collisions, collision);
	}
	gi_rows_end(&rows);
	return collisions;
}
