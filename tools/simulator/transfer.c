#include "transfer.h"

#include "capture.h"
#include "profile.h"

/* A pageable source up to this size travels with the command, so the call need not wait. */
#define INLINE_BYTES (64 << 10)

static CUresult check_range(struct range range, struct survey *survey)
{
    const struct region *region = region_at(range.start);
    *survey = space_survey(range);
    REQUIRE(region && survey->mapped && survey->accessible);
    REQUIRE(!region->mapping || range_end(range) <= range_end(region->range));
    REQUIRE(settings.mixed_copy || !(survey->on_device && survey->on_host));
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
        return CUDA_SUCCESS;
    }
    size_t extent =
        (copy->Depth - 1) * side->slice + (copy->Height - 1) * side->pitch + copy->WidthInBytes;
    struct survey survey;
    TRY(check_range((struct range){side->address, extent}, &survey));
    REQUIRE(settings.directed_copy || given.type != CU_MEMORYTYPE_DEVICE || !survey.host_chunk);
    return CUDA_SUCCESS;
}

static size_t copy_bytes(const CUDA_MEMCPY3D *copy)
{
    return copy->WidthInBytes * copy->Height * copy->Depth;
}

CUresult transfer_plan_copy(const CUDA_MEMCPY3D *given, struct work *work)
{
    REQUIRE(given && copy_bytes(given));
    *work = (struct work){WORK_COPY, .copy.given = *given};
    TRY(plan_side(given, OPERAND(given, src), &work->copy.from));
    return plan_side(given, OPERAND(given, dst), &work->copy.to);
}

CUresult transfer_plan_memset(const CUDA_MEMSET_NODE_PARAMS *given, struct work *work)
{
    REQUIRE(given && given->width && given->height);
    unsigned element = given->elementSize;
    REQUIRE((element == 1 || element == 2 || element == 4) && given->dst % element == 0);
    REQUIRE(given->width <= SIZE_MAX / element);
    size_t width = given->width * element;
    REQUIRE(given->height == 1 || (given->pitch >= width && given->pitch % element == 0));
    struct survey survey;
    TRY(check_range((struct range){given->dst, (given->height - 1) * given->pitch + width},
                    &survey));
    *work = (struct work){WORK_MEMSET, .memset = *given};
    return CUDA_SUCCESS;
}

/* Whether the driver treats an address as the host's when it decides whether to block. */
static bool counts_as_host(CUdeviceptr address)
{
    const struct mapping *mapping = mapping_at(address);
    return !mapping || (mapping->memory->location == HOST &&
                        (mapping->kind != REGION_RESERVED || !settings.host_copy_async));
}

/* The rules are those of the runtime manual's "API synchronization behavior". */
static bool copy_blocks(const struct copy_work *copy, enum form form)
{
    bool from_host = counts_as_host(copy->from.address);
    bool to_host = counts_as_host(copy->to.address);
    if (copy->to.pageable || (from_host && to_host))
        return true;
    return form == SYNC && !copy->from.pageable && (from_host || to_host);
}

/* The call returns once the source may be reused, which is before the bytes have arrived. */
static void stage(struct copy_work *copy, enum form form, CUstream stream)
{
    const CUDA_MEMCPY3D *given = &copy->given;
    size_t bytes = copy_bytes(given);
    if (form == SYNC || bytes > INLINE_BYTES) {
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
    bool blocks = copy_blocks(&work.copy, form);
    if (blocks || !work.copy.from.pageable || stream->capture)
        return submit(stream, work, blocks);
    stage(&work.copy, form, stream);
    TRY(submit(stream, work, false));
    caller_charge((double)copy_bytes(given) / PAGEABLE_IN_RATE);
    return CUDA_SUCCESS;
}

CUresult transfer_memset(const CUDA_MEMSET_NODE_PARAMS *given, enum form form, CUstream stream)
{
    TRY(resolve(&stream, form));
    if (!given->width || !given->height)
        return CUDA_SUCCESS;
    struct work work;
    TRY(transfer_plan_memset(given, &work));
    return submit(stream, work, form == SYNC && counts_as_host(given->dst));
}
