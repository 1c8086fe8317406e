/*
 * private.h
 *	  What the files of this folder offer each other.
 *
 * Core runs each utility statement as if a global index were any other index
 * of a partitioned table.  Meanwhile observe.c notes what the statement does,
 * and afterwards converge.c brings members, entry tables and triggers in line.
 * Only what core would refuse or skip has a command of its own here.
 */
#ifndef GI_DDL_PRIVATE_H
#define GI_DDL_PRIVATE_H

#include "catalog/pg_class.h"
#include "storage/lockdefs.h"
#include "tcop/utility.h"

#include "catalog/options.h"
#include "ddl/ddl.h"

/* A relation, and the indexed table that it is or was a part of */
typedef struct GiPlacement
{
	Oid relid;
	Oid root;
} GiPlacement;

/* A utility statement that is running, and what it has done so far */
typedef struct GiCommand
{
	const GiUtilityCall *call;
	struct GiCommand *outer; /* that this one runs in, or NULL */
	bool in_parts;			 /* within gi_run_as_one() */
	int first_mask;			 /* its own part of gi_masked begins here */
	bool masks_parent;		 /* of a partition that it adds */
	char *hint;		 /* for core's refusal of that partition, or NULL */
	List *originals; /* OIDs of the indexes that LIKE has yet to copy */

	MemoryContext memory; /* outlives the statement's transactions */
	List *created;		  /* OIDs of relations of any kind */
	List *placements;	  /* of GiPlacement: attached, detached or dropped */
	List *truncated;	  /* OIDs of tables */
	List *leftovers;	  /* of GiLeftover */
	List *altered;		  /* OIDs of relations of any kind */
	List *reshaped;	   /* OIDs of tables whose preparations may be concerned */
	List *relocated;   /* OIDs of global indexes, in another tablespace */
	List *lost_btrees; /* dropped from partitions; private to btree.c */
	List *recreations; /* dropped global indexes; private to retype.c */
	bool changed_owner;	  /* of the altered relations */
	bool changed_address; /* of a server or a schema */
	bool dropped_index;

	bool makes_btree; /* this is no statement, but btree.c at work */
} GiCommand;

/* Where the entries of a new index come from */
typedef enum GiOrigin
{
	GI_ORIGIN_BUILD,	  /* built in this transaction */
	GI_ORIGIN_CONCURRENT, /* the caller builds them after committing */
	GI_ORIGIN_PASSIVE	  /* built, but foreign partitions stay passive */
} GiOrigin;

/* utility.c */
extern void gi_run_in_core(GiCommand *command, Node *statement);
extern void gi_run_as_one(GiCommand *command, void (*run)(GiCommand *, void *),
						  void *arg);
extern void gi_run_subcommand(GiCommand *command, Node *statement);
extern void gi_commit(void);
extern void gi_prevent_if_read_only(const char *name);

/* observe.c.  Changes are noted in gi_observed, unless it is NULL. */
extern GiCommand *gi_observed;
extern void gi_note_altered(GiCommand *command, Oid relid);
extern void gi_note_reshaped(GiCommand *command, Oid relid);
extern void gi_note_leftover(GiCommand *command, Oid serverid, Oid roleid);
extern void gi_note_leftovers(GiCommand *command, Oid relid, Oid root);

/* converge.c */
extern void gi_add_leftovers(List *leftovers);
extern void gi_converge(GiCommand *command);

/* members.c */
extern GiOrigin gi_origin_on(Oid root, GiOrigin wanted);
extern void gi_adopt_index(Oid indexoid, GiOrigin origin, bool is_new);
extern void gi_replace_store(Oid indexoid);
extern void gi_refill_partitions(Oid root, List *leaves);
extern void gi_add_partitions(Oid root, Oid relid);
extern void gi_remove_partitions(Oid root, Oid relid);
extern void gi_truncate_partitions(List *relids);
extern void gi_note_moves(const GiTable *table);

/* prepare.c */
extern void gi_preparation_break(Oid relid, const char *reason);
extern void gi_preparations_review(Oid changed);
extern List *gi_preparation_conclude(Oid relid, Oid root);

/* tree.c: the system catalogs' view of an indexed table */
extern IndexStmt *gi_definition_of(Oid indexoid);
extern List *gi_named_class(Oid indexoid, int position);
extern bool gi_index_is_live(Oid indexoid);
extern List *gi_global_indexes(Oid relid);
extern Oid gi_root_of(Oid relid);
extern List *gi_tree_of(Oid relid, LOCKMODE mode);
extern List *gi_leaves_of(Oid relid);
extern void gi_mark_valid(Oid indexoid);

/* locks.c */
extern void gi_lock_out_writers(Oid relid);
extern void gi_lock_without_queueing(List *relids, LOCKMODE mode);
extern Oid gi_lock_index(Oid indexoid, LOCKMODE table_mode);
extern void gi_wait_for_lockers(List *relids, LOCKMODE mode);
extern void gi_lock_for_session(Oid relid, bool lock);
extern bool gi_session_lock_is_awaited(Oid relid);
extern void gi_give_passage(Oid root);
extern void gi_announce_locks(Node *statement);

/* check.c */
extern void gi_check_table(Oid relid);
extern void gi_check_partition(Oid relid);
extern void gi_check_placement(Oid relid, Oid indexoid);
extern void gi_check_owner(const GiTable *table);
extern void gi_check_index(Oid indexoid);
extern void gi_check_constraint(const IndexStmt *stmt);

/* row_key.c */
extern List *gi_find_row_key(Oid relid, const IndexStmt *stmt);
extern void gi_check_shard_key(const GiMember *member, int elevel);

/* btree.c */
extern bool gi_is_restoring(void);
extern void gi_btree_mark(Oid btree);
extern void gi_btree_unmark(Oid btree);
extern void gi_btrees_make(Oid indexoid, Oid relid);
extern void gi_btrees_release(Oid relid);
extern void gi_btrees_tidy(Oid relid);
extern void gi_btrees_update_concurrently(Oid indexoid, Oid root);
extern void gi_btrees_prepare(Oid leaf);
extern void gi_btree_note_drop(GiCommand *command, Oid btree);
extern void gi_btrees_mark_recreated(const GiCommand *command);
extern void gi_btrees_check_losses(const GiCommand *command);
extern void gi_btrees_give_way(const GiCommand *command);

/* triggers.c */
extern bool gi_triggers_exist(Oid relid);
extern void gi_triggers_ensure(Oid relid);
extern void gi_triggers_remove(Oid relid);
extern void gi_triggers_protect(Oid triggeroid);

/* create.c */
extern void gi_create_index(GiCommand *command, IndexStmt *stmt);
extern void gi_restore_label(const SecLabelStmt *stmt);
extern void gi_announce_refusal(const GiIndex *index);
extern void gi_record_dependencies(Oid indexoid);

/* alter.c */
extern void gi_alter_table(GiCommand *command, AlterTableStmt *stmt);

extern void gi_alter_table_in_core(GiCommand *command, AlterTableStmt *stmt);

/* parts.c: an ALTER TABLE, taken apart.  It begins a struct of the caller's. */
typedef struct GiParts
{
	Oid relid;
	/* Offered each new constraint, with any items that follow it in a column */
	bool (*take)(struct GiParts *parts, Constraint *constraint,
				 List *attributes);
	/* Beyond VALIDATE and ALTER CONSTRAINT, what has to come after; or NULL */
	bool (*may_refer)(const AlterTableCmd *change);

	AlterTableStmt *stmt;
	List *drops; /* of AlterTableCmd; see gi_separate_drops() */
	List *before;
	List *after;
} GiParts;

extern void gi_take_apart(GiParts *parts, const AlterTableStmt *stmt);
/* Make a part of those that drop constraints, which core would run first too */
extern void gi_separate_drops(GiParts *parts);
extern void gi_run_part(GiCommand *command, const GiParts *parts,
						List *changes);

/* add_key.c */
extern bool gi_add_keys(GiCommand *command, AlterTableStmt *stmt, Oid relid);

/* retype.c */
extern bool gi_changes_column(const AlterTableCmd *change);
extern bool gi_retype_columns(GiCommand *command, AlterTableStmt *stmt,
							  Oid relid);
extern void gi_note_recreation(GiCommand *command, Oid indexoid);
extern void gi_complete_recreation(const GiCommand *command, Oid indexoid);

/* like.c */
extern void gi_note_originals(GiCommand *command, const CreateStmt *stmt);
extern Oid gi_next_original(const GiCommand *command, const IndexStmt *stmt);
extern List *gi_drop_global_copies(Oid relid, Oid root);
extern void gi_absorb_copies(Oid relid, Oid root);

/* follow.c */
extern void gi_follow_index_rename(Oid indexoid, const char *from,
								   const char *to);
extern void gi_move_to_tablespace(Oid relid, char *tablespace);
extern void gi_follow_tablespace(const GiIndex *index);
extern void gi_rename_enum_value(GiCommand *command,
								 const AlterEnumStmt *stmt);
extern void gi_follow_column_rename(Oid relid, const RenameStmt *stmt);
extern void gi_follow_server_rename(const RenameStmt *stmt);

/* rebuild.c */
extern void gi_reindex(GiCommand *command, ReindexStmt *stmt);
extern void gi_build_concurrently(Oid indexoid, Oid relid);

/* subscription.c */
extern void gi_review_subscriptions(Node *statement);

/* drop.c */
extern void gi_drop_index(Oid indexoid, int flags);
extern void gi_drop(GiCommand *command, DropStmt *stmt);

#endif /* GI_DDL_PRIVATE_H */
