/*
 * identity.c
 *	  How other servers know this coordinator, and tell it from its copies.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "utils/memutils.h"

#include "remote/remote.h"

/*
 * What tells this server from a base backup of it, and from its own promoted
 * standby, but is the same after a restart.
 */
static char *
describe_instance(void)
{
	char host[256] = "";

	(void) gethostname(host, sizeof(host) - 1);
	return psprintf(UINT64_FORMAT " %u %d %s %s", GetSystemIdentifier(),
					RecoveryInProgress() ? 0 : GetWALInsertionTimeLine(),
					PostPortNumber, host, DataDir);
}

const GiIdentity *
gi_identity(void)
{
	static GiIdentity identity;
	static char *derived_from;
	const char *random = gi_coordinator_identity();

	/* The extension may have been dropped and made again. */
	if (derived_from == NULL || strcmp(derived_from, random) != 0)
	{
		char *secret =
			gi_digest(psprintf("%s %s", random, describe_instance()));

		identity.coordinator =
			MemoryContextStrdup(TopMemoryContext, gi_digest(random));
		identity.secret = MemoryContextStrdup(TopMemoryContext, secret);
		identity.owner =
			MemoryContextStrdup(TopMemoryContext, gi_digest(secret));
		if (!RecoveryInProgress())
			derived_from = MemoryContextStrdup(TopMemoryContext, random);
	}
	return &identity;
}
