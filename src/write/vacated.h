/*
 * vacated.h
 *	  Changes of referenced rows that no row trigger reports.
 *
 * These are the changes on shards, and moves between partitions.  They wait
 * here for the end of their statement, when foreign keys act on them.
 */
#ifndef GI_VACATED_H
#define GI_VACATED_H

#include "access/htup.h"
#include "executor/tuptable.h"
#include "utils/relcache.h"

#include "catalog/gi_catalog.h"

/* Rows are in the root table's format, and have only the indexed columns */
typedef struct GiVacated
{
	Oid root;
	Oid partition; /* the foreign one that recorded it; InvalidOid for a move */
	bool has_left_shard; /* it is a move, of which that shard has a deletion */
	Oid constraint;		 /* the only one that it concerns, or InvalidOid */
	TransactionId xid;	 /* of the subtransaction, which may yet abort */
	int depth; /* the statements that were writing the table, its own too */
	HeapTuple before;
	HeapTuple after; /* NULL if the row was deleted */
} GiVacated;

/* Does a foreign key refer to the index, or to any of the table's? */
extern bool gi_is_referenced(const GiIndex *index);
extern bool gi_has_referenced_index(const GiTable *table);

/* A shard has deleted or updated a row.  Rows are those of the root table. */
extern void gi_note_shard_change(const GiPartition *partition,
								 TupleTableSlot *before,
								 TupleTableSlot *after);

/* It has truncated its table, and so has not recorded the keys */
extern void gi_refuse_shard_truncation(const GiMember *member);

/*
 * A row has moved to another partition.  Whoever does that by a deletion and
 * an insertion of its own has to say so, or the row loses its children.  Each
 * version is in the format of the relation that is given with it.
 */
extern void gi_note_move(Relation from, HeapTuple before, Relation to,
						 HeapTuple after, bool from_shard, Oid constraint);

/*
 * Remove and return, in their order, the changes that the present
 * subtransaction has made to some table, in statements that have ended.
 */
extern List *gi_take_vacated(void);
extern void gi_free_vacated(List *changes);

/* A copy of these columns of a row, which needs no TOAST table */
extern HeapTuple gi_copy_columns(TupleTableSlot *row,
								 const Bitmapset *attnums);

#endif /* GI_VACATED_H */
