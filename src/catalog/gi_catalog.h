/*
 * gi_catalog.h
 *	  Definitions of global indexes and identities of partitions.
 *
 * PostgreSQL holds an index's definition.  The extension adds one "member" for
 * each pair of an index and a partition.  Entries name a member, never a
 * relation or a server, so giving a partition a new member makes all of its
 * old entries stop counting at once.
 *
 * The structures are cached for each backend.  They are read-only, and stay
 * valid until the end of the transaction even if they are invalidated; a later
 * lookup may then return newer ones.  Attribute numbers are always those of
 * the root table.
 */
#ifndef GI_CATALOG_H
#define GI_CATALOG_H

#include "access/attmap.h"
#include "access/tupdesc.h"
#include "fmgr.h"
#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"

#include "util/util.h"

#define GI_ACCESS_METHOD "global"

typedef struct GiTable GiTable;
typedef struct GiIndex GiIndex;

/* Versions of the extension's SQL objects */
typedef enum GiVersion
{
	GI_VERSION_1_0,
	GI_VERSION_1_1
} GiVersion;

typedef enum GiOnStale
{
	GI_ON_STALE_FALLBACK,
	GI_ON_STALE_WAIT,
	GI_ON_STALE_STALE,
	GI_ON_STALE_ERROR
} GiOnStale;

typedef enum GiMemberState
{
	GI_MEMBER_BUILDING = 'b', /* maintained, but entries may be missing */
	GI_MEMBER_BUILT = 'r',	  /* complete, apart from the shard's log */
	GI_MEMBER_PASSIVE = 'p'	  /* the shard is not this coordinator's */
} GiMemberState;

/* Hexadecimal digits in a capture's id */
#define GI_CAPTURE_ID_LENGTH 16

/* A leaf of the table, or a table that is prepared to become one */
typedef struct GiPartition
{
	GiTable *table;
	int position; /* in table->partitions */
	Oid relid;
	char *name;		 /* unquoted and unqualified, for messages */
	bool detaching;	 /* DETACH CONCURRENTLY has begun, here or further up */
	bool prepared;	 /* see preparation.h; also in the middle of its ATTACH */
	bool is_foreign; /* the rest is set only if this is true */
	Oid serverid;
	char *remote_table; /* quoted and qualified */
	char *capture_id;	/* its digest, in the names of the shard's objects */
	char **remote_columns; /* unquoted, by attribute number - 1 */
	char *source; /* digest of where the partition points: the server's
				   * address options, and the remote table's name */
} GiPartition;

/* One partition's share in one index */
typedef struct GiMember
{
	GiIndex *index;
	GiPartition *partition;
	int32 id; /* positive, never reused; 0 if the partition has no member */
	GiMemberState state; /* BUILDING if there is no member, if it moved, or if
						  * it is foreign and has no signature */
	int64 epoch;		 /* owner epoch, from 1 */
	TransactionId xmin;	 /* wrote this state, or FrozenTransactionId */
	bool moved;			 /* the partition's source, or the remote name of a
						  * column in use, is not what was recorded */
	char *signature;	 /* of the shard's capture; NULL if none is known */
	bool row_security;	 /* the signature says that the shard's table has it */
	bool row_key_backed; /* remembered by unique/, if the partition is local */
} GiMember;

/*
 * A column of an entry.  Key columns come first, then included columns, then
 * the row key.  Included columns have no operator family and no functions.
 */
typedef struct GiColumn
{
	AttrNumber attnum; /* 0 for an expression */
	Node *expr;		   /* a Var or an expression, with varno 1 */
	Oid type;		   /* domains are resolved to their base type */
	int32 typmod;
	Oid collation;
	int16 typlen;
	bool typbyval;
	bool descending;
	bool nulls_first;
	bool named_class; /* not the type's default, whose operators mean nothing */
	Oid opclass;	  /* a B-tree's */
	Oid opfamily;	  /* that class's family */
	Oid opcintype;	  /* that class's input type */
	FmgrInfo *compare; /* that class's comparison function */
	FmgrInfo *hash;	   /* the matching hash function, or NULL */
} GiColumn;

/* A key that is spread over several index partitions */
typedef struct GiSplit
{
	Datum *values; /* one for each hashed column */
	bool *isnull;
	int ways;
} GiSplit;

struct GiIndex
{
	GiTable *table;
	Oid oid;
	char *name;
	bool valid; /* may be read; one that is not is still maintained */

	int nkeys;
	int row_key; /* position of the first row key column */
	int ncolumns;
	GiColumn *columns;
	List *predicate;	  /* implicit AND, with varno 1 */
	Bitmapset *attnums;	  /* every column that an entry depends on */
	TupleDesc entry_desc; /* the columns, member (int4), version (int8) */

	bool unique;
	bool primary; /* it is the table's primary key */
	bool nulls_not_distinct;
	bool async;
	int max_staleness; /* milliseconds */
	GiOnStale on_stale;
	int64 max_backlog;
	bool refuse_direct_writes;
	int64 reconcile_every; /* milliseconds, or 0 */

	int nindex_partitions;
	int nhashed;   /* leading key columns that choose the index partition */
	List *servers; /* OIDs; index partition i is on number i % length */
	List *splits;  /* of GiSplit */

	int32 store; /* names the entry tables; 0 until they exist */
	char *seals; /* what its index servers must show; NULL until they do */
	struct GiLocalCache
		*local_cache;  /* made by store/local/ when it is needed */
	GiMember *members; /* parallel to table->partitions */
	GiMember **by_id;  /* those that are attached, in order of id */

	/* What trust/ and route/ remember from one read to the next */
	struct GiCalm *calm;
	struct GiAccessCache *access_cache;
	TimestampTz grants_learned;
	TimestampTz least_watermark;
	TimestampTz least_watermark_seen;
};

struct GiTable
{
	Oid relid;
	Oid owner;
	TupleDesc desc; /* without constraints */
	int npartitions;
	int nkept; /* those, and the prepared tables, which follow them */
	GiPartition *partitions; /* each kind in order of OID */
	int nforeign;			 /* of those that are attached */
	bool has_prepared;
	List *indexes; /* of GiIndex, in order of OID; only those with a store */
	Bitmapset *attnums; /* union over the indexes */
	bool has_unique;
	List *parents; /* OIDs of the root and of the partitioned tables below it */

	/*
	 * Some partition is detaching.  It is still maintained, but whether it
	 * belongs to the table depends on the snapshot, so do not route.
	 */
	bool detaching;
};

static inline bool
gi_is_attached(const GiPartition *partition)
{
	return partition->position < partition->table->npartitions;
}

/* global_index.passive: so is every member on a foreign partition */
extern bool gi_always_passive;

/*
 * A writer that names a partition has locked that before it comes for the
 * root, and so would deadlock with a command that locks the root first.  Such
 * a command takes this lock beforehand, in ShareLock, and then the writer goes
 * without the root's.  So whatever needs the writers out has to lock their
 * partitions.
 */
#define GI_SET_PASSAGE_TAG(tag, root)                                         \
	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, root, 0)

/*
 * The same for the writers of prepared tables, whom an ATTACH may wait for.
 * Only a command that leaves the entry tables in place takes this one.
 */
#define GI_SET_PREPARED_PASSAGE_TAG(tag, root)                                \
	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, root, 1)

/* Lookups.  They lock the root table in AccessShareLock, and no partition. */
extern void gi_catalog_init(void);
extern bool gi_catalog_exists(void); /* is the extension in this database? */
extern Oid gi_catalog_owner(void);	 /* owns the extension's tables */
extern Oid gi_relation_owner(Oid relid);

/*
 * Is the extension at this version or a later one?  The library is installed
 * first, so it has to work with the catalog of each earlier version.  Cheap.
 */
extern bool gi_catalog_has(GiVersion version);
/* If not, refuse with a hint; "action" completes "cannot ..." */
extern void gi_catalog_require(GiVersion version, const char *action);

/* The indexed table that a relation is, or is part of; else NULL.  Cheap. */
extern GiTable *gi_table_of(Oid relid);
/* The same, or else the one that it is prepared for */
extern GiTable *gi_table_keeping(Oid relid);
/* The GiMembers that a relation has there, one for each index; else NIL */
extern List *gi_partition_members(Oid relid);
/* Its root, with no further lock; close it with RelationClose() */
extern Relation gi_root_open(const GiTable *table);
/* OIDs of all tables that have a global index; takes no lock on them */
extern List *gi_indexed_tables(void);
/* Anything but a registered global index is an error, unless missing_ok */
extern GiIndex *gi_index_get(Oid indexoid, bool missing_ok);
/* Is this a global index, or a clone of one?  Goes by pg_class alone. */
extern bool gi_is_global_index(Oid relid);
/* Raise gi_index_get()'s error */
extern void gi_refuse_not_global(Oid indexoid);
/* NULL if there is none.  These also find what is prepared. */
extern GiPartition *gi_partition_get(GiTable *table, Oid relid);
extern GiMember *gi_member_get(GiIndex *index, int32 id);

/* The shard's names for a foreign table, indexed or not, which is locked */
extern char *gi_remote_table(Oid relid); /* quoted and qualified */
extern char *gi_remote_column(Oid relid, AttrNumber attnum); /* unquoted */

/*
 * Changes.  Each is transactional, invalidates the table's relcache entry, and
 * is visible to the next lookup.  They work on the latest row whatever the
 * isolation level, and need no privilege.
 */

/*
 * Record state, epoch and signature, and the partition's present source.
 * Returns false, changing nothing, if the member has been retired or has a
 * higher epoch by now.
 */
extern bool gi_member_update(const GiMember *member, GiMemberState state,
							 int64 epoch, const char *signature);
/* Give the partition its first or a new member; any old entries get swept */
extern int32 gi_member_replace(const GiMember *member, GiMemberState state,
							   int64 epoch, const char *signature);

/*
 * The catalog's own rows, for bringing them in line with pg_class.  These
 * functions bypass the cache and take no lock on the relations named, which
 * need not exist any more.
 */
typedef struct GiIndexRow
{
	Oid indexoid;
	Oid relid;
	int32 store;
	char *seals;
} GiIndexRow;

typedef struct GiMemberRow
{
	int32 id;
	Oid partition;
	GiMemberState state;
	int64 epoch;
	TransactionId xmin;
	char *source;
	char *signature;
} GiMemberRow;

/* In order of OID; those of all tables if relid is InvalidOid */
extern List *gi_index_rows(Oid relid);
/* In order of id; without the retired ones */
extern List *gi_member_rows(Oid indexoid);
/*
 * Is it one of those, or being added by a transaction that is still running?
 * If it is of a prepared table, *prepared is set to that.
 */
extern bool gi_member_exists(Oid indexoid, int32 id, Oid *prepared);
/* The rows of the members that this transaction has retired */
extern List *gi_members_just_retired(Oid indexoid);
/* Assign a store number.  From then on the index is in table->indexes. */
extern void gi_index_register(Oid indexoid, Oid relid);
extern void gi_index_set_seals(const GiIndex *index, const char *seals);
/* Forget an index and all its members; returns its store number, or 0 */
extern int32 gi_index_unregister(Oid indexoid);
/* A partition has left the table: its entries stop counting, and get swept */
extern void gi_member_retire(Oid indexoid, Oid partition);
/* The highest epoch of a partition that has left the index, or 0 */
extern int64 gi_retired_epoch(Oid indexoid);

/* Members that were replaced or removed, and whose entries remain */
extern List *gi_retired_members(const GiIndex *index); /* integer list */
extern void gi_retired_forget(const GiIndex *index, int32 id);

/* Batches of a partition's log that were applied, or -1; not cached */
extern int64 gi_batches_get(const GiPartition *partition);
extern void gi_batches_set(const GiPartition *partition, int64 batches);

/* Random; kept by pg_upgrade and a base backup, not by a dump or a template */
extern const char *gi_coordinator_identity(void);

/* A database that holds the table of at least one indexed partition */
typedef struct GiShard
{
	char *address;
	Oid only_partition; /* InvalidOid if there are several */
	Oid indexoid;		/* one of the members that are there */
	int32 member;
} GiShard;

/* NULL if there is none.  Locks no table; valid until the next call. */
extern const GiShard *gi_shard_of(Oid serverid);
/* Do two foreign servers have one address?  They need not exist. */
extern bool gi_same_database(Oid serverid, Oid other);

/* A server that may hold objects which no index uses any more */
typedef struct GiLeftover
{
	Oid serverid;
	Oid roleid;
} GiLeftover;

/* Survives an abort of the calling transaction, and a crash */
extern void gi_leftover_add(Oid serverid, Oid roleid);
/* Omits those of other running transactions, and dropped servers and roles */
extern List *gi_leftovers(void);
/* Has the server's database one, of any transaction? */
extern bool gi_has_leftover(Oid serverid);
/* Forgets only what this process's last call of gi_leftovers() saw */
extern void gi_leftover_forget(Oid serverid, Oid roleid);
/* Until the transaction ends; a janitor's sweep holds RowExclusiveLock */
extern void gi_leftovers_lock(LOCKMODE lockmode);

#endif /* GI_CATALOG_H */
