#include "tiers/nodes.h"

#include "driver/loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <numa.h>
#include <numaif.h>
#include <stdint.h>

#define NUMA_FUNCTIONS(X)                                                                          \
    X(mbind)                                                                                       \
    X(numa_allocate_cpumask)                                                                       \
    X(numa_available)                                                                              \
    X(numa_bitmask_free)                                                                           \
    X(numa_bitmask_isbitset)                                                                       \
    X(numa_bitmask_weight)                                                                         \
    X(numa_distance)                                                                               \
    X(numa_get_mems_allowed)                                                                       \
    X(numa_node_to_cpus)

static struct {
#define NUMA_FIELD(name) __typeof__(name) *_Atomic name;
    NUMA_FUNCTIONS(NUMA_FIELD)
} numa;

static _Atomic bool usable;

void nodes_start(void)
{
    void *library = loader_dlopen()("libnuma.so.1", RTLD_LAZY | RTLD_LOCAL);
    bool found = library;
#define NUMA_BIND(name)                                                                            \
    numa.name = found ? (__typeof__(name) *)loader_dlsym()(library, #name) : NULL;                 \
    found = numa.name != NULL;
    NUMA_FUNCTIONS(NUMA_BIND)
    if (!found)
        dlerror();
    usable = found && numa.numa_available() >= 0;
}

/* A node with no CPU is CXL, persistent memory or a GPU's own memory. */
static bool has_cpus(int node)
{
    struct bitmask *cpus = numa.numa_allocate_cpumask();
    bool any = numa.numa_node_to_cpus(node, cpus) == 0 && numa.numa_bitmask_weight(cpus);
    numa.numa_bitmask_free(cpus);
    return any;
}

static size_t allowed_nodes(int home, int nodes[MAX_NODES])
{
    struct bitmask *allowed = numa.numa_get_mems_allowed();
    size_t count = 0;
    for (int node = 0; node < MAX_NODES; node++) {
        if (!numa.numa_bitmask_isbitset(allowed, node) || !has_cpus(node))
            continue;
        int distance = numa.numa_distance(home, node);
        size_t at = count++;
        for (; at && numa.numa_distance(home, nodes[at - 1]) > distance; at--)
            nodes[at] = nodes[at - 1];
        nodes[at] = node;
    }
    numa.numa_bitmask_free(allowed);
    return count;
}

size_t nodes_near(int home, int nodes[MAX_NODES])
{
    nodes[0] = home;
    size_t count = usable ? allowed_nodes(home, nodes) : 0;
    return count ? count : 1;
}

void nodes_prefer(void *pages, size_t bytes, int node)
{
    if (!usable || node >= MAX_NODES)
        return;
    unsigned long mask[2] = {1UL << node};
    numa.mbind(pages, bytes, MPOL_PREFERRED, mask, sizeof mask * CHAR_BIT, 0);
}
