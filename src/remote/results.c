/*
 * results.c
 *	  Taking in the results of commands, and raising their errors.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "remote/internal.h"

/* The results that were handed out in this transaction and not yet freed */
static List *results;

static void raise_error(GiConn *conn, const PGresult *result,
						const GiCall *call);

static bool
is_failure(const PGresult *result)
{
	return result != NULL && (PQresultStatus(result) == PGRES_FATAL_ERROR ||
							  PQresultStatus(result) == PGRES_BAD_RESPONSE);
}

/* The server is about to close the connection, or has */
static bool
is_fatal(const GiConn *conn, const PGresult *result)
{
	const char *severity =
		PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);

	return severity ? strcmp(severity, "ERROR") != 0 :
					  PQstatus(conn->pg) != CONNECTION_OK;
}

static bool
has_code(const PGresult *result, const char *code)
{
	const char *its = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	return its != NULL && strcmp(its, code) == 0;
}

/* A step keeps its first failure, or else its last result */
static void
keep(GiConn *conn, GiStep *step, PGresult *result)
{
	if (is_failure(step->result))
	{
		PQclear(result);
		return;
	}
	if (gi_gather(conn, step, result))
		return;
	PQclear(step->result);
	step->result = result;
	if (PQresultStatus(result) == PGRES_COMMAND_OK)
		step->prepares = NULL;

	/* A pooler tells its clients a process ID of its own making */
	if (step->makes_settings && PQntuples(result) == 1 &&
		conn->path != GI_PATH_POOLED)
		conn->path = strtol(PQgetvalue(result, 0, 0), NULL, 10) ==
							 PQbackendPID(conn->pg) ?
						 GI_PATH_DIRECT :
						 GI_PATH_POOLED;
}

/*
 * Even after an error we read to the end, so that the remote transaction can
 * still be rolled back to a savepoint.  This neither waits nor raises errors.
 */
bool
gi_collect(GiConn *conn)
{
	int last = list_length(conn->steps) - 1;

	while (PQtransactionStatus(conn->pg) == PQTRANS_ACTIVE ||
		   (PQpipelineStatus(conn->pg) != PQ_PIPELINE_OFF &&
			PQstatus(conn->pg) == CONNECTION_OK))
	{
		PGresult *result;

		gi_gather_begin(conn);
		if (conn->has_overflowed || PQisBusy(conn->pg))
			return false;
		result = PQgetResult(conn->pg);
		if (PQresultStatus(result) == PGRES_PIPELINE_SYNC)
		{
			PQclear(result);
			(void) PQexitPipelineMode(conn->pg);
			if (conn->channel == GI_CHANNEL_BORROWED)
				(void) PQsetnonblocking(conn->pg, false);
		}
		else if (result == NULL)
		{
			/* A pipeline that was never completed has no end to wait for */
			if (conn->nanswered++ > last + 1)
				break;
		}
		else if (last < 0)
			PQclear(result);
		else
		{
			/* The commit at the end of a pipeline can fail too */
			keep(conn, list_nth(conn->steps, Min(conn->nanswered, last)),
				 result);
		}
	}
	return true;
}

void
gi_steps_forget(GiConn *conn)
{
	ListCell *cell;

	foreach (cell, conn->steps)
	{
		GiStep *step = lfirst(cell);

		/* It was not prepared, or we do not know */
		if (step->prepares != NULL &&
			list_member_ptr(conn->statements, step->prepares))
		{
			conn->statements =
				list_delete_ptr(conn->statements, step->prepares);
			pfree(step->prepares);
		}
		PQclear(step->result);
	}
	list_free_deep(conn->steps);
	conn->steps = NIL;
	conn->nanswered = conn->busy_level = 0;
	conn->has_overflowed = false;
}

/* Take a result out of its step, and see that it is freed some day */
static PGresult *
hand_out(GiStep *step)
{
	PGresult *result = step->result;

	if (result != NULL && IsTransactionOrTransactionBlock())
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		results = lappend(results, result);
		MemoryContextSwitchTo(caller);
	}
	step->result = NULL;
	return result;
}

PGresult *
gi_deliver(GiConn *conn, bool returns_error)
{
	PGresult *result = NULL;
	const GiCall *culprit = NULL;
	bool failed = conn->steps == NIL || PQstatus(conn->pg) != CONNECTION_OK;
	ListCell *cell;

	foreach (cell, conn->steps)
	{
		GiStep *step = lfirst(cell);

		if (!is_failure(step->result))
			continue;
		result = hand_out(step);

		conn->xact.met_altered_table =
			step->checks_table && has_code(result, "0A000");

		/* These steps are for the next call */
		while ((step->prepares != NULL || step->checks_table) &&
			   (cell = lnext(conn->steps, cell)) != NULL)
			step = lfirst(cell);
		culprit = step->call;
		break;
	}
	failed |= result != NULL;

	foreach (cell, failed ? NIL : conn->steps)
	{
		GiStep *step = lfirst(cell);

		if (step->call != NULL && step->call->once &&
			conn->path == GI_PATH_DIRECT)
			gi_note_set(conn, step->call->sql, "");
		else if (step->call != NULL && !step->call->once)
			step->call->result = hand_out(step);
	}
	if (!failed)
		result = hand_out(llast(conn->steps));
	gi_steps_forget(conn);
	gi_xact_observe(conn);
	if (!failed || (returns_error && gi_is_idle(conn)))
		return result;

	PG_TRY();
	{
		raise_error(conn, result, culprit);
	}
	PG_FINALLY();
	{
		gi_clear(result);
	}
	PG_END_TRY();
	pg_unreachable();
}

void
gi_clear(PGresult *result)
{
	if (result == NULL)
		return;

	for (int i = list_length(results) - 1; i >= 0; i--)
	{
		if (list_nth(results, i) == result)
		{
			results = list_delete_nth_cell(results, i);
			break;
		}
	}
	PQclear(result);
}

void
gi_clear_all(void)
{
	while (results != NIL)
		gi_clear(llast(results));
}

void
gi_remote_error(GiConn *conn, const PGresult *result)
{
	raise_error(conn, result, NULL);
}

static int
errcontext_of(const GiConn *conn, const PGresult *result, const GiCall *call)
{
	const char *context = PQresultErrorField(result, PG_DIAG_CONTEXT);

	if (call == NULL || !call->is_users)
		return errcontext("command of a global index on server \"%s\"",
						  conn->server_name);
	if (context != NULL)
		errcontext("%s", context);
	return errcontext("remote SQL command: %s", call->sql);
}

static void
raise_error(GiConn *conn, const PGresult *result, const GiCall *call)
{
	ErrorContextCallback callback = {error_context_stack};
	const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *detail = PQresultErrorField(result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	/* It may come of a change there, such as a type's having moved */
	gi_notes_forget(conn);
	(void) gi_errserver();

	if (message == NULL)
		message = conn->pg ? pchomp(PQerrorMessage(conn->pg)) :
							 _("An earlier error closed the connection.");

	/*
	 * A remote shutdown's own code would tell the client that we are going
	 * away.
	 */
	if (is_fatal(conn, result))
		ereport(ERROR, (errcode(ERRCODE_CONNECTION_FAILURE),
						errmsg("lost the connection to server \"%s\"",
							   conn->server_name),
						errdetail_internal("%s", message)));

	if (code == NULL || strlen(code) != 5)
		ereport(ERROR,
				(errcode(ERRCODE_CONNECTION_EXCEPTION),
				 errmsg("could not run a command on server \"%s\"",
						conn->server_name),
				 errdetail_internal(
					 "%s", message[0] ? message :
										PQresStatus(PQresultStatus(result)))));

	if (call != NULL && (callback.callback = call->explain) != NULL)
		error_context_stack = &callback;
	ereport(
		ERROR,
		(errcode(MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4])),
		 errmsg_internal("%s", message),
		 detail ? errdetail_internal("%s", detail) : 0,
		 hint ? errhint("%s", hint) : 0, errcontext_of(conn, result, call)));
}
