/*
 * probe_batch.c
 *	  Reading a probe's entries, one at a time or in batches.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "exec/probe.h"

static void
close_cursor(GiProbe *probe)
{
	if (probe->cursor != NULL)
		gi_walk_end(probe->cursor);
	probe->cursor = NULL;
}

GiEntry *
gi_probe_next_entry(GiProbe *probe)
{
	GiScan *scan = probe->scan;
	GiEntry *entry;

	while (probe->cursor != NULL &&
		   (entry = gi_walk_next(probe->cursor)) != NULL)
	{
		probe->member = gi_member_get(scan->index, entry->member);
		if (gi_scan_ignores(scan, probe->member->partition->position))
			continue;
		if (probe->secured || probe->hinted || gi_cover_passes(scan, entry))
			return entry;
		if (scan->report != NULL)
			InstrCountFiltered1(scan, 1);
	}
	close_cursor(probe);
	return NULL;
}

void
gi_probe_read_batch(GiProbe *probe)
{
	GiEntry *entry;
	int capacity = Min(probe->batch_size, GI_LOCAL_BATCH);

	if (probe->batch_context == NULL)
		probe->batch_context = AllocSetContextCreate(
			GetMemoryChunkContext(probe), "global_index batch",
			ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(probe->batch_context);
	probe->batch =
		MemoryContextAlloc(probe->batch_context, capacity * sizeof(GiPointer));
	probe->npointers = probe->next = 0;

	while (probe->npointers < probe->batch_size &&
		   (entry = gi_probe_next_entry(probe)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(probe->batch_context);

		if (probe->npointers == capacity)
		{
			capacity *= 2;
			probe->batch =
				repalloc(probe->batch, capacity * sizeof(GiPointer));
		}
		probe->batch[probe->npointers++] =
			(GiPointer){gi_entry_copy(probe->scan->index, entry)};
		MemoryContextSwitchTo(caller);
	}
	probe->nread += probe->npointers;
}

Bitmapset *
gi_probe_batch_partitions(const GiProbe *probe)
{
	Bitmapset *positions = NULL;

	for (int i = 0; i < probe->npointers; i++)
		positions = bms_add_member(
			positions,
			gi_member_get(probe->scan->index, probe->batch[i].entry->member)
				->partition->position);
	return positions;
}

void
gi_probe_drop_held(GiProbe *probe)
{
	if (probe->held != NULL)
		gi_buffer_end(probe->held);
	probe->held = NULL;
}

void
gi_probe_reset(GiProbe *probe)
{
	close_cursor(probe);
	gi_probe_drop_held(probe);
	probe->nread = probe->nskipped = 0;
	probe->npointers = probe->next = 0;
}
