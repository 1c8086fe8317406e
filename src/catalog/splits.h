/*
 * splits.h
 *	  The keys that are spread over several index partitions.
 */
#ifndef GI_SPLITS_H
#define GI_SPLITS_H

#include "catalog/gi_catalog.h"

#define GI_MAX_WAYS 16

/*
 * The text for a list of GiSplit, or NULL for none, and back.  It does not
 * depend on the session's settings.
 */
extern char *gi_splits_format(const GiIndex *index, List *splits);
extern List *gi_splits_parse(const GiIndex *index, const char *value);

/* The stored text of an index's splits, or NULL; takes no lock on it */
extern char *gi_splits_text(Oid indexoid);
/* Replace an index's splits.  The caller has moved the entries. */
extern void gi_splits_store(const GiIndex *index, List *splits);
/* Keep restored splits for an index that a table is yet to get */
extern void gi_splits_keep_for(Oid relid, const char *name, const char *keys);

#endif /* GI_SPLITS_H */
