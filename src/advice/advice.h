/*
 * advice.h
 *	  Finding out which global indexes a workload lacks.
 *
 * A "fan-out" is a scan that asks every partition of a table.  The planner
 * leaves a note on each table that its plan could scan so, with the keys that
 * would route the scan.  Each time that the plan has run, the executor checks
 * that nothing was pruned after all, and counts the keys.
 */
#ifndef GI_ADVICE_H
#define GI_ADVICE_H

#include "executor/execdesc.h"
#include "nodes/pathnodes.h"
#include "portability/instr_time.h"

#include "catalog/gi_catalog.h"

/* Beside INDOPTION_DESC and INDOPTION_NULLS_FIRST: it is searched by prefix */
#define GI_OPTION_PATTERN 0x100

typedef struct GiWishColumn
{
	Node *expr;	   /* with varno 1, once it has been encoded */
	Oid collation; /* if it has to be another than the expression's */
	int options;
} GiWishColumn;

/* The key of an index that would route a scan */
typedef struct GiWish
{
	List *columns;
	bool writes;   /* so an async index will not do */
	List *indexes; /* OIDs of the valid ones that the table had at the time */
	Oid author;	   /* the role that wrote its constants, if it has any */
} GiWish;

/* global_index.track_advice */
extern bool gi_track_advice;

extern void gi_advice_init(void);

/* notice.c: for the planner's hooks */
extern void gi_notice_scan(PlannerInfo *root, RelOptInfo *rel);
extern void gi_notice_join(PlannerInfo *root, RelOptInfo *join,
						   RelOptInfo *outer, RelOptInfo *inner, JoinType type,
						   JoinPathExtraData *extra);

/* count.c: for the hook around ExecutorRun() */

typedef struct GiRun
{
	bool is_tracked;
	bool is_first; /* of its statement, which a cursor runs in pieces */
	instr_time start;
} GiRun;

extern GiRun gi_advice_begin_run(const QueryDesc *query);
/* "wanted" is the number of rows that the run was limited to, or 0 */
extern void gi_advice_end_run(QueryDesc *query, const GiRun *run,
							  uint64 wanted);

/* wish.c */

#define GI_WISH_HASH_LENGTH sizeof(uint64)

/* Could an index have this expression over one relation? */
extern bool gi_can_be_key(Node *expr, Index varno);
/*
 * One line of text, which lasts until the next call, with the current user for
 * the author.  It begins with a hash of the rest, of GI_WISH_HASH_LENGTH
 * characters.  NULL if it would be too long to be counted.
 */
extern const char *gi_wish_encode(const GiWish *wish);
extern GiWish *gi_wish_decode(const char *text);

#endif /* GI_ADVICE_H */
