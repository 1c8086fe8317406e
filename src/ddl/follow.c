/*
 * follow.c
 *	  Keeping an index's options and storage in step with what they name.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "commands/event_trigger.h"
#include "commands/tablecmds.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "catalog/label.h"
#include "catalog/splits.h"
#include "ddl/private.h"
#include "store/store.h"

/* A list of names after a rename, as an option has it; NULL if unchanged */
static char *
renamed(List *names, const char *from, char *to)
{
	ListCell *cell;

	foreach (cell, names)
	{
		if (strcmp(lfirst(cell), from) == 0)
		{
			lfirst(cell) = to;
			return gi_names_format(names);
		}
	}
	return NULL;
}

static void
follow_rename(Oid indexoid, const char *option, List *names, const char *from,
			  char *to)
{
	char *value = renamed(names, from, to);

	if (value != NULL)
		gi_store_option(indexoid, option, value);
}

void
gi_follow_index_rename(Oid indexoid, const char *from, const char *to)
{
	Oid relid = IndexGetRelation(indexoid, false);

	gi_label_list(relid, from, NULL);
	gi_label_list(relid, to, gi_label_row_key(indexoid));
}

void
gi_follow_column_rename(Oid relid, const RenameStmt *stmt)
{
	ListCell *cell;

	foreach (cell, gi_global_indexes(relid))
	{
		Oid indexoid = lfirst_oid(cell);
		GiOptions *options = gi_options_of(indexoid);
		char *row_key =
			renamed(options->row_key, stmt->subname, stmt->newname);

		if (row_key != NULL && options->row_key_given)
			gi_store_option(indexoid, "row_key", row_key);
		if (row_key != NULL && gi_label_row_key(indexoid) != NULL)
			gi_label_index(indexoid, row_key);
		follow_rename(indexoid, "hash_columns", options->hash_columns,
					  stmt->subname, stmt->newname);
	}
}

void
gi_follow_server_rename(const RenameStmt *stmt)
{
	ListCell *cell;

	if (!gi_catalog_exists())
		return;
	foreach (cell, gi_index_rows(InvalidOid))
	{
		Oid indexoid = ((GiIndexRow *) lfirst(cell))->indexoid;
		GiOptions *options = gi_options_of(indexoid);

		if (options != NULL)
			follow_rename(indexoid, "servers", options->servers,
						  strVal(stmt->object), stmt->newname);
	}
}

static bool
type_contains(Oid type, Oid wanted)
{
	Oid base = getBaseType(type);
	bool found = base == wanted;

	check_stack_depth();
	if (type_is_array(base))
		return type_contains(get_element_type(base), wanted);
	if (type_is_multirange(base))
		return type_contains(get_multirange_range(base), wanted);
	if (type_is_range(base))
		return type_contains(get_range_subtype(base), wanted);
	if (type_is_rowtype(base))
	{
		TupleDesc desc = lookup_rowtype_tupdesc_copy(base, -1);

		for (int i = 0; i < desc->natts && !found; i++)
			found = !TupleDescAttr(desc, i)->attisdropped &&
					type_contains(TupleDescAttr(desc, i)->atttypid, wanted);
	}
	return found;
}

/* Index servers hold included values as text, and would keep the old label */
static void
refuse_if_included(const GiIndex *index, Oid type)
{
	for (int i = index->nkeys; index->servers != NIL && i < index->row_key;
		 i++)
		if (type_contains(index->columns[i].type, type))
			ereport(
				ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg(
					 "cannot rename a value of type %s because global index \"%s\" includes it",
					 format_type_be(type), index->name),
				 errdetail("Its index servers hold the labels as text."),
				 errhint(
					 "Drop the index, rename the value, and create the index again.")));
}

/* Split keys are stored as text, which may hold the label that is renamed */
void
gi_rename_enum_value(GiCommand *command, const AlterEnumStmt *stmt)
{
	Oid type = typenameTypeId(NULL, makeTypeNameFromNameList(stmt->typeName));
	List *indexes = NIL;
	List *texts = NIL;
	ListCell *cell;
	ListCell *text;

	foreach (cell, gi_index_rows(InvalidOid))
	{
		Oid indexoid = ((GiIndexRow *) lfirst(cell))->indexoid;
		GiOptions *options = gi_options_of(indexoid);
		GiIndex *index = options != NULL && (options->has_splits ||
											 options->splits != NULL ||
											 options->servers != NIL) ?
							 gi_index_get(indexoid, true) :
							 NULL;

		if (index == NULL)
			continue;
		refuse_if_included(index, type);
		indexes = lappend(indexes, index);
		texts = lappend(texts, gi_splits_format(index, index->splits));
	}

	gi_run_in_core(command, NULL);
	CommandCounterIncrement();

	forboth (cell, indexes, text, texts)
	{
		GiIndex *index = lfirst(cell);
		char *now = gi_splits_format(index, index->splits);

		if (now != NULL && strcmp(now, lfirst(text)) != 0)
			gi_splits_store(index, index->splits);
	}
}

/* Move one relation, unseen by event triggers */
void
gi_move_to_tablespace(Oid relid, char *tablespace)
{
	AlterTableCmd *move = makeNode(AlterTableCmd);

	move->subtype = AT_SetTableSpace;
	move->name = tablespace;
	EventTriggerInhibitCommandCollection();
	AlterTableInternal(relid, list_make1(move), false);
	EventTriggerUndoInhibitCommandCollection();
}

/* The entry tables are the index's storage, so they go where it goes */
void
gi_follow_tablespace(const GiIndex *index)
{
	Oid tablespace = get_rel_tablespace(index->oid);
	char *name = get_tablespace_name(
		OidIsValid(tablespace) ? tablespace : MyDatabaseTableSpace);
	GiSavedRole saved;
	ListCell *cell;

	gi_become(gi_catalog_owner(), &saved);
	for (int i = 0; i < index->nindex_partitions; i++)
	{
		Oid relid = gi_store_relid(index, i);
		Relation relation;
		List *btrees;

		if (!OidIsValid(relid) || get_rel_tablespace(relid) == tablespace)
			continue;
		relation = table_open(relid, AccessExclusiveLock);
		btrees = RelationGetIndexList(relation);
		table_close(relation, NoLock);

		gi_move_to_tablespace(relid, name);
		foreach (cell, btrees)
			gi_move_to_tablespace(lfirst_oid(cell), name);
	}
	gi_unbecome(&saved);
}
