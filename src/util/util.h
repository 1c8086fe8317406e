/*
 * util.h
 *	  What every part of the extension may use.
 */
#ifndef GI_UTIL_H
#define GI_UTIL_H

#include "access/htup.h"
#include "datatype/timestamp.h"
#include "fmgr.h"
#include "nodes/parsenodes.h"
#include "utils/snapshot.h"

#include "compat.h"
#include "util/xact_state.h"

/* The extension's name, which is also the name of its schema */
#define GI_EXTENSION "global_index"

/* Kinds of heavyweight lock, in an advisory lock space of our own */
typedef enum GiLockKind
{
	GI_LOCK_KEY = 0x4701, /* (index, key hash): while a key is claimed */
	GI_LOCK_REPAIR,		  /* (index, member): one repairer at a time */
	GI_LOCK_REBUILD,	  /* (index, member): one whole pass at a time */
	GI_LOCK_SERVER,		  /* (server, 0), (0, store): against sweeping */
	GI_LOCK_LOG,	/* (partition, 0): building against trimming its log */
	GI_LOCK_COMMIT, /* (index, member): shared by writers that are committing */
	GI_LOCK_REFERENCE,	   /* (index, key hash): a child needs the key */
	GI_LOCK_ALL_REFERENCES /* (index, 0): the same, for all keys */
} GiLockKind;

#define GI_SET_LOCKTAG(tag, kind, id1, id2)                                   \
	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, id1, id2, kind)

/* For whom work is done as a table's owner */
typedef struct GiCaller
{
	Oid roleid;
	const char *search_path; /* kept alive by the stack of settings */
	TimestampTz xact_start;	 /* with subxact: where the work began */
	SubTransactionId subxact;
} GiCaller;

/* What gi_become() or gi_become_owner() changed */
typedef struct GiSavedRole
{
	Oid roleid;
	int sec_context;
	int guc_level;
	GiCaller caller; /* set by gi_become_owner() only */
} GiSavedRole;

extern void gi_util_init(void);

/* The server has not preloaded the library; see no_preload.c */
extern bool gi_no_preload;
extern void gi_refuse_no_preload(void);

/*
 * Each function that SQL can call is declared with this, in the place of
 * PG_FUNCTION_INFO_V1.  Core asks for the record before a session's first call,
 * and that is where all are refused that would not work in such a server.
 */
extern const Pg_finfo_record *gi_function_info(const char *name);

#define GI_FUNCTION_INFO(name)                                                \
	extern PGDLLEXPORT const Pg_finfo_record *pg_finfo_##name(void);          \
	const Pg_finfo_record *pg_finfo_##name(void)                              \
	{                                                                         \
		return gi_function_info(#name);                                       \
	}                                                                         \
	extern PGDLLEXPORT Datum name(PG_FUNCTION_ARGS)

/*
 * Act as a role, in restricted mode and with a safe search_path.  Abort of the
 * (sub)transaction undoes it too.
 */
extern void gi_become(Oid roleid, GiSavedRole *saved);
extern void gi_unbecome(const GiSavedRole *saved);

/*
 * Run a function in a subtransaction.  Returns NULL, or the error that it
 * raised.  Cancellation is never caught.
 */
extern ErrorData *gi_attempt(void (*function)(void *), void *arg);

/* Lower lock_timeout until AtEOXact_GUC() is given the level returned */
extern int gi_limit_waits(int timeout);

/* The DefElem of this name in a list, or NULL */
extern DefElem *gi_find_option(List *options, const char *name);

/*
 * A copy of a system catalog's row, or NULL, from a unique index on an OID
 * column and not from the caches.  A NULL snapshot is the catalog snapshot.
 */
extern HeapTuple gi_system_tuple(Oid catalogid, Oid indexoid,
								 AttrNumber attnum, Oid value,
								 Snapshot snapshot);

/* Is it a function in C of this name, and with so many arguments? */
extern bool gi_is_c_function(Oid function, const char *name, int nargs);

/* A tree walker that finds a parameter of the statement */
extern bool gi_has_parameter(Node *node, void *context);

/* SHA-256, in hexadecimal */
extern char *gi_digest(const char *string);

/* A relation's name with its schema, quoted for SQL */
extern char *gi_qualified_name(Oid relid);

/* Sleep for at most this many milliseconds, and check for interrupts */
extern void gi_sleep(long milliseconds);

/*
 * A named place where tests can make a process wait or fail.  The superuser
 * setting global_index.test_points lists "name:error" and "name:wait" items; a
 * wait lasts while somebody holds pg_advisory_lock(hashtext(name)).
 */
extern void gi_test_point(const char *name);

#endif /* GI_UTIL_H */
