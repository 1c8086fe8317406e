/*
 * ddl.h
 *	  The access method, and the commands that create, change and drop global
 *	  indexes and the tables under them.
 */
#ifndef GI_DDL_H
#define GI_DDL_H

#include "catalog/objectaccess.h"
#include "tcop/utility.h"

#include "catalog/gi_catalog.h"

/* A call of the utility hook, and what runs a statement in core's way */
typedef struct GiUtilityCall
{
	ProcessUtility_hook_type core;
	PlannedStmt *pstmt;
	const char *text;
	bool read_only_tree;
	ProcessUtilityContext context;
	ParamListInfo params;
	QueryEnvironment *environment;
	DestReceiver *dest;
	QueryCompletion *completion;
} GiUtilityCall;

/* For the utility hook, and for the object access hook */
extern void gi_ddl_process(const GiUtilityCall *call);
extern void gi_ddl_observe(ObjectAccessType access, Oid classid, Oid objectid,
						   int subid, void *arg);

/*
 * The procedures of these names, which check privileges.  The first commits
 * the caller's transaction, and returns in a new one.
 */
extern void gi_prepare_partition(Oid parent, Oid relid);
extern void gi_abandon_preparation(Oid relid);
/* pg_upgrade keeps a local table's preparation, but not its triggers */
extern bool gi_preparation_is_lost(const GiPartition *partition);

/* Raise an error if the members so far exceed global_index.max_members */
extern void gi_check_room(void);

/*
 * The error that the partitions of a locked table would cause in CREATE INDEX,
 * or NULL.  Asks the shards, as the table's owner; one that is down passes.
 */
extern ErrorData *gi_obstacle_to_index(Oid relid);

#endif /* GI_DDL_H */
