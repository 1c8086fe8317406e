/*
 * traffic.c
 *	  Counting the reads and writes of keys and of index partitions.
 *
 * Two tables of fixed size in shared memory serve all indexes.  Each is a set
 * of small buckets, so counting takes one spinlock and no allocation.
 *
 * The table of keys is a Misra-Gries sketch in each bucket: a key that finds
 * no room takes one unit of weight from the lightest, and gets the place once
 * there is none left.  A count is therefore never too high, and only a key
 * that is rare in its bucket loses any.  Keys are known by their hash alone.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/shmem.h"
#include "storage/spin.h"

#include "store/placement/placement.h"

#define KEY_BUCKETS 4096
#define PARTITION_BUCKETS 1024
#define BUCKET_SIZE 8

typedef struct Subject
{
	Oid database;
	Oid index;
	uint32 number; /* a key's hash, or an index partition */
} Subject;

typedef struct Tally
{
	Subject subject;
	uint64 weight; /* the lightest of a bucket is the next to go */
	GiTraffic traffic;
} Tally;

typedef struct Bucket
{
	slock_t mutex;
	uint64 clock; /* counts its uses */
	Tally tallies[BUCKET_SIZE];
} Bucket;

typedef struct Tables
{
	Bucket keys[KEY_BUCKETS];
	Bucket partitions[PARTITION_BUCKETS];
} Tables;

static Tables *tables;

void
gi_traffic_request(void)
{
	RequestAddinShmemSpace(sizeof(Tables));
}

void
gi_traffic_attach(void)
{
	bool found;

	tables = ShmemInitStruct("global_index traffic", sizeof(Tables), &found);
	if (found)
		return;
	memset(tables, 0, sizeof(Tables));
	for (int i = 0; i < KEY_BUCKETS; i++)
		SpinLockInit(&tables->keys[i].mutex);
	for (int i = 0; i < PARTITION_BUCKETS; i++)
		SpinLockInit(&tables->partitions[i].mutex);
}

/* The index partitions of one index fall into consecutive buckets */
static uint32
position_of(const Subject *subject)
{
	return murmurhash32(hash_combine(subject->database, subject->index)) +
		   subject->number;
}

static bool
is_about(const Tally *tally, const Subject *subject)
{
	return memcmp(&tally->subject, subject, sizeof(Subject)) == 0;
}

/* The subject's tally, or else the lightest */
static Tally *
find(Bucket *bucket, const Subject *subject)
{
	Tally *lightest = bucket->tallies;

	for (Tally *tally = bucket->tallies; tally < bucket->tallies + BUCKET_SIZE;
		 tally++)
	{
		if (is_about(tally, subject))
			return tally;
		if (tally->weight < lightest->weight)
			lightest = tally;
	}
	return lightest;
}

static void
add(Tally *tally, const Subject *subject, bool write)
{
	if (!is_about(tally, subject))
		*tally = (Tally){.subject = *subject};
	if (write)
		tally->traffic.writes++;
	else
		tally->traffic.reads++;
}

void
gi_count_key(const GiIndex *index, uint32 hash, bool write)
{
	Subject subject = {MyDatabaseId, index->oid, hash};
	Bucket *bucket = &tables->keys[position_of(&subject) % KEY_BUCKETS];
	Tally *tally;

	SpinLockAcquire(&bucket->mutex);
	tally = find(bucket, &subject);
	if (tally->weight > 0 && !is_about(tally, &subject))
		tally->weight--;
	else
	{
		add(tally, &subject, write);
		tally->weight++;
	}
	SpinLockRelease(&bucket->mutex);
}

/* These counts are exact, so room is made by dropping the longest unused */
void
gi_count_partition(const GiIndex *index, int partition, bool write)
{
	Subject subject = {MyDatabaseId, index->oid, partition};
	Bucket *bucket =
		&tables->partitions[position_of(&subject) % PARTITION_BUCKETS];
	Tally *tally;

	SpinLockAcquire(&bucket->mutex);
	tally = find(bucket, &subject);
	add(tally, &subject, write);
	tally->weight = ++bucket->clock;
	SpinLockRelease(&bucket->mutex);
}

static GiTraffic
look_up(Bucket *buckets, int nbuckets, const GiIndex *index, uint32 number)
{
	Subject subject = {MyDatabaseId, index->oid, number};
	Bucket *bucket = &buckets[position_of(&subject) % nbuckets];
	GiTraffic traffic = {0};
	Tally *tally;

	SpinLockAcquire(&bucket->mutex);
	tally = find(bucket, &subject);
	if (is_about(tally, &subject))
		traffic = tally->traffic;
	SpinLockRelease(&bucket->mutex);
	return traffic;
}

GiTraffic
gi_key_traffic(const GiIndex *index, uint32 hash)
{
	return look_up(tables->keys, KEY_BUCKETS, index, hash);
}

GiTraffic
gi_partition_traffic(const GiIndex *index, int index_partition)
{
	return look_up(tables->partitions, PARTITION_BUCKETS, index,
				   index_partition);
}
