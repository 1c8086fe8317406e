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

#include "entries/store.h"

#define BATCH_MEMORY ((Size) 4 * 1024 * 1024)

/* These columns follow those of an entry table */
enum
{
	SPOOL_TAG,
	SPOOL_PARTITION, /* this and the rest are null unless the entry was read */
	SPOOL_XMIN,
	SPOOL_TID,
	SPOOL_NEXTRA
};

struct GiSpool
{
	GiIndex *index;
	MemoryContext context;
	int extra;			  /* position of the first of those columns */
	Tuplesortstate *sort; /* exactly one of these two is set */
	Tuplestorestate *queue;
	bool sorted;
	TupleTableSlot *in;
	TupleTableSlot *out;
	GiEntry entry;
};

static TupleDesc
spool_desc(const GiSpool *spool)
{
	static const Oid types[SPOOL_NEXTRA] = {INT4OID, INT4OID, XIDOID, TIDOID};
	TupleDesc desc = CreateTemplateTupleDesc(spool->extra + SPOOL_NEXTRA);

	for (int i = 1; i <= spool->extra; i++)
		TupleDescCopyEntry(desc, (AttrNumber) i, spool->index->entry_desc,
						   (AttrNumber) i);
	for (int i = 0; i < SPOOL_NEXTRA; i++)
		TupleDescInitEntry(desc, (AttrNumber) (spool->extra + i + 1), NULL,
						   types[i], -1, 0);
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

	attnums[member] = (AttrNumber) (GI_MEMBER_COLUMN(index) + 1);
	operators[member] = Int4LessOperator;
	for (int i = first, key = by_row ? 1 : 0; i < GI_NORDERED(index);
		 i++, key++)
	{
		int position = gi_ordered_column(index, i);
		const GiColumn *column = &index->columns[position];

		attnums[key] = (AttrNumber) (position + 1);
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
	spool->extra = GI_VERSION_COLUMN(index) + 1;
	desc = spool_desc(spool);
	spool->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	spool->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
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
	Datum *values = spool->in->tts_values + spool->extra;
	bool *isnull = spool->in->tts_isnull + spool->extra;

	gi_entry_to_slot(spool->index, entry, spool->in);
	memset(isnull, !ItemPointerIsValid(&entry->tid), SPOOL_NEXTRA);
	isnull[SPOOL_TAG] = false;
	values[SPOOL_TAG] = Int32GetDatum(tag);
	values[SPOOL_PARTITION] = Int32GetDatum(entry->index_partition);
	values[SPOOL_XMIN] = TransactionIdGetDatum(entry->xmin);
	values[SPOOL_TID] = PointerGetDatum(&entry->tid);
	ExecStoreVirtualTuple(spool->in);

	if (spool->sort != NULL)
		tuplesort_puttupleslot(spool->sort, spool->in);
	else
		tuplestore_puttupleslot(spool->queue, spool->in);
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
	GiEntry *entry = &spool->entry;
	Datum *values = spool->out->tts_values + spool->extra;

	/* The slot frees a tuple that came from disk at the next call */
	MemoryContext caller = MemoryContextSwitchTo(spool->context);
	bool found = fetch(spool);

	MemoryContextSwitchTo(caller);
	if (!found)
		return NULL;

	memset(entry, 0, sizeof(GiEntry));
	gi_entry_from_slot(spool->index, spool->out, entry);
	if (!spool->out->tts_isnull[spool->extra + SPOOL_TID])
	{
		entry->index_partition = DatumGetInt32(values[SPOOL_PARTITION]);
		entry->xmin = DatumGetTransactionId(values[SPOOL_XMIN]);
		entry->tid = *(ItemPointer) DatumGetPointer(values[SPOOL_TID]);
	}
	if (tag != NULL)
		*tag = DatumGetInt32(values[SPOOL_TAG]);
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
