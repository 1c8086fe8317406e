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
	StringInfoData sql;
	List *params;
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
append_operand(Writer *writer, Node *operand, const Var *column)
{
	Oid type = exprType(operand);

	if (operand == (const Node *) column)
	{
		appendStringInfoString(&writer->sql,
							   column_name(writer, column->varattno));
		return;
	}

	writer->params = lappend(writer->params, operand);
	appendStringInfo(&writer->sql, "$%d", list_length(writer->params));
	if (!IsA(operand, Const) || type != column->vartype ||
		TypeCategory(type) == TYPCATEGORY_NUMERIC)
		appendStringInfo(&writer->sql, "::%s",
						 format_type_extended(type, -1,
											  FORMAT_TYPE_TYPEMOD_GIVEN |
												  FORMAT_TYPE_FORCE_QUALIFY));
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

	if (!IsA(op, OpExpr) || list_length(op->args) != 2)
		return false;
	left = uncast(linitial(op->args));
	right = uncast(lsecond(op->args));
	column = (Var *) (IsA(left, Var) ? left : right);
	value = IsA(left, Var) ? right : left;
	if (!IsA(column, Var) || column->varattno <= 0 ||
		!(IsA(value, Const) || IsA(value, Param)))
		return false;

	appendStringInfoString(&writer->sql,
						   writer->params == NIL ? " WHERE " : " AND ");
	append_operand(writer, left, column);
	appendStringInfo(&writer->sql, " %s ", gi_operator_sql(op->opno));
	append_operand(writer, right, column);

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

char *
gi_point_query(const ForeignScanState *node, const GiPartition *partition,
			   List **params)
{
	const ForeignScan *plan = (ForeignScan *) node->ss.ps.plan;
	List *attnums = gi_foreign_query(plan).attnums;
	Writer writer = {partition, linitial(partition->table->indexes)};
	ListCell *cell;

	if (plan->scan.scanrelid == 0 || plan->fdw_recheck_quals == NIL ||
		may_skip_rows(gi_foreign_query(plan).sql))
		return NULL;
	writer.map = build_attrmap_by_name(
		partition->table->desc, RelationGetDescr(node->ss.ss_currentRelation),
		false);

	initStringInfo(&writer.sql);
	appendStringInfoString(&writer.sql,
						   attnums != NIL ? "SELECT" : "SELECT NULL");
	foreach (cell, attnums)
		appendStringInfo(&writer.sql, "%s %s",
						 cell == list_head(attnums) ? "" : ",",
						 column_name(&writer, lfirst_int(cell)));
	appendStringInfo(&writer.sql, " FROM %s", partition->remote_table);
	foreach (cell, plan->fdw_recheck_quals)
		if (!append_condition(&writer, lfirst(cell)))
			return NULL;

	*params = writer.params;
	return bms_num_members(writer.fixed) ==
				   writer.index->ncolumns - writer.index->row_key ?
			   writer.sql.data :
			   NULL;
}
