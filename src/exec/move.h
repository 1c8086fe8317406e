/*
 * move.h
 *	  Moving the rows that an UPDATE takes out of a foreign partition.
 */
#ifndef GI_MOVE_H
#define GI_MOVE_H

#include "nodes/execnodes.h"

/* For any node that has been started, before gi_modify_start() */
extern void gi_move_start(ModifyTableState *modify);

#endif /* GI_MOVE_H */
