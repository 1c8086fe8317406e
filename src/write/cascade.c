/*
 * cascade.c
 *	  Finding what a shard has changed beyond the table that was written.
 *
 * A shard's foreign keys, triggers and views can change an indexed table when
 * any foreign table is written.  The shard lists the captures in which our
 * transaction has records.  Each take returns that list, and after a statement
 * that needed no take, we ask for it.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "foreign/fdwapi.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "catalog/preparation.h"
#include "trust/trust.h"
#include "write/internal.h"

/* Have a capture's records taken, over the connection of the table "via" */
static void
follow_label(const GiCaptureLabel *label, Oid via, Oid roleid)
{
	Oid serverid = GetForeignServerIdByRelId(via);
	const GiPartition *partition;
	GiTable *table;
	MemoryContext caller;

	/* The secret must go to no other database than its capture's. */
	if (label->relid < FirstNormalObjectId ||
		!gi_same_database(label->serverid, serverid))
		return;

	/* As for any writer, this waits for an index that is being made. */
	LockRelationOid(label->relid, RowExclusiveLock);
	table = gi_table_of(label->relid);

	/* Its records are the worker's, but an ATTACH must know that they exist. */
	if (table == NULL && OidIsValid(gi_prepared_for(label->relid)) &&
		get_rel_relkind(label->relid) == RELKIND_FOREIGN_TABLE &&
		label->serverid == serverid)
		gi_note_write(label->relid, roleid)->heard =
			GetCurrentTransactionNestLevel();
	partition = table ? gi_partition_get(table, label->relid) : NULL;

	/* A capture outlives its last index for a moment, and still guards. */
	if (partition == NULL || partition->serverid != label->serverid ||
		strcmp(partition->capture_id, label->id) != 0)
	{
		gi_take_discard(gi_borrow(via, roleid), label);
		return;
	}

	if (label->serverid == serverid)
	{
		via = partition->relid;
		gi_note_write(via, roleid)->heard = GetCurrentTransactionNestLevel();
	}
	if (!gi_foreign_note(table, partition->relid, via, roleid, false, NULL))
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	gi_xact.cascaded_roots =
		list_append_unique_oid(gi_xact.cascaded_roots, table->relid);
	MemoryContextSwitchTo(caller);
}

void
gi_cascade_follow(Oid via, Oid roleid, const PGresult *result)
{
	Oid serverid = GetForeignServerIdByRelId(via);
	ListCell *cell;

	foreach (cell, gi_xact.foreign_writes)
	{
		GiWrite *write = lfirst(cell);

		if (write->heard == 0 && write->conn->serverid == serverid &&
			write->roleid == roleid)
			write->heard = GetCurrentTransactionNestLevel();
	}
	foreach (cell, gi_untaken_labels(result))
		follow_label(lfirst(cell), via, roleid);
}

/* The commit needs no savepoints, and by then the user mapping may be gone */
static GiConn *
connection_of(const GiWrite *write)
{
	return gi_xact.phase != GI_COMMIT_NOT_BEGUN && write->conn->pg != NULL ?
			   write->conn :
			   gi_borrow(write->relid, write->roleid);
}

/*
 * Send a query to the shards of some writes, once for each connection.  Leaves
 * those writes in the list, and returns their calls.
 */
static List *
ask(List **chosen, const char *sql)
{
	GiBatch batch = {0};
	List *conns = NIL;
	ListCell *cell;

	foreach (cell, *chosen)
	{
		const GiWrite *write = lfirst(cell);

		if (list_member_ptr(conns, write->conn) ||
			get_rel_relkind(write->relid) != RELKIND_FOREIGN_TABLE)
			*chosen = foreach_delete_current(*chosen, cell);
		else
		{
			conns = lappend(conns, write->conn);
			gi_batch_add(&batch, connection_of(write), sql, 0, NULL, true);
		}
	}
	gi_batch_run(&batch);
	return batch.calls;
}

/*
 * Can the write have left records in a capture that is not its own table's?
 * A leftover is forgotten only once the catalog tells, so it comes first.
 */
static bool
may_have_cascaded(const GiWrite *write)
{
	const GiShard *shard;

	if (gi_has_leftover(write->conn->serverid))
		return true;
	shard = gi_shard_of(write->conn->serverid);
	return shard != NULL && shard->only_partition != write->relid;
}

Oid
gi_cascade_next_root(void)
{
	List *chosen = NIL;
	List *calls;
	ListCell *cell;
	ListCell *call;
	Oid root;

	foreach (cell,
			 gi_xact.cascaded_roots == NIL ? gi_xact.foreign_writes : NIL)
	{
		GiWrite *write = lfirst(cell);

		if (write->level == 0 || write->heard != 0)
			continue;
		write->heard = GetCurrentTransactionNestLevel();
		if (may_have_cascaded(write))
			chosen = lappend(chosen, write);
	}
	calls = ask(&chosen, gi_untaken_sql);
	forboth (cell, chosen, call, calls)
	{
		const GiWrite *write = lfirst(cell);
		PGresult *result = ((GiCall *) lfirst(call))->result;

		gi_cascade_follow(write->relid, write->roleid, result);
		gi_clear(result);
	}

	if (gi_xact.cascaded_roots == NIL)
		return InvalidOid;
	root = llast_oid(gi_xact.cascaded_roots);
	gi_xact.cascaded_roots = list_delete_last(gi_xact.cascaded_roots);
	return root;
}

static bool
may_defer(const GiWrite *write)
{
	const GiShard *shard = gi_shard_of(write->conn->serverid);
	GiShardFacts facts;

	if (shard == NULL)
		return gi_has_leftover(write->conn->serverid);
	gi_trust_facts(shard->indexoid, shard->member, &facts);
	return !facts.commits_quietly;
}

/*
 * Made immediate together, the triggers run in the order of their events.  But
 * those that they set off then run at once, which one of them may not stand.
 * So after a failure each gets a turn of its own.
 */
static const char run_deferred_sql[] =
	"DECLARE names CONSTANT text := %s; name text[]; "
	"BEGIN EXECUTE 'SET CONSTRAINTS ' || names || ' IMMEDIATE'; "
	"EXCEPTION WHEN OTHERS THEN "
	"FOR name IN SELECT regexp_matches(names, '(?:\"[^\"]*\"|[^\", ])+', 'g') LOOP "
	"EXECUTE format('SET CONSTRAINTS %%1$s IMMEDIATE; SET CONSTRAINTS %%1$s DEFERRED', name[1]); "
	"END LOOP; END";

void
gi_cascade_run_deferred(void)
{
	List *chosen = NIL;
	List *calls;
	ListCell *cell;
	ListCell *call;

	foreach (cell, gi_xact.foreign_writes)
		if (((GiWrite *) lfirst(cell))->level > 0 && may_defer(lfirst(cell)))
			chosen = lappend(chosen, lfirst(cell));
	calls = ask(&chosen, gi_deferred_sql);
	forboth (cell, chosen, call, calls)
	{
		const GiWrite *write = lfirst(cell);
		PGresult *result = ((GiCall *) lfirst(call))->result;
		PGresult *answer;
		char *block;

		if (PQgetisnull(result, 0, 0))
			continue;
		block = psprintf(run_deferred_sql,
						 quote_literal_cstr(PQgetvalue(result, 0, 0)));
		answer = gi_query(
			connection_of(write),
			psprintf("DO %s; %s", quote_literal_cstr(block), gi_untaken_sql),
			0, NULL);
		gi_cascade_follow(write->relid, write->roleid, answer);
	}
}
