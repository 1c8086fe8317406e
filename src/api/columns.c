/*
 * columns.c
 *	  The columns that several views and functions have.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "api/api.h"

void
gi_api_view_prefix(const GiIndex *index, Datum *values)
{
	Oid relid = index->table->relid;

	values[0] =
		CStringGetTextDatum(get_namespace_name(get_rel_namespace(relid)));
	values[1] = CStringGetTextDatum(get_rel_name(relid));
	values[2] = CStringGetTextDatum(index->name);
	values[3] = ObjectIdGetDatum(index->oid);
}

Datum
gi_api_server_name(const GiPartition *partition, bool *isnull)
{
	*isnull = !partition->is_foreign;
	return *isnull ? (Datum) 0 :
					 CStringGetTextDatum(
						 GetForeignServer(partition->serverid)->servername);
}
