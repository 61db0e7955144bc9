#include "sampler/park_moves.h"

#include "base/size.h"
#include "base/tables.h"
#include "engine/capture.h"
#include "engine/courier.h"
#include "engine/gate.h"
#include "heap/report.h"
#include "sampler/handover.h"
#include "sampler/model.h"
#include "sampler/park_orders.h"
#include "sampler/rehearse.h"
#include "telemetry/counters.h"
#include "tiers/hbm.h"

#include <stdlib.h>

/* The other process starts one batch behind, and each batch costs a closing of the gate, or a
 * wait for the other. The chunks are the mapped engine's, so that all members reckon alike. */
#define BATCHES_IN_A_CARD 64
#define LEAST_CHUNKS 4

struct pick {
    struct move move;
    double rank;
    size_t position;
    uint64_t bytes;
};

struct movable park_movable(const struct device *device)
{
    struct movable movable = {0};
    for (const struct range *range = device->ranges; range; range = range->next) {
        if (!range_may_park(range))
            continue;
        uint64_t spilled = range->bytes - range->placed[TIER_HBM];
        movable.resident += range->placed[TIER_HBM];
        movable.spilled += spilled;
        for (size_t i = 0; spilled && device->parked && i < range->chunk_count; i++) {
            if (range->chunks[i].parked && range->chunks[i].tier != TIER_HBM)
                movable.parked += chunk_size(range, i);
        }
    }
    return movable;
}

struct movable park_movable_in_all(void)
{
    struct movable all = {0};
    DEVICE_FOREACH (device) {
        device_enter(device, NULL);
        struct movable movable = park_movable(device);
        device_leave(device);
        all.resident += movable.resident;
        all.parked += movable.parked;
    }
    return all;
}

uint64_t park_batch_bytes(const struct device *device)
{
    return MAX(device->capacity / BATCHES_IN_A_CARD, LEAST_CHUNKS * device->chunk_bytes);
}

static int by_rank(const void *left, const void *right)
{
    const struct pick *a = left, *b = right;
    return a->rank != b->rank ? ORDER(a->rank, b->rank) : ORDER(a->position, b->position);
}

static int by_position(const void *left, const void *right)
{
    const struct pick *a = left, *b = right;
    return ORDER(a->position, b->position);
}

static bool is_due(const struct chunk *chunk, enum tier to)
{
    return to == TIER_HBM ? chunk->parked && chunk->tier != TIER_HBM : chunk->tier == TIER_HBM;
}

static struct pick *list_picks(struct device *device, enum tier to, size_t *count)
{
    struct range *range;
    size_t most = 1;
    DL_FOREACH (device->ranges, range)
        most += range->chunk_count;
    struct pick *picks = reallocarray(NULL, most, sizeof *picks);
    uint32_t epoch = model_of(device)->pace.epoch;
    *count = 0;
    DL_FOREACH (device->ranges, range) {
        bool listed = picks && range_may_park(range);
        for (size_t i = 0; listed && i < range->chunk_count; i++) {
            if (!is_due(&range->chunks[i], to))
                continue;
            double heat = range->heat ? heat_now(&range->heat[i], epoch) : 0;
            picks[*count] = (struct pick){{range, i, to, .done = false},
                                          to == TIER_HBM ? -heat : heat,
                                          *count,
                                          chunk_size(range, i)};
            ++*count;
        }
    }
    if (picks)
        qsort(picks, *count, sizeof *picks, by_rank);
    return picks;
}

/* An oversized chunk has become many. */
static void mark(const struct pick *pick)
{
    struct range *range = pick->move.range;
    for (size_t i = 0; i < howmany(pick->bytes, range->chunk_bytes); i++)
        range->chunks[pick->move.chunk + i].parked = pick->move.to != TIER_HBM;
}

static uint64_t carry_out(struct device *device, struct pick *picks, size_t count,
                          const char *reason)
{
    struct move *moves = count ? calloc(count, sizeof *moves) : NULL;
    if (!moves)
        return 0;
    qsort(picks, count, sizeof *picks, by_position);
    for (size_t i = 0; i < count; i++)
        moves[i] = picks[i].move;
    rehearse_device(device, true);
    engine_move(device, moves, count);
    uint64_t bytes = 0;
    struct log_evidence evidence = {0};
    for (size_t i = 0; i < count; i++) {
        if (moves[i].done) {
            mark(&picks[i]);
            bytes += picks[i].bytes;
            evidence.chunks++;
        }
        if (evidence.chunks && (i + 1 == count || moves[i + 1].range != moves[i].range)) {
            counter_add(COUNTER_moves, evidence.chunks);
            report_moved(moves[i].range, reason, &evidence);
            evidence.chunks = 0;
        }
    }
    free(moves);
    return bytes;
}

static uint64_t move_batch(struct device *device, enum tier to, uint64_t wanted, uint64_t room,
                           const char *reason)
{
    size_t count = 0, taken = 0;
    struct pick *picks = device->context ? list_picks(device, to, &count) : NULL;
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && bytes < MIN(wanted, park_batch_bytes(device)); i++) {
        if (bytes + picks[i].bytes <= room) {
            bytes += picks[i].bytes;
            picks[taken++] = picks[i];
        }
    }
    bytes = carry_out(device, picks, taken, reason);
    free(picks);
    counter_add(to == TIER_HBM ? COUNTER_moved_in_bytes : COUNTER_moved_out_bytes, bytes);
    return bytes;
}

uint64_t park_send_out(struct device *device, uint64_t bytes, const char *reason)
{
    uint64_t moved = move_batch(device, TIER_HOST, bytes, tiers_room(device), reason);
    if (moved && device->managed) /* whose moves are only queued */
        context_finish_lanes(device->context);
    return moved;
}

uint64_t park_bring_back(struct device *device)
{
    if (!hbm_tier.room(device))
        return 0;
    handover_announce(device, TRAFFIC_FILLING);
    uint64_t moved = move_batch(device, TIER_HBM, UINT64_MAX, hbm_tier.room(device), "woken");
    handover_announce(device, TRAFFIC_NONE);
    return moved;
}

uint64_t park_vacated(struct device *device)
{
    uint64_t believed, shown;
    if (!device->vacated || hbm_free_bytes(device, &believed) || driver_free_bytes(&shown))
        return 0;
    return less_or_zero(believed, shown);
}

/* The driver gives up an emptied block only when it has nothing else that is free. What fills the
 * card is managed memory, which it evicts for anyone who allocates meanwhile. */
static void fill_and_free(struct device *device)
{
    struct extent filler = {0};
    courier_finish(device, COURIER_PATIENCE);
    hbm_free_bytes(device, &filler.bytes);
    filler.bytes -= filler.bytes % device->card.granularity;
    if (!filler.bytes || memory_allocate_managed(filler.bytes, &filler.address))
        return;
    memory_prefetch(filler, device->ordinal, device->context->lanes[LANE_IN]);
    context_finish_lanes(device->context);
    if (memory_free(filler.address))
        engine_add_remnant(device, device->context, filler.address);
}

/* The free waits for all the job's work, which may be waiting for this thread. So there must be
 * none. A job whose gate never closes has none while it is parked. */
bool park_release_vacated(struct device *device)
{
    if (!device->context || context_stock(device->context, 0))
        return false;
    bool is_gated = gate_may_close() && gate_close();
    if (!is_gated &&
        (watch_phase() != PHASE_PARKED || park_gpu_is_working(DEVICE_BIT(device->ordinal))))
        return false;
    handover_announce(device, TRAFFIC_RELEASING);
    fill_and_free(device);
    handover_announce(device, TRAFFIC_NONE);
    if (is_gated)
        gate_open();
    for (struct range *range = device->ranges; range; range = range->next) {
        for (size_t i = 0; i < range->chunk_count; i++)
            range->chunks[i].vacated = false;
    }
    device->vacated = 0;
    return true;
}

bool park_gpu_is_working(device_set devices)
{
    struct drain drain = {0};
    CUresult result = capture_begin_drain(&drain, 0);
    if (!result)
        result = drain_wait(&drain, devices, wall_now() + 20 * MILLISECOND);
    drain_end(&drain);
    return result;
}

void park_end_rests(struct device *device)
{
    for (struct range *range = device->ranges; range; range = range->next) {
        if (range->is_handle)
            range->rests_until = 0;
    }
}

void park_forget(struct device *device)
{
    for (struct range *range = device->ranges; range; range = range->next) {
        for (size_t i = 0; i < range->chunk_count; i++)
            range->chunks[i].parked = false;
    }
}

static void name(const struct device *device, uint64_t bytes, const char *why)
{
    if (bytes)
        orders_remark("%s stays on GPU %d: %s", size_format(bytes).text, device->ordinal, why);
}

bool park_lacks_handles(struct device *device)
{
    enum tier tier;
    memory_handle handle;
    CUresult result = tiers_acquire(device, device->card.granularity, &tier, &handle);
    if (!result)
        tier_release(device, tier, device->card.granularity, handle);
    return result == CUDA_ERROR_NOT_SUPPORTED;
}

void park_name_leftovers(const struct device *device, bool below_too)
{
    uint64_t pooled = 0, shared = 0, orphaned = 0, below = 0;
    for (const struct range *range = device->ranges; range; range = range->next) {
        pooled += range->loan ? 0 : range->placed[TIER_HBM];
        if (range->loan || (device->context && range_may_park(range)))
            continue;
        *(device->context ? &shared : &orphaned) += range->placed[TIER_HBM];
        below += range->bytes - range->placed[TIER_HBM];
    }
    if (below && below_too)
        orders_remark("%s stays in the tiers below GPU %d, where it is fixed",
                      size_format(below).text, device->ordinal);
    name(device, orphaned, "the job has no context there to copy it with");
    name(device, shared, "it is exported to another process, or registered with another device");
    name(device, less_or_zero(device->held[TIER_HBM], pooled),
         "small allocations are the driver's own");
}
