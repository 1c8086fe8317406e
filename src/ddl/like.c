/*
 * like.c
 *	  The copies that LIKE ... INCLUDING INDEXES makes of global indexes.
 *
 * A table without partitions gets B-trees.  Often it is attached next, as
 * pg_partman does it, and then the originals cover it and the copies can go.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "catalog/label.h"
#include "ddl/private.h"

/* Core does not say what it copies, but it goes through these in order */
void
gi_note_originals(GiCommand *command, const CreateStmt *stmt)
{
	ListCell *element;
	ListCell *cell;

	foreach (element, stmt->tableElts)
	{
		TableLikeClause *like = lfirst(element);

		if (!IsA(like, TableLikeClause) ||
			(like->options & CREATE_TABLE_LIKE_INDEXES) == 0)
			continue;
		foreach (cell, gi_global_indexes(RangeVarGetRelid(
						   like->relation, AccessShareLock, true)))
			if (gi_index_is_live(lfirst_oid(cell)))
				command->originals =
					lappend_oid(command->originals, lfirst_oid(cell));
	}
}

/* The index that a statement is a copy of, or InvalidOid.  Ask only once. */
Oid
gi_next_original(const GiCommand *command, const IndexStmt *stmt)
{
	GiCommand *outer = command->outer;
	Oid original;

	if (!stmt->transformed || outer == NULL || outer->originals == NIL)
		return InvalidOid;
	original = linitial_oid(outer->originals);
	outer->originals = list_delete_first(outer->originals);
	return original;
}

static bool
copies_index_of(Oid indexoid, Oid root)
{
	return IndexGetRelation(gi_label_original(indexoid), true) == root;
}

/* A partitioned table is being attached.  Returns its other global indexes. */
List *
gi_drop_global_copies(Oid relid, Oid root)
{
	List *indexes = gi_global_indexes(relid);
	ListCell *cell;

	foreach (cell, indexes)
	{
		if (!copies_index_of(lfirst_oid(cell), root))
			continue;
		CommandCounterIncrement();
		gi_drop_index(lfirst_oid(cell), 0);
		indexes = foreach_delete_current(indexes, cell);
	}
	return indexes;
}

/* The copies in attached leaves become ours, and stay only if they are needed */
void
gi_absorb_copies(Oid relid, Oid root)
{
	bool found = false;
	ListCell *leaf;
	ListCell *cell;

	foreach (leaf, gi_leaves_of(relid))
	{
		Relation table = table_open(lfirst_oid(leaf), AccessShareLock);

		foreach (cell, RelationGetIndexList(table))
		{
			if (!copies_index_of(lfirst_oid(cell), root))
				continue;
			gi_label_copy(lfirst_oid(cell), InvalidOid);
			gi_btree_mark(lfirst_oid(cell));
			found = true;
		}
		table_close(table, NoLock);
	}
	CommandCounterIncrement();
	if (found)
		gi_btrees_tidy(relid);
}
