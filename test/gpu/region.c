#include "region.h"

#include <string.h>

static CUmemAllocationProp pinned_at(CUmemLocationType type, int id)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {type, id}};
}

static bool can_create(CUmemAllocationProp properties)
{
    CUmemGenericAllocationHandle handle;
    return cuMemCreate(&handle, CHUNK, &properties, 0) == CUDA_SUCCESS &&
           cuMemRelease(handle) == CUDA_SUCCESS;
}

static CUmemAllocationProp choose_host(void)
{
    int node;
    CU(cuDeviceGetAttribute(&node, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, gpu.device));
    CUmemAllocationProp nearest = pinned_at(CU_MEM_LOCATION_TYPE_HOST_NUMA, node < 0 ? 0 : node);
    if (can_create(nearest))
        return nearest;
    if (can_create(pinned_at(CU_MEM_LOCATION_TYPE_HOST, 0))) {
        test_answer("host chunks", "HOST, since HOST_NUMA is refused");
        return pinned_at(CU_MEM_LOCATION_TYPE_HOST, 0);
    }
    /* The case fails, but goes on to the questions that need no host chunk. */
    EXPECT_MSG(false, "host handles are refused: every h in the answers is a device chunk");
    return pinned_at(CU_MEM_LOCATION_TYPE_DEVICE, gpu.device);
}

static CUmemAllocationProp shareable(CUmemAllocationProp plain)
{
    CUmemAllocationProp wanted = plain;
    wanted.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    wanted.allocFlags.gpuDirectRDMACapable = plain.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    return can_create(wanted) ? wanted : plain;
}

CUmemAllocationProp chunk_properties(char kind)
{
    static CUmemAllocationProp host;
    CUmemAllocationProp device = pinned_at(CU_MEM_LOCATION_TYPE_DEVICE, gpu.device);
    if (kind == 'd' || kind == 'D')
        return kind == 'D' ? shareable(device) : device;
    if (kind == 'H')
        return pinned_at(CU_MEM_LOCATION_TYPE_HOST, 0);
    if (host.type == CU_MEM_ALLOCATION_TYPE_INVALID)
        host = choose_host();
    return kind == 'S' ? shareable(host) : host;
}

CUresult chunk_grant(CUdeviceptr address, size_t bytes)
{
    CUmemAccessDesc grant = {chunk_properties('d').location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(address, bytes, &grant, 1);
}

CUmemGenericAllocationHandle chunk_create(size_t bytes, char kind)
{
    CUmemAllocationProp properties = chunk_properties(kind);
    CUmemGenericAllocationHandle handle;
    CU(cuMemCreate(&handle, bytes, &properties, 0));
    return handle;
}

void chunk_map(CUdeviceptr address, size_t bytes, CUmemGenericAllocationHandle handle)
{
    CU(cuMemMap(address, bytes, 0, handle, 0));
    CU(chunk_grant(address, bytes));
}

void chunk_back(CUdeviceptr address, size_t bytes, char kind)
{
    CUmemGenericAllocationHandle handle = chunk_create(bytes, kind);
    chunk_map(address, bytes, handle);
    CU(cuMemRelease(handle));
}

CUdeviceptr region_reserve(size_t bytes)
{
    CUdeviceptr base;
    CU(cuMemAddressReserve(&base, bytes, 0, 0, 0));
    return base;
}

CUdeviceptr region_register(void *host, size_t bytes)
{
    CUdeviceptr p;
    CU(cuMemHostRegister(host, bytes, CU_MEMHOSTREGISTER_DEVICEMAP | CU_MEMHOSTREGISTER_PORTABLE));
    CU(cuMemHostGetDevicePointer(&p, host, 0));
    return p;
}

struct region region_create(const char *layout)
{
    if (strcmp(layout, "native") == 0)
        return (struct region){.base = probe_allocate(CHUNK), .chunks = 1};
    if (strcmp(layout, "registered") == 0)
        return (struct region){.base = region_register(probe_pageable(CHUNK), CHUNK), .chunks = 1};
    struct region region = {.chunks = strlen(layout)};
    CHECK(region.chunks <= REGION_MAX_CHUNKS);
    region.base = region_reserve(region.chunks * CHUNK);
    for (size_t i = 0; i < region.chunks; i++) {
        region.handles[i] = chunk_create(CHUNK, layout[i]);
        chunk_map(region.base + i * CHUNK, CHUNK, region.handles[i]);
    }
    return region;
}

void region_unmap_and_free(const struct region *region)
{
    for (size_t i = 0; i < region->chunks; i++) {
        CU(cuMemUnmap(region->base + i * CHUNK, CHUNK));
        CU(cuMemRelease(region->handles[i]));
    }
    CU(cuMemAddressFree(region->base, region->chunks * CHUNK));
}
