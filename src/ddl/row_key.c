/*
 * row_key.c
 *	  Choosing the row key of an index, and demanding that shards enforce it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_attribute.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "capture/capture.h"
#include "ddl/private.h"
#include "reconcile/row_key.h"

/* A partition, or the table itself while it has none */
typedef struct Leaf
{
	Oid relid;
	bool is_foreign;
	List *keys; /* of GiUniqueKey */
} Leaf;

static List *
examine_leaves(Oid relid)
{
	List *relids = gi_leaves_of(relid);
	List *leaves = NIL;
	ListCell *cell;

	foreach (cell, relids != NIL ? relids : list_make1_oid(relid))
	{
		Leaf *leaf = palloc(sizeof(Leaf));
		GiConn *conn = NULL;

		leaf->relid = lfirst_oid(cell);
		leaf->is_foreign =
			get_rel_relkind(leaf->relid) == RELKIND_FOREIGN_TABLE;
		if (leaf->is_foreign)
			conn = gi_connect(GetForeignTable(leaf->relid)->serverid,
							  gi_relation_owner(relid), GI_CHANNEL_SHARD);
		leaf->keys = gi_unique_keys(leaf->relid, conn);
		leaves = lappend(leaves, leaf);
	}
	return leaves;
}

/* Does a leaf have a key on just these columns, which are never null there? */
static bool
has_key(const Leaf *leaf, List *columns, bool primary)
{
	ListCell *cell;

	foreach (cell, leaf->keys)
	{
		GiUniqueKey *key = lfirst(cell);

		if ((primary ? key->primary : key->not_null) &&
			gi_columns_match(key->columns, columns))
			return true;
	}
	return false;
}

/* The columns of a key that all leaves have, or NIL */
static List *
common_key(List *leaves, bool primary)
{
	ListCell *key;
	ListCell *leaf;

	foreach (key, ((Leaf *) linitial(leaves))->keys)
	{
		List *columns = ((GiUniqueKey *) lfirst(key))->columns;

		foreach (leaf, leaves)
			if (!has_key(lfirst(leaf), columns, primary))
				break;
		if (leaf == NULL)
			return columns;
	}
	return NIL;
}

/* Could a row key have this column, and compare it no more loosely? */
static bool
identifies(Oid relid, const IndexElem *element)
{
	HeapTuple tuple = element->name != NULL ?
						  SearchSysCacheCopyAttName(relid, element->name) :
						  NULL;
	Form_pg_attribute column;

	if (!HeapTupleIsValid(tuple))
		return false;
	column = (Form_pg_attribute) GETSTRUCT(tuple);
	return column->attnum > 0 && column->attnotnull &&
		   element->opclass == NIL &&
		   (column->attgenerated == '\0' ||
			column->attgenerated == ATTRIBUTE_GENERATED_STORED) &&
		   (element->collation == NIL || !OidIsValid(column->attcollation) ||
			get_collation_isdeterministic(column->attcollation));
}

/* The columns of the index's key, if that identifies every row; else NIL */
static List *
own_key(Oid relid, const IndexStmt *stmt)
{
	List *columns = NIL;
	ListCell *cell;

	if (!stmt->unique || stmt->whereClause != NULL)
		return NIL;
	foreach (cell, stmt->indexParams)
	{
		IndexElem *element = lfirst(cell);

		if (!identifies(relid, element))
			return NIL;
		if (!gi_columns_within(list_make1(element->name), columns))
			columns = lappend(columns, element->name);
	}
	return columns;
}

/* Local partitions do not count: they can be given a B-tree */
static bool
shards_prove(List *leaves, List *columns)
{
	ListCell *cell;

	foreach (cell, leaves)
	{
		Leaf *leaf = lfirst(cell);

		if (leaf->is_foreign && !gi_keys_prove(leaf->keys, columns))
			return false;
	}
	return true;
}

/* A leaf that has no primary key, or else one whose key is not the first's */
static void
refuse_without_key(Oid relid, List *leaves)
{
	Leaf *first = linitial(leaves);
	List *wanted = common_key(list_make1(first), true);
	List *found = wanted;
	Leaf *leaf = first;

	for (int i = 1; found != NIL && gi_columns_match(found, wanted); i++)
	{
		leaf = list_nth(leaves, i);
		found = common_key(list_make1(leaf), true);
	}
	ereport(
		ERROR,
		(errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		 errmsg("could not find a row key for \"%s\"", get_rel_name(relid)),
		 found != NIL ?
			 errdetail(
				 "Partition \"%s\" has primary key (%s), but \"%s\" has (%s).",
				 get_rel_name(first->relid), gi_names_format(wanted),
				 get_rel_name(leaf->relid), gi_names_format(found)) :
		 leaf->is_foreign ?
			 errdetail(
				 "The shard of \"%s\" has no primary key, a deferrable one, or one with a column that the foreign table lacks.",
				 get_rel_name(leaf->relid)) :
			 errdetail("\"%s\" has no primary key, or only a deferrable one.",
					   get_rel_name(leaf->relid)),
		 errhint(
			 "First add a primary key, or name columns that are to be unique within each partition, as in WITH (row_key = 'id').")));
}

/*
 * The row key for an index that names none.  An index's own key comes before
 * another's row key, so that dropping that other index lifts its constraint.
 */
List *
gi_find_row_key(Oid relid, const IndexStmt *stmt)
{
	List *leaves = examine_leaves(relid);
	List *own = own_key(relid, stmt);
	List *candidates = list_make1(common_key(leaves, true));
	ListCell *cell;

	/* The partitions that are yet to come will have the table's primary key */
	foreach (cell, gi_global_indexes(relid))
		if (gi_options_of(lfirst_oid(cell))->primary)
			candidates =
				lappend(candidates, gi_options_of(lfirst_oid(cell))->row_key);
	candidates = lappend(candidates, own);
	foreach (cell, gi_global_indexes(relid))
		if (get_index_isvalid(lfirst_oid(cell)))
			candidates =
				lappend(candidates, gi_options_of(lfirst_oid(cell))->row_key);
	candidates = lappend(candidates, common_key(leaves, false));

	foreach (cell, candidates)
		if (lfirst(cell) != NIL && shards_prove(leaves, lfirst(cell)))
			return lfirst(cell);

	/* gi_check_shard_key() is going to say what the shards need for it */
	if (own == NIL)
		refuse_without_key(relid, leaves);
	return own;
}

/*
 * Report a shard that lets two rows have one row key.  Its table is the
 * user's, so the B-tree is for them to make.  A table that is missing is no
 * concern here.
 */
void
gi_check_shard_key(const GiMember *member, int elevel)
{
	const GiPartition *partition = member->partition;
	GiConn *conn = gi_connect_partition(partition);
	List *columns = NIL;
	ListCell *cell;

	if (!gi_remote_table_exists(conn, partition) ||
		gi_row_key_is_proven(member, conn))
		return;

	foreach (cell, gi_options_of(member->index->oid)->row_key)
		columns = lappend(
			columns,
			gi_remote_column(partition->relid,
							 get_attnum(partition->relid, lfirst(cell))));
	ereport(
		elevel,
		(errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
		 errmsg(
			 "no unique index backs the row key of global index \"%s\" in partition \"%s\"",
			 member->index->name, partition->name),
		 errdetail(
			 "Each shard needs a unique index on the row key that is neither partial nor deferrable."),
		 errhint("On server \"%s\", run: CREATE UNIQUE INDEX ON %s (%s);",
				 GetForeignServer(partition->serverid)->servername,
				 partition->remote_table, gi_names_format(columns))));
}
