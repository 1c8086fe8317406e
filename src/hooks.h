/*
 * hooks.h
 *	  Installing PostgreSQL's hooks.
 */
#ifndef GI_HOOKS_H
#define GI_HOOKS_H

/* Those that follow DDL, which is all that pg_upgrade's servers need */
extern void gi_install_ddl_hooks(void);
extern void gi_install_other_hooks(void);

#endif /* GI_HOOKS_H */
