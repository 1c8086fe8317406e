/*
 * sender.c
 *	  Sending a statement's write to a shard in one round trip.
 *
 * postgres_fdw takes one to begin its transaction, one for the write, and for
 * an INSERT two more to prepare and deallocate it.  The take would be another.
 * For the partitions of an indexed table, insert.c and pushdown.c send the SQL
 * that it has made, as one pipeline with all that.  This has what they share.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/rel.h"

#include "write/sender.h"

void
gi_write_amend_wrapper(FdwRoutine *routine)
{
	routine->BeginForeignInsert = gi_begin_routed_insert;
	routine->BeginForeignModify = gi_begin_modify;
	routine->BeginDirectModify = gi_begin_direct_modify;
}

void
gi_sender_init(GiSender *sender, EState *estate, ResultRelInfo *info)
{
	sender->remote_table =
		gi_remote_table(RelationGetRelid(info->ri_RelationDesc));
	sender->relation = info->ri_RelationDesc;
	sender->roleid = gi_result_rel_user(info, estate);
}

/* The list has the table's own columns in order, and then perhaps ctid */
void
gi_sender_expect(GiSender *sender, List *attnums)
{
	TupleDesc desc = RelationGetDescr(sender->relation);
	Bitmapset *columns = NULL;
	ListCell *cell;

	if (attnums == NIL)
		return;
	foreach (cell, attnums)
		if (lfirst_int(cell) > 0)
			columns = bms_add_member(columns, lfirst_int(cell));
	sender->decoder = gi_decoder_create(desc, columns, true);
	sender->row =
		MakeSingleTupleTableSlot(CreateTupleDescCopy(desc), &TTSOpsVirtual);
	sender->returns_tid = llast_int(attnums) == SelfItemPointerAttributeNumber;
}

GiConn *
gi_sender_connect(const GiSender *sender)
{
	return gi_borrow_late(RelationGetRelid(sender->relation), sender->roleid);
}

void
gi_sender_add(const GiSender *sender, GiBatch *batch, GiConn *conn,
			  const char *sql, int nparams, const char *const *params,
			  bool recurs)
{
	GiCall *call = gi_batch_add(batch, conn, sql, nparams, params, recurs);

	call->is_users = true;
	call->table = sender->remote_table;
}

/* RETURNING can name system columns, which only a heap tuple has */
void
gi_sender_store(const GiSender *sender, const PGresult *result, int row,
				TupleTableSlot *slot)
{
	MemoryContext caller;
	HeapTuple tuple;

	gi_decoder_store(sender->decoder, result, row, sender->row);
	caller = MemoryContextSwitchTo(slot->tts_mcxt);
	tuple = ExecCopySlotHeapTuple(sender->row);
	MemoryContextSwitchTo(caller);

	if (sender->returns_tid)
		tuple->t_self = *(ItemPointer) DatumGetPointer(DirectFunctionCall1(
			tidin,
			CStringGetDatum(PQgetvalue(result, row, PQnfields(result) - 1))));
	HeapTupleHeaderSetXmin(tuple->t_data, InvalidTransactionId);
	HeapTupleHeaderSetXmax(tuple->t_data, InvalidTransactionId);
	HeapTupleHeaderSetCmin(tuple->t_data, InvalidTransactionId);
	if (TTS_IS_HEAPTUPLE(slot))
		ExecStoreHeapTuple(tuple, slot, true);
	else
		ExecForceStoreHeapTuple(tuple, slot, true);
}
