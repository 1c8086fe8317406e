/*
 * build.c
 *	  Filling new members in one transaction, while writers are locked out.
 */
#include "postgres.h"

#include "access/xact.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "capture/capture.h"
#include "reconcile/internal.h"
#include "trust/trust.h"
#include "wake/wake.h"

typedef enum Role
{
	ROLE_NONE,	   /* its entries say which keys it has */
	ROLE_NEW,	   /* being filled */
	ROLE_RECHECKED /* not trusted, so its rows must say which keys it has */
} Role;

/* When to look for two rows with one key */
typedef enum KeyCheck
{
	CHECK_NEVER,
	CHECK_BEFORE_LOADING, /* there are other members to compare with */
	CHECK_WHILE_LOADING,
	CHECK_AFTER_LOADING /* making the B-trees will sort the keys anyway */
} KeyCheck;

typedef struct Share
{
	Role role;
	bool check_row_key;
	bool has_entries;
	bool written; /* by this transaction, before the build */
	int64 version;
	char *signature;
} Share;

typedef struct Build
{
	GiIndex *index;
	bool joining;
	Share *shares; /* by partition position */
	GiSpool *entries;
	GiSpool *row_keys;
	int64 nentries;
} Build;

static Share *
share_of(const Build *build, const GiMember *member)
{
	return &build->shares[member->partition->position];
}

void
gi_member_passivate(const GiMember *member, int64 epoch)
{
	const GiPartition *partition = member->partition;

	ereport(
		WARNING,
		(errmsg("global index \"%s\" is passive for partition \"%s\"",
				member->index->name, partition->name),
		 errdetail("Another coordinator owns table %s on server \"%s\".",
				   partition->remote_table,
				   GetForeignServer(partition->serverid)->servername),
		 errhint(
			 "To make this coordinator the owner, call global_index.take_over().")));
	gi_member_update(member, GI_MEMBER_PASSIVE, epoch, NULL);
}

/* Make a shard record its changes.  Returns whether to fill its member. */
static bool
install_capture(const GiMember *member, Share *share, bool missing_ok)
{
	const GiPartition *partition = member->partition;
	GiConn *conn = gi_connect_partition(partition);
	PGresult *result;

	switch (gi_capture_install(conn, partition, GI_INSTALL_EXTEND,
							   &share->signature))
	{
		case GI_INSTALLED:
			break;
		case GI_INSTALL_NO_TABLE:
			if (!missing_ok)
				gi_remote_table_missing(partition);
			return false;
		case GI_INSTALL_NOT_OURS:
			gi_member_passivate(member, member->epoch);
			return false;
	}

	result = gi_query(
		conn, psprintf("SELECT %s", gi_capture_next_version(partition)), 0,
		NULL);
	share->version = pg_strtoint64(PQgetvalue(result, 0, 0));
	gi_clear(result);
	share->check_row_key = !gi_row_key_is_proven(member, conn);
	share->written = gi_writers_of(partition) != NIL;
	return true;
}

/* Returns the members that are to be filled */
static List *
choose_filled(Build *build, List *members)
{
	List *filled = NIL;
	ListCell *cell;

	foreach (cell, members)
	{
		GiMember *member = lfirst(cell);
		Share *share = share_of(build, member);

		if (!member->partition->is_foreign)
			share->check_row_key = !gi_row_key_is_proven(member, NULL);
		else if (!install_capture(member, share, build->joining))
			continue;
		share->role = ROLE_NEW;
		filled = lappend(filled, member);
	}
	return filled;
}

static void
collect_row(const GiMember *member, GiEntry *entry, TupleTableSlot *row,
			void *arg)
{
	Build *build = arg;
	Share *share = share_of(build, member);

	/* Rows outside the predicate count too: they may enter it later. */
	if (share->check_row_key)
		gi_spool_put(build->row_keys,
					 gi_derive_row_key(build->index, member->id, row), 0);
	if (entry == NULL)
		return;
	entry->version = share->version;
	gi_spool_put(build->entries, entry, share->role);
	build->nentries++;
	share->has_entries = true;
}

static void
collect(Build *build, List *members)
{
	GiRowScan scan = {
		.index = build->index, .visit = collect_row, .arg = build};

	if (members != NIL)
		gi_scan_base(&scan, members);
}

/* The other members, if their entries cannot show that a key is free */
static List *
choose_rechecked(Build *build)
{
	List *rechecked = NIL;

	for (int i = 0; i < build->index->table->npartitions; i++)
	{
		GiMember *member = &build->index->members[i];
		const GiPartition *partition = member->partition;

		if (build->shares[i].role == ROLE_NEW || member->id == 0)
			continue;

		/* A dump is being restored, which must not depend on the shards. */
		if (member->state == GI_MEMBER_PASSIVE && !build->index->valid)
			continue;
		if (member->state == GI_MEMBER_BUILT &&
			(!partition->is_foreign || gi_trust_has_all_keys(member)))
			continue;
		if (partition->is_foreign &&
			!gi_remote_table_exists(gi_connect_partition(partition),
									partition))
			continue;
		if (partition->is_foreign && member->signature != NULL)
			gi_log_await_orphans(gi_connect_owner(partition), partition);
		build->shares[i].role = ROLE_RECHECKED;
		rechecked = lappend(rechecked, member);
	}
	return rechecked;
}

static void
check_row_keys(Build *build)
{
	GiIndex *index = build->index;
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "global_index row key", ALLOCSET_DEFAULT_SIZES);
	GiEntry *previous = NULL;
	GiEntry *row;
	int32 tag;

	while ((row = gi_spool_next(build->row_keys, &tag)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);

		if (previous != NULL && gi_compare_rows(index, previous, row) == 0)
			gi_row_key_repeated(gi_member_get(index, row->member), row);
		MemoryContextReset(scratch);
		previous = gi_entry_copy(index, row);
		MemoryContextSwitchTo(caller);
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextDelete(scratch);
	gi_spool_end(build->row_keys);
}

/* Another connection would not see what this transaction has written */
bool
gi_entry_has_row(const GiMember *member, GiEntry *entry)
{
	return gi_writers_of(member->partition) != NIL ||
		   gi_row_has_key(member, gi_member_connect(member), entry);
}

/* Does an entry, stored or not, stand for a row? */
static bool
is_backed(const Build *build, const GiMember *member, GiEntry *entry)
{
	if (!ItemPointerIsValid(&entry->tid))
		return true;
	return share_of(build, member)->role != ROLE_RECHECKED &&
		   gi_entry_has_row(member, entry);
}

/* A duplicate among the old members alone is not this build's concern */
static void
judge_clash(List *entries, void *arg)
{
	const Build *build = arg;
	GiEntry *ours = NULL;
	int nrows = 0;
	ListCell *cell;

	foreach (cell, entries)
	{
		GiEntry *entry = lfirst(cell);
		const GiMember *member = gi_member_get(build->index, entry->member);

		if (member == NULL)
			continue;
		if (share_of(build, member)->role == ROLE_NEW)
			ours = entry;
		if (is_backed(build, member, entry))
			nrows++;
		if (ours != NULL && nrows > 1)
			gi_refuse_duplicate(build->index, ours);
	}
}

/*
 * Check the new keys against each other and against the stored ones.  A spool
 * can be read only once, so this puts another in its place.
 */
static void
check_keys(Build *build)
{
	GiClashFinder *finder =
		gi_clashes_begin(build->index, true, judge_clash, build);
	GiSpool *checked = gi_spool_begin(build->index, GI_SPOOL_AS_PUT,
									  Max(maintenance_work_mem / 4, 64));
	GiEntry *entry;
	int32 role;

	while ((entry = gi_spool_next(build->entries, &role)) != NULL)
	{
		gi_clashes_put(entry, finder);
		if (role == ROLE_NEW)
			gi_spool_put(checked, entry, role);
	}
	gi_clashes_end(finder);
	gi_spool_end(build->entries);
	build->entries = checked;
}

static void
load(Build *build, KeyCheck check)
{
	GiIndex *index = build->index;
	GiClashFinder *finder = gi_clashes_begin(index, false, judge_clash, build);
	GiStore *store = gi_store_open(index, 0);
	GiEntry *duplicate;

	if (check == CHECK_WHILE_LOADING)
		gi_spool_observe(build->entries, gi_clashes_put, finder);
	gi_store_load(store, build->entries);
	gi_clashes_end(finder);
	if (check == CHECK_AFTER_LOADING &&
		(duplicate = gi_store_find_duplicate(store)) != NULL)
		gi_refuse_duplicate(index, duplicate);
	gi_store_close(store);
	gi_spool_end(build->entries);
}

static void
publish(const Build *build, List *members, TimestampTz as_of)
{
	GiIndex *index;
	ListCell *cell;

	/*
	 * The log lacks what this transaction wrote before it had a capture, and
	 * the signature was read with postgres_fdw's snapshot, which may be old.
	 * Such a member is left for the janitor to compare once more.
	 */
	foreach (cell, members)
	{
		const GiMember *member = lfirst(cell);
		const Share *share = share_of(build, member);

		gi_member_update(member,
						 share->written ? GI_MEMBER_BUILDING : GI_MEMBER_BUILT,
						 member->epoch, share->signature);
		if (build->joining && share->has_entries)
			gi_store_note_load(member);
	}

	index = gi_index_get(build->index->oid, false);
	foreach (cell, members)
	{
		const GiMember *member =
			gi_member_get(index, ((GiMember *) lfirst(cell))->id);

		if (member->partition->is_foreign && member->state == GI_MEMBER_BUILT)
			gi_trust_vouch(member, as_of);
	}
}

static KeyCheck
choose_key_check(const GiIndex *index, List *members)
{
	if (!index->unique)
		return CHECK_NEVER;
	if (list_length(members) < index->table->npartitions)
		return CHECK_BEFORE_LOADING;
	return gi_store_is_fresh(index) ? CHECK_AFTER_LOADING :
									  CHECK_WHILE_LOADING;
}

static void
fill(Build *build, List *members)
{
	GiIndex *index = build->index;
	KeyCheck check = choose_key_check(index, members);
	int memory = Max(maintenance_work_mem / 4, 64);
	TimestampTz as_of = gi_clock();

	/* Sorting also puts the entries of a key that is not unique on few pages. */
	build->entries = gi_spool_begin(
		index,
		check == CHECK_AFTER_LOADING ? GI_SPOOL_AS_PUT : GI_SPOOL_BY_KEY,
		3 * memory);
	build->row_keys = gi_spool_begin(index, GI_SPOOL_BY_ROW, memory);

	gi_test_point("build_scan");
	collect(build, members);

	if (check == CHECK_BEFORE_LOADING && build->nentries > 0)
		collect(build, choose_rechecked(build));

	gi_progress_phase(GI_PHASE_SORT);
	gi_test_point("build_sort");
	check_row_keys(build);
	if (check == CHECK_BEFORE_LOADING)
		check_keys(build);

	gi_progress_phase(GI_PHASE_LOAD);
	gi_test_point("build_load");
	load(build, check);
	publish(build, members, as_of);
}

void
gi_build(GiIndex *index, List *members, bool joining)
{
	Build build = {.index = index,
				   .joining = joining,
				   .shares =
					   palloc0(index->table->npartitions * sizeof(Share))};
	bool reporting =
		gi_progress_begin(index, PROGRESS_CREATEIDX_COMMAND_CREATE);
	GiSavedRole saved;
	List *filled;

	gi_worker_wake_at_end();
	gi_progress_phase(GI_PHASE_INSTALL);
	CommandCounterIncrement();
	gi_become_owner(index->table, &saved);
	filled = choose_filled(&build, members);
	if (filled != NIL)
		fill(&build, filled);
	gi_resign(&saved);
	if (reporting)
		pgstat_progress_end_command();
}

void
gi_remote_table_missing(const GiPartition *partition)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_UNDEFINED_TABLE),
		 errmsg("table %s of partition \"%s\" does not exist on server \"%s\"",
				partition->remote_table, partition->name,
				GetForeignServer(partition->serverid)->servername),
		 errhint(
			 "Create the table on the shard, or correct the foreign table's options.")));
}
