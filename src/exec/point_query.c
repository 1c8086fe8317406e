/*
 * point_query.c
 *	  Recognising a scan of postgres_fdw that asks for one row by its row key.
 *
 * postgres_fdw writes constants into its query, which the shard then has to
 * parse and plan each time.  That is most of the work if it wants one row, and
 * then one plan is good for all values.  So such a query is written anew, with
 * parameters, and can be prepared.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "exec/fast_read.h"
#include "remote/remote.h"
#include "tricks/foreign_scan.h"

typedef struct Writer
{
	const GiPartition *partition;
	const GiIndex *index; /* any of the table's, for its row key */
	AttrMap *map; /* the root's attribute numbers, by the partition's */
	StringInfoData where;
	List *params;
	List *typing;	  /* the columns that give a parameter its type */
	Bitmapset *fixed; /* the row key's columns that have a value */
} Writer;

static const char *
column_name(const Writer *writer, int attnum)
{
	return quote_identifier(
		writer->partition
			->remote_columns[writer->map->attnums[attnum - 1] - 1]);
}

static Node *
uncast(Node *node)
{
	while (IsA(node, RelabelType) &&
		   ((RelabelType *) node)->relabelformat == COERCE_IMPLICIT_CAST)
		node = (Node *) ((RelabelType *) node)->arg;
	return node;
}

/*
 * As with postgres_fdw, a string that has the column's type is given none, so
 * that the shard's column can be of another, such as an enum.
 */
static void
append_operand(Writer *writer, Node *operand, const Var *column, bool is_alike)
{
	Oid type = exprType(operand);

	if (operand == (const Node *) column)
	{
		appendStringInfoString(&writer->where,
							   column_name(writer, column->varattno));
		return;
	}

	writer->params = lappend(writer->params, operand);
	appendStringInfo(&writer->where, "$%d", list_length(writer->params));
	if (!IsA(operand, Const) || !is_alike ||
		TypeCategory(type) == TYPCATEGORY_NUMERIC)
		appendStringInfo(&writer->where, "::%s",
						 format_type_extended(type, -1,
											  FORMAT_TYPE_TYPEMOD_GIVEN |
												  FORMAT_TYPE_FORCE_QUALIFY));
	else
		writer->typing =
			list_append_unique_int(writer->typing, column->varattno);
}

/* Returns false unless it compares a column with a value */
static bool
append_condition(Writer *writer, const OpExpr *op)
{
	const GiIndex *index = writer->index;
	Node *left;
	Node *right;
	Node *value;
	const Var *column;
	bool is_alike;

	if (!IsA(op, OpExpr) || list_length(op->args) != 2)
		return false;
	left = uncast(linitial(op->args));
	right = uncast(lsecond(op->args));
	column = (Var *) (IsA(left, Var) ? left : right);
	value = IsA(left, Var) ? right : left;
	if (!IsA(column, Var) || column->varattno <= 0 ||
		!(IsA(value, Const) || IsA(value, Param)))
		return false;

	if (writer->params != NIL)
		appendStringInfoString(&writer->where, " AND ");
	is_alike = exprType(linitial(op->args)) == exprType(lsecond(op->args));
	append_operand(writer, left, column, is_alike);
	appendStringInfo(&writer->where, " %s ", gi_operator_sql(op->opno));
	append_operand(writer, right, column, is_alike);

	for (int i = index->row_key; i < index->ncolumns; i++)
		if (index->columns[i].attnum ==
				writer->map->attnums[column->varattno - 1] &&
			get_op_opfamily_strategy(op->opno, index->columns[i].opfamily) ==
				BTEqualStrategyNumber)
			writer->fixed = bms_add_member(writer->fixed, i);
	return true;
}

/* Only the text shows these.  An ORDER BY means nothing for one row. */
static bool
may_skip_rows(const char *sql)
{
	return strstr(sql, " LIMIT ") != NULL || strstr(sql, " OFFSET ") != NULL;
}

/*
 * A prepared statement keeps the types of its parameters when the table is
 * altered, and would round their values.  But it fails if the types of its
 * result change, so that gets a null of each column which they depend on.
 */
static char *
select_list(const Writer *writer, List *attnums)
{
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&list);
	foreach (cell, attnums)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "",
						 column_name(writer, lfirst_int(cell)));
	foreach (cell, list_difference_int(writer->typing, attnums))
		appendStringInfo(&list, "%sCASE WHEN false THEN %s END",
						 list.len > 0 ? ", " : "",
						 column_name(writer, lfirst_int(cell)));
	return list.data;
}

char *
gi_point_query(const ForeignScanState *node, const GiPartition *partition,
			   List **params)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	Writer writer = {partition, linitial(partition->table->indexes)};
	ListCell *cell;

	if (plan->scan.scanrelid == 0 || plan->fdw_recheck_quals == NIL ||
		may_skip_rows(gi_foreign_query(plan).sql))
		return NULL;
	writer.map = build_attrmap_by_name(
		partition->table->desc, RelationGetDescr(node->ss.ss_currentRelation),
		false);

	initStringInfo(&writer.where);
	foreach (cell, plan->fdw_recheck_quals)
		if (!append_condition(&writer, lfirst(cell)))
			return NULL;
	if (bms_num_members(writer.fixed) <
		writer.index->ncolumns - writer.index->row_key)
		return NULL;

	*params = writer.params;
	return psprintf("SELECT %s FROM %s WHERE %s",
					select_list(&writer, gi_foreign_query(plan).attnums),
					partition->remote_table, writer.where.data);
}
