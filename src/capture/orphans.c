/*
 * orphans.c
 *	  Finding shard transactions that have outlived the coordinator's.
 *
 * Such an orphan may have a COMMIT on its way, or be prepared, so nothing can
 * be concluded from the shard until it has ended.
 *
 * Whoever takes records holds an advisory lock on the shard whose key is its
 * transaction ID here, scrambled with the boot ID.  A key from before a
 * restart unscrambles to an ID that is not running, but for a chance of about
 * one in a billion.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "storage/procarray.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "capture/internal.h"
#include "trust/trust.h"

/* Milliseconds between looks at the shard's locks */
#define RETRY_INTERVAL 10

static const char writers_template[] =
#include "capture/writers.sql.inc"
	;

int32
gi_writer_key(TransactionId xid)
{
	return (int32) (xid ^ (uint32) gi_boot_id());
}

char *
gi_writers_query(const GiPartition *partition)
{
	return psprintf(writers_template,
					gi_capture_lock_class(partition->capture_id));
}

TransactionId
gi_writers_xmin(void)
{
	return GetLatestSnapshot()->xmin;
}

/* Unless it is prepared, a writer that has committed here has done so there */
static bool
is_orphan(uint32 key, bool is_prepared, TransactionId xmin)
{
	TransactionId xid = (TransactionId) gi_writer_key(key);

	if (!TransactionIdIsNormal(xid) ||
		xid - xmin >= ReadNextTransactionId() - xmin)
		return true;
	return !TransactionIdIsInProgress(xid) &&
		   (is_prepared || !TransactionIdDidCommit(xid));
}

List *
gi_orphans_among(const char *writers, TransactionId xmin)
{
	List *orphans = NIL;

	while (*writers != '\0')
	{
		char *end;
		uint32 key = (uint32) strtoul(writers, &end, 10);

		if (end == writers)
			elog(ERROR, "unexpected list of writers: \"%s\"", writers);
		if (is_orphan(key, *end == 'p', xmin))
			orphans = lappend_int(orphans, (int32) key);
		writers = end + (*end == 'p');
	}
	return orphans;
}

static List *
find_orphans(GiConn *conn, const char *query)
{
	TransactionId xmin = gi_writers_xmin();
	PGresult *result = gi_query_often(conn, query, 0, NULL);
	List *orphans = gi_orphans_among(PQgetvalue(result, 0, 0), xmin);

	gi_clear(result);
	return orphans;
}

bool
gi_log_has_orphans(GiConn *conn, const GiPartition *partition)
{
	return find_orphans(conn, gi_writers_query(partition)) != NIL;
}

void
gi_log_await_orphans(GiConn *conn, const GiPartition *partition)
{
	const char *query = gi_writers_query(partition);
	TimestampTz start = GetCurrentTimestamp();
	List *orphans = find_orphans(conn, query);

	while (orphans != NIL)
	{
		if (gi_remote_timeout > 0 &&
			TimestampDifferenceExceeds(start, GetCurrentTimestamp(),
									   gi_remote_timeout))
			ereport(
				ERROR,
				(errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				 errmsg(
					 "the outcome of a transaction on server \"%s\" is not known yet",
					 conn->server_name),
				 errdetail(
					 "It wrote to partition \"%s\" and has ended on the coordinator, but not on the shard.",
					 partition->name),
				 errhint(
					 "Retry, or end that session on the shard. If it is prepared, see the view global_index.prepared_transactions.")));
		gi_sleep(RETRY_INTERVAL);
		orphans = list_intersection_int(orphans, find_orphans(conn, query));
	}
}
