/*
 * leftover.c
 *	  Remembering the servers that may hold objects which no index uses.
 *
 * Objects on other servers are committed before the transaction that needs
 * them, so the note of them has to outlive that transaction's failure.  It is
 * therefore inserted frozen, which makes it visible whatever happens.  A
 * frozen row still names the transaction that wrote it, and until that one
 * has ended it is too early to tell what is left over.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/private.h"

enum
{
	LEFTOVER_SERVER,
	LEFTOVER_ROLE
};

/* The transactions whose rows gi_leftovers() last saw, as an OID list */
static List *listed_writers;

static TransactionId
writer_of(const GiRows *rows)
{
	return HeapTupleHeaderGetRawXmin(rows->tuple->t_data);
}

static GiLeftover
leftover_of(const GiRows *rows)
{
	return (GiLeftover){DatumGetObjectId(rows->values[LEFTOVER_SERVER]),
						DatumGetObjectId(rows->values[LEFTOVER_ROLE])};
}

static bool
is_for(const GiLeftover *leftover, Oid serverid, Oid roleid)
{
	return leftover->serverid == serverid && leftover->roleid == roleid;
}

static bool
is_reachable(const GiLeftover *leftover)
{
	return SearchSysCacheExists1(FOREIGNSERVEROID,
								 ObjectIdGetDatum(leftover->serverid)) &&
		   SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(leftover->roleid));
}

void
gi_leftover_add(Oid serverid, Oid roleid)
{
	bool noted = false;
	GiRows rows;

	gi_rows_begin(&rows, GI_REL_LEFTOVER, serverid, RowExclusiveLock);
	while (!noted && gi_rows_next(&rows))
		noted = leftover_of(&rows).roleid == roleid &&
				writer_of(&rows) == GetCurrentTransactionId();

	if (!noted)
	{
		Datum values[] = {ObjectIdGetDatum(serverid),
						  ObjectIdGetDatum(roleid)};
		bool isnull[] = {false, false};

		heap_insert(
			rows.rel,
			heap_form_tuple(RelationGetDescr(rows.rel), values, isnull),
			GetCurrentCommandId(true), HEAP_INSERT_FROZEN, NULL);
		XLogFlush(XactLastRecEnd);
	}
	gi_rows_end(&rows);
}

static List *
add_once(List *leftovers, const GiLeftover *leftover)
{
	GiLeftover *copy;
	ListCell *cell;

	foreach (cell, leftovers)
		if (is_for(lfirst(cell), leftover->serverid, leftover->roleid))
			return leftovers;

	copy = palloc(sizeof(GiLeftover));
	*copy = *leftover;
	return lappend(leftovers, copy);
}

List *
gi_leftovers(void)
{
	List *result = NIL;
	List *writers = NIL;
	MemoryContext caller;
	GiRows rows;

	if (!gi_catalog_exists())
		return NIL;

	gi_rows_begin(&rows, GI_REL_LEFTOVER, InvalidOid, AccessShareLock);
	while (gi_rows_next(&rows))
	{
		GiLeftover leftover = leftover_of(&rows);

		if (!TransactionIdIsCurrentTransactionId(writer_of(&rows)) &&
			TransactionIdIsInProgress(writer_of(&rows)))
			continue;
		writers = list_append_unique_oid(writers, writer_of(&rows));
		if (is_reachable(&leftover))
			result = add_once(result, &leftover);
	}
	gi_rows_end(&rows);

	caller = MemoryContextSwitchTo(TopMemoryContext);
	writers = list_copy(writers);
	MemoryContextSwitchTo(caller);
	list_free(listed_writers);
	listed_writers = writers;
	return result;
}

bool
gi_has_leftover(Oid serverid)
{
	bool found = false;
	GiRows rows;

	if (!gi_catalog_exists())
		return false;
	gi_rows_begin(&rows, GI_REL_LEFTOVER, InvalidOid, AccessShareLock);
	while (!found && gi_rows_next(&rows))
		found = gi_same_database(leftover_of(&rows).serverid, serverid);
	gi_rows_end(&rows);
	return found;
}

/* Also takes the chance to forget the servers and roles that were dropped */
void
gi_leftover_forget(Oid serverid, Oid roleid)
{
	GiRows rows;

	gi_rows_begin(&rows, GI_REL_LEFTOVER, InvalidOid, RowExclusiveLock);
	while (gi_rows_next(&rows))
	{
		GiLeftover leftover = leftover_of(&rows);

		if (list_member_oid(listed_writers, writer_of(&rows)) &&
			(is_for(&leftover, serverid, roleid) || !is_reachable(&leftover)))
			gi_rows_delete(&rows);
	}
	gi_rows_end(&rows);
}

void
gi_leftovers_lock(LOCKMODE lockmode)
{
	LockRelationOid(gi_relation_oid(GI_REL_LEFTOVER), lockmode);
}
