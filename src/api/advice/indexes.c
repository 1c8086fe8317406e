/*
 * indexes.c
 *	  Advice on the global indexes to create, and on those to drop.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/syscache.h"

#include "api/advice/internal.h"
#include "ddl/ddl.h"
#include "exec/exec.h"
#include "trust/trust.h"

/* A wish, while it is put into words */
typedef struct Wording
{
	Oid relid;
	const GiWish *wish;
	char *key; /* NULL if it is out of date */
} Wording;

/* The last table that was looked at */
typedef struct Obstacle
{
	Oid relid;
	char *text; /* or NULL */
} Obstacle;

static bool
column_serves(const GiIndex *index, int position, const GiWishColumn *wanted)
{
	const GiColumn *column = &index->columns[position];

	return gi_match_column(index, position, 1, wanted->expr) &&
		   (!OidIsValid(wanted->collation) ||
			wanted->collation == column->collation) &&
		   ((wanted->options & GI_OPTION_PATTERN) == 0 ||
			column->named_class || gi_collation_is_c(column->collation));
}

/* How many of the index's leading key columns are in the wish */
static int
shared_columns(const GiIndex *index, const GiWish *wish)
{
	ListCell *cell;
	int n;

	if (!index->valid || (index->async && wish->writes))
		return 0;
	for (n = 0; n < index->nkeys; n++)
	{
		foreach (cell, wish->columns)
			if (column_serves(index, n, lfirst(cell)))
				break;
		if (cell == NULL)
			break;
	}
	return n;
}

/*
 * A newer index may be the user's own way of following the advice.  If it does
 * not route the scans, they are counted again, under a wish that names it. One
 * that the planner has passed over counts only if no other could do better.
 */
static bool
grants(const GiIndex *index, const GiWish *wish)
{
	int shared = shared_columns(index, wish);

	if (!list_member_oid(wish->indexes, index->oid))
		return shared > 0;
	return index->predicate == NIL &&
		   (shared >= list_length(wish->columns) ||
			(index->unique && shared == index->nkeys));
}

static bool
is_granted(const GiTable *table, const GiWish *wish)
{
	ListCell *cell;

	foreach (cell, table != NULL ? table->indexes : NIL)
		if (grants(lfirst(cell), wish))
			return true;
	return false;
}

/* A column that has been dropped has no type */
static bool
has_changed_column(Node *node, void *relid)
{
	if (node != NULL && IsA(node, Var))
		return get_atttype(*(Oid *) relid, ((Var *) node)->varattno) !=
			   ((Var *) node)->vartype;
	return expression_tree_walker(node, has_changed_column, relid);
}

/* This fails if a function or a type is gone */
static void
put_into_words(void *arg)
{
	Wording *wording = arg;
	ListCell *cell;

	foreach (cell, wording->wish->columns)
		if (has_changed_column(((GiWishColumn *) lfirst(cell))->expr,
							   &wording->relid))
			return;
	wording->key = gi_key_sql(wording->relid, NULL, wording->wish->columns);
}

/* An index would lend the rights of the table's owner to whoever wrote it */
static bool
is_untrusted(Oid function, void *relid)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool trusted;

	if (!HeapTupleIsValid(tuple))
		return true;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	trusted = !isAnyTempNamespace(form->pronamespace) &&
			  gi_owns_relation(*(Oid *) relid, form->proowner);
	ReleaseSysCache(tuple);
	return !trusted;
}

/*
 * The planner has made a cast to a domain look harmless if that has no
 * constraint, but its owner can add one.  A column's type is the table's own.
 */
static bool
has_untrusted_type(Node *node, Oid relid)
{
	HeapTuple tuple;
	Form_pg_type form;
	bool trusted;

	if (IsA(node, List) || IsA(node, Var))
		return false;
	tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(exprType(node)));
	if (!HeapTupleIsValid(tuple))
		return true;
	form = (Form_pg_type) GETSTRUCT(tuple);
	trusted = !isAnyTempNamespace(form->typnamespace) &&
			  gi_owns_relation(relid, form->typowner);
	ReleaseSysCache(tuple);
	return !trusted;
}

/* A domain's constraints can call any function */
static bool
runs_untrusted_code(Node *node, void *relid)
{
	return node != NULL &&
		   (IsA(node, CoerceToDomain) ||
			has_untrusted_type(node, *(Oid *) relid) ||
			check_functions_in_node(node, is_untrusted, relid) ||
			expression_tree_walker(node, runs_untrusted_code, relid));
}

static bool
is_safe(Oid relid, const GiWish *wish)
{
	ListCell *cell;

	foreach (cell, wish->columns)
		if (runs_untrusted_code(((GiWishColumn *) lfirst(cell))->expr, &relid))
			return false;
	return true;
}

static char *
names_of_columns(Oid relid, const GiWish *wish)
{
	Bitmapset *attnums = NULL;
	StringInfoData names;
	ListCell *cell;

	foreach (cell, wish->columns)
		pull_varattnos(((GiWishColumn *) lfirst(cell))->expr, 1, &attnums);
	initStringInfo(&names);
	for (int i = -1; (i = bms_next_member(attnums, i)) >= 0;)
		appendStringInfo(
			&names, "%s%s", names.len > 0 ? ", " : "",
			quote_identifier(get_attname(
				relid, (AttrNumber) (i + FirstLowInvalidHeapAttributeNumber),
				false)));
	return names.data;
}

static const char *
obstacle_for(Oid relid, Obstacle *last)
{
	ErrorData *error;

	if (last->relid == relid)
		return last->text;

	error = gi_table_of(relid) == NULL ? gi_obstacle_to_index(relid) : NULL;
	*last = (Obstacle){relid};
	if (error != NULL)
		last->text =
			psprintf("The table cannot have a global index yet: %s.%s%s%s%s",
					 error->message, error->detail ? " " : "",
					 error->detail ? error->detail : "",
					 error->hint ? " " : "", error->hint ? error->hint : "");
	return last->text;
}

static void
advise_wish(ReturnSetInfo *result, const GiTally *tally, Obstacle *obstacle)
{
	Oid relid = tally->relid;
	const GiWish *wish = gi_wish_decode(tally->text);
	Wording wording = {relid, wish};
	GiAdvice advice = {.relid = relid,
					   .calls = tally->count,
					   .microseconds = Max(tally->microseconds, 1)};

	LockRelationOid(relid, AccessShareLock);
	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE ||
		get_rel_relispartition(relid) ||
		get_rel_persistence(relid) == RELPERSISTENCE_TEMP ||
		is_granted(gi_table_of(relid), wish) ||
		gi_attempt(put_into_words, &wording) != NULL || wording.key == NULL)
		return;

	advice.columns = wording.key;
	if (OidIsValid(wish->author) &&
		!has_privs_of_role(GetUserId(), wish->author))
	{
		advice.columns = names_of_columns(relid, wish);
		advice.detail =
			"The key is an expression with a constant, which only the role that wrote it and superusers may see.";
	}
	else if (!is_safe(relid, wish))
		advice.detail =
			"The key calls code that is temporary or another role's, and an index would run it as the table's owner.";
	else if ((advice.detail = obstacle_for(relid, obstacle)) == NULL)
		advice.statement = psprintf("CREATE INDEX ON %s USING global (%s)",
									gi_qualified_name(relid), wording.key);
	gi_advise(result, &advice);
}

static int
compare_tables(const ListCell *a, const ListCell *b)
{
	return oid_cmp(&((GiTally *) lfirst(a))->relid,
				   &((GiTally *) lfirst(b))->relid);
}

/* Several wishes can come to the same words, and the view adds those up */
void
gi_advise_missing_indexes(ReturnSetInfo *result)
{
	List *tallies = gi_tallies(GI_TALLY_FAN_OUTS);
	Obstacle obstacle = {InvalidOid};
	ListCell *cell;

	list_sort(tallies, compare_tables);
	foreach (cell, tallies)
		if (((GiTally *) lfirst(cell))->count > 0 &&
			gi_api_may_monitor(((GiTally *) lfirst(cell))->relid))
			advise_wish(result, lfirst(cell), &obstacle);
}

/* Was it made for scans that have been counted, and that have not run since? */
static bool
is_awaited(const GiIndex *index, List *fan_outs)
{
	bool awaited = false;
	ListCell *cell;

	foreach (cell, fan_outs)
	{
		const GiTally *tally = lfirst(cell);
		const GiWish *wish = tally->relid == index->table->relid ?
								 gi_wish_decode(tally->text) :
								 NULL;

		if (wish == NULL || shared_columns(index, wish) == 0)
			continue;
		if (list_member_oid(wish->indexes, index->oid))
			return false;
		awaited = true;
	}
	return awaited;
}

static int64
recent_reads(const GiIndex *index, List *old_reads)
{
	int64 reads = gi_counter_value(index, GI_COUNT_ROUTED_READS);
	ListCell *cell;

	foreach (cell, old_reads)
		if (((GiTally *) lfirst(cell))->subject == index->oid)
			reads -= ((GiTally *) lfirst(cell))->count;
	return reads;
}

/* A standby knows nothing of its primary's reads */
void
gi_advise_unused_indexes(ReturnSetInfo *result)
{
	List *fan_outs = gi_tallies(GI_TALLY_FAN_OUTS);
	List *old_reads = gi_tallies(GI_TALLY_OLD_READS);
	ListCell *cell;

	foreach (cell, RecoveryInProgress() ? NIL : gi_monitored_indexes())
	{
		const GiIndex *index = lfirst(cell);

		if (index->unique || recent_reads(index, old_reads) != 0 ||
			is_awaited(index, fan_outs))
			continue;
		gi_advise(
			result,
			&(GiAdvice){
				.relid = index->table->relid,
				.index = index,
				.statement =
					psprintf("DROP INDEX %s", gi_qualified_name(index->oid)),
				.detail =
					"No read on this server has used the index since the server started, or since the advice was reset."});
	}
}
