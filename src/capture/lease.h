/*
 * lease.h
 *	  Which coordinator owns a capture.
 *
 * A coordinator's physical copies are its twins: base backups, standbys, and
 * the primary that it was promoted from.  They may succeed one another, under
 * a lease that the owner's polls renew.  Any other coordinator needs
 * take_over().
 *
 * The shard judges each capture by itself, in standing.sql and tenure.sql.
 * worker/lease.c acts on what the shards of a table say together.
 */
#ifndef GI_LEASE_H
#define GI_LEASE_H

#include "remote/remote.h"

/* Milliseconds for which a shard stays with an owner that it has not heard of */
#define GI_LEASE 5000

/* How this coordinator stands with a capture */
typedef enum GiStanding
{
	GI_STANDING_UNKNOWN = 0,
	GI_STANDING_OURS = 'u',
	GI_STANDING_RESTING = 'z',	/* but we have given its lease up */
	GI_STANDING_RECALLED = 'r', /* but a twin that had it wants it back */
	GI_STANDING_FREE = 'l', /* a twin's lease has lapsed, or was given up */

	/* A twin has the lease, and is on this, a later or an earlier timeline */
	GI_STANDING_TWIN = 't',
	GI_STANDING_NEWER_TWIN = 'n',
	GI_STANDING_OLDER_TWIN = 'e',

	GI_STANDING_FENCED = 'f', /* a twin has put us out for good */
	GI_STANDING_ALIEN = 'o'	  /* the owner is no twin */
} GiStanding;

static inline bool
gi_twin_has_lease(GiStanding standing)
{
	return standing == GI_STANDING_TWIN ||
		   standing == GI_STANDING_NEWER_TWIN ||
		   standing == GI_STANDING_OLDER_TWIN;
}

/* What we tell a shard about ourselves.  With "rests", we renew no lease. */
extern char *gi_lease_claim(const GiPartition *partition, bool rests);

/* Renew the lease, if it is ours, without a poll.  The answer has one field. */
extern void gi_lease_send_renewal(GiPollConn *poll, void *asker,
								  const char *capture_id);
/* A command that gives the lease up, if it is ours; it needs no settings */
extern char *gi_lease_release_sql(const char *capture_id);

/* Has this coordinator, or one that it is a copy of, ever owned the shard? */
extern bool gi_lease_was_held(const GiPartition *partition);

/*
 * take_over(), for one partition.  Its members are reconciled unless the shard
 * was ours all along.
 */
extern void gi_lease_seize(GiConn *conn, const GiPartition *partition);
/* Leave that to the worker, for when the shard answers */
extern void gi_lease_seize_later(const GiPartition *partition);
extern bool gi_lease_is_to_be_seized(const GiPartition *partition);

/*
 * Take a capture that is free, and have its passive members reconciled.
 * Returns false if a twin was quicker.
 */
extern bool gi_lease_inherit(GiConn *conn, const GiPartition *partition);

/* Make the partition's members passive in the catalog */
extern void gi_lease_lose(const GiPartition *partition);

#endif /* GI_LEASE_H */
