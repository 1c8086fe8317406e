/*
 * xact_state.h
 *	  All that a backend remembers about its transaction.
 *
 * Each part keeps its own fields, and xact/commit.c clears them all when the
 * transaction ends.  Lists are in TopTransactionContext.  What a transaction
 * has done on another server is kept with that connection, in GiRemoteXact.
 */
#ifndef GI_XACT_STATE_H
#define GI_XACT_STATE_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

/* The phases of a commit, in their order; xact/commit.c says what each does */
typedef enum GiCommitPhase
{
	GI_COMMIT_NOT_BEGUN,
	GI_COMMIT_APPLY,
	GI_COMMIT_PLAN,
	GI_COMMIT_DOUBT,
	GI_COMMIT_CONFIRM,
	GI_COMMIT_PREPARE,
	GI_COMMIT_SHARDS,
	GI_COMMIT_INDEX_SERVERS,
	GI_COMMIT_COORDINATOR
} GiCommitPhase;

typedef struct GiXact
{
	GiCommitPhase phase;	   /* the last that has begun */
	struct GiCommitPlan *plan; /* NULL unless several servers have changed */
	bool has_local_target;	   /* a statement may have changed a table here */
	bool has_unlogged_target;  /* one whose changes write no WAL */
	bool has_indexed_target;   /* or a table that has an index */
	int move_level; /* the outermost whose move between servers stands, or 0 */

	/* write */
	bool has_written;	 /* if not, the rest of these are empty */
	List *statements;	 /* those that are writing, outermost first */
	List *local_changes; /* row images that wait for a flush */
	List *pending_takes; /* foreign partitions that may have records */
	List *early_takes;	 /* results that came with a write, before its flush */
	List *cascaded_roots;	/* OIDs of tables that a shard changed by itself */
	List *written;			/* the partitions that have been flushed */
	List *flushing;			/* those of them that the present flush concerns */
	List *key_logs;			/* the unique keys that were freed and taken */
	List *precedences;		/* of GiPrecedence */
	XLogRecPtr entries_end; /* of our WAL, when it last held only entries */

	/* constraint */
	List *vacated; /* of GiVacated, which foreign keys have yet to act on */
	struct GiHandovers *handovers; /* of the statement whose actions are run */
	List *deferred_keys; /* those that were given up, for each foreign key */
	List *exposed_keys; /* OIDs of foreign keys that a DETACH may have broken */
	int nreference_locks; /* on single keys */

	/* trust */
	List *doubts; /* the keys that were changed, for each member */
	bool doubt_published;
	bool snapshot_imported; /* by SET TRANSACTION SNAPSHOT */
	List *sightings;		/* of the snapshots of its executors */

	/* store */
	List *split_indexes; /* OIDs */

	/* rows */
	List *truncated; /* OIDs of partitions that a shard has emptied for us */

	/* remote */
	List *foreign_writes; /* of GiWrite */
	List *reached;		  /* servers where postgres_fdw may have a snapshot */
	int nspreading;		  /* unfinished statements that may reach any */
	TimestampTz spreading_since;
	uint64 nreaching; /* statements that have begun, and may reach any */
	bool had_reached; /* any of them, before the last utility statement */

	/* wake */
	struct GiSeat *evicted_seat;
	bool wakes_worker; /* once the locks are released, and so cleared last */
} GiXact;

extern GiXact gi_xact;

/* A row has gone to another server: to commit half of that would lose it */
extern void gi_xact_note_move(void);

#endif /* GI_XACT_STATE_H */
