/*
 * grants.c
 *	  What a shard lets the remote roles of other user mappings read.
 *
 * Entries are made as the table's owner, and must not show a role what its own
 * query on the shard could not.  So each poll asks about the remote roles of
 * all the server's mappings, and leaves the answers in shared memory.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/json.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "capture/internal.h"
#include "compat.h"
#include "trust/trust.h"

/* The remote roles of one server's mappings, as members of a JSON object */
typedef struct Readers
{
	Oid serverid;
	StringInfoData json;
} Readers;

static MemoryContext readers_context;
static List *all_readers;
static uint64 invalidations = 1;
static uint64 loaded_after; /* that many of them */

static List *
options_of(HeapTuple mapping)
{
	bool isnull;
	Datum options = SysCacheGetAttr(USERMAPPINGOID, mapping,
									Anum_pg_user_mapping_umoptions, &isnull);

	return isnull ? NIL : untransformRelOptions(options);
}

/* The role that a mapping logs in as */
static const char *
remote_role(List *options)
{
	DefElem *user = gi_find_option(options, "user");

	return user != NULL ? defGetString(user) : gi_default_remote_role();
}

static uint64
tag_of(const char *name)
{
	return hash_bytes_extended((const unsigned char *) name,
							   (int) strlen(name), 0);
}

static Readers *
enter_readers(Oid serverid)
{
	MemoryContext caller;
	Readers *readers;
	ListCell *cell;

	foreach (cell, all_readers)
		if (((Readers *) lfirst(cell))->serverid == serverid)
			return lfirst(cell);

	caller = MemoryContextSwitchTo(readers_context);
	readers = palloc(sizeof(Readers));
	readers->serverid = serverid;
	initStringInfo(&readers->json);
	all_readers = lappend(all_readers, readers);
	MemoryContextSwitchTo(caller);
	return readers;
}

static void
load_readers(void)
{
	Relation catalog = table_open(UserMappingRelationId, AccessShareLock);
	SysScanDesc scan;
	HeapTuple tuple;

	MemoryContextReset(readers_context);
	all_readers = NIL;
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		const char *name = remote_role(options_of(tuple));
		StringInfo json =
			&enter_readers(((Form_pg_user_mapping) GETSTRUCT(tuple))->umserver)
				 ->json;

		appendStringInfo(json, "%s\"" UINT64_FORMAT "\": ",
						 json->len > 0 ? ", " : "", tag_of(name));
		escape_json(json, name);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

static void
count_invalidation(Datum arg, int cacheid, uint32 hash)
{
	invalidations++;
}

static void
watch_roles(void)
{
	static bool is_watching;

	if (is_watching)
		return;
	CacheRegisterSyscacheCallback(USERMAPPINGOID, count_invalidation, 0);
	CacheRegisterSyscacheCallback(AUTHOID, count_invalidation, 0);
	CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, count_invalidation, 0);
	is_watching = true;
}

/* A change of a server, or of the table's owner, has the members loaded anew */
uint64
gi_grants_era(void)
{
	watch_roles();
	return invalidations + gi_trust_grant_changes();
}

const char *
gi_readers_of(Oid serverid)
{
	watch_roles();
	if (readers_context == NULL)
		readers_context = AllocSetContextCreate(
			CacheMemoryContext, "global_index readers", ALLOCSET_SMALL_SIZES);
	while (loaded_after != invalidations)
	{
		uint64 before = invalidations;

		load_readers();
		loaded_after = before;
	}
	return psprintf("{%s}", enter_readers(serverid)->json.data);
}

/* A column's bit in a GiGrant, or 0 if it has none */
static uint64
column_bit(const GiIndex *index, int attnum)
{
	int position = attnum > 0 ? bms_member_index(index->attnums, attnum) : -1;

	return position >= 0 && position < 64 ? UINT64CONST(1) << position : 0;
}

/* The grants are written as a tag and an array of columns for each role */
void
gi_poll_publish(const GiPollReply *reply, const GiMember *member)
{
	GiShardFacts facts = {.commits_quietly = !reply->defers};
	char *text = reply->grants;

	while (*text != '\0' && facts.ngrants < GI_MAX_GRANTS)
	{
		GiGrant *grant = &facts.grants[facts.ngrants++];

		grant->tag = strtou64(text, &text, 10);
		while (*text == '{' || *text == ',')
			grant->columns |=
				column_bit(member->index, (int) strtol(text + 1, &text, 10));
		text += *text == '}';
	}
	gi_trust_set_facts(member, &facts);
}

/* Would postgres_fdw try this mapping as it is, for any role? */
static bool
has_credentials(List *options)
{
	DefElem *required = gi_find_option(options, "password_required");

	return gi_find_option(options, "password") != NULL ||
		   (required != NULL && !defGetBoolean(required));
}

static bool
covers(const GiGrant *grant, const GiIndex *index, const Bitmapset *attnums)
{
	int attnum = -1;

	while ((attnum = bms_next_member(attnums, attnum)) >= 0)
		if ((grant->columns & column_bit(index, attnum)) == 0)
			return false;
	return grant->columns != 0;
}

/*
 * A role that may edit its own mapping can give any name, and one without a
 * password may or may not get in.  So the mapping has to log in once, and
 * fails here as the role's query on the shard would.
 */
static void
prove_login(const GiMember *member, Oid roleid, List *options,
			const GiGrant *grant)
{
	Oid serverid = member->partition->serverid;
	uint64 login = tag_of(nodeToString(options)) ^
				   (has_credentials(options) ? 0 : roleid);

	if (login == grant->login)
		return;
	(void) gi_connect(serverid, roleid, GI_CHANNEL_READ);
	gi_trust_note_login(member, grant->tag, login);
}

/* A copy of the mapping that a role would use, or NULL */
static HeapTuple
mapping_of(Oid serverid, Oid roleid)
{
	HeapTuple mapping =
		SearchSysCacheCopy2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(roleid),
							ObjectIdGetDatum(serverid));

	return mapping == NULL && OidIsValid(roleid) ?
			   mapping_of(serverid, InvalidOid) :
			   mapping;
}

bool
gi_shard_grants(const GiMember *member, Oid roleid, const Bitmapset *attnums)
{
	const GiPartition *partition = member->partition;
	HeapTuple mapping;
	HeapTuple owners;
	List *options;
	bool trusted;
	GiShardFacts facts;
	const GiGrant *grant;

	if (!partition->is_foreign || roleid == partition->table->owner)
		return true;

	mapping = mapping_of(partition->serverid, roleid);
	owners = mapping_of(partition->serverid, partition->table->owner);
	if (mapping == NULL || owners == NULL)
		return false;
	options = options_of(mapping);
	trusted = superuser_arg(roleid);
	if ((trusted || has_credentials(options)) &&
		equal(options, options_of(owners)))
		return true;

	/* A service's file can name another role than libpq's default. */
	if (gi_find_option(options, "user") == NULL &&
		gi_find_option(GetForeignServer(partition->serverid)->options,
					   "service") != NULL)
		return false;

	gi_trust_facts(member->index->oid, member->id, &facts);
	grant = gi_grant_of(&facts, tag_of(remote_role(options)));
	if (grant == NULL || !covers(grant, member->index, attnums))
		return false;
	if (!trusted && (!has_credentials(options) ||
					 gi_server_aclcheck(partition->serverid, roleid,
										ACL_USAGE) == ACLCHECK_OK))
		prove_login(member, roleid, options, grant);
	return true;
}
