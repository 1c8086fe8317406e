/*
 * packed_key.h
 *	  An index's key as one value, for the catalog's notes about keys.
 *
 * The form is binary, and so holds only while the key's types stay the same.
 */
#ifndef GI_PACKED_KEY_H
#define GI_PACKED_KEY_H

#include "catalog/gi_catalog.h"

/* Both go by the first index->nkeys values, and allocate what they give */
extern bytea *gi_pack_key(const GiIndex *index, const Datum *values,
						  const bool *isnull);
extern void gi_unpack_key(const GiIndex *index, bytea *key, Datum *values,
						  bool *isnull);

#endif /* GI_PACKED_KEY_H */
