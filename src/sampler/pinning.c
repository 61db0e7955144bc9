#include "sampler/pinning.h"

#include "base/size.h"
#include "engine/engine.h"
#include "tiers/hbm.h"
#include "tiers/tier.h"

/* The latest allocations are taken for a load if two of them have spilled within this time, or
 * one has and all were made within it. */
#define LATELY SECOND
#define MOST_RECENT 8

#define MOST_HANDLES 32

/* Pinning stops between orders, while the program maps what it has been given. So in a load that
 * goes on, one is for two allocations, or for as many as make this size. */
#define LONG_ORDER (256 * MIB)

struct order {
    uint64_t sizes[MOST_HANDLES];
    size_t count;
    uint64_t bytes;
};

static atomic_uint favours[MAX_DEVICES];
static atomic_bool is_stopped;

static size_t count_of(const struct order *order, size_t first, uint64_t bytes)
{
    size_t count = 0;
    for (size_t i = 0; i < first; i++)
        count += order->sizes[i] == bytes;
    return count;
}

static void add(struct order *order, uint64_t bytes)
{
    order->sizes[order->count++] = bytes;
    order->bytes += bytes;
}

/* Only a range's last chunk differs in size from the rest. The next will find no room in HBM. */
static void cover(struct order *order, const struct range *range)
{
    size_t whole = 0;
    for (size_t i = 0; i < range->chunk_count && order->count < MOST_HANDLES; i++) {
        uint64_t bytes = chunk_size(range, i);
        if (range->chunks[i].tier > TIER_HOST)
            continue;
        size_t needed = bytes == range->chunk_bytes ? ++whole : 1;
        if (count_of(order, order->count, bytes) < needed)
            add(order, bytes);
    }
}

static void repeat(struct order *order, size_t times)
{
    size_t count = order->count;
    while (order->count < MIN(times * count, MOST_HANDLES))
        add(order, order->sizes[order->count - count]);
}

static struct order less_spares(struct device *device, const struct order *order)
{
    struct order lacking = {0};
    for (size_t i = 0; i < order->count; i++) {
        uint64_t bytes = order->sizes[i];
        if (count_of(order, i, bytes) >= tier_spares(device, TIER_HOST, bytes))
            add(&lacking, bytes);
    }
    return lacking;
}

/* Empty unless the latest allocations look like a load, and no free has since made room. */
static struct order order_for(struct device *device)
{
    struct order order = {0};
    if (!device->ranges || !device->context)
        return order;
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
    if (!is_load || hbm_tier.room(device) >= order.bytes)
        return (struct order){0};
    repeat(&order, MIN(spills - 1, MAX(LONG_ORDER / order.bytes, 2)));
    return less_spares(device, &order);
}

static bool may_pin(const struct device *device)
{
    DEVICE_FOREACH (other) {
        if (other != device && favours[other->ordinal])
            return false;
    }
    return !is_stopped;
}

void pinning_run_ahead(struct device *device)
{
    device_enter(device, NULL);
    struct order order = order_for(device);
    tier_begin_stock(device);
    device_leave(device);
    for (size_t i = 0; i < order.count && may_pin(device) && tier_stock(device, order.sizes[i]);)
        i++;
}

void pinning_favour(const struct device *device)
{
    favours[device->ordinal]++;
}

void pinning_end_favour(const struct device *device)
{
    favours[device->ordinal]--;
}

void pinning_stop(void)
{
    is_stopped = true;
}
