/*
 * utility.c
 *	  The utility hook, which hands each statement to whatever deals with it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/mask.h"
#include "ddl/foreign_keys.h"
#include "ddl/private.h"
#include "trust/trust.h"
#include "wake/wake.h"
#include "write/write.h"

static void
add_hint(void *arg)
{
	GiCommand *command = arg;

	if (command->hint != NULL && command == gi_observed &&
		geterrcode() == ERRCODE_WRONG_OBJECT_TYPE)
		errhint("%s", command->hint);
}

static PlannedStmt *
wrap(const GiCommand *command, Node *statement)
{
	PlannedStmt *pstmt = makeNode(PlannedStmt);

	*pstmt = *command->call->pstmt;
	pstmt->utilityStmt = statement;
	return pstmt;
}

/* Run the command's statement, or else the one given in its place */
void
gi_run_in_core(GiCommand *command, Node *statement)
{
	const GiUtilityCall *call = command->call;
	ErrorContextCallback callback = {error_context_stack, add_hint, command};

	error_context_stack = &callback;
	call->core(statement != NULL ? wrap(command, statement) : call->pstmt,
			   call->text, call->read_only_tree,
			   command->in_parts ? PROCESS_UTILITY_SUBCOMMAND : call->context,
			   call->params, call->environment, call->dest, call->completion);
	error_context_stack = callback.previous;
}

/* Within gi_run_as_one(), run a statement that passes the hook by itself */
void
gi_run_subcommand(GiCommand *command, Node *statement)
{
	const GiUtilityCall *call = command->call;

	Assert(command->in_parts);
	ProcessUtility(wrap(command, statement), call->text, false,
				   PROCESS_UTILITY_SUBCOMMAND, call->params, call->environment,
				   None_Receiver, NULL);
	CommandCounterIncrement();
}

/* Run a command in steps.  Event triggers see one statement, and its result. */
void
gi_run_as_one(GiCommand *command, void (*run)(GiCommand *, void *), void *arg)
{
	Node *statement = command->call->pstmt->utilityStmt;
	bool has_event_triggers;

	command->in_parts = true;
	if (command->call->context == PROCESS_UTILITY_SUBCOMMAND)
	{
		run(command, arg);
		return;
	}

	has_event_triggers = EventTriggerBeginCompleteQuery();
	PG_TRY();
	{
		EventTriggerDDLCommandStart(statement);
		run(command, arg);
		EventTriggerSQLDrop(statement);
		EventTriggerDDLCommandEnd(statement);
	}
	PG_FINALLY();
	{
		if (has_event_triggers)
			EventTriggerEndCompleteQuery();
	}
	PG_END_TRY();
}

/* Commit, and leave the backend outside any transaction */
void
gi_commit(void)
{
	while (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
}

/* Core's own checks, for commands that act before it has had its turn */
void
gi_prevent_if_read_only(const char *name)
{
	PreventCommandIfReadOnly(name);
	PreventCommandIfParallelMode(name);
	PreventCommandDuringRecovery(name);
}

static void
copy(GiCommand *command, const CopyStmt *stmt)
{
	Oid relid = InvalidOid;

	if (stmt->is_from && gi_catalog_exists())
		relid = RangeVarGetRelid(stmt->relation, RowExclusiveLock, true);
	if (!OidIsValid(relid))
	{
		gi_run_in_core(command, NULL);
		return;
	}
	gi_write_begin_copy(relid);
	gi_run_in_core(command, NULL);
	gi_write_end_copy(relid);
}

/*
 * Core refuses some commands on a database that anybody is connected to.  Only
 * a role that may run the command gets to stop the database's worker.
 */
static Oid
evict_worker(const char *name, bool as_template)
{
	Oid dbid = get_database_oid(name, true);
	HeapTuple tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(dbid));
	bool is_template;

	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	is_template = ((Form_pg_database) GETSTRUCT(tuple))->datistemplate;
	ReleaseSysCache(tuple);

	if ((as_template && is_template) || gi_owns_database(dbid, GetUserId()))
		gi_worker_evict(dbid);
	return dbid;
}

static void
drop_database(GiCommand *command, const DropdbStmt *stmt)
{
	Oid dbid = evict_worker(stmt->dbname, false);

	gi_run_in_core(command, NULL);
	if (OidIsValid(dbid))
		gi_trust_forget_database(dbid);
}

/* The catalog is found by name, and without it no index is maintained */
static void
protect_schema(const char *name)
{
	if (strcmp(name, GI_EXTENSION) == 0 && gi_catalog_exists())
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot rename the schema of extension \"%s\"",
							   GI_EXTENSION)));
}

/* Do what must precede a statement that core then runs as it is */
static void
precede(GiCommand *command, Node *statement)
{
	if (IsA(statement, CreateStmt) && gi_catalog_exists())
		gi_note_originals(command, (CreateStmt *) statement);
	else if (IsA(statement, CreatedbStmt))
	{
		DefElem *source =
			gi_find_option(((CreatedbStmt *) statement)->options, "template");

		evict_worker(
			source && source->arg ? defGetString(source) : "template1", true);
	}
	else if (IsA(statement, AlterDatabaseStmt))
	{
		AlterDatabaseStmt *stmt = (AlterDatabaseStmt *) statement;

		if (gi_find_option(stmt->options, "tablespace"))
			evict_worker(stmt->dbname, false);
	}
	else if (IsA(statement, RenameStmt))
	{
		RenameStmt *stmt = (RenameStmt *) statement;

		if (stmt->renameType == OBJECT_DATABASE)
			evict_worker(stmt->subname, false);
		else if (stmt->renameType == OBJECT_SCHEMA)
			protect_schema(stmt->subname);
	}
	else if (IsA(statement, VariableSetStmt))
	{
		VariableSetStmt *stmt = (VariableSetStmt *) statement;

		if (stmt->kind == VAR_SET_MULTI &&
			strcmp(stmt->name, "TRANSACTION SNAPSHOT") == 0)
			gi_xact.snapshot_imported = true;
	}
}

static bool
is_our_label(Node *statement)
{
	const SecLabelStmt *stmt = (SecLabelStmt *) statement;

	return IsA(statement, SecLabelStmt) && stmt->provider != NULL &&
		   strcmp(stmt->provider, GI_EXTENSION) == 0;
}

static void
dispatch(GiCommand *command, Node *statement)
{
	if (IsA(statement, IndexStmt) && gi_catalog_exists())
		gi_create_index(command, (IndexStmt *) statement);
	else if (IsA(statement, AlterTableStmt) && gi_catalog_exists())
		gi_alter_table(command, (AlterTableStmt *) statement);
	else if (is_our_label(statement))
		gi_restore_label((SecLabelStmt *) statement);
	else if (IsBinaryUpgrade)
		gi_run_in_core(command, NULL);
	else if (IsA(statement, CopyStmt))
		copy(command, (CopyStmt *) statement);
	else if (IsA(statement, AlterEnumStmt) &&
			 ((AlterEnumStmt *) statement)->oldVal && gi_catalog_exists())
		gi_rename_enum_value(command, (AlterEnumStmt *) statement);
	else if (IsA(statement, ReindexStmt) && gi_catalog_exists())
		gi_reindex(command, (ReindexStmt *) statement);
	else if (IsA(statement, DropStmt) && gi_catalog_exists())
		gi_drop(command, (DropStmt *) statement);
	else if (IsA(statement, DropdbStmt))
		drop_database(command, (DropdbStmt *) statement);
	else if (IsA(statement, CreateSubscriptionStmt) ||
			 IsA(statement, AlterSubscriptionStmt))
	{
		gi_run_in_core(command, NULL);
		gi_review_subscriptions(statement);
	}
	else
	{
		precede(command, statement);
		gi_run_in_core(command, NULL);
	}
}

/*
 * A statement that runs inside another converges by itself, and leaves alone
 * what the outer one has half done.
 */
void
gi_ddl_process(const GiUtilityCall *call)
{
	GiCommand *outer = gi_observed;
	GiCommand command = {.call = call,
						 .outer = outer,
						 .first_mask = list_length(gi_masked),
						 .memory = CurrentMemoryContext};

	/* The partition has its clones by now, and this may need the true keys */
	if (outer != NULL && outer->masks_parent)
		gi_unmask(outer->first_mask);

	gi_observed = &command;
	PG_TRY();
	{
		gi_announce_locks(call->pstmt->utilityStmt);
		if (!gi_guard_references(&command, call->pstmt->utilityStmt))
			dispatch(&command, call->pstmt->utilityStmt);
		gi_converge(&command);
	}
	PG_FINALLY();
	{
		gi_observed = outer;
		gi_masked = list_truncate(gi_masked, command.first_mask);
	}
	PG_END_TRY();
}
