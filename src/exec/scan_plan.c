/*
 * scan_plan.c
 *	  Keeping a GiScanPlan in a CustomScan, which can hold only node trees.
 */
#include "postgres.h"

#include "exec/scan.h"

/* Core fixes up custom_exprs like other expressions, and leaves the rest be */
/* clang-format off */
#define FIELDS(NUMBER, PRIVATE, EXPR) \
	NUMBER(index) NUMBER(roleid) NUMBER(decisive) NUMBER(covering) \
	NUMBER(backward) NUMBER(limit) NUMBER(likely_rows) NUMBER(may_skip) \
	NUMBER(position_param) NUMBER(kind) NUMBER(list_qual) \
	PRIVATE(program) PRIVATE(attnums) PRIVATE(pruning_quals) \
	PRIVATE(index_quals) PRIVATE(entry_quals) PRIVATE(pushed_quals) \
	PRIVATE(sort_columns) PRIVATE(sort_options) EXPR(values) \
	EXPR(sort_exprs) EXPR(limit_count) EXPR(limit_offset) EXPR(partition_key)
/* clang-format on */

#define PUT_NUMBER(name) numbers = lappend_int(numbers, (int) plan->name);
#define PUT_PRIVATE(name) private = lappend(private, plan->name);
#define PUT_EXPR(name) exprs = lappend(exprs, plan->name);
#define GET_NUMBER(name) plan->name = list_nth_int(numbers, number++);
#define GET_PRIVATE(name)                                                     \
	plan->name = list_nth(scan->custom_private, private ++);
#define GET_EXPR(name) plan->name = list_nth(scan->custom_exprs, expr++);

const CustomScanMethods gi_scan_methods = {
	.CustomName = GI_SCAN_NAME,
	.CreateCustomScanState = gi_scan_create_state,
};

void
gi_plan_encode(const GiScanPlan *plan, CustomScan *scan)
{
	List *numbers = NIL;
	List *private = NIL;
	List *exprs = NIL;

	FIELDS(PUT_NUMBER, PUT_PRIVATE, PUT_EXPR);
	scan->custom_private = lappend(private, numbers);
	scan->custom_exprs = exprs;
}

void
gi_plan_decode(const CustomScan *scan, GiScanPlan *plan)
{
	List *numbers = llast(scan->custom_private);
	int number = 0;
	int private = 0;
	int expr = 0;

	FIELDS(GET_NUMBER, GET_PRIVATE, GET_EXPR);
}

int
gi_plan_position_param(const Plan *plan)
{
	const CustomScan *scan = (const CustomScan *) plan;
	GiScanPlan contents = {.position_param = -1};

	if (IsA(plan, CustomScan) && scan->methods == &gi_scan_methods)
		gi_plan_decode(scan, &contents);
	return contents.position_param;
}
