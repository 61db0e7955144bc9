/* The runtime's stand-in: the calls that nvcc's generated code makes to register and launch
 * kernels. The names that begin with underscores are that code's, so they cannot be ours to pick.
 */
#include "kernel.h"
#include "runtime.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#define MAX_NESTED_LAUNCHES 8

struct fatbin_wrapper {
    int magic;
    int version;
    const void *fatbin;
};

struct registration {
    const void *host_function;
    struct kernel kernel;
};

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static void *registry; /* a tsearch tree of registrations */

/* A stack, because an argument of one <<<...>>> call may launch kernels of its own. */
static _Thread_local cudaLaunchConfig_t configurations[MAX_NESTED_LAUNCHES];
static _Thread_local unsigned depth;

static int compare_registrations(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const struct registration *)left)->host_function;
    uintptr_t b = (uintptr_t)((const struct registration *)right)->host_function;
    return (a > b) - (a < b);
}

static CUresult find_function(const void *host_function, CUfunction *function)
{
    struct registration key = {.host_function = host_function};
    pthread_mutex_lock(&registry_lock);
    struct registration **node = tfind(&key, &registry, compare_registrations);
    struct kernel *kernel = node ? &(*node)->kernel : NULL;
    pthread_mutex_unlock(&registry_lock);
    return kernel ? kernel_function(kernel, function) : CUDA_ERROR_INVALID_HANDLE;
}

/* The wrapper itself serves as the handle, so there is nothing to set up or release. */
void **__cudaRegisterFatBinary(void *wrapper)
{
    return wrapper;
}

void __cudaRegisterFatBinaryEnd(void **handle)
{
    (void)handle;
}

void __cudaUnregisterFatBinary(void **handle)
{
    (void)handle;
}

char __cudaInitModule(void **handle)
{
    (void)handle;
    return 1;
}

/* No kernel runs, so none reads a variable; the calls that reach one from the host are refused. */
void __cudaRegisterVar(void **handle, ...)
{
    (void)handle;
}

void __cudaRegisterFunction(void **handle, const void *host_function, const char *name, ...)
{
    struct registration *entry = malloc(sizeof *entry);
    if (!entry) {
        return;
    }
    const struct fatbin_wrapper *wrapper = (const void *)handle;
    entry->host_function = host_function;
    entry->kernel =
        (struct kernel){.name = name, .describe = fatbin_describe, .fatbin = wrapper->fatbin};
    pthread_mutex_lock(&registry_lock);
    struct registration **node = tsearch(entry, &registry, compare_registrations);
    if (node && *node != entry) {
        /* A template that two files instantiate, or the address of an unloaded library's kernel. */
        (*node)->kernel = entry->kernel;
    }
    if (!node || *node != entry) {
        free(entry);
    }
    pthread_mutex_unlock(&registry_lock);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream)
{
    if (depth == MAX_NESTED_LAUNCHES) {
        return runtime_result(CUDA_ERROR_OUT_OF_MEMORY);
    }
    configurations[depth++] = (cudaLaunchConfig_t){
        .gridDim = grid, .blockDim = block, .dynamicSmemBytes = shared, .stream = stream};
    return cudaSuccess;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
                                       cudaStream_t *stream)
{
    if (depth == 0) {
        return cudaErrorMissingConfiguration;
    }
    const cudaLaunchConfig_t *configuration = &configurations[--depth];
    *grid = configuration->gridDim;
    *block = configuration->blockDim;
    *shared = configuration->dynamicSmemBytes;
    *stream = configuration->stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **kernel, const void *host_function)
{
    *kernel = host_function;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t stream)
{
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream)
{
    CUfunction function = NULL;
    const unsigned grid[] = {gridDim.x, gridDim.y, gridDim.z};
    const unsigned block[] = {blockDim.x, blockDim.y, blockDim.z};
    return FORWARD_AFTER(find_function(func, &function),
                         driver_launch(function, grid, block, (unsigned)sharedMem, stream, args));
}

/* Clusters and the other launch attributes mean nothing to a kernel that computes nothing. */
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args)
{
    return cudaLaunchKernel(func, config->gridDim, config->blockDim, args, config->dynamicSmemBytes,
                            config->stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                                        size_t sharedMem, cudaStream_t stream)
{
    return cudaLaunchKernel(func, gridDim, blockDim, args, sharedMem, stream);
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value)
{
    CUfunction function = NULL;
    return FORWARD_AFTER(find_function(func, &function),
                         DRIVER(cuFuncSetAttribute, function, (CUfunction_attribute)attr, value));
}

/* A kernel with no code uses no registers or static memory, and suits whatever card there is. */
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func)
{
    CUfunction function = NULL;
    int device = 0;
    struct cudaDeviceProp card;
    cudaError_t error = FORWARD_AFTER(find_function(func, &function), driver_device(&device));
    if (error == cudaSuccess) {
        error = cudaGetDeviceProperties(&card, device);
    }
    if (error == cudaSuccess) {
        int architecture = (card.major * 10) + card.minor;
        *attr = (struct cudaFuncAttributes){.maxThreadsPerBlock = card.maxThreadsPerBlock,
                                            .ptxVersion = architecture,
                                            .binaryVersion = architecture};
    }
    return error;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, const void *func,
                                                          int blockSize, size_t dynamicSMemSize)
{
    CUfunction function = NULL;
    return FORWARD_AFTER(find_function(func, &function),
                         DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, numBlocks, function,
                                blockSize, dynamicSMemSize));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, const void *func,
                                                                   int blockSize,
                                                                   size_t dynamicSMemSize,
                                                                   unsigned flags)
{
    (void)flags;
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(numBlocks, func, blockSize,
                                                         dynamicSMemSize);
}

/* The runtime's launch attributes have the driver's layout. */
cudaError_t cudaOccupancyMaxActiveClusters(int *numClusters, const void *func,
                                           const cudaLaunchConfig_t *launchConfig)
{
    CUfunction function = NULL;
    CUlaunchConfig config = {.blockDimX = launchConfig->blockDim.x,
                             .blockDimY = launchConfig->blockDim.y,
                             .blockDimZ = launchConfig->blockDim.z,
                             .sharedMemBytes = (unsigned)launchConfig->dynamicSmemBytes,
                             .attrs = (CUlaunchAttribute *)launchConfig->attrs,
                             .numAttrs = launchConfig->numAttrs};
    return FORWARD_AFTER(find_function(func, &function),
                         DRIVER(cuOccupancyMaxActiveClusters, numClusters, function, &config));
}
