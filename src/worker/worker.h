/*
 * worker.h
 *	  Background work.
 *
 * A launcher starts one worker for each database that has a global index.  The
 * worker follows the shards' logs and never does anything slow.  It starts a
 * janitor when there is something slow to do: rebuilding a member, sweeping, a
 * scheduled reconciliation, finishing prepared transactions, or watching index
 * servers.
 */
#ifndef GI_WORKER_H
#define GI_WORKER_H

extern void gi_worker_init(void);

#endif /* GI_WORKER_H */
