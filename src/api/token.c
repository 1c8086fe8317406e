/*
 * token.c
 *	  token() and wait_for(): reading one's own writes in another session.
 *
 * A token is a reading of the clock, for the shards, and a position in
 * the WAL, for a standby's local partitions.  Each has 16 hexadecimal digits.
 */
#include "postgres.h"

#include <math.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/xlogrecovery.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "api/api.h"
#include "route/route.h"

GI_FUNCTION_INFO(gi_sql_token);
GI_FUNCTION_INFO(gi_sql_wait_for);

#define FIELD_LENGTH 16

/* The end of the last record, which is on its way to the standbys */
static XLogRecPtr
end_of_wal(void)
{
	XLogRecPtr end;

	if (RecoveryInProgress())
		return GetXLogReplayRecPtr(NULL);

	/* The next record would begin behind the header of a new page. */
	end = GetXLogInsertRecPtr();
	if (XLogSegmentOffset(end, wal_segment_size) == SizeOfXLogLongPHD ||
		end % XLOG_BLCKSZ == SizeOfXLogShortPHD)
		end -= end % XLOG_BLCKSZ;
	XLogSetAsyncXactLSN(end);
	return end;
}

Datum
gi_sql_token(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(
		psprintf("%0*llx%0*llx", FIELD_LENGTH, (unsigned long long) gi_clock(),
				 FIELD_LENGTH, (unsigned long long) end_of_wal())));
}

static void
parse_token(const char *token, TimestampTz *time, XLogRecPtr *position)
{
	const char *digits = token + strspn(token, " \t\r\n");
	const char *end = digits + strspn(digits, "0123456789abcdefABCDEF");
	uint64 reading = strtou64(pnstrdup(digits, FIELD_LENGTH), NULL, 16);

	/* One from version 1.0 has no position. */
	if ((end - digits != FIELD_LENGTH &&
		 end - digits != 2 * (ptrdiff_t) FIELD_LENGTH) ||
		end[strspn(end, " \t\r\n")] != '\0' || reading >= END_TIMESTAMP)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("invalid token: \"%s\"", digits),
						errhint("Pass what global_index.token() returned.")));
	*time = (TimestampTz) reading;
	*position = strtou64(digits + FIELD_LENGTH, NULL, 16);
}

static int64
milliseconds_of(Datum interval)
{
	double seconds = DatumGetFloat8(DirectFunctionCall2(
		interval_part, CStringGetTextDatum("epoch"), interval));

	if (seconds < 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("timeout must not be negative")));
	return (int64) Min(ceil(seconds * 1000), PG_INT32_MAX);
}

/* Is the call all that the client's statement does, and nothing else open? */
static bool
snapshots_are_spent(FunctionCallInfo fcinfo)
{
	const Plan *plan;

	if (IsolationUsesXactSnapshot() || ActivePortal == NULL ||
		ActivePortal->name[0] != '\0' ||
		ActivePortal->strategy != PORTAL_ONE_SELECT)
		return false;

	plan = linitial_node(PlannedStmt, ActivePortal->stmts)->planTree;
	InvalidateCatalogSnapshot();
	return IsA(plan, Result) && outerPlan(plan) == NULL &&
		   list_length(plan->targetlist) == 1 &&
		   (Node *) linitial_node(TargetEntry, plan->targetlist)->expr ==
			   fcinfo->flinfo->fn_expr &&
		   ThereAreNoPriorRegisteredSnapshots();
}

Datum
gi_sql_wait_for(PG_FUNCTION_ARGS)
{
	const GiIndex *index = gi_api_open_visible(PG_GETARG_OID(0));
	TimestampTz time;
	XLogRecPtr position;

	parse_token(text_to_cstring(PG_GETARG_TEXT_PP(1)), &time, &position);
	PG_RETURN_BOOL(gi_route_await_replay(index->oid, time, position,
										 snapshots_are_spent(fcinfo),
										 milliseconds_of(PG_GETARG_DATUM(2))));
}
