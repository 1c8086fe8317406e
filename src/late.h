/*
 * late.h
 *	  What the library does in a server that has not preloaded it.
 */
#ifndef GI_LATE_H
#define GI_LATE_H

/* In the place of all other initialisation */
extern void gi_late_init(void);

#endif /* GI_LATE_H */
