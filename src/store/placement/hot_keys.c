/*
 * hot_keys.c
 *	  Finding the heaviest keys of an index.
 *
 * One pass over the entries, in order, counts those of each key and finds the
 * keys behind the hashes that traffic.c has counted.  Only the heaviest so far
 * are kept.
 */
#include "postgres.h"

#include "store/placement/placement.h"

typedef struct Candidate
{
	GiHotKey key;
	int64 position; /* in index order; of equals, the first is the heavier */
	double weight;	/* by which they are being sorted */
	bool heavy;		/* one of the top by some measure */
} Candidate;

static int
compare_weights(const ListCell *a, const ListCell *b)
{
	const Candidate *first = lfirst(a);
	const Candidate *second = lfirst(b);

	if (first->weight != second->weight)
		return first->weight < second->weight ? 1 : -1;
	return (first->position > second->position) -
		   (first->position < second->position);
}

static int64
uses(const GiHotKey *key)
{
	return key->traffic.reads + key->traffic.writes;
}

/* Sort by the larger of two shares, and mark the top.  0 ignores a measure. */
static void
rank(List *candidates, int top, int64 nentries, int64 nuses)
{
	ListCell *cell;

	foreach (cell, candidates)
	{
		Candidate *candidate = lfirst(cell);

		candidate->weight = Max(
			nentries > 0 ?
				(double) candidate->key.nentries / (double) nentries :
				0,
			nuses > 0 ? (double) uses(&candidate->key) / (double) nuses : 0);
	}
	list_sort(candidates, compare_weights);
	for (int i = 0; i < Min(top, list_length(candidates)); i++)
		((Candidate *) list_nth(candidates, i))->heavy = true;
}

/* Only the top by one measure or the other can be among the top in the end */
static List *
prune(const GiIndex *index, List *candidates, int top)
{
	List *kept = NIL;
	ListCell *cell;

	rank(candidates, top, 1, 0);
	rank(candidates, top, 0, 1);
	foreach (cell, candidates)
	{
		Candidate *candidate = lfirst(cell);

		if (candidate->heavy)
		{
			candidate->heavy = false;
			kept = lappend(kept, candidate);
			continue;
		}
		gi_entry_free(index, candidate->key.entry);
		pfree(candidate);
	}
	list_free(candidates);
	return kept;
}

List *
gi_hot_keys(GiIndex *index, int top, Snapshot snapshot)
{
	GiCursor *cursor =
		gi_cursor_open_quietly(index, list_make1(NIL), snapshot);
	List *candidates = NIL; /* each begins with its GiHotKey */
	Candidate *last = NULL;
	int64 nentries = 0;
	int64 nuses = 0;
	GiEntry *entry;
	ListCell *cell;

	for (; (entry = gi_cursor_next(cursor)) != NULL; nentries++)
	{
		if (last == NULL || gi_compare_columns(index, 0, index->nhashed,
											   last->key.entry, entry) != 0)
		{
			if (list_length(candidates) / 4 > top)
				candidates = prune(index, candidates, top);
			last = palloc0(sizeof(Candidate));
			last->position = nentries;
			last->key.entry = gi_entry_copy(index, entry);
			last->key.traffic =
				gi_key_traffic(index, gi_entry_hash(index, entry));
			last->key.ways = gi_split_ways(index, entry);
			nuses += uses(&last->key);
			candidates = lappend(candidates, last);
		}
		last->key.nentries++;
	}
	gi_cursor_close(cursor);
	foreach (cell, candidates)
	{
		GiHotKey *key = lfirst(cell);

		key->entry_share = (double) key->nentries / (double) nentries;
		key->traffic_share = (double) uses(key) / (double) Max(nuses, 1);
	}
	rank(candidates, top, nentries, nuses);
	return list_truncate(candidates, top);
}
