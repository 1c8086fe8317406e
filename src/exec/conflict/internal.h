/*
 * internal.h
 *	  INSERT ... ON CONFLICT with global indexes as arbiters.
 *
 * Each proposed row goes through four steps:
 *
 *	1. It is routed, and completed by BEFORE triggers (target.c).
 *	2. Its keys are reserved, or their "holders" found and locked (holder.c).
 *	3. It is skipped, or becomes a change of its own or of a holder (decide.c).
 *	4. That change is written (write.c, shard.c).
 *
 * Where other servers are involved, each step is taken for a batch of rows.
 *
 * Rows come in three layouts.  The statement's expressions know that of the
 * "named" table, which can be any part of the tree.  Keys are derived from the
 * root's.  Tuples are kept in their partition's.
 */
#ifndef GI_CONFLICT_INTERNAL_H
#define GI_CONFLICT_INTERNAL_H

#include "executor/executor.h"
#include "utils/hsearch.h"
#include "utils/rel.h"
#include "utils/tuplestore.h"

#include "unique/reserve.h"

/* One such INSERT, while it runs */
typedef struct GiUpsert
{
	ModifyTableState *modify; /* as core has set it up */
	EState *estate;
	ResultRelInfo *named;
	bool updates;	  /* DO UPDATE */
	bool speculative; /* a partition's own indexes are arbiters too */
	bool alone;		  /* no other part of the statement writes */

	GiTable *table;
	List *arbiters;
	ModifyTableState *router; /* see target.c */
	HTAB *targets;
	HTAB **versions; /* shared by the statement's INSERTs; see shard.c */

	MemoryContext rows_context; /* proposals, keys, holders and changes */
	MemoryContext scratch;		/* for the length of one step */
	List *proposals;			/* that have not been decided */
	List *changes;				/* that have not been written */
	CommandId command; /* if another is current, somebody has written */

	TupleTableSlot *root_row;
	TupleTableSlot *old_row; /* these three have the named table's layout */
	TupleTableSlot *new_row;
	TupleTableSlot *moving_row;
	Tuplestorestate *results; /* NULL without RETURNING */
	int64 nconflicts;
} GiUpsert;

/* A partition that the statement has come to */
typedef struct GiUpsertTarget
{
	Oid relid;
	Relation relation;
	bool is_foreign;
	bool is_written;		  /* a change has been sent to its shard */
	ResultRelInfo *inserting; /* each is NULL until it is needed */
	ResultRelInfo *updating;
	LockTupleMode lockmode; /* that its update needs */
	GiHeap *heap;
	struct GiShardSql *sql;

	/* NULL where the columns are in the same places */
	AttrMap *to_named;
	AttrMap *from_named;
	AttrMap *to_root;
	AttrMap *from_root;

	TupleTableSlot *old_row;
	TupleTableSlot *new_row; /* of the partition's own kind */
	TupleTableSlot *proposed_row;
} GiUpsertTarget;

typedef struct GiProposal
{
	GiUpsertTarget *target;
	HeapTuple tuple;
	List *keys; /* for the arbiters in which it can conflict */
} GiProposal;

/* The locked row that has a key.  DO NOTHING has no use for one. */
typedef struct GiHolder
{
	GiUpsertTarget *target;
	HeapTuple tuple; /* its t_self and t_tableOid are those on its server */
	const GiMember *member; /* these two name a row on a shard */
	GiEntry *entry;
} GiHolder;

/* An insertion, an update, or a move from one partition to another */
typedef struct GiChange
{
	const GiHolder *holder; /* NULL for an insertion */
	GiUpsertTarget *target; /* NULL if a trigger has dropped the moving row */
	HeapTuple tuple;
	List *keys;		  /* those that an insertion has taken */
	GiCall *deletion; /* what was sent to shards */
	GiCall *call;
} GiChange;

static inline bool
gi_change_is_move(const GiChange *change)
{
	return change->holder != NULL && change->holder->target != change->target;
}

/* Core's triggers want the TID of a local row, or else the row itself */
static inline ItemPointer
gi_holder_tid(const GiHolder *holder)
{
	return holder->target->is_foreign ? NULL : &holder->tuple->t_self;
}

static inline HeapTuple
gi_holder_image(const GiHolder *holder)
{
	return holder->target->is_foreign ? holder->tuple : NULL;
}

#define gi_has_triggers(info, kind)                                           \
	((info)->ri_TrigDesc != NULL && (info)->ri_TrigDesc->kind)

/* target.c */

extern void gi_upsert_open_targets(GiUpsert *upsert);
extern void gi_upsert_close_targets(GiUpsert *upsert);
/* Where a row of the named table belongs; it is ready for inserting */
extern GiUpsertTarget *gi_target_route(GiUpsert *upsert, TupleTableSlot *row);
/* The partition of a key's holder; it is ready for updating, if that is done */
extern GiUpsertTarget *gi_target_of(GiUpsert *upsert, const GiMember *member);
/* Is that partition the named table, or part of it? */
extern bool gi_target_is_named(const GiUpsert *upsert, const GiMember *member);

/* A partition's row in another layout; "spare" holds it if that differs */
extern TupleTableSlot *gi_named_row(const GiUpsertTarget *target,
									TupleTableSlot *row,
									TupleTableSlot *spare);
extern TupleTableSlot *gi_root_row(const GiUpsert *upsert,
								   const GiUpsertTarget *target,
								   TupleTableSlot *row);
/* As gi_named_row(), for one that is stored and so has system columns */
extern TupleTableSlot *gi_named_version(const GiUpsertTarget *target,
										TupleTableSlot *row,
										TupleTableSlot *spare);
/* Put a row of the named table into target->new_row */
extern TupleTableSlot *gi_target_row(const GiUpsertTarget *target,
									 TupleTableSlot *row);
/* A copy that lasts as long as the keys do */
extern HeapTuple gi_keep_row(const GiUpsert *upsert,
							 const GiUpsertTarget *target,
							 TupleTableSlot *row);

/* holder.c */

/* Give each of these sorted keys a state.  Waits for those who write them. */
extern void gi_find_holders(GiUpsert *upsert, List *keys);
/* As in core, a row that the snapshot cannot see is no reason to skip another */
extern void gi_check_row_visible(const GiUpsert *upsert, Relation partition,
								 TupleTableSlot *row);
extern void gi_refuse_second_time(void);

/* decide.c */

/* Take in the next row of the named table, which may be dealt with only later */
extern void gi_propose(GiUpsert *upsert, TupleTableSlot *row);
/* Deal with all that have been proposed */
extern void gi_decide(GiUpsert *upsert);

/* write.c */

/* Write upsert->changes in their order, and queue their AFTER triggers */
extern void gi_write_changes(GiUpsert *upsert);
extern void gi_count_conflict(GiUpsert *upsert);

/* shard.c */

/* postgres_fdw's connection for the statement */
extern GiConn *gi_shard_connection(const GiUpsert *upsert, Oid relid);
/* Add the statements for these changes to a batch */
extern void gi_shard_add_changes(GiUpsert *upsert, GiBatch *batch,
								 List *changes);
/* Put the row as a shard has written it into new_row; false if it did not */
extern bool gi_shard_outcome(GiUpsert *upsert, const GiChange *change);
/* Read the last two fields of a result's row, tableoid and ctid, into a tuple */
extern void gi_shard_read_version(const PGresult *result, int row,
								  HeapTuple tuple);
/* The versions of shards' rows that the statement has written or replaced */
extern void gi_shard_note_version(GiUpsert *upsert,
								  const GiUpsertTarget *target,
								  HeapTuple tuple);
extern bool gi_shard_has_version(GiUpsert *upsert,
								 const GiUpsertTarget *target,
								 HeapTuple tuple);

#endif /* GI_CONFLICT_INTERNAL_H */
