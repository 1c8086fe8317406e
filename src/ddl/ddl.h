/*
 * ddl.h
 *	  The access method, and the commands that create, change and drop global
 *	  indexes and the tables under them.
 */
#ifndef GI_DDL_H
#define GI_DDL_H

#include "catalog/objectaccess.h"
#include "tcop/utility.h"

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

#endif /* GI_DDL_H */
