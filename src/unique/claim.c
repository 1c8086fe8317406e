/*
 * claim.c
 *	  Making sure that no other row has a unique key.
 *
 * An entry is only evidence.  One that is in the way is checked against its
 * row, and the absence of one counts only for partitions that can be trusted.
 */
#include "postgres.h"

#include <limits.h>

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/guc.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "capture/lease.h"
#include "catalog/decision.h"
#include "catalog/owner.h"
#include "reconcile/reconcile.h"
#include "trust/trust.h"
#include "unique/unique.h"

static int claim_timeout = 10000;

void
gi_unique_init(void)
{
	DefineCustomIntVariable(
		"global_index.claim_timeout",
		"How long a writer that holds locks on shards waits for an entry.",
		"This breaks deadlocks that span servers. 0 waits for ever.",
		&claim_timeout, claim_timeout, 0, INT_MAX, PGC_USERSET, GUC_UNIT_MS,
		NULL, NULL, NULL);
}

/* Without locks on another server, the deadlock detector sees every cycle */
int
gi_claim_timeout(const GiIndex *index)
{
	return index->table->nforeign > 0 || gi_xact.foreign_writes != NIL ?
			   claim_timeout :
			   0;
}

void
gi_refuse_passive(const GiMember *member)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg("cannot check unique global index \"%s\" while it is passive",
				member->index->name),
		 errdetail(
			 "Only one coordinator can write a shard's indexed data, and this one does not own the shard of partition \"%s\".",
			 member->partition->name),
		 gi_decisions_exist() ?
			 errhint(
				 "Prepared transactions can keep a promoted standby from becoming the owner. See the view global_index.prepared_transactions.") :
			 errhint(
				 "A promoted standby becomes the owner by itself within seconds. To take the shards from any other coordinator, call global_index.take_over().")));
}

static void
refuse_duplicate(const GiIndex *index, const GiEntry *entry)
{
	Relation root = gi_root_open(index->table);
	const char *key = gi_describe_key(index, entry);

	ereport(ERROR,
			(errcode(ERRCODE_UNIQUE_VIOLATION),
			 errmsg("duplicate key value violates unique constraint \"%s\"",
					index->name),
			 key ? errdetail("Key %s already exists.", key) : 0,
			 errtableconstraint(root, index->name)));
}

/* Below the top level, DETACH and DROP do not wait for the root's users */
bool
gi_partition_has_left(GiIndex *index, const GiPartition *partition)
{
	if (list_length(index->table->parents) == 1)
		return false;
	LockRelationOid(partition->relid, AccessShareLock);
	return gi_partition_get(gi_latest_definition(index)->table,
							partition->relid) == NULL;
}

/*
 * Does the row behind the other entry have the key?  If not, the entry is one
 * that a direct write or a failed commit left behind, and it is removed.
 */
static bool
stands(GiStore *store, GiIndex *index, const GiConflict *conflict)
{
	const GiMember *member = gi_member_get(index, conflict->theirs->member);
	const GiPartition *partition;

	if (member == NULL)
		return true;

	if (gi_partition_has_left(index, member->partition))
		return false;

	/* A fresh snapshot of a shard would not show our own rows. */
	partition = member->partition;
	if (conflict->own && partition->is_foreign)
		return true;

	/* An AFTER TRUNCATE trigger runs before the old member is retired. */
	if (partition->is_foreign && gi_has_truncated(partition))
		return false;
	gi_test_point("claim_met_entry");
	if (gi_row_has_key(member, gi_member_connect(member), conflict->theirs))
		return true;

	/*
	 * If a statement is still writing the row, it will remove the entry.  Only
	 * this one may go: the row can have its true entry in another index
	 * partition.
	 */
	if (partition->is_foreign)
	{
		gi_doubt_add(member, conflict->theirs);
		gi_store_delete(store, conflict->theirs);
	}
	return false;
}

/*
 * pg_restore may load local partitions after the index, with this setting off,
 * and must not need the shards.  take_over() reports what that lets in.  A
 * coordinator that has had the shard, or a physical copy of one, was not
 * restored.
 */
static bool
is_restoring(const GiMember *member)
{
	Oid roleid = gi_calling_role();

	return !check_function_bodies && member->state == GI_MEMBER_PASSIVE &&
		   !gi_lease_was_held(member->partition) && OidIsValid(roleid) &&
		   gi_owns_relation(member->index->table->relid, roleid);
}

List *
gi_unlisted_conflicts(GiIndex *index, List *claims, TimestampTz since,
					  GiUnflushedTest is_unflushed)
{
	GiKeySet keys = {.whole = palloc(list_length(claims) * sizeof(uint32))};
	List *conflicts = NIL;
	ListCell *cell;

	/* TRUNCATE may have given a partition a new member, with its own doubt. */
	index = gi_latest_definition(index);

	foreach (cell, claims)
	{
		const GiEntry *claim = lfirst(cell);

		gi_hash_key(index, index->nkeys, claim->values, claim->isnull, NULL,
					&keys.whole[keys.nwhole++]);
	}
	gi_key_set_sort(&keys);

	gi_test_point("before_claim_check");
	for (int i = 0; i < index->table->npartitions; i++)
	{
		const GiMember *member = &index->members[i];
		GiDistrust verdict;

		/* The build that is under way ends with a search for duplicates. */
		if (!index->valid && member->state != GI_MEMBER_BUILT)
			continue;

		verdict = gi_trust_check_claim(member, &keys, since, claim_timeout);
		if (verdict == GI_DISTRUST_PASSIVE && !is_restoring(member))
			gi_refuse_passive(member);
		if (verdict == GI_TRUSTED ?
				is_unflushed != NULL &&
					is_unflushed(member->partition->relid) :
				verdict != GI_DISTRUST_PASSIVE)
			conflicts =
				list_concat(conflicts, gi_recheck_keys(member, claims));
	}
	return conflicts;
}

void
gi_claim(GiStore *store, GiIndex *index, List *removals, List *additions)
{
	TimestampTz since = gi_clock();
	ListCell *cell;

	foreach (cell, gi_store_apply(store, removals, additions, true))
	{
		const GiConflict *conflict = lfirst(cell);

		if (stands(store, index, conflict))
			refuse_duplicate(index, conflict->ours);
	}

	foreach (cell, gi_unlisted_conflicts(index, additions, since, NULL))
		refuse_duplicate(index, ((GiConflict *) lfirst(cell))->ours);
}
