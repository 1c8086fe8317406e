/*
 * filter.c
 *	  Letting a shard skip the rows that a scan does not want.
 *
 * A filter may pass too many rows, since the caller looks at each.  It must
 * never hold back one that is wanted.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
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

/* Is "=" on the shard sure to hold for all values that are equal here? */
static bool
can_filter_on(const GiColumn *column)
{
	return column->attnum != 0 && column->type < FirstGenbkiObjectId &&
		   !IsPolymorphicType(column->opcintype) &&
		   column->opcintype != RECORDOID &&
		   (!OidIsValid(column->collation) ||
			get_collation_isdeterministic(column->collation));
}

static void
append_keys(StringInfo sql, const GiMember *member, List *keys)
{
	const GiColumn *columns = member->index->columns;
	int n = list_length(keys);
	Datum *values = palloc(n * sizeof(Datum));
	bool *isnull = palloc(n * sizeof(bool));
	bool any_null = false;
	const char *name;
	int c = 0;

	while (!can_filter_on(&columns[c]))
		if (++c == member->index->nkeys)
			return;

	for (int i = 0; i < n; i++)
	{
		const GiEntry *key = list_nth(keys, i);

		values[i] = key->values[c];
		any_null |= isnull[i] = key->isnull[c];
	}

	name = quote_identifier(
		member->partition->remote_columns[columns[c].attnum - 1]);
	appendStringInfo(sql, " AND (%s = ANY (%s)", name,
					 quote_literal_cstr(gi_array_literal(columns[c].type,
														 values, isnull, n)));
	if (any_null)
		appendStringInfo(sql, " OR %s IS NULL", name);
	appendStringInfoChar(sql, ')');
}

void
gi_append_scan_filter(StringInfo sql, const GiRowScan *scan,
					  const GiMember *member)
{
	int formats = gi_formats_pin();

	append_bound(sql, member, ">=", scan->range.from, scan->range.nfrom);
	append_bound(sql, member, "<=", scan->range.to, scan->range.nto);
	if (scan->keys != NIL)
		append_keys(sql, member, scan->keys);
	gi_formats_unpin(formats);
}
