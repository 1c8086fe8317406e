/*
 * compat.h
 *	  The differences between the supported PostgreSQL versions.
 *
 * Code elsewhere is written against the newest interface where possible.
 */
#ifndef GI_COMPAT_H
#define GI_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "global_index supports PostgreSQL 15 to 18"
#endif

#define gi_user_or_current(roleid)                                            \
	(OidIsValid(roleid) ? (roleid) : GetUserId())

#if PG_VERSION_NUM >= 160000
#include "varatt.h"

#define gi_owns_relation(relid, roleid)                                       \
	object_ownercheck(RelationRelationId, relid, roleid)
#define gi_result_rel_user(info, estate)                                      \
	ExecGetResultRelCheckAsUser(info, estate)
#define gi_foreign_scan_user(plan, rte) gi_user_or_current((plan)->checkAsUser)
#define gi_set_foreign_scan_user(plan, rte, roleid)                           \
	((plan)->checkAsUser = (roleid))

#define gi_owns_database(dbid, roleid)                                        \
	object_ownercheck(DatabaseRelationId, dbid, roleid)
#define gi_server_aclcheck(serverid, roleid, mode)                            \
	object_aclcheck(ForeignServerRelationId, serverid, roleid, mode)

#define gi_define_index(relid, stmt)                                          \
	DefineIndex(relid, stmt, InvalidOid, InvalidOid, InvalidOid, -1, false,   \
				false, true, false, true)

#define gi_check_permissions(stmt)                                            \
	ExecCheckPermissions((stmt)->rtable, (stmt)->permInfos, true)
#define gi_attrmap_if_required(from, to)                                      \
	build_attrmap_by_name_if_req(from, to, false)

/* For queries that are put together by hand, and check no privileges */
#define gi_scan_as(query, rte, roleid)                                        \
	((rte)->perminfoindex = 0,                                                \
	 addRTEPermissionInfo(&(query)->rteperminfos, rte)->checkAsUser =         \
		 (roleid))
#define gi_forget_permissions(stmt)                                           \
	((stmt)->permInfos = NIL,                                                 \
	 linitial_node(RangeTblEntry, (stmt)->rtable)->perminfoindex = 0)

#define gi_simple_heap_update(relation, tid, tuple)                           \
	simple_heap_update(relation, tid, tuple, &(TU_UpdateIndexes){TU_All})
#else /* before 16 */
#define gi_owns_relation(relid, roleid) pg_class_ownercheck(relid, roleid)
#define gi_result_rel_user(info, estate)                                      \
	gi_user_or_current(exec_rt_fetch(((info)->ri_RootResultRelInfo ?          \
										  (info)->ri_RootResultRelInfo :      \
										  (info))                             \
										 ->ri_RangeTableIndex,                \
									 estate)                                  \
						   ->checkAsUser)
#define gi_foreign_scan_user(plan, rte) gi_user_or_current((rte)->checkAsUser)
#define gi_set_foreign_scan_user(plan, rte, roleid)                           \
	((rte)->checkAsUser = (roleid))
#define build_attrmap_by_name(indesc, outdesc, missing_ok)                    \
	build_attrmap_by_name(indesc, outdesc)

#define gi_owns_database(dbid, roleid) pg_database_ownercheck(dbid, roleid)
#define gi_server_aclcheck(serverid, roleid, mode)                            \
	pg_foreign_server_aclcheck(serverid, roleid, mode)

#define gi_define_index(relid, stmt)                                          \
	DefineIndex(relid, stmt, InvalidOid, InvalidOid, InvalidOid, false,       \
				false, true, false, true)

#define gi_check_permissions(stmt) ExecCheckRTPerms((stmt)->rtable, true)
#define gi_attrmap_if_required build_attrmap_by_name_if_req
#define EXEC_FLAG_EXPLAIN_GENERIC 0

#define gi_scan_as(query, rte, roleid) ((rte)->checkAsUser = (roleid))
#define gi_forget_permissions(stmt)                                           \
	(linitial_node(RangeTblEntry, (stmt)->rtable)->requiredPerms = 0)

#define gi_simple_heap_update(relation, tid, tuple)                           \
	simple_heap_update(relation, tid, tuple)
#endif

#if PG_VERSION_NUM >= 170000
#define gi_may_reindex(relid, roleid)                                         \
	(pg_class_aclcheck(relid, roleid, ACL_MAINTAIN) == ACLCHECK_OK)
#define gi_recomputes_column(command) ((command)->subtype == AT_SetExpression)

#define gi_index_create(heap, name, info, names, collations, classes,         \
						options)                                              \
	index_create(heap, name, InvalidOid, InvalidOid, InvalidOid, InvalidOid,  \
				 info, names, (info)->ii_Am, (heap)->rd_rel->reltablespace,   \
				 collations, classes, NULL, options, NULL, (Datum) 0, 0, 0,   \
				 false, true, NULL)
#define gi_reindex_relation(relid, params)                                    \
	reindex_relation(NULL, relid, 0, params)
#define gi_process_of(vxid) ProcNumberGetProc((vxid).procNumber)
#else /* before 17 */
#include "storage/latch.h"

#define CreateWaitEventSet(owner, nevents)                                    \
	CreateWaitEventSet(CurrentMemoryContext, nevents)
#define WaitEventExtensionNew(name) PG_WAIT_EXTENSION
#define AmBackgroundWorkerProcess() IsBackgroundWorker

#define gi_may_reindex(relid, roleid) gi_owns_relation(relid, roleid)
#define gi_recomputes_column(command) ((void) (command), false)

#define gi_index_create(heap, name, info, names, collations, classes,         \
						options)                                              \
	index_create(heap, name, InvalidOid, InvalidOid, InvalidOid, InvalidOid,  \
				 info, names, (info)->ii_Am, (heap)->rd_rel->reltablespace,   \
				 collations, classes, options, (Datum) 0, 0, 0, false, true,  \
				 NULL)
#define gi_reindex_relation(relid, params) reindex_relation(relid, 0, params)
#define gi_process_of(vxid) BackendIdGetProc((vxid).backendId)
#endif

#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"

/* The last argument that ExecutorRun() had before 18 */
#define GI_AND_RUN_ONCE(argument)

/* A key that this session logged in with, or NULL */
#define GI_SCRAM_KEY_LENGTH SCRAM_MAX_KEY_LEN
#define gi_scram_key(field)                                                   \
	(MyProcPort != NULL && MyProcPort->has_scram_keys ? MyProcPort->field :   \
														NULL)

#define gi_collation_is_c(oid) (pg_newlocale_from_collation(oid)->collate_is_c)

#define gi_append_prunes_nothing(append) ((append)->part_prune_index = -1)

#define gi_index_beginscan(heap, index, snapshot, nkeys)                      \
	index_beginscan(heap, index, snapshot, NULL, nkeys, 0)

#define gi_without_overlaps(constraint) ((constraint)->without_overlaps)

/* Foreign keys; the first two are arguments of CreateConstraintEntry() */
#define GI_ENFORCED_AND(validated) true, (validated)
#define GI_NO_PERIOD_AND(internal) false, (internal)
#define GI_PARTITIONS_CAN_BE_VALIDATED true
#define gi_has_period(constraint)                                             \
	((constraint)->fk_with_period || (constraint)->pk_with_period)
#define gi_is_not_enforced(constraint)                                        \
	((constraint)->contype == CONSTR_ATTR_NOT_ENFORCED ||                     \
	 ((constraint)->contype == CONSTR_FOREIGN && !(constraint)->is_enforced))
#define gi_constraint_to_relax(command)                                       \
	(((ATAlterConstraint *) (command)->def)->alterEnforceability &&           \
			 !((ATAlterConstraint *) (command)->def)->is_enforced ?           \
		 ((ATAlterConstraint *) (command)->def)->conname :                    \
		 NULL)

#define gi_pathkey_descends(pathkey) ((pathkey)->pk_cmptype == COMPARE_GT)
#define gi_set_sort_direction(clause, descending)                             \
	((clause)->reverse_sort = (descending))
#else /* before 18 */
#define GI_AND_RUN_ONCE(argument) , argument
#define GI_SCRAM_KEY_LENGTH 32
#define gi_scram_key(field) NULL

#define gi_collation_is_c(oid) lc_collate_is_c(oid)

#define gi_append_prunes_nothing(append) ((append)->part_prune_info = NULL)

#define gi_index_beginscan(heap, index, snapshot, nkeys)                      \
	index_beginscan(heap, index, snapshot, nkeys, 0)

#define gi_without_overlaps(constraint) false

#define GI_ENFORCED_AND(validated) (validated)
#define GI_NO_PERIOD_AND(internal) (internal)
#define GI_PARTITIONS_CAN_BE_VALIDATED false
#define gi_has_period(constraint) false
#define gi_is_not_enforced(constraint) ((void) (constraint), false)
#define gi_constraint_to_relax(command) NULL

#define gi_pathkey_descends(pathkey)                                          \
	((pathkey)->pk_strategy == BTGreaterStrategyNumber)
#define gi_set_sort_direction(clause, descending) ((void) (descending))
#endif

#if PG_VERSION_NUM >= 180000
#define gi_plain_index_info(n, am)                                            \
	makeIndexInfo(n, n, am, NIL, NIL, false, false, true, false, false, false)
#elif PG_VERSION_NUM >= 160000
#define gi_plain_index_info(n, am)                                            \
	makeIndexInfo(n, n, am, NIL, NIL, false, false, true, false, false)
#else
#define gi_plain_index_info(n, am)                                            \
	makeIndexInfo(n, n, am, NIL, NIL, false, false, true, false)
#endif

/* To a publisher that core has just checked the credentials for */
#if PG_VERSION_NUM >= 170000
#define gi_walrcv_connect(conninfo, name, error)                              \
	walrcv_connect(conninfo, true, true, false, name, error)
#elif PG_VERSION_NUM >= 160000
#define gi_walrcv_connect(conninfo, name, error)                              \
	walrcv_connect(conninfo, true, false, name, error)
#else
#define gi_walrcv_connect(conninfo, name, error)                              \
	walrcv_connect(conninfo, true, name, error)
#endif

/* For ON CONFLICT, which writes rows as core's executor does */
#if PG_VERSION_NUM >= 160000
#define gi_insert_index_tuples ExecInsertIndexTuples
#define gi_map_from_root(info) ((void) (info))
#define gi_root_to_child_map ExecGetRootToChildMap
#else
typedef bool TU_UpdateIndexes;
#define TU_None false
#define gi_root_to_child_map(info, estate) ((info)->ri_RootToPartitionMap)
#define gi_insert_index_tuples(info, row, estate, update, no_error, conflict, \
							   arbiters, summarizing)                         \
	ExecInsertIndexTuples(info, row, estate, update, no_error, conflict,      \
						  arbiters)
#define gi_map_from_root(info)                                                \
	((info)->ri_RootToPartitionMap = convert_tuples_by_name(                  \
		 RelationGetDescr((info)->ri_RootResultRelInfo->ri_RelationDesc),     \
		 RelationGetDescr((info)->ri_RelationDesc)))
#endif

#if PG_VERSION_NUM >= 180000
#define GI_BEFORE_UPDATE_REST NULL, NULL, false
#define GI_BEFORE_DELETE_REST NULL, NULL, NULL, false
#elif PG_VERSION_NUM >= 160000
#define GI_BEFORE_UPDATE_REST NULL, NULL
#define GI_BEFORE_DELETE_REST NULL, NULL, NULL
#else
#define GI_BEFORE_UPDATE_REST NULL
#define GI_BEFORE_DELETE_REST NULL
#endif
#define gi_before_update_triggers(...)                                        \
	ExecBRUpdateTriggers(__VA_ARGS__, GI_BEFORE_UPDATE_REST)
#define gi_before_delete_triggers(...)                                        \
	ExecBRDeleteTriggers(__VA_ARGS__, GI_BEFORE_DELETE_REST)

#if PG_VERSION_NUM >= 180000
#define gi_check_index_constraints(info, row, estate, tid, arbiters)          \
	ExecCheckIndexConstraints(info, row, estate, tid, &(ItemPointerData){0},  \
							  arbiters)
#define gi_set_returning_rows(estate, info, old_row, new_row)                 \
	do                                                                        \
	{                                                                         \
		ProjectionInfo *returning_ = (info)->ri_projectReturning;             \
                                                                              \
		returning_->pi_exprContext->ecxt_oldtuple =                           \
			(old_row) != NULL ? (old_row) : ExecGetAllNullSlot(estate, info); \
		returning_->pi_exprContext->ecxt_newtuple = (new_row);                \
		returning_->pi_state.flags &= ~EEO_FLAG_OLD_IS_NULL;                  \
		returning_->pi_state.flags |=                                         \
			(old_row) == NULL ? EEO_FLAG_OLD_IS_NULL : 0;                     \
	} while (0)
#else
#define gi_check_index_constraints ExecCheckIndexConstraints
#define gi_set_returning_rows(estate, info, old_row, new_row)                 \
	((void) (old_row))
#endif

/* A minor release added it; the rewriter of earlier ones makes no such check */
#define GI_WCO_VIEW_CONFLICT_CHECK ((WCOKind) (WCO_RLS_MERGE_DELETE_CHECK + 1))

#endif /* GI_COMPAT_H */
