/*
 * owner.c
 *	  Working on a table as its owner.
 *
 * The owner chooses the table's types and expressions, and with them code to
 * run: parsing a value checks the constraints of any domain inside it, and
 * making JSON of one calls its type's cast.  That code must not get the rights
 * of whoever happens to write or maintain the table.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/guc.h"

#include "catalog/owner.h"

/* Of the innermost gi_become_owner(); an abort leaves it behind */
static GiCaller caller;

static bool
is_user_function(Oid function, void *context)
{
	return function >= FirstNormalObjectId;
}

static bool
calls_user_code(Node *node, void *context)
{
	if (node == NULL)
		return false;
	return IsA(node, CoerceToDomain) ||
		   check_functions_in_node(node, is_user_function, context) ||
		   expression_tree_walker(node, calls_user_code, context);
}

static bool
runs_user_code(const GiTable *table)
{
	ListCell *cell;

	for (int a = -1; (a = bms_next_member(table->attnums, a)) >= 0;)
		if (TupleDescAttr(table->desc, a - 1)->atttypid >= FirstNormalObjectId)
			return true;

	foreach (cell, table->indexes)
	{
		const GiIndex *index = lfirst(cell);

		if (calls_user_code((Node *) index->predicate, NULL))
			return true;
		for (int i = 0; i < index->nkeys; i++)
			if (index->columns[i].attnum == 0 &&
				(index->columns[i].type >= FirstNormalObjectId ||
				 calls_user_code(index->columns[i].expr, NULL)))
				return true;
	}
	return false;
}

void
gi_become_owner(const GiTable *table, GiSavedRole *saved)
{
	saved->caller = caller;
	caller = (GiCaller){GetUserId(), namespace_search_path,
						GetCurrentTransactionStartTimestamp(),
						GetCurrentSubTransactionId()};

	/* Setting search_path is the costly part, and built-in code ignores it. */
	if (runs_user_code(table))
		gi_become(table->owner, saved);
	else
	{
		GetUserIdAndSecContext(&saved->roleid, &saved->sec_context);
		SetUserIdAndSecContext(
			table->owner, saved->sec_context | SECURITY_RESTRICTED_OPERATION);
		saved->guc_level = 0;
	}
}

void
gi_resign(const GiSavedRole *saved)
{
	caller = saved->caller;
	if (saved->guc_level != 0)
		gi_unbecome(saved);
	else
		SetUserIdAndSecContext(saved->roleid, saved->sec_context);
}

bool
gi_acts_as_owner(const GiTable *table)
{
	return GetUserId() == table->owner && InSecurityRestrictedOperation();
}

Oid
gi_calling_role(void)
{
	if (!InSecurityRestrictedOperation())
		return GetUserId();

	/* The owner's code may have failed in such work, and caught the error. */
	if (caller.xact_start != GetCurrentTransactionStartTimestamp() ||
		!SubTransactionIsActive(caller.subxact))
		return InvalidOid;
	return caller.roleid;
}

void
gi_become_caller(GiSavedRole *saved)
{
	Oid roleid = gi_calling_role();
	const char *path = InSecurityRestrictedOperation() ? caller.search_path :
														 namespace_search_path;

	Assert(OidIsValid(roleid));
	gi_become(roleid, saved);
	set_config_option("search_path", path, PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
}
