/*
 * departure.h
 *	  Making sure that a row can leave its shard without taking others along.
 */
#ifndef GI_DEPARTURE_H
#define GI_DEPARTURE_H

#include "remote/remote.h"

/* Once in a statement, before it moves a row out of this foreign table */
extern void gi_check_departure(GiConn *conn, Oid relid);

#endif /* GI_DEPARTURE_H */
