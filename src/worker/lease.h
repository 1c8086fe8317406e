/*
 * lease.h
 *	  Whether this coordinator or one of its twins is to have a table's shards.
 */
#ifndef GI_WORKER_LEASE_H
#define GI_WORKER_LEASE_H

#include "capture/capture.h"

struct GiFollower;

/* What a follower knows of its shard's lease.  Only lease.c looks inside. */
typedef struct GiLease
{
	char capture_id[GI_CAPTURE_ID_LENGTH + 1];
	GiStanding standing; /* by the last answer */
	bool unreachable;	 /* a poll has failed since */
	bool is_passive;	 /* in the catalog, at the time of that answer */
	int64 not_since;	 /* it has not been ours, by gi_uptime(); or 0 */
	int64 next_renewal;	 /* by gi_uptime(), should there be no poll */
	bool confirms;		 /* nobody has polled since trust was saved */
	bool knows_of_write; /* the next poll tells that this server has written */
	bool told_of_write;
} GiLease;

/* Does the partition need a follower, if only to wait for its lease? */
extern bool gi_is_followed(const GiPartition *partition);

typedef enum GiVerdict
{
	GI_VERDICT_OURS,  /* go on with the reply */
	GI_VERDICT_AGAIN, /* poll again at once */
	GI_VERDICT_WAIT
} GiVerdict;

/*
 * Act on the standing in a reply.  This may change the catalog, and the shard.
 */
extern GiVerdict gi_lease_answer(struct GiFollower *follower,
								 const GiPartition *partition,
								 const GiPollReply *reply);
extern void gi_lease_unreachable(struct GiFollower *follower);

/*
 * For a follower that cannot poll because its table is locked.  Returns
 * whether it has sent a renewal instead, whose answer is to be ignored.
 */
extern bool gi_lease_keep(struct GiFollower *follower);

/* Is renewing all that the lease needs? */
extern bool gi_lease_is_quiet(const struct GiFollower *follower);

/* Could this server still turn out to be a copy of the shards' owner? */
extern bool gi_leases_unsure(void);
/* Is some shard ours or free to take, and none known to be another's? */
extern bool gi_leases_won(void);

/* For any process: are we renewing the lease of one of the index's shards? */
extern bool gi_leases_held(const GiIndex *index);

/* Use or discard the trust that the last shutdown saved, once the shards tell */
extern void gi_leases_confirm(void);

/* For before_shmem_exit(): give the leases up, if the server is shutting down */
extern void gi_leases_release(int code, Datum arg);

#endif /* GI_WORKER_LEASE_H */
