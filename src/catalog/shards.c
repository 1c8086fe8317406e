/*
 * shards.c
 *	  Which databases hold captures.
 *
 * A write to any foreign table can change an indexed table in the same
 * database, so this is asked for tables that have no index, and locks none
 * that has.  Several foreign servers can lead to one database.
 */
#include "postgres.h"

#include "catalog/pg_foreign_table.h"
#include "foreign/foreign.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "catalog/private.h"

static MemoryContext context;
static List *shards; /* of GiShard */
static uint64 invalidations = 1;
static uint64 loaded_after; /* that many of them */

void
gi_shards_invalidate(void)
{
	invalidations++;
}

/* Text that is equal for servers of one database; NULL if the server is gone */
static char *
address_of(Oid serverid)
{
	ForeignServer *server = GetForeignServerExtended(serverid, FSV_MISSING_OK);
	StringInfoData address;

	if (server == NULL)
		return NULL;
	initStringInfo(&address);
	appendStringInfo(&address, "%u ",
					 GetForeignDataWrapper(server->fdwid)->fdwhandler);
	gi_append_address(&address, server);

	/* Its parts end in zero bytes. */
	for (int i = 0; i < address.len; i++)
		if (address.data[i] == '\0')
			address.data[i] = '\n';
	return address.data;
}

bool
gi_same_database(Oid serverid, Oid other)
{
	const char *address;
	const char *others;

	if (serverid == other)
		return true;
	address = address_of(serverid);
	others = address_of(other);
	return address != NULL && others != NULL && strcmp(address, others) == 0;
}

static GiShard *
find_shard(const char *address)
{
	ListCell *cell;

	foreach (cell, shards)
		if (strcmp(((GiShard *) lfirst(cell))->address, address) == 0)
			return lfirst(cell);
	return NULL;
}

static void
add_member(Oid indexoid, const GiMemberRow *member)
{
	const char *address = address_of(
		GetSysCacheOid1(FOREIGNTABLEREL, Anum_pg_foreign_table_ftserver,
						ObjectIdGetDatum(member->partition)));
	GiShard *shard = address != NULL ? find_shard(address) : NULL;

	if (shard != NULL && shard->only_partition != member->partition)
		shard->only_partition = InvalidOid;
	else if (shard == NULL && address != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		shard = palloc(sizeof(GiShard));
		*shard = (GiShard){pstrdup(address), member->partition, indexoid,
						   member->id};
		shards = lappend(shards, shard);
		MemoryContextSwitchTo(caller);
	}
}

static void
load_shards(void)
{
	ListCell *index;
	ListCell *member;

	if (context == NULL)
		context = AllocSetContextCreate(
			CacheMemoryContext, "global_index shards", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(context);
	shards = NIL;

	foreach (index, gi_index_rows(InvalidOid))
	{
		Oid indexoid = ((GiIndexRow *) lfirst(index))->indexoid;

		foreach (member, gi_member_rows(indexoid))
			add_member(indexoid, lfirst(member));
	}
}

const GiShard *
gi_shard_of(Oid serverid)
{
	const char *address;

	AcceptInvalidationMessages();
	while (loaded_after != invalidations)
	{
		uint64 before = invalidations;

		load_shards();
		loaded_after = before;
	}
	address = shards != NIL ? address_of(serverid) : NULL;
	return address != NULL ? find_shard(address) : NULL;
}
