/*
 * spool.c
 *	  Any number of entries in bounded memory, sorted or as they came.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"
#include "utils/tuplestore.h"

#include "entry/entry.h"

#define BATCH_MEMORY ((Size) 4 * 1024 * 1024)

/*
 * A tuple has these columns, then the row key, and then the entry's others.
 * A sort finds a column quickly only if none before it varies in width.
 */
enum
{
	SPOOL_VERSION,
	SPOOL_MEMBER,
	SPOOL_TAG,
	SPOOL_PARTITION,
	SPOOL_ROW_KEY
};

struct GiSpool
{
	GiIndex *index;
	MemoryContext context;
	Tuplesortstate *sort; /* exactly one of these two is set */
	Tuplestorestate *queue;
	bool sorted;
	TupleTableSlot *in;
	TupleTableSlot *out;
	GiEntry *entry;
	GiSpoolObserver observer;
	void *observer_arg;
};

/* Where a column of the index is in a tuple */
static inline int
position_of(const GiIndex *index, int column)
{
	return SPOOL_ROW_KEY + column - index->row_key +
		   (column < index->row_key ? index->ncolumns : 0);
}

static TupleDesc
spool_desc(const GiIndex *index)
{
	TupleDesc desc = CreateTemplateTupleDesc(SPOOL_ROW_KEY + index->ncolumns);

	for (int i = 0; i < SPOOL_ROW_KEY; i++)
		TupleDescInitEntry(desc, (AttrNumber) (i + 1), NULL,
						   i == SPOOL_VERSION ? INT8OID : INT4OID, -1, 0);
	for (int i = 0; i < index->ncolumns; i++)
		TupleDescCopyEntry(desc, (AttrNumber) (position_of(index, i) + 1),
						   index->entry_desc, (AttrNumber) (i + 1));
	return desc;
}

static Tuplesortstate *
begin_sort(const GiIndex *index, TupleDesc desc, GiSpoolOrder order,
		   int memory_kb)
{
	bool by_row = order == GI_SPOOL_BY_ROW;
	int first = by_row ? index->nkeys : 0;
	int n = GI_NORDERED(index) - first + 1;
	int member = by_row ? 0 : n - 1;
	AttrNumber *attnums = palloc(n * sizeof(AttrNumber));
	Oid *operators = palloc(n * sizeof(Oid));
	Oid *collations = palloc0(n * sizeof(Oid));
	bool *nulls_first = palloc0(n * sizeof(bool));

	attnums[member] = SPOOL_MEMBER + 1;
	operators[member] = Int4LessOperator;
	for (int i = first, key = by_row ? 1 : 0; i < GI_NORDERED(index);
		 i++, key++)
	{
		int position = gi_ordered_column(index, i);
		const GiColumn *column = &index->columns[position];

		attnums[key] = (AttrNumber) (position_of(index, position) + 1);
		operators[key] =
			gi_column_operator(column, column->type,
							   column->descending ? BTGreaterStrategyNumber :
													BTLessStrategyNumber);
		collations[key] = column->collation;
		nulls_first[key] = column->nulls_first;
	}
	return tuplesort_begin_heap(desc, n, attnums, operators, collations,
								nulls_first, memory_kb, NULL, TUPLESORT_NONE);
}

GiSpool *
gi_spool_begin(GiIndex *index, GiSpoolOrder order, int memory_kb)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index spool", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	GiSpool *spool = palloc0(sizeof(GiSpool));
	TupleDesc desc;

	spool->index = index;
	spool->context = context;
	spool->entry = gi_entry_create(index, 0, 0);
	desc = spool_desc(index);
	spool->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	spool->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	memset(spool->in->tts_isnull, false, SPOOL_ROW_KEY);
	if (order == GI_SPOOL_AS_PUT)
		spool->queue = tuplestore_begin_heap(false, false, memory_kb);
	else
		spool->sort = begin_sort(index, desc, order, memory_kb);
	MemoryContextSwitchTo(caller);
	return spool;
}

void
gi_spool_put(GiSpool *spool, const GiEntry *entry, int32 tag)
{
	TupleTableSlot *slot = ExecClearTuple(spool->in);

	Assert(!spool->sorted);

	slot->tts_values[SPOOL_VERSION] = Int64GetDatum(entry->version);
	slot->tts_values[SPOOL_MEMBER] = Int32GetDatum(entry->member);
	slot->tts_values[SPOOL_TAG] = Int32GetDatum(tag);
	slot->tts_values[SPOOL_PARTITION] = Int32GetDatum(entry->index_partition);
	for (int i = 0; i < spool->index->ncolumns; i++)
	{
		slot->tts_values[position_of(spool->index, i)] = entry->values[i];
		slot->tts_isnull[position_of(spool->index, i)] = entry->isnull[i];
	}
	ExecStoreVirtualTuple(slot);

	if (spool->sort != NULL)
		tuplesort_puttupleslot(spool->sort, slot);
	else
		tuplestore_puttupleslot(spool->queue, slot);
}

void
gi_spool_observe(GiSpool *spool, GiSpoolObserver observer, void *arg)
{
	spool->observer = observer;
	spool->observer_arg = arg;
}

static bool
fetch(GiSpool *spool)
{
	if (spool->sort == NULL)
		return tuplestore_gettupleslot(spool->queue, true, false, spool->out);
	if (!spool->sorted)
		tuplesort_performsort(spool->sort);
	spool->sorted = true;
	return tuplesort_gettupleslot(spool->sort, true, false, spool->out, NULL);
}

GiEntry *
gi_spool_next(GiSpool *spool, int32 *tag)
{
	GiEntry *entry = spool->entry;
	TupleTableSlot *slot = spool->out;

	/* The slot frees a tuple that came from disk at the next call */
	MemoryContext caller = MemoryContextSwitchTo(spool->context);
	bool found = fetch(spool);

	MemoryContextSwitchTo(caller);
	if (!found)
		return NULL;

	slot_getallattrs(slot);
	entry->version = DatumGetInt64(slot->tts_values[SPOOL_VERSION]);
	entry->member = DatumGetInt32(slot->tts_values[SPOOL_MEMBER]);
	entry->index_partition = DatumGetInt32(slot->tts_values[SPOOL_PARTITION]);
	for (int i = 0; i < spool->index->ncolumns; i++)
	{
		entry->values[i] = slot->tts_values[position_of(spool->index, i)];
		entry->isnull[i] = slot->tts_isnull[position_of(spool->index, i)];
	}
	if (tag != NULL)
		*tag = DatumGetInt32(slot->tts_values[SPOOL_TAG]);
	if (spool->observer != NULL)
		spool->observer(entry, spool->observer_arg);
	return entry;
}

/*
 * Copies of the next entries, or NIL at the end.  They fill the current memory
 * context to a limit, so the caller has to empty it between calls.
 */
List *
gi_spool_batch(GiSpool *spool)
{
	List *entries = NIL;
	GiEntry *entry;

	CHECK_FOR_INTERRUPTS();
	while (list_length(entries) < GI_BATCH_SIZE &&
		   MemoryContextMemAllocated(CurrentMemoryContext, false) <
			   BATCH_MEMORY &&
		   (entry = gi_spool_next(spool, NULL)) != NULL)
		entries = lappend(entries, gi_entry_copy(spool->index, entry));
	return entries;
}

void
gi_spool_end(GiSpool *spool)
{
	if (spool->sort != NULL)
		tuplesort_end(spool->sort);
	else
		tuplestore_end(spool->queue);
	MemoryContextDelete(spool->context);
}
