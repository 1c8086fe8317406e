/*
 * key_sql.c
 *	  Writing the key of a CREATE INDEX statement.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "api/advice/internal.h"

/* Has the table's columns under the names that they have on a shard */
static List *
shard_context(const GiPartition *partition)
{
	const GiTable *table = partition->table;
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	PlannedStmt *stmt = makeNode(PlannedStmt);
	List *names = NIL;

	for (int i = 0; i < table->desc->natts; i++)
		names = lappend(
			names, makeString(TupleDescAttr(table->desc, i)->attisdropped ?
								  "" :
								  partition->remote_columns[i]));
	rte->rtekind = RTE_RELATION;
	rte->relid = table->relid;
	rte->relkind = RELKIND_PARTITIONED_TABLE;
	rte->alias = rte->eref = makeAlias(partition->name, names);
	stmt->rtable = list_make1(rte);
	return deparse_context_for_plan_tree(stmt, list_make1(partition->name));
}

/* The planner has made relabellings of them, which would be printed as casts */
static Node *
restore_collations(Node *node, void *context)
{
	RelabelType *relabel;
	CollateExpr *collate;

	node = expression_tree_mutator(node, restore_collations, context);
	relabel = (RelabelType *) node;
	if (node == NULL || !IsA(node, RelabelType) ||
		!OidIsValid(relabel->resultcollid) ||
		relabel->resultcollid == exprCollation((Node *) relabel->arg))
		return node;

	collate = makeNode(CollateExpr);
	collate->arg = relabel->resulttype == exprType((Node *) relabel->arg) ?
					   relabel->arg :
					   (Expr *) relabel;
	collate->collOid = relabel->resultcollid;
	return (Node *) collate;
}

/* Does CREATE INDEX take it as it is printed, without further parentheses? */
static bool
stands_alone(const Node *expr)
{
	return IsA(expr, Var) || IsA(expr, OpExpr) ||
		   (IsA(expr, FuncExpr) &&
			((FuncExpr *) expr)->funcformat == COERCE_EXPLICIT_CALL);
}

static void
append_column(StringInfo sql, const GiWishColumn *column, List *context)
{
	Node *expr = restore_collations(column->expr, NULL);
	bool descending = (column->options & INDOPTION_DESC) != 0;
	bool nulls_first = (column->options & INDOPTION_NULLS_FIRST) != 0;

	appendStringInfo(sql, stands_alone(expr) ? "%s" : "(%s)",
					 deparse_expression(expr, context, false, true));
	if (OidIsValid(column->collation))
		appendStringInfo(sql, " COLLATE %s",
						 generate_collation_name(column->collation));
	if ((column->options & GI_OPTION_PATTERN) != 0)
		appendStringInfoString(sql, getBaseType(exprType(expr)) == BPCHAROID ?
										" bpchar_pattern_ops" :
										" text_pattern_ops");
	if (descending)
		appendStringInfoString(sql, " DESC");
	if (nulls_first != descending)
		appendStringInfoString(sql,
							   nulls_first ? " NULLS FIRST" : " NULLS LAST");
}

char *
gi_key_sql(Oid relid, const GiPartition *partition, List *columns)
{
	List *context = partition != NULL ?
						shard_context(partition) :
						deparse_context_for(get_rel_name(relid), relid);
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	foreach (cell, columns)
	{
		if (sql.len > 0)
			appendStringInfoString(&sql, ", ");
		append_column(&sql, lfirst(cell), context);
	}
	return sql.data;
}
