/*
 * check.c
 *	  What a global index demands of its table, its partitions and its own
 *	  definition, beyond what core checks.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/sysattr.h"
#include "catalog/pg_am.h"
#include "catalog/pg_foreign_server.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "catalog/mask.h"
#include "ddl/private.h"
#include "remote/remote.h"
#include "trust/trust.h"

/* May a global index be created on this relation? */
void
gi_check_table(Oid relid)
{
	const char *name = get_rel_name(relid);

	if (get_rel_relispartition(relid))
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg("cannot create a global index on partition \"%s\"", name),
			 errhint("Create it on \"%s\", the top of the partition tree.",
					 get_rel_name(gi_root_of(relid)))));
	if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
		ereport(
			ERROR,
			(errcode(ERRCODE_WRONG_OBJECT_TYPE),
			 errmsg(
				 "cannot create a global index on \"%s\", which is not a partitioned table",
				 name),
			 get_rel_relkind(relid) == RELKIND_RELATION ?
				 errhint(
					 "A global index does not reach tables that inherit. Make them partitions.") :
				 0));
	if (get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("cannot create a global index on temporary table \"%s\"",
					name),
			 errhint("Use a permanent table.")));
}

/* May this leaf be under a global index? */
void
gi_check_partition(Oid relid)
{
	if (get_rel_persistence(relid) == RELPERSISTENCE_UNLOGGED)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("a global index cannot cover unlogged partition \"%s\"",
					get_rel_name(relid)),
			 errdetail(
				 "A crash would empty the partition and leave its entries."),
			 errhint("Make the partition logged.")));

	if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
	{
		ForeignServer *server =
			GetForeignServer(GetForeignTable(relid)->serverid);

		if (!gi_uses_postgres_fdw(server))
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("a global index cannot cover foreign partition \"%s\"",
						get_rel_name(relid)),
				 errdetail("Server \"%s\" does not use postgres_fdw.",
						   server->servername),
				 errhint(
					 "Partitions must be local tables or postgres_fdw foreign tables.")));
	}
}

/* May this leaf be under this index? */
void
gi_check_placement(Oid relid, Oid indexoid)
{
	if (get_rel_relkind(relid) != RELKIND_FOREIGN_TABLE &&
		gi_options_of(indexoid)->servers != NIL)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "global index \"%s\" is on index servers, so it cannot cover local partition \"%s\"",
				 get_rel_name(indexoid), get_rel_name(relid)),
			 errdetail(
				 "A local row and its entry on another server cannot commit together."),
			 errhint(
				 "Create the index without option \"servers\", or make every partition foreign.")));
}

static void
check_mapping(const GiTable *table, Oid serverid)
{
	if (!SearchSysCacheExists2(USERMAPPINGUSERSERVER,
							   ObjectIdGetDatum(table->owner),
							   ObjectIdGetDatum(serverid)) &&
		!SearchSysCacheExists2(USERMAPPINGUSERSERVER,
							   ObjectIdGetDatum(InvalidOid),
							   ObjectIdGetDatum(serverid)))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("role \"%s\" has no user mapping for server \"%s\"",
					GetUserNameFromId(table->owner, false),
					GetForeignServer(serverid)->servername),
			 errdetail(
				 "The global indexes of table \"%s\" are maintained through its owner's user mappings.",
				 get_rel_name(table->relid)),
			 errhint("Create the user mapping first, then change the owner.")));
}

/* Can the table's new owner reach the servers that its indexes need? */
void
gi_check_owner(const GiTable *table)
{
	ListCell *index;
	ListCell *server;

	for (int i = 0; i < table->nkept; i++)
	{
		if (table->partitions[i].is_foreign)
			check_mapping(table, table->partitions[i].serverid);
	}
	foreach (index, table->indexes)
	{
		foreach (server, ((GiIndex *) lfirst(index))->servers)
			check_mapping(table, lfirst_oid(server));
	}
}

/*
 * This database's members are counted in the catalog, for a new one has no
 * shared memory yet, and a retired one may still have.  A passive one is never
 * trusted, so a dump can be restored whatever the setting.
 */
void
gi_check_room(void)
{
	int limit;
	int needed = gi_trust_slots_elsewhere(&limit);
	ListCell *index;
	ListCell *cell;

	foreach (index, gi_index_rows(InvalidOid))
	{
		foreach (cell,
				 gi_member_rows(((GiIndexRow *) lfirst(index))->indexoid))
		{
			const GiMemberRow *member = lfirst(cell);

			needed +=
				member->source != NULL && member->state != GI_MEMBER_PASSIVE;
		}
	}
	if (needed > limit)
		ereport(
			ERROR,
			(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			 errmsg("too many pairs of a global index and a foreign partition"),
			 errdetail("The server would have %d, and has room for %d.",
					   needed, limit),
			 errhint(
				 "Raise global_index.max_members, and restart the server.")));
}

static void
check_ordered(Oid type)
{
	if (!OidIsValid(GetDefaultOpClass(type, BTREE_AM_OID)) ||
		!OidIsValid(
			lookup_type_cache(getBaseType(type), TYPECACHE_CMP_PROC)->cmp_proc))
		ereport(
			ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT),
			 errmsg(
				 "data type %s has no default operator class for access method \"btree\"",
				 format_type_be(type)),
			 errhint(
				 "The key and the row key of a global index need an order. Any type can be in INCLUDE.")));
}

/* Has a key column an operator class with an equality other than its type's? */
static bool
has_own_equality(Oid indexoid, int position, Oid type)
{
	Oid class = gi_index_tuple_classes(gi_index_tuple(indexoid))[position];

	return gi_named_class(indexoid, position) != NIL &&
		   !op_in_opfamily(lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr,
						   get_opclass_family(class));
}

static void
check_keys(Relation index)
{
	Bitmapset *attnums = NULL;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
		if (gi_named_class(RelationGetRelid(index), i) == NIL)
			check_ordered(TupleDescAttr(RelationGetDescr(index), i)->atttypid);

	pull_varattnos((Node *) RelationGetIndexExpressions(index), 1, &attnums);
	pull_varattnos((Node *) RelationGetIndexPredicate(index), 1, &attnums);
	if (bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber,
					  attnums))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a global index cannot refer to the whole row"),
						errhint("Name the columns.")));
}

static void
check_row_key(Oid relid, List *names)
{
	ListCell *cell;

	/* None is looked for while the index's name is taken, which can end */
	if (names == NIL)
		ereport(ERROR,
				(errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				 errmsg("the name of the new index was freed concurrently"),
				 errhint("Run the command again.")));

	foreach (cell, names)
	{
		const char *name = lfirst(cell);
		AttrNumber attnum = get_attnum(relid, name);
		char generated;

		if (attnum <= 0)
			ereport(
				ERROR,
				(errcode(ERRCODE_UNDEFINED_COLUMN),
				 errmsg(
					 "column \"%s\" named in option \"row_key\" does not exist",
					 name)));
		generated = get_attgenerated(relid, attnum);
		if (generated != '\0' && generated != ATTRIBUTE_GENERATED_STORED)
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("virtual column \"%s\" cannot be in option \"row_key\"",
						name),
				 errhint("Name the columns that it is computed from.")));
		check_ordered(get_atttype(relid, attnum));
	}
}

/* An expression goes by the name that the index gives it, as \d shows it */
static const char *
key_name(Relation index, int position)
{
	AttrNumber attnum = index->rd_index->indkey.values[position];

	if (attnum == InvalidAttrNumber)
		return NameStr(
			TupleDescAttr(RelationGetDescr(index), position)->attname);
	return get_attname(index->rd_index->indrelid, attnum, false);
}

static void
check_hash_columns(Relation index, const GiOptions *options)
{
	int nkeys = IndexRelationGetNumberOfKeyAttributes(index);
	int nhashed = options->hash_columns != NIL ?
					  list_length(options->hash_columns) :
					  nkeys;
	List *keys = NIL;
	ListCell *cell;

	for (int i = 0; i < nkeys; i++)
		keys = lappend(keys, (char *) key_name(index, i));

	foreach (cell, options->hash_columns)
	{
		int position = foreach_current_index(cell);

		if (position >= nkeys ||
			strcmp(lfirst(cell), list_nth(keys, position)) != 0)
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg(
					 "option \"hash_columns\" must name the leading key columns, in order"),
				 errdetail("The key columns are %s.", gi_names_format(keys))));
	}

	if (options->index_partitions == 1)
		return;
	if (options->hash_columns == NIL && nkeys > 1)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg(
				 "option \"hash_columns\" is required with several key columns and several index partitions"),
			 errhint(
				 "Name the leading key columns that queries fix, out of %s.",
				 gi_names_format(keys))));

	for (int i = 0; i < nhashed; i++)
	{
		Oid type = TupleDescAttr(RelationGetDescr(index), i)->atttypid;

		if (!OidIsValid(
				lookup_type_cache(getBaseType(type), TYPECACHE_HASH_PROC)
					->hash_proc) ||
			has_own_equality(RelationGetRelid(index), i, getBaseType(type)))
			ereport(
				ERROR,
				(errcode(ERRCODE_UNDEFINED_FUNCTION),
				 errmsg("could not identify a hash function for type %s",
						format_type_be(type)),
				 errhint("Hash fewer columns, or use one index partition.")));
	}
}

static void
check_servers(List *names)
{
	ListCell *cell;

	foreach (cell, names)
	{
		ForeignServer *server = GetForeignServerByName(lfirst(cell), false);
		AclResult result =
			gi_server_aclcheck(server->serverid, GetUserId(), ACL_USAGE);

		if (result != ACLCHECK_OK)
			aclcheck_error(result, OBJECT_FOREIGN_SERVER, server->servername);
		if (!gi_uses_postgres_fdw(server))
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("server \"%s\" cannot hold index partitions",
							server->servername),
					 errhint("Index servers must use postgres_fdw.")));
	}
}

void
gi_check_constraint(const IndexStmt *stmt)
{
	gi_catalog_require(GI_VERSION_1_1, "make a key global");
	if (stmt->deferrable)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("a global key cannot be deferrable"),
			 errdetail(
				 "The key lacks the partition key, or the table has foreign partitions, so a global index has to keep it."),
			 errhint(
				 "Leave out DEFERRABLE. A global index looks for duplicates at the end of each statement.")));
}

/* Check an index that core has just created */
void
gi_check_index(Oid indexoid)
{
	Relation index = index_open(indexoid, AccessShareLock);
	GiOptions *options = gi_options_of(indexoid);

	gi_options_check(indexoid);
	check_keys(index);
	check_row_key(index->rd_index->indrelid, options->row_key);
	check_hash_columns(index, options);
	check_servers(options->servers);
	index_close(index, NoLock);
}
