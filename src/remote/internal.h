/*
 * internal.h
 *	  What the files of this part share.
 */
#ifndef GI_REMOTE_INTERNAL_H
#define GI_REMOTE_INTERNAL_H

#include "foreign/foreign.h"

#include "remote/remote.h"

/* options.c */
extern PGconn *gi_connect_mapping(const UserMapping *mapping,
								  bool *needs_password);
extern PGconn *gi_connect_again(PGconn *pg);

/* connection.c */
extern uint64 gi_next_generation(void);
extern void gi_conn_forget(GiConn *conn);

/* settings.c */
extern void gi_greet(GiConn *conn);
extern void gi_settings_append(StringInfo sql, const GiConn *conn);
extern const char *gi_settings_query(GiConn *conn);

/* send.c */

typedef struct GiStatement
{
	char name[NAMEDATALEN];
	char sql[FLEXIBLE_ARRAY_MEMBER];
} GiStatement;

/* A command that was sent */
typedef struct GiStep
{
	GiStatement *prepares; /* until that is known to have worked */
	PGresult *result;
	PGresult **destination; /* or NULL */
} GiStep;

extern void gi_statements_forget(GiConn *conn);

/* receive.c */
extern void gi_steps_forget(GiConn *conn);
extern bool gi_await_connected(PGconn *pg, int timeout);
extern void gi_clear_all(void);

#endif /* GI_REMOTE_INTERNAL_H */
