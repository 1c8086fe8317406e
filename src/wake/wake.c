/*
 * wake.c
 *	  The seats of the databases that want a background worker.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/resowner.h"
#include "utils/timestamp.h"

#include "util/util.h"
#include "wake/wake.h"

#define LOCK_TRANCHE "GlobalIndexSeats"

/* Seats for databases that wait for a worker, beyond those that can have one */
#define SPARE_SEATS 64

/* Milliseconds between launches for one seat, and until a failure is reported */
#define RELAUNCH_DELAY 1000

typedef struct GiSeat
{
	Oid dbid; /* InvalidOid if the seat is free */
	pid_t pid;
	Latch *latch;
	bool woken;
	int nevictors;
	TimestampTz next_launch;
	TimestampTz no_slot_since; /* or 0 */
	bool reported;
} Seat;

typedef struct Seats
{
	Latch *launcher;
	Seat seats[FLEXIBLE_ARRAY_MEMBER];
} Seats;

static Seats *shared;
static LWLock *lock;

static Seat *own_seat; /* in a worker */

static int
num_seats(void)
{
	return max_worker_processes + SPARE_SEATS;
}

static Size
memory_size(void)
{
	return offsetof(Seats, seats) + num_seats() * sizeof(Seat);
}

void
gi_wake_request_memory(void)
{
	RequestAddinShmemSpace(memory_size());
	RequestNamedLWLockTranche(LOCK_TRANCHE, 1);
}

void
gi_wake_attach_memory(void)
{
	bool found;

	shared = ShmemInitStruct("global_index seats", memory_size(), &found);
	if (!found)
		memset(shared, 0, memory_size());
	lock = &GetNamedLWLockTranche(LOCK_TRANCHE)->lock;
}

/* These three need the lock */

static Seat *
find_seat(Oid dbid)
{
	for (int i = 0; i < num_seats(); i++)
		if (shared->seats[i].dbid == dbid)
			return &shared->seats[i];
	return NULL;
}

static void
wake_launcher(void)
{
	if (shared->launcher != NULL)
		SetLatch(shared->launcher);
}

static Seat *
enter_seat(Oid dbid)
{
	Seat *seat = find_seat(dbid);

	if (seat == NULL && (seat = find_seat(InvalidOid)) != NULL)
	{
		*seat = (Seat){.dbid = dbid};
		wake_launcher();
	}
	return seat;
}

bool
gi_seat_add(Oid dbid)
{
	bool added;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	added = enter_seat(dbid) != NULL;
	LWLockRelease(lock);
	return added;
}

void
gi_worker_ensure(void)
{
	if (shared != NULL)
		(void) gi_seat_add(MyDatabaseId);
}

void
gi_worker_wake(void)
{
	Seat *seat;

	/* pg_upgrade's servers have no shared memory of ours. */
	if (shared == NULL)
		return;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	seat = enter_seat(MyDatabaseId);
	if (seat != NULL)
		seat->woken = true;
	if (seat != NULL && seat->latch != NULL)
		SetLatch(seat->latch);
	LWLockRelease(lock);
}

void
gi_worker_wake_at_end(void)
{
	gi_xact.wakes_worker = true;
}

/* Core waits a few seconds for the worker to leave, and it stops its janitors */
void
gi_worker_evict(Oid dbid)
{
	if (shared == NULL || gi_xact.evicted_seat != NULL || !OidIsValid(dbid))
		return;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	gi_xact.evicted_seat = find_seat(dbid);
	if (gi_xact.evicted_seat != NULL)
		gi_xact.evicted_seat->nevictors++;
	if (gi_xact.evicted_seat != NULL && gi_xact.evicted_seat->pid != 0)
		(void) kill(gi_xact.evicted_seat->pid, SIGTERM);
	LWLockRelease(lock);
}

const char *
gi_worker_problem(void)
{
	const Seat *seat;
	bool lacks_slot;

	if (RecoveryInProgress())
		return NULL;

	LWLockAcquire(lock, LW_SHARED);
	seat = find_seat(MyDatabaseId);
	lacks_slot = seat != NULL && seat->reported;
	if (shared->launcher == NULL && (seat == NULL || seat->pid == 0))
		lacks_slot = TimestampDifferenceExceeds(
			PgStartTime, GetCurrentTimestamp(), RELAUNCH_DELAY);
	LWLockRelease(lock);
	return lacks_slot ?
			   "no background worker is running for this database: raise max_worker_processes" :
			   NULL;
}

static void
stop_watching(int code, Datum arg)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	shared->launcher = NULL;
	LWLockRelease(lock);
}

void
gi_seats_watch(void)
{
	on_shmem_exit(stop_watching, 0);
	LWLockAcquire(lock, LW_EXCLUSIVE);
	shared->launcher = MyLatch;
	LWLockRelease(lock);
}

/* Returns whether to report that there is no slot; needs the lock */
static bool
record_launch(Seat *seat, GiLaunch outcome, TimestampTz now)
{
	if (outcome == GI_LAUNCH_NO_DATABASE && seat->nevictors == 0)
		seat->dbid = InvalidOid;
	else if (outcome == GI_LAUNCHED)
		seat->next_launch = TimestampTzPlusMilliseconds(now, RELAUNCH_DELAY);
	else if (seat->no_slot_since == 0)
		seat->no_slot_since = now;
	else if (!seat->reported && TimestampDifferenceExceeds(
									seat->no_slot_since, now, RELAUNCH_DELAY))
		return seat->reported = true;
	return false;
}

bool
gi_seats_fill(GiLaunch (*launch)(Oid dbid))
{
	TimestampTz now = GetCurrentTimestamp();
	bool any_empty = false;

	for (int i = 0; i < num_seats(); i++)
	{
		Seat *seat = &shared->seats[i];
		GiLaunch outcome;
		Seat copy;
		bool report;

		LWLockAcquire(lock, LW_SHARED);
		copy = *seat;
		LWLockRelease(lock);
		if (!OidIsValid(copy.dbid) || copy.pid != 0)
			continue;
		any_empty = true;
		if (copy.nevictors > 0 || copy.next_launch > now)
			continue;

		outcome = launch(copy.dbid);
		LWLockAcquire(lock, LW_EXCLUSIVE);
		report = seat->dbid == copy.dbid && seat->pid == 0 &&
				 record_launch(seat, outcome, now);
		LWLockRelease(lock);
		if (report)
			ereport(
				WARNING,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				 errmsg(
					 "out of background worker slots for the global indexes of database %u",
					 copy.dbid),
				 errhint("Raise max_worker_processes.")));
	}
	return any_empty;
}

/* The launcher then starts another worker */
static void
leave_seat(int code, Datum arg)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (own_seat != NULL)
	{
		own_seat->pid = 0;
		own_seat->latch = NULL;
	}
	wake_launcher();
	LWLockRelease(lock);
}

bool
gi_seat_take(Oid dbid)
{
	Seat *seat;

	on_shmem_exit(leave_seat, 0);
	LWLockAcquire(lock, LW_EXCLUSIVE);
	seat = find_seat(dbid);
	if (seat != NULL && seat->pid == 0 && seat->nevictors == 0)
	{
		*seat = (Seat){.dbid = dbid,
					   .pid = MyProcPid,
					   .latch = MyLatch,
					   .woken = true,
					   .next_launch = TimestampTzPlusMilliseconds(
						   GetCurrentTimestamp(), RELAUNCH_DELAY)};
		own_seat = seat;
	}
	LWLockRelease(lock);
	return own_seat != NULL;
}

bool
gi_seat_was_woken(void)
{
	bool woken;

	LWLockAcquire(lock, LW_EXCLUSIVE);
	woken = own_seat->woken;
	own_seat->woken = false;
	LWLockRelease(lock);
	return woken;
}

bool
gi_seat_give_up(void)
{
	LWLockAcquire(lock, LW_EXCLUSIVE);
	if (!own_seat->woken && own_seat->nevictors == 0)
	{
		*own_seat = (Seat){.dbid = InvalidOid};
		own_seat = NULL;
	}
	LWLockRelease(lock);
	return own_seat == NULL;
}

void
gi_worker_end_eviction(void)
{
	if (gi_xact.evicted_seat == NULL)
		return;
	LWLockAcquire(lock, LW_EXCLUSIVE);
	gi_xact.evicted_seat->nevictors--;
	LWLockRelease(lock);
}
