/*
 * derive.c
 *	  From a base row to its entry.  Writers, the worker, builds and repair all
 *	  come through here, so they cannot disagree.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "catalog/owner.h"
#include "entry/entry.h"

struct GiDeriver
{
	GiIndex *index;
	MemoryContext context;
	ExprContext *econtext; /* NULL if there is nothing to evaluate */
	ExprState *predicate;
	ExprState **expressions; /* by column; NULL for a plain one */
};

static ExprState *
prepare(GiDeriver *deriver, Expr *expr)
{
	if (deriver->econtext == NULL)
		deriver->econtext = CreateStandaloneExprContext();

	/* Planning calls functions, and this is where EXECUTE is checked */
	Assert(gi_acts_as_owner(deriver->index->table));
	return ExecInitExpr(expression_planner(copyObject(expr)), NULL);
}

GiDeriver *
gi_deriver_create(GiIndex *index)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index deriver", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	GiDeriver *deriver = palloc0(sizeof(GiDeriver));

	deriver->index = index;
	deriver->context = context;
	deriver->expressions = palloc0(index->ncolumns * sizeof(ExprState *));
	if (index->predicate != NIL)
		deriver->predicate =
			prepare(deriver, make_ands_explicit(index->predicate));
	for (int i = 0; i < index->ncolumns; i++)
	{
		if (index->columns[i].attnum == 0)
			deriver->expressions[i] =
				prepare(deriver, (Expr *) index->columns[i].expr);
	}
	MemoryContextSwitchTo(caller);
	return deriver;
}

void
gi_deriver_free(GiDeriver *deriver)
{
	if (deriver->econtext != NULL)
		FreeExprContext(deriver->econtext, true);
	MemoryContextDelete(deriver->context);
}

static void
set_value(const GiIndex *index, GiEntry *entry, int i, Datum value)
{
	if (index->columns[i].typlen == -1)
		value = PointerGetDatum(PG_DETOAST_DATUM_PACKED(value));
	entry->values[i] = value;
}

static void
fetch_column(const GiIndex *index, GiEntry *entry, int i, TupleTableSlot *row)
{
	Datum value =
		slot_getattr(row, index->columns[i].attnum, &entry->isnull[i]);

	if (!entry->isnull[i])
		set_value(index, entry, i, value);
}

static void
evaluate_column(GiDeriver *deriver, GiEntry *entry, int i)
{
	const GiColumn *column = &deriver->index->columns[i];
	Datum value;

	Assert(deriver->econtext != NULL);
	value = ExecEvalExprSwitchContext(deriver->expressions[i],
									  deriver->econtext, &entry->isnull[i]);
	if (!entry->isnull[i])
		set_value(deriver->index, entry, i,
				  datumCopy(value, column->typbyval, column->typlen));
}

static bool
satisfies_predicate(GiDeriver *deriver)
{
	bool isnull;

	if (deriver->predicate == NULL)
		return true;
	Assert(deriver->econtext != NULL);
	return DatumGetBool(ExecEvalExprSwitchContext(
			   deriver->predicate, deriver->econtext, &isnull)) &&
		   !isnull;
}

GiEntry *
gi_derive(GiDeriver *deriver, int32 member, int64 version, TupleTableSlot *row)
{
	GiIndex *index = deriver->index;
	GiEntry *entry;

	Assert(gi_acts_as_owner(index->table));
	if (deriver->econtext != NULL)
	{
		ResetExprContext(deriver->econtext);
		deriver->econtext->ecxt_scantuple = row;
	}
	if (!satisfies_predicate(deriver))
		return NULL;

	entry = gi_derive_row_key(index, member, row);
	entry->version = version;
	for (int i = 0; i < index->row_key; i++)
	{
		if (deriver->expressions[i] != NULL)
			evaluate_column(deriver, entry, i);
		else
			fetch_column(index, entry, i, row);
	}
	return entry;
}

GiEntry *
gi_derive_row_key(const GiIndex *index, int32 member, TupleTableSlot *row)
{
	GiEntry *entry = gi_entry_create(index, member, 0);

	/* Every row that was parsed for the index's sake comes by here. */
	Assert(gi_acts_as_owner(index->table));

	for (int i = index->row_key; i < index->ncolumns; i++)
	{
		AttrNumber attnum = index->columns[i].attnum;

		fetch_column(index, entry, i, row);
		if (entry->isnull[i])
			ereport(
				ERROR,
				(errcode(ERRCODE_NOT_NULL_VIOLATION),
				 errmsg(
					 "null value in column \"%s\", which is in the row key of global index \"%s\"",
					 NameStr(TupleDescAttr(index->table->desc, attnum - 1)
								 ->attname),
					 index->name),
				 errhint(
					 "The row key must identify each row within its partition.")));
	}
	return entry;
}
