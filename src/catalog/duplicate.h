/*
 * duplicate.h
 *	  The keys of unique indexes that have been seen on several rows.
 *
 * A note commits with the entry that made its key a duplicate, and is removed
 * some time after the key has ceased to be one.  A key may be noted repeatedly.
 */
#ifndef GI_DUPLICATE_H
#define GI_DUPLICATE_H

#include "catalog/gi_catalog.h"

/* Is given the key columns of a note, or NULLs if it stands for every key */
typedef void (*GiNoteVisitor)(Datum *values, bool *isnull, void *arg);

/*
 * Without values, the note says that any key may be a duplicate, or turn out
 * to be one when the shards' logs are applied.  Does nothing until the
 * extension has been updated from 1.0.
 */
extern void gi_duplicate_note(const GiIndex *index, const Datum *values,
							  const bool *isnull);
/* Go through the latest notes of an index, and perhaps remove them */
extern void gi_duplicate_notes(const GiIndex *index, bool remove,
							   GiNoteVisitor visit, void *arg);
/* Has the index a note, or is that unknown?  This works on a standby too. */
extern bool gi_has_duplicates(const GiIndex *index);
/* Has any index one? */
extern bool gi_duplicate_notes_exist(void);
/* Removes those of dropped indexes, and returns the OIDs of the others */
extern List *gi_duplicate_notes_sweep(void);

#endif /* GI_DUPLICATE_H */
