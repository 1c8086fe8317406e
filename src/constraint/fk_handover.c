/*
 * fk_handover.c
 *	  Keeping ON UPDATE CASCADE from mixing up the children of two rows.
 *
 * An action finds children by their key.  With a B-tree, one row has given a
 * key up before another takes it, and their actions run in that order.  A
 * global key is checked only when the statement ends, and its actions come in
 * no such order.  So we note each key to which a cascade has moved children,
 * and refuse to act on it for another row.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "lib/rbtree.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "constraint/fk_handover.h"
#include "constraint/foreign_key.h"
#include "store/store.h"
#include "write/vacated.h"

/* The keys that have been taken, for one foreign key */
typedef struct Taken
{
	Oid constraint;
	GiIndex *index;
	RBTree *keys; /* of Taker */
} Taken;

typedef struct Taker
{
	RBTNode node;
	GiEntry *row;  /* its key and row key */
	Oid partition; /* InvalidOid if it has moved */
} Taker;

struct GiHandovers
{
	MemoryContext context;
	List *taken;
};

static int
compare_takers(const RBTNode *a, const RBTNode *b, void *arg)
{
	return gi_compare_keys(((Taken *) arg)->index, ((const Taker *) a)->row,
						   ((const Taker *) b)->row);
}

static void
replace_taker(RBTNode *old, const RBTNode *new, void *arg)
{
	RBTNode node = *old;

	*(Taker *) old = *(const Taker *) new;
	*old = node;
}

static RBTNode *
allocate_taker(void *arg)
{
	return palloc(sizeof(Taker));
}

/* A key that is referred to has no expression, and no row key has one */
static GiEntry *
identify(const GiIndex *index, TupleTableSlot *row)
{
	HeapTuple tuple = gi_copy_columns(row, index->attnums);
	GiEntry *entry = gi_entry_create(index, 0, 0);

	for (int i = 0; i < index->ncolumns; i++)
		if (i < index->nkeys || i >= index->row_key)
			entry->values[i] =
				heap_getattr(tuple, index->columns[i].attnum,
							 row->tts_tupleDescriptor, &entry->isnull[i]);
	return entry;
}

static Taken *
find_taken(Oid constraint)
{
	ListCell *cell;

	foreach (cell, gi_xact.handovers != NULL ? gi_xact.handovers->taken : NIL)
		if (((Taken *) lfirst(cell))->constraint == constraint)
			return lfirst(cell);
	return NULL;
}

void
gi_handover_note(GiIndex *index, Oid constraint, Oid partition,
				 TupleTableSlot *after)
{
	Taken *taken = find_taken(constraint);
	MemoryContext caller;
	bool is_new;

	if (gi_xact.handovers == NULL)
	{
		MemoryContext context =
			AllocSetContextCreate(TopTransactionContext, "global_index keys",
								  ALLOCSET_DEFAULT_SIZES);

		gi_xact.handovers = MemoryContextAlloc(context, sizeof(GiHandovers));
		*gi_xact.handovers = (GiHandovers){context};
	}

	caller = MemoryContextSwitchTo(gi_xact.handovers->context);
	if (taken == NULL)
	{
		taken = palloc(sizeof(Taken));
		*taken =
			(Taken){constraint, index,
					rbt_create(sizeof(Taker), compare_takers, replace_taker,
							   allocate_taker, NULL, taken)};
		gi_xact.handovers->taken = lappend(gi_xact.handovers->taken, taken);
	}
	rbt_insert(taken->keys,
			   (RBTNode *) &(Taker){.row = identify(index, after),
									.partition = partition},
			   &is_new);
	MemoryContextSwitchTo(caller);
}

void
gi_handover_check(Oid constraint, Oid partition, TupleTableSlot *before)
{
	const Taken *taken = find_taken(constraint);
	GiIndex *index = taken != NULL ? taken->index : NULL;
	const Taker *taker;
	Taker giver;

	if (taken == NULL)
		return;
	giver.row = identify(index, before);
	taker = (Taker *) rbt_find(taken->keys, &giver.node);

	/* A cascade or a function can change one row twice. */
	if (taker == NULL ||
		(OidIsValid(partition) && partition == taker->partition &&
		 gi_compare_columns(index, index->row_key, index->ncolumns, giver.row,
							taker->row) == 0) ||
		gi_fk_locate(index, gi_key_range(index, giver.row->values,
										 giver.row->isnull, index->nkeys)) ==
			NULL)
		return;
	ereport(
		ERROR,
		(errcode(ERRCODE_UNIQUE_VIOLATION),
		 errmsg(
			 "cannot pass a key of \"%s\" from one row to another in one statement",
			 index->name),
		 errdetail(
			 "ON UPDATE CASCADE of foreign key \"%s\" would mix up the rows that refer to them.",
			 get_constraint_name(constraint)),
		 errhint("Free the key in a statement of its own.")));
}

GiHandovers *
gi_handovers_begin(void)
{
	GiHandovers *outer = gi_xact.handovers;

	gi_xact.handovers = NULL;
	return outer;
}

void
gi_handovers_end(GiHandovers *outer)
{
	if (gi_xact.handovers != NULL)
		MemoryContextDelete(gi_xact.handovers->context);
	gi_xact.handovers = outer;
}
