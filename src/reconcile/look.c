/*
 * look.c
 *	  Reading the latest state of some rows, by row key, and of their entries.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/spi.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "capture/capture.h"
#include "reconcile/internal.h"

/* One query for base rows */
typedef struct Fetch
{
	GiLook *look;
	GiLookMode mode;
	int nkeys;
	Datum **keys;
	GiDeriver *deriver; /* NULL if all that matters is whether a row exists */
	TupleTableSlot *row;
} Fetch;

static int
compare_states(const void *a, const void *b, void *index)
{
	return gi_compare_rows(index, &((const GiRowState *) a)->row,
						   &((const GiRowState *) b)->row);
}

GiLook *
gi_look_begin(const GiMember *member, GiConn *conn, List *rows)
{
	GiLook *look = palloc(sizeof(GiLook));
	ListCell *cell;

	look->member = member;
	look->conn = conn;
	look->rows = palloc0(list_length(rows) * sizeof(GiRowState));
	foreach (cell, rows)
	{
		GiEntry *row = &look->rows[foreach_current_index(cell)].row;

		*row = *(GiEntry *) lfirst(cell);
		row->member = member->id;
	}
	qsort_arg(look->rows, list_length(rows), sizeof(GiRowState),
			  compare_states, member->index);
	look->nrows =
		(int) qunique_arg(look->rows, list_length(rows), sizeof(GiRowState),
						  compare_states, member->index);
	return look;
}

GiRowState *
gi_look_find(const GiLook *look, const GiEntry *row)
{
	GiRowState wanted = {.row = *row};

	wanted.row.member = look->member->id;
	return bsearch_arg(&wanted, look->rows, look->nrows, sizeof(GiRowState),
					   compare_states, look->member->index);
}

void
gi_look_at_entries(GiLook *look, GiStore *store)
{
	List *rows = NIL;
	ListCell *cell;

	for (int i = 0; i < look->nrows; i++)
		rows = lappend(rows, &look->rows[i].row);
	foreach (cell, gi_store_find_rows(store, rows))
	{
		GiRowState *state = gi_look_find(look, lfirst(cell));

		state->entries = lappend(state->entries, lfirst(cell));
	}
}

/* Take note of the base row in fetch->row */
static void
note_row(const Fetch *fetch, int64 version)
{
	const GiMember *member = fetch->look->member;
	GiEntry *row = gi_derive_row_key(member->index, member->id, fetch->row);
	GiRowState *state = gi_look_find(fetch->look, row);
	GiEntry *entry;

	if (state == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_DATATYPE_MISMATCH),
			 errmsg(
				 "partition \"%s\" compares the row key of global index \"%s\" differently from its shard",
				 member->partition->name, member->index->name),
			 errhint(
				 "Give the row key columns the same types and collations on both servers.")));
	if (fetch->deriver == NULL)
	{
		state->busy = true;
		return;
	}

	state->present = true;
	entry = gi_derive(fetch->deriver, member->id, version, fetch->row);
	if (entry == NULL)
		return;
	if (state->expected != NULL)
		gi_row_key_repeated(member, row);
	state->expected = gi_entry_copy(member->index, entry);
}

static void
fetch_foreign(const Fetch *fetch)
{
	const GiMember *member = fetch->look->member;
	const GiIndex *index = member->index;
	GiDecoder *decoder = gi_base_decoder(index);
	const char **params;
	StringInfoData sql;
	PGresult *result;

	/* The outer query draws a version only once the inner has the lock. */
	initStringInfo(&sql);
	appendStringInfo(&sql, "SELECT *, %s FROM (SELECT ",
					 fetch->mode == GI_LOOK_READ ?
						 "0" :
						 gi_capture_next_version(member->partition));
	gi_append_columns(&sql, member->partition, index->attnums);
	appendStringInfo(&sql, " FROM %s WHERE ", member->partition->remote_table);
	params = gi_append_row_filter(&sql, fetch->look->conn, member, fetch->keys,
								  fetch->nkeys);
	appendStringInfo(&sql, "%s) AS base",
					 fetch->mode == GI_LOOK_LOCK ? " FOR SHARE SKIP LOCKED" :
												   "");

	result = gi_query(fetch->look->conn, sql.data,
					  index->ncolumns - index->row_key, params);
	for (int i = 0; i < PQntuples(result); i++)
	{
		gi_decoder_store(decoder, result, i, fetch->row);
		note_row(fetch,
				 pg_strtoint64(PQgetvalue(result, i, PQnfields(result) - 1)));
	}
	gi_clear(result);
}

static char *
local_column(const GiIndex *index, int attnum)
{
	return psprintf(
		"base.%s",
		quote_identifier(
			NameStr(TupleDescAttr(index->table->desc, attnum - 1)->attname)));
}

/* The row keys are parameters, one row after the other */
static char *
local_query(const Fetch *fetch, Relation rel)
{
	const GiIndex *index = fetch->look->member->index;
	int width = index->ncolumns - index->row_key;
	const char *separator = "SELECT ";
	StringInfoData sql;

	initStringInfo(&sql);
	for (int a = -1; (a = bms_next_member(index->attnums, a)) >= 0;
		 separator = ", ")
		appendStringInfo(&sql, "%s%s", separator, local_column(index, a));
	appendStringInfo(&sql,
					 " FROM ONLY %s base WHERE EXISTS (SELECT FROM (VALUES (",
					 quote_qualified_identifier(
						 get_namespace_name(RelationGetNamespace(rel)),
						 RelationGetRelationName(rel)));
	for (int i = 0; i < fetch->nkeys * width; i++)
		appendStringInfo(&sql, "%s$%d",
						 i == 0			? "" :
						 i % width == 0 ? "), (" :
										  ", ",
						 i + 1);
	appendStringInfoString(&sql, ")) wanted WHERE true");
	for (int i = 0; i < width; i++)
	{
		const GiColumn *column = &index->columns[index->row_key + i];
		Oid equals =
			get_opfamily_member(column->opfamily, column->opcintype,
								column->opcintype, BTEqualStrategyNumber);

		appendStringInfoString(&sql, " AND ");
		generate_operator_clause(
			&sql, local_column(index, column->attnum),
			TupleDescAttr(index->table->desc, column->attnum - 1)->atttypid,
			equals, psprintf("wanted.column%d", i + 1), column->type);
	}
	appendStringInfo(&sql, ")%s",
					 fetch->mode == GI_LOOK_LOCK ? " FOR SHARE SKIP LOCKED" :
												   "");
	return sql.data;
}

/* Run as the partition's owner, past any policy, as foreign key checks are */
static void
run_local_query(const Fetch *fetch, Relation rel)
{
	const GiIndex *index = fetch->look->member->index;
	int width = index->ncolumns - index->row_key;
	int nparams = fetch->nkeys * width;
	Oid *types = palloc(nparams * sizeof(Oid));
	Datum *values = palloc(nparams * sizeof(Datum));
	GiSavedRole saved;
	SPIPlanPtr plan;

	for (int i = 0; i < nparams; i++)
	{
		types[i] = index->columns[index->row_key + i % width].type;
		values[i] = fetch->keys[i / width][i % width];
	}

	gi_become(rel->rd_rel->relowner, &saved);
	SetUserIdAndSecContext(rel->rd_rel->relowner,
						   saved.sec_context | SECURITY_RESTRICTED_OPERATION |
							   SECURITY_NOFORCE_RLS);
	plan = SPI_prepare(local_query(fetch, rel), nparams, types);
	if (plan == NULL || SPI_execute_snapshot(
							plan, values, NULL, GetLatestSnapshot(),
							InvalidSnapshot, false, false, 0) != SPI_OK_SELECT)
		elog(ERROR, "could not read rows of \"%s\"",
			 RelationGetRelationName(rel));
	gi_unbecome(&saved);
}

static void
fetch_local(const Fetch *fetch)
{
	const GiMember *member = fetch->look->member;
	Relation rel = table_open(member->partition->relid, AccessShareLock);
	TupleTableSlot *row = fetch->row;
	MemoryContext caller = CurrentMemoryContext;
	SPITupleTable *rows;

	SPI_connect();
	run_local_query(fetch, rel);
	rows = SPI_tuptable;
	MemoryContextSwitchTo(caller);
	for (uint64 i = 0; i < rows->numvals; i++)
	{
		int field = 0;

		ExecStoreAllNullTuple(row);
		for (int a = -1;
			 (a = bms_next_member(member->index->attnums, a)) >= 0;)
			row->tts_values[a - 1] =
				SPI_getbinval(rows->vals[i], rows->tupdesc, ++field,
							  &row->tts_isnull[a - 1]);
		note_row(fetch, 0);
	}
	SPI_finish();
	table_close(rel, NoLock);
}

/* Ask for the rows that have not been read yet */
static void
fetch_rest(Fetch *fetch)
{
	const GiLook *look = fetch->look;

	fetch->nkeys = 0;
	for (int i = 0; i < look->nrows; i++)
		if (!look->rows[i].present)
			fetch->keys[fetch->nkeys++] =
				look->rows[i].row.values + look->member->index->row_key;
	if (fetch->nkeys == 0)
		return;
	if (look->conn != NULL)
		fetch_foreign(fetch);
	else
		fetch_local(fetch);
}

void
gi_look_at_base(GiLook *look, GiLookMode mode)
{
	GiIndex *index = look->member->index;
	Fetch fetch = {.look = look, .mode = mode};

	fetch.keys = palloc(look->nrows * sizeof(Datum *));
	fetch.row = MakeSingleTupleTableSlot(index->table->desc, &TTSOpsVirtual);
	fetch.deriver = gi_deriver_create(index);
	fetch_rest(&fetch);
	gi_deriver_free(fetch.deriver);

	/* A row that was not returned is either gone or locked by a writer. */
	if (mode == GI_LOOK_LOCK)
	{
		fetch.mode = GI_LOOK_READ;
		fetch.deriver = NULL;
		fetch_rest(&fetch);
	}
	ExecDropSingleTupleTableSlot(fetch.row);
}

GiProblem
gi_row_problem(const GiIndex *index, const GiRowState *state, GiEntry **actual)
{
	GiProblem problem = GI_SOUND;
	GiEntry *culprit = NULL;
	ListCell *cell;

	if (state->entries == NIL && state->expected != NULL)
		problem = GI_MISSING;
	foreach (cell, state->entries)
	{
		culprit = lfirst(cell);
		if (state->expected != NULL &&
			!gi_entry_identical(index, culprit, state->expected))
			problem = GI_STALE;
		else if (state->expected != NULL &&
				 !gi_store_well_placed(index, culprit))
			problem = GI_MISROUTED;
		else if (state->expected == NULL || foreach_current_index(cell) > 0)
			problem = GI_ORPHAN;
		if (problem != GI_SOUND)
			break;
	}
	if (actual != NULL)
		*actual = culprit;
	return problem;
}

GiConn *
gi_member_connect(const GiMember *member)
{
	return member->partition->is_foreign ?
			   gi_connect_owner(member->partition) :
			   NULL;
}

bool
gi_row_has_key(const GiMember *member, GiConn *conn, GiEntry *entry)
{
	GiLook *look = gi_look_begin(member, conn, list_make1(entry));

	gi_look_at_base(look, GI_LOOK_READ);
	return look->rows[0].expected != NULL &&
		   gi_compare_keys(member->index, look->rows[0].expected, entry) == 0;
}
