/*
 * launcher.c
 *	  Starting a worker for each database that may need one.
 *
 * Only a process that is connected to a database can tell whether it has a
 * global index.  So at first every database gets a worker, and most leave.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "worker/internal.h"

/* Milliseconds between attempts while a database waits for its worker */
#define RETRY_INTERVAL 250

/* Seconds until the postmaster replaces a launcher that was stopped */
#define RESTART_TIME 1

typedef struct Candidate
{
	Oid dbid;
	bool connectable;
} Candidate;

void
gi_worker_init(void)
{
	BackgroundWorker launcher;

	/* An upgrade's servers run with the old cluster's settings. */
	if (IsBinaryUpgrade)
		return;
	gi_describe_process(&launcher, "launcher", "gi_launcher_main", InvalidOid);
	launcher.bgw_restart_time = RESTART_TIME;
	RegisterBackgroundWorker(&launcher);
}

/* The databases that accept connections; templates only if asked for */
static List *
list_databases(bool with_templates)
{
	Relation catalog = table_open(DatabaseRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(catalog, 0, NULL);
	List *dbids = NIL;
	HeapTuple tuple;

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);

		if (database->datallowconn && !database_is_invalid_form(database) &&
			(with_templates || !database->datistemplate))
			dbids = lappend_oid(dbids, database->oid);
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	return dbids;
}

static void
survey(void *arg)
{
	*(List **) arg = list_databases(false);
}

static void
check_candidate(void *arg)
{
	Candidate *candidate = arg;

	candidate->connectable =
		list_member_oid(list_databases(true), candidate->dbid);
}

static void
transact_or_exit(void (*function)(void *), void *arg)
{
	ErrorData *error = gi_transact(function, arg);

	if (error != NULL)
		ReThrowError(error);
}

static GiLaunch
launch_worker(Oid dbid)
{
	Candidate candidate = {dbid};
	BackgroundWorker worker;

	transact_or_exit(check_candidate, &candidate);
	if (!candidate.connectable)
		return GI_LAUNCH_NO_DATABASE;
	gi_describe_process(&worker, "worker", "gi_worker_main", dbid);
	return RegisterDynamicBackgroundWorker(&worker, NULL) ? GI_LAUNCHED :
															GI_LAUNCH_NO_SLOT;
}

void
gi_launcher_main(Datum arg)
{
	MemoryContext scratch = AllocSetContextCreate(
		TopMemoryContext, "global_index launcher", ALLOCSET_DEFAULT_SIZES);
	List *unseated = NIL;

	gi_process_begin(InvalidOid);
	gi_seats_watch();
	MemoryContextSwitchTo(TopMemoryContext);
	transact_or_exit(survey, &unseated);

	MemoryContextSwitchTo(scratch);
	for (;;)
	{
		while (unseated != NIL && gi_seat_add(llast_oid(unseated)))
			unseated = list_delete_last(unseated);
		gi_process_idle(gi_seats_fill(launch_worker) || unseated != NIL ?
							RETRY_INTERVAL :
							-1);
		MemoryContextReset(scratch);
	}
}
