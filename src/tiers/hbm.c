#include "tiers/hbm.h"

#include "base/headroom.h"
#include "base/options.h"

/* Modules, graphs and kernels' stacks cannot be redirected, so once the card is known to be too
 * small we leave some of it for them. */
static uint64_t headroom(const struct device *device)
{
    uint64_t part =
        device->card.bytes / (device->managed ? MANAGED_HEADROOM_PART : MAPPED_HEADROOM_PART);
    return device->has_spilled ? MAX(part, device->card.granularity) + device->demanded : 0;
}

uint64_t hbm_allowance(const struct device *device)
{
    return device->capped ? less_or_zero(device->capacity, device->held[TIER_HBM]) : UINT64_MAX;
}

/* A managed block that leaves keeps its HBM until someone needs it, and nothing says when that
 * is. So the driver's figure gives only bounds, and between them we trust what we knew before. */
CUresult hbm_free_bytes(struct device *device, uint64_t *bytes)
{
    CUresult result = driver_free_bytes(bytes);
    if (result || !device->managed)
        return result;
    uint64_t held = device->held[TIER_HBM], least = held + *bytes;
    /* What is on its way in is both held and free. Under plain paging, so is what is untouched. */
    uint64_t coming = less_or_zero(device->sent_in, device->arrived_in);
    uint64_t proven = options_get()->policy == POLICY_NONE ? *bytes : less_or_zero(least, coming);
    device->usable =
        MIN(MAX(device->usable, proven), MIN(least + device->vacated, device->card.bytes));
    *bytes = less_or_zero(device->usable, held);
    return CUDA_SUCCESS;
}

void hbm_found_full(struct device *device)
{
    device->usable = 0;
}

void hbm_hold_excess(struct device *device)
{
    uint64_t free_bytes;
    if (!device->capped || device->holds_excess || driver_free_bytes(&free_bytes))
        return;
    uint64_t excess = less_or_zero(free_bytes, hbm_allowance(device));
    memory_handle handle;
    excess -= excess % device->card.granularity;
    device->holds_excess = !excess || !memory_create(&device->hbm, excess, &handle);
}

uint64_t hbm_deficit(struct device *device)
{
    uint64_t over = device->capped ? less_or_zero(device->held[TIER_HBM], device->capacity) : 0;
    /* Only once half is gone, so that the driver's small needs do not each cause a move. */
    uint64_t free_bytes;
    if (hbm_free_bytes(device, &free_bytes) ||
        free_bytes >= (headroom(device) + device->demanded) / 2)
        return over;
    return MAX(over, headroom(device) - free_bytes);
}

static uint64_t hbm_room(struct device *device)
{
    uint64_t free_bytes;
    if (hbm_free_bytes(device, &free_bytes))
        return 0;
    uint64_t allowed =
        MIN(hbm_allowance(device), less_or_zero(device->ceiling, device->held[TIER_HBM]));
    return MIN(less_or_zero(free_bytes, headroom(device)), allowed);
}

bool hbm_can_lend(struct device *device, uint64_t bytes)
{
    uint64_t free_bytes;
    return !device->demanded && bytes <= MIN(device_chunk_bytes(device), hbm_allowance(device)) &&
           !driver_free_bytes(&free_bytes) && bytes + headroom(device) / 4 <= free_bytes;
}

static CUresult hbm_acquire(struct device *device, uint64_t bytes, memory_handle *handle)
{
    if (bytes > hbm_allowance(device))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return memory_create(&device->hbm, bytes, handle);
}

const struct hbm_operations hbm_tier = {hbm_room, hbm_acquire};
