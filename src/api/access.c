/*
 * access.c
 *	  Who may do what with an index.
 *
 * Entries are read from the shards as the table's owner and past any policy,
 * so whatever shows them is for the owner alone.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/index.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "api/api.h"

/* The table of what may be a global index; gi_index_get() makes sure */
static Oid
table_of_index(Oid indexoid)
{
	Oid relid = IndexGetRelation(indexoid, true);

	if (!OidIsValid(relid))
		gi_refuse_not_global(indexoid);
	return relid;
}

static void
check_owner(Oid indexoid)
{
	if (!gi_owns_relation(table_of_index(indexoid), GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_INDEX,
					   get_rel_name(indexoid));
}

/*
 * Only the owner may lock the table, and it may have another once it is locked
 */
GiIndex *
gi_api_open_owned(Oid indexoid)
{
	GiIndex *index;

	check_owner(indexoid);
	index = gi_index_get(indexoid, false);
	check_owner(indexoid);
	return index;
}

/*
 * A table that has just been dropped is no error: the views take no lock first
 */
bool
gi_api_may_monitor(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		return false;
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return has_privs_of_role(GetUserId(), owner) ||
		   has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
}

static bool
is_visible(Oid relid)
{
	bool dropped = false;

	return gi_api_may_monitor(relid) ||
		   pg_class_aclcheck_ext(relid, GetUserId(), ACL_SELECT, &dropped) ==
			   ACLCHECK_OK ||
		   (!dropped &&
			pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT,
									  ACLMASK_ANY) == ACLCHECK_OK);
}

GiIndex *
gi_api_open_visible(Oid indexoid)
{
	Oid relid = table_of_index(indexoid);

	if (!is_visible(relid))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relid));
	return gi_index_get(indexoid, false);
}

List *
gi_api_visible_indexes(void)
{
	List *indexes = NIL;
	ListCell *cell;

	foreach (cell, gi_index_rows(InvalidOid))
	{
		const GiIndexRow *row = lfirst(cell);
		GiIndex *index =
			is_visible(row->relid) ? gi_index_get(row->indexoid, true) : NULL;

		if (index != NULL)
			indexes = lappend(indexes, index);
	}
	return indexes;
}
