/*
 * fk_catalog.c
 *	  The rows and triggers that make up a foreign key.
 *
 * The referencing table and its partitions have exactly what core gives them.
 * The referenced table has core's two triggers, and one for deferred checks.
 * Its partitions get no row in pg_constraint, which tools would take for
 * further foreign keys.  Instead each local one has a trigger, and the key
 * depends on each leaf, so that none is dropped unchecked.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "constraint/foreign_key.h"

/* Triggers fire in order of name, and ours take the place of core's */
#define CHECK_TRIGGER "RI_ConstraintTrigger_c"
#define ACTION_TRIGGER "RI_ConstraintTrigger_a"

/* Add a constraint to the list, if it is a foreign key of ours */
static List *
add_key(List *fks, Oid oid)
{
	HeapTuple tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(oid));
	Form_pg_constraint form =
		tuple != NULL ? (Form_pg_constraint) GETSTRUCT(tuple) : NULL;
	GiForeignKey *fk;

	if (form == NULL || form->contype != CONSTRAINT_FOREIGN ||
		!gi_is_global_index(form->conindid))
		return fks;

	fk = palloc(sizeof(GiForeignKey));
	*fk = (GiForeignKey){.oid = oid,
						 .name = NameStr(form->conname),
						 .parent = form->conparentid,
						 .relid = form->conrelid,
						 .root = form->confrelid,
						 .indexoid = form->conindid,
						 .deferrable = form->condeferrable,
						 .initdeferred = form->condeferred,
						 .validated = form->convalidated,
						 .on_update = form->confupdtype,
						 .on_delete = form->confdeltype,
						 .match = form->confmatchtype};
	DeconstructFkConstraintRow(tuple, &fk->ncolumns, fk->columns,
							   fk->referenced, fk->pf_equals, fk->pp_equals,
							   fk->ff_equals, &fk->nset, fk->set);
	return lappend(fks, fk);
}

List *
gi_fks_from(Oid relid)
{
	Relation relation = RelationIdGetRelation(relid);
	List *cached = copyObject(RelationGetFKeyList(relation));
	List *fks = NIL;
	ListCell *cell;

	RelationClose(relation);
	foreach (cell, cached)
		fks = add_key(fks, lfirst_node(ForeignKeyCacheInfo, cell)->conoid);
	return fks;
}

List *
gi_fks_to(Oid root)
{
	Relation relation = table_open(root, AccessShareLock);
	List *fks = NIL;
	ListCell *index;
	ListCell *cell;

	foreach (index, RelationGetIndexList(relation))
		foreach (cell, get_index_ref_constraints(lfirst_oid(index)))
			fks = add_key(fks, lfirst_oid(cell));
	table_close(relation, NoLock);
	return fks;
}

static Oid
our_function(const char *name, int nargs, const Oid *types)
{
	return GetSysCacheOid3(
		PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
		PointerGetDatum(buildoidvector(types, nargs)),
		ObjectIdGetDatum(get_namespace_oid(GI_EXTENSION, false)));
}

static CreateTrigStmt *
describe_trigger(char *name, int16 events)
{
	CreateTrigStmt *stmt = makeNode(CreateTrigStmt);

	stmt->trigname = name;
	stmt->timing = TRIGGER_TYPE_AFTER;
	stmt->events = events;
	stmt->row = events != 0;
	return stmt;
}

/* The key's trigger for an event on its referencing table */
static Oid
find_check_trigger(Oid constraint, int16 event)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	Oid oid = InvalidOid;
	SysScanDesc scan;
	ScanKeyData key;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_trigger_tgconstraint, BTEqualStrategyNumber,
				F_OIDEQ, ObjectIdGetDatum(constraint));
	scan = systable_beginscan(catalog, TriggerConstraintIndexId, true, NULL, 1,
							  &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);

		if (RI_FKey_trigger_type(trigger->tgfoid) == RI_TRIGGER_FK &&
			(trigger->tgtype & event) != 0)
			oid = trigger->oid;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return oid;
}

static void
create_check_trigger(const GiForeignKey *fk, int16 event, Oid function)
{
	CreateTrigStmt *stmt = describe_trigger(CHECK_TRIGGER, event);

	stmt->isconstraint = true;
	stmt->deferrable = fk->deferrable;
	stmt->initdeferred = fk->initdeferred;
	CreateTrigger(
		stmt, NULL, fk->relid, fk->root, fk->oid, fk->indexoid, function,
		OidIsValid(fk->parent) ? find_check_trigger(fk->parent, event) :
								 InvalidOid,
		NULL, true, false);
	CommandCounterIncrement();
}

static Oid
action_function(char action, bool deletes)
{
	switch (action)
	{
		case FKCONSTR_ACTION_RESTRICT:
			return deletes ? F_RI_FKEY_RESTRICT_DEL : F_RI_FKEY_RESTRICT_UPD;
		case FKCONSTR_ACTION_CASCADE:
			return deletes ? F_RI_FKEY_CASCADE_DEL : F_RI_FKEY_CASCADE_UPD;
		case FKCONSTR_ACTION_SETNULL:
			return deletes ? F_RI_FKEY_SETNULL_DEL : F_RI_FKEY_SETNULL_UPD;
		case FKCONSTR_ACTION_SETDEFAULT:
			return deletes ? F_RI_FKEY_SETDEFAULT_DEL :
							 F_RI_FKEY_SETDEFAULT_UPD;
		default:
			return deletes ? F_RI_FKEY_NOACTION_DEL : F_RI_FKEY_NOACTION_UPD;
	}
}

/*
 * Its condition is false, or core would fire it for a row that has moved, and
 * take even a foreign partition for a heap.
 */
static void
create_action_trigger(const GiForeignKey *fk, int16 event, char action)
{
	CreateTrigStmt *stmt = describe_trigger(ACTION_TRIGGER, event);

	stmt->isconstraint = true;
	stmt->deferrable = fk->deferrable && action == FKCONSTR_ACTION_NOACTION;
	stmt->initdeferred = fk->initdeferred && stmt->deferrable;
	CreateTrigger(stmt, NULL, fk->root, fk->relid, fk->oid, fk->indexoid,
				  action_function(action, event == TRIGGER_TYPE_DELETE),
				  InvalidOid, makeBoolConst(false, false), true, false);
	CommandCounterIncrement();
}

static void
create_actions(const GiForeignKey *fk)
{
	CreateTrigStmt *deferred = describe_trigger(ACTION_TRIGGER, 0);

	create_action_trigger(fk, TRIGGER_TYPE_DELETE, fk->on_delete);
	create_action_trigger(fk, TRIGGER_TYPE_UPDATE, fk->on_update);

	/* ALTER CONSTRAINT leaves this one alone, so it is ready for anything. */
	deferred->isconstraint = deferred->deferrable = true;
	CreateTrigger(deferred, NULL, fk->root, fk->relid, fk->oid, fk->indexoid,
				  our_function(GI_FK_ACTION_FUNCTION, 0, NULL), InvalidOid,
				  NULL, true, false);
	CommandCounterIncrement();
	gi_fk_cover(fk, fk->root);
}

/* Core evaluates a partitioned table's conditions when a row moves within it */
static Node *
move_condition(const GiForeignKey *fk, Oid relid)
{
	Oid type = get_rel_type_id(relid);
	List *args = list_make3(
		makeVar(PRS2_OLD_VARNO, InvalidAttrNumber, type, -1, InvalidOid, 0),
		makeVar(PRS2_NEW_VARNO, InvalidAttrNumber, type, -1, InvalidOid, 0),
		makeConst(OIDOID, -1, InvalidOid, sizeof(Oid),
				  ObjectIdGetDatum(fk->oid), false, true));

	return (Node *) makeFuncExpr(
		our_function(GI_FK_MOVE_FUNCTION, 3, (Oid[]){ANYOID, ANYOID, OIDOID}),
		BOOLOID, args, InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

/* It always fires; the state of core's triggers says whether to act */
static void
create_row_trigger(const GiForeignKey *fk, Oid relid, bool is_leaf)
{
	CreateTrigStmt *stmt = describe_trigger(
		ACTION_TRIGGER,
		(int16) (TRIGGER_TYPE_UPDATE | (is_leaf ? TRIGGER_TYPE_DELETE : 0)));
	ObjectAddress constraint = {ConstraintRelationId, fk->oid, 0};
	ObjectAddress trigger;

	stmt->args = list_make1(makeString(psprintf("%u", fk->oid)));
	trigger = CreateTriggerFiringOn(
		stmt, NULL, relid, InvalidOid, InvalidOid, InvalidOid,
		our_function(GI_FK_ACTION_FUNCTION, 0, NULL), InvalidOid,
		is_leaf ? NULL : move_condition(fk, relid), true, false,
		TRIGGER_FIRES_ALWAYS);
	recordDependencyOn(&trigger, &constraint, DEPENDENCY_AUTO);
}

void
gi_fk_cover(const GiForeignKey *fk, Oid relid)
{
	ObjectAddress constraint = {ConstraintRelationId, fk->oid, 0};
	ListCell *cell;

	foreach (cell, find_all_inheritors(relid, ShareRowExclusiveLock, NULL))
	{
		ObjectAddress part = {RelationRelationId, lfirst_oid(cell), 0};
		char relkind = get_rel_relkind(part.objectId);

		if (relkind != RELKIND_FOREIGN_TABLE)
			create_row_trigger(fk, part.objectId, relkind == RELKIND_RELATION);
		if (relkind != RELKIND_PARTITIONED_TABLE)
			recordDependencyOn(&constraint, &part, DEPENDENCY_NORMAL);
		CommandCounterIncrement();
	}
}

/*
 * Core would lock out readers to drop a trigger, which DETACH CONCURRENTLY must
 * not.  This one is never deferred, and a running statement has its own copy.
 */
static void
remove_row_trigger(const GiForeignKey *fk, Oid relid)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	Relation relation = table_open(relid, ShareUpdateExclusiveLock);
	TriggerDesc *desc = CopyTriggerDesc(relation->trigdesc);

	for (int i = 0; desc != NULL && i < desc->numtriggers; i++)
	{
		const Trigger *trigger = &desc->triggers[i];

		if (!trigger->tgisinternal || trigger->tgnargs != 1 ||
			trigger->tgfoid != our_function(GI_FK_ACTION_FUNCTION, 0, NULL) ||
			atooid(trigger->tgargs[0]) != fk->oid)
			continue;
		deleteDependencyRecordsFor(TriggerRelationId, trigger->tgoid, false);
		CatalogTupleDelete(
			catalog, &get_catalog_object_by_oid(catalog, Anum_pg_trigger_oid,
												trigger->tgoid)
						  ->t_self);
		CacheInvalidateRelcache(relation);
	}
	table_close(relation, NoLock);
	table_close(catalog, RowExclusiveLock);
}

void
gi_fk_uncover(const GiForeignKey *fk, Oid relid)
{
	ListCell *cell;

	foreach (cell, find_all_inheritors(relid, ShareUpdateExclusiveLock, NULL))
	{
		remove_row_trigger(fk, lfirst_oid(cell));
		if (lfirst_oid(cell) != fk->root)
			deleteDependencyRecordsForSpecific(
				ConstraintRelationId, fk->oid, DEPENDENCY_NORMAL,
				RelationRelationId, lfirst_oid(cell));
	}
	CommandCounterIncrement();
}

static void
create_row(GiForeignKey *fk)
{
	bool inherited = OidIsValid(fk->parent);

	fk->oid = CreateConstraintEntry(
		fk->name, get_rel_namespace(fk->relid), CONSTRAINT_FOREIGN,
		fk->deferrable, fk->initdeferred, GI_ENFORCED_AND(fk->validated),
		fk->parent, fk->relid, fk->columns, fk->ncolumns, fk->ncolumns,
		InvalidOid, fk->indexoid, fk->root, fk->referenced, fk->pf_equals,
		fk->pp_equals, fk->ff_equals, fk->ncolumns, fk->on_update,
		fk->on_delete, fk->set, fk->nset, fk->match, NULL, NULL, NULL,
		!inherited, inherited ? 1 : 0,
		!inherited && get_rel_relkind(fk->relid) == RELKIND_RELATION,
		GI_NO_PERIOD_AND(inherited));
	if (inherited)
	{
		ObjectAddress self = {ConstraintRelationId, fk->oid, 0};
		ObjectAddress parent = {ConstraintRelationId, fk->parent, 0};
		ObjectAddress table = {RelationRelationId, fk->relid, 0};

		recordDependencyOn(&self, &parent, DEPENDENCY_PARTITION_PRI);
		recordDependencyOn(&self, &table, DEPENDENCY_PARTITION_SEC);
	}
	CommandCounterIncrement();
}

void
gi_fk_create(GiForeignKey *fk)
{
	Relation table = table_open(fk->relid, NoLock);
	ListCell *cell;

	CheckTableNotInUse(table, "ALTER TABLE");
	table_close(table, NoLock);

	create_row(fk);
	if (!OidIsValid(fk->parent))
		create_actions(fk);
	create_check_trigger(fk, TRIGGER_TYPE_INSERT, F_RI_FKEY_CHECK_INS);
	create_check_trigger(fk, TRIGGER_TYPE_UPDATE, F_RI_FKEY_CHECK_UPD);

	if (get_rel_relkind(fk->relid) == RELKIND_PARTITIONED_TABLE)
		foreach (cell,
				 find_inheritance_children(fk->relid, ShareRowExclusiveLock))
			gi_fk_inherit(fk, lfirst_oid(cell));
}

void
gi_fk_drop(const GiForeignKey *fk)
{
	ObjectAddress address = {ConstraintRelationId, fk->oid, 0};
	Oid relids[] = {fk->relid, fk->root};
	ListCell *cell;

	/* Events that are pending would go with their triggers. */
	for (int i = 0; i < (int) lengthof(relids); i++)
	{
		foreach (cell,
				 find_all_inheritors(relids[i], AccessExclusiveLock, NULL))
		{
			Relation table = table_open(lfirst_oid(cell), AccessExclusiveLock);

			CheckTableNotInUse(table, "ALTER TABLE");
			table_close(table, NoLock);
		}
	}
	performDeletion(&address, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	CommandCounterIncrement();
}

static void
map_columns(AttrNumber *attnums, int n, Oid from, Oid to)
{
	for (int i = 0; i < n; i++)
		attnums[i] = get_attnum(to, get_attname(from, attnums[i], false));
}

static bool
same_columns(const AttrNumber *a, const AttrNumber *b, int n)
{
	return memcmp(a, b, n * sizeof(AttrNumber)) == 0;
}

static bool
are_equivalent(const GiForeignKey *a, const GiForeignKey *b)
{
	return a->indexoid == b->indexoid && a->deferrable == b->deferrable &&
		   a->initdeferred == b->initdeferred &&
		   a->validated == b->validated && a->on_update == b->on_update &&
		   a->on_delete == b->on_delete && a->match == b->match &&
		   a->nset == b->nset && same_columns(a->set, b->set, a->nset) &&
		   same_columns(a->columns, b->columns, a->ncolumns) &&
		   same_columns(a->referenced, b->referenced, a->ncolumns);
}

/*
 * The copy replaces an equal key that the partition has, under that one's name
 */
void
gi_fk_inherit(const GiForeignKey *fk, Oid partition)
{
	GiForeignKey copy = *fk;
	ListCell *cell;

	check_stack_depth();
	copy.parent = fk->oid;
	copy.relid = partition;
	map_columns(copy.columns, copy.ncolumns, fk->relid, partition);
	map_columns(copy.set, copy.nset, fk->relid, partition);

	foreach (cell, gi_fks_from(partition))
	{
		GiForeignKey *own = lfirst(cell);

		if (!OidIsValid(own->parent) && are_equivalent(own, &copy))
		{
			copy.name = own->name;
			gi_fk_drop(own);
			break;
		}
	}
	if (ConstraintNameIsUsed(CONSTRAINT_RELATION, partition, copy.name))
		copy.name = ChooseConstraintName(get_rel_name(partition), NULL, "fkey",
										 get_rel_namespace(partition), NIL);
	gi_fk_create(&copy);
}

void
gi_fk_disinherit(GiForeignKey *copy)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);

	ConstraintSetParentConstraint(copy->oid, InvalidOid, InvalidOid);
	TriggerSetParentTrigger(catalog,
							find_check_trigger(copy->oid, TRIGGER_TYPE_INSERT),
							InvalidOid, copy->relid);
	TriggerSetParentTrigger(catalog,
							find_check_trigger(copy->oid, TRIGGER_TYPE_UPDATE),
							InvalidOid, copy->relid);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
	copy->parent = InvalidOid;
	create_actions(copy);
}

void
gi_fk_mask(const GiForeignKey *fk, bool masked)
{
	Relation catalog = table_open(ConstraintRelationId, RowExclusiveLock);
	HeapTuple tuple =
		SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(fk->oid));

	if (HeapTupleIsValid(tuple))
	{
		((Form_pg_constraint) GETSTRUCT(tuple))->contype =
			masked ? CONSTRAINT_TRIGGER : CONSTRAINT_FOREIGN;
		CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
		CacheInvalidateRelcacheByRelid(fk->relid);
	}
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}
