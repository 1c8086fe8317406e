/*
 * decision.h
 *	  What the coordinator remembers of the transactions that it prepares on
 *	  shards.
 */
#ifndef GI_DECISION_H
#define GI_DECISION_H

#include "access/transam.h"

#include "catalog/gi_catalog.h"

/* One server's share in a transaction, whose outcome here decides its own */
typedef struct GiDecision
{
	char *gid; /* the name under which it is prepared */
	Oid serverid;
	Oid roleid;
	FullTransactionId xid;
	TransactionId remote_xid;
	char *owner; /* gi_identity()->owner of the server that began it */
	uint32 sync_timeline; /* if a standby had to confirm the commit; else 0 */
	bool has_remote_entries; /* it also wrote to index servers */
} GiDecision;

/* The row survives an abort of the calling transaction.  It is not flushed. */
extern void gi_decision_add(const GiDecision *decision);
extern List *gi_decisions(void);
extern bool gi_decisions_exist(void);
/* Forget those of a list of GiDecision */
extern void gi_decisions_forget(List *decisions);

#endif /* GI_DECISION_H */
