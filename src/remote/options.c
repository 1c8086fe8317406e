/*
 * options.c
 *	  From a user mapping to a libpq connection, by postgres_fdw's rules.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "commands/defrem.h"
#include "libpq-events.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/fd.h"

#include "remote/internal.h"

/* libpq's parallel arrays, in which the last value of a keyword counts */
typedef struct Params
{
	const char **keywords;
	const char **values;
	int count;
} Params;

/* Room for the parameters that do not come from the catalog, and the end mark */
#define EXTRA_PARAMS 8

static void
params_init(Params *params, int size)
{
	params->keywords = palloc0((size + EXTRA_PARAMS) * sizeof(char *));
	params->values = palloc0((size + EXTRA_PARAMS) * sizeof(char *));
	params->count = 0;
}

static void
params_add(Params *params, const char *keyword, const char *value)
{
	params->keywords[params->count] = keyword;
	params->values[params->count++] = value;
}

static bool
is_libpq_option(const char *keyword)
{
	static PQconninfoOption *known;

	if (known == NULL && (known = PQconndefaults()) == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY),
						errmsg("could not get libpq's connection options")));

	for (const PQconninfoOption *option = known; option->keyword; option++)
		if (strcmp(option->keyword, keyword) == 0)
			return true;
	return false;
}

/*
 * Some minor releases keep a list of the libpq options that a server may pass
 * on.  A module outlives minor upgrades, so it has to look when it runs.
 */
static void
check_option_allowed(const char *keyword)
{
	bool (*is_allowed)(const char *) = (bool (*)(const char *)) dlsym(
		RTLD_DEFAULT, "libpqsrv_is_valid_proxy_option");

	if (is_allowed != NULL && !is_allowed(keyword))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied to set connection option \"%s\"",
						keyword)));
}

static void
params_add_options(Params *params, List *options)
{
	ListCell *cell;

	foreach (cell, options)
	{
		DefElem *option = lfirst(cell);

		if (!is_libpq_option(option->defname))
			continue;
		check_option_allowed(option->defname);
		params_add(params, option->defname, defGetString(option));
	}
}

static DefElem *
find_option(List *options, const char *name)
{
	ListCell *cell;

	foreach (cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return lfirst(cell);
	return NULL;
}

/*
 * An ordinary role must not pass for the operating system user that runs the
 * server, by that user's password file or by peer authentication.  Credentials
 * that a client delegates are no substitute: the worker has no client.
 */
static bool
mapping_needs_password(const UserMapping *mapping, const ForeignServer *server)
{
	DefElem *required = find_option(mapping->options, "password_required");
	DefElem *password = find_option(mapping->options, "password");

	if (superuser_arg(mapping->userid) ||
		(required && !defGetBoolean(required)))
		return false;

	if (password == NULL || defGetString(password)[0] == '\0')
		ereport(
			ERROR,
			(errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			 errmsg("password is required for server \"%s\"",
					server->servername),
			 errdetail(
				 "Role \"%s\" is not a superuser, and its user mapping has no password.",
				 GetUserNameFromId(mapping->userid, false)),
			 errhint(
				 "Add a password to the user mapping, or have a superuser set password_required to false there.")));
	return true;
}

static const char *
own_application_name(void)
{
	if (MyBgworkerEntry != NULL &&
		strcmp(MyBgworkerEntry->bgw_library_name, GI_EXTENSION) == 0)
		return GI_EXTENSION " worker";
	return GI_EXTENSION;
}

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

/* Returns NULL for lack of memory or of a file descriptor */
static PGconn *
start(const Params *params)
{
	PGconn *pg;

	if (!AcquireExternalFD())
		return NULL;

	pg = PQconnectStartParams(params->keywords, params->values, false);
	if (!PQregisterEventProc(pg, release_descriptor, GI_EXTENSION, NULL))
	{
		PQfinish(pg);
		ReleaseExternalFD();
		return NULL;
	}
	PQsetNoticeProcessor(pg, log_notice, NULL);
	return pg;
}

PGconn *
gi_connect_mapping(const UserMapping *mapping, bool *needs_password)
{
	ForeignServer *server = GetForeignServer(mapping->serverid);
	Params params;
	PGconn *pg;

	*needs_password = mapping_needs_password(mapping, server);

	params_init(&params,
				list_length(server->options) + list_length(mapping->options));
	params_add(&params, "keepalives_idle", "10");
	params_add(&params, "keepalives_interval", "5");
	params_add(&params, "keepalives_count", "3");
	params_add_options(&params, server->options);
	params_add_options(&params, mapping->options);
	params_add(&params, "application_name", own_application_name());
	params_add(&params, "client_encoding", GetDatabaseEncodingName());

	pg = start(&params);
	if (pg == NULL)
		ereport(
			ERROR,
			(errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			 errmsg("could not connect to server \"%s\"", server->servername),
			 errdetail(
				 "This process has too many open files, or is out of memory."),
			 errhint("Raise max_files_per_process.")));
	return pg;
}

PGconn *
gi_connect_start(Oid serverid, Oid roleid, bool *needs_password)
{
	return gi_connect_mapping(GetUserMapping(roleid, serverid),
							  needs_password);
}

/*
 * Start another connection like this one, without the catalog; NULL on failure
 */
PGconn *
gi_connect_again(PGconn *pg)
{
	PQconninfoOption *options = PQconninfo(pg);
	int count = 0;
	Params params;

	if (options == NULL)
		return NULL;
	while (options[count].keyword != NULL)
		count++;

	params_init(&params, count);
	for (int i = 0; i < count; i++)
		params_add(&params, options[i].keyword, options[i].val);
	pg = start(&params);
	PQconninfoFree(options);
	return pg;
}

void
gi_connect_check(PGconn *pg, const char *server_name, bool needs_password)
{
	if (PQstatus(pg) != CONNECTION_OK || PQsetnonblocking(pg, true) != 0)
		ereport(ERROR,
				(errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
				 errmsg("could not connect to server \"%s\"", server_name),
				 PQstatus(pg) == CONNECTION_BAD ?
					 errdetail_internal("%s", pchomp(PQerrorMessage(pg))) :
					 errdetail("The server did not answer in time.")));

	if (needs_password && !PQconnectionUsedPassword(pg))
		ereport(
			ERROR,
			(errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			 errmsg("password is required for server \"%s\"", server_name),
			 errdetail(
				 "The server did not ask for a password, and the role is not a superuser."),
			 errhint(
				 "Change the server's authentication method, or have a superuser set password_required to false in the user mapping.")));
}
