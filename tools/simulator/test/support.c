#include "support.h"

CUcontext context;
CUmodule module;
CUstream stream;

void open_card(void)
{
    setenv("CUDASIM_DELAY_US", "60000000", 0);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, ""));
    stream = new_stream();
}

CUstream new_stream(void)
{
    CUstream created;
    OK(cuStreamCreate(&created, CU_STREAM_NON_BLOCKING));
    return created;
}

CUdeviceptr allocate(size_t bytes)
{
    CUdeviceptr address;
    OK(cuMemAlloc(&address, bytes));
    return address;
}

size_t free_bytes(void)
{
    size_t bytes;
    OK(cuMemGetInfo(&bytes, NULL));
    return bytes;
}

CUdeviceptr reserve(size_t bytes)
{
    CUdeviceptr address;
    OK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
    return address;
}

void back(CUdeviceptr address, size_t bytes, CUmemLocationType type)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location.type = type};
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    OK(cuMemCreate(&handle, bytes, &properties, 0));
    OK(cuMemMap(address, bytes, 0, handle, 0));
    OK(cuMemSetAccess(address, bytes, &access, 1));
    OK(cuMemRelease(handle));
}

CUdeviceptr backed(size_t bytes, CUmemLocationType type)
{
    CUdeviceptr address = reserve(bytes);
    back(address, bytes, type);
    return address;
}

static void launch_with(const char *kernel, void **arguments, CUstream on)
{
    CUfunction function;
    OK(cuModuleGetFunction(&function, module, kernel));
    OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, arguments, NULL));
}

void launch(const char *kernel, CUdeviceptr address, size_t bytes, uint64_t value, CUstream on)
{
    size_t words = bytes / 8;
    launch_with(kernel, (void *[]){&address, &words, &value}, on);
}

uint64_t sum(CUdeviceptr address, size_t bytes, unsigned passes)
{
    static CUdeviceptr out;
    if (!out)
        out = allocate(8);
    size_t words = bytes / 8;
    uint64_t total;
    OK(cuMemsetD8Async(out, 0, 8, stream));
    launch_with("sum", (void *[]){&address, &words, &passes, &out}, stream);
    OK(cuMemcpyDtoHAsync(&total, out, 8, stream));
    return total;
}

CUevent record(CUstream on)
{
    CUevent event;
    OK(cuEventCreate(&event, 0));
    OK(cuEventRecord(event, on));
    return event;
}

double seconds_since(CUevent start, CUstream on)
{
    CUevent end = record(on);
    float milliseconds;
    OK(cuEventSynchronize(end));
    OK(cuEventSynchronize(start));
    OK(cuEventElapsedTime(&milliseconds, start, end));
    return milliseconds / 1e3;
}
