/* The kinds of memory. Callers hold the device's lock, with one of its contexts current. */
#ifndef VRAMPOOL_TIERS_TIER_H
#define VRAMPOOL_TIERS_TIER_H

#include "tiers/device.h"

struct tier_operations {
    const char *name;

    /* How much more it can give. */
    uint64_t (*room)(struct device *device);

    /* CUDA_ERROR_OUT_OF_MEMORY past its budget. CUDA_ERROR_NOT_SUPPORTED if the driver makes no
     * handles there. */
    CUresult (*acquire)(struct device *device, uint64_t bytes, memory_handle *handle);
    void (*release)(struct device *device, uint64_t bytes, memory_handle handle);
};

extern const struct tier_operations *const tiers[TIER_COUNT];

/* These two keep the device's count of what it holds. */
CUresult tier_acquire(struct device *device, enum tier tier, uint64_t bytes, memory_handle *handle);
void tier_release(struct device *device, enum tier tier, uint64_t bytes, memory_handle handle);

#endif
