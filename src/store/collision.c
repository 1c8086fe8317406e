/*
 * collision.c
 *	  What it means that two entries have one unique key.
 *
 * Between attached partitions it is a conflict.  Where a prepared table is
 * concerned it is only noted, for ATTACH; see catalog/preparation.h.
 *
 * Nothing else keeps those notes, so they have to be complete: of two entries
 * with one key, the one that is written second has to meet the first.  While a
 * table is prepared, every entry is therefore written as a claim.  A bulk load
 * meets nothing, and counts as sharing any key.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "catalog/preparation.h"
#include "store/internal.h"

/* The keys that an operation has found two members to share */
typedef struct Pair
{
	Oid relid; /* of the first, which is prepared */
	int32 member;
	int32 other;
	List *keys;
} Pair;

/* The key's columns as they are stored in a table */
static bytea *
pack_key(const GiIndex *index, const GiEntry *entry)
{
	int natts = index->entry_desc->natts;
	Datum *values = palloc0(natts * sizeof(Datum));
	bool *isnull = palloc(natts * sizeof(bool));
	HeapTuple tuple;
	bytea *key;

	memset(isnull, true, natts * sizeof(bool));
	memcpy(values, entry->values, index->nkeys * sizeof(Datum));
	memcpy(isnull, entry->isnull, index->nkeys * sizeof(bool));
	tuple = heap_form_tuple(index->entry_desc, values, isnull);

	key = palloc(VARHDRSZ + tuple->t_len);
	SET_VARSIZE(key, VARHDRSZ + tuple->t_len);
	memcpy(VARDATA(key), tuple->t_data, tuple->t_len);
	return key;
}

List *
gi_collision_range(const GiIndex *index, const bytea *key)
{
	int natts = index->entry_desc->natts;
	Datum *values = palloc(natts * sizeof(Datum));
	bool *isnull = palloc(natts * sizeof(bool));
	HeapTupleData tuple = {.t_len = VARSIZE(key) - VARHDRSZ};

	/* A copy, for the sake of alignment */
	tuple.t_data = memcpy(palloc(tuple.t_len), VARDATA(key), tuple.t_len);
	heap_deform_tuple(&tuple, index->entry_desc, values, isnull);
	return gi_key_range(index, values, isnull, index->nkeys);
}

static void
note(GiStore *store, Oid relid, const GiEntry *entry, int32 other)
{
	Pair *pair = NULL;
	ListCell *cell;

	foreach (cell, store->collisions)
		if (((Pair *) lfirst(cell))->member == entry->member &&
			((Pair *) lfirst(cell))->other == other)
			pair = lfirst(cell);
	if (pair == NULL)
	{
		pair = palloc(sizeof(Pair));
		*pair = (Pair){relid, entry->member, other, NIL};
		store->collisions = lappend(store->collisions, pair);
	}
	pair->keys = lappend(pair->keys, pack_key(store->index, entry));
}

/*
 * Does a member count?  If it is prepared, *prepared is its relation.  One
 * that the definition does not know may be made up for ON CONFLICT, or be
 * newer.  It need not even be committed: TRUNCATE and ATTACH let the other
 * partitions' writers carry on.
 */
static bool
counts(GiIndex *index, int32 id, Oid *prepared)
{
	const GiMember *member = gi_member_get(index, id);

	*prepared = InvalidOid;
	if (member != NULL && member->partition->prepared)
		*prepared = member->partition->relid;
	return id < 0 || member != NULL ||
		   gi_member_exists(index->oid, id, prepared);
}

bool
gi_is_conflict(GiStore *store, const GiEntry *ours, const GiEntry *theirs)
{
	Oid our_table;
	Oid their_table;

	if (!counts(store->index, theirs->member, &their_table))
		return false;
	(void) counts(store->index, ours->member, &our_table);

	if (OidIsValid(our_table) && theirs->member > 0)
		note(store, our_table, ours, theirs->member);
	if (OidIsValid(their_table) && ours->member > 0 &&
		ours->member != theirs->member)
		note(store, their_table, theirs, ours->member);
	return !OidIsValid(our_table) && !OidIsValid(their_table);
}

/* Entries on index servers can outlive this transaction's abort */
void
gi_record_collisions(GiStore *store)
{
	ListCell *cell;

	foreach (cell, store->collisions)
	{
		const Pair *pair = lfirst(cell);

		gi_collisions_add(pair->relid, pair->member, pair->other, pair->keys,
						  store->methods->commits_apart);
	}
	store->collisions = NIL;
}

void
gi_store_note_load(const GiMember *loaded)
{
	const GiIndex *index = loaded->index;
	const GiTable *table = index->table;

	for (int i = table->npartitions; index->unique && i < table->nkept; i++)
		gi_collisions_add(table->partitions[i].relid, index->members[i].id,
						  loaded->id, list_make1(NULL), false);
}
