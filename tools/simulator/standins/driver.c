#include "driver.h"

#include "../inspect.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static pthread_once_t opened = PTHREAD_ONCE_INIT;
static __typeof__(&cuGetProcAddress) get_proc_address;
static __typeof__(&cudasim_prepare_launch) prepare_launch;

static pthread_mutex_t primary_lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext primary[STANDIN_MAX_DEVICES];

void standin_lacks(const char *what)
{
    (void)fprintf(stderr, "cudasim: %s is not simulated\n", what);
}

/* NVIDIA's runtime asks the function for itself, and uses the answer from then on. */
static void open_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(get_proc_address) first = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (first) {
        first("cuGetProcAddress", (void **)&get_proc_address, STANDIN_CUDA_VERSION, 0, NULL);
        prepare_launch = dlsym(library, "cudasim_prepare_launch");
    }
}

CUresult driver_launch(CUfunction function, const unsigned grid[3], const unsigned block[3],
                       unsigned shared, CUstream stream, void **arguments)
{
    if (prepare_launch) {
        prepare_launch();
    }
    return DRIVER(cuLaunchKernel, function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                  shared, stream, arguments, NULL);
}

CUresult driver_lookup(const char *name, int version, cuuint64_t flags, void **address,
                       CUdriverProcAddressQueryResult *status)
{
    pthread_once(&opened, open_driver);
    if (!get_proc_address) {
        return CUDA_ERROR_NO_DEVICE;
    }
    return get_proc_address(name, address, version, flags, status);
}

static CUresult not_supported(void)
{
    return CUDA_ERROR_NOT_SUPPORTED;
}

driver_entry driver_find(const char *name, _Atomic driver_entry *slot)
{
    driver_entry entry = atomic_load(slot);
    if (entry) {
        return entry;
    }
    driver_lookup(name, STANDIN_CUDA_VERSION, 0, (void **)&entry, NULL);
    if (!entry) {
        standin_lacks(name);
        entry = (driver_entry)not_supported;
    }
    atomic_store(slot, entry);
    return entry;
}

CUresult driver_select(int device)
{
    if (device < 0 || device >= STANDIN_MAX_DEVICES) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    CUresult result = DRIVER(cuInit, 0);
    pthread_mutex_lock(&primary_lock);
    if (result == CUDA_SUCCESS && !primary[device]) {
        result = DRIVER(cuDevicePrimaryCtxRetain, &primary[device], device);
    }
    CUcontext context = primary[device];
    pthread_mutex_unlock(&primary_lock);
    return result == CUDA_SUCCESS ? DRIVER(cuCtxSetCurrent, context) : result;
}

static CUcontext current_context(void)
{
    CUcontext context = NULL;
    return DRIVER(cuCtxGetCurrent, &context) == CUDA_SUCCESS ? context : NULL;
}

CUresult driver_enter(void)
{
    return current_context() ? CUDA_SUCCESS : driver_select(0);
}

CUresult driver_device(int *device)
{
    CUcontext context = current_context();
    if (context) {
        return DRIVER_CALL("cuCtxGetDevice", cuCtxGetDevice_v2, device, context);
    }
    *device = 0;
    return DRIVER(cuInit, 0);
}
