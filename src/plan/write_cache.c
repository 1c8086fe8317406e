/*
 * write_cache.c
 *	  Keeping the plans that a stand-in has been replaced with.
 *
 * They live in the stand-in's memory, and PostgreSQL throws that away when
 * anything changes that they depend on.  But it does not lock their partitions,
 * so a change can come to light after it has found the stand-in valid.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "plan/write.h"

typedef struct Kept
{
	List *key;
	PlannedStmt *stmt;
	List *params;
	bool is_valid;
} Kept;

struct GiPlanCache
{
	Plan *stand_in; /* the hash key */
	List *plans;	/* of Kept */
};

static HTAB *caches;

static void
on_relation_change(Datum arg, Oid relid)
{
	HASH_SEQ_STATUS status;
	GiPlanCache *cache;
	ListCell *cell;

	hash_seq_init(&status, caches);
	while ((cache = hash_seq_search(&status)) != NULL)
	{
		foreach (cell, cache->plans)
		{
			Kept *kept = lfirst(cell);

			if (!OidIsValid(relid) ||
				list_member_oid(kept->stmt->relationOids, relid))
				kept->is_valid = false;
		}
	}
}

static void
forget(void *stand_in)
{
	hash_search(caches, &stand_in, HASH_REMOVE, NULL);
}

GiPlanCache *
gi_cache_of(Plan *stand_in)
{
	MemoryContext context = GetMemoryChunkContext(stand_in);
	MemoryContextCallback *callback;
	GiPlanCache *cache;

	if (caches == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Plan *),
						   .entrysize = sizeof(GiPlanCache)};

		caches = hash_create("global_index plans", 16, &control,
							 HASH_ELEM | HASH_BLOBS);
		CacheRegisterRelcacheCallback(on_relation_change, (Datum) 0);
	}
	if ((cache = hash_search(caches, &stand_in, HASH_FIND, NULL)) != NULL)
		return cache;

	callback = MemoryContextAlloc(context, sizeof(MemoryContextCallback));
	*callback = (MemoryContextCallback){forget, stand_in};
	MemoryContextRegisterResetCallback(context, callback);
	cache = hash_search(caches, &stand_in, HASH_ENTER, NULL);
	cache->plans = NIL;
	return NULL;
}

PlannedStmt *
gi_cache_find(GiPlanCache *cache, List *key, List **params)
{
	const Kept *kept = NULL;
	ListCell *cell;

	for (int i = 0; kept == NULL && i < list_length(cache->plans); i++)
	{
		kept = list_nth(cache->plans, i);
		if (!kept->is_valid || !equal(kept->key, key))
			kept = NULL;
	}
	if (kept == NULL)
		return NULL;

	foreach (cell, kept->stmt->rtable)
	{
		RangeTblEntry *rte = lfirst(cell);

		if (rte->rtekind == RTE_RELATION)
			LockRelationOid(rte->relid, rte->rellockmode);
	}
	if (!kept->is_valid)
		return NULL;
	*params = kept->params;
	return kept->stmt;
}

void
gi_cache_add(GiPlanCache *cache, List *key, PlannedStmt *stmt, List *params,
			 int most)
{
	MemoryContext caller;
	Kept *kept;

	if (stmt->transientPlan || stmt->dependsOnRole ||
		list_length(cache->plans) >= most)
		return;
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(cache->stand_in));
	kept = palloc(sizeof(Kept));
	*kept = (Kept){list_copy(key), copyObject(stmt), list_copy(params), true};
	cache->plans = lappend(cache->plans, kept);
	MemoryContextSwitchTo(caller);
}
