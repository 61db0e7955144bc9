/* Allocating and freeing. */
#include "hooks/allocation.h"

#include "base/deadline.h"
#include "base/options.h"
#include "engine/mapped.h"
#include "heap/exports.h"
#include "heap/heap.h"
#include "heap/loans.h"
#include "heap/pools.h"
#include "heap/retire.h"
#include "heap/segments.h"
#include "hooks/call.h"
#include "hooks/lull.h"
#include "hooks/refusal.h"
#include "hooks/sharing.h"
#include "sampler/looks.h"
#include "sampler/park_watch.h"
#include "sampler/pinning.h"
#include "sampler/sampler.h"
#include "tiers/budget.h"
#include "tiers/hbm.h"
#include "tiers/peer.h"

/* Budgets are shared, but each device keeps its own spare handles. */
static void trim_other_devices(const struct device *needy)
{
    DEVICE_FOREACH (device) {
        if (device == needy)
            continue;
        device_enter(device, NULL);
        tiers_trim(device, DEADLINE_NEVER);
        device_leave(device);
    }
}

static bool collect(struct device *device, uint64_t patience)
{
    exports_collect();
    loans_adopt_orphans();
    bool pending = retire_is_pending(device);
    if (pending)
        retire_collect(device, patience);
    return pending;
}

static bool reclaim(struct device *device, uint64_t patience)
{
    bool collected = collect(device, patience);
    return pools_release(device, patience) || collected;
}

bool allocation_collect(struct device *device)
{
    return collect(device, PATIENCE_WHEN_SHORT);
}

bool allocation_reclaim(struct device *device)
{
    return reclaim(device, PATIENCE_WHEN_SHORT);
}

CUresult allocation_when_short(struct device *device, uint64_t bytes,
                               CUresult (*attempt)(void *request, bool may_spill), void *request)
{
    if (allocation_reclaim(device)) {
        CUresult result = attempt(request, false);
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            return result;
    }
    while (peer_recall(device, bytes)) {
        CUresult result = attempt(request, false);
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            return result;
    }
    return refusal_is_due(device, bytes) ? CUDA_ERROR_OUT_OF_MEMORY
                                         : allocation_spill(device, bytes, attempt, request);
}

/* The driver speaks of the current context's card, and a handle or a pool may be another's. */
static bool lacks_headroom(struct device *device)
{
    device_enter(device, NULL);
    bool lacks = hbm_deficit(device);
    device_leave(device);
    return lacks;
}

CUresult allocation_spill(struct device *device, uint64_t bytes,
                          CUresult (*attempt)(void *request, bool may_spill), void *request)
{
    if (watch_request_room(device, bytes) && !attempt(request, false))
        return CUDA_SUCCESS;
    pinning_favour(device);
    /* A chunk is for rounding, and another for one that is about to be pinned ahead. */
    if (bytes + 2 * device_chunk_bytes(device) > budget_room() || tier_count > 2)
        trim_other_devices(device);
    bool has_fitted = !segment_could_spill(device, bytes) &&
                      reclaim(device, PATIENCE_BEFORE_FAILING) && !attempt(request, false);
    CUresult result = has_fitted ? CUDA_SUCCESS : attempt(request, true);
    pinning_end_favour(device);
    if (has_fitted)
        return CUDA_SUCCESS;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        refusal_expect_retry();
    /* The program's next call may load a kernel, for which the driver needs room. This is asked
     * before the sampler wakes, since its round holds the device. */
    bool must_wait = !result && options_get()->policy == POLICY_AUTO && lacks_headroom(device);
    sampler_notice_spill(device);
    if (must_wait) {
        sampler_await_round();
        device_enter(device, NULL);
        mapped_ration_loans(device);
        device_leave(device);
    }
    return result;
}

struct request {
    struct context *context;
    uint64_t bytes;
    CUdeviceptr *address;
};

static CUresult attempt_allocation(void *argument, bool may_spill)
{
    const struct request *request = argument;
    return heap_allocate(request->context, request->bytes, may_spill, request->address);
}

static CUresult allocate(struct device *device, struct context *context, uint64_t bytes,
                         CUdeviceptr *address)
{
    *address = 0;
    CUresult result = sharing_admit(device->ordinal);
    if (result)
        return result;
    result = heap_allocate(context, bytes, false, address);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        result = allocation_when_short(device, bytes, attempt_allocation,
                                       &(struct request){context, bytes, address});
    if (result)
        sampler_notice(device); /* the rollback may have left something to give back */
    else
        refusal_settle(device);
    if (!result && device->managed)
        sampler_follow_faults();
    return result;
}

/* What the driver would reject, it is left to reject. */
CUresult hook_alloc(const struct call *call)
{
    CUdeviceptr *address = ARG(call, 0, CUdeviceptr *);
    size_t bytes = ARG(call, 1, size_t);
    struct context *context = address && bytes ? context_current() : NULL;
    struct device *device = context ? device_get(context->ordinal) : NULL;
    return device ? allocate(device, context, bytes, address) : call_forward(call);
}

CUresult hook_alloc_pitch(const struct call *call)
{
    CUdeviceptr *address = ARG(call, 0, CUdeviceptr *);
    size_t *pitch = ARG(call, 1, size_t *);
    size_t width = ARG(call, 2, size_t), height = ARG(call, 3, size_t), bytes;
    unsigned element = ARG(call, 4, unsigned);
    struct context *context = address && pitch ? context_current() : NULL;
    struct device *device = context ? device_get(context->ordinal) : NULL;
    if (!device || !width || !height || (element != 4 && element != 8 && element != 16))
        return call_forward(call);
    /* The driver lets these wrap round, and allocates too little. */
    size_t row = roundup(width, MAX(device->card.pitch_alignment, 1));
    if (row < width || __builtin_mul_overflow(row, height, &bytes))
        return CUDA_ERROR_INVALID_VALUE;
    *pitch = row;
    return allocate(device, context, bytes, address);
}

static CUresult free_allocation(const struct call *call, bool wait)
{
    if (pools_contain(ARG(call, 0, CUdeviceptr)))
        return allocation_free_block(ARG(call, 0, CUdeviceptr),
                                     wait ? NULL : call_stream(call, ARG(call, 1, CUstream)));
    struct allocation *allocation = retire_begin(ARG(call, 0, CUdeviceptr));
    if (!allocation)
        return call_forward(call);
    struct device *device = allocation->device;
    CUresult result;
    looks_await(allocation, wait ? NULL : call_stream(call, ARG(call, 1, CUstream)));
    if (allocation->is_borrowed) {
        retire_native(allocation, false);
        result = CUDA_ERROR_INVALID_VALUE;
    } else if (allocation->exported && exports_withdraw(allocation)) {
        if (wait)
            lull_await_work();
        result = CUDA_SUCCESS;
    } else if (allocation->range) {
        result = retire_pooled(allocation, wait);
    } else {
        result = call_forward(call);
        retire_native(allocation, !result);
    }
    sampler_notice(device);
    return result;
}

CUresult hook_free(const struct call *call)
{
    return free_allocation(call, true);
}

/* This may be given memory from cuMemAlloc too, except in a capture. */
CUresult hook_free_async(const struct call *call)
{
    struct allocation seen;
    if (index_copy_pooled(ARG(call, 0, CUdeviceptr), &seen) && !seen.in_pool &&
        driver_is_capturing(call_stream(call, ARG(call, 1, CUstream))))
        return CUDA_ERROR_INVALID_VALUE;
    return free_allocation(call, false);
}
