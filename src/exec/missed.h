/*
 * missed.h
 *	  Refusing to write or lock as if a committed row did not exist.
 */
#ifndef GI_MISSED_H
#define GI_MISSED_H

#include "exec/ranges.h"
#include "route/route.h"

/*
 * For a search by whole unique keys in READ COMMITTED, raise 40001 if a row
 * has one of them that is newer than the snapshot which the role keeps on its
 * shard.
 */
extern void gi_refuse_missed_rows(const GiRoute *route, const GiSearch *search,
								  Oid roleid);

#endif /* GI_MISSED_H */
