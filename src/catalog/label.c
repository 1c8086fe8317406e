/*
 * label.c
 *	  What is known of an index beyond its definition.
 *
 * A row key that was chosen for the user is not among the options, which tools
 * compare with what they declared.  It is a security label of the index, and
 * so goes when the index goes.
 *
 * A restore cannot choose again: the shards may be out of reach, and the
 * partitions may not have their keys yet.  Nor can it tell that a constraint
 * was global, for pg_dump names no access method.  So the table has a label
 * too, as in {"orders_pkey": "id"}, which lists its global indexes with their
 * row keys.  Every kind of dump has that before any index, and where the
 * extension is missing, the restore fails on it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_class.h"
#include "catalog/pg_seclabel.h"
#include "commands/seclabel.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"

#include "catalog/gi_catalog.h"
#include "catalog/label.h"

#define COPY_PROVIDER GI_EXTENSION " copy"

static char *
get_label(Oid relid, const char *provider)
{
	ObjectAddress address;

	ObjectAddressSet(address, RelationRelationId, relid);
	return GetSecurityLabel(&address, provider);
}

static void
set_label(Oid relid, const char *provider, const char *label)
{
	ObjectAddress address;

	ObjectAddressSet(address, RelationRelationId, relid);
	SetSecurityLabel(&address, provider, label);
	CommandCounterIncrement();
}

static Datum
parse_list(const char *label)
{
	return DirectFunctionCall1(jsonb_in,
							   CStringGetDatum(label != NULL ? label : "{}"));
}

void
gi_label_list(Oid relid, const char *name, const char *row_key)
{
	Datum list;

	/* Two indexes of a table can be renamed at once */
	LockDatabaseObject(SecLabelRelationId, relid, 0, ExclusiveLock);
	list = DirectFunctionCall2(jsonb_delete,
							   parse_list(get_label(relid, GI_EXTENSION)),
							   CStringGetTextDatum(name));
	if (row_key != NULL)
	{
		StringInfoData item;

		initStringInfo(&item);
		escape_json(&item, name);
		appendStringInfoChar(&item, ':');
		escape_json(&item, row_key);
		list = DirectFunctionCall2(jsonb_concat, list,
								   parse_list(psprintf("{%s}", item.data)));
	}
	set_label(relid, GI_EXTENSION,
			  JB_ROOT_COUNT(DatumGetJsonbP(list)) > 0 ?
				  DatumGetCString(DirectFunctionCall1(jsonb_out, list)) :
				  NULL);
}

char *
gi_label_row_key(Oid indexoid)
{
	return get_label(indexoid, GI_EXTENSION);
}

void
gi_label_index(Oid indexoid, const char *row_key)
{
	set_label(indexoid, GI_EXTENSION, row_key);
	gi_label_list(IndexGetRelation(indexoid, false), get_rel_name(indexoid),
				  row_key);
}

char *
gi_label_lookup(Oid relid, const char *name)
{
	Jsonb *list = DatumGetJsonbP(parse_list(get_label(relid, GI_EXTENSION)));
	JsonbValue *value = getKeyJsonValueFromContainer(&list->root, name,
													 (int) strlen(name), NULL);

	if (value == NULL || value->type != jbvString)
		return NULL;
	return pnstrdup(value->val.string.val, value->val.string.len);
}

void
gi_label_restore(Oid relid, const char *label)
{
	if (!JB_ROOT_IS_OBJECT(DatumGetJsonbP(parse_list(label))))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("invalid label for provider \"%s\"", GI_EXTENSION),
			 errdetail(
				 "It must be a JSON object that gives the row key of each global index.")));
	set_label(relid, GI_EXTENSION, label);
}

void
gi_label_copy(Oid copy, Oid original)
{
	set_label(copy, COPY_PROVIDER,
			  OidIsValid(original) ? psprintf("%u", original) : NULL);
}

Oid
gi_label_original(Oid copy)
{
	char *label = get_label(copy, COPY_PROVIDER);

	return label != NULL ? atooid(label) : InvalidOid;
}
