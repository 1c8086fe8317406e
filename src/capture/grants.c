/*
 * grants.c
 *	  What a shard lets the remote roles of other user mappings read.
 *
 * Entries are made as the table's owner, and must not show a role what its own
 * query on the shard could not.  So each poll asks about every remote role.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "utils/syscache.h"

#include "capture/internal.h"

/* The name that a mapping logs in with; "" if that is left to libpq */
static const char *
remote_role_of(HeapTuple mapping)
{
	bool isnull;
	Datum options = SysCacheGetAttr(USERMAPPINGOID, mapping,
									Anum_pg_user_mapping_umoptions, &isnull);
	ListCell *cell;

	foreach (cell, isnull ? NIL : untransformRelOptions(options))
		if (strcmp(lfirst_node(DefElem, cell)->defname, "user") == 0)
			return defGetString(lfirst(cell));
	return "";
}

/* NULL if the role has no mapping */
static const char *
remote_role(Oid serverid, Oid roleid)
{
	HeapTuple mapping =
		SearchSysCache2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(roleid),
						ObjectIdGetDatum(serverid));
	const char *name;

	if (!HeapTupleIsValid(mapping))
		return OidIsValid(roleid) ? remote_role(serverid, InvalidOid) : NULL;
	name = remote_role_of(mapping);
	ReleaseSysCache(mapping);
	return name;
}

bool
gi_shard_grants(const GiMember *member, Oid roleid, const Bitmapset *attnums)
{
	const GiPartition *partition = member->partition;
	const char *name;
	const char *owner;

	if (!partition->is_foreign || roleid == partition->table->owner)
		return true;
	name = remote_role(partition->serverid, roleid);
	owner = remote_role(partition->serverid, partition->table->owner);
	return name != NULL && owner != NULL && strcmp(name, owner) == 0;
}
