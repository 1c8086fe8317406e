/*
 * shard.c
 *	  The statements that change rows on shards.
 *
 * Each row has its own, as it would from postgres_fdw, so its outcome is
 * known.  But they go out together over postgres_fdw's connection.
 *
 * A shard's rows do not show which of our commands wrote them.  So that DO
 * UPDATE can refuse to meet a row twice, the statement keeps the TID of each
 * version that it has written or replaced.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "exec/conflict/internal.h"
#include "exec/departure.h"
#include "write/vacated.h"

/* Attribute numbers are the partition's */
typedef struct GiShardSql
{
	char *table;
	char **columns; /* quoted */
	FmgrInfo *outputs;
	Bitmapset *all;
	Bitmapset *assigned; /* by an update; NULL until there is one */
	Bitmapset *returned;
	GiDecoder *decoder;	  /* for those */
	bool returns_version; /* after those, tableoid and ctid */
	bool may_depart;	  /* gi_check_departure() has passed */
	char *returning;
	char *insert;
	GiConn *conn; /* as last borrowed */
} GiShardSql;

typedef struct Version
{
	Oid partition;
	Oid table; /* the shard's can be partitioned itself */
	ItemPointerData tid;
} Version;

GiConn *
gi_shard_connection(const GiUpsert *upsert, Oid relid)
{
	return gi_borrow(relid, gi_result_rel_user(upsert->named, upsert->estate));
}

void
gi_shard_read_version(const PGresult *result, int row, HeapTuple tuple)
{
	int last = PQnfields(result) - 1;

	tuple->t_tableOid = atooid(PQgetvalue(result, row, last - 1));
	tuple->t_self = *(ItemPointer) DatumGetPointer(DirectFunctionCall1(
		tidin, CStringGetDatum(PQgetvalue(result, row, last))));
}

static bool
search_versions(GiUpsert *upsert, const GiUpsertTarget *target,
				HeapTuple tuple, HASHACTION action)
{
	Version version;
	bool found;

	if (*upsert->versions == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Version),
						   .entrysize = sizeof(Version),
						   .hcxt = upsert->estate->es_query_cxt};

		*upsert->versions =
			hash_create("global_index written versions", 16, &control,
						HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	memset(&version, 0, sizeof(version));
	version.partition = target->relid;
	version.table = tuple->t_tableOid;
	version.tid = tuple->t_self;
	hash_search(*upsert->versions, &version, action, &found);
	return found;
}

void
gi_shard_note_version(GiUpsert *upsert, const GiUpsertTarget *target,
					  HeapTuple tuple)
{
	search_versions(upsert, target, tuple, HASH_ENTER);
}

bool
gi_shard_has_version(GiUpsert *upsert, const GiUpsertTarget *target,
					 HeapTuple tuple)
{
	return search_versions(upsert, target, tuple, HASH_FIND);
}

/*
 * The partition's columns that are in a set of the executor's for the named
 * table
 */
static Bitmapset *
own_columns(const GiShardSql *sql, const AttrMap *map, const Bitmapset *offset)
{
	Bitmapset *columns = NULL;

	for (int a = -1; (a = bms_next_member(sql->all, a)) >= 0;)
		if (bms_is_member((map != NULL ? map->attnums[a - 1] : a) -
							  FirstLowInvalidHeapAttributeNumber,
						  offset))
			columns = bms_add_member(columns, a);
	return columns;
}

/* What the statement reads of a written row, as pull_varattnos() has it */
static Bitmapset *
used_columns(const GiUpsert *upsert)
{
	ResultRelInfo *named = upsert->named;
	Bitmapset *used = NULL;
	ListCell *cell;

	pull_varattnos((Node *) named->ri_returningList, named->ri_RangeTableIndex,
				   &used);
	foreach (cell, named->ri_WithCheckOptions)
		if (lfirst_node(WithCheckOption, cell)->kind == WCO_VIEW_CHECK)
			pull_varattnos(lfirst_node(WithCheckOption, cell)->qual,
						   named->ri_RangeTableIndex, &used);
	return used;
}

/*
 * Only those that are needed, since the shard checks the privilege to read.
 * Foreign keys need a row that has moved as the shard has stored it.
 */
static Bitmapset *
returned_columns(const GiUpsert *upsert, const GiUpsertTarget *target,
				 const GiShardSql *sql, const Bitmapset *used)
{
	const TriggerDesc *triggers = target->relation->trigdesc;

	if (bms_is_member(0 - FirstLowInvalidHeapAttributeNumber, used) ||
		(upsert->updates && gi_has_referenced_index(upsert->table)) ||
		(triggers != NULL &&
		 (triggers->trig_insert_after_row ||
		  (upsert->updates && triggers->trig_update_after_row))))
		return sql->all;
	return own_columns(sql, target->from_named, used);
}

static void
append_names(StringInfo text, const GiShardSql *sql, const Bitmapset *columns)
{
	const char *separator = "";

	for (int a = -1; (a = bms_next_member(columns, a)) >= 0; separator = ", ")
		appendStringInfo(text, "%s%s", separator, sql->columns[a - 1]);
}

static bool
is_generated(const GiUpsertTarget *target, int attnum)
{
	return TupleDescAttr(RelationGetDescr(target->relation), attnum - 1)
			   ->attgenerated != '\0';
}

/* "(a, b) VALUES ($1, DEFAULT)" or "(a, b) = ROW($3, DEFAULT)" */
static void
append_assignment(StringInfo text, const GiUpsertTarget *target,
				  const Bitmapset *columns, const char *between, int nparams)
{
	const char *separator = "";

	appendStringInfoChar(text, '(');
	append_names(text, target->sql, columns);
	appendStringInfo(text, ") %s(", between);
	for (int a = -1; (a = bms_next_member(columns, a)) >= 0; separator = ", ")
		if (is_generated(target, a))
			appendStringInfo(text, "%sDEFAULT", separator);
		else
			appendStringInfo(text, "%s$%d", separator, ++nparams);
	appendStringInfoChar(text, ')');
}

static void
describe_target(const GiUpsert *upsert, GiUpsertTarget *target)
{
	TupleDesc desc = RelationGetDescr(target->relation);
	GiShardSql *sql = target->sql = palloc0(sizeof(GiShardSql));
	Bitmapset *used = used_columns(upsert);
	StringInfoData text;

	sql->table = gi_remote_table(target->relid);
	sql->columns = palloc(desc->natts * sizeof(char *));
	sql->outputs = palloc(desc->natts * sizeof(FmgrInfo));
	for (int i = 0; i < desc->natts; i++)
	{
		Oid function;
		bool is_varlena;

		if (TupleDescAttr(desc, i)->attisdropped)
			continue;
		sql->all = bms_add_member(sql->all, i + 1);
		sql->columns[i] = pstrdup(quote_identifier(
			gi_remote_column(target->relid, (AttrNumber) (i + 1))));
		getTypeOutputInfo(TupleDescAttr(desc, i)->atttypid, &function,
						  &is_varlena);
		fmgr_info(function, &sql->outputs[i]);
	}
	sql->returned = returned_columns(upsert, target, sql, used);
	sql->returns_version =
		upsert->updates ||
		bms_is_member(SelfItemPointerAttributeNumber -
						  FirstLowInvalidHeapAttributeNumber,
					  used);
	sql->decoder = gi_decoder_create(desc, sql->returned, true);

	initStringInfo(&text);
	append_names(&text, sql, sql->returned);
	if (sql->returns_version)
		appendStringInfo(&text, "%stableoid, ctid", text.len > 0 ? ", " : "");
	sql->returning = text.len > 0 ? psprintf(" RETURNING %s", text.data) : "";

	resetStringInfo(&text);
	appendStringInfo(&text, "INSERT INTO %s ", sql->table);
	append_assignment(&text, target, sql->all, "VALUES ", 0);
	appendStringInfo(&text, "%s%s",
					 upsert->speculative ? " ON CONFLICT DO NOTHING" : "",
					 sql->returning);
	sql->insert = text.data;
}

/* A trigger can have changed any column */
static Bitmapset *
assigned_columns(const GiUpsert *upsert, const GiUpsertTarget *target)
{
	const GiShardSql *sql = target->sql;
	Bitmapset *columns;

	if (gi_has_triggers(target->updating, trig_update_before_row))
		return sql->all;
	columns = own_columns(sql, target->from_named,
						  ExecGetUpdatedCols(upsert->named, upsert->estate));
	for (int a = -1; (a = bms_next_member(sql->all, a)) >= 0;)
		if (is_generated(target, a))
			columns = bms_add_member(columns, a);
	return columns;
}

/* A batch, and the partitions whose connections have been borrowed for it */
typedef struct Sender
{
	GiUpsert *upsert;
	GiBatch *batch;
	List *targets;
} Sender;

static GiConn *
connect_target(Sender *sender, GiUpsertTarget *target, ResultRelInfo *info)
{
	GiUpsert *upsert = sender->upsert;
	EState *estate = upsert->estate;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);

	if (target->sql == NULL)
		describe_target(upsert, target);
	if (target->updating != NULL && target->sql->assigned == NULL)
		target->sql->assigned = assigned_columns(upsert, target);
	if (!target->is_written)
		estate->es_tuple_routing_result_relations =
			lappend(estate->es_tuple_routing_result_relations, info);
	target->is_written = true;
	MemoryContextSwitchTo(caller);

	if (!list_member_ptr(sender->targets, target))
	{
		target->sql->conn = gi_shard_connection(upsert, target->relid);
		sender->targets = lappend(sender->targets, target);
	}
	return target->sql->conn;
}

/* The values of these columns come after the n parameters that are given */
static GiCall *
add_call(const Sender *sender, const GiUpsertTarget *target, HeapTuple tuple,
		 const char *text, const Bitmapset *columns, const char **given, int n)
{
	TupleTableSlot *row =
		ExecStoreHeapTuple(tuple, target->proposed_row, false);
	const char **params =
		palloc((n + bms_num_members(columns)) * sizeof(char *));
	GiCall *call;

	for (int i = 0; i < n; i++)
		params[i] = given[i];
	slot_getallattrs(row);
	for (int a = -1; (a = bms_next_member(columns, a)) >= 0;)
		if (!is_generated(target, a))
			params[n++] = row->tts_isnull[a - 1] ?
							  NULL :
							  OutputFunctionCall(&target->sql->outputs[a - 1],
												 row->tts_values[a - 1]);
	call =
		gi_batch_add(sender->batch, target->sql->conn, text, n, params, true);
	call->table = target->sql->table;
	return call;
}

/* An UPDATE or a DELETE of the holder, by its row key */
static void
add_holder_call(Sender *sender, GiChange *change)
{
	const GiHolder *holder = change->holder;
	const GiIndex *index = holder->member->index;
	GiUpsertTarget *target = holder->target;
	GiConn *conn = connect_target(sender, target, target->updating);
	int nparams = index->ncolumns - index->row_key;
	bool moves = change->target != target;
	const char **params;
	StringInfoData text;

	if (moves && !target->sql->may_depart)
		gi_check_departure(conn, target->relid);
	target->sql->may_depart |= moves;

	initStringInfo(&text);
	if (moves)
		appendStringInfo(&text, "DELETE FROM %s", target->sql->table);
	else
	{
		appendStringInfo(&text, "UPDATE %s SET ", target->sql->table);
		append_assignment(&text, target, target->sql->assigned, "= ROW",
						  nparams);
	}
	appendStringInfoString(&text, " WHERE ");
	params =
		gi_append_row_filter(&text, conn, holder->member, &holder->entry, 1);

	if (moves)
	{
		change->deletion = gi_batch_add(sender->batch, conn, text.data,
										nparams, params, true);
		change->deletion->table = target->sql->table;
	}
	else
	{
		appendStringInfoString(&text, target->sql->returning);
		change->call = add_call(sender, target, change->tuple, text.data,
								target->sql->assigned, params, nparams);
	}
}

void
gi_shard_add_changes(GiUpsert *upsert, GiBatch *batch, List *changes)
{
	Sender sender = {upsert, batch};
	int level = 0;
	ListCell *cell;

	foreach (cell, changes)
	{
		GiChange *change = lfirst(cell);
		GiUpsertTarget *target = change->target;
		bool from_shard =
			change->holder != NULL && change->holder->target->is_foreign;
		bool to_shard = target != NULL && target->is_foreign &&
						(change->holder == NULL || gi_change_is_move(change));

		if (level == 0 && (from_shard || to_shard))
			level = gi_formats_pin();
		if (from_shard)
			add_holder_call(&sender, change);
		if (to_shard)
		{
			connect_target(&sender, target, target->inserting);
			change->call =
				add_call(&sender, target, change->tuple, target->sql->insert,
						 target->sql->all, NULL, 0);
		}
	}
	if (level != 0)
		gi_formats_unpin(level);
}

bool
gi_shard_outcome(GiUpsert *upsert, const GiChange *change)
{
	const GiUpsertTarget *target = change->target;
	PGresult *result = change->call->result;
	HeapTuple tuple = change->tuple;
	MemoryContext caller;

	if (strcmp(PQcmdTuples(result), "0") == 0)
		return false;

	caller = MemoryContextSwitchTo(upsert->scratch);
	if (target->sql->returned != NULL)
	{
		gi_decoder_store(target->sql->decoder, result, 0,
						 target->proposed_row);
		tuple = gi_keep_row(upsert, target, target->proposed_row);
	}
	if (target->sql->returns_version)
		gi_shard_read_version(result, 0, tuple);
	if (upsert->updates)
		gi_shard_note_version(upsert, target, tuple);
	MemoryContextSwitchTo(caller);

	ExecForceStoreHeapTuple(tuple, target->new_row, false);
	target->new_row->tts_tableOid = target->relid;
	return true;
}
