/*
 * exec.h
 *	  The executor's nodes: routed scans, routed writes and ON CONFLICT.
 */
#ifndef GI_EXEC_H
#define GI_EXEC_H

#include "exec/conflict.h"
#include "exec/ranges.h"
#include "exec/scan_plan.h"
#include "exec/write.h"

extern void gi_exec_init(void);

/* prune.c: the positions in "desc" that conditions with constants leave */
extern Bitmapset *gi_surviving_children(Relation table, PartitionDesc desc,
										List *key_exprs, List *quals);

/* project.c: make a child's row the scan tuple of the node's expressions */
extern void gi_node_take_row(CustomScanState *node, TupleTableSlot *row);
/* The same, and return the node's own row; NULL if the child has no more */
extern TupleTableSlot *gi_node_project(CustomScanState *node,
									   TupleTableSlot *row);

#endif /* GI_EXEC_H */
