/*
 * written.c
 *	  The foreign tables that this transaction has written through postgres_fdw.
 *
 * These are noted whether or not they have an index, since the transaction may
 * yet create one, and a shard's triggers can change one that has.
 */
#include "postgres.h"

#include "access/xact.h"
#include "foreign/fdwapi.h"
#include "utils/memutils.h"

#include "remote/internal.h"

GiWrite *
gi_note_write(Oid relid, Oid roleid)
{
	GiWrite *write = NULL;
	ListCell *cell;

	foreach (cell, gi_xact.foreign_writes)
		if (((GiWrite *) lfirst(cell))->relid == relid &&
			((GiWrite *) lfirst(cell))->roleid == roleid)
			write = lfirst(cell);

	/* The role may have got another user mapping since. */
	if (write != NULL &&
		write->conn !=
			gi_connection(write->conn->serverid, roleid, GI_CHANNEL_BORROWED))
		write = NULL;
	if (write == NULL)
	{
		ForeignServer *server =
			GetForeignServer(GetForeignServerIdByRelId(relid));
		MemoryContext caller;
		GiConn *conn;

		if (!gi_uses_postgres_fdw(server))
			return NULL;

		conn = gi_connection(server->serverid, roleid, GI_CHANNEL_BORROWED);
		caller = MemoryContextSwitchTo(TopTransactionContext);

		write = palloc(sizeof(GiWrite));
		*write = (GiWrite){conn, relid, roleid};
		gi_xact.foreign_writes = lappend(gi_xact.foreign_writes, write);
		MemoryContextSwitchTo(caller);
	}
	if (write->level == 0)
		write->level = GetCurrentTransactionNestLevel();
	write->heard = 0;
	gi_xact_note(write->conn, GI_USE_WRITE);

	/* The commit needs the session, and by then the table may be dropped. */
	if (write->conn->pg == NULL)
		(void) gi_borrow(relid, roleid);
	return write;
}

void
gi_writes_end(int level, bool committed)
{
	ListCell *cell;

	foreach (cell, gi_xact.foreign_writes)
	{
		GiWrite *write = lfirst(cell);

		if (write->level >= level)
			write->level = committed ? level - 1 : 0;
		if (write->heard >= level)
			write->heard = committed ? level - 1 : 0;
	}
}

List *
gi_writers_of(const GiPartition *partition)
{
	List *writers = NIL;
	ListCell *cell;

	foreach (cell, gi_xact.foreign_writes)
		if (((GiWrite *) lfirst(cell))->relid == partition->relid)
			writers = lappend_oid(writers, ((GiWrite *) lfirst(cell))->roleid);
	return writers;
}

GiConn *
gi_connect_partition(const GiPartition *partition)
{
	List *writers = gi_writers_of(partition);

	return writers == NIL ? gi_connect_owner(partition) :
							gi_borrow(partition->relid, linitial_oid(writers));
}
