/*
 * digest.h
 *	  The keys that a transaction has changed, in bounded space.  Private to
 *	  this part.
 *
 * A digest describes them twice, and each description covers them all, so a
 * key is out of doubt if either leaves it out.  Hashes answer for single keys.
 * Boxes, which have a first and a last value for each key column, answer for
 * ranges.  Both are exact for few keys, and grow coarser with more.
 */
#ifndef GI_DIGEST_H
#define GI_DIGEST_H

#include "common/hashfn.h"
#include "lib/stringinfo.h"

#include "trust/trust.h"

/* The words that a list of hashes may take, and that a filter does */
#define GI_MAX_HASHES 16384

/* How many bits of a filter stand for a hash */
#define GI_FILTER_PROBES 3

typedef struct GiDigest
{
	bool any_key;	/* nothing is known, and the rest is empty */
	bool is_filter; /* the words are a Bloom filter, not sorted hashes */
	uint16 nboxes;	/* 0 if the keys were too large to keep */
	int32 nwords;
	int32 box_bytes;

	/*
	 * The boxes follow these.  Each of their columns has a bool, whether the
	 * last value differs, and then one value or two, by datumSerialize().
	 */
	uint32 words[FLEXIBLE_ARRAY_MEMBER];
} GiDigest;

static inline char *
gi_digest_boxes(const GiDigest *digest)
{
	return (char *) &digest->words[digest->nwords];
}

static inline Size
gi_digest_size(const GiDigest *digest)
{
	return gi_digest_boxes(digest) + digest->box_bytes - (const char *) digest;
}

/* The number of a hash's nth bit in a filter */
static inline uint32
gi_filter_bit(uint32 hash, int n)
{
	return murmurhash32(hash + n * 0x9e3779b9) % (GI_MAX_HASHES * 32);
}

static inline int
gi_compare_hashes(const void *a, const void *b)
{
	uint32 x = *(const uint32 *) a;
	uint32 y = *(const uint32 *) b;

	return (x > y) - (x < y);
}

/* One column of a box.  The order is the index's, and so includes nulls. */
typedef struct GiExtent
{
	NullableDatum first;
	NullableDatum last;
} GiExtent;

static inline int
gi_compare_values(const GiColumn *column, FmgrInfo *compare, NullableDatum a,
				  NullableDatum b)
{
	int32 order;

	if (a.isnull || b.isnull)
		return (b.isnull - a.isnull) * (column->nulls_first ? 1 : -1);
	order = DatumGetInt32(
		FunctionCall2Coll(compare, column->collation, a.value, b.value));
	return ((order > 0) - (order < 0)) * (column->descending ? -1 : 1);
}

/* digest_make.c */

/* A digest in the making.  It starts as all zeros. */
typedef struct GiDraft
{
	bool any_key;

	uint32 *words;
	int nwords;
	int capacity;
	bool is_filter;

	int nkeys;
	struct
	{
		int16 typlen;
		bool typbyval;
	} types[INDEX_MAX_KEYS];
	List *boxes; /* each an array of GiExtent */
	Size box_bytes;
	bool unbounded; /* the boxes count for nothing */
} GiDraft;

/*
 * Add an entry's key, in the current memory context.  This calls the types'
 * functions.  After an error the draft still covers the keys that it did.
 */
extern void gi_draft_add(GiDraft *draft, const GiIndex *index,
						 const GiEntry *entry);
/* This calls none, and needs no index.  NULL if there is no key. */
extern GiDigest *gi_draft_finish(GiDraft *draft);

/* digest_match.c: in steps, since no function of a type may run under a lock */

/* Boxes that were copied out of digests.  It starts as all zeros. */
typedef struct GiBoxes
{
	int64 count;
	StringInfoData bytes;
} GiBoxes;

/* Do the hashes leave it open that the digest has one of the keys? */
extern bool gi_digest_may_have(const GiDigest *digest, const GiKeySet *keys);
/* Copy its boxes, unless they cannot narrow that, or are not worth testing */
extern bool gi_boxes_copy(GiBoxes *boxes, const GiDigest *digest,
						  const GiKeySet *keys);
/* May one of the keys be in one of the boxes? */
extern bool gi_boxes_meet(const GiBoxes *boxes, const GiIndex *index,
						  const GiKeySet *keys);

#endif /* GI_DIGEST_H */
