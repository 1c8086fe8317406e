/*
 * prepared_xacts.c
 *	  The view of the transactions that wait, prepared, on shards.
 *
 * It asks the shards, since a copy of the coordinator may lack their decisions.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "api/api.h"
#include "capture/outcome.h"
#include "remote/remote.h"

GI_FUNCTION_INFO(gi_sql_list_prepared);

static const char prepared_sql[] =
	"SELECT gid, now() - prepared FROM pg_prepared_xacts "
	"WHERE database = current_database() AND starts_with(gid, $1) ORDER BY prepared";

static const char *const outcome_names[] = {
	[GI_OUTCOME_RUNNING] = "running",
	[GI_OUTCOME_COMMIT] = "commit",
	[GI_OUTCOME_ROLLBACK] = "rollback",
	[GI_OUTCOME_UNKNOWN] = "unknown",
};

/* A server to ask, and what it has answered */
typedef struct Inquiry
{
	Oid serverid;
	Oid roleid;
	PGresult *result;
} Inquiry;

static List *
add_inquiry(List *inquiries, Oid serverid, Oid roleid)
{
	Inquiry *inquiry;
	ListCell *cell;

	foreach (cell, inquiries)
		if (gi_same_database(((Inquiry *) lfirst(cell))->serverid, serverid))
			return inquiries;
	inquiry = palloc(sizeof(Inquiry));
	*inquiry = (Inquiry){serverid, roleid};
	return lappend(inquiries, inquiry);
}

static List *
list_inquiries(List *decisions)
{
	List *inquiries = NIL;
	ListCell *cell;

	foreach (cell, gi_api_visible_indexes())
	{
		const GiTable *table = ((GiIndex *) lfirst(cell))->table;

		for (int i = 0; i < table->npartitions; i++)
			if (table->partitions[i].is_foreign &&
				gi_api_may_monitor(table->relid))
				inquiries = add_inquiry(
					inquiries, table->partitions[i].serverid, table->owner);
	}
	foreach (cell, decisions)
	{
		const GiDecision *decision = lfirst(cell);

		if (has_privs_of_role(GetUserId(), ROLE_PG_MONITOR) ||
			has_privs_of_role(GetUserId(), decision->roleid))
			inquiries =
				add_inquiry(inquiries, decision->serverid, decision->roleid);
	}
	return inquiries;
}

static void
ask(void *arg)
{
	Inquiry *inquiry = arg;
	const char *prefix = gi_gid_prefix();

	inquiry->result = gi_query(
		gi_connect(inquiry->serverid, inquiry->roleid, GI_CHANNEL_SHARD),
		prepared_sql, 1, &prefix);
}

static GiOutcome
outcome_of_gid(List *decisions, const char *gid)
{
	ListCell *cell;

	foreach (cell, decisions)
		if (strcmp(((GiDecision *) lfirst(cell))->gid, gid) == 0)
			return gi_outcome_of(lfirst(cell), false);
	return GI_OUTCOME_UNKNOWN;
}

static void
put_row(ReturnSetInfo *result, const char *server, const char *gid,
		const char *age, GiOutcome outcome)
{
	Datum values[] = {CStringGetTextDatum(server), CStringGetTextDatum(gid),
					  age ? OidInputFunctionCall(F_INTERVAL_IN,
												 unconstify(char *, age),
												 INTERVALOID, -1) :
							(Datum) 0,
					  CStringGetTextDatum(outcome_names[outcome])};
	bool isnull[] = {false, false, age == NULL, false};

	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

/* A server that does not answer may have any of those that are decided here */
static void
put_rows(ReturnSetInfo *result, const Inquiry *inquiry, List *earlier,
		 List *decisions)
{
	const ForeignServer *server =
		GetForeignServerExtended(inquiry->serverid, FSV_MISSING_OK);
	ListCell *cell;

	for (int row = 0; row < PQntuples(inquiry->result); row++)
	{
		const char *gid = PQgetvalue(inquiry->result, row, 0);

		put_row(result, server->servername, gid,
				PQgetvalue(inquiry->result, row, 1),
				outcome_of_gid(list_concat_copy(decisions, earlier), gid));
	}
	foreach (cell, server != NULL && inquiry->result == NULL ? decisions : NIL)
	{
		const GiDecision *decision = lfirst(cell);

		if (gi_same_database(decision->serverid, inquiry->serverid))
			put_row(result, server->servername, decision->gid, NULL,
					gi_outcome_of(decision, false));
	}
}

/* A decision is recorded before anything is prepared, so they are read last */
Datum
gi_sql_list_prepared(PG_FUNCTION_ARGS)
{
	List *earlier = gi_decisions();
	List *inquiries = list_inquiries(earlier);
	List *decisions;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, inquiries)
		(void) gi_attempt(ask, lfirst(cell));
	decisions = gi_decisions();
	foreach (cell, inquiries)
		put_rows((ReturnSetInfo *) fcinfo->resultinfo, lfirst(cell), earlier,
				 decisions);
	return (Datum) 0;
}
