/*
 * tally.h
 *	  Statistics in shared memory, about more subjects than there is room for.
 *
 * Each kind has a table of fixed size for all databases.  When it is full, the
 * subjects that have been counted least, and least lately, make room.
 */
#ifndef GI_TALLY_H
#define GI_TALLY_H

#include "nodes/pg_list.h"

typedef enum GiTallyKind
{
	GI_TALLY_FAN_OUTS,	/* by table, and hash of the text; see advice/ */
	GI_TALLY_OLD_READS, /* by table and index: routed reads before a reset */
	GI_TALLY_FALLBACKS, /* by index; see trust/fallbacks.c */
	GI_NUM_TALLY_KINDS
} GiTallyKind;

/* The text of a fan-out has to be shorter than this.  Other kinds have none. */
#define GI_TALLY_TEXT_SIZE 2048

typedef struct GiTally
{
	Oid relid;
	uint64 subject;
	int64 count;
	int64 microseconds;
	const char *text; /* need not be terminated */
	int length;
} GiTally;

extern void gi_tally_request_memory(void);
extern void gi_tally_attach_memory(void);

/* All of these concern the current database */

/* Add the count and the time to the subject's.  A new one gets the text. */
extern void gi_tally_add(GiTallyKind kind, const GiTally *tally);
/* Copies, in no order; their texts are terminated */
extern List *gi_tallies(GiTallyKind kind);
extern void gi_tallies_forget(GiTallyKind kind, Oid relid);

#endif /* GI_TALLY_H */
