/*
 * access_method.c
 *	  The index access method "global".
 *
 * A global index is a partitioned index without children, so it has no storage
 * that core could insert into, vacuum or scan, and those callbacks are absent.
 * Core does clone it onto each new local partition.  A clone is dropped at the
 * end of the same statement, and the callbacks here see it through until then.
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "commands/vacuum.h"
#include "optimizer/cost.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "ddl/private.h"
#include "reconcile/reconcile.h"

GI_FUNCTION_INFO(gi_handler);

static IndexBuildResult *
build_clone(Relation heap, Relation index, struct IndexInfo *info)
{
	IndexBuildResult *result = palloc0(sizeof(IndexBuildResult));

	/* Anything but a clone would stay, and stay empty */
	if (!index->rd_rel->relispartition)
		gi_check_table(RelationGetRelid(heap));
	gi_check_partition(RelationGetRelid(heap));

	/* Leave the partition's statistics as they are */
	result->heap_tuples = -1;
	return result;
}

/* Only an unlogged index needs this, but core asserts that it exists */
static void
build_empty_clone(Relation index)
{
	elog(ERROR, "a global index cannot be unlogged");
}

/*
 * An event trigger can write to a partition that still has its clone.  The
 * build at the end of the statement finds those rows.
 */
static bool
insert_into_clone(Relation index, Datum *values, bool *isnull, ItemPointer tid,
				  Relation heap, IndexUniqueCheck check, bool unchanged,
				  struct IndexInfo *info)
{
	return false;
}

/* The planner costs a path before it sees that the clone cannot be scanned */
static void
cost_clone(struct PlannerInfo *root, struct IndexPath *path, double loops,
		   Cost *startup, Cost *total, Selectivity *selectivity,
		   double *correlation, double *pages)
{
	*startup = *total = disable_cost;
	*selectivity = 1;
	*correlation = 0;
	*pages = 0;
}

/* Comparisons come from B-tree classes, so no other class could take effect */
static bool
validate_class(Oid opclass)
{
	if (get_opclass_input_type(opclass) == ANYELEMENTOID)
		return true;

	ereport(
		INFO,
		(errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		 errmsg(
			 "an operator class of access method %s must be for type anyelement",
			 GI_ACCESS_METHOD)));
	return false;
}

Datum
gi_handler(PG_FUNCTION_ARGS)
{
	IndexAmRoutine *routine = makeNode(IndexAmRoutine);

	/* A key can have a B-tree's class, whose functions core then looks up */
	routine->amsupport = BTNProcs;
	routine->amcanunique = true;
	routine->amcanorder = true;
	routine->amcanbackward = true;
	routine->amcanmulticol = true;
	routine->amcaninclude = true;
	routine->amoptionalkey = true;
	routine->amsearcharray = true;
	routine->amsearchnulls = true;
	routine->amstorage = true;
	routine->amparallelvacuumoptions = VACUUM_OPTION_NO_PARALLEL;

	routine->ambuild = build_clone;
	routine->ambuildempty = build_empty_clone;
	routine->aminsert = insert_into_clone;
	routine->amcostestimate = cost_clone;
	routine->amoptions = gi_amoptions;
	routine->ambuildphasename = gi_phase_name;
	routine->amvalidate = validate_class;

	PG_RETURN_POINTER(routine);
}
