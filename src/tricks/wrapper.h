/*
 * wrapper.h
 *	  Putting our own callbacks among postgres_fdw's.
 *
 * Relies on core getting every FdwRoutine by calling the wrapper's handler, and
 * on each scan of one table and each result relation having a copy of its own.
 */
#ifndef GI_WRAPPER_H
#define GI_WRAPPER_H

#include "foreign/fdwapi.h"

/* Its own callbacks, for ours to fall back on */
extern FdwRoutine gi_postgres_fdw;

/* For the function manager's hooks; "amend" is shown each new routine */
extern bool gi_is_fdw_handler(Oid function);
extern void gi_wrap_fdw_handler(FmgrInfo *info, void (*amend)(FdwRoutine *));

#endif /* GI_WRAPPER_H */
