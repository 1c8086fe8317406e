/*
 * saved.c
 *	  Carrying trust over a clean restart.
 *
 * The postmaster writes the ready slots to a file when all its children have
 * gone, and reads and removes that file when it starts.  What it reads counts
 * for nothing until the worker has heard from the shards that no other server
 * has been at work meanwhile, and calls gi_trust_restore().
 *
 * None of this may keep the server from starting or stopping.
 */
#include "postgres.h"

#include <sys/stat.h>
#include <unistd.h>

#include "access/xlog.h"
#include "common/controldata_utils.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "port/pg_crc32c.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "trust/slot.h"

#define FILE_NAME PGSTAT_STAT_PERMANENT_DIRECTORY "/global_index.trust"
#define TEMPORARY_NAME FILE_NAME ".tmp"

/* Change it along with these structures, GiDigest, or the hashes of keys */
#define FORMAT 0x47495401

typedef struct Header
{
	pg_crc32c crc; /* of all that follows it */
	uint32 format;
	XLogRecPtr checkpoint; /* that ended the run */
	TimestampTz saved_at;
} Header;

/* It is followed by the digests of its failed commits.  Each item is aligned. */
typedef struct SavedSlot
{
	GiSlotKey key;
	int64 stage;
	TimestampTz watermark;
	bool any_key_failed;
	int nfailed;
	GiShardFacts facts;
} SavedSlot;

/*
 * Where the WAL ends, if the server has shut down cleanly and not as a standby
 */
static XLogRecPtr
shutdown_checkpoint(void)
{
	bool intact;
	ControlFileData *control = get_controlfile(DataDir, &intact);

	return intact && control->state == DB_SHUTDOWNED ? control->checkPoint :
													   InvalidXLogRecPtr;
}

static pg_crc32c
checksum(const char *bytes, Size size)
{
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, bytes + sizeof(crc), size - sizeof(crc));
	FIN_CRC32C(crc);
	return crc;
}

static void
append_item(StringInfo image, const void *item, Size size)
{
	appendBinaryStringInfo(image, item, (int) size);
	appendStringInfoSpaces(image, (int) (MAXALIGN(size) - size));
}

/* No writer is left, so each doubt that is unresolved has failed. */
static void
append_slot(StringInfo image, GiSlot *slot)
{
	SavedSlot saved = {.key = slot->key,
					   .stage = slot->stage,
					   .watermark = DT_NOBEGIN,
					   .any_key_failed =
						   slot->unlisted_failure != 0 || slot->nunlisted > 0,
					   .nfailed = slot->nunresolved,
					   .facts = slot->facts};
	dlist_iter iter;

	if (slot->nwatermarks > 0)
		saved.watermark = gi_newest_watermark(slot)->as_of;
	append_item(image, &saved, sizeof(saved));
	dlist_foreach (iter, &slot->unresolved)
	{
		const GiDigest *keys =
			gi_doubt_keys(dlist_container(GiDoubt, node, iter.cur));

		append_item(image, keys, gi_digest_size(keys));
	}
}

static void
write_file(const StringInfoData *image)
{
	FILE *file = AllocateFile(TEMPORARY_NAME, PG_BINARY_W);
	bool written =
		file != NULL && fwrite(image->data, image->len, 1, file) == 1;

	if (file != NULL && FreeFile(file) == 0 && written)
		(void) durable_rename(TEMPORARY_NAME, FILE_NAME, LOG);
	else
		ereport(LOG,
				(errcode_for_file_access(),
				 errmsg("could not write file \"%s\": %m", TEMPORARY_NAME)));
}

/* The exit code is 0 after an immediate shutdown too. */
static void
save(int code, Datum arg)
{
	Header header = {.format = FORMAT};
	StringInfoData image;
	HASH_SEQ_STATUS scan;
	GiSlot *slot;

	if (code != 0 ||
		(header.checkpoint = shutdown_checkpoint()) == InvalidXLogRecPtr)
		return;

	header.saved_at = gi_clock();
	initStringInfo(&image);
	append_item(&image, &header, sizeof(header));
	gi_slots_scan(&scan);
	while ((slot = hash_seq_search(&scan)) != NULL)
		if (slot->ready_since != DT_NOEND && image.len < MaxAllocSize / 2)
			append_slot(&image, slot);
	if (image.len == MAXALIGN(sizeof(header)))
		return;

	((Header *) image.data)->crc = checksum(image.data, image.len);
	write_file(&image);
}

/* Returns NULL if there is no file, or if it cannot be used up */
static char *
consume_file(Size *size)
{
	FILE *file = AllocateFile(FILE_NAME, PG_BINARY_R);
	struct stat status;
	char *image = NULL;
	bool complete = false;

	if (file == NULL)
		return NULL;
	if (fstat(fileno(file), &status) == 0 &&
		status.st_size >= sizeof(Header) && AllocSizeIsValid(status.st_size))
	{
		*size = status.st_size;
		image = palloc(*size);
		complete = fread(image, *size, 1, file) == 1;
	}
	FreeFile(file);
	if (durable_unlink(FILE_NAME, LOG) == 0 && complete)
		return image;
	if (image != NULL)
		pfree(image);
	return NULL;
}

/* Returns the next item.  There may be less room than there was. */
static const char *
load_slot(const char *item, TimestampTz saved_at)
{
	const SavedSlot *saved = (const SavedSlot *) item;
	GiSlot *slot = gi_slot_enter(&saved->key);

	item += MAXALIGN(sizeof(SavedSlot));
	for (int i = 0; i < saved->nfailed; i++)
	{
		const GiDigest *keys = (const GiDigest *) item;
		GiDoubt *doubt = slot != NULL ? gi_pool_add(slot, keys) : NULL;

		item += MAXALIGN(gi_digest_size(keys));
		if (doubt != NULL)
		{
			doubt->state = GI_DOUBT_FAILED;
			doubt->failed = true;
			doubt->time = saved_at;
			doubt->began = DT_NOBEGIN;
			slot->nfailed++;
		}
		else if (slot != NULL)
			slot->unlisted_failure = saved_at;
	}
	if (slot == NULL)
		return item;

	slot->stage = saved->stage;
	slot->was_ready = true;
	slot->facts = saved->facts;
	if (saved->any_key_failed)
		slot->unlisted_failure = saved_at;
	if (saved->watermark != DT_NOBEGIN)
		slot->watermarks[slot->nwatermarks++] =
			(GiWatermark){saved->watermark, saved_at, InvalidTransactionId};
	return item;
}

/* The checkpoint differs if the server has run without the library meanwhile. */
static bool
is_usable(const char *image, Size size)
{
	const Header *header = (const Header *) image;

	return header->format == FORMAT && header->crc == checksum(image, size) &&
		   header->checkpoint == shutdown_checkpoint() &&
		   access(STANDBY_SIGNAL_FILE, F_OK) != 0 &&
		   access(RECOVERY_SIGNAL_FILE, F_OK) != 0;
}

TimestampTz
gi_saved_trust_load(void)
{
	TimestampTz saved_at = 0;
	Size size = 0;
	char *image;

	on_shmem_exit(save, 0);
	if ((image = consume_file(&size)) == NULL)
		return 0;
	if (is_usable(image, size))
	{
		saved_at = ((Header *) image)->saved_at;
		for (const char *item = image + MAXALIGN(sizeof(Header));
			 item < image + size;)
			item = load_slot(item, saved_at);
	}
	pfree(image);
	return saved_at;
}

void
gi_trust_discard_saved(void)
{
	HASH_SEQ_STATUS scan;
	GiSlot *slot;

	LWLockAcquire(gi_slots_lock, LW_EXCLUSIVE);
	gi_slots_scan(&scan);
	while ((slot = hash_seq_search(&scan)) != NULL)
		if (slot->key.dbid == MyDatabaseId)
			slot->was_ready = false;
	LWLockRelease(gi_slots_lock);
}
