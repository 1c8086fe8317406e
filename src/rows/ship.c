/*
 * ship.c
 *	  Writing an index's expressions for a shard, if it is sure to give the
 *	  same results as the coordinator.
 *
 * "Built in and immutable" does not promise that.  The shard's columns may
 * have other types than the foreign table says, and the shard may have another
 * major version, encoding, locale, or release of its locale library.
 *
 * The text spells out each type and collation.  Where those are what the shard
 * would have chosen, its planner drops them, and so can match its own B-trees.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/string.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "rows/internal.h"

static const char columns_sql[] =
#include "rows/columns.sql.inc"
	;

enum
{
	FIELD_NAME,
	FIELD_TYPE,
	FIELD_TYPMOD,
	FIELD_TYPE_KIND,
	FIELD_TYPE_NAME,
	FIELD_TYPE_SCHEMA,
	FIELD_VERSION,
	FIELD_ENCODING
};

struct GiShipper
{
	GiConn *conn;
	const GiMember *member;
	PGresult *columns;
	bool same_version;
	bool same_encoding;
};

/* What a built-in function's result depends on, beside its arguments */
typedef enum Dependence
{
	ON_NOTHING, /* and it never fails */
	ON_CASE,	/* on which letters have another case; never fails */
	ON_VERSION,
	ON_COLLATION /* and on the version */
} Dependence;

static bool ship(GiShipper *shipper, StringInfo sql, Node *node);

GiShipper *
gi_shipper_begin(GiConn *conn, const GiMember *member)
{
	GiShipper *shipper = palloc0(sizeof(GiShipper));
	const char *table = member->partition->remote_table;
	PGresult *columns = gi_query_often(conn, columns_sql, 1, &table);

	*shipper = (GiShipper){conn, member, columns};
	if (PQntuples(columns) > 0)
	{
		shipper->same_version =
			pg_strtoint32(PQgetvalue(columns, 0, FIELD_VERSION)) / 10000 ==
			PG_VERSION_NUM / 10000;
		shipper->same_encoding = strcmp(PQgetvalue(columns, 0, FIELD_ENCODING),
										GetDatabaseEncodingName()) == 0;
	}
	return shipper;
}

void
gi_shipper_end(GiShipper *shipper)
{
	gi_clear(shipper->columns);
	pfree(shipper);
}

bool
gi_can_ship_text(const GiShipper *shipper, const char *text)
{
	return shipper->same_encoding || pg_is_ascii(text);
}

static const char *
remote_name(const GiShipper *shipper, const Var *var)
{
	return shipper->member->partition->remote_columns[var->varattno - 1];
}

/* One fact about the shard's column, or an empty string if it has none such */
static const char *
remote_fact(const GiShipper *shipper, const Var *var, int field)
{
	for (int i = 0; i < PQntuples(shipper->columns); i++)
		if (strcmp(PQgetvalue(shipper->columns, i, FIELD_NAME),
				   remote_name(shipper, var)) == 0)
			return PQgetvalue(shipper->columns, i, field);
	return "";
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

static bool
is_string(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

/* Is it a built-in type, whose values arrive here as they are there? */
static bool
is_alike(const GiShipper *shipper, const Var *var)
{
	int32 typmod = var->vartypmod;
	Oid type = getBaseTypeAndTypmod(var->vartype, &typmod);
	Oid theirs = atooid(remote_fact(shipper, var, FIELD_TYPE));

	if (type >= FirstGenbkiObjectId ||
		(typmod >= 0 &&
		 typmod != strtol(remote_fact(shipper, var, FIELD_TYPMOD), NULL, 10)))
		return false;
	return type == theirs || (is_integer(type) && is_integer(theirs)) ||
		   (is_string(type) && is_string(theirs));
}

/*
 * Every character that has, or may get, another case; NULL if there is no
 * telling
 */
static text *
all_letters(void)
{
	StringInfoData letters;

	initStringInfo(&letters);
	if (GetDatabaseEncoding() == PG_UTF8)
	{
		for (pg_wchar c = 1; c < 0x20000; c++)
		{
			unsigned char bytes[MAX_UNICODE_EQUIVALENT_STRING + 1] = {0};

			/* Ideographs, syllables, surrogates and private use */
			if ((c >= 0x3400 && c < 0xA000) || (c >= 0xAC00 && c < 0xF900))
				continue;
			appendStringInfoString(&letters,
								   (char *) unicode_to_utf8(c, bytes));
		}
	}
	else if (pg_database_encoding_max_length() == 1)
	{
		for (int c = 1; c <= UCHAR_MAX; c++)
			appendStringInfoChar(&letters, (char) c);
	}
	return letters.len > 0 ? cstring_to_text(letters.data) : NULL;
}

/* Names and versions of locales say too little, so both servers are put to it */
static bool
compare_case(GiConn *conn, Oid collation, const char *clause)
{
	Datum letters = PointerGetDatum(all_letters());
	const char *params[2];
	PGresult *result;
	bool same;

	if (DatumGetPointer(letters) == NULL)
		return false;
	params[0] = TextDatumGetCString(letters);
	params[1] = gi_digest(psprintf("%s%s",
								   TextDatumGetCString(DirectFunctionCall1Coll(
									   lower, collation, letters)),
								   TextDatumGetCString(DirectFunctionCall1Coll(
									   upper, collation, letters))));
	result = gi_query(
		conn,
		psprintf(
			"SELECT WHERE $2 = encode(sha256(convert_to("
			"lower($1::text%s) || upper($1::text%s), getdatabaseencoding())), 'hex')",
			clause, clause),
		2, params);
	same = PQntuples(result) > 0;
	gi_clear(result);
	return same;
}

static bool
has_collation(GiConn *conn, const char *name)
{
	PGresult *result = gi_query(
		conn,
		"SELECT FROM pg_collation WHERE oid = to_regcollation($1) AND collisdeterministic",
		1, &name);
	bool found = PQntuples(result) > 0;

	gi_clear(result);
	return found;
}

/*
 * " COLLATE ...", or NULL unless the collation is deterministic on both servers
 * and, if "case_matters", maps letters alike.  A session asks the shard once.
 */
static char *
collate_clause(const GiShipper *shipper, Oid collation, bool case_matters)
{
	HeapTuple tuple =
		SearchSysCacheCopy1(COLLOID, ObjectIdGetDatum(collation));
	Form_pg_collation form =
		tuple ? (Form_pg_collation) GETSTRUCT(tuple) : NULL;
	char *name;
	char *clause;
	char *key;

	if (form == NULL || form->collnamespace != PG_CATALOG_NAMESPACE ||
		!form->collisdeterministic)
		return NULL;
	name = quote_qualified_identifier("pg_catalog", NameStr(form->collname));
	clause = psprintf(" COLLATE %s", name);
	if (collation == C_COLLATION_OID ||
		(collation == DEFAULT_COLLATION_OID && !case_matters))
		return clause;

	key = psprintf("%d%s", case_matters, clause);
	if (gi_note_get(shipper->conn, key) == NULL)
	{
		bool agrees = has_collation(shipper->conn, name) &&
					  (!case_matters ||
					   (shipper->same_encoding &&
						compare_case(shipper->conn, collation, clause)));

		gi_note_set(shipper->conn, key, agrees ? "t" : "f");
	}
	return gi_note_get(shipper->conn, key)[0] == 't' ? clause : NULL;
}

static Dependence
dependence_of(Oid function)
{
	switch (function)
	{
		case F_LOWER_TEXT:
		case F_UPPER_TEXT:
			return ON_CASE;
		case F_BTRIM_TEXT:
		case F_BTRIM_TEXT_TEXT:
		case F_LTRIM_TEXT:
		case F_LTRIM_TEXT_TEXT:
		case F_RTRIM_TEXT:
		case F_RTRIM_TEXT_TEXT:
		case F_LEFT:
		case F_RIGHT:
		case F_REPLACE:
		case F_TRANSLATE:
		case F_TEXTCAT:
		case F_TEXT_BPCHAR:
		case F_TEXTEQ:
		case F_TEXTNE:
		case F_BOOLEQ:
		case F_INT4EQ:
		case F_INT4NE:
		case F_INT8_INT4:
		case F_JSONB_OBJECT_FIELD:
		case F_JSONB_OBJECT_FIELD_TEXT:
		case F_JSONB_EXTRACT_PATH:
		case F_JSONB_EXTRACT_PATH_TEXT:
			return ON_NOTHING;
		case F_MD5_TEXT:
		case F_LENGTH_TEXT:
		case F_SUBSTR_TEXT_INT4:
		case F_SUBSTR_TEXT_INT4_INT4:
		case F_SUBSTRING_TEXT_INT4:
		case F_SUBSTRING_TEXT_INT4_INT4:
		case F_SPLIT_PART:
		case F_LPAD_TEXT_INT4_TEXT:
		case F_RPAD_TEXT_INT4_TEXT:
		case F_DATE_TRUNC_TEXT_TIMESTAMP:
			return ON_VERSION;
		default:
			return ON_COLLATION;
	}
}

/* Not so floats, time zones, text search and all that names a catalog's row */
static bool
is_exact(Oid type)
{
	return is_integer(type) || is_string(type) || type == BOOLOID ||
		   type == NUMERICOID || type == BPCHAROID || type == BYTEAOID ||
		   type == UUIDOID || type == DATEOID || type == TIMEOID ||
		   type == TIMESTAMPOID || type == INTERVALOID || type == INETOID;
}

/* What may fail must not see the rows that the index's predicate excludes */
static bool
may_ship_any(const GiShipper *shipper)
{
	return shipper->same_version && shipper->same_encoding &&
		   shipper->member->index->predicate == NIL;
}

static bool
gives_same_result(const GiShipper *shipper, Oid function, Oid collation,
				  List *args)
{
	Dependence dependence = dependence_of(function);
	ListCell *cell;

	if (OidIsValid(collation) && !shipper->same_encoding)
		return false;
	if (dependence <= ON_CASE)
		return true;

	/* A hash depends on the processor's byte order. */
	if (function >= FirstGenbkiObjectId || !may_ship_any(shipper) ||
		func_volatile(function) != PROVOLATILE_IMMUTABLE ||
		!is_exact(get_func_rettype(function)) ||
		strstr(get_func_name(function), "hash") != NULL)
		return false;
	foreach (cell, args)
		if (!is_exact(exprType(lfirst(cell))))
			return false;
	return dependence == ON_VERSION || !OidIsValid(collation) ||
		   collation == C_COLLATION_OID;
}

/* A parenthesized list, whose strings all get one collation */
static bool
ship_list(GiShipper *shipper, StringInfo sql, List *args,
		  const char *separator, Oid collation, bool case_matters)
{
	ListCell *cell;

	appendStringInfoChar(sql, '(');
	foreach (cell, args)
	{
		Node *arg = lfirst(cell);
		const char *clause = "";

		if (type_is_collatable(exprType(arg)))
			clause = collate_clause(shipper, collation, case_matters);
		if (foreach_current_index(cell) > 0)
			appendStringInfoString(sql, separator);
		if (clause == NULL || !ship(shipper, sql, arg))
			return false;

		/* Such a constant yields to the others, as it does in a B-tree's key. */
		if (!IsA(arg, Const) || exprCollation(arg) != DEFAULT_COLLATION_OID)
			appendStringInfoString(sql, clause);
	}
	appendStringInfoChar(sql, ')');
	return true;
}

static bool
ship_call(GiShipper *shipper, StringInfo sql, Oid function, Oid collation,
		  List *args, const char *separator)
{
	return gives_same_result(shipper, function, collation, args) &&
		   ship_list(shipper, sql, args, separator, collation,
					 dependence_of(function) == ON_CASE);
}

static bool
append_cast(StringInfo sql, Oid type)
{
	type = getBaseType(type);
	appendStringInfo(sql, "::%s", format_type_with_typemod(type, -1));
	return type < FirstGenbkiObjectId;
}

static bool
ship_column(const GiShipper *shipper, StringInfo sql, const Var *var)
{
	if (var->varattno <= 0 || !is_alike(shipper, var))
		return false;
	appendStringInfoString(sql, quote_identifier(remote_name(shipper, var)));
	return atooid(remote_fact(shipper, var, FIELD_TYPE)) ==
			   getBaseType(var->vartype) ||
		   append_cast(sql, var->vartype);
}

static bool
ship_constant(const GiShipper *shipper, StringInfo sql, const Const *constant)
{
	char *value = "NULL";
	Oid output;
	bool is_varlena;

	getTypeOutputInfo(constant->consttype, &output, &is_varlena);
	if (!constant->constisnull)
		value = quote_literal_cstr(
			OidOutputFunctionCall(output, constant->constvalue));
	appendStringInfoString(sql, value);
	return gi_can_ship_text(shipper, value) &&
		   append_cast(sql, constant->consttype);
}

/* A cast through text, between types that have one way to be written */
static bool
is_plain_cast(const GiShipper *shipper, Oid from, Oid to)
{
	Oid other = is_string(from) ? to : from;

	return (is_string(to) || (is_string(from) && may_ship_any(shipper))) &&
		   (is_integer(other) || other == NUMERICOID || other == UUIDOID);
}

static bool
ship(GiShipper *shipper, StringInfo sql, Node *node)
{
	check_stack_depth();
	switch (nodeTag(node))
	{
		case T_Var:
			return ship_column(shipper, sql, (Var *) node);
		case T_Const:
			return ship_constant(shipper, sql, (Const *) node);
		case T_RelabelType:
			return ship(shipper, sql, (Node *) ((RelabelType *) node)->arg) &&
				   append_cast(sql, exprType(node));
		case T_CoerceViaIO:
		{
			Node *arg = (Node *) ((CoerceViaIO *) node)->arg;

			return is_plain_cast(shipper, exprType(arg), exprType(node)) &&
				   ship(shipper, sql, arg) && append_cast(sql, exprType(node));
		}
		case T_FuncExpr:
		{
			FuncExpr *call = (FuncExpr *) node;

			appendStringInfoString(
				sql, quote_qualified_identifier("pg_catalog",
												get_func_name(call->funcid)));
			return !call->funcvariadic &&
				   ship_call(shipper, sql, call->funcid, call->inputcollid,
							 call->args, ", ");
		}
		case T_OpExpr:
		{
			OpExpr *call = (OpExpr *) node;

			return call->opno < FirstGenbkiObjectId &&
				   list_length(call->args) == 2 &&
				   ship_call(shipper, sql, get_opcode(call->opno),
							 call->inputcollid, call->args,
							 psprintf(" %s ", gi_operator_sql(call->opno)));
		}
		case T_CoalesceExpr:
			appendStringInfoString(sql, "COALESCE");
			return ship_list(shipper, sql, ((CoalesceExpr *) node)->args, ", ",
							 exprCollation(node), false);
		case T_NullTest:
		{
			NullTest *test = (NullTest *) node;

			appendStringInfoChar(sql, '(');
			if (test->argisrow || !ship(shipper, sql, (Node *) test->arg))
				return false;
			appendStringInfoString(sql, test->nulltesttype == IS_NULL ?
											" IS NULL)" :
											" IS NOT NULL)");
			return true;
		}
		case T_BoolExpr:
		{
			BoolExpr *logic = (BoolExpr *) node;

			appendStringInfoString(sql,
								   logic->boolop == NOT_EXPR ? "(NOT " : "(");
			if (!ship_list(shipper, sql, logic->args,
						   logic->boolop == OR_EXPR ? " OR " : " AND ",
						   InvalidOid, false))
				return false;
			appendStringInfoChar(sql, ')');
			return true;
		}
		default:
			return false;
	}
}

char *
gi_ship_expression(GiShipper *shipper, Node *expr)
{
	StringInfoData sql;

	initStringInfo(&sql);
	return ship(shipper, &sql,
				(Node *) expression_planner(copyObject((Expr *) expr))) ?
			   sql.data :
			   NULL;
}

bool
gi_ship_key_column(GiShipper *shipper, const GiColumn *column,
				   GiShippedColumn *shipped)
{
	const Var *var = column->attnum != 0 ? castNode(Var, column->expr) : NULL;

	*shipped = (GiShippedColumn){.equals = "OPERATOR(pg_catalog.=)"};

	/* Without the type's hash function, a class has an equality of its own. */
	if (column->named_class && column->hash == NULL)
		return false;
	if (OidIsValid(column->collation) &&
		!get_collation_isdeterministic(column->collation))
		return false;
	if (var != NULL)
		shipped->value = quote_identifier(remote_name(shipper, var));

	/* The shard's enum may lack a label that ours has. */
	if (var != NULL && type_is_enum(column->type))
	{
		shipped->value = psprintf("%s::text", shipped->value);
		shipped->type = "text";
		return remote_fact(shipper, var, FIELD_TYPE_KIND)[0] == TYPTYPE_ENUM;
	}

	/* A citext is compared as lower() gives it in the default collation. */
	if (var != NULL &&
		strcmp(get_func_name(column->compare->fn_oid), "citext_cmp") == 0)
	{
		const char *schema = remote_fact(shipper, var, FIELD_TYPE_SCHEMA);

		shipped->equals = psprintf("OPERATOR(%s.=)", schema);
		shipped->type = psprintf("%s.citext", schema);
		return strcmp(remote_fact(shipper, var, FIELD_TYPE_NAME), "citext") ==
				   0 &&
			   collate_clause(shipper, DEFAULT_COLLATION_OID, true) != NULL;
	}

	/* There are no arrays of arrays, and a regclass names what is here. */
	if (column->type >= FirstGenbkiObjectId ||
		IsPolymorphicType(column->opcintype) ||
		column->opcintype == RECORDOID ||
		(column->opcintype == OIDOID && column->type != OIDOID))
		return false;
	shipped->type = format_type_with_typemod(column->type, -1);
	if (var != NULL)
		return is_alike(shipper, var);
	shipped->value = gi_ship_expression(shipper, column->expr);
	return shipped->value != NULL;
}
