/*
 * trigger.c
 *	  A trigger that only one statement has.  tricks.h says what it relies on.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "pgstat.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "tricks/tricks.h"

/* A copy of an array of n items, with one more that is all zeroes */
static void *
extended(const void *array, int n, Size size)
{
	void *result = palloc0((n + 1) * size);

	return n > 0 ? memcpy(result, array, n * size) : result;
}

void
gi_trigger_forge(ResultRelInfo *info, PGFunction called, void *extra,
				 int instrument)
{
	TriggerDesc *desc = info->ri_TrigDesc;
	Trigger *trigger;
	FmgrInfo *function;
	int n;

	Assert(desc == NULL || desc != info->ri_RelationDesc->trigdesc);
	if (desc == NULL)
		desc = info->ri_TrigDesc = palloc0(sizeof(TriggerDesc));
	n = desc->numtriggers++;
	desc->trig_insert_before_row = true;

	desc->triggers = extended(desc->triggers, n, sizeof(Trigger));
	trigger = &desc->triggers[n];
	trigger->tgname = "global_index_conflict";
	trigger->tgtype =
		TRIGGER_TYPE_ROW | TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_INSERT;
	trigger->tgenabled = TRIGGER_FIRES_ALWAYS;

	info->ri_TrigFunctions =
		extended(info->ri_TrigFunctions, n, sizeof(FmgrInfo));
	function = &info->ri_TrigFunctions[n];
	function->fn_oid = trigger->tgfoid = F_TRIGGER_IN;
	function->fn_addr = called;
	function->fn_stats = TRACK_FUNC_ALL;
	function->fn_extra = extra;

	info->ri_TrigWhenExprs =
		extended(info->ri_TrigWhenExprs, n, sizeof(ExprState *));
	if (instrument != 0)
	{
		info->ri_TrigInstrument =
			extended(info->ri_TrigInstrument, n, sizeof(Instrumentation));
		InstrInit(&info->ri_TrigInstrument[n], instrument);
	}
}

void *
gi_trigger_forged(const ResultRelInfo *info, PGFunction called)
{
	FmgrInfo *last;

	if (info->ri_TrigDesc == NULL)
		return NULL;
	last = &info->ri_TrigFunctions[info->ri_TrigDesc->numtriggers - 1];
	return last->fn_addr == called ? last->fn_extra : NULL;
}
