/*
 * stash.c
 *	  Reading a distrusted partition once for a scan that is repeated.
 *
 * Under a nested loop each execution would ask the partition again, and it may
 * have to read all its rows to answer.  But it may as well have a B-tree, which
 * on a shard cannot be known, and then asking is far cheaper than keeping it
 * all.  So it is asked until that has taken about as long as reading it would.
 *
 * Its rows then go to a temporary file, in chains by the hash of their keys.
 * Only the heads of the chains are in memory.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/executor.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "portability/instr_time.h"
#include "storage/buffile.h"
#include "utils/memutils.h"

#include "exec/scan.h"

/* About what a unit of GI_COST_SCANNED_ROW and the like takes */
#define SECONDS_PER_COST 4e-8
/* A partition that is read in this many seconds is asked only once */
#define NEGLIGIBLE 0.1

#define MIN_CHAINS 256
#define MAX_CHAINS (1 << 20)

/* What comes before each row in the file */
typedef struct Header
{
	uint64 previous; /* in the chain: its place plus one, or 0 */
	uint32 hash;
	uint32 length;
	ItemPointerData tid;
} Header;

struct GiStash
{
	GiScan *scan;
	const GiPartition *partition;
	bool was_asked;
	double seconds; /* that asking has taken */

	BufFile *file; /* NULL until the partition has been read */
	int ncolumns;  /* the leading key columns that are hashed */
	int nchains;
	uint64 *chains;

	/* One execution either asks, or goes through the chains of some hashes */
	GiDirect *direct;
	uint32 *hashes;
	int nhashes;
	int next_hash;
	uint64 next_row;
	HeapTupleData tuple;
};

static GiStash *
find_stash(GiScan *scan, const GiPartition *partition)
{
	MemoryContext caller;
	GiStash *stash;
	ListCell *cell;

	foreach (cell, scan->stashes)
		if (((GiStash *) lfirst(cell))->partition->relid == partition->relid)
			return lfirst(cell);

	caller = MemoryContextSwitchTo(scan->base.ss.ps.state->es_query_cxt);
	stash = palloc0(sizeof(GiStash));
	stash->scan = scan;
	scan->stashes = lappend(scan->stashes, stash);
	MemoryContextSwitchTo(caller);
	return stash;
}

/* How many leading key columns have a single value in each of the ranges */
static int
fixed_columns(const GiSearch *search)
{
	int n = search->index->columns[0].hash != NULL ? search->index->nkeys : 0;
	ListCell *cell;

	foreach (cell, search->ranges)
		for (int i = 0; i < n; i++)
			if (gi_range_equality(lfirst(cell), i) == NULL)
				n = i;
	return n;
}

static int
compare_hashes(const void *a, const void *b)
{
	return (*(const uint32 *) a > *(const uint32 *) b) -
		   (*(const uint32 *) a < *(const uint32 *) b);
}

/* Returns false if a value is of a type that hashes in another way */
static bool
hash_ranges(GiStash *stash, const GiSearch *search)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS] = {false};
	Oid types[INDEX_MAX_KEYS];
	int n = list_length(search->ranges);

	stash->hashes = palloc(n * sizeof(uint32));
	for (int r = 0; r < n; r++)
	{
		for (int i = 0; i < stash->ncolumns; i++)
		{
			const GiCondition *key =
				gi_range_equality(list_nth(search->ranges, r), i);

			values[i] = key->value;
			types[i] = key->type;
		}
		if (!gi_hash_key(search->index, stash->ncolumns, values, isnull, types,
						 &stash->hashes[r]))
			return false;
	}
	qsort(stash->hashes, n, sizeof(uint32), compare_hashes);
	stash->nhashes =
		(int) qunique(stash->hashes, n, sizeof(uint32), compare_hashes);
	stash->next_hash = 0;
	stash->next_row = 0;
	return true;
}

/* Returns the number of bytes written */
static uint64
put_row(GiStash *stash, TupleTableSlot *row, uint64 place)
{
	Datum values[INDEX_MAX_KEYS];
	bool isnull[INDEX_MAX_KEYS];
	Header header;
	HeapTuple tuple;
	uint64 *chain;

	for (int i = 0; i < stash->ncolumns; i++)
	{
		values[i] = gi_scan_key(stash->scan, row, i, &isnull[i]);
		if (isnull[i])
			return 0;
	}

	memset(&header, 0, sizeof(header));
	gi_hash_key(stash->scan->index, stash->ncolumns, values, isnull, NULL,
				&header.hash);
	tuple = heap_form_tuple(row->tts_tupleDescriptor, row->tts_values,
							row->tts_isnull);
	chain = &stash->chains[header.hash % stash->nchains];
	header.previous = *chain;
	header.length = tuple->t_len;
	header.tid = row->tts_tid;
	*chain = place + 1;
	BufFileWrite(stash->file, &header, sizeof(header));
	BufFileWrite(stash->file, tuple->t_data, tuple->t_len);
	return sizeof(header) + tuple->t_len;
}

static void
fill(GiStash *stash)
{
	GiScan *scan = stash->scan;
	GiDirect *direct = gi_direct_begin_all(scan, stash->partition);
	MemoryContext caller =
		MemoryContextSwitchTo(scan->base.ss.ps.state->es_query_cxt);
	int64 fitting = (int64) work_mem * 1024 / (int64) sizeof(uint64) /
					scan->table->npartitions;
	uint64 size = 0;

	stash->nchains = (int) Min(Max(fitting, MIN_CHAINS), MAX_CHAINS);
	stash->chains = palloc0(stash->nchains * sizeof(uint64));
	stash->file = BufFileCreateTemp(false);

	MemoryContextSwitchTo(scan->rows_context->ecxt_per_tuple_memory);
	while (gi_direct_next(direct, scan->fetched_slot))
	{
		size += put_row(stash, scan->fetched_slot, size);
		ResetExprContext(scan->rows_context);
	}
	MemoryContextSwitchTo(caller);
	gi_direct_end(direct);
}

static bool
is_due(const GiStash *stash)
{
	double cost = GI_COST_SCANNED_ROW +
				  (stash->partition->is_foreign ? GI_COST_TRANSFERRED_ROW : 0);

	return stash->was_asked &&
		   stash->seconds + NEGLIGIBLE >=
			   gi_partition_rows(stash->partition) * cost * SECONDS_PER_COST;
}

static void
charge(GiStash *stash, instr_time start)
{
	instr_time now;

	INSTR_TIME_SET_CURRENT(now);
	INSTR_TIME_SUBTRACT(now, start);
	stash->seconds += INSTR_TIME_GET_DOUBLE(now);
}

GiStash *
gi_stash_open(GiScan *scan, const GiPartition *partition)
{
	int ncolumns = scan->search != NULL ? fixed_columns(scan->search) : 0;
	GiStash *stash;
	instr_time start;

	if (ncolumns == 0 || scan->sort_keys != NIL)
		return NULL;

	stash = find_stash(scan, partition);
	stash->partition = partition;
	if (stash->file == NULL)
		stash->ncolumns = ncolumns;
	if ((stash->file != NULL || is_due(stash)) &&
		stash->ncolumns <= ncolumns && hash_ranges(stash, scan->search))
	{
		if (stash->file == NULL)
			fill(stash);
		return stash;
	}

	INSTR_TIME_SET_CURRENT(start);
	stash->direct = gi_direct_begin(scan, partition);
	stash->was_asked = true;
	charge(stash, start);
	return stash;
}

static void
read_exactly(GiStash *stash, void *buffer, size_t length)
{
	if (BufFileRead(stash->file, buffer, length) != length)
		ereport(
			ERROR,
			(errcode_for_file_access(),
			 errmsg(
				 "could not read from temporary file of a global index scan")));
}

/* The next row that has one of the hashes */
static bool
next_in_chains(GiStash *stash, TupleTableSlot *slot)
{
	Header header;

	do
	{
		CHECK_FOR_INTERRUPTS();
		while (stash->next_row == 0)
		{
			if (stash->next_hash == stash->nhashes)
				return false;
			stash->next_row = stash->chains[stash->hashes[stash->next_hash++] %
											stash->nchains];
		}
		if (BufFileSeek(stash->file, 0, (off_t) (stash->next_row - 1),
						SEEK_SET) != 0)
			ereport(
				ERROR,
				(errcode_for_file_access(),
				 errmsg(
					 "could not seek in temporary file of a global index scan")));
		read_exactly(stash, &header, sizeof(header));
		stash->next_row = header.previous;
	} while (header.hash != stash->hashes[stash->next_hash - 1]);

	ExecClearTuple(slot);
	if (stash->tuple.t_data != NULL)
		pfree(stash->tuple.t_data);
	stash->tuple.t_len = header.length;
	stash->tuple.t_data =
		MemoryContextAlloc(stash->scan->context, header.length);
	read_exactly(stash, stash->tuple.t_data, header.length);
	heap_deform_tuple(&stash->tuple, slot->tts_tupleDescriptor,
					  slot->tts_values, slot->tts_isnull);
	slot->tts_tableOid = stash->partition->relid;
	slot->tts_tid = header.tid;
	ExecStoreVirtualTuple(slot);
	return true;
}

bool
gi_stash_next(GiStash *stash, TupleTableSlot *slot)
{
	instr_time start;
	bool found;

	if (stash->direct == NULL)
	{
		while (next_in_chains(stash, slot))
			if (gi_scan_accepts(stash->scan, slot))
				return true;
		return false;
	}

	INSTR_TIME_SET_CURRENT(start);
	found = gi_direct_next(stash->direct, slot);
	charge(stash, start);
	return found;
}

void
gi_stash_close(GiStash *stash)
{
	if (stash->direct != NULL)
		gi_direct_end(stash->direct);
	stash->direct = NULL;
	stash->tuple.t_data = NULL;
}

void
gi_stashes_drop(GiScan *scan)
{
	ListCell *cell;

	foreach (cell, scan->stashes)
		if (((GiStash *) lfirst(cell))->file != NULL)
			BufFileClose(((GiStash *) lfirst(cell))->file);
	scan->stashes = NIL;
}
