/* Memory of each kind that the library can hand to a program. */
#ifndef CONFORMANCE_REGION_H
#define CONFORMANCE_REGION_H

#include "probe.h"

#define CHUNK (4 * MIB)

/*
 * A layout is "native" (cuMemAlloc), "registered" (mmap and cuMemHostRegister, through its device
 * pointer), or one letter for each chunk of a reservation:
 *   d  device
 *   h  host: HOST_NUMA on the GPU's node, or HOST where the driver refuses that
 *   H  HOST
 *   D, S  like d and h, but shareable and, for D, RDMA-capable, where the device offers that
 * Only the GPU is given access.
 */
enum {
    REGION_MAX_CHUNKS = 4
};
struct region {
    CUdeviceptr base;
    size_t chunks; /* one if native or registered */
    CUmemGenericAllocationHandle handles[REGION_MAX_CHUNKS];
};

struct region region_create(const char *layout);
void region_unmap_and_free(const struct region *region);
CUdeviceptr region_reserve(size_t bytes);
CUdeviceptr region_register(void *host, size_t bytes);

CUmemAllocationProp chunk_properties(char kind);
CUresult chunk_grant(CUdeviceptr address, size_t bytes);
CUmemGenericAllocationHandle chunk_create(size_t bytes, char kind);
void chunk_map(CUdeviceptr address, size_t bytes, CUmemGenericAllocationHandle handle);

/* Creates and maps a chunk whose only reference is the mapping. */
void chunk_back(CUdeviceptr address, size_t bytes, char kind);

#endif
