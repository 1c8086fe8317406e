/*
 * disconnect.c
 *	  Making postgres_fdw_disconnect() and postgres_fdw_disconnect_all() close
 *	  our connections too.
 *
 * The function manager's hook is shown neither arguments nor result, but it
 * can say which code to call.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "remote/internal.h"

/* postgres_fdw's two functions, by their number of arguments */
static PGFunction originals[2];

bool
gi_is_disconnect(Oid function)
{
	return gi_is_c_function(function, "postgres_fdw_disconnect", 1) ||
		   gi_is_c_function(function, "postgres_fdw_disconnect_all", 0);
}

/* One that this transaction still needs is closed when it ends */
static Datum
disconnect(PG_FUNCTION_ARGS)
{
	bool closed = DatumGetBool(originals[PG_NARGS()](fcinfo));
	Oid serverid = PG_NARGS() == 1 ?
					   get_foreign_server_oid(
						   text_to_cstring(PG_GETARG_TEXT_PP(0)), false) :
					   InvalidOid;
	ListCell *cell;

	foreach (cell, gi_conns)
	{
		GiConn *conn = lfirst(cell);

		if (conn->channel == GI_CHANNEL_BORROWED ||
			(OidIsValid(serverid) && conn->serverid != serverid))
			continue;
		conn->outdated = true;
		if (gi_is_idle(conn))
		{
			gi_disconnect(conn);
			closed = true;
		}
	}
	PG_RETURN_BOOL(closed);
}

void
gi_wrap_disconnect(FmgrInfo *info)
{
	if (info->fn_addr != disconnect && gi_is_disconnect(info->fn_oid))
	{
		originals[info->fn_nargs] = info->fn_addr;
		info->fn_addr = disconnect;
	}
}
