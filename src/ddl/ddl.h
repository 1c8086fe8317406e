/*
 * ddl.h
 *	  The access method, and the commands that create, change and drop global
 *	  indexes and the tables under them.
 */
#ifndef GI_DDL_H
#define GI_DDL_H

extern void gi_ddl_init(void);

#endif /* GI_DDL_H */
