/*
 * cursor.c
 *	  Reading entries: choosing the index partitions, and merging them.
 */
#include "postgres.h"

#include "lib/binaryheap.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "entries/store.h"

struct GiCursor
{
	GiRequest request;
	GiIndex *index; /* the caller's definition, whose members count */
	MemoryContext context;
	List *streams;
	binaryheap *heap; /* of the streams that have an entry; NULL at first */
};

static GiCursor *
create_cursor(GiIndex *index, Snapshot snapshot)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index cursor", ALLOCSET_DEFAULT_SIZES);
	GiCursor *cursor = MemoryContextAllocZero(context, sizeof(GiCursor));

	cursor->index = index;
	cursor->context = context;
	cursor->request.direction = ForwardScanDirection;
	cursor->request.snapshot = snapshot;
	return cursor;
}

static GiCursor *
start_cursor(GiCursor *cursor, List *ranges)
{
	MemoryContext caller = MemoryContextSwitchTo(cursor->context);
	GiRequest *request = &cursor->request;
	GiIndex *index = gi_placement_begin_read(cursor->index);
	bool placed = gi_placement_visible(index, request->snapshot);

	request->index = index;
	request->ranges = list_copy(ranges);
	request->partitions = palloc(list_length(ranges) * sizeof(Bitmapset *));
	for (int i = 0; i < list_length(ranges); i++)
		request->partitions[i] =
			placed ? gi_range_partitions(index, list_nth(ranges, i)) :
					 gi_all_partitions(index);

	cursor->streams = gi_local_streams(request);
	gi_placement_end_read(index);
	MemoryContextSwitchTo(caller);
	return cursor;
}

GiCursor *
gi_cursor_open(GiIndex *index, List *ranges, ScanDirection direction,
			   Snapshot snapshot, int64 expected)
{
	GiCursor *cursor = create_cursor(index, snapshot);

	if (ScanDirectionIsBackward(direction))
		cursor->request.direction = BackwardScanDirection;
	cursor->request.expected = expected;
	return start_cursor(cursor, ranges);
}

GiCursor *
gi_cursor_open_member(const GiMember *member, Snapshot snapshot)
{
	GiCursor *cursor = create_cursor(member->index, snapshot);

	cursor->request.member = member->id;
	return start_cursor(cursor, member->id != 0 ? list_make1(NIL) : NIL);
}

/* The heap keeps the greatest on top, so this is the reverse of the order */
static int
compare_streams(Datum a, Datum b, void *arg)
{
	const GiRequest *request = arg;
	GiStream *first = (GiStream *) DatumGetPointer(a);
	GiStream *second = (GiStream *) DatumGetPointer(b);

	if (first->range != second->range)
		return second->range - first->range;
	if (request->member != 0)
		return gi_compare_rows(request->index, &second->entry, &first->entry);
	return request->direction *
		   gi_compare_entries(request->index, &second->entry, &first->entry);
}

static void
start_merge(GiCursor *cursor)
{
	ListCell *cell;

	cursor->heap = binaryheap_allocate(list_length(cursor->streams),
									   compare_streams, &cursor->request);
	foreach (cell, cursor->streams)
	{
		GiStream *stream = lfirst(cell);

		if (stream->next(stream))
			binaryheap_add_unordered(cursor->heap, PointerGetDatum(stream));
	}
	binaryheap_build(cursor->heap);
}

static GiStream *
first_stream(GiCursor *cursor)
{
	return binaryheap_empty(cursor->heap) ?
			   NULL :
			   (GiStream *) DatumGetPointer(binaryheap_first(cursor->heap));
}

/* The stream that has the next entry, or NULL */
static GiStream *
advance(GiCursor *cursor)
{
	GiStream *stream;

	if (cursor->heap == NULL)
		start_merge(cursor);
	else if ((stream = first_stream(cursor)) == NULL)
		return NULL;
	else if (stream->next(stream))
		binaryheap_replace_first(cursor->heap, PointerGetDatum(stream));
	else
		binaryheap_remove_first(cursor->heap);
	return first_stream(cursor);
}

GiEntry *
gi_cursor_next(GiCursor *cursor)
{
	MemoryContext caller = MemoryContextSwitchTo(cursor->context);
	GiStream *stream;

	do
	{
		CHECK_FOR_INTERRUPTS();
		stream = advance(cursor);
	} while (stream != NULL && cursor->request.member == 0 &&
			 gi_member_get(cursor->index, stream->entry.member) == NULL);

	MemoryContextSwitchTo(caller);
	return stream != NULL ? &stream->entry : NULL;
}

void
gi_cursor_close(GiCursor *cursor)
{
	ListCell *cell;

	foreach (cell, cursor->streams)
	{
		GiStream *stream = lfirst(cell);

		stream->close(stream);
	}
	MemoryContextDelete(cursor->context);
}
