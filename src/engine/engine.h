/* Ranges of addresses, and the engine that backs them with memory from the tiers. Callers have
 * entered the device. */
#ifndef VRAMPOOL_ENGINE_ENGINE_H
#define VRAMPOOL_ENGINE_ENGINE_H

#include "tiers/device.h"

struct chunk {
    memory_handle handle;
    enum tier tier;
};

/* Once a range is created, only the sampler's thread changes where its chunks are. */
struct range {
    struct device *device;
    CUdeviceptr base;
    uint64_t bytes; /* a multiple of the granularity */
    uint64_t placed[TIER_COUNT];
    bool wanted;       /* in HBM, whatever its heat, so that it can be fixed there */
    bool fixed;        /* never moves */
    void *pages;       /* if it is registered memory, whose chunks have no handles */
    struct heat *heat; /* the sampler's, one for each chunk; freed with the range */
    struct range *prev, *next;
    size_t chunk_count;
    struct chunk chunks[];
};

enum spill {
    SPILL_NOTHING,
    SPILL_EXCESS,
    SPILL_WHOLE
};

struct move {
    struct range *range;
    size_t chunk;
    enum tier to;
    bool done;
};

/* What a batch of moves showed, in CUDA-event time. Zero where it showed nothing. */
struct move_costs {
    double link_rate;
    double seconds;
};

struct engine {
    /* On failure nothing is left behind. */
    CUresult (*create)(struct device *device, uint64_t bytes, enum spill spill,
                       struct range **range);

    /* No work can reach the range any more. */
    void (*destroy)(struct range *range);

    /* Makes those of the moves that it can. Moves out of HBM make the room for moves in. */
    struct move_costs (*move)(struct device *device, struct move *moves, size_t count);

    /* Lets another device reach all of this one's ranges, present and future. */
    CUresult (*share)(struct device *device, CUdevice reader);
};

extern const struct engine *const engine;

static inline uint64_t chunk_offset(const struct range *range, size_t chunk)
{
    return chunk * range->device->chunk_bytes;
}

static inline uint64_t chunk_size(const struct range *range, size_t chunk)
{
    return MIN(range->device->chunk_bytes, range->bytes - chunk_offset(range, chunk));
}

#endif
