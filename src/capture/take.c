/*
 * take.c
 *	  A writer's exchange with a shard.  take.sql is the other side.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "capture/internal.h"
#include "trust/trust.h"

/* Its result has the labels where that of a take has them */
const char *const gi_untaken_sql =
	"SELECT NULL, NULL, pg_catalog.current_setting('global_index_shard.untaken', true)";

const char *const gi_deferred_sql =
#include "capture/deferred.sql.inc"
	;

/* If the trigger has fired and nothing is logged, the result is empty */
static const char take_sql[] =
	"SELECT * FROM %s.take($1::pg_catalog.bytea, $2::bigint, $3::bigint, $4::int[], $5::int) "
	"WHERE 'on' <> pg_catalog.concat(pg_catalog.current_setting('%s.fired', true), "
	"pg_catalog.current_setting('%s.head', true), "
	"pg_catalog.current_setting('global_index_shard.untaken', true))";

GiCaptureLabel
gi_capture_label(const GiPartition *partition)
{
	return (GiCaptureLabel){partition->capture_id, partition->relid,
							partition->serverid};
}

static char *
format_label(const GiCaptureLabel *label)
{
	return psprintf("%s:%u:%u ", label->id, label->relid, label->serverid);
}

/*
 * A session that learns one capture's secret learns nothing of another's.  To
 * derive it each time would be a tenth of a small write's work.
 */
static char *
secret_of(const GiCaptureLabel *label)
{
	static char *known[1024]; /* each is a source, and then its digest */
	char **place = &known[label->relid % lengthof(known)];
	char *source =
		psprintf("%s %s", gi_identity()->secret, format_label(label));
	size_t length = strlen(source);

	if (*place == NULL || strncmp(*place, source, length) != 0)
	{
		char *both = MemoryContextStrdup(
			TopMemoryContext, psprintf("%s%s", source, gi_digest(source)));

		if (*place != NULL)
			pfree(*place);
		*place = both;
	}
	return pstrdup(*place + length);
}

char *
gi_capture_label_text(const GiPartition *partition)
{
	GiCaptureLabel label = gi_capture_label(partition);

	return format_label(&label);
}

char *
gi_capture_key(const GiPartition *partition)
{
	GiCaptureLabel label = gi_capture_label(partition);

	return gi_digest(secret_of(&label));
}

static GiCall *
add_take(GiBatch *batch, GiConn *conn, const GiCaptureLabel *label,
		 const char *members)
{
	const char *params[] = {
		secret_of(label),
		psprintf(INT64_FORMAT, gi_boot_id()),
		psprintf(UINT64_FORMAT,
				 U64FromFullTransactionId(GetTopFullTransactionId())),
		members,
		psprintf("%d", gi_writer_key(GetTopTransactionId())),
	};
	const char *schema = psprintf(GI_CAPTURE_SCHEMA "%s", label->id);

	return gi_batch_add(batch, conn,
						psprintf(take_sql, schema, schema, schema),
						lengthof(params), params, true);
}

GiCall *
gi_take_add(GiBatch *batch, GiConn *conn, const GiPartition *partition)
{
	GiCaptureLabel label = gi_capture_label(partition);
	StringInfoData members;
	ListCell *cell;

	initStringInfo(&members);
	appendStringInfoChar(&members, '{');
	foreach (cell, partition->table->indexes)
	{
		const GiIndex *index = lfirst(cell);

		if (!index->async)
			appendStringInfo(&members, "%s%d", members.len > 1 ? "," : "",
							 index->members[partition->position].id);
	}
	appendStringInfoChar(&members, '}');
	return add_take(batch, conn, &label, members.data);
}

static const char *
last_row_field(const PGresult *result, int field)
{
	if (PQnfields(result) <= field)
		elog(ERROR, "unexpected reply to a take");
	return PQntuples(result) == 0 ?
			   "" :
			   PQgetvalue(result, PQntuples(result) - 1, field);
}

GiTakeStatus
gi_take_status(const PGresult *result)
{
	return PQntuples(result) == 0 ?
			   GI_TAKE_DONE :
			   (GiTakeStatus) last_row_field(result, FIELD_KIND)[0];
}

const char *
gi_take_btrees(const PGresult *result)
{
	return last_row_field(result, FIELD_OLD_ROW);
}

GiTakeStatus
gi_take_discard(GiConn *conn, const GiCaptureLabel *label)
{
	GiBatch batch = {0};
	const GiCall *call = add_take(&batch, conn, label, "{}");
	GiTakeStatus status;

	do
		gi_batch_run(&batch);
	while ((status = gi_take_status(call->result)) == GI_TAKE_MORE);
	gi_batch_clear(&batch);
	return status;
}

List *
gi_untaken_labels(const PGresult *result)
{
	char *text = unconstify(char *, last_row_field(result, FIELD_LAYOUT));
	List *labels = NIL;

	while (strspn(text, "0123456789abcdef") == GI_CAPTURE_ID_LENGTH &&
		   text[GI_CAPTURE_ID_LENGTH] == ':')
	{
		GiCaptureLabel *label = palloc(sizeof(GiCaptureLabel));

		label->id = pnstrdup(text, GI_CAPTURE_ID_LENGTH);
		label->relid =
			(Oid) strtoul(text + GI_CAPTURE_ID_LENGTH + 1, &text, 10);
		label->serverid = (Oid) strtoul(text + strspn(text, ":"), &text, 10);
		labels = lappend(labels, label);
		text += strspn(text, " ");
	}
	return labels;
}

PGresult *
gi_log_taken(GiConn *conn, const GiPartition *partition, int64 after)
{
	GiCaptureLabel label = gi_capture_label(partition);
	const char *params[] = {secret_of(&label), psprintf(INT64_FORMAT, after)};

	return gi_query(conn,
					psprintf("SELECT * FROM " GI_CAPTURE_SCHEMA
							 "%s.taken($1::pg_catalog.bytea, $2::bigint)",
							 label.id),
					lengthof(params), params);
}
