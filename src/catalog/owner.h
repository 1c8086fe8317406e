/*
 * owner.h
 *	  Working on a table as its owner.
 */
#ifndef GI_OWNER_H
#define GI_OWNER_H

#include "catalog/gi_catalog.h"

/*
 * Act as the table's owner, in restricted mode, until gi_resign() or until the
 * (sub)transaction aborts.  Call it once, around all work that parses, derives
 * or prints the table's values.  It is cheap if none of that can run a
 * function that a user wrote.
 */
extern void gi_become_owner(const GiTable *table, GiSavedRole *saved);
extern void gi_resign(const GiSavedRole *saved);

/* For assertions */
extern bool gi_acts_as_owner(const GiTable *table);

/*
 * The role that the work is done for, and that will get its messages, or
 * InvalidOid if that is not known.  Outside such work, the current user.
 */
extern Oid gi_calling_role(void);
/*
 * Act as that role, which must be known, with its search_path, until
 * gi_unbecome()
 */
extern void gi_become_caller(GiSavedRole *saved);

#endif /* GI_OWNER_H */
