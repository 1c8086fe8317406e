/*
 * duplicates.c
 *	  Finding keys that more than one row of a unique index has.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/relcache.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "reconcile/internal.h"

/* So that memory is bounded, further rows with the same key are ignored */
#define MAX_CLASH_ROWS 1000

/* gi_warn_of_duplicates() names this many keys, and counts the rest */
#define MAX_WARNINGS 10

struct GiClashFinder
{
	GiIndex *index;
	bool probe;
	GiClashHandler handler;
	void *arg;

	MemoryContext context; /* holds the groups */
	List *groups;		   /* for each key, a list of entries */
	int nentries;
};

typedef struct Search
{
	GiIndex *index;
	void (*report)(const GiFault *fault, void *arg);
	void *arg;
	bool patient; /* wait out writes in flight, instead of passing over the key
				   */
	List *holders; /* of GiFault: the rows that have the key in question */
	bool settled;
} Search;

/* A search of the rows alone, for an index whose entries say nothing yet */
typedef struct Survey
{
	GiIndex *index;
	GiSpool *keys;
	int64 nduplicates;
} Survey;

GiClashFinder *
gi_clashes_begin(GiIndex *index, bool probe, GiClashHandler handler, void *arg)
{
	GiClashFinder *finder = palloc0(sizeof(GiClashFinder));

	finder->index = index;
	finder->probe = probe;
	finder->handler = handler;
	finder->arg = arg;
	finder->context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index clashes", ALLOCSET_DEFAULT_SIZES);
	return finder;
}

/*
 * Returns whether the entry was added, being of a row that is new to the group
 */
static bool
join_group(const GiIndex *index, List *group, const GiEntry *entry)
{
	ListCell *cell;

	if (list_length(group) >= MAX_CLASH_ROWS)
		return false;
	foreach (cell, group)
		if (gi_compare_rows(index, lfirst(cell), entry) == 0)
			return false;
	return lappend(group, gi_entry_copy(index, entry)) != NIL;
}

static void
probe_entries(GiClashFinder *finder)
{
	GiIndex *index = finder->index;
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	List *ranges = NIL;
	ListCell *cell;
	GiCursor *cursor;
	GiEntry *entry;

	foreach (cell, finder->groups)
	{
		const GiEntry *key = linitial((List *) lfirst(cell));

		ranges = lappend(ranges, gi_key_range(index, key->values, key->isnull,
											  index->nkeys));
	}

	/* The ranges are read in the order of the groups. */
	cursor = gi_cursor_open_quietly(index, ranges, snapshot);
	cell = list_head(finder->groups);
	while ((entry = gi_cursor_next(cursor)) != NULL)
	{
		while (gi_compare_keys(index, linitial((List *) lfirst(cell)),
							   entry) != 0)
			cell = lnext(finder->groups, cell);
		join_group(index, lfirst(cell), entry);
	}
	gi_cursor_close(cursor);
	UnregisterSnapshot(snapshot);
}

static void
flush_groups(GiClashFinder *finder)
{
	MemoryContext caller = MemoryContextSwitchTo(finder->context);
	ListCell *cell;

	if (finder->probe && finder->groups != NIL)
		probe_entries(finder);
	foreach (cell, finder->groups)
		if (list_length(lfirst(cell)) > 1)
			finder->handler(lfirst(cell), finder->arg);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(finder->context);
	finder->groups = NIL;
	finder->nentries = 0;
}

void
gi_clashes_put(const GiEntry *entry, void *arg)
{
	GiClashFinder *finder = arg;
	const GiIndex *index = finder->index;
	List *last = finder->groups != NIL ? llast(finder->groups) : NIL;
	MemoryContext caller;

	CHECK_FOR_INTERRUPTS();
	if (!gi_entry_claims_key(index, entry))
		return;

	caller = MemoryContextSwitchTo(finder->context);
	if (last != NIL && gi_compare_keys(index, linitial(last), entry) == 0)
		finder->nentries += join_group(index, last, entry);
	else
	{
		if (finder->nentries >= GI_BATCH_ROWS)
			flush_groups(finder);
		finder->groups =
			lappend(finder->groups, list_make1(gi_entry_copy(index, entry)));
		finder->nentries++;
	}
	MemoryContextSwitchTo(caller);
}

void
gi_clashes_end(GiClashFinder *finder)
{
	flush_groups(finder);
	MemoryContextDelete(finder->context);
}

/* Waits for the transactions that are changing the holders' entries */
static void
check_settled(void *arg)
{
	Search *search = arg;
	GiStore *store = gi_store_open(search->index, GI_BRIEF_WAIT);
	bool settled = true;
	ListCell *cell;

	foreach (cell, search->holders)
	{
		const GiFault *holder = lfirst(cell);

		if (holder->actual != NULL &&
			!gi_store_unchanged(store, holder->actual))
			settled = false;
	}
	gi_store_close(store);
	search->settled = settled;
}

/* The duplicate that an entry's row would be, or NULL if it lacks the key */
static GiFault *
read_holder(GiIndex *index, GiEntry *entry)
{
	const GiMember *member = gi_member_get(index, entry->member);
	GiStore *store;
	GiLook *look;
	GiFault *holder;

	if (member == NULL || member->state == GI_MEMBER_PASSIVE ||
		(member->partition->is_foreign && RecoveryInProgress()))
		return NULL;

	look = gi_look_begin(member, gi_member_connect(member), list_make1(entry));
	store = gi_store_open(index, GI_BRIEF_WAIT);
	gi_look_at_entries(look, store);
	gi_store_close(store);
	gi_look_at_base(look, GI_LOOK_READ);
	if (look->rows->expected == NULL ||
		gi_compare_keys(index, look->rows->expected, entry) != 0)
		return NULL;

	holder = palloc0(sizeof(GiFault));
	holder->problem = GI_DUPLICATE;
	holder->member = member;
	holder->expected = look->rows->expected;
	holder->actual =
		look->rows->entries != NIL ? linitial(look->rows->entries) : NULL;
	return holder;
}

/*
 * Find the rows that have a key, all at one time.  Returns false if writes in
 * flight leave that open.
 *
 * The rows are read one after the other, and shards commit one after the
 * other, so a key that moves can be seen twice.  But a writer that moves it
 * changes the first row's entry, and a direct write changes the row itself.
 */
static bool
find_holders(Search *search, List *entries)
{
	ErrorData *error;
	ListCell *cell;

	search->holders = NIL;
	foreach (cell, entries)
	{
		GiFault *holder = read_holder(search->index, lfirst(cell));

		if (holder != NULL)
			search->holders = lappend(search->holders, holder);
	}
	if (list_length(search->holders) < 2)
		return true;

	error = gi_attempt(check_settled, search);
	if (error != NULL && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);
	if (error != NULL || !search->settled)
		return false;

	foreach (cell, search->holders)
	{
		const GiFault *holder = lfirst(cell);

		if (!gi_row_has_key(holder->member, gi_member_connect(holder->member),
							holder->expected))
			return false;
	}
	return true;
}

static void
confirm_clash(List *entries, void *arg)
{
	Search *search = arg;
	ListCell *cell;

	while (!find_holders(search, entries))
	{
		if (!search->patient)
			return;
		gi_sleep(GI_RETRY_PAUSE);
	}
	if (list_length(search->holders) > 1)
		foreach (cell, search->holders)
			search->report(lfirst(cell), search->arg);
}

/* Consumes the spool */
static void
find_clashes(GiIndex *index, GiSpool *keys, bool probe, GiClashHandler handler,
			 void *arg)
{
	GiClashFinder *finder = gi_clashes_begin(index, probe, handler, arg);
	GiEntry *entry;

	while ((entry = gi_spool_next(keys, NULL)) != NULL)
		gi_clashes_put(entry, finder);
	gi_clashes_end(finder);
	gi_spool_end(keys);
}

void
gi_find_duplicates(GiIndex *index, GiSpool *keys,
				   void (*report)(const GiFault *fault, void *arg), void *arg)
{
	Search search = {.index = index, .report = report, .arg = arg};

	gi_progress_phase(GI_PHASE_DUPLICATES);
	find_clashes(index, keys, true, confirm_clash, &search);
}

void
gi_refuse_duplicate(const GiIndex *index, const GiEntry *entry)
{
	char *key = gi_describe_key(index, entry);
	Relation table = table_open(index->table->relid, NoLock);

	ereport(ERROR,
			(errcode(ERRCODE_UNIQUE_VIOLATION),
			 errmsg("could not create unique index \"%s\"", index->name),
			 key != NULL ? errdetail("Key %s is duplicated.", key) :
						   errdetail("Duplicate keys exist."),
			 errtableconstraint(table, index->name)));
}

static void
refuse_holder(const GiFault *fault, void *arg)
{
	gi_refuse_duplicate(fault->member->index, fault->expected);
}

void
gi_refuse_duplicates_of(const GiMember *member)
{
	GiIndex *index = member->index;
	Search search = {.index = index, .report = refuse_holder, .patient = true};
	GiSpool *keys =
		gi_spool_begin(index, GI_SPOOL_BY_KEY, maintenance_work_mem);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	GiCursor *cursor = gi_cursor_open_member(member, snapshot);
	GiEntry *entry;

	gi_progress_phase(GI_PHASE_DUPLICATES);
	while ((entry = gi_cursor_next(cursor)) != NULL)
		gi_spool_put(keys, entry, 0);
	gi_cursor_close(cursor);
	UnregisterSnapshot(snapshot);
	find_clashes(index, keys, true, confirm_clash, &search);
}

static void
survey_row(const GiMember *member, GiEntry *entry, TupleTableSlot *row,
		   void *arg)
{
	if (entry != NULL)
		gi_spool_put(((Survey *) arg)->keys, entry, 0);
}

/*
 * The first row that still has the key, from position *next on, or NULL.  A
 * key that moved while the partitions were read was seen twice.
 */
static const GiMember *
next_holder(GiIndex *index, List *entries, int *next)
{
	while (*next < list_length(entries))
	{
		GiEntry *entry = list_nth(entries, (*next)++);
		const GiMember *member = gi_member_get(index, entry->member);

		if (gi_row_has_key(member, gi_member_connect(member), entry))
			return member;
	}
	return NULL;
}

static void
warn_of_clash(List *entries, void *arg)
{
	Survey *survey = arg;
	GiIndex *index = survey->index;
	int next = 0;
	const GiMember *first = next_holder(index, entries, &next);
	const GiMember *second = next_holder(index, entries, &next);
	char *key;

	if (second == NULL || ++survey->nduplicates > MAX_WARNINGS)
		return;
	key = gi_describe_key(index, linitial(entries));
	ereport(
		WARNING,
		(errcode(ERRCODE_UNIQUE_VIOLATION),
		 errmsg("unique global index \"%s\" has a duplicate key", index->name),
		 key != NULL ?
			 errdetail(
				 "Key %s is in a row of partition \"%s\" and in one of partition \"%s\".",
				 key, first->partition->name, second->partition->name) :
			 errdetail(
				 "A row of partition \"%s\" has the same key as one of partition \"%s\".",
				 first->partition->name, second->partition->name),
		 errhint(
			 "global_index.verify() lists the rows once all partitions are ready.")));
}

void
gi_warn_of_duplicates(GiIndex *index)
{
	Survey survey = {.index = index};
	GiRowScan scan = {.index = index, .visit = survey_row, .arg = &survey};
	List *members = NIL;

	for (int i = 0; i < index->table->npartitions; i++)
	{
		GiMember *member = &index->members[i];
		const GiPartition *partition = member->partition;

		if (member->id != 0 &&
			(!partition->is_foreign ||
			 gi_remote_table_exists(gi_connect_owner(partition), partition)))
			members = lappend(members, member);
	}

	survey.keys = gi_spool_begin(index, GI_SPOOL_BY_KEY, maintenance_work_mem);
	gi_scan_base(&scan, members);
	find_clashes(index, survey.keys, false, warn_of_clash, &survey);

	if (survey.nduplicates > MAX_WARNINGS)
		ereport(
			WARNING,
			(errcode(ERRCODE_UNIQUE_VIOLATION),
			 errmsg("unique global index \"%s\" has %lld duplicate keys in all",
					index->name, (long long) survey.nduplicates)));
}
