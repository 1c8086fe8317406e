/*
 * write.h
 *	  The nodes for statements that write or lock rows.
 *
 * PostgreSQL's own nodes change the rows, fire the triggers and follow
 * concurrent updates.  These only spare each partition's scan from reading
 * other rows than the entries name.
 */
#ifndef GI_EXEC_WRITE_H
#define GI_EXEC_WRITE_H

#include "executor/execdesc.h"
#include "nodes/extensible.h"

#include "store/store.h"

/* Is an EXPLAIN command running?  One that auto_explain logs does not count. */
extern bool gi_explaining;

/*
 * A lookup says how to find the entries of all rows that one use of a table
 * wants.  It is a node tree: an OID list with these fields, and then an arm
 * for each index.  The indexes have one row key, and their entries are united.
 * With no arm, every partition is wanted whole.
 */
typedef enum GiLookupField
{
	GI_LOOKUP_TABLE,
	GI_LOOKUP_ROLE,		  /* InvalidOid for the current user */
	GI_LOOKUP_NPARTITIONS /* that the shard key leaves */
} GiLookupField;

typedef enum GiArmField
{
	GI_ARM_INDEX, /* an OID list of one */
	GI_ARM_PROGRAM,
	GI_ARM_VALUES,
	GI_ARM_ATTNUMS, /* an integer list: the columns that the conditions use */
	GI_ARM_FILTER	/* what makes a row wanted, for missed.c; or NULL */
} GiArmField;

/* targets.c */

/* What is wanted from one partition: nothing, some rows, or a look at all */
typedef struct GiTarget
{
	List *entries; /* of the first index; only the row keys are set, in order */
	bool whole;
	const char *reason; /* for that, if it has to be given */
} GiTarget;

/* The outcome of a lookup */
typedef struct GiTargets
{
	List *lookup;
	GiTable *table; /* NULL if it has lost its indexes */
	GiIndex *index; /* the first, if there are entries */
	List *routes;
	GiTarget *partitions; /* by position */
	int nasked;
	int nwhole;
	bool concealed; /* all are whole, as the role may not know better */
} GiTargets;

/*
 * Without an econtext, all partitions are whole.  So they are if the result is
 * to be "shown" to a role that may not see it.  "key_params" are those of a
 * join, and "user" has started the statement.
 */
extern GiTargets *gi_targets_find(List *lookup, Oid user,
								  ExprContext *econtext, List *key_params,
								  Snapshot snapshot, bool shown);
/* After a shard has taken its snapshot: are its entries still complete? */
extern bool gi_targets_hold(const GiTargets *targets, int position);

/* route_report.c */
struct ExplainState;
extern void gi_explain_lookup(List *lookup, struct ExplainState *es);
/* Put a node on top of a started statement for each, for EXPLAIN to show */
extern void gi_report_targets(QueryDesc *query, List *targets);

/* by_row_key.c: has the partition's ordinary scan as its child */
extern const CustomScanMethods gi_by_row_key_methods;

/* Its custom_private */
typedef enum GiByRowKeyField
{
	GI_ROWS_LOOKUP,		/* NIL if the targets are given to the statement */
	GI_ROWS_TARGETS,	/* the parameter through which siblings share them */
	GI_ROWS_JOIN,		/* that of the join's keys node, or -1 */
	GI_ROWS_KEY_PARAMS, /* for each of the child's fdw_exprs, a parameter of
						 * that node or -1; NIL without a join */
	GI_ROWS_WAIT,		/* a LockWaitPolicy */
	GI_ROWS_COUNTED		/* will an UPDATE or DELETE count its rows? */
} GiByRowKeyField;

/*
 * join_keys.c: the other side of a join.  custom_exprs has the keys, and
 * custom_private the node's own parameter and then one for each key.
 */
extern const CustomScanMethods gi_join_keys_methods;

/*
 * Read all of that side, and set each key's parameter to an array with a value
 * for each row.  Returns those parameters; or NIL, having set them to null, if
 * there are too many.
 */
extern List *gi_join_keys_collect(EState *estate, int param);

/* lock_rows.c: has a LockRows as its child, which finds nothing to lock */
extern const CustomScanMethods gi_lock_rows_methods;

/* Its custom_private, an OID list */
typedef enum GiLockField
{
	GI_LOCKS_INDEX, /* whose row key is used */
	GI_LOCKS_ROLE,
	GI_LOCKS_LIMITED, /* is there a LIMIT, beyond which no row may be locked? */
	GI_LOCKS_REPEATABLE, /* may its scan be run again, with no one the wiser? */
	GI_LOCKS_TABLEOID,	 /* the rest are positions in the target list */
	GI_LOCKS_CTID,
	GI_LOCKS_ROW_KEY /* of its first column; the others follow */
} GiLockField;

#endif /* GI_EXEC_WRITE_H */
