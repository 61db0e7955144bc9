#include "transfer.h"

#include "capture.h"
#include "report.h"

static bool reaches_a_device(const struct mapping *mapping)
{
    for (int device = 0; device < settings.gpus; device++)
        if (mapping->access[device])
            return true;
    return mapping->kind != REGION_RESERVED;
}

/* Checks that `bytes` from the side's address are mapped, and finds out what they are. */
static CUresult survey(struct side *side, size_t bytes)
{
    const struct region *region = region_at(side->address);
    CUdeviceptr end = side->address + bytes;
    REQUIRE(region && end > side->address && (!region->mapping || end <= range_end(region->range)));
    for (CUdeviceptr at = side->address; at < end;) {
        const struct mapping *mapping = mapping_at(at);
        REQUIRE(mapping && reaches_a_device(mapping));
        side->on_host |= mapping->memory->location == HOST || mapping->kind == REGION_MANAGED;
        if (at == side->address)
            side->cpu_visible = mapping_reaches_cpu(mapping);
        else
            side->enters_cpu_chunk |= mapping_reaches_cpu(mapping);
        at = range_end(mapping->range);
    }
    return CUDA_SUCCESS;
}

/* One side of a CUDA_MEMCPY3D. */
struct operand {
    CUmemorytype type;
    const void *host;
    CUdeviceptr device;
    size_t x, y, z, pitch, height;
};

#define OPERAND(copy, side)                                                                        \
    ((struct operand){(copy)->side##MemoryType, (copy)->side##Host, (copy)->side##Device,          \
                      (copy)->side##XInBytes, (copy)->side##Y, (copy)->side##Z,                    \
                      (copy)->side##Pitch, (copy)->side##Height})

static CUresult plan_side(const CUDA_MEMCPY3D *copy, struct operand given, struct side *side)
{
    REQUIRE(given.type == CU_MEMORYTYPE_HOST || given.type == CU_MEMORYTYPE_DEVICE ||
            given.type == CU_MEMORYTYPE_UNIFIED);
    REQUIRE((copy->Height == 1 && copy->Depth == 1) || given.pitch >= copy->WidthInBytes);
    REQUIRE(copy->Depth == 1 || given.height >= copy->Height);
    CUdeviceptr base = given.type == CU_MEMORYTYPE_HOST ? (uintptr_t)given.host : given.device;
    side->pitch = given.pitch;
    side->slice = given.pitch * given.height;
    side->address = base + given.z * side->slice + given.y * side->pitch + given.x;
    side->pageable = !region_at(side->address) && !mapping_at(side->address);
    if (side->pageable) {
        REQUIRE(base && given.type != CU_MEMORYTYPE_DEVICE);
        side->on_host = side->cpu_visible = true;
        return CUDA_SUCCESS;
    }
    size_t extent =
        (copy->Depth - 1) * side->slice + (copy->Height - 1) * side->pitch + copy->WidthInBytes;
    return survey(side, extent);
}

static size_t copy_bytes(const CUDA_MEMCPY3D *copy)
{
    return copy->WidthInBytes * copy->Height * copy->Depth;
}

CUresult transfer_crash(const char *cause)
{
    return report_violation(CUDA_ERROR_INVALID_VALUE, "%s would crash NVIDIA's driver: %s",
                            caller.call, cause);
}

CUresult transfer_plan_copy(const CUDA_MEMCPY3D *given, struct work *work)
{
    REQUIRE(given && copy_bytes(given));
    *work = (struct work){WORK_COPY, .copy.given = *given};
    TRY(plan_side(given, OPERAND(given, src), &work->copy.from));
    TRY(plan_side(given, OPERAND(given, dst), &work->copy.to));
    if (work->copy.from.enters_cpu_chunk)
        return transfer_crash("its source runs on into a chunk that the CPU has access to");
    return CUDA_SUCCESS;
}

CUresult transfer_plan_memset(const CUDA_MEMSET_NODE_PARAMS *given, struct work *work)
{
    REQUIRE(given && given->width && given->height);
    unsigned element = given->elementSize;
    REQUIRE((element == 1 || element == 2 || element == 4) && given->dst % element == 0);
    REQUIRE(given->width <= SIZE_MAX / element);
    size_t width = given->width * element;
    REQUIRE(given->height == 1 || (given->pitch >= width && given->pitch % element == 0));
    struct side side = {.address = given->dst};
    TRY(survey(&side, (given->height - 1) * given->pitch + width));
    REQUIRE(!side.enters_cpu_chunk);
    *work = (struct work){WORK_MEMSET, .memset = *given, .on_host = side.on_host};
    return CUDA_SUCCESS;
}

/* The rules of the runtime manual's "API synchronization behavior". A host chunk that the CPU
 * cannot reach counts as device memory in an Async call, and as pinned memory in a plain one. So
 * does managed memory. */
bool transfer_blocks(const struct work *work, enum form form)
{
    if (work->kind != WORK_COPY)
        return form == SYNC && work->on_host;
    const struct copy_work *copy = &work->copy;
    if (form == BATCHED)
        return copy->from.pageable && !copy->to.cpu_visible;
    if (copy->to.pageable || (copy->from.cpu_visible && copy->to.cpu_visible))
        return true;
    return form == SYNC && !copy->from.pageable && (copy->from.on_host || copy->to.on_host);
}

/* The call returns once the source may be reused, which is before the bytes have arrived. */
static void stage(struct copy_work *copy, enum form form, CUstream stream)
{
    const CUDA_MEMCPY3D *given = &copy->given;
    size_t bytes = copy_bytes(given);
    if (form == SYNC || bytes > STAGING_BYTES) {
        queue_append(stream, (struct work){.kind = WORK_MARKER});
        queue_wait(stream->last);
    }
    copy->staged = zalloc(sizeof *copy->staged);
    copy->staged->size = bytes;
    struct span row = {copy->staged, 0, given->WidthInBytes};
    for (size_t z = 0; z < given->Depth; z++)
        for (size_t y = 0; y < given->Height; y++, row.offset += row.bytes)
            store_write(
                row, as_pointer(copy->from.address + z * copy->from.slice + y * copy->from.pitch));
}

static CUresult submit(CUstream stream, struct work work, bool blocks)
{
    CUcontext context = stream->object.context;
    TRY(stream_submit(stream, work));
    if (blocks && !stream->capture)
        queue_wait(stream->last);
    return context->fault;
}

static CUresult resolve(CUstream *stream, enum form form)
{
    TRY(stream_resolve(stream));
    return form == SYNC ? capture_forbid_on(*stream) : capture_check_legacy(*stream);
}

CUresult transfer_copy(const CUDA_MEMCPY3D *given, enum form form, CUstream stream)
{
    TRY(resolve(&stream, form));
    if (given && !copy_bytes(given))
        return CUDA_SUCCESS;
    struct work work;
    TRY(transfer_plan_copy(given, &work));
    bool blocks = transfer_blocks(&work, form);
    if (blocks || form == BATCHED || !work.copy.from.pageable || stream->capture)
        return submit(stream, work, blocks);
    stage(&work.copy, form, stream);
    TRY(submit(stream, work, false));
    caller_catch_up(caller.now + (double)copy_bytes(given) / PAGEABLE_IN_RATE);
    return CUDA_SUCCESS;
}

CUresult transfer_memset(const CUDA_MEMSET_NODE_PARAMS *given, enum form form, CUstream stream)
{
    TRY(resolve(&stream, form));
    if (!given->width || !given->height)
        return CUDA_SUCCESS;
    struct work work;
    TRY(transfer_plan_memset(given, &work));
    return submit(stream, work, transfer_blocks(&work, form));
}
