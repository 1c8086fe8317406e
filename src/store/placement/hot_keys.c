/*
 * hot_keys.c
 *	  Finding the heaviest keys of an index.
 *
 * One pass over the entries, in order, counts those of each key and finds the
 * keys behind the hashes that traffic.c has counted.  Only the heaviest so far
 * are kept.
 */
#include "postgres.h"

#include "lib/pairingheap.h"

#include "store/internal.h"

typedef struct Candidate
{
	pairingheap_node node;
	int64 weight;
	int64 position; /* in index order; of equals, the first is the heavier */
	GiHotKey key;
	double share; /* of the ranking's total */
} Candidate;

/* The heaviest keys by one measure */
typedef struct Ranking
{
	pairingheap *heap; /* with the lightest on top */
	int length;
	int64 total; /* the weight of all keys */
} Ranking;

typedef struct Survey
{
	GiIndex *index;
	int top;
	int64 nkeys;
	Ranking by_size;
	Ranking by_traffic;
} Survey;

static int
compare_candidates(const pairingheap_node *a, const pairingheap_node *b,
				   void *arg)
{
	const Candidate *first = pairingheap_const_container(Candidate, node, a);
	const Candidate *second = pairingheap_const_container(Candidate, node, b);

	if (first->weight != second->weight)
		return first->weight < second->weight ? 1 : -1;
	return first->position > second->position ? 1 : -1;
}

static Candidate *
remove_lightest(Ranking *ranking)
{
	ranking->length--;
	return pairingheap_container(Candidate, node,
								 pairingheap_remove_first(ranking->heap));
}

static void
offer(Survey *survey, Ranking *ranking, const GiHotKey *key, int64 weight)
{
	Candidate *candidate;

	ranking->total += weight;
	if (ranking->length == survey->top)
	{
		if (weight <= (pairingheap_container(Candidate, node,
											 pairingheap_first(ranking->heap)))
						  ->weight)
			return;
		candidate = remove_lightest(ranking);
		gi_entry_free(survey->index, candidate->key.entry);
		pfree(candidate);
	}

	candidate = palloc(sizeof(Candidate));
	*candidate =
		(Candidate){.weight = weight, .position = survey->nkeys, .key = *key};
	candidate->key.entry = gi_entry_copy(survey->index, key->entry);
	pairingheap_add(ranking->heap, &candidate->node);
	ranking->length++;
}

static void
weigh(Survey *survey, GiHotKey *key)
{
	key->traffic = gi_key_traffic(survey->index,
								  gi_entry_hash(survey->index, key->entry));
	offer(survey, &survey->by_size, key, key->nentries);
	offer(survey, &survey->by_traffic, key,
		  key->traffic.reads + key->traffic.writes);
	survey->nkeys++;
}

/* A ranking's keys, each with its share of the whole */
static List *
finish(Survey *survey, Ranking *ranking)
{
	List *candidates = NIL;

	while (ranking->length > 0)
	{
		Candidate *candidate = remove_lightest(ranking);

		candidate->share =
			(double) candidate->weight / (double) Max(ranking->total, 1);
		candidate->key.ways =
			gi_split_ways(survey->index, candidate->key.entry);
		candidates = lappend(candidates, candidate);
	}
	return candidates;
}

static int
compare_shares(const ListCell *a, const ListCell *b)
{
	const Candidate *first = lfirst(a);
	const Candidate *second = lfirst(b);

	if (first->share != second->share)
		return first->share < second->share ? 1 : -1;
	return (first->position > second->position) -
		   (first->position < second->position);
}

static int
compare_positions(const ListCell *a, const ListCell *b)
{
	const Candidate *first = lfirst(a);
	const Candidate *second = lfirst(b);

	if (first->position != second->position)
		return first->position > second->position ? 1 : -1;
	return compare_shares(a, b);
}

/* A key that is in both rankings counts by the larger of its shares */
static List *
merge(Survey *survey)
{
	List *all = list_concat(finish(survey, &survey->by_size),
							finish(survey, &survey->by_traffic));
	List *distinct = NIL;
	List *keys = NIL;
	ListCell *cell;

	list_sort(all, compare_positions);
	foreach (cell, all)
	{
		if (distinct == NIL || ((Candidate *) llast(distinct))->position !=
								   ((Candidate *) lfirst(cell))->position)
			distinct = lappend(distinct, lfirst(cell));
	}
	list_sort(distinct, compare_shares);
	foreach (cell, distinct)
		keys = lappend(keys, &((Candidate *) lfirst(cell))->key);
	return list_truncate(keys, survey->top);
}

List *
gi_hot_keys(GiIndex *index, int top, Snapshot snapshot)
{
	Survey survey = {.index = index, .top = top};
	GiCursor *cursor =
		gi_cursor_open_quietly(index, list_make1(NIL), snapshot);
	GiHotKey key = {0};
	GiEntry *entry;

	survey.by_size.heap = pairingheap_allocate(compare_candidates, NULL);
	survey.by_traffic.heap = pairingheap_allocate(compare_candidates, NULL);
	do
	{
		entry = gi_cursor_next(cursor);
		if (key.entry != NULL &&
			(entry == NULL ||
			 gi_compare_prefix(index, index->nhashed, key.entry, entry) != 0))
		{
			weigh(&survey, &key);
			gi_entry_free(index, key.entry);
			key = (GiHotKey){0};
		}
		if (entry != NULL && key.nentries++ == 0)
			key.entry = gi_entry_copy(index, entry);
	} while (entry != NULL);
	gi_cursor_close(cursor);
	return merge(&survey);
}
