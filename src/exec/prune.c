/*
 * prune.c
 *	  Leaving out the partitions that the partition key rules out.
 *
 * A query that names its shard must not come to depend on the others because
 * an index has entries for them.  Core prunes at run time only under an
 * Append, so the values are made constants and given to the planner's pruning.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "partitioning/partdesc.h"
#include "partitioning/partprune.h"
#include "utils/partcache.h"
#include "utils/rel.h"

#include "exec/exec.h"
#include "exec/scan.h"

static List *
constant_quals(GiScan *scan)
{
	List *quals = copyObject(gi_scan_quals(scan, scan->plan.pruning_quals));
	ListCell *qual;
	ListCell *operand;

	foreach (qual, quals)
		foreach (operand, lfirst_node(OpExpr, qual)->args)
			if (!contain_var_clause(lfirst(operand)))
				lfirst(operand) = gi_scan_evaluate(scan, lfirst(operand));
	return quals;
}

/* Relies on prune_append_rel_partitions() reading only these fields */
Bitmapset *
gi_surviving_children(Relation table, PartitionDesc desc, List *key_exprs,
					  List *quals)
{
	PartitionKey key = RelationGetPartitionKey(table);
	PartitionSchemeData scheme = {.strategy = key->strategy,
								  .partnatts = key->partnatts,
								  .partopfamily = key->partopfamily,
								  .partopcintype = key->partopcintype,
								  .partcollation = key->partcollation,
								  .parttyplen = key->parttyplen,
								  .parttypbyval = key->parttypbyval,
								  .partsupfunc = key->partsupfunc};
	List *exprs[PARTITION_MAX_KEYS];
	RelOptInfo rel = {.type = T_RelOptInfo,
					  .baserestrictinfo = quals,
					  .part_scheme = &scheme,
					  .nparts = desc->nparts,
					  .boundinfo = desc->boundinfo,
					  .partexprs = exprs};

	for (int i = 0; i < key->partnatts; i++)
		exprs[i] = list_make1(list_nth(key_exprs, i));
	return prune_append_rel_partitions(&rel);
}

Bitmapset *
gi_prune(GiScan *scan)
{
	Relation root = scan->base.ss.ss_currentRelation;
	List *quals = constant_quals(scan);
	Bitmapset *pruned = bms_add_range(NULL, 0, scan->table->npartitions - 1);
	List *relids = NIL;
	PartitionDesc desc = RelationGetPartitionDesc(root, false);
	Bitmapset *children =
		gi_surviving_children(root, desc, scan->plan.partition_key, quals);

	for (int i = -1; (i = bms_next_member(children, i)) >= 0;)
		relids = desc->is_leaf[i] ?
					 lappend_oid(relids, desc->oids[i]) :
					 list_concat(relids, find_all_inheritors(desc->oids[i],
															 NoLock, NULL));

	for (int i = 0; i < list_length(relids); i++)
	{
		const GiPartition *leaf =
			gi_partition_get(scan->table, list_nth_oid(relids, i));

		if (leaf != NULL)
			pruned = bms_del_member(pruned, leaf->position);
	}
	return pruned;
}
