/*
 * sender.h
 *	  What the callbacks share that take the place of postgres_fdw's.
 */
#ifndef GI_SENDER_H
#define GI_SENDER_H

#include "rows/rows.h"
#include "tricks/wrapper.h"
#include "write/internal.h"

/*
 * A foreign partition that a statement writes.  The executor is given the
 * routine, and so leads our callbacks to the rest.
 */
typedef struct GiSender
{
	FdwRoutine routine;
	Relation relation;
	const char *remote_table;
	Oid roleid;

	/* For RETURNING */
	GiDecoder *decoder; /* NULL unless the shard returns some column */
	TupleTableSlot *row;
	bool returns_tid;
} GiSender;

extern void gi_sender_init(GiSender *sender, EState *estate,
						   ResultRelInfo *info);
/* Takes postgres_fdw's list of the columns that the shard returns */
extern void gi_sender_expect(GiSender *sender, List *attnums);
/* Nothing else may use the connection until the batch has run */
extern GiConn *gi_sender_connect(const GiSender *sender);
extern void gi_sender_add(const GiSender *sender, GiBatch *batch, GiConn *conn,
						  const char *sql, int nparams,
						  const char *const *params, bool recurs);
/* Uses the current memory context for scratch */
extern void gi_sender_store(const GiSender *sender, const PGresult *result,
							int row, TupleTableSlot *slot);

/* insert.c */
extern void gi_begin_routed_insert(ModifyTableState *modify,
								   ResultRelInfo *info);
extern void gi_begin_modify(ModifyTableState *modify, ResultRelInfo *info,
							List *private, int position, int eflags);

/* pushdown.c */
extern void gi_begin_direct_modify(ForeignScanState *node, int eflags);

#endif /* GI_SENDER_H */
