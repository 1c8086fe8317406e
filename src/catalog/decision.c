/*
 * decision.c
 *	  The rows about transactions that are prepared on shards.
 *
 * A row is inserted frozen, and flushed before anything is prepared.  So it is
 * there whatever becomes of its transaction, and no crash can have that
 * transaction's ID used again.  A copy of this server that lacks the row knows
 * that it is too old to tell the outcome.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "catalog/decision.h"
#include "catalog/private.h"

enum
{
	DECISION_GID,
	DECISION_SERVER,
	DECISION_ROLE,
	DECISION_XID,
	DECISION_REMOTE_XID,
	DECISION_OWNER,
	DECISION_SYNC_TIMELINE,
	DECISION_HAS_REMOTE_ENTRIES
};

void
gi_decision_add(const GiDecision *decision)
{
	Datum values[] = {
		[DECISION_GID] = CStringGetTextDatum(decision->gid),
		[DECISION_SERVER] = ObjectIdGetDatum(decision->serverid),
		[DECISION_ROLE] = ObjectIdGetDatum(decision->roleid),
		[DECISION_XID] =
			Int64GetDatum(U64FromFullTransactionId(decision->xid)),
		[DECISION_REMOTE_XID] = TransactionIdGetDatum(decision->remote_xid),
		[DECISION_OWNER] = CStringGetTextDatum(decision->owner),
		[DECISION_SYNC_TIMELINE] = Int64GetDatum(decision->sync_timeline),
		[DECISION_HAS_REMOTE_ENTRIES] =
			BoolGetDatum(decision->has_remote_entries),
	};
	bool isnull[lengthof(values)] = {0};
	Relation rel =
		table_open(gi_relation_oid(GI_REL_DECISION), RowExclusiveLock);

	/* The commit has none, and a table with TOAST is not written without. */
	PushActiveSnapshot(GetTransactionSnapshot());
	heap_insert(rel, heap_form_tuple(RelationGetDescr(rel), values, isnull),
				GetCurrentCommandId(true), HEAP_INSERT_FROZEN, NULL);
	PopActiveSnapshot();
	table_close(rel, NoLock);
}

static GiDecision *
decision_of(const GiRows *rows)
{
	GiDecision *decision = palloc(sizeof(GiDecision));
	const Datum *values = rows->values;

	*decision = (GiDecision){
		.gid = TextDatumGetCString(values[DECISION_GID]),
		.serverid = DatumGetObjectId(values[DECISION_SERVER]),
		.roleid = DatumGetObjectId(values[DECISION_ROLE]),
		.xid = FullTransactionIdFromU64(DatumGetInt64(values[DECISION_XID])),
		.remote_xid = DatumGetTransactionId(values[DECISION_REMOTE_XID]),
		.owner = TextDatumGetCString(values[DECISION_OWNER]),
		.sync_timeline =
			(uint32) DatumGetInt64(values[DECISION_SYNC_TIMELINE]),
		.has_remote_entries =
			DatumGetBool(values[DECISION_HAS_REMOTE_ENTRIES]),
	};
	return decision;
}

static List *
read_decisions(int limit)
{
	List *decisions = NIL;
	GiRows rows;

	if (!gi_catalog_has(GI_VERSION_1_1))
		return NIL;
	gi_rows_begin(&rows, GI_REL_DECISION, InvalidOid, AccessShareLock);
	while (list_length(decisions) < limit && gi_rows_next(&rows))
		decisions = lappend(decisions, decision_of(&rows));
	gi_rows_end(&rows);
	return decisions;
}

List *
gi_decisions(void)
{
	return read_decisions(INT_MAX);
}

bool
gi_decisions_exist(void)
{
	return read_decisions(1) != NIL;
}

static int
compare_gids(const ListCell *a, const ListCell *b)
{
	return strcmp(((const GiDecision *) lfirst(a))->gid,
				  ((const GiDecision *) lfirst(b))->gid);
}

static int
compare_cells(const void *a, const void *b)
{
	return compare_gids(a, b);
}

void
gi_decisions_forget(List *decisions)
{
	GiRows rows;

	if (decisions == NIL)
		return;
	list_sort(decisions, compare_gids);
	gi_rows_begin(&rows, GI_REL_DECISION, InvalidOid, RowExclusiveLock);
	while (gi_rows_next(&rows))
	{
		ListCell key = {.ptr_value = decision_of(&rows)};

		if (bsearch(&key, decisions->elements, list_length(decisions),
					sizeof(ListCell), compare_cells) != NULL)
			gi_rows_delete(&rows);
	}
	gi_rows_end(&rows);
}
