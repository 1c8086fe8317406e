/*
 * columns.c
 *	  Recognising an index's columns among the expressions of a query.
 */
#include "postgres.h"

#include "rewrite/rewriteManip.h"

#include "exec/ranges.h"

Node *
gi_strip_relabel(Node *expr)
{
	while (IsA(expr, RelabelType))
		expr = (Node *) ((RelabelType *) expr)->arg;
	return expr;
}

Node *
gi_index_expr(const void *expr, Index varno)
{
	Node *copy = copyObjectImpl(expr);

	if (varno != 1)
		ChangeVarNodes(copy, 1, (int) varno, 0);
	return copy;
}

bool
gi_match_column(const GiIndex *index, int column, int varno, Node *expr)
{
	const GiColumn *definition = &index->columns[column];
	Node *key;

	expr = gi_strip_relabel(expr);
	if (IsA(expr, Var))
	{
		Var *var = (Var *) expr;

		return var->varno == varno && var->varlevelsup == 0 &&
			   var->varattno > 0 && var->varattno == definition->attnum;
	}

	key = gi_strip_relabel(definition->expr);
	if (nodeTag(key) != nodeTag(expr))
		return false;
	if (varno != 1)
		key = gi_index_expr(key, (Index) varno);
	return equal(key, expr);
}
