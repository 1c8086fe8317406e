/*
 * foreign_scan.h
 *	  Tricks for running a scan of postgres_fdw late, or in its place.
 *
 * As in tricks.h, each comment says what the trick relies on.
 */
#ifndef GI_FOREIGN_SCAN_H
#define GI_FOREIGN_SCAN_H

#include "nodes/execnodes.h"

/*
 * Begin a scan that postgres_fdw was kept from beginning, with this role's
 * user mapping.  Until then, relies on its taking a scan without fdw_state for
 * one that is only being explained.
 */
extern void gi_foreign_scan_begin(ForeignScanState *node, int eflags,
								  Oid roleid);

/* ExecInitNode() at a later time, for the role that started the executor */
extern PlanState *gi_node_init_as(Plan *plan, EState *estate, int eflags,
								  Oid roleid);

/* The first of a scan's tables, and the role that postgres_fdw would pick now */
extern const RangeTblEntry *gi_scanned_relation(const ForeignScanState *node);
extern Oid gi_scanning_role(const ForeignScanState *node);

/* What postgres_fdw would send.  Its parameters are the plan's fdw_exprs. */
typedef struct GiForeignQuery
{
	const char *sql;
	List *attnums; /* in the scan's slot, for each field of the result */
	int fetch_size;
} GiForeignQuery;

/* Relies on fdw_private beginning with these three */
extern GiForeignQuery gi_foreign_query(const ForeignScan *plan);

/*
 * Say of a plan that it calls no function whose queries share its snapshot.
 * Relies on invalItems naming every function that is not built in, and on an
 * item for no cache being ignored.
 */
extern void gi_plan_set_self_contained(PlannedStmt *stmt);
extern bool gi_plan_is_self_contained(const PlannedStmt *stmt);

#endif /* GI_FOREIGN_SCAN_H */
