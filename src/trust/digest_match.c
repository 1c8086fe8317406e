/*
 * digest_match.c
 *	  Whether a digest may have a key that a read or a claim depends on.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "store/store.h"
#include "trust/digest.h"

/* Beyond these, asking the partition is likely to be quicker than testing */
#define MAX_COPIED_BYTES (1024 * 1024)
#define MAX_TESTS 200000

typedef struct Matcher
{
	const GiIndex *index;
	const GiKeySet *keys;
	GiExtent box[INDEX_MAX_KEYS];

	/* For each column, the last other type that it was compared with */
	Oid types[INDEX_MAX_KEYS];
	FmgrInfo functions[INDEX_MAX_KEYS];
} Matcher;

static bool
filter_has(const uint32 *filter, uint32 hash)
{
	for (int i = 0; i < GI_FILTER_PROBES; i++)
	{
		uint32 bit = gi_filter_bit(hash, i);

		if ((filter[bit / 32] & 1U << bit % 32) == 0)
			return false;
	}
	return true;
}

/* Do two sorted arrays have a hash in common? */
static bool
intersect(const uint32 *few, int nfew, const uint32 *many, int nmany)
{
	for (int i = 0; i < nfew; i++)
		if (bsearch(&few[i], many, nmany, sizeof(uint32), gi_compare_hashes))
			return true;
	return false;
}

static bool
has_any(const GiDigest *digest, const uint32 *hashes, int n)
{
	if (!digest->is_filter)
		return n < digest->nwords ?
				   intersect(hashes, n, digest->words, digest->nwords) :
				   intersect(digest->words, digest->nwords, hashes, n);
	for (int i = 0; i < n; i++)
		if (filter_has(digest->words, hashes[i]))
			return true;
	return false;
}

bool
gi_digest_may_have(const GiDigest *digest, const GiKeySet *keys)
{
	return keys->everything || digest->any_key ||
		   has_any(digest, keys->whole, keys->nwhole) ||
		   has_any(digest, keys->leading, keys->nleading);
}

bool
gi_boxes_copy(GiBoxes *boxes, const GiDigest *digest, const GiKeySet *keys)
{
	if (digest->nboxes == 0 || keys->ranges == NIL ||
		boxes->bytes.len > MAX_COPIED_BYTES ||
		(boxes->count + digest->nboxes) * list_length(keys->ranges) >
			MAX_TESTS)
		return false;

	if (boxes->count == 0)
		initStringInfo(&boxes->bytes);
	appendBinaryStringInfo(&boxes->bytes, gi_digest_boxes(digest),
						   digest->box_bytes);
	boxes->count += digest->nboxes;
	return true;
}

/* What compares a column with a condition's value; NULL if nothing does */
static FmgrInfo *
comparator(Matcher *matcher, const GiCondition *condition)
{
	int i = condition->column;
	const GiColumn *column = &matcher->index->columns[i];
	Oid type = condition->type;

	if (condition->strategy == GI_IS_NULL || !OidIsValid(type) ||
		type == column->type || type == column->opcintype)
		return column->compare;

	if (matcher->types[i] != type)
	{
		Oid function = get_opfamily_proc(column->opfamily, column->opcintype,
										 type, BTORDER_PROC);

		if (!OidIsValid(function))
			return NULL;
		fmgr_info(function, &matcher->functions[i]);
		matcher->types[i] = type;
	}
	return &matcher->functions[i];
}

static NullableDatum
value_of(const GiCondition *condition)
{
	return (NullableDatum){condition->value,
						   condition->strategy == GI_IS_NULL};
}

/* May a key in the box satisfy the condition? */
static bool
may_satisfy(Matcher *matcher, const GiCondition *condition)
{
	const GiColumn *column = &matcher->index->columns[condition->column];
	const GiExtent *extent = &matcher->box[condition->column];
	StrategyNumber strategy = condition->strategy;
	FmgrInfo *compare;

	if (strategy == GI_IS_NULL)
		return extent->first.isnull || extent->last.isnull;
	if (extent->first.isnull && extent->last.isnull)
		return false;
	if (strategy == GI_IS_NOT_NULL ||
		(compare = comparator(matcher, condition)) == NULL)
		return true;

	/* From here on, less means earlier in the index. */
	if (column->descending)
		strategy = BTCommuteStrategyNumber(strategy);
	if (strategy <= BTEqualStrategyNumber &&
		gi_compare_values(column, compare, extent->first,
						  value_of(condition)) >=
			(strategy == BTLessStrategyNumber ? 0 : 1))
		return false;
	return strategy < BTEqualStrategyNumber ||
		   gi_compare_values(column, compare, extent->last,
							 value_of(condition)) >=
			   (strategy == BTGreaterStrategyNumber ? 1 : 0);
}

/* The range's condition that gives a column one value, if it has one */
static const GiCondition *
fixing(List *range, int column)
{
	ListCell *cell;

	foreach (cell, range)
	{
		const GiCondition *condition = lfirst(cell);

		if (condition->column == column &&
			(condition->strategy == BTEqualStrategyNumber ||
			 condition->strategy == GI_IS_NULL))
			return condition;
	}
	return NULL;
}

/*
 * Does the read end before all that the box has of the range?  It would come
 * to no key of those earlier than to the box's nearest corner.
 */
static bool
is_out_of_reach(Matcher *matcher, List *range)
{
	const GiKeySet *keys = matcher->keys;
	int order = 0;

	for (int i = 0; i < matcher->index->nkeys && order == 0; i++)
	{
		const GiColumn *column = &matcher->index->columns[i];
		const GiCondition *condition = fixing(range, i);
		FmgrInfo *compare = condition ? comparator(matcher, condition) : NULL;
		NullableDatum end = {keys->last->values[i], keys->last->isnull[i]};

		if (compare != NULL)
			order =
				gi_compare_values(column, compare, end, value_of(condition));
		else
			order = gi_compare_values(column, column->compare, end,
									  keys->backward ? matcher->box[i].last :
													   matcher->box[i].first);
	}
	return keys->backward ? order > 0 : order < 0;
}

static bool
meets(Matcher *matcher, List *range)
{
	ListCell *cell;

	foreach (cell, range)
	{
		const GiCondition *condition = lfirst(cell);

		if (condition->column < matcher->index->nkeys &&
			!may_satisfy(matcher, condition))
			return false;
	}
	return matcher->keys->last == NULL || !is_out_of_reach(matcher, range);
}

static void
read_extent(GiExtent *extent, char **position)
{
	bool differ = *(*position)++;

	extent->first.value = datumRestore(position, &extent->first.isnull);
	extent->last = extent->first;
	if (differ)
		extent->last.value = datumRestore(position, &extent->last.isnull);
}

bool
gi_boxes_meet(const GiBoxes *boxes, const GiIndex *index, const GiKeySet *keys)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index boxes", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	char *position = boxes->bytes.data;
	bool met = false;
	Matcher matcher;

	matcher.index = index;
	matcher.keys = keys;
	memset(matcher.types, 0, sizeof(matcher.types));

	for (int64 n = 0; n < boxes->count && !met; n++)
	{
		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < index->nkeys; i++)
			read_extent(&matcher.box[i], &position);
		for (int i = 0; i < list_length(keys->ranges) && !met; i++)
			met = meets(&matcher, list_nth(keys->ranges, i));
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	return met;
}
