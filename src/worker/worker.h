/*
 * worker.h
 *	  Background work.
 *
 * A launcher starts one worker for each database that has a global index.  The
 * worker follows the shards' logs and never does anything slow.  It starts a
 * janitor when there is something slow to do: rebuilding a member, sweeping, or
 * a scheduled reconciliation.
 */
#ifndef GI_WORKER_H
#define GI_WORKER_H

extern void gi_worker_init(void);

/* Have this database's worker look at the catalog and poll every shard now */
extern void gi_worker_wake(void);
/* The same, when this transaction ends, whether it commits or not */
extern void gi_worker_wake_at_end(void);

/* Keep a database free of workers until this transaction ends */
extern void gi_worker_evict(Oid dbid);

/* Why this database has no worker, or NULL */
extern const char *gi_worker_problem(void);

#endif /* GI_WORKER_H */
