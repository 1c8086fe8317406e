/*
 * order.h
 *	  Which servers have to commit before which, if not all commit as one.
 *
 * A server is named by its OID, and the coordinator by InvalidOid.
 */
#ifndef GI_ORDER_H
#define GI_ORDER_H

#include "entry/entry.h"

/* Should only "later" commit, a key would be on two rows, or a row an orphan */
typedef struct GiPrecedence
{
	Oid earlier;
	Oid later;
} GiPrecedence;

/* A row has given up (count < 0) or taken the key of an entry */
extern void gi_order_note_key(const GiMember *member, const GiEntry *entry,
							  int count);

/* The partition's changes must not stand without those on the coordinator */
extern void gi_order_after_coordinator(const GiPartition *partition);

/*
 * All of them, as a list of GiPrecedence.  This sorts the keys that were
 * noted.
 */
extern List *gi_order_precedences(void);

/* Call before the transaction commits */
extern void gi_order_release(void);

#endif /* GI_ORDER_H */
