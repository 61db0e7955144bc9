#include "transfer.h"

#include <stdio.h>

#define GUARD ((size_t)64) /* bytes on each side that must not change */
#define PATTERN 0x5a6b7c8dU
#define HOLD_SECONDS 0.002

/* Drivers put small copies in the command stream, up to 64 KiB. Two words can straddle a pivot. */
const size_t transfer_sizes[TRANSFER_SIZES] = {16, 4 * KIB, 60 * KIB, 2 * MIB};

static const struct {
    const char *name;
    bool pitched;
    uint64_t word; /* what a memset leaves */
} apis[APIS] = {
    [KERNEL_ADD] = {"kernel", false, 0},
    [SET_8] = {"MemsetD8", false, 0x8d8d8d8d8d8d8d8d},
    [SET_16] = {"MemsetD16", false, 0x7c8d7c8d7c8d7c8d},
    [SET_32] = {"MemsetD32", false, 0x5a6b7c8d5a6b7c8d},
    [SET_2D_8] = {"MemsetD2D8", true, 0x8d8d8d8d8d8d8d8d},
    [SET_2D_16] = {"MemsetD2D16", true, 0x7c8d7c8d7c8d7c8d},
    [SET_2D_32] = {"MemsetD2D32", true, 0x5a6b7c8d5a6b7c8d},
    [TYPED] = {"MemcpyXtoY", false, 0},
    [INFERRED] = {"Memcpy", false, 0},
    [TYPED_2D] = {"Memcpy2D", true, 0},
    [UNIFIED_2D] = {"Memcpy2D(unified)", true, 0},
    [UNALIGNED_2D] = {"Memcpy2DUnaligned", true, 0},
    [TYPED_3D] = {"Memcpy3D", true, 0},
    [UNIFIED_3D] = {"Memcpy3D(unified)", true, 0},
    [BATCH] = {"MemcpyBatch", false, 0},
    [BATCH_3D] = {"Memcpy3DBatch", true, 0},
    [PEER] = {"MemcpyPeer", false, 0},
    [PEER_3D] = {"Memcpy3DPeer", true, 0},
};

struct end {
    CUdeviceptr start;
    bool on_cpu;
};

struct shape {
    struct end subject, far, source, target;
    size_t bytes, width, pitch;
    size_t rows, side; /* in three dimensions, `side` layers of `side` rows */
};

bool form_exists(struct form form)
{
    if (form.api < TYPED)
        return form.far == FAR_DEVICE && !form.outward && (form.async || form.api != KERNEL_ADD);
    if (form.api >= PEER)
        return form.far <= FAR_TWIN;
    if (form.api >= BATCH)
        return form.async;
    return form.api != UNALIGNED_2D || !form.async;
}

const char *form_name(struct form form)
{
    static const char *const ends[FAR_ENDS] = {" device", " twin", " pinned", " pageable"};
    static char name[64];
    bool copies = form.api >= TYPED;
    const char *direction = form.outward ? " to" : " from";
    snprintf(name, sizeof name, "%s%s%s%s", apis[form.api].name,
             form.async && form.api != KERNEL_ADD ? "Async" : "", copies ? direction : "",
             copies ? ends[form.far] : "");
    return name;
}

CUdeviceptr transfer_pivot(const struct region *region)
{
    return region->base + region->chunks * CHUNK / 2;
}

CUdeviceptr transfer_far_pivot(enum far_end far)
{
    static CUdeviceptr bases[FAR_ENDS];
    if (!bases[FAR_DEVICE]) {
        void *pinned;
        CU(cuMemHostAlloc(&pinned, CHUNK, 0));
        bases[FAR_DEVICE] = probe_allocate(CHUNK);
        bases[FAR_PINNED] = (CUdeviceptr)pinned;
        bases[FAR_PAGEABLE] = (CUdeviceptr)probe_pageable(CHUNK);
    }
    return bases[far] + CHUNK / 2;
}

static struct shape shape_of(const struct transfer *transfer)
{
    size_t bytes = transfer->bytes;
    size_t lead = (bytes / 8 * 3 + 7) / 8 * 8; /* puts the pivot inside the second of four rows */
    size_t side = apis[transfer->form.api].pitched && bytes >= KIB ? 2 : 1;
    struct shape shape = {
        .subject = {transfer->subject - lead, false},
        .far = {transfer->far - lead, transfer->form.far >= FAR_PINNED},
        .bytes = bytes,
        .rows = side * side,
        .side = side,
        .pitch = bytes / (side * side),
    };
    shape.width = side == 1 ? bytes : shape.pitch - GUARD;
    shape.source = transfer->form.outward ? shape.subject : shape.far;
    shape.target = transfer->form.outward ? shape.far : shape.subject;
    return shape;
}

/* Calls a function, or its Async twin on the stream. */
#define EITHER(function, ...)                                                                      \
    (form.async ? function##Async(__VA_ARGS__, stream) : function(__VA_ARGS__))

static CUresult submit_set(struct form form, const struct shape *s, CUstream stream)
{
    CUdeviceptr p = s->target.start;
    size_t words = s->bytes / 8;
    uint64_t addend = PATTERN;
    switch (form.api) {
    case SET_8:
        return EITHER(cuMemsetD8, p, (uint8_t)PATTERN, s->bytes);
    case SET_16:
        return EITHER(cuMemsetD16, p, (uint16_t)PATTERN, s->bytes / 2);
    case SET_32:
        return EITHER(cuMemsetD32, p, PATTERN, s->bytes / 4);
    case SET_2D_8:
        return EITHER(cuMemsetD2D8, p, s->pitch, (uint8_t)PATTERN, s->width, s->rows);
    case SET_2D_16:
        return EITHER(cuMemsetD2D16, p, s->pitch, (uint16_t)PATTERN, s->width / 2, s->rows);
    case SET_2D_32:
        return EITHER(cuMemsetD2D32, p, s->pitch, PATTERN, s->width / 4, s->rows);
    default:
        return gpu_launch(gpu.add, words, (void *[]){&p, &words, &addend}, stream);
    }
}

static CUresult submit_typed(struct form form, const struct shape *s, CUstream stream)
{
    if (s->source.on_cpu)
        return EITHER(cuMemcpyHtoD, s->target.start, (void *)s->source.start, s->bytes);
    if (s->target.on_cpu)
        return EITHER(cuMemcpyDtoH, (void *)s->target.start, s->source.start, s->bytes);
    return EITHER(cuMemcpyDtoD, s->target.start, s->source.start, s->bytes);
}

static CUmemorytype type_of(struct form form, struct end end)
{
    if (form.api == UNIFIED_2D || form.api == UNIFIED_3D)
        return CU_MEMORYTYPE_UNIFIED;
    return end.on_cpu ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

/* The fields that the 2D, 3D and peer descriptors share. */
#define PITCHED_FIELDS                                                                             \
    .srcMemoryType = type_of(form, s->source), .srcDevice = s->source.start,                       \
    .srcHost = (void *)s->source.start, .srcPitch = s->pitch,                                      \
    .dstMemoryType = type_of(form, s->target), .dstDevice = s->target.start,                       \
    .dstHost = (void *)s->target.start, .dstPitch = s->pitch, .WidthInBytes = s->width
#define LAYER_FIELDS .srcHeight = s->side, .dstHeight = s->side, .Height = s->side, .Depth = s->side

static CUresult submit_pitched(struct form form, const struct shape *s, CUstream stream)
{
    CUDA_MEMCPY2D flat = {PITCHED_FIELDS, .Height = s->rows};
    CUDA_MEMCPY3D deep = {PITCHED_FIELDS, LAYER_FIELDS};
    CUDA_MEMCPY3D_PEER peer = {PITCHED_FIELDS, LAYER_FIELDS, .srcContext = gpu.context,
                               .dstContext = gpu.context};
    switch (form.api) {
    case UNALIGNED_2D:
        return cuMemcpy2DUnaligned(&flat);
    case TYPED_3D:
    case UNIFIED_3D:
        return EITHER(cuMemcpy3D, &deep);
    case PEER_3D:
        return EITHER(cuMemcpy3DPeer, &peer);
    default:
        return EITHER(cuMemcpy2D, &flat);
    }
}

/* Two halves, of which the first straddles the pivot. */
static CUresult submit_batch(const struct shape *s, CUstream stream)
{
    size_t half = s->bytes / 2;
    CUdeviceptr targets[] = {s->target.start, s->target.start + half};
    CUdeviceptr sources[] = {s->source.start, s->source.start + half};
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    return cuMemcpyBatchAsync(targets, sources, (size_t[]){half, half}, 2, &attributes,
                              (size_t[]){0}, 1, stream);
}

static CUmemcpy3DOperand operand_of(const struct shape *s, struct end end)
{
    return (CUmemcpy3DOperand){
        .type = CU_MEMCPY_OPERAND_TYPE_POINTER,
        .op.ptr = {.ptr = end.start, .rowLength = s->pitch, .layerHeight = s->side},
    };
}

static CUresult submit_batch_3d(const struct shape *s, CUstream stream)
{
    CUDA_MEMCPY3D_BATCH_OP operation = {
        .src = operand_of(s, s->source),
        .dst = operand_of(s, s->target),
        .extent = {s->width, s->side, s->side},
        .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
    };
    return cuMemcpy3DBatchAsync(1, &operation, 0, stream);
}

static CUresult submit(struct form form, const struct shape *s, CUstream stream)
{
    switch (form.api) {
    case TYPED:
        return submit_typed(form, s, stream);
    case INFERRED:
        return EITHER(cuMemcpy, s->target.start, s->source.start, s->bytes);
    case PEER:
        return EITHER(cuMemcpyPeer, s->target.start, gpu.context, s->source.start, gpu.context,
                      s->bytes);
    case BATCH:
        return submit_batch(s, stream);
    case BATCH_3D:
        return submit_batch_3d(s, stream);
    default:
        return form.api < TYPED ? submit_set(form, s, stream) : submit_pitched(form, s, stream);
    }
}

CUresult transfer_capture(const struct transfer *transfer, CUgraph *graph)
{
    struct shape shape = shape_of(transfer);
    CU(cuStreamBeginCapture(probe_stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUresult submitted = submit(transfer->form, &shape, probe_stream);
    CUresult ended = cuStreamEndCapture(probe_stream, graph);
    if (submitted != CUDA_SUCCESS && ended == CUDA_SUCCESS)
        CU(cuGraphDestroy(*graph));
    return submitted != CUDA_SUCCESS ? submitted : ended;
}

/* A window is a transfer's bytes and their guards. Only kernels touch one that is on the GPU. */
static size_t window_words(const struct shape *s)
{
    return (s->bytes + 2 * GUARD) / 8;
}

static uint64_t fill_window(const struct shape *s, struct end end, CUstream stream)
{
    static uint64_t last_seed;
    uint64_t seed = last_seed = last_seed * 6364136223846793005U + 1442695040888963407U;
    uint64_t *words = (uint64_t *)(end.start - GUARD);
    size_t count = window_words(s);
    if (!end.on_cpu)
        gpu_fill(end.start - GUARD, count, seed, stream);
    for (size_t i = 0; end.on_cpu && i < count; i++)
        words[i] = seed + i;
    return seed;
}

static uint64_t sum_window(const struct shape *s, struct end end, CUstream stream)
{
    size_t count = window_words(s);
    if (!end.on_cpu)
        return gpu_read_sum(end.start - GUARD, count, probe_word, stream);
    CU(cuStreamSynchronize(stream));
    const uint64_t *words = (const uint64_t *)(end.start - GUARD);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += words[i];
    return total;
}

static uint64_t expected_sum(enum api api, const struct shape *s, uint64_t source, uint64_t target)
{
    uint64_t total = gpu_sum_of_fill(window_words(s), target);
    size_t words = s->width / 8;
    if (api == KERNEL_ADD)
        return total + words * PATTERN;
    for (size_t row = 0; row < s->rows; row++) {
        size_t first = (GUARD + row * s->pitch) / 8;
        total -= gpu_sum_of_fill(words, target + first);
        total += api < TYPED ? words * apis[api].word : gpu_sum_of_fill(words, source + first);
    }
    return total;
}

struct trial {
    CUresult result;
    bool right, blocked;
};

/* When held, the subject is filled late, so a transfer that jumps the queue gives wrong bytes. */
static struct trial run_trial(const struct transfer *transfer, CUgraphExec replay, bool held)
{
    struct form form = transfer->form;
    struct shape shape = shape_of(transfer);
    CUstream stream = form.async ? probe_stream : NULL;
    struct hold hold = {0};
    uint64_t far_seed = fill_window(&shape, shape.far, stream);
    if (held)
        hold_start(&hold, HOLD_SECONDS, stream);
    uint64_t seed = fill_window(&shape, shape.subject, stream);
    if (!held)
        CU(cuStreamSynchronize(stream));

    struct trial trial;
    trial.result = replay ? cuGraphLaunch(replay, stream) : submit(form, &shape, stream);
    trial.blocked = hold.ended;
    hold.released = true;
    trial.right = sum_window(&shape, shape.target, stream) ==
                  (form.outward ? expected_sum(form.api, &shape, seed, far_seed)
                                : expected_sum(form.api, &shape, far_seed, seed));
    return trial;
}

void transfer_try(const struct transfer *transfer, CUgraphExec replay, struct finding *finding)
{
    struct trial idle = run_trial(transfer, replay, false);
    bool sound = idle.result == CUDA_SUCCESS && idle.right;
    struct trial last = sound ? run_trial(transfer, replay, true) : idle;
    if (last.result != CUDA_SUCCESS)
        finding_add(finding, "error-%d", last.result);
    else if (!last.right)
        finding_add(finding, sound ? "misordered" : "wrong");
    else
        finding_add(finding, last.blocked ? "blocks" : "ok");
}

bool transfer_was_right(const struct finding *finding)
{
    static const char *const faults[] = {"wrong", "misordered", "error", "crashed", "stopped"};
    for (size_t i = 0; i < TEST_COUNT(faults); i++)
        if (finding_has(finding, faults[i]))
            return false;
    return true;
}
