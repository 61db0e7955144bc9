#include "tiers/device.h"

#include "base/deadline.h"
#include "base/message.h"
#include "base/options.h"
#include "base/roster.h"
#include "telemetry/board.h"
#include "tiers/tier.h"

#include <stdlib.h>

/* Below this, remapping a chunk takes longer than copying it. */
#define WORTH_A_REMAP (32 * MIB)

static struct device *_Atomic devices[MAX_DEVICES];
static atomic_bool are_sealed, are_awaited;
static THREAD_LOCAL bool is_sealer;

/* A thousandth of the card, or more where remaps would dominate, but never over a 64th. */
uint64_t device_mapped_chunk(uint64_t capacity, uint64_t granularity)
{
    uint64_t wanted = MIN(MAX(capacity / 1024, WORTH_A_REMAP), capacity / 64);
    uint64_t bytes = granularity;
    while (bytes && 2 * bytes <= wanted)
        bytes *= 2;
    return bytes;
}

static bool is_managed(CUdevice ordinal, const struct card *card)
{
    if (options_get()->engine != ENGINE_MANAGED || !card->granularity)
        return false;
    if (!card->pages)
        MESSAGE_ONCE("GPU %d has no concurrent managed access (as under WSL2), so it uses the "
                     "mapped engine",
                     ordinal);
    return card->pages;
}

static void choose_size(struct device *device)
{
    const struct options *options = options_get();
    device->sized = options->size.kind != SIZE_UNSET && options->engine != ENGINE_OFF &&
                    device->card.granularity;
    device->shown =
        device->sized ? size_resolve(options->size, device->capacity) : device->capacity;
}

static struct device *create(CUdevice ordinal)
{
    struct device *device = calloc(1, sizeof *device);
    if (!device || driver_describe(ordinal, &device->card)) {
        free(device);
        return NULL;
    }
    const struct card *card = &device->card;
    uint64_t cap = size_resolve(options_get()->hbm, card->bytes);
    if (cap > card->bytes)
        MESSAGE_ONCE("VRAMPOOL_HBM is %s, but GPU %d has only %s: using that",
                     size_format(cap).text, ordinal, size_format(card->bytes).text);
    device->ordinal = ordinal;
    device->capped = cap < card->bytes;
    device->capacity = MIN(cap, card->bytes);
    device->ceiling = UINT64_MAX;
    choose_size(device);
    device->managed = is_managed(ordinal, card);
    device->chunk_bytes = device_mapped_chunk(device->capacity, card->granularity);
    device->readers = DEVICE_BIT(ordinal);
    device->hbm = (struct memory_source){
        {CU_MEM_LOCATION_TYPE_DEVICE, ordinal}, .shareable = card->shareable, .rdma = card->rdma};
    device->lock = (struct lock)LOCK(device);
    return device;
}

struct device *device_get(CUdevice ordinal)
{
    if (ordinal < 0 || ordinal >= MAX_DEVICES)
        return NULL;
    struct device *known = devices[ordinal];
    if (known)
        return known;
    struct device *device = create(ordinal);
    if (!device || atomic_compare_exchange_strong(&devices[ordinal], &known, device))
        return device;
    free(device);
    return known;
}

struct device *device_next(const struct device *after)
{
    for (int ordinal = after ? after->ordinal + 1 : 0; ordinal < MAX_DEVICES; ordinal++) {
        if (devices[ordinal])
            return devices[ordinal];
    }
    return NULL;
}

void devices_seal(bool sealed)
{
    are_awaited = false;
    are_sealed = is_sealer = sealed;
    DEVICE_FOREACH (device) { /* waits out those who are inside */
        lock_take(&device->lock);
        lock_give(&device->lock);
    }
}

bool devices_are_sealed(void)
{
    return are_sealed;
}

bool devices_are_awaited(void)
{
    return are_awaited;
}

void device_lock(struct device *device)
{
    lock_take(&device->lock);
    for (uint64_t since = 0; are_sealed && !is_sealer; lock_take(&device->lock)) {
        lock_give(&device->lock);
        are_awaited = true;
        since = since ? since : wall_now();
        deadline_pause(since, DEADLINE_NEVER);
    }
}

void device_enter(struct device *device, struct context *current)
{
    device_lock(device);
    device->outer_mode = driver_relax();
    if (!current && (current = context_current_known()) && current->ordinal != device->ordinal)
        current = NULL;
    device->context = current ? current : context_first_on(device->ordinal);
    device->pushed = !current && device->context && context_push(device->context) == CUDA_SUCCESS;
    /* A probe needs room on the card, which there is none of by the first spill. */
    if (!device->tiers_opened && device->context && device->card.granularity) {
        device->tiers_opened = true;
        tiers_open_named(device);
    }
}

void device_leave(struct device *device)
{
    if (device->pushed)
        context_pop();
    driver_restore(device->outer_mode);
    _Static_assert(MAX_DEVICES <= BOARD_DEVICES, "the board has a row for each device");
    board_show_device(device->ordinal, device->capacity, device->held, tier_count);
    lock_give(&device->lock);
}
