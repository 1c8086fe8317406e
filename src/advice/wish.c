/*
 * wish.c
 *	  The key that a scan wishes for, as text.
 *
 * The text is that of a node tree, so renaming a column does not outdate it.
 * Making it takes much longer than comparing two wishes, and a workload has
 * few different ones, so each backend remembers the texts that it has made.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "advice/advice.h"
#include "tally/tally.h"

#define NUM_MEMOS 256

/* The positions in a tree */
enum
{
	TREE_OIDS,	  /* writes, author, and the indexes */
	TREE_DETAILS, /* for each column, its collation and its options */
	TREE_EXPRS
};

typedef struct Memo
{
	MemoryContext context;
	const GiWish *wish; /* as its text decodes; or NULL */
	const char *text;
} Memo;

/* What a look at a wish's expressions finds */
typedef struct Digest
{
	uint32 hash;
	bool has_constant;
} Digest;

static Memo memos[NUM_MEMOS];

static bool
holds_row(Oid type)
{
	Oid base = getBaseType(type);
	Oid inner = type_is_multirange(base) ? get_multirange_range(base) :
				type_is_range(base)		 ? get_range_subtype(base) :
										   get_element_type(base);

	return OidIsValid(inner) ? holds_row(inner) : type_is_rowtype(base);
}

/* A row's bytes mean something else after ALTER TYPE, or in another backend */
static bool
can_keep(const Const *constant)
{
	return constant->constisnull ||
		   (datumGetSize(constant->constvalue, constant->constbyval,
						 constant->constlen) < GI_TALLY_TEXT_SIZE &&
			!holds_row(constant->consttype));
}

static bool
is_unfit(Node *node, void *varno)
{
	if (node == NULL)
		return false;

	switch (nodeTag(node))
	{
		case T_Var:
			return ((Var *) node)->varno != *(Index *) varno ||
				   ((Var *) node)->varlevelsup != 0 ||
				   ((Var *) node)->varattno <= 0;
		case T_Const:
			return !can_keep((Const *) node);
		case T_Param:
		case T_PlaceHolderVar:
		case T_SubPlan:
		case T_AlternativeSubPlan:
		case T_Aggref:
		case T_GroupingFunc:
		case T_WindowFunc:
			return true;
		default:
			return expression_tree_walker(node, is_unfit, varno);
	}
}

bool
gi_can_be_key(Node *expr, Index varno)
{
	return !is_unfit(expr, &varno) &&
		   (IsA(expr, Var) ||
			(contain_var_clause(expr) && !contain_mutable_functions(expr) &&
			 !expression_returns_set(expr)));
}

static bool
add_to_digest(Node *node, void *context)
{
	Digest *digest = context;

	if (node == NULL)
		return false;

	digest->hash = hash_combine(digest->hash, nodeTag(node));
	if (IsA(node, Var))
	{
		const Var *var = (Var *) node;

		digest->hash = hash_combine(digest->hash, var->varattno);
		return false;
	}
	if (IsA(node, Const) && !((Const *) node)->constisnull)
	{
		const Const *constant = (Const *) node;

		digest->has_constant = true;
		digest->hash =
			hash_combine(digest->hash, datum_image_hash(constant->constvalue,
														constant->constbyval,
														constant->constlen));
	}
	return expression_tree_walker(node, add_to_digest, context);
}

/* Leave out what tells one query from another */
static Node *
normalize(Node *node, void *context)
{
	const Var *var = (Var *) node;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, normalize, context);
	return (Node *) makeVar(1, var->varattno, var->vartype, var->vartypmod,
							var->varcollid, 0);
}

/* Most keys are plain columns, and those are compared without a copy */
static bool
normalizes_to(Node *expr, const Node *known)
{
	const Var *a = (Var *) expr;
	const Var *b = (const Var *) known;

	if (!IsA(a, Var) || !IsA(b, Var))
		return equal(normalize(expr, NULL), known);
	return a->varattno == b->varattno && a->vartype == b->vartype &&
		   a->vartypmod == b->vartypmod && a->varcollid == b->varcollid;
}

static bool
is_remembered(const Memo *memo, const GiWish *wish, Oid author)
{
	const GiWish *known = memo->wish;

	if (known == NULL || known->writes != wish->writes ||
		known->author != author ||
		list_length(known->columns) != list_length(wish->columns) ||
		!equal(known->indexes, wish->indexes))
		return false;

	for (int i = 0; i < list_length(wish->columns); i++)
	{
		const GiWishColumn *a = list_nth(wish->columns, i);
		const GiWishColumn *b = list_nth(known->columns, i);

		if (a->collation != b->collation || a->options != b->options ||
			!normalizes_to(a->expr, b->expr))
			return false;
	}
	return true;
}

static List *
make_tree(const GiWish *wish, Oid author)
{
	List *details = NIL;
	List *exprs = NIL;
	ListCell *cell;

	foreach (cell, wish->columns)
	{
		const GiWishColumn *column = lfirst(cell);

		details = lappend_oid(lappend_oid(details, column->collation),
							  column->options);
		exprs = lappend(exprs, normalize(column->expr, NULL));
	}
	return list_make3(
		list_concat(list_make2_oid(wish->writes, author), wish->indexes),
		details, exprs);
}

static char *
print_tree(List *tree)
{
	/* Reading the text back clears the locations in the query */
	char *text = nodeToString(stringToNode(nodeToString(tree)));
	uint64 hash =
		hash_bytes_extended((unsigned char *) text, (int) strlen(text), 0);
	char prefix[GI_WISH_HASH_LENGTH + 1] = {0};

	for (int i = 0; i < GI_WISH_HASH_LENGTH; i++, hash /= 64)
		prefix[i] = (char) ('0' + hash % 64);
	return psprintf("%s%s", prefix, text);
}

static void
remember(Memo *memo, const char *text)
{
	MemoryContext caller;

	if (memo->context == NULL)
		memo->context = AllocSetContextCreate(
			TopMemoryContext, "global_index wish", ALLOCSET_SMALL_SIZES);
	memo->wish = NULL;
	MemoryContextReset(memo->context);

	caller = MemoryContextSwitchTo(memo->context);
	/* A name in the tree can have a line break, which would end the note. */
	memo->text = strlen(text) < GI_TALLY_TEXT_SIZE && !strchr(text, '\n') ?
					 pstrdup(text) :
					 NULL;
	memo->wish = gi_wish_decode(text);
	MemoryContextSwitchTo(caller);
}

const char *
gi_wish_encode(const GiWish *wish)
{
	Digest digest = {wish->indexes != NIL ? llast_oid(wish->indexes) : 0};
	Oid author;
	Memo *memo;
	ListCell *cell;

	foreach (cell, wish->columns)
	{
		const GiWishColumn *column = lfirst(cell);

		add_to_digest(column->expr, &digest);
		digest.hash += exprType(column->expr) + column->options;
	}
	author = digest.has_constant ? GetUserId() : InvalidOid;

	memo =
		&memos[(murmurhash32(digest.hash + author) + wish->writes) % NUM_MEMOS];
	if (!is_remembered(memo, wish, author))
		remember(memo, print_tree(make_tree(wish, author)));
	return memo->text;
}

GiWish *
gi_wish_decode(const char *text)
{
	List *tree = stringToNode(text + GI_WISH_HASH_LENGTH);
	List *oids = list_nth(tree, TREE_OIDS);
	List *details = list_nth(tree, TREE_DETAILS);
	List *exprs = list_nth(tree, TREE_EXPRS);
	GiWish *wish = palloc0(sizeof(GiWish));

	wish->writes = linitial_oid(oids) != 0;
	wish->author = lsecond_oid(oids);
	wish->indexes = list_copy_tail(oids, 2);
	for (int i = 0; i < list_length(exprs); i++)
	{
		GiWishColumn *column = palloc(sizeof(GiWishColumn));

		*column =
			(GiWishColumn){list_nth(exprs, i), list_nth_oid(details, 2 * i),
						   (int) list_nth_oid(details, 2 * i + 1)};
		wish->columns = lappend(wish->columns, column);
	}
	return wish;
}
