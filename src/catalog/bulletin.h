/*
 * bulletin.h
 *	  What the worker tells the standbys about an index, through the WAL.
 *
 * trust/standby.c knows what the fields mean.
 */
#ifndef GI_BULLETIN_H
#define GI_BULLETIN_H

#include "lib/stringinfo.h"
#include "utils/snapshot.h"

#include "catalog/gi_catalog.h"

typedef struct GiBulletin
{
	TimestampTz watermark;
	TimestampTz changed;
	uint64 members;
	TimestampTz superseded;
	StringInfoData stragglers;
	StringInfoData grants;
} GiBulletin;

/* As a snapshot sees it, or the latest with NULL; false if there is none */
extern bool gi_bulletin_read(Oid indexoid, Snapshot snapshot,
							 GiBulletin *bulletin);

/*
 * For the worker alone; returns whether it differs from the last.  If only the
 * watermark does, that changes at once, also for older snapshots.
 */
extern bool gi_bulletin_write(Oid indexoid, const GiBulletin *bulletin);

#endif /* GI_BULLETIN_H */
