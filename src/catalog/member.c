/*
 * member.c
 *	  The catalog's rows about indexes, their members, and the logs' progress.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "commands/sequence.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/preparation.h"
#include "catalog/private.h"

enum
{
	STORE_INDEX,
	STORE_TABLE,
	STORE_ID,
	STORE_RETIRED_EPOCH,
	STORE_SEALS
};

enum
{
	MEMBER_INDEX,
	MEMBER_ID,
	MEMBER_PARTITION,
	MEMBER_STATE,
	MEMBER_EPOCH,
	MEMBER_SOURCE,
	MEMBER_SIGNATURE
};

enum
{
	PROGRESS_PARTITION,
	PROGRESS_BATCHES
};

#define STATE_RETIRED 'x'

int32
gi_next_id(void)
{
	return (int32) nextval_internal(gi_relation_oid(GI_REL_ID_SEQ), false);
}

/* Have every backend load the table again, unless it is being dropped */
static void
invalidate(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));

	if (HeapTupleIsValid(tuple))
	{
		CacheInvalidateRelcacheByTuple(tuple);
		ReleaseSysCache(tuple);
	}
}

static void
set_column(GiRows *rows, int column, Datum value)
{
	rows->values[column] = value;
	rows->isnull[column] = false;
}

static void
set_text(GiRows *rows, int column, const char *value)
{
	rows->values[column] = value ? CStringGetTextDatum(value) : (Datum) 0;
	rows->isnull[column] = value == NULL;
}

static char *
get_text(const GiRows *rows, int column)
{
	return rows->isnull[column] ? NULL :
								  TextDatumGetCString(rows->values[column]);
}

static bool
is_retired(const GiRows *rows)
{
	return DatumGetChar(rows->values[MEMBER_STATE]) == STATE_RETIRED;
}

static bool
is_member_of(const GiRows *rows, Oid partition)
{
	return DatumGetObjectId(rows->values[MEMBER_PARTITION]) == partition &&
		   !is_retired(rows);
}

static bool
find_member(GiRows *rows, int32 id)
{
	while (gi_rows_next(rows))
		if (DatumGetInt32(rows->values[MEMBER_ID]) == id)
			return true;
	return false;
}

static int
compare_index_rows(const ListCell *a, const ListCell *b)
{
	const GiIndexRow *x = lfirst(a);
	const GiIndexRow *y = lfirst(b);

	return oid_cmp(&x->indexoid, &y->indexoid);
}

List *
gi_index_rows(Oid relid)
{
	List *result = NIL;
	GiRows rows;

	if (!gi_catalog_exists())
		return NIL;

	gi_rows_begin(&rows, GI_REL_STORE, InvalidOid, AccessShareLock);
	while (gi_rows_next(&rows))
	{
		GiIndexRow *row;

		if (OidIsValid(relid) &&
			DatumGetObjectId(rows.values[STORE_TABLE]) != relid)
			continue;
		row = palloc(sizeof(GiIndexRow));
		row->indexoid = DatumGetObjectId(rows.values[STORE_INDEX]);
		row->relid = DatumGetObjectId(rows.values[STORE_TABLE]);
		row->store = DatumGetInt32(rows.values[STORE_ID]);
		row->seals = get_text(&rows, STORE_SEALS);
		result = lappend(result, row);
	}
	gi_rows_end(&rows);

	list_sort(result, compare_index_rows);
	return result;
}

static List *
member_rows(Oid indexoid, bool retired)
{
	List *result = NIL;
	GiRows rows;

	if (!gi_catalog_exists())
		return NIL;

	gi_rows_begin(&rows, GI_REL_MEMBER, indexoid, AccessShareLock);
	while (gi_rows_next(&rows))
	{
		GiMemberRow *row;

		if (is_retired(&rows) != retired)
			continue;
		row = palloc(sizeof(GiMemberRow));
		row->id = DatumGetInt32(rows.values[MEMBER_ID]);
		row->partition = DatumGetObjectId(rows.values[MEMBER_PARTITION]);
		row->state = (GiMemberState) DatumGetChar(rows.values[MEMBER_STATE]);
		row->epoch = DatumGetInt64(rows.values[MEMBER_EPOCH]);
		row->xmin = HeapTupleHeaderGetXmin(rows.tuple->t_data);
		row->source = get_text(&rows, MEMBER_SOURCE);
		row->signature = get_text(&rows, MEMBER_SIGNATURE);
		result = lappend(result, row);
	}
	gi_rows_end(&rows);
	return result;
}

List *
gi_member_rows(Oid indexoid)
{
	return member_rows(indexoid, false);
}

List *
gi_members_just_retired(Oid indexoid)
{
	List *rows = member_rows(indexoid, true);
	ListCell *cell;

	foreach (cell, rows)
		if (!TransactionIdIsCurrentTransactionId(
				((GiMemberRow *) lfirst(cell))->xmin))
			rows = foreach_delete_current(rows, cell);
	return rows;
}

/* The member's partition, or InvalidOid */
static Oid
look_for_member(Snapshot snapshot, Oid indexoid, int32 id)
{
	GiRows rows;
	Oid partition = InvalidOid;

	gi_rows_begin_under(&rows, GI_REL_MEMBER, indexoid, AccessShareLock,
						snapshot);
	while (!OidIsValid(partition) && find_member(&rows, id))
		if (!is_retired(&rows))
			partition = DatumGetObjectId(rows.values[MEMBER_PARTITION]);
	gi_rows_end(&rows);
	return partition;
}

/* A dirty scan can miss a row that is updated meanwhile, hence the second */
bool
gi_member_exists(Oid indexoid, int32 id, Oid *prepared)
{
	SnapshotData dirty;
	Oid partition;

	InitDirtySnapshot(dirty);
	partition = look_for_member(&dirty, indexoid, id);
	if (!OidIsValid(partition))
		partition = look_for_member(NULL, indexoid, id);
	if (!OidIsValid(partition))
		return false;

	/* A preparation is committed before it has entries. */
	AcceptInvalidationMessages();
	if (OidIsValid(gi_prepared_for(partition)))
		*prepared = partition;
	return true;
}

/* Forget the progress of those partitions that are in no index any more */
static void
forget_progress(List *partitions)
{
	GiRows rows;
	ListCell *cell;

	gi_rows_begin(&rows, GI_REL_MEMBER, InvalidOid, AccessShareLock);
	while (partitions != NIL && gi_rows_next(&rows))
		if (!is_retired(&rows))
			partitions = list_delete_oid(
				partitions, DatumGetObjectId(rows.values[MEMBER_PARTITION]));
	gi_rows_end(&rows);

	foreach (cell, partitions)
		gi_rows_delete_all(GI_REL_PROGRESS, lfirst_oid(cell));
}

void
gi_index_register(Oid indexoid, Oid relid)
{
	int32 store = gi_next_id();
	GiRows rows;

	/* This lock comes first, since the extension's update waits for it */
	gi_rows_begin(&rows, GI_REL_STORE, indexoid, RowExclusiveLock);
	gi_splits_adopt(indexoid, relid);
	set_column(&rows, STORE_INDEX, ObjectIdGetDatum(indexoid));
	set_column(&rows, STORE_TABLE, ObjectIdGetDatum(relid));
	set_column(&rows, STORE_ID, Int32GetDatum(store));
	set_column(&rows, STORE_RETIRED_EPOCH, Int64GetDatum(0));
	set_text(&rows, STORE_SEALS, NULL);
	gi_rows_insert(&rows);

	/* The first corrects "not indexed" answers, the second cached plans */
	CacheInvalidateRelcache(rows.rel);
	invalidate(relid);
	gi_rows_end(&rows);
}

void
gi_index_set_seals(const GiIndex *index, const char *seals)
{
	GiRows rows;

	gi_rows_begin(&rows, GI_REL_STORE, index->oid, RowExclusiveLock);
	if (gi_rows_next(&rows) && gi_rows_lock(&rows))
	{
		set_text(&rows, STORE_SEALS, seals);
		invalidate(index->table->relid);
		gi_rows_update(&rows);
	}
	gi_rows_end(&rows);
}

int32
gi_index_unregister(Oid indexoid)
{
	List *partitions = NIL;
	int32 store = 0;
	GiRows rows;

	if (!gi_catalog_exists())
		return 0;

	gi_rows_begin(&rows, GI_REL_STORE, indexoid, RowExclusiveLock);
	if (gi_rows_next(&rows))
	{
		store = DatumGetInt32(rows.values[STORE_ID]);
		CacheInvalidateRelcache(rows.rel);
		invalidate(DatumGetObjectId(rows.values[STORE_TABLE]));
		gi_rows_delete(&rows);
	}
	gi_rows_end(&rows);
	if (store == 0)
		return 0;

	gi_rows_begin(&rows, GI_REL_MEMBER, indexoid, RowExclusiveLock);
	while (gi_rows_next(&rows))
	{
		if (!is_retired(&rows))
			partitions = lappend_oid(
				partitions, DatumGetObjectId(rows.values[MEMBER_PARTITION]));
		gi_rows_delete(&rows);
	}
	gi_rows_end(&rows);

	forget_progress(partitions);
	gi_splits_forget();
	if (gi_catalog_has(GI_VERSION_1_1))
	{
		gi_rows_delete_all(GI_REL_BULLETIN, indexoid);
		gi_rows_delete_all(GI_REL_SCHEDULE, indexoid);
	}
	return store;
}

static void
set_member_state(GiRows *rows, const GiMember *member, GiMemberState state,
				 int64 epoch, const char *signature)
{
	set_column(rows, MEMBER_STATE, CharGetDatum((char) state));
	set_column(rows, MEMBER_EPOCH, Int64GetDatum(epoch));
	set_text(rows, MEMBER_SOURCE, gi_member_source(member));
	set_text(rows, MEMBER_SIGNATURE, signature);
	invalidate(member->index->table->relid);
}

bool
gi_member_update(const GiMember *member, GiMemberState state, int64 epoch,
				 const char *signature)
{
	GiRows rows;
	bool current;

	gi_rows_begin(&rows, GI_REL_MEMBER, member->index->oid, RowExclusiveLock);
	current = find_member(&rows, member->id) && gi_rows_lock(&rows) &&
			  !is_retired(&rows) &&
			  DatumGetInt64(rows.values[MEMBER_EPOCH]) <= epoch;
	if (current)
	{
		set_member_state(&rows, member, state, epoch, signature);
		gi_rows_update(&rows);
	}
	gi_rows_end(&rows);
	return current;
}

/* Returns the epoch of the member that was retired, or 0 if there was none */
static int64
retire(Oid indexoid, Oid partition)
{
	int64 epoch = 0;
	bool overtaken;

	/* Whoever retired the member while we waited may have added another */
	do
	{
		GiRows rows;

		overtaken = false;
		gi_rows_begin(&rows, GI_REL_MEMBER, indexoid, RowExclusiveLock);
		while (gi_rows_next(&rows))
		{
			if (!is_member_of(&rows, partition))
				continue;
			if (gi_rows_lock(&rows) && !is_retired(&rows))
			{
				epoch = DatumGetInt64(rows.values[MEMBER_EPOCH]);
				set_column(&rows, MEMBER_STATE, CharGetDatum(STATE_RETIRED));
				gi_rows_update(&rows);
			}
			else
				overtaken = true;
		}
		gi_rows_end(&rows);
	} while (overtaken);
	return epoch;
}

int32
gi_member_replace(const GiMember *member, GiMemberState state, int64 epoch,
				  const char *signature)
{
	int32 id = gi_next_id();
	GiRows rows;

	retire(member->index->oid, member->partition->relid);

	gi_rows_begin(&rows, GI_REL_MEMBER, member->index->oid, RowExclusiveLock);
	set_column(&rows, MEMBER_INDEX, ObjectIdGetDatum(member->index->oid));
	set_column(&rows, MEMBER_ID, Int32GetDatum(id));
	set_column(&rows, MEMBER_PARTITION,
			   ObjectIdGetDatum(member->partition->relid));
	set_member_state(&rows, member, state, epoch, signature);
	gi_rows_insert(&rows);
	gi_rows_end(&rows);
	return id;
}

void
gi_member_retire(Oid indexoid, Oid partition)
{
	GiRows rows;
	int64 epoch;

	if (!gi_catalog_exists())
		return;

	epoch = retire(indexoid, partition);
	forget_progress(list_make1_oid(partition));

	gi_rows_begin(&rows, GI_REL_STORE, indexoid, RowExclusiveLock);
	if (gi_rows_next(&rows) && gi_rows_lock(&rows))
	{
		if (epoch > DatumGetInt64(rows.values[STORE_RETIRED_EPOCH]))
		{
			set_column(&rows, STORE_RETIRED_EPOCH, Int64GetDatum(epoch));
			gi_rows_update(&rows);
		}
		invalidate(DatumGetObjectId(rows.values[STORE_TABLE]));
	}
	gi_rows_end(&rows);
}

int64
gi_retired_epoch(Oid indexoid)
{
	GiRows rows;
	int64 epoch = 0;

	gi_rows_begin(&rows, GI_REL_STORE, indexoid, AccessShareLock);
	if (gi_rows_next(&rows))
		epoch = DatumGetInt64(rows.values[STORE_RETIRED_EPOCH]);
	gi_rows_end(&rows);
	return epoch;
}

List *
gi_retired_members(const GiIndex *index)
{
	List *result = NIL;
	GiRows rows;

	gi_rows_begin(&rows, GI_REL_MEMBER, index->oid, AccessShareLock);
	while (gi_rows_next(&rows))
		if (is_retired(&rows))
			result =
				lappend_int(result, DatumGetInt32(rows.values[MEMBER_ID]));
	gi_rows_end(&rows);
	return result;
}

void
gi_retired_forget(const GiIndex *index, int32 id)
{
	GiRows rows;

	gi_rows_begin(&rows, GI_REL_MEMBER, index->oid, RowExclusiveLock);
	if (find_member(&rows, id) && is_retired(&rows))
		gi_rows_delete(&rows);
	gi_rows_end(&rows);
}

int64
gi_batches_get(const GiPartition *partition)
{
	GiRows rows;
	int64 batches;

	gi_rows_begin(&rows, GI_REL_PROGRESS, partition->relid, AccessShareLock);
	batches = gi_rows_next(&rows) ?
				  DatumGetInt64(rows.values[PROGRESS_BATCHES]) :
				  -1;
	gi_rows_end(&rows);
	return batches;
}

void
gi_batches_set(const GiPartition *partition, int64 batches)
{
	GiRows rows;
	bool found;

	/* There may be no row to lock, and two writers must not both add one */
	LockDatabaseObject(gi_relation_oid(GI_REL_PROGRESS), partition->relid, 0,
					   ExclusiveLock);

	gi_rows_begin(&rows, GI_REL_PROGRESS, partition->relid, RowExclusiveLock);
	found = gi_rows_next(&rows) && gi_rows_lock(&rows);
	set_column(&rows, PROGRESS_PARTITION, ObjectIdGetDatum(partition->relid));
	set_column(&rows, PROGRESS_BATCHES, Int64GetDatum(batches));
	if (found)
		gi_rows_update(&rows);
	else
		gi_rows_insert(&rows);
	gi_rows_end(&rows);
}
