/*
 * apply.c
 *	  Applying one page of a log's records.
 *
 * A record only names a row.  Its entries are made from the row as it is now,
 * so neither the order of records nor a replay can do harm.
 */
#include "postgres.h"

#include "catalog/owner.h"
#include "reconcile/reconcile.h"
#include "worker/internal.h"

/* Rows are seldom locked for long, so the worker tries them this often */
#define NUM_ATTEMPTS 3

/* The work on one member */
typedef struct Work
{
	GiPage *page;
	const GiMember *member;
	GiLogReader *reader;
	List *rows;	   /* to repair */
	List *records; /* parallel: the record that named each */
	List *blocked; /* rows that cannot be repaired now */
	bool *needed;  /* for each record: it is not applied yet */
	int nneeded;
	bool lost;
} Work;

static bool
was_taken_for(const GiPage *page, int i, const GiMember *member)
{
	return (page->stamps[i] == GI_STAMP_COMMITTED ||
			page->stamps[i] == GI_STAMP_RUNNING) &&
		   gi_poll_applied_to(page->result, i, member);
}

/* A TRUNCATE needs nothing here, since it changes the signature */
static void
find_needed(Work *work)
{
	const GiPage *page = work->page;
	const GiIndex *index = work->member->index;

	for (int i = 0; i < page->reply->nrecords; i++)
	{
		const GiRecord *record =
			gi_log_read(work->reader, page->result, i, false);

		if (record->kind != GI_RECORD_ROW)
			continue;
		if (index->async)
			work->needed[i] = true;
		else if (page->stamps[i] != GI_STAMP_RUNNING)
			work->needed[i] = !was_taken_for(page, i, work->member) ||
							  !bms_is_subset(index->attnums, record->attnums);
		work->nneeded += work->needed[i];
	}
}

/* A shard that was restored in place may show no other sign of it */
static bool
misses_records(const Work *work, int outstanding)
{
	const GiPage *page = work->page;

	if (page->follower->request.after != 0 ||
		page->last_version < page->reply->last_version)
		return false;
	for (int i = 0; i < page->reply->nrecords && outstanding > 0; i++)
		outstanding -= was_taken_for(page, i, work->member);
	return outstanding > 0;
}

static void
add_row(Work *work, int i, TupleTableSlot *image)
{
	const GiIndex *index = work->member->index;
	GiEntry *row;

	if (image == NULL)
		return;

	row = gi_entry_copy(index,
						gi_derive_row_key(index, work->member->id, image));
	if (!work->needed[i])
		work->blocked = lappend(work->blocked, row);
	else
	{
		work->rows = lappend(work->rows, row);
		work->records = lappend_int(work->records, i);
	}
}

/* A row whose writer is still running here has entries that we cannot see */
static void
read_rows(void *arg)
{
	Work *work = arg;
	const Bitmapset *row_key = gi_row_key_attnums(work->member->index);

	for (int i = 0; i < work->page->reply->nrecords; i++)
	{
		const GiRecord *record;

		if (!work->needed[i] && work->page->stamps[i] != GI_STAMP_RUNNING)
			continue;
		record = gi_log_read(work->reader, work->page->result, i, true);
		if (record->kind == GI_RECORD_ROW &&
			!bms_is_subset(row_key, record->attnums))
		{
			work->lost = true;
			return;
		}
		add_row(work, i, record->before);
		add_row(work, i, record->after);
	}
}

/* Returns the rows that are not blocked, and keeps the others' records */
static List *
unblocked_rows(Work *work)
{
	GiIndex *index = work->member->index;
	List *blocked = work->blocked;
	List *rows = NIL;
	ListCell *row;
	ListCell *record;

	if (blocked == NIL)
		return work->rows;

	qsort_arg(blocked->elements, list_length(blocked), sizeof(ListCell),
			  gi_compare_row_cells, index);
	forboth (row, work->rows, record, work->records)
	{
		if (bsearch_arg(row, blocked->elements, list_length(blocked),
						sizeof(ListCell), gi_compare_row_cells, index) == NULL)
			rows = lappend(rows, lfirst(row));
		else
			work->page->keep[lfirst_int(record)] = true;
	}
	return rows;
}

static void
repair(void *arg)
{
	Work *work = arg;
	List *rows = unblocked_rows(work);

	for (int i = 0; i < NUM_ATTEMPTS && rows != NIL; i++)
		rows = gi_repair_rows(work->member, &work->page->follower->poll->conn,
							  rows);
	work->blocked = list_concat(work->blocked, rows);
	work->nneeded =
		list_length(work->rows) - list_length(unblocked_rows(work));
}

static void
report_failure(const Work *work, ErrorData *error)
{
	const GiMember *member = work->member;

	if (!gi_is_idle(&work->page->follower->poll->conn))
		ReThrowError(error);

	/* Unless an index server is down, waiting will not bring the entry. */
	if (ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_CONNECTION_EXCEPTION)
		gi_trust_withdraw(member);
	if (gi_show_error(member, error))
		gi_log_error(
			error,
			psprintf("apply changes of partition \"%s\" to index \"%s\"",
					 member->partition->name, member->index->name));
	work->page->failed = true;
}

/* Returns whether the records that were not kept have been applied */
static bool
apply_needed(Work *work)
{
	ErrorData *error;

	/* Only the first page is sure to show every earlier record of a row. */
	if (!work->member->index->async &&
		work->page->follower->request.after != 0)
		return false;

	if (gi_attempt(read_rows, work) != NULL)
		work->lost = true;
	if (work->lost)
		return true;

	gi_test_point("worker_before_apply");
	gi_trust_note_apply(work->member);
	error = gi_attempt(repair, work);
	if (error != NULL)
		report_failure(work, error);
	return error == NULL;
}

static void
apply_to_member(GiPage *page, const GiMember *member, int outstanding)
{
	GiFollower *follower = page->follower;
	int nrecords = page->reply->nrecords;
	Work work = {.page = page, .member = member};
	bool locked = nrecords == 0 || gi_member_try_lock(member);
	int64 beyond = 0;

	if (nrecords > 0)
	{
		work.reader = gi_log_reader_create(member->index->table,
										   gi_row_key_attnums(member->index));
		work.needed = palloc0(nrecords * sizeof(bool));
		find_needed(&work);
	}
	work.lost =
		member->state == GI_MEMBER_BUILT && misses_records(&work, outstanding);
	page->may_delete &= locked;

	if (work.nneeded > 0 && !work.lost)
	{
		/* Versions have gaps, so this is an estimate. */
		beyond = Max(page->reply->last_version - page->last_version, 0);
		gi_trust_set_backlog(member, work.nneeded + beyond);
		if (!locked || !apply_needed(&work))
			for (int i = 0; i < nrecords; i++)
				page->keep[i] |= work.needed[i];
	}

	gi_trust_set_backlog(member, work.nneeded + beyond);
	if (work.lost)
		page->lost = lappend(page->lost, (GiMember *) member);
	else if (work.nneeded > 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(follower->context);

		follower->pass.held_back =
			list_append_unique_int(follower->pass.held_back, member->id);
		MemoryContextSwitchTo(caller);
	}
}

void
gi_page_apply(GiPage *page)
{
	int nrecords = page->reply->nrecords;
	GiSavedRole saved;
	ListCell *member;
	ListCell *outstanding;

	page->stamps = gi_poll_stamps(page->result);
	page->keep = palloc(nrecords * sizeof(bool));
	for (int i = 0; i < nrecords; i++)
		page->keep[i] = page->stamps[i] == GI_STAMP_RUNNING;
	page->last_version =
		nrecords > 0 ? gi_poll_version(page->result, nrecords - 1) : 0;
	page->may_delete = nrecords > 0;

	gi_become_owner(page->partition->table, &saved);
	forboth (member, page->members, outstanding,
			 page->follower->pass.outstanding)
		apply_to_member(page, lfirst(member), lfirst_int(outstanding));
	gi_resign(&saved);
}

/* Where writers do not take their records, only the session's name can tell */
static bool
is_direct(const GiPage *page, int i, bool writers_take)
{
	return page->stamps[i] == GI_STAMP_NONE &&
		   (writers_take || !gi_poll_through_fdw(page->result, i));
}

static void
count_deleted(const GiPage *page, const GiMember *member)
{
	bool writers_take = gi_capture_is_taken(page->partition->table);
	int64 ntaken = 0;
	int64 ndirect = 0;

	for (int i = 0; i < page->reply->nrecords; i++)
	{
		ntaken += !page->keep[i] && was_taken_for(page, i, member);
		ndirect += !page->keep[i] && is_direct(page, i, writers_take);
	}
	gi_trust_acknowledge(member, ntaken);
	if (!member->partition->prepared)
		gi_count(member->index, GI_COUNT_DIRECT_WRITES, ndirect);
}

/* Add the records from "first" up to "end", which have one version */
static void
acknowledge_bundle(StringInfo json, const GiPage *page, int first, int end)
{
	const char *separator = "";

	if (memchr(&page->keep[first], false, end - first) == NULL)
		return;
	appendStringInfo(json, "%c\"" INT64_FORMAT "\":[",
					 json->len == 0 ? '{' : ',',
					 gi_poll_version(page->result, first));
	for (int i = first; i < end; i++)
	{
		if (!page->keep[i])
			continue;
		appendStringInfo(json, "%s%d", separator, i - first + 1);
		separator = ",";
	}
	appendStringInfoChar(json, ']');
}

char *
gi_page_acknowledge(const GiPage *page)
{
	int nrecords = page->reply->nrecords;
	StringInfoData json;
	ListCell *cell;

	initStringInfo(&json);
	for (int first = 0, end = 0; first < nrecords; first = end)
	{
		int64 version = gi_poll_version(page->result, first);

		while (end < nrecords && gi_poll_version(page->result, end) == version)
			end++;
		acknowledge_bundle(&json, page, first, end);
	}
	if (json.len == 0)
		return NULL;
	appendStringInfoChar(&json, '}');

	foreach (cell, page->members)
		count_deleted(page, lfirst(cell));
	return json.data;
}
