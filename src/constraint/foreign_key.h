/*
 * foreign_key.h
 *	  Foreign keys that refer to a global key.
 *
 * Such a key has the rows in pg_constraint, and core's triggers, that it would
 * have if the referenced table had no partitions.  Core's functions do the
 * checks and actions, and core's commands alter, validate and drop it.
 * Two things are added:
 *
 * - Core's query for the referenced row is answered from the index.
 * - The referenced table holds no rows, so its triggers never fire.  They are
 *   called for each change in a partition instead.
 */
#ifndef GI_FOREIGN_KEY_H
#define GI_FOREIGN_KEY_H

#include "optimizer/planner.h"

#include "catalog/gi_catalog.h"

/* A row of pg_constraint */
typedef struct GiForeignKey
{
	Oid oid;
	char *name;
	Oid parent; /* the constraint that a partition has it from, or InvalidOid */
	Oid relid;	/* the referencing table */
	Oid root;	/* the referenced one */
	Oid indexoid;
	bool deferrable;
	bool initdeferred;
	bool validated;
	char on_update;
	char on_delete;
	char match;
	int ncolumns;
	AttrNumber columns[INDEX_MAX_KEYS];
	AttrNumber referenced[INDEX_MAX_KEYS];
	Oid pf_equals[INDEX_MAX_KEYS];
	Oid pp_equals[INDEX_MAX_KEYS];
	Oid ff_equals[INDEX_MAX_KEYS];
	int nset; /* columns that ON DELETE sets, or 0 for all */
	AttrNumber set[INDEX_MAX_KEYS];
} GiForeignKey;

/* fk_define.c */

/* The global index that core would choose for a constraint, or InvalidOid */
extern Oid gi_fk_target(const Constraint *constraint);
/* Check a definition as core would, and lock the referenced table */
extern GiForeignKey *gi_fk_define(Oid relid, const Constraint *constraint);

/* fk_catalog.c.  The caller locks the relations that it names. */

/* Those on a table, and those that refer to it; partitions' copies included */
extern List *gi_fks_from(Oid relid);
extern List *gi_fks_to(Oid root);
/* Store a key, with all that it needs in both tables and their partitions */
extern void gi_fk_create(GiForeignKey *fk);
extern void gi_fk_drop(const GiForeignKey *fk);
/* Make core overlook a key, or see it again */
extern void gi_fk_mask(const GiForeignKey *fk, bool masked);
/* The referencing table has a new partition, or is about to lose one's copy */
extern void gi_fk_inherit(const GiForeignKey *fk, Oid partition);
extern void gi_fk_disinherit(GiForeignKey *copy);
/* The referenced table gains or loses a relation, and all below it */
extern void gi_fk_cover(const GiForeignKey *fk, Oid relid);
extern void gi_fk_uncover(const GiForeignKey *fk, Oid relid);

/* fk_check.c */

/*
 * Check the rows of the referencing table.  "row_by_row" is for when
 * postgres_fdw may have a snapshot from before the referenced one was locked.
 */
extern void gi_fk_validate(const GiForeignKey *fk, bool row_by_row);
/*
 * Rows that the key refers to are being detached, and others may be attached
 * in their place.  The second function checks the whole key, as part of the
 * commit.
 */
extern void gi_fk_expose(const GiForeignKey *fk);
extern void gi_fk_check_exposed(void);
/* Keep writers out of the referencing table */
extern void gi_fk_lock_children(const GiForeignKey *fk);
/* Refuse a foreign partition that a referenced index could not protect */
extern void gi_fk_check_shard(const GiMember *member);
extern void gi_fk_check_options(const GiIndex *index);
/* Refuse a foreign table at or below a relation that is to have a key */
extern void gi_fk_check_local(Oid relid);
extern void gi_fk_refuse_foreign(const char *name);

/* fk_reference.c */

/*
 * A key, as "(a)=(1)", that is in one of these relations of the referenced
 * table and that some row refers to; else NULL.  Rows of the tables in "going"
 * do not count.  Calls gi_fk_lock_children().
 */
extern char *gi_fk_find_reference(const GiForeignKey *fk, List *relids,
								  List *going);

/* fk_lookup.c.  A key is a list of GiConditions, one for each key column. */

extern List *gi_fk_add_condition(List *key, const GiIndex *index, int column,
								 Oid equals, Datum value);
/* The partition that has the key now, or NULL; locks nothing */
extern const GiPartition *gi_fk_locate(GiIndex *index, List *key);
/* Does a row have the key?  Then it keeps it until this transaction ends. */
extern bool gi_fk_hold(GiIndex *index, List *key);
/* Wait for those who hold a key on a shard, and keep others from doing so */
extern void gi_fk_lock_out(const GiIndex *index, List *key);

/* fk_plan.c: for the planner's hook; NULL unless it is core's query for a key */
extern PlannedStmt *gi_plan_fk_lookup(Query *query, const char *text,
									  int options, ParamListInfo params,
									  planner_hook_type next_planner);

/* fk_action.c */

#define GI_FK_ACTION_FUNCTION "act_on_references"
#define GI_FK_MOVE_FUNCTION "note_move"

/* Act on what write/vacated.h has noted; returns whether there was any */
extern bool gi_fk_act_on_vacated(void);

#endif /* GI_FOREIGN_KEY_H */
