/*
 * init.c
 *	  Loading the library.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "advice/advice.h"
#include "hooks.h"
#include "no_preload.h"
#include "remote/remote.h"
#include "route/route.h"
#include "exec/exec.h"
#include "trust/trust.h"
#include "unique/unique.h"
#include "worker/worker.h"
#include "xact/xact.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	/*
	 * pg_upgrade loads each library to see that it exists, and restores the
	 * schema, in servers that need not preload anything.  No row is written.
	 */
	if (!process_shared_preload_libraries_in_progress && !IsBinaryUpgrade)
	{
		gi_no_preload_init();
		return;
	}

	gi_catalog_init();
	gi_xact_init();
	gi_install_ddl_hooks();
	if (!process_shared_preload_libraries_in_progress)
		return;

	gi_util_init();
	gi_remote_init();
	gi_trust_init();
	gi_unique_init();
	gi_route_init();
	gi_exec_init();
	gi_advice_init();
	gi_worker_init();
	gi_install_other_hooks();
	MarkGUCPrefixReserved(GI_EXTENSION);
}
