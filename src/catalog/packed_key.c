/*
 * packed_key.c
 *	  An index's key as one value, for the catalog's notes about keys.
 */
#include "postgres.h"

#include "utils/datum.h"

#include "catalog/packed_key.h"

bytea *
gi_pack_key(const GiIndex *index, const Datum *values, const bool *isnull)
{
	const GiColumn *columns = index->columns;
	Size size = VARHDRSZ;
	bytea *key;
	char *next;

	for (int i = 0; i < index->nkeys; i++)
		size += datumEstimateSpace(values[i], isnull[i], columns[i].typbyval,
								   columns[i].typlen);
	key = palloc(size);
	SET_VARSIZE(key, size);
	next = VARDATA(key);
	for (int i = 0; i < index->nkeys; i++)
		datumSerialize(values[i], isnull[i], columns[i].typbyval,
					   columns[i].typlen, &next);
	return key;
}

void
gi_unpack_key(const GiIndex *index, bytea *key, Datum *values, bool *isnull)
{
	char *next = VARDATA_ANY(key);

	for (int i = 0; i < index->nkeys; i++)
		values[i] = datumRestore(&next, &isnull[i]);
}
