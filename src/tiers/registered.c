#include "tiers/registered.h"

#include "tiers/budget.h"
#include "tiers/nodes.h"

#include <sys/mman.h>

static CUresult pin(const struct device *device, uint64_t bytes, void **pages, CUdeviceptr *address)
{
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* A fork would copy every pinned page. Huge pages pin faster. */
    madvise(mapped, bytes, MADV_DONTFORK);
    madvise(mapped, bytes, MADV_HUGEPAGE);
    int nodes[MAX_NODES];
    nodes_near(device->card.host_node, nodes);
    nodes_prefer(mapped, bytes, nodes[0]);
    if (memory_register(mapped, bytes, address)) {
        munmap(mapped, bytes);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *pages = mapped;
    return CUDA_SUCCESS;
}

CUresult registered_acquire(struct device *device, uint64_t bytes, void **pages,
                            CUdeviceptr *address)
{
    if (!budget_charge(bytes, PAGES_COUNTED))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = pin(device, bytes, pages, address);
    if (result)
        budget_refund(bytes, PAGES_COUNTED);
    else
        device->held[TIER_HOST] += bytes;
    return result;
}

void registered_release(struct device *device, uint64_t bytes, void *pages)
{
    memory_unregister(pages);
    munmap(pages, bytes);
    budget_refund(bytes, PAGES_COUNTED);
    device->held[TIER_HOST] -= bytes;
}
