/*
 * standby.h
 *	  What a standby knows of watermarks, and of grants on the shards.
 */
#ifndef GI_STANDBY_H
#define GI_STANDBY_H

#include "trust/trust.h"

/*
 * An index server shows its latest entries even to a standby that lags.  So a
 * standby believes it only under a watermark that is younger than this, and
 * the entries of a retired member stay for longer.
 */
#define GI_STANDBY_GRACE (60 * USECS_PER_SEC)

/* On the primary */

/* Bring the index's bulletin up to date; returns whether that wrote WAL */
extern bool gi_standby_inform(const GiIndex *index);
/* Could a standby still rely on the entries of a retired member? */
extern bool gi_standby_needs_retired(const GiIndex *index);

/* On a standby */

/*
 * The watermarks that hold for a snapshot, or for the latest if it is NULL, by
 * partition position.  DT_NOBEGIN where there is none.
 */
extern TimestampTz *gi_standby_watermarks(const GiIndex *index,
										  Snapshot snapshot);
/* Correct what shared memory has said of a member */
extern void gi_standby_status(const GiMember *member, Snapshot snapshot,
							  GiStatus *status);
/* Let gi_trust_facts() have the grants that the primary knows of */
extern void gi_standby_learn_grants(GiIndex *index);

#endif /* GI_STANDBY_H */
