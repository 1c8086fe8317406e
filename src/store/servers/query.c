/*
 * query.c
 *	  The query that reads some ranges of an index partition on its server.
 *
 * Consecutive ranges that differ only in their values share one subquery,
 * which runs for each element of some arrays.  So a long list of keys does not
 * make a long query.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "store/servers/servers.h"

typedef struct Builder
{
	const GiRequest *request;
	const GiIndex *index;
	char *table;
	StringInfoData sql;
	List *params;
} Builder;

static bool
has_value(const GiCondition *condition)
{
	return condition->strategy <= BTMaxStrategyNumber;
}

static Oid
value_type(const GiIndex *index, const GiCondition *condition)
{
	return get_typtype(condition->type) == TYPTYPE_PSEUDO ?
			   index->columns[condition->column].type :
			   condition->type;
}

/*
 * Comparing a time that has a zone with one that has none depends on the
 * session's time zone.  The server is asked for a wider range, and the caller
 * has to check such a condition itself.
 */
bool
gi_condition_is_local(const GiIndex *index, const GiCondition *condition)
{
	return has_value(condition) &&
		   (condition->type == TIMESTAMPTZOID) !=
			   (index->columns[condition->column].type == TIMESTAMPTZOID);
}

static bool
same_shape(List *a, List *b)
{
	ListCell *x;
	ListCell *y;

	if (list_length(a) != list_length(b))
		return false;
	forboth (x, a, y, b)
	{
		const GiCondition *first = lfirst(x);
		const GiCondition *second = lfirst(y);

		if (first->column != second->column ||
			first->strategy != second->strategy ||
			(has_value(first) && first->type != second->type))
			return false;
	}
	return true;
}

static char *
add_parameter(Builder *builder, char *value)
{
	builder->params = lappend(builder->params, value);
	return psprintf("$%d", list_length(builder->params));
}

static char *
value_text(const Builder *builder, int range, int position)
{
	const GiCondition *condition =
		list_nth(list_nth(builder->request->ranges, range), position);
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(value_type(builder->index, condition), &output,
					  &is_varlena);
	return OidOutputFunctionCall(output, condition->value);
}

/* "value" is SQL for the condition's value, as text or a parameter */
static void
append_condition(Builder *builder, const GiCondition *condition,
				 const char *value)
{
	const GiColumn *column = &builder->index->columns[condition->column];
	const char *name = gi_column_name(builder->index, condition->column);
	StringInfo sql = &builder->sql;

	/* IS NULL would look into the fields of a composite value */
	if (!has_value(condition))
	{
		appendStringInfo(sql, " AND %s IS %sDISTINCT FROM NULL", name,
						 condition->strategy == GI_IS_NULL ? "NOT " : "");
		return;
	}

	value = psprintf("%s::%s", value,
					 gi_type_sql(value_type(builder->index, condition)));
	if (!gi_condition_is_local(builder->index, condition))
	{
		appendStringInfo(sql, " AND %s %s %s", name,
						 gi_operator_sql(gi_column_operator(
							 column, condition->type, condition->strategy)),
						 value);
		return;
	}
	if (condition->strategy <= BTEqualStrategyNumber)
		appendStringInfo(sql, " AND %s <= %s + interval '24h'", name, value);
	if (condition->strategy >= BTEqualStrategyNumber)
		appendStringInfo(sql, " AND %s >= %s - interval '24h'", name, value);
}

static void
append_order(Builder *builder)
{
	const GiIndex *index = builder->index;
	bool backward = ScanDirectionIsBackward(builder->request->direction);

	appendStringInfo(
		&builder->sql, " ORDER BY %s, %s, member %s",
		gi_order_sql(index, 0, index->nkeys, backward),
		gi_order_sql(index, index->row_key, index->ncolumns, backward),
		backward ? "DESC" : "ASC");
}

static void
append_one_range(Builder *builder, int range)
{
	List *conditions = list_nth(builder->request->ranges, range);

	appendStringInfo(&builder->sql,
					 "(SELECT %d, ctid, xmin, * FROM %s WHERE " GI_IN_ORDER,
					 range, builder->table);
	for (int i = 0; i < list_length(conditions); i++)
		append_condition(
			builder, list_nth(conditions, i),
			has_value(list_nth(conditions, i)) ?
				add_parameter(builder, value_text(builder, range, i)) :
				NULL);
	append_order(builder);
	appendStringInfoChar(&builder->sql, ')');
}

/* OFFSET keeps the subquery whole, so it can only be run once for each range */
static void
append_similar_ranges(Builder *builder, List *ranges)
{
	List *conditions =
		list_nth(builder->request->ranges, linitial_int(ranges));
	int n = list_length(ranges);
	Datum *elements = palloc(n * sizeof(Datum));
	StringInfo sql = &builder->sql;

	for (int j = 0; j < n; j++)
		elements[j] = Int32GetDatum(list_nth_int(ranges, j));
	appendStringInfo(
		sql, "(SELECT number, t.* FROM (SELECT unnest(%s::int[]) AS number",
		add_parameter(builder, gi_array_literal(INT4OID, elements, NULL, n)));
	for (int i = 0; i < list_length(conditions); i++)
	{
		if (!has_value(list_nth(conditions, i)))
			continue;
		for (int j = 0; j < n; j++)
			elements[j] = CStringGetTextDatum(
				value_text(builder, list_nth_int(ranges, j), i));
		appendStringInfo(
			sql, ", unnest(%s::text[]) AS value%d",
			add_parameter(builder,
						  gi_array_literal(TEXTOID, elements, NULL, n)),
			i);
	}

	appendStringInfo(
		sql,
		") r, LATERAL (SELECT ctid, xmin, * FROM %s WHERE " GI_IN_ORDER
		" AND number >= 0",
		builder->table);
	for (int i = 0; i < list_length(conditions); i++)
		append_condition(builder, list_nth(conditions, i),
						 psprintf("value%d", i));
	append_order(builder);
	appendStringInfoString(sql, " OFFSET 0) t)");
}

static void
append_ranges(Builder *builder, List *ranges)
{
	if (builder->sql.len > 0)
		appendStringInfoString(&builder->sql, " UNION ALL ");
	if (list_length(ranges) == 1)
		append_one_range(builder, linitial_int(ranges));
	else
		append_similar_ranges(builder, ranges);
}

/*
 * Some range has to concern the index partition.  Call this with the
 * formats pinned.
 */
char *
gi_scan_query(const GiRequest *request, int partition, List **params)
{
	Builder builder = {request, request->index,
					   gi_servers_table_name(request->index, partition)};
	List *similar = NIL;

	*params = NIL;
	if (request->member != 0)
		return psprintf(
			"SELECT 0, ctid, xmin, * FROM %s WHERE member = %d ORDER BY %s",
			builder.table, request->member,
			gi_order_sql(builder.index, builder.index->row_key,
						 builder.index->ncolumns, false));

	initStringInfo(&builder.sql);
	for (int i = 0; i < list_length(request->ranges); i++)
	{
		if (!bms_is_member(partition, request->partitions[i]))
			continue;
		if (similar != NIL &&
			!same_shape(list_nth(request->ranges, i),
						list_nth(request->ranges, linitial_int(similar))))
		{
			append_ranges(&builder, similar);
			similar = NIL;
		}
		similar = lappend_int(similar, i);
	}
	Assert(similar != NIL);
	append_ranges(&builder, similar);
	*params = builder.params;
	return builder.sql.data;
}
