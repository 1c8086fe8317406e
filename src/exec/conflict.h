/*
 * conflict.h
 *	  Executing ON CONFLICT; the work is done in conflict/.
 */
#ifndef GI_CONFLICT_H
#define GI_CONFLICT_H

#include "executor/execdesc.h"

/*
 * A node to put between a ModifyTable and its source of rows.  With
 * "reads_ahead", nothing in the statement can tell when each row is written.
 */
extern Plan *gi_conflict_plan(Plan *source, List *index_oids,
							  bool reads_ahead);
/* Have those nodes of a started statement do the work of their ModifyTables */
extern void gi_conflict_start(QueryDesc *query);

#endif /* GI_CONFLICT_H */
