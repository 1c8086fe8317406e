/*
 * entry.c
 *	  Copying, comparing, hashing and describing entries.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "common/hashfn.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/ruleutils.h"

#include "catalog/owner.h"
#include "entry/entry.h"

/* An entry whose columns are all null, in one allocation */
GiEntry *
gi_entry_create(const GiIndex *index, int32 member, int64 version)
{
	GiEntry *entry = palloc0(MAXALIGN(sizeof(GiEntry)) +
							 index->ncolumns * (sizeof(Datum) + sizeof(bool)));

	entry->member = member;
	entry->version = version;
	entry->values = (Datum *) ((char *) entry + MAXALIGN(sizeof(GiEntry)));
	entry->isnull = (bool *) (entry->values + index->ncolumns);
	memset(entry->isnull, true, index->ncolumns);
	return entry;
}

GiEntry *
gi_entry_copy(const GiIndex *index, const GiEntry *entry)
{
	GiEntry *copy = gi_entry_create(index, entry->member, entry->version);

	copy->index_partition = entry->index_partition;
	copy->tid = entry->tid;
	copy->xmin = entry->xmin;
	for (int i = 0; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];

		copy->isnull[i] = entry->isnull[i];
		if (!entry->isnull[i])
			copy->values[i] =
				datumCopy(entry->values[i], column->typbyval, column->typlen);
	}
	return copy;
}

void
gi_entry_free(const GiIndex *index, GiEntry *copy)
{
	for (int i = 0; i < index->ncolumns; i++)
	{
		if (!copy->isnull[i] && !index->columns[i].typbyval)
			pfree(DatumGetPointer(copy->values[i]));
	}
	pfree(copy);
}

/* Fill the columns of an entry table; the caller stores the virtual tuple */
void
gi_entry_to_slot(const GiIndex *index, const GiEntry *entry,
				 TupleTableSlot *slot)
{
	ExecClearTuple(slot);
	memcpy(slot->tts_values, entry->values, index->ncolumns * sizeof(Datum));
	memcpy(slot->tts_isnull, entry->isnull, index->ncolumns * sizeof(bool));
	slot->tts_values[GI_MEMBER_COLUMN(index)] = Int32GetDatum(entry->member);
	slot->tts_isnull[GI_MEMBER_COLUMN(index)] = false;
	slot->tts_values[GI_VERSION_COLUMN(index)] = Int64GetDatum(entry->version);
	slot->tts_isnull[GI_VERSION_COLUMN(index)] = false;
}

/* The reverse.  The entry points into the slot. */
void
gi_entry_from_slot(const GiIndex *index, TupleTableSlot *slot, GiEntry *entry)
{
	slot_getallattrs(slot);
	entry->values = slot->tts_values;
	entry->isnull = slot->tts_isnull;
	entry->member = DatumGetInt32(slot->tts_values[GI_MEMBER_COLUMN(index)]);
	entry->version = DatumGetInt64(slot->tts_values[GI_VERSION_COLUMN(index)]);
}

/* In index order, on the columns from one up to but not including another */
int
gi_compare_columns(const GiIndex *index, int from, int to, const GiEntry *a,
				   const GiEntry *b)
{
	for (int i = from; i < to; i++)
	{
		const GiColumn *column = &index->columns[i];
		int32 order;

		if (a->isnull[i] != b->isnull[i])
			return a->isnull[i] == column->nulls_first ? -1 : 1;
		if (a->isnull[i])
			continue;
		order = DatumGetInt32(FunctionCall2Coll(
			column->compare, column->collation, a->values[i], b->values[i]));
		if (order != 0)
			return (order < 0) != column->descending ? -1 : 1;
	}
	return 0;
}

static int
compare_members(const GiEntry *a, const GiEntry *b)
{
	return (a->member > b->member) - (a->member < b->member);
}

int
gi_compare_keys(const GiIndex *index, const GiEntry *a, const GiEntry *b)
{
	return gi_compare_columns(index, 0, index->nkeys, a, b);
}

int
gi_compare_rows(const GiIndex *index, const GiEntry *a, const GiEntry *b)
{
	if (a->member != b->member)
		return compare_members(a, b);
	return gi_compare_columns(index, index->row_key, index->ncolumns, a, b);
}

int
gi_compare_row_cells(const void *a, const void *b, void *index)
{
	return gi_compare_rows(index, lfirst((const ListCell *) a),
						   lfirst((const ListCell *) b));
}

/* In index order: key, row key, member */
int
gi_compare_entries(const GiIndex *index, const GiEntry *a, const GiEntry *b)
{
	int order = gi_compare_keys(index, a, b);

	if (order == 0)
		order =
			gi_compare_columns(index, index->row_key, index->ncolumns, a, b);
	return order != 0 ? order : compare_members(a, b);
}

bool
gi_entry_identical(const GiIndex *index, const GiEntry *a, const GiEntry *b)
{
	for (int i = 0; i < index->ncolumns; i++)
	{
		const GiColumn *column = &index->columns[i];

		if (a->isnull[i] != b->isnull[i])
			return false;
		if (!a->isnull[i] && !datum_image_eq(a->values[i], b->values[i],
											 column->typbyval, column->typlen))
			return false;
	}
	return true;
}

bool
gi_entry_claims_key(const GiIndex *index, const GiEntry *entry)
{
	return index->unique &&
		   (index->nulls_not_distinct ||
			memchr(entry->isnull, true, index->nkeys) == NULL);
}

static bool
may_see_key(const GiIndex *index)
{
	Oid relid = index->table->relid;
	Oid roleid = gi_calling_role();

	if (!OidIsValid(roleid) ||
		check_enable_rls(relid, roleid, true) == RLS_ENABLED)
		return false;
	if (pg_class_aclcheck(relid, roleid, ACL_SELECT) == ACLCHECK_OK)
		return true;

	for (int i = 0; i < index->nkeys; i++)
	{
		AttrNumber attnum = index->columns[i].attnum;

		if (attnum == 0 || pg_attribute_aclcheck(relid, attnum, roleid,
												 ACL_SELECT) != ACLCHECK_OK)
			return false;
	}
	return true;
}

/*
 * BuildIndexValueDescription() would print the values as the operator class's
 * input type, which for a global index is anyelement.
 */
char *
gi_describe_key(const GiIndex *index, const GiEntry *entry)
{
	StringInfoData text;
	GiSavedRole saved;

	/* Naming the columns locks the root, which a writer may be doing without. */
	if (!may_see_key(index) || !CheckRelationOidLockedByMe(
								   index->table->relid, AccessShareLock, true))
		return NULL;

	/* Names are qualified only where the reader needs that. */
	gi_become_caller(&saved);

	initStringInfo(&text);
	appendStringInfo(&text, "(%s)=(",
					 pg_get_indexdef_columns(index->oid, true));
	for (int i = 0; i < index->nkeys; i++)
	{
		Oid output;
		bool is_varlena;

		getTypeOutputInfo(index->columns[i].type, &output, &is_varlena);
		appendStringInfo(&text, "%s%s", i > 0 ? ", " : "",
						 entry->isnull[i] ?
							 "null" :
							 OidOutputFunctionCall(output, entry->values[i]));
	}
	appendStringInfoChar(&text, ')');
	gi_unbecome(&saved);
	return text.data;
}

/* The operator that compares a column with a value of the given type */
Oid
gi_column_operator(const GiColumn *column, Oid type, StrategyNumber strategy)
{
	Oid right = type == column->type ? column->opcintype : type;
	Oid oid = get_opfamily_member(column->opfamily, column->opcintype, right,
								  (int16) strategy);

	if (!OidIsValid(oid))
		elog(ERROR, "missing operator %d(%u,%u) in opfamily %u", strategy,
			 column->opcintype, right, column->opfamily);
	return oid;
}

/* Hash a value of another type as the column's equal value would be hashed */
static bool
hash_across_types(const GiColumn *column, Oid type, Datum value, Datum *hash)
{
	Oid equals = get_opfamily_member(column->opfamily, column->opcintype, type,
									 BTEqualStrategyNumber);
	RegProcedure left;
	RegProcedure right;

	if (!OidIsValid(equals) || !get_op_hash_functions(equals, &left, &right) ||
		left != column->hash->fn_oid)
		return false;
	*hash = OidFunctionCall1Coll(right, column->collation, value);
	return true;
}

/* Entries are placed by this hash, so it must never change */
bool
gi_hash_key(const GiIndex *index, int n, const Datum *values,
			const bool *isnull, const Oid *types, uint32 *hash)
{
	uint32 combined = 0;

	for (int i = 0; i < n; i++)
	{
		const GiColumn *column = &index->columns[i];
		Datum one;

		if (column->hash == NULL)
			continue;
		if (isnull[i])
			one = UInt32GetDatum(0);
		else if (types == NULL || types[i] == column->opcintype ||
				 types[i] == column->type)
			one =
				FunctionCall1Coll(column->hash, column->collation, values[i]);
		else if (!hash_across_types(column, types[i], values[i], &one))
			return false;
		combined = hash_combine(combined, DatumGetUInt32(one));
	}
	*hash = murmurhash32(combined);
	return true;
}
