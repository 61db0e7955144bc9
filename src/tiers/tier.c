#include "tiers/tier.h"

#include "base/deadline.h"
#include "base/message.h"
#include "base/options.h"
#include "tiers/budget.h"
#include "tiers/hbm.h"
#include "tiers/ledger.h"
#include "tiers/links.h"
#include "tiers/peer.h"
#include "tiers/quota.h"
#include "tiers/spares.h"

#define SPARE_LIFE SECOND

/* A stock takes no more than this part of what is left of a budget that other processes share. */
#define STOCK_PART 4

/* Until they are measured: PCIe 5. */
#define HOST_RATE 55e9
#define HOST_LATENCY 1.5e-6

static const struct tier_operations *const kinds[KIND_COUNT] = {
    [KIND_PEER] = &peer_tier, [KIND_HOST] = &host_tier, [KIND_FABRIC] = &fabric_tier,
    [KIND_NUMA] = &numa_tier, [KIND_CXL] = &cxl_tier,   [KIND_DAX] = &dax_tier,
};

struct side {
    struct tier_side shown;
    enum {
        UNTRIED,
        OPEN,
        CLOSED
    } status;
    atomic_bool refused; /* the driver, to make the last handle that was asked for */
    struct spares spares;
};

/* A device's host handles are made one at a time. Those for a stock go last. */
struct pinner {
    struct lock lock;
    atomic_uint waiting;
    atomic_bool stocks;
};

uint8_t tier_count = 2;
static struct tier_place places[MAX_TIERS] = {
    [TIER_HBM] = {TIER_HBM, {.name = "hbm"}},
    [TIER_HOST] = {TIER_HOST, {KIND_HOST, "host"}},
};
static enum tier order[MAX_TIERS];
static struct side sides[MAX_DEVICES][MAX_TIERS];
static struct pinner pinners[MAX_DEVICES] = {[0 ... MAX_DEVICES - 1] = {LOCK(pinning)}};

static const struct tier_operations *kind_of(enum tier tier)
{
    return kinds[places[tier].setting.kind];
}

static bool find(struct tier_place *place)
{
    char buffer[400];
    struct text why = text_in(buffer, sizeof buffer);
    const struct tier_operations *kind = kinds[place->setting.kind];
    if (kind && (!kind->find || kind->find(place, &why)))
        return true;
    if (place->named)
        message("cannot use the tier %s: %s", place->setting.name, why.start);
    return false;
}

void tiers_start(const struct tier_list *list)
{
    const struct tier_list *used = tier_list_or_default(list);
    size_t ranked = 0;
    for (const struct tier_setting *each = used->tiers; each < used->tiers + used->count; each++) {
        enum tier tier = each->kind == KIND_HOST ? TIER_HOST : (enum tier)tier_count;
        places[tier] = (struct tier_place){tier, *each, used == list, .whole = UINT64_MAX};
        if (!find(&places[tier]))
            continue;
        tier_count += tier != TIER_HOST;
        order[ranked++] = tier;
        quota_start(&places[tier]);
    }
}

const enum tier *tiers_in_order(void)
{
    return order;
}

const char *tier_name(enum tier tier)
{
    return places[tier].setting.name;
}

const struct tier_place *tier_place(enum tier tier)
{
    return &places[tier];
}

bool tier_is_on_host(enum tier tier)
{
    return tier != TIER_HBM && !kind_of(tier)->on_gpu;
}

static void open_side(struct device *device, enum tier tier, struct side *side)
{
    const struct tier_operations *kind = kind_of(tier);
    char buffer[400];
    struct text why = text_in(buffer, sizeof buffer);
    side->shown = (struct tier_side){&places[tier],           device,
                                     .link = LINK_HOST,       .rate = HOST_RATE,
                                     .latency = HOST_LATENCY, .pages_only = !kind->acquire};
    side->status = !kind->open || kind->open(&side->shown, &why) ? OPEN : CLOSED;
    if (side->status == CLOSED && why.length && places[tier].named)
        message("GPU %d cannot use the tier %s: %s", device->ordinal, tier_name(tier), why.start);
    if (side->status == OPEN && tier_count > 2 && device->context && !side->shown.pages_only)
        links_measure(&side->shown);
}

static struct side *side_of(struct device *device, enum tier tier)
{
    struct side *side = &sides[device->ordinal][tier];
    /* One with no budget may have been drained so that it can be taken away. */
    if (side->status == UNTRIED && (!kind_of(tier)->open || (device->context && quota_room(tier))))
        open_side(device, tier, side);
    return side->status == OPEN ? side : NULL;
}

struct tier_side *tier_side(struct device *device, enum tier tier)
{
    struct side *side = side_of(device, tier);
    return side ? &side->shown : NULL;
}

void tiers_open_named(struct device *device)
{
    LOWER_TIER_FOREACH (tier) {
        if (places[tier].named && options_get()->engine != ENGINE_OFF)
            side_of(device, tier);
    }
}

static void give_back(struct side *side, uint64_t bytes, memory_handle handle)
{
    enum tier tier = side->shown.place->tier;
    kind_of(tier)->release(&side->shown, bytes, handle);
    quota_refund(tier, bytes);
}

static void trim(struct side *side, uint64_t before)
{
    uint64_t bytes;
    memory_handle handle;
    while (spares_take_older(&side->spares, before, &bytes, &handle))
        give_back(side, bytes, handle);
}

static struct pinner *pinner_take(const struct device *device)
{
    struct pinner *pinner = &pinners[device->ordinal];
    pinner->waiting++;
    lock_take(&pinner->lock);
    pinner->waiting--;
    return pinner;
}

/* Once it has ended, whatever is charged to the budget is either held or spare. */
static void set_stocking(const struct device *device, bool stocks)
{
    struct pinner *pinner = pinner_take(device);
    pinner->stocks = stocks;
    lock_give(&pinner->lock);
}

bool tiers_trim(struct device *device, uint64_t before)
{
    bool any = false;
    if (before == DEADLINE_NEVER)
        set_stocking(device, false);
    LOWER_TIER_FOREACH (tier) {
        struct side *side = &sides[device->ordinal][tier];
        trim(side, before);
        any |= side->spares.bytes > 0;
    }
    return any;
}

static uint64_t excess_of(struct side *side)
{
    enum tier tier = side->shown.place->tier;
    uint64_t recalled = kind_of(tier)->excess ? kind_of(tier)->excess(&side->shown) : 0;
    return MAX(recalled, quota_excess(tier));
}

/* Spares go first, and none is handed out again while anything must leave. */
static uint64_t excess_without_spares(struct side *side)
{
    if (side->shown.recalling)
        trim(side, DEADLINE_NEVER);
    uint64_t excess = excess_of(side);
    if (!excess || !side->spares.bytes)
        return excess;
    trim(side, DEADLINE_NEVER);
    return excess_of(side);
}

uint64_t tier_excess(struct device *device, enum tier tier)
{
    struct side *side = &sides[device->ordinal][tier];
    uint64_t excess = side->status == OPEN ? excess_without_spares(side) : 0;
    return MIN(excess, device->held[tier]);
}

bool tier_recalls(struct device *device, enum tier tier, memory_handle handle)
{
    struct tier_side *side = &sides[device->ordinal][tier].shown;
    return side->recalling && kind_of(tier)->is_recalled(side, handle);
}

uint64_t tier_room(struct device *device, enum tier tier)
{
    if (tier == TIER_HBM)
        return hbm_tier.room(device);
    struct side *side = side_of(device, tier);
    if (!side || excess_without_spares(side))
        return 0;
    uint64_t allowed = quota_room(tier), there = allowed ? kind_of(tier)->room(&side->shown) : 0;
    return MIN(allowed, there) + side->spares.bytes;
}

static uint64_t sum_of_rooms(struct device *device)
{
    uint64_t bytes = 0;
    LOWER_TIER_FOREACH (tier)
        bytes += tier_room(device, tier);
    return bytes;
}

uint64_t tiers_room(struct device *device)
{
    ledger_doubt_members();
    set_stocking(device, false);
    return sum_of_rooms(device);
}

bool tiers_have_room(struct device *device, uint64_t bytes)
{
    return bytes <= sum_of_rooms(device) || bytes <= tiers_room(device);
}

static CUresult create(struct side *side, uint64_t bytes, memory_handle *handle)
{
    enum tier tier = side->shown.place->tier;
    if (!quota_charge(tier, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = kind_of(tier)->acquire(&side->shown, bytes, handle);
    if (result)
        quota_refund(tier, bytes);
    side->refused = result == CUDA_ERROR_NOT_SUPPORTED;
    return result;
}

/* The handle that a stock has under way may be the one that is wanted. */
static CUresult create_in_turn(struct side *side, uint64_t bytes, memory_handle *handle)
{
    if (side->shown.place->tier != TIER_HOST)
        return create(side, bytes, handle);
    struct pinner *pinner = pinner_take(side->shown.device);
    bool has_come = spares_take(&side->spares, bytes, handle);
    CUresult result = has_come ? CUDA_SUCCESS : create(side, bytes, handle);
    if (result)
        pinner->stocks = false;
    lock_give(&pinner->lock);
    return result;
}

static CUresult acquire_lower(struct side *side, uint64_t bytes, memory_handle *handle)
{
    if (!side || excess_without_spares(side))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (side->shown.pages_only)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (spares_take(&side->spares, bytes, handle))
        return CUDA_SUCCESS;
    CUresult result = create_in_turn(side, bytes, handle);
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !side->spares.bytes)
        return result;
    trim(side, DEADLINE_NEVER);
    return create_in_turn(side, bytes, handle);
}

size_t tier_spares(struct device *device, enum tier tier, uint64_t bytes)
{
    return spares_count(&sides[device->ordinal][tier].spares, bytes);
}

void tier_begin_stock(struct device *device)
{
    set_stocking(device, true);
}

bool tier_stock(struct device *device, uint64_t bytes)
{
    struct pinner *pinner = &pinners[device->ordinal];
    struct side *side = &sides[device->ordinal][TIER_HOST];
    /* A mutex would go straight back to the thread that has just let it go. */
    for (uint64_t since = wall_now(); pinner->waiting;)
        deadline_pause(since, DEADLINE_NEVER);
    lock_take(&pinner->lock);
    memory_handle handle;
    uint64_t spare = side->spares.bytes;
    bool is_made = pinner->stocks && spare + bytes <= (budget_room() + spare) / STOCK_PART &&
                   !create(side, bytes, &handle);
    if (is_made && !spares_keep(&side->spares, bytes, handle))
        give_back(side, bytes, handle);
    lock_give(&pinner->lock);
    return is_made;
}

CUresult tier_acquire(struct device *device, enum tier tier, uint64_t bytes, memory_handle *handle)
{
    CUresult result = tier == TIER_HBM ? hbm_tier.acquire(device, bytes, handle)
                                       : acquire_lower(side_of(device, tier), bytes, handle);
    if (!result)
        device->held[tier] += bytes;
    return result;
}

void tier_release(struct device *device, enum tier tier, uint64_t bytes, memory_handle handle)
{
    struct side *side = &sides[device->ordinal][tier];
    if (!handle) /* of a chunk that never came back from a store */
        return;
    pinners[device->ordinal].stocks = false; /* what comes next may have this room */
    if (tier == TIER_HBM)
        memory_release(handle);
    else if (!spares_keep(&side->spares, bytes, handle))
        give_back(side, bytes, handle);
    device->held[tier] -= bytes;
}

CUresult tiers_acquire(struct device *device, uint64_t bytes, enum tier *chosen,
                       memory_handle *handle)
{
    CUresult worst = CUDA_ERROR_OUT_OF_MEMORY;
    enum tier ranked[MAX_TIERS];
    links_rank(device, NULL, ranked);
    for (const enum tier *tier = ranked; *tier != TIER_HBM; tier++) {
        CUresult result = tier_acquire(device, *tier, bytes, handle);
        if (!result) {
            *chosen = *tier;
            return CUDA_SUCCESS;
        }
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            worst = result;
    }
    return worst;
}

static bool gives_pages(const struct side *side)
{
    return side && (side->shown.pages_only || side->refused) &&
           kind_of(side->shown.place->tier)->map_pages;
}

/* MAX_TIERS if neither handles nor pages would do. */
static enum tier choose_pages(struct device *device, uint64_t bytes, uint64_t instead)
{
    LOWER_TIER_FOREACH (tier) {
        struct side *side = side_of(device, tier);
        uint64_t room = tier_room(device, tier);
        /* One refusal may have been a passing fault, so handles are always tried again first. */
        bool has_handles = side && !side->shown.pages_only;
        if (has_handles && room >= instead)
            return TIER_HBM;
        if (gives_pages(side) && room >= bytes)
            return tier;
        instead -= has_handles ? room : 0;
    }
    return MAX_TIERS;
}

enum tier tiers_choose_pages(struct device *device, uint64_t bytes, uint64_t instead)
{
    enum tier tier = choose_pages(device, bytes, instead);
    if (tier == MAX_TIERS) {
        ledger_doubt_members();
        tier = choose_pages(device, bytes, instead);
    }
    return tier == MAX_TIERS ? TIER_HBM : tier;
}

void *tier_map_pages(struct device *device, enum tier tier, uint64_t bytes)
{
    if (!quota_charge(tier, bytes))
        return NULL;
    void *pages = kind_of(tier)->map_pages(tier_side(device, tier), bytes);
    if (!pages)
        quota_refund(tier, bytes);
    return pages;
}

void tier_unmap_pages(struct tier_side *side, void *pages, uint64_t bytes)
{
    kind_of(side->place->tier)->unmap_pages(side, pages, bytes);
    quota_refund(side->place->tier, bytes);
}

bool tier_holds_managed(struct device *device, enum tier tier)
{
    return kind_of(tier)->reserve && side_of(device, tier);
}

bool tier_reserve(struct device *device, enum tier tier, uint64_t bytes)
{
    struct side *side = side_of(device, tier);
    trim(side, DEADLINE_NEVER);
    if (!quota_charge(tier, bytes))
        return false;
    bool reserved = kind_of(tier)->reserve(&side->shown, bytes);
    if (!reserved)
        quota_refund(tier, bytes);
    return reserved;
}

void tier_unreserve(struct device *device, enum tier tier, uint64_t bytes)
{
    if (tier <= TIER_HOST || !bytes)
        return;
    kind_of(tier)->unreserve(&sides[device->ordinal][tier].shown, bytes);
    quota_refund(tier, bytes);
}

bool tier_forbid_reuse(struct device *device, enum tier tier, memory_handle handle)
{
    return tier == TIER_HBM || spares_forbid(&sides[device->ordinal][tier].spares, handle);
}

bool tiers_tend(struct device *device)
{
    uint64_t stale = device->keeps_spares ? 0 : less_or_zero(wall_now(), SPARE_LIFE);
    bool again = tiers_trim(device, stale) | quota_tend();
    peer_keep_card(device);
    LOWER_TIER_FOREACH (tier) {
        struct side *side = &sides[device->ordinal][tier];
        if (side->status == OPEN && side->spares.bytes)
            excess_without_spares(side);
        if (side->status == OPEN && kind_of(tier)->tend)
            again |= kind_of(tier)->tend(&side->shown);
        again |= tier != TIER_HOST && device->held[tier];
    }
    return again;
}
