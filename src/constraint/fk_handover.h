/*
 * fk_handover.h
 *	  Keeping ON UPDATE CASCADE from mixing up the children of two rows.
 *
 * Rows are in the root table's format.  Their partition is InvalidOid if they
 * have moved to another.
 */
#ifndef GI_FK_HANDOVER_H
#define GI_FK_HANDOVER_H

#include "executor/tuptable.h"

#include "catalog/gi_catalog.h"

typedef struct GiHandovers GiHandovers;

/* These go around the actions of one statement, which can be within another's */
extern GiHandovers *gi_handovers_begin(void);
extern void gi_handovers_end(GiHandovers *outer);

/* A cascade has given children the key of this row */
extern void gi_handover_note(GiIndex *index, Oid constraint, Oid partition,
							 TupleTableSlot *after);
/* An action is about to change the children that have the key of this one */
extern void gi_handover_check(Oid constraint, Oid partition,
							  TupleTableSlot *before);

#endif /* GI_FK_HANDOVER_H */
