/*
 * mask.h
 *	  Hiding from core what it would not accept of a global index.
 */
#ifndef GI_MASK_H
#define GI_MASK_H

#include "access/htup.h"
#include "nodes/pg_list.h"

/*
 * The true rows of pg_index of the masked indexes.  When a statement ends, the
 * utility hook cuts off those that it has added.
 */
extern List *gi_masked;

/* A copy of an index's row of pg_index, as it is unmasked; NULL if it is gone */
extern HeapTuple gi_index_tuple(Oid indexoid);

/* The caller has locked the table against other DDL */
extern void gi_mask(Oid indexoid);
/*
 * Put the truth back, from this position in gi_masked on.  The list stays as
 * it is, for a subtransaction may undo this.
 */
extern void gi_unmask(int first);

/* Store a changed copy of a row of pg_index */
extern void gi_index_tuple_update(HeapTuple tuple);
/* The operator classes in such a copy, to be read or changed in place */
extern Oid *gi_index_tuple_classes(HeapTuple tuple);

#endif /* GI_MASK_H */
