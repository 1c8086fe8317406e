/*
 * poll.c
 *	  The worker's exchanges with a shard.
 *
 * poll.sql and glance.sql are the other side.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/json.h"

#include "capture/internal.h"
#include "capture/outcome.h"
#include "trust/trust.h"

static const char glance_template[] =
#include "capture/glance.sql.inc"
	;

/* A scan of a catalog for each capture would be planned while that is small */
static const char glance_settings[] =
	"SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), "
	"set_config('plan_cache_mode', 'force_generic_plan', true)";

void
gi_poll_send(GiPollConn *poll, void *asker, const GiPartition *partition,
			 GiPollRequest *request)
{
	const char *params[] = {
		gi_lease_claim(partition, request->rests),
		gi_wanted_numbers(partition->table),
		gi_guarded_numbers(partition),
		request->acknowledged,
		request->receipt,
		psprintf(INT64_FORMAT, request->batches),
		psprintf(INT64_FORMAT, request->after),
		request->find_orphans ? "t" : "f",
		gi_readers_of(partition->serverid),
		request->bookmark,
	};

	if (request->find_orphans)
		request->xmin = gi_writers_xmin();
	gi_pollconn_send(
		poll, asker, NULL,
		psprintf(
			"SELECT * FROM " GI_CAPTURE_SCHEMA
			"%s.poll($1::jsonb, $2::int[], $3::int[], $4::jsonb, $5::text, "
			"$6::bigint, $7::bigint, $8::boolean, $9::jsonb, $10::jsonb)",
			partition->capture_id),
		lengthof(params), params);
}

static int64
get_int64(const PGresult *result, int row, int field)
{
	return pg_strtoint64(PQgetvalue(result, row, field));
}

uint64
gi_poll_question(const GiPartition *partition)
{
	const char *parts[] = {gi_wanted_numbers(partition->table),
						   gi_guarded_numbers(partition),
						   gi_readers_of(partition->serverid)};
	uint64 hash = 0;

	for (int i = 0; i < lengthof(parts); i++)
		hash = hash_bytes_extended((const unsigned char *) parts[i],
								   (int) strlen(parts[i]), hash);
	return hash;
}

void
gi_poll_glance(GiPollConn *poll, void *asker, List *items)
{
	StringInfoData json;
	ListCell *cell;

	Assert(items != NIL);
	initStringInfo(&json);
	foreach (cell, items)
	{
		const GiGlanceItem *item = lfirst(cell);

		appendStringInfo(&json,
						 "%c{\"home\": \"" GI_CAPTURE_SCHEMA
						 "%s\", \"bookmark\": %s, \"base\": ",
						 json.len == 0 ? '[' : ',',
						 item->partition->capture_id, item->bookmark);
		escape_json(&json, item->partition->remote_table);
		if (item->known != NULL)
			appendStringInfo(&json, ", \"known\": " INT64_FORMAT,
							 item->known->digest);
		if (item->known != NULL && item->known->quiet)
			appendStringInfo(&json, ", \"moment\": " INT64_FORMAT,
							 item->known->moment);
		appendStringInfoChar(&json, '}');
	}
	appendStringInfoChar(&json, ']');
	gi_pollconn_send(poll, asker, glance_settings,
					 psprintf(glance_template, gi_deferred_sql), 1,
					 (const char *[]){json.data});
}

GiGlanceVerdict
gi_glance_verdict(const PGresult *result, int item)
{
	if (item >= PQntuples(result) || PQnfields(result) != 3)
		elog(ERROR, "unexpected reply to a glance");
	return (GiGlanceVerdict){.digest = get_int64(result, item, 0),
							 .quiet = PQgetvalue(result, item, 1)[0] == 't',
							 .moment = get_int64(result, item, 2)};
}

void
gi_poll_reply(const PGresult *result, const GiPollRequest *request,
			  GiPollReply *reply)
{
	int last = PQntuples(result) - 1;

	if (last < 0 || PQnfields(result) <= FIELD_FORMER_RUN)
		elog(ERROR, "unexpected reply to a poll");

	*reply = (GiPollReply){.nrecords = last};
	reply->standing = (GiStanding) PQgetvalue(result, last, FIELD_STANDING)[0];
	if (PQgetisnull(result, last, FIELD_SIGNATURE))
		return;

	reply->signature = PQgetvalue(result, last, FIELD_SIGNATURE);
	reply->receipt = PQgetvalue(result, last, FIELD_RECEIPT);
	reply->bookmark = PQgetvalue(result, last, FIELD_BOOKMARK);
	reply->grants = PQgetvalue(result, last, FIELD_GRANTS);
	reply->defers = PQgetvalue(result, last, FIELD_DEFERS)[0] == 't';
	reply->as_wanted = PQgetvalue(result, last, FIELD_AS_WANTED)[0] == 't';
	reply->no_orphans =
		request->find_orphans &&
		gi_orphans_among(PQgetvalue(result, last, FIELD_WRITERS),
						 request->xmin) == NIL;
	reply->batches = get_int64(result, last, FIELD_BATCHES);
	reply->last_version = get_int64(result, last, FIELD_LAST_VERSION);
	if (!PQgetisnull(result, last, FIELD_FORMER_RUN))
		reply->former_run = get_int64(result, last, FIELD_FORMER_RUN);
}

static GiStamp
look_up_stamp(int64 xid)
{
	GiOutcome outcome = gi_xid_outcome(FullTransactionIdFromU64(xid));

	if (outcome == GI_OUTCOME_COMMIT)
		return GI_STAMP_COMMITTED;
	return outcome == GI_OUTCOME_RUNNING ? GI_STAMP_RUNNING : GI_STAMP_FAILED;
}

GiStamp *
gi_poll_stamps(const PGresult *result)
{
	int nrecords = PQntuples(result) - 1;
	GiStamp *stamps = palloc(nrecords * sizeof(GiStamp));
	GiStamp last_stamp = GI_STAMP_FAILED;
	int64 last_xid = 0;

	for (int i = 0; i < nrecords; i++)
	{
		if (PQgetisnull(result, i, FIELD_RUN))
			stamps[i] = GI_STAMP_NONE;
		else if (get_int64(result, i, FIELD_RUN) != gi_boot_id())
			stamps[i] = GI_STAMP_FAILED;
		else
		{
			int64 xid = get_int64(result, i, FIELD_XID);

			if (xid != last_xid)
				last_stamp = look_up_stamp(xid);
			last_xid = xid;
			stamps[i] = last_stamp;
		}
	}
	return stamps;
}

int64
gi_poll_version(const PGresult *result, int row)
{
	return get_int64(result, row, FIELD_VERSION);
}

bool
gi_poll_applied_to(const PGresult *result, int row, const GiMember *member)
{
	char *position = PQgetvalue(result, row, FIELD_MEMBERS);

	/* Each number in the array follows a brace or a comma. */
	while (*position != '\0')
		if (strtol(position + 1, &position, 10) == member->id)
			return true;
	return false;
}

bool
gi_poll_through_fdw(const PGresult *result, int row)
{
	return PQgetvalue(result, row, FIELD_THROUGH_FDW)[0] == 't';
}
