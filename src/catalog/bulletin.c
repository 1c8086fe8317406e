/*
 * bulletin.c
 *	  The rows that carry watermarks to standbys.
 *
 * While nobody writes, only the watermark moves, several times a second.  An
 * UPDATE would use up a transaction ID each time, and leave a dead row whose
 * removal cancels queries on a standby.  So it is overwritten in place.
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "executor/tuptable.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "catalog/bulletin.h"
#include "catalog/private.h"

enum
{
	BULLETIN_INDEX,
	BULLETIN_WATERMARK,
	BULLETIN_CHANGED,
	BULLETIN_MEMBERS,
	BULLETIN_SUPERSEDED,
	BULLETIN_STRAGGLERS,
	BULLETIN_GRANTS
};

/* How a row begins */
typedef struct Head
{
	Oid indexoid;
	TimestampTz watermark;
} Head;

static Buffer
buffer_of(const GiRows *rows)
{
	Assert(TTS_IS_BUFFERTUPLE(rows->scan->slot));
	return ((BufferHeapTupleTableSlot *) rows->scan->slot)->buffer;
}

static void
get_bytes(Datum value, StringInfo bytes)
{
	bytea *stored = DatumGetByteaPP(value);

	initStringInfo(bytes);
	appendBinaryStringInfo(bytes, VARDATA_ANY(stored),
						   (int) VARSIZE_ANY_EXHDR(stored));
}

static Datum
bytes_datum(const StringInfoData *bytes)
{
	return PointerGetDatum(cstring_to_text_with_len(bytes->data, bytes->len));
}

static bool
same_bytes(const StringInfoData *a, const StringInfoData *b)
{
	return a->len == b->len && memcmp(a->data, b->data, a->len) == 0;
}

static void
read_row(const GiRows *rows, GiBulletin *bulletin)
{
	/* Replay may be half way through it. */
	LockBuffer(buffer_of(rows), BUFFER_LOCK_SHARE);
	bulletin->watermark = ((Head *) GETSTRUCT(rows->tuple))->watermark;
	LockBuffer(buffer_of(rows), BUFFER_LOCK_UNLOCK);

	bulletin->changed = DatumGetTimestampTz(rows->values[BULLETIN_CHANGED]);
	bulletin->members = DatumGetUInt64(rows->values[BULLETIN_MEMBERS]);
	bulletin->superseded =
		DatumGetTimestampTz(rows->values[BULLETIN_SUPERSEDED]);
	get_bytes(rows->values[BULLETIN_STRAGGLERS], &bulletin->stragglers);
	get_bytes(rows->values[BULLETIN_GRANTS], &bulletin->grants);
}

bool
gi_bulletin_read(Oid indexoid, Snapshot snapshot, GiBulletin *bulletin)
{
	GiRows rows;
	bool found;

	if (!gi_catalog_has(GI_VERSION_1_1))
		return false;
	gi_rows_begin_under(&rows, GI_REL_BULLETIN, indexoid, AccessShareLock,
						snapshot);
	found = gi_rows_next(&rows);
	if (found)
		read_row(&rows, bulletin);
	gi_rows_end(&rows);
	return found;
}

/* The scan's pin keeps the row where it is on its page */
static void
overwrite_watermark(const GiRows *rows, TimestampTz watermark)
{
	Buffer buffer = buffer_of(rows);
	ptrdiff_t offset = (char *) GETSTRUCT(rows->tuple) - BufferGetPage(buffer);
	GenericXLogState *record = GenericXLogStart(rows->rel);

	Assert(offset > 0 && offset < BLCKSZ);
	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	((Head *) (GenericXLogRegisterBuffer(record, buffer, 0) + offset))
		->watermark = watermark;
	GenericXLogFinish(record);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
}

static void
replace_row(GiRows *rows, Oid indexoid, const GiBulletin *bulletin,
			bool exists)
{
	rows->values[BULLETIN_INDEX] = ObjectIdGetDatum(indexoid);
	rows->values[BULLETIN_WATERMARK] =
		TimestampTzGetDatum(bulletin->watermark);
	rows->values[BULLETIN_CHANGED] = TimestampTzGetDatum(bulletin->changed);
	rows->values[BULLETIN_MEMBERS] = UInt64GetDatum(bulletin->members);
	rows->values[BULLETIN_SUPERSEDED] =
		TimestampTzGetDatum(bulletin->superseded);
	rows->values[BULLETIN_STRAGGLERS] = bytes_datum(&bulletin->stragglers);
	rows->values[BULLETIN_GRANTS] = bytes_datum(&bulletin->grants);
	memset(rows->isnull, false, sizeof(rows->isnull));
	if (exists)
		gi_rows_update(rows);
	else
		gi_rows_insert(rows);
}

bool
gi_bulletin_write(Oid indexoid, const GiBulletin *bulletin)
{
	GiBulletin last;
	GiRows rows;
	bool exists;
	bool differs = true;

	gi_rows_begin(&rows, GI_REL_BULLETIN, indexoid, RowExclusiveLock);
	exists = gi_rows_next(&rows);
	if (exists)
		read_row(&rows, &last);

	if (!exists || last.changed != bulletin->changed ||
		last.members != bulletin->members ||
		last.superseded != bulletin->superseded ||
		!same_bytes(&last.stragglers, &bulletin->stragglers) ||
		!same_bytes(&last.grants, &bulletin->grants))
		replace_row(&rows, indexoid, bulletin, exists);
	else if (last.watermark != bulletin->watermark)
		overwrite_watermark(&rows, bulletin->watermark);
	else
		differs = false;
	gi_rows_end(&rows);
	return differs;
}
