/*
 * tally.c
 *	  The tables of statistics.
 *
 * Counting a subject that is known takes the table's lock only shared.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "tally/tally.h"

#define LOCK_TRANCHE "GlobalIndexTally"

typedef struct Key
{
	Oid dbid;
	Oid relid;
	uint64 subject;
} Key;

typedef struct Entry
{
	Key key;
	pg_atomic_uint64 count;
	pg_atomic_uint64 microseconds;
	uint64 faded; /* the part of the count that no longer earns it a place */
	char text[FLEXIBLE_ARRAY_MEMBER];
} Entry;

typedef struct Table
{
	const char *name;
	int capacity;
	int text_size;
	HTAB *entries;
	LWLock *lock;
} Table;

static Table tables[GI_NUM_TALLY_KINDS] = {
	[GI_TALLY_FAN_OUTS] = {"global_index fan-outs", 1000, GI_TALLY_TEXT_SIZE},
	[GI_TALLY_OLD_READS] = {"global_index old reads", 2000, 1},
	[GI_TALLY_FALLBACKS] = {"global_index fallbacks", 10000, 1},
};

static Size
entry_size(const Table *table)
{
	return offsetof(Entry, text) + table->text_size;
}

void
gi_tally_request_memory(void)
{
	for (int i = 0; i < GI_NUM_TALLY_KINDS; i++)
		RequestAddinShmemSpace(
			hash_estimate_size(tables[i].capacity, entry_size(&tables[i])));
	RequestNamedLWLockTranche(LOCK_TRANCHE, GI_NUM_TALLY_KINDS);
}

void
gi_tally_attach_memory(void)
{
	for (int i = 0; i < GI_NUM_TALLY_KINDS; i++)
	{
		Table *table = &tables[i];
		HASHCTL control = {.keysize = sizeof(Key),
						   .entrysize = entry_size(table)};

		table->entries =
			ShmemInitHash(table->name, table->capacity, table->capacity,
						  &control, HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
		table->lock = &GetNamedLWLockTranche(LOCK_TRANCHE)[i].lock;
	}
}

/*
 * Halve what every count is worth, and drop those that are left with nothing,
 * until an eighth of the table is free.
 */
static void
make_room(Table *table)
{
	int64 wanted = table->capacity - table->capacity / 8;

	while (hash_get_num_entries(table->entries) > wanted)
	{
		HASH_SEQ_STATUS scan;
		Entry *entry;

		hash_seq_init(&scan, table->entries);
		while ((entry = hash_seq_search(&scan)) != NULL)
		{
			uint64 count = pg_atomic_read_u64(&entry->count);

			entry->faded = count - (count - entry->faded) / 2;
			if (entry->faded == count &&
				hash_get_num_entries(table->entries) > wanted)
				hash_search(table->entries, &entry->key, HASH_REMOVE, NULL);
		}
	}
}

/* With the lock held exclusively */
static Entry *
enter(Table *table, const Key *key, const GiTally *tally)
{
	Entry *entry;
	bool found;

	Assert(tally->length < table->text_size);
	if (hash_get_num_entries(table->entries) >= table->capacity)
		make_room(table);
	entry = hash_search(table->entries, key, HASH_ENTER, &found);
	if (!found)
	{
		pg_atomic_init_u64(&entry->count, 0);
		pg_atomic_init_u64(&entry->microseconds, 0);
		entry->faded = 0;
		if (tally->length > 0)
			memcpy(entry->text, tally->text, tally->length);
		entry->text[tally->length] = '\0';
	}
	return entry;
}

void
gi_tally_add(GiTallyKind kind, const GiTally *tally)
{
	Table *table = &tables[kind];
	Key key = {MyDatabaseId, tally->relid, tally->subject};
	Entry *entry;

	LWLockAcquire(table->lock, LW_SHARED);
	entry = hash_search(table->entries, &key, HASH_FIND, NULL);
	if (entry == NULL)
	{
		LWLockRelease(table->lock);
		LWLockAcquire(table->lock, LW_EXCLUSIVE);
		entry = enter(table, &key, tally);
	}
	pg_atomic_fetch_add_u64(&entry->count, tally->count);
	pg_atomic_fetch_add_u64(&entry->microseconds, tally->microseconds);
	LWLockRelease(table->lock);
}

List *
gi_tallies(GiTallyKind kind)
{
	Table *table = &tables[kind];
	List *tallies = NIL;
	HASH_SEQ_STATUS scan;
	Entry *entry;

	LWLockAcquire(table->lock, LW_SHARED);
	hash_seq_init(&scan, table->entries);
	while ((entry = hash_seq_search(&scan)) != NULL)
	{
		GiTally *tally;

		if (entry->key.dbid != MyDatabaseId)
			continue;
		tally = palloc(sizeof(GiTally));
		*tally = (GiTally){entry->key.relid,
						   entry->key.subject,
						   (int64) pg_atomic_read_u64(&entry->count),
						   (int64) pg_atomic_read_u64(&entry->microseconds),
						   pstrdup(entry->text),
						   (int) strlen(entry->text)};
		tallies = lappend(tallies, tally);
	}
	LWLockRelease(table->lock);
	return tallies;
}

void
gi_tallies_forget(GiTallyKind kind, Oid relid)
{
	Table *table = &tables[kind];
	HASH_SEQ_STATUS scan;
	Key *key;

	LWLockAcquire(table->lock, LW_EXCLUSIVE);
	hash_seq_init(&scan, table->entries);
	while ((key = hash_seq_search(&scan)) != NULL)
		if (key->dbid == MyDatabaseId && key->relid == relid)
			hash_search(table->entries, key, HASH_REMOVE, NULL);
	LWLockRelease(table->lock);
}
