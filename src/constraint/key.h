/*
 * key.h
 *	  Global indexes as keys in the system catalogs.
 *
 * Core creates a global index as one that is not unique, since it would demand
 * the partition key.  What makes it a key is added afterwards.  Nothing here
 * builds or checks entries, and the caller has locked the table against DDL.
 */
#ifndef GI_KEY_H
#define GI_KEY_H

#include "nodes/parsenodes.h"
#include "nodes/pathnodes.h"

/* Is this a unique B-tree that has to be global instead?  Keeps no lock. */
extern bool gi_key_must_be_global(Oid relid, IndexStmt *stmt,
								  const char *text);
/* A name for a constraint that has none */
extern char *gi_key_choose_name(Oid relid, const IndexStmt *stmt);

/* Give an index the statement's uniqueness, operator classes and constraint */
extern void gi_key_declare(Oid indexoid, const IndexStmt *stmt);
/* Put a constraint of its name on a unique index, global or not */
extern void gi_key_add_constraint(Oid indexoid, bool primary);
/* Take it off again, and keep the index */
extern void gi_key_remove_constraint(Oid indexoid);

/* For the hook get_relation_info: say which keys a plan may rely on */
extern void gi_key_offer_proofs(RelOptInfo *rel);

#endif /* GI_KEY_H */
