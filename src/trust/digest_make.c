/*
 * digest_make.c
 *	  Making the digest of a transaction's keys.
 *
 * Hashes are listed until the list is as large as a Bloom filter, which then
 * takes its place.  Each key starts as a box of its own.  When there are too
 * many, neighbours are joined across the narrowest gaps, so the wide stretches
 * that a transaction has not touched stay out of doubt whatever its size.
 */
#include "postgres.h"

#include <math.h>

#include "lib/qunique.h"
#include "utils/datum.h"

#include "trust/digest.h"

#define MAX_BOXES 1024
#define MAX_BOX_BYTES (48 * 1024)

/* What lies between a box and the one before it */
typedef struct Gap
{
	int box;
	int column; /* the first in which they differ */
	double width;
} Gap;

static void
sort_hashes(GiDraft *draft)
{
	if (draft->is_filter || draft->nwords < 2)
		return;
	qsort(draft->words, draft->nwords, sizeof(uint32), gi_compare_hashes);
	draft->nwords = (int) qunique(draft->words, draft->nwords, sizeof(uint32),
								  gi_compare_hashes);
}

static void
set_bits(uint32 *filter, uint32 hash)
{
	for (int i = 0; i < GI_FILTER_PROBES; i++)
	{
		uint32 bit = gi_filter_bit(hash, i);

		filter[bit / 32] |= 1U << bit % 32;
	}
}

/* The list of hashes is full */
static void
make_room(GiDraft *draft)
{
	int capacity = Min(Max(4 * draft->capacity, 16), GI_MAX_HASHES);
	uint32 *words;

	sort_hashes(draft);
	if (draft->nwords < draft->capacity / 4 * 3)
		return;

	words = palloc0(capacity * sizeof(uint32));
	draft->is_filter = capacity == draft->capacity;
	for (int i = 0; i < draft->nwords; i++)
		if (draft->is_filter)
			set_bits(words, draft->words[i]);
		else
			words[i] = draft->words[i];
	if (draft->is_filter)
		draft->nwords = capacity;
	if (draft->words != NULL)
		pfree(draft->words);
	draft->words = words;
	draft->capacity = capacity;
}

/* Hash the first n columns of the key */
static void
add_hash(GiDraft *draft, const GiIndex *index, int n, const GiEntry *entry)
{
	uint32 hash;

	gi_hash_key(index, n, entry->values, entry->isnull, NULL, &hash);
	if (!draft->is_filter && draft->nwords == draft->capacity)
		make_room(draft);
	if (draft->is_filter)
		set_bits(draft->words, hash);
	else
		draft->words[draft->nwords++] = hash;
}

static Size
value_size(const GiDraft *draft, int column, NullableDatum value)
{
	return datumEstimateSpace(value.value, value.isnull,
							  draft->types[column].typbyval,
							  draft->types[column].typlen);
}

/* A copy that needs no other storage: others may read it much later */
static NullableDatum
copy_value(GiDraft *draft, int column, NullableDatum value)
{
	int16 typlen = draft->types[column].typlen;

	if (!value.isnull)
		value.value =
			typlen == -1 ?
				PointerGetDatum(PG_DETOAST_DATUM_COPY(value.value)) :
				datumCopy(value.value, draft->types[column].typbyval, typlen);
	draft->box_bytes += value_size(draft, column, value);
	return value;
}

static void
free_value(GiDraft *draft, int column, NullableDatum value)
{
	draft->box_bytes -= value_size(draft, column, value);
	if (!value.isnull && !draft->types[column].typbyval)
		pfree(DatumGetPointer(value.value));
}

/* Comparator for the cells of a list of boxes, by their first corners */
static int
compare_boxes(const void *a, const void *b, void *arg)
{
	const GiIndex *index = arg;
	const GiExtent *x = lfirst((const ListCell *) a);
	const GiExtent *y = lfirst((const ListCell *) b);
	int order = 0;

	for (int i = 0; i < index->nkeys && order == 0; i++)
		order =
			gi_compare_values(&index->columns[i], index->columns[i].compare,
							  x[i].first, y[i].first);
	return order;
}

/* Have *bound be the further of the two on a side, -1 or 1; frees the other */
static void
extend(GiDraft *draft, const GiIndex *index, int i, NullableDatum *bound,
	   NullableDatum value, int side)
{
	bool is_further =
		gi_compare_values(&index->columns[i], index->columns[i].compare, value,
						  *bound) == side;

	free_value(draft, i, is_further ? *bound : value);
	if (is_further)
		*bound = value;
}

static void
absorb(GiDraft *draft, const GiIndex *index, GiExtent *box, GiExtent *other)
{
	for (int i = 0; i < index->nkeys; i++)
	{
		extend(draft, index, i, &box[i].first, other[i].first, -1);
		extend(draft, index, i, &box[i].last, other[i].last, 1);
	}
	pfree(other);
}

/*
 * Types have no notion of distance, so guess it from the bits.  A bad guess
 * only makes the boxes cover more than they had to.
 */
static double
distance(const GiColumn *column, NullableDatum a, NullableDatum b)
{
	const unsigned char *x = (unsigned char *) DatumGetPointer(a.value);
	const unsigned char *y = (unsigned char *) DatumGetPointer(b.value);
	int length = column->typlen;

	if (a.isnull || b.isnull)
		return HUGE_VAL;
	if (column->typbyval)
		return fabs((double) (intptr_t) a.value - (double) (intptr_t) b.value);
	if (length == -1)
	{
		length = (int) Min(VARSIZE(x), VARSIZE(y)) - VARHDRSZ;
		x += VARHDRSZ;
		y += VARHDRSZ;
	}
	for (int i = 0; i < length; i++)
		if (x[i] != y[i])
			return ldexp(abs(x[i] - y[i]), -BITS_PER_BYTE * i);
	return 0;
}

/* Returns false if the box does not begin after the one before it has ended */
static bool
measure_gap(const GiIndex *index, const GiExtent *before, const GiExtent *box,
			Gap *gap)
{
	for (int i = 0; i < index->nkeys; i++)
	{
		const GiColumn *column = &index->columns[i];
		int order = gi_compare_values(column, column->compare, before[i].last,
									  box[i].first);

		if (order == 0)
			continue;
		gap->column = i;
		gap->width = distance(column, before[i].last, box[i].first);
		return order < 0;
	}
	return false;
}

/* The narrowest come first */
static int
compare_gaps(const void *a, const void *b)
{
	const Gap *x = a;
	const Gap *y = b;

	if (x->column != y->column)
		return y->column - x->column;
	return (x->width > y->width) - (x->width < y->width);
}

/* Halve the number of boxes */
static void
coarsen(GiDraft *draft, const GiIndex *index)
{
	int nboxes = list_length(draft->boxes);
	ListCell *boxes = draft->boxes->elements;
	Gap *gaps = palloc(nboxes * sizeof(Gap));
	bool *joins = palloc0(nboxes * sizeof(bool));
	int ngaps = 0;
	int last = 0;

	/* First join those that overlap, */
	qsort_arg(boxes, nboxes, sizeof(ListCell), compare_boxes,
			  unconstify(GiIndex *, index));
	for (int i = 1; i < nboxes; i++)
	{
		if (measure_gap(index, lfirst(&boxes[ngaps]), lfirst(&boxes[i]),
						&gaps[ngaps]))
		{
			gaps[ngaps].box = ngaps + 1;
			boxes[++ngaps] = boxes[i];
		}
		else
			absorb(draft, index, lfirst(&boxes[ngaps]), lfirst(&boxes[i]));
	}

	/* and then as many others as it takes. */
	qsort(gaps, ngaps, sizeof(Gap), compare_gaps);
	for (int i = 0; i < ngaps + 1 - nboxes / 2; i++)
		joins[gaps[i].box] = true;
	for (int i = 1; i <= ngaps; i++)
	{
		if (joins[i])
			absorb(draft, index, lfirst(&boxes[last]), lfirst(&boxes[i]));
		else
			boxes[++last] = boxes[i];
	}
	draft->boxes = list_truncate(draft->boxes, last + 1);
	pfree(gaps);
	pfree(joins);
}

static void
add_box(GiDraft *draft, const GiIndex *index, const GiEntry *entry)
{
	GiExtent *box = palloc(index->nkeys * sizeof(GiExtent));

	/* An error leaves the boxes in disorder, and the transaction may go on. */
	draft->unbounded = true;

	draft->nkeys = index->nkeys;
	for (int i = 0; i < index->nkeys; i++)
	{
		NullableDatum value = {entry->values[i], entry->isnull[i]};

		draft->types[i].typlen = index->columns[i].typlen;
		draft->types[i].typbyval = index->columns[i].typbyval;
		box[i].first = copy_value(draft, i, value);
		box[i].last = copy_value(draft, i, value);
	}
	draft->boxes = lappend(draft->boxes, box);

	while (list_length(draft->boxes) > MAX_BOXES ||
		   draft->box_bytes > MAX_BOX_BYTES)
	{
		if (list_length(draft->boxes) == 1)
			return;
		coarsen(draft, index);
	}
	draft->unbounded = false;
}

void
gi_draft_add(GiDraft *draft, const GiIndex *index, const GiEntry *entry)
{
	add_hash(draft, index, index->nkeys, entry);
	if (index->nkeys > 1)
		add_hash(draft, index, 1, entry);
	if (!draft->unbounded)
		add_box(draft, index, entry);
}

static void
write_extent(const GiDraft *draft, int column, const GiExtent *extent,
			 char **end)
{
	bool typbyval = draft->types[column].typbyval;
	int16 typlen = draft->types[column].typlen;
	NullableDatum first = extent->first;
	NullableDatum last = extent->last;
	bool differ = first.isnull != last.isnull ||
				  (!first.isnull &&
				   !datumIsEqual(first.value, last.value, typbyval, typlen));

	*(*end)++ = differ;
	datumSerialize(first.value, first.isnull, typbyval, typlen, end);
	if (differ)
		datumSerialize(last.value, last.isnull, typbyval, typlen, end);
}

GiDigest *
gi_draft_finish(GiDraft *draft)
{
	List *boxes = draft->unbounded ? NIL : draft->boxes;
	GiDigest *digest;
	char *end;
	ListCell *cell;

	if (draft->any_key)
	{
		digest = palloc0(sizeof(GiDigest));
		digest->any_key = true;
		return digest;
	}
	if (draft->nwords == 0)
		return NULL;

	sort_hashes(draft);
	digest = palloc(sizeof(GiDigest) + draft->nwords * sizeof(uint32) +
					draft->box_bytes +
					(Size) list_length(boxes) * draft->nkeys * sizeof(bool));
	*digest = (GiDigest){.is_filter = draft->is_filter,
						 .nboxes = list_length(boxes),
						 .nwords = draft->nwords};
	for (int i = 0; i < draft->nwords; i++)
		digest->words[i] = draft->words[i];

	end = gi_digest_boxes(digest);
	foreach (cell, boxes)
		for (int i = 0; i < draft->nkeys; i++)
			write_extent(draft, i, (GiExtent *) lfirst(cell) + i, &end);
	digest->box_bytes = (int32) (end - gi_digest_boxes(digest));
	return digest;
}
