/*
 * private.h
 *	  What the files of the catalog share among themselves.
 */
#ifndef GI_CATALOG_PRIVATE_H
#define GI_CATALOG_PRIVATE_H

#include "access/genam.h"
#include "access/htup.h"
#include "utils/relcache.h"

#include "foreign/foreign.h"
#include "lib/stringinfo.h"

#include "catalog/gi_catalog.h"

/* The extension's own relations */
typedef enum GiRelation
{
	GI_REL_ID_SEQ,
	GI_REL_COORDINATOR,
	GI_REL_STORE,
	GI_REL_MEMBER,
	GI_REL_PROGRESS,
	GI_REL_LEFTOVER,
	GI_REL_SPLIT, /* from 1.1 on */
	GI_REL_DECISION,
	GI_REL_BULLETIN,
	GI_REL_DUPLICATE,
	GI_REL_SCHEDULE,
	GI_REL_PREPARATION,
	GI_REL_COLLISION,
	GI_NUM_RELATIONS
} GiRelation;

/* The most columns that one of them has */
#define GI_MAX_ROW_COLUMNS 8

/* A scan of the latest rows of one of them */
typedef struct GiRows
{
	Relation rel;
	LOCKMODE lockmode;
	SysScanDesc scan;
	HeapTuple tuple; /* the current row, and its columns */
	Datum values[GI_MAX_ROW_COLUMNS];
	bool isnull[GI_MAX_ROW_COLUMNS];
} GiRows;

/* rows.c */
extern Oid gi_relation_oid(GiRelation which);
/* Tell of an invalidation; returns whether cached definitions may be affected */
extern bool gi_relations_invalidate(Oid relid);
/* The rows whose first column is "key", or all if that is InvalidOid */
extern void gi_rows_begin(GiRows *rows, GiRelation which, Oid key,
						  LOCKMODE lockmode);
/* The same under a given snapshot, or the latest if it is NULL */
extern void gi_rows_begin_under(GiRows *rows, GiRelation which, Oid key,
								LOCKMODE lockmode, Snapshot snapshot);
extern bool gi_rows_next(GiRows *rows);
/* Lock the current row and move to its newest version; false if it is gone */
extern bool gi_rows_lock(GiRows *rows);
/* Write the values back to the current row, which must be locked */
extern void gi_rows_update(GiRows *rows);
/* Delete the current row, unless somebody else does */
extern void gi_rows_delete(GiRows *rows);
/* Add the values as a new row */
extern void gi_rows_insert(GiRows *rows);
extern void gi_rows_end(GiRows *rows);

/* Delete all the rows whose first column is "key" */
extern void gi_rows_delete_all(GiRelation which, Oid key);

/* member.c: a number that has not been used */
extern int32 gi_next_id(void);

/* preparation.c */
typedef struct GiPreparationRow
{
	Oid relid;
	Oid root;
} GiPreparationRow;

extern List *gi_preparation_rows(void);

/* cache.c: call before reading about a relation that a table depends on */
extern void gi_table_depends_on(const GiTable *table, Oid relid);

/* table.c, index.c: these build in "context", and return NULL if it is gone */
extern GiTable *gi_table_load(Oid relid, MemoryContext context);
extern GiIndex *gi_index_load(GiTable *table, const GiIndexRow *row,
							  MemoryContext context);
/* The table that a partition belongs to, detaching or not; else InvalidOid */
extern Oid gi_parent_of(Oid relid);
/* What a member records of where its partition points; NULL for a local one */
extern char *gi_member_source(const GiMember *member);

/* Append the options of a server that say which database it is */
extern void gi_append_address(StringInfo address, const ForeignServer *server);

/* splits.c: as an index is registered, and unregistered */
extern void gi_splits_adopt(Oid indexoid, Oid relid);
extern void gi_splits_forget(void);

/* shards.c */
extern void gi_shards_invalidate(void);

/* options.c */
extern void gi_options_init(void);

#endif /* GI_CATALOG_PRIVATE_H */
