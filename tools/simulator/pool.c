/* Stream-ordered allocation, from one pool for each device. The pool keeps nothing in reserve:
 * memory goes back to the card when its free runs. */
#include "alloc.h"
#include "capture.h"

struct CUmemPoolHandle_st {
    cuuint64_t release_threshold;
};

static struct CUmemPoolHandle_st pools[MAX_GPUS];

CUmemoryPool pool_default(int device)
{
    return &pools[device];
}

static CUresult find_device(CUmemoryPool pool, int *device)
{
    for (*device = 0; *device < settings.gpus; ++*device)
        if (pool == &pools[*device])
            return CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_VALUE;
}

static CUresult allocate(CUdeviceptr *address, size_t bytes, int device, CUstream stream)
{
    REQUIRE(address);
    TRY(capture_check_legacy(stream));
    if (!bytes) {
        *address = 0;
        return CUDA_SUCCESS;
    }
    struct region *region = alloc_on_device(device, NULL, bytes);
    if (!region) {
        queue_flush();
        region = alloc_on_device(device, NULL, bytes);
    }
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    region->in_graph = stream->capture != NULL;
    CUresult result = CUDA_SUCCESS;
    if (region->in_graph)
        result = capture_add(stream, (struct work){WORK_ALLOC, .allocated = region->range});
    if (result == CUDA_SUCCESS)
        *address = region->range.start;
    else
        alloc_release(region);
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream)
{
    API_ENTER(NEED_INIT);
    TRY(stream_resolve(&hStream));
    return allocate(dptr, bytesize, hStream->object.context->device, hStream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *dptr, size_t bytesize, CUmemoryPool pool,
                                 CUstream hStream)
{
    API_ENTER(NEED_INIT);
    TRY(stream_resolve(&hStream));
    int device;
    TRY(find_device(pool, &device));
    return allocate(dptr, bytesize, device, hStream);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    API_ENTER(NEED_INIT);
    TRY(stream_resolve(&hStream));
    if (!dptr)
        return CUDA_SUCCESS;
    struct region *region = alloc_find(dptr);
    REQUIRE(region && (region->in_graph || !hStream->capture));
    TRY(capture_check_legacy(hStream));
    region->holders++;
    return stream_submit(hStream, (struct work){WORK_FREE, .region = region});
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool_out, CUdevice dev)
{
    API_ENTER(NEED_INIT);
    REQUIRE(pool_out);
    TRY(device_check(dev));
    *pool_out = &pools[dev];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice dev)
{
    return cuDeviceGetDefaultMemPool(pool, dev);
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep)
{
    (void)minBytesToKeep;
    API_ENTER(NEED_INIT);
    int device;
    return find_device(pool, &device);
}

static CUresult check_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, const void *value)
{
    int device;
    TRY(find_device(pool, &device));
    REQUIRE(value);
    return attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
}

/* These only permit reuse, and a pool that keeps nothing has nothing to reuse. */
static bool is_reuse_policy(CUmemPool_attribute attribute)
{
    return attribute == CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES ||
           attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC ||
           attribute == CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    API_ENTER(NEED_INIT);
    int device;
    if (value && is_reuse_policy(attr))
        return find_device(pool, &device);
    TRY(check_attribute(pool, attr, value));
    pool->release_threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    API_ENTER(NEED_INIT);
    TRY(check_attribute(pool, attr, value));
    *(cuuint64_t *)value = pool->release_threshold;
    return CUDA_SUCCESS;
}
