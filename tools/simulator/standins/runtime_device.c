/* The runtime's stand-in: errors, versions and devices. */
#include "runtime.h"

#include <stddef.h>
#include <string.h>

static _Thread_local cudaError_t last_error;

cudaError_t runtime_result(CUresult result)
{
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) {
        last_error = (cudaError_t)result;
    }
    return (cudaError_t)result;
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error)
{
    const char *name = NULL;
    DRIVER(cuGetErrorName, (CUresult)error, &name);
    return name ? name : "unrecognized error code";
}

const char *cudaGetErrorString(cudaError_t error)
{
    const char *text = NULL;
    DRIVER(cuGetErrorString, (CUresult)error, &text);
    return text ? text : cudaGetErrorName(error);
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = STANDIN_CUDA_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    return runtime_result(DRIVER(cuDriverGetVersion, driverVersion));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    return runtime_result(
        driver_lookup(symbol, (int)cudaVersion, flags, funcPtr, (void *)driverStatus));
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return FORWARD_QUERY(cuDeviceGetCount, count);
}

cudaError_t cudaGetDevice(int *device)
{
    return runtime_result(driver_device(device));
}

cudaError_t cudaSetDevice(int device)
{
    return runtime_result(driver_select(device));
}

cudaError_t cudaDeviceSynchronize(void)
{
    return FORWARD_AFTER(driver_enter(),
                         DRIVER_CALL("cuCtxSynchronize", cuCtxSynchronize_v2, NULL));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    return FORWARD_QUERY(cuDeviceGetAttribute, value, (CUdevice_attribute)attr, device);
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    return FORWARD_QUERY(cuDeviceGetPCIBusId, pciBusId, len, device);
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    return FORWARD_QUERY(cuDeviceCanAccessPeer, canAccessPeer, device, peerDevice);
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags)
{
    CUcontext peer = NULL;
    cudaError_t error = FORWARD_QUERY(cuDevicePrimaryCtxRetain, &peer, peerDevice);
    return error == cudaSuccess ? FORWARD(cuCtxEnablePeerAccess, peer, flags) : error;
}

#define PROPERTY(field, attribute)                                                                 \
    {                                                                                              \
        offsetof(struct cudaDeviceProp, field), sizeof(((struct cudaDeviceProp *)0)->field),       \
            CU_DEVICE_ATTRIBUTE_##attribute                                                        \
    }

/* The properties that size launches and choose code paths. The rest read as 0: absent. */
static const struct {
    size_t offset;
    size_t size;
    CUdevice_attribute attribute;
} properties[] = {
    PROPERTY(major, COMPUTE_CAPABILITY_MAJOR),
    PROPERTY(minor, COMPUTE_CAPABILITY_MINOR),
    PROPERTY(multiProcessorCount, MULTIPROCESSOR_COUNT),
    PROPERTY(warpSize, WARP_SIZE),
    PROPERTY(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK),
    PROPERTY(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR),
    PROPERTY(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR),
    PROPERTY(maxThreadsDim[0], MAX_BLOCK_DIM_X),
    PROPERTY(maxThreadsDim[1], MAX_BLOCK_DIM_Y),
    PROPERTY(maxThreadsDim[2], MAX_BLOCK_DIM_Z),
    PROPERTY(maxGridSize[0], MAX_GRID_DIM_X),
    PROPERTY(maxGridSize[1], MAX_GRID_DIM_Y),
    PROPERTY(maxGridSize[2], MAX_GRID_DIM_Z),
    PROPERTY(regsPerBlock, MAX_REGISTERS_PER_BLOCK),
    PROPERTY(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR),
    PROPERTY(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK),
    PROPERTY(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    PROPERTY(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    PROPERTY(l2CacheSize, L2_CACHE_SIZE),
    PROPERTY(pciDomainID, PCI_DOMAIN_ID),
    PROPERTY(pciBusID, PCI_BUS_ID),
    PROPERTY(pciDeviceID, PCI_DEVICE_ID),
    PROPERTY(unifiedAddressing, UNIFIED_ADDRESSING),
    PROPERTY(canMapHostMemory, CAN_MAP_HOST_MEMORY),
    PROPERTY(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED),
};

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    *prop = (struct cudaDeviceProp){0};
    cudaError_t error = FORWARD_QUERY(cuDeviceTotalMem, &prop->totalGlobalMem, device);
    if (error == cudaSuccess) {
        error = FORWARD_QUERY(cuDeviceGetName, prop->name, sizeof prop->name, device);
    }
    if (error == cudaSuccess) {
        error = FORWARD_QUERY(cuDeviceGetUuid, &prop->uuid, device);
    }
    for (size_t i = 0; i < sizeof properties / sizeof *properties && error == cudaSuccess; i++) {
        int value = 0;
        error = FORWARD_QUERY(cuDeviceGetAttribute, &value, properties[i].attribute, device);
        size_t wide = (size_t)value;
        const void *source = properties[i].size == sizeof wide ? (void *)&wide : (void *)&value;
        memcpy((char *)prop + properties[i].offset, source, properties[i].size);
    }
    return error;
}
