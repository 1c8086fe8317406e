/*
 * label.h
 *	  What is known of an index beyond its definition.
 */
#ifndef GI_LABEL_H
#define GI_LABEL_H

#include "nodes/pg_list.h"

/* Row keys are given and returned as the option "row_key" has them */

/* Of an index; NULL if it has only the option, as in version 1.0 */
extern char *gi_label_row_key(Oid indexoid);
/* Record an index's row key, also in its table's label */
extern void gi_label_index(Oid indexoid, const char *row_key);

/* The row key that a table's label has for an index of this name, or NULL */
extern char *gi_label_lookup(Oid relid, const char *name);
/* Change that, or remove it if row_key is NULL */
extern void gi_label_list(Oid relid, const char *name, const char *row_key);
/* For SECURITY LABEL, on a table that has no global index yet */
extern void gi_label_restore(Oid relid, const char *label);

/* Note that LIKE made an index from a global one; ask which, or InvalidOid */
extern void gi_label_copy(Oid copy, Oid original);
extern Oid gi_label_original(Oid copy);

#endif /* GI_LABEL_H */
