/*
 * token.c
 *	  Storage tokens, which show that an index server has lost no data.
 *
 * The catalog and the servers store them under the name "seal".
 *
 * A token is a random value that the index's definition and the server both
 * have.  Each read and write checks it, in the same round trip.  The server
 * keeps it in an unlogged table, so it is gone after a crash, a failover and
 * the restore of a base backup: whenever commits can have been lost.
 * remote/settings.c relies on that when it turns synchronous_commit off.
 *
 * A copy made of a stopped server does keep the token.  So a token is good for
 * only one run of the server, and is replaced after a clean restart.
 *
 * Since the token changes in a transaction on each side, they disagree if only
 * one commits.  That too counts as a loss, which is what makes it safe to move
 * entries between servers.
 *
 * A clone of the coordinator has the same tokens.  A lease keeps it from
 * replacing them, and from changing entries, while the original lives.  The
 * lease follows those of the shards: whoever owns them seizes it.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "store/servers/servers.h"

/* index->seals has so many characters for each server */
#define TOKEN_LENGTH 16

/* A token begins with this, unless it is blank or was made by version 1.0 */
#define TOKEN_MARK 's'

/* Conditions on a token's row; $1 is this coordinator */
#define IS_CURRENT "home = tableoid AND started = pg_postmaster_start_time()"
#define IS_FREE "(holder = $1 OR renewed < now() - interval '5s')"
#define IS_DUE "renewed < now() - interval '1s'"

static const char *const token_sql =
#include "store/servers/token.sql.inc"
	;

static char *
holder(void)
{
	return pstrdup(gi_identity()->owner);
}

static char *
token_table(const GiIndex *index, int server)
{
	return gi_object_name(index, "seal", server);
}

static char *
token_of(const char *tokens, int server)
{
	return pnstrdup(tokens + (Size) server * TOKEN_LENGTH, TOKEN_LENGTH);
}

/* The index's tokens, to be changed; blank if it has none yet */
char *
gi_tokens_copy(const GiIndex *index)
{
	return index->seals != NULL ?
			   pstrdup(index->seals) :
			   psprintf("%*s", list_length(index->servers) * TOKEN_LENGTH, "");
}

static char *
draw_token(void)
{
	char bytes[TOKEN_LENGTH / 2];
	char *token = palloc0(TOKEN_LENGTH + 1);

	if (!pg_strong_random(bytes, sizeof(bytes)))
		elog(ERROR, "could not generate a random token");
	hex_encode(bytes, sizeof(bytes), token);
	token[0] = TOKEN_MARK;
	return token;
}

static bool
has_token(const GiIndex *index, int server)
{
	return index->seals != NULL &&
		   token_of(index->seals, server)[0] == TOKEN_MARK;
}

/* A server of the exchange that the janitor has yet to set up, or -1 */
int
gi_server_without_token(const GiExchange *exchange)
{
	for (int i = -1; (i = bms_next_member(exchange->servers, i)) >= 0;)
		if (!has_token(exchange->index, i))
			return i;
	return -1;
}

static void
put_token(char *tokens, int server, const char *token)
{
	for (int i = 0; i < TOKEN_LENGTH; i++)
		tokens[server * TOKEN_LENGTH + i] = token[i];
}

bool
gi_token_is_old(const GiIndex *index, int server)
{
	return index->seals != NULL &&
		   isxdigit((unsigned char) token_of(index->seals, server)[0]);
}

/* Anybody may read entries, but only the holder of the lease may change them */
void
gi_token_add_check(GiExchange *exchange, int server)
{
	bool writes = exchange->batch.use == GI_USE_WRITE;
	GiCall *call = gi_exchange_add(
		exchange, server,
		psprintf("SELECT seal FROM %s WHERE " IS_CURRENT "%s",
				 token_table(exchange->index, server),
				 writes ? " AND " IS_FREE " AND $2" : ""),
		writes ? list_make2(holder(), gi_always_passive ? "f" : "t") : NIL);

	call->recurs = true;
}

bool
gi_token_matches(const GiIndex *index, int server, const PGresult *result)
{
	return index->seals != NULL && PQntuples(result) == 1 &&
		   strcmp(PQgetvalue(result, 0, 0), token_of(index->seals, server)) ==
			   0;
}

bool
gi_token_is_free(GiConn *conn, const char *name)
{
	PGresult *result =
		gi_query(conn, psprintf("SELECT FROM %s WHERE NOT " IS_FREE, name), 1,
				 (const char *[]){holder()});
	bool held = PQntuples(result) > 0;

	gi_clear(result);
	return !held;
}

/* What the token's table shows; this renews the lease if all is sound */
GiFinding
gi_token_examine(const GiIndex *index, int server, const char *storage)
{
	GiFinding finding = storage != NULL ? GI_FOUND_LOSS : GI_FOUND_NO_TABLES;
	char *table = token_table(index, server);
	PGresult *row = gi_server_query(
		index, server, GI_USE_NONE,
		psprintf("SELECT seal, " IS_FREE
				 ", storage = $2 AND home = tableoid, " IS_CURRENT ", " IS_DUE
				 " FROM %s",
				 table),
		list_make2(holder(), unconstify(char *, storage)));

	if (PQntuples(row) == 1 && !gi_is_true(row, 1))
		finding = GI_FOUND_HELD;
	else if (gi_token_matches(index, server, row) && gi_is_true(row, 2))
		finding = gi_is_true(row, 3) && has_token(index, server) ?
					  GI_FOUND_SOUND :
					  GI_FOUND_RESTARTED;
	if (finding == GI_FOUND_SOUND && gi_is_true(row, 4))
		gi_token_lease(index, server, false);
	gi_clear(row);
	return finding;
}

/* Renew the lease, or with "seize" take it even from another coordinator */
void
gi_token_lease(const GiIndex *index, int server, bool seize)
{
	gi_clear(gi_server_query(
		index, server, GI_USE_NONE,
		psprintf("UPDATE %s SET holder = $1, renewed = now()%s",
				 token_table(index, server), seize ? "" : " WHERE " IS_FREE),
		list_make1(holder())));
}

/* Give a server a new token, and put that among "tokens" once it has it */
void
gi_token_install(const GiIndex *index, int server, const char *storage,
				 char *tokens)
{
	char *token = draw_token();

	gi_server_script(index, server,
					 gi_expand(token_sql, "table", token_table(index, server),
							   "value", quote_literal_cstr(token), "storage",
							   quote_literal_cstr(storage), "holder",
							   quote_literal_cstr(holder()), NULL));
	gi_schema_revoke(index, server);
	put_token(tokens, server, token);
}

/*
 * Replace the tokens of servers that are sound, as part of this transaction.
 * A restored index has none, and no entries, until it takes its servers over.
 */
bool
gi_tokens_renew(const GiIndex *index)
{
	char *tokens = gi_tokens_copy(index);

	if (index->seals == NULL)
		return false;
	for (int server = 0; server < list_length(index->servers); server++)
	{
		char *token = draw_token();
		PGresult *result =
			!gi_schema_exists(index, server) ?
				NULL :
				gi_server_query(
					index, server, GI_USE_WRITE,
					psprintf(
						"UPDATE %s SET seal = $3 WHERE seal = $2 AND " IS_FREE
						" AND " IS_CURRENT " RETURNING seal",
						token_table(index, server)),
					list_make3(holder(), token_of(tokens, server), token));

		if (PQntuples(result) != 1)
			ereport(
				ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("server \"%s\" is not ready for global index \"%s\"",
						gi_server_name(index, server), index->name),
				 errdetail(
					 "It has just restarted, or another coordinator looks after it."),
				 errhint(
					 "Try again once the view global_index.watermarks shows the index as ready.")));
		gi_clear(result);
		put_token(tokens, server, token);
	}
	gi_index_set_seals(index, tokens);
	return true;
}
