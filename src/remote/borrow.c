/*
 * borrow.c
 *	  Getting at postgres_fdw's connection.
 *
 * postgres_fdw exports no function for this.  But beginning a foreign scan
 * makes it connect, finish any asynchronous request on the connection, and
 * open its remote transaction and savepoints, and it sends nothing else.  So
 * we begin a scan that never runs, and take the connection from its state.
 */
#include "postgres.h"

#include "access/table.h"
#include "foreign/fdwapi.h"
#include "funcapi.h"
#include "libpq-events.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "remote/internal.h"
#include "remote/snapshots.h"
#include "tricks/wrapper.h"

/* The first fields of postgres_fdw's private PgFdwScanState */
typedef struct ScanStatePrefix
{
	Relation rel;
	TupleDesc tupdesc;
	AttInMetadata *attinmeta;
	char *query;
	List *retrieved_attrs;
	PGconn *conn;
	void *conn_state;
} ScanStatePrefix;

void (*gi_borrow_hook)(void);

static const ScanStatePrefix *
begin_scan(Relation rel, Oid roleid)
{
	RangeTblEntry rte = {.type = T_RangeTblEntry, .rtekind = RTE_RELATION};
	EState estate = {.type = T_EState};
	ForeignScan plan = {.scan.plan.type = T_ForeignScan, .scan.scanrelid = 1};
	ForeignScanState node = {.ss.ps.type = T_ForeignScanState};
	String *query = makeString("");
	List *attrs = list_make1_int(1);
	ScanStatePrefix *state;

	rte.relid = RelationGetRelid(rel);
	estate.es_range_table = list_make1(&rte);
	estate.es_range_table_size = 1;
	estate.es_query_cxt = CurrentMemoryContext;
	plan.fdw_private = list_make3(query, attrs, makeInteger(1));
	gi_set_foreign_scan_user(&plan, &rte, roleid);
	node.ss.ps.plan = (Plan *) &plan;
	node.ss.ps.state = &estate;
	node.ss.ss_currentRelation = rel;

	GetFdwRoutineForRelation(rel, false)->BeginForeignScan(&node, 0);

	/* The fields before the connection must be just what we put in. */
	state = node.fdw_state;
	if (state == NULL || state->rel != rel ||
		state->tupdesc != RelationGetDescr(rel) ||
		state->query != strVal(query) || state->retrieved_attrs != attrs ||
		state->conn == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("cannot share the connection of foreign table \"%s\"",
					RelationGetRelationName(rel)),
			 errdetail(
				 "Its foreign-data wrapper is not a version of postgres_fdw that global_index knows.")));
	return state;
}

/*
 * An address may be used again, so only libpq can tell when a connection ends.
 * It also shows us postgres_fdw's results: when that begins a transaction, and
 * when, after some errors, it discards all prepared statements, ours too.
 */
static int
on_event(PGEventId event, void *info, void *arg)
{
	GiConn *conn = arg;

	if (event == PGEVT_RESULTCREATE)
	{
		const char *tag = PQcmdStatus(((PGEventResultCreate *) info)->result);

		conn->nresults++;
		if (strcmp(tag, "SAVEPOINT") != 0)
			conn->is_unused = strcmp(tag, "START TRANSACTION") == 0;
		conn->xact.awaits_start &= !conn->is_unused;
		if (strcmp(tag, "DEALLOCATE ALL") == 0)
			gi_statements_forget(conn);
	}
	else if (event == PGEVT_CONNDESTROY)
	{
		conn->xact.is_lost |=
			conn->xact.use == GI_USE_WRITE && gi_fdw_depth(conn) > 0;
		gi_conn_forget(conn);
	}
	return true;
}

static void
adopt(GiConn *conn, PGconn *pg)
{
	/* postgres_fdw has one connection for each user mapping, as we do */
	Assert(conn->pg == NULL);
	strlcpy(conn->server_name, GetForeignServer(conn->serverid)->servername,
			NAMEDATALEN);
	if (!PQregisterEventProc(pg, on_event, GI_EXTENSION, conn))
		ereport(ERROR,
				(errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory")));
	conn->pg = pg;
	conn->is_unused = false;
}

/* The wrapper may have any name; what counts is the code behind it */
bool
gi_uses_postgres_fdw(const ForeignServer *server)
{
	return gi_is_fdw_handler(GetForeignDataWrapper(server->fdwid)->fdwhandler);
}

GiConn *
gi_borrow(Oid relid, Oid roleid)
{
	Relation rel = table_open(relid, AccessShareLock);
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index borrow", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	GiConn *conn = gi_connection(GetForeignServerIdByRelId(relid), roleid,
								 GI_CHANNEL_BORROWED);
	const ScanStatePrefix *scan = begin_scan(rel, roleid);

	if (conn->pg != scan->conn)
		adopt(conn, scan->conn);
	if (conn->fdw_entry == NULL)
		gi_late_start_adopt(conn, scan->conn_state);
	conn->xact.begins_late = false;
	conn->xact.via = relid;
	gi_xact_note(conn, GI_USE_READ);
	gi_snapshots_note_server(conn->serverid);

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	table_close(rel, NoLock);

	if (conn->xact.is_outdated)
	{
		conn->xact.is_outdated = false;
		if (gi_may_restart(conn))
			gi_restart(conn);
		else
			gi_xact_note(conn, GI_USE_WRITE);
	}
	if (gi_borrow_hook != NULL)
		gi_borrow_hook();
	return conn;
}
