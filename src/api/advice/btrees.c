/*
 * btrees.c
 *	  Advice on the shards that have to read their whole table in a fallback.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_index.h"
#include "catalog/pg_opfamily.h"
#include "nodes/nodeFuncs.h"

#include "api/advice/internal.h"
#include "remote/remote.h"
#include "trust/fallbacks.h"

static const char has_btree_sql[] =
#include "api/advice/has_btree.sql.inc"
	;

typedef struct Inquiry
{
	const GiMember *member;
	List *columns;
	bool has_btree;
} Inquiry;

static bool
is_user_function(Oid function, void *context)
{
	return function >= FirstGenbkiObjectId;
}

static bool
calls_user_function(Node *node, void *context)
{
	return node != NULL &&
		   (check_functions_in_node(node, is_user_function, NULL) ||
			expression_tree_walker(node, calls_user_function, NULL));
}

/* The leading key columns on which postgres_fdw sends conditions to a shard */
static List *
shipped_columns(const GiIndex *index)
{
	List *columns = NIL;

	for (int i = 0; i < index->nkeys &&
					!calls_user_function(index->columns[i].expr, NULL);
		 i++)
	{
		const GiColumn *key = &index->columns[i];
		GiWishColumn *column = palloc0(sizeof(GiWishColumn));

		column->expr = key->expr;
		if (key->descending)
			column->options |= INDOPTION_DESC;
		if (key->nulls_first)
			column->options |= INDOPTION_NULLS_FIRST;
		if (key->opfamily == TEXT_PATTERN_BTREE_FAM_OID ||
			key->opfamily == BPCHAR_PATTERN_BTREE_FAM_OID)
			column->options |= GI_OPTION_PATTERN;
		columns = lappend(columns, column);
	}
	return columns;
}

static void
ask_shard(void *arg)
{
	Inquiry *inquiry = arg;
	const GiPartition *partition = inquiry->member->partition;
	GiWishColumn first = {((GiWishColumn *) linitial(inquiry->columns))->expr};
	const char *params[] = {
		partition->remote_table,
		gi_key_sql(partition->table->relid, partition, list_make1(&first)),
		inquiry->member->index->predicate != NIL ? "t" : "f"};
	PGresult *result = gi_query(gi_connect_owner(partition), has_btree_sql,
								lengthof(params), params);

	inquiry->has_btree = PQgetvalue(result, 0, 0)[0] == 't';
	gi_clear(result);
}

static void
advise_btree(ReturnSetInfo *result, const Inquiry *inquiry, List *fallbacks)
{
	const GiPartition *partition = inquiry->member->partition;
	GiAdvice advice = {
		.relid = partition->table->relid,
		.index = inquiry->member->index,
		.partition = partition,
		.detail =
			"Run this on the shard. Without it, each fallback reads the whole partition."};
	ListCell *cell;

	advice.columns = gi_key_sql(advice.relid, NULL, inquiry->columns);
	advice.statement =
		psprintf("CREATE INDEX ON %s (%s)", partition->remote_table,
				 gi_key_sql(advice.relid, partition, inquiry->columns));
	foreach (cell, fallbacks)
	{
		const GiFallbacks *counted = lfirst(cell);

		if (counted->indexoid == advice.index->oid &&
			counted->partition == partition->relid)
			advice.calls += counted->count;
	}
	gi_advise(result, &advice);
}

/* A server that cannot be reached is tried once, and gets no advice */
void
gi_advise_missing_btrees(ReturnSetInfo *result)
{
	List *fallbacks = gi_fallbacks();
	List *unreachable = NIL;
	ListCell *cell;

	foreach (cell, gi_monitored_indexes())
	{
		const GiIndex *index = lfirst(cell);
		List *columns = shipped_columns(index);

		for (int i = 0; columns != NIL && i < index->table->npartitions; i++)
		{
			const GiPartition *partition = &index->table->partitions[i];
			Inquiry inquiry = {&index->members[i], columns};
			ErrorData *error;

			if (!partition->is_foreign ||
				list_member_oid(unreachable, partition->serverid))
				continue;
			error = gi_attempt(ask_shard, &inquiry);
			if (error == NULL && !inquiry.has_btree)
				advise_btree(result, &inquiry, fallbacks);
			else if (error != NULL && ERRCODE_TO_CATEGORY(error->sqlerrcode) ==
										  ERRCODE_CONNECTION_EXCEPTION)
				unreachable = lappend_oid(unreachable, partition->serverid);
		}
	}
}
