/*
 * snapshots.h
 *	  Since when postgres_fdw may have held a snapshot of each server.
 */
#ifndef GI_SNAPSHOTS_H
#define GI_SNAPSHOTS_H

#include "datatype/timestamp.h"
#include "executor/execdesc.h"

/* None that it holds there is older than this; DT_NOEND if it holds none */
extern TimestampTz gi_shard_snapshot_since(Oid serverid);

/* All that can make it take one */
extern void gi_snapshots_note_server(Oid serverid);
extern void gi_snapshots_note_planning(Oid relid);
extern void gi_snapshots_note_start(const QueryDesc *query, int eflags);
extern void gi_snapshots_note_finish(const QueryDesc *query);
extern void gi_snapshots_note_utility(const Node *statement);

#endif /* GI_SNAPSHOTS_H */
