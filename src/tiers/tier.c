#include "tiers/tier.h"

#include "tiers/hbm.h"
#include "tiers/host.h"

const struct tier_operations *const tiers[TIER_COUNT] = {
    [TIER_HBM] = &hbm_tier,
    [TIER_HOST] = &host_tier,
};

CUresult tier_acquire(struct device *device, enum tier tier, uint64_t bytes, memory_handle *handle)
{
    CUresult result = tiers[tier]->acquire(device, bytes, handle);
    if (!result)
        device->held[tier] += bytes;
    return result;
}

void tier_release(struct device *device, enum tier tier, uint64_t bytes, memory_handle handle)
{
    tiers[tier]->release(device, bytes, handle);
    device->held[tier] -= bytes;
}
