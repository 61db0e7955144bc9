#include "sampler/model.h"

#include "base/deadline.h"
#include "sampler/meter.h"
#include "telemetry/counters.h"
#include "tiers/tier.h"

#include <stdlib.h>

/* Until the first move measures them: PCIe 5. */
#define FIRST_LINK_RATE 55e9
#define FIRST_REMAP_SECONDS 1e-4

/* A managed block moves beside the job, with no drain or remap. From NVIDIA's published rates, a
 * prefetch takes about this beyond its copy. Nothing measures it. */
#define PREFETCH_SECONDS 1e-5

/* Of a chunk, in bytes. A rate of use that is estimated never quite falls to nothing. */
#define LEAST_SPENT 65536

/* The usual passes are a mean over about this many times what is spilled, so that an optimizer's
 * sweep does not hide the products that are still queued before it. */
#define REMEMBERED_SWEEPS 16

static struct model models[MAX_DEVICES];

struct model *model_of(const struct device *device)
{
    struct model *model = &models[device->ordinal];
    if (model->rates.hbm == 0)
        model->rates = (struct rates){device->card.bytes_per_second, FIRST_LINK_RATE,
                                      device->managed ? PREFETCH_SECONDS : FIRST_REMAP_SECONDS};
    return model;
}

struct heat *model_heat(struct range *range)
{
    if (!range->heat)
        range->heat = calloc(range->chunk_count, sizeof *range->heat);
    return range->heat;
}

struct piece piece_before(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes)
{
    return (struct piece){.allocation = allocation, .address = address, .end = address + bytes};
}

bool piece_next(struct piece *piece)
{
    piece->address += piece->bytes;
    if (piece->address >= piece->end)
        return false;
    while (piece->address - piece->allocation->address >= piece->allocation->bytes) {
        if (!(piece->allocation = index_adjoining(piece->allocation)))
            return false;
    }
    const struct range *range = piece->range = piece->allocation->range;
    uint64_t offset = allocation_offset(piece->allocation, piece->address);
    piece->chunk = offset / range->chunk_bytes;
    uint64_t chunk_end = chunk_offset(range, piece->chunk) + chunk_size(range, piece->chunk);
    piece->bytes = MIN(piece->end - piece->address, chunk_end - offset);
    return true;
}

static bool is_staged(const struct range *range, size_t chunk)
{
    return range->heat && range->heat[chunk].staged;
}

/* piece_next, but the piece goes on through the chunks that are placed like its first. An operand
 * may have thousands of blocks, and few such runs. */
static bool run_next(struct piece *piece)
{
    if (!piece_next(piece))
        return false;
    const struct range *range = piece->range;
    const struct allocation *allocation = piece->allocation;
    uint64_t most = MIN(piece->end, allocation->address + allocation->bytes) - piece->address;
    enum tier tier = model_tier(range, piece->chunk);
    bool staged = is_staged(range, piece->chunk);
    for (size_t next = piece->chunk + 1;
         piece->bytes < most && model_tier(range, next) == tier && is_staged(range, next) == staged;
         next++)
        piece->bytes = MIN(piece->bytes + chunk_size(range, next), piece->end - piece->address);
    return true;
}

static double rate_of(struct device *device, enum tier tier)
{
    const struct rates *rates = &model_of(device)->rates;
    if (tier == TIER_HBM)
        return rates->hbm;
    return tier == TIER_HOST ? rates->link : tier_side(device, tier)->rate;
}

double model_read_rate(const struct range *range, size_t chunk)
{
    return rate_of(range->device, model_tier(range, chunk));
}

double model_spilled_rate(struct device *device)
{
    double seconds = 0;
    LOWER_TIER_FOREACH (tier)
        seconds += device->held[tier] ? (double)device->held[tier] / rate_of(device, tier) : 0;
    return seconds > 0 ? (double)device_spilled(device) / seconds : model_of(device)->rates.link;
}

double model_read_seconds(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes,
                          bool *spilled)
{
    double seconds = 0;
    for (struct piece piece = piece_before(allocation, address, bytes); run_next(&piece);) {
        enum tier tier = model_tier(piece.range, piece.chunk);
        seconds += (double)piece.bytes / rate_of(allocation->device, tier);
        *spilled |= tier != TIER_HBM;
    }
    return seconds;
}

bool model_is_staged(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes)
{
    for (struct piece piece = piece_before(allocation, address, bytes); run_next(&piece);) {
        if (is_staged(piece.range, piece.chunk))
            return true;
    }
    return false;
}

/* Returns the most heat that any of the run's chunks now has. */
static float warm_run(const struct piece *run, double passes, enum user user, uint32_t epoch,
                      uint64_t now)
{
    const struct range *range = run->range;
    uint64_t skipped =
        allocation_offset(run->allocation, run->address) - chunk_offset(range, run->chunk);
    float hottest = 0;
    for (uint64_t chunk = run->chunk, left = run->bytes; left; chunk++, skipped = 0) {
        struct heat *heat = &range->heat[chunk];
        uint64_t size = chunk_size(range, chunk), bytes = MIN(left, size - skipped);
        double gain = bytes == size ? passes : passes * (double)bytes / (double)size;
        heat_add(heat, epoch, gain);
        heat->launched |= user == BY_KERNEL;
        heat->used_at = now;
        heat->lately += (float)gain;
        hottest = MAX(hottest, heat->passes);
        left -= bytes;
    }
    return hottest;
}

uint64_t model_credit(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes,
                      double passes, enum user user)
{
    struct model *model = model_of(allocation->device);
    uint64_t now = wall_now(), spilled = 0;
    for (struct piece run = piece_before(allocation, address, bytes);
         run_next(&run) && model_heat(run.range);) {
        enum tier tier = model_tier(run.range, run.chunk);
        float hottest = warm_run(&run, passes, user, model->pace.epoch, now);
        if (tier != TIER_HBM) {
            model->hottest_spilled = MAX(model->hottest_spilled, hottest);
            spilled += run.bytes;
        }
        double traffic = passes * (double)run.bytes;
        meter_traffic(run.range, run.chunk, traffic);
        model->unclocked_seconds += traffic / rate_of(allocation->device, tier);
    }
    return spilled;
}

void model_note_operands(const struct device *device, double bytes, double passes)
{
    struct model *model = model_of(device);
    double kept = 1 / (1 + bytes / (REMEMBERED_SWEEPS * (double)MAX(device_spilled(device), 1)));
    model->operand_bytes = kept * (model->operand_bytes + bytes);
    model->operand_traffic = kept * (model->operand_traffic + bytes * passes);
}

double model_spilled_lap(const struct device *device)
{
    const struct model *model = model_of(device);
    double passes = MAX(model->operand_traffic / MAX(model->operand_bytes, 1), 1);
    return passes * (double)device_spilled(device) / model->rates.link;
}

void model_forget(const struct allocation *allocation, CUdeviceptr address, uint64_t bytes)
{
    for (struct piece piece = piece_before(allocation, address, bytes); piece_next(&piece);) {
        if (piece.range->heat && piece.bytes == chunk_size(piece.range, piece.chunk))
            piece.range->heat[piece.chunk].passes = 0;
    }
}

void model_settle(struct spending *spending)
{
    if (spending->bytes > 0) {
        meter_traffic(spending->range, spending->chunk, spending->bytes);
        double seconds = spending->bytes / model_read_rate(spending->range, spending->chunk);
        model_of(spending->range->device)->unclocked_seconds += seconds;
        counter_add(COUNTER_picked_ns, (uint64_t)(seconds * SECOND));
    }
    spending->bytes = 0;
}

void model_spend(struct spending *spending, const struct piece *piece, float bytes, uint64_t now)
{
    struct range *range = piece->range;
    if (bytes < LEAST_SPENT || !model_heat(range))
        return;
    if (range != spending->range ||
        model_tier(range, piece->chunk) != model_tier(range, spending->chunk))
        model_settle(spending);
    *spending = (struct spending){range, piece->chunk, spending->bytes + bytes};
    struct heat *heat = &range->heat[piece->chunk];
    heat->lately += bytes / (float)chunk_size(range, piece->chunk);
    heat->used_at = now;
}

void model_advance(const struct device *device)
{
    struct model *model = model_of(device);
    uint64_t heap_bytes = MAX(device->held[TIER_HBM] + device_spilled(device), device->capacity);
    pace_advance(&model->pace, model->unclocked_seconds, (double)heap_bytes / model->rates.link);
    model->unclocked_seconds = 0;
}

bool model_learn(const struct device *device, struct move_costs costs, size_t moves, uint64_t bytes)
{
    struct model *model = model_of(device);
    struct rates *rates = &model->rates;
    double believed = rates->link;
    if (costs.link_rate > 0) {
        /* A copy that shared the link ran slower than a kernel's reads will, so keep the best. */
        rates->link = model->measured ? MAX(rates->link, costs.link_rate) : costs.link_rate;
        model->measured = true;
    }
    if (costs.seconds > 0 && moves) {
        double beyond = MAX(costs.seconds - (double)bytes / rates->link, 0) / (double)moves;
        /* One batch that was descheduled must not make every later move look too dear to try. */
        rates->remap_seconds =
            MIN((rates->remap_seconds + beyond) / 2,
                (double)device_chunk_bytes(device) / rates->link + FIRST_REMAP_SECONDS);
    }
    return MAX(believed, rates->link) > 1.25 * MIN(believed, rates->link);
}
