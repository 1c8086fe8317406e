/*
 * fetch.c
 *	  Sharing out a batch of pointers among the partitions, and checking
 *	  the rows that come back.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/executor.h"

#include "exec/probe.h"

static int
compare_pointers(const void *a, const void *b, void *index)
{
	return gi_compare_rows(index, (*(GiPointer *const *) a)->entry,
						   (*(GiPointer *const *) b)->entry);
}

static int
compare_values(const GiColumn *column, Datum a, Datum b)
{
	return DatumGetInt32(
		FunctionCall2Coll(column->compare, column->collation, a, b));
}

static int
compare_row_key(const GiIndex *index, TupleTableSlot *row,
				const GiEntry *entry)
{
	for (int i = index->row_key; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];
		int result =
			row->tts_isnull[column->attnum - 1] ?
				1 :
				compare_values(column, row->tts_values[column->attnum - 1],
							   entry->values[i]);

		if (result != 0)
			return result;
	}
	return 0;
}

/* The first of the pointers that have this row's key; *n is their number */
static int
find_pointers(const GiFetch *fetch, TupleTableSlot *row, int *n)
{
	const GiIndex *index = fetch->member->index;
	int low = 0;
	int high = fetch->npointers;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (compare_row_key(index, row, fetch->pointers[middle]->entry) <= 0)
			high = middle;
		else
			low = middle + 1;
	}
	while (high < fetch->npointers &&
		   compare_row_key(index, row, fetch->pointers[high]->entry) == 0)
		high++;
	*n = high - low;
	return low;
}

/* Does the row sort where the entry does? */
static bool
sorts_as_entry(GiScan *scan, TupleTableSlot *row, const GiEntry *entry)
{
	ExprContext *econtext = scan->rows_context;
	MemoryContext caller =
		MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	bool same = true;
	ListCell *key;
	ListCell *position;

	econtext->ecxt_scantuple = row;
	forboth (key, scan->sort_keys, position, scan->plan.sort_columns)
	{
		int i = lfirst_int(position);
		bool isnull;
		Datum value = ExecEvalExpr(lfirst(key), econtext, &isnull);

		same = same && isnull == entry->isnull[i] &&
			   (isnull || compare_values(&scan->index->columns[i], value,
										 entry->values[i]) == 0);
	}
	MemoryContextSwitchTo(caller);
	return same;
}

/* Without an order to keep, any pointer can hold the row */
static GiPointer *
choose_pointer(GiFetch *fetch, TupleTableSlot *row)
{
	int n = fetch->npointers - fetch->nreceived;
	int first = fetch->scan->sort_keys != NIL ? find_pointers(fetch, row, &n) :
												fetch->nreceived++;

	return n > 0 ? fetch->pointers[first] : NULL;
}

void
gi_fetch_receive(GiFetch *fetch, TupleTableSlot *row)
{
	gi_fetch_receive_for(fetch, NULL, row);
}

void
gi_fetch_receive_for(GiFetch *fetch, GiPointer *pointer, TupleTableSlot *row)
{
	GiScan *scan = fetch->scan;
	bool qualifies;

	row->tts_tableOid = fetch->member->partition->relid;
	qualifies = gi_scan_accepts(scan, row);
	if (scan->hunt != NULL)
		gi_found_row(scan, row, qualifies);
	if (!qualifies)
		return;

	if (pointer == NULL)
		pointer = choose_pointer(fetch, row);
	if (pointer == NULL || pointer->row != NULL ||
		(scan->sort_keys != NIL && !sorts_as_entry(scan, row, pointer->entry)))
	{
		fetch->confused = true;
		return;
	}
	pointer->row = heap_form_tuple(row->tts_tupleDescriptor, row->tts_values,
								   row->tts_isnull);
	pointer->row->t_tableOid = row->tts_tableOid;
	pointer->row->t_self = row->tts_tid;
}

/* One GiFetch for each partition */
static List *
share_out(GiScan *scan, GiPointer *pointers, int n)
{
	GiIndex *index = scan->index;
	GiPointer **sorted = palloc(n * sizeof(GiPointer *));
	Bitmapset *attnums = bms_copy(scan->attnums);
	List *fetches = NIL;
	GiFetch *fetch = NULL;

	for (int i = index->row_key; scan->sort_keys != NIL && i < index->ncolumns;
		 i++)
		attnums = bms_add_member(attnums, index->columns[i].attnum);

	for (int i = 0; i < n; i++)
		sorted[i] = &pointers[i];
	qsort_arg(sorted, n, sizeof(GiPointer *), compare_pointers, index);

	for (int i = 0; i < n; i++)
	{
		if (fetch == NULL || fetch->member->id != sorted[i]->entry->member)
		{
			fetch = palloc(sizeof(GiFetch));
			*fetch = (GiFetch){
				.scan = scan,
				.member = gi_member_get(index, sorted[i]->entry->member),
				.attnums = attnums,
				.pointers = &sorted[i]};
			fetches = lappend(fetches, fetch);
		}
		fetch->npointers++;
	}
	return fetches;
}

Bitmapset *
gi_fetch_rows(GiScan *scan, GiPointer *pointers, int n, bool *own_connection)
{
	List *fetches = share_out(scan, pointers, n);
	List *remote = NIL;
	Bitmapset *outdated = NULL;
	ListCell *cell;

	foreach (cell, fetches)
	{
		GiFetch *fetch = lfirst(cell);

		gi_scan_contacts(scan, fetch->member->partition);
		if (fetch->member->partition->is_foreign)
			remote = lappend(remote, fetch);
		else
			gi_local_fetch(fetch);
	}
	if (remote != NIL)
		gi_shards_fetch(scan, remote, own_connection);
	else
		*own_connection = false;

	foreach (cell, fetches)
	{
		GiFetch *fetch = lfirst(cell);

		if (fetch->confused)
			outdated =
				bms_add_member(outdated, fetch->member->partition->position);
	}
	if (scan->report != NULL)
		scan->report->fetched += n;
	return outdated;
}
