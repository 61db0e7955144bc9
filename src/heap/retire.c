#include "heap/retire.h"

#include "base/deadline.h"
#include "engine/capture.h"
#include "heap/heap.h"
#include "heap/report.h"
#include "heap/slab.h"

#include <stdlib.h>

/* A copy on a GPU with no access to the memory can still name it. cuMemFree does not wait for such
 * a GPU, and a program may count on that, so if one is busy the memory stays queued. */
#define PATIENCE_FOR_OTHER_GPUS MILLISECOND

static struct queue {
    struct allocation *waiting;      /* oldest first */
    _Atomic uint64_t issued, served; /* tickets */
} queues[MAX_DEVICES];

bool retire_is_pending(const struct device *device)
{
    const struct queue *queue = &queues[device->ordinal];
    return queue->served != queue->issued;
}

static void enqueue(struct allocation *allocation, const char *reason)
{
    struct queue *queue = &queues[allocation->device->ordinal];
    report_freed(allocation, reason);
    if (!allocation->slab)
        allocation->range->fixed = true;
    allocation->ticket = ++queue->issued;
    DL_APPEND(queue->waiting, allocation);
}

static void release_through(struct device *device, uint64_t ticket)
{
    struct queue *queue = &queues[device->ordinal];
    device_enter(device, NULL);
    while (queue->waiting && queue->waiting->ticket <= ticket) {
        struct allocation *allocation = queue->waiting;
        DL_DELETE(queue->waiting, allocation);
        if (allocation->slab)
            slab_return(allocation);
        else
            engine_of(device)->destroy(allocation->range);
        queue->served = allocation->ticket;
        free(allocation);
    }
    device_leave(device);
}

/* Waits for `awaited` however long they take, and then for all GPUs with this patience. */
static CUresult collect(struct device *device, device_set awaited, uint64_t patience)
{
    uint64_t ticket = queues[device->ordinal].issued;
    CUstreamCaptureMode mode = driver_relax();
    struct drain drain;
    CUresult result = capture_begin_drain(&drain);
    if (!result)
        result = drain_wait(&drain, awaited, DEADLINE_NEVER);
    if (!result)
        result = drain_wait(&drain, ~awaited, wall_now() + patience);
    drain_end(&drain);
    driver_restore(mode);
    if (!result)
        release_through(device, ticket);
    return result == CUDA_ERROR_NOT_READY ? CUDA_SUCCESS : result;
}

void retire_collect(struct device *device, uint64_t patience)
{
    if (retire_is_pending(device))
        collect(device, 0, patience);
}

struct allocation *retire_begin(CUdeviceptr address)
{
    struct allocation *allocation = heap_enter(address);
    if (!allocation)
        return NULL;
    bool is_start = allocation->address == address;
    if (is_start)
        index_remove(allocation);
    device_leave(allocation->device);
    return is_start ? allocation : NULL;
}

static void forget_native(struct allocation *allocation, const char *reason)
{
    allocation->device->held[TIER_HBM] -= heap_native_bytes(allocation);
    report_freed(allocation, reason);
    free(allocation);
}

void retire_native(struct allocation *allocation, bool freed)
{
    struct device *device = allocation->device;
    device_enter(device, NULL);
    if (freed)
        forget_native(allocation, "freed");
    else
        index_insert(allocation);
    device_leave(device);
}

CUresult retire_pooled(struct allocation *allocation, bool wait)
{
    struct device *device = allocation->device;
    device_enter(device, NULL);
    enqueue(allocation, "freed");
    device_set readers = device->readers;
    device_leave(device);
    return wait ? collect(device, readers, PATIENCE_FOR_OTHER_GPUS) : CUDA_SUCCESS;
}

static struct allocation *next_owned(const struct context *context, CUdeviceptr from)
{
    index_hold();
    struct allocation *each = index_from(from);
    while (each && each->context != context)
        each = index_from(each->address + 1);
    index_release();
    return each;
}

void retire_context(const struct context *context)
{
    CUdeviceptr from = 0;
    for (struct allocation *allocation; (allocation = next_owned(context, from));) {
        from = allocation->address;
        index_remove(allocation);
        if (allocation->range)
            enqueue(allocation, "context-destroyed");
        else
            forget_native(allocation, "context-destroyed");
    }
}
