/*
 * access.c
 *	  What a role may learn from the entries, which hold every row's key.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/memutils.h"
#include "utils/rls.h"

#include "capture/capture.h"
#include "route/route.h"

/* So many roles and sets of columns are remembered for an index */
#define MAX_PERMITS 16

/* Every shard has let a role read these columns */
typedef struct Permit
{
	Oid roleid;
	Bitmapset *attnums;
	uint64 era; /* see gi_grants_era() */
} Permit;

/* What spares a read from going through the partitions */
typedef struct GiAccessCache
{
	bool is_secured;
	Permit permits[MAX_PERMITS];
	int oldest;
} GiAccessCache;

static GiAccessCache *
cache_of(const GiIndex *index)
{
	GiAccessCache *cache = index->access_cache;

	if (cache != NULL)
		return cache;
	cache = MemoryContextAllocZero(GetMemoryChunkContext(index->members),
								   sizeof(GiAccessCache));
	for (int i = 0; i < index->table->npartitions; i++)
		cache->is_secured |= index->members[i].state == GI_MEMBER_BUILT &&
							 gi_capture_row_security(&index->members[i]);
	return unconstify(GiIndex *, index)->access_cache = cache;
}

static bool
has_permit(const GiAccessCache *cache, const Permit *wanted)
{
	for (int i = 0; i < MAX_PERMITS; i++)
		if (cache->permits[i].roleid == wanted->roleid &&
			cache->permits[i].era == wanted->era &&
			bms_is_subset(wanted->attnums, cache->permits[i].attnums))
			return true;
	return false;
}

static void
keep_permit(GiAccessCache *cache, Permit permit)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(cache));

	permit.attnums = bms_copy(permit.attnums);
	MemoryContextSwitchTo(caller);
	bms_free(cache->permits[cache->oldest].attnums);
	cache->permits[cache->oldest] = permit;
	cache->oldest = (cache->oldest + 1) % MAX_PERMITS;
}

Bitmapset *
gi_route_denied(const GiIndex *index, Oid roleid, const Bitmapset *attnums)
{
	Bitmapset *denied = NULL;
	Permit wanted;

	if (index->table->nforeign == 0 || roleid == index->table->owner)
		return NULL;

	wanted = (Permit){roleid, bms_intersect(attnums, index->attnums),
					  gi_grants_era()};
	if (!has_permit(cache_of(index), &wanted))
	{
		for (int i = 0; i < index->table->npartitions; i++)
			if (!gi_shard_grants(&index->members[i], roleid, wanted.attnums))
				denied = bms_add_member(denied, i);
		if (denied == NULL)
			keep_permit(cache_of(index), wanted);
	}
	bms_free(wanted.attnums);
	return denied;
}

bool
gi_route_is_secured(const GiIndex *index)
{
	return cache_of(index)->is_secured;
}

bool
gi_route_may_be_shown(const GiTable *table)
{
	ListCell *cell;

	/* The owner can list the entries anyway */
	if (gi_owns_relation(table->relid, GetUserId()))
		return true;

	/* Any less than the whole table may be a view's share, or some columns */
	if (pg_class_aclcheck(table->relid, GetUserId(), ACL_SELECT) !=
			ACLCHECK_OK ||
		check_enable_rls(table->relid, InvalidOid, true) == RLS_ENABLED)
		return false;

	foreach (cell, table->indexes)
		if (gi_route_is_secured(lfirst(cell)))
			return false;
	return true;
}
