/*
 * progress.c
 *	  Showing other sessions that a build or a comparison is under way.
 *
 * Its phase is in pg_stat_progress_create_index.  A concurrent build also
 * holds a lock, by which the views tell it from one that was interrupted.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/snapmgr.h"

#include "reconcile/internal.h"

char *
gi_phase_name(int64 phase)
{
	switch (phase)
	{
		case PROGRESS_CREATEIDX_SUBPHASE_INITIALIZE:
			return "initializing";
		case GI_PHASE_INSTALL:
			return "preparing shards";
		case GI_PHASE_WRITERS:
			return "waiting for writers";
		case GI_PHASE_ENTRIES:
			return "scanning entries";
		case GI_PHASE_SCAN:
			return "scanning partitions";
		case GI_PHASE_SORT:
			return "sorting entries";
		case GI_PHASE_LOAD:
			return "loading entries";
		case GI_PHASE_COMPARE:
			return "comparing entries with rows";
		case GI_PHASE_RECHECK:
			return "rechecking differences";
		case GI_PHASE_DUPLICATES:
			return "looking for duplicates";
		default:
			return phase < GI_PHASE_INSTALL ? "indexing entries" : NULL;
	}
}

bool
gi_progress_begin(const GiIndex *index, int command)
{
	bool ours = MyBEEntry->st_progress_command == PROGRESS_COMMAND_INVALID;

	if (ours)
	{
		pgstat_progress_start_command(PROGRESS_COMMAND_CREATE_INDEX,
									  index->table->relid);
		pgstat_progress_update_param(PROGRESS_CREATEIDX_COMMAND, command);
	}
	pgstat_progress_update_param(PROGRESS_CREATEIDX_INDEX_OID, index->oid);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_ACCESS_METHOD_OID,
								 get_index_am_oid(GI_ACCESS_METHOD, false));
	return ours;
}

void
gi_progress_phase(GiPhase phase)
{
	const int params[] = {PROGRESS_CREATEIDX_PHASE,
						  PROGRESS_CREATEIDX_SUBPHASE};
	const int64 values[] = {PROGRESS_CREATEIDX_PHASE_BUILD, phase};

	pgstat_progress_update_multi_param(lengthof(params), params, values);
}

static void
report_scan(int64 nrows, int nfinished, int npartitions)
{
	const int params[] = {PROGRESS_CREATEIDX_TUPLES_DONE,
						  PROGRESS_CREATEIDX_PARTITIONS_DONE,
						  PROGRESS_CREATEIDX_PARTITIONS_TOTAL};
	const int64 values[] = {nrows, nfinished, npartitions};

	pgstat_progress_update_multi_param(lengthof(params), params, values);
}

void
gi_scan_base(GiRowScan *scan, List *members)
{
	gi_progress_phase(GI_PHASE_SCAN);
	scan->progress = report_scan;
	scan->snapshot = RegisterSnapshot(scan->snapshot ? scan->snapshot :
													   GetLatestSnapshot());
	gi_scan_rows(scan, members);
	UnregisterSnapshot(scan->snapshot);
}

/* Unlike an advisory lock of the session, an abort releases this one */
static LOCKTAG
build_lock(Oid indexoid)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, indexoid, 0);
	return tag;
}

void
gi_announce_build(Oid indexoid, bool running)
{
	LOCKTAG tag = build_lock(indexoid);

	if (running)
		(void) LockAcquire(&tag, ExclusiveLock, true, false);
	else
		LockRelease(&tag, ExclusiveLock, true);
}

bool
gi_build_was_interrupted(const GiIndex *index)
{
	LOCKTAG tag = build_lock(index->oid);

	return !index->valid && !RecoveryInProgress() &&
		   LockAcquire(&tag, RowShareLock, false, true) !=
			   LOCKACQUIRE_NOT_AVAIL &&
		   LockRelease(&tag, RowShareLock, false);
}
