/*
 * options.c
 *	  From a user mapping to libpq's options, by postgres_fdw's rules.
 */
#include "postgres.h"

#include <dlfcn.h>

#include "commands/defrem.h"
#include "common/base64.h"
#include "libpq/libpq-be.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "postmaster/bgworker.h"

#include "remote/internal.h"

List *
gi_option_add(List *options, const char *name, const char *value)
{
	return lappend(
		options,
		makeDefElem(pstrdup(name), (Node *) makeString(pstrdup(value)), -1));
}

/* Empty if it is not set */
const char *
gi_option_get(List *options, const char *name)
{
	DefElem *option = gi_find_option(options, name);

	return option != NULL ? defGetString(option) : "";
}

static bool
is_on(List *options, const char *name, bool by_default)
{
	DefElem *option = gi_find_option(options, name);

	return option != NULL ? defGetBoolean(option) : by_default;
}

bool
gi_keeps_connections(const ForeignServer *server)
{
	return is_on(server->options, "keep_connections", true);
}

List *
gi_options_in_effect(PGconn *pg)
{
	PQconninfoOption *all = PQconninfo(pg);
	List *options = NIL;

	for (const PQconninfoOption *one = all; one && one->keyword; one++)
		if (one->val != NULL)
			options = gi_option_add(options, one->keyword, one->val);
	PQconninfoFree(all);
	return options;
}

/* NULL if libpq has no such option */
static const PQconninfoOption *
libpq_option(const char *keyword)
{
	static PQconninfoOption *known;

	if (known == NULL && (known = PQconndefaults()) == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY),
						errmsg("could not get libpq's connection options")));

	for (const PQconninfoOption *option = known; option->keyword; option++)
		if (strcmp(option->keyword, keyword) == 0)
			return option;
	return NULL;
}

const char *
gi_default_remote_role(void)
{
	const char *name = libpq_option("user")->val;

	return name != NULL ? name : "";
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

/* restrict_nonsystem_relation_kind is as new, and has this bit for them */
bool
gi_foreign_tables_are_restricted(void)
{
	static const int none = 0;
	static const int *kinds;

	if (kinds == NULL &&
		(kinds = dlsym(RTLD_DEFAULT, "restrict_nonsystem_relation_kind")) ==
			NULL)
		kinds = &none;
	return (*kinds & 0x02) != 0;
}

static const char *
own_application_name(void)
{
	if (MyBgworkerEntry != NULL &&
		strcmp(MyBgworkerEntry->bgw_library_name, GI_EXTENSION) == 0)
		return GI_EXTENSION " worker";
	return GI_EXTENSION;
}

static List *
add_scram_key(List *options, const char *name, const void *key)
{
	char text[2 * GI_SCRAM_KEY_LENGTH] = "";

	if (pg_b64_encode(key, GI_SCRAM_KEY_LENGTH, text, sizeof(text) - 1) < 0)
		elog(ERROR, "could not encode a SCRAM key");
	return gi_option_add(options, name, text);
}

int
gi_passthrough_hint(void)
{
	return errhint(
		"use_scram_passthrough serves only the role that logged in to a session with SCRAM.  The worker and other roles' sessions connect as the table's owner, whose user mapping needs a password.");
}

void
gi_login_of(const UserMapping *mapping, GiLogin *login)
{
	ForeignServer *server = GetForeignServer(mapping->serverid);
	List *given = list_concat_copy(server->options, mapping->options);
	bool has_password = gi_option_get(given, "password")[0] != '\0';
	const void *client_key = gi_scram_key(scram_ClientKey);
	List *options = NIL;
	ListCell *cell;

	options = gi_option_add(options, "keepalives_idle", "10");
	options = gi_option_add(options, "keepalives_interval", "5");
	options = gi_option_add(options, "keepalives_count", "3");
	foreach (cell, given)
	{
		DefElem *option = lfirst(cell);

		if (libpq_option(option->defname) == NULL)
			continue;
		check_option_allowed(option->defname);
		/* A dial can outlast the mapping's memory. */
		options = lappend(options, copyObject(option));
	}
	options =
		gi_option_add(options, "application_name", own_application_name());
	options =
		gi_option_add(options, "client_encoding", GetDatabaseEncodingName());

	/*
	 * An ordinary role must not pass for the operating system user that runs
	 * the server, by that user's password file or by peer authentication.
	 */
	login->needs_password = !superuser_arg(mapping->userid) &&
							is_on(mapping->options, "password_required", true);
	login->passes_through =
		is_on(mapping->options, "use_scram_passthrough",
			  is_on(server->options, "use_scram_passthrough", false));

	/* The session's keys are of no use for another role that has a password */
	if (login->passes_through && client_key != NULL &&
		(!has_password || mapping->userid == GetAuthenticatedUserId()))
	{
		options = add_scram_key(options, "scram_client_key", client_key);
		options = add_scram_key(options, "scram_server_key",
								gi_scram_key(scram_ServerKey));
		options = gi_option_add(options, "require_auth", "scram-sha-256");
		login->needs_password = false;
	}
	login->options = options;

	if (login->needs_password && !has_password)
		ereport(
			ERROR,
			(errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			 gi_errserver(),
			 errmsg("password is required for server \"%s\"",
					server->servername),
			 errdetail(
				 "Role \"%s\" is not a superuser, and its user mapping has no password.",
				 GetUserNameFromId(mapping->userid, false)),
			 login->passes_through ?
				 gi_passthrough_hint() :
				 errhint(
					 "Add a password to the user mapping, or have a superuser set password_required to false there.")));
}
