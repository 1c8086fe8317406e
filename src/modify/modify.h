/*
 * modify.h
 *	  Routed UPDATE, DELETE and row locks, and ON CONFLICT DO NOTHING.
 */
#ifndef GI_MODIFY_H
#define GI_MODIFY_H

extern void gi_modify_init(void);

#endif /* GI_MODIFY_H */
