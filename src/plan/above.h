/*
 * above.h
 *	  Paths and plans for the nodes that have one child, and take its rows.
 */
#ifndef GI_PLAN_ABOVE_H
#define GI_PLAN_ABOVE_H

#include "nodes/extensible.h"

/* Has the child's rows, order and costs; "size" is that of a larger struct */
extern CustomPath *gi_path_above(Path *child, Size size,
								 const CustomPathMethods *methods);
/* Its scan tuples are the child's rows */
extern CustomScan *gi_plan_above(Plan *child, List *tlist,
								 const CustomScanMethods *methods);

#endif /* GI_PLAN_ABOVE_H */
