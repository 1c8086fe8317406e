/*
 * table.c
 *	  Loading an indexed table and its partitions from the system catalogs.
 *
 * No partition is locked, so any of them may vanish while it is being read.
 * Such a one is left out; the cache then learns that the result is out of date.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_foreign_table.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "common/hashfn.h"
#include "foreign/foreign.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/preparation.h"
#include "catalog/private.h"

/* The options of a foreign server that say which database it is */
static const char *const address_options[] = {"service", "host", "hostaddr",
											  "port", "dbname"};

/* Copies of the rows of pg_inherits that have this OID in an indexed column */
static List *
inherits_rows(Oid indexoid, AttrNumber column, Oid relid)
{
	Relation inherits = table_open(InheritsRelationId, AccessShareLock);
	List *result = NIL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relid));
	scan = systable_beginscan(inherits, indexoid, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		result = lappend(result, GETSTRUCT(heap_copytuple(tuple)));
	systable_endscan(scan);
	table_close(inherits, AccessShareLock);
	return result;
}

Oid
gi_parent_of(Oid relid)
{
	List *rows = NIL;

	if (get_rel_relispartition(relid))
		rows = inherits_rows(InheritsRelidSeqnoIndexId,
							 Anum_pg_inherits_inhrelid, relid);
	return rows != NIL ? ((Form_pg_inherits) linitial(rows))->inhparent :
						 InvalidOid;
}

static char *
option_value(List *options, const char *name, char *otherwise)
{
	DefElem *option = gi_find_option(options, name);

	return option != NULL ? defGetString(option) : otherwise;
}

static List *
options_in(int cacheid, HeapTuple tuple, AttrNumber column)
{
	bool isnull;
	Datum options = SysCacheGetAttr(cacheid, tuple, column, &isnull);

	return isnull ? NIL : untransformRelOptions(options);
}

/* Append a string so that no two sequences of strings give the same bytes */
static void
append_part(StringInfo parts, const char *value)
{
	appendBinaryStringInfo(parts, value, (int) strlen(value) + 1);
}

static char *
digest(const StringInfoData *parts)
{
	return psprintf(UINT64_FORMAT,
					hash_bytes_extended((const unsigned char *) parts->data,
										parts->len, 0));
}

char *
gi_member_source(const GiMember *member)
{
	const GiPartition *partition = member->partition;
	StringInfoData parts;
	int attnum = -1;

	if (!partition->is_foreign)
		return NULL;

	initStringInfo(&parts);
	append_part(&parts, partition->source);
	while ((attnum = bms_next_member(member->index->attnums, attnum)) >= 0)
		append_part(&parts, partition->remote_columns[attnum - 1]);
	return digest(&parts);
}

/* The shard's name for a column, by postgres_fdw's rules */
static char *
remote_column(Oid relid, char *name)
{
	HeapTuple tuple = SearchSysCacheAttName(relid, name);

	if (HeapTupleIsValid(tuple))
	{
		name = option_value(
			options_in(ATTNAME, tuple, Anum_pg_attribute_attfdwoptions),
			"column_name", name);
		ReleaseSysCache(tuple);
	}
	return name;
}

char *
gi_remote_column(Oid relid, AttrNumber attnum)
{
	return remote_column(relid, get_attname(relid, attnum, false));
}

/* The same for a table.  Returns its server, or NULL if it has vanished. */
static ForeignServer *
remote_table(Oid relid, char **schema, char **name)
{
	HeapTuple tuple =
		SearchSysCacheCopy1(FOREIGNTABLEREL, ObjectIdGetDatum(relid));
	List *options;

	*schema = get_namespace_name(get_rel_namespace(relid));
	*name = get_rel_name(relid);
	if (!HeapTupleIsValid(tuple) || *schema == NULL || *name == NULL)
		return NULL;

	options =
		options_in(FOREIGNTABLEREL, tuple, Anum_pg_foreign_table_ftoptions);
	*schema = option_value(options, "schema_name", *schema);
	*name = option_value(options, "table_name", *name);
	return GetForeignServerExtended(
		((Form_pg_foreign_table) GETSTRUCT(tuple))->ftserver, FSV_MISSING_OK);
}

char *
gi_remote_table(Oid relid)
{
	char *schema;
	char *name;

	if (remote_table(relid, &schema, &name) == NULL)
		elog(ERROR, "cache lookup failed for foreign table %u", relid);
	return quote_qualified_identifier(schema, name);
}

void
gi_append_address(StringInfo address, const ForeignServer *server)
{
	for (size_t i = 0; i < lengthof(address_options); i++)
		append_part(address,
					option_value(server->options, address_options[i], ""));
}

/* Fill in where a foreign partition points */
static bool
load_foreign(GiPartition *partition, MemoryContext context)
{
	TupleDesc desc = partition->table->desc;
	char *schema;
	char *name;
	ForeignServer *server = remote_table(partition->relid, &schema, &name);
	StringInfoData address;

	if (server == NULL)
		return false;
	partition->serverid = server->serverid;
	partition->remote_table =
		MemoryContextStrdup(context, quote_qualified_identifier(schema, name));
	partition->capture_id =
		MemoryContextStrdup(context, gi_digest(partition->remote_table));
	partition->capture_id[GI_CAPTURE_ID_LENGTH] = '\0';

	initStringInfo(&address);
	gi_append_address(&address, server);
	append_part(&address, schema);
	append_part(&address, name);
	partition->source = MemoryContextStrdup(context, digest(&address));

	partition->remote_columns =
		MemoryContextAllocZero(context, desc->natts * sizeof(char *));
	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped)
			partition->remote_columns[i] = MemoryContextStrdup(
				context,
				remote_column(partition->relid,
							  NameStr(TupleDescAttr(desc, i)->attname)));
	return true;
}

static GiPartition *
load_partition(GiTable *table, Oid relid, bool is_foreign,
			   MemoryContext context)
{
	GiPartition *partition = palloc0(sizeof(GiPartition));
	char *name = get_rel_name(relid);

	if (name == NULL)
		return NULL;
	partition->table = table;
	partition->relid = relid;
	partition->name = MemoryContextStrdup(context, name);
	partition->is_foreign = is_foreign;
	return !is_foreign || load_foreign(partition, context) ? partition : NULL;
}

/* Add to a list the leaves below a partitioned table */
static List *
add_leaves(List *leaves, GiTable *table, Oid parent, bool detaching,
		   MemoryContext context)
{
	MemoryContext scratch = MemoryContextSwitchTo(context);
	ListCell *cell;

	check_stack_depth();
	table->parents = lappend_oid(table->parents, parent);
	table->detaching |= detaching;
	MemoryContextSwitchTo(scratch);

	foreach (cell, inherits_rows(InheritsParentIndexId,
								 Anum_pg_inherits_inhparent, parent))
	{
		Form_pg_inherits child = lfirst(cell);
		bool leaving = detaching || child->inhdetachpending;
		GiPartition *partition;
		char relkind;

		gi_table_depends_on(table, child->inhrelid);
		relkind = get_rel_relkind(child->inhrelid);
		if (relkind == RELKIND_PARTITIONED_TABLE)
		{
			leaves =
				add_leaves(leaves, table, child->inhrelid, leaving, context);
			continue;
		}

		partition = load_partition(table, child->inhrelid,
								   relkind == RELKIND_FOREIGN_TABLE, context);
		if (partition != NULL)
		{
			partition->detaching = leaving;
			table->detaching |= leaving;
			leaves = lappend(leaves, partition);
		}
	}
	return leaves;
}

static int
compare_partitions(const void *a, const void *b)
{
	return oid_cmp(&((const GiPartition *) a)->relid,
				   &((const GiPartition *) b)->relid);
}

/* Add to the table's array, which has room */
static void
keep_partitions(GiTable *table, List *partitions)
{
	GiPartition *first = &table->partitions[table->nkept];
	ListCell *cell;

	foreach (cell, partitions)
		table->partitions[table->nkept++] = *(GiPartition *) lfirst(cell);
	qsort(first, list_length(partitions), sizeof(GiPartition),
		  compare_partitions);
}

static void
load_partitions(GiTable *table, MemoryContext context)
{
	List *leaves = add_leaves(NIL, table, table->relid, false, context);
	List *prepared = gi_prepared_relations(table->relid);
	List *waiting = NIL;
	ListCell *cell;

	table->npartitions = list_length(leaves);
	table->partitions = MemoryContextAlloc(
		context,
		(table->npartitions + list_length(prepared)) * sizeof(GiPartition));
	keep_partitions(table, leaves);

	foreach (cell, prepared)
	{
		Oid relid = lfirst_oid(cell);
		GiPartition *partition = gi_partition_get(table, relid);

		gi_table_depends_on(table, relid);
		if (partition == NULL &&
			(partition = load_partition(
				 table, relid, get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE,
				 context)) != NULL)
			waiting = lappend(waiting, partition);
		if (partition != NULL)
			table->has_prepared = partition->prepared = true;
	}
	keep_partitions(table, waiting);

	for (int i = 0; i < table->nkept; i++)
		table->partitions[i].position = i;
	for (int i = 0; i < table->npartitions; i++)
		table->nforeign += table->partitions[i].is_foreign;
}

static void
load_indexes(GiTable *table, MemoryContext context)
{
	ListCell *cell;

	foreach (cell, gi_index_rows(table->relid))
	{
		GiIndex *index = gi_index_load(table, lfirst(cell), context);
		MemoryContext scratch;

		if (index == NULL)
			continue;
		scratch = MemoryContextSwitchTo(context);
		table->indexes = lappend(table->indexes, index);
		table->attnums = bms_add_members(table->attnums, index->attnums);
		table->has_unique |= index->unique;
		MemoryContextSwitchTo(scratch);
	}
}

/* If we have no lock on it, we have one on a partition */
Relation
gi_root_open(const GiTable *table)
{
	Relation root = RelationIdGetRelation(table->relid);

	if (root == NULL)
		elog(ERROR, "could not open relation with OID %u", table->relid);
	return root;
}

GiTable *
gi_table_load(Oid relid, MemoryContext context)
{
	GiTable *table = MemoryContextAllocZero(context, sizeof(GiTable));
	MemoryContext scratch;
	Relation root;

	table->relid = relid;
	gi_table_depends_on(table, relid);
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid)))
		return NULL;
	root = gi_root_open(table);

	scratch = MemoryContextSwitchTo(context);
	table->owner = root->rd_rel->relowner;
	table->desc = CreateTupleDescCopy(RelationGetDescr(root));
	MemoryContextSwitchTo(scratch);
	RelationClose(root);

	load_partitions(table, context);
	load_indexes(table, context);
	return table->indexes != NIL ? table : NULL;
}

GiPartition *
gi_partition_get(GiTable *table, Oid relid)
{
	GiPartition key = {.relid = relid};

	for (int i = table->npartitions; i < table->nkept; i++)
		if (table->partitions[i].relid == relid)
			return &table->partitions[i];

	return bsearch(&key, table->partitions, table->npartitions,
				   sizeof(GiPartition), compare_partitions);
}
