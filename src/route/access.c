/*
 * access.c
 *	  What a role may learn from the entries, which hold every row's key.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/rls.h"

#include "capture/capture.h"
#include "route/route.h"

Bitmapset *
gi_route_denied(const GiIndex *index, Oid roleid, const Bitmapset *attnums)
{
	Bitmapset *denied = NULL;
	Bitmapset *indexed;

	if (index->table->nforeign == 0)
		return NULL;

	indexed = bms_intersect(attnums, index->attnums);
	for (int i = 0; i < index->table->npartitions; i++)
		if (!gi_shard_grants(&index->members[i], roleid, indexed))
			denied = bms_add_member(denied, i);
	bms_free(indexed);
	return denied;
}

bool
gi_route_is_secured(const GiIndex *index)
{
	for (int i = 0;
		 index->table->nforeign > 0 && i < index->table->npartitions; i++)
		if (index->members[i].partition->is_foreign &&
			index->members[i].state == GI_MEMBER_BUILT &&
			gi_capture_row_security(&index->members[i]))
			return true;
	return false;
}

bool
gi_route_may_be_shown(const GiTable *table)
{
	ListCell *cell;

	/* The owner can list the entries anyway */
	if (gi_owns_relation(table->relid, GetUserId()))
		return true;

	/* Any less than the whole table may be a view's share, or some columns */
	if (pg_class_aclcheck(table->relid, GetUserId(), ACL_SELECT) !=
			ACLCHECK_OK ||
		check_enable_rls(table->relid, InvalidOid, true) == RLS_ENABLED)
		return false;

	foreach (cell, table->indexes)
		if (gi_route_is_secured(lfirst(cell)))
			return false;
	return true;
}
