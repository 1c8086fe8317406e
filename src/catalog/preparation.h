/*
 * preparation.h
 *	  Tables that are indexed ahead of ATTACH PARTITION.
 *
 * Such a table has members like any partition, but their entries answer no
 * query and keep no row from having a key.  Instead, whenever one of them and
 * another entry come to have one unique key, that is noted as a "collision".
 * So ATTACH has to look for duplicates only among the collisions, and not
 * among those with a partition that has been detached.
 *
 * A collision is a suspicion: it stays when its entries go.
 */
#ifndef GI_PREPARATION_H
#define GI_PREPARATION_H

#include "catalog/gi_catalog.h"

/* The table that a relation is prepared for, or InvalidOid.  Cheap. */
extern Oid gi_prepared_for(Oid relid);
/* The OIDs of the relations that are prepared for a table */
extern List *gi_prepared_relations(Oid root);

extern void gi_preparation_add(Oid relid, Oid root);
/* Forget it, and its members' collisions; the members stay */
extern void gi_preparation_remove(Oid relid);

/* For each pair of members, so many keys are listed */
#define GI_MAX_COLLISIONS 1000

typedef struct GiCollision
{
	int32 other; /* a member, which may be retired, or the prepared one */
	bytea *key;	 /* packed; NULL if the pair has keys that are not listed */
} GiCollision;

/*
 * Note that a prepared member may share some keys with another; a NULL among
 * them stands for any key.  With "durable", this survives an abort and a crash.
 */
extern void gi_collisions_add(Oid relid, int32 member, int32 other, List *keys,
							  bool durable);
/* The GiCollisions of a prepared member, in order of the other member */
extern List *gi_collisions_of(const GiMember *member);

#endif /* GI_PREPARATION_H */
