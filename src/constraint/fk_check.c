/*
 * fk_check.c
 *	  What commands check: existing rows, and whether shards can take part.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "constraint/foreign_key.h"
#include "entry/entry.h"
#include "remote/remote.h"
#include "write/vacated.h"

static void
check_each_row(Relation table, Trigger *trigger)
{
	LOCAL_FCINFO(fcinfo, 0);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(table, snapshot, 0, NULL);
	TriggerData data = {.type = T_TriggerData,
						.tg_event = TRIGGER_EVENT_INSERT | TRIGGER_EVENT_ROW,
						.tg_relation = table,
						.tg_trigger = trigger,
						.tg_trigslot = table_slot_create(table, NULL)};

	InitFunctionCallInfoData(*fcinfo, NULL, 0, InvalidOid, (Node *) &data,
							 NULL);
	while (
		table_scan_getnextslot(scan, ForwardScanDirection, data.tg_trigslot))
	{
		RI_FKey_check_ins(fcinfo);
		CHECK_FOR_INTERRUPTS();
	}
	ExecDropSingleTupleTableSlot(data.tg_trigslot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
}

/* Row by row, an index that is passive would ask every shard each time */
static bool
has_active_shard(const GiIndex *index)
{
	for (int i = 0; i < index->table->npartitions; i++)
		if (index->table->partitions[i].is_foreign &&
			index->members[i].state != GI_MEMBER_PASSIVE)
			return true;
	return false;
}

static void
validate_leaf(const GiForeignKey *fk, bool row_by_row)
{
	Relation table = table_open(fk->relid, NoLock);
	Relation root = table_open(fk->root, RowShareLock);
	Trigger trigger = {.tgname = fk->name,
					   .tgconstraint = fk->oid,
					   .tgconstrrelid = fk->root};

	/* The query declines if the role may not read all rows. */
	if ((row_by_row && has_active_shard(gi_index_get(fk->indexoid, false))) ||
		!RI_Initial_Check(&trigger, table, root))
		check_each_row(table, &trigger);
	table_close(root, NoLock);
	table_close(table, NoLock);
}

void
gi_fk_validate(const GiForeignKey *fk, bool row_by_row)
{
	ListCell *partition;
	ListCell *cell;

	if (get_rel_relkind(fk->relid) == RELKIND_RELATION)
	{
		validate_leaf(fk, row_by_row);
		return;
	}
	foreach (partition, find_inheritance_children(fk->relid, AccessShareLock))
		foreach (cell, gi_fks_from(lfirst_oid(partition)))
			if (((GiForeignKey *) lfirst(cell))->parent == fk->oid)
				gi_fk_validate(lfirst(cell), row_by_row);
}

void
gi_fk_expose(const GiForeignKey *fk)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	gi_xact.exposed_keys =
		list_append_unique_oid(gi_xact.exposed_keys, fk->oid);
	MemoryContextSwitchTo(caller);
}

static void
explain_exposure(void *name)
{
	errcontext(
		"while checking foreign key \"%s\" after a partition was detached",
		(char *) name);
}

static void
check_exposed(const GiForeignKey *fk)
{
	ErrorContextCallback callback = {error_context_stack, explain_exposure,
									 fk->name};

	/* A rollback to a savepoint may have let go of them. */
	gi_fk_lock_children(fk);
	error_context_stack = &callback;
	PushActiveSnapshot(GetTransactionSnapshot());
	gi_fk_validate(fk, true);
	PopActiveSnapshot();
	error_context_stack = callback.previous;
}

void
gi_fk_check_exposed(void)
{
	ListCell *each;
	ListCell *cell;

	foreach (each, gi_xact.exposed_keys)
	{
		HeapTuple tuple =
			SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(lfirst_oid(each)));

		/* It may have been dropped since. */
		if (!HeapTupleIsValid(tuple))
			continue;
		foreach (cell, gi_fks_from(
						   ((Form_pg_constraint) GETSTRUCT(tuple))->conrelid))
			if (((GiForeignKey *) lfirst(cell))->oid == lfirst_oid(each))
				check_exposed(lfirst(cell));
	}
}

static const char *
table_name(Oid relid)
{
	return quote_qualified_identifier(
		get_namespace_name(get_rel_namespace(relid)), get_rel_name(relid));
}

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
					 table_name(fk->relid));
	if (OidIsValid(leaf))
		appendStringInfo(&sql, ", %s p", table_name(leaf));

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

void
gi_fk_lock_children(const GiForeignKey *fk)
{
	LockRelationOid(fk->relid, ShareLock);
	if (get_rel_relkind(fk->relid) == RELKIND_PARTITIONED_TABLE)
		(void) find_all_inheritors(fk->relid, ShareLock, NULL);
}

void
gi_fk_check_options(const GiIndex *index)
{
	if (index->table->nforeign > 0 && !index->refuse_direct_writes &&
		gi_is_referenced(index))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "a foreign key cannot refer to index \"%s\" if its shards accept direct writes",
				 index->name),
			 errdetail(
				 "A row that is deleted on a shard would leave its children behind."),
			 errhint(
				 "Set the index's option direct_writes to refuse, or do without the foreign key.")));
}

/* A copy of the coordinator leaves the shards alone */
void
gi_fk_check_shard(const GiMember *member)
{
	const GiPartition *partition = member->partition;
	PGresult *result;
	bool can_prepare;

	if (!partition->is_foreign || member->state == GI_MEMBER_PASSIVE)
		return;
	result = gi_query(
		gi_connect_owner(partition),
		"SELECT pg_catalog.current_setting('max_prepared_transactions')", 0,
		NULL);
	can_prepare = strcmp(PQgetvalue(result, 0, 0), "0") != 0;
	gi_clear(result);
	if (!can_prepare)
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "a foreign key cannot refer to partition \"%s\", whose server allows no prepared transactions",
				 partition->name),
			 errdetail(
				 "A referenced row and its children have to commit together."),
			 errhint(
				 "Set max_prepared_transactions above 0 on server \"%s\", and restart it.",
				 GetForeignServer(partition->serverid)->servername)));
}

void
gi_fk_refuse_foreign(const char *name)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_WRONG_OBJECT_TYPE),
		 errmsg("foreign table \"%s\" cannot have a foreign key", name),
		 errhint(
			 "Keep a referencing table and all its partitions on this server, or define the foreign key on each local partition.")));
}

void
gi_fk_check_local(Oid relid)
{
	ListCell *cell;

	foreach (cell, get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE ?
					   find_all_inheritors(relid, AccessShareLock, NULL) :
					   list_make1_oid(relid))
		if (get_rel_relkind(lfirst_oid(cell)) == RELKIND_FOREIGN_TABLE)
			gi_fk_refuse_foreign(get_rel_name(lfirst_oid(cell)));
}
