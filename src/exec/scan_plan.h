/*
 * scan_plan.h
 *	  What the planner hands the scan node.
 */
#ifndef GI_SCAN_PLAN_H
#define GI_SCAN_PLAN_H

#include "nodes/extensible.h"

#include "catalog/gi_catalog.h"

#define GI_SCAN_NAME "Global Index Scan"
#define GI_JOIN_NAME "Global Index Join"
#define GI_BATCH_NAME "Global Index Batch"

/* What a scan knows about the LIMIT above it */
typedef enum GiLimitKind
{
	GI_LIMIT_NONE,	  /* all rows are likely to be wanted */
	GI_LIMIT_LIKELY,  /* a few may be enough, but there is no telling */
	GI_LIMIT_DIRECTLY /* the Limit node reads this scan's rows as they are */
} GiLimitKind;

/* What a scan's rows are for */
typedef enum GiScanKind
{
	GI_SCAN_PLAIN,
	GI_SCAN_BATCHED, /* a join gives it the values, and checks its conditions */
	GI_SCAN_ARM		 /* of an OR: its parent asks partitions directly for it */
} GiScanKind;

/* The contents of a CustomScan.  Its qual has all conditions of the scan. */
typedef struct GiScanPlan
{
	GiScanKind kind;
	Oid index;	/* InvalidOid: use the arms, or else ask every partition */
	Oid roleid; /* whose user mappings; InvalidOid for the current user's */
	List *program;
	List *values;
	List *attnums; /* the columns that the scan needs of a base row */

	/* These five hold positions in the qual */
	int list_qual;		 /* the program's key list, or -1 */
	List *pruning_quals; /* compare the partition key with a value */
	List *index_quals;	 /* narrow the ranges */
	List *entry_quals;	 /* are checked on an entry */
	List *pushed_quals;	 /* can go with a partition that is asked directly */
	bool decisive;		 /* entry_quals tell whether a row qualifies */
	bool covering;		 /* and entries have all that the scan returns */

	List *partition_key; /* its expressions, if there are pruning_quals */

	List *sort_exprs;
	List *sort_columns; /* which columns of the index they are */
	List *sort_options; /* INDOPTION_DESC and INDOPTION_NULLS_FIRST */
	bool backward;

	GiLimitKind limit;
	int likely_rows;   /* for GI_LIMIT_LIKELY */
	Node *limit_count; /* for GI_LIMIT_DIRECTLY; either may be NULL */
	Node *limit_offset;
	bool may_skip; /* the rows before the offset need not be real ones */

	int position_param; /* leads position.c's nodes to the scan; or -1 */
} GiScanPlan;

extern const CustomScanMethods gi_scan_methods;

extern void gi_plan_encode(const GiScanPlan *plan, CustomScan *scan);
extern void gi_plan_decode(const CustomScan *scan, GiScanPlan *plan);
/* The position_param of a scan, and -1 for any other node */
extern int gi_plan_position_param(const Plan *plan);

/*
 * join.c.  The join has a HashJoin for its child, which has a batch node on
 * its outer side and a batched scan on its inner side.  The batch node has the
 * scan's values in custom_exprs, and the true outer side for its child.
 */
extern const CustomScanMethods gi_join_methods;
extern const CustomScanMethods gi_batch_methods;

/* The join's custom_private, an integer list */
typedef enum GiJoinField
{
	GI_JOIN_PARAM,		/* changes with each batch; has no value */
	GI_JOIN_FIRST_ROWS, /* in the first batch, or 0 for as many as fit */
	GI_JOIN_IS_EAGER	/* the shards may be written between two of its rows */
} GiJoinField;

/* size.c */

/* In units of cpu_tuple_cost */
#define GI_COST_SCANNED_ROW 3 /* reading a row in sequence, with its page */
#define GI_COST_TRANSFERRED_ROW 20	/* bringing it from a shard */
#define GI_COST_ENTRY 3				/* reading an entry */
#define GI_COST_FOLLOWED_POINTER 60 /* finding a row by its key */

/* As of the last ANALYZE, or negative */
extern double gi_recorded_rows(Oid relid);
extern double gi_table_rows(const GiTable *table);
extern double gi_partition_rows(const GiPartition *partition);
extern double gi_entry_table_rows(Oid relid);
/* How many entries cost as much to follow as reading the whole table does */
extern int64 gi_pointer_budget(const GiTable *table);
extern double gi_budget_for_rows(double rows);

#endif /* GI_SCAN_PLAN_H */
