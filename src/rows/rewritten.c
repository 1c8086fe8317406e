/*
 * rewritten.c
 *	  Telling when a local partition has become empty to a snapshot.
 *
 * TRUNCATE and a rewrite by ALTER TABLE leave nothing that an older snapshot
 * could see.  In READ COMMITTED, core gets round that by taking a statement's
 * snapshot after its locks.  But it takes the snapshot to read the entries,
 * and only they tell which partitions to lock.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "rows/rows.h"

/* No new snapshot would help with what this transaction has done itself */
static bool
is_concurrent(TransactionId xid, Snapshot snapshot)
{
	return XidInMVCCSnapshot(xid, snapshot) &&
		   !TransactionIdIsCurrentTransactionId(xid);
}

/* A copy of a relation's row as a snapshot shows it, or NULL */
static Form_pg_class
class_as_of(Oid relid, Snapshot snapshot)
{
	HeapTuple tuple = gi_system_tuple(RelationRelationId, ClassOidIndexId,
									  Anum_pg_class_oid, relid, snapshot);

	return tuple != NULL ? (Form_pg_class) GETSTRUCT(tuple) : NULL;
}

static bool
has_new_member(Oid relid, Snapshot snapshot)
{
	ListCell *cell;

	foreach (cell, gi_partition_members(relid))
		if (is_concurrent(((GiMember *) lfirst(cell))->xmin, snapshot))
			return true;
	return false;
}

/*
 * CLUSTER and VACUUM FULL make a new file too, but keep the rows as they were.
 * The commands that do not keep them write the partition's members anew.
 */
bool
gi_is_rewritten(Oid relid, Snapshot snapshot)
{
	HeapTuple tuple;
	Form_pg_class now;
	Form_pg_class then = NULL;
	bool result;

	if (IsolationUsesXactSnapshot() ||
		snapshot->snapshot_type != SNAPSHOT_MVCC)
		return false;

	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	if (!HeapTupleIsValid(tuple))
		return false;
	now = (Form_pg_class) GETSTRUCT(tuple);
	if (is_concurrent(HeapTupleHeaderGetXmin(tuple->t_data), snapshot))
		then = class_as_of(relid, snapshot);
	result = then != NULL && then->relfilenode != now->relfilenode &&
			 has_new_member(relid, snapshot);
	ReleaseSysCache(tuple);
	return result;
}

void
gi_refuse_if_rewritten(Oid relid, Snapshot snapshot)
{
	if (gi_is_rewritten(relid, snapshot))
		ereport(
			ERROR,
			(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			 errmsg(
				 "could not serialize access due to a concurrent rewrite of partition \"%s\"",
				 get_rel_name(relid)),
			 errdetail(
				 "It has been truncated or altered since the statement began."),
			 errhint("Retry the transaction.")));
}
