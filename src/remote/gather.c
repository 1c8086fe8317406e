/*
 * gather.c
 *	  Receiving a result that must not outgrow some size.
 *
 * libpq would take in all of it before showing any.  So it is asked for the
 * rows one by one, and they are put together again here.  Like gi_collect(),
 * this raises no error: gi_advance() does, and the connection is then closed.
 */
#include "postgres.h"

#include "remote/internal.h"

void
gi_gather_begin(GiConn *conn)
{
	GiStep *step;

	if (conn->nanswered >= list_length(conn->steps))
		return;
	step = list_nth(conn->steps, conn->nanswered);
	if (step->most_bytes > 0 && !step->is_gathering)
		step->is_gathering = PQsetSingleRowMode(conn->pg);
}

static bool
append_row(PGresult *rows, const PGresult *row)
{
	int n = PQntuples(rows);

	for (int i = 0; i < PQnfields(row); i++)
		if (!PQsetvalue(rows, n, i,
						PQgetisnull(row, 0, i) ? NULL : PQgetvalue(row, 0, i),
						PQgetlength(row, 0, i)))
			return false;
	return true;
}

bool
gi_gather(GiConn *conn, GiStep *step, PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);

	if (!step->is_gathering || step->result == NULL ||
		(status != PGRES_SINGLE_TUPLE && status != PGRES_TUPLES_OK))
		return false;

	/* The last result has no row. */
	if (status == PGRES_SINGLE_TUPLE)
		conn->has_overflowed =
			!append_row(step->result, result) ||
			PQresultMemorySize(step->result) > step->most_bytes;
	PQclear(result);
	return true;
}
