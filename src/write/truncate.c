/*
 * truncate.c
 *	  Giving a truncated partition new, empty members.
 */
#include "postgres.h"

#include "trust/trust.h"
#include "write/internal.h"

/* The capture's signature once this transaction commits, or NULL */
static char *
new_signature(const GiPartition *partition, Oid roleid)
{
	GiConn *conn = gi_borrow(partition->relid, roleid);
	GiCaptureLabel label = gi_capture_label(partition);

	/* The shard commits first, and the worker must not take that for damage. */
	gi_capture_pin(partition->relid);
	if (!gi_log_is_known(partition) && !gi_log_exists(conn, partition))
		return NULL;
	return gi_take_discard(conn, &label) != GI_TAKE_FENCED ?
			   gi_log_signature(conn, partition) :
			   NULL;
}

static void
renew_member(const GiMember *member, const char *signature, TimestampTz as_of)
{
	bool is_foreign = member->partition->is_foreign;
	bool built = !is_foreign || (signature != NULL &&
								 member->signature != NULL && !member->moved);
	int32 id;

	/* If only the shard commits, the old member stays, and is all wrong. */
	gi_doubt_add(member, NULL);

	id = gi_member_replace(
		member, built ? GI_MEMBER_BUILT : GI_MEMBER_BUILDING,
		member->epoch + member->moved, built ? signature : NULL);
	if (is_foreign && built)
		gi_trust_vouch(
			gi_member_get(gi_index_get(member->index->oid, false), id), as_of);
}

void
gi_write_truncated(GiPartition *partition, Oid roleid)
{
	TimestampTz as_of = gi_clock();
	const char *signature = NULL;
	ListCell *cell;

	if (gi_statement_writes_table(partition->table->relid))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_IN_USE),
			 errmsg(
				 "cannot truncate partition \"%s\" while a statement is writing its table",
				 partition->name),
			 errdetail("The table has a global index."),
			 errhint("Truncate it in a statement of its own.")));
	gi_flush(partition->table->relid);

	if (partition->is_foreign)
	{
		if (gi_capture_is_passive(partition))
			return;
		signature = new_signature(partition, roleid);
	}
	foreach (cell, partition->table->indexes)
		renew_member(&((GiIndex *) lfirst(cell))->members[partition->position],
					 signature, as_of);
}
