/*
 * xact.h
 *	  The commit, and the other ends of transactions and subtransactions.
 */
#ifndef GI_XACT_H
#define GI_XACT_H

extern void gi_xact_init(void);

#endif /* GI_XACT_H */
