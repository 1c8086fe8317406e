/*
 * cursor.c
 *	  Reading entries: choosing the index partitions, and merging them.
 */
#include "postgres.h"

#include "lib/binaryheap.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "store/placement/placement.h"

struct GiCursor
{
	GiRequest request;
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

	cursor->request.asked = index;
	cursor->context = context;
	cursor->request.direction = ForwardScanDirection;
	cursor->request.snapshot = snapshot;
	return cursor;
}

static void
choose_partitions(GiRequest *request, bool counted)
{
	const GiIndex *index = request->index;
	bool placed = gi_placement_visible(index, request->snapshot);

	request->partitions =
		palloc(list_length(request->ranges) * sizeof(Bitmapset *));
	for (int i = 0; i < list_length(request->ranges); i++)
	{
		uint32 hash;
		bool one_key =
			gi_range_hash(index, list_nth(request->ranges, i), &hash);

		request->partitions[i] =
			one_key && placed ?
				gi_hash_partitions(index, hash) :
				bms_add_range(NULL, 0, index->nindex_partitions - 1);
		request->concerned =
			bms_add_members(request->concerned, request->partitions[i]);
		if (one_key && counted)
			gi_count_key(index, hash, false);
	}
	for (int i = -1;
		 counted && (i = bms_next_member(request->concerned, i)) >= 0;)
		gi_count_partition(index, i, false);
}

/* "latest" is the caller's definition, or a newer one */
static bool
start_cursor(GiCursor *cursor, GiIndex *latest, List *ranges, bool counted)
{
	MemoryContext caller = MemoryContextSwitchTo(cursor->context);
	GiRequest *request = &cursor->request;
	GiIndex *index = gi_placement_begin_read(latest);
	bool available;

	request->index = index;
	request->ranges = list_copy(ranges);
	request->concerned = NULL;
	choose_partitions(request, counted);

	cursor->streams = NIL;
	available = gi_methods_of(index)->scan(request, &cursor->streams);
	gi_placement_end_read(index);
	MemoryContextSwitchTo(caller);
	return available;
}

GiCursor *
gi_cursor_open(GiIndex *index, List *ranges, ScanDirection direction,
			   Snapshot snapshot, int64 expected)
{
	GiCursor *cursor = create_cursor(index, snapshot);

	if (ScanDirectionIsBackward(direction))
		cursor->request.direction = BackwardScanDirection;
	cursor->request.expected = expected;
	if (start_cursor(cursor, index, ranges, true))
		return cursor;
	MemoryContextDelete(cursor->context);
	return NULL;
}

static GiCursor *
start_or_fail(GiCursor *cursor, List *ranges)
{
	GiIndex *index = cursor->request.asked;

	if (!start_cursor(cursor, index, ranges, false) &&
		!start_cursor(cursor, gi_store_await(index), ranges, false))
		ereport(
			ERROR,
			(errcode(ERRCODE_CONNECTION_FAILURE),
			 errmsg("an index server of global index \"%s\" is unavailable",
					index->name)));
	return cursor;
}

GiCursor *
gi_cursor_open_member(const GiMember *member, Snapshot snapshot)
{
	GiCursor *cursor = create_cursor(member->index, snapshot);

	cursor->request.member = member->id;
	return start_or_fail(cursor, member->id != 0 ? list_make1(NIL) : NIL);
}

GiCursor *
gi_cursor_open_quietly(GiIndex *index, List *ranges, Snapshot snapshot)
{
	return start_or_fail(create_cursor(index, snapshot), ranges);
}

List *
gi_key_range(const GiIndex *index, const Datum *values, const bool *isnull,
			 int n)
{
	List *range = NIL;

	for (int i = 0; i < n; i++)
	{
		GiCondition *condition = palloc0(sizeof(GiCondition));

		condition->column = i;
		condition->strategy = isnull[i] ? GI_IS_NULL : BTEqualStrategyNumber;
		condition->type = index->columns[i].type;
		condition->value = values[i];
		range = lappend(range, condition);
	}
	return range;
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

void
gi_cursor_show_prepared(GiCursor *cursor)
{
	cursor->request.with_prepared = true;
}

static bool
is_wanted(const GiRequest *request, const GiEntry *entry)
{
	const GiMember *member = gi_member_get(request->asked, entry->member);

	return member != NULL &&
		   (gi_is_attached(member->partition) || request->with_prepared);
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
			 !is_wanted(&cursor->request, &stream->entry));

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
