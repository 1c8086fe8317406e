/*
 * fk_reference.c
 *	  Finding a row that refers to a key in some partitions, which are to go.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "constraint/foreign_key.h"
#include "entry/entry.h"

static const char *
column_name(const char *alias, Oid relid, AttrNumber attnum)
{
	return psprintf("%s.%s", alias,
					quote_identifier(get_attname(relid, attnum, false)));
}

/* Which of the foreign key's columns refers to a column of the index */
static int
referring_column(const GiForeignKey *fk, const GiIndex *index, int column)
{
	int i = 0;

	while (fk->referenced[i] != index->columns[column].attnum)
		i++;
	return i;
}

/* A referencing column, as its operator and the index take it */
static const char *
referring_value(const GiForeignKey *fk, const GiIndex *index, int column)
{
	int i = referring_column(fk, index, column);
	Oid collation = index->columns[column].collation;
	const char *value = column_name("c", fk->relid, fk->columns[i]);
	Oid left;
	Oid right;

	op_input_types(fk->pf_equals[i], &left, &right);
	if (get_typtype(right) != TYPTYPE_PSEUDO)
		value = psprintf("%s::%s", value,
						 format_type_extended(right, -1,
											  FORMAT_TYPE_TYPEMOD_GIVEN |
												  FORMAT_TYPE_FORCE_QUALIFY));
	return OidIsValid(collation) && type_is_collatable(right) ?
			   psprintf("(%s COLLATE %s)", value,
						generate_collation_name(collation)) :
			   value;
}

/* The keys that are referred to; only those in a local leaf, if one is given */
static char *
query_for_keys(const GiForeignKey *fk, const GiIndex *index, Oid leaf,
			   List *going)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql,
						   OidIsValid(leaf) ? "SELECT" : "SELECT DISTINCT");
	for (int k = 0; k < index->nkeys; k++)
		appendStringInfo(&sql, "%s %s", k > 0 ? "," : "",
						 referring_value(fk, index, k));
	appendStringInfo(&sql, " FROM %s%s c",
					 get_rel_relkind(fk->relid) == RELKIND_RELATION ? "ONLY " :
																	  "",
					 gi_qualified_name(fk->relid));
	if (OidIsValid(leaf))
		appendStringInfo(&sql, ", %s p", gi_qualified_name(leaf));

	appendStringInfoString(
		&sql, " WHERE c.tableoid OPERATOR(pg_catalog.<>) ALL ('{0");
	foreach (cell, going)
		appendStringInfo(&sql, ",%u", lfirst_oid(cell));
	appendStringInfoString(&sql, "}'::pg_catalog.oid[])");

	for (int k = 0; OidIsValid(leaf) && k < index->nkeys; k++)
	{
		int i = referring_column(fk, index, k);

		appendStringInfoString(&sql, " AND ");
		generate_operator_clause(
			&sql, column_name("p", fk->root, fk->referenced[i]),
			get_atttype(fk->root, fk->referenced[i]), fk->pf_equals[i],
			referring_value(fk, index, k),
			get_atttype(fk->relid, fk->columns[i]));
	}
	if (OidIsValid(leaf))
		appendStringInfoString(&sql, " LIMIT 1");
	return sql.data;
}

/* A row of that query; NIL if it has a null */
static List *
key_in_row(const GiForeignKey *fk, const GiIndex *index,
		   const SPITupleTable *rows, uint64 row)
{
	List *key = NIL;

	for (int k = 0; k < index->nkeys; k++)
	{
		bool isnull;
		Datum value =
			SPI_getbinval(rows->vals[row], rows->tupdesc, k + 1, &isnull);

		if (isnull)
			return NIL;
		key = gi_fk_add_condition(
			key, index, k, fk->pf_equals[referring_column(fk, index, k)],
			value);
	}
	return key;
}

/* The role has just read these values, so it may be told */
static char *
describe_key(const GiIndex *index, const SPITupleTable *rows, uint64 row)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "(%s)=(",
					 pg_get_indexdef_columns(index->oid, true));
	for (int k = 0; k < index->nkeys; k++)
		appendStringInfo(&text, "%s%s", k > 0 ? ", " : "",
						 SPI_getvalue(rows->vals[row], rows->tupdesc, k + 1));
	appendStringInfoChar(&text, ')');
	return text.data;
}

/*
 * The first of a query's keys; with "shards", the first that is in one of
 * those partitions.  The index tells that, even of a shard that is down.
 */
static char *
first_key(const GiForeignKey *fk, GiIndex *index, const char *sql,
		  List *shards)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch;
	char *found = NULL;
	Portal portal;
	uint64 nrows;

	SPI_connect();
	scratch = AllocSetContextCreate(CurrentMemoryContext, "global_index key",
									ALLOCSET_DEFAULT_SIZES);
	portal = SPI_cursor_open_with_args(NULL, sql, 0, NULL, NULL, NULL, true,
									   CURSOR_OPT_NO_SCROLL);
	do
	{
		SPITupleTable *rows;

		SPI_cursor_fetch(portal, true, GI_BATCH_SIZE);
		rows = SPI_tuptable;
		nrows = SPI_processed;
		for (uint64 row = 0; found == NULL && row < nrows; row++)
		{
			MemoryContext outer = MemoryContextSwitchTo(scratch);
			List *key = key_in_row(fk, index, rows, row);
			const GiPartition *partition =
				key != NIL && shards != NIL ? gi_fk_locate(index, key) : NULL;

			if (shards == NIL || (partition != NULL &&
								  list_member_oid(shards, partition->relid)))
				found = MemoryContextStrdup(caller,
											describe_key(index, rows, row));
			MemoryContextSwitchTo(outer);
			MemoryContextReset(scratch);
		}
		SPI_freetuptable(rows);
	} while (found == NULL && nrows > 0);
	SPI_cursor_close(portal);
	SPI_finish();
	return found;
}

char *
gi_fk_find_reference(const GiForeignKey *fk, List *relids, List *going)
{
	int level;
	List *shards = NIL;
	char *found = NULL;
	GiIndex *index;
	ListCell *cell;

	if (list_member_oid(going, fk->relid))
		return NULL;

	/* A policy has to fail the check, not hide rows from it. */
	level = NewGUCNestLevel();
	set_config_option("row_security", "off", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	gi_fk_lock_children(fk);
	index = gi_index_get(fk->indexoid, false);
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	foreach (cell, relids)
	{
		Oid relid = lfirst_oid(cell);

		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			shards = lappend_oid(shards, relid);
		else if (get_rel_relkind(relid) == RELKIND_RELATION && found == NULL)
			found = first_key(fk, index,
							  query_for_keys(fk, index, relid, going), NIL);
	}
	if (found == NULL && shards != NIL)
		found = first_key(
			fk, index, query_for_keys(fk, index, InvalidOid, going), shards);
	PopActiveSnapshot();
	AtEOXact_GUC(true, level);
	return found;
}
