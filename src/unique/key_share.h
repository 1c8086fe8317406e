/*
 * key_share.h
 *	  Making FOR KEY SHARE hold a global key still, in local partitions.
 */
#ifndef GI_KEY_SHARE_H
#define GI_KEY_SHARE_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

#include "catalog/gi_catalog.h"

/* Call this before a statement updates rows of a relation */
extern void gi_declare_key_columns(Relation relation);

/* And this as soon as it has updated one, with both versions from the heap */
extern void gi_hold_changed_key(const GiTable *table, Relation partition,
								TupleTableSlot *before, TupleTableSlot *after);

#endif /* GI_KEY_SHARE_H */
