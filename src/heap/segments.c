#include "heap/segments.h"

#include "heap/heap.h"
#include "heap/report.h"
#include "tiers/hbm.h"

#include <stdlib.h>

/* The driver takes addresses back only as it gave them, so the parts of a segment share them. */
struct reservation {
    struct extent extent;
    size_t parts;
};

static CUresult back(void *state, enum spill spill)
{
    struct allocation *segment = state;
    return mapped_engine.create(segment->device, segment->bytes, spill, &segment->range);
}

static CUresult place(struct allocation *segment, bool may_spill)
{
    CUresult result = back(segment, SPILL_NOTHING);
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !may_spill)
        return result;
    result = heap_spill(segment->device, back, segment);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        report_failed(segment->device, segment->bytes);
    return result;
}

static struct allocation *enter_new(struct device *device, uint64_t bytes)
{
    struct allocation *allocation = malloc(sizeof *allocation);
    if (allocation) {
        *allocation = (struct allocation){.bytes = bytes, .device = device, .in_pool = true};
        device_enter(device, NULL);
    }
    return allocation;
}

static CUresult leave_new(struct allocation *allocation, CUresult result)
{
    struct device *device = allocation->device;
    if (result)
        free(allocation);
    else
        heap_record(allocation);
    device_leave(device);
    return result;
}

CUresult segment_create(struct device *device, uint64_t bytes, bool may_spill, CUdeviceptr *address)
{
    struct allocation *segment = enter_new(device, bytes);
    if (!segment)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = device->context ? place(segment, may_spill) : CUDA_ERROR_INVALID_CONTEXT;
    if (!result) {
        *address = segment->address = segment->range->base;
        segment->context = range_is_registered(segment->range) ? device->context : NULL;
    }
    return leave_new(segment, result);
}

static bool hbm_has_room(struct device *device, uint64_t bytes)
{
    return bytes <= hbm_tier.room(device);
}

static bool has_room(struct device *device, bool (*has)(struct device *, uint64_t), uint64_t bytes)
{
    device_enter(device, NULL);
    uint64_t rounded = roundup(bytes, device->card.granularity);
    bool fits = device_may_grow(device, rounded) && has(device, rounded);
    device_leave(device);
    return fits;
}

bool segment_would_fit(struct device *device, uint64_t bytes)
{
    return has_room(device, hbm_has_room, bytes);
}

bool segment_could_spill(struct device *device, uint64_t bytes)
{
    return has_room(device, tiers_have_room, bytes);
}

CUresult segment_count_native(struct device *device, CUdeviceptr address, uint64_t bytes)
{
    struct allocation *allocation = enter_new(device, bytes);
    if (!allocation)
        return CUDA_ERROR_OUT_OF_MEMORY;
    allocation->address = address;
    uint64_t counted = heap_native_bytes(allocation);
    bool fits = counted <= hbm_allowance(device) && device_may_grow(device, counted);
    if (fits)
        device->held[TIER_HBM] += counted;
    else
        report_failed(device, bytes);
    return leave_new(allocation, fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
}

static void discard(struct allocation *part)
{
    if (part)
        free(part->range);
    free(part);
}

/* A segment of these bytes of another. It has joined nothing yet. */
static struct allocation *part_of(const struct allocation *whole, CUdeviceptr from, CUdeviceptr to)
{
    const struct range *old = whole->range;
    struct allocation *part = from < to ? malloc(sizeof *part) : NULL;
    struct range *range = part ? range_describe(old->device, old->engine, to - from) : NULL;
    if (!range) {
        free(part);
        return NULL;
    }
    range->base = from;
    range->fixed = old->fixed;
    range->holds = old->holds;
    memcpy(range->chunks, &old->chunks[(from - old->base) / old->chunk_bytes],
           range->chunk_count * sizeof *range->chunks);
    for (size_t i = 0; i < range->chunk_count; i++)
        range->placed[range->chunks[i].tier] += chunk_size(range, i);
    *part = *whole;
    part->address = from;
    part->bytes = range->bytes;
    part->range = range;
    return part;
}

static void release_gap(struct allocation *segment, struct extent gap)
{
    struct range *range = segment->range;
    for (uint64_t done = 0; done < gap.bytes; done += range->chunk_bytes) {
        size_t chunk = (gap.address + done - range->base) / range->chunk_bytes;
        uint64_t bytes = chunk_size(range, chunk);
        memory_drop(gap.address + done, bytes, range->chunks[chunk].handle);
        tier_release(range->device, range->chunks[chunk].tier, bytes, range->chunks[chunk].handle);
    }
    range_delete(range);
    struct reservation *reservation = segment->shared;
    if (--reservation->parts)
        return;
    memory_unreserve(reservation->extent.address, reservation->extent.bytes);
    free(reservation);
}

static bool share_addresses(struct allocation *segment)
{
    struct reservation *reservation = segment->shared ? NULL : malloc(sizeof *reservation);
    if (reservation) {
        *reservation = (struct reservation){{segment->address, segment->bytes}, 1};
        index_hold_to_change();
        segment->shared = reservation;
        index_release();
    }
    return segment->shared;
}

static bool cut(struct allocation *segment, struct extent gap, struct allocation *parts[2])
{
    CUdeviceptr gap_end = gap.address + gap.bytes, end = segment->address + segment->bytes;
    if (!share_addresses(segment))
        return false;
    parts[0] = part_of(segment, segment->address, gap.address);
    parts[1] = part_of(segment, gap_end, end);
    if ((parts[0] || segment->address == gap.address) && (parts[1] || gap_end == end)) {
        segment->shared->parts += !!parts[0] + !!parts[1];
        return true;
    }
    discard(parts[0]);
    discard(parts[1]);
    return false;
}

static void replace(struct allocation *segment, struct allocation *parts[2], const char *reason)
{
    report_freed(segment, reason);
    for (int i = 0; i < 2; i++) {
        if (!parts[i])
            continue;
        range_finish(parts[i]->range, CUDA_SUCCESS, &parts[i]->range);
        parts[i]->id = heap_next_id();
        report_allocated(parts[i]);
    }
    index_split(segment, parts);
}

bool segment_release(struct extent gap)
{
    struct allocation *segment = heap_enter(gap.address), *parts[2] = {0};
    if (!segment)
        return true; /* it has ended with its context */
    struct device *device = segment->device;
    bool whole = gap.bytes == segment->bytes, released = whole || cut(segment, gap, parts);
    if (released) {
        replace(segment, parts, whole ? "freed" : "cut");
        if (segment->shared)
            release_gap(segment, gap);
        else
            segment->range->engine->destroy(segment->range);
        free(segment);
    }
    device_leave(device);
    return released;
}
