/*
 * row_buffer.c
 *	  Keeping rows for later, with the place that each came from.
 *
 * A tuplestore forgets a row's partition and TID, so they are two more columns.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"

#include "exec/scan.h"

GiRowBuffer *
gi_buffer_begin(TupleDesc desc, bool random_access)
{
	GiRowBuffer *buffer = palloc(sizeof(GiRowBuffer));
	AttrNumber natts = (AttrNumber) desc->natts;
	TupleDesc wider = CreateTemplateTupleDesc(natts + 2);

	for (AttrNumber attnum = 1; attnum <= natts; attnum++)
		TupleDescCopyEntry(wider, attnum, desc, attnum);
	TupleDescInitEntry(wider, (AttrNumber) (natts + 1), NULL, OIDOID, -1, 0);
	TupleDescInitEntry(wider, (AttrNumber) (natts + 2), NULL, TIDOID, -1, 0);

	buffer->store = tuplestore_begin_heap(random_access, false, work_mem);
	buffer->slot = MakeSingleTupleTableSlot(wider, &TTSOpsMinimalTuple);
	return buffer;
}

void
gi_buffer_put(GiRowBuffer *buffer, TupleTableSlot *row)
{
	TupleTableSlot *wide = ExecClearTuple(buffer->slot);
	int natts = row->tts_tupleDescriptor->natts;

	Assert(row->tts_nvalid == natts);
	memcpy(wide->tts_values, row->tts_values, natts * sizeof(Datum));
	memcpy(wide->tts_isnull, row->tts_isnull, natts * sizeof(bool));
	wide->tts_values[natts] = ObjectIdGetDatum(row->tts_tableOid);
	wide->tts_values[natts + 1] = PointerGetDatum(&row->tts_tid);
	wide->tts_isnull[natts] = wide->tts_isnull[natts + 1] = false;
	tuplestore_putvalues(buffer->store, wide->tts_tupleDescriptor,
						 wide->tts_values, wide->tts_isnull);
}

bool
gi_buffer_get(GiRowBuffer *buffer, bool forward, TupleTableSlot *row)
{
	TupleTableSlot *wide = buffer->slot;
	int natts = row->tts_tupleDescriptor->natts;

	ExecClearTuple(row);
	if (!tuplestore_gettupleslot(buffer->store, forward, false, wide))
		return false;

	slot_getallattrs(wide);
	memcpy(row->tts_values, wide->tts_values, natts * sizeof(Datum));
	memcpy(row->tts_isnull, wide->tts_isnull, natts * sizeof(bool));
	row->tts_tableOid = DatumGetObjectId(wide->tts_values[natts]);
	row->tts_tid = *(ItemPointer) DatumGetPointer(wide->tts_values[natts + 1]);
	ExecStoreVirtualTuple(row);
	return true;
}

void
gi_buffer_end(GiRowBuffer *buffer)
{
	ExecDropSingleTupleTableSlot(buffer->slot);
	tuplestore_end(buffer->store);
	pfree(buffer);
}
