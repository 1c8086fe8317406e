/*
 * exec.h
 *	  The executor's nodes: routed scans, routed writes and ON CONFLICT.
 */
#ifndef GI_EXEC_H
#define GI_EXEC_H

#include "exec/conflict.h"
#include "exec/ranges.h"
#include "exec/scan_plan.h"

extern void gi_exec_init(void);

/* What an index said about one use of its table in a statement */
typedef struct GiTableProbe
{
	char *index_name; /* a cursor's plan can outlast the index */
	int npartitions;
	List *relids;	/* the partitions to ask and their ancestors, sorted */
	int nasked;		/* the partitions among those */
	bool concealed; /* they are all, as the role may not know which have
					   entries */
	List *distrust; /* why some are asked whatever the entries say */
} GiTableProbe;

/* Put a node on top of a started statement, for EXPLAIN to show */
extern void gi_report_probes(QueryDesc *query, List *probes);

#endif /* GI_EXEC_H */
