/* How much host memory this process may count on. */
#ifndef VRAMPOOL_TIERS_MACHINE_H
#define VRAMPOOL_TIERS_MACHINE_H

#include <stdbool.h>
#include <stdint.h>

struct machine_memory {
    uint64_t total;            /* MemTotal, or the smallest cgroup limit if that is less */
    uint64_t available;        /* MemAvailable */
    uint64_t cgroup_available; /* UINT64_MAX with no limit */
};

/* `cgroup_available` is the least room under any limit on the process's cgroup path, in cgroup v1
 * or v2, where file cache counts as room. False if /proc/meminfo cannot be read. `root` goes before
 * every path, and is "" outside tests. */
bool machine_memory_read(const char *root, struct machine_memory *out);

#endif
