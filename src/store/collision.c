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

#include "catalog/packed_key.h"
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
	pair->keys = lappend(
		pair->keys, gi_pack_key(store->index, entry->values, entry->isnull));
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
