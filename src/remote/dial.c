/*
 * dial.c
 *	  Making a connection, step by step, so that nothing has to block.
 *
 * libpq applies connect_timeout only when it blocks, and it blocks to look up
 * a name.  So we go through the hosts ourselves, and give it one address at a
 * time.
 */
#include "postgres.h"

#include <arpa/inet.h>
#include <unistd.h>

#include "access/xact.h"
#include "common/pg_prng.h"
#include "libpq-events.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "remote/internal.h"

/*
 * Milliseconds that a server gets to show that it can take a cancel request,
 * and the same where giving up would cost more than the subtransaction
 */
#define CANCEL_TIMEOUT 250
#define PATIENT_CANCEL_TIMEOUT 5000

/* The oldest major releases that will do */
#define OLDEST_SHARD 14
#define OLDEST_INDEX_SERVER 15

/* Each of these is empty if libpq's default applies */
typedef struct Target
{
	const char *host;
	const char *address;
	const char *port;
	const char *kind; /* as in target_session_attrs */
} Target;

typedef struct GiDial
{
	MemoryContext context;
	GiLogin login;
	int timeout;   /* connect_timeout in milliseconds, or 0 */
	List *targets; /* the first is being tried */
	int lookup;	   /* the pipe that its addresses will come from, or -1 */
	StringInfoData failures;
} GiDial;

/* Whoever calls PQfinish() gives the file descriptor back */
static int
release_descriptor(PGEventId event, void *info, void *arg)
{
	if (event == PGEVT_CONNDESTROY)
		ReleaseExternalFD();
	return true;
}

static void
log_notice(void *arg, const char *message)
{
	/* An interrupt must not jump out of libpq. */
	HOLD_INTERRUPTS();
	elog(DEBUG1, "remote notice: %s", message);
	RESUME_INTERRUPTS();
}

/*
 * A target replaces the hosts in the options.  Returns NULL for lack of memory
 * or of a file descriptor.
 */
static PGconn *
start(List *options, const Target *target)
{
	const char **keywords =
		palloc0((list_length(options) + 5) * sizeof(char *));
	const char **values = palloc0((list_length(options) + 5) * sizeof(char *));
	static const char *const replaced[] = {"host", "hostaddr", "port",
										   "target_session_attrs"};
	int n = 0;
	PGconn *pg;
	ListCell *cell;

	foreach (cell, options)
	{
		keywords[n] = lfirst_node(DefElem, cell)->defname;
		values[n] = strVal(lfirst_node(DefElem, cell)->arg);
		for (int i = 0; target != NULL && i < lengthof(replaced); i++)
			if (strcmp(keywords[n], replaced[i]) == 0)
				values[n] = NULL;
		n++;
	}
	if (target != NULL)
	{
		memcpy(&keywords[n], replaced, sizeof(replaced));
		values[n++] = target->host;
		values[n++] = target->address;
		values[n++] = target->port;
		values[n] = target->kind;
	}

	if (!AcquireExternalFD())
		return NULL;
	pg = PQconnectStartParams(keywords, values, false);
	if (!PQregisterEventProc(pg, release_descriptor, GI_EXTENSION, NULL))
	{
		PQfinish(pg);
		ReleaseExternalFD();
		return NULL;
	}
	PQsetNoticeProcessor(pg, log_notice, NULL);
	return pg;
}

/* The items between commas, also empty ones */
static List *
split(const char *text)
{
	char *rest = pstrdup(text);
	List *items = NIL;

	while (rest != NULL)
		items = lappend(items, strsep(&rest, ","));
	return items;
}

/* A single port serves all hosts */
static const char *
item(List *items, int n)
{
	return list_nth(items, Min(n, list_length(items) - 1));
}

static void
add_target(GiDial *dial, int position, Target target)
{
	Target *copy = palloc(sizeof(Target));

	*copy = target;
	dial->targets = list_insert_nth(dial->targets, position, copy);
}

/*
 * Options can also come from a service file or the environment.  libpq shows
 * them in a connection, and a bad sslmode keeps that one from going anywhere.
 */
static void
list_targets(GiDial *dial)
{
	PGconn *dummy = start(
		gi_option_add(list_copy(dial->login.options), "sslmode", "?"), NULL);
	List *options = gi_options_in_effect(dummy);
	List *hosts = split(gi_option_get(options, "host"));
	List *addresses = split(gi_option_get(options, "hostaddr"));
	List *ports = split(gi_option_get(options, "port"));
	const char *kind = gi_option_get(options, "target_session_attrs");
	List *kinds =
		split(strcmp(kind, "prefer-standby") == 0 ? "standby,any" : kind);
	int n = Max(list_length(hosts), list_length(addresses));
	bool shuffles =
		strcmp(gi_option_get(options, "load_balance_hosts"), "random") == 0;
	long seconds = strtol(gi_option_get(options, "connect_timeout"), NULL, 10);

	PQfinish(dummy);
	dial->timeout = (int) Min(Max(seconds, 0), PG_INT32_MAX / 1000) * 1000;
	for (int pass = 0; pass < list_length(kinds); pass++)
		for (int i = 0; i < n; i++)
			add_target(dial,
					   pass * n + (shuffles ?
									   (int) pg_prng_uint64_range(
										   &pg_global_prng_state, 0, i) :
									   i),
					   (Target){item(hosts, i), item(addresses, i),
								item(ports, i), list_nth(kinds, pass)});
}

static bool
needs_lookup(const Target *target)
{
	struct in6_addr address;

	return target->address[0] == '\0' && target->host[0] != '\0' &&
		   !is_absolute_path(target->host) && target->host[0] != '@' &&
		   inet_pton(AF_INET, target->host, &address) != 1 &&
		   inet_pton(AF_INET6, target->host, &address) != 1;
}

/* Replace the first target by one for each of its addresses */
static void
use_addresses(GiDial *dial, const char *addresses)
{
	Target target = *(Target *) linitial(dial->targets);
	ListCell *cell;

	dial->targets = list_delete_first(dial->targets);
	if (addresses[0] == '\0')
		appendStringInfo(&dial->failures,
						 _("Host name \"%s\" has no known address.\n"),
						 target.host);
	foreach (cell, addresses[0] != '\0' ? split(addresses) : NIL)
	{
		target.address = lfirst(cell);
		add_target(dial, foreach_current_index(cell), target);
	}
}

static void
drop_target(GiConn *conn, const char *failure)
{
	appendStringInfoString(&conn->dial->failures, failure);
	conn->dial->targets = list_delete_first(conn->dial->targets);
	PQfinish(conn->pg);
	conn->pg = NULL;
}

/* Go on to the first target that does not fail at once */
static void
try_targets(GiConn *conn)
{
	GiDial *dial = conn->dial;
	char addresses[GI_ADDRESSES_SIZE];

	while (conn->pg == NULL && dial->lookup < 0 && dial->targets != NIL)
	{
		const Target *target = linitial(dial->targets);

		if (!needs_lookup(target))
		{
			conn->pg = start(dial->login.options, target);
			if (PQstatus(conn->pg) == CONNECTION_BAD)
				drop_target(
					conn,
					conn->pg != NULL ?
						PQerrorMessage(conn->pg) :
						_("This process has too many open files, or is out of memory.\n"));
		}
		else if (conn->channel != GI_CHANNEL_POLL ||
				 (dial->lookup = gi_look_up_host_later(target->host)) < 0)
		{
			gi_look_up_host(target->host, addresses);
			use_addresses(dial, addresses);
		}
	}
	conn->wants_write = conn->pg != NULL;
	conn->heard_at = GetCurrentTimestamp();
}

/* Raise an error unless the connection is made and fit for its channel */
static void
check(const GiConn *conn)
{
	const GiLogin *login = &conn->dial->login;
	int oldest = conn->channel == GI_CHANNEL_ENTRIES ? OLDEST_INDEX_SERVER :
													   OLDEST_SHARD;

	if (conn->pg == NULL || PQsetnonblocking(conn->pg, true) != 0)
		ereport(
			ERROR,
			(errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			 errmsg("could not connect to server \"%s\"", conn->server_name),
			 errdetail_internal("%s", pchomp(conn->dial->failures.data)),
			 login->passes_through ? gi_passthrough_hint() : 0));

	if (login->needs_password && !PQconnectionUsedPassword(conn->pg))
		ereport(
			ERROR,
			(errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			 errmsg("password is required for server \"%s\"",
					conn->server_name),
			 errdetail(
				 "The server did not ask for a password, and the role is not a superuser."),
			 errhint(
				 "Change the server's authentication method, or have a superuser set password_required to false in the user mapping.")));

	if (PQserverVersion(conn->pg) < oldest * 10000)
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg(
				 "server \"%s\" runs PostgreSQL %s, which is too old for global indexes",
				 conn->server_name,
				 PQparameterStatus(conn->pg, "server_version")),
			 errhint(
				 "A shard needs PostgreSQL %d or later, and an index server %d or later.",
				 OLDEST_SHARD, OLDEST_INDEX_SERVER)));
}

/* Finish, with the connection either fit for use or closed */
static void
conclude(GiConn *conn)
{
	PG_TRY();
	{
		check(conn);
	}
	PG_CATCH();
	{
		gi_disconnect(conn);
		(void) gi_errserver();
		PG_RE_THROW();
	}
	PG_END_TRY();
	gi_dial_end(conn);
}

void
gi_dial_begin(GiConn *conn, const UserMapping *mapping)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "global_index dial", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	GiDial *dial = palloc(sizeof(GiDial));

	*dial = (GiDial){.context = context, .lookup = -1};
	initStringInfo(&dial->failures);
	gi_login_of(mapping, &dial->login);
	list_targets(dial);

	MemoryContextSetParent(context, TopMemoryContext);
	conn->dial = dial;
	try_targets(conn);
	MemoryContextSwitchTo(caller);
	if (dial->targets == NIL)
		conclude(conn);
}

void
gi_dial_continue(GiConn *conn, bool ready)
{
	GiDial *dial = conn->dial;
	MemoryContext caller = MemoryContextSwitchTo(dial->context);
	PostgresPollingStatusType status = PGRES_POLLING_FAILED;

	if (dial->lookup >= 0)
	{
		char addresses[GI_ADDRESSES_SIZE] = "";

		if (read(dial->lookup, addresses, sizeof(addresses) - 1) < 0)
			addresses[0] = '\0';
		close(dial->lookup);
		dial->lookup = -1;
		use_addresses(dial, addresses);
	}
	else if (!ready)
		drop_target(conn, psprintf(_("Host \"%s\" did not answer in time.\n"),
								   PQhost(conn->pg)));
	else if ((status = PQconnectPoll(conn->pg)) == PGRES_POLLING_FAILED)
		drop_target(conn, PQerrorMessage(conn->pg));

	if (status == PGRES_POLLING_FAILED)
		try_targets(conn);
	else
		conn->wants_write = status == PGRES_POLLING_WRITING;
	MemoryContextSwitchTo(caller);
	if (status == PGRES_POLLING_OK || dial->targets == NIL)
		conclude(conn);
}

pgsocket
gi_dial_socket(const GiConn *conn)
{
	return conn->pg != NULL ? PQsocket(conn->pg) : conn->dial->lookup;
}

/* For one address.  The resolver has timeouts of its own. */
int
gi_dial_timeout(const GiConn *conn)
{
	int timeout = conn->dial->timeout;

	if (conn->pg == NULL)
		return 0;
	return timeout > 0 && conn->timeout > 0 ? Min(timeout, conn->timeout) :
											  Max(timeout, conn->timeout);
}

void
gi_dial_end(GiConn *conn)
{
	if (conn->dial == NULL)
		return;
	if (conn->dial->lookup >= 0)
		close(conn->dial->lookup);
	MemoryContextDelete(conn->dial->context);
	conn->dial = NULL;
	conn->busy_level = 0;
}

/* Does a further connection get any answer in time, even a refusal? */
static bool
answers(PGconn *pg, int timeout)
{
	PGconn *probe =
		start(gi_options_in_effect(pg),
			  &(Target){PQhost(pg), PQhostaddr(pg), PQport(pg), "any"});
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;
	bool answered = probe != NULL;

	while (answered && status != PGRES_POLLING_OK &&
		   PQstatus(probe) != CONNECTION_BAD)
	{
		answered = gi_socket_is_ready(
			PQsocket(probe), status == PGRES_POLLING_READING,
			status == PGRES_POLLING_WRITING, timeout);
		if (answered)
			status = PQconnectPoll(probe);
	}
	PQfinish(probe);
	return answered;
}

/* PQcancel() waits for the server with no deadline, hence the probe */
bool
gi_cancel(GiConn *conn)
{
	int timeout = IsSubTransaction() && conn->channel != GI_CHANNEL_READ ?
					  PATIENT_CANCEL_TIMEOUT :
					  CANCEL_TIMEOUT;
	PGcancel *cancel =
		PQstatus(conn->pg) == CONNECTION_OK && answers(conn->pg, timeout) ?
			PQgetCancel(conn->pg) :
			NULL;
	char message[256];
	bool sent = cancel != NULL && PQcancel(cancel, message, sizeof(message));

	PQfreeCancel(cancel);
	return sent;
}
