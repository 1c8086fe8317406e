/*
 * ddl.h
 *	  The access method, and the commands that create, change and drop global
 *	  indexes and the tables under them.
 */
#ifndef GI_DDL_H
#define GI_DDL_H

extern void gi_ddl_init(void);

/* Store one of an index's options, or remove it if value is NULL */
extern void gi_ddl_store_option(Oid indexoid, const char *name,
								const char *value);

#endif /* GI_DDL_H */
