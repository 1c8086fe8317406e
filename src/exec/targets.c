/*
 * targets.c
 *	  From a lookup to the rows that a statement wants of each partition.
 *
 * Whoever reads those rows checks all conditions again, so it does no harm to
 * name too many, or to leave a partition to its ordinary scan.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "exec/exec.h"
#include "exec/missed.h"
#include "route/route.h"

/* Reading this many entries takes about as long as asking a shard in vain */
#define ENTRIES_PER_PARTITION 1000

typedef struct Finder
{
	GiTargets *targets;
	Oid roleid;
	List *key_params;
	Snapshot snapshot;
	int64 nentries;
	int64 budget;
	int64 room; /* bytes */
} Finder;

bool gi_explaining;

static void
take_whole(GiTargets *targets, int position, const char *reason)
{
	GiTarget *target = &targets->partitions[position];

	if (target->whole)
		return;
	targets->nasked += target->entries == NIL;
	targets->nwhole++;
	*target = (GiTarget){NIL, true, reason};
}

static void
take_all(GiTargets *targets)
{
	for (int i = 0; i < targets->table->npartitions; i++)
		take_whole(targets, i, NULL);
}

static void
add_row(Finder *finder, const GiIndex *index, const GiEntry *entry,
		int position)
{
	const GiIndex *first = finder->targets->index;
	GiTarget *target = &finder->targets->partitions[position];
	GiEntry *row = gi_entry_create(first, first->members[position].id, 0);

	for (int i = first->row_key; i < first->ncolumns; i++)
	{
		const GiColumn *column = &first->columns[i];
		Datum value = entry->values[index->row_key + i - first->row_key];

		row->values[i] = datumCopy(value, column->typbyval, column->typlen);
		row->isnull[i] = false;
		finder->room -=
			(int64) datumGetSize(value, column->typbyval, column->typlen);
	}
	finder->room -= (int64) GetMemoryChunkSpace(row);
	finder->targets->nasked += target->entries == NIL;
	target->entries = lappend(target->entries, row);
}

/* Is it better by now to have all partitions scanned? */
static bool
has_read_enough(Finder *finder)
{
	const GiTable *table = finder->targets->table;
	int64 share =
		list_nth_oid(linitial(finder->targets->lookup), GI_LOOKUP_NPARTITIONS);

	/* The table's size is not worth asking for until now */
	if (++finder->nentries == ENTRIES_PER_PARTITION)
		finder->budget =
			Max(share * ENTRIES_PER_PARTITION,
				gi_pointer_budget(table) * share / table->npartitions);
	return finder->nentries > finder->budget;
}

static void
read_entries(Finder *finder, GiRoute *route, const GiSearch *search)
{
	GiTargets *targets = finder->targets;
	GiIndex *index = route->index;
	GiWalk *walk = gi_walk_begin(search, false, route->snapshot, 0);
	GiEntry *entry;

	if (walk == NULL)
	{
		gi_route_abandon(route);
		return;
	}
	while (targets->nwhole < index->table->npartitions &&
		   (entry = gi_walk_next(walk)) != NULL)
	{
		const GiMember *member = gi_member_get(index, entry->member);
		int position = member != NULL ? member->partition->position : -1;

		CHECK_FOR_INTERRUPTS();
		if (has_read_enough(finder))
			take_all(targets);
		else if (member == NULL || targets->partitions[position].whole)
			continue;
		else if (finder->room < 0)
			take_whole(targets, position, NULL);
		else
			add_row(finder, index, entry, position);
	}
	gi_walk_end(walk);

	/* An index server shows entries that are newer than the verdict */
	if (gi_store_commits_apart(index))
		gi_route_recheck(route);
}

static void
take_distrusted(GiTargets *targets, const GiRoute *route)
{
	for (int i = 0; route->ndistrusted > 0 && i < targets->table->npartitions;
		 i++)
		if (route->distrust[i] != GI_TRUSTED)
			take_whole(targets, i, gi_distrust_name(route->distrust[i]));
}

/* Where the role may not test what the index would, the shard has to answer */
static void
take_denied(const Finder *finder, const GiIndex *index, List *used)
{
	GiTargets *targets = finder->targets;
	Bitmapset *attnums = NULL;
	Bitmapset *denied;
	ListCell *cell;

	foreach (cell, used)
		attnums = bms_add_member(attnums, lfirst_int(cell));
	denied = gi_route_denied(index, finder->roleid, attnums);
	for (int i = -1; (i = bms_next_member(denied, i)) >= 0;)
		take_whole(targets, i, GI_DENIED);

	/* If it is only the row key, the entries can still rule a shard out */
	for (int i = index->row_key; i < index->ncolumns; i++)
		attnums = bms_add_member(attnums, index->columns[i].attnum);
	denied = gi_route_denied(index, finder->roleid, attnums);
	for (int i = -1; (i = bms_next_member(denied, i)) >= 0;)
		if (targets->partitions[i].entries != NIL)
			take_whole(targets, i, NULL);
}

static void
refuse_missed_rows(const GiRoute *route, const GiSearch *search, Oid roleid,
				   Expr *filter, ExprContext *econtext)
{
	Bitmapset *attnums = NULL;
	ListCell *cell;

	foreach (cell, pull_var_clause((Node *) filter, 0))
		attnums = bms_add_member(attnums, lfirst_node(Var, cell)->varattno);
	gi_refuse_missed_rows(&(GiWanted){route, search, roleid,
									  ExecInitQual(list_make1(filter), NULL),
									  attnums, econtext});
}

static GiIndex *
usable_index(const GiTable *table, List *arm)
{
	ListCell *cell;

	foreach (cell, table->indexes)
		if (((GiIndex *) lfirst(cell))->oid ==
			linitial_oid(list_nth(arm, GI_ARM_INDEX)))
			return gi_route_usable(lfirst(cell), true) ? lfirst(cell) : NULL;
	return NULL;
}

/*
 * The values for each row of a join on several columns, where the arrays taken
 * whole would give every combination.  NIL if there are too many rows.
 */
static List *
values_by_row(List *key_params, List *values, ExprContext *econtext)
{
	ParamExecData *params = econtext->ecxt_param_exec_vals;
	int nkeys = list_length(key_params);
	ArrayType **arrays = palloc(nkeys * sizeof(ArrayType *));
	ArrayIterator *iterators = palloc(nkeys * sizeof(ArrayIterator));
	List *batch = NIL;
	int nrows;

	for (int i = 0; i < nkeys; i++)
	{
		arrays[i] =
			DatumGetArrayTypeP(params[list_nth_int(key_params, i)].value);
		iterators[i] = array_create_iterator(arrays[i], 0, NULL);
	}
	nrows = ArrayGetNItems(ARR_NDIM(arrays[0]), ARR_DIMS(arrays[0]));
	if (nrows > work_mem * INT64CONST(1024) / GI_RANGE_BYTES)
		return NIL;

	while (list_length(batch) < nrows)
	{
		for (int i = 0; i < nkeys; i++)
		{
			Oid type = ARR_ELEMTYPE(arrays[i]);
			Datum value;
			bool isnull;
			int16 typlen;
			bool typbyval;
			char typalign;

			array_iterate(iterators[i], &value, &isnull);
			get_typlenbyvalalign(type, &typlen, &typbyval, &typalign);
			params[list_nth_int(key_params, i)].value = PointerGetDatum(
				construct_array(&value, 1, type, typlen, typbyval, typalign));
		}
		batch = lappend(batch, gi_match_values(values, econtext));
	}
	for (int i = 0; i < nkeys; i++)
		params[list_nth_int(key_params, i)].value = PointerGetDatum(arrays[i]);
	return batch;
}

static void
follow_arm(Finder *finder, List *arm, ExprContext *econtext)
{
	GiTargets *targets = finder->targets;
	GiIndex *index = usable_index(targets->table, arm);
	List *values = NIL;
	List *batch = NIL;
	GiSearch *search = NULL;
	GiRoute *route;
	ListCell *cell;

	foreach (cell, (List *) list_nth(arm, GI_ARM_VALUES))
		values =
			lappend(values, ExecInitExprWithParams(
								lfirst(cell), econtext->ecxt_param_list_info));
	if (index != NULL && index->nkeys > 1 &&
		list_length(finder->key_params) > 1)
		batch = values_by_row(finder->key_params, values, econtext);
	if (batch != NIL)
		search = gi_search_batch(index, list_nth(arm, GI_ARM_PROGRAM), batch);
	else if (index != NULL)
		search = gi_search(index, list_nth(arm, GI_ARM_PROGRAM),
						   gi_match_values(values, econtext));
	if (search == NULL)
		take_all(targets);
	if (search == NULL || search->ranges == NIL)
		return;

	if (targets->index == NULL)
		targets->index = index;
	route = gi_route_begin(index, search->ranges, finder->snapshot);
	targets->routes = lappend(targets->routes, route);
	take_distrusted(targets, route);
	if (targets->nwhole < targets->table->npartitions)
		read_entries(finder, route, search);
	take_distrusted(targets, route);
	if (list_nth(arm, GI_ARM_FILTER) != NULL &&
		gi_may_miss_rows(route, finder->roleid))
		refuse_missed_rows(route, search, finder->roleid,
						   list_nth(arm, GI_ARM_FILTER), econtext);
	if (targets->table->nforeign > 0)
		take_denied(finder, index, list_nth(arm, GI_ARM_ATTNUMS));
	gi_route_end(route, targets->nasked);
}

/* A row can have entries in two indexes, and two rows can have one row key */
static List *
sort_rows(GiIndex *index, List *rows)
{
	if (list_length(rows) < 2)
		return rows;
	qsort_arg(list_head(rows), list_length(rows), sizeof(ListCell),
			  gi_compare_row_cells, index);
	return list_truncate(rows,
						 (int) qunique_arg(list_head(rows), list_length(rows),
										   sizeof(ListCell),
										   gi_compare_row_cells, index));
}

GiTargets *
gi_targets_find(List *lookup, Oid user, ExprContext *econtext,
				List *key_params, Snapshot snapshot, bool shown)
{
	GiTargets *targets = palloc0(sizeof(GiTargets));
	Oid roleid = list_nth_oid(linitial(lookup), GI_LOOKUP_ROLE);
	Finder finder = {.targets = targets,
					 .roleid = OidIsValid(roleid) ? roleid : user,
					 .key_params = key_params,
					 .snapshot = snapshot,
					 .budget = ENTRIES_PER_PARTITION,
					 .room = work_mem * INT64CONST(1024)};
	GiTable *table =
		gi_table_of(list_nth_oid(linitial(lookup), GI_LOOKUP_TABLE));
	ListCell *cell;

	targets->lookup = lookup;
	targets->table = table;
	if (table == NULL)
		return targets;
	targets->partitions = palloc0(table->npartitions * sizeof(GiTarget));
	targets->concealed = shown && !gi_route_may_be_shown(table);
	if (econtext == NULL || targets->concealed || list_length(lookup) == 1)
	{
		take_all(targets);
		return targets;
	}

	for_each_from (cell, lookup, 1)
		follow_arm(&finder, lfirst(cell), econtext);
	for (int i = 0; finder.nentries > 1 && i < table->npartitions; i++)
		targets->partitions[i].entries =
			sort_rows(targets->index, targets->partitions[i].entries);
	return targets;
}

bool
gi_targets_hold(const GiTargets *targets, int position)
{
	ListCell *cell;

	foreach (cell, targets->routes)
	{
		GiRoute *route = lfirst(cell);

		gi_route_recheck(route);
		if (route->distrust[position] != GI_TRUSTED)
			return false;
	}
	return true;
}
