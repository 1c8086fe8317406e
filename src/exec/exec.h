/*
 * exec.h
 *	  The executor's nodes: routed scans, routed writes and ON CONFLICT.
 */
#ifndef GI_EXEC_H
#define GI_EXEC_H

#include "exec/conflict.h"
#include "exec/ranges.h"
#include "exec/scan_plan.h"
#include "exec/write.h"

extern void gi_exec_init(void);

#endif /* GI_EXEC_H */
