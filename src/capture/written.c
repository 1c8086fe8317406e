/*
 * written.c
 *	  The foreign tables that this transaction has written to.
 *
 * These are noted whether or not they have an index, since the transaction may
 * yet create one.  A rollback to a savepoint forgets none.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "capture/capture.h"

/* Parallel OID lists, which go away with the transaction's memory */
static List *relids;
static List *roleids;

static void
forget_writes(void *arg)
{
	relids = roleids = NIL;
}

void
gi_capture_note_write(Oid relid, Oid roleid)
{
	static MemoryContextCallback at_end = {.func = forget_writes};
	MemoryContext caller;

	for (int i = 0; i < list_length(roleids); i++)
		if (list_nth_oid(relids, i) == relid &&
			list_nth_oid(roleids, i) == roleid)
			return;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	relids = lappend_oid(relids, relid);
	if (list_length(relids) == 1)
		MemoryContextRegisterResetCallback(TopTransactionContext, &at_end);
	roleids = lappend_oid(roleids, roleid);
	MemoryContextSwitchTo(caller);
}

bool
gi_capture_wrote_any(void)
{
	return relids != NIL;
}

List *
gi_capture_writers(const GiPartition *partition)
{
	List *writers = NIL;

	for (int i = 0; i < list_length(roleids); i++)
		if (list_nth_oid(relids, i) == partition->relid)
			writers = lappend_oid(writers, list_nth_oid(roleids, i));
	return writers;
}

GiConn *
gi_capture_connection(const GiPartition *partition)
{
	List *writers = gi_capture_writers(partition);

	return writers == NIL ? gi_connect_owner(partition) :
							gi_borrow(partition->relid, linitial_oid(writers));
}
