/*
 * above.c
 *	  Paths and plans for the nodes that have one child, and take its rows.
 */
#include "postgres.h"

#include "plan/above.h"

CustomPath *
gi_path_above(Path *child, Size size, const CustomPathMethods *methods)
{
	CustomPath *path = (CustomPath *) newNode(size, T_CustomPath);

	path->path = *child;
	path->path.type = T_CustomPath;
	path->path.pathtype = T_CustomScan;
	path->path.parallel_aware = path->path.parallel_safe = false;
	path->custom_paths = list_make1(child);
	path->methods = methods;
	return path;
}

CustomScan *
gi_plan_above(Plan *child, List *tlist, const CustomScanMethods *methods)
{
	CustomScan *plan = makeNode(CustomScan);

	plan->methods = methods;
	plan->scan.plan.targetlist = tlist;
	plan->custom_plans = list_make1(child);
	plan->custom_scan_tlist = copyObject(child->targetlist);
	return plan;
}
