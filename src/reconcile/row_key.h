/*
 * row_key.h
 *	  The unique B-trees that keep two rows from having one row key.
 *
 * Columns are given by their names on the coordinator, as lists of C strings.
 */
#ifndef GI_ROW_KEY_H
#define GI_ROW_KEY_H

#include "store/store.h"
#include "remote/remote.h"

/*
 * A B-tree that at no moment lets two rows be equal in some plain columns, by
 * the equality that a global index uses for them
 */
typedef struct GiUniqueKey
{
	Oid btree; /* InvalidOid on a shard */
	List *columns;
	bool primary;
	bool not_null;
} GiUniqueKey;

/* NULL for any other index; opens and locks nothing */
extern GiUniqueKey *gi_unique_key(Oid indexoid);
/* Those of a table, which is locked; conn is NULL unless the table is foreign */
extern List *gi_unique_keys(Oid relid, GiConn *conn);

extern bool gi_columns_within(List *columns, List *others);
extern bool gi_columns_match(List *columns, List *others);
/* Does one of the keys make these columns unique? */
extern bool gi_keys_prove(List *keys, List *columns);

/* Does a key of the partition make the row key unique?  conn is as above. */
extern bool gi_row_key_is_proven(const GiMember *member, GiConn *conn);
/* Raise the error for a row key that two rows have */
extern void gi_row_key_repeated(const GiMember *member, const GiEntry *row);

#endif /* GI_ROW_KEY_H */
