#include "sampler/pinning.h"

#include "engine/engine.h"
#include "tiers/hbm.h"
#include "tiers/tier.h"

/* The latest allocations are taken for a load if two of them have spilled within this time, or
 * one has and all were made within it. */
#define LATELY SECOND
#define MOST_RECENT 8

#define MOST_HANDLES 32

/* A guess takes no more than this part of what is left of a budget that other processes share. */
#define BUDGET_PART 4

struct order {
    uint64_t sizes[MOST_HANDLES];
    size_t count;
    uint64_t bytes, most_bytes;
};

static size_t count_of(const struct order *order, uint64_t bytes)
{
    size_t count = 0;
    for (size_t i = 0; i < order->count; i++)
        count += order->sizes[i] == bytes;
    return count;
}

/* Only a range's last chunk differs in size from the rest. The next will find no room in HBM. */
static void cover(struct order *order, const struct range *range)
{
    size_t whole = 0;
    for (size_t i = 0; i < range->chunk_count && order->count < MOST_HANDLES; i++) {
        uint64_t bytes = chunk_size(range, i);
        if (range->chunks[i].tier > TIER_HOST || order->bytes + bytes > order->most_bytes)
            continue;
        size_t needed = bytes == range->chunk_bytes ? ++whole : 1;
        if (count_of(order, bytes) < needed) {
            order->sizes[order->count++] = bytes;
            order->bytes += bytes;
        }
    }
}

/* Takes at least so many, spare or new, and then stops for any thread that wants the device.
 * Returns how many it had by then, or 0 if it had no need to stop. */
static size_t stock(struct device *device, const struct order *order, size_t least)
{
    memory_handle handles[MOST_HANDLES];
    size_t taken = 0, stopped_at = 0;
    while (taken < order->count && !stopped_at &&
           !tier_acquire(device, TIER_HOST, order->sizes[taken], &handles[taken])) {
        taken++;
        stopped_at = taken >= least && taken < order->count && device->waiting ? taken : 0;
    }
    while (taken--)
        tier_release(device, TIER_HOST, order->sizes[taken], handles[taken]);
    return stopped_at;
}

/* Empty unless the latest allocations look like a load, and no free has since made room. */
static struct order order_for(struct device *device)
{
    if (!device->ranges || !device->context)
        return (struct order){0};
    struct order order = {.most_bytes = tier_room(device, TIER_HOST) / BUDGET_PART};
    size_t recent = 0, spills = 0;
    uint64_t now = wall_now();
    const struct range *range = device->ranges;
    while (recent < MOST_RECENT && (!recent || range != device->ranges) &&
           (range = range->prev)->created_at + LATELY >= now) {
        recent++;
        if (!range->placed[TIER_HOST] || range->pages || range_is_managed(range))
            continue;
        cover(&order, range);
        spills++;
    }
    bool is_load = order.count && (spills > 1 || recent == MOST_RECENT);
    return is_load && hbm_tier.room(device) < order.bytes ? order : (struct order){0};
}

/* A mutex would go straight back to the thread that has just let it go. */
static void give_way(const struct device *device)
{
    uint64_t since = wall_now();
    while (device->waiting && deadline_pause(since, since + MILLISECOND))
        continue;
}

void pinning_run_ahead(struct device *device)
{
    size_t had = 0;
    do {
        give_way(device);
        device_enter(device, NULL);
        struct order order = order_for(device);
        had = stock(device, &order, had + 1);
        device_leave(device);
    } while (had);
}
