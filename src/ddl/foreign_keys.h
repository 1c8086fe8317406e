/*
 * foreign_keys.h
 *	  The commands that concern foreign keys to a global key.
 */
#ifndef GI_DDL_FOREIGN_KEYS_H
#define GI_DDL_FOREIGN_KEYS_H

#include "constraint/foreign_key.h"
#include "ddl/private.h"

/* Those that return a bool have run the statement if it is true. */

/* add_foreign_key.c: for an ALTER TABLE by the table's owner */
extern bool gi_alter_foreign_keys(GiCommand *command, AlterTableStmt *stmt,
								  Oid relid);
/* May postgres_fdw have a snapshot from before the present command? */
extern bool gi_may_see_old_shards(void);

/* referenced.c: for any statement that adds or takes away partitions */
extern bool gi_guard_references(GiCommand *command, Node *statement);

#endif /* GI_DDL_FOREIGN_KEYS_H */
