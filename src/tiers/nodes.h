/* The host's NUMA nodes, through libnuma. */
#ifndef VRAMPOOL_TIERS_NODES_H
#define VRAMPOOL_TIERS_NODES_H

#include <stddef.h>

#define MAX_NODES 64

/* Opens libnuma. It takes the loader's lock, so the caller holds none of ours. */
void nodes_start(void);

/* The nodes of ordinary DRAM that this process may use, nearest to `home` first. Without libnuma or
 * the NUMA system calls, `home` alone. Returns how many. */
size_t nodes_near(int home, int nodes[MAX_NODES]);

/* Asks that these untouched pages come from the node while it has any. */
void nodes_prefer(void *pages, size_t bytes, int node);

#endif
