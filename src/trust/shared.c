/*
 * shared.c
 *	  The shared memory: the clock, the members' slots and the counters.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "trust/slot.h"

#define LOCK_TRANCHE "GlobalIndexTrust"

/* A backend remembers where this many slots were */
#define NUM_HINTS 2048

typedef struct Shared
{
	int64 boot_id;
	pg_atomic_uint64 clock;
	pg_atomic_uint64 grant_changes;
	int slotless_committers;
	TimestampTz saved_at;
	bool has_written; /* it only ever becomes true, so it needs no lock */
} Shared;

/* Their key has no member */
typedef struct Counters
{
	GiSlotKey key;
	TransactionId creator; /* as in a slot */
	pg_atomic_uint64 values[GI_NUM_COUNTERS];
} Counters;

LWLock *gi_slots_lock;
int *gi_slotless_committers;
pg_atomic_uint64 *gi_grant_changes;

static int max_members = 2048;

static Shared *shared;
static HTAB *slots;
static HTAB *counters;
static GiSlot *hints[NUM_HINTS];

void
gi_trust_request_memory(void)
{
	RequestAddinShmemSpace(MAXALIGN(sizeof(Shared)) +
						   gi_pool_size(max_members) + gi_changes_size() +
						   hash_estimate_size(max_members, sizeof(GiSlot)) +
						   hash_estimate_size(max_members, sizeof(Counters)));
	RequestNamedLWLockTranche(LOCK_TRANCHE, 1);
}

static HTAB *
attach_table(const char *name, Size entry_size)
{
	HASHCTL control = {.keysize = sizeof(GiSlotKey), .entrysize = entry_size};

	return ShmemInitHash(name, max_members, max_members, &control,
						 HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
}

void
gi_trust_attach_memory(void)
{
	bool found;

	shared = ShmemInitStruct("global_index trust", sizeof(Shared), &found);
	if (!found)
	{
		if (!pg_strong_random(&shared->boot_id, sizeof(shared->boot_id)))
			ereport(FATAL, (errcode(ERRCODE_INTERNAL_ERROR),
							errmsg("could not generate random values")));
		pg_atomic_init_u64(&shared->clock, 0);
		pg_atomic_init_u64(&shared->grant_changes, 0);
		shared->slotless_committers = 0;
		shared->has_written = false;
	}
	slots = attach_table("global_index members", sizeof(GiSlot));
	counters = attach_table("global_index counters", sizeof(Counters));
	gi_pool_attach(max_members);
	gi_changes_attach();
	gi_slots_lock = &GetNamedLWLockTranche(LOCK_TRANCHE)->lock;
	gi_slotless_committers = &shared->slotless_committers;
	gi_grant_changes = &shared->grant_changes;
	if (found)
		return;

	/* The saved watermarks are in the past, whatever the system's clock says. */
	shared->saved_at = gi_saved_trust_load();
	pg_atomic_write_u64(&shared->clock, Max(shared->saved_at, gi_clock()));
}

void
gi_trust_init(void)
{
	DefineCustomIntVariable(
		"global_index.max_members",
		"How many pairs of a global index and a foreign partition the server can keep track of.",
		"Those beyond the limit are always asked directly.", &max_members,
		max_members, 16, 1000000, PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable(
		"global_index.passive",
		"Keeps this server from ever owning a shard or an index server.",
		"It is for copies of a coordinator, as in the test of a backup.",
		&gi_always_passive, false, PGC_POSTMASTER, 0, NULL, NULL, NULL);
}

TimestampTz
gi_clock(void)
{
	TimestampTz now = GetCurrentTimestamp();
	uint64 last = pg_atomic_read_u64(&shared->clock);
	TimestampTz reading;

	do
		reading = Max(now, (TimestampTz) last + 1);
	while (!pg_atomic_compare_exchange_u64(&shared->clock, &last, reading));
	return reading;
}

int64
gi_boot_id(void)
{
	return shared->boot_id;
}

TimestampTz
gi_trust_saved_at(void)
{
	return shared->saved_at;
}

bool
gi_server_has_written(void)
{
	return shared != NULL && shared->has_written;
}

bool
gi_server_note_write(void)
{
	if (shared == NULL || shared->has_written)
		return false;
	shared->has_written = true;
	return true;
}

GiSlotKey
gi_slot_key(const GiMember *member)
{
	return (GiSlotKey){MyDatabaseId, member->index->oid, member->id};
}

int64
gi_stage_of(const GiMember *member)
{
	return member->epoch * 2 + member->index->async;
}

GiSlot *
gi_slot_find(const GiSlotKey *key)
{
	GiSlot *slot = hash_search(slots, key, HASH_FIND, NULL);

	if (slot != NULL)
		hints[(uint32) key->member % NUM_HINTS] = slot;
	return slot;
}

const GiSlot *
gi_slot_lock_to_read(const GiMember *member)
{
	GiSlotKey key = gi_slot_key(member);

	LWLockAcquire(gi_slots_lock, LW_SHARED);
	return gi_slot_find(&key);
}

GiSlot *
gi_slot_lock_to_change(const GiMember *member)
{
	GiSlotKey key = gi_slot_key(member);

	LWLockAcquire(gi_slots_lock, LW_EXCLUSIVE);
	return member->id != 0 ? gi_slot_enter(&key) : NULL;
}

GiSlot *
gi_slot_enter(const GiSlotKey *key)
{
	GiSlot *slot = gi_slot_find(key);

	/* A new slot would know nothing of what such a writer has in doubt. */
	if (slot != NULL || shared->slotless_committers > 0 || gi_slots_are_full())
		return slot;

	slot = hash_search(slots, key, HASH_ENTER_NULL, NULL);
	if (slot == NULL)
		return NULL;

	pg_atomic_init_u64(&slot->quiet_since, DT_NOEND);
	memset(&slot->stage, 0, sizeof(GiSlot) - offsetof(GiSlot, stage));
	dlist_init(&slot->unresolved);
	dlist_init(&slot->resolved);
	slot->creator = GetTopTransactionIdIfAny();
	slot->ready_since = DT_NOEND;
	slot->withdrawn_at = gi_clock();
	return slot;
}

bool
gi_slots_are_full(void)
{
	return hash_get_num_entries(slots) >= max_members;
}

int
gi_trust_slots_elsewhere(int *limit)
{
	HASH_SEQ_STATUS scan;
	const GiSlotKey *key;
	int count = 0;

	LWLockAcquire(gi_slots_lock, LW_SHARED);
	hash_seq_init(&scan, slots);
	while ((key = hash_seq_search(&scan)) != NULL)
		count += key->dbid != MyDatabaseId;
	LWLockRelease(gi_slots_lock);
	*limit = max_members;
	return count;
}

void
gi_slots_scan(HASH_SEQ_STATUS *scan)
{
	hash_seq_init(scan, slots);
}

void
gi_slot_changed(GiSlot *slot)
{
	bool in_doubt = slot->nunresolved > 0 || slot->nunlisted > 0 ||
					slot->unlisted_failure != 0;

	pg_write_barrier();
	gi_slot_set_quiet(slot, in_doubt ?
								DT_NOEND :
								Max(slot->ready_since, slot->last_resolved));
}

static bool
is_slot_of(const volatile GiSlot *slot, const GiMember *member)
{
	return slot->key.member == member->id &&
		   slot->key.indexoid == member->index->oid &&
		   slot->key.dbid == MyDatabaseId &&
		   slot->stage == gi_stage_of(member);
}

/*
 * A slot stops being quiet before its key or its stage changes.  So if both
 * are the member's before and after the reading, so is the reading.
 */
bool
gi_slot_is_quiet(const GiMember *member, TimestampTz since)
{
	GiSlot *slot = hints[(uint32) member->id % NUM_HINTS];

	if (slot == NULL || !is_slot_of(slot, member))
		return false;
	pg_read_barrier();
	if ((TimestampTz) pg_atomic_read_u64(&slot->quiet_since) >= since)
		return false;
	pg_read_barrier();
	return is_slot_of(slot, member);
}

static void
free_slot(const GiSlotKey *key)
{
	GiSlot *slot = hash_search(slots, key, HASH_FIND, NULL);

	/* A writer that is committing points to it. */
	if (slot == NULL || slot->ncommitters > 0)
		return;
	gi_slot_set_quiet(slot, DT_NOEND);
	gi_pool_release(slot);
	hash_search(slots, key, HASH_REMOVE, NULL);
}

/* Copies of one database's keys in a table; the caller holds the lock */
static List *
keys_in(HTAB *table, Oid dbid)
{
	HASH_SEQ_STATUS scan;
	GiSlotKey *key;
	List *keys = NIL;

	hash_seq_init(&scan, table);
	while ((key = hash_seq_search(&scan)) != NULL)
	{
		TransactionId creator = table == slots ? ((GiSlot *) key)->creator :
												 ((Counters *) key)->creator;

		if (key->dbid != dbid || (TransactionIdIsValid(creator) &&
								  TransactionIdIsInProgress(creator)))
			continue;
		keys = lappend(
			keys, memcpy(palloc(sizeof(GiSlotKey)), key, sizeof(GiSlotKey)));
	}
	return keys;
}

static void
free_all(List *keys)
{
	ListCell *cell;

	LWLockAcquire(gi_slots_lock, LW_EXCLUSIVE);
	foreach (cell, keys)
	{
		free_slot(lfirst(cell));
		hash_search(counters, lfirst(cell), HASH_REMOVE, NULL);
	}
	LWLockRelease(gi_slots_lock);
}

/* Those that a transaction which is still running made are left out */
static List *
keys_of(Oid dbid)
{
	List *keys;

	LWLockAcquire(gi_slots_lock, LW_SHARED);
	keys = list_concat(keys_in(slots, dbid), keys_in(counters, dbid));
	LWLockRelease(gi_slots_lock);
	return keys;
}

void
gi_trust_forget_database(Oid dbid)
{
	free_all(keys_of(dbid));
}

/* The keys come first, so that the catalog shows what their creators did */
void
gi_trust_collect(void)
{
	List *keys = keys_of(MyDatabaseId);
	List *indexes = NIL;
	List *members = NIL;
	ListCell *cell;

	foreach (cell, gi_catalog_exists() ? gi_index_rows(InvalidOid) : NIL)
	{
		Oid indexoid = ((GiIndexRow *) lfirst(cell))->indexoid;
		ListCell *row;

		indexes = lappend_oid(indexes, indexoid);
		foreach (row, gi_member_rows(indexoid))
			members = lappend_int(members, ((GiMemberRow *) lfirst(row))->id);
	}

	foreach (cell, keys)
	{
		const GiSlotKey *key = lfirst(cell);

		if (list_member_oid(indexes, key->indexoid) &&
			(key->member == 0 || list_member_int(members, key->member)))
			keys = foreach_delete_current(keys, cell);
	}
	free_all(keys);
}

void
gi_count(const GiIndex *index, GiCounter counter, int64 n)
{
	GiSlotKey key = {MyDatabaseId, index->oid, 0};
	Counters *entry;
	bool found;

	if (n == 0)
		return;

	LWLockAcquire(gi_slots_lock, LW_SHARED);
	entry = hash_search(counters, &key, HASH_FIND, NULL);
	if (entry == NULL)
	{
		LWLockRelease(gi_slots_lock);
		LWLockAcquire(gi_slots_lock, LW_EXCLUSIVE);
		entry = hash_search(counters, &key, HASH_ENTER_NULL, &found);
		if (entry != NULL && !found)
		{
			entry->creator = GetTopTransactionIdIfAny();
			for (int i = 0; i < GI_NUM_COUNTERS; i++)
				pg_atomic_init_u64(&entry->values[i], 0);
		}
	}
	if (entry != NULL)
		pg_atomic_fetch_add_u64(&entry->values[counter], n);
	LWLockRelease(gi_slots_lock);
}

int64
gi_counter_value(const GiIndex *index, GiCounter counter)
{
	GiSlotKey key = {MyDatabaseId, index->oid, 0};
	Counters *entry;
	int64 value;

	LWLockAcquire(gi_slots_lock, LW_SHARED);
	entry = hash_search(counters, &key, HASH_FIND, NULL);
	value = entry ? (int64) pg_atomic_read_u64(&entry->values[counter]) : 0;
	LWLockRelease(gi_slots_lock);
	return value;
}
