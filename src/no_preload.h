/*
 * no_preload.h
 *	  What the library does in a server that has not preloaded it.
 */
#ifndef GI_NO_PRELOAD_H
#define GI_NO_PRELOAD_H

/* In the place of all other initialisation */
extern void gi_no_preload_init(void);

#endif /* GI_NO_PRELOAD_H */
