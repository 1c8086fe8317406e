/*
 * decode.c
 *	  Values and rows from the text that another server has written.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "rows/rows.h"

typedef struct Input
{
	FmgrInfo function;
	Oid ioparam;
	int32 typmod;
} Input;

struct GiDecoder
{
	TupleDesc desc;
	const Bitmapset *attnums;
	int current;						 /* for the error context */
	Input inputs[FLEXIBLE_ARRAY_MEMBER]; /* by attribute number - 1 */
};

GiDecoder *
gi_decoder_create(TupleDesc desc, const Bitmapset *attnums, bool check_domains)
{
	GiDecoder *decoder =
		palloc(offsetof(GiDecoder, inputs) + desc->natts * sizeof(Input));

	decoder->desc = desc;
	decoder->attnums = attnums;
	for (int a = -1; (a = bms_next_member(attnums, a)) >= 0;)
	{
		Input *input = &decoder->inputs[a - 1];
		Oid type = TupleDescAttr(desc, a - 1)->atttypid;
		Oid function;

		input->typmod = TupleDescAttr(desc, a - 1)->atttypmod;
		if (!check_domains)
			type = getBaseTypeAndTypmod(type, &input->typmod);
		getTypeInputInfo(type, &function, &input->ioparam);
		fmgr_info(function, &input->function);
	}
	return decoder;
}

Datum
gi_decode(GiDecoder *decoder, int attnum, char *text)
{
	Input *input = &decoder->inputs[attnum - 1];

	Assert(bms_is_member(attnum, decoder->attnums));
	return InputFunctionCall(&input->function, text, input->ioparam,
							 input->typmod);
}

static void
decoding_context(void *arg)
{
	GiDecoder *decoder = arg;

	errcontext(
		"column \"%s\" of a row from a shard",
		NameStr(TupleDescAttr(decoder->desc, decoder->current - 1)->attname));
}

void
gi_decoder_store(GiDecoder *decoder, const PGresult *result, int row,
				 TupleTableSlot *slot)
{
	ErrorContextCallback context = {error_context_stack, decoding_context,
									decoder};
	int nfields = bms_num_members(decoder->attnums);

	if (PQnfields(result) < nfields)
		elog(ERROR, "remote result has %d fields, expected %d",
			 PQnfields(result), nfields);

	ExecStoreAllNullTuple(slot);
	error_context_stack = &context;
	for (int i = 0, a = -1; i < nfields; i++)
	{
		char *text =
			PQgetisnull(result, row, i) ? NULL : PQgetvalue(result, row, i);

		decoder->current = a = bms_next_member(decoder->attnums, a);
		slot->tts_values[a - 1] = gi_decode(decoder, a, text);
		slot->tts_isnull[a - 1] = text == NULL;
	}
	error_context_stack = context.previous;
}
