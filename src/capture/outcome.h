/*
 * outcome.h
 *	  What this server's history says about a transaction prepared on a shard.
 */
#ifndef GI_OUTCOME_H
#define GI_OUTCOME_H

#include "access/xlogdefs.h"

#include "catalog/decision.h"

typedef enum GiOutcome
{
	GI_OUTCOME_RUNNING, /* its backend is still at it */
	GI_OUTCOME_COMMIT,
	GI_OUTCOME_ROLLBACK,
	GI_OUTCOME_UNKNOWN /* another server may have committed it */
} GiOutcome;

/* By this server's log of commits alone */
extern GiOutcome gi_xid_outcome(FullTransactionId xid);

/* "has_won" says that no other coordinator has a lease on the shards */
extern GiOutcome gi_outcome_of(const GiDecision *decision, bool has_won);

/* Has a synchronous standby confirmed our WAL up to here? */
extern bool gi_standby_has(XLogRecPtr lsn);

/* The name for this transaction's n'th prepared one, counted from 1 */
extern char *gi_gid_make(int n, int total);
/* What the names begin with that this coordinator and its copies give */
extern char *gi_gid_prefix(void);
extern bool gi_gid_is_of_this_boot(const char *gid);

#endif /* GI_OUTCOME_H */
