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

/* query.c */
extern bool gi_await_connected(PGconn *pg, int timeout);
extern void gi_clear_all(void);

#endif /* GI_REMOTE_INTERNAL_H */
