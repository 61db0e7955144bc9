/* The managed engine: a range is managed memory, and a chunk is one of UVM's blocks.
 *
 * The card has AccessedBy on all of it, so a chunk is read wherever it is and only probes fault.
 * One on the host prefers the host. One in HBM prefers nowhere: were it to prefer the card, then
 * after an eviction it would fault back and evict the next, and so on round the card for ever. */
#include "engine/managed.h"

#include "base/options.h"
#include "base/tables.h"
#include "engine/courier.h"
#include "engine/runs.h"
#include "tiers/budget.h"
#include "tiers/hbm.h"

#include <stdlib.h>

/* The least that the driver maps with one entry of a large page table. */
#define PAGE_BYTES ((uint64_t)64 << 10)

/* In a swap, what comes in waits for no more than this to leave, so the two directions overlap. */
#define SLICE_BYTES (256 * MIB)

/* How often each device's outward lane has been made to wait for the inward one. */
static uint64_t fences[MAX_DEVICES];

static bool gives_hints(void)
{
    return options_get()->policy != POLICY_NONE;
}

static CUresult open_to(struct range *range, device_set readers)
{
    CUresult result = CUDA_SUCCESS;
    for (; readers && !result; readers &= readers - 1)
        result = run_advise((struct run){range, 0, range->chunk_count},
                            CU_MEM_ADVISE_SET_ACCESSED_BY, __builtin_ctzll(readers));
    return result;
}

/* Another GPU's free figure is true only once its share has arrived. */
static CUresult send_spilled(struct range *range, size_t resident)
{
    CUresult result = CUDA_SUCCESS;
    bool any = false;
    for (size_t first = resident, end; first < range->chunk_count && !result; first = end) {
        enum tier tier = range->chunks[first].tier;
        for (end = first; end < range->chunk_count && range->chunks[end].tier == tier;)
            end++;
        struct run run = {range, first, end - first};
        result = tier == TIER_HOST ? run_prefetch(run, tier) : run_send(run, tier);
        any |= tier != TIER_HOST;
    }
    if (any)
        lane_await(range->device->context, LANE_OUT);
    return result;
}

/* The wait makes the driver's free figure true. The host's share gets its pages meanwhile, or its
 * first touch would wait for them block by block. */
static CUresult place(struct range *range, size_t resident)
{
    struct device *device = range->device;
    struct run spilled = {range, resident, range->chunk_count - resident};
    CUresult result = run_advise(spilled, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_DEVICE_CPU);
    if (!result)
        result = open_to(range, device->readers);
    if (!result)
        result = run_prefetch((struct run){range, 0, resident}, TIER_HBM);
    if (!result)
        result = send_spilled(range, resident);
    if (!result && resident)
        lane_await(device->context, LANE_IN);
    if (!result && spilled.count)
        lane_put_first(device->context, LANE_OUT);
    return result;
}

/* UVM frees a block's host pages only with the block, so a chunk is charged from the first time
 * that it may need them. */
static void note_backed(struct range *range, size_t chunk)
{
    range->backed += range->chunks[chunk].backed ? 0 : chunk_size(range, chunk);
    range->chunks[chunk].backed = true;
}

static bool try_to_back(struct range *range, size_t chunk)
{
    if (!range->chunks[chunk].backed && !budget_charge(chunk_size(range, chunk), PAGES_COUNTED))
        return false;
    note_backed(range, chunk);
    return true;
}

bool managed_back(struct range *range, size_t chunk)
{
    bool backed = try_to_back(range, chunk);
    if (!backed)
        engine_cannot_swap(range->device);
    return backed;
}

/* Plain paging sends every block to the host sooner or later. */
static bool back_all(struct device *device, uint64_t new_bytes)
{
    struct range *range;
    DL_FOREACH (device->ranges, range)
        new_bytes += range_is_managed(range) ? range->bytes - range->backed : 0;
    if (!budget_charge(new_bytes, PAGES_COUNTED))
        return false;
    DL_FOREACH (device->ranges, range) {
        for (size_t i = 0;
             range_is_managed(range) && i < range->chunk_count && range->backed < range->bytes; i++)
            note_backed(range, i);
    }
    return true;
}

static CUresult allocate(struct range *range, size_t resident)
{
    CUresult result = context_stock(range->device->context, 1);
    if (!result)
        result = memory_allocate_managed(range->bytes, &range->base);
    if (result || !gives_hints())
        return result;
    result = place(range, resident);
    if (result)
        engine_add_remnant(range->device, range->device->context, range->base);
    return result;
}

/* Gives each chunk its tier, with room reserved in any but HBM and the host. */
static void choose_tiers(struct range *range, size_t resident)
{
    bool has_choice = tier_count > 2 && resident < range->chunk_count;
    struct vacancies vacancies =
        has_choice ? engine_vacancies(range->device) : (struct vacancies){0};
    for (size_t i = 0; i < range->chunk_count; i++) {
        enum tier tier = i < resident ? TIER_HBM : TIER_HOST;
        enum tier best =
            tier && has_choice ? engine_take_vacancy(&vacancies, range, i, ALL_TIERS) : tier;
        if (best > TIER_HOST && tier_reserve(range->device, best, chunk_size(range, i)))
            tier = best;
        range->chunks[i].tier = tier;
        range->placed[tier] += chunk_size(range, i);
    }
}

static void unreserve_all(const struct range *range)
{
    LOWER_TIER_FOREACH (tier)
        tier_unreserve(range->device, tier, range->placed[tier]);
}

static void record_placement(struct range *range, bool all_backed)
{
    for (size_t i = 0; i < range->chunk_count; i++) {
        if (all_backed || range->chunks[i].tier == TIER_HOST)
            note_backed(range, i);
    }
    for (enum tier tier = 0; tier < tier_count; tier++)
        range->device->held[tier] += range->placed[tier];
    range->owner = range->device->context;
}

static CUresult charge_and_allocate(struct range *range, size_t resident)
{
    struct device *device = range->device;
    uint64_t charge = range->placed[TIER_HOST];
    bool paged = !gives_hints() && (charge || device_spilled(device));
    charge = paged ? range->bytes : charge;
    if (paged ? !back_all(device, charge) : charge && !budget_charge(charge, PAGES_COUNTED))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = allocate(range, resident);
    if (result)
        budget_refund(charge, PAGES_COUNTED);
    else
        record_placement(range, paged);
    return result;
}

/* The driver would promise any amount, and the job would die at its first touch. */
static CUresult managed_create(struct device *device, uint64_t bytes, enum spill spill,
                               struct range **created)
{
    if (!gives_hints())
        hbm_hold_excess(device);
    uint64_t room = spill == SPILL_WHOLE ? 0 : hbm_tier.room(device);
    size_t resident = MIN(bytes, room) / device_chunk_bytes(device);
    uint64_t beyond = bytes - resident * device_chunk_bytes(device);
    /* So that no record is made for a size that nothing could hold. */
    if (beyond && (!spill || beyond > tiers_room(device)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct range *range = range_new(device, &managed_engine, bytes);
    if (!range)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* Its room may be that of chunks which have yet to leave. */
    if (resident)
        courier_finish(device, COURIER_PATIENCE);
    choose_tiers(range, resident);
    CUresult result = charge_and_allocate(range, resident);
    if (result)
        unreserve_all(range);
    return range_finish(range, result, created);
}

static void managed_destroy(struct range *range)
{
    struct device *device = range->device;
    courier_finish(device, COURIER_PATIENCE);
    engine_add_remnant(device, range->owner, range->base);
    for (size_t i = 0; i < range->chunk_count; i++)
        device->vacated -= range->chunks[i].vacated ? chunk_size(range, i) : 0;
    for (enum tier tier = 0; tier < tier_count; tier++)
        device->held[tier] -= range->placed[tier];
    unreserve_all(range);
    budget_refund(range->backed, PAGES_COUNTED);
    range_delete(range);
}

void managed_commit(struct move *move)
{
    struct range *range = move->range;
    struct device *device = range->device;
    struct chunk *chunk = &range->chunks[move->chunk];
    uint64_t bytes = chunk_size(range, move->chunk);
    range->placed[chunk->tier] -= bytes;
    device->held[chunk->tier] -= bytes;
    device->vacated -= chunk->vacated ? bytes : 0;
    tier_unreserve(device, chunk->tier, bytes);
    bool had_hbm = chunk->tier == TIER_HBM || chunk->vacated;
    __atomic_store_n(&chunk->tier, move->to, __ATOMIC_RELAXED);
    chunk->exposed = false;
    chunk->fence = fences[device->ordinal] + 1;
    chunk->vacated = had_hbm && move->to != TIER_HBM && !move->forced;
    range->placed[chunk->tier] += bytes;
    device->held[chunk->tier] += bytes;
    device->vacated += chunk->vacated ? bytes : 0;
    move->done = true;
}

static bool extend(struct run *run, const struct move *move)
{
    if (!run->count)
        *run = (struct run){move->range, move->chunk, 0};
    if (move->range != run->range ||
        (move->chunk != run->first + run->count && move->chunk + 1 != run->first))
        return false;
    run->first = MIN(run->first, move->chunk);
    run->count++;
    return true;
}

static bool can_make(const struct move *move, enum tier to, uint64_t room)
{
    if (move->to != to || chunk_size(move->range, move->chunk) > room)
        return false;
    return to == TIER_HBM || managed_back(move->range, move->chunk) || move->forced;
}

/* Those of a batch's moves that go one way. */
struct errand {
    struct move *next, *end;
    enum tier to;
    uint64_t sent; /* bytes */
};

/* Stops at the first move that would take it past `room`. */
static void send_some(struct errand *errand, uint64_t room)
{
    while (errand->next < errand->end) {
        struct run run = {0};
        struct move *first = errand->next, *at = first;
        for (; at < errand->end && can_make(at, errand->to, room) && extend(&run, at); at++)
            room = less_or_zero(room, chunk_size(at->range, at->chunk));
        if (!run.count && at->to == errand->to && chunk_size(at->range, at->chunk) > room)
            return;
        errand->next = run.count ? at : at + 1;
        if (!run.count || run_send(run, errand->to))
            continue;
        for (; first < at; first++)
            managed_commit(first);
        errand->sent += run_extent(run).bytes;
    }
}

static uint64_t send_reserved(struct device *device, struct move *moves, size_t count, enum tier to)
{
    uint64_t sent = 0;
    for (struct move *move = moves; move < moves + count; move++) {
        uint64_t bytes = chunk_size(move->range, move->chunk);
        if (move->to != to || !tier_reserve(device, to, bytes))
            continue;
        if (run_send((struct run){move->range, move->chunk, 1}, to)) {
            tier_unreserve(device, to, bytes);
            continue;
        }
        managed_commit(move);
        sent += bytes;
    }
    if (sent)
        lane_await(device->context, LANE_OUT);
    return sent;
}

static bool are_hasty(const struct move *moves, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!moves[i].hasty)
            return false;
    }
    return true;
}

/* A chunk must have arrived before it leaves. The others need not wait for the inward lane, which
 * may be held up by a job that fills the link. */
static void await_arrivals(struct device *device, const struct move *moves, size_t count)
{
    uint64_t *passed = &fences[device->ordinal];
    for (const struct move *move = moves; move < moves + count; move++) {
        const struct chunk *chunk = &move->range->chunks[move->chunk];
        if (move->to != TIER_HBM && chunk->fence > *passed) {
            lane_put_first(device->context, LANE_IN);
            ++*passed;
            return;
        }
    }
}

/* The job shares the link with the moves, so their times would say nothing about its rate. */
static struct move_costs managed_move(struct device *device, struct move *moves, size_t count)
{
    struct context *context = device->context;
    if (context_stock(context, 1))
        return (struct move_costs){0};
    courier_finish(device, COURIER_PATIENCE);
    await_arrivals(device, moves, count);
    struct errand out = {moves, moves + count, TIER_HOST, 0},
                  in = {moves, moves + count, TIER_HBM, 0};
    for (enum tier tier = TIER_HOST + 1; tier < tier_count; tier++)
        out.sent += send_reserved(device, moves, count, tier);
    do {
        send_some(&out, SLICE_BYTES);
        /* Or the driver would make the room by evicting whatever came earliest. */
        if (out.sent)
            lane_put_first(context, LANE_OUT);
        send_some(&in, hbm_tier.room(device));
    } while (out.next < out.end);
    /* An even swap leaves the driver's free figure true, so it need not be waited for. */
    if (in.sent != out.sent || !are_hasty(moves, count))
        lane_await(context, LANE_IN);
    return (struct move_costs){0};
}

static bool always(void)
{
    return true;
}

static CUresult managed_share(struct range *range, CUdevice reader)
{
    return gives_hints() && !range_is_dead(range) ? open_to(range, DEVICE_BIT(reader))
                                                  : CUDA_SUCCESS;
}

static void note_vacated(struct range *range, size_t chunk)
{
    range->device->vacated += range->chunks[chunk].vacated ? 0 : chunk_size(range, chunk);
    range->chunks[chunk].vacated = true;
}

/* Only a migration unmaps less than a block: advice on a page would split the block for good. So a
 * page of a chunk in HBM goes to the host, and a touch brings it back. One of a chunk on the host
 * goes to the card and returns. The driver backs the whole block for either.
 *
 * Each uses the lane that the chunk's next move will, which keeps the two in order. */
bool managed_probe(struct range *range, size_t chunk, uint32_t page)
{
    struct run run = {range, chunk, 1};
    struct device *device = range->device;
    bool resident = range->chunks[chunk].tier == TIER_HBM;
    struct extent extent = {run_extent(run).address + page * PAGE_BYTES % chunk_size(range, chunk),
                            PAGE_BYTES};
    CUstream lane = lane_from(device, resident);
    courier_finish(device, COURIER_PATIENCE);
    if (resident && !try_to_back(range, chunk))
        return false;
    if (!range->chunks[chunk].exposed &&
        run_advise(run, CU_MEM_ADVISE_UNSET_ACCESSED_BY, device->ordinal))
        return false;
    range->chunks[chunk].exposed = true;
    if (!resident) {
        note_vacated(range, chunk);
        range->chunks[chunk].fence = fences[device->ordinal] + 1;
        if (memory_prefetch(extent, device->ordinal, lane))
            return false;
    }
    return !memory_prefetch(
        extent, managed_place(device, resident ? TIER_HOST : range->chunks[chunk].tier), lane);
}

bool managed_withdraw_probe(struct range *range, size_t chunk)
{
    struct run run = {range, chunk, 1};
    if (run_advise(run, CU_MEM_ADVISE_SET_ACCESSED_BY, range->device->ordinal))
        return false;
    range->chunks[chunk].exposed = false;
    return true;
}

bool managed_is_settled(const struct device *device, bool resident)
{
    return courier_is_idle(device) && !context_stock(device->context, 0) &&
           !stream_query(lane_from(device, resident));
}

const struct engine managed_engine = {
    .create = managed_create,
    .destroy = managed_destroy,
    .may_move = always,
    .move = managed_move,
    .share = managed_share,
};
