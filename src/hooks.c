/*
 * hooks.c
 *	  Each of PostgreSQL's hooks, and the order in which it calls the parts.
 *
 * Transaction callbacks are in xact/commit.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "tcop/utility.h"

#include "advice/advice.h"
#include "constraint/fk_handover.h"
#include "constraint/foreign_key.h"
#include "constraint/key.h"
#include "ddl/ddl.h"
#include "exec/fast_read.h"
#include "hooks.h"
#include "plan/plan.h"
#include "remote/remote.h"
#include "remote/snapshots.h"
#include "route/fresh.h"
#include "tally/tally.h"
#include "tricks/wrapper.h"
#include "trust/trust.h"
#include "wake/wake.h"
#include "write/write.h"
#include "xact/xact.h"

static shmem_request_hook_type next_shmem_request;
static shmem_startup_hook_type next_shmem_startup;
static planner_hook_type next_planner;
static get_relation_info_hook_type next_relation_info;
static set_rel_pathlist_hook_type next_set_pathlist;
static set_join_pathlist_hook_type next_set_join_pathlist;
static create_upper_paths_hook_type next_upper_paths;
static ExecutorStart_hook_type next_executor_start;
static ExecutorRun_hook_type next_executor_run;
static ExecutorFinish_hook_type next_executor_finish;
static ProcessUtility_hook_type next_utility;
static object_access_hook_type next_object_access;
static needs_fmgr_hook_type next_needs_fmgr;
static fmgr_hook_type next_fmgr;

static void
on_shmem_request(void)
{
	if (next_shmem_request != NULL)
		next_shmem_request();
	gi_wake_request_memory();
	gi_trust_request_memory();
	gi_store_request_memory();
	gi_tally_request_memory();
}

static void
on_shmem_startup(void)
{
	if (next_shmem_startup != NULL)
		next_shmem_startup();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	gi_wake_attach_memory();
	gi_trust_attach_memory();
	gi_store_attach_memory();
	gi_tally_attach_memory();
	LWLockRelease(AddinShmemInitLock);
}

/* Routed reads can make core plan a statement twice */
static PlannedStmt *
plan_reads(Query *query, const char *text, int options, ParamListInfo params)
{
	return gi_plan_reads(query, text, options, params, next_planner);
}

static PlannedStmt *
on_planner(Query *query, const char *text, int options, ParamListInfo params)
{
	bool needs_values = params == NULL && gi_moves_by_parameter(query);
	PlannedStmt *stmt =
		gi_plan_fk_lookup(query, text, options, params, next_planner);

	if (stmt == NULL)
		stmt = gi_plan_writes(query, text, options, params, plan_reads);

	/* Planning each execution costs less than going row by row on a shard */
	if (needs_values)
		stmt->planTree->total_cost += disable_cost;
	return stmt;
}

static void
on_relation_info(PlannerInfo *root, Oid relid, bool inherits, RelOptInfo *rel)
{
	if (next_relation_info != NULL)
		next_relation_info(root, relid, inherits, rel);
	gi_snapshots_note_planning(relid);
	gi_key_offer_proofs(rel);
	gi_hide_partitions(root, relid, rel);
	gi_narrow_partitions(root, rel);
}

static void
on_set_pathlist(PlannerInfo *root, RelOptInfo *rel, Index rti,
				RangeTblEntry *rte)
{
	gi_notice_scan(root, rel);
	gi_add_routed_paths(root, rel, rte);
	gi_add_write_paths(root, rel);
	if (next_set_pathlist != NULL)
		next_set_pathlist(root, rel, rti, rte);
}

static void
on_set_join_pathlist(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer,
					 RelOptInfo *inner, JoinType type,
					 JoinPathExtraData *extra)
{
	gi_notice_join(root, join, outer, inner, type, extra);
	gi_add_batched_joins(root, join, outer, inner, type, extra);
	gi_add_write_joins(root, join, outer, inner, type, extra);
	if (next_set_join_pathlist != NULL)
		next_set_join_pathlist(root, join, outer, inner, type, extra);
}

static void
on_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
			   RelOptInfo *output, void *extra)
{
	if (stage == UPPERREL_FINAL)
	{
		gi_add_lock_paths(root, output);
		gi_plan_moves(root);
	}
	if (next_upper_paths != NULL)
		next_upper_paths(root, stage, input, output, extra);
}

/* A routed write gets its true plan only now, and all that follows sees that */
static void
on_executor_start(QueryDesc *query, int eflags)
{
	gi_horizon_note(query->snapshot);
	gi_fresh_begin(query, eflags);
	gi_start_writes(query, eflags, next_executor_start);
	if (!gi_fast_read_start(query, eflags))
		gi_snapshots_note_start(query, eflags);
	gi_fresh_note(query, eflags);
	gi_write_executor_started(query, eflags);
}

static void
on_executor_run(QueryDesc *query, ScanDirection direction,
				uint64 count GI_AND_RUN_ONCE(bool once))
{
	GiRun run = gi_advice_begin_run(query);
	int level = gi_query_level(query->estate);
	GiDepths *depths = NULL;

	if (level < GetCurrentTransactionNestLevel())
		depths = gi_depths_note(
			level, gi_may_see_anew(query->estate, InvalidSnapshot));
	next_executor_run(query, direction, count GI_AND_RUN_ONCE(once));
	if (depths != NULL)
		gi_depths_restore(depths);
	gi_fresh_end_run(query);
	gi_advice_end_run(query, &run, count);
}

/*
 * Foreign keys act as soon as the entries are current, ahead of AFTER triggers
 */
static void
finish_executor(QueryDesc *query)
{
	bool writes = query->plannedstmt->resultRelations != NIL;

	gi_write_executor_finishing(query);
	if (writes)
		gi_fk_act_on_vacated();
	next_executor_finish(query);
	gi_snapshots_note_finish(query);
	gi_xact_note_executor(query);
	gi_write_executor_finished(query);
	if (writes)
		gi_fk_act_on_vacated();
}

static void
on_executor_finish(QueryDesc *query)
{
	GiHandovers *outer = gi_handovers_begin();

	PG_TRY();
	{
		finish_executor(query);
	}
	PG_FINALLY();
	{
		gi_handovers_end(outer);
	}
	PG_END_TRY();
}

static void
on_utility(PlannedStmt *pstmt, const char *text, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo params,
		   QueryEnvironment *environment, DestReceiver *dest,
		   QueryCompletion *completion)
{
	GiUtilityCall call = {next_utility,	  pstmt,   text,
						  read_only_tree, context, params,
						  environment,	  dest,	   completion};
	bool was_explaining = gi_explaining;

	gi_explaining |= IsA(pstmt->utilityStmt, ExplainStmt);
	gi_snapshots_note_utility(pstmt->utilityStmt);
	gi_xact_note_utility(pstmt->utilityStmt);

	PG_TRY();
	{
		gi_ddl_process(&call);
	}
	PG_FINALLY();
	{
		gi_explaining = was_explaining;
	}
	PG_END_TRY();
}

static void
on_object_access(ObjectAccessType access, Oid classid, Oid objectid, int subid,
				 void *arg)
{
	if (next_object_access != NULL)
		next_object_access(access, classid, objectid, subid, arg);
	if (access == OAT_TRUNCATE)
		gi_xact_note_target(objectid);
	gi_ddl_observe(access, classid, objectid, subid, arg);
}

static void
on_fdw_routine(FdwRoutine *routine)
{
	routine->BeginForeignScan = gi_begin_foreign_scan;
	gi_write_amend_wrapper(routine);
}

static bool
on_needs_fmgr(Oid function)
{
	return gi_is_disconnect(function) || gi_is_fdw_handler(function) ||
		   (next_needs_fmgr != NULL && next_needs_fmgr(function));
}

static void
on_fmgr(FmgrHookEventType event, FmgrInfo *info, Datum *arg)
{
	if (event == FHET_START)
	{
		gi_wrap_disconnect(info);
		gi_wrap_fdw_handler(info, on_fdw_routine);
	}
	if (next_fmgr != NULL)
		next_fmgr(event, info, arg);
}

/* "standard" is what core does where there is no hook, if anything */
#define INSTALL(hook, ours, next, standard)                                   \
	((next) = (hook) != NULL ? (hook) : (standard), (hook) = (ours))

void
gi_install_ddl_hooks(void)
{
	INSTALL(ProcessUtility_hook, on_utility, next_utility,
			standard_ProcessUtility);
	INSTALL(object_access_hook, on_object_access, next_object_access, NULL);
}

void
gi_install_other_hooks(void)
{
	INSTALL(shmem_request_hook, on_shmem_request, next_shmem_request, NULL);
	INSTALL(shmem_startup_hook, on_shmem_startup, next_shmem_startup, NULL);
	INSTALL(planner_hook, on_planner, next_planner, standard_planner);
	INSTALL(get_relation_info_hook, on_relation_info, next_relation_info,
			NULL);
	INSTALL(set_rel_pathlist_hook, on_set_pathlist, next_set_pathlist, NULL);
	INSTALL(set_join_pathlist_hook, on_set_join_pathlist,
			next_set_join_pathlist, NULL);
	INSTALL(create_upper_paths_hook, on_upper_paths, next_upper_paths, NULL);
	INSTALL(ExecutorStart_hook, on_executor_start, next_executor_start,
			standard_ExecutorStart);
	INSTALL(ExecutorRun_hook, on_executor_run, next_executor_run,
			standard_ExecutorRun);
	INSTALL(ExecutorFinish_hook, on_executor_finish, next_executor_finish,
			standard_ExecutorFinish);
	INSTALL(needs_fmgr_hook, on_needs_fmgr, next_needs_fmgr, NULL);
	INSTALL(fmgr_hook, on_fmgr, next_fmgr, NULL);
}
