/*
 * xact.h
 *	  The commit, and the other ends of transactions and subtransactions.
 */
#ifndef GI_XACT_H
#define GI_XACT_H

#include "executor/execdesc.h"

extern void gi_xact_init(void);

/* Note whether a statement can have changed the coordinator's own tables */
extern void gi_xact_note_executor(const QueryDesc *query);
extern void gi_xact_note_utility(Node *statement);
extern void gi_xact_note_target(Oid relid);

#endif /* GI_XACT_H */
