/*
 * filter.c
 *	  Letting a shard skip the rows that a scan does not want.
 *
 * A filter may pass too many rows, since the caller looks at each.  It must
 * never hold back one that is wanted.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "rows/internal.h"

/* One end of a range, on the leading columns that all servers order alike */
static void
append_bound(StringInfo sql, const GiMember *member, const char *comparison,
			 const Datum *bound, int n)
{
	const GiColumn *columns = member->index->columns + member->index->row_key;
	StringInfoData names;
	StringInfoData values;

	initStringInfo(&names);
	initStringInfo(&values);
	for (int i = 0; i < n && !OidIsValid(columns[i].collation) &&
					columns[i].type < FirstGenbkiObjectId;
		 i++)
	{
		const char *comma = i > 0 ? ", " : "";
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(columns[i].type, &output, &is_varlena);
		appendStringInfo(
			&names, "%s%s", comma,
			quote_identifier(
				member->partition->remote_columns[columns[i].attnum - 1]));
		appendStringInfo(
			&values, "%s%s::%s", comma,
			quote_literal_cstr(OidOutputFunctionCall(output, bound[i])),
			format_type_with_typemod(columns[i].type, -1));
	}
	if (names.len > 0)
		appendStringInfo(sql, " AND (%s) %s (%s)", names.data, comparison,
						 values.data);
}

/* One column of the keys, without its nulls, as an array for the shard */
static char *
key_array(const GiIndex *index, List *keys, int column, const char *type,
		  bool *any_null)
{
	Datum *values = palloc(list_length(keys) * sizeof(Datum));
	int n = 0;
	ListCell *cell;

	foreach (cell, keys)
		if (!((GiEntry *) lfirst(cell))->isnull[column])
			values[n++] = ((GiEntry *) lfirst(cell))->values[column];
	*any_null = n < list_length(keys);
	return psprintf("%s::%s[]",
					quote_literal_cstr(gi_array_literal(
						index->columns[column].type, values, NULL, n)),
					type);
}

/*
 * A list of values for each column would make a B-tree try all combinations,
 * so several columns are joined with their lists, side by side.
 */
static void
append_keys(StringInfo sql, GiShipper *shipper, const GiIndex *index,
			List *keys)
{
	StringInfoData arrays;
	StringInfoData names;
	StringInfoData join;
	char *only = NULL;
	int njoined = 0;

	initStringInfo(&arrays);
	initStringInfo(&names);
	initStringInfo(&join);
	for (int i = 0; i < index->nkeys; i++)
	{
		GiShippedColumn column;
		bool any_null;
		char *array;

		if (!gi_ship_key_column(shipper, &index->columns[i], &column))
			continue;
		array = key_array(index, keys, i, column.type, &any_null);
		if (!gi_can_ship_text(shipper, array))
			continue;

		if (any_null)
			appendStringInfo(sql, " AND (%s %s ANY (%s) OR %s IS NULL)",
							 column.value, column.equals, array, column.value);
		else if (list_length(keys) == 1)
			appendStringInfo(sql, " AND %s %s ANY (%s)", column.value,
							 column.equals, array);
		else
		{
			const char *comma = njoined++ > 0 ? ", " : "";

			only = psprintf(" AND %s %s ANY (%s)", column.value, column.equals,
							array);
			appendStringInfo(&arrays, "%sunnest(%s)", comma, array);
			appendStringInfo(&names, "%s\"?%d?\"", comma, i);
			appendStringInfo(&join, " AND %s %s \"?%d?\"", column.value,
							 column.equals, i);
		}
	}
	if (njoined == 1)
		appendStringInfoString(sql, only);
	else if (njoined > 1)
		appendStringInfo(
			sql,
			" AND EXISTS (SELECT FROM ROWS FROM (%s) AS \"?keys?\" (%s) WHERE true%s)",
			arrays.data, names.data, join.data);
}

/* With these the shard can use a partial B-tree */
static void
append_predicate(StringInfo sql, GiShipper *shipper, const GiIndex *index)
{
	ListCell *cell;

	foreach (cell, index->predicate)
	{
		const char *condition = gi_ship_expression(shipper, lfirst(cell));

		if (condition != NULL)
			appendStringInfo(sql, " AND %s", condition);
	}
}

void
gi_append_scan_filter(StringInfo sql, GiConn *conn, const GiRowScan *scan,
					  const GiMember *member)
{
	int formats = gi_formats_pin();

	append_bound(sql, member, ">=", scan->range.from, scan->range.nfrom);
	append_bound(sql, member, "<=", scan->range.to, scan->range.nto);
	if (scan->keys != NIL)
	{
		GiShipper *shipper = gi_shipper_begin(conn, member);

		append_keys(sql, shipper, member->index, scan->keys);
		append_predicate(sql, shipper, member->index);
		gi_shipper_end(shipper);
	}
	gi_formats_unpin(formats);
}
