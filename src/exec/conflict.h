/*
 * conflict.h
 *	  Executing ON CONFLICT.
 */
#ifndef GI_CONFLICT_H
#define GI_CONFLICT_H

#include "executor/execdesc.h"

/* A node to put between a ModifyTable and its source of rows */
extern Plan *gi_conflict_plan(Plan *source, List *index_oids);
/* Tell those nodes of a started statement which ModifyTable each belongs to */
extern void gi_conflict_start(QueryDesc *query);

#endif /* GI_CONFLICT_H */
