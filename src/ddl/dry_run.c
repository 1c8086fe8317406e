/*
 * dry_run.c
 *	  Making the checks of CREATE INDEX without creating one.
 */
#include "postgres.h"

#include "ddl/private.h"

static void
check_partitions(void *arg)
{
	Oid relid = *(Oid *) arg;
	ListCell *cell;

	foreach (cell, gi_leaves_of(relid))
		gi_check_partition(lfirst_oid(cell));
	(void) gi_find_row_key(relid, makeNode(IndexStmt));
}

ErrorData *
gi_obstacle_to_index(Oid relid)
{
	ErrorData *error = gi_attempt(check_partitions, &relid);

	return error == NULL || ERRCODE_TO_CATEGORY(error->sqlerrcode) ==
								ERRCODE_CONNECTION_EXCEPTION ?
			   NULL :
			   error;
}
