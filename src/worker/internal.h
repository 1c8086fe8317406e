/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_WORKER_INTERNAL_H
#define GI_WORKER_INTERNAL_H

#include "postmaster/bgworker.h"

#include "capture/capture.h"
#include "trust/trust.h"
#include "wake/wake.h"
#include "worker/lease.h"
#include "worker/worker.h"

/* Milliseconds for which background work may wait for a lock that users want */
#define GI_BRIEF_LOCK_TIMEOUT "200"

extern PGDLLEXPORT void gi_launcher_main(Datum arg);
extern PGDLLEXPORT void gi_worker_main(Datum arg);
extern PGDLLEXPORT void gi_janitor_main(Datum arg);

/* process.c: what all background processes do alike */

/* Milliseconds on a clock that, unlike the time of day, cannot be set back */
typedef int64 GiUptime;

#define GI_AT_ONCE 0
#define GI_NEVER PG_INT64_MAX

extern GiUptime gi_uptime(void);
extern TimestampTz gi_time_at(GiUptime uptime);

/* Fill in a registration for one of the functions above */
extern void gi_describe_process(BackgroundWorker *process, const char *type,
								const char *function, Oid dbid);
extern void gi_process_begin(Oid dbid);
/* Wait for the latch, at most this many milliseconds, or for ever if -1 */
extern void gi_process_idle(long timeout);
extern void gi_process_interrupts(void);
extern void gi_process_set_lock_timeout(const char *timeout);

/*
 * Run a function, which starts and ends its own transactions.  Returns NULL,
 * or the error that it raised.  The function starts in the caller's memory
 * context, and the error is allocated there.
 */
extern ErrorData *gi_survive(void (*function)(void *), void *arg);
/* The same for a function that is given a transaction */
extern ErrorData *gi_transact(void (*function)(void *), void *arg);
/* The same, calling it for each index whose table is not locked */
extern ErrorData *gi_visit_indexes(void (*function)(const GiIndex *, void *),
								   void *arg);

/*
 * Show an error as last_error, or none if it is NULL; returns whether it is
 * new
 */
extern bool gi_show_error(const GiMember *member, const ErrorData *error);
extern void gi_log_error(const ErrorData *error, const char *activity);
/*
 * The same for what is done again and again.  Leaves out a lock timeout, and
 * an error whose SQLSTATE is still in *last.  A NULL error clears that.
 */
extern void gi_log_new_error(const ErrorData *error, const char *activity,
							 int *last);

/* follower.c: following one foreign partition's log */

/* A pass reads the log as it was at one time; it rarely takes several polls */
typedef struct GiPass
{
	TimestampTz start;
	int64 last_version; /* that it has to reach */
	bool no_orphans;
	List *held_back;   /* ids of members for which it left something behind */
	List *outstanding; /* gi_trust_outstanding() at the start, by logged member
						*/
} GiPass;

/* What lets a follower go without polls: see rest.c */
typedef struct GiRest
{
	GiUptime until;		  /* 0 if it needs a poll */
	int position;		  /* in its connection's last glance, from 1; or 0 */
	bool follows_glance;  /* it has not been polled since that */
	GiGlanceVerdict seen; /* by the last glance */
	uint64 facts;		  /* a hash of those of the last poll */
	int confirmations;	  /* how often the two have come in turn */
} GiRest;

typedef struct GiFollower
{
	Oid root;
	Oid relid;
	GiPollConn *poll;
	MemoryContext context;
	bool listed; /* by the last look at the catalog */

	int interval; /* milliseconds between passes */
	GiUptime created;
	GiUptime began; /* its last pass */
	GiUptime due;
	int delay;	  /* the last one, while things go badly */
	int patience; /* for a reply while applying, which holds up all followers */
	bool heard;	  /* a poll has been answered, or has failed */
	bool shows_error;

	GiPass pass;
	GiPollRequest request;
	char *fingerprint; /* of the members, when the poll was sent */
	uint64 question;   /* gi_poll_question() at that time */
	GiRest rest;
	int64 confirmed_batches; /* the count that the shard last reported */
	GiLease lease;
	TimestampTz next_adjustment;
} GiFollower;

/* Bring the followers in line with the catalog: list each table, then sweep */
extern void gi_followers_list(Oid root, const GiTable *table);
extern void gi_followers_sweep(void);
extern List *gi_followers(void);
extern void gi_followers_hurry(void);
/* Send the polls that are due, wait at most until then, and handle replies */
extern void gi_followers_run(GiUptime until);
/* Is a shard that has only just been asked yet to say whose it is? */
extern bool gi_followers_are_starting(void);

/* reply.c */

typedef enum GiProgress
{
	GI_CAUGHT_UP,
	GI_MORE_TO_DO, /* poll again at once */
	GI_HELD_UP	   /* poll again soon */
} GiProgress;

/* The follower's partition, or NULL if it is gone or its table is locked */
extern GiPartition *gi_follower_open(const GiFollower *follower);
/* Are its members still those polled for?  If so, no build can change that. */
extern bool gi_follower_hold(const GiFollower *follower);
extern char *gi_fingerprint(const GiPartition *partition);
/* The partition's members that rely on its log */
extern List *gi_logged_members(const GiPartition *partition);
extern void gi_follower_forget_acknowledgement(GiFollower *follower);
extern void gi_follower_set_bookmark(GiFollower *follower,
									 const char *bookmark);
/* Act on the answer to a poll, in transactions of its own */
extern GiProgress gi_follower_reply(GiFollower *follower,
									const PGresult *result);

/* rest.c */

/* Was the follower among those of this connection's last glance? */
static inline bool
gi_is_in_glance(const GiFollower *follower, const GiPollConn *poll)
{
	return follower->poll == poll && follower->rest.position > 0;
}

extern void gi_rest_note_poll(GiFollower *follower, const PGresult *result,
							  GiProgress progress);
/* Is a glance all that the follower needs when it is due? */
extern bool gi_rests(const GiFollower *follower);
/* For those that rest and are due; in a transaction, over an open connection */
extern void gi_glance_send(GiPollConn *poll);
/* Those of them that have news cease to rest */
extern void gi_glance_reply(GiPollConn *poll, const PGresult *result);

/* apply.c: one page of records */

typedef struct GiPage
{
	GiFollower *follower;
	const GiPartition *partition;
	List *members; /* of gi_logged_members() */
	const PGresult *result;
	const GiPollReply *reply;

	/* Set by gi_page_apply() */
	int64 last_version; /* of the page */
	bool may_delete;	/* nobody needs the log to stay as it is */
	List *lost;			/* members that have to be reconciled whole */
	bool failed;		/* a member shows an error */
	GiStamp *stamps;
	bool *keep; /* for each record */
} GiPage;

extern void gi_page_apply(GiPage *page);
/* The array of the versions to delete, or NULL; counts them as dealt with */
extern char *gi_page_acknowledge(const GiPage *page);

/* chores.c: deciding when to start a janitor */

/* Look at the catalog: begin, note each table, then end */
extern void gi_chores_begin(void);
extern void gi_chores_note(const GiTable *table);
extern void gi_chores_end(void);
/* Start the janitors that are needed; returns whether one has finished */
extern bool gi_chores_run(void);
extern bool gi_chores_remain(void);

/* roll_call.c: for janitors, outside any transaction */

typedef struct GiPresence
{
	bool answers;
	const ErrorData *error; /* if it does not, and is no longer awaited */
	bool is_silent;			/* that error took all of remote_timeout */
} GiPresence;

/* Do all these servers answer?  Calls those that need it, and never waits. */
extern GiPresence gi_roll_call(List *serverids, Oid roleid);
/* Forget the answers and errors that it has returned */
extern void gi_roll_call_again(void);
/* Wait until then at most, or until another server has answered or failed */
extern void gi_roll_call_wait(GiUptime until);

/* publish.c: tell the standbys, if it is time; returns when it next will be */
extern GiUptime gi_publish(void);

/* resolve.c: the janitor for GI_CHORE_RESOLVE */
extern void gi_resolve_prepared(bool has_won);

/* watch.c: the one for GI_CHORE_WATCH */
extern void gi_watch_servers(void);

/* janitor.c */

typedef enum GiChore
{
	GI_CHORE_TIDY,		/* rebuild members, and sweep */
	GI_CHORE_RECONCILE, /* for reconcile_every */
	GI_CHORE_WATCH,		/* the index servers, for as long as there are any */
	GI_CHORE_RESOLVE, /* prepared transactions, for as long as there are any */
	GI_NUM_CHORES
} GiChore;

/* In bgw_extra */
typedef struct GiAssignment
{
	GiChore chore;
	bool is_retry; /* its failures have been logged before */
	bool has_won;  /* no other coordinator has a lease on the shards */
} GiAssignment;

/* Is it the janitor's job to rebuild the member? */
extern bool gi_awaits_rebuild(const GiMember *member);
/* Has a copy of this server a lease on a shard, while none is known as ours? */
extern bool gi_is_disputed(const GiIndex *index);

#endif /* GI_WORKER_INTERNAL_H */
