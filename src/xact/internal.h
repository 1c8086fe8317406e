/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_XACT_INTERNAL_H
#define GI_XACT_INTERNAL_H

#include "catalog/decision.h"
#include "remote/remote.h"
#include "xact/xact.h"

/* A connection of postgres_fdw's over which this transaction has changed data */
typedef struct GiParticipant
{
	GiConn *conn;
	Oid roleid;
	TransactionId remote_xid;
	bool can_prepare;
	char *gid; /* once it may have been prepared */
} GiParticipant;

/* How the shards are to commit; postgres_fdw sees to those that are not named */
typedef struct GiCommitPlan
{
	List *in_order; /* GiParticipants that commit first, one after another */
	List *prepared; /* those that the coordinator's commit decides for */

	/* What is left to send once that is decided, as lists of GiFinishCall */
	List *index_commits;
	List *commits;
	List *rollbacks;
} GiCommitPlan;

/* local.c */

extern bool gi_changes_coordinator(void);

/* plan.c */

extern void gi_commit_plan_init(void);
/* NULL if nothing needs planning.  Raises an error if no plan is good enough. */
extern GiCommitPlan *gi_commit_plan(void);

/* two_phase.c */

extern void gi_prepare_shards(GiCommitPlan *plan);
/* After postgres_fdw's callback: get ready to finish, and to commit durably */
extern void gi_prepare_decision(GiCommitPlan *plan);
/* Raises no error.  Returns false if something is left for the worker. */
extern bool gi_finish_prepared(const GiCommitPlan *plan, bool committed);

#endif /* GI_XACT_INTERNAL_H */
