/*
 * subscription.c
 *	  Keeping logical replication out of the extension's own tables.
 *
 * A FOR ALL TABLES publication on another coordinator includes its catalog and
 * its entries, under the same names as ours.  Its OIDs and members mean
 * nothing here.  A subscription ignores the changes to a table that it has no
 * state for, so that state is removed before any worker can see it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_subscription_rel.h"
#include "utils/lsyscache.h"

#include "ddl/private.h"

/* Call after a command that may have added tables to a subscription */
void
gi_unsubscribe_own_tables(void)
{
	Oid schema = get_namespace_oid(GI_EXTENSION, true);
	Relation catalog;
	SysScanDesc scan;
	HeapTuple tuple;

	if (!gi_catalog_exists())
		return;

	CommandCounterIncrement();
	catalog = table_open(SubscriptionRelRelationId, RowExclusiveLock);
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Oid relid = ((Form_pg_subscription_rel) GETSTRUCT(tuple))->srrelid;

		if (get_rel_namespace(relid) == schema)
			CatalogTupleDelete(catalog, &tuple->t_self);
	}
	systable_endscan(scan);
	table_close(catalog, RowExclusiveLock);
}
