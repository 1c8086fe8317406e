/*
 * dry_run.h
 *	  Could a table be given a global index as it is?
 */
#ifndef GI_DRY_RUN_H
#define GI_DRY_RUN_H

/*
 * The error that the partitions of a locked table would cause in CREATE INDEX,
 * or NULL.  Asks the shards, as the table's owner; one that is down passes.
 */
extern ErrorData *gi_obstacle_to_index(Oid relid);

#endif /* GI_DRY_RUN_H */
