/*
 * scan.h
 *	  Routed SELECT: a CustomScan that probes the entries when it runs.
 */
#ifndef GI_SCAN_H
#define GI_SCAN_H

extern void gi_scan_init(void);

#endif /* GI_SCAN_H */
