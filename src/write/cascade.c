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
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "trust/trust.h"
#include "write/internal.h"

/* A foreign table that this transaction has written to as some role */
typedef struct Target
{
	Oid relid;
	Oid serverid;
	Oid roleid;
	int level; /* the outermost that wrote */
	int heard; /* the level that got the shard's list since the last write, or
				  0 */
} Target;

/* Both in TopTransactionContext */
static List *targets;
static List *changed_roots;

void
gi_cascade_note_write(Oid relid, Oid roleid)
{
	MemoryContext caller;
	Target *target;
	ListCell *cell;

	foreach (cell, targets)
	{
		target = lfirst(cell);
		if (target->relid == relid && target->roleid == roleid)
		{
			target->heard = 0;
			return;
		}
	}
	caller = MemoryContextSwitchTo(TopTransactionContext);
	target = palloc(sizeof(Target));
	*target = (Target){relid, GetForeignServerIdByRelId(relid), roleid,
					   GetCurrentTransactionNestLevel()};
	targets = lappend(targets, target);
	MemoryContextSwitchTo(caller);
}

void
gi_cascade_end_level(int level, bool committed)
{
	ListCell *cell;

	if (level == 1)
		targets = changed_roots = NIL;
	foreach (cell, targets)
	{
		Target *target = lfirst(cell);

		if (committed)
		{
			target->level = Min(target->level, level - 1);
			target->heard = Min(target->heard, level - 1);
		}
		else if (target->level >= level)
		{
			targets = foreach_delete_current(targets, cell);
			pfree(target);
		}
		else if (target->heard >= level)
			target->heard = 0; /* the shard has put the records back */
	}
}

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
		gi_capture_note_write(via, roleid);
	}
	if (!gi_foreign_note(table, partition->relid, via, roleid, false, NULL))
		return;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	changed_roots = list_append_unique_oid(changed_roots, table->relid);
	MemoryContextSwitchTo(caller);
}

void
gi_cascade_follow(Oid via, Oid roleid, const PGresult *result)
{
	Oid serverid = GetForeignServerIdByRelId(via);
	ListCell *cell;

	foreach (cell, targets)
	{
		Target *target = lfirst(cell);

		if (target->heard == 0 && target->serverid == serverid &&
			target->roleid == roleid)
			target->heard = GetCurrentTransactionNestLevel();
	}
	foreach (cell, gi_untaken_labels(result))
		follow_label(lfirst(cell), via, roleid);
}

/*
 * Send a query to the shards of some targets, once for each connection.
 * Leaves those targets in the list, and returns their results.
 */
static List *
ask(List **chosen, const char *sql)
{
	List *conns = NIL;
	List *results = NIL;
	ListCell *cell;

	foreach (cell, *chosen)
	{
		const Target *target = lfirst(cell);
		GiConn *conn =
			get_rel_relkind(target->relid) == RELKIND_FOREIGN_TABLE ?
				gi_borrow(target->relid, target->roleid) :
				NULL;

		if (conn == NULL || list_member_ptr(conns, conn))
			*chosen = foreach_delete_current(*chosen, cell);
		else
			conns = lappend(conns, conn);
	}
	foreach (cell, conns)
		gi_send_recurring(lfirst(cell), sql, 0, NULL);
	foreach (cell, conns)
		results = lappend(results, gi_receive(lfirst(cell)));
	return results;
}

/*
 * Can the write have left records in a capture that is not its own table's?
 * A leftover is forgotten only once the catalog tells, so it comes first.
 */
static bool
may_have_cascaded(const Target *target)
{
	const GiShard *shard;

	if (gi_has_leftover(target->serverid))
		return true;
	shard = gi_shard_of(target->serverid);
	return shard != NULL && shard->only_partition != target->relid;
}

Oid
gi_cascade_next_root(void)
{
	List *chosen = NIL;
	List *results;
	ListCell *cell;
	ListCell *result;
	Oid root;

	foreach (cell, changed_roots == NIL ? targets : NIL)
	{
		Target *target = lfirst(cell);

		if (target->heard != 0)
			continue;
		target->heard = GetCurrentTransactionNestLevel();
		if (may_have_cascaded(target))
			chosen = lappend(chosen, target);
	}
	results = ask(&chosen, gi_untaken_sql);
	forboth (cell, chosen, result, results)
	{
		const Target *target = lfirst(cell);

		gi_cascade_follow(target->relid, target->roleid, lfirst(result));
		gi_clear(lfirst(result));
	}

	if (changed_roots == NIL)
		return InvalidOid;
	root = llast_oid(changed_roots);
	changed_roots = list_delete_last(changed_roots);
	return root;
}

static bool
may_defer(const Target *target)
{
	const GiShard *shard = gi_shard_of(target->serverid);
	GiShardFacts facts;

	if (shard == NULL)
		return gi_has_leftover(target->serverid);
	gi_trust_facts(shard->indexoid, shard->member, &facts);
	return !facts.commits_quietly;
}

void
gi_cascade_run_deferred(void)
{
	List *chosen = NIL;
	List *results;
	ListCell *cell;
	ListCell *result;

	foreach (cell, targets)
		if (may_defer(lfirst(cell)))
			chosen = lappend(chosen, lfirst(cell));
	results = ask(&chosen, gi_deferred_sql);
	forboth (cell, chosen, result, results)
	{
		const Target *target = lfirst(cell);
		PGresult *answer;

		if (PQgetisnull(lfirst(result), 0, 0))
			continue;
		answer = gi_query(gi_borrow(target->relid, target->roleid),
						  psprintf("SET CONSTRAINTS %s IMMEDIATE; %s",
								   PQgetvalue(lfirst(result), 0, 0),
								   gi_untaken_sql),
						  0, NULL);
		gi_cascade_follow(target->relid, target->roleid, answer);
	}
}
