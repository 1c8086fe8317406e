/*
 * text.c
 *	  Writing values and operators so that any server reads them alike.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_operator.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/float.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "remote/remote.h"

static void
pin(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
}

int
gi_formats_pin(void)
{
	int level = NewGUCNestLevel();

	if (DateStyle != USE_ISO_DATES)
		pin("datestyle", "ISO");
	if (IntervalStyle != INTSTYLE_POSTGRES)
		pin("intervalstyle", "postgres");
	if (extra_float_digits < 1)
		pin("extra_float_digits", "3");

	/* This makes regclass and its kin write qualified names. */
	pin("search_path", "pg_catalog");
	return level;
}

void
gi_formats_unpin(int level)
{
	AtEOXact_GUC(true, level);
}

char *
gi_array_literal(Oid type, const Datum *values, const bool *isnull, int n)
{
	StringInfoData literal;
	FmgrInfo output;
	int16 typlen;
	bool typbyval;
	char typalign;
	char delimiter;
	Oid ioparam;
	Oid function;

	get_type_io_data(type, IOFunc_output, &typlen, &typbyval, &typalign,
					 &delimiter, &ioparam, &function);
	fmgr_info(function, &output);
	if (type_is_array(type))
		delimiter = ',';

	initStringInfo(&literal);
	appendStringInfoChar(&literal, '{');
	for (int i = 0; i < n; i++)
	{
		char *text;

		if (i > 0)
			appendStringInfoChar(&literal, delimiter);
		if (isnull != NULL && isnull[i])
		{
			appendStringInfoString(&literal, "NULL");
			continue;
		}

		text = OutputFunctionCall(&output, values[i]);
		appendStringInfoChar(&literal, '"');
		for (const char *c = text; *c; c++)
		{
			if (*c == '"' || *c == '\\')
				appendStringInfoCharMacro(&literal, '\\');
			appendStringInfoCharMacro(&literal, *c);
		}
		appendStringInfoChar(&literal, '"');
		pfree(text);
	}
	appendStringInfoChar(&literal, '}');
	return literal.data;
}

char *
gi_operator_sql(Oid oid)
{
	HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(oid));
	Form_pg_operator form;
	char *sql;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for operator %u", oid);
	form = (Form_pg_operator) GETSTRUCT(tuple);
	sql = psprintf("OPERATOR(%s.%s)",
				   quote_identifier(get_namespace_name(form->oprnamespace)),
				   NameStr(form->oprname));
	ReleaseSysCache(tuple);
	return sql;
}
