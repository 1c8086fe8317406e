/*
 * options.h
 *	  The options in an index's WITH clause.
 *
 * Each value is checked here, and so are the combinations that need no
 * catalog.  Whether the names exist is for the command that sets them to check.
 */
#ifndef GI_OPTIONS_H
#define GI_OPTIONS_H

#include "catalog/gi_catalog.h"

/* With the defaults filled in.  Names are C strings, unquoted. */
typedef struct GiOptions
{
	bool async;
	int max_staleness; /* milliseconds */
	GiOnStale on_stale;
	int64 max_backlog;
	List *row_key; /* NIL if neither given nor chosen */
	bool row_key_given;
	int index_partitions;
	List *hash_columns; /* NIL if not given */
	List *servers;
	bool refuse_direct_writes;
	bool direct_writes_given; /* or else that is the default */
	int64 reconcile_every;	  /* milliseconds, or 0 */
	bool unique; /* these three from pg_index, or from the options of 1.0 */
	bool primary;
	bool nulls_not_distinct;
	bool has_splits; /* for these two, see splits.c */
	char *splits;
} GiOptions;

/* The access method's amoptions */
extern bytea *gi_amoptions(Datum reloptions, bool validate);

/* Check and parse a WITH clause, a list of DefElem */
extern GiOptions *gi_options_parse(List *definitions);
/* The stored options of an index, or NULL if it is gone; takes no lock */
extern GiOptions *gi_options_of(Oid indexoid);
/* Raise an error if they do not go with the kind of key that the index is */
extern void gi_options_check(Oid indexoid);
/* May ALTER INDEX change it?  Raises an error if there is no such option. */
extern bool gi_option_is_alterable(const char *name);

/* Set or reset some options of an index, given as a list of DefElem */
extern void gi_change_options(Oid indexoid, List *definitions, bool reset);
/* Store one, or remove it if value is NULL */
extern void gi_store_option(Oid indexoid, const char *name, const char *value);

/* A list of C strings as an option has it: a, "B" */
extern char *gi_names_format(List *names);

#endif /* GI_OPTIONS_H */
