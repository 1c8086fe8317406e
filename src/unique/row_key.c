/*
 * row_key.c
 *	  Refusing a second row with one row key, where no B-tree does.
 *
 * That is the case in an index made by version 1.0, in the middle of a restore,
 * and on a shard whose B-tree has been dropped.  The entries stand in for it.
 *
 * The entries of two such rows can be in different index partitions, where
 * neither writer would meet the other.  So each writes, and at once removes, a
 * placeholder that has only the row key.  The second to come waits for the
 * transaction of the first, and then finds its entry.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/hsearch.h"

#include "reconcile/reconcile.h"
#include "reconcile/row_key.h"
#include "unique/unique.h"

/* What this backend knows of a foreign partition's B-trees, for one index */
typedef struct Backing
{
	Oid ids[2];	   /* the hash key: index and partition */
	uint64 btrees; /* a hash of what the last take said */
	bool known;
	bool proven;
} Backing;

static HTAB *backings;

static Backing *
backing_of(const GiMember *member)
{
	Oid ids[2] = {member->index->oid, member->partition->relid};
	Backing *backing;
	bool found;

	if (backings == NULL)
	{
		HASHCTL control = {.keysize = sizeof(ids),
						   .entrysize = sizeof(Backing)};

		backings = hash_create("global_index row keys", 64, &control,
							   HASH_ELEM | HASH_BLOBS);
	}
	backing = hash_search(backings, ids, HASH_ENTER, &found);
	if (!found)
	{
		backing->btrees = 0;
		backing->known = false;
	}
	return backing;
}

void
gi_note_shard_btrees(const GiPartition *partition, const char *btrees)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) btrees,
									  (int) strlen(btrees), 0);
	ListCell *cell;

	foreach (cell, partition->table->indexes)
	{
		Backing *backing = backing_of(
			&((GiIndex *) lfirst(cell))->members[partition->position]);

		backing->known &= backing->btrees == hash;
		backing->btrees = hash;
	}
}

bool
gi_row_key_is_backed(const GiMember *member)
{
	Backing *backing;

	/* A change to the partition's indexes invalidates the member. */
	if (!member->partition->is_foreign)
		return unconstify(GiMember *, member)->row_key_backed =
				   member->row_key_backed ||
				   gi_row_key_is_proven(member, NULL);

	backing = backing_of(member);
	if (!backing->known)
	{
		backing->proven = gi_row_key_is_proven(
			member, gi_connect_partition(member->partition));
		backing->known = true;
	}
	return backing->proven;
}

static void
await_other_writers(GiStore *store, const GiIndex *index, List *rows)
{
	List *placeholders = NIL;
	ListCell *cell;

	foreach (cell, rows)
	{
		GiEntry *placeholder = gi_entry_copy(index, lfirst(cell));

		placeholder->member = -placeholder->member;
		memset(placeholder->isnull, true, index->row_key);
		placeholders = lappend(placeholders, placeholder);
	}
	gi_store_apply(store, NIL, placeholders, false);
	gi_store_apply(store, placeholders, NIL, false);
}

/* An entry is only evidence: a direct write may have deleted its row */
static void
refuse_if_backed_by_row(const GiMember *member, GiEntry *entry)
{
	const GiPartition *partition = member->partition;

	/* postgres_fdw's snapshot may be too old to show the other row. */
	if (partition->is_foreign && !gi_has_truncated(partition) &&
		gi_row_has_key(member, gi_connect_owner(partition), entry))
		gi_row_key_repeated(member, entry);

	/* This look sees our own rows too, and raises that error if it meets two. */
	(void) gi_row_has_key(
		member, partition->is_foreign ? gi_connect_partition(partition) : NULL,
		entry);
}

void
gi_claim_row_keys(GiStore *store, GiIndex *index, List *rows)
{
	ListCell *cell;

	await_other_writers(store, index, rows);
	foreach (cell, gi_store_find_rows(store, rows))
	{
		GiEntry *entry = lfirst(cell);

		refuse_if_backed_by_row(gi_member_get(index, entry->member), entry);
	}
}
