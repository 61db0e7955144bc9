/* Loading a model from pageable memory, and pinning host memory. */
#include "job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define PIECE_BYTES (16 * MIB)

static void map_new(CUdeviceptr address, size_t bytes, CUmemLocation location)
{
    if (!bytes)
        return;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    CUmemGenericAllocationHandle handle;
    CU(cuMemCreate(&handle, bytes, &properties, 0));
    CU(cuMemMap(address, bytes, 0, handle, 0));
    CU(cuMemRelease(handle));
}

CUdeviceptr job_split_alloc(size_t bytes, size_t host_bytes)
{
    int node;
    CU(cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, gpu.device));
    CUmemAccessDesc card = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu.device},
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr range;
    CU(cuMemAddressReserve(&range, bytes, 0, 0, 0));
    map_new(range, bytes - host_bytes, card.location);
    map_new(range + bytes - host_bytes, host_bytes,
            (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, MAX(node, 0)});
    CU(cuMemSetAccess(range, bytes, &card, 1));
    return range;
}

void load_pin(const uint64_t *arguments)
{
    struct gpu_timer timer = gpu_timer_start(job_stream);
    job_split_alloc(arguments[0], arguments[0]);
    printf("\"seconds\": %g", gpu_timer_stop(timer));
}

void load_model(const uint64_t *arguments)
{
    size_t count = arguments[0];
    size_t bytes = arguments[1];
    CUdeviceptr *tensors = calloc(count, sizeof *tensors);
    uint64_t *file = malloc(PIECE_BYTES);
    CHECK(tensors && file);
    memset(file, 0x5a, PIECE_BYTES);
    CUdeviceptr total;
    CU(cuMemAlloc(&total, sizeof(uint64_t)));
    /* Or the simulator would take this thread for a sampler, and charge it for waking late. */
    gpu_fill(total, 1, 0, job_stream);
    struct gpu_timer timer = gpu_timer_start(job_stream);
    for (size_t i = 0; i < count; i++) {
        CU(cuMemAlloc(&tensors[i], bytes));
        for (size_t at = 0; at < bytes; at += PIECE_BYTES)
            CU(cuMemcpyHtoDAsync(tensors[i] + at, file, MIN(bytes - at, PIECE_BYTES), job_stream));
        CU(cuStreamSynchronize(job_stream));
    }
    printf("\"seconds\": %g", gpu_timer_stop(timer));
    size_t words = bytes / sizeof *file;
    for (size_t i = 0; i < count; i++)
        CHECK_MSG(gpu_read_sum(tensors[i], words, total, job_stream) == words * file[0],
                  "wrong answer: tensor %zu was not loaded", i);
    free(file);
    free(tensors);
}
