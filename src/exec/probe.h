/*
 * probe.h
 *	  What the files of a scan's probe share.
 */
#ifndef GI_PROBE_H
#define GI_PROBE_H

#include "exec/scan.h"

/* Entries in a first batch; later ones grow while they fit in work_mem */
#define GI_SHARD_BATCH 1000
#define GI_LOCAL_BATCH 16

struct GiProbe
{
	GiScan *scan;
	bool secured; /* a shard has row security, so only rows can tell */
	bool covering;
	bool hinted;		/* the entries are mere hints, whatever is trusted */
	Bitmapset *denied;	/* partitions where the role may not use the entries */
	Bitmapset *keyless; /* those, and where it may not use the row key */
	int64 wanted;		/* rows that are likely to be enough, or 0 for all */
	bool bounded;		/* no more than those will be asked for */

	GiWalk *cursor;			/* NULL once it has no more */
	const GiMember *member; /* of the last entry */
	int64 nread;
	int64 nskipped; /* rows of the offset that are not yet accounted for */

	MemoryContext batch_context;
	GiPointer *batch;
	int batch_size; /* to aim for */
	int npointers;
	int next;

	GiRowBuffer *held; /* the rows of earlier batches that were held back */
};

/* probe_batch.c */

/* The next entry that counts and may have a qualifying row, or NULL */
extern GiEntry *gi_probe_next_entry(GiProbe *probe);
/* Replace the batch by the next entries, without their rows */
extern void gi_probe_read_batch(GiProbe *probe);
extern Bitmapset *gi_probe_batch_partitions(const GiProbe *probe);
extern void gi_probe_drop_held(GiProbe *probe);
/* Forget all that was read */
extern void gi_probe_reset(GiProbe *probe);

/* found.c */

/* Try to do without the distrusted partitions, by finding every key's row */
extern bool gi_found_all(GiProbe *probe);
/* Meanwhile, for each row that is fetched, and whether it qualifies */
extern void gi_found_row(GiScan *scan, TupleTableSlot *row, bool qualifies);

#endif /* GI_PROBE_H */
