/*
 * missed.c
 *	  Refusing to write or lock as if a committed row did not exist.
 *
 * Once a transaction has written on a shard, its snapshot there stays, even in
 * READ COMMITTED.  "Insert, or else update" would then meet a duplicate,
 * update no row, and commit.  A key that is newer than that snapshot is in
 * doubt, so only then is there anything to look for.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "catalog/owner.h"
#include "exec/missed.h"
#include "reconcile/reconcile.h"
#include "rows/rows.h"
#include "write/write.h"

/* A row that the role may not see, or that we have changed, is not missed */
static bool
may_be_missed(const GiRoute *route, int position, Oid roleid)
{
	const GiIndex *index = route->index;
	const GiMember *member = &index->members[position];

	return route->distrust[position] == GI_DISTRUST_DOUBT &&
		   gi_connection(member->partition->serverid, roleid,
						 GI_CHANNEL_BORROWED)
				   ->xact.use == GI_USE_WRITE &&
		   !gi_write_is_pending(member, route->snapshot) &&
		   !gi_has_truncated(member->partition) &&
		   gi_route_may_be_shown(index->table) &&
		   !bms_is_member(position,
						  gi_route_denied(index, roleid, index->attnums));
}

static List *
entries_of(const GiMember *member, const GiSearch *search, Snapshot snapshot)
{
	GiWalk *walk = gi_walk_begin(search, false, snapshot, 0);
	List *entries = NIL;
	GiEntry *entry;

	if (walk == NULL)
		return NIL;
	while ((entry = gi_walk_next(walk)) != NULL)
		if (entry->member == member->id)
			entries = lappend(entries, gi_entry_copy(member->index, entry));
	gi_walk_end(walk);
	return entries;
}

static void
check_entries(const GiMember *member, List *entries, Oid roleid)
{
	const GiPartition *partition = member->partition;
	GiConn *conn = gi_borrow(partition->relid, roleid);
	GiSavedRole saved;
	ListCell *cell;

	gi_become_owner(partition->table, &saved);
	foreach (cell, gi_rows_without_key(member, conn, entries))
		if (gi_row_has_key(member, gi_member_connect(member), lfirst(cell)))
			ereport(
				ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg("could not serialize access due to concurrent update"),
				 errdetail(
					 "A row of partition \"%s\" got its key after this transaction had written on that shard.",
					 partition->name),
				 errhint("Retry the transaction.")));
	gi_resign(&saved);
}

void
gi_refuse_missed_rows(const GiRoute *route, const GiSearch *search, Oid roleid)
{
	const GiIndex *index = route->index;

	if (route->ndistrusted == 0 || IsolationUsesXactSnapshot() ||
		!index->unique || route->keys.everything || route->keys.nleading > 0 ||
		search->nslices > 0)
		return;

	for (int i = 0; i < index->table->npartitions; i++)
	{
		const GiMember *member = &index->members[i];
		List *entries;

		if (may_be_missed(route, i, roleid) &&
			(entries = entries_of(member, search, route->snapshot)) != NIL)
			check_entries(member, entries, roleid);
	}
}
