/*
 * recheck.c
 *	  Asking a partition whose entries cannot be trusted whether it has a key.
 *
 * Keys are derived and compared here, so a shard needs neither the index's
 * functions nor its collations.  It only gets a filter, where one is safe.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "reconcile/reconcile.h"
#include "unique/unique.h"

#define FETCH_SIZE 5000

typedef struct Inquiry
{
	const GiMember *member;
	GiIndex *index;
	GiDeriver *deriver;
	int nclaims;
	GiEntry **claims; /* in order of key */
	MemoryContext context;
	MemoryContext scratch;
	List *hits;
} Inquiry;

/* Another row that has a claimed key */
typedef struct Hit
{
	GiEntry *row;
	GiEntry *claim;
	int count; /* falls to 0 if this transaction took the key from the row */
} Hit;

static int
compare_claims(const void *a, const void *b, void *index)
{
	return gi_compare_keys(index, *(GiEntry *const *) a,
						   *(GiEntry *const *) b);
}

static void
examine(Inquiry *inquiry, TupleTableSlot *row)
{
	GiEntry *entry = gi_derive(inquiry->deriver, inquiry->member->id, 0, row);
	GiEntry **claim = entry ? bsearch_arg(&entry, inquiry->claims,
										  inquiry->nclaims, sizeof(GiEntry *),
										  compare_claims, inquiry->index) :
							  NULL;

	if (claim != NULL && gi_compare_rows(inquiry->index, *claim, entry) != 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(inquiry->context);
		Hit *hit = palloc(sizeof(Hit));

		*hit = (Hit){gi_entry_copy(inquiry->index, entry), *claim, 1};
		inquiry->hits = lappend(inquiry->hits, hit);
		MemoryContextSwitchTo(caller);
	}
}

static void
next_row(const Inquiry *inquiry)
{
	MemoryContextReset(inquiry->scratch);
	CHECK_FOR_INTERRUPTS();
}

static void
scan_local(Inquiry *inquiry, TupleTableSlot *row)
{
	Relation rel =
		table_open(inquiry->member->partition->relid, AccessShareLock);
	AttrMap *map = build_attrmap_by_name(RelationGetDescr(rel),
										 row->tts_tupleDescriptor, false);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TableScanDesc scan = table_beginscan(rel, SnapshotSelf, 0, NULL);

	while (inquiry->hits == NIL &&
		   table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContextSwitchTo(inquiry->scratch);
		examine(inquiry, execute_attr_map_slot(map, slot, row));
		MemoryContextSwitchTo(inquiry->context);
		next_row(inquiry);
	}
	table_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	table_close(rel, NoLock);
}

/* Is "=" on the shard sure to hold for all values that are equal here? */
static bool
can_filter_on(const GiColumn *column)
{
	return column->attnum != 0 && column->type < FirstGenbkiObjectId &&
		   !IsPolymorphicType(column->opcintype) &&
		   column->opcintype != RECORDOID &&
		   (!OidIsValid(column->collation) ||
			get_collation_isdeterministic(column->collation));
}

/* Returns the filter's parameter, or NULL if there is no filter */
static const char *
append_filter(StringInfo sql, const Inquiry *inquiry)
{
	Datum *values = palloc(inquiry->nclaims * sizeof(Datum));
	bool *isnull = palloc(inquiry->nclaims * sizeof(bool));
	bool any_null = false;
	const GiColumn *column;
	const char *name;
	const char *array;
	int position = 0;
	int level;

	while (!can_filter_on(&inquiry->index->columns[position]))
		if (++position == inquiry->index->nkeys)
			return NULL;

	for (int i = 0; i < inquiry->nclaims; i++)
	{
		values[i] = inquiry->claims[i]->values[position];
		any_null |= isnull[i] = inquiry->claims[i]->isnull[position];
	}

	column = &inquiry->index->columns[position];
	name = quote_identifier(
		inquiry->member->partition->remote_columns[column->attnum - 1]);
	appendStringInfo(sql, " WHERE %s = ANY ($1)", name);
	if (any_null)
		appendStringInfo(sql, " OR %s IS NULL", name);

	level = gi_formats_pin();
	array = gi_array_literal(column->type, values, isnull, inquiry->nclaims);
	gi_formats_unpin(level);
	return array;
}

/* With "by_version", it passes over rows that this transaction has superseded */
static void
scan_foreign(Inquiry *inquiry, GiConn *conn, bool by_version,
			 TupleTableSlot *row)
{
	const GiPartition *partition = inquiry->member->partition;
	GiDecoder *decoder = gi_base_decoder(inquiry->index);
	const char *parameter;
	StringInfoData sql;
	int nrows;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "DECLARE claim NO SCROLL CURSOR FOR SELECT ");
	gi_append_columns(&sql, partition, inquiry->index->attnums);
	appendStringInfo(&sql, "%s FROM %s", by_version ? gi_version_columns : "",
					 partition->remote_table);
	parameter = append_filter(&sql, inquiry);

	gi_clear(gi_query(conn, sql.data, parameter != NULL, &parameter));
	do
	{
		PGresult *result = gi_query(
			conn, "FETCH " CppAsString2(FETCH_SIZE) " FROM claim", 0, NULL);
		bool *superseded =
			by_version ? gi_superseded_rows(partition, result, false) : NULL;

		nrows = PQntuples(result);
		MemoryContextSwitchTo(inquiry->scratch);
		for (int i = 0; i < nrows; i++)
		{
			if (by_version && superseded[i])
				continue;
			gi_decoder_store(decoder, result, i, row);
			examine(inquiry, row);
			next_row(inquiry);
		}
		MemoryContextSwitchTo(inquiry->context);
		gi_clear(result);
	} while (nrows == FETCH_SIZE);
}

static void
count_image(const Inquiry *inquiry, TupleTableSlot *image, int count)
{
	GiEntry *entry =
		image ? gi_derive(inquiry->deriver, inquiry->member->id, 0, image) :
				NULL;
	ListCell *cell;

	foreach (cell, entry != NULL ? inquiry->hits : NIL)
	{
		Hit *hit = lfirst(cell);

		if (gi_compare_rows(inquiry->index, hit->row, entry) == 0 &&
			gi_compare_keys(inquiry->index, hit->row, entry) == 0)
			hit->count += count;
	}
}

/* The shard showed committed rows.  For those we changed, our records decide. */
static void
count_own_records(const Inquiry *inquiry, GiConn *conn)
{
	const GiPartition *partition = inquiry->member->partition;
	GiLogReader *reader =
		gi_log_reader_create(partition->table, inquiry->index->attnums);
	int64 version = 0;
	int nrecords;

	if (!gi_log_is_known(partition) && !gi_log_exists(conn, partition))
		return;
	do
	{
		PGresult *result = gi_log_taken(conn, partition, version);

		nrecords = PQntuples(result);
		MemoryContextSwitchTo(inquiry->scratch);
		for (int i = 0; i < nrecords; i++)
		{
			const GiRecord *record = gi_log_read(reader, result, i, true);

			version = record->version;
			if (record->kind == GI_RECORD_ROW &&
				bms_is_subset(inquiry->index->attnums, record->attnums))
			{
				count_image(inquiry, record->before, -1);
				count_image(inquiry, record->after, 1);
			}
			next_row(inquiry);
		}
		MemoryContextSwitchTo(inquiry->context);
		gi_clear(result);
	} while (nrecords > 0);
}

bool
gi_has_truncated(const GiPartition *partition)
{
	return CheckRelationOidLockedByMe(partition->relid, AccessExclusiveLock,
									  false) &&
		   gi_exclusive_connection(partition) != NULL;
}

/* Could this transaction have made changes before the shard recorded them? */
static bool
wrote_before_build(const GiMember *member)
{
	return member->state == GI_MEMBER_BUILDING &&
		   TransactionIdIsCurrentTransactionId(member->xmin) &&
		   gi_writers_of(member->partition) != NIL;
}

static void
ask_shard(Inquiry *inquiry, TupleTableSlot *row)
{
	const GiPartition *partition = inquiry->member->partition;
	GiConn *conn = gi_connect_owner(partition);
	ListCell *cell;
	bool by_version = wrote_before_build(inquiry->member);
	GiConn *exclusive = by_version || gi_has_truncated(partition) ?
							gi_exclusive_connection(partition) :
							NULL;

	if (exclusive != NULL)
	{
		scan_foreign(inquiry, exclusive, false, row);
		gi_command(exclusive, "CLOSE claim");
		return;
	}

	if (!gi_log_is_known(partition) &&
		!gi_remote_table_exists(conn, partition))
		return;

	gi_log_await_orphans(conn, partition);
	gi_command(conn, "BEGIN READ ONLY");
	scan_foreign(inquiry, conn, by_version, row);
	gi_command(conn, "COMMIT");

	if (inquiry->hits != NIL && !by_version)
		foreach (cell, gi_writing_connections(partition))
			count_own_records(inquiry, lfirst(cell));
}

static void
explain_inquiry(void *arg)
{
	const GiMember *member = arg;

	errcontext(
		"while asking partition \"%s\" for a key of unique global index \"%s\"",
		member->partition->name, member->index->name);
}

GiEntry *
gi_ask_partition(const GiMember *member, List *claims)
{
	ErrorContextCallback callback = {error_context_stack, explain_inquiry,
									 (void *) member};
	Inquiry inquiry = {.member = member, .index = member->index};
	MemoryContext caller = CurrentMemoryContext;
	GiEntry *rival = NULL;
	TupleTableSlot *row;
	ListCell *cell;

	inquiry.context = AllocSetContextCreate(caller, "global_index inquiry",
											ALLOCSET_DEFAULT_SIZES);
	inquiry.scratch = AllocSetContextCreate(
		inquiry.context, "global_index inquiry row", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(inquiry.context);
	inquiry.deriver = gi_deriver_create(inquiry.index);
	inquiry.claims = palloc(list_length(claims) * sizeof(GiEntry *));
	foreach (cell, claims)
		inquiry.claims[inquiry.nclaims++] = lfirst(cell);
	qsort_arg(inquiry.claims, inquiry.nclaims, sizeof(GiEntry *),
			  compare_claims, inquiry.index);
	row = MakeSingleTupleTableSlot(inquiry.index->table->desc, &TTSOpsVirtual);

	error_context_stack = &callback;
	if (member->partition->is_foreign)
		ask_shard(&inquiry, row);
	else
		scan_local(&inquiry, row);
	error_context_stack = callback.previous;

	foreach (cell, inquiry.hits)
		if (((Hit *) lfirst(cell))->count > 0)
			rival = ((Hit *) lfirst(cell))->claim;

	gi_deriver_free(inquiry.deriver);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(inquiry.context);
	return rival;
}
