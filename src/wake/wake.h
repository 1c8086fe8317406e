/*
 * wake.h
 *	  Asking for a database's background worker, without knowing what it does.
 *
 * A database that wants a worker has a seat in shared memory.  The launcher
 * starts a worker for each empty seat, and a worker that finds nothing left to
 * do gives its seat up.
 */
#ifndef GI_WAKE_H
#define GI_WAKE_H

extern void gi_wake_request_memory(void);
extern void gi_wake_attach_memory(void);

/* Have this database's worker look at the catalog and poll every shard now */
extern void gi_worker_wake(void);
/* The same, when this transaction ends, whether it commits or not */
extern void gi_worker_wake_at_end(void);
/* Have a worker started, unless there is one */
extern void gi_worker_ensure(void);

/* Keep a database free of workers until this transaction ends */
extern void gi_worker_evict(Oid dbid);
extern void gi_worker_end_eviction(void);

/* Why this database has no worker, or NULL */
extern const char *gi_worker_problem(void);

/* For the launcher */

typedef enum GiLaunch
{
	GI_LAUNCHED,
	GI_LAUNCH_NO_SLOT,
	GI_LAUNCH_NO_DATABASE
} GiLaunch;

extern void gi_seats_watch(void);
/* Returns false if there is no room */
extern bool gi_seat_add(Oid dbid);
/* Launch for the empty seats that are due; returns whether any is still empty */
extern bool gi_seats_fill(GiLaunch (*launch)(Oid dbid));

/* For a worker */

/* Returns false if the seat is gone or taken */
extern bool gi_seat_take(Oid dbid);
/* Has somebody woken the worker since the last call? */
extern bool gi_seat_was_woken(void);
/* Returns false, keeping the seat, if somebody has */
extern bool gi_seat_give_up(void);

#endif /* GI_WAKE_H */
