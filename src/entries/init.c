/*
 * init.c
 *	  Setting up this part's shared memory and callbacks.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"

#include "entries/servers.h"

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static void
request_memory(void)
{
	if (next_request_hook != NULL)
		next_request_hook();
	gi_traffic_request();
	gi_silence_request();
}

static void
attach_memory(void)
{
	if (next_startup_hook != NULL)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	gi_traffic_attach();
	gi_silence_attach();
	LWLockRelease(AddinShmemInitLock);
}

void
gi_entries_init(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
	gi_placement_init();
}
