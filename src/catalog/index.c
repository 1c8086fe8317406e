/*
 * index.c
 *	  Loading an index: its columns, its options and its members.
 *
 * The definition is read from pg_index rather than from the relcache, which
 * would need a lock on each index for every statement.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/nbtree.h"
#include "catalog/pg_am.h"
#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "common/string.h"
#include "foreign/foreign.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "catalog/mask.h"
#include "catalog/options.h"
#include "catalog/private.h"
#include "catalog/splits.h"

bool gi_always_passive;

bool
gi_is_global_index(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Oid am;

	if (!HeapTupleIsValid(tuple))
		return false;
	am = ((Form_pg_class) GETSTRUCT(tuple))->relam;
	ReleaseSysCache(tuple);

	return OidIsValid(am) && am == get_am_oid(GI_ACCESS_METHOD, true);
}

static Datum
index_attribute(HeapTuple tuple, AttrNumber column)
{
	bool isnull;
	Datum value = SysCacheGetAttr(INDEXRELID, tuple, column, &isnull);

	return isnull ? (Datum) 0 : value;
}

/*
 * The expressions or the predicate, simplified as the planner simplifies the
 * clauses that they are to match.  This inlines functions, and the result will
 * run as the table's owner, so the session's search_path must have no say.
 */
static Node *
stored_expression(const GiTable *table, HeapTuple tuple, AttrNumber column)
{
	Datum stored = index_attribute(tuple, column);
	bool needs_snapshot = !ActiveSnapshotSet();
	GiSavedRole saved;
	Node *node;

	if (stored == (Datum) 0)
		return NULL;

	if (needs_snapshot)
		PushActiveSnapshot(GetCatalogSnapshot(IndexRelationId));
	gi_become(table->owner, &saved);
	node = eval_const_expressions(NULL,
								  stringToNode(TextDatumGetCString(stored)));
	gi_unbecome(&saved);
	if (needs_snapshot)
		PopActiveSnapshot();

	if (column == Anum_pg_index_indpred)
		node = (Node *) make_ands_implicit(
			canonicalize_qual((Expr *) node, false));
	fix_opfuncids(node);
	return node;
}

static Node *
column_var(const GiTable *table, AttrNumber attnum)
{
	Form_pg_attribute column = TupleDescAttr(table->desc, attnum - 1);

	return (Node *) makeVar(1, attnum, column->atttypid, column->atttypmod,
							column->attcollation, 0);
}

static void
set_column(GiColumn *column, AttrNumber attnum, Node *expr)
{
	column->attnum = attnum;
	column->expr = expr;
	column->typmod = exprTypmod(expr);
	column->type = getBaseTypeAndTypmod(exprType(expr), &column->typmod);
	column->collation = exprCollation(expr);
	get_typlenbyval(column->type, &column->typlen, &column->typbyval);
}

/* "named" is the class in pg_index, which counts if it is a B-tree's */
static void
set_ordering(GiColumn *column, Oid named)
{
	TypeCacheEntry *type =
		lookup_type_cache(column->type, TYPECACHE_EQ_OPR | TYPECACHE_CMP_PROC |
											TYPECACHE_HASH_PROC);

	column->named_class =
		OidIsValid(named) && get_opclass_input_type(named) != ANYELEMENTOID;
	if (column->named_class)
		column->opclass = named;
	else if (OidIsValid(type->cmp_proc))
		column->opclass = GetDefaultOpClass(column->type, BTREE_AM_OID);
	else
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg(
				 "data type %s has no default operator class for access method \"btree\"",
				 format_type_be(column->type)),
			 errhint(
				 "A column of this type can be included in a global index, but cannot be part of its key or row key.")));

	column->opfamily = get_opclass_family(column->opclass);
	column->opcintype = get_opclass_input_type(column->opclass);
	column->compare = palloc(sizeof(FmgrInfo));
	fmgr_info(get_opfamily_proc(column->opfamily, column->opcintype,
								column->opcintype, BTORDER_PROC),
			  column->compare);
	if (OidIsValid(type->hash_proc) &&
		op_in_opfamily(type->eq_opr, column->opfamily))
	{
		column->hash = palloc(sizeof(FmgrInfo));
		fmgr_info(type->hash_proc, column->hash);
	}
}

static void
load_declared_columns(GiIndex *index, HeapTuple tuple, List *expressions)
{
	Form_pg_index form = (Form_pg_index) GETSTRUCT(tuple);
	oidvector *collations = (oidvector *) DatumGetPointer(
		index_attribute(tuple, Anum_pg_index_indcollation));
	int2vector *flags = (int2vector *) DatumGetPointer(
		index_attribute(tuple, Anum_pg_index_indoption));
	int nexpressions = 0;

	Assert(collations != NULL && flags != NULL);
	for (int i = 0; i < form->indnatts; i++)
	{
		GiColumn *column = &index->columns[i];
		AttrNumber attnum = form->indkey.values[i];

		if (attnum < 0)
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("index creation on system columns is not supported")));
		if (attnum != 0)
			set_column(column, attnum, column_var(index->table, attnum));
		else
		{
			set_column(column, 0,
					   copyObject(list_nth(expressions, nexpressions)));
			nexpressions++;
		}
		if (i >= index->nkeys)
			continue;
		column->collation = collations->values[i];
		column->descending = (flags->values[i] & INDOPTION_DESC) != 0;
		column->nulls_first = (flags->values[i] & INDOPTION_NULLS_FIRST) != 0;
		set_ordering(column, gi_index_tuple_classes(tuple)[i]);
	}
}

static void
load_row_key(GiIndex *index, List *names)
{
	GiColumn *column = &index->columns[index->row_key];
	ListCell *cell;

	foreach (cell, names)
	{
		AttrNumber attnum = get_attnum(index->table->relid, lfirst(cell));

		if (attnum <= 0)
			ereport(
				ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg(
					 "column \"%s\" named in the row key of index \"%s\" does not exist",
					 (char *) lfirst(cell), index->name)));
		set_column(column, attnum, column_var(index->table, attnum));
		set_ordering(column++, InvalidOid);
	}
}

static Bitmapset *
columns_used(const GiIndex *index)
{
	TupleDesc desc = index->table->desc;
	Bitmapset *vars = NULL;
	Bitmapset *attnums = NULL;

	pull_varattnos((Node *) index->predicate, 1, &vars);
	for (int i = 0; i < index->ncolumns; i++)
		pull_varattnos(index->columns[i].expr, 1, &vars);

	for (int attnum = 1; attnum <= desc->natts; attnum++)
		if (bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, vars))
			attnums = bms_add_member(attnums, attnum);
	return attnums;
}

static TupleDesc
describe_entry(const GiIndex *index)
{
	TupleDesc desc = CreateTemplateTupleDesc(index->ncolumns + 2);
	AttrNumber attnum = 1;

	for (int i = 0; i < index->ncolumns; i++, attnum++)
	{
		const GiColumn *column = &index->columns[i];

		TupleDescInitEntry(desc, attnum, NULL, column->type, column->typmod,
						   0);
		TupleDescInitEntryCollation(desc, attnum, column->collation);
	}
	TupleDescInitEntry(desc, attnum++, "member", INT4OID, -1, 0);
	TupleDescInitEntry(desc, attnum, "version", INT8OID, -1, 0);
	return desc;
}

static void
apply_options(GiIndex *index, const GiOptions *options)
{
	ListCell *cell;

	index->unique = options->unique;
	index->primary = options->primary;
	index->nulls_not_distinct = options->nulls_not_distinct;
	index->async = options->async;
	index->max_staleness = options->max_staleness;
	index->on_stale = options->on_stale;
	index->max_backlog = options->max_backlog;
	index->refuse_direct_writes = options->refuse_direct_writes;
	index->reconcile_every = options->reconcile_every;

	index->nindex_partitions = options->index_partitions;
	index->nhashed = index->nkeys;
	if (options->hash_columns != NIL)
		index->nhashed = Min(list_length(options->hash_columns), index->nkeys);
	foreach (cell, options->servers)
		index->servers = lappend_oid(
			index->servers, get_foreign_server_oid(lfirst(cell), false));
	index->splits = gi_splits_parse(index, gi_splits_text(index->oid));
}

static int
compare_members(const void *a, const void *b)
{
	int32 x = (*(GiMember *const *) a)->id;
	int32 y = (*(GiMember *const *) b)->id;

	return (x > y) - (x < y);
}

static void
set_member(GiMember *member, const GiMemberRow *row, MemoryContext context)
{
	char *source = gi_member_source(member);

	member->id = row->id;
	member->epoch = row->epoch;
	member->xmin = row->xmin;
	member->signature =
		row->signature ? MemoryContextStrdup(context, row->signature) : NULL;
	member->row_security =
		row->signature != NULL && pg_str_endswith(row->signature, "r");
	member->moved = source != NULL &&
					(row->source == NULL || strcmp(source, row->source) != 0);

	/* Pointing a copy somewhere else does not make that shard its own */
	member->state = member->moved && row->state != GI_MEMBER_PASSIVE ?
						GI_MEMBER_BUILDING :
						row->state;

	/* Without a signature, no poll could tell what the log has missed */
	if (member->state == GI_MEMBER_BUILT && member->partition->is_foreign &&
		member->signature == NULL)
		member->state = GI_MEMBER_BUILDING;
	if (gi_always_passive && member->partition->is_foreign)
		member->state = GI_MEMBER_PASSIVE;
}

static void
load_members(GiIndex *index, MemoryContext context)
{
	GiTable *table = index->table;
	ListCell *cell;

	index->members =
		MemoryContextAlloc(context, table->nkept * sizeof(GiMember));
	index->by_id =
		MemoryContextAlloc(context, table->npartitions * sizeof(GiMember *));
	for (int i = 0; i < table->nkept; i++)
		index->members[i] = (GiMember){.index = index,
									   .partition = &table->partitions[i],
									   .state = GI_MEMBER_BUILDING,
									   .epoch = 1,
									   .xmin = FrozenTransactionId};
	for (int i = 0; i < table->npartitions; i++)
		index->by_id[i] = &index->members[i];

	foreach (cell, gi_member_rows(index->oid))
	{
		GiMemberRow *row = lfirst(cell);
		GiPartition *partition = gi_partition_get(table, row->partition);

		if (partition != NULL)
			set_member(&index->members[partition->position], row, context);
	}
	qsort(index->by_id, table->npartitions, sizeof(GiMember *),
		  compare_members);
}

GiIndex *
gi_index_load(GiTable *table, const GiIndexRow *row, MemoryContext context)
{
	HeapTuple tuple;
	Form_pg_index form;
	GiOptions *options;
	char *name;
	Node *expressions;
	Node *predicate;
	MemoryContext scratch;
	GiIndex *index;

	gi_table_depends_on(table, row->indexoid);
	tuple = gi_index_tuple(row->indexoid);
	options = gi_options_of(row->indexoid);
	name = get_rel_name(row->indexoid);
	if (!HeapTupleIsValid(tuple) || options == NULL || name == NULL)
		return NULL;
	form = (Form_pg_index) GETSTRUCT(tuple);
	if (!form->indislive)
		return NULL;
	if (options->row_key == NIL)
		ereport(ERROR,
				(errcode(ERRCODE_INDEX_CORRUPTED),
				 errmsg("the row key of global index \"%s\" is not recorded",
						name),
				 errhint("Drop the index and create it again.")));
	expressions = stored_expression(table, tuple, Anum_pg_index_indexprs);
	predicate = stored_expression(table, tuple, Anum_pg_index_indpred);

	scratch = MemoryContextSwitchTo(context);
	index = palloc0(sizeof(GiIndex));
	index->table = table;
	index->oid = row->indexoid;
	index->name = pstrdup(name);
	index->valid = form->indisvalid;
	index->store = row->store;
	index->seals = row->seals != NULL ? pstrdup(row->seals) : NULL;

	index->nkeys = form->indnkeyatts;
	index->row_key = form->indnatts;
	index->ncolumns = form->indnatts + list_length(options->row_key);
	index->columns = palloc0(index->ncolumns * sizeof(GiColumn));
	load_declared_columns(index, tuple, (List *) expressions);
	load_row_key(index, options->row_key);
	index->predicate = (List *) copyObject(predicate);
	index->attnums = columns_used(index);
	index->entry_desc = describe_entry(index);
	apply_options(index, options);
	MemoryContextSwitchTo(scratch);

	load_members(index, context);
	return index;
}

GiMember *
gi_member_get(GiIndex *index, int32 id)
{
	GiMember wanted = {.id = id};
	GiMember *key = &wanted;
	int n = index->table->npartitions;
	GiMember **found;
	int64 guess;

	for (int i = n; id > 0 && i < index->table->nkept; i++)
		if (index->members[i].id == id)
			return &index->members[i];
	if (id <= 0 || n == 0)
		return NULL;

	/* This is called for each entry, and a build numbers members in a row */
	guess = (int64) id - index->by_id[0]->id;
	if (guess >= 0 && guess < n && index->by_id[guess]->id == id)
		return index->by_id[guess];

	found =
		bsearch(&key, index->by_id, n, sizeof(GiMember *), compare_members);
	return found != NULL ? *found : NULL;
}
