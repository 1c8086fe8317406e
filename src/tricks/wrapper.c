/*
 * wrapper.c
 *	  Putting our own callbacks among postgres_fdw's.
 *
 * A partition that rows are routed to is opened and begun in one step, which
 * has no hook.  But the function manager's hook can say which code to call for
 * the handler.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/lsyscache.h"

#include "tricks/wrapper.h"
#include "util/util.h"

FdwRoutine gi_postgres_fdw;

static PGFunction original;
static void (*amend_routine)(FdwRoutine *);

bool
gi_is_fdw_handler(Oid function)
{
	return gi_is_c_function(function, "postgres_fdw_handler", 0) &&
		   get_func_rettype(function) == FDW_HANDLEROID;
}

static Datum
handler(PG_FUNCTION_ARGS)
{
	FdwRoutine *routine = (FdwRoutine *) DatumGetPointer(original(fcinfo));

	gi_postgres_fdw = *routine;
	amend_routine(routine);
	PG_RETURN_POINTER(routine);
}

/* Should two libraries have a handler of that name, the second is left alone */
void
gi_wrap_fdw_handler(FmgrInfo *info, void (*amend)(FdwRoutine *))
{
	if (original == NULL ? gi_is_fdw_handler(info->fn_oid) :
						   info->fn_addr == original)
	{
		original = info->fn_addr;
		amend_routine = amend;
		info->fn_addr = handler;
	}
}
