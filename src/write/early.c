/*
 * early.c
 *	  Takes that travel with a write, and wait here for the flush.
 *
 * Their records are stamped as applied, so none may be dropped unless the
 * shard has rolled it back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "write/internal.h"

typedef struct Early
{
	Oid root;
	Oid relid;
	Oid roleid;
	const GiConn *conn;
	uint64 nresults; /* that the connection had received by then */
	PGresult *result;
	int level;	 /* of the write */
	int applied; /* the level that has used the result, or 0 */
} Early;

bool
gi_try_with_take(GiBatch *batch, bool restartable, Oid relid, Oid roleid)
{
	GiConn *conn = ((GiCall *) linitial(batch->calls))->conn;
	GiTable *table = gi_table_of(relid);
	const GiPartition *partition =
		table != NULL ? gi_partition_get(table, relid) : NULL;
	const GiCall *call;
	MemoryContext caller;
	Early *early;
	bool succeeded;

	if (partition == NULL || !gi_capture_is_taken(table) ||
		gi_capture_is_passive(partition) || !gi_log_is_known(partition))
		return gi_batch_try(batch, restartable);

	call = gi_foreign_add_take(batch, conn, partition);
	succeeded = gi_batch_try(batch, restartable);
	batch->calls = list_delete_last(batch->calls);
	if (!succeeded)
		return false;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	early = palloc(sizeof(Early));
	*early = (Early){.root = table->relid,
					 .relid = relid,
					 .roleid = roleid,
					 .conn = conn,
					 .nresults = conn->nresults,
					 .result = call->result,
					 .level = GetCurrentTransactionNestLevel()};
	gi_xact.early_takes = lappend(gi_xact.early_takes, early);
	MemoryContextSwitchTo(caller);
	return true;
}

/* Any later command on the connection may have made further records */
PGresult *
gi_early_next(Oid relid, Oid roleid, bool *is_current)
{
	ListCell *cell;

	foreach (cell, gi_xact.early_takes)
	{
		Early *early = lfirst(cell);

		if (early->relid != relid || early->applied != 0)
			continue;
		early->applied = GetCurrentTransactionNestLevel();
		*is_current = early->roleid == roleid &&
					  early->nresults == early->conn->nresults;
		return early->result;
	}
	return NULL;
}

static void
forget(ListCell *cell)
{
	gi_clear(((Early *) lfirst(cell))->result);
	pfree(lfirst(cell));
}

void
gi_early_forget(Oid root, bool final)
{
	ListCell *cell;

	foreach (cell, gi_xact.early_takes)
	{
		const Early *early = lfirst(cell);

		if (early->root != root || (early->applied == 0 && !final))
			continue;
		if (early->applied == 0 && gi_table_of(early->relid) != NULL)
			elog(ERROR, "records of relation %u were taken but not applied",
				 early->relid);
		if (early->level >= GetCurrentTransactionNestLevel())
		{
			forget(cell);
			gi_xact.early_takes =
				foreach_delete_current(gi_xact.early_takes, cell);
		}
	}
}

/* An inner level may have applied the result, and its rollback undoes that */
void
gi_early_end_level(int level, bool committed)
{
	ListCell *cell;

	foreach (cell, gi_xact.early_takes)
	{
		Early *early = lfirst(cell);

		if (early->level >= level && !committed)
		{
			forget(cell);
			gi_xact.early_takes =
				foreach_delete_current(gi_xact.early_takes, cell);
			continue;
		}
		early->level = Min(early->level, level - 1);
		if (early->applied >= level)
			early->applied = committed ? level - 1 : 0;
	}
}
