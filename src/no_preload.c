/*
 * no_preload.c
 *	  What the library does in a server that has not preloaded it.
 *
 * A session loads it then because core has opened a global index, as it does
 * to plan a query or to dump a definition, or for our event trigger.  There is
 * no shared memory, and nothing keeps the entries.  So reads go on without the
 * indexes, and all else fails: writes at their triggers (see GI_FUNCTION_INFO
 * in util.h), and commands on an indexed table here.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "storage/lmgr.h"
#include "tcop/pquery.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/gi_catalog.h"
#include "no_preload.h"

GI_FUNCTION_INFO(gi_sql_load);

static object_access_hook_type next_object_access;

/* The event trigger, which has done its work by having the library loaded */
Datum
gi_sql_load(PG_FUNCTION_ARGS)
{
	PG_RETURN_NULL();
}

static void
refuse_new_index(ObjectAccessType access, Oid classid, Oid objectid, int subid,
				 void *arg)
{
	if (next_object_access != NULL)
		next_object_access(access, classid, objectid, subid, arg);

	if (access == OAT_POST_CREATE && classid == RelationRelationId)
	{
		/* So far only the relcache knows the relation */
		Relation relation = RelationIdGetRelation(objectid);
		Oid am = relation->rd_rel->relam;

		RelationClose(relation);
		if (OidIsValid(am) && am == get_am_oid(GI_ACCESS_METHOD, true))
			gi_refuse_no_preload();
	}
}

/*
 * No hook sees the whole of the command that loads the library.  But its locks
 * tell: one that changes a table or its partitions keeps their writers out.
 */
static void
refuse_changed_tables(XactEvent event, void *arg)
{
	ListCell *root;
	ListCell *cell;

	if ((event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE) ||
		!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return;

	foreach (root, gi_indexed_tables())
	{
		bool is_gone = get_rel_name(lfirst_oid(root)) == NULL;

		foreach (cell, is_gone ?
						   list_make1_oid(lfirst_oid(root)) :
						   find_all_inheritors(lfirst_oid(root), NoLock, NULL))
			if (CheckRelationOidLockedByMe(lfirst_oid(cell), ShareLock, true))
				gi_refuse_no_preload();
	}
}

void
gi_no_preload_init(void)
{
	gi_no_preload = true;
	if (creating_extension ||
		(ActivePortal != NULL && ActivePortal->commandTag == CMDTAG_LOAD))
		gi_refuse_no_preload();

	gi_catalog_init();
	next_object_access = object_access_hook;
	object_access_hook = refuse_new_index;
	RegisterXactCallback(refuse_changed_tables, NULL);
}
