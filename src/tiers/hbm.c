#include "tiers/hbm.h"

/* Modules, graphs and kernels' stacks cannot be redirected, so once the card is known to be too
 * small we leave some of it for them. */
static uint64_t headroom(const struct device *device)
{
    return device->has_spilled ? MAX(device->card.bytes / 100, device->card.granularity) : 0;
}

uint64_t hbm_allowance(const struct device *device)
{
    return device->capped ? less_or_zero(device->capacity, device->held[TIER_HBM]) : UINT64_MAX;
}

uint64_t hbm_deficit(const struct device *device)
{
    /* Only once half is gone, so that the driver's small needs do not each cause a move. */
    uint64_t free_bytes;
    if (driver_free_bytes(&free_bytes) || free_bytes >= headroom(device) / 2)
        return 0;
    return headroom(device) - free_bytes;
}

static uint64_t hbm_room(struct device *device)
{
    uint64_t free_bytes;
    if (driver_free_bytes(&free_bytes))
        return 0;
    return MIN(less_or_zero(free_bytes, headroom(device)), hbm_allowance(device));
}

bool hbm_can_lend(struct device *device, uint64_t bytes)
{
    uint64_t free_bytes;
    return bytes <= MIN(device->chunk_bytes, hbm_allowance(device)) &&
           !driver_free_bytes(&free_bytes) && bytes + headroom(device) / 4 <= free_bytes;
}

static CUresult hbm_acquire(struct device *device, uint64_t bytes, memory_handle *handle)
{
    if (bytes > hbm_allowance(device))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return memory_create(&device->hbm, bytes, handle);
}

static void hbm_release(struct device *device, uint64_t bytes, memory_handle handle)
{
    (void)device;
    (void)bytes;
    memory_release(handle);
}

const struct tier_operations hbm_tier = {"hbm", hbm_room, hbm_acquire, hbm_release};
